"""Tables 7 and 8 of the CST paper, from a few equal epochs of each method."""

import time
from collections.abc import Iterator
from dataclasses import replace

from cst_lib.datasets.pricing import PRICING
from cst_lib.engine.training import Training
from cst_lib.experiments.cst_paper import REAL, setup
from cst_lib.experiments.fitting import make_problem
from cst_lib.experiments.task import Experiment, Row, Task, prepared, rows_of
from cst_lib.learners.banditnet import BanditNet
from cst_lib.learners.direct import DirectMethod, UniformDM
from cst_lib.learners.hsic import HSIC
from cst_lib.learners.self_training import CST
from cst_lib.log import Log
from cst_lib.propensity import with_propensity


def time_methods(
    dataset: str, *, device: str, seed: int, training: Training, epochs: int, rows: int | None
) -> list[Row]:
    """Only the training is scaled to full length. Propensities are estimated once, whatever the epochs."""
    log, short = make_problem(dataset, seed, rows).log, replace(training, epochs=epochs)
    start = time.perf_counter()
    log = with_propensity(log, seed)
    propensity_seconds = time.perf_counter() - start

    def seconds(model: DirectMethod | CST | HSIC | BanditNet, log: Log = log) -> float:
        model = prepared(model.set_params(training=short), seed, device)
        start = time.perf_counter()
        model.fit(log)
        return time.perf_counter() - start

    seconds(CST(), log[log.action_index.argsort()[:100]])  # warms up
    single = {"DM": DirectMethod(), "CST-RI": CST(), "CST-AI": CST("argmax"), "UDM": UniformDM()}
    validated = {"HSIC": HSIC(), "BanditNet": BanditNet()}
    found = []
    for method, model in (single | {"HSIC": HSIC(1.0), "BanditNet": BanditNet(0.4)}).items():
        once = seconds(model)
        measured = {"one_fit": once, "validated": seconds(validated[method]) if method in validated else once}
        fixed = propensity_seconds if method in ("UDM", "BanditNet") else 0.0
        scores = {f"{name}_epoch_seconds": value / epochs for name, value in measured.items()}
        scores |= {
            f"{name}_scaled_seconds": fixed + value * training.epochs / epochs for name, value in measured.items()
        }
        found += rows_of(dataset, method, seed, scores)
    return found


def tasks(dataset: str, profile: str) -> Iterator[Task]:
    training, seeds, rows = setup(dataset, profile)
    epochs = 1 if profile == "quick" or dataset.startswith("tmc") else 10
    for seed in seeds[:3]:
        yield Task(dataset, f"seed {seed}", time_methods, seed=seed, training=training, epochs=epochs, rows=rows)


EXPERIMENTS = (Experiment("cst-timing", tasks, PRICING + REAL, ("tmc",), timed=True),)
