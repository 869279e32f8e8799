"""Runs only some trips of a long loop, each with the values that it would really have."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from xdsl.ir import Operation

from vyreir.dialect import ops
from vyreir.dialect.arithmetic import Array, signed, unsigned
from vyreir.execution.dataless import Addressing, Dataless
from vyreir.execution.engine import Running, Values, counts_of, narrow
from vyreir.execution.program import Body, Step, StepOf, steps_in
from vyreir.execution.sampling.inductions import Inductions, with_crossings
from vyreir.execution.trips import ENDLESS
from vyreir.execution.unknown import Unknown

_FIRST = np.zeros((1, 1), np.uint64)


class Loops(dict[Operation, Inductions]):
    """Each is worked out when it is first needed."""

    def __init__(self, addressing: Addressing) -> None:
        self.addressing = addressing
        steps = steps_in([addressing.program.body])
        self.steps: dict[Operation, Step] = {
            s.op: s for s in steps if isinstance(s.op, ops.ForOp | ops.LoopOp)
        }

    def __missing__(self, op: Operation) -> Inductions:
        return self.setdefault(op, Inductions(self.steps[op], self.addressing))


class Course(NamedTuple):
    """One run of a loop."""

    counts: Array
    """The trips of each thread."""
    first: Values
    """The body's arguments at trip 0."""
    rates: list[Array | None]
    """What a trip adds to each, if that is always the same."""

    def at(self, trip: Array, others: Values | None = None) -> Values:
        """The body's arguments. Those that have no rate are taken from `others`."""
        return [
            other if rate is None else first + rate * trip.astype(rate.dtype)
            for first, rate, other in zip(self.first, self.rates, others or self.first, strict=True)
        ]


