"""The checksum of an array file or an Arrow chunk, which covers all of the file's other bytes.

    body | "feedline xxh3-64" | hash of body and footer, 8 bytes | footer

Both formats find their footer from the file's end, and their body from the footer. So a reader that knows nothing of
the checksum, such as release 0.1.0 or PyArrow, passes over it.
"""

from collections.abc import Iterable, Iterator
from enum import Enum, auto
from typing import Any

_MARK = b"feedline xxh3-64"
_SIZE = len(_MARK) + 8


class Verdict(Enum):
    INTACT = auto()
    NO_CHECKSUM = auto()
    """Its structure is valid, and it was stored without a checksum."""
    DAMAGED = auto()


def with_checksum(body: Iterable[Any], footer: Any) -> Iterator[Any]:
    """The buffers of the whole file."""
    from xxhash import xxh3_64

    digest = xxh3_64()
    for buffer in body:
        digest.update(buffer)
        yield buffer
    digest.update(footer)
    yield _MARK + digest.digest()
    yield footer


def check(data: memoryview, footer: int) -> bool | None:
    """Whether the file matches the checksum before its footer, which starts at `footer`. None if it has none."""
    from xxhash import xxh3_64

    start = footer - _SIZE
    if start < 0 or data[start : start + len(_MARK)] != _MARK:
        return None
    digest = xxh3_64(data[:start])
    digest.update(data[footer:])
    return data[start + len(_MARK) : footer] == digest.digest()
