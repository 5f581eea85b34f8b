"""Which rows of a log belong together, and folds that keep them so.

A model can learn a customer by heart from some of their rows. Held out, the others would then flatter it.
"""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from cst_lib.features import Matrix, distinct_rows

Split = tuple[np.ndarray, np.ndarray]
SEGMENT_SHARE = 0.01  # a context with more of the rows is a kind of customer, which new rows will share
COINCIDENCE = 1e-3  # a context is replayed if independent columns would give it fewer copies than this
MOST_VISITS = 10
FEWEST_REPLAYS = 0.1  # as a share of the rows. Fewer cannot sway a held-out score


def replays(features: Matrix, categories: int) -> np.ndarray | None:
    """A number that the replays of one context share, or None if there are none.

    Stores or products recur too, but so will they in new rows, and a model should learn each one. They show
    themselves by a column with about as many `categories` as there are contexts, or by many and uneven copies.
    """
    contexts, index = distinct_rows(features)
    copies, rows = np.bincount(index), len(index)
    replayed = (copies > 1) & (copies <= SEGMENT_SHARE * rows)
    even = 2 * np.bincount(copies).max() > len(copies)
    if 2 * categories > len(copies) or not even and np.median(copies) > MOST_VISITS:
        return None
    if copies[replayed].sum() >= FEWEST_REPLAYS * rows:
        replayed &= _log_chance(contexts, copies) < np.log(COINCIDENCE / rows)
    if copies[replayed].sum() < FEWEST_REPLAYS * rows:
        return None
    return np.where(replayed[index], index, rows + np.arange(rows))


def joined(first: np.ndarray, second: np.ndarray | None) -> np.ndarray:
    """The smallest units that divide neither of two ways to number the rows."""
    if second is None:
        return first
    nodes = first.max() + second.max() + 2
    links = sparse.coo_matrix((np.ones(len(first)), (first, first.max() + 1 + second)), (nodes, nodes))
    return connected_components(links, directed=False)[1][first]


def _log_chance(contexts: Matrix, copies: np.ndarray) -> np.ndarray:
    """Of drawing each context, one column at a time, from the values that the rows have."""
    if sparse.issparse(contexts):  # here only whether a value is 0 counts
        filled = contexts != 0
        return filled @ np.log(np.maximum(filled.T @ copies, 1) / copies.sum())
    codes = (pd.factorize(column)[0] for column in contexts.T)
    return sum((np.log(np.bincount(code, copies) / copies.sum())[code] for code in codes), np.zeros(len(copies)))


def unit_numbers(rows: np.ndarray, units: np.ndarray | None) -> np.ndarray:
    """The units of these rows, counted from 0. Within a single unit, each row is one."""
    if units is None or np.ptp(units[rows]) == 0:
        return np.arange(len(rows))
    return np.unique(units[rows], return_inverse=True)[1]


def splits(
    rows: np.ndarray, folds: int, seed: int, group: np.ndarray | None = None, fewer: bool = False
) -> list[Split]:
    """(training rows, held-out rows) for each fold. They depend on the seed and the units, never on outcomes.

    With `fewer`, a log that has fewer units than folds gets one fold for each, and a fold that holds out most of the
    rows comes last.
    """
    unit = unit_numbers(rows, group) if fewer or group is None else np.unique(group[rows], return_inverse=True)[1]
    count = unit.max(initial=-1) + 1
    folds = min(folds, count) if fewer and count < len(rows) else folds
    if count < folds:
        what = "rows" if group is None else "groups"
        raise ValueError(f"{folds} folds need at least {folds} {what}, but the log has {count}.")
    fold = (np.random.default_rng([seed, folds]).permutation(count) % folds)[unit]
    parts = [(rows[fold != k], rows[fold == k]) for k in range(folds)]
    return sorted(parts, key=lambda part: len(part[1]) > len(part[0])) if fewer and count < len(rows) else parts
