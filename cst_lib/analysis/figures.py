"""The pictures of an analysis, for the report and for the book."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cst_lib.analysis.cross_fit import CrossFit
from cst_lib.plotting import BLACK, BLUE, GREEN, GREY, ORANGE, PINK, RED

MOST_TICKS = 12


def _action_axis(axes: Axes, fit: CrossFit) -> np.ndarray:
    actions = fit.log.actions
    every = -(-len(actions) // MOST_TICKS)
    labels = [str(action)[:24] for action in actions[::every]]
    tilt = {"rotation": 30, "ha": "right"} if sum(map(len, labels)) > 50 else {}
    axes.set_xticks(np.arange(len(actions))[::every], labels, parse_math=False, **tilt)  # type: ignore[arg-type]
    axes.set_xlabel("Action")
    return np.arange(len(actions))


def response_curves(figure: Figure, fit: CrossFit) -> None:
    axes = figure.subplots()
    x, logged = _action_axis(axes, fit), np.unique(fit.log.action_index)
    common = pd.Series(fit.choice).value_counts().index[:4].sort_values()
    for action, shade in zip(common, (BLUE, ORANGE, GREEN, PINK), strict=False):
        group = fit.choice == action
        label = f"Predicted: {group.sum():,} rows recommended {str(fit.log.actions[action])[:24]}"
        axes.plot(x[logged], fit.payoff[group].mean(axis=0)[logged], "o-", color=shade, label=label)
    values = [fit.single_action_value(action) for action in logged]
    margins = [value.high - value.value for value in values]
    axes.errorbar(
        x[logged], [v.value for v in values], margins, fmt="s", color=BLACK, label="Estimated: all rows, 95% interval"
    )
    axes.set_ylabel("Mean payoff")
    for text in figure.legend(loc="outside upper center", ncols=2).get_texts():
        text.set_parse_math(False)


def overlap(figure: Figure, fit: CrossFit) -> None:
    axes = figure.subplots()
    chance, thin = fit.logging.out_of_fold[np.arange(len(fit.log)), fit.choice], fit.extrapolated(fit.choice)
    edges = np.linspace(0, 1, 41).tolist()
    axes.hist(
        [chance[~thin], chance[thin]], edges, stacked=True, color=[BLUE, RED], label=["Supported", "Extrapolated"]
    )
    axes.set(xlabel="Estimated chance that a row like this was given the recommended action", ylabel="Rows")
    axes.legend()


def calibration(figure: Figure, fit: CrossFit) -> None:
    axes = figure.subplots()
    predicted = fit.payoff[np.arange(len(fit.log)), fit.log.action_index]
    groups = np.array_split(np.argsort(predicted), np.clip(len(predicted) // 30, 2, 10))
    x, y = (np.array([values[group].mean() for group in groups]) for values in (predicted, fit.log.reward))
    margins = [1.96 * fit.log.reward[group].std(ddof=1) / len(group) ** 0.5 for group in groups]
    axes.plot([x.min(), x.max()], [x.min(), x.max()], "--", color=GREY, label="Perfect calibration")
    axes.errorbar(x, y, margins, fmt="o", color=BLUE, label="Groups of logged rows, 95% interval")
    axes.set(xlabel="Predicted payoff of the logged action, out of fold", ylabel="Observed payoff")
    axes.legend()
