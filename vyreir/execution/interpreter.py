"""
Runs a kernel on the CPU, on real data.

Threads take an atomic in turn, lowest first, so a run is repeatable. While threads spin on a
volatile load or an atomic, the other branches run, and failing that the launch runs again one
workgroup at a time. A trip that changes nothing, when nothing else can run, is an error at once. A
loop that counts its trips while it waits runs up to the step limit.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import count
from math import prod
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from xdsl.ir import Operation

from vyreir.diagnostics import VyreError
from vyreir.dialect import ops, printf
from vyreir.dialect.arithmetic import ATOMIC, Array, Function, unsigned
from vyreir.dialect.collecting import grouped
from vyreir.dialect.keywords import Direction, Reach, Space
from vyreir.dialect.navigation import accesses_in, has_barrier, location_of
from vyreir.dialect.semantics import (
    elementwise,
    from_storage,
    global_atomic_add,
    reinterpret,
    storage_dtype,
    to_storage,
    uniform,
)
from vyreir.dialect.types import F32, UI32, type_of
from vyreir.dialect.understood import needed_opaques, require_understood
from vyreir.execution import costs
from vyreir.execution.batch import Batch
from vyreir.execution.costs import Counts, in_range_or_idle, widened
from vyreir.execution.engine import Engine, Outcome, Running, Values
from vyreir.execution.launch import Launch, null_buffers, output_bindings
from vyreir.execution.meetings import Arrival, MaskedOp, Meetings
from vyreir.execution.memory import Memory, Parts, is_all, take_turns
from vyreir.execution.outcomes import (
    DEFAULT_MAX_MEMORY,
    DEFAULT_MAX_STEPS,
    LimitReached,
    SanitizerFinding,
    Stuck,
    Trapped,
    Unfinished,
    check_memory,
    over_memory,
)
from vyreir.execution.program import Body, Program, Step, StepOf, steps_in
from vyreir.execution.sanitizer import Sanitizer
from vyreir.execution.stand_ins import StandIns
from vyreir.execution.support import require_instructions
from vyreir.execution.trips import ENDLESS
from vyreir.hardware.requests import IDLE
from vyreir.hardware.targets import Target

if TYPE_CHECKING:
    from vyreir.execution.tensor import TensorUnit

# A batch's size fixes the order of atomics, so it must depend on nothing that a pass can change.
_BATCH_THREADS = 1 << 15
_BATCH_WORKGROUPS = 256
_THREADS_PER_STEP = 4096
_TRIP_STEPS = 4


class RunOptions(NamedTuple):
    sanitize: bool = True
    counters: bool = False
    max_steps: int = DEFAULT_MAX_STEPS
    """A step is one op for up to 4,096 threads; an access is ten."""
    max_memory: int = DEFAULT_MAX_MEMORY
    progress: Callable[[float], None] | None = None
    """Called often, with the share of the workgroups that are done."""
    on_volatile: Callable[[ops.Access, int], None] | None = None
    """Called for each volatile access, with the number of threads that make it."""
    on_count: Callable[[ops.Access, Array, Array], None] | None = None
    """Called with the requests that the counters are given, and their weight."""
    stand_ins: StandIns | None = None
    """Without them, a kernel that needs an opaque op is refused."""


@dataclass(frozen=True)
class RunResult:
    outputs: dict[str, Array]
    """The final contents of each writable global buffer."""
    findings: list[SanitizerFinding]
    counters: dict[Operation, Counts]
    """In reading order, if they were asked for."""
    printed: str = ""
    """By the kernel's `vyre.print` ops."""
    steps: int = 0
    """As `max_steps` counts them."""
    by_access: dict[ops.Access, Counts] = field(default_factory=dict)
    """The counters, with the read and the write of a copy apart."""


class _Spin(NamedTuple):
    """Threads in a loop whose last trip changed no memory."""

    loop: Operation
    threads: Array
    is_stuck: bool
    """It changed nothing else either, so only another thread can end the loop."""


class _WaitsForWorkgroups(Exception):
    """The threads that are stuck may be waiting for another workgroup of their batch."""


def run(
    kernel: ops.KernelOp, launch: Launch, target: Target, options: RunOptions | None = None
) -> RunResult:
    """Raises Unfinished if the run cannot finish. `launch` is left as it was."""
    options = options or RunOptions()
    if options.stand_ins is None and needed_opaques(kernel):
        require_understood(kernel)
    try:
        return Interpreter(kernel, launch, target, options).run(_BATCH_WORKGROUPS)
    except _WaitsForWorkgroups:
        return Interpreter(kernel, launch, target, options).run(1)


