"""The figures as Markdown."""

import platform
from collections.abc import Iterable, Sequence
from importlib import metadata
from pathlib import Path
from statistics import median
from typing import Any

from feedline.vision import backend

from . import CORES

IMPORT_TARGET = 50
PACKAGES = "torch torchvision timm nvidia-dali-cuda130 spdl simplejpeg opencv-python-headless pillow datasets litdata"


def machine() -> dict[str, Any]:
    models = [line for line in Path("/proc/cpuinfo").read_text().splitlines() if line.startswith("model name")]
    model = models[0].split(":", 1)[1].strip() if models else platform.machine()
    installed = {each.name.lower(): each.version for each in metadata.distributions()}
    names = [
        "feedline",
        *PACKAGES.split(),
        "grain",
        "infinibatch",
        "zephon",
        "megatron-core",
        "tokenizers",
        "fastokens",
    ]
    return {
        "hardware": f"{CORES} cores of {model}, Python {platform.python_version()}, back end {backend()}",
        "versions": {name: installed.get(name, "not installed") for name in names},
    }


def _spread(values: Sequence[float]) -> str:
    middle = median(values)
    form = ",.0f" if middle >= 100 else ".1f" if middle >= 10 else ".2f"
    return f"{middle:{form}} ({min(values):{form}} to {max(values):{form}})"


def _ratios(above: Sequence[float], below: Sequence[float]) -> list[float]:
    """Round by round, so that a slow spell of the machine slows both sides."""
    return [a / b for a, b in zip(above, below, strict=True)]


def _table(title: str, head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [head, ["---"] * len(head), *([*row, *[""] * (len(head) - len(row))] for row in rows)]
    return f"### {title}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def race(figures: dict[str, Any]) -> str:
    ours, rows = next(iter(figures["results"].values())), []
    scale, unit = (1e9, "ns") if figures["unit"] == "tokens" else (1e6, "µs")
    has_start_ups = any(result["start_ups"] for result in figures["results"].values())
    for name, result in figures["results"].items():
        if result["failure"]:
            rows.append([name, f"Did not run: {result['failure'].replace('|', '/')}"])
            continue
        ratios = ["", ""]
        if result is not ours and not ours["failure"]:
            ratios = [
                _spread(_ratios(ours["rates"], result["rates"])),
                _spread(_ratios(result["costs"], ours["costs"])),
            ]
        costs = [scale * cost for cost in result["costs"]]
        start_up = [_spread(result["start_ups"])] if has_start_ups else []
        rows.append([name, _spread(result["rates"]), _spread(costs), *start_up, *ratios, result["checked"]])
    rate = f"{figures['unit'].capitalize()} a second"
    head = [
        "",
        rate,
        f"CPU {unit} each",
        *["Start-up, CPU s"] * has_start_ups,
        "First row's lead, wall",
        "First row's lead, CPU",
        "Check (pixels of 255)",
    ]
    if figures["unit"] != "images":
        head[-1] = "Check"
    return _table(f"{figures['title']}\n\n{figures['data']}.", head, rows)


def waits(results: dict[str, Any], batch: int) -> str:
    """Training steps with each loader. The first result is of steps with no loading, and the rest is waiting."""
    limit, rows = next(iter(results.values())), []
    for name, result in results.items():
        if result["failure"]:
            rows.append([name, f"Did not run: {result['failure'].replace('|', '/')}"])
            continue
        steps = [1e3 * batch / rate for rate in result["rates"]]
        waited = [step - 1e3 * batch / median(limit["rates"]) for step in steps] if limit["rates"] else []
        cpu = [1e3 * batch * cost for cost in result["costs"]]
        rows.append([name, _spread(steps), _spread(waited) if waited and result is not limit else "", _spread(cpu)])
    return _table("Training a ResNet-50", ["", "A step, ms", "Waiting for data, ms", "CPU ms a step"], rows)


def imports(times: dict[str, list[list[float]]]) -> str:
    rows = [[name, *map(_spread, zip(*runs, strict=True))] for name, runs in times.items()]
    return _table("Import, beyond NumPy", ["", "Wall ms", "CPU ms"], rows)


def targets(figures: dict[str, Any]) -> str:
    rows = []
    for each in figures["races"].values():
        results = each["results"]
        for target in each["targets"]:
            ours, least = results[target["ours"]], target["least"]
            ran = [name for name in target["theirs"] if results[name]["rates"]]
            best = max(ran, key=lambda name: median(results[name]["rates"]), default=target["theirs"][0])
            row = [each["title"], f"{target['ours']} / {best}", f"{least} times, {target['clock']}"]
            if ran and ours["rates"]:
                by_cpu, theirs = target["clock"] == "CPU", results[best]
                ratios = _ratios(theirs["costs"], ours["costs"]) if by_cpu else _ratios(ours["rates"], theirs["rates"])
                met = "Met" if len(ran) == len(target["theirs"]) else "Met among those that ran"
                rows.append([*row, _spread(ratios), met if median(ratios) >= least else "Missed"])
            else:
                rows.append([*row, "Not measured"])
    if figures["imports"]:
        name, runs = next(iter(figures["imports"].items()))
        walls = [wall for wall, _ in runs]
        verdict = "Met" if median(walls) < IMPORT_TARGET else "Missed"
        rows.append([name, "Beyond NumPy", f"Under {IMPORT_TARGET} ms", _spread(walls), verdict])
    return _table("Targets", ["Work", "Compared", "Target", "Measured", "Verdict"], rows)
