"""An experiment is a list of tasks. A task is a call that returns rows, and is what a run stores and resumes."""

import hashlib
import inspect
import json
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

from sklearn.base import BaseEstimator, clone

from cst_lib.engine.training import Training

PROFILES = ("paper", "quick")


class Row(NamedTuple):
    dataset: str
    method: str
    seed: int
    metric: str
    value: float
    step: float | None = None  # the position on a curve: an epoch, a log size, a level of overlap


def rows_of(dataset: str, method: str, seed: int, scores: dict[str, float], step: float | None = None) -> list[Row]:
    return [Row(dataset, method, seed, metric, float(value), step) for metric, value in scores.items()]


class Task:
    """`function(dataset, device=..., **arguments)`. The arguments must hold every setting that matters."""

    def __init__(self, dataset: str, label: str, function: Callable[..., list[Row]], **arguments: Any) -> None:
        self.dataset, self.function, self.arguments = dataset, function, arguments
        self.name = f"{dataset}: {label}"
        self.settings = json.dumps({"function": function.__name__, **arguments}, default=_describe, sort_keys=True)

    def fingerprint(self, device: str) -> str:
        """Rows are reused only under the same fingerprint."""
        text = f"{self.dataset} {self.settings} {device.partition(':')[0]}"
        return "t" + hashlib.sha256(text.encode()).hexdigest()[:9]

    def __call__(self, device: str) -> list[Row]:
        return self.function(self.dataset, device=device, **self.arguments)


@dataclass(frozen=True)
class Experiment:
    name: str
    tasks: Callable[[str, str], Iterable[Task]]  # of a data set and a profile
    datasets: tuple[str, ...]
    on_request: tuple[str, ...] = ()  # run only when named, since they need a large download
    timed: bool = False  # its tasks must have the machine to themselves

    def plan(self, profile: str, datasets: Iterable[str] | None = None) -> list[Task]:
        return [
            task for name in (self.datasets if datasets is None else datasets) for task in self.tasks(name, profile)
        ]


def _describe(value: Any) -> Any:
    if isinstance(value, Training):
        return " ".join(f"{name}={setting}" for name, setting in asdict(value).items() if name != "device")
    if isinstance(value, BaseEstimator):
        # Only what differs from the defaults, so that a new keyword does not outdate stored rows.
        defaults = inspect.signature(type(value)).parameters
        changed = {k: v for k, v in value.get_params(deep=False).items() if repr(v) != repr(defaults[k].default)}
        return {"class": type(value).__name__, **changed}
    raise TypeError(f"A task cannot record a {type(value).__name__} among its settings.")


def prepared(model: Any, seed: int, device: str) -> Any:
    """A fresh copy of a learner, with the seed and the device set all the way down."""
    model = clone(model).set_params(random_state=seed)
    parameters = model.get_params(deep=False)
    if "training" in parameters:
        model.training = replace(model.training or Training(), device=device)
    if "device" in parameters:
        model.device = device
    if isinstance(parameters.get("teacher"), BaseEstimator):
        model.teacher = prepared(model.teacher, seed, device)
    return model
