"""What each format of tokens provides: where a file's tokens are, and which of them make each record."""

from abc import ABC, abstractmethod
from typing import ClassVar

from feedline._errors import DataError
from feedline._plan.keys import Ids
from feedline._sources.formats.kind import FileKind
from feedline._storage.data_file import DataFile
from feedline._storage.file_array import FileArray

VERSION = 1  # Raise it when what is stored about token files changes, or what any format takes for a record.
MOST_TOKENS = (1 << 31) - 1

Spans = tuple[Ids, Ids]
"""Where each record starts among its file's tokens, and its length."""


class Documents(ABC):
    """The records of one file. They are runs of `tokens`, in rising order."""

    tokens: FileArray

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def _spans(self, rows: Ids) -> Spans: ...

    def spans(self, rows: Ids) -> Spans:
        """Those of one or more records, inside `tokens`. Raises a `DataError` that names a record if they are not."""
        starts, lengths = self._spans(rows)
        if lengths.max() > MOST_TOKENS:
            raise DataError(
                f"{self.tokens.file}, document {rows[lengths.argmax()]}: has {lengths.max():,} tokens, and the limit "
                f"is {MOST_TOKENS:,}.\nWrite it as several documents."
            )
        return starts, lengths


class TokenFormat(FileKind, ABC):
    record: ClassVar[str] = "document"
    """What errors call a record."""

    scans: ClassVar[bool] = False
    """Whether `open` reads all the tokens the first time."""

    @abstractmethod
    def open(self, file: DataFile) -> Documents:
        """Checks the file's header against its size. Unless it `scans`, it reads little else."""
