"""A cross-validated stack of cheap outcome models."""

from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import optimize
from scipy.special import expit
from threadpoolctl import threadpool_limits

from cst_lib.checks import seed_from
from cst_lib.features import Matrix
from cst_lib.learners.base import OutcomeModel
from cst_lib.learners.members.logistic import lasso_path, rates_path, ridge_path, stepwise_path
from cst_lib.learners.members.trees import trees_path
from cst_lib.learners.members.views import ActionBasis, Cells, Fitted, Member, View, Viewer
from cst_lib.log import Log

FOLDS = 5
ENOUGH_HELD_OUT = 4000  # a long log needs fewer of the folds to judge its members
FEWEST_EVENTS = 5  # with fewer successes or failures, nothing but rates can be validated
NEGLIGIBLE_WEIGHT = 0.02
PREDICTION_ROWS = 20_000


class SuperLearner(OutcomeModel):
    """Blends sparse, ridge, smooth, kernel and tree models by their out-of-fold likelihood. Nothing needs tuning.

    Numeric actions also get members that use their order. Several outcome classes are modelled as a chain of
    yes-or-no questions. It runs on the CPU.

    Attributes
    ----------
    members_ : DataFrame
        Each member's out-of-fold loss and weight, for each question.
    """

    def __init__(self, *, random_state: Any = None) -> None:
        self.random_state = random_state

    def fit(self, log: Log) -> Self:
        """Learn from the log, and return this model."""
        self._forget()
        self._remember(log)
        seed = seed_from(self.random_state)
        rng = np.random.default_rng(seed)
        # The products are small. Threads would spend longer waiting for each other than working.
        with threadpool_limits(1):
            self._viewer = Viewer(log.features, rng)
            cells = Cells(self._viewer(log.features), log.action_index, log.class_index)
            members = _members(log.actions, cells.view, seed)
            self._blends = []
            for question in range(len(log.classes) - 1):  # "beyond this class, given that it is at least this?"
                asked = cells.take(np.flatnonzero(cells.outcome >= question)) if question else cells
                self._blends.append(_blend(members, asked._replace(outcome=1 * (asked.outcome > question)), rng))
        tables = [blend.table.assign(question=number) for number, blend in enumerate(self._blends)]
        self.members_ = pd.concat(tables, ignore_index=True)
        self._fitted = True
        return self

    def _proba(self, features: Matrix) -> np.ndarray:
        proba = np.ones((features.shape[0], len(self.actions_), len(self.classes_)))
        for start in range(0, len(proba), PREDICTION_ROWS):
            rows = slice(start, start + PREDICTION_ROWS)
            view = self._viewer(features[rows])
            for question, blend in enumerate(self._blends):
                logits = sum(weight * model.logits(view) for weight, model in blend.models)
                proba[rows, :, question] *= expit(-logits)
                proba[rows, :, question + 1 :] *= expit(logits)[..., None]
        return proba


@dataclass(frozen=True)
class Blend:
    models: list[tuple[float, Fitted]]
    table: pd.DataFrame


def _members(actions: np.ndarray, view: View, seed: int) -> dict[str, Member]:
    each = ActionBasis.unordered(len(actions))
    members: dict[str, Member] = {"rates": partial(rates_path, each), "trees": partial(trees_path, each, seed)}
    members["stepwise"] = partial(stepwise_path, each, False)
    members |= {name: partial(ridge_path, each, name) for name in view if name.startswith("kernel")}
    members["ridge"] = partial(ridge_path, each, "scaled")
    basis, suffix = each, ""
    if actions.dtype.kind in "iuf" and len(actions) > 1:
        basis, suffix = ActionBasis.ordered((actions - actions.mean()) / actions.std()), ", ordered"
        members["ridge, ordered"] = partial(ridge_path, basis, "scaled")
        members["stepwise, ordered"] = partial(stepwise_path, basis, False)
    members[f"lasso{suffix}"] = partial(lasso_path, basis)
    if "rank" in view:
        members[f"curves{suffix}"] = partial(stepwise_path, basis, True)
    return members


def _blend(members: dict[str, Member], cells: Cells, rng: np.random.Generator) -> Blend:
    if np.bincount(cells.outcome, minlength=2).min() < FEWEST_EVENTS:
        table = pd.DataFrame({"member": ["rates"], "loss": np.nan, "weight": 1.0})
        return Blend([(1.0, next(members["rates"](cells)))], table)
    # Dealing the rows out in order of outcome gives every fold both outcomes.
    fold = np.empty(len(cells.outcome), dtype=int)
    fold[np.lexsort([rng.random(len(fold)), cells.outcome])] = np.arange(len(fold)) % FOLDS
    used = range(min(FOLDS, -(-ENOUGH_HELD_OUT * FOLDS // len(fold))))
    trains, helds = ([cells.take(np.flatnonzero((fold == k) == held)) for k in used] for held in (False, True))
    outcome = np.concatenate([held.outcome for held in helds])

    steps, columns = zip(*(_follow(member, trains, helds, outcome) for member in members.values()), strict=True)
    weights = _weights(np.column_stack(columns), outcome)
    models = [
        (weight, list(islice(member(cells), count))[-1])
        for weight, member, count in zip(weights, members.values(), steps, strict=True)
        if weight
    ]
    losses = [_loss(logits, outcome) / len(outcome) for logits in columns]
    return Blend(models, pd.DataFrame({"member": list(members), "loss": losses, "weight": weights}))


def _follow(member: Member, trains: list[Cells], helds: list[Cells], outcome: np.ndarray) -> tuple[int, np.ndarray]:
    """How many steps to take along a member's path, and its out-of-fold logits there."""
    steps, best, lowest = 0, np.zeros(len(outcome)), np.inf
    for models in zip(*map(member, trains), strict=True):
        logits = np.concatenate([m.logits(held.view, held.action) for m, held in zip(models, helds, strict=True)])
        if _loss(logits, outcome) >= lowest:
            break
        steps, best, lowest = steps + 1, logits, _loss(logits, outcome)
    return steps, best


def _loss(logits: np.ndarray, outcome: np.ndarray) -> float:
    return float(np.logaddexp(0, logits).sum() - outcome @ logits)


def _weights(logits: np.ndarray, outcome: np.ndarray) -> np.ndarray:
    """Non-negative weights on the members' logits, held near a sum of 1 and away from any one member."""

    def objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
        blended, excess = logits @ weights, weights.sum() - 1
        value = _loss(blended, outcome) + 50 * excess**2 + weights @ weights
        return value, (expit(blended) - outcome) @ logits + 100 * excess + 2 * weights

    start = np.full(logits.shape[1], 1 / logits.shape[1])
    found = optimize.minimize(objective, start, jac=True, method="L-BFGS-B", bounds=optimize.Bounds(0)).x
    kept = np.where(found >= min(NEGLIGIBLE_WEIGHT, found.max()), found, 0)
    return kept * found.sum() / kept.sum()
