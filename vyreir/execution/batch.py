"""A batch of workgroups that run in lock-step: who each thread is, and what subgroups do."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from math import prod

import numpy as np

from vyreir.dialect import ops
from vyreir.dialect.arithmetic import Array, Function
from vyreir.dialect.ops import Dims
from vyreir.dialect.semantics import storage_dtype
from vyreir.dialect.types import ValueType

EVERYONE: Array = np.ones((1, 1), np.bool_)
"""The mask of all threads. A mask is never empty, so any mask of one element means this."""


def coordinates(number: int, size: Dims) -> Dims:
    """
    >>> coordinates(33, (32, 8, 1))
    (1, 1, 0)
    """
    rest, x = divmod(number, size[0])
    z, y = divmod(rest, size[1])
    return x, y, z


class Batch:
    def __init__(self, size: Dims, grid: Dims, workgroups: Sequence[int], lanes: int) -> None:
        self.size, self.grid, self.workgroups, self.lanes = size, grid, workgroups, lanes
        self.threads = prod(size)
        self.shape = (len(workgroups), self.threads)
        self.warps = -(-self.threads // lanes)

    @cached_property
    def _workgroup_ids(self) -> Array:
        # A grid can have more workgroups than NumPy's integers count.
        numbers = np.array(self.workgroups, np.int64 if prod(self.grid) < 2**63 else object)
        x, y, _ = self.grid
        rest = numbers // x
        return np.array([numbers % x, rest % y, rest // y], np.uint32)

    def id(self, op: ops.IdOp) -> Array:
        axis = op.dimension
        if isinstance(op, ops.NumWorkgroupsOp):
            return np.full((1, 1), self.grid[axis], np.uint32)
        local = workgroup = np.zeros((1, 1), np.uint32)
        if self.size[axis] > 1 and not isinstance(op, ops.WorkgroupIdOp):
            numbers = np.arange(self.threads, dtype=np.uint32)[None]
            local = numbers // prod(self.size[:axis]) % self.size[axis]
        if self.grid[axis] > 1 and not isinstance(op, ops.LocalIdOp):
            workgroup = self._workgroup_ids[axis][:, None]
        return (
            workgroup * self.size[axis] + local
            if isinstance(op, ops.GlobalIdOp)
            else workgroup + local
        )

    def lane_id(self) -> Array:
        return np.arange(self.threads, dtype=np.uint32)[None] % self.lanes

    def by_warp(self, value: Array, filler: int = 0) -> Array:
        """The axes workgroup, warp and lane, with `filler` where the last warp has no lane."""
        rows = np.full((len(value), self.warps * self.lanes), filler, value.dtype)
        rows[:, : self.threads] = value
        return rows.reshape(len(value), self.warps, self.lanes)

    def spread(self, per_warp: Array) -> Array:
        """Give each thread its warp's value."""
        return np.repeat(per_warp, self.lanes, axis=1)[:, : self.threads]

    def is_warp_uniform(self, value: Array) -> bool:
        if value.shape[-1] == 1:
            return True
        return bool((value == value[..., np.arange(self.threads) // self.lanes * self.lanes]).all())

    def ballot(self, condition: Array, mask: Array, type: ValueType) -> Array:
        votes = self.by_warp(condition & mask).astype(np.uint64) << np.arange(
            self.lanes, dtype=np.uint64
        )
        return self.spread(votes.sum(axis=2, dtype=np.uint64).astype(storage_dtype(type)))

    def shuffle(self, value: Array, lane: Array, mask: Array) -> Array:
        offered, lane = np.broadcast_arrays(np.where(mask, value, value.dtype.type(0)), lane)
        exists = (lane >= 0) & (lane < self.lanes)
        wanted = self.by_warp(np.where(exists, lane, 0).astype(np.intp))
        taken = np.take_along_axis(self.by_warp(offered), wanted, axis=2)
        return np.where(
            exists, taken.reshape(len(taken), -1)[:, : self.threads], value.dtype.type(0)
        )

    def reduce(self, combine: Function, value: Array, mask: Array) -> Array:
        """In lane order, which matters for floats."""
        values, active = map(self.by_warp, np.broadcast_arrays(value, mask))
        total, started = values[..., 0], active[..., 0]
        for lane in range(1, min(self.lanes, self.threads)):
            own, takes_part = values[..., lane], active[..., lane]
            total = np.where(takes_part, np.where(started, combine(total, own), own), total)
            started = started | takes_part
        return self.spread(total)
