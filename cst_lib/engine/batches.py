"""Feed a stack: the jobs' data goes to the device once, and each epoch only draws indices into it."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from cst_lib.engine.job import Job
from cst_lib.engine.network import Batch, SparseInput, SparseRows
from cst_lib.features import Scaler


class Feeder:
    def __init__(self, jobs: Sequence[Job], device: torch.device) -> None:
        self.device = device
        self.sparse = sparse.issparse(jobs[0].features)
        self.densify = self.sparse and jobs[0].training.network is not None
        shared = {id(job.features): job.features for job in jobs}
        scaling = jobs[0].training.scale_features
        learn = Scaler.to_unit_rows if scaling == "unit" else Scaler.learn
        scalers = {key: learn(matrix) if scaling else None for key, matrix in shared.items()}
        self.scalers = [scalers[id(job.features)] for job in jobs]
        blocks = [scaler(shared[key]) if scaler else shared[key] for key, scaler in scalers.items()]
        starts = dict(zip(shared, np.cumsum([0] + [block.shape[0] for block in blocks]), strict=False))
        self.context_start = np.array([starts[id(job.features)] for job in jobs])[:, None]
        self.column_start = np.cumsum([0] + [job.features.shape[0] for job in jobs[:-1]])[:, None]
        self.context: Any = (
            sparse.vstack(blocks, format="csr", dtype=np.float32)
            if self.sparse
            else self._send(np.concatenate(blocks, dtype=np.float32))
        )
        self.columns = {
            name: self._send(np.concatenate([job.loss.columns[name] for job in jobs])) for name in jobs[0].loss.columns
        }

    def _send(self, array: np.ndarray) -> Tensor:
        array = np.ascontiguousarray(array, dtype=np.float32 if array.dtype.kind == "f" else None)
        return torch.from_numpy(array).to(self.device, non_blocking=True)

    def batches(
        self,
        orders: Sequence[np.ndarray],
        size: int,
        rngs: Sequence[np.random.Generator] = (),
        draws: int = 0,
        seeds: np.ndarray | None = None,
    ) -> Iterator[Batch]:
        """Each replica's rows in the order given. Short batches are padded with rows that weigh nothing.

        `seeds` is (steps, replicas). Without it, the batches are for evaluation.
        """
        replicas, steps = len(orders), -(-max(map(len, orders)) // size)
        rows: np.ndarray = np.zeros((replicas, steps * size), dtype=np.int64)
        real: np.ndarray = np.zeros(rows.shape, dtype=np.float32)
        for replica, order in enumerate(orders):
            rows[replica] = order[0]
            rows[replica, : len(order)], real[replica, : len(order)] = order, 1
        rows, real = (a.reshape(replicas, steps, size).swapaxes(0, 1) for a in (rows, real))
        share = self._send(real / np.maximum(real.sum(2, keepdims=True), 1))[:, :, None]
        index = self._send(rows + self.column_start).flatten()
        columns = {
            name: values.index_select(0, index).unflatten(0, rows.shape).movedim(2, -1).contiguous().unbind()
            for name, values in self.columns.items()
        }
        if draws:
            uniform = [rng.random((steps, draws, size), dtype=np.float32) for rng in rngs]
            columns["uniform"] = self._send(np.stack(uniform, axis=1)).unbind()
        sizes = real.sum(2).astype(int).clip(min=1).tolist()
        step_seeds = [[0] * replicas] * steps if seeds is None else seeds.tolist()
        for step, context in enumerate(self._contexts(rows + self.context_start)):
            own = {name: values[step] for name, values in columns.items()}
            yield Batch(context, share[step], own, sizes[step], step_seeds[step], learning=seeds is not None)

    def _contexts(self, rows: np.ndarray) -> Iterator[Any]:
        _, replicas, size = rows.shape
        width = self.context.shape[1]
        if not self.sparse:
            for index in self._send(rows).flatten(1):
                yield self.context.index_select(0, index).view(replicas, size, width).mT
            return
        offsets = np.arange(replicas, dtype=np.int32) * np.int32(width)
        for chosen in rows:
            part = self.context[chosen.ravel()]
            if self.densify:
                yield self._send(part.toarray()).view(replicas, size, width).mT
                continue
            shifted = part.indices + np.repeat(offsets, np.diff(part.indptr[::size]))
            blocks = sparse.csr_matrix((part.data, shifted, part.indptr), (replicas * size, replicas * width))
            # Six arrays travel as one, with the values' bits read as integers.
            arrays = [a for m in (blocks, blocks.tocsc()) for a in (m.indices, m.indptr, m.data.view(np.int32))]
            sent = self._send(np.concatenate(arrays, dtype=np.int32)).split([len(a) for a in arrays])
            yield SparseInput(*(SparseRows(sent[k], sent[k + 1], sent[k + 2].view(torch.float32)) for k in (0, 3)))
