"""A multilayer perceptron: one as plain arrays, and a stack of them as tensors.

In a stack every tensor is (replicas, units, rows). With the rows last, the products of a narrow output
layer run several times faster on a CPU. The backward pass is written out, so that momentum is part of
the gradient's product and no graph is built.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from cst_lib.features import Matrix, Scaler

PREDICTION_ROWS = 8192
relu_backward = torch.ops.aten.threshold_backward.grad_input  # what autograd calls, but in place


@dataclass(frozen=True)
class Network:
    """One network on the host, so that a fitted model unpickles and predicts without a GPU."""

    weights: list[np.ndarray]  # each (outputs, inputs), as in torch.nn.Linear
    biases: list[np.ndarray]
    scaler: Scaler | None = None

    @classmethod
    def random(cls, widths: Sequence[int], rng: np.random.Generator) -> "Network":
        """Drawn from the law of torch.nn.Linear: uniform within 1 / sqrt(inputs)."""
        layers = [
            (2 * rng.random((outputs, inputs + 1), dtype=np.float32) - 1) / np.float32(inputs**0.5)
            for inputs, outputs in pairwise(widths)
        ]
        return cls([layer[:, :-1] for layer in layers], [layer[:, -1] for layer in layers])

    def informed(self, intercepts: np.ndarray, rng: np.random.Generator) -> "Network":
        """With these intercepts, (classes - 1, actions), and one more random head added to every action's."""
        width = self.weights[-1].shape[1]
        common = rng.uniform(-1, 1, (len(intercepts), width)).repeat(intercepts.shape[1], axis=0) / width**0.5
        heads, biases = (self.weights[-1] + common).astype(np.float32), intercepts.ravel().astype(np.float32)
        return Network([*self.weights[:-1], heads], [*self.biases[:-1], biases])

    def logits(self, features: Matrix) -> np.ndarray:
        """(rows, outputs)."""
        parts = []
        for start in range(0, max(features.shape[0], 1), PREDICTION_ROWS):
            values = features[start : start + PREDICTION_ROWS]
            values = self.scaler(values) if self.scaler else values.astype(np.float32)
            for depth, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
                values = (np.maximum(values, 0) if depth else values) @ weight.T + bias
            parts.append(values)
        return np.concatenate(parts, dtype=float)

    def is_finite(self) -> bool:
        return all(np.isfinite(weight).all() for weight in self.weights)


class SparseRows(NamedTuple):
    """The three arrays of a CSR matrix, on the device."""

    indices: Tensor
    offsets: Tensor
    values: Tensor

    def times(self, dense: Tensor) -> Tensor:
        return torch.nn.functional.embedding_bag(
            self.indices,
            dense,
            self.offsets,
            mode="sum",
            per_sample_weights=self.values,
            include_last_offset=True,
        )


class SparseInput(NamedTuple):
    """A block-diagonal matrix with one block of rows for each replica, and its transpose."""

    matrix: SparseRows
    transpose: SparseRows


class Batch(NamedTuple):
    """One step's rows for every replica. Rows are the last axis of each tensor."""

    context: Any  # (replicas, features, rows), or a SparseInput
    share: Tensor  # (replicas, 1, rows): 1 / (the replica's rows in this batch), and 0 on padding
    columns: dict[str, Tensor]  # the loss's columns, and "uniform": (replicas, draws, rows)
    sizes: list[int]  # each replica's rows, which come before its padding
    seeds: list[int]  # for what a user's network draws from torch at this step. Its loss has the next number
    learning: bool


def seed_torch(seed: int, device: torch.device) -> None:
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)


def last_hidden(activations: list[Any]) -> Tensor:
    if activations[-2] is None:
        raise ValueError("This loss needs a hidden layer, so the network must end in a torch.nn.Linear.")
    return activations[-2]


class Pass(NamedTuple):
    """A forward pass, and the loss's gradient where it meets the network."""

    activations: list[Any]  # the input, each hidden layer, the logits
    logit_gradient: Tensor
    hidden_gradient: Tensor | None = None  # at the last hidden layer


class Stack:
    """Networks of one shape. `parameters` and `gradient` are flat, so that an update is one operation."""

    def __init__(self, networks: Sequence[Network], device: torch.device, sparse_input: bool) -> None:
        self.sparse_input = sparse_input
        arrays = [np.stack(layer) for layer in zip(*(n.weights for n in networks), strict=True)]
        arrays += [np.stack(layer)[..., None] for layer in zip(*(n.biases for n in networks), strict=True)]
        if sparse_input:
            arrays[0] = arrays[0].swapaxes(1, 2)  # a sparse product looks up one row for each feature
        self.shapes = [array.shape for array in arrays]
        self.parameters = torch.from_numpy(np.concatenate([array.ravel() for array in arrays])).to(device)
        self.gradient = torch.zeros_like(self.parameters)
        self.weights, self.biases = self._layers(self.parameters)
        self.weight_gradients, self.bias_gradients = self._layers(self.gradient)

    def _layers(self, flat: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        parts = flat.split([int(np.prod(shape)) for shape in self.shapes])
        views = [part.view(shape) for part, shape in zip(parts, self.shapes, strict=True)]
        return views[: len(views) // 2], views[len(views) // 2 :]

    def forward(self, batch: Batch) -> list[Any]:
        activations = [batch.context]
        for depth, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            if depth == 0 and self.sparse_input:
                product = batch.context.matrix.times(weight.flatten(0, 1)).view(len(weight), -1, weight.shape[2])
                values = product.mT.contiguous().add_(bias)
            else:
                values = torch.baddbmm(bias, weight, activations[-1])
            activations.append(values.relu_() if depth < len(self.weights) - 1 else values)
        return activations

    def _deltas(self, step: Pass) -> list[Tensor]:
        """The gradient at each layer's output, before its ReLU."""
        deltas = [step.logit_gradient]
        for depth in range(len(self.weights) - 1, 0, -1):
            delta = torch.bmm(self.weights[depth].mT, deltas[0])
            if step.hidden_gradient is not None and len(deltas) == 1:
                delta += step.hidden_gradient
            relu_backward(delta, step.activations[depth], 0, grad_input=delta)
            deltas.insert(0, delta)
        return deltas

    def backward(self, step: Pass, keep: float) -> None:
        """Set `gradient` to `keep` times itself plus this pass's gradient."""
        for depth, delta in enumerate(self._deltas(step)):
            inputs, weight, bias = (
                step.activations[depth],
                self.weight_gradients[depth],
                self.bias_gradients[depth],
            )
            if depth == 0 and self.sparse_input:
                product = inputs.transpose.times(delta.mT.contiguous().flatten(0, 1))
                torch.add(product.view_as(weight), weight, alpha=keep, out=weight)
            else:
                weight.baddbmm_(delta, inputs.mT, beta=keep)
            torch.add(delta.sum(2, keepdim=True), bias, alpha=keep, out=bias)

    def input_gradient(self, step: Pass) -> Tensor:
        return torch.bmm(self.weights[0].mT, self._deltas(step)[0])

    def reader(self) -> Callable[[int, Scaler | None], Network]:
        """Gives any replica as it is now. However many are asked for, the device is read at most once."""
        on_host = cache(lambda: [[part.numpy() for part in parts] for parts in self._layers(self.parameters.cpu())])

        def network(replica: int, scaler: Scaler | None) -> Network:
            weights, biases = ([layer[replica].copy() for layer in layers] for layers in on_host())
            if self.sparse_input:
                weights[0] = weights[0].T
            return Network(weights, [bias[:, 0] for bias in biases], scaler)

        return network
