"""Shallow boosted trees on the features and the action."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from cst_lib.features import dense
from cst_lib.learners.members.logistic import promise, rates
from cst_lib.learners.members.views import ActionBasis, Cells, View

TREE_FEATURES = 50


@dataclass(frozen=True)
class Trees:
    booster: HistGradientBoostingClassifier | HistGradientBoostingRegressor
    columns: np.ndarray
    action_features: np.ndarray  # (actions, 2): position, and overall log-odds

    def design(self, view: View, action: np.ndarray) -> np.ndarray:
        return np.hstack([dense(view["scaled"][:, self.columns]), self.action_features[action]])

    def logits(self, view: View, action: np.ndarray | None = None) -> np.ndarray:
        if action is not None:
            return getattr(self.booster, "decision_function", self.booster.predict)(self.design(view, action))
        rows = view["scaled"].shape[0]
        return np.column_stack([self.logits(view, np.full(rows, a)) for a in range(len(self.action_features))])


def trees_path(basis: ActionBasis, seed: int, cells: Cells) -> Iterator[Trees]:
    baseline = rates(cells, basis)
    columns = np.argsort(-promise(cells, baseline, curved="rank" in cells.view))[:TREE_FEATURES]
    action_features = np.column_stack([np.arange(len(basis.levels)), basis.levels @ baseline.intercepts])
    booster = (HistGradientBoostingRegressor if cells.amounts else HistGradientBoostingClassifier)(
        learning_rate=0.15,
        max_depth=3 if len(cells.action) < 10_000 else 5,
        max_bins=63,
        l2_regularization=5.0,
        early_stopping=False,
        warm_start=True,
        random_state=seed % 2**32,
    )
    design = Trees(booster, columns, action_features).design(cells.view, cells.action)
    for count in (15, 30, 60, 120, 240):
        booster.set_params(max_iter=count).fit(design, cells.outcome)
        yield Trees(copy.deepcopy(booster), columns, action_features)
