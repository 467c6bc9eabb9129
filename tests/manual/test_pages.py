"""The code in the manual runs, and prints what the manual says."""

import os
import re
import shlex

import pytest
from typer.testing import CliRunner

from feedline._cli.commands import app
from tests.manual.pages import PAGES, blocks_of, prose_of
from tests.manual.running import run
from tests.manual.stand_ins import for_page
from tests.ranks.launch import launch

RUN_ELSEWHERE = {"accelerate", "deepspeed", "jax", "recipes", "ray"}  # On ranks, or on the one cluster of tests/ray.
RUN_ELSEWHERE |= {"image-recipes", "text-recipes", "tokens"}  # On ranks too.
RUN_ELSEWHERE |= {"trl"}  # With the other tests of TRL, which start no workers for it.
RUN_ELSEWHERE |= {"layouts"}  # On ranks, with the other recipes.
RUN_ELSEWHERE |= {"chat"}  # On ranks, in test_chat.py.
RUN_ELSEWHERE |= {"video"}  # Its recipe on ranks, and the rest in test_video.py.


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if blocks_of(page) and page not in RUN_ELSEWHERE])
def test_a_page_runs(page, folder, request):
    if any("s3://" in block.code for block in blocks_of(page)):
        request.getfixturevalue("bucket")
    for _ in range(2 if page in ("quickstart", "lightning") else 1):  # The second time, they resume.
        run(page, for_page(page))


def on_a_rank(page, folder):
    os.chdir(folder)
    if page == "deepspeed":
        import deepspeed

        deepspeed.ops.__compatible_ops__ = {}
    for _ in range(2 if page == "accelerate" else 1):
        run(page, names := for_page(page))
    return names["loader"].epoch


@pytest.mark.slow
@pytest.mark.parametrize(("page", "epochs"), [("accelerate", 2), ("deepspeed", 1)])
def test_a_page_runs_on_two_ranks(page, epochs, folder):
    assert launch(on_a_rank, 2, page, folder) == [epochs, epochs]


@pytest.mark.slow
def test_the_commands_run(folder):
    lines = {line for page in PAGES for block in blocks_of(page, "sh") for line in block.code.splitlines()}
    commands = sorted(shlex.split(line, comments=True) for line in lines if line.startswith("feedline "))
    assert commands
    for command in commands:
        briefly = ["--workers=1", "--seconds=0.01", "--batch=4"] if command[1] == "bench" else []
        done = CliRunner().invoke(app, command[1:] + briefly, catch_exceptions=False)
        assert (done.exit_code, bool(done.stdout)) == (0, True), (command, done.output)


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose_of(PAGES[page])):
        path = PAGES[page].parent / target if target else PAGES[page]
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose_of(path), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings], target


def test_the_readme_leads_to_every_page():
    assert [page for page in PAGES if page != "README" and f"{page}.md" not in prose_of(PAGES["README"])] == []
