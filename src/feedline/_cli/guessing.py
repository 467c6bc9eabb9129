"""Which source reads the paths, where no --format says."""

import os
import re
from collections.abc import Mapping, Sequence, Set
from contextlib import suppress
from itertools import islice
from typing import Any

from feedline._cli.kinds import MANIFESTS, MEDIA, Kind, by_member, by_name, head_of, is_coco, lines_of
from feedline._cli.layouts import warn_of_ids, warn_of_manifests
from feedline._cli.named_files import MEDIA_SUFFIXES, is_name
from feedline._cli.sidecars import main_kind, warn_of_others
from feedline._errors import DataError, printable
from feedline._pipeline import sources
from feedline._sources.files import at_least_one_match
from feedline._sources.image_folder import IMAGE_SUFFIXES
from feedline._sources.list_grammar import Table
from feedline._sources.notes import is_note
from feedline._sources.tokens.flat import FlatRows
from feedline._sources.tokens.megatron import PAIR, Megatron
from feedline._storage.compression import has_compressed_suffix
from feedline._storage.paths import EVERYTHING, PathLike, Pattern
from feedline._storage.resolve import AnyWalk, expanded, explore, one_file, with_suffixes

_LOOKED_AT, _FIRST_MEDIA = 100_000, 256
_OWNERS = (Kind.tar, *MEDIA)
"""A file with the stem of one of these only describes it, as 00000.parquet does 00000.tar. Earlier ones own later."""
_OF_A_LIST = {"root", "columns", "encoding", "storage_options"}
_PASS_FORMAT = f"Pass --format with one of {', '.join(Kind)}."
_THEN_A_LABEL, _IN_A_CELL = r'"?[ \t,;|]+"?\d+"?\s*$', r'"?\s*([\t,;|]|$)'


def guess(paths: Sequence[PathLike], options: Mapping[str, Any]) -> tuple[Kind, Sequence[PathLike]]:
    """The format, and `paths` less the files of other formats that it names one by one."""
    named = by_name(str(paths[0]).partition("?")[0])
    if named is Kind.csv and "root" in options and "suffix" not in options and os.path.isfile(paths[0]):
        warn_of_ids(os.path.abspath(paths[0]))
    if "suffix" in options or ("classes" in options and (named or "root" in options)):  # Folders take `classes` too.
        return Kind.coco if named is Kind.jsonl else Kind.file_list, paths
    if "root" in options and len(paths) == 1 and (kind := _with_root(paths[0], options)):
        return kind, paths
    return _by_names(paths, options)


def _with_root(path: PathLike, options: Mapping[str, Any]) -> Kind | None:
    """Tells a list and a COCO file from other manifests. None if the path is not one file."""
    patterns, _, _ = explore(path, storage := options.get("storage_options"))
    if len(patterns) > 1 or patterns[0].parts or not (file := one_file(path, storage)[1]):
        return None
    kind = by_name(file.path) or (by_member(file) if file.path.lower().endswith(".zip") else None)
    if kind is Kind.jsonl:
        return Kind.coco if "field" not in options and is_coco(head_of(file), has_root=True) else kind
    if kind in (Kind.parquet, Kind.arrow, Kind.tar) or (kind is Kind.csv and options.keys() - _OF_A_LIST):
        return kind
    lines = lines_of(head_of(file))
    if "columns" in options or not _most_have(lines[1:] or lines, MEDIA_SUFFIXES, _IN_A_CELL):
        return Kind.file_list
    if kind is Kind.lines and is_name(lines[0]) and not _most_have(lines, MEDIA_SUFFIXES, _THEN_A_LABEL):
        return kind
    has_header = not _most_have(lines[:1], MEDIA_SUFFIXES, _IN_A_CELL)
    return kind if kind is Kind.csv and has_header and not _lists_images(path, lines, options) else Kind.file_list


def _lists_images(path: PathLike, lines: list[str], options: Mapping[str, Any]) -> bool:
    """A list's header may put the names and the labels in any columns, so only its parser can tell."""
    if not _most_have(lines[1:], IMAGE_SUFFIXES, _IN_A_CELL):
        return False
    if table := Table.from_header(lines[0]):
        lines = [re.sub(table.row, table.record, line) for line in lines[1:]]
    with suppress(DataError):
        return _most_have(lines, IMAGE_SUFFIXES, _THEN_A_LABEL) or len(sources.file_list(path, **options)) > 0
    return False


def _most_have(lines: list[str], suffixes: tuple[str, ...], after: str) -> bool:
    pattern = re.compile(f"(?:{'|'.join(map(re.escape, suffixes))}){after}", re.IGNORECASE)
    return 2 * sum(bool(pattern.search(line)) for line in lines) >= len(lines) > 0


