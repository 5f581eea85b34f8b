"""Run an experiment's missing tasks, and store each one's rows as it finishes."""

import sys
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

import joblib
from filelock import FileLock, Timeout
from tqdm import tqdm

from cst_lib.checks import check_choice, check_count
from cst_lib.datasets.downloads import MissingDataError
from cst_lib.datasets.multilabel import ensure_files
from cst_lib.engine.training import resolve_device
from cst_lib.experiments import provenance, workers
from cst_lib.experiments.store import Store
from cst_lib.experiments.task import PROFILES, Experiment, Task

UNPUBLISHED = "rcv1-subset"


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
    check_choice("profile", profile, PROFILES)
    if jobs is not None:
        check_count("jobs", jobs)
    for dataset in datasets or ():
        check_choice(f"A data set of {experiment.name}", dataset, experiment.datasets + experiment.on_request)
    # A cluster's workers may have a GPU that this machine lacks.
    device = device if scheduler and device else str(resolve_device(device))
    if profile == "quick" and Store(folder, experiment.name).record["profile"] == "paper":
        folder = folder / "quick"
        _say(f"{experiment.name}: paper-profile rows are here, so the quick ones go to {folder}.")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / f"{experiment.name}.lock").acquire(timeout=0)
    except Timeout as error:
        raise ValueError(f"Another run is writing {experiment.name} to {folder}.") from error
    with lock:
        store = Store(folder, experiment.name)
        finished = set() if force else store.finished()
        tasks = experiment.plan(profile, dict.fromkeys(datasets) if datasets else None)
        waiting = [task for task in tasks if task.fingerprint(device) not in finished]
        if not waiting:
            _say(f"{experiment.name}: every row is already in {store.csv}. Use --force to compute them again.")
        if not scheduler:  # a cluster's workers find the data for themselves
            waiting = _with_data(waiting, named=bool(datasets))
        if waiting:
            _retire_outdated(store, experiment, profile)
            if experiment.timed or jobs is None:
                jobs = 1 if experiment.timed or device != "cpu" else min(joblib.cpu_count(), len(waiting))
            _compute(store, waiting, device, jobs, scheduler, experiment.timed, progress)
        return store


def _say(message: str) -> None:
    print(message, file=sys.stderr)


def _with_data(tasks: list[Task], named: bool) -> list[Task]:
    for dataset in dict.fromkeys(task.dataset for task in tasks):
        try:
            ensure_files(dataset)
        except MissingDataError as error:
            if named or dataset != UNPUBLISHED:
                raise
            _say(f"Skipping {dataset}. {error}")
            tasks = [task for task in tasks if task.dataset != dataset]
    return tasks


def _retire_outdated(store: Store, experiment: Experiment, profile: str) -> None:
    planned = experiment.plan(profile, experiment.datasets + experiment.on_request)
    retired = store.retire({task.fingerprint(device) for task in planned for device in ("cpu", "cuda")})
    store.record["profile"] = profile
    if retired:
        store.save()
        _say(f"{retired} rows made under other settings moved to {store.csv.with_suffix('.stale.csv')}.")


def _compute(
    store: Store,
    tasks: list[Task],
    device: str,
    jobs: int,
    scheduler: str | None,
    timed: bool,
    progress: bool,
) -> None:
    started, name = time.perf_counter(), datetime.now(UTC).isoformat(timespec="milliseconds")
    about = {"commit": provenance.commit(), "versions": provenance.versions(), "device": device}
    about_workers = {"jobs": None if scheduler else jobs}
    stream = workers.on_cluster(tasks, device, scheduler, timed) if scheduler else workers.locally(tasks, device, jobs)
    for done in tqdm(stream, store.record["experiment"], len(tasks), unit="task", disable=not progress):
        store.record["runs"][name] = {
            **about,
            **about_workers,
            "hardware": done.hardware,
            "wall_seconds": round(time.perf_counter() - started, 1),
            "runner_peak_megabytes": provenance.peak_megabytes(),
        }
        details = {"name": done.task.name, "settings": done.task.settings, "run": name, **done.cost}
        store.add(done.task.fingerprint(device), done.rows, details)
