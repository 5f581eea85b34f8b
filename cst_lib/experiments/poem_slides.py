"""The four experiments of the POEM slides, and one on propensity overfitting."""

import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from cst_lib.datasets.conversion import label_set_feedback
from cst_lib.datasets.multilabel import MULTILABEL
from cst_lib.experiments import cst_paper, metrics
from cst_lib.experiments.fitting import labelled, make_problem
from cst_lib.experiments.poem_baselines import additive_direct_method, supervised_crf
from cst_lib.experiments.task import Experiment, Row, Task, prepared, rows_of
from cst_lib.learners.banditnet import BanditNet
from cst_lib.learners.plans import fit_many
from cst_lib.learners.poem import POEM
from cst_lib.propensity import with_propensity

SMALL, LARGE, ORIGINALS = ("scene", "yeast"), ("tmc-500", "rcv1-subset"), ("tmc", "lyrl")


class Setup(NamedTuple):
    models: dict[str, POEM]
    iterations: int
    rows: int | None


def setup(dataset: str, profile: str) -> Setup:
    quick = profile == "quick"
    iterations = 10 if quick else 200 if dataset in SMALL else 100
    shared = {"loss_shift": MULTILABEL[dataset].labels}
    batch = shared | {"solver": "lbfgs", "max_iter": iterations}
    stochastic = shared | {"solver": "adagrad", "max_iter": 30 if quick else None}
    # A list of one penalty makes IPS hold out the same quarter of the log as POEM.
    settings: dict[str, dict[str, Any]] = {
        "IPS(B)": batch | {"variance_penalty": [0.0]},
        "POEM(B)": batch,
        "IPS(S)": stochastic | {"variance_penalty": [0.0]},
        "POEM(S)": stochastic,
        "Norm-POEM": batch | {"self_normalized": True},
    }
    return Setup({name: POEM(**chosen) for name, chosen in settings.items()}, iterations, 500 if quick else None)


def runs(profile: str, count: int) -> range:
    return range(2 if profile == "quick" else count)


