"""Which encoding a text file has."""

import codecs

# UTF-32 comes first, because its little-endian mark starts with that of UTF-16.
_BY_MARK = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}


def require_encoding(name: str | None) -> None:
    try:
        b"\n".decode(name or "utf-8", "replace")
    except (LookupError, UnicodeError):
        raise ValueError(f'encoding must name a text encoding, such as "cp1252", not {name!r}.') from None


def detect_encoding(head: bytes, declared: str | None = None) -> str:
    """The codec for a file that starts with `head`, which also drops its byte-order mark.

    A mark decides, then `declared`. UTF-16 without a mark shows in its zero bytes, and all else is taken for UTF-8.
    Code pages are never guessed: any bytes are valid in most of them, so a wrong guess would pass unseen.
    """
    for mark, encoding in _BY_MARK.items():
        if head.startswith(mark):
            return encoding
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if declared:
        name = codecs.lookup(declared).name  # With no mark, Python's decoders of these two need a byte order.
        return f"{name}-{'be' if even > odd else 'le'}" if name in ("utf-16", "utf-32") else declared
    if max(even, odd) > len(head) / 4 > 4 * min(even, odd):
        return "utf-16-le" if odd > even else "utf-16-be"
    return "utf-8"
