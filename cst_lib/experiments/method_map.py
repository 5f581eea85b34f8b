"""The map: every kind of learner as overlap worsens, and as rows and actions grow."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy.special import softmax

from cst_lib.datasets.conversion import single_label_feedback
from cst_lib.datasets.multilabel import load_multilabel
from cst_lib.datasets.pricing import PRICING, pricing
from cst_lib.datasets.problem import Problem
from cst_lib.experiments import metrics
from cst_lib.experiments.beyond import THREE_SETS, DecayedDM, practical
from cst_lib.experiments.cst_paper import setup
from cst_lib.experiments.fitting import make_problem, score_models
from cst_lib.experiments.task import Experiment, Row, Task, rows_of
from cst_lib.learners.banditnet import BanditNet
from cst_lib.learners.direct import UniformDM
from cst_lib.learners.poem import POEM
from cst_lib.learners.self_training import CST
from cst_lib.learners.super_learner import SuperLearner

OVERLAP = ("uniform", "mild", "strong", "holes")
LEVELS = {  # for pricing, and for Scene
    "overlap": ((0, 1, 2, 3), (0, 1, 2, 3)),
    "rows": ((125, 350, 1000, 3000), (150, 300, 600, 1211)),
    "actions": ((3, 6, 12, 24), (2, 3, 4, 6)),
}


def _pricing_logger(level: int, context: np.ndarray, actions: int) -> np.ndarray:
    if OVERLAP[level] != "holes":
        return softmax((0, 3, 10)[level] * context[:, :actions], axis=1)
    # Customers with a high first feature only ever see the dearer half of the prices, and the rest the cheaper.
    allowed = (context[:, :1] > 0.5) == (np.arange(actions) >= actions // 2)
    return allowed / allowed.sum(axis=1, keepdims=True)


def _label_logger(level: int, scores: np.ndarray) -> np.ndarray:
    if OVERLAP[level] != "holes":
        return scores ** (0, 1, 3)[level]
    return 1.0 * (scores >= np.sort(scores, axis=1)[:, -2:-1])  # only the logger's two favourite labels


def problem_at(dataset: str, axis: str, level: int, seed: int) -> Problem:
    if axis == "rows":
        return make_problem(dataset, seed, level)
    if dataset in PRICING:
        change: Any = {"logger": partial(_pricing_logger, level)} if axis == "overlap" else {"actions": level}
        return pricing(dataset, seed, **change)
    data = load_multilabel(dataset)
    if axis == "overlap":
        return single_label_feedback(data, seed, partial(_label_logger, level))
    return single_label_feedback(
        data._replace(labels=data.labels[:, :level], test_labels=data.test_labels[:, :level]), seed
    )


def survey(dataset: str, *, device: str, axis: str, level: int, models: dict[str, Any], seeds: list[int]) -> list[Row]:
    problems = {seed: problem_at(dataset, axis, level, seed) for seed in seeds}
    oracle = [rows_of(dataset, "Oracle", seed, metrics.score_oracle(p), level) for seed, p in problems.items()]
    return sum(oracle, score_models(dataset, problems, models, device, level))


def tasks(axis: str, dataset: str, profile: str) -> Iterator[Task]:
    training, quick = practical(profile), profile == "quick"
    models = {
        "DM, tuned": DecayedDM((1e-3, 1e-2, 3e-2), training=training),
        "UDM": UniformDM(training=training),
        "CST-RI": CST(training=training),
        "CST + consistency": CST("argmax", teacher="dm", consistency=1.0, max_rounds=2, tol=0.0, training=training),
        "BanditNet": BanditNet(folds=2, training=training),
        "POEM": POEM(max_iter=5 if quick else 50),
        "SuperLearner": SuperLearner(),
    }
    seeds = setup(dataset, profile).seeds[: 1 if quick else None]
    for level in LEVELS[axis][dataset not in PRICING][: 1 if quick else None]:
        yield Task(dataset, f"{axis} {level}", survey, axis=axis, level=level, models=models, seeds=seeds)


EXPERIMENTS = tuple(Experiment(f"map-{axis}", partial(tasks, axis), THREE_SETS) for axis in LEVELS)
