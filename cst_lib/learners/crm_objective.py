"""The objectives of Counterfactual Risk Minimization, as functions of the importance weights."""

from collections.abc import Callable
from dataclasses import dataclass
from math import log as ln
from typing import Any

import torch
from torch import Tensor

from cst_lib.engine.loss import scalar

TINY = 1e-200  # keeps a square root differentiable at 0


def majoriser(u: Any) -> tuple[Any, Any, Any]:
    """A, B and C with sd(v) <= A sum(v) + B sum(v^2) + C for every v, and equality at u (rows first)."""
    n, mean = len(u), u.mean(0)
    sd = (((u - mean) ** 2).sum(0) / (n - 1) + TINY) ** 0.5
    return -mean / ((n - 1) * sd), 1 / (2 * (n - 1) * sd), sd / 2 + n * mean**2 / (2 * (n - 1) * sd)


@dataclass(frozen=True)
class Risk:
    """An estimate of the risk plus a multiple of its standard error. Tensors are (rows, candidates)."""

    loss: Tensor  # (rows, 1)
    log_propensity: Tensor  # (rows, 1): a product over many labels would underflow
    clip: float
    self_normalized: bool

    def log_weights(self, log_policy: Tensor) -> Tensor:
        return (log_policy - self.log_propensity).clamp(max=ln(self.clip))

    def __call__(self, log_policy: Tensor, penalty: Tensor | float) -> Tensor:
        if self.self_normalized:
            share = self.log_weights(log_policy).softmax(0)
            risk = (share * self.loss).sum(0)
            variance = (share * (self.loss - risk)).square().sum(0)
        else:
            u = self.loss * self.log_weights(log_policy).exp()
            risk = u.mean(0)
            variance = (u - risk).square().sum(0) / (len(u) * (len(u) - 1))
        return risk + penalty * (variance + TINY).sqrt()

    def slopes(self, log_policy: Tensor, penalty: Tensor) -> tuple[Tensor, Tensor]:
        """Row i's stochastic step is (first_i + second_i w_i) times the gradient of its clipped weight w_i.

        At `log_policy` these steps average to the objective's gradient. For plain POEM they descend its
        majoriser. The self-normalised form has none, and holds its sums fixed for the epoch.
        """
        n, loss, weight = len(self.loss), self.loss, self.log_weights(log_policy).exp()
        if not self.self_normalized:
            a, b, _ = majoriser(loss * weight)
            return loss * (1 + penalty * n**0.5 * a), 2 * penalty * n**0.5 * b * loss**2
        total = weight.sum(0).clamp(min=TINY**0.5)
        share = weight / total
        gap = loss - (share * loss).sum(0)
        error = ((share * gap).square().sum(0) + TINY).sqrt()
        pull = (share.square() * gap).sum(0) / error
        return n / total * (gap * (1 - penalty * pull) - penalty * error), n * penalty * (gap / total) ** 2 / error

    def step_sizes(self, rows: Tensor, log_policy: Tensor, slopes: tuple[Tensor, Tensor]) -> Tensor:
        """What multiplies the gradient of each given row's log-probability. A clipped row has no gradient."""
        log_weight = log_policy - self.log_propensity[rows]
        weight = torch.where(log_weight <= ln(self.clip), log_weight.exp(), 0)
        return (slopes[0][rows] + slopes[1][rows] * weight) * weight


def unlikeness(log_policy: Tensor, log_propensity: Tensor) -> Tensor:
    """How far a policy is from the logger, whose propensities say far more about it than its actions do."""
    return 3 * torch.nn.functional.huber_loss(log_policy, log_propensity) - log_policy.mean()


def own_risk(objective: Callable[[Tensor, Tensor], Tensor], risk: Risk, log_policy: Tensor) -> Tensor:
    """A user's `objective(weight, loss)`, for one candidate."""
    weight = (log_policy - risk.log_propensity).exp()[:, 0]
    value = scalar(objective(weight.clone(), risk.loss[:, 0].clone()), "The objective")
    if value.isnan() and weight.isfinite().all():
        raise ValueError(
            f"The objective gave NaN for weights from {weight.min():.3g} to {weight.max():.3g} and losses from "
            f"{risk.loss.min():.3g} to {risk.loss.max():.3g}. Look for 0 / 0, or the root or log of a negative."
        )
    if weight.requires_grad and not value.requires_grad:
        raise ValueError("The objective does not depend on the weights, so no policy is better than another.")
    return value
