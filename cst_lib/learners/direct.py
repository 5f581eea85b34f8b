"""The direct method, plain and reweighted."""

from typing import Any

import numpy as np

from cst_lib.engine.training import Training
from cst_lib.learners.neural import NeuralOutcomeModel
from cst_lib.learners.plans import Plan
from cst_lib.log import Log
from cst_lib.propensity import with_propensity


class DirectMethod(NeuralOutcomeModel):
    """A network with one head for each action, fitted to the logged outcomes alone.

    Attributes
    ----------
    history_ : DataFrame
        The training and held-out loss of each epoch.
    """

    def __init__(self, *, training: Training | None = None, random_state: Any = None) -> None:
        self.training = training
        self.random_state = random_state

    def _plan(self, log: Log, rows: np.ndarray) -> Plan[None]:
        yield from self._train_factual(log, rows)


class UniformDM(DirectMethod):
    """The direct method with each row weighted by 1 / (actions x propensity), to mimic a randomised trial.

    Propensities that the log lacks are estimated by cross-fitted logistic regression.
    """

    def _plan(self, log: Log, rows: np.ndarray) -> Plan[None]:
        weight = 1 / (len(log.actions) * np.asarray(with_propensity(log, self._seed).propensity))
        yield from self._train_factual(log, rows, {"weight": weight[:, None, None]})
