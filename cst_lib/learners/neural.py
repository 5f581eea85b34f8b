"""The parts that every network learner needs: jobs, histories, and choosing a setting by validation."""

import copy
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.base import clone

from cst_lib.checks import check_count, check_number, seed_from
from cst_lib.engine.cross_entropy import FactualLoss
from cst_lib.engine.job import Job, Loss, Trained
from cst_lib.engine.network import Network
from cst_lib.engine.training import Training
from cst_lib.features import Matrix
from cst_lib.learners.base import Learner, OutcomeModel, uncertain
from cst_lib.learners.plans import Plan, carry_out, together
from cst_lib.log import Log
from cst_lib.propensity import splits


class DivergenceError(ValueError):
    pass


class NeuralLearner(Learner):
    training: Training | None
    random_state: Any

    def fit(self, log: Log) -> Self:
        """Learn from the log, and return this model."""
        carry_out(self._fit_plan(log))
        return self

    def _fit_plan(self, log: Log, rows: np.ndarray | None = None) -> Plan[None]:
        self._forget()
        self._remember(log)
        if not isinstance(self.training, Training | None):
            raise ValueError(f"training must be a Training, not {self.training!r}.")
        self._seed = seed_from(self.random_state)
        self._stages: list[pd.DataFrame] = []
        self._checkpoints: dict[int, Network] = {}
        yield from self._plan(log, np.arange(len(log)) if rows is None else rows)
        self.history_ = pd.concat(self._stages, ignore_index=True) if self._stages else pd.DataFrame()
        self._fitted = True

    def _plan(self, log: Log, rows: np.ndarray) -> Plan[None]:
        raise NotImplementedError

    def _validation_loss(self, log: Log, rows: np.ndarray) -> float:
        raise NotImplementedError

    def _train(
        self,
        log: Log,
        rows: np.ndarray,
        loss: Loss,
        columns: dict[str, np.ndarray],
        outputs: int,
        **more: Any,
    ) -> Plan[None]:
        """Train one network and make it this model's."""
        training = more.pop("training", self.training or Training())
        job = Job(log.features, rows, columns, outputs, loss, training, self._seed, **more)
        [trained] = yield [job]
        if trained.diverged:
            raise DivergenceError(
                f"{type(self).__name__}'s loss diverged in epoch {len(trained.losses)} ({trained.losses[-1]:.3g}). "
                f"Lower learning_rate from {training.learning_rate}, or scale the features."
            )
        self._record(trained, job.stage)

    def _record(self, trained: Trained, stage: int) -> None:
        before = sum(map(len, self._stages))
        epochs = before + 1 + np.arange(len(trained.losses))
        held_out = trained.held_out_losses or np.nan
        self._stages.append(
            pd.DataFrame({"round": stage, "epoch": epochs, "loss": trained.losses, "held_out_loss": held_out})
        )
        self._checkpoints |= {before + epoch: network for epoch, network in trained.checkpoints.items()}
        self._network = trained.network

    def _choose(
        self,
        name: str,
        grid: tuple[float, ...],
        log: Log,
        rows: np.ndarray,
        folds: int,
        used: int | None = None,
    ) -> Plan[float]:
        """The parameter `name` if it is a number. Else the value with the best loss on held-out logged rows."""
        setting = getattr(self, name)
        if not (isinstance(setting, str) and setting == "auto"):
            grid = tuple(setting) if np.ndim(setting) else (setting,)
        for value in grid or [setting]:
            check_number(f"{name}, unless it is 'auto' or a list of numbers,", value)
        if len(grid) == 1:
            return float(grid[0])
        check_count("folds", folds, least=2)
        trials = [
            (value, number, split)
            for value in grid
            for number, split in enumerate(splits(rows, folds, self._seed)[:used])
        ]
        losses = yield from together(self._trial({name: value}, log, *split) for value, _, split in trials)
        self.validation_ = pd.DataFrame(
            [(value, number, loss) for (value, number, _), loss in zip(trials, losses, strict=True)],
            columns=[name, "fold", "loss"],
        )
        means = self.validation_.groupby(name)["loss"].mean()
        if np.isinf(means).all():
            raise DivergenceError(f"The loss diverged at every {name}. Lower learning_rate, or scale the features.")
        return float(means.idxmin())

    def _trial(self, setting: dict[str, float], log: Log, train: np.ndarray, held: np.ndarray) -> Plan[float]:
        model = clone(self).set_params(random_state=self._seed, **setting)
        try:
            yield from model._fit_plan(log, train)
        except DivergenceError:
            return np.inf
        return model._validation_loss(log, held)


class NeuralOutcomeModel(OutcomeModel, NeuralLearner):
    def _train_outcomes(
        self, log: Log, rows: np.ndarray, loss: Loss, extra: dict[str, np.ndarray] | None = None, **more: Any
    ) -> Plan[None]:
        later_classes = np.arange(1, len(log.classes))
        columns = {
            "action": log.action_index.reshape(-1, 1, 1).astype(np.int64),
            "outcome": (log.class_index[:, None] == later_classes)[..., None].astype(np.float32),
            "weight": np.ones((len(log), 1, 1), dtype=np.float32),
        }
        outputs = len(log.actions) * len(later_classes)
        yield from self._train(log, rows, loss, columns | (extra or {}), outputs, **more)

    def _train_factual(
        self, log: Log, rows: np.ndarray, extra: dict[str, np.ndarray] | None = None, **more: Any
    ) -> Plan[None]:
        yield from self._train_outcomes(log, rows, FactualLoss(len(log.actions)), extra, **more)

    def _proba(self, features: Matrix) -> np.ndarray:
        logits = self._network.logits(features).reshape(-1, len(self.classes_) - 1, len(self.actions_))
        return softmax(np.pad(logits, [(0, 0), (1, 0), (0, 0)]), axis=1).swapaxes(1, 2)

    def staged_predict_proba(self, context: Any) -> Iterator[tuple[int, np.ndarray]]:
        """Yield (epoch, probabilities) for each epoch in ``Training.checkpoints`` that was reached."""
        features, earlier = self._encode(context), copy.copy(self)
        for epoch, earlier._network in self._checkpoints.items():
            yield epoch, uncertain(earlier._proba(features))
