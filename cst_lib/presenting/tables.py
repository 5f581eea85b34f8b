"""Summaries of result rows. Errors are standard errors over seeds, and intervals are Student's at 95%."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import stats

NAMES = {
    "yeast": "Yeast",
    "scene": "Scene",
    "tmc-500": "TMC-500 (stand-in)",
    "rcv1-subset": "RCV1 subset (stand-in)",
    "tmc": "TMC",
    "lyrl": "LYRL",
}
STANDS_FOR = {"tmc-500": "tmc", "rcv1-subset": "lyrl"}


def datasets_in(rows: pd.DataFrame) -> list[str]:
    present = set(rows["dataset"])
    return sorted(present - set(NAMES)) + [name for name in NAMES if name in present]


def values(
    rows: pd.DataFrame, metric: str, method: str, dataset: str | None = None, step: float | None = None
) -> pd.Series:
    """One value for each seed: its mean over the data sets and steps that are not named."""
    wanted = {"metric": metric, "method": method, "dataset": dataset, "step": step}
    for column, value in wanted.items():
        rows = rows if value is None else rows[rows[column] == value]
    return rows.groupby("seed")["value"].mean()


def mean(rows: pd.DataFrame, metric: str, method: str, dataset: str | None = None, step: float | None = None) -> float:
    return float(values(rows, metric, method, dataset, step).mean())


def margin(sample: pd.Series) -> float:
    """Half the width of the mean's interval."""
    return float(stats.t.ppf(0.975, sample.count() - 1) * sample.sem()) if sample.count() > 1 else np.nan


def paired(rows: pd.DataFrame, metric: str, method: str, against: str, dataset: str | None = None) -> pd.Series:
    """`method` minus `against`, seed by seed."""
    return (values(rows, metric, method, dataset) - values(rows, metric, against, dataset)).dropna()


def with_share(rows: pd.DataFrame) -> pd.DataFrame:
    """Adds the metric "share": each reward as a percentage of the oracle's on the same test set."""
    keys, rewards = ["dataset", "seed", "step"], rows[rows["metric"] == "reward"]
    oracle = rewards.loc[rewards["method"] == "Oracle", [*keys, "value"]].rename(columns={"value": "oracle"})
    both = rewards.merge(oracle, on=keys)
    shares = both.assign(metric="share", value=100 * both["value"] / both["oracle"]).drop(columns="oracle")
    return pd.concat([rows, shares], ignore_index=True)


def printed(paper: pd.DataFrame, metric: str, method: str, dataset: str) -> tuple[float, float]:
    """A paper's value and error, for this data set or the one that it stands in for."""
    cell = paper[
        (paper["metric"] == metric)
        & (paper["method"] == method)
        & (paper["dataset"] == STANDS_FOR.get(dataset, dataset))
    ]
    return (cell["value"].item(), cell.get("error", pd.Series([np.nan])).item()) if len(cell) else (np.nan, np.nan)


def _cell(value: float, error: float, digits: int, sign: str = "") -> str:
    if np.isnan(value):
        return ""
    return f"{value:{sign}.{digits}f}".replace("-", "−") + ("" if np.isnan(error) else f" ± {error:.{digits}f}")


def table(
    rows: pd.DataFrame, metric: str, methods: Sequence[str], digits: int = 3, paper: pd.DataFrame | None = None
) -> pd.DataFrame:
    """Mean ± standard error. With `paper`, its cell stands under each of ours."""
    datasets, lines = datasets_in(rows), {}
    for method in methods:
        samples = [values(rows, metric, method, dataset) for dataset in datasets]
        lines[method, "ours"] = [_cell(sample.mean(), sample.sem(), digits) for sample in samples]
        if paper is not None and any(cells := [_cell(*printed(paper, metric, method, d), digits) for d in datasets]):
            lines[method, "paper"] = cells
    frame = pd.DataFrame(list(lines.values()), pd.MultiIndex.from_tuples(lines), [NAMES.get(d, d) for d in datasets])
    return frame.droplevel(1) if paper is None else frame


def differences(rows: pd.DataFrame, metric: str, methods: Sequence[str], against: str, digits: int = 3) -> pd.DataFrame:
    """The mean paired difference ± half its interval, starred where a paired t-test gives p < 0.05."""

    def cell(method: str, dataset: str) -> str:
        gaps = paired(rows, metric, method, against, dataset)
        return _cell(gaps.mean(), margin(gaps), digits, "+") + " *" * bool(abs(gaps.mean()) > margin(gaps))

    others = [method for method in methods if method != against]
    columns = {NAMES.get(d, d): [cell(method, d) for method in others] for d in datasets_in(rows)}
    return pd.DataFrame(columns, others).rename_axis(columns=f"minus {against}")


def by_step(rows: pd.DataFrame, metric: str, methods: Sequence[str], digits: int = 3, every: int = 1) -> pd.DataFrame:
    """The means behind a plot of curves."""
    chosen = rows[(rows["metric"] == metric) & rows["method"].isin(methods)].replace({"dataset": NAMES})
    means = chosen.pivot_table(index=["dataset", "method"], columns="step", values="value").rename(
        columns="{:g}".format
    )
    return (
        means.iloc[:, ::-every].iloc[:, ::-1].map(lambda value: _cell(value, np.nan, digits)).rename_axis([None, None])
    )
