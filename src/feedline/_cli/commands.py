"""The commands and their options."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import feedline
from feedline._cli import benching, cache_verifying, caches, indexing, inspecting, verifying
from feedline._cli.kinds import Kind
from feedline._cli.lengths import TokenOptions
from feedline._cli.opening import open_data
from feedline._cli.output import Commands, Report, finish
from feedline.vision import IMAGENET, Decode

# A traceback that shows locals would show storage_options.
app = typer.Typer(cls=Commands, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
cache = typer.Typer(no_args_is_help=True, help="List, check or clear out what feedline has stored.")
app.add_typer(cache, name="cache")


Paths = Annotated[list[str], Argument(metavar="PATH...", help="Files, folders, quoted globs or URLs.")]
Format = Annotated[Kind | None, Option("--format", "-f", help="By default told from the files' names.")]
Root = Annotated[
    str | None, Option(help="The folder or URL that the names in a list, a COCO file or a manifest start from.")
]
Media = Annotated[
    list[str] | None,
    Option(metavar="FIELD", help="A manifest's field that names files. May repeat. By default all that seem to."),
]
Split = Annotated[str | None, Option(help="The split to read, such as train, where a folder holds several.")]
Settings = Annotated[
    list[str] | None,
    Option("--option", "-o", metavar="NAME=VALUE", help="An argument of the source, as JSON or text. May repeat."),
]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object.")]
Size = Annotated[int, Option(min=1, max=2048, help="The side of a decoded image.")]
Tokenizer = Annotated[str | None, Option(help="A name on the Hugging Face Hub, or a path.")]
Key = Annotated[str, Option(help="The field of text.")]
Folder = Annotated[Path | None, Option("--dir", help="Another cache folder, or one that was given to cache().")]


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"feedline {feedline.__version__}")
        raise typer.Exit


@app.callback()
def _feedline(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Look at training data as feedline reads it.

    Exits with 0 if all is well, 1 if a verify finds bad records or files, and 2 if the command cannot be carried out.
    """


@app.command()
def inspect(
    paths: Paths,
    format: Format = None,
    root: Root = None,
    split: Split = None,
    option: Settings = None,
    show: Annotated[int, Option(min=0, help="How many records to print.")] = 3,
    count: Annotated[bool, Option("--count", help="Count remote records even if that fetches over 1 GB.")] = False,
    sheet: Annotated[Path | None, Option(help="The contact sheet's file. By default in the cache folder.")] = None,
    size: Size = 224,
    random_crop: Annotated[bool, Option("--random-crop", help="Crop and flip as for training.")] = False,
    recipe: Annotated[
        str | None,
        Option(metavar="FILE:NAME", help="Run this Python file, and show what its Decode, Clip or pipeline gives."),
    ] = None,
    tokenizer: Tokenizer = None,
    key: Key = "text",
    max_tokens: Annotated[int, Option(min=1, max=1 << 24, help="The budget to work out padding for.")] = 8192,
    sample: Annotated[int, Option(min=1, help="How many records to tokenise.")] = 10_000,
    media: Media = None,
    as_json: AsJson = False,
) -> None:
    """Show the format, size and fields, a few records, and images as decoded or lengths in tokens."""
    decode = recipe or (Decode(size, "random", flip=True) if random_crop else Decode(size))
    tokens = TokenOptions(tokenizer, key, max_tokens, sample)
    finish(
        lambda: inspecting.inspect(
            open_data(paths, format, root, split, option, media), show, count, decode, sheet, tokens
        ),
        as_json,
    )


@app.command()
def verify(
    paths: Paths,
    format: Format = None,
    root: Root = None,
    split: Split = None,
    option: Settings = None,
    workers: Annotated[int | None, Option(min=0, help="By default one a core.")] = None,
    media: Media = None,
    as_json: AsJson = False,
) -> None:
    """Read every record, decode every image, sound and video, and list the bad ones."""
    finish(lambda: verifying.verify(open_data(paths, format, root, split, option, media), workers), as_json)


@app.command()
def index(
    paths: Paths,
    format: Format = None,
    root: Root = None,
    split: Split = None,
    option: Settings = None,
    output: Annotated[str | None, Option(help="A file or URL to publish it at, for a source's index=.")] = None,
    as_json: AsJson = False,
) -> None:
    """Build the index or listing now, so that training starts at once."""
    finish(lambda: indexing.index(open_data(paths, format, root, split, option), output), as_json)


@app.command()
def bench(
    paths: Paths,
    format: Format = None,
    root: Root = None,
    split: Split = None,
    option: Settings = None,
    workers: Annotated[list[int] | None, Option(min=1, help="A number to try. May repeat.")] = None,
    seconds: Annotated[float, Option(min=0.01, help="The length of each of a setting's three rounds.")] = 1.0,
    batch: Annotated[int, Option(min=1, help="Records in a micro-batch.")] = 64,
    size: Size = 224,
    tokenizer: Tokenizer = None,
    key: Key = "text",
    as_json: AsJson = False,
) -> None:
    """Time a training pipeline on threads and on processes, and say how many workers to use."""

    def run() -> Report:
        decode = Decode(size, "random", flip=True, normalize=IMAGENET)
        tokenize = None if tokenizer is None else feedline.Tokenize(tokenizer, key)
        return benching.bench(
            open_data(paths, format, root, split, option), decode, tokenize, batch, workers or (), seconds
        )

    finish(run, as_json)


@cache.command("list")
def list_caches(folder: Folder = None, as_json: AsJson = False) -> None:
    """List caches, indexes, listings and fetched blocks, the last used first."""
    finish(lambda: caches.list_entries(folder), as_json)


@cache.command("verify")
def verify_caches(
    dry_run: Annotated[bool, Option("--dry-run", help="Only say what is damaged.")] = False,
    folder: Folder = None,
    as_json: AsJson = False,
) -> None:
    """Check every stored file against its checksum, and remove the damaged ones so that they are built again."""
    finish(lambda: cache_verifying.verify(folder, dry_run), as_json)


@cache.command()
def prune(
    names: Annotated[list[str] | None, Argument(metavar="[NAME]...", help="As `cache list` shows them.")] = None,
    older_than: Annotated[str | None, Option(metavar="AGE", help="As in 12h or 2w. By default 30d.")] = None,
    everything: Annotated[bool, Option("--all", help="Remove everything.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only say what would go.")] = False,
    folder: Folder = None,
    as_json: AsJson = False,
) -> None:
    """Remove what has not been used for a while, or what is named. It is built again when it is next needed."""
    finish(lambda: caches.prune(folder, names or (), older_than, everything, dry_run), as_json)
