"""A batch of workgroups that run in lock-step: who each thread is, and what subgroups do."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from math import prod

import numpy as np

from vyreir.dialect import ops
from vyreir.dialect.arithmetic import Array, Function
from vyreir.dialect.ops import Dims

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


def describe_thread(number: int, size: Dims, grid: Dims) -> str:
    workgroup, thread = divmod(number, prod(size))
    return f"thread {coordinates(thread, size)} of workgroup {coordinates(workgroup, grid)}"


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

    def id(self, op: ops.IdOp, threads: Array | None = None) -> Array:
        """Of all threads of each workgroup, or of some."""
        axis = op.dimension
        if isinstance(op, ops.NumWorkgroupsOp):
            return np.full((1, 1), self.grid[axis], np.uint32)
        local = workgroup = np.zeros((1, 1), np.uint32)
        if self.size[axis] > 1 and not isinstance(op, ops.WorkgroupIdOp):
            numbers = np.arange(self.threads) if threads is None else threads
            local = numbers.astype(np.uint32)[None] // prod(self.size[:axis]) % self.size[axis]
        if self.grid[axis] > 1 and not isinstance(op, ops.LocalIdOp):
            workgroup = self._workgroup_ids[axis][:, None]
        return workgroup * (self.size[axis] if isinstance(op, ops.GlobalIdOp) else 1) + local

    def first(self, threads: Array) -> str:
        """The first of some threads, in words. The batch's workgroups must be consecutive."""
        number = int(np.broadcast_to(threads, self.shape).argmax())
        return describe_thread(self.workgroups[0] * self.threads + number, self.size, self.grid)

    def pick(self, value: Array, threads: Array) -> Array:
        """What each of some threads has, in their order."""
        return np.asarray(np.broadcast_to(value, self.shape)[np.broadcast_to(threads, self.shape)])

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

    # A set of lanes is a uint64 in each thread, with a bit for each lane of its subgroup.

    def lanes_of(self, threads: Array) -> Array:
        bits = self.by_warp(threads).astype(np.uint64) << np.arange(self.lanes, dtype=np.uint64)
        return self.spread(bits.sum(axis=2, dtype=np.uint64))

    def named_by(self, mask: Array) -> Array:
        """The lanes of an op's mask. One of 32 bits names both halves of 64 lanes alike."""
        lanes = mask.astype(np.uint64)
        return (lanes | lanes << 32 if mask.itemsize == 4 else lanes) & (1 << self.lanes) - 1

    def has_own_lane(self, lanes: Array) -> Array:
        return np.asarray(lanes >> self.lane_id() & 1 != 0)

    def peers(self, members: Array, present: Array) -> Array:
        """The lanes of `present` that name the same `members` as each thread does."""
        if self.is_warp_uniform(members):
            return self.lanes_of(present)
        named, there = map(self.by_warp, np.broadcast_arrays(members, present))
        peers = np.zeros_like(named)
        for lane in range(min(self.lanes, self.threads)):
            agrees = there[..., lane, None] & (named == named[..., lane, None])
            peers |= agrees.astype(np.uint64) << lane
        return self._by_thread(peers)

    def _by_thread(self, by_warp: Array) -> Array:
        return by_warp.reshape(len(by_warp), -1)[:, : self.threads]

    def shuffle(self, value: Array, lane: Array, mask: Array) -> Array:
        offered, lane = np.broadcast_arrays(np.where(mask, value, value.dtype.type(0)), lane)
        exists = (lane >= 0) & (lane < self.lanes)
        wanted = self.by_warp(np.where(exists, lane, 0).astype(np.intp))
        taken = np.take_along_axis(self.by_warp(offered), wanted, axis=2)
        return np.where(exists, self._by_thread(taken), value.dtype.type(0))

    def reduce(self, combine: Function, value: Array, lanes: Array) -> Array:
        """Over each thread's `lanes`, in lane order, which matters for floats."""
        values, wanted = map(self.by_warp, np.broadcast_arrays(value, lanes, self.lane_id())[:2])
        if self.is_warp_uniform(lanes):
            wanted = wanted[..., :1]
        total, started = values[..., :1], wanted & 1 != 0
        for lane in range(1, min(self.lanes, self.threads)):
            own, takes_part = values[..., lane, None], wanted >> lane & 1 != 0
            total = np.where(takes_part, np.where(started, combine(total, own), own), total)
            started = started | takes_part
        return self._by_thread(np.broadcast_to(total, values.shape))
