"""A folder served as a web server, Google Cloud Storage, Azure or the Hub would, as far as reading needs."""

import hashlib
import json
import re
from urllib.parse import parse_qsl, unquote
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
        return self.send(request, data)

    def send(self, request, data):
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


class Hub(Web):
    """The dataset and the bucket "org/name". Downloads are redirected to a signed URL, as large files' are."""

    page = 3
    url = "hf://datasets/org/name"

    def __init__(self, folder):
        super().__init__(folder)
        self.commits, self.branches = {}, {}
        self.push({path[1:]: data for path, data in self.objects.items()})

    @property
    def options(self):
        return {"endpoint": self.endpoint, "token": "SECRET-token"}

    @property
    def downloaded(self):
        """The ranges asked of the signed URLs."""
        return [part for path, part in self.reads if path.startswith("/signed/")]

    def push(self, files, branch="main"):
        sha = f"{len(self.commits) + 1:040x}"
        self.commits[sha] = self.commits.get(self.branches.get(branch), {}) | files
        self.branches[branch] = sha
        return sha

    def answer(self, request, target):
        if request.path.startswith("/signed/"):
            data = self.objects[request.path]
            return self.send(request, data) if "SECRET" in request.query else Reply(403, {})
        parts = [unquote(part) for part in target.partition("?")[0].strip("/").split("/")]
        kind, owner, name, verb, *rest = (*parts[parts[0] == "api" :], "")
        revision = rest.pop(0) if verb and kind == "datasets" else "main"
        if (owner, name) != ("org", "name"):
            return Reply(404, {"x-error-code": "RepoNotFound"})
        if (files := self.commits.get(sha := self.branches.get(revision, revision))) is None:
            return Reply(404, {"x-error-code": "RevisionNotFound"})
        path = "/".join(rest).strip("/")
        if verb == "tree":
            return self._tree(request, target, files, path)
        if verb == "resolve":
            self.objects[signed := f"/signed/{etag(files[path])}"] = files[path]
            return Reply(302, {"location": f"{signed}?Signature=SECRET"})
        facts = {"id": "org/name", "sha": sha, "private": False, "size": 0, "totalFiles": len(files)}
        return Reply(200, {}, json.dumps(facts | {"createdAt": "2024-01-01T00:00:00.000Z"}).encode())

    def _tree(self, request, target, files, folder):
        query, prefix, entries = dict(parse_qsl(request.query.lower())), f"{folder}/".lstrip("/"), {}
        for path in sorted(path for path in files if path.startswith(prefix)):
            if "/" in (name := path.removeprefix(prefix)):
                inner = prefix + name.partition("/")[0]
                entries[inner] = {"type": "directory", "path": inner, "oid": "0"}
            if "/" not in name or query.get("recursive") == "true":
                facts = {"size": len(files[path]), "oid": etag(files[path]), "xetHash": etag(files[path])}
                entries[path] = {"type": "file", "path": path, **facts}
        if not entries:
            return Reply(404, {"x-error-code": "EntryNotFound"})
        stop = int(query.get("cursor", 0)) + self.page
        more = f'<{self.endpoint}{target.partition("&cursor")[0]}&cursor={stop}>; rel="next"'
        page = list(entries.values())[stop - self.page : stop]
        return Reply(200, {"link": more if stop < len(entries) else None}, json.dumps(page).encode())
