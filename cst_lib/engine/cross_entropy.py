"""Cross-entropy over outcome classes, for logits of shape (replicas, classes - 1, actions, rows).

The first class has a logit of 0 and is left out of logits, probabilities and labels alike. Two classes
then cost one sigmoid. In every case the gradient at the logits is probability minus label.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from cst_lib.engine.job import Batch, Loss
from cst_lib.engine.network import Pass, Stack


def with_first_class(logits: Tensor) -> Tensor:
    return functional.pad(logits, (0, 0, 0, 0, 1, 0))


def probabilities(logits: Tensor) -> Tensor:
    return logits.sigmoid() if logits.shape[1] == 1 else with_first_class(logits).softmax(1)[:, 1:]


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """(replicas, 1, actions, rows)."""
    if logits.shape[1] == 1:
        return functional.softplus(logits).addcmul_(labels, logits, value=-1)
    return with_first_class(logits).logsumexp(1, keepdim=True) - (labels * logits).sum(1, keepdim=True)


@dataclass(frozen=True)
class FactualLoss(Loss):
    """The weighted mean cross-entropy of the logged cells.

    Columns: "action" (1, 1), "outcome" (classes - 1, 1) and "weight" (1, 1).
    """

    actions: int

    def cells(self, logits: Tensor) -> Tensor:
        return logits.view(len(logits), -1, self.actions, logits.shape[2])

    def factual(self, stack: Stack, batch: Batch) -> tuple[Tensor, Pass]:
        activations = stack.forward(batch.context)
        logits, outcome = self.cells(activations[-1]), batch.columns["outcome"]
        logged = batch.columns["action"].expand_as(outcome)
        weight = batch.columns["weight"] * batch.share[:, None]
        chosen = logits.gather(2, logged)
        gradient = torch.zeros_like(logits).scatter_(2, logged, (probabilities(chosen) - outcome).mul_(weight))
        return cross_entropy(chosen, outcome).mul_(weight).sum((1, 2, 3)), Pass(activations, gradient.flatten(1, 2))

    def __call__(self, stack: Stack, batch: Batch) -> tuple[Tensor, list[Pass]]:
        loss, step = self.factual(stack, batch)
        return loss, [step]

    def held_out(self, stack: Stack, batch: Batch) -> Tensor:
        return self.factual(stack, batch)[0]
