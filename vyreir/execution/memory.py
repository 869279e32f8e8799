"""The interpreter's buffers, and the order in which atomics reach them."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

import numpy as np

from vyreir.dialect.arithmetic import Array, Function
from vyreir.dialect.keywords import Space
from vyreir.dialect.ops import BindingOp
from vyreir.dialect.semantics import storage_dtype
from vyreir.execution.batch import Batch

# From this many threads on one element, it is quicker to finish that element by itself.
_CROWD = 32

Parts = list[tuple[Array, Array]]
"""For each scalar of an access, each thread's cell, and the threads that really touch it."""


def is_all(mask: Array) -> bool:
    """On small arrays this is several times as fast as `mask.all()`."""
    return bool(np.count_nonzero(mask) == mask.size)


class Memory:
    """
    One flat array of *cells*. Shared memory has a copy of the buffer for each workgroup of the
    batch, and private memory one for each thread.
    """

    def __init__(self, bindings: Sequence[BindingOp], length: int) -> None:
        """Several bindings share a memory when they alias."""
        self.binding, self.length = bindings[0], length
        self.space = self.binding.memory_space
        self.accesses = [access for binding in bindings for access in binding.touches]
        self.data: Array = np.zeros(0, storage_dtype(self.binding.buffer.element))
        self.bases: Array | None = None

    def copies(self, workgroups: int, threads: int) -> tuple[int, int]:
        if self.binding.is_external:
            return 1, 1
        return workgroups, threads if self.space == Space.PRIVATE else 1

    def start_batch(self, batch: Batch) -> None:
        if not self.binding.is_external:
            shape = self.copies(*batch.shape)
            self.data = np.zeros(prod(shape) * self.length, self.data.dtype)
            self.bases = np.arange(prod(shape)).reshape(shape) * self.length

    def cells(self, index: Array, live: Array) -> Array:
        """Threads outside `live` get a cell too, which they must not use."""
        if not is_all(live):
            index = np.where(live, index, 0)
        return index if self.bases is None else index + self.bases


def take_turns(
    cells: Array, before: Array, update: Function, *operands: Array
) -> tuple[Array, Array]:
    """
    Apply `update(old, *operands)` for each thread in turn, lowest first. `before` is what each
    thread's cell held at the start. Gives what each thread found, and what its cell ends as.

    >>> take_turns(np.array([0, 1, 0]), np.array([10, 20, 10]), np.add, np.array([1, 2, 3]))
    (array([10, 20, 11]), array([14, 22, 14]))
    """
    order = np.argsort(cells, kind="stable")
    _, starts, queue, sizes = np.unique(
        cells[order], return_index=True, return_inverse=True, return_counts=True
    )
    current, found = before[order[starts]], np.empty_like(before)
    waiting = np.arange(len(starts))
    if isinstance(update, np.ufunc):
        for crowded in np.flatnonzero(sizes > _CROWD):
            threads = order[starts[crowded] : starts[crowded] + sizes[crowded]]
            terms = np.concatenate([current[crowded : crowded + 1], operands[0][threads]])
            totals = update.accumulate(terms, dtype=before.dtype)
            found[threads], current[crowded] = totals[:-1], totals[-1]
        waiting = waiting[sizes <= _CROWD]
    turn = 0
    while len(waiting):
        threads = order[starts[waiting] + turn]
        found[threads] = current[waiting]
        current[waiting] = update(current[waiting], *(operand[threads] for operand in operands))
        turn += 1
        waiting = waiting[sizes[waiting] > turn]
    final = np.empty_like(before)
    final[order] = current[queue]
    return found, final
