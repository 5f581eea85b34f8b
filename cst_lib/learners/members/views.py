"""What the members see: features and actions in several forms, none of which depends on an outcome."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from scipy import sparse
from scipy.special import expit
from sklearn.metrics.pairwise import euclidean_distances

from cst_lib.features import Matrix, Scaler

OUTLIER = 5.0  # standard deviations
KERNEL_RATES = (1.0, 3.0)  # over the median squared distance
LANDMARKS, COMPONENTS, KERNEL_NUMBERS = 600, 300, 10_000_000
View = dict[str, Matrix]  # "scaled", and for dense contexts "rank" and one "kernel <rate>" for each rate


class Cells(NamedTuple):
    view: View
    action: np.ndarray
    outcome: np.ndarray  # 0 or 1, or a standardised amount
    amounts: bool = False  # if so, a "logit" is the amount's mean, and the loss is the squared error
    group: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> "Cells":
        view, group = {name: m[rows] for name, m in self.view.items()}, None if self.group is None else self.group[rows]
        return Cells(view, self.action[rows], self.outcome[rows], self.amounts, group)

    def mean(self, logits: np.ndarray) -> np.ndarray:
        return logits if self.amounts else expit(logits)

    def loss(self, logits: np.ndarray) -> float:
        if self.amounts:
            return float(np.square(logits - self.outcome).sum() / 2)
        return float(np.logaddexp(0, logits).sum() - self.outcome @ logits)


class Fitted(Protocol):
    def logits(self, view: View, action: np.ndarray | None = None) -> np.ndarray:
        """(rows,) for the given actions, or (rows, actions) for all."""


Member = Callable[[Cells], Iterator[Fitted]]


class Viewer:
    def __init__(self, features: Matrix, rng: np.random.Generator) -> None:
        self.scaler, self.sparse = Scaler.learn(features), sparse.issparse(features)
        if self.sparse:
            return
        sample = self._scaled(features[rng.permutation(len(features))[:2000]])
        self.sorted_columns = np.sort(sample, axis=0).T
        self.landmarks = sample[:LANDMARKS]
        distances = euclidean_distances(self.landmarks.astype(float), squared=True)
        self.typical = float(np.median(distances[distances > 1e-9])) if distances.max() > 1e-9 else 1.0
        # Nystroem's approximation, with fewer components for a longer log.
        count, self.whiteners = min(COMPONENTS, max(20, KERNEL_NUMBERS // len(features))), {}
        for rate in KERNEL_RATES:
            values, vectors = np.linalg.eigh(np.exp(-rate / self.typical * distances))
            kept = np.flatnonzero(values > 1e-3)[-count:]
            self.whiteners[rate] = (vectors[:, kept] / np.sqrt(values[kept])).astype(np.float32)

    def _scaled(self, features: Matrix) -> Matrix:
        return self.scaler(features) if self.sparse else np.clip(self.scaler(features), -OUTLIER, OUTLIER)

    def __call__(self, features: Matrix) -> View:
        view = {"scaled": (scaled := self._scaled(features))}
        if self.sparse:
            return view
        view["rank"] = np.empty_like(scaled)
        for j, column in enumerate(self.sorted_columns):
            below, up_to = (np.searchsorted(column, scaled[:, j], side) for side in ("left", "right"))  # type: ignore[call-overload]
            view["rank"][:, j] = (below + up_to) / (2 * len(column))
        for rate, whitener in self.whiteners.items():
            parts = np.array_split(scaled, 1 + len(scaled) // 10_000)
            distances = (euclidean_distances(part, self.landmarks, squared=True) for part in parts)
            view[f"kernel {rate:g}"] = np.vstack([np.exp(-rate / self.typical * d) @ whitener for d in distances])
        return view


@dataclass(frozen=True)
class ActionBasis:
    """How effects may differ between actions. A column's scale is its prior standard deviation."""

    slopes: np.ndarray  # (actions, m): each feature has one coefficient for each column
    levels: np.ndarray  # (actions, k): the intercepts

    @classmethod
    def unordered(cls, actions: int) -> "ActionBasis":
        ones, each = np.ones((actions, 1)), np.eye(actions)
        return cls(np.hstack([0.5 * ones, each]), np.hstack([5 * ones, 1.5 * each]))

    @classmethod
    def ordered(cls, position: np.ndarray) -> "ActionBasis":
        """Effects that are linear in the action's standardised value, on a nearly smooth baseline."""
        powers = position[:, None] ** np.arange(3)
        return cls(powers[:, :2], np.hstack([powers * [5, 3, 0.3], 0.1 * np.eye(len(position))]))
