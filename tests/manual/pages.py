"""The manual's pages, and the blocks of code in them."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = {path.stem: path for path in (ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md")))}

_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.MULTILINE | re.DOTALL)


class Block(NamedTuple):
    code: str
    line: int
    prints: str | None
    """The `text` block that follows it."""


def blocks_of(page, language="python"):
    text = PAGES[page].read_text()
    found = (match for match in _BLOCK.finditer(text) if match[1] == language)
    return [Block(match[2], text.count("\n", 0, match.start(2)), match[3]) for match in found]


def prose_of(path):
    return _BLOCK.sub("", path.read_text())
