"""A program written against a release keeps working. Each release has a listing, and the last one is today's."""

import ast
import dataclasses
import importlib
import inspect
import pkgutil
import re
import typing
from pathlib import Path

import pytest
import typer.main

import feedline
from feedline._cli.commands import app
from feedline._cli.output import Report
from feedline._loader.explanation import Explanation

ROOT = Path(__file__).parents[1]
*EARLIER, LISTED = (
    (ROOT / "tests/fixtures" / name).read_text().splitlines() for name in ("public-api.txt", "public-api-2.txt")
)
MODULES = [
    "feedline",
    *(f"feedline.{module.name}" for module in pkgutil.iter_modules(feedline.__path__) if module.name[0] != "_"),
]
LIGHT = ("feedline", "feedline.audio", "feedline.testing", "feedline.vision")
PROTOCOLS = {"__call__", "__enter__", "__getitem__", "__iter__", "__len__"}
ONLY_RETURNED = {"Stats", "Stream"}
ONLY_OVERRIDING = {"DataModule", "DPOTrainer", "Executor", "SFTTrainer", "Trainer", "TrainerMixin"}


def signature_of(value):
    """Of a function, or of a class whose constructor is feedline's. Annotations may change."""
    function = value.__init__ if isinstance(value, type) else value
    if not (
        (inspect.isfunction(function) or inspect.ismethod(function)) and function.__module__.startswith("feedline")
    ):
        return ""
    parameters = inspect.signature(value).parameters.values()
    return str(inspect.Signature([each.replace(annotation=each.empty) for each in parameters if each.name != "self"]))


def members_of(cls):
    ours = [base for base in reversed(cls.__mro__) if base.__module__.startswith("feedline")]
    found = dict.fromkeys(field.name for field in dataclasses.fields(cls)) if dataclasses.is_dataclass(cls) else {}
    found |= {name: value for base in ours for name, value in vars(base).items()}
    found |= {name: getattr(cls, name) for name, value in found.items() if isinstance(value, classmethod)}
    return [name + signature_of(found[name]) for name in sorted(found) if name[0] != "_" or name in PROTOCOLS]


def lines_of(module_name):
    module = importlib.import_module(module_name)
    for name in sorted({*module.__all__, *(["zip"] if module is feedline else [])}):  # A star import leaves `zip` out.
        value = getattr(module, name)
        yield f"{module_name}: {name}{'' if name in ONLY_RETURNED else signature_of(value)}"
        if isinstance(value, type) and name not in ONLY_OVERRIDING:
            yield from (f"{module_name}: {name}.{member}" for member in members_of(value))


def command_lines(command, path="$ feedline"):
    yield " ".join([path, *("|".join(parameter.opts) for parameter in command.params)])
    for name, inner in getattr(command, "commands", {}).items():
        yield from command_lines(inner, f"{path} {name}")


def field_lines(cls, path):
    """Of a dataclass that is only returned, and of those inside it."""
    hints = typing.get_type_hints(cls)
    yield f"{{}} {path}: {' '.join(hints)}"
    for name, hint in hints.items():
        for inner in filter(dataclasses.is_dataclass, typing.get_args(hint)):
            yield from field_lines(inner, f"{path}.{name}")


def result_lines():
    for cls in (Explanation, *sorted(Report.__subclasses__(), key=lambda cls: cls.__name__)):
        yield from field_lines(cls, cls.__name__)


def parsed(line):
    """A line's name, its parts that go by position, and all of its parts with their defaults."""
    if line[0] in "${":
        name = re.match(r"\$( \w+(?= |$))+(?= |$)|\{\} \S+", line)[0]
        return name, [], dict.fromkeys(line.removeprefix(name).split(), "")
    name, bracket, rest = line.partition("(")
    found = ast.parse(f"def f({rest if bracket else ')'}: ...").body[0].args
    positional = [each.arg for each in found.posonlyargs + found.args]
    defaults = [None] * (len(positional) - len(found.defaults)) + found.defaults + found.kw_defaults
    names = positional + [each.arg for each in found.kwonlyargs]
    return name, positional, {name: value and ast.unparse(value) for name, value in zip(names, defaults, strict=True)}


@pytest.mark.parametrize("earlier", EARLIER, ids=["0.1.0"])
def test_every_call_of_an_earlier_release_is_still_taken(earlier):
    today = {name: rest for name, *rest in map(parsed, LISTED)}
    for name, positional, defaults in map(parsed, earlier):
        now_positional, now = today[name]
        assert now_positional[: len(positional)] == positional, name
        assert all(part in now and value in (None, now[part]) for part, value in defaults.items()), name
        assert all(value is not None for part, value in now.items() if part not in defaults), name


def test_the_public_modules_are_the_listed_ones():
    assert set(MODULES) == {line.partition(":")[0] for line in LISTED if line.startswith("feedline")}


@pytest.mark.parametrize(
    "module", [name if name in LIGHT else pytest.param(name, marks=pytest.mark.slow) for name in MODULES]
)
def test_the_public_names_are_the_listed_ones(module):
    assert list(lines_of(module)) == [line for line in LISTED if line.startswith(f"{module}:")]


def test_the_commands_are_the_listed_ones():
    assert list(command_lines(typer.main.get_command(app))) == [line for line in LISTED if line[0] == "$"]


def test_the_fields_of_results_are_the_listed_ones():
    assert list(result_lines()) == [line for line in LISTED if line[0] == "{"]


def test_the_manual_has_every_name_with_its_signature():
    page = (ROOT / "docs/api.md").read_text().replace('"', "'").replace("_000", "000")
    found = {re.sub(r".*: (\w+\.)?", "", line).replace('"', "'") for line in LISTED if line.startswith("feedline")}
    wanted = {name.replace("(0.75, 1.3333333333333333)", "(3/4, 4/3)") for name in found if name[0] != "_"}
    assert sorted(name for name in wanted if not re.search(rf"\b{re.escape(name)}(?!\w)", page)) == []


def test_the_manual_has_every_option_and_field():
    page = (ROOT / "docs/cli.md").read_text()
    options = {option for line in LISTED if line[0] == "$" for option in re.findall(r"--[\w-]+", line)}
    assert sorted(option for option in options if not re.search(rf"{option}\b", page)) == []
    page += (ROOT / "docs/api.md").read_text()
    assert [name for line in LISTED if line[0] == "{" for name in line.split()[2:] if f"`{name}`" not in page] == []
