"""Servers that are strict about URLs, and replies that obstore cannot take."""

import gzip
import ssl
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from urllib.parse import unquote

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from hypothesis import given
from hypothesis import strategies as st

import feedline as fl
from feedline._storage import urls
from tests.remote.corpora import write_corpus
from tests.remote.fakes import Google, Web
from tests.remote.servers import Reply


class Strict(Web):
    """Finds a file by its path as it was sent, as a server does that checks a signature."""

    def answer(self, request, target):
        return super().answer(request._replace(path=target.partition("?")[0]), target)


@pytest.mark.slow
def test_a_path_is_sent_with_the_escapes_that_it_was_given(tmp_path):
    paths = [
        "/refs%2Fconvert%2Fparquet/a/0",
        "/refs%2Fconvert%2Fparquet/a/1",
        "/s/a%2Bb%3D",
        "/t/%c3%a9%20%25",
        "/u/a+b=%20",
    ]
    with Strict(tmp_path) as server:
        server.objects = {path: b'{"id": %d}\n' % number for number, path in enumerate([*paths, "/v/100%25%20%C3%A9"])}
        named = [f"{server.endpoint}{path}?sig=a%2Bb%3D" for path in (*paths, "/v/100% é")]
        assert list(fl.jsonl(named)) == [{"id": number} for number in range(6)]
        files = list(fl.files(named))
        assert [file["data"] for file in files] == list(server.objects.values())
        assert [file["path"] for file in files] == [unquote(path[1:]) for path in server.objects]
        assert {request.query for request in server.log} == {"sig=a%2Bb%3D"}


@pytest.mark.slow
def test_names_in_a_list_are_joined_to_a_folder_with_escapes(tmp_path):
    with Strict(tmp_path) as server:
        server.objects = {
            "/r%2Fs/list%2B.txt": "é.jpg 0\nt/b%2F.jpg 1\n../../c.jpg 2\n".encode(),
            "/r%2Fs/%C3%A9.jpg": b"a",
            "/r%2Fs/t/b%252F.jpg": b"b",
            "/c.jpg": b"c",
        }
        for root in (None, f"{server.endpoint}/r%2Fs/"):
            data = fl.file_list(f"{server.endpoint}/r%2Fs/list%2B.txt", root=root)
            assert [record["image"] for record in data] == [b"a", b"b", b"c"]


_PATHS = st.lists(st.sampled_from(["a", "/", "+", "%", "2F", "%2F", "%2b", "%20", "%25", "%C3%A9", "%ff", "é"])).map(
    "".join
)


@given(_PATHS, _PATHS)
def test_a_split_key_still_names_the_same_path(path, more):
    url = urls.parse_url(f"http://host/{path}")
    for key in (url.key, url.key + more, more):
        base, rest = url.split_at_escapes(key)
        assert key in (f"{unquote(base)}/{rest}", unquote(base) + rest)


@pytest.mark.slow
def test_google_gives_an_object_with_a_content_encoding_as_it_is_stored(tmp_path):
    class Transcoding(Google):
        def send(self, request, data):
            if "gzip" in request.headers.get("accept-encoding", ""):
                return super().send(request, data)
            return super().send(request._replace(headers={}), gzip.decompress(data)).chunked()

    local = list(fl.jsonl(write_corpus(tmp_path / "data", 2, 5, pack=gzip.compress)))
    with Transcoding(tmp_path) as server:
        assert list(fl.jsonl("gs://bucket/data/001.jsonl", storage_options=server.options)) == local[5:]
        assert list(fl.jsonl("gs://bucket/data", storage_options=server.options)) == local
        assert not any("accept-encoding" in request.headers for request in server.log if "list" in request.query)


def having(**headers):
    return lambda reply: reply._replace(headers=reply.headers | {n.replace("_", "-"): v for n, v in headers.items()})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "message", "requests"),
    [
        (Reply.chunked, "the reply has no Content-Length", 1),
        (having(content_disposition='attachment; filename="é"'), "Content-Disposition, is not ASCII", 1),
        (having(etag='"é"'), "is not ASCII", 1),
        (having(last_modified="yesterday"), "no valid ETag or Last-Modified", 1),
        (having(content_range=None), "Content-Range is missing or wrong", 1),
        (having(content_range="bytes 0-0/*"), "Content-Range is missing or wrong", 1),
        (lambda reply: Reply(302, {"location": "/000.jsonl"}), "redirects in a loop", 11),
        (lambda reply: Reply(501, {}), "the request is refused .501", 1),
    ],
)
def test_a_reply_that_will_never_do_is_named_and_not_retried(tmp_path, change, message, requests):
    class Odd(Web):
        def send(self, request, data):
            return change(super().send(request, data))

    with Odd(write_corpus(tmp_path, 1, 5)) as server:
        with pytest.raises(fl.DataError, match=f"000.jsonl: .*{message}"):
            fl.jsonl(f"{server.endpoint}/000.jsonl")
        assert server.requests == requests


@pytest.mark.slow
def test_a_certificate_is_trusted_only_if_named_and_its_refusal_is_not_retried(tmp_path):
    certificate = self_signed(tmp_path / "server.pem")
    (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(tmp_path / "server.pem")
    server = Web(write_corpus(tmp_path / "data", 1, 5))
    server.socket = context.wrap_socket(server.socket, server_side=True)
    with server:
        url = f"https://127.0.0.1:{server.server_port}/000.jsonl"
        with pytest.raises(fl.DataError, match=r"000\.jsonl: the server's certificate is not trusted"):
            fl.jsonl(url)
        assert len(fl.jsonl(url, storage_options={"client_options": {"root_certificate": certificate}})) == 5


def self_signed(path):
    """Writes a key and its certificate for 127.0.0.1, and returns the certificate."""
    key, name, now = (
        ec.generate_private_key(ec.SECP256R1()),
        x509.Name.from_rfc4514_string("CN=test"),
        datetime.now(UTC),
    )
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), False)
    certificate = builder.sign(key, SHA256()).public_bytes(Encoding.PEM)
    path.write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()) + certificate)
    return certificate
