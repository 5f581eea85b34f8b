"""Experiments that the papers did not run: controls for CST's gain, its variants, and `SuperLearner`."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression

from cst_lib.datasets.multilabel import MULTILABEL
from cst_lib.datasets.pricing import PRICING
from cst_lib.engine.training import Training
from cst_lib.experiments import metrics
from cst_lib.experiments.cst_paper import REAL, setup
from cst_lib.experiments.fitting import fit_and_score, make_problem
from cst_lib.experiments.task import Experiment, Row, Task, prepared, rows_of
from cst_lib.learners.direct import DirectMethod, UniformDM
from cst_lib.learners.hsic import HSIC
from cst_lib.learners.plans import Plan, fit_many
from cst_lib.learners.self_training import CST
from cst_lib.learners.super_learner import SuperLearner
from cst_lib.log import Log

THREE_SETS = ("D2", "D3", "scene")
CALIBRATION_EDGES = np.array([0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.95])


class DecayedDM(DirectMethod):
    """The direct method, with its weight decay chosen on a held-out fifth of the logged rows."""

    def __init__(self, weight_decay: Any, *, training: Training | None = None, random_state: Any = None) -> None:
        super().__init__(training=training, random_state=random_state)
        self.weight_decay = weight_decay

    def _plan(self, log: Log, rows: np.ndarray) -> Plan[None]:
        self.weight_decay_ = yield from self._choose("weight_decay", (), log, rows, folds=5, used=1)
        training = replace(self.training or Training(), weight_decay=self.weight_decay_)
        yield from self._train_factual(log, rows, training=training)


def practical(profile: str) -> Training:
    return Training(epochs=3) if profile == "quick" else Training()


def _tasks(dataset: str, profile: str, models: dict[str, Any]) -> Iterator[Task]:
    _, seeds, rows = setup(dataset, profile)
    for method, model in models.items():
        yield Task(dataset, method, fit_and_score, models={method: model}, seeds=seeds, rows=rows)


def controls(dataset: str, profile: str) -> Iterator[Task]:
    """Each differs from the paper's DM in one way, on the same logs and seeds."""
    paper = setup(dataset, profile).training
    actions = 10 if dataset in PRICING else MULTILABEL[dataset].labels
    stopped = replace(paper, validation_fraction=0.2, patience=max(1, paper.epochs // 10))
    models: dict[str, Any] = {
        "DM, rate / K": DirectMethod(training=replace(paper, learning_rate=paper.learning_rate / actions)),
        "DM, early stop": DirectMethod(training=stopped),
        "DM, weight decay": DecayedDM((1e-3, 1e-2), training=paper),
    }
    rounds: dict[str, Any] = {"schedule": "round", "max_rounds": 5, "round_epochs": max(1, paper.epochs // 20)}
    for start, training in {"converged": paper, "early stop": stopped}.items():
        for imputation in ("random", "soft"):
            models[f"CST rounds, {imputation}, {start}"] = CST(imputation, training=training, **rounds)
    return _tasks(dataset, profile, models)


def variants(dataset: str, profile: str) -> Iterator[Task]:
    """The AAAI version and other base learners, each beside its teacher. All networks stop early."""
    training = practical(profile)
    aaai: dict[str, Any] = {"imputation": "argmax", "max_rounds": 2, "tol": 0.0, "training": training}
    models: dict[str, Any] = {"CST-RI": CST(training=training)}
    for name, teacher in {"DM": DirectMethod, "HSIC": HSIC, "UDM": UniformDM}.items():
        models[name] = teacher(training=training)
        models[f"CST from {name}"] = CST(teacher=name.lower(), **aaai)
    models["CST + consistency"] = CST(teacher="dm", consistency="auto", **aaai)
    trees = HistGradientBoostingClassifier(
        max_depth=3, max_iter=5 if profile == "quick" else 50, max_bins=31, early_stopping=False
    )
    for name, estimator in {"logistic": LogisticRegression(max_iter=1000), "trees": trees}.items():
        models[f"DM, {name}"] = CST(estimator=estimator, max_rounds=0)
        models[f"CST, {name}"] = CST(estimator=estimator, max_rounds=3)
    return _tasks(dataset, profile, models)


def super_learner(dataset: str, profile: str) -> Iterator[Task]:
    return _tasks(dataset, profile, {"SuperLearner": SuperLearner()})


def calibrate(dataset: str, *, device: str, method: str, model: Any, seeds: list[int], rows: int | None) -> list[Row]:
    """The step numbers a band of predicted probability."""
    problems = [make_problem(dataset, seed, rows) for seed in seeds]
    models = fit_many([prepared(model, seed, device) for seed in seeds], [problem.log for problem in problems])
    found = []
    for seed, problem, fitted in zip(seeds, problems, models, strict=True):
        chance = fitted.predict_proba(problem.test_context)[..., 1]
        band = np.digitize(chance, CALIBRATION_EDGES)
        for number in np.unique(band):
            inside = band == number
            scores = {
                "predicted": chance[inside].mean(),
                "observed": problem.test_outcome[inside].mean(),
                "share": inside.mean(),
            }
            found += rows_of(dataset, method, seed, scores, number)
        found += rows_of(dataset, method, seed, metrics.score_chances(problem, chance))
    return found


def calibration(dataset: str, profile: str) -> Iterator[Task]:
    paper, seeds, rows = setup(dataset, profile)
    for method, model in {
        "DM": DirectMethod(training=paper),
        "CST-RI": CST(training=paper),
        "SuperLearner": SuperLearner(),
    }.items():
        yield Task(dataset, method, calibrate, method=method, model=model, seeds=seeds, rows=rows)


EXPERIMENTS = (
    Experiment("cst-controls", controls, PRICING + REAL, on_request=("tmc",)),
    Experiment("cst-variants", variants, THREE_SETS),
    Experiment("super-learner", super_learner, PRICING + REAL),
    Experiment("calibration", calibration, ("D3", "scene")),
)
