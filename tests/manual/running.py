"""Runs blocks of the manual as one program, in the folder of `files`."""

import io
import re
from contextlib import redirect_stdout

import feedline as fl
from feedline._loader.loader import fresh_copy
from tests.manual.pages import PAGES, blocks_of

SMALLER = {
    "steps=10_000": "steps=3",
    "(8192": "(512",
    "range(90)": "range(2)",
    "range(100):": "range(1):",
    "Accelerator()": "Accelerator(cpu=True)",
    "pack(4096)": "pack(16)",
    '"cuda"': '"cpu"',
    "bf16=True": "bf16=False, use_cpu=True",
}


def run(page, names, blocks=None):
    """Returns what was printed, and leaves the program's variables in `names`."""
    names["__name__"], printed = "__main__", ""
    for block in blocks or blocks_of(page):
        assert all(url == "s3://bucket" for url in re.findall(r"\w+://[^/\"]*", block.code)), "Tests keep to loopback."
        code = block.code
        for large, small in SMALLER.items():
            code = code.replace(large, small)
        before = dict(names)
        with redirect_stdout(io.StringIO()) as output:
            exec(compile("\n" * block.line + code, PAGES[page], "exec"), names)
        assert block.prints in (None, output.getvalue()), output.getvalue()
        printed += output.getvalue()
        for name, value in list(names.items()):
            if value is not before.get(name):
                _use(value)
    return printed


def _use(value):
    """Pipelines and loaders are lazy, so making one shows little."""
    if isinstance(value, fl.Dataset | fl.Stream):
        next(iter(value))
    elif isinstance(value, fl.Loader):
        with fresh_copy(value) as loader:
            next(iter(loader))
