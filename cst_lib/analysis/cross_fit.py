"""Choose and value each row's action with a model that never saw the row."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone

from cst_lib.estimators import Estimate, mean_with_interval
from cst_lib.learners.plans import fit_many
from cst_lib.log import Log, effective_rows
from cst_lib.propensity import LoggingPolicy, splits

FOLDS = 3
PREDICTION_ROWS = 20_000
THIN_SUPPORT = 0.1  # of a uniform logger's probability: an action logged more rarely is an extrapolation
UNSUPPORTED_SHARE = 0.2  # a policy with more extrapolated rows than this gets no interval


@dataclass(frozen=True)
class CrossFit:
    """Arrays have one row for each logged row."""

    log: Log
    logging: LoggingPolicy
    payoff: np.ndarray  # (rows, actions), out of fold
    choice: np.ndarray  # action indices, out of fold
    rival_choices: np.ndarray  # (rows, folds - 1): what the other folds' models choose

    @property
    def propensity(self) -> np.ndarray:
        return self.logging.propensity if self.log.propensity is None else self.log.propensity

    def weight(self, choice: np.ndarray | int) -> np.ndarray:
        return (self.log.action_index == choice) / self.propensity

    def _correction(self, choice: np.ndarray | int) -> np.ndarray:
        return self.weight(choice) * (self.log.reward - self.payoff[np.arange(len(self.log)), self.log.action_index])

    def scores(self, choice: np.ndarray | int) -> np.ndarray:
        """The doubly robust score of each row under the given action indices."""
        return self.payoff[np.arange(len(self.log)), choice] + self._correction(choice)

    def extrapolated(self, choice: np.ndarray | int) -> np.ndarray:
        return thinly_logged(self.logging.out_of_fold, choice)

    def single_action_value(self, action: int) -> Estimate:
        return self._supported(mean_with_interval(self.scores(action), effective_rows(self.weight(action))), action)

    def best_single_action(self) -> int:
        """Chosen on all rows. That flatters it, so the lift over it errs on the low side."""
        logged = np.unique(self.log.action_index)
        return int(logged[np.argmax([self.scores(action).mean() for action in logged])])

    def value(self) -> Estimate:
        return self._gain(0.0)

    def lift_over_logged(self) -> Estimate:
        return self._gain(self.log.reward)

    def lift_over(self, action: int) -> Estimate:
        if (self.choice == action).all():
            rows = effective_rows(self.weight(action))
            return Estimate(0.0, 0.0, 0.0, rows, "Every row is recommended this very action.")
        return self._supported(self._gain(self.scores(action)), action)

    def _gain(self, baseline: np.ndarray | float) -> Estimate:
        # Each fold's luck steers the other folds' choices, so the folds' errors are correlated wherever the
        # choices are unstable. The noise in the rows on which the folds disagree is added again to allow for it.
        own = self._correction(self.choice)
        unstable = np.mean([np.square(own - self._correction(rival)).mean() / 2 for rival in self.rival_choices.T])
        terms, rows = self.scores(self.choice) - baseline, effective_rows(self.weight(self.choice))
        return self._supported(mean_with_interval(terms, rows, float(unstable)), self.choice)

    def _supported(self, estimate: Estimate, choice: np.ndarray | int) -> Estimate:
        share = self.extrapolated(choice).mean()
        if share <= UNSUPPORTED_SHARE:
            return estimate
        note = f"No interval: for {share:.0%} of rows this is an extrapolation, whose error the log cannot show."
        return replace(estimate, low=np.nan, high=np.nan, note=note)


def thinly_logged(logging_policy: np.ndarray, choice: np.ndarray | int) -> np.ndarray:
    actions = int(logging_policy.any(axis=0).sum())
    return logging_policy[np.arange(len(logging_policy)), choice] < THIN_SUPPORT / actions


def expected_payoff(model: Any, context: Any, log: Log) -> np.ndarray:
    """(rows, actions), from the model's public predictions alone."""
    assert log.payoff_table is not None
    parts, rows = [], getattr(context, "iloc", context)
    for start in range(0, context.shape[0], PREDICTION_ROWS):
        proba = np.asarray(model.predict_proba(rows[start : start + PREDICTION_ROWS]))
        if proba.shape[1:] != log.payoff_table.shape or not np.isfinite(proba).all():
            raise ValueError(f"{type(model).__name__}.predict_proba must give finite (rows, actions, classes).")
        parts.append(np.einsum("nkc,kc->nk", proba, log.payoff_table))
    return np.concatenate(parts)


def best_logged(payoff: np.ndarray, log: Log) -> np.ndarray:
    """An action that was never logged is never recommended."""
    logged = np.unique(log.action_index)
    return logged[payoff[:, logged].argmax(axis=1)]


def seeded(model: Any, seed: int) -> Any:
    model = clone(model, safe=False)
    if getattr(model, "random_state", 0) is None:
        model.random_state = seed
    return model


def cross_fit(log: Log, model: Any, seed: int) -> CrossFit:
    folds = splits(np.arange(len(log)), FOLDS, seed)
    models = fit_many([seeded(model, seed) for _ in folds], [log[train] for train, _ in folds])
    payoff = np.empty((len(log), len(log.actions)))
    choices, own = np.empty((len(log), FOLDS), dtype=int), np.zeros((len(log), FOLDS), dtype=bool)
    for number, (fitted, (_, held)) in enumerate(zip(models, folds, strict=True)):
        everywhere = expected_payoff(fitted, log.context, log)
        payoff[held], choices[:, number], own[held, number] = everywhere[held], best_logged(everywhere, log), True
    logging = LoggingPolicy(log, seed, trees=True)
    return CrossFit(log, logging, payoff, choices[own], choices[~own].reshape(len(log), FOLDS - 1))