def losses(chance: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    """Wrong labels for each test row: when labels are drawn from `chance`, and for the likeliest set."""
    return {
        "hamming": np.abs(chance - labels).sum(axis=1).mean(),
        "best_guess": ((chance > 0.5) != labels).sum(axis=1).mean(),
    }


def learn_policies(
    dataset: str, *, device: str, seed: int, models: dict[str, POEM], rows: int | None, step: Any = None, **logging: Any
) -> list[Row]:
    data = labelled(dataset, seed, rows)
    log, logger = label_set_feedback(data, seed, **logging)
    found = rows_of(dataset, "h0", seed, losses(expit(logger.logits(data.test_context)), data.test_labels), step)
    for method, model in models.items():
        fitted = prepared(model, seed, device).fit(log)
        chance = fitted.policy(data.test_context)
        scores = losses(chance, data.test_labels)
        scores |= {"mean_weight": fitted.mean_weight_, "labels_chosen": chance.sum(axis=1).mean()}
        if len(getattr(fitted, "validation_", ())) > 1:
            scores["validation_rows"] = fitted.validation_["effective_rows"][fitted._chosen]
            fitted._chosen = fitted.validation_["loss"].idxmin()  # the authors' rule: the estimate alone
            scores["hamming_incautious"] = losses(fitted.policy(data.test_context), data.test_labels)["hamming"]
        found += rows_of(dataset, method, seed, scores, step)
    return found


def learn_baselines(dataset: str, *, device: str, seed: int, iterations: int, rows: int | None) -> list[Row]:
    data = labelled(dataset, seed, rows)
    chances = {
        "CRF": expit(supervised_crf(data, seed, iterations, device).logits(data.test_context)),
        "Fixed set": (data.labels.mean(axis=0, keepdims=True) > 0.5).astype(float),
        "Additive DM": additive_direct_method(label_set_feedback(data, seed)[0], data.test_context, seed),
    }
    return [row for name, c in chances.items() for row in rows_of(dataset, name, seed, losses(c, data.test_labels))]


def variance_penalty(dataset: str, profile: str) -> Iterator[Task]:
    models, iterations, rows = setup(dataset, profile)
    for seed in runs(profile, 10):
        yield Task(dataset, f"policies, seed {seed}", learn_policies, seed=seed, models=models, rows=rows)
        yield Task(dataset, f"baselines, seed {seed}", learn_baselines, seed=seed, iterations=iterations, rows=rows)


def time_fits(
    dataset: str, *, device: str, seed: int, models: dict[str, POEM], iterations: int, rows: int | None
) -> list[Row]:
    data = labelled(dataset, seed, rows)
    log, _ = label_set_feedback(data, seed)
    supervised_crf(data, seed, 1, device)  # the first fit in a process also pays for imports
    found = []
    for method in (*models, "CRF"):
        start = time.perf_counter()
        if method == "CRF":
            supervised_crf(data, seed, iterations, device)
        else:
            prepared(models[method], seed, device).fit(log)
        found.append(Row(dataset, method, seed, "seconds", time.perf_counter() - start))
    return found


def running_time(dataset: str, profile: str) -> Iterator[Task]:
    models, iterations, rows = setup(dataset, profile)
    timed = {name: models[name] for name in ("POEM(B)", "POEM(S)")}
    for seed in runs(profile, 2):
        yield Task(dataset, f"seed {seed}", time_fits, seed=seed, models=timed, iterations=iterations, rows=rows)


def log_size(dataset: str, profile: str) -> Iterator[Task]:
    models, _, rows = setup(dataset, profile)
    for replays in (1, 4) if profile == "quick" else (1, 2, 4, 8, 16, 32, 64, 128, 256):
        for seed in runs(profile, 5):
            shared = {"seed": seed, "models": {"POEM(S)": models["POEM(S)"]}, "rows": rows, "step": replays}
            yield Task(dataset, f"{replays} replays, seed {seed}", learn_policies, replays=replays, c=10.0, **shared)


def logger_sharpness(dataset: str, profile: str) -> Iterator[Task]:
    models, _, rows = setup(dataset, profile)
    for factor in (1, 16) if profile == "quick" else (0.5, 1, 2, 4, 8, 16, 32):
        for seed in runs(profile, 5):
            shared = {"seed": seed, "models": {"POEM(S)": models["POEM(S)"]}, "rows": rows, "step": factor}
            yield Task(dataset, f"times {factor}, seed {seed}", learn_policies, replays=8, sharpness=factor, **shared)


def shift_banditnet(
    dataset: str, *, device: str, seeds: list[int], model: BanditNet, baseline: float, rows: int | None
) -> list[Row]:
    problems = [make_problem(dataset, seed, rows) for seed in seeds]
    logs = [with_propensity(problem.log, seed) for problem, seed in zip(problems, seeds, strict=True)]
    models = fit_many([prepared(model, seed, device).set_params(baseline=baseline) for seed in seeds], logs)
    found = []
    for seed, problem, log, fitted in zip(seeds, problems, logs, models, strict=True):
        weight = fitted.policy(log.context)[np.arange(len(log)), log.action_index] / log.propensity
        scores = metrics.score(problem, fitted) | {"mean_weight": weight.mean()}
        found += rows_of(dataset, "BanditNet", seed, scores, baseline)
    return found


def loss_shift(dataset: str, profile: str) -> Iterator[Task]:
    """The step is the share of the loss's range that is subtracted: 0 leaves it positive, 1 negative."""
    _, iterations, rows = setup(dataset, profile)
    training, seeds, _ = cst_paper.setup(dataset, profile)
    for share in (0.0, 1.0) if profile == "quick" else (0.0, 0.2, 0.4, 0.6, 0.8, 1.0):
        shared: dict[str, Any] = {"variance_penalty": 0.0, "max_iter": iterations}
        shared["loss_shift"] = round(share * MULTILABEL[dataset].labels, 6)
        models = {"IPS(B)": POEM(**shared), "Norm-POEM": POEM(self_normalized=True, **shared)}
        for seed in seeds:
            yield Task(
                dataset, f"{share}, seed {seed}", learn_policies, seed=seed, models=models, rows=rows, step=share
            )
        net = BanditNet(training=training)
        yield Task(dataset, f"BanditNet, {share}", shift_banditnet, seeds=seeds, model=net, baseline=share, rows=rows)


EXPERIMENTS = (
    Experiment("poem-multilabel", variance_penalty, SMALL + LARGE, ORIGINALS),
    Experiment("poem-timing", running_time, SMALL + LARGE, ORIGINALS, timed=True),
    Experiment("poem-replays", log_size, ("yeast",)),
    # Yeast is there for readers without the RCV1 subset.
    Experiment("poem-sharpness", logger_sharpness, ("yeast", "rcv1-subset"), ("lyrl",)),
    Experiment("poem-shift", loss_shift, ("yeast",)),
)
