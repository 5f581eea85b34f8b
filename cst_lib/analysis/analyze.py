"""From a log to recommended actions and an estimate of what they are worth."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import has_fit_parameter

from cst_lib.analysis.cross_fit import CrossFit, best_logged, cross_fit, expected_payoff, seeded, thinly_logged
from cst_lib.analysis.diagnostics import check_limits, warnings_about
from cst_lib.checks import seed_from
from cst_lib.estimators import Estimate
from cst_lib.features import as_table
from cst_lib.learners.super_learner import SuperLearner
from cst_lib.log import Log


@dataclass(frozen=True, eq=False)
class Analysis:
    """What `analyze` found. Values are mean payoffs for each row.

    Attributes
    ----------
    recommendations : Series
        For each logged row, the action chosen by a model that did not see it.
    extrapolated : Series
        True where rows like this one were hardly ever given the recommended action.
    value, lift_over_logged, lift_over_best_single : Estimate
        The recommendations' payoff, and its paired differences from the log's own and from the best single action's.
    best_single_action
    warnings : list of str
    model
        The outcome model, refitted on all rows.
    cross_fit
        The held-out predictions and choices behind the estimates, which the figures draw.
    """

    recommendations: pd.Series = field(repr=False)
    extrapolated: pd.Series = field(repr=False)
    value: Estimate
    lift_over_logged: Estimate
    lift_over_best_single: Estimate
    best_single_action: Any
    warnings: list[str]
    model: Any
    cross_fit: CrossFit = field(repr=False)

    _fit = property(lambda self: self.cross_fit)  # its name in version 0.1

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"cross_fit" if name == "_fit" else name: value for name, value in state.items()})

    def score(self, context: Any) -> pd.DataFrame:
        """For new rows: the recommended action, its expected payoff, and whether it is an extrapolation."""
        log, table = self.cross_fit.log, as_table(context)
        if not table.shape[0]:
            raise ValueError("There are no rows to score.")
        payoff = expected_payoff(self.model, table, log)
        choice = best_logged(payoff, log)
        thin = thinly_logged(self.cross_fit.logging.predict(log.encoder(table)), choice)
        return as_columns(log, payoff, choice, thin, getattr(table, "index", None))


def as_columns(log: Log, payoff: np.ndarray, choice: np.ndarray, thin: np.ndarray, index: Any) -> pd.DataFrame:
    expected = payoff[np.arange(len(choice)), choice]
    return pd.DataFrame(
        {"recommendation": log.actions[choice], "expected_payoff": expected, "extrapolated": thin}, index
    )


def analyze(log: Log, model: Any = None, *, random_state: Any = None) -> Analysis:
    """Recommend an action for each row, and estimate the recommendations' true mean payoff.

    The log is cut into three folds, and each is recommended for and valued by a model fitted on the other two.
    The estimates are doubly robust. They assume that the context holds everything that swayed both action and
    outcome, and that rows are independent.

    Parameters
    ----------
    log : Log
    model : unfitted outcome model, optional
        Anything with ``fit(log)`` and ``predict_proba(context)``, such as `CST`. The default is `SuperLearner`.
    random_state : int, optional
    """
    check_limits(log)
    model, seed = SuperLearner() if model is None else model, seed_from(random_state)
    if isinstance(model, type) or not hasattr(model, "predict_proba"):
        raise ValueError(f"model must be an outcome model, such as CST() or SuperLearner(), not {model!r}.")
    if has_fit_parameter(model, "y"):
        raise ValueError("A scikit-learn classifier cannot fit a Log. Pass CST(estimator=classifier, max_rounds=0).")
    fit = cross_fit(log, model, seed)
    table = as_columns(log, fit.payoff, fit.choice, fit.extrapolated(fit.choice), getattr(log.context, "index", None))
    single, refitted = fit.best_single_action(), seeded(model, seed)
    refitted.fit(log)
    return Analysis(
        recommendations=table["recommendation"],
        extrapolated=table["extrapolated"],
        value=fit.value(),
        lift_over_logged=fit.lift_over_logged(),
        lift_over_best_single=fit.lift_over(single),
        best_single_action=log.actions.tolist()[single],
        warnings=warnings_about(fit),
        model=refitted,
        cross_fit=fit,
    )
