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


class LoggingPolicy:
    """The best of several models of the action, by out-of-fold likelihood.

    Candidates are the actions' frequencies, ever less penalised logistic regressions and, with `trees`,
    ever finer forests. Each family is followed for as long as it improves.
    """

    def __init__(self, log: Log, seed: int, *, trees: bool = False) -> None:
        self.scaler, action = Scaler.learn(log.features), log.action_index
        self.frequency = np.bincount(action, minlength=len(log.actions)) / len(log)
        self.models: list[Any] = []
        self.out_of_fold = np.tile(self.frequency, (len(log), 1))  # (rows, actions)
        self.propensity = self.frequency[action]
        folds = splits(np.arange(len(log)), min(FOLDS, len(log)), seed)
        if any(len(np.unique(action[train])) < 2 for train, _ in folds):
            return
        features = self.scaler(log.features)
        for family in _families(log, seed)[: 2 if trees else 1]:
            last = -np.inf
            for models, policy in self._path(*family, features, action, folds):
                propensity = policy[np.arange(len(log)), action]
                likelihood = np.log(propensity).mean()
                if likelihood > np.log(self.propensity).mean():
                    self.models, self.out_of_fold, self.propensity = copy.deepcopy(models), policy, propensity
                if likelihood < last - 1e-9:
                    break
                last = likelihood

    def _path(
        self, model: Any, name: str, values: np.ndarray, features: Matrix, action: np.ndarray, folds: list[Split]
    ) -> Iterator[tuple[list[Any], np.ndarray]]:
        models = [copy.deepcopy(model) for _ in folds]
        for value in values.tolist():
            policy = np.empty_like(self.out_of_fold)
            for fitted, (train, held) in zip(models, folds, strict=True):
                with warnings.catch_warnings():
                    # An unfinished fit is still a candidate: its out-of-fold score judges it.
                    warnings.simplefilter("ignore", ConvergenceWarning)
                    warnings.filterwarnings("ignore", "The number of unique classes")
                    fitted.set_params(**{name: value}).fit(features[train], action[train])
                policy[held] = self._smoothed(fitted, features[held])
            yield models, policy

    def _smoothed(self, model: Any, scaled: Matrix) -> np.ndarray:
        policy = np.zeros((scaled.shape[0], len(self.frequency)))
        policy[:, model.classes_] = model.predict_proba(scaled)
        return (1 - SMOOTHING) * policy / policy.sum(axis=1, keepdims=True) + SMOOTHING * self.frequency

    def predict(self, features: Matrix) -> np.ndarray:
        """(rows, actions) for new rows."""
        if not self.models:
            return np.tile(self.frequency, (features.shape[0], 1))
        return np.mean([self._smoothed(model, self.scaler(features)) for model in self.models], axis=0)


def _families(log: Log, seed: int) -> list[tuple[Any, str, np.ndarray]]:
    # A tree holds one number for each leaf and action, so many actions call for larger leaves.
    leaves = np.clip([100, 30, 10, 3, 1], len(log) * len(log.actions) // 200_000, max(1, len(log) // 10))
    share = "sqrt" if log.features.shape[1] > 30 else 0.6
    return [
        (LogisticRegression(warm_start=True, tol=1e-3), "C", 10.0 ** np.arange(-3, 4)),
        (
            RandomForestClassifier(20, max_features=share, random_state=seed % 2**32),
            "min_samples_leaf",
            np.unique(leaves)[::-1],
        ),
    ]


def with_propensity(log: Log, seed: int) -> Log:
    """The log itself if it has propensities, else a copy with estimated ones."""
    if log.propensity is not None:
        return log
    filled = copy.copy(log)
    filled.propensity = LoggingPolicy(log, seed).propensity
    return filled
