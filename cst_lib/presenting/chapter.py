"""A chapter's set-up: its parameters, the caches of its experiments, and the papers' own numbers."""

import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cst_lib.checks import check_choice, listing
from cst_lib.datasets.downloads import MissingDataError
from cst_lib.experiments.catalogue import EXPERIMENTS, ON_REQUEST, PLANS, PROFILES, default_parameters
from cst_lib.experiments.runner import UNPUBLISHED, Cache, run, with_data
from cst_lib.experiments.store import Store, as_frame
from cst_lib.experiments.task import Task
from cst_lib.plotting import use_style
from cst_lib.sources import ROOT, STORED_RESULTS

HOW_IT_RUNS = ("recompute", "device", "out", "jobs")  # these parameters leave the experiment as it is
NOTICE = (
    "> **This run differs from the stored one:** {}. The tables and figures show this run, and leave out the "
    "papers' numbers. The prose describes the stored run."
)


@cache
def _scratch() -> tempfile.TemporaryDirectory:
    """It lasts as long as the kernel, so that running a cell again computes nothing twice."""
    return tempfile.TemporaryDirectory(prefix="cst-")


class Chapter:
    """Reads the parameters from a chapter's global `names`. In the quick profile, `quick` replaces their defaults."""

    def __init__(
        self, name: str, names: dict[str, Any], quick: Mapping[str, Any] = {}, on_request: Sequence[str] = ()
    ) -> None:
        defaults, self.plans = default_parameters(name), names.get(PLANS)
        self.changes = {key: names[key] for key in defaults if key not in HOW_IT_RUNS and names[key] != defaults[key]}
        self.profile, self.methods = names.get("profile", "paper"), names.get("methods")
        self.device, self.jobs = names.get("device"), names.get("jobs")
        check_choice("profile", self.profile, PROFILES)
        check_choice("recompute", names.get("recompute", False), [True, False])
        if self.profile == "quick":
            names.update({key: value for key, value in quick.items() if key not in self.changes})
        if self.plans is not None and on_request:
            names["datasets"] = [*names["datasets"], *on_request]
        self.stored = None if names.get("recompute") or self.profile == "quick" else STORED_RESULTS
        self.folder = Path(names.get("out") or _scratch().name)
        self.checks = bool(names.get("out"))  # without them, running a cell again is quick
        if self.folder.resolve() == STORED_RESULTS.resolve():
            raise ValueError("Only `cst run` writes to the book's stored results. Choose another folder as `out`.")
        self.reasons: list[str] = []
        self._notice = None
        if self.plans is None:
            use_style()
            if "IPython" in sys.modules and sys.modules["IPython"].get_ipython():
                self._notice = sys.modules["IPython"].display.display({}, raw=True, display_id=True)
            if self.changes:
                self.differs(", ".join(f"`{key}={value!r}`" for key, value in self.changes.items()))

    @property
    def unchanged(self) -> bool:
        """Whether every experiment so far is the one that the prose describes."""
        return not self.reasons

    def differs(self, reason: str) -> None:
        """Say so at the top of the chapter."""
        self.reasons = list(dict.fromkeys([*self.reasons, reason]))
        text = NOTICE.format("; ".join(self.reasons))
        if self._notice:
            self._notice.update({"text/markdown": text, "text/plain": text}, raw=True)
        else:
            print(text)

    def cache(self, experiment: str, timed: bool = False) -> Cache:
        """For `compare`'s store. The tasks of a `timed` experiment run one at a time."""
        return _ChapterCache(experiment, self.folder, self.stored, self.checks, self, timed)

    def only(self, models: Mapping[str, Any], always: Mapping[str, Any] = {}) -> dict[str, Any]:
        """The models that the parameter `methods` names, and then `always`."""
        chosen = (
            list(models) if self.methods is None else [self.methods] if isinstance(self.methods, str) else self.methods
        )
        for name in chosen:
            check_choice("Each of methods", name, [*models, *always])
        return {name: model for name, model in models.items() if name in chosen} | dict(always)

    def load(self, experiment: str, datasets: Sequence[str] | None = None, methods: Sequence[str] = ()) -> pd.DataFrame:
        """Part of another chapter's experiment, with this chapter's changes to the seeds and rows."""
        changes = {key: value for key, value in self.changes.items() if key in ("seeds", "rows")}
        tasks = [
            task
            for task in EXPERIMENTS[experiment].plan(self.profile, changes)
            if (task.dataset not in ON_REQUEST if datasets is None else task.dataset in datasets)
            and (not methods or task.method in methods)
        ]
        return self.cache(experiment).rows(tasks, self.device, self.jobs)

    def record(self, experiment: str) -> dict[str, Any]:
        """How the rows of an unchanged experiment were made."""
        return Store(self.stored or self.folder, experiment).record

    def minutes(self, *experiments: str) -> float:
        """What they cost, in minutes of one core."""
        tasks = [task for experiment in experiments for task in self.record(experiment)["tasks"].values()]
        return sum(task["cpu_seconds"] or task["seconds"] for task in tasks) / 60

    def published(self, name: str) -> pd.DataFrame | None:
        """A paper's own numbers, if they are comparable with this run's."""
        return published(name) if self.unchanged else None


