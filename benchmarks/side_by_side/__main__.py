"""Measures feedline beside other loaders, prints Markdown, and writes the figures and a chart."""

import argparse
import json
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from importlib import import_module
from pathlib import Path

from . import chart, corpus, overheads, parts, photos, report, tokenising
from .rounds import NotRunError, apart


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="make bench", description=__doc__)
    parser.add_argument("--photos", type=Path, help="a list of `name label` lines, or a folder of JPEGs")
    parser.add_argument("--text", type=Path, help="a JSONL file, or a folder of them")
    parser.add_argument("--only", default=",".join(parts.NAMES), help="some of %(default)s")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.8, help="the shortest round")
    parser.add_argument("--records", type=int, default=51_200, help="of text; a shorter corpus is repeated")
    parser.add_argument("--json", type=Path, default=Path("build/bench.json"))
    parser.add_argument("--chart", type=Path, help="docs/performance.svg by default, or build/bench.svg with --only")
    arguments = parser.parse_args()
    arguments.only = arguments.only.replace(",", " ").split()
    if unknown := set(arguments.only) - set(parts.NAMES):
        parser.error(f"there is no part {min(unknown)!r}. Choose from {', '.join(parts.NAMES)}.")
    if min(arguments.rounds, arguments.seconds, arguments.records) <= 0:
        parser.error("--rounds, --seconds and --records must be above 0.")
    for path in (arguments.photos, arguments.text):
        if path and not path.exists():
            parser.error(f"{path} does not exist.")
    whole = set(arguments.only) == set(parts.NAMES)
    arguments.chart = arguments.chart or Path("docs/performance.svg" if whole else "build/bench.svg")
    return arguments


def races(arguments: argparse.Namespace, folder: Path) -> Iterator[tuple[str, parts.Race]]:
    real = Path(name) if (name := os.environ.get("FEEDLINE_TEST_DATA")) else None
    if chosen := [part for part in parts.ON_PHOTOS if part in arguments.only]:
        place = arguments.photos or (real and real / "photos")
        print(f"Photos: {place or 'drawn, not real'}.\n")
        data = photos.given(place, folder / "photos") if place else photos.drawn(folder / "photos")
        for module in ("torchvision", "cv2"):  # Once, instead of in every child. The child reports a failure.
            with suppress(Exception):
                import_module(module)
        for part in chosen:
            yield part, parts.ON_PHOTOS[part](data, folder / part)
    place = arguments.text or (real and real / "text")

    def texts_of(pattern: str, otherwise: Iterator[str], about: str) -> Iterator[str]:
        print(f"Text: {place or about}.\n")
        return corpus.given(sorted(place.glob(pattern)) if place.is_dir() else [place]) if place else otherwise

    if "tokenise" in arguments.only:
        texts = texts_of("*.jsonl", corpus.library(), "Python's standard library")
        try:
            yield "tokenise", parts.tokenise(apart(lambda: tokenising.written(texts, folder / "tokenise")))
        except NotRunError as error:
            print(f"Tokenising was not measured: {error}.\n")
    if chosen := [part for part in parts.ON_TEXT if part in arguments.only]:
        whole = texts_of("*.jsonl" if arguments.text else "gsm8k-*.jsonl", corpus.drawn(), "drawn, not real")
        texts = (text[: 8 * corpus.LONGEST] for text in whole)
        try:
            records = apart(lambda: corpus.tokenised(texts, folder / "text", arguments.records))
            yield from ((part, parts.ON_TEXT[part](records)) for part in chosen)
        except NotRunError as error:
            print(f"Text was not measured: {error}.\n")


def main() -> None:
    arguments, start = parse(), time.monotonic()
    figures = report.machine() | {"rounds": arguments.rounds, "seconds": arguments.seconds, "races": {}, "imports": {}}
    print(f"{figures['hardware']}. Median (least to most) of {arguments.rounds} rounds.\n")
    print(", ".join(f"{name} {version}" for name, version in figures["versions"].items()) + ".\n")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["FEEDLINE_CACHE"] = f"{folder}/cache"
        for part, each in races(arguments, Path(folder)):
            results = each.run(arguments.rounds, arguments.seconds)
            figures["races"][part] = {
                "title": each.title,
                "data": each.data,
                "unit": each.unit,
                "targets": [asdict(target) for target in each.targets],
                "results": {name: asdict(result) for name, result in results.items()},
            }
            print(report.race(figures["races"][part]), flush=True)
    if "import" in arguments.only:
        figures["imports"] = overheads.import_times(arguments.rounds)
        print(report.imports(figures["imports"]))
    print(report.targets(figures))
    for path, content in ((arguments.json, json.dumps(figures, indent=1)), (arguments.chart, chart.draw(figures))):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content)
    print(f"Took {time.monotonic() - start:.0f} s. Wrote {arguments.json} and {arguments.chart}.")


if __name__ == "__main__":
    main()
