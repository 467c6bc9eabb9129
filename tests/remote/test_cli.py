import json

from typer.testing import CliRunner

import feedline as fl
from feedline._cli import inspecting
from feedline._cli.commands import app
from tests.remote.servers import SECRET, Fault


def run(*arguments, options):
    result = CliRunner().invoke(app, [*arguments, "--json", "-o", f"storage_options={json.dumps(options)}"])
    assert SECRET not in result.output
    return result.exit_code, json.loads(result.stdout)


def test_commands_read_a_bucket_and_show_no_credential(s3, proxy, options, monkeypatch):
    monkeypatch.setattr(inspecting, "_COUNTED_UP_TO", 0)
    url = s3.upload()
    for name in "abc":
        s3.put(f"{url}/data/{name}.jsonl", b'{"n": 1}\n' * 300)

    assert run("inspect", f"{url}/data", options=options)[1]["records"] is None
    assert {path.rpartition("/")[2] for path, _ in proxy.reads} == {"a.jsonl"}
    assert run("index", f"{url}/data", "--output", f"{url}/index.json", options=options)[0] == 0
    assert run("inspect", f"{url}/data", "-o", f"index={url}/index.json", options=options)[1]["records"] == 900
    assert run("verify", f"{url}/data", "--workers=0", options=options)[1]["records"] == 900
    assert repr(fl.jsonl(f"{url}/data", storage_options=options)) == f"jsonl('{url}/data', storage_options=...)"


def test_a_server_that_is_down_is_not_taken_for_bad_data(s3, proxy, options):
    s3.put(url := f"{s3.upload()}/a.jsonl", b"1\n")
    proxy.faults.append(Fault(503, times=float("inf")))
    status, printed = run("verify", url, "--workers=0", options=options)
    assert (status, list(printed)) == (2, ["error"])
