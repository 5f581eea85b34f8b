"""Writes released_store. Run it with version 0.2.0 of cst_lib first on PYTHONPATH, never with a later one."""

from pathlib import Path

import cst_lib as cst
from cst_lib.experiments.task import Task

FOLDER = Path(__file__).with_name("released_store")


def own(problem, seed):
    return {"successes": problem.log.outcome.sum(), "curve": {1: seed, 2: seed / 3}}


def call(store):
    """It names its settings, so that a new default changes no number."""
    training = cst.Training.paper(5, 0.1, hidden=(8,), device="cpu")
    models = {"DM": cst.DirectMethod(training=training), "Oracle": "oracle", "Own": own}
    return cst.compare(models, ["D2"], [0, 1], 100, store=store)


if __name__ == "__main__":
    assert not hasattr(Task, "own"), "this is a later version"
    call(FOLDER)
