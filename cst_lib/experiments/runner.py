"""Compute the rows that a folder lacks, and store each task's as it finishes.

Rows are reused if their settings, data and libraries are the same. Those of a user's own code also need the files
that it read to be the same, and one seed to give its rows again. The book's results need only their settings.
"""

import json
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd
from filelock import FileLock, Timeout
from tqdm import tqdm

from cst_lib.checks import check_choice, check_count
from cst_lib.datasets.downloads import MissingDataError
from cst_lib.datasets.multilabel import ensure_files
from cst_lib.engine.training import resolve_device
from cst_lib.experiments import inputs, provenance, workers
from cst_lib.experiments.catalogue import ON_REQUEST, PROFILES, Experiment
from cst_lib.experiments.store import ORDER, Store, as_frame
from cst_lib.experiments.task import Task, digest
from cst_lib.sources import STORED_RESULTS

UNPUBLISHED = "rcv1-subset"
SETTINGS_CHARACTERS = 2000  # of a task's settings are kept for people to read; its key covers them all
AGREEMENT = 1e-9  # relative. Training magnifies rounding until it looks like a real change, so none is allowed for
Heard = tuple[str, type[Warning]]


@dataclass
class Cache:
    """Where one call of `compare` finds and keeps its rows. Those of other settings stay, and are never returned."""

    name: str
    folder: Path
    stored: Path | None = None  # the book's results, which come first, and are never written or checked
    checks: bool = True  # whether the data are made again, and a seed of the user's own code

    def rows(self, tasks: Sequence[Task], device: str | None = None, jobs: int | None = 1) -> pd.DataFrame:
        wanted = dict.fromkeys(units(tasks))
        found = Store(self.stored, self.name).by_unit(wanted) if self.stored else {}
        tasks = [replace(task, seeds=tuple(u[1] for u in units([task]) if u not in found)) for task in tasks]
        tasks = tasks if self.checks else [replace(task, data=str) for task in tasks]
        store = Store(self.folder, self.name)
        if due := self.checks * _review(store, tasks) + self.possible(_missing(store, tasks)):
            with _locked(self.folder, self.name) as store:
                checks = self.checks * _review(store, tasks)  # again, since another run may have written
                for message, category in _complete(store, tasks, checks, due, device, jobs):
                    warnings.warn(message, category, stacklevel=3)
        found |= store.by_unit(set(units(tasks)))
        return as_frame([row for unit in wanted for row in found.get(unit, ())])

    def possible(self, waiting: list[Task]) -> list[Task]:
        return waiting


def units(tasks: Sequence[Task]) -> list[tuple[str, int]]:
    return [(key, seed) for task in tasks for key in [task.key] for seed in task.seeds]


def run(
    experiment: Experiment,
    folder: Path,
    *,
    profile: str = "paper",
    device: str | None = None,
    datasets: Sequence[str] | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    force: bool = False,
    progress: bool = True,
) -> Store:
    """Make `folder` hold the experiment as its chapter defines it, and nothing else."""
    check_choice("profile", profile, PROFILES)
    if jobs is not None:
        check_count("jobs", jobs)
    planned = experiment.plan(profile)
    for dataset in datasets or ():
        check_choice(f"A data set of {experiment.name}", dataset, list(dict.fromkeys(t.dataset for t in planned)))
    tasks = [task for task in planned if (task.dataset in datasets if datasets else task.dataset not in ON_REQUEST)]
    # A cluster's workers may have a GPU that this machine lacks.
    device = device if scheduler else str(resolve_device(device))
    if profile == "quick" and Store(folder, experiment.name).record["profile"] == "paper":
        folder = folder / "quick"
        say(f"{experiment.name}: paper-profile rows are here, so the quick ones go to {folder}.")
    with _locked(folder, experiment.name) as store:
        store.outdated = set(units(tasks) if force else ())
        if folder.resolve() == STORED_RESULTS.resolve():  # the tests retrain a sample of these
            tasks, checks = [replace(task, own=False, data=str) for task in tasks], []
        else:
            checks = _review(store, tasks)
        waiting = _missing(store, tasks)
        complete = not waiting
        if not scheduler:  # a cluster's workers find the data for themselves
            waiting = with_data(waiting, optional=() if datasets else (UNPUBLISHED,))
        elif waiting:  # no row is moved aside for a run that cannot start
            workers.connect(scheduler).close()
        if waiting:  # what is to be replaced leaves first, so that an interrupted run never mixes old rows with new
            store.retire(keep=set(units(planned)) - set(units(waiting)))
            store.record["profile"] = profile
        _complete(store, tasks, checks, checks + waiting, device, jobs, scheduler, progress)
        if complete and not store.retired:
            say(f"{experiment.name}: every row is already in {store.csv}. Use --force to compute them again.")
        return store


def say(message: str) -> None:
    print(message, file=sys.stderr)


def _missing(store: Store, tasks: Sequence[Task]) -> list[Task]:
    finished = store.finished()
    return [part for task in tasks for part in task.parts(finished)]


