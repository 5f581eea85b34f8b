"""What POEM is measured against: a supervised model, and a direct method that knows the loss is additive."""

from collections.abc import Callable

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg
from sklearn.metrics.pairwise import euclidean_distances

from cst_lib.datasets.conversion import LabelModel
from cst_lib.datasets.multilabel import Labelled
from cst_lib.features import Matrix
from cst_lib.learners.crm_solvers import minimise
from cst_lib.learners.linear_policy import LoggedActions, distinct_rows, with_constant
from cst_lib.log import LabelSetLog
from cst_lib.propensity import splits

CRF_STRENGTHS = (0.01, 0.1, 1.0, 10.0, 100.0)
RIDGES = (100.0, 10.0, 1.0, 0.1)
RBF_RATES = (1.0, 3.0)  # over the median squared distance
Product = Callable[[np.ndarray], np.ndarray]


def supervised_crf(data: Labelled, seed: int, iterations: int, device: str) -> LabelModel:
    """POEM's model, fitted to the full labels. C is chosen by the best guess's errors on a held-out quarter."""
    train, held = splits(np.arange(len(data.labels)), 4, seed)[0]
    contexts, bits = with_constant(data.context[train]), sparse.csr_matrix(data.labels[train])
    actions = LoggedActions(contexts, np.arange(len(train)), bits, True, torch.device(device))

    def fit(c: float, start: torch.Tensor) -> torch.Tensor:
        return minimise(lambda w: w.square().sum() / (2 * c) - actions.log_policy(w).sum(), start, iterations)

    parameters, models = actions.zeros(1), []
    for c in CRF_STRENGTHS:
        parameters = fit(c, parameters)
        weights = parameters[:, 0].cpu().numpy()
        models.append(LabelModel(weights[:-1], weights[-1]))
    return min(models, key=lambda model: ((model.logits(data.context[held]) > 0) != data.labels[held]).sum())


def additive_direct_method(log: LabelSetLog, test_context: Matrix, seed: int) -> np.ndarray:
    """Each label's probability on the test rows, from the log alone.

    With signs s for the chosen bits and t for the true ones, labels - 2 x Hamming loss = <s, t>. So a ridge
    regression with the kernel k(x, x') <s, s'> estimates the mean of t. Held-out logged rows choose k and the ridge.
    """
    contexts, index = distinct_rows(log.features)
    signs = 2.0 * log.action - 1
    target = signs.shape[1] - 2 * log.loss

    def solve(kernel: Product, ridge: float, rows: np.ndarray) -> np.ndarray:
        """The coefficient of each distinct context, (contexts, labels)."""
        pool = sparse.csr_matrix(
            (np.ones(len(rows)), (index[rows], np.arange(len(rows)))), (contexts.shape[0], len(rows))
        )
        chosen, where = signs[rows], index[rows]

        def product(dual: np.ndarray) -> np.ndarray:
            return np.einsum("il,il->i", kernel(pool @ (dual[:, None] * chosen))[where], chosen) + ridge * dual

        operator = LinearOperator((len(rows), len(rows)), product, dtype=float)
        return pool @ (cg(operator, target[rows], rtol=3e-3, maxiter=300)[0][:, None] * chosen)

    train, held = splits(np.arange(len(log)), 4, seed)[0]
    trials = []
    for kernel, test_kernel in _kernels(contexts, test_context):
        last = np.inf
        for ridge in RIDGES:
            predicted = (kernel(solve(kernel, ridge, train))[index[held]] * signs[held]).sum(axis=1)
            error = np.square(predicted - target[held]).mean()
            if error > last:
                break
            trials.append((last := error, kernel, test_kernel, ridge))
    _, kernel, test_kernel, ridge = min(trials, key=lambda trial: trial[0])
    return np.clip((1 + test_kernel(solve(kernel, ridge, np.arange(len(log))))) / 2, 0, 1)


def _kernels(contexts: Matrix, test: Matrix) -> list[tuple[Product, Product]]:
    """Products with the kernel between (logged, logged) and (test, logged) contexts: linear for text, else RBF."""
    if sparse.issparse(contexts):
        unit = contexts.shape[0] / contexts.power(2).sum()

        def linear(rows: Matrix) -> Product:
            return lambda v: rows @ (contexts.T @ (unit * v).astype(contexts.dtype)) + v.sum(axis=0)

        return [(linear(contexts), linear(test))]
    within, across = (euclidean_distances(rows.astype(float), contexts, squared=True) for rows in (contexts, test))
    rates = np.array(RBF_RATES) / np.median(within)
    return [((np.exp(-rate * within) + 1).dot, (np.exp(-rate * across) + 1).dot) for rate in rates]
