"""The grid of the CST paper: Tables 1 to 6 and the loss curves."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cst_lib.datasets.pricing import PRICING
from cst_lib.engine.training import Training
from cst_lib.experiments.fitting import fit_and_score, score_references
from cst_lib.experiments.task import Experiment, Task
from cst_lib.learners.banditnet import BanditNet
from cst_lib.learners.direct import DirectMethod, UniformDM
from cst_lib.learners.hsic import HSIC
from cst_lib.learners.self_training import CST

REAL = ("yeast", "scene", "tmc-500")
CURVE_POINTS = 24


class Setup(NamedTuple):
    training: Training
    seeds: list[int]
    rows: int | None  # None: all


def setup(dataset: str, profile: str) -> Setup:
    """Every method gets the same settings."""
    rate = 0.01 if dataset in PRICING else 0.1
    epochs = 1000 if dataset in PRICING else 50 if dataset.startswith("tmc") else 200
    if profile == "quick":
        return Setup(Training.paper(max(2, epochs // 100), rate), [0, 1], 500)
    return Setup(Training.paper(epochs, rate), [0, 1, 2, 3, 4], None)


def grid(dataset: str, profile: str) -> Iterator[Task]:
    training, seeds, rows = setup(dataset, profile)
    epochs = np.unique(np.geomspace(1, training.epochs, CURVE_POINTS).round().astype(int))
    watched = replace(training, checkpoints=tuple(epochs.tolist()))
    yield Task(dataset, "references", score_references, seeds=seeds, rows=rows)
    for method, model in {
        "DM": DirectMethod(training=watched),
        "CST-RI": CST("random", training=watched),
        "CST-AI": CST("argmax", training=watched),
        "UDM": UniformDM(training=training),
    }.items():
        yield Task(dataset, method, fit_and_score, models={method: model}, seeds=seeds, rows=rows)
    # One seed of these is 26 fits already.
    for method, tuned in {"HSIC": HSIC(training=training), "BanditNet": BanditNet(training=training)}.items():
        for seed in seeds:
            yield Task(
                dataset,
                f"{method}, seed {seed}",
                fit_and_score,
                models={method: tuned},
                seeds=[seed],
                rows=rows,
            )


def hsic_weights(dataset: str, profile: str) -> Iterator[Task]:
    """Is HSIC's showing down to its kernel, or to the weight that validation picks?"""
    training, seeds, rows = setup(dataset, profile)
    for kernel in ("rbf", "linear"):
        models = {f"HSIC, {kernel}, {w:g}": HSIC(w, kernel=kernel, training=training) for w in (0.01, 1.0, 100.0)}
        yield Task(dataset, kernel, fit_and_score, models=models, seeds=seeds[:2], rows=rows)


EXPERIMENTS = (
    Experiment("cst-synthetic", grid, PRICING),
    Experiment("cst-multilabel", grid, REAL, ("tmc",)),
    Experiment("cst-hsic", hsic_weights, ("scene", "tmc-500"), ("tmc",)),
)
