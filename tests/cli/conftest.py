import json

import pytest
from typer.testing import CliRunner

from feedline._cli.commands import app


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("FEEDLINE_CACHE", str(folder := tmp_path_factory.mktemp("cache")))
    return folder


@pytest.fixture
def text():
    """What a command prints for people, errors included."""

    def run(*arguments, status=0):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.stdout if "--json" in arguments else result.output

    return run


@pytest.fixture
def report(text):
    """What it prints with --json, which must be strict JSON and nothing else."""
    return lambda *arguments, status=0: json.loads(
        text(*arguments, "--json", status=status), parse_constant=pytest.fail
    )
