"""Taking the credentials out of a URL, so that what is left can be printed, compared and stored."""

import re
from typing import NamedTuple, cast
from urllib.parse import quote, unquote

from feedline._errors import DataError, printable

HTTP = ("http", "https")

_URL = re.compile(r"([a-z][a-z0-9+.-]*)://(?:([^/?#]*)@)?([^/?#]*)(.*)", re.IGNORECASE | re.DOTALL)
_QUERY = re.compile(r"\?[\w-]+=")  # Elsewhere than on the web, a lone question mark belongs to a glob.
_CHARACTER = re.compile(r"(?:%[89a-f][0-9a-f])+|%[0-9a-f]{2}|.", re.IGNORECASE | re.DOTALL)
_UNESCAPED = "/!$&'()*+,:;=@[]^|"  # What obstore leaves as it is in a key, besides letters, digits and _.-~


class Url(NamedTuple):
    origin: str
    """The scheme, and the host or the bucket."""
    key: str
    login: str
    query: str
    escaped: str = ""
    """A web path as it was written, up to the last escape that `escape` would not give back, such as %2F or %2B."""

    def split_at_escapes(self, key: str) -> tuple[str, str]:
        """Splits a key at a slash into a path that is ready to send, and a rest that needs only `escape`.

        The path keeps this URL's escapes as far as the key agrees with it, so names beside it are written alike.
        """
        path = ""
        for written in _CHARACTER.findall(self.escaped):
            if not key.startswith(unquote(written)):
                break
            path, key = path + (written if len(written) > 1 else escape(written)), key[len(unquote(written)) :]
        if not (kept := _up_to_last_escape(path)):
            return "", unquote(path) + key
        name, _, rest = (unquote(path[len(kept) :]) + key).partition("/")
        return kept + escape(name), rest

    def __str__(self) -> str:
        return f"{self.origin}/{self.key}" if self.key else self.origin

    def __repr__(self) -> str:
        return f"Url({str(self)!r})"


def is_url(path: object) -> bool:
    return isinstance(path, str) and "://" in path and not path.startswith(("file://", "/", "."))


def parse_url(text: str) -> Url:
    if not (match := _URL.fullmatch(text)) or re.search(r"::\w+://", text):
        raise DataError("A path with :// in it is not one plain URL.\nWrite it as scheme://host/path, with no chain.")
    scheme, login, host, rest = match[1].lower(), match[2] or "", match[3], match[4]
    if scheme in HTTP:
        path, _, query = rest.partition("#")[0].partition("?")
        return Url(f"{scheme}://{host}", unquote(path).strip("/"), login, query, _up_to_last_escape(path.strip("/")))
    if ":" not in login and login:  # A user's name, or Azure's container.
        host, login = f"{login}@{host}", ""
    if found := _QUERY.search(rest):
        raise DataError(
            f"{printable(f'{scheme}://{host}{rest[: found.start()]}')}: only an http(s) URL may have a query.\n"
            "Pass tokens and options in storage_options=."
        )
    return Url(f"{scheme}://{host}", rest.strip("/"), login, "")


def without_credentials(name: str) -> str:
    """A name from a record, for a message. If it is a URL, however malformed, it loses its login and its query."""
    scheme, mark, rest = name.partition("://")
    host, slash, key = re.split("[?#]", rest, maxsplit=1)[0].partition("/")
    return f"{scheme}{mark}{host.rpartition('@')[2]}{slash}{key}"


def around_path(text: str) -> tuple[str, str, str]:
    """A URL as it was written, in three parts: before its path, the path, and its query. Only the path may be shown."""
    is_web = scheme_of(parse_url(text).origin) in HTTP
    start = cast(re.Match[str], _URL.fullmatch(text)).start(4)
    path = re.split("[?#]", text[start:])[0] if is_web else text[start:]
    return text[:start], path, text[start + len(path) :]


def escape(key: str) -> str:
    return quote(key, safe=_UNESCAPED)


def _up_to_last_escape(path: str) -> str:
    escapes = (found for found in _CHARACTER.finditer(path if "%" in path else "") if len(found[0]) > 1)
    return path[: max((found.end() for found in escapes if escape(unquote(found[0])) != found[0]), default=0)]


def scheme_of(url: str) -> str:
    return url.partition("://")[0]


def split(url: str) -> tuple[str, str]:
    """The origin and the key of a URL that holds no credentials."""
    scheme, _, rest = url.partition("://")
    host, _, key = rest.partition("/")
    return f"{scheme}://{host}", key
