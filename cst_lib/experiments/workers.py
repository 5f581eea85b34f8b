"""Run tasks here, in local processes or on a Dask cluster, and yield each as it finishes."""

import logging
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

import joblib
import torch
from joblib.externals.loky import get_reusable_executor

from cst_lib.engine.stacking import wide_budget
from cst_lib.engine.training import resolve_device
from cst_lib.experiments.inputs import Files, noting
from cst_lib.experiments.provenance import hardware, peak_megabytes
from cst_lib.experiments.task import Row, Task
from cst_lib.learners.plans import Plan, as_finished
from cst_lib.progress import without_progress

CONNECT_SECONDS = 15
POLL_SECONDS = 0.2


class Finished(NamedTuple):
    number: int  # the task's position
    rows: list[Row]
    cost: dict[str, Any]
    hardware: dict[str, Any]
    warnings: list[tuple[str, type[Warning]]]
    files: Files


def place_of(task: Task, device: str | None) -> str:
    return str(resolve_device(device or task.devices[0])) if task.devices else "cpu"


@contextmanager
def _naming(task: Task) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        error.add_note(f"In {task.name}, with seeds {list(task.seeds)}.")
        raise


def _measured(
    work: Callable[[], dict[int, list[Row]]], places: Mapping[int, str], files: Files | None
) -> list[Finished]:
    """Tasks that finish together share their time equally. What they read is noted in `files`, if given."""
    wall, cpu = time.perf_counter(), time.process_time()
    with (
        warnings.catch_warnings(record=True) as caught,
        without_progress(),
        nullcontext() if files is None else noting(files),
    ):
        found = work()
    cost = {
        "seconds": round((time.perf_counter() - wall) / max(len(found), 1), 2),
        "cpu_seconds": round((time.process_time() - cpu) / max(len(found), 1), 2),
        "peak_megabytes": peak_megabytes(),
    }
    heard = [(str(w.message), w.category) for w in caught]
    read = dict(files or {})
    return [
        Finished(n, rows, cost | {"device": places[n]}, hardware(places[n]), heard, read) for n, rows in found.items()
    ]


def measure(number: int, task: Task, device: str | None) -> Finished:
    with _naming(task):
        places = {number: place_of(task, device)}
        return _measured(lambda: {number: task.work(task.seeds, device)}, places, {} if task.own else None)[0]


def locally(tasks: Sequence[Task], device: str | None, jobs: int, share_gpu: bool = False) -> Iterator[Finished]:
    """First the work for the cores, and then that for the GPU, whose networks share stacks from task to task."""
    places = {number: place_of(task, device) for number, task in enumerate(tasks)}
    budgets = {n: budget for n in places if tasks[n].devices and (budget := wide_budget(torch.device(places[n])))}
    stacked = [n for n in budgets if tasks[n].plan and not tasks[n].timed]
    in_turn = [] if share_gpu else [n for n in budgets if n not in stacked]
    spread = sorted(set(places) - {*stacked, *in_turn})
    if (jobs := min(jobs, len(spread))) > 1:  # an earlier call's workers still hold the modules that they imported
        get_reusable_executor().shutdown()
    pool = joblib.Parallel(n_jobs=jobs or 1, return_as="generator_unordered", batch_size=1, pre_dispatch="all")
    yield from pool(joblib.delayed(measure)(number, tasks[number], device) for number in spread)
    yield from (measure(number, tasks[number], device) for number in in_turn)
    stacked.sort(key=lambda number: tasks[number].method)  # so that those which start together are alike
    rounds = as_finished({n: _named_plan(tasks[n], device) for n in stacked}, min(budgets.values(), default=0))
    files: Files | None = {} if any(tasks[n].own for n in stacked) else None  # a plan may span several rounds
    while finished := _measured(lambda: next(rounds, {}), places, files):
        yield from finished


def _named_plan(task: Any, device: str | None) -> Plan[list[Row]]:
    with _naming(task):
        return (yield from task.plan(task.seeds, device))


def connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError as error:
        raise ValueError("--scheduler needs Dask: install this package with its `cluster` extra.") from error
    try:
        return Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except OSError as error:
        raise ValueError(f"No Dask scheduler answers at {address}.") from error


def on_cluster(tasks: Sequence[Task], device: str | None, address: str, one_at_a_time: bool) -> Iterator[Finished]:
    """Dask reruns the task of a worker that dies. Only this process writes results."""
    client, future = connect(address), None
    from distributed import CancelledError, as_completed

    with client:
        try:
            futures = (client.submit(_on_worker, number, task, device, pure=False) for number, task in enumerate(tasks))
            for batch in ([one] for one in futures) if one_at_a_time else [list(futures)]:
                for future in _watched(as_completed(batch, loop=client.loop), client, address):
                    yield future.result()
        except Exception as error:
            cut_off = client.status != "running" or isinstance(error, OSError | CancelledError)
            if not cut_off or (future is not None and future.status == "error"):  # the task's own error
                raise
            _close_quietly(client)
            raise ValueError(
                f"The Dask scheduler at {address} was lost. Finished rows are kept: to resume, "
                "start it again and repeat the command, without --force."
            ) from error


def _on_worker(number: int, task: Task, device: str | None) -> Finished:
    """A worker's own hardware picks its device. Workers may differ, so each task's record names its own."""
    done = measure(number, task, str(resolve_device(device)))
    return done._replace(cost={"hardware": done.hardware} | done.cost)


def _watched(finishing: Any, client: Any, address: str) -> Iterator[Any]:
    """Having no workers is no error, since a queue or an adaptive cluster may yet start some."""
    had_workers = True
    while not finishing.is_empty():
        if finishing.has_ready():
            yield next(finishing)
            continue
        has_workers = bool(client.nthreads())  # which also notices a scheduler that has shut down
        if had_workers and not has_workers:
            command = f"dask worker {address} --nthreads 1 --nworkers -1"
            print(f"\nThe Dask scheduler has no workers. Waiting for some: `{command}`", file=sys.stderr)
        had_workers = has_workers
        time.sleep(POLL_SECONDS)


def _close_quietly(client: Any) -> None:
    """A client that is closed while it tries to reconnect logs a traceback."""
    logger = logging.getLogger("distributed.client")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        client.close()
    finally:
        logger.disabled = was_disabled
