"""The direct method, with a penalty on what the last hidden layer reveals about the logged action."""

from dataclasses import dataclass
from math import log as ln
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cst_lib.checks import check_choice
from cst_lib.engine.cross_entropy import FactualLoss
from cst_lib.engine.job import Batch
from cst_lib.engine.network import Pass, Stack
from cst_lib.engine.training import Training
from cst_lib.learners.neural import NeuralOutcomeModel
from cst_lib.learners.plans import Plan
from cst_lib.log import Log

PENALTIES = (0.01, 0.1, 1.0, 10.0, 100.0)
BANDWIDTH = 0.25  # the RBF kernel is exp(-squared distance / BANDWIDTH)


def hsic(hidden: Tensor, one_hot: Tensor, share: Tensor, kernel: str, weight: Tensor) -> tuple[Tensor, Tensor]:
    """weight x trace(K H L H) / (n - 1)^2 for each replica, and its gradient at `hidden`.

    L is 1 for two rows with the same action. After centring, any RBF kernel on one-hot actions is a
    multiple of it: 0.9997 at this bandwidth.
    """
    real = share.sign()
    centred = (one_hot - (one_hot * share).sum(2, keepdim=True)).mul_(real)  # (replicas, actions, rows)
    scaled = centred * (weight / (real.sum(2, keepdim=True) - 1).clamp_(min=1).square_())
    if kernel == "linear":
        gradient = torch.bmm(torch.bmm(hidden, centred.mT), scaled)
        return (gradient * hidden).sum((1, 2)), gradient.mul_(2)
    gram = torch.bmm(hidden.mT, hidden)  # (replicas, rows, rows)
    half_norm = gram.diagonal(dim1=1, dim2=2) / 2
    # exp is very slow where it underflows, as most of this matrix does; exp2 with a floor is not.
    exponent = gram.sub_(half_norm[:, None]).sub_(half_norm[..., None]).mul_(2 / BANDWIDTH / ln(2))
    terms = exponent.clamp_(-60, 0).exp2_().mul_(torch.bmm(centred.mT, scaled))
    sums = terms.sum(1)
    terms.diagonal(dim1=1, dim2=2).sub_(sums)
    return sums.sum(1), torch.bmm(hidden, terms).mul_(4 / BANDWIDTH)


@dataclass(frozen=True)
class HSICLoss(FactualLoss):
    kernel: str

    def __call__(self, stack: Stack, batch: Batch) -> tuple[Tensor, list[Pass]]:
        loss, step = self.factual(stack, batch)
        action = batch.columns["action"][:, 0]
        one_hot = batch.share.new_zeros(len(action), self.actions, action.shape[2]).scatter_(1, action, 1.0)
        weight = batch.columns["penalty"][..., :1]
        penalty, gradient = hsic(step.activations[-2], one_hot, batch.share, self.kernel, weight)
        return loss + penalty, [step._replace(hidden_gradient=gradient)]


class HSIC(NeuralOutcomeModel):
    """The direct method plus the Hilbert-Schmidt independence criterion of hidden layer and action.

    Parameters
    ----------
    penalty : number, list of numbers or "auto"
        The criterion's weight. From a list, the best by cross-validated factual loss is used.
        "auto" is the paper's list: 0.01, 0.1, 1, 10, 100.
    kernel : "rbf" or "linear"
        The kernel on the hidden layer.
    folds : int

    Attributes
    ----------
    penalty_ : float
    validation_ : DataFrame
        The held-out loss of each weight in each fold, if there was a choice.
    """

    def __init__(
        self,
        penalty: Any = "auto",
        *,
        kernel: str = "rbf",
        folds: int = 5,
        training: Training | None = None,
        random_state: Any = None,
    ) -> None:
        self.penalty = penalty
        self.kernel = kernel
        self.folds = folds
        self.training = training
        self.random_state = random_state

    def _plan(self, log: Log, rows: np.ndarray) -> Plan[None]:
        check_choice("kernel", self.kernel, ["rbf", "linear"])
        self.penalty_ = yield from self._choose("penalty", PENALTIES, log, rows, self.folds)
        penalty = np.full((len(log), 1), self.penalty_)
        yield from self._train_outcomes(log, rows, HSICLoss(len(log.actions), self.kernel), {"penalty": penalty})
