"""Draws benchmarks/performance.png from the tables in benchmarks/README.md: `python -m benchmarks.chart`."""

from pathlib import Path

import matplotlib.pyplot as plt

PAGE = Path(__file__).parents[1] / "benchmarks/README.md"
PRODUCT_COLOR, BASELINE_COLOR = "#1f6feb", "#9aa4b2"


def read_table(heading: str) -> tuple[list[str], dict[str, list[str]]]:
    """Return the column names and rows of the first table under `heading`."""
    section = PAGE.read_text(encoding="utf-8").partition(f"## {heading}\n")[2]
    table = section[section.index("\n|") :].strip().partition("\n\n")[0]
    header, _, *rows = ([cell.strip() for cell in line.strip("|").split("|")] for line in table.splitlines())
    return header[1:], {row[0]: row[1:] for row in rows}


def draw_bars(axes: plt.Axes, title: str, values: dict[str, float]) -> None:
    colors = [PRODUCT_COLOR if name.startswith("curation") else BASELINE_COLOR for name in values]
    axes.bar_label(axes.barh(list(values), list(values.values()), color=colors), fmt="%g", padding=3)
    axes.set_title(title, loc="left", fontsize=10)
    axes.invert_yaxis()
    axes.set_xticks([])
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def main() -> None:
    figure, (speed, coverage) = plt.subplots(1, 2, figsize=(10, 2.8), layout="constrained")
    _, sizes = read_table("Mining at scale")
    seconds = {
        f"{implementation}, {size} runs": float(row[column])
        for size, row in sizes.items()
        for column, implementation in enumerate(("Plain script", "curation"))
    }
    draw_bars(speed, "Seconds to mine", seconds)
    columns, methods = read_table("Coverage")
    covered_counts = {name.partition(",")[0]: float(row[-1]) for name, row in methods.items()}
    draw_bars(coverage, f"Failure modes covered by {columns[-1]}", covered_counts)
    figure.savefig(PAGE.with_name("performance.png"), dpi=110)


if __name__ == "__main__":
    main()