def _by_names(paths: Sequence[PathLike], options: Mapping[str, Any]) -> tuple[Kind, Sequence[PathLike]]:
    storage = options.get("storage_options")
    try:
        patterns, walk, stores = explore(names := expanded(paths, storage), storage)
        matches = {pattern: list(islice(at_least_one_match(walk, pattern), _LOOKED_AT)) for pattern in patterns}
    except DataError as error:
        if not isinstance(error, OSError) and with_suffixes(paths, PAIR, storage) != expanded(paths, storage, PAIR):
            return Kind.megatron, paths
        raise
    found = [
        path for (base, parts), own in matches.items() for path in own if not (parts and is_note(path[len(base) :]))
    ]
    kinds = _kinds_of(found, walk)
    if "root" in options:  # The media are then what a manifest names.
        kinds = {path: kind for path, kind in kinds.items() if kind in MANIFESTS}
    if not kinds:
        raise DataError(
            f"{printable(str(patterns[0]))}: no file has a name that tells its format.\n"
            + ("With --root, name the list or manifest itself." if "root" in options else _PASS_FORMAT)
        )
    # Text files beside sound are its transcripts, and a table is its manifest.
    is_transcribed = set(kinds.values()) == {Kind.audio_folder, Kind.lines}
    passed_over = Kind.lines if is_transcribed else Kind.audio_folder if len(set(kinds.values())) > 1 else None
    kind = main_kind({path: kind for path, kind in kinds.items() if kind is not passed_over}, _OWNERS, walk.size)
    source = _refined(kind, patterns, found, walk, options.keys())
    # The sources of other formats say themselves what they leave out.
    others = dict.fromkeys(found if source.endswith("_folder") else ()) | kinds
    is_local_folder = not stores and len(patterns) == 1 and patterns[0].parts == EVERYTHING
    if is_local_folder and set(MEDIA) & set(kinds.values()) and warn_of_manifests(patterns[0].base):
        others = {path: kind for path, kind in others.items() if kind not in (*MEDIA, Kind.csv, Kind.jsonl)}
    if not stores and source is Kind.csv and len(found) == 1:
        warn_of_ids(found[0])
    warn_of_others(others, kind, is_all=all(len(own) < _LOOKED_AT for own in matches.values()))
    kept = [name for name, (base, _) in zip(names, patterns, strict=True) if kinds.get(base, kind) is kind]
    return source, kept if len(kept) < len(names) else paths


def _kinds_of(paths: list[str], walk: AnyWalk) -> dict[str, Kind]:
    """Of the files that tell theirs. Zips are opened only where nothing else does, and the first speaks for all."""
    kinds = {path: kind for path in paths if (kind := by_name(path))}
    if all(path.lower().endswith(".json") for path in kinds) and (tokens := _kind_of_tokens(paths, walk)):
        kinds |= {path: tokens for path in paths if path.lower().endswith((*FlatRows.suffixes, *PAIR))}
    zips = [] if kinds else [path for path in paths if path.lower().endswith(".zip")]
    return dict.fromkeys(zips, kind) if zips and (kind := by_member(walk.file(zips[0]))) else kinds


def _refined(kind: Kind, patterns: Sequence[Pattern], found: list[str], walk: AnyWalk, options: Set[str]) -> Kind:
    """Tells class folders from loose files, a list from other text, and a COCO file from other JSON."""
    is_one = len(patterns) == 1
    if kind in MEDIA:
        if not (is_one and patterns[0].parts == EVERYTHING):
            return Kind.files
        media = islice((path for path in found if by_name(path) is kind), _FIRST_MEDIA)
        depths = {os.path.relpath(path, patterns[0].base).count("/") for path in media}
        if (1 if "split" in options else 0) in depths and kind is not Kind.audio_folder:  # Only sound needs no classes.
            return Kind.files
        return Kind.image_folder if kind is Kind.files else kind
    if not is_one or patterns[0].parts or has_compressed_suffix(file := walk.file(found[0])):
        return kind
    if kind is Kind.jsonl and found[0].lower().endswith(".json"):
        return Kind.coco if "field" not in options and is_coco(head_of(file)) else kind
    if kind in (Kind.lines, Kind.csv):  # A table of sound or video is a manifest, and may have offsets.
        suffixes = MEDIA_SUFFIXES if kind is Kind.lines else IMAGE_SUFFIXES
        return Kind.file_list if _most_have(lines_of(head_of(file)), suffixes, _THEN_A_LABEL) else kind
    return kind


def _kind_of_tokens(paths: list[str], walk: AnyWalk) -> Kind | None:
    """Asked last, since all sorts of data have .bin, .idx and .npy files beside them."""
    if any(path.endswith(".idx") for path in paths):
        return Kind.megatron
    if first := next((path for path in paths if path.lower().endswith(FlatRows.suffixes)), None):
        with suppress(DataError):  # From a web server that has no such file.
            if any(map(walk.exists, Megatron().sidecars(first))):
                return Kind.megatron
        return Kind.tokens
    return None
