"""Where credentials and endpoints come from, and what narrow ones allow."""

import json
import math
import pickle
import traceback
from urllib.parse import parse_qsl, urlsplit

import pytest
import requests

import feedline as fl
from feedline._storage.remote import store
from tests.remote.corpora import write_corpus
from tests.remote.fakes import Google
from tests.remote.servers import KEY, SECRET, Fault, Reply, Server
from tests.sources.reading import written

pytestmark = pytest.mark.slow


@pytest.fixture
def local(tmp_path):
    (write_corpus(tmp_path / "root/train", 2, 5) / "empty.jsonl").touch()
    return list(fl.jsonl(tmp_path / "root/train"))


@pytest.fixture
def url(tmp_path, local, s3):
    return f"{s3.upload(tmp_path / 'root')}/train"


@pytest.fixture
def configure(tmp_path, monkeypatch):
    """Writes AWS's configuration file. What would go to AWS goes to a proxy on loopback, which refuses it."""
    with Server() as dead_end:
        for name, value in {"https_proxy": dead_end.endpoint, "no_proxy": "127.0.0.1"}.items():
            monkeypatch.setenv(name, value)
            monkeypatch.setenv(name.upper(), value)
        yield lambda text: monkeypatch.setenv("AWS_CONFIG_FILE", str(written(tmp_path, text)))


def test_a_folder_is_read_under_a_policy_limited_to_its_prefix(url, local, s3, proxy, options):
    prefix = f"{s3.address(url)['Key']}/"

    def is_outside(request):
        if request.method == "GET" and not request.is_read:
            return not dict(parse_qsl(request.query)).get("prefix", "").startswith(prefix)
        return prefix not in request.path or not request.path.endswith(".jsonl")

    proxy.faults.append(Fault(403, math.inf, is_outside, code="AccessDenied"))
    for path in (url, f"{url}/"):
        assert list(fl.jsonl(path, storage_options=options)) == local
    assert len(fl.files(url, storage_options=options)) == 3
    for path in (url.removesuffix("/train"), f"{url}/missing"):
        with pytest.raises(fl.DataError, match=f"{path}: access is refused"):
            fl.jsonl(path, storage_options=options)


def test_named_objects_need_no_right_to_list_even_if_empty(url, local, proxy, options):
    proxy.faults.append(Fault(403, math.inf, lambda request: "list" in request.query))
    assert list(fl.jsonl([f"{url}/{name}.jsonl" for name in ("000", "001", "empty")], storage_options=options)) == local


def test_a_failed_fetch_of_credentials_is_retried(tmp_path, url, local, proxy, configure, monkeypatch):
    """The helper fails as often as `failures` has lines, and prints a secret when it does."""
    failures, keys = tmp_path / "failures", {"Version": 1, "AccessKeyId": KEY, "SecretAccessKey": SECRET}
    fail = f"[ -s {failures} ] && sed -i 1d {failures} && echo SECRET >&2 && exit 1"
    helper = written(tmp_path, f"{fail}\necho '{json.dumps(keys)}'\n", "helper.sh")
    configure(f"[default]\ncredential_process = sh {helper}\nendpoint_url = {proxy.endpoint}\n")
    failures.write_text("\n" * 2)
    data = fl.files(url)

    failures.write_text("\n" * 7)  # A worker tries for longer, since its rank has shown that they can work.
    store._clients.clear()
    assert pickle.loads(pickle.dumps(data))[0] == fl.files(tmp_path / "root/train")[0]

    failures.write_text("\n" * 5)
    with pytest.raises(fl.DataError, match="fetching credentials failed 4 times") as error:
        fl.files(url)
    assert "SECRET" not in str(traceback.format_exception(error.value))


def test_a_provider_that_fails_for_a_while_is_asked_again(url, local, proxy):
    failures = [OSError("SECRET")] * 3

    def provider():
        if failures:
            raise failures.pop()
        return {"access_key_id": KEY, "secret_access_key": SECRET, "token": None, "expires_at": None}

    assert list(fl.jsonl(url, storage_options={"endpoint": proxy.endpoint, "credential_provider": provider})) == local


