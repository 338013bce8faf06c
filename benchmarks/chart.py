"""Draws the chart of docs/performance.md from what `benchmarks.inference speed --json` wrote.

python -m benchmarks.chart docs/performance.svg RESULTS.json...
"""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt

COLOURS = {"llamake": "#0072b2", "ik_llama.cpp": "#e69f00", "llama.cpp": "#999999"}
BAR_HEIGHT = 0.27


def main(out: str, *result_files: str) -> None:
    medians = {
        Path(model).stem: result["medians"]
        for file in result_files
        for model, result in json.loads(Path(file).read_bytes()).items()
    }
    plt.rcParams["svg.fonttype"] = "none"
    size = (9, 1 + 0.55 * len(medians))
    figure, axes = plt.subplots(1, 2, figsize=size, sharey=True, layout="constrained")
    for axis, test in zip(axes, ("prefill", "decode"), strict=True):
        for index, (engine, colour) in enumerate(COLOURS.items()):
            rates = [by_test[test][engine] for by_test in medians.values()]
            ratios = [each[test][engine] / each[test]["llama.cpp"] for each in medians.values()]
            places = [row + (index - 1) * BAR_HEIGHT for row in range(len(medians))]
            bars = axis.barh(places, ratios, BAR_HEIGHT, color=colour, label=engine)
            axis.bar_label(bars, [f"{rate:.4g}" for rate in rates], padding=3, fontsize=8)
        axis.set_title(f"{test.capitalize()}, in tokens a second")
        axis.set_xlabel("times llama.cpp's speed")
        axis.margins(x=0.12)
        axis.spines[["top", "right"]].set_visible(False)
    axes[0].set_yticks(range(len(medians)), list(medians))
    axes[0].invert_yaxis()
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.savefig(out)


if __name__ == "__main__":
    main(*sys.argv[1:])
