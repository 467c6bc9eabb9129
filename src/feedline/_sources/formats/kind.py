"""What tells a kind of data file before any is read: its names and its options."""

from collections.abc import Sequence
from typing import ClassVar


class FileKind:
    """A frozen dataclass of a format's options."""

    tag: ClassVar[str]
    """The format's name in stored keys. It must never change, and neither must the names of the options."""

    suffixes: ClassVar[tuple[str, ...]] = ()
    """The usual endings of its files' names, before any `.gz` or `.zst`."""

    @property
    def key(self) -> str:
        """The tag and all options, for the keys of indexes and caches."""
        return f"{self.tag}({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"

    def sidecars(self, path: str) -> Sequence[str]:
        """The paths of the files that belong to this data file, as x.idx does to x.bin. They become `file.sidecars`."""
        return ()

    def owner(self, path: str) -> str:
        """The data file that this path stands for: itself, unless its name alone shows it to be a sidecar."""
        return path
