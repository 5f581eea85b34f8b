"""What the trainer is asked for, and what it gives back."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from cst_lib.engine.network import Network, Pass, Stack
from cst_lib.engine.training import Training
from cst_lib.features import Matrix

# Stored results depend on these numbers. Each purpose has its own stream, so two methods with one seed
# start from the same network and see the same batches, whatever else they draw.
STREAMS = {"start": 0, "holdout": 1, "order": 2, "uniform": 3, "labels": 4}


def stream(seed: int, purpose: str, stage: int = 0) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(STREAMS[purpose], stage)))


class Batch(NamedTuple):
    """One step's rows for every replica. Rows are the last axis of each tensor."""

    context: Any  # (replicas, features, rows), or a SparseInput
    share: Tensor  # (replicas, 1, rows): 1 / (the replica's rows in this batch), and 0 on padding
    columns: dict[str, Tensor]  # the job's columns, and "uniform": (replicas, draws, rows)


@dataclass(frozen=True)
class Loss:
    """A method's loss. Jobs stack only if their losses are equal, so per-replica numbers go in columns."""

    def draws(self) -> int:
        """How many uniform numbers each row needs at each step."""
        return 0

    def __call__(self, stack: Stack, batch: Batch) -> tuple[Tensor, list[Pass]]:
        """Each replica's loss, and the passes whose gradients sum to its gradient."""
        raise NotImplementedError

    def held_out(self, stack: Stack, batch: Batch) -> Tensor:
        """What early stopping watches."""
        return self(stack, batch)[0]


@dataclass(frozen=True, eq=False)
class Job:
    """One network to train. Jobs that hold the same `features` object share it on the device."""

    features: Matrix
    rows: np.ndarray  # the rows of `features` and `columns` that this job may use
    columns: dict[str, np.ndarray]  # each (all rows, ...)
    outputs: int
    loss: Loss
    training: Training
    seed: int
    stage: int = 0  # later stages of one fit get fresh streams, but hold out the same rows
    start: Network | None = None

    def held_out_count(self) -> int:
        fraction = self.training.validation_fraction
        return min(max(1, round(fraction * len(self.rows))), len(self.rows) - 1) if fraction else 0

    def split(self) -> tuple[np.ndarray, np.ndarray]:
        """The training rows, and those held out for early stopping."""
        held = stream(self.seed, "holdout").permutation(len(self.rows)) < self.held_out_count()
        return self.rows[~held], self.rows[held]

    def steps(self) -> int:
        return -(-(len(self.rows) - self.held_out_count()) // self.training.batch_size)

    def widths(self) -> tuple[int, ...]:
        return (self.features.shape[1], *self.training.hidden, self.outputs)


@dataclass
class Trained:
    network: Network
    losses: list[float] = field(default_factory=list)  # each epoch's mean over its batches
    held_out_losses: list[float] = field(default_factory=list)
    checkpoints: dict[int, Network] = field(default_factory=dict)
    diverged: bool = False
