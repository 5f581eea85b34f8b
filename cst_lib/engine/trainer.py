"""The one trainer. It sorts jobs into stacks and trains each stack in lockstep, with nothing shared."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from cst_lib.engine.batches import Feeder
from cst_lib.engine.job import Job, Trained, stream
from cst_lib.engine.network import Network, Stack
from cst_lib.engine.training import resolve_device

CACHE_BYTES = 3 * 2**20  # for each CPU thread: a larger stack waits on memory
SMALLEST_CPU_STACK = 5  # and a smaller one waits on Python
PARAMETERS_FOR_A_THREAD = 100_000  # with less work, another thread costs more than it saves
MEMORY_BYTES = {"cpu": 2**29, "cuda": 2**31}
HELD_OUT_ROWS = 512
DIVERGED_LOSS = 1e3  # far above any sane loss here; weights can explode without ever reaching infinity
ADAM_DECAY, ADAM_EPSILON = 0.999, 1e-8


def train(jobs: Sequence[Job]) -> list[Trained]:
    groups: dict[Hashable, list[Job]] = defaultdict(list)
    for job in jobs:
        shape = (job.widths(), job.steps(), sparse.issparse(job.features), job.held_out_count() > 0)
        groups[job.loss, job.training, shape].append(job)
    done: dict[Job, Trained] = {}
    for group in groups.values():
        device = resolve_device(group[0].training.device)
        stacks = -(-len(group) // stack_size(group[0], device))
        for start, stop in pairwise(len(group) * k // stacks for k in range(stacks + 1)):
            with torch.inference_mode(), _cpu_settings(_parameters(group[0]), stop - start):
                done.update(zip(group[start:stop], Trainer(group[start:stop], device).run(), strict=True))
    return [done[job] for job in jobs]


def _parameters(job: Job) -> int:
    return sum(inputs * outputs for inputs, outputs in pairwise(job.widths()))


def stack_size(job: Job, device: torch.device) -> int:
    widths = job.widths()
    step_bytes = 4 * (2 * _parameters(job) + 2 * job.training.batch_size * sum(widths[1:]))
    row_numbers = job.loss.draws() + sum(values[0].size for values in job.columns.values()) + 8
    fitting = MEMORY_BYTES[device.type] // (4 * step_bytes + 12 * row_numbers * job.features.shape[0])
    if device.type == "cpu":
        fitting = min(fitting, max(SMALLEST_CPU_STACK, CACHE_BYTES * torch.get_num_threads() // step_bytes))
    return max(1, fitting)


@contextmanager
def _cpu_settings(parameters: int, replicas: int) -> Iterator[None]:
    threads, was_flushing = torch.get_num_threads(), bool(torch.tensor(1e-30) * 1e-10 == 0)
    torch.set_num_threads(min(threads, 1 + parameters * replicas // PARAMETERS_FOR_A_THREAD))
    # A dead unit's momentum decays into denormal numbers, which CPUs handle slowly.
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(was_flushing)
        torch.set_num_threads(threads)


class Trainer:
    """Trains one stack. The device is read once an epoch, in `run`, and nowhere else."""

    def __init__(self, jobs: Sequence[Job], device: torch.device) -> None:
        self.training, self.loss = jobs[0].training, jobs[0].loss
        self.feeder = Feeder(jobs, device)
        self.starts = [j.start or Network.random(j.widths(), stream(j.seed, "start", j.stage)) for j in jobs]
        self.stack = Stack(self.starts, device, self.feeder.sparse)
        self.rows, self.held_out_rows = zip(*(job.split() for job in jobs), strict=True)
        self.order_rngs = [stream(job.seed, "order", job.stage) for job in jobs]
        self.uniform_rngs = [stream(job.seed, "uniform", job.stage) for job in jobs]
        self.updates = 0
        if self.training.optimizer == "adam":
            self.mean, self.square, self.scratch = (torch.zeros_like(self.stack.parameters) for _ in range(3))

    def epoch(self) -> Tensor:
        orders = [rng.permutation(rows) for rng, rows in zip(self.order_rngs, self.rows, strict=True)]
        # For SGD the gradient buffer is the momentum buffer.
        keep = self.training.momentum if self.training.optimizer == "sgd" else 0.0
        losses = []
        for batch in self.feeder.batches(orders, self.training.batch_size, self.uniform_rngs, self.loss.draws()):
            loss, passes = self.loss(self.stack, batch)
            for number, step in enumerate(passes):
                self.stack.backward(step, keep=1.0 if number else keep)
            self._update()
            losses.append(loss)
        return torch.stack(losses).mean(0)

    def _update(self) -> None:
        parameters, gradient, training = self.stack.parameters, self.stack.gradient, self.training
        if training.weight_decay:
            gradient.add_(parameters, alpha=training.weight_decay)
        if training.optimizer == "sgd":
            parameters.add_(gradient, alpha=-training.learning_rate)
            return
        self.updates += 1
        self.mean.lerp_(gradient, 1 - training.momentum)
        self.square.mul_(ADAM_DECAY).addcmul_(gradient, gradient, value=1 - ADAM_DECAY)
        correction = (1 - ADAM_DECAY**self.updates) ** 0.5
        root = torch.sqrt(self.square, out=self.scratch).add_(ADAM_EPSILON * correction)
        rate = training.learning_rate * correction / (1 - training.momentum**self.updates)
        parameters.addcdiv_(self.mean, root, value=-rate)

    def held_out_loss(self) -> Tensor:
        totals, counts = [], []
        size = min(HELD_OUT_ROWS, max(map(len, self.held_out_rows)))
        for batch in self.feeder.batches(self.held_out_rows, size):
            counts.append(batch.share.sign().sum((1, 2)))
            totals.append(self.loss.held_out(self.stack, batch) * counts[-1])
        return torch.stack(totals).sum(0) / torch.stack(counts).sum(0)

    def run(self) -> list[Trained]:
        results = [Trained(start) for start in self.starts]
        stops_early = len(self.held_out_rows[0]) > 0
        active = dict(enumerate(results))
        for epoch in range(1, self.training.epochs + 1):
            losses = self.epoch().tolist()
            held_out = self.held_out_loss().tolist() if stops_early else []
            for replica, result in list(active.items()):
                result.losses.append(losses[replica])
                keep, stale = epoch == self.training.epochs, 0
                if stops_early:
                    result.held_out_losses.append(held_out[replica])
                    stale = epoch - 1 - int(np.argmin(result.held_out_losses))
                    keep = stale == 0
                result.diverged = not abs(losses[replica]) < DIVERGED_LOSS
                if keep:
                    result.network = self.stack.network(replica, self.feeder.scalers[replica])
                    result.diverged |= not all(np.isfinite(w).all() for w in result.network.weights)
                if epoch in self.training.checkpoints:
                    result.checkpoints[epoch] = self.stack.network(replica, self.feeder.scalers[replica])
                if result.diverged or stale >= self.training.patience:
                    del active[replica]
            if not active:
                break
        return results
