"""A folder served as a web server, Google Cloud Storage or Azure would, as far as reading needs."""

import hashlib
import re
from urllib.parse import parse_qsl
from xml.sax.saxutils import escape

from tests.remote.servers import Reply, Server

DATE = "Mon, 01 Jan 2024 00:00:00 GMT"


def etag(data):
    return hashlib.md5(data).hexdigest()


class Web(Server):
    """Serves `objects`, which maps paths to bytes."""

    def __init__(self, folder, prefix="", has_ranges=True):
        super().__init__()
        files = sorted(path for path in folder.rglob("*") if path.is_file())
        self.objects = {f"{prefix}/{path.relative_to(folder)}": path.read_bytes() for path in files}
        self._has_ranges = has_ranges

    def answer(self, request, target):
        if (data := self.objects.get(request.path)) is None:
            return Reply(404, {})
        headers = {"etag": f'"{etag(data)}"', "last-modified": DATE}
        if not (self._has_ranges and "range" in request.headers):
            return Reply(200, headers, data)
        first, last = map(int, re.findall(r"\d+", request.headers["range"]))
        if first >= len(data):
            return Reply(416, {})
        last = min(last, len(data) - 1)
        return Reply(206, headers | {"content-range": f"bytes {first}-{last}/{len(data)}"}, data[first : last + 1])


class _Bucket(Web):
    """One named "bucket", which lists `page` objects at a time."""

    page = 2

    def __init__(self, folder):
        super().__init__(folder, "/bucket")

    def answer(self, request, target):
        if request.is_read or request.method == "HEAD":
            return super().answer(request, target)
        query = dict(parse_qsl(request.query))
        prefix, after = query.get("prefix", ""), query.get(self.token) or query.get("start-after", "")
        keys = sorted(key for path in self.objects if (key := path.removeprefix("/bucket/")).startswith(prefix))
        keys = [key for key in keys if key > after and not ("delimiter" in query and "/" in key[len(prefix) :])]
        rows = "".join(self.row(escape(key), self.objects[f"/bucket/{key}"]) for key in keys[: self.page])
        return Reply(200, {}, self.listing(rows, keys[self.page - 1] if len(keys) > self.page else None).encode())


class Google(_Bucket):
    token = "continuation-token"

    @property
    def options(self):
        return {"base_url": self.endpoint, "bearer_token": "dummy-token"}

    def row(self, key, data):
        facts = f'<Size>{len(data)}</Size><ETag>"{etag(data)}"</ETag><LastModified>2024-01-01T00:00:00Z</LastModified>'
        return f"<Contents><Key>{key}</Key>{facts}</Contents>"

    def listing(self, rows, last):
        more = f"<NextContinuationToken>{last}</NextContinuationToken>" if last else ""
        return f"<ListBucketResult>{rows}{more}</ListBucketResult>"


class Azure(_Bucket):
    token = "marker"

    @property
    def options(self):
        return {"endpoint": self.endpoint, "account_name": "dummy", "account_key": "ZHVtbXk="}

    def row(self, key, data):
        facts = f"<Last-Modified>{DATE}</Last-Modified><Etag>{etag(data)}</Etag><Content-Type>text/plain</Content-Type>"
        size = f"<Content-Length>{len(data)}</Content-Length>"
        return f"<Blob><Name>{key}</Name><Properties>{facts}{size}</Properties></Blob>"

    def listing(self, rows, last):
        more = f"<NextMarker>{last}</NextMarker>" if last else ""
        return f"<EnumerationResults><Blobs>{rows}</Blobs>{more}</EnumerationResults>"
