"""Pseudo-labels, and the loss of the CST paper's Eq. 1."""

from dataclasses import dataclass

import torch
from torch import Tensor

from cst_lib.engine.cross_entropy import FactualLoss, cross_entropy, probabilities
from cst_lib.engine.job import Batch
from cst_lib.engine.network import Pass, Stack

IMPUTATIONS = ("random", "argmax", "soft")
POWER_ITERATIONS, PROBE_RADIUS, CONSISTENCY_RADIUS = 3, 10.0, 1.0


def impute(proba: Tensor, imputation: str, uniform: Tensor | None) -> Tensor:
    """Labels for every cell. Both are (replicas, classes - 1, actions, rows), without the first class."""
    if imputation == "soft":
        return proba.clone()
    if imputation == "argmax":
        if proba.shape[1] == 1:
            return proba.round()
        best = torch.cat([1 - proba.sum(1, keepdim=True), proba], 1).argmax(1, keepdim=True)
        return (best == torch.arange(1, proba.shape[1] + 1, device=proba.device)[:, None, None]).to(proba.dtype)
    assert uniform is not None
    if proba.shape[1] == 1:
        return (uniform[:, None] < proba).to(proba.dtype)
    below = (uniform[:, None] < proba.cumsum(1)).to(proba.dtype)
    return below.diff(dim=1, prepend=torch.zeros_like(below[:, :1]))


def keep_observed(labels: Tensor, batch: Batch) -> Tensor:
    outcome = batch.columns["outcome"]
    return labels.scatter(2, batch.columns["action"].expand_as(outcome), outcome)


@dataclass(frozen=True)
class SelfTrainingLoss(FactualLoss):
    """The mean cross-entropy of all cells: observed outcomes where logged, pseudo-labels elsewhere."""

    imputation: str | None  # None: the labels are fixed, in the column "labels"
    perturbed_features: int = 0  # above 0: add the consistency loss, weighted by the column "consistency"

    def draws(self) -> int:
        return self.actions * (self.imputation == "random") + self.perturbed_features

    def __call__(self, stack: Stack, batch: Batch) -> tuple[Tensor, list[Pass]]:
        activations = stack.forward(batch.context)
        logits = self.cells(activations[-1])
        proba = probabilities(logits)
        if self.imputation is None:
            labels = batch.columns["labels"]
        else:
            uniform = batch.columns["uniform"][:, : self.actions] if self.imputation == "random" else None
            labels = impute(proba, self.imputation, uniform)
        labels = keep_observed(labels, batch)
        weight = batch.share[:, None] / self.actions
        loss = cross_entropy(logits, labels).mul_(weight).sum((1, 2, 3))
        passes = [Pass(activations, (proba - labels).mul_(weight).flatten(1, 2))]
        if self.perturbed_features:
            penalty, step = self._consistency(stack, batch, logits, proba)
            return loss + penalty, [*passes, step]
        return loss, passes

    def _consistency(self, stack: Stack, batch: Batch, logits: Tensor, proba: Tensor) -> tuple[Tensor, Pass]:
        """KL(f(x) || f(x + d)) over the unseen actions, for the unit step d that changes f most."""
        unseen = torch.ones_like(proba[:, :1]).scatter_(2, batch.columns["action"], 0.0)

        def moved(direction: Tensor, radius: float, weight: Tensor) -> Pass:
            # Dividing by the largest entry first keeps a tiny gradient's squares from underflowing.
            direction = direction / direction.abs().amax(1, keepdim=True).clamp_(min=1e-30)
            length = direction.square().sum(1, keepdim=True).sqrt_().clamp_(min=1)
            activations = stack.forward(direction.mul_(radius / length).add_(batch.context))
            change = probabilities(self.cells(activations[-1])) - proba
            return Pass(activations, change.mul_(weight).flatten(1, 2))

        direction = batch.columns["uniform"][:, -self.perturbed_features :] - 0.5
        for _ in range(POWER_ITERATIONS):
            direction = stack.input_gradient(moved(direction, PROBE_RADIUS, unseen))
        weight = unseen * batch.columns["consistency"] * batch.share[:, None] / max(self.actions - 1, 1)
        step = moved(direction, CONSISTENCY_RADIUS, weight)
        divergence = cross_entropy(self.cells(step.activations[-1]), proba) - cross_entropy(logits, proba)
        return divergence.mul_(weight).sum((1, 2, 3)), step