@dataclass
class _ChapterCache(Cache):
    chapter: Any = None
    timed: bool = False

    def rows(self, tasks: Sequence[Task], device: str | None = None, jobs: int | None = 1) -> pd.DataFrame:
        tasks = [replace(task, timed=True) for task in tasks] if self.timed else tasks
        if self.chapter.plans is not None:
            self.chapter.plans.setdefault(self.name, []).extend(tasks)
            return as_frame([])
        if not self.chapter.changes:  # the page itself may have been edited
            known = Store(self.stored, self.name).finished() if self.stored else None
            if known is not None and (new := [task.method for task in tasks if list(task.parts(known))]):
                self.chapter.differs(f"no stored rows fit {listing(dict.fromkeys(new))}")
        return super().rows(tasks, device, jobs)

    def possible(self, waiting: list[Task]) -> list[Task]:
        wanted = [task.dataset for task in waiting]
        kept = with_data(waiting, optional=[UNPUBLISHED] if self.chapter.unchanged else wanted)
        for dataset in sorted(set(wanted) - {task.dataset for task in kept}):
            self.chapter.differs(f"the files of `{dataset}` are missing, so it is left out")
        return kept


def log_spaced(epochs: int) -> tuple[int, ...]:
    """The epochs at which the loss curves have a point."""
    return tuple(np.unique(np.geomspace(1, epochs, 24).round().astype(int)).tolist())


def published(name: str) -> pd.DataFrame:
    """A paper's own numbers: "cst" or "poem"."""
    return pd.read_csv(ROOT / "book" / "published" / f"{name}.csv")


class Sweeps:
    """How the chapters of version 0.1 get their rows: the stored ones, or with `recompute` new ones, made in `out`."""

    def __init__(self, profile: str, recompute: bool, device: str | None, out: str | None) -> None:
        check_choice("profile", profile, PROFILES)
        check_choice("recompute", recompute, [True, False])
        self.profile, self.device, self.recompute = profile, device, recompute or profile != "paper"
        self.folder = Path(out or tempfile.mkdtemp(prefix="cst-")) if self.recompute else STORED_RESULTS
        self.records: dict[str, dict[str, Any]] = {}

    def load(self, name: str, datasets: Sequence[str] | None = None, optional: bool = False) -> pd.DataFrame:
        """With `optional`, missing data files give no rows in place of an error."""
        store = Store(self.folder, name)
        try:
            if self.recompute:
                store = run(EXPERIMENTS[name], self.folder, profile=self.profile, device=self.device, datasets=datasets)
            elif store.rows.empty:
                raise ValueError(f"{name} has no stored rows. Run `cst run {name}`, or set recompute.")
            print(f"{name}: {'recomputed in' if self.recompute else 'stored rows of'} the {self.profile} profile")
        except MissingDataError as error:
            if not optional:
                raise
            print(f"Left out: {error}")
        self.records[name] = store.record
        rows = store.rows.drop(columns="task")
        return rows[rows["dataset"].isin(datasets)] if datasets else rows
