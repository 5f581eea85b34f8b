"""Estimate a policy's mean payoff from a log that another policy made."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from cst_lib.checks import LogWarning, as_pandas, check_choice, check_number, listing, seed_from
from cst_lib.log import Log, effective_rows
from cst_lib.propensity import LoggingPolicy

METHODS = ("dm", "ips", "snips", "dr", "sndr", "switch", "shrink")
CONFIDENCE = 0.95
FEW_ROWS = 50


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% interval.

    Attributes
    ----------
    value : float
    low, high : float
        NaN where no interval would be honest.
    effective_rows : float
        The number of equally weighted rows that would carry as much information.
    note : str
        Why the interval is absent or widened, if it is.
    """

    value: float
    low: float
    high: float
    effective_rows: float
    note: str = ""


def estimate(
    log: Log,
    policy: Any,
    method: str = "dr",
    predicted: Any = None,
    threshold: float | None = None,
    *,
    random_state: Any = 0,
) -> Estimate:
    """The mean payoff that `policy` would have had on the log's contexts.

    Neither `policy` nor `predicted` should have been fitted on these rows. `analyze` sees to that for you.

    Parameters
    ----------
    log : Log
        Without propensities, they are estimated by cross-fitting, with a warning.
    policy : array of shape (rows, actions)
        Each action's probability, in the order of ``log.actions``.
    method : "dm", "ips", "snips", "dr", "sndr", "switch" or "shrink"
    predicted : array of shape (rows, actions)
        Expected payoffs, for every method but "ips" and "snips".
    threshold : float, optional
        For "ips", the clip on weights (default: none). For "switch", the largest weight whose correction is
        kept (default: the square root of the rows). For "shrink", the t in t w / (w² + t) (default: the rows).
    random_state : int
        Seeds the estimation of propensities.
    """
    if not isinstance(log, Log):
        raise ValueError(f"estimate needs a Log, not a {type(log).__name__}.")
    check_choice("method", method, METHODS)
    if threshold is not None:
        check_choice("With a threshold, method", method, ["ips", "switch", "shrink"])
        if threshold != np.inf:
            check_number("threshold", threshold, above=True)
    policy = _table("policy", policy, log)
    wrong = np.flatnonzero((policy < 0).any(axis=1) | (np.abs(policy.sum(axis=1) - 1) > 1e-4))
    if len(wrong):
        raise ValueError(f"policy must hold probabilities that sum to 1, and does not at rows {listing(wrong)}.")
    if method in ("ips", "snips"):
        predicted = np.zeros_like(policy)
    elif predicted is None:
        raise ValueError(f"method={method!r} needs `predicted`. Without an outcome model, use 'snips' or 'ips'.")
    predicted = _table("predicted", predicted, log)

    logged = np.arange(len(log)), log.action_index
    propensity = log.propensity
    if propensity is None:
        _warn("The log has no propensities, so they were estimated by cross-fitting.")
        propensity = LoggingPolicy(log, seed_from(random_state), trees=True).propensity
    weight = policy[logged] / propensity
    direct, residual = (policy * predicted).sum(axis=1), log.reward - predicted[logged]
    result = _combine(method, direct, residual, weight, threshold)
    if gap := _missing_support(log, policy, weight):
        _warn(gap)
        blind = method in ("ips", "snips") and not weight.any()
        return replace(result, value=np.nan if blind else result.value, low=np.nan, high=np.nan, note=gap)
    if method != "dm" and effective_rows(weight) < min(FEW_ROWS, len(log) / 10):
        _warn(heavy_weights(weight))
    return result


def _combine(
    method: str, direct: np.ndarray, residual: np.ndarray, weight: np.ndarray, threshold: float | None
) -> Estimate:
    """Every estimator is the model's answer plus a weighted mean of its errors. IPS has a model of 0."""
    rows = effective_rows(weight)
    if method == "dm":
        note = "No interval: the direct method's error lies in its model, which the spread of its predictions omits."
        return Estimate(float(direct.mean()), np.nan, np.nan, rows, note)
    if method in ("snips", "sndr") and weight.any():
        correction = weight @ residual / weight.sum()
        # The ratio, linearised: the same mean, and the spread that the delta method gives.
        return mean_with_interval(direct + correction + weight / weight.mean() * (residual - correction), rows)
    unbiased = mean_with_interval(direct + weight * residual, rows)
    tamed = _tamed(method, weight, threshold)
    if np.array_equal(tamed, weight):
        return unbiased
    biased = mean_with_interval(direct + tamed * residual, effective_rows(tamed))
    note = "Taming the weights adds a bias of unknown size, so the interval also spans that of the untamed estimate."
    low, high = np.fmin(biased.low, unbiased.low), np.fmax(biased.high, unbiased.high)
    return replace(biased, low=float(low), high=float(high), note=note)


def _tamed(method: str, weight: np.ndarray, threshold: float | None) -> np.ndarray:
    if method == "switch":
        return weight * (weight <= (threshold or len(weight) ** 0.5))
    if method == "shrink":
        return weight / (weight**2 / (threshold or len(weight)) + 1)
    return np.minimum(weight, threshold or np.inf)


def mean_with_interval(terms: np.ndarray, rows: float, extra_variance: float = 0.0) -> Estimate:
    value = float(terms.mean())
    if np.ptp(terms) <= 1e-12 * abs(value):
        return Estimate(value, np.nan, np.nan, rows, "No interval: the rows that count show no variation.")
    error = ((terms.var(ddof=1) + extra_variance) / len(terms)) ** 0.5
    margin = float(stats.t.ppf((1 + CONFIDENCE) / 2, len(terms) - 1) * error)
    return Estimate(value, value - margin, value + margin, rows)


def heavy_weights(weight: np.ndarray) -> str:
    return (
        f"The effective sample size is {effective_rows(weight):.1f} of {len(weight)} rows, and the largest weight "
        f"is {weight.max():.3g}. The interval is likely to be too narrow."
    )


def _missing_support(log: Log, policy: np.ndarray, weight: np.ndarray) -> str:
    unlogged = (np.bincount(log.action_index, minlength=len(log.actions)) == 0) & policy.any(axis=0)
    if unlogged.any():
        return f"The policy takes action {listing(log.actions[unlogged])}, which was never logged: an extrapolation."
    # With overlap the weights average 1. What they lack is the policy's share that the log never tried.
    if weight.mean() + 5 * weight.std() / len(weight) ** 0.5 < 0.9:
        return (
            f"The weights average {weight.mean():.2g}, not 1: there is no overlap for part of this policy, "
            "so any value is an extrapolation."
        )
    return ""


def _table(name: str, values: Any, log: Log) -> np.ndarray:
    values, names = as_pandas(values), list(map(str, log.actions))
    if isinstance(values, pd.DataFrame) and set(values.columns) == set(log.actions):
        values = values[list(log.actions)]
    elif isinstance(values, pd.DataFrame) and set(values.columns) == set(names):  # Arrow's names are always text
        values = values[names]
    table, shape = np.asarray(values), (len(log), len(log.actions))
    if table.shape != shape:
        labels = name == "policy" and table.ndim == 1
        hint = " For one action in each row, pass chosen[:, None] == log.actions." if labels else ""
        raise ValueError(f"{name} must be (rows, actions) = {shape}, but has shape {table.shape}.{hint}")
    try:
        table = table.astype(float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers: {error}") from error
    if not np.isfinite(table).all():
        raise ValueError(f"{name} is not finite at rows {listing(np.flatnonzero(~np.isfinite(table).all(axis=1)))}.")
    return table


def _warn(message: str) -> None:
    warnings.warn(message, LogWarning, stacklevel=3)
