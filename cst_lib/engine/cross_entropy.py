"""Cross-entropy in a stack, for logits of shape (replicas, classes - 1, actions, rows).

The first class has a logit of 0 and is left out of logits, probabilities and labels alike. Two classes
then cost one sigmoid. In every case the gradient at the logits is probability minus label.
"""

import torch
from torch import Tensor
from torch.nn import functional

from cst_lib.engine.network import Batch, Pass


def cells(outputs: Tensor, batch: Batch) -> Tensor:
    return outputs.view(len(outputs), batch.columns["outcome"].shape[1], -1, outputs.shape[2])


def with_first_class(logits: Tensor) -> Tensor:
    return functional.pad(logits, (0, 0, 0, 0, 1, 0))


def probabilities(logits: Tensor) -> Tensor:
    return logits.sigmoid() if logits.shape[1] == 1 else with_first_class(logits).softmax(1)[:, 1:]


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """(replicas, 1, actions, rows)."""
    if logits.shape[1] == 1:
        return functional.softplus(logits).addcmul_(labels, logits, value=-1)
    return with_first_class(logits).logsumexp(1, keepdim=True) - (labels * logits).sum(1, keepdim=True)


def factual(activations: list[Tensor], batch: Batch) -> tuple[Tensor, Pass]:
    """The weighted mean cross-entropy of the logged cells, and its gradient."""
    logits, outcome = cells(activations[-1], batch), batch.columns["outcome"]
    logged = batch.columns["action"].expand_as(outcome)
    weight = (batch.columns["weight"] * batch.share)[:, None]
    chosen = logits.gather(2, logged)
    gradient = torch.zeros_like(logits).scatter_(2, logged, (probabilities(chosen) - outcome).mul_(weight))
    return cross_entropy(chosen, outcome).mul_(weight).sum((1, 2, 3)), Pass(activations, gradient.flatten(1, 2))
