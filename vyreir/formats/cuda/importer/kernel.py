"""One `__global__` function to one `vyre.kernel`."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from xdsl.dialects.builtin import IntegerAttr, UnitAttr, i64

from vyreir.diagnostics import VyreError
from vyreir.diagnostics.limits import TOO_DEEP
from vyreir.dialect.builder import new_kernel
from vyreir.dialect.keywords import Space
from vyreir.dialect.locations import location_attr
from vyreir.dialect.ops import Dims, KernelOp
from vyreir.dialect.signatures import AXES
from vyreir.dialect.types import UI32
from vyreir.dialect.verifier import verify_kernel
from vyreir.formats.cuda.importer import calls, expressions, statements
from vyreir.formats.cuda.importer.arguments import receive
from vyreir.formats.cuda.importer.context import Context
from vyreir.formats.cuda.importer.cursors import Node, Refusal
from vyreir.formats.cuda.importer.declarations import DYNAMIC_SHARED
from vyreir.formats.cuda.importer.soundness import Soundness
from vyreir.formats.cuda.importer.unreachable import drop_unreachable_edges
from vyreir.formats.drafting.draft import PastALimit
from vyreir.formats.drafting.emit import Emitter
from vyreir.formats.drafting.hints import NO_HINTS, Hints
from vyreir.formats.drafting.memory import Lessons
from vyreir.formats.drafting.pointers import Buffer
from vyreir.formats.drafting.subscripts import sign_wrapping_subscripts

RULES = {**expressions.RULES, **calls.RULES, **statements.RULES}
_PYTHON_FRAMES = 20_000


class Lowered(NamedTuple):
    kernel: KernelOp
    buffers: dict[str, Buffer]
    """By the name of their binding."""
    functions: list[Node]
    """The kernel and all that it calls."""
    hints: Hints = NO_HINTS
    """For the next instance or launch."""

    @property
    def dynamic(self) -> Buffer | None:
        """Its `extern __shared__` memory."""
        return next((each for each in self.buffers.values() if each.key == DYNAMIC_SHARED), None)


def _drafted(
    soundness: Soundness, function: Node, block: Dims, shared_bytes: int | None, hints: Hints
) -> tuple[Context, list[Buffer]]:
    """The first draft that teaches nothing new, and its parameters."""
    lessons = Lessons()
    while True:
        context = Context(soundness, function, lessons, RULES)
        context.memory.hints = hints
        context.shared_bytes, context.passes_over = shared_bytes, True
        learned = lessons.count
        try:
            with _deep_recursion():
                parameters = _run(context, function, block)
        except Refusal as refusal:
            if any(hints):
                return _drafted(soundness, function, block, shared_bytes, NO_HINTS)
            if isinstance(refusal, PastALimit) and lessons.count == learned:
                _give_up_recursion(context, refusal)
            # After a lesson the draft is nonsense, and so may the refusal be.
            if lessons.count == learned:
                refusal.at = refusal.at or context.draft.at
                raise
        if lessons.count == learned:
            break
    if wrong := context.memory.wrongly_hinted():
        needs = {place: each for place, each in hints.needs.items() if place not in wrong}
        return _drafted(soundness, function, block, shared_bytes, hints._replace(needs=needs))
    return context, parameters


def lower_kernel(
    soundness: Soundness,
    function: Node,
    name: str,
    block: Dims,
    shared_bytes: int | None,
    hints: Hints,
) -> Lowered:
    """Raises a Refusal that has its position."""
    context, parameters = _drafted(soundness, function, block, shared_bytes, hints)
    location = location_attr(soundness.unit.locate(function.position))
    flags = {"in_bounds": UnitAttr(), "may_fuse": UnitAttr()}
    kernel = new_kernel(name, block, None, flags, location)
    emitter = Emitter(soundness.unit.locate, kernel, context.draft.root)
    emitter.run(context.memory.buffers.values(), parameters)
    if context.memory.has_addresses:
        from vyreir.formats.drafting.placement import note_guesses

        note_guesses(emitter)
    drop_unreachable_edges(kernel)
    sign_wrapping_subscripts(kernel, (v for b, v in emitter.bindings.items() if b.is_small))
    if context.reads_block_size:
        kernel.attributes["fixed_workgroup"] = UnitAttr()
    lowered = Lowered(kernel, emitter.labels, list(context.called), context.memory.next_hints())
    if lowered.dynamic and shared_bytes is not None:
        kernel.attributes["shared_bytes"] = IntegerAttr(shared_bytes, i64)
    _require_valid(kernel, function)
    return lowered


def _give_up_recursion(context: Context, limit: PastALimit) -> None:
    """A function that was inside itself when a limit was met is passed over from now on."""
    entered = Counter(each.function for each in context.frame.and_callers())
    function, times = entered.most_common(1)[0]
    if times > 1:
        lessons = context.memory.lessons
        lessons.unread[function] = f"'{function.name}' is recursive: {limit.message}"
        lessons.count += 1


def parameter_names(function: Node) -> list[str]:
    """Those of a pack `a` share its name, and become `a[0]`, `a[1]` and so on."""
    names = [each.name or f"arg{index}" for index, each in enumerate(function.parameters)]
    return [
        f"{name}[{names[:index].count(name)}]" if names.count(name) > 1 else name
        for index, name in enumerate(names)
    ]


def _require_valid(kernel: KernelOp, function: Node) -> None:
    """Invalid IR would cost the file its other kernels too."""
    try:
        verify_kernel(kernel)
    except VyreError as error:
        fault = error.diagnostics[0]
        message = f"its IR is invalid at {fault.location}: {fault.message}"
        raise Refusal(message, fault.help, function.position) from None


@contextmanager
def _deep_recursion() -> Iterator[None]:
    """A long sum is a deep tree."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(max(limit, _PYTHON_FRAMES))
    try:
        yield
    except RecursionError:
        raise Refusal(TOO_DEEP) from None
    finally:
        sys.setrecursionlimit(limit)


def _run(context: Context, function: Node, block: Dims) -> list[Buffer]:
    draft = context.draft
    draft.at = function.position
    context.soundness.require(function)
    if function.body is None:
        raise Refusal("it has no body")
    for parameter, name in zip(function.parameters, parameter_names(function), strict=True):
        draft.at = parameter.position
        receive(context, parameter, name)
    parameters = [each for each in context.memory.buffers.values() if each.space == Space.GLOBAL]
    draft.at = function.position
    context.launch_vectors = {
        "threadIdx": [draft.pure("local_id", UI32, detail=axis) for axis in AXES],
        "blockIdx": [draft.pure("workgroup_id", UI32, detail=axis) for axis in AXES],
        "blockDim": [draft.launch_const(size, UI32) for size in block],
        "gridDim": [draft.pure("num_workgroups", UI32, detail=axis) for axis in AXES],
    }
    with context.flow.construct("function", 0):
        context.lower(function.body)
    if draft.root.ops and draft.root.ops[-1].op == "return":
        draft.root.ops.pop()
    if context.memory.has_addresses:
        context.addresses.settle()
    context.memory.settle()
    return parameters
