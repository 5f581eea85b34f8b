"""BanditNet: a softmax policy trained on the importance-weighted loss, less a baseline."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import softmax
from torch import Tensor

from cst_lib.engine.job import Batch, Loss
from cst_lib.engine.network import Pass, Stack
from cst_lib.engine.training import Training
from cst_lib.learners.neural import NeuralLearner
from cst_lib.learners.plans import Plan
from cst_lib.log import Log
from cst_lib.propensity import with_propensity

BASELINES = (0.0, 0.2, 0.4, 0.6, 0.8)


@dataclass(frozen=True)
class PolicyLoss(Loss):
    """The mean of cost x the policy's probability of the logged action."""

    def __call__(self, stack: Stack, batch: Batch) -> tuple[Tensor, list[Pass]]:
        activations, action = stack.forward(batch.context), batch.columns["action"]
        policy = activations[-1].softmax(1)
        terms = policy.gather(1, action).mul_(batch.columns["cost"]).mul_(batch.share)
        return terms.sum((1, 2)), [Pass(activations, policy.mul_(-terms).scatter_add_(1, action, terms))]


class BanditNet(NeuralLearner):
    """A policy network that minimises the mean of (loss - baseline) x policy / propensity.

    The loss is the payoff, reversed and scaled to [0, 1]. Missing propensities are estimated.

    Parameters
    ----------
    baseline : number, list of numbers or "auto"
        From a list, the best by the cross-validated self-normalised estimate is used.
        "auto" is the CST paper's list: 0, 0.2, 0.4, 0.6, 0.8.
    folds : int

    Attributes
    ----------
    baseline_ : float
    validation_ : DataFrame
        Minus the held-out payoff of each baseline in each fold, if there was a choice.
    """

    def __init__(
        self,
        baseline: Any = "auto",
        *,
        folds: int = 5,
        training: Training | None = None,
        random_state: Any = None,
    ) -> None:
        self.baseline = baseline
        self.folds = folds
        self.training = training
        self.random_state = random_state

    def _plan(self, log: Log, rows: np.ndarray) -> Plan[None]:
        log = with_propensity(log, self._seed)
        # The scale comes from these rows only, so that a validation fold's outcomes cannot leak in.
        best, spread = log.reward[rows].max(), np.ptp(log.reward[rows])
        self.baseline_ = yield from self._choose("baseline", BASELINES, log, rows, self.folds)
        cost = ((best - log.reward) / (spread or 1.0) - self.baseline_) / log.propensity
        columns = {"action": log.action_index[:, None].astype(np.int64), "cost": cost[:, None]}
        yield from self._train(log, rows, PolicyLoss(), columns, len(log.actions))

    def _validation_loss(self, log: Log, rows: np.ndarray) -> float:
        logits = self._network.logits(log.features[rows])
        log_policy = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
        logged = log_policy[np.arange(len(rows)), log.action_index[rows]]
        return float(-softmax(logged - np.log(np.asarray(log.propensity)[rows])) @ log.reward[rows])

    def policy(self, context: Any) -> np.ndarray:
        """The probability of choosing each action, (rows, actions)."""
        features = self._encode(context)
        return softmax(self._network.logits(features), axis=1)

    def recommend(self, context: Any) -> np.ndarray:
        """The policy's most likely action for each row, in the log's own labels."""
        return self._best(self.policy(context))
