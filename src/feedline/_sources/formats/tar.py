"""Tar files in which neighbouring members with one key make a record, as in WebDataset."""

import io
import re
import tarfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, islice
from typing import IO, Any, Self, cast

from feedline._errors import DataError, printable
from feedline._log import report
from feedline._sources.formats.format import SKIP, Block, Format, Found, MalformedError, Span, cut_out
from feedline._storage.compression import compression_of
from feedline._storage.data_file import DataFile
from feedline._storage.ranges import Ranges
from feedline._storage.unpacked import Unpacked
from feedline._storage.walk import is_junk

MAX_RECORD_BYTES = 1 << 30

_MAX_HEADER_BYTES = 1 << 20
_FOUND_AT_ONCE = 1 << 10
_WATCHED_KEYS = 1 << 10
_METADATA = re.compile(r"__[^/]*__($|/)")


@dataclass(frozen=True)
class Tar(Format):
    """A member's name is only ever text: nothing is extracted, and links are not followed."""

    tag = "Tar"
    suffixes = (".tar", ".tgz", ".tzst")

    def random_access_cost(self, file: DataFile) -> str | None:
        return compression_of(file) and "is compressed"

    def unpacked_bytes(self, file: DataFile) -> int:
        return Unpacked(file).size() if compression_of(file) else 0

    def scan(self, block: Block) -> Iterator[Found]:
        spans = _spans(block.file)
        while batch := list(islice(spans, _FOUND_AT_ONCE)):
            starts, stops = zip(*batch, strict=True)
            yield Found.at(starts, stops, 0, lines=0)

    def read(self, block: Block, rows: Sequence[int], spans: Sequence[Span]) -> Iterator[Any]:
        for data in cut_out(_content(block.file), spans, MAX_RECORD_BYTES):
            record: dict[str, Any] = {}
            # Where archives were joined with `cat`, an end mark may lie inside a record.
            archive = tarfile.TarFile(fileobj=io.BytesIO(data), ignore_zeros=True, encoding="utf-8")
            for member, key, extension in _members(archive):
                record["__key__"] = key
                if extension in record:
                    raise MalformedError(f"{member.name!r} is in the record twice.\nRename one of them, {SKIP}")
                if member.issparse():
                    raise MalformedError(f"{member.name!r} is a sparse file.\nPack it without --sparse, {SKIP}")
                if member.islnk():
                    raise MalformedError(f"{member.name!r} is a hard link.\nPack it with --hard-dereference, {SKIP}")
                record[extension] = data[member.offset_data : member.offset_data + member.size]
            yield record

    def locate(self, file: DataFile, line: int, span: Span | None) -> str:
        """Names the record's first member, whose header it reads."""
        assert span is not None
        stream = _content(file).open()
        stream.seek(span[0])
        return f"member {tarfile.TarFile(fileobj=stream, encoding='utf-8').next().name}"  # type: ignore[union-attr]


def _content(file: DataFile) -> Ranges:
    return Unpacked(file) if compression_of(file) else file


def _members(archive: tarfile.TarFile) -> Iterator[tuple[tarfile.TarInfo, str, str]]:
    """The members that belong to a record, each with its key and extension."""
    while member := archive.next():
        archive.members.clear()  # type: ignore[attr-defined]  # Or memory would grow with the archive.
        name = member.name.replace("\\", "/").rpartition("/")[2]  # Some Windows programs write backslashes.
        _, dot, extension = name.partition(".")
        if (member.isreg() or member.islnk()) and dot and not is_junk(name) and not _METADATA.match(member.name):
            yield member, member.name[: -len(extension) - 1], extension.lower()


def _spans(file: DataFile) -> Iterator[tuple[int, int]]:
    if not file.size:
        raise DataError(f"{file}: the file is empty.\nCopy or download it again, or leave it out.")
    stream, watch = _Headers(_content(file)), _OrderWatch(file)
    try:
        # It reads on past an end mark, so that archives joined with `cat` are whole and gzip's checksum is reached.
        archive = tarfile.TarFile(fileobj=cast(IO[bytes], stream), tarinfo=_Strict, ignore_zeros=True, encoding="utf-8")
        for key, members in groupby(_members(archive), key=lambda found: found[1]):
            extents = [(member.offset, archive.offset, field) for member, _, field in members]
            watch.see(key, (field for _, _, field in extents))
            yield extents[0][0], extents[-1][1]
    except DataError:
        raise
    except (tarfile.TarError, ValueError, IndexError, OverflowError, RecursionError) as error:
        problem = "not a tar file" if stream.tell() <= tarfile.BLOCKSIZE else "the tar file is damaged or cut short"
        raise DataError(f"{file}: {problem} ({error}).\nCopy or download it again, or leave it out.") from None


class _OrderWatch:
    """Warns once if one of the first keys comes again with other fields: a plain `tar cf` scatters a record's files."""

    def __init__(self, file: DataFile) -> None:
        self._file = file
        self._fields: dict[str, set[str]] = {}
        self._has_warned = False

    def see(self, key: str, fields: Iterable[str]) -> None:
        if key not in self._fields:
            if len(self._fields) < _WATCHED_KEYS:
                self._fields[key] = set(fields)
        elif not self._has_warned and self._fields[key].isdisjoint(fields):
            self._has_warned = True
            report(
                f"{self._file}: the members of {printable(key[:200])} are not neighbours, so they make separate "
                "records. To keep each record's files together, pack them with tar --sort=name."
            )


class _Headers:
    """A guarded stream, since `tarfile` would read a header of any stated size, and follow one backwards."""

    def __init__(self, content: Ranges) -> None:
        self._stream = content.open()
        self.tell = self._stream.tell
        self.is_at_end_mark = False

    def read(self, size: int) -> bytes:
        if not 0 <= size < _MAX_HEADER_BYTES:  # Newer Pythons ask for a larger header in pieces of just this size.
            raise tarfile.ReadError(f"a header is larger than the limit of {_MAX_HEADER_BYTES >> 20} MiB")
        return self._stream.read(size)

    def seek(self, position: int) -> int:
        if position < self.tell() - 1:
            raise tarfile.ReadError("a member's size is negative")
        return self._stream.seek(position)


class _Strict(tarfile.TarInfo):
    """Raises for a damaged or missing header, which `tarfile` would take for the end of the archive."""

    @classmethod
    def fromtarfile(cls, archive: Any) -> Self:
        stream = archive.fileobj
        may_end, stream.is_at_end_mark = stream.is_at_end_mark, False
        try:
            member = super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            is_zeros = isinstance(error, tarfile.EOFHeaderError)  # type: ignore[attr-defined]
            is_nothing = isinstance(error, tarfile.EmptyHeaderError)  # type: ignore[attr-defined]
            if is_zeros or (is_nothing and may_end):
                stream.is_at_end_mark = True
                raise
            raise tarfile.ReadError(f"{error} at byte {archive.offset}") from None
        if archive.offset == 0:  # `tarfile` takes that for the end, and never seeks there.
            raise tarfile.ReadError("a member's size is negative")
        return member
