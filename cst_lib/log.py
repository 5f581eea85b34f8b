"""What a log is, and the checks that it must pass."""

import copy
import warnings
from typing import Any, Self

import numpy as np
import pandas as pd

from cst_lib.checks import LogWarning, column, is_blank, listing, refuse_rows
from cst_lib.features import Encoder, as_table
from cst_lib.outcomes import Payoff, payoffs, read_outcomes

MAX_ACTIONS = 1000


class Log:
    """Past decisions: in each row a context, the action taken, and that action's outcome.

    Parameters
    ----------
    context : array, SciPy sparse matrix or DataFrame
        What was known before acting. A DataFrame may hold text, dates and gaps.
    action : sequence
        The action taken, in your own labels.
    outcome : sequence
        Classes, or numeric amounts. With more than 20 distinct numbers, outcome models see up to 8 bins.
    propensity : sequence, optional
        The probability with which the logged action was chosen. Estimated where it is needed and absent.
    actions : sequence, optional
        The full action set, if some were never logged.
    payoff : "outcome", "revenue" or function
        What to maximise: the outcome, action times outcome, or ``payoff(action, outcome)``. The function
        gets 1 or 0 for a success or failure, and otherwise the class or amount.
    success : optional
        The good one of two outcomes, unless they are 1/0, yes/no or true/false.

    Attributes
    ----------
    actions, classes : array
        The sorted labels. A success comes after its failure, and a bin is named by its mean.
    context, action, outcome, propensity
        Copies of the input.
    """

    def __init__(
        self,
        context: Any,
        action: Any,
        outcome: Any,
        propensity: Any = None,
        actions: Any = None,
        payoff: Payoff = "outcome",
        success: Any = None,
    ) -> None:
        check_rows(context=context, action=action, outcome=outcome, propensity=propensity)
        self.context = as_table(context)
        self._encoder = Encoder(self.context)
        plain = not self._encoder.columns
        self._features = self.context if plain else self._encoder(self.context)
        self.actions, self._action_index = _read_actions(column(action, "action"), actions)
        outcome = column(outcome, "outcome")
        outcomes = read_outcomes(outcome, success)
        self.outcome = outcome.to_numpy(copy=True)
        self.classes, self._class_index = outcomes.classes, outcomes.index
        self._payoffs = payoffs(payoff, self.actions, self._action_index, outcomes)
        self.propensity = None if propensity is None else read_propensity(propensity)
        self._notes: list[str] = []
        unlogged = np.bincount(self._action_index, minlength=len(self.actions)) == 0
        if unlogged.any():
            self._note(f"Never logged: action {listing(self.actions[unlogged])}. The log says nothing about it.")
        if self.propensity is not None:
            weight = self.propensity.min() / self.propensity
            if weight.sum() < 2 and self.propensity.min() < 0.01 and len(self) > 1:
                self._note(
                    f"One propensity outweighs all others: the largest weight is {1 / self.propensity.min():.3g}, "
                    f"and the effective sample size is {effective_rows(weight):.1f} of {len(self)} rows."
                )

    def __len__(self) -> int:
        return len(self._action_index)

    def __repr__(self) -> str:
        return (
            f"Log({len(self)} rows, {self.context.shape[1]} features, "
            f"{len(self.actions)} actions, {len(self.classes)} outcome classes)"
        )

    @property
    def action(self) -> np.ndarray:
        return self.actions[self._action_index]

    @property
    def reward(self) -> np.ndarray:
        """Each row's payoff, at its real amount."""
        if self._payoffs is None:
            raise no_payoff(self.classes)
        return self._payoffs[1]

    def _note(self, message: str) -> None:
        self._notes.append(message)
        warnings.warn(message, LogWarning, stacklevel=3)

    def _take(self, rows: np.ndarray) -> Self:
        """Some rows, with the whole log's actions, classes and feature coding."""
        part = copy.copy(self)
        part._features = self._features[rows]
        if self.context is self._features:
            part.context = part._features
        else:
            part.context = self.context.iloc[rows] if self._encoder.named else self.context[rows]
        part._action_index, part._class_index = self._action_index[rows], self._class_index[rows]
        part.outcome = self.outcome[rows]
        part.propensity = None if self.propensity is None else self.propensity[rows]
        part._payoffs = self._payoffs and (self._payoffs[0], self._payoffs[1][rows])
        return part


