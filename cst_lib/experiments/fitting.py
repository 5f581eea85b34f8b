"""The task that most sweeps share: fit some learners on some seeds of a problem, and score them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cst_lib.datasets.conversion import single_label_feedback
from cst_lib.datasets.multilabel import Labelled, load_multilabel
from cst_lib.datasets.pricing import PRICING, pricing
from cst_lib.datasets.problem import Problem
from cst_lib.experiments import metrics
from cst_lib.experiments.task import Row, prepared, rows_of
from cst_lib.learners.plans import fit_many


def labelled(dataset: str, seed: int, rows: int | None) -> Labelled:
    """A multi-label set, cut to `rows` training rows if given."""
    data = load_multilabel(dataset)
    if rows is None:
        return data
    kept = np.random.default_rng([seed, rows]).permutation(len(data.labels))[:rows]
    return data._replace(context=data.context[kept], labels=data.labels[kept])


def make_problem(dataset: str, seed: int, rows: int | None = None) -> Problem:
    """The CST paper's problem, with a log of `rows` rows if given."""
    if dataset in PRICING:
        return pricing(dataset, seed, rows or 1000)
    return single_label_feedback(labelled(dataset, seed, rows), seed)


def fit_and_score(
    dataset: str, *, device: str, models: dict[str, Any], seeds: Sequence[int], rows: int | None = None
) -> list[Row]:
    problems = {seed: make_problem(dataset, seed, rows) for seed in seeds}
    return score_models(dataset, problems, models, device)


def score_models(
    dataset: str, problems: dict[int, Problem], models: dict[str, Any], device: str, step: float | None = None
) -> list[Row]:
    fits = {(method, seed): prepared(model, seed, device) for method, model in models.items() for seed in problems}
    fit_many(fits.values(), [problems[seed].log for _, seed in fits])
    rows = []
    for (method, seed), model in fits.items():
        scores = metrics.score(problems[seed], model)
        if hasattr(model, "validation_"):
            scores["chosen"] = getattr(model, f"{model.validation_.columns[0]}_")
        if getattr(model, "changes_", None):
            scores["rounds"] = len(model.changes_)
        rows += rows_of(dataset, method, seed, scores, step)
        if getattr(model, "training", None) and model.training.checkpoints:
            rows += _curves(dataset, method, seed, problems[seed], model)
    return rows


def _curves(dataset: str, method: str, seed: int, problem: Problem, model: Any) -> list[Row]:
    training_loss = model.history_.set_index("epoch")["loss"]
    rows = []
    for epoch, proba in model.staged_predict_proba(problem.test_context):
        test_loss = metrics.soft_margin(proba[..., 1], problem.test_outcome)
        rows += rows_of(dataset, method, seed, {"training_loss": training_loss[epoch], "test_loss": test_loss}, epoch)
    return rows


def score_references(dataset: str, *, device: str, seeds: Sequence[int], rows: int | None = None) -> list[Row]:
    found = []
    for seed in seeds:
        problem = make_problem(dataset, seed, rows)
        found += rows_of(dataset, "Oracle", seed, metrics.score_oracle(problem))
        found += rows_of(dataset, "No context", seed, metrics.score_without_context(problem))
    return found
