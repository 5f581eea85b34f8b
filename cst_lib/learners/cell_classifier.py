"""A scikit-learn classifier as a model of (context, action) cells."""

from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from cst_lib.features import Matrix
from cst_lib.log import Log

MAX_NUMBERS = 250_000_000  # an estimator needs every cell as a row of its own, which a network does not


class CellClassifier:
    def __init__(self, estimator: Any, seed: int) -> None:
        if not hasattr(estimator, "predict_proba"):
            raise ValueError(f"estimator must be a classifier with predict_proba, not {estimator!r}.")
        self.estimator = clone(estimator)
        unseeded = [k for k, v in estimator.get_params().items() if k.endswith("random_state") and v is None]
        self.estimator.set_params(**dict.fromkeys(unseeded, seed % 2**32))

    def _design(self, features: Matrix, action: np.ndarray) -> Matrix:
        one_hot = sparse.identity(self.actions, format="csr", dtype=features.dtype)[action]
        if sparse.issparse(features):
            return sparse.hstack([features, one_hot], format="csr")
        return np.hstack([features, one_hot.toarray()])

    def fit(self, log: Log, rows: np.ndarray, labels: np.ndarray | None = None) -> Self:
        """Fit the logged cells and, given `labels` of shape (all rows, actions, classes), all others."""
        self.actions, self.classes = len(log.actions), len(log.classes)
        features, action, outcome = log.features[rows], log.action_index[rows], log.class_index[rows]
        if labels is None:
            return self._fit(self._design(features, action), outcome)
        weight = labels[rows].swapaxes(1, 2)
        weight[np.arange(len(rows)), :, action] = np.eye(self.classes)[outcome]
        row, outcome, action = np.nonzero(weight > 0)
        width = features.nnz / len(rows) + 1 if sparse.issparse(features) else features.shape[1] + self.actions
        if len(row) * width > MAX_NUMBERS:
            raise ValueError(
                f"The estimator would need {len(row):,} rows of {width:.0f} numbers, over the limit of "
                f"{MAX_NUMBERS:,} numbers. Use fewer rows, or leave estimator out to use the network."
            )
        return self._fit(self._design(features[row], action), outcome, **self._weights(weight[row, outcome, action]))

    def _fit(self, design: Matrix, outcome: np.ndarray, **weights: np.ndarray) -> Self:
        try:
            self.estimator.fit(design, outcome, **weights)
        except TypeError as error:
            if "dense data is required" not in str(error):
                raise
            raise ValueError(f"{type(self.estimator).__name__} needs a dense context, not a sparse one.") from error
        return self

    def _weights(self, weight: np.ndarray) -> dict[str, np.ndarray]:
        if (weight == 1).all():
            return {}
        final, prefix = self.estimator, ""
        while isinstance(final, Pipeline):
            prefix, final = f"{prefix}{final.steps[-1][0]}__", final.steps[-1][1]
        if not has_fit_parameter(final, "sample_weight"):
            raise ValueError(f"Soft imputation needs sample_weight, which {type(final).__name__} does not take.")
        return {f"{prefix}sample_weight": weight}

    def proba(self, features: Matrix) -> np.ndarray:
        proba = np.zeros((features.shape[0], self.actions, self.classes))
        for action in range(self.actions):
            design = self._design(features, np.full(features.shape[0], action))
            proba[:, action, self.estimator.classes_] = self.estimator.predict_proba(design)
        return proba
