"""
What the host passes to a kernel.

A pack `a` gives `a[0]`, `a[1]` and so on. A pointer may overlap others unless it is `__restrict__`,
and is aligned only as its type requires. Its arithmetic has 64 bits, so written code reaches below
it, as a halo does, while the interpreter calls that out of range. A pointer `p` that the kernel
tests gains a parameter `p_is_null`.
"""

from __future__ import annotations

from vyreir.dialect.keywords import Space
from vyreir.formats.cuda.importer.context import Context
from vyreir.formats.cuda.importer.cursors import Node, Refusal
from vyreir.formats.cuda.importer.cxx_types import MOST_LEAVES, is_restrict
from vyreir.formats.drafting.draft import PastALimit
from vyreir.formats.drafting.memory import MOST_CHOSEN_POINTERS
from vyreir.formats.drafting.pointers import Leaf, Place, Pointer, Scalar


def receive(context: Context, parameter: Node, name: str) -> None:
    """One whose type is not supported costs only the code that uses it."""
    try:
        context.frame.variables[parameter] = received(context, parameter, name)
    except PastALimit:
        raise
    except Refusal as refusal:
        context.draft.guess(refusal.message, refusal.help)
        context.frame.unread[parameter] = refusal


def received(context: Context, variable: Node, name: str) -> Place:
    memory, type = context.memory, context.types.of(variable).decayed
    if type.kind == "reference":
        pointer = _argument(context, variable, name, type.leaves[0])
        return Place(context.as_pointer(pointer), type.inner)
    key = context.key(variable)
    if type.leaf_count > MOST_LEAVES or (
        memory.needs_buffer(key, type)
        and sum(not leaf.scalar for leaf in type.leaves) > MOST_CHOSEN_POINTERS
    ):
        context.draft.guess(f"'{name}' holds a large table, and is taken as constant memory")
        return Place(Pointer(memory.buffer(key, name, Space.CONSTANT, type, type.size)), type)
    place = memory.allocate(key, name, type)
    memory.store(place, [_argument(context, variable, name, leaf) for leaf in type.leaves])
    return place


def _argument(context: Context, parameter: Node, name: str, leaf: Leaf) -> Scalar:
    """A struct passed by value is its scalars and pointers, named as in `options.width`."""
    if leaf.scalar:
        return context.draft.effect("param", detail=name + leaf.path, type=leaf.scalar)
    assert leaf.type is not None
    key, pointee = (parameter, leaf.offset), leaf.type.inner
    buffer = context.memory.buffer(key, name + leaf.path, "global", pointee, None)
    if pointee.kind == "array" and pointee.is_complete:
        rows = (pointee,) if leaf.type.kind == "pointer" else ()
        buffer.parts = (*rows, *pointee.subscripted)
    buffer.may_alias = not is_restrict(parameter.raw_type)
    buffer.alignment = pointee.alignment
    buffer.may_be_null = leaf.type.kind == "pointer"
    return Pointer(buffer)