class Interpreter(Engine):
    def __init__(self, kernel: ops.KernelOp, launch: Launch, target: Target, options: RunOptions):
        require_instructions(kernel, target)
        super().__init__(kernel, Program(kernel))
        self._launch, self._target, self._options = launch, target, options
        self.sanitizer = Sanitizer(kernel, launch.grid) if options.sanitize else None
        self.memories = _memories(kernel, launch)
        self._counts = {
            access: Counts()
            for access in (accesses_in(kernel) if options.counters else ())
            if access.binding.memory_space != Space.PRIVATE
        }
        self._steps, self._steps_per_op, self._done = 0, 1, 0.0
        self._innermost: Operation = kernel
        self._syncs_grid = has_barrier(kernel, Reach.GRID)
        self._null = null_buffers(kernel, launch)
        self._printed = bytearray()
        self._changes = 0
        """How often memory has been changed, or may have been."""
        self._tensors: TensorUnit | None = None
        self._last_polls: dict[Operation, tuple[int, Values]] = {}

    def run(self, most_workgroups: int) -> RunResult:
        try:
            outputs = self._run_batches(most_workgroups)
        except Unfinished as error:
            error.printed = self._printed.decode(errors="replace")
            raise
        findings = self.sanitizer.findings if self.sanitizer else []
        counters: dict[Operation, Counts] = {}
        for access, counts in self._counts.items():
            counters[access.op] = counters.get(access.op, Counts()) + counts
        printed = self._printed.decode(errors="replace")
        return RunResult(outputs, findings, counters, printed, self._steps, self._counts)

    def _run_batches(self, most_workgroups: int) -> dict[str, Array]:
        kernel, grid = self.kernel, self._launch.grid
        total = prod(grid)
        size = min(total, most_workgroups, _BATCH_THREADS // kernel.threads)
        if self._syncs_grid:
            size = total
        self._steps_per_op = -(-size * kernel.threads // _THREADS_PER_STEP)
        self._afford(kernel, -(-total // size) * self.program.body.cost)
        memories = list(dict.fromkeys(self.memories.values()))
        self._allocate(memories, size)
        for first in range(0, total, size):
            workgroups = range(first, min(first + size, total))
            batch = Batch(kernel.workgroup_size, grid, workgroups, self._target.lanes)
            for memory in memories:
                memory.start_batch(batch)
            if self.sanitizer:
                self.sanitizer.start_batch(batch, memories)
            self._done, self._meetings = first / total, Meetings(batch)
            self.run_batch(batch)
            self._tensors = None
        return {each.label.data: self.memories[each].data for each in output_bindings(kernel)}

    def _allocate(self, memories: list[Memory], workgroups: int) -> None:
        needs = {}
        for memory in memories:
            watching = self.sanitizer.bytes_per_element(memory) if self.sanitizer else 0
            cells = prod(memory.copies(workgroups, self.kernel.threads)) * memory.length
            needs[memory.binding] = cells * (memory.data.itemsize + watching)
        check_memory(self.kernel, needs, self._options.max_memory)
        # Only a grid barrier makes a batch this large. Allow for a few live values in each thread.
        if workgroups * self.kernel.threads * 64 > max(
            self._options.max_memory, _BATCH_THREADS * 64
        ):
            message = "running the whole grid at once, for its barrier, is over the memory limit"
            raise over_memory(self.kernel, message)
        for memory in memories:
            if memory.binding.is_external:
                memory.data = self._launch.buffers[memory.binding.label.data].copy()

    # The step limit

    def _afford(self, op: Operation, cost: int) -> None:
        limit = self._options.max_steps
        if self._steps + cost * self._steps_per_op > limit:
            what = "the launch" if op is self.kernel else "this loop"
            message = f"{what} does not end within the step limit of {limit}"
            raise LimitReached.at(location_of(op), message, "raise it with --max-steps N")

    def spend(self, body: Body) -> None:
        self._afford(self._innermost, body.cost)
        self._steps += body.cost * self._steps_per_op
        if self._options.progress:
            self._options.progress(self._done)

    def trips(self, step: Step, total: int | None) -> Iterable[int]:
        cost = step.bodies[0].cost + _TRIP_STEPS
        # A loop that is too long need not run to show it, unless something can cut it short.
        foreseen = 0 if total is None or step.may_return else total * cost
        if foreseen > self._options.max_steps and not _may_trap(step):
            if total == ENDLESS and isinstance(step.op, ops.ForOp) and step.op.wraps:
                message = "this loop never ends: its counter wraps or stands still"
                raise LimitReached.at(location_of(step.op), message)
            self._afford(step.op, foreseen)
        for trip in count() if total is None else range(total):
            self._innermost = step.op
            self._steps += _TRIP_STEPS * self._steps_per_op
            yield trip
        self._innermost = self.kernel

    # Waiting

    def poll(self, step: Step, trip: int, state: Values) -> Running[None]:
        changes, earlier = self._last_polls[step.op] if trip else (None, ())
        self._last_polls[step.op] = self._changes, state
        if changes == self._changes:
            yield [_Spin(step.op, state[0], all(map(_same_bits, state, earlier)))]

    def resolve(self, waits: list[Arrival | _Spin]) -> None:
        arrivals = [each for each in waits if isinstance(each, Arrival)]
        spins = [each for each in waits if isinstance(each, _Spin)]
        if self._meetings.hold(arrivals, self.alive, self._meet):
            # What one branch passes to another can end a wait, as a store can.
            self._changes += 1
            return
        if any(not s.is_stuck or self._last_polls[s.loop][0] != self._changes for s in spins):
            return
        if arrivals:
            self._meetings.force(arrivals, self.alive, self._meet)
            return
        if self.batch.shape[0] > 1 and not self._syncs_grid:
            raise _WaitsForWorkgroups
        who = self.batch.first(spins[0].threads)
        raise Stuck.at(
            location_of(spins[0].loop),
            f"this loop never ends here: {who} waits for a store that no thread can make",
            "give the buffer a value that ends the wait; threads that are past the loop, "
            "later workgroups and the host do not run meanwhile",
        )

    def _wait(self, op: MaskedOp, args: Values, mask: Array) -> Running[Values]:
        *operands, members = args
        if isinstance(op, ops.ShuffleOp):
            # It moves bits, so it meets one of any type of that size.
            operands = [unsigned(to_storage(args[0], type_of(op.value))), widened(args[1])]
        arrival = Arrival(op, operands, self.batch.named_by(members), mask)
        self._meetings.hold([arrival], self.alive, self._meet)
        while arrival.waiting.any():
            yield [arrival]
        if arrival.result is None:
            return ()
        type = type_of(op.results[0])
        if isinstance(op, ops.ShuffleOp):
            return [from_storage(arrival.result.view(storage_dtype(type)), type)]
        return [arrival.result]

    def _meet(self, op: MaskedOp, args: Sequence[Array], mask: Array, lanes: Array) -> Array | None:
        if isinstance(op, ops.BarrierOp):
            if self.sanitizer:
                self.sanitizer.barrier(op, mask, self.alive)
            return None
        if self.sanitizer and isinstance(op, ops.ShuffleOp):
            self.sanitizer.shuffle(op, args[1], mask, lanes)
        return self.among_lanes(op, args, mask, lanes)

    # Ops

    def param(self, step: StepOf[ops.ParamOp], args: Values, mask: Array) -> Values:
        type = type_of(step.op.result)
        return [self.loaded(uniform(self._launch.args[step.op.label.data], type), type)]

    def length(self, step: StepOf[ops.LengthOp], args: Values, mask: Array) -> Values:
        return [uniform(self.memories[step.op.binding].length, UI32)]

    def opaque(self, step: StepOf[ops.OpaqueOp], args: Values, mask: Array) -> Values:
        op = step.op
        if self._options.stand_ins is None:
            # Nothing needs these.
            return [uniform(0, type_of(result)) for result in op.results]
        memories = [self.memories[binding] for binding in op.bindings]
        self._steps += sum(len(memory.data) for memory in memories) // _THREADS_PER_STEP
        self._changes += bool(memories)
        values = [arg for arg in args if arg is not self.blank]
        return self._options.stand_ins.run(op, values, mask, self.batch, memories)

    def tensor(self, step: StepOf[ops.TensorOp], args: Values, mask: Array) -> Values:
        if self._tensors is None:
            from vyreir.execution.tensor import TensorUnit

            self._tensors = TensorUnit(self)
        copies, limit = self._tensors.copies, self._options.max_memory
        if copies.bytes > limit:
            message = f"the copies that are pending here are over the memory limit of {limit}"
            raise over_memory(step.op, message)
        if isinstance(step.op, ops.AsyncWaitOp):
            self._steps += len(copies.pending) * self._steps_per_op
        return self._tensors.run(step, args, mask)

    def subgroup(self, step: StepOf[ops.SubgroupOp], args: Values, mask: Array) -> Outcome:
        if step.op.mask is not None:
            return self._wait(step.op, args, mask)
        return [self.among_lanes(step.op, args, mask, self.batch.lanes_of(mask))]

    def barrier(self, step: StepOf[ops.BarrierOp], args: Values, mask: Array) -> Outcome:
        """Unless it has a mask, everyone has arrived already."""
        if step.op.mask is not None:
            return self._wait(step.op, args, mask)
        missed = [] if step.op.reach == Reach.SUBGROUP else self._meetings.pass_barrier(mask)
        if self.sanitizer:
            self.sanitizer.barrier(step.op, mask, self.alive)
            for op, threads in missed:
                self.sanitizer.missed(op, threads)
        return ()

    def trap(self, step: StepOf[ops.TrapOp], args: Values, mask: Array) -> Values:
        who = self.batch.first(mask)
        code = "".join(f" with code {self.batch.pick(arg, mask)[0]}" for arg in args)
        raise Trapped.at(location_of(step.op), f"{who} trapped{code}: {step.op.message.data}")

    def print_(self, step: StepOf[ops.PrintOp], args: Values, mask: Array) -> Values:
        pieces = printf.parse_format(step.op.format.data)
        columns = [self.batch.pick(each, mask).tolist() for each in (mask, *args)]
        self._steps += len(columns[0]) * len(columns)
        for _, *values in zip(*columns, strict=True):
            self._printed += printf.formatted(pieces, values)
            if len(self._printed) > (limit := self._options.max_memory):
                message = f"what this prints is over the memory limit of {limit}"
                raise over_memory(step.op, message)
        return ()

    def access(self, step: Step, args: Values, mask: Array) -> Values:
        op, [access] = step.op, step.accesses
        memory, parts = self.locate(access, [args[at] for at in access.indices_at], mask)
        if isinstance(op, ops.StoreOp):
            self.write(access, memory, parts, _as_scalars(access, args[-1]))
            return ()
        scalars, type = self.read(access, memory, parts), access.value_type
        stacked = scalars[0][None] if len(scalars) == 1 else np.stack(np.broadcast_arrays(*scalars))
        stored = reinterpret(stacked, type)
        value = self.loaded(from_storage(stored if type.width > 1 else stored[0], type), type)
        if isinstance(op, ops.LoadOp):
            return [value]
        return [self._atomic(access, memory, parts, value, args[access.indices_at.stop :])]

    def locate(
        self, access: ops.Access, subscripts: Values, mask: Array, scalars: Array | None = None
    ) -> tuple[Memory, Parts]:
        """Check and count one request. A thread may touch only its first few `scalars`."""
        if self._null and (name := access.binding.label.data) in self._null:
            message = f"{self.batch.first(mask)} accesses '{name}', which is a null pointer"
            raise Trapped.at(location_of(access.op), message)
        if self._options.on_volatile and access.is_volatile:
            self._options.on_volatile(access, int(np.broadcast_to(mask, self.batch.shape).sum()))
        memory, index = self.memories[access.binding], costs.row_major(subscripts, access)
        span = access.value_type.bytes // memory.data.itemsize
        # As an unsigned number, a negative index is past any length.
        highest = index.view(np.uint64).max() if index.size > 1 else index.item()
        all_inside = 0 <= int(highest) <= memory.length - span
        if self.sanitizer and (span > 1 or not all_inside):
            self.sanitizer.addresses(access, subscripts, index, mask, memory.length, scalars)
        if self._counts and access in self._counts:
            self._count(access, in_range_or_idle(index, mask, memory.length))
        # An access is range-checked scalar by scalar, so it is run that way too.
        parts = []
        for offset in range(span):
            at = index + offset if offset else index
            live = mask if all_inside else mask & (at.view(np.uint64) < memory.length)
            if scalars is not None:
                live = live & (offset < scalars)
            parts.append((memory.cells(at, live), live))
        return memory, parts

    def read(self, access: ops.Access, memory: Memory, parts: Parts) -> list[Array]:
        """The scalars as they are stored."""
        zero = np.zeros((1, 1), memory.data.dtype)
        scalars = []
        for cells, live in parts:
            if self.sanitizer:
                self.sanitizer.touch(access, memory, cells, live, None)
            found = memory.data.take(cells) if memory.length else zero
            scalars.append(found if is_all(live) else np.where(live, found, zero))
        return scalars

    def write(
        self, access: ops.Access, memory: Memory, parts: Parts, scalars: Iterable[Array]
    ) -> None:
        is_store = access.direction == Direction.STORE
        self._changes += is_store
        for (cells, live), scalar in zip(parts, scalars, strict=True):
            if self.sanitizer and is_store:
                self.sanitizer.touch(access, memory, cells, live, scalar)
            if is_all(live):
                if cells.shape != scalar.shape:
                    cells, scalar = np.broadcast_arrays(cells, scalar)
                memory.data[cells] = scalar
            else:
                cells, scalar, live = np.broadcast_arrays(cells, scalar, live)
                memory.data[cells[live]] = scalar[live]

    def _atomic(
        self,
        access: ops.Access,
        memory: Memory,
        parts: Parts,
        before: Array,
        operands: Values,
    ) -> Array:
        shape = self.batch.shape
        cells, live = (np.broadcast_to(array, shape) for array in parts[0])
        found, final = np.zeros((2, *shape), before.dtype)
        if live.any():
            flat = [self.batch.pick(array, live) for array in (before, *operands)]
            update = self._update(access.op, flat)
            found[live], final[live] = take_turns(cells[live], flat[0], update, *flat[1:])
            parts = [(each, inside & live) for each, inside in parts]
            self.write(access, memory, parts, _as_scalars(access, final))
            self._changes += not _same_bits(final[live], flat[0])
        return found

    def _update(self, op: Operation, inputs: list[Array]) -> Function:
        if isinstance(op, ops.AtomicCasOp):
            return lambda old, expected, new: np.where(old == expected, new, old)
        assert isinstance(op, ops.AtomicOp)
        is_float_sum = op.kind.data == "add" and op.value_type is F32 and not self.flush
        if (
            is_float_sum
            and op.binding.memory_space == Space.GLOBAL
            and self.kernel.may_fuse is not None
        ):
            return global_atomic_add(*inputs)
        return ATOMIC.get(op.kind.data) or elementwise(op.kind.data, op.value_type, self.flush)

    def _count(self, access: ops.Access, indices: Array) -> None:
        requests = self.batch.by_warp(indices, IDLE).reshape(-1, self.batch.lanes)
        weight = np.array(self.batch.shape[0] // len(indices))
        self._counts[access] += costs.count(self._target, access, requests, weight)
        if self._options.on_count:
            self._options.on_count(access, requests, weight)


def _as_scalars(access: ops.Access, value: Array) -> Array:
    """Of the binding, as they are stored."""
    type = access.value_type
    stored = to_storage(value if type.width > 1 else value[None], type)
    return reinterpret(stored, access.binding.buffer.element)


def _same_bits(a: Array, b: Array) -> bool:
    return a is b or bool((unsigned(a) == unsigned(b)).all())


def _may_trap(loop: Step) -> bool:
    return any(isinstance(each.op, ops.TrapOp) for each in steps_in(loop.bodies))


def _memories(kernel: ops.KernelOp, launch: Launch) -> dict[ops.BindingOp, Memory]:
    """`may_alias` bindings that are given the very same array share it."""
    for binding in kernel.bindings:
        name = binding.label.data
        if binding.is_external and name not in launch.buffers:
            raise VyreError.at(location_of(binding), f"the launch has no buffer '{name}'")
    sharing = grouped(
        (id(launch.buffers[b.label.data]) if b.may_alias else b, b) for b in kernel.bindings
    )
    memories: dict[ops.BindingOp, Memory] = {}
    for bindings in sharing.values():
        given = launch.buffers.get(bindings[0].label.data)
        length = bindings[0].buffer.length if given is None else len(given)
        memories |= dict.fromkeys(bindings, Memory(bindings, length or 0))
    return {binding: memories[binding] for binding in kernel.bindings}
