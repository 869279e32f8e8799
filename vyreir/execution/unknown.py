"""Values that the tracer cannot know, and what it can still tell about them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from xdsl.ir import Operation

from vyreir.dialect import ops
from vyreir.dialect.arithmetic import Array, signed
from vyreir.dialect.semantics import uniform
from vyreir.dialect.types import I1, UI32, ValueType, type_of
from vyreir.execution.batch import Batch
from vyreir.execution.program import Step

FIRST_WRAPPED = (1 << 32) - (1 << 24)
"""A 32-bit index from here up has wrapped below zero, so even a `?` buffer does not reach it."""


class Unknown(NamedTuple):
    """
    Loaded data, an opaque op's value, a parameter with no value, or something worked out from one.

    `base + lane * 32` conflicts whatever `base` is, provided that a warp agrees on it. So an
    integer keeps its `offsets`: the part that is known, to which each warp adds one unknown.
    """

    cause: Operation | None
    """The op that it stems from; a parameter if there is a choice, as a user can supply that."""
    is_uniform: bool = False
    """The same for all lanes of a warp."""
    offsets: Array | None = None
    possible: Array | None = None
    """Of a condition: where it may hold."""


def warp_uniform(cause: Operation | None, type: ValueType) -> Unknown:
    is_index = type.is_integer and type.width == 1
    return Unknown(cause, True, uniform(0, type) if is_index else None)


def is_uniform(value: Any, batch: Batch) -> bool:
    return value.is_uniform if isinstance(value, Unknown) else batch.is_warp_uniform(value)


def known_parts(values: Sequence[Any]) -> list[Any]:
    """Each value, or of an unknown one its `offsets`, which may be None."""
    return [each.offsets if isinstance(each, Unknown) else each for each in values]


def cause_among(values: Sequence[Any]) -> Operation | None:
    causes = [value.cause for value in values if isinstance(value, Unknown) and value.cause]
    ranks: dict[type, int] = {ops.ParamOp: -1, ops.LengthOp: 1}
    return min(causes, key=lambda cause: ranks.get(type(cause), 0)) if causes else None


def compute(step: Step, args: Sequence[Any], batch: Batch) -> Any:
    """The result of a pure op, at least one of whose operands is unknown."""
    op, function = step.op, step.function
    assert function is not None
    if isinstance(op, ops.IntrinsicOp):
        return args[0]
    if isinstance(op, ops.SelectOp) and not isinstance(args[0], Unknown):
        if args[0].all() or not args[0].any():
            return args[1] if args[0].all() else args[2]
    elif isinstance(op, ops.CmpOp) and (decided := _against_length(step, args)) is not None:
        return decided
    elif isinstance(op, ops.CastOp) and isinstance(args[0], Endless):
        wide = type_of(op.result)
        if wide.is_integer and wide.maximum >= UI32.maximum:
            return Endless(*warp_uniform(args[0].cause, wide))
    type = type_of(op.results[0])
    cause = cause_among(args)
    kind = op.kind if isinstance(op, ops.ElementwiseOp) else None
    if type is I1 and kind == "and":
        bounds = [arg.possible if isinstance(arg, Unknown) else arg for arg in args]
        if known := [bound for bound in bounds if bound is not None]:
            all_uniform = all(is_uniform(arg, batch) for arg in args)
            return Unknown(cause, all_uniform, possible=known[0] & known[-1])
    if all(is_uniform(arg, batch) for arg in args):
        return warp_uniform(cause, type)
    parts = known_parts(args)
    if isinstance(op, ops.CmpOp) and op.predicate.data == "eq" and _all_differ(parts, batch):
        return Unknown(cause, possible=batch.lane_id() == 0)
    if not type.is_integer or type.width > 1 or any(part is None for part in parts):
        return Unknown(cause)
    known_factors = [arg for arg in args if not isinstance(arg, Unknown)]
    if isinstance(op, ops.CastOp):
        # Offsets are differences, so they keep their sign whatever the type's.
        return Unknown(cause, offsets=function(signed(parts[0])))
    scales = kind == "mul" or (kind == "shl" and not isinstance(args[1], Unknown))
    if kind in ("add", "sub", "neg") or (
        scales and known_factors and batch.is_warp_uniform(known_factors[0])
    ):
        return Unknown(cause, offsets=function(*parts))
    return Unknown(cause)


def _all_differ(parts: Sequence[Any], batch: Batch) -> bool:
    """Whether no two lanes of a warp can find the two sides equal, so the first may stand in."""
    if any(part is None or part.dtype.kind not in "iu" for part in parts):
        return False
    lanes, apart = np.broadcast_arrays(batch.lane_id(), parts[0] - parts[1])
    inside = np.diff(signed(apart))[lanes[..., 1:] > 0]
    return bool((inside > 0).all() or (inside < 0).all())


class Endless(Unknown):
    """The length of a `?` buffer. For costs it has no end, so every index is below it."""


def _against_length(step: Step, args: Sequence[Any]) -> Any:
    """Only of a known index: loaded data may well be past the end."""
    assert step.function is not None
    unknowns = [arg for arg in args if isinstance(arg, Unknown)]
    if len(unknowns) > 1 or not isinstance(unknowns[0], Endless):
        return None
    end = uniform(FIRST_WRAPPED, type_of(step.op.operands[0]))
    return np.asarray(step.function(*(end if isinstance(arg, Endless) else arg for arg in args)))
