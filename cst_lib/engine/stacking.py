"""Which jobs can share a stack, and how many of them should."""

import math
import os
from collections.abc import Hashable, Sequence
from itertools import pairwise

import torch
from scipy import sparse

from cst_lib.engine.job import Job

CACHE_BYTES = 3 * 2**20  # for each CPU thread: a larger stack waits on memory
SMALLEST_CPU_STACK = 5  # and a smaller one waits on Python
CPU_BYTES = 2**29
CARD_SHARE = 0.25  # the host holds about as much again, and may have less memory than the card


def wide_budget(device: torch.device) -> float | None:
    """The bytes to fill on a device where a wider stack is a faster one. CST_DEVICE_GB makes any device such a one."""
    if given := os.environ.get("CST_DEVICE_GB"):
        if not given.replace(".", "", 1).isdecimal() or not float(given):
            raise ValueError(f"CST_DEVICE_GB must be a positive number, such as 16, not {given!r}.")
        return CARD_SHARE * float(given) * 2**30
    return None if device.type == "cpu" else CARD_SHARE * torch.cuda.get_device_properties(device).total_memory


def kind(job: Job) -> Hashable:
    shape = (job.widths(), job.steps(), sparse.issparse(job.features), len(job.split[1]) > 0)
    return job.loss.kind(), job.watch_outcomes, job.training, shape


def parameters(job: Job) -> int:
    return sum(inputs * outputs for inputs, outputs in pairwise(job.widths()))


def _step_bytes(job: Job) -> int:
    return 4 * (2 * parameters(job) + 2 * job.training.batch_size * sum(job.widths()[1:]))


def bytes_needed(jobs: Sequence[Job]) -> int:
    """An estimate, which cannot see inside a user's network or loss."""
    total = 4 * sum({id(job.features): job.features.size for job in jobs}.values())
    for job in jobs:
        row_numbers = job.loss.draws + sum(values[0].size for values in job.loss.columns.values()) + 8
        total += 4 * _step_bytes(job) + 12 * row_numbers * job.features.shape[0]
    return total


def stacks(jobs: Sequence[Job], device: torch.device) -> list[Sequence[Job]]:
    """Cut jobs of one kind into equal stacks."""
    budget = wide_budget(device)
    cached = max(SMALLEST_CPU_STACK, CACHE_BYTES * torch.get_num_threads() // _step_bytes(jobs[0]))
    least = max(bytes_needed(jobs) / (budget or CPU_BYTES), 1 if budget else len(jobs) / cached)
    count = min(math.ceil(least), len(jobs))
    return [jobs[start:stop] for start, stop in pairwise(len(jobs) * k // count for k in range(count + 1))]