def test_a_profiles_endpoint_is_the_one_that_botocore_would_use(url, local, proxy, configure, monkeypatch):
    from botocore.session import Session

    keys = f"aws_access_key_id = {KEY}\naws_secret_access_key = {SECRET}\n"
    with Server() as other:
        services = f"services = ours\n[services ours]\ns3 =\n  endpoint_url = {proxy.endpoint}\n"
        configure(f"[profile work]\n{keys}region = eu-west-1\nendpoint_url = {other.endpoint}\n{services}")
        other.faults.append(Fault(400, math.inf, lambda request: True))
        assert Session(profile="work").create_client("s3").meta.endpoint_url == proxy.endpoint
        assert list(fl.jsonl(url, storage_options={"profile": "work"})) == local
        for name, value in {"PROFILE": "work", "ACCESS_KEY_ID": KEY, "SECRET_ACCESS_KEY": SECRET}.items():
            monkeypatch.setenv(f"AWS_{name}", value)
        assert list(fl.jsonl(url)) == local
        assert not other.log
        assert all("/eu-west-1/" in request.headers["authorization"] for request in proxy.log)
        with pytest.raises(fl.DataError, match="400"):
            fl.jsonl(url, storage_options={"profile": "work", "endpoint": other.endpoint})


class Tokens(Server):
    """Google's token services. Each gives a token named after what it was given."""

    def answer(self, request, target):
        form = dict(parse_qsl(request.body.decode()))
        if request.path.endswith(":generateAccessToken") and json.loads(request.body)["scope"]:
            token = f"impersonated-{request.headers['authorization'].removeprefix('Bearer ')}"
            return Reply(200, {}, json.dumps({"accessToken": token, "expireTime": "2099-01-01T00:00:00Z"}).encode())
        if token := form.get("refresh_token") or (form.get("scope") and form.get("subject_token")):
            return Reply(200, {}, json.dumps({"access_token": f"for-{token}", "expires_in": 3600}).encode())
        return Reply(404, {}, b"{}")


@pytest.fixture(params=["external_account", "impersonated_service_account"])
def google_token(request, tmp_path, monkeypatch):
    """Sets up application default credentials, and gives the token that they lead to."""
    with Tokens() as tokens:
        send = requests.adapters.HTTPAdapter.send

        def send_to_loopback(adapter, prepared, **options):  # Some of google-auth's addresses cannot be configured.
            prepared.url = tokens.endpoint + urlsplit(prepared.url).path
            return send(adapter, prepared, **options | {"proxies": {}})

        monkeypatch.setattr(requests.adapters.HTTPAdapter, "send", send_to_loopback)
        if request.param == "external_account":
            token = "for-subject"
            info = {
                "audience": "//iam.googleapis.com/projects/1/locations/global/workloadIdentityPools/a/providers/b",
                "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
                "token_url": f"{tokens.endpoint}/v1/token",
                "credential_source": {"file": str(written(tmp_path, "subject", "subject.txt"))},
            }
        else:
            token, account = "impersonated-for-refresh", "v1/projects/-/serviceAccounts/a@b.iam.gserviceaccount.com"
            user = {"type": "authorized_user", "client_id": "a", "client_secret": "b", "refresh_token": "refresh"}
            address = f"https://iamcredentials.googleapis.com/{account}:generateAccessToken"
            info = {"service_account_impersonation_url": address, "source_credentials": user}
        path = written(tmp_path, json.dumps(info | {"type": request.param}), "google.json")
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(path))
        yield token


def test_googles_federated_and_impersonated_credentials_are_used(tmp_path, local, google_token):
    pytest.importorskip("google.auth")
    with Google(tmp_path / "root") as server:
        assert list(fl.jsonl("gs://bucket/train", storage_options={"base_url": server.endpoint})) == local
        assert {request.headers["authorization"] for request in server.log} == {f"Bearer {google_token}"}


def test_a_public_bucket_ignores_googles_credentials(tmp_path, local, google_token):
    with Google(tmp_path / "root") as server:
        options = {"base_url": server.endpoint, "skip_signature": True}
        assert list(fl.jsonl("gs://bucket/train", storage_options=options)) == local
        assert not any("authorization" in request.headers for request in server.log)
