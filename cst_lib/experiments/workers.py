"""Run tasks here, in local processes or on a Dask cluster, and yield each as it finishes."""

import time
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import joblib
from joblib.externals.loky import get_reusable_executor

from cst_lib.engine.training import resolve_device
from cst_lib.experiments.provenance import hardware, peak_megabytes
from cst_lib.experiments.task import Row, Task
from cst_lib.progress import without_progress

CONNECT_SECONDS = 15


class Finished(NamedTuple):
    number: int  # the task's position
    rows: list[Row]
    cost: dict[str, Any]
    hardware: dict[str, Any]
    warnings: list[tuple[str, type[Warning]]]


def measure(number: int, task: Task, device: str | None) -> Finished:
    wall, cpu = time.perf_counter(), time.process_time()
    with warnings.catch_warnings(record=True) as caught, without_progress():
        try:
            rows = task.work(task.seeds, device)
        except Exception as error:
            error.add_note(f"In {task.name}, with seeds {list(task.seeds)}.")
            raise
    cost = {
        "seconds": round(time.perf_counter() - wall, 2),
        "cpu_seconds": round(time.process_time() - cpu, 2),
        "peak_megabytes": peak_megabytes(),
    }
    return Finished(
        number, rows, cost, hardware(str(resolve_device(device))), [(str(w.message), w.category) for w in caught]
    )


def locally(tasks: Sequence[Task], device: str | None, jobs: int) -> Iterator[Finished]:
    if jobs > 1:  # workers left from an earlier call would still hold the modules that they imported then
        get_reusable_executor().shutdown()
    pool = joblib.Parallel(n_jobs=jobs, return_as="generator_unordered", batch_size=1, pre_dispatch="all")
    return pool(joblib.delayed(measure)(number, task, device) for number, task in enumerate(tasks))


def on_cluster(tasks: Sequence[Task], device: str | None, address: str, one_at_a_time: bool) -> Iterator[Finished]:
    """Dask reruns the task of a worker that dies. Only this process writes results."""
    try:
        from distributed import Client, as_completed
    except ImportError as error:
        raise ValueError("--scheduler needs Dask: install this package with its `cluster` extra.") from error
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except OSError as error:
        raise ValueError(f"No Dask scheduler answers at {address}.") from error
    with client:
        futures = (client.submit(measure, number, task, device, pure=False) for number, task in enumerate(tasks))
        for future in futures if one_at_a_time else as_completed(list(futures), loop=client.loop):
            yield future.result()
