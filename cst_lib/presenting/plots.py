"""The book's recurring figures. Each has one panel for each data set."""

from collections.abc import Callable, Iterator, Sequence

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.lines import Line2D
from matplotlib.ticker import FormatStrFormatter, LogLocator, MaxNLocator, NullFormatter

from cst_lib.plotting import BLACK, GREY, color
from cst_lib.presenting.tables import NAMES, datasets_in, margin, paired, printed, values

WIDTH = 7.4
MARKERS = "osD^vPX"


def _panels(rows: pd.DataFrame, height: float, most: int, sharey: bool) -> Iterator[tuple[str, Axes]]:
    datasets = datasets_in(rows)
    lines = max(1, -(-len(datasets) // most))
    columns = max(1, -(-len(datasets) // lines))
    _, grid = plt.subplots(lines, columns, figsize=(WIDTH, 0.8 + height * lines), sharey=sharey, squeeze=False)
    for spare in grid.flat[len(datasets) :]:
        spare.remove()
    for dataset, axes in zip(datasets, grid.flat, strict=False):
        axes.set_title(NAMES.get(dataset, dataset))
        axes.tick_params(labelsize=8.5)
        yield dataset, axes


def _method_panels(rows: pd.DataFrame, methods: Sequence[str], label: str) -> Iterator[tuple[str, Axes]]:
    for dataset, axes in _panels(rows, 0.4 + 0.27 * len(methods), 5, sharey=True):
        axes.set_yticks(range(len(methods)), methods)
        axes.set_ylim(len(methods) - 0.5, -0.5)
        axes.xaxis.set_major_locator(MaxNLocator(3))
        axes.margins(x=0.12)
        axes.grid(axis="y", color="0.92")
        yield dataset, axes
    plt.gcf().supxlabel(label, fontsize=10)


def _plain_log_ticks(axis: Axis, within_decade: Sequence[float]) -> None:
    low, high = axis.get_data_interval()
    axis.set_major_locator(LogLocator(subs=(1,) if high > 30 * low else within_decade))
    axis.set_major_formatter(FormatStrFormatter("%g"))
    axis.set_minor_formatter(NullFormatter())


def beside_paper(
    rows: pd.DataFrame,
    paper: pd.DataFrame | None,
    metric: str,
    methods: Sequence[str],
    label: str,
    log: bool = False,
    spread: Callable[[pd.Series], float] = pd.Series.sem,
) -> None:
    """Means with a bar of `spread` either side: ours filled, the paper's hollow."""
    for dataset, axes in _method_panels(rows, methods, label):
        for y, method in enumerate(methods):
            sample, shift = values(rows, metric, method, dataset), 0 if paper is None else 0.16
            axes.errorbar(sample.mean(), y - shift, xerr=np.nan_to_num(spread(sample)), fmt="o", color=color(method))
            if paper is not None:
                value, error = printed(paper, metric, method, dataset)
                axes.errorbar(value, y + shift, xerr=np.nan_to_num(error), fmt="D", color=color(method), mfc="white")
        if log:
            axes.set_xscale("log")
            _plain_log_ticks(axes.xaxis, (1, 3))
    if paper is not None:
        keys = [Line2D([], [], ls="", marker=m, color=BLACK, mfc=face) for m, face in (("o", BLACK), ("D", "white"))]
        plt.gcf().legend(keys, ["ours", "the paper's"], loc="outside upper right", ncols=2)
    plt.show()


def forest(rows: pd.DataFrame, metric: str, methods: Sequence[str], against: str, label: str) -> None:
    """Paired differences with 95% intervals."""
    others = [method for method in methods if method != against]
    for dataset, axes in _method_panels(rows, others, label):
        axes.axvline(0, color=GREY, lw=1)
        for y, method in enumerate(others):
            gaps = paired(rows, metric, method, against, dataset)
            axes.errorbar(gaps.mean(), y, xerr=np.nan_to_num(margin(gaps)), fmt="o", color=color(method))
    plt.show()


def curves(
    rows: pd.DataFrame,
    metric: str,
    methods: Sequence[str],
    xlabel: str,
    ylabel: str,
    log: str = "x",
    ticks: Sequence[str] | None = None,
) -> None:
    """Means against the step, with 95% intervals: bands along long curves, bars on short ones."""
    rows = rows[(rows["metric"] == metric) & rows["method"].isin(methods)]
    for dataset, axes in _panels(rows, 2.6 if rows["dataset"].nunique() < 4 else 1.9, 3, sharey=False):
        steps = np.unique(rows.loc[rows["dataset"] == dataset, "step"])
        for number, method in enumerate(methods):
            samples = [values(rows, metric, method, dataset, step) for step in steps]
            means, margins = np.array([s.mean() for s in samples]), np.nan_to_num([margin(s) for s in samples])
            if len(steps) > 12:
                axes.plot(steps, means, color=color(method), label=method)
                axes.fill_between(
                    steps, np.maximum(means - margins, means / 3), means + margins, color=color(method), alpha=0.2, lw=0
                )
                continue
            nudge = 0.045 * (number - (len(methods) - 1) / 2) * (len(methods) > 3)  # keeps the bars apart
            x = steps * 2**nudge if "x" in log else steps + nudge
            axes.errorbar(
                x, means, margins, marker=MARKERS[number], color=color(method), label=method, lw=1.3, elinewidth=0.7
            )
        axes.set(xscale="log" if "x" in log else "linear", yscale="log" if "y" in log else "linear")
        if "y" in log:
            _plain_log_ticks(axes.yaxis, (1, 1.5, 2, 3, 5, 7))
        axes.minorticks_off()
        if len(steps) <= 12:
            axes.set_xticks(steps, ticks[: len(steps)] if ticks else [f"{step:g}" for step in steps])
    figure = plt.gcf()
    figure.supxlabel(xlabel, fontsize=10)
    figure.supylabel(ylabel, fontsize=10)
    if figure.axes:
        figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=4)
    plt.show()
