"""Draws ratios and their targets as an SVG bar chart."""

import math
from dataclasses import dataclass
from html import escape

WIDTH, LEFT, RIGHT, TOP, ROW, GROUP_GAP = 760, 290, 24, 58, 20, 28
# An image cannot know the page behind it, so each colour has contrast with both white and near-black.
INK, MET, MISSED = "#768390", "#2a9d8f", "#d9772b"


@dataclass
class Bar:
    group: str
    label: str
    ratio: float
    target: float


def text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y}" {attributes}>{escape(words)}</text>'


def box(x: float, y: float, width: float, height: float, attributes: str) -> str:
    return f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="{height}" {attributes}/>'


def target_mark(x: float, middle: float) -> str:
    """The white edge sets it off from a bar, and the dark core from a white page."""
    return f'<path d="M{x:.1f} {middle - 5}l4 5-4 5-4-5z" fill="#24292f" stroke="#fff" stroke-width="1.2"/>'


def draw(title: str, bars: list[Bar]) -> str:
    """The scale is logarithmic, since the ratios run from about one to over a hundred. Bars start at parity."""
    values = [value for bar in bars for value in (bar.ratio, bar.target)]
    low, high = min(1, *values), max(2, *values)

    def place(ratio: float) -> float:
        return LEFT + (WIDTH - LEFT - RIGHT) * math.log(ratio / low) / math.log(high / low)

    rows, y, group = [], TOP - GROUP_GAP + 8, None
    for bar in bars:
        if bar.group != group:
            y, group = y + GROUP_GAP, bar.group
            rows.append(text(LEFT - 60, y, group, 'text-anchor="end" font-weight="700"'))
        y += ROW
        colour = MET if bar.ratio >= bar.target else MISSED
        start, end = sorted([place(1), place(bar.ratio)])
        figure = f"{bar.ratio:.0f}" if bar.ratio >= 100 else f"{bar.ratio:.1f}"
        rows += [
            text(LEFT - 60, y, bar.label, 'text-anchor="end"'),
            box(start, y - 11, end - start, 14, f'rx="2" fill="{colour}"'),
            target_mark(place(bar.target), y - 4),
            text(LEFT - 10, y, f"{figure}\u00d7", f'text-anchor="end" fill="{colour}" font-weight="700"'),
        ]

    grid = []
    for tick in (step * 10**power for power in range(-2, 5) for step in (1, 2, 5)):
        if low <= tick <= high:
            grid.append(box(place(tick) - 0.5, TOP + 10, 1, y - TOP, 'opacity="0.25"'))
            grid.append(text(place(tick), y + 25, f"{tick:g}\u00d7", 'text-anchor="middle"'))

    heading = [text(12, 24, title, 'font-size="15" font-weight="700"')]
    for x, colour, meaning in [(LEFT, MET, "target met"), (LEFT + 100, MISSED, "target missed")]:
        heading += [box(x, 38, 12, 12, f'rx="2" fill="{colour}"'), text(x + 18, 48, meaning)]
    heading += [target_mark(LEFT + 224, 44), text(LEFT + 234, 48, "target")]
    heading.append(text(WIDTH - 12, 48, "logarithmic scale", 'text-anchor="end"'))

    height = y + 36
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" '
        f'role="img" font-family="system-ui, Helvetica, Arial, sans-serif" font-size="12" fill="{INK}">'
    )
    return "\n".join([opening, f"<title>{escape(title)}</title>", *heading, *grid, *rows, "</svg>\n"])
