"""The figures as bars: the median of the rounds, and a line from the least to the most."""

from html import escape
from statistics import median
from typing import Any

WIDTH, LEFT, BARS, ROW = 760, 240, 430, 20
DRAWN = ("random", "center", "large", "subsampled", "tar", "deit", "simclr", "dino")


def _text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>'


def draw(figures: dict[str, Any]) -> str:
    shapes, y = [], 0
    for race in (figures["races"][part] for part in DRAWN if part in figures["races"]):
        results = race["results"].items()
        bars = {name: each["rates"] for name, each in results if each["rates"] and not name.startswith("Limit")}
        if not bars:
            continue
        y += 28
        shapes.append(_text(12, y, f"{race['title']}: {race['unit']} a second", 'font-weight="bold" font-size="14"'))
        y += 8
        scale = BARS / max(map(max, bars.values()))
        for name, rates in sorted(bars.items(), key=lambda bar: -median(bar[1])):
            colour = "#1f6feb" if name.startswith("feedline") else "#b1b8c0"
            least, most = LEFT + scale * min(rates), LEFT + scale * max(rates)
            shapes += [
                _text(LEFT - 8, y + 12, name, 'text-anchor="end"'),
                f'<rect x="{LEFT}" y="{y}" width="{scale * median(rates):.1f}" height="16" fill="{colour}"/>',
                f'<path d="M{least:.1f} {y + 8}H{most:.1f}" stroke="#1f2328"/>',
                _text(most + 6, y + 12, f"{median(rates):,.0f}"),
            ]
            y += ROW
    shapes.append(_text(12, y + 24, f"Medians of {figures['rounds']} rounds, with their range. {figures['hardware']}."))
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {y + 38}" width="{WIDTH}" '
            'font-family="sans-serif" font-size="12" fill="#1f2328">',
            '<rect width="100%" height="100%" fill="#fff"/>',
            *shapes,
            "</svg>\n",
        ]
    )
