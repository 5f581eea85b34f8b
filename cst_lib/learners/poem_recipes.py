"""Two ways to settle what POEM's user leaves open: the paper's, and one that is anchored at the logger."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse
from torch import Tensor

from cst_lib.features import Matrix, Scaler
from cst_lib.learners import crm_solvers
from cst_lib.learners.crm_objective import Risk
from cst_lib.learners.linear_policy import LoggedActions

PENALTY_SHARES = 10.0 ** np.arange(-6, 1)  # of the penalty at which the logger's own objective is 0
WARY_PULLS, BOLD_PULLS = np.array([100, 10, 3, 1, 0.3, 0.1]), np.array([3, 1, 0.3, 0.1, 0.03])


@dataclass(frozen=True)
class Paper:
    label_sets: bool
    iterations = 200

    def scaler(self, contexts: Matrix) -> Scaler:
        """Leaves a feature inside [-1, 1] as it is. The paper's data sets have no others."""
        scaler = Scaler.learn(contexts)
        if sparse.issparse(contexts):
            return scaler
        wide = np.abs(contexts).max(axis=0) > 1
        return Scaler(np.where(wide, scaler.center, 0), np.where(wide, scaler.scale, 1), scaler.ordinary)

    def shift(self, loss: np.ndarray) -> float:
        return loss.max()

    def clip(self, propensity: np.ndarray) -> float:
        rare, common = np.percentile(propensity, [10, 90])
        return (common if self.label_sets else 1) / rare

    def penalties(self, shifted: np.ndarray) -> list[float]:
        error = shifted.std(ddof=1) / len(shifted) ** 0.5
        return (PENALTY_SHARES * abs(shifted.mean()) / error).tolist() if error else [0.0]

    def l2(self, loss: np.ndarray) -> Any:
        return 0.0

    def start(self, actions: LoggedActions, risk: Risk) -> tuple[Tensor, float]:
        """The first policy, and the unit of the objective. 0 is its first value."""
        return actions.zeros(1), 0.0

    def margin(self, scores: dict[str, np.ndarray], loss: np.ndarray) -> np.ndarray:
        """Two standard errors of a held-out estimate, which alone favours a candidate that bets on one lucky row.

        Its own variance formula is 0 there, so the error is taken from the effective sample size.
        """
        return 2 * loss.std() / scores["effective_rows"] ** 0.5


@dataclass(frozen=True)
class Anchored(Paper):
    """A skilled logger is left only on good evidence, and one that is worse than chance is not imitated at all."""

    skill: int  # as `logger_skill` gives
    iterations = 60

    def scaler(self, contexts: Matrix) -> Scaler:
        """Sparse rows get a length of 1 too, so that one list of penalties suits any log."""
        scaler = Scaler.to_unit_rows(contexts)
        length = np.sqrt(scaler(contexts).power(2).sum() / contexts.shape[0]) if sparse.issparse(contexts) else 1
        return replace(scaler, scale=scaler.scale * (length or 1))

    def shift(self, loss: np.ndarray) -> float:
        return loss.mean()

    def clip(self, propensity: np.ndarray) -> float:
        """A percentile would clip away a logger's few explored rows."""
        return len(propensity) ** 0.5

    def penalties(self, shifted: np.ndarray) -> list[float]:
        return [1.0]

    def l2(self, loss: np.ndarray) -> Any:
        return (WARY_PULLS if self.skill > 0 else BOLD_PULLS) * loss.std() / len(loss)

    def start(self, actions: LoggedActions, risk: Risk) -> tuple[Tensor, float]:
        """About their mean the losses give an objective near 0, which cannot serve as its own unit."""
        origin = crm_solvers.imitation(actions, risk.log_propensity) if self.skill >= 0 else actions.zeros(1)
        return origin, float(risk.loss.std(correction=0))

    def margin(self, scores: dict[str, np.ndarray], loss: np.ndarray) -> np.ndarray:
        """Weight that is clearly missing has gone to actions that the logger never takes. It counts as the worst."""
        missing = np.maximum(1 - scores["mean_weight"] * (1 + 2 / scores["effective_rows"] ** 0.5), 0)
        return super().margin(scores, loss) / (1 if self.skill > 0 else 2) + missing * (loss.max() - scores["loss"])
