"""Put a labelled table in the order of a log's rows and actions, or refuse it."""

import re
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from cst_lib.checks import as_pandas, listing
from cst_lib.reading.values import RawColumn, Spelling, tidy

BY_POSITION = "To pass it by position, use .to_numpy()."


def aligned(table: Any, name: str, rows: pd.Index | None, columns: Any = None, *, in_order: bool = False) -> Any:
    """`table` in the order of the labels `rows` and `columns`. What has no labels is returned as it is.

    pandas' default labels, 0, 1, 2 and so on, are positions, unless they could be the wanted labels in another order.
    `in_order` settles that for the rows, as when a model has just been given them. The caller checks the shape.
    """
    in_order |= not isinstance(table, pd.DataFrame | pd.Series)  # Arrow and Polars have no row labels
    if not isinstance(table := as_pandas(table), pd.DataFrame | pd.Series):
        return table
    if isinstance(table, pd.DataFrame):
        table = table.iloc[:, _order(table.columns, columns, f"The columns of {name}")]
    if (
        rows is None
        and table.index.dtype.kind in "iu"
        and not table.index.is_monotonic_increasing
        and table.index.is_unique
    ):
        raise ValueError(f"The rows of {name} are shuffled, and the context has no index to match. {BY_POSITION}")
    if rows is None or len(rows) != len(table) or in_order and isinstance(table.index, pd.RangeIndex):
        return table
    return table.iloc[_order(table.index, rows, f"The rows of {name}")]


def from_model(model: Any, method: str, context: Any, columns: Any) -> Any:
    """What a model's method gives for a context, aligned. Its ``actions_``, if any, label an array's second axis."""
    given, name = getattr(model, method)(context), f"{type(model).__name__}.{method}"
    own = getattr(model, "actions_", None)
    if own is not None and isinstance(given, np.ndarray | list) and np.shape(given)[1:2] == (len(own),):
        return np.asarray(given)[:, _order(pd.Index(own), columns, f"The actions_ of {type(model).__name__}")]
    return aligned(given, name, row_labels(context), columns, in_order=True)


def row_labels(*parts: Any) -> pd.Index | None:
    """The index of the first part that has one."""
    return next((part.index for part in parts if isinstance(part, pd.DataFrame | pd.Series)), None)


def is_default(labels: pd.Index) -> bool:
    """Whether they are 0, 1, 2 and so on, as pandas, Arrow or Polars writes them."""
    if labels.dtype.kind in "iu":
        return labels.equals(pd.RangeIndex(len(labels)))
    return all(str(label).removeprefix("column_") == str(i) for i, label in enumerate(labels))


def positions(labels: Any, known: Any) -> np.ndarray:
    """Each label's position in `known`, or -1 if it could be none or several. The closest spelling counts."""
    codes, distinct = pd.factorize(_flat(labels), use_na_sentinel=False)
    found = np.full(len(distinct), -1)
    for spelt in (list, _texts, _values):
        if (found < 0).any():
            place: dict[Any, int] = {}
            for i, key in enumerate(spelt(_flat(known))):
                place[key] = -1 if key in place else i
            found = np.where(found < 0, [place.get(key, -1) for key in spelt(distinct)], found)
    return found[codes]


def _order(given: pd.Index, wanted: Any, what: str) -> Any:
    """Where each wanted label is among the given ones."""
    unnamed = wanted is None
    wanted = pd.RangeIndex(len(given)) if unnamed else pd.Index(wanted)
    if given.equals(wanted):
        return slice(None)
    order = positions(wanted, given)
    if is_default(given):
        stacked = wanted.has_duplicates and order.max() < wanted.nunique()  # as pd.concat leaves an index
        if (order < 0).any() or stacked or np.array_equal(order, np.arange(len(wanted))):
            return slice(None)
        raise ValueError(
            f"{what} are 0, 1, 2 and so on, which could be positions or the labels {listing(wanted)}. "
            f"Put them in that order, with those labels. {BY_POSITION}"
        )
    if np.array_equal(np.sort(order), np.arange(len(given))):
        return order
    if unnamed or wanted.dtype.kind in "iu" and is_default(wanted) and _counts_from_zero(given):
        return slice(None)
    faults = {
        "Unknown": given[~np.isin(np.arange(len(given)), order) & ~given.duplicated(keep=False)],
        "Missing or ambiguous": wanted[order < 0].unique(),
        "Repeated": given[given.duplicated()].tolist() or wanted[pd.Index(order).duplicated() & (order >= 0)],
    }
    named = " ".join(f"{fault}: {listing(labels)}." for fault, labels in faults.items() if len(labels))
    raise ValueError(f"{what} do not match {listing(wanted)}. {named} {BY_POSITION}")


def _counts_from_zero(labels: pd.Index) -> bool:
    """As p_0, p_1 and p_2 do. For the actions 0, 1 and 2, their names and their positions agree."""
    return all(re.fullmatch(rf"[a-zA-Z_]+{i}", str(label)) for i, label in enumerate(labels))


def _flat(labels: Any) -> pd.Index:
    return pd.Index(labels.tolist() if isinstance(labels, pd.Index) else list(labels), object, tupleize_cols=False)


def _texts(labels: pd.Index) -> list[str]:
    return [tidy(label).casefold() for label in labels]


def _values(labels: pd.Index) -> list[Any]:
    """The dates or numbers that the labels spell, if all of them do. Fractions are rounded as float32 would."""
    cells = RawColumn(pd.Series(labels))
    with suppress(ValueError, TypeError):
        if cells.filled.all() and cells.kind == "date":
            return pd.to_datetime(Spelling().read(cells, "date"), utc=True).tolist()
        if cells.filled.all() and not cells.has_words:
            numbers = Spelling(unit=cells.unit).read(cells, "number").tolist()
            return [n if n % 1 == 0 else float(np.float32(n)) for n in numbers]
    return list(labels)
