"""The `feedline` command."""

from feedline._cli.commands import app


def main() -> None:
    app(prog_name="feedline")