class Skipping(Dataless):
    loops: Loops
    most_work: int

    @abstractmethod
    def room(self, step: Step) -> int:
        """The most trips of a loop that is run whole."""

    @abstractmethod
    def picks(self, step: Step, course: Course, mask: Array) -> Iterable[Array]:
        """The trips to run of a longer one, ascending. Each thread may have its own."""

    @abstractmethod
    def skipped(self, step: Step, is_rough: bool) -> None:
        """For a loop that is not run whole. `is_rough` unless each thread's trips add up."""

    @property
    def is_spent(self) -> bool:
        """Whatever a kernel does, the run must end. From here on, one trip stands for a loop."""
        return self.work > self.most_work

    def trips(self, step: Step, total: int | None) -> Iterable[int]:
        return self._while_affordable(step) if total is None else range(total)

    def _while_affordable(self, step: Step) -> Iterator[int]:
        for trip in count():
            if trip and (self.is_spent or trip >= self.patience(step)):
                self.skipped(step, is_rough=True)
                return
            yield trip

    def patience(self, step: Step) -> int:
        """For a loop that must run in order. One that halves or doubles a number ends within it."""
        return max(self.room(step), 65)

    def for_(self, step: StepOf[ops.ForOp], args: Values, mask: Array) -> Running[Values]:
        if not any(isinstance(bound, Unknown) for bound in args[:3]):
            rates = [args[2], *(None for _ in args[3:])]
            course = Course(counts_of(step.op, args, mask), [args[0], *args[3:]], rates)
            if self._is_long(step, course):
                course = yield from self._foreseen(step, course, mask)
                return (yield from self._some_trips(step, course, mask))
        return (yield from super().for_(step, args, mask))

    def loop(self, step: Step, args: Values, mask: Array) -> Running[Values]:
        course = Course(_FIRST + ENDLESS, args, [None] * len(args))
        if self.loops[step.op].has_plain_exit:
            course = yield from self._foreseen(step, course, mask)
        if course.counts.max() < ENDLESS and self._is_long(step, course):
            return (yield from self._some_trips(step, course, mask))
        return (yield from super().loop(step, args, mask))

    def _is_long(self, step: Step, course: Course) -> bool:
        return int(course.counts.max()) > (1 if self.is_spent else self.room(step))

    def _some_trips(self, step: Step, course: Course, mask: Array) -> Running[Values]:
        """A carried value that is no induction goes straight from each of them to the next."""
        is_ragged = narrow(mask, course.counts == course.counts.max()) is not mask
        self.skipped(step, is_ragged or step.may_return)
        kept = len(step.results)
        arguments = list(course.first)
        first = len(arguments) - kept
        for trip in () if self.is_quiet else self.picks(step, course, mask):
            active = narrow(mask, (course.counts > trip) & self.alive)
            if active is None:
                continue
            values = yield from self.execute(step.bodies[0], course.at(trip, arguments), active)
            if values is not None and kept:
                new, old = values[-kept:], arguments[first:]
                arguments[first:] = new if active is mask else self._merge(active, new, old)
        results, rates = arguments[first:], course.rates[first:]
        entered = narrow(mask, (course.counts > 0) & self.alive)
        has_more = step.may_return or any(rate is not None for rate in rates)
        if has_more and entered is not None and not self.is_spent:
            # Each thread's own last trip gives its results, and says whether it returns.
            last = course.at(course.counts - 1, arguments)
            values = yield from self._quietly(self.loops[step.op].skeleton, last, entered)
            for at, rate in enumerate(rates, -kept):
                if values is not None and rate is not None:
                    results[at] = self.blend(entered, values[at], course.first[at])
        return results

    def _quietly(self, body: Body, arguments: Values, mask: Array) -> Running[Values | None]:
        outer, self.is_quiet = self.is_quiet, True
        values = yield from self.execute(body, arguments, mask)
        self.is_quiet = outer
        return values

    def _try(
        self, step: Step, body: Body, arguments: Values, mask: Array
    ) -> Running[tuple[Values | None, Any]]:
        """A trip that leaves no mark. Gives what it yields, and who goes on after it."""
        alive = self.alive
        values = yield from self._quietly(body, arguments, mask)
        goes_on, self.alive = self.alive, alive
        if values is not None and isinstance(step.op, ops.LoopOp):
            return values, values[0] if isinstance(values[0], Unknown) else values[0] & goes_on
        return values, goes_on

    def _foreseen(self, step: Step, course: Course, mask: Array) -> Running[Course]:
        """With the rates of the inductions, and with the counts of the threads that leave early."""
        loop = self.loops[step.op]
        entered = narrow(mask, course.counts > 0)
        if self.is_spent or entered is None or not (loop.stepping or loop.leaves_early):
            return course
        values, _ = yield from self._try(step, loop.skeleton, course.first, entered)
        values = values or [self.blank] * len(step.results)
        arguments, rates = step.op.regions[0].block.args, list(course.rates)
        for at in range(-len(step.results), 0):
            ends = values[at], course.first[at]
            if arguments[at] in loop.stepping and not any(isinstance(e, Unknown) for e in ends):
                rates[at] = ends[0] - ends[1]
        course = course._replace(rates=rates)
        if not loop.leaves_early or not loop.has_plain_exit:
            return course
        deciding = [each in loop.exit for each in arguments]
        return course._replace(counts=(yield from self._counts(step, course, entered, deciding)))

    def _counts(
        self, step: Step, course: Course, mask: Array, deciding: list[bool]
    ) -> Running[Array]:
        """Finds by bisection the trip in which each thread leaves, if its test stays true after."""
        skeleton = self.loops[step.op].skeleton
        body, low, high = with_crossings(skeleton), _FIRST, course.counts
        for first, rate, decides in zip(course.first, course.rates, deciding, strict=True):
            if decides and rate is not None and rate.dtype.kind != "f" and rate.ndim == 2:
                high = np.minimum(high, _before_wrapping(first, rate))
        bound = high
        while (searching := narrow(mask, low < high)) is not None:
            trip = low + np.minimum(low, (high - low - 1) // 2)
            _, goes_on = yield from self._try(step, body, course.at(trip), searching)
            if isinstance(goes_on, Unknown) or self.is_spent:
                return course.counts
            is_open = low < high
            low = np.where(is_open & goes_on, trip + 1, low)
            high = np.where(is_open & ~goes_on, trip, high)
        if (found := narrow(mask, high < bound)) is None:
            return course.counts
        _, goes_on = yield from self._try(step, skeleton, course.at(high), found)
        if isinstance(goes_on, Unknown):
            return course.counts
        counts = np.where((high < bound) & ~goes_on, high + 1, course.counts)
        return np.where(mask, counts, 0) if counts.size > 1 else counts


def _before_wrapping(first: Array, rate: Array) -> Array:
    """The number of trips that start before an integer wraps around."""
    limits, falls = np.iinfo(first.dtype), signed(rate) < 0
    room = unsigned(np.where(falls, first - limits.min, limits.max - first)).astype(np.uint64)
    stride = unsigned(np.where(falls, -rate, rate)).astype(np.uint64)
    return np.where(stride == 0, ENDLESS, np.minimum(room // stride, ENDLESS - 1) + 1)