def _stamper() -> Callable[[Task, int], str]:
    """Gives a digest of the libraries and of a seed's data."""
    libraries = f"{provenance.code()} {provenance.versions()}"
    return lambda task, seed: digest(libraries + task.data(seed))[:12]


def _review(store: Store, tasks: Sequence[Task]) -> list[Task]:
    """Mark the rows whose inputs have changed as outdated, and return the seeds that must vouch for the rest."""
    made, stamp, content, checks = store.made(), _stamper(), cache(inputs.content), []
    for task in tasks:
        records, witnesses = made.get(key := task.key, {}), {}
        # Code may read a file once and use it for every seed, so a change outdates them all.
        if any(content(path) != was for record in records.values() for path, was in record.get("files", {}).items()):
            store.outdated |= {(key, seed) for seed in records}
        for seed in sorted(records.keys() & task.seeds, reverse=True):
            if records[seed].get("stamps", {}).get(str(seed)) != stamp(task, seed):
                store.outdated.add((key, seed))
            elif task.own and (key, seed) not in store.outdated:
                witnesses[records[seed].get("batch")] = seed
        checks += [replace(task, seeds=(seed,)) for seed in witnesses.values()]
    return checks


def _complete(store: Store, tasks: Sequence[Task], checks: list[Task], due: list[Task], *how: Any) -> list[Heard]:
    """Run the checks, and then what is missing on the data sets of `due`. Return the distinct warnings."""
    heard, datasets = _compute(store, checks, *how) if checks else [], {task.dataset for task in due}
    if waiting := [part for part in _missing(store, tasks) if part.dataset in datasets]:
        heard += _compute(store, waiting, *how)
    if store.retired:
        say(f"{store.retired} rows that were outdated or replaced moved to {store.stale}.")
    return list(dict.fromkeys(heard))


def _agree(*rows: list[Any]) -> bool:
    old, new = (as_frame(some).set_index(ORDER)["value"].sort_index() for some in rows)
    return old.index.equals(new.index) and np.allclose(old, new, AGREEMENT, 0, equal_nan=True)


def with_data(tasks: list[Task], optional: Sequence[str]) -> list[Task]:
    """The tasks whose files can be had. Missing files are an error, unless their data set is optional."""
    for dataset in dict.fromkeys(task.dataset for task in tasks):
        try:
            ensure_files(dataset)
        except MissingDataError as error:
            if dataset not in optional:
                raise
            say(f"Skipping {dataset}. {error}")
            tasks = [task for task in tasks if task.dataset != dataset]
    return tasks


@contextmanager
def _locked(folder: Path, name: str) -> Iterator[Store]:
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / f"{name}.lock").acquire(timeout=0)
    except Timeout as error:
        raise ValueError(f"Another run is writing {name} to {folder}.") from error
    with lock:
        yield Store(folder, name)


def _compute(
    store: Store,
    tasks: list[Task],
    device: str | None,
    jobs: int | None,
    scheduler: str | None = None,
    progress: bool = True,
) -> list[Heard]:
    """A task whose rows are here already is a check of them."""
    if jobs is not None:
        check_count("jobs", jobs)
    place, timed = device if scheduler else str(resolve_device(device)), any(task.timed for task in tasks)
    processes = 1 if timed else min(jobs or joblib.cpu_count(), len(tasks))
    started, name = time.perf_counter(), datetime.now(UTC).isoformat(timespec="milliseconds")
    about: dict[str, Any] = provenance.of_code() | {"device": place, "jobs": None if scheduler else processes}
    stamp = _stamper()  # before the work, during which the data may be edited
    stamps = [{str(seed): stamp(task, seed) for seed in task.seeds} for task in tasks]
    if scheduler:
        stream = workers.on_cluster(tasks, device, scheduler, timed)
    else:
        stream = workers.locally(tasks, device, processes, share_gpu=jobs is not None)
    heard: list[Heard] = []
    with tqdm(desc=store.record["experiment"], total=len(units(tasks)), unit="fit", disable=not progress) as bar:
        for done in stream:
            task, key = tasks[done.number], tasks[done.number].key
            heard += done.warnings
            bar.update(len(task.seeds))
            if task.own and (old := store.by_unit(units([task])).get((key, task.seeds[0]))):
                records = store.made()[key]
                if _agree(old, done.rows):
                    store.batches[key] = records[task.seeds[0]].get("batch", name)
                    continue
                store.outdated |= {(key, seed) for seed in records}
                store.batches[key] = name
            if not about.get("hardware", {}).get("gpu"):  # a task on the cores does not look for one
                about["hardware"] = done.hardware
            store.record["runs"][name] = about | {
                "wall_seconds": round(time.perf_counter() - started, 1),
                "runner_peak_megabytes": provenance.peak_megabytes(),
            }
            settings = json.dumps(task.settings)[:SETTINGS_CHARACTERS]
            details = {"settings": settings, "run": name, **done.cost, "stamps": stamps[done.number]}
            if task.own:  # one seed vouches only for those that were made with it, or after it was checked
                details |= {"files": done.files, "batch": store.batches.setdefault(key, name)}
            store.add(task, done.rows, details)
    return heard
