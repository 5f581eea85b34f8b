"""Estimate the logging policy by cross-fitting, so that no row's own action inflates its propensity."""

import copy
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from cst_lib.features import Matrix, Scaler
from cst_lib.log import Log

FOLDS = 3
SMOOTHING = 0.01  # the share given to the actions' overall frequencies, which bounds every weight
Split = tuple[np.ndarray, np.ndarray]


def splits(rows: np.ndarray, folds: int, seed: int) -> list[Split]:
    """(training rows, held-out rows) for each fold. They depend on the seed alone, never on outcomes."""
    if len(rows) < folds:
        raise ValueError(f"{folds} folds need at least {folds} rows, but the log has {len(rows)}.")
    fold = np.random.default_rng([seed, folds]).permutation(len(rows)) % folds
    return [(rows[fold != k], rows[fold == k]) for k in range(folds)]


def logging_policy(log: Log, seed: int, *, trees: bool = False) -> np.ndarray:
    """Out-of-fold probabilities of every action, (rows, actions).

    Candidates are the actions' frequencies, ever less penalised logistic regressions and, with `trees`,
    ever finer forests. Each family is followed while its out-of-fold likelihood improves.
    """
    features, action = Scaler.learn(log._features)(log._features), log._action_index
    folds = splits(np.arange(len(log)), min(FOLDS, len(log)), seed)
    frequency = np.bincount(action, minlength=len(log.actions)) / len(log)

    def score(policy: np.ndarray) -> float:
        return float(np.log(policy[np.arange(len(log)), action]).mean())

    best = np.tile(frequency, (len(log), 1))
    if any(len(np.unique(action[train])) < 2 for train, _ in folds):
        return best
    families = [(LogisticRegression(warm_start=True, tol=1e-3), "C", 10.0 ** np.arange(-3, 4))]
    if trees:
        # A tree holds one number for each leaf and action, so many actions call for larger leaves.
        leaves = np.unique(np.maximum([100, 30, 10, 3, 1], len(log) * len(log.actions) // 200_000))[::-1]
        share = "sqrt" if features.shape[1] > 30 else 0.6
        forest = RandomForestClassifier(40, max_features=share, random_state=seed % 2**32)
        families.append((forest, "min_samples_leaf", leaves))
    for model, name, values in families:
        last = -np.inf
        for policy in _path(model, name, values, features, action, folds, frequency):
            if score(policy) > score(best):
                best = policy
            if score(policy) < last - 1e-9:
                break
            last = score(policy)
    return best


def _path(
    model: Any,
    name: str,
    values: np.ndarray,
    features: Matrix,
    action: np.ndarray,
    folds: list[Split],
    frequency: np.ndarray,
) -> Iterator[np.ndarray]:
    models = [copy.deepcopy(model) for _ in folds]
    for value in values:
        policy = np.zeros((len(action), len(frequency)))
        for fitted, (train, held) in zip(models, folds, strict=True):
            with warnings.catch_warnings():
                # An unfinished fit is still a candidate: its out-of-fold score judges it.
                warnings.simplefilter("ignore", ConvergenceWarning)
                warnings.filterwarnings("ignore", "The number of unique classes")
                fitted.set_params(**{name: value.item()}).fit(features[train], action[train])
            policy[np.ix_(held, fitted.classes_)] = fitted.predict_proba(features[held])
        yield (1 - SMOOTHING) * policy / policy.sum(axis=1, keepdims=True) + SMOOTHING * frequency


def with_propensity(log: Log, seed: int) -> Log:
    """The log itself if it has propensities, else a copy with estimated ones."""
    if log.propensity is not None:
        return log
    filled = copy.copy(log)
    filled.propensity = logging_policy(log, seed)[np.arange(len(log)), log._action_index]
    return filled
