"""Draws the benchmark's JSON: `python benchmarks/peers/chart.py results.json results.svg`."""

import json
import sys
from pathlib import Path
from typing import Any


def draw(report: dict[str, Any], path: Path) -> None:
    try:
        import matplotlib
        from matplotlib.figure import Figure
        from matplotlib.ticker import PercentFormatter
    except ModuleNotFoundError:
        print("No chart, since matplotlib is missing; chart.py can draw it from the JSON later.")
        return

    rows = report["workloads"]
    timed = [[result for result in row["results"] if result["median_ms"]] for row in rows]
    names = list(dict.fromkeys(result["contender"] for group in timed for result in group))
    figure = Figure((8, 1.3 + 0.17 * sum(len(group) + 1 for group in timed)), layout="constrained")
    axes = figure.subplots()
    legend, centres, position = {}, [], 0
    for group in timed:
        centres.append(position + (len(group) - 1) / 2)
        for result in group:
            name = result["contender"]
            bar = axes.barh(position, result["roofline_share"], color=f"C{names.index(name)}")
            axes.bar_label(bar, [f"{result['median_ms']:.3g} ms"], padding=3, fontsize=7)
            legend[name] = bar[0]
            position += 1
        position += 1
    axes.set_yticks(centres, [row["name"] for row in rows], fontsize=8)
    axes.invert_yaxis()
    axes.margins(x=0.12, y=0.01)
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.set_xlabel("Share of the roofline (longer is faster)")
    axes.set_title(f"{report['machine']['name']}, {report['dtype']}", fontsize=10)
    figure.legend([*legend.values()], names, loc="outside lower center", ncols=4, fontsize=8)
    # Text stays text, which keeps the file small.
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(path)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    draw(json.loads(Path(sys.argv[1]).read_text()), Path(sys.argv[2]))
