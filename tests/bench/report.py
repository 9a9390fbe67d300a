"""Figures beside their targets, as text or Markdown."""

from dataclasses import dataclass


@dataclass
class Figure:
    """One without a limit is there to explain its neighbours."""

    label: str
    value: float
    at_most: float | None = None
    at_least: float | None = None

    @property
    def met(self) -> bool | None:
        if self.at_most is not None:
            return self.value <= self.at_most
        return None if self.at_least is None else self.value >= self.at_least

    @property
    def target(self) -> str:
        if self.at_most is not None:
            return f"<= {number(self.at_most)}"
        return "" if self.at_least is None else f">= {number(self.at_least)}"


def number(value: float | None) -> str:
    return "-" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def verdict(met: bool | None) -> str:
    return {None: "", True: "met", False: "MISSED"}[met]


def print_table(rows: list[list[str]], sides: str, markdown: bool) -> None:
    """The first row is the heading. `sides` has a < or > for each column."""
    if markdown:
        lines = [f"| {' | '.join(row)} |" for row in rows]
        lines.insert(1, f"|{'|'.join('---:' if side == '>' else '---' for side in sides)}|")
    else:
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        forms = [f"{side}{width}" for side, width in zip(sides, widths, strict=True)]
        lines = ["  ".join(map(format, row, forms)).rstrip() for row in rows]
    print("\n".join(lines))
