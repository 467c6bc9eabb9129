"""What tells a kind of data file before any is read: its names and its options."""

from collections.abc import Sequence
from typing import ClassVar


class FileKind:
    """A frozen dataclass of a format's options."""

    tag: ClassVar[str]
    """The format's name in stored keys. It must never change, and neither must the names of the options."""

    suffixes: ClassVar[tuple[str, ...]] = ()
    """The usual endings of its files' names, before that of any compression."""

    added: ClassVar[tuple[str, ...]] = ()
    """The options that came after the format's first release. Keys leave them out while they have their defaults."""

    @property
    def key(self) -> str:
        """The tag and the options, for the keys of indexes and caches."""
        unused = [name for name in self.added if getattr(self, name) == getattr(type(self), name)]
        options = (f"{name}={value!r}" for name, value in vars(self).items() if name not in unused)
        return f"{self.tag}({', '.join(options)})"

    def sidecars(self, path: str) -> Sequence[str]:
        """The paths of the files that belong to this data file, as x.idx does to x.bin. They become `file.sidecars`."""
        return ()

    def owner(self, path: str) -> str:
        """The data file that this path stands for: itself, unless its name alone shows it to be a sidecar."""
        return path
