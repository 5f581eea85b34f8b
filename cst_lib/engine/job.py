"""What the trainer is asked for, and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from cst_lib.engine.loss import Loss
from cst_lib.engine.modules import ModuleNetwork
from cst_lib.engine.network import Network
from cst_lib.engine.training import Training
from cst_lib.features import Matrix
from cst_lib.units import unit_numbers

# Stored results depend on these numbers. Each purpose has its own stream, so two methods with one seed
# start from the same network and see the same batches, whatever else they draw.
STREAMS = {"start": 0, "holdout": 1, "order": 2, "uniform": 3, "labels": 4, "torch": 5}
AnyNetwork = Network | ModuleNetwork


def stream(seed: int, purpose: str, stage: int = 0) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(STREAMS[purpose], stage)))


@dataclass(frozen=True, eq=False)
class Job:
    """One network to train. Jobs that hold the same `features` object share it on the device."""

    features: Matrix
    rows: np.ndarray  # the rows of `features` and of the loss's columns that this job may use
    outputs: int
    loss: Loss
    training: Training
    seed: int
    stage: int = 0  # later stages of one fit get fresh streams, but hold out the same rows
    start: AnyNetwork | None = None
    watch_outcomes: bool = True  # early stopping watches the logged outcomes' cross-entropy, or else the loss
    units: np.ndarray | None = None  # for all rows. Those of one unit are held out together
    intercepts: Callable[[np.ndarray], np.ndarray] | None = None  # for an informed start, from the training rows
    epochs: int | None = None  # if given, train for just so long, on all of `rows`

    def first_network(self) -> AnyNetwork:
        if self.start:
            return self.start
        rng, make = stream(self.seed, "start", self.stage), self.training.network
        if make is None:
            network = Network.random(self.widths(), rng)
            return network.informed(self.intercepts(self.split[0]), rng) if self.intercepts else network
        return ModuleNetwork.random(make, self.features.shape[1], self.outputs, int(rng.integers(2**31)))

    @cached_property
    def split(self) -> tuple[np.ndarray, np.ndarray]:
        """The training rows, and those held out for early stopping."""
        unit, fraction = unit_numbers(self.rows, self.units), 0 if self.epochs else self.training.validation_fraction
        sizes, wanted = np.bincount(unit), min(max(1, round(fraction * len(unit))), len(unit) - 1) if fraction else 0
        order = stream(self.seed, "holdout").permutation(len(sizes)).argsort()
        order = order[2 * sizes[order] <= len(unit)]  # a unit with most of the rows is needed for training
        held = np.isin(unit, order[sizes[order].cumsum() - sizes[order] < wanted])
        return self.rows[~held], self.rows[held]

    def steps(self) -> int:
        return -(-len(self.split[0]) // self.training.batch_size)

    def widths(self) -> tuple[int, ...]:
        return (self.features.shape[1], *self.training.hidden, self.outputs)


@dataclass
class Trained:
    network: AnyNetwork
    losses: list[float] = field(default_factory=list)  # each epoch's mean over its batches
    held_out_losses: list[float] = field(default_factory=list)
    checkpoints: dict[int, AnyNetwork] = field(default_factory=dict)
    diverged: bool = False
    inert: bool = False  # the loss gave the logits no gradient in the whole first epoch
