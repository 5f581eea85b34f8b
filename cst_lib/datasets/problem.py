"""A log together with the truth that a learner may not see."""

from dataclasses import dataclass

import numpy as np

from cst_lib.features import Matrix
from cst_lib.log import Log


@dataclass(frozen=True)
class Problem:
    log: Log  # without propensities: the CST paper's learners must estimate them
    logging_policy: np.ndarray  # (logged rows, actions)
    test_context: Matrix
    test_outcome: np.ndarray  # (test rows, actions) of 0 and 1
    gain: np.ndarray  # (actions,) what a success pays
    test_probability: np.ndarray | None = None  # the true chances, where a simulator knows them


def draw_actions(policy: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One column index for each row of probabilities."""
    cumulative = policy.cumsum(axis=1)
    return (rng.random((len(policy), 1)) * cumulative[:, -1:] >= cumulative).sum(axis=1)
