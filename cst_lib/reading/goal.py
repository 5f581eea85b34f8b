"""What the user wants most of: bins for an untidy price, margins, costs and minimising."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from cst_lib.checks import check_count, check_number, listing, refuse_rows
from cst_lib.log import Log
from cst_lib.reading.values import tidy

_UNWANTED = re.compile(
    r"churn|cancel|default|complain|fraud|unsubscr|refund|readmi|attrit|cost|loss|delay|error|died|death"
)


def binned(action: pd.Series, bins: Any) -> pd.Series:
    """Each action as the mean of its bin. `bins` is their number, for bins of equally many rows, or their edges."""
    if np.ndim(bins) == 0:
        check_count("bins", bins, least=2)
        if action.nunique() <= bins:
            return action
        index = (action.rank() - 0.5) * bins // len(action)
    else:
        if len(bins) < 3 or (np.diff(bins) <= 0).any():
            raise ValueError(f"bins must be a number of bins, or three or more rising edges, not {bins!r}.")
        index = pd.cut(action, bins, labels=False, include_lowest=True)
        refuse_rows(action, index.isna(), f"lies outside the bins, which run from {bins[0]} to {bins[-1]},")
    means = action.astype(float).groupby(index.to_numpy()).transform("mean")
    return means.round(max(2, 1 - int(np.log10(np.diff(np.unique(means)).min(initial=1)))))


def apply_costs(log: Log, action_cost: Mapping[Any, float], minimize: bool) -> None:
    """A cost counts against its action, whether the outcome is wanted or not."""
    costs, names = np.zeros(len(log.actions)), [tidy(action).casefold() for action in log.actions.tolist()]
    for action, cost in action_cost.items():
        check_number(f"The cost of {action!r}", cost, -np.inf, above=True)
        named = (np.array(names) == tidy(action).casefold()) | (log.actions == pd.to_numeric(action, errors="coerce"))
        if not named.any():
            raise ValueError(f"action_cost names {action!r}, but the actions are {listing(log.actions, 20)}.")
        costs[named] = cost
    sign, log.minimize = -1 if minimize else 1, minimize
    log.row_payoffs = sign * log.reward - costs[log.action_index]
    log.payoff_table = sign * np.asarray(log.payoff_table) - costs[:, None]
    log.goal += f", {'plus' if minimize else 'less'} the action's cost" * bool(action_cost)


def in_words(action: Any, outcome: Any, payoff: Any, unit_cost: float | None, success: Any) -> str:
    if callable(payoff):
        return f"your payoff function of {action} and {outcome}"
    outcome = outcome if success is None else f"{outcome} = {success}"
    if unit_cost is not None:
        return f"the margin, ({action} − {unit_cost:g}) × {outcome}"
    return f"revenue, {action} × {outcome}" if payoff == "revenue" else str(outcome)


def sounds_unwanted(outcome: Any) -> bool:
    return bool(_UNWANTED.search(str(outcome).casefold()))
