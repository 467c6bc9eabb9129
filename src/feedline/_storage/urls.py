"""Taking the credentials out of a URL, so that what is left can be printed, compared and stored."""

import re
from typing import NamedTuple
from urllib.parse import unquote

from feedline._errors import DataError, printable

HTTP = ("http", "https")

_URL = re.compile(r"([a-z][a-z0-9+.-]*)://(?:([^/?#]*)@)?([^/?#]*)(.*)", re.IGNORECASE | re.DOTALL)
_QUERY = re.compile(r"\?[\w-]+=")  # Elsewhere than on the web, a lone question mark belongs to a glob.


class Url(NamedTuple):
    origin: str
    """The scheme, and the host or the bucket."""
    key: str
    login: str
    query: str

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
        return Url(f"{scheme}://{host}", unquote(path).strip("/"), login, query)
    if ":" not in login and login:  # A user's name, or Azure's container.
        host, login = f"{login}@{host}", ""
    if found := _QUERY.search(rest):
        raise DataError(
            f"{printable(f'{scheme}://{host}{rest[: found.start()]}')}: only an http(s) URL may have a query.\n"
            "Pass tokens and options in storage_options=."
        )
    return Url(f"{scheme}://{host}", rest.strip("/"), login, "")


def scheme_of(url: str) -> str:
    return url.partition("://")[0]


def split(url: str) -> tuple[str, str]:
    """The origin and the key of a URL that holds no credentials."""
    scheme, _, rest = url.partition("://")
    host, _, key = rest.partition("/")
    return f"{scheme}://{host}", key
