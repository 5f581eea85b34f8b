"""A log together with the truth that a learner may not see."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from cst_lib.alignment import aligned, row_labels
from cst_lib.log import LabelSetLog, Log, column_labels, label_names


@dataclass(frozen=True)
class Problem:
    """A log, and test rows on which the outcome of every action is known.

    Parameters
    ----------
    log : Log with a yes-or-no outcome, or LabelSetLog
    test_context : like ``log.context``
    test_outcome : array of 0 and 1
        (test rows, actions), in the order of ``log.actions``. For a `LabelSetLog`, the true labels.
        A DataFrame, here or below, is aligned by its labels, or refused.
    test_probability : array like ``test_outcome``, optional
        The true chances, where a simulator knows them.
    logging_policy : array of shape (logged rows, actions), optional
        The logger's probabilities. The logs of the CST paper's problems lack them, as its learners do.
    test_logging_policy : array like ``test_outcome``, optional
        The same for the test rows.
    source : Labelled, optional
        The full labels from which the log was made.
    """

    log: Any
    test_context: Any
    test_outcome: np.ndarray
    test_probability: np.ndarray | None = None
    logging_policy: np.ndarray | None = None
    test_logging_policy: np.ndarray | None = None
    source: Any = None

    def __post_init__(self) -> None:
        if not isinstance(self.log, Log | LabelSetLog):
            raise ValueError(f"log must be a Log or a LabelSetLog, not a {type(self.log).__name__}.")
        width = len(self.log.actions) if isinstance(self.log, Log) else self.log.action.shape[1]
        shape = (np.shape(self.test_context)[0], width)
        names = label_names(self.test_outcome)
        if isinstance(self.log, LabelSetLog) and self.log.labels is None and names is not None:
            object.__setattr__(self, "log", copy.copy(self.log))
            self.log.labels = names
        test_rows = row_labels(self.test_context, self.test_outcome)
        for name in ("test_outcome", "test_probability", "logging_policy", "test_logging_policy"):
            if (values := getattr(self, name)) is not None:
                rows = self.log.index if name == "logging_policy" else test_rows
                object.__setattr__(self, name, np.asarray(aligned(values, name, rows, column_labels(self.log))))
                if not name.endswith("policy") and np.shape(values) != shape:
                    raise ValueError(f"{name} must be (test rows, actions) = {shape}, not {np.shape(values)}.")

    @property
    def gain(self) -> np.ndarray:
        """What a success adds to each action's payoff."""
        return self.log.payoff_table[:, -1] - self.log.payoff_table[:, 0]


def draw_actions(policy: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One column index for each row of probabilities."""
    cumulative = policy.cumsum(axis=1)
    return (rng.random((len(policy), 1)) * cumulative[:, -1:] >= cumulative).sum(axis=1)
