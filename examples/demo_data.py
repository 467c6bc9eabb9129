"""The demo's images: drawn on the spot, or found in what the user names."""

import os
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

import feedline as fl

COLOURS = ["crimson", "darkorange", "gold", "seagreen", "royalblue", "orchid"]


def draw(folder: Path, count: int) -> Path:
    """Writes JPEGs of discs, labelled by their colour, and returns their list."""
    rng = np.random.default_rng(0)
    lines = []
    for number in range(count):
        label = number % len(COLOURS)
        # A grainy ground, because flat colour would decode much faster than a photo.
        image = Image.fromarray(rng.integers(64, 192, (125, 166, 3), np.uint8)).resize((500, 375), Image.BILINEAR)
        for x, y, size in rng.integers((-40, -40, 40), (460, 335, 140), (12, 3)).tolist():
            ImageDraw.Draw(image).ellipse((x, y, x + size, y + size), fill=COLOURS[label])
        image.save(folder / f"{number}.jpg", quality=90)
        lines.append(f"{number}.jpg {label}\n")
    (folder / "list.txt").write_text("".join(lines))
    return folder / "list.txt"


def find(path: Path, scratch: Path) -> tuple[Path, int, str]:
    """A list or an image folder for `path`, the count of its images, and how it was read. Writes only in `scratch`."""
    if not path.is_dir():
        return path, len(fl.file_list(path)), f"listed in {path}"
    for candidate in sorted(file for suffix in ("txt", "csv", "tsv") for file in path.glob(f"*.{suffix}")):
        if _names_an_image(candidate):
            return find(candidate, scratch)
    try:
        return path, len(fl.image_folder(path)), f"in the class folders of {path}"
    except fl.DataError:
        loose = sorted(file.absolute() for file in path.iterdir() if _is_image(file.name))
        if not loose:
            raise
    (scratch / "loose.txt").write_bytes(b"".join(os.fsencode(file) + b" 0\n" for file in loose))
    return scratch / "loose.txt", len(loose), f"in {path}, with no labels"


def _names_an_image(candidate: Path) -> bool:
    """Tells a list from a licence or a caption by its first lines, so that a list with a bad line is still reported."""
    try:
        with candidate.open("rb") as file:
            start = file.read(1024).replace(b"\0", b"").decode(errors="replace")  # UTF-16 pads ASCII with zeros.
    except OSError:
        return False
    for line in start.splitlines()[:3]:
        words = line.translate(str.maketrans(',;"', "   ")).split()
        if len(words) >= 2 and words[-1].isdecimal() and _is_image(words[-2]):
            return True
    return False


def _is_image(name: str) -> bool:
    file = Path(name)
    return not file.name.startswith(".") and file.suffix.lower() in {".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif"}
