"""Can `analyze` be trusted? Its intervals on simulated logs, and the learners on a real trial made biased."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import expit

from cst_lib.analysis.cross_fit import cross_fit
from cst_lib.datasets.downloads import data_file
from cst_lib.datasets.offers import PRICES, offers
from cst_lib.estimators import estimate
from cst_lib.experiments.metrics import soft_margin
from cst_lib.experiments.task import Experiment, Row, Task, prepared, rows_of
from cst_lib.features import Matrix, Scaler
from cst_lib.learners.base import OutcomeModel
from cst_lib.learners.direct import DirectMethod
from cst_lib.learners.members.logistic import Logistic
from cst_lib.learners.members.views import ActionBasis, Cells
from cst_lib.learners.poem import POEM
from cst_lib.learners.self_training import CST
from cst_lib.learners.super_learner import SuperLearner
from cst_lib.log import Log

HILLSTROM_FEATURES = ["recency", "history", "mens", "womens", "zip_code", "newbie", "channel"]
ARMS = ("Mens E-Mail", "No E-Mail", "Womens E-Mail")


class CheapModel(OutcomeModel):
    """One logistic regression for each action, for a yes-or-no outcome."""

    def fit(self, log: Log) -> Self:
        self._remember(log)
        self._scaler = Scaler.learn(log.features)
        cells = Cells({"scaled": self._scaler(log.features)}, log.action_index, log.class_index)
        self._model, self._fitted = Logistic(ActionBasis.unordered(len(log.actions))).fit(cells), True
        return self

    def _proba(self, features: Matrix) -> np.ndarray:
        return expit(self._model.logits({"scaled": self._scaler(features)})[..., None] * [-1, 1])


def check_intervals(dataset: str, *, device: str, method: str, model: Any, seeds: list[int], rows: int) -> list[Row]:
    found = []
    for seed in seeds:
        table, revenue = offers(rows, seed, price_matters=dataset == "offers")
        log = Log(table[["plan", "months", "usage"]], table["price"], table["bought"], actions=PRICES, payoff="revenue")
        fit = cross_fit(log, model, seed)
        value, lift = fit.value(), fit.lift_over_logged()
        truth = revenue[np.arange(rows), fit.choice].mean()
        scores = {"truth": truth, "value": value.value, "low": value.low, "high": value.high, "lift_low": lift.low}
        found += rows_of(dataset, method, seed, scores)
    return found


def coverage(dataset: str, profile: str) -> Iterator[Task]:
    quick = profile == "quick"
    for method, model, logs, batch in (("Logistic", CheapModel(), 500, 50), ("SuperLearner", SuperLearner(), 30, 5)):
        for start in range(0, 1 if quick else logs, batch):
            seeds = list(range(start, start + (2 if quick else batch)))
            shared = {"method": method, "model": model, "seeds": seeds, "rows": 300 if quick else 2000}
            yield Task(dataset, f"{method}, from seed {start}", check_intervals, **shared)


def biased_trial(trial: pd.DataFrame, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Half of the trial as if the men's e-mail went to lapsed customers and none to active ones; and the other half."""
    rng = np.random.default_rng([seed, len(trial)])
    untouched = rng.permutation(len(trial)) % 2 == 0
    activity = (
        (trial["recency"] <= 4) * 1
        + (trial["history"] > 200)
        + (trial["newbie"] == 0)
        + trial["mens"] * trial["womens"]
    )
    direction = trial["segment"].map(dict(zip(ARMS, (-1, 1, 0), strict=True)))
    kept = rng.random(len(trial)) < 0.03 + 0.94 * expit(3 * direction * (activity - 1.5))
    return trial[kept & ~untouched], trial[untouched]


def judge_on_trial(dataset: str, *, device: str, seed: int, models: dict[str, Any], rows: int | None) -> list[Row]:
    biased, untouched = biased_trial(pd.read_csv(data_file("hillstrom.csv"), nrows=rows), seed)
    log = Log(biased[HILLSTROM_FEATURES], biased["segment"], biased["visit"])
    test = Log(untouched[HILLSTROM_FEATURES], untouched["segment"], untouched["visit"], np.full(len(untouched), 1 / 3))

    def judged(method: str, choice: np.ndarray, **more: float) -> list[Row]:
        found = estimate(test, choice[:, None] == test.actions, "snips")
        return rows_of(dataset, method, seed, {"reward": found.value, "margin": found.high - found.value, **more})

    naive = biased.groupby("segment")["visit"].mean()
    found = [row for arm in ARMS for row in judged(arm, np.full(len(test), arm), logged_rate=naive[arm])]
    for method, model in models.items():
        fitted, losses = prepared(model, seed, device).fit(log), {}
        if isinstance(fitted, OutcomeModel):
            chance = fitted.predict_proba(test.context)[np.arange(len(test)), test.action_index, 1]
            losses["soft_margin"] = soft_margin(chance, test.outcome)
        found += judged(method, fitted.recommend(test.context), **losses)
    return found


def hillstrom(dataset: str, profile: str) -> Iterator[Task]:
    models = {"DM": DirectMethod(), "CST-RI": CST(), "SuperLearner": SuperLearner(), "POEM": POEM(max_iter=100)}
    seeds, rows = (2, 2000) if profile == "quick" else (5, None)
    for seed in range(seeds):
        yield Task(dataset, f"seed {seed}", judge_on_trial, seed=seed, models=models, rows=rows)


EXPERIMENTS = (
    Experiment("analyze-coverage", coverage, ("offers", "offers-null")),
    Experiment("analyze-hillstrom", hillstrom, ("hillstrom",)),
)
