"""The mean of an amount: the chance that it is not 0, times a linear baseline plus a blend of what that leaves."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import expit
from sklearn.feature_selection import r_regression
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import cross_val_score

from cst_lib.features import Matrix, Scaler, dense
from cst_lib.learners.members.views import Cells, View
from cst_lib.log import Log

BASELINE_FEATURES = 20


class Amounts:
    def __init__(self, log: Log, cells: Cells, blend: Callable[[Cells], Any]) -> None:
        amounts: Any = log.amounts
        # Most payoffs are a price times the amount, less a cost. Any other is modelled as an amount itself.
        self.price, self.offset = np.polyfit(log.classes.astype(float), np.asarray(log.payoff_table).T, 1)
        paid = self.price[log.action_index] * amounts + self.offset[log.action_index]
        if not np.allclose(paid, log.reward, atol=1e-6 * np.abs(log.reward).max()):
            amounts, self.price, self.offset = log.reward, 1.0, 0.0
        self.blends, features = [], log.features
        if 0.05 < np.mean(amounts == 0) < 1:
            self.blends.append(blend(cells._replace(outcome=1 * (amounts != 0))))
            rows = np.flatnonzero(amounts)
            cells, features, amounts = cells.take(rows), features[rows], amounts[rows]
        self._fit_baseline(features, amounts)
        rest = amounts - self._baseline(features)
        self.spread = rest.std() or 1.0
        self.blends.append(blend(cells._replace(outcome=rest / self.spread, amounts=True)))

    def _fit_baseline(self, features: Matrix, amounts: np.ndarray) -> None:
        """Last year's spend may dwarf every effect. The members shrink and clip, so they would leave some of it in."""
        self.level, self.linear = amounts.mean(), None
        if len(amounts) >= 50 and np.ptp(amounts):
            self.scaler = Scaler.learn(features)
            strength = np.abs(r_regression(self.scaler(features).astype(float), amounts))
            self.columns = np.argsort(-strength)[: min(BASELINE_FEATURES, len(amounts) // 20)]
            if np.median(cross_val_score(LinearRegression(), self._design(features), amounts)) > 0.5:
                self.linear = LinearRegression().fit(self._design(features), amounts)

    def _design(self, features: Matrix) -> np.ndarray:
        return dense(self.scaler(features)[:, self.columns]).astype(float)

    def _baseline(self, features: Matrix) -> np.ndarray:
        return self.linear.predict(self._design(features)) if self.linear else np.full(features.shape[0], self.level)

    def payoff(self, features: Matrix, view: View) -> np.ndarray:
        chance = expit(self.blends[0].logits(view)) if len(self.blends) > 1 else 1.0
        size = self._baseline(features)[:, None] + self.spread * self.blends[-1].logits(view)
        return self.price * chance * size + self.offset
