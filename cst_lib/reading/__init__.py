"""Read a user's own table as a log."""

import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from cst_lib.checks import LogWarning, check_choice, listing, refuse_rows
from cst_lib.features import MAX_CATEGORIES
from cst_lib.log import Log
from cst_lib.outcomes import TRUTH_WORDS, Payoff
from cst_lib.reading.columns import copies, feature_kind, find, is_id, leak, matching
from cst_lib.reading.files import read_table
from cst_lib.reading.values import MISSING, NO_VALUE, Cells, Habits, Options, tidy

__all__ = ["TableLog", "read_contexts", "read_log"]


class TableLog(Log):
    """A log that remembers the table it came from, so that new rows can be read in the same way."""

    _ids: pd.DataFrame  # the id and free-text columns that were left out, as written
    _action_name: Any
    _outcome_name: Any
    _leaks: list[Any]  # the features that seem to give the outcome away
    _kinds: dict[Any, str]
    _options: Options
    _habits: Habits

    def _take(self, rows: np.ndarray) -> "TableLog":
        part = super()._take(rows)
        part._ids = self._ids.iloc[rows]
        return part


def read_log(
    source: Any,
    action: Any,
    outcome: Any,
    payoff: Payoff = "outcome",
    *,
    propensity: Any = None,
    success: Any = None,
    features: Sequence[Any] | None = None,
    actions: Any = None,
    decimal: str | None = None,
    dayfirst: bool | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> TableLog:
    """Read a table with one past decision in each row.

    Numbers, dates and categories are recognised as people write them. Whatever is left out or guessed
    is reported in a warning. The limits are 1,000,000 rows, 1,000 columns and 500 MB.

    Parameters
    ----------
    source : DataFrame or path
        A CSV, TSV, Parquet or xlsx file. A DataFrame is not changed.
    action, outcome : str
        The columns of the action taken and of its outcome. Letter case and spaces do not matter.
    payoff : "outcome", "revenue" or function
        What to maximise: the outcome, action times outcome, or ``payoff(action, outcome)``.
    propensity : str, optional
        The column of the probability with which the logged action was chosen.
    success : optional
        The good one of two outcomes, unless they are 1/0, yes/no or true/false.
    features : list of str, optional
        The columns that were known before acting. By default, all others except ids and free text.
    actions : sequence, optional
        The full action set, if some were never logged.
    decimal : "." or ",", optional
        The decimal mark. Needed only if the file does not show whether 1,234 is above a thousand.
    dayfirst : bool, optional
        Whether 01/02/2024 is in February. Needed only if no date in the file shows it.
    encoding : str, optional
        The encoding of a text file that is not UTF-8, UTF-16 or Windows-1252.
    sheet : str, optional
        The name of a workbook's sheet. Needed only if several have the columns.

    Returns
    -------
    Log
        Its ``context`` is a DataFrame of the features, on the index of `source` if that is a DataFrame.

    Raises
    ------
    ValueError
        If the table is unreadable, ambiguous or too large. The message names the line and the remedy.

    Examples
    --------
    >>> log = cst.read_log("offers.csv", action="price", outcome="bought", payoff="revenue")  # doctest: +SKIP
    """
    check_choice("decimal", decimal, [None, ".", ","])
    check_choice("dayfirst", dayfirst, [None, True, False])
    given = {"action": action, "outcome": outcome} | ({} if propensity is None else {"propensity": propensity})
    for role, name in given.items():
        if not isinstance(name, str | int | tuple):
            raise ValueError(f"{role} must be the name of a column, not {type(name).__name__}.")
    listed = None if features is None else [features] if isinstance(features, str) else list(features)
    reader = _Reader(source, [*given.values(), *(listed or [])], Options(decimal, dayfirst, encoding, sheet))
    names = {role: find(name, reader.frame.columns, role) for role, name in given.items()}
    listed = listed and list(dict.fromkeys(find(name, reader.frame.columns, "feature") for name in listed))
    used = pd.Index([*names.values(), *(listed or [])], dtype=object, tupleize_cols=False)
    if used.has_duplicates:
        twice = listing(used[used.duplicated()])
        raise ValueError(f"Column {twice} can be only one of action, outcome, propensity and feature.")

    parts = {role: Cells(reader.frame[name], role.capitalize()) for role, name in names.items()}
    chosen, ids = _choose_features(reader, [n for n in reader.frame.columns if n not in names.values()], listed)
    reader.learn_habits([*parts.values(), *chosen.values()])
    kinds = {name: feature_kind(cells) for name, cells in chosen.items()}
    context = reader.table({name: reader.feature(cells, kinds[name]) for name, cells in chosen.items()})
    logged, declared = reader.action(parts["action"], actions, numeric=payoff == "revenue")
    outcomes = reader.outcome(parts["outcome"], scored=callable(payoff))
    chances = reader.number(parts["propensity"]) if "propensity" in parts else None

    log = TableLog(context, logged, outcomes, chances, declared, payoff, success)
    log.context, log._ids = reader.reindexed(log.context), reader.reindexed(reader.frame[ids])
    log._action_name, log._outcome_name = names["action"], names["outcome"]
    log._kinds, log._options, log._habits = kinds, reader.options, reader.habits
    for message in reader.notes + _review(log):
        log._note(message)
    return log


def read_contexts(source: Any, like: TableLog) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The features and the ids of new rows, named and cleaned as in the log `like`."""
    reader = _Reader(source, like._kinds, like._options, new_rows=True)
    columns = reader.frame.columns
    chosen = {name: Cells(reader.frame[find(name, columns, "feature")]) for name in like._kinds}
    reader.learn_habits(chosen.values(), like._habits)
    features = {
        name: reader.feature(chosen[name], kind, like.context[name].dropna().unique() if kind == "category" else None)
        for name, kind in like._kinds.items()
    }
    ids = {name: reader.frame[found[0]] for name in like._ids.columns if (found := matching(name, columns))}
    context = reader.table(features)
    like._encoder(context.iloc[np.flatnonzero(context.isin([np.inf, -np.inf]).any(axis=1))])  # names the lines
    for message in reader.notes:
        warnings.warn(message, LogWarning, stacklevel=2)
    return reader.reindexed(context), reader.reindexed(reader.table(ids))


class _Reader:
    """One table being read, with the notes made on the way. A file's rows are indexed by line, for messages."""

    def __init__(self, source: Any, wanted: Iterable[Any], options: Options, *, new_rows: bool = False) -> None:
        self.notes: list[str] = []
        self.options, self.from_file = options, not isinstance(source, pd.DataFrame)
        self.frame, separator = read_table(source, wanted, options, self.notes.append, new_rows=new_rows)
        self.habits = Habits(separator)

    def learn_habits(self, columns: Iterable[Cells], earlier: Habits | None = None) -> None:
        for cells in columns:
            self.habits.decimal.update(cells.decimal_marks)
            self.habits.dayfirst.update(cells.day_orders)
        if earlier and earlier.separator == self.habits.separator:  # a few new rows may be too few to show theirs
            self.habits.decimal.update(self.habits.decimal or earlier.decimal)
            self.habits.dayfirst.update(self.habits.dayfirst or earlier.dayfirst)

    def table(self, columns: dict[Any, pd.Series]) -> pd.DataFrame:
        return pd.DataFrame({name: values.array for name, values in columns.items()}, index=self.frame.index)

    def reindexed(self, frame: pd.DataFrame) -> pd.DataFrame:
        return frame.reset_index(drop=True).infer_objects() if self.from_file else frame.copy()

    def number(self, cells: Cells) -> pd.Series:
        return cells.as_number(self.options, self.habits, self.notes.append)

    def feature(self, cells: Cells, kind: str, known: Any = None) -> pd.Series:
        if kind == "number":
            return self.number(cells)
        if kind == "date":
            return cells.as_date(self.options, self.habits, self.notes.append)
        if known is not None:
            return cells.as_category(MISSING - {"none"}, known)
        numbers = cells.counts[cells.is_number].sum()
        if not cells.categorical and len(cells.codes) / 2 < numbers < cells.counts[cells.filled].sum():
            words = listing(np.array(cells.texts)[cells.filled & ~cells.is_number])
            self.notes.append(f"{cells.values.name} has {words} among its numbers, and so was read as categories.")
        # "None" is an answer. So is "NA" (North America) in a column whose gaps are empty cells.
        return cells.as_category(MISSING - ({"none", "na"} if "" in cells.texts else {"none"}))

    def action(self, cells: Cells, declared: Any, *, numeric: bool) -> tuple[pd.Series, Any]:
        hint = "" if self.from_file else "If an action is called None or NA, pandas needs keep_default_na=False."
        refuse_rows(cells.values, cells.among(NO_VALUE)[cells.codes], "is missing", hint)
        if isinstance(declared, str):
            raise ValueError(f"actions must be a list of labels, not {declared!r}.")
        labels = [] if declared is None else list(declared)
        full_set = Cells(pd.Series(labels, dtype=object, name="actions"), "Declared") if labels else None
        if cells.typed or cells.categorical and not numeric and cells.distinct.categories.dtype.kind in "biufM":
            numbers, logged = cells.values.dtype.kind in "iuf", cells.raw.infer_objects()
        else:
            # Labels such as "01", "12 months" and TRUE stay as written, unless they are to be multiplied.
            plain = cells.kind == "number" and not cells.has_words and not cells.categorical
            numbers = numeric or plain and cells.mostly(cells.is_number, np.ones_like(cells.filled))
            numbers &= numeric or full_set is None or bool(full_set.is_number.all())
            if numbers:
                cells.refuse(~cells.is_number, "holds text where a number is needed", "Write 0 for no price.")
            logged = self.number(cells) if numbers else cells.as_category((), labels)
            unsure = logged[~cells.filled[cells.codes]].unique()
            if len(unsure):
                self.notes.append(f"{listing(unsure)} was read as an action. Delete its rows if it means unknown.")
        if numbers and full_set is not None:
            declared = self.number(full_set).tolist()
        elif declared is not None:
            declared = labels
        return logged, declared

    def outcome(self, cells: Cells, *, scored: bool) -> pd.Series:
        if cells.typed or cells.categorical and cells.distinct.categories.dtype.kind in "biuf":
            return cells.raw.infer_objects()
        truth, present = cells.among(TRUTH_WORDS), ~cells.among(MISSING - {"none"})
        if not truth[present].all():
            if cells.mostly(cells.is_number, present) or cells.is_number[present].all():
                return self.number(cells)
            if not scored and cells.counts[truth].sum() > len(cells.codes) / 2:
                cells.refuse(present & ~truth, "is neither a success nor a failure", "Correct it, or give a payoff.")
        elif cells.is_number[present].all():
            return self.number(cells)
        return cells.as_category(MISSING - {"none"})


def _choose_features(reader: _Reader, others: list[Any], listed: list[Any] | None) -> tuple[dict[Any, Cells], list]:
    """The features, and the names of the ids. Ids are found even if features are listed, to label the results."""
    columns = {}
    for name in others:
        try:
            columns[name] = Cells(reader.frame[name])
        except ValueError:
            if listed is None or name in listed:
                raise
    ids = [name for name, cells in columns.items() if name not in (listed or []) and is_id(cells)]
    if listed is None:
        empty = [name for name, cells in columns.items() if not cells.filled.any()]
        listed = [name for name in others if name not in ids + empty]
        if ids:
            reader.notes.append(f"Left out as ids or free text: {listing(ids, 20)}. To keep one, list it in features.")
        if empty:
            reader.notes.append(f"Left out as empty: {listing(empty, 20)}.")
    if not listed:
        besides = f", besides the ids {listing(ids)}" if ids else ""
        raise ValueError(f"There are no feature columns{besides}. Add what was known before acting, or a column of 1s.")
    return {name: columns[name] for name in listed}, ids


def _review(log: TableLog) -> list[str]:
    """Warnings about features that were kept."""
    notes, log._leaks = [], []
    amounts = log.outcome if log.outcome.dtype.kind in "iuf" else log._class_index
    remedy = "leave it out by listing the others in features (--features)"
    for name, values in log.context.items():
        if how := leak(values, log._class_index, amounts):
            log._leaks.append(name)
            notes.append(
                f"Feature {name!r} seems to give the outcome {log._outcome_name!r} away: {how}. "
                f"Unless it was known before acting, {remedy}."
            )
        elif copies(values, log._action_index):
            notes.append(
                f"Feature {name!r} copies or fixes the action {log._action_name!r}, so that their effects cannot "
                f"be told apart. If it only restates the action, {remedy}."
            )
        if log._kinds[name] == "category" and values.nunique() > MAX_CATEGORIES:
            notes.append(
                f"Feature {name!r} has {values.nunique():,} categories. "
                f"Only the {MAX_CATEGORIES} most common are told apart."
            )
    if len(log) > 5 and amounts[:-1].max() < amounts[-1] and np.isclose(amounts[-1], amounts[:-1].sum()):
        notes.append(f"The last {tidy(log._outcome_name)!r} is the sum of all others. Delete the row if it is a total.")
    return notes
