"""
What `prelude/include/cuda_pipeline_primitives.h` asks of the importer.

The prelude cuts a library copy into the pieces that CUDA 13.0 does. A piece of 4, 8 or 16 bytes
from global to shared memory is a `cp.async` from sm_80 on, and any other is a load and a store.

A pipeline with shared state rests on mbarriers, which are not modelled. If every thread both
produces and consumes, its acquire and wait are read as barriers. Those order more than it does, so
a missing `consumer_release` is not found. With roles, its copies are counted but it cannot be run.
"""

from __future__ import annotations

from collections.abc import Callable
from math import gcd

from vyreir.dialect.builder import Builder
from vyreir.dialect.keywords import CacheHint, Space
from vyreir.dialect.ops.tensor import COPY_SIZES
from vyreir.dialect.types import UI32, UI64, integer_type, vector_type
from vyreir.formats.cuda.importer.context import Context, Result
from vyreir.formats.cuda.importer.cursors import Node, Refusal
from vyreir.formats.drafting.draft import Value
from vyreir.formats.drafting.made import made
from vyreir.formats.drafting.pointers import Buffer, Offset, Pointer
from vyreir.formats.drafting.tensor import async_copy, uncounted

_MOST_PENDING = 8
"""The libraries wait for older groups than these, whatever they are asked."""


def _ends(context: Context, call: Node) -> tuple[Pointer, Pointer, int]:
    """A copy is located at its call, since each end has a subscript of its own."""
    to, source = (context.pointer(each).located(None) for each in call.parameters[:2])
    return to, source, int(context.number(call.parameters[2]).number or 0)


def _start(context: Context, call: Node) -> None:
    draft, (to, source, size) = context.draft, _ends(context, call)
    if size not in COPY_SIZES:
        raise Refusal(f"the size of '{call.name}' must be a constant: 4, 8 or 16")
    read = None
    for argument in call.parameters[3:]:
        if (zeros := draft.cast(context.number(argument), UI32)).number != 0:
            read = draft.apply("sub", draft.const(size), zeros)
    async_copy(context.memory, to, source, size, read, CacheHint.CG if size == 16 else CacheHint.CA)


def _plain(context: Context, call: Node) -> None:
    to, source, size = _ends(context, call)
    if size not in (1, 2, *COPY_SIZES):
        raise Refusal("the size of '__pipeline_memcpy_async' must be a constant: 4, 8 or 16")
    type = vector_type(integer_type(min(size, 4) * 8), max(size // 4, 1))
    context.memory.access("store", to, type, context.memory.access("load", source, type))


def _commit(context: Context, call: Node) -> None:
    made(context.draft, Builder.async_commit)


def _wait(context: Context, call: Node) -> None:
    draft = context.draft
    newest = draft.cast(context.number(call.parameters[0]), UI32)
    made(draft, Builder.async_wait, draft.apply("min", newest, draft.const(_MOST_PENDING)))


def _is_constant(context: Context, call: Node) -> Value:
    return context.draft.truth(context.number(call.parameters[0]).number is not None)


def _is_global_to_shared(context: Context, call: Node) -> Value:
    """If it may be: a pointer that may also lead elsewhere is then refused."""
    ends = zip(map(context.pointer, call.parameters), (Space.SHARED, Space.GLOBAL), strict=True)
    return context.draft.truth(
        all(
            any(isinstance(each, Buffer) and each.space == space for each in pointer.targets)
            for pointer, space in ends
        )
    )


def _remainder(context: Context, call: Node) -> Value:
    """A constant wherever it can be, or a copy that never moves single bytes would seem to."""
    draft, value = context.draft, context.value(call.parameters[0])
    divisor = int(context.number(call.parameters[1]).number or 1)
    offset = (
        Offset.scaled(value, 1) if isinstance(value, Value) else context.as_pointer(value).offset
    )
    if all(factor * _multiple(term, 8) % divisor == 0 for term, factor in offset.terms):
        return draft.const(offset.constant % divisor)
    return draft.apply("and", offset.in_units(draft, 1, UI32), draft.const(divisor - 1))


def _multiple(value: Value, depth: int) -> int:
    """A power of two, up to 16, that divides it."""
    if value.number is not None:
        return gcd(int(value.number), 16)
    if not depth or not all(each.type.is_integer for each in value.args):
        return 1
    if value.op == "shl" and (shift := value.args[1].number) is not None:
        return gcd(_multiple(value.args[0], depth - 1) << min(max(int(shift), 0), 4), 16)
    if value.op not in ("mul", "add", "sub", "min", "max", "cast"):
        return 1
    parts = [_multiple(each, depth - 1) for each in value.args]
    return gcd(parts[0] * parts[1], 16) if value.op == "mul" else min(parts)


def _mbarrier(context: Context, call: Node) -> Value:
    operands = [context.value(each) for each in call.parameters]
    scalars = [each for each in operands if not isinstance(each, list)]
    return uncounted(context.draft, "mbarrier", scalars, [UI64], has_effects=True)[0]


FUNCTIONS: dict[str, Callable[[Context, Node], Result]] = {
    "start": _start,
    "plain": _plain,
    "commit": _commit,
    "wait": _wait,
    "is_constant": _is_constant,
    "is_global_to_shared": _is_global_to_shared,
    "remainder": _remainder,
    "mbarrier": _mbarrier,
}
