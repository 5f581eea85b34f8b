"""What all learners share: the user's labels, the coding of contexts, and the step from scores to actions."""

import warnings
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from cst_lib.checks import LogWarning, listing
from cst_lib.features import Matrix
from cst_lib.log import Log, no_payoff

SMALLEST_PROBABILITY = 1e-15  # no finite log justifies certainty, and log(0) would poison a metric


class Learner(BaseEstimator):
    def _forget(self) -> None:
        """A fit that fails must not leave parts of the last one behind."""
        self._fitted = False
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)

    def _remember(self, log: Log) -> None:
        if not isinstance(log, Log):
            raise ValueError(f"{type(self).__name__} is fitted on a Log, not on a {type(log).__name__}.")
        if len(log.classes) < 2:
            raise ValueError(f"Every outcome is the same ({listing(log.classes)}), so there is nothing to learn.")
        self.actions_, self.classes_ = log.actions, log.classes
        self._encoder = log.encoder
        self._payoff_table = log.payoff_table
        self._logged = np.bincount(log.action_index, minlength=len(log.actions)) > 0

    def _encode(self, context: Any) -> Matrix:
        if not getattr(self, "_fitted", False):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet: call fit(log) first.")
        return self._encoder(context)

    def __sklearn_is_fitted__(self) -> bool:
        return getattr(self, "_fitted", False)

    def _best(self, scores: np.ndarray) -> np.ndarray:
        best = scores.argmax(axis=1)
        unlogged = ~self._logged[best]
        if unlogged.any():
            warnings.warn(
                f"{unlogged.sum()} rows are recommended action {listing(self.actions_[np.unique(best[unlogged])])}, "
                "which was never logged. That is an extrapolation.",
                LogWarning,
                stacklevel=3,
            )
        return self.actions_[best]


class OutcomeModel(Learner):
    """Predicts the outcome of every action, and recommends the one that pays best."""

    def _proba(self, features: Matrix) -> np.ndarray:
        raise NotImplementedError

    def predict_proba(self, context: Any) -> np.ndarray:
        """Probabilities of shape (rows, actions, classes), in the order of ``actions_`` and ``classes_``."""
        return uncertain(self._proba(self._encode(context)))

    def predict_payoff(self, context: Any) -> np.ndarray:
        """The expected payoff of every action, (rows, actions)."""
        proba = self.predict_proba(context)
        if self._payoff_table is None:
            raise no_payoff(self.classes_)
        return np.einsum("nkc,kc->nk", proba, self._payoff_table)

    def recommend(self, context: Any) -> np.ndarray:
        """The action with the highest expected payoff for each row, in the log's own labels."""
        return self._best(self.predict_payoff(context))

    def _validation_loss(self, log: Log, rows: np.ndarray) -> float:
        proba = uncertain(self._proba(log.features[rows]))
        return float(-np.log(proba[np.arange(len(rows)), log.action_index[rows], log.class_index[rows]]).mean())


def uncertain(proba: np.ndarray) -> np.ndarray:
    return np.clip(proba, SMALLEST_PROBABILITY, 1 - SMALLEST_PROBABILITY)
