"""An S3 server on loopback, behind a proxy that counts what passes and injects faults.

    with s3_server() as s3, Proxy(s3.endpoint, latency=0.05) as proxy:
        url = s3.upload(folder)
        data = fl.jsonl(url, storage_options=s3.options(proxy))

The server is moto's. To use another on loopback, set FEEDLINE_TEST_S3 to its endpoint, and FEEDLINE_TEST_S3_KEY and
FEEDLINE_TEST_S3_SECRET if it checks them.
"""

import http.client
import os
import socket
import subprocess
import sys
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

KEY = os.environ.get("FEEDLINE_TEST_S3_KEY", "dummy-key")
SECRET = os.environ.get("FEEDLINE_TEST_S3_SECRET", "dummy-secret")


class Request(NamedTuple):
    method: str
    path: str
    query: str
    headers: dict[str, str]
    """With names in lower case."""
    body: bytes

    @property
    def is_read(self):
        """Whether it asks for an object's bytes."""
        return self.method == "GET" and "list" not in self.query


class Reply(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes = b""

    def chunked(self):
        body = b"%x\r\n%s\r\n0\r\n\r\n" % (len(self.body), self.body)
        return Reply(self.status, self.headers | {"content-length": None, "transfer-encoding": "chunked"}, body)


@dataclass
class Fault:
    """Befalls the next `times` requests for which `when` holds: an HTTP status, "cut" (half a body) or "stall"."""

    kind: int | str
    times: float = 1
    when: Callable[[Request], bool] = lambda request: request.is_read
    code: str = "Injected"
    headers: Callable[[], dict[str, str]] = dict


class Server(ThreadingHTTPServer):
    """Serves what `answer` returns, `latency` seconds late and subject to `faults`.

    `log` has every request, and `bytes` counts the bodies that were sent for reads of objects.
    """

    request_queue_size = 512

    def __init__(self, latency=0.0):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.endpoint = f"http://127.0.0.1:{self.server_port}"
        self.latency = latency
        self.closing = threading.Event()
        self._lock = threading.Lock()
        self.reset()

    def answer(self, request, target):
        raise NotImplementedError

    def reset(self):
        self.faults, self.log, self.bytes = [], [], 0

    @property
    def requests(self):
        return len(self.log)

    @property
    def reads(self):
        """The path and the range of each read of an object."""
        return [(request.path, request.headers.get("range")) for request in self.log if request.is_read]

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        if not isinstance(sys.exception(), ConnectionError):  # Clients are killed, and give up on stalls.
            super().handle_error(request, address)

    def admit(self, request):
        """Logs a request, and returns the fault that befalls it."""
        with self._lock:
            self.log.append(request)
            if fault := next((fault for fault in self.faults if fault.times > 0 and fault.when(request)), None):
                fault.times -= 1
            return fault

    def count(self, size):
        with self._lock:
            self.bytes += size


class Proxy(Server):
    """Passes requests on as they are, so that their signatures hold."""

    def __init__(self, upstream, latency=0.0):
        super().__init__(latency)
        self._upstream = urlsplit(upstream).netloc

    def answer(self, request, target):
        connection = http.client.HTTPConnection(self._upstream, timeout=60)
        try:
            connection.request(request.method, target, request.body or None, request.headers)
            reply = connection.getresponse()
            dropped = ("connection", "transfer-encoding")
            headers = {name.lower(): value for name, value in reply.getheaders() if name.lower() not in dropped}
            return Reply(reply.status, headers, reply.read())
        finally:
            connection.close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        server, (path, _, query) = self.server, self.path.partition("?")
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = self.rfile.read(int(headers.get("content-length", 0)))
        request = Request(self.command, unquote(path), query, headers, body)
        fault = server.admit(request)
        kind = fault and fault.kind
        server.closing.wait(60 if kind == "stall" else server.latency)
        self.close_connection = kind in ("stall", "cut") or server.closing.is_set()
        if kind == "stall" or server.closing.is_set():
            return
        if isinstance(kind, int):  # Real servers also repeat a request's credentials in their complaints.
            complaint = f"<Error><Code>{fault.code}</Code><Of>{self.path} {headers}</Of></Error>"
            reply = Reply(kind, fault.headers(), complaint.encode())
        else:
            reply = server.answer(request, self.path)
        self.send_response_only(reply.status)
        for name, value in {"content-length": len(reply.body), **reply.headers}.items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        body = b"" if self.command == "HEAD" else reply.body[: len(reply.body) // 2 if kind == "cut" else None]
        server.count(len(body) if request.is_read and reply.status < 300 else 0)
        self.wfile.write(body)

    do_GET = do_HEAD = do_PUT = do_POST = serve

    def log_message(self, *message):
        pass


class S3:
    """Fills a server's buckets with boto3, past any proxy."""

    def __init__(self, endpoint):
        import boto3

        assert urlsplit(endpoint).hostname in ("127.0.0.1", "localhost", "::1"), "The tests keep to loopback."
        self.endpoint = endpoint
        self.client = boto3.client(
            "s3", "us-east-1", endpoint_url=endpoint, aws_access_key_id=KEY, aws_secret_access_key=SECRET
        )
        self._bucket = f"test-{uuid.uuid4().hex[:12]}"
        self.client.create_bucket(Bucket=self._bucket)

    def options(self, proxy=None):
        """The `storage_options` that lead here."""
        endpoint = (proxy or self).endpoint
        return {"endpoint": endpoint, "region": "us-east-1", "access_key_id": KEY, "secret_access_key": SECRET}

    def upload(self, folder=None):
        """The URL of a new folder, with a copy of this one."""
        url = f"s3://{self._bucket}/{uuid.uuid4().hex[:12]}"
        for path in Path(folder).rglob("*") if folder else ():
            if path.is_file():
                self.put(f"{url}/{path.relative_to(folder)}", path.read_bytes())
        return url

    def put(self, url, data):
        self.client.put_object(**self.address(url), Body=data)

    def delete(self, url):
        self.client.delete_object(**self.address(url))

    def address(self, url):
        bucket, _, key = url.removeprefix("s3://").partition("/")
        return {"Bucket": bucket, "Key": key}


@contextmanager
def s3_server():
    if endpoint := os.environ.get("FEEDLINE_TEST_S3"):
        yield S3(endpoint)
        return
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            _await_listening(port, process)
            yield S3(f"http://127.0.0.1:{port}")
        finally:
            process.kill()


def _await_listening(port, process):
    deadline = time.monotonic() + 120
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port), timeout=5):
            return
        time.sleep(0.05)
    raise TimeoutError("moto's server did not start.")
