"""What a command prints, for people or as JSON, and how it exits."""

import json
import os
import sys
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, NoReturn

import typer
from rich.cells import cell_len
from typer.core import TyperGroup

from feedline._cli.heard import heard
from feedline._errors import printable

FOUND_FAULTS, FAILED = 1, 2


@dataclass(frozen=True)
class Report(ABC):
    """A command's result. Its fields are what `--json` prints, so they are public and can only be added to."""

    @abstractmethod
    def lines(self) -> Iterator[str]: ...

    @property
    def status(self) -> int:
        return 0


def finish(command: Callable[[], Report], as_json: bool) -> NoReturn:
    """Runs the command, prints its report or what stopped it, and exits. Warnings come last, where they are seen."""
    with heard() as said:
        status = _run(command, as_json, said)
    _echo(warning_lines(said), to_stderr=True)
    raise typer.Exit(status)


def warning_lines(messages: Iterable[str]) -> list[str]:
    return [line for message in dict.fromkeys(messages) for line in f"Warning: {message}".split("\n")]


def _run(command: Callable[[], Report], as_json: bool, said: list[str]) -> int:
    """A report that has `warnings` gets those that were `said`. It takes them out if it prints them for people."""
    try:
        report: Any = command()
    except Exception as error:
        if not isinstance(error, ValueError | TypeError | OSError | ImportError):  # Those come from input or arguments.
            _echo(traceback.format_exc().split("\n"), to_stderr=True)
        message = "\n".join([str(error), *getattr(error, "__notes__", ())])
        if as_json:
            typer.echo(json.dumps({"error": message}))
        _echo(f"Error: {message}".split("\n"), to_stderr=True)
        return FAILED
    if hasattr(report, "warnings"):
        report = replace(report, warnings=list(dict.fromkeys([*said, *report.warnings])))
        said[:] = report.warnings if as_json else []
    try:
        _echo([json.dumps(asdict(report), allow_nan=False)] if as_json else report.lines())
    except BrokenPipeError:  # As into `head`. Python flushes once more at exit, which must not fail too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return int(report.status)


class Commands(TyperGroup):
    """Keeps to `--json` where the command line itself is wrong."""

    def invoke(self, ctx: Any) -> Any:
        as_json = "--json" in ctx.args
        try:
            return super().invoke(ctx)
        except Exception as error:
            if as_json and hasattr(error, "format_message"):  # Newer Typers hide the class of their usage errors.
                typer.echo(json.dumps({"error": error.format_message()}))
            raise


def table(rows: Iterable[Sequence[object]], right: Sequence[int] = ()) -> Iterator[str]:
    """Rows in aligned columns, of which those numbered in `right` are flush right."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        aligned = (gaps[column] + cell if column in right else cell + gaps[column] for column, cell in enumerate(row))
        yield "  ".join(aligned).rstrip()


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _echo(lines: Iterable[str], to_stderr: bool = False) -> None:
    for line in lines:
        typer.echo(printable(line), err=to_stderr)


def histogram(bins: Sequence[tuple[str, str, int]]) -> Iterator[str]:
    """A line for each bin: its bounds, its count, and a bar of up to 40 marks."""
    most = max(count for _, _, count in bins)
    rows = [(low, "to", high, f"{count:,}", "#" * -(-40 * count // most)) for low, high, count in bins]
    yield from table(rows, right=[0, 2, 3])