class LabelSetLog:
    """A log whose action is a set of labels, as in POEM's experiments.

    Parameters
    ----------
    context : array, SciPy sparse matrix or DataFrame
    action : array of shape (rows, labels)
        1 where the label was chosen, else 0.
    loss : sequence
        Lower is better. Any range will do.
    propensity : sequence
        The probability of the whole logged set.
    """

    def __init__(self, context: Any, action: Any, loss: Any, propensity: Any) -> None:
        check_rows(context=context, action=action, loss=loss, propensity=propensity)
        self.context = as_table(context)
        self._encoder = Encoder(self.context)
        self._features = self._encoder(self.context) if self._encoder.columns else self.context
        bits = action.toarray() if hasattr(action, "toarray") else np.asarray(action)
        if bits.ndim != 2 or bits.shape[1] == 0:
            raise ValueError(f"action must be (rows, labels), but has shape {bits.shape}.")
        is_bit = ((bits == 0) | (bits == 1)).all(axis=1)
        refuse_rows(column(is_bit, "action"), ~is_bit, "holds something other than 0 and 1")
        self.action = bits.astype(np.int8)
        losses = column(loss, "loss")
        self.loss = pd.to_numeric(losses, errors="coerce").to_numpy(dtype=float, na_value=np.nan, copy=True)
        refuse_rows(losses, ~np.isfinite(self.loss), "is missing or not a finite number")
        self.propensity = read_propensity(propensity)

    def __len__(self) -> int:
        return len(self.loss)

    def __repr__(self) -> str:
        return f"LabelSetLog({len(self)} rows, {self.context.shape[1]} features, {self.action.shape[1]} labels)"


def check_rows(**parts: Any) -> None:
    """The parts of a log must have the same rows, in the same order, and at least one."""
    lengths = {}
    for name, part in parts.items():
        if part is None and name == "propensity":
            continue
        if isinstance(part, str) or not hasattr(part, "__len__") or getattr(part, "ndim", 1) == 0:
            raise ValueError(f"{name} must hold one value for each row, not {part!r}.")
        lengths[name] = part.shape[0] if hasattr(part, "shape") else len(part)
    if len(set(lengths.values())) > 1:
        raise ValueError("The lengths differ: " + ", ".join(f"{k} has {n} rows" for k, n in lengths.items()) + ".")
    if not lengths["context"]:
        raise ValueError("The log is empty: it has no rows.")
    if getattr(parts["context"], "shape", ())[1:] == (0,):
        raise ValueError("context has no features. Pass a column of ones to learn without any.")
    indexed = [(name, part.index) for name, part in parts.items() if isinstance(part, pd.Series | pd.DataFrame)]
    for name, index in indexed[1:]:
        if not index.equals(indexed[0][1]) and index.isin(indexed[0][1]).all():
            raise ValueError(f"{name} and {indexed[0][0]} have the same index in different orders. Align them.")


def read_propensity(propensity: Any) -> np.ndarray:
    series = column(propensity, "propensity")
    refuse_rows(series, is_blank(series), "is missing", "Give one for every row, or none to have them estimated.")
    values = pd.to_numeric(series, errors="coerce").to_numpy(dtype=float, copy=True)
    refuse_rows(series, np.isnan(values), "is not a number")
    rule = "It must be a probability in (0, 1]."
    refuse_rows(series, values < 0, "is negative", f"{rule} If these are logarithms, take their exponential.")
    refuse_rows(series, values > 1, "is above 1", f"{rule} If these are percentages, divide by 100.")
    refuse_rows(series, values == 0, "is 0", f"{rule} Was it rounded, or is it a logarithm or a percentage?")
    return values


def effective_rows(weight: np.ndarray) -> float:
    """Kish's effective sample size: how many equally weighted rows would be as informative."""
    if not weight.any():
        return 0.0
    relative = weight / weight.max()
    return float(relative.sum() ** 2 / (relative**2).sum())


def no_payoff(classes: np.ndarray) -> ValueError:
    return ValueError(f"The outcomes {listing(classes)} have no numeric value. Give the log a payoff function.")


def _read_actions(action: pd.Series, declared: Any) -> tuple[np.ndarray, np.ndarray]:
    refuse_rows(action, is_blank(action), "is missing")
    labels = action if declared is None else column(list(declared), "actions")
    refuse_rows(labels, is_blank(labels), "is missing")
    try:
        actions = pd.Series(sorted(labels.unique().tolist())).to_numpy(copy=True)
    except TypeError as error:
        raise ValueError(f"{labels.name} mixes kinds of label: {listing(labels.unique())}.") from error
    if actions.dtype.kind == "f" and np.isinf(actions).any():
        refuse_rows(labels, np.isinf(labels.to_numpy(dtype=float)), "is infinite")
    if len(actions) > MAX_ACTIONS:
        raise ValueError(
            f"{labels.name} has {len(actions):,} distinct values, and the limit is {MAX_ACTIONS:,}. "
            "Bin a continuous action, such as a price, into a few levels."
        )
    index = pd.Index(actions).get_indexer(pd.Index(action.tolist()))
    refuse_rows(action, index < 0, f"is not among the declared actions ({listing(actions)})")
    return actions, index
