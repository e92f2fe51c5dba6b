"""Draws the plots of docs/performance.md from its tables. Run it after changing a figure."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

DOCS = Path(__file__).parent.parent
COLOURS = ["#2f6fb3", "#e08a2e", "#7a7a7a"]


def table_under(heading: str) -> list[list[str]]:
    """The cells of the first table in that section, with its header row first."""
    section = (DOCS / "performance.md").read_text().split(f"# {heading}\n")[1]
    table = next(block for block in section.split("\n\n") if block.startswith("|"))
    rows = [line.replace("`", "").strip("| ").split(" | ") for line in table.splitlines()]
    return [rows[0], *rows[2:]]


def draw(
    name: str, table: list[list[str]], columns: list[int], unit: str, scale: str = "linear"
) -> None:
    header, *rows = table
    figure = Figure(figsize=(8, 0.9 + 0.3 * len(rows) * len(columns)), layout="constrained")
    axes = figure.subplots()
    height = 0.8 / len(columns)
    for number, column in enumerate(columns):
        cells = [row[column] for row in rows]
        ranges = [[float(end) for end in cell.split("\N{EN DASH}")] for cell in cells]
        bars = axes.barh(
            [place - 0.4 + height * (number + 0.5) for place in range(len(rows))],
            [sum(ends) / len(ends) for ends in ranges],
            height,
            color=COLOURS[number],
            label=header[column],
        )
        axes.bar_label(bars, cells, padding=3)
    axes.set_yticks(range(len(rows)), [row[0] for row in rows])
    axes.invert_yaxis()
    axes.set_xlabel(unit)
    axes.set_xscale(scale)
    axes.margins(x=0.15)
    axes.spines[["top", "right"]].set_visible(False)
    if len(columns) > 1:
        figure.legend(frameon=False, loc="outside upper right", ncols=len(columns))
    figure.savefig(DOCS / "images" / f"{name}.svg", metadata={"Date": None})


def main() -> None:
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "gpuwire"})
    streams = table_under("One stream into GPU batches")
    draw("pipeline", streams, [1, 2, 3], "Share of a host-to-device copy")
    requests = table_under("Through NIXL")
    draw("kv-cache", requests, [1, 2, 3], "ms for a request, on a logarithmic scale", "log")


if __name__ == "__main__":
    main()
