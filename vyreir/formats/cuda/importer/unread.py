"""
Code whose meaning is not known: a call into a library, or anything that cannot be lowered.

It becomes one `vyre.opaque`, which takes every buffer that the code can reach. What it gives is
unknown, and so is each variable that it may write. The rest of the kernel is lowered as usual.

Besides calls, that is `new` and `delete`, device destructors, several base classes, bit fields that
are packed or mix types, `__int128`, clang's vector types, lambdas that are mutable and copied or
outlive their function, a range-`for` over a user's class, and a case label inside a statement.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress

from vyreir.dialect.collecting import reachable
from vyreir.dialect.keywords import Space
from vyreir.dialect.types import UI64
from vyreir.formats.cuda.importer.context import Context, Result
from vyreir.formats.cuda.importer.cursors import Node, Refusal
from vyreir.formats.cuda.importer.cxx_types import CxxType, Leaf, is_const
from vyreir.formats.cuda.importer.declarations import find_variable
from vyreir.formats.cuda.importer.ternary import is_a_read
from vyreir.formats.drafting.addresses import roots
from vyreir.formats.drafting.draft import Value
from vyreir.formats.drafting.made import opaque
from vyreir.formats.drafting.pointers import (
    Aggregate,
    Buffer,
    Offset,
    Place,
    Pointer,
    Scalar,
    Target,
    Variable,
    is_visible,
)

_LONGEST_NAME = 60
_OTHER = "other memory"


def unknown(context: Context, name: str, operands: Sequence[Result], type: CxxType) -> Result:
    """One opaque op, which gives a `type` and may write through any place or pointer given."""
    leaves = [] if type.kind == "void" else type.decayed.leaves
    values = _opaque(context, name, operands, leaves)
    return values if type.kind == "record" else next(iter(values), None)


def _opaque(
    context: Context, name: str, operands: Sequence[Result], leaves: Sequence[Leaf]
) -> Aggregate:
    memory = context.memory
    given = [scalar for each in operands for scalar in _scalars(each)]
    targets = reachable((t for p in given if isinstance(p, Pointer) for t in p.targets), _behind)
    variables = [each for each in targets if isinstance(each, Variable)]
    known = [*given, *(value for each in variables for value in each.cells.values() if value)]
    numbers = list(dict.fromkeys(n for each in known if is_visible(each) for n in _numbers(each)))
    buffers = [each for each in (*targets, *roots(numbers)) if isinstance(each, Buffer)]
    cells = [(each, leaf) for each in variables for leaf in each.leaves.values()]
    types = [leaf.scalar or UI64 for leaf in (*leaves, *(leaf for _, leaf in cells))]
    results = opaque(context.draft, name, list(dict.fromkeys(buffers)), numbers, types, True)

    def as_scalar(leaf: Leaf, number: Value, old: Scalar | None = None) -> Scalar:
        """A pointer is taken to stay in its object, which decides only what it costs."""
        if leaf.scalar:
            return number
        if isinstance(old, Pointer) and isinstance(old.target, Buffer):
            return Pointer(old.target, Offset.scaled(number, old.target.element.bytes))
        pointee = leaf.type and leaf.type.inner
        return context.addresses.elsewhere(number, f"*{name}", pointee)

    for (variable, leaf), number in zip(cells, results[len(leaves) :], strict=True):
        cell = variable, leaf.offset
        memory.set(cell, as_scalar(leaf, number, memory.get(cell)))
    return [as_scalar(leaf, number) for leaf, number in zip(leaves, results, strict=False)]


def _scalars(result: Result) -> list[Scalar]:
    if isinstance(result, Place):
        return [result.pointer]
    return [each for each in (result if isinstance(result, list) else [result]) if each]


def _numbers(scalar: Scalar) -> list[Value]:
    return [scalar] if isinstance(scalar, Value) else [term for term, _ in scalar.offset.terms]


def _behind(target: Target) -> Sequence[Target]:
    """What the pointers in an object lead to."""
    if isinstance(target, Buffer):
        return roots(target.stored)
    cells = target.cells.values() if target else ()
    return [each for pointer in cells if isinstance(pointer, Pointer) for each in pointer.targets]


def pass_over(context: Context, node: Node, refusal: Refusal, is_used: bool) -> Result:
    """Stands in for a statement or an expression that was refused part of the way through."""
    if node.may_jump or (not context.frame.caller and node is context.frame.function.body):
        raise refusal
    declared = node.children if node.kind == "DeclStmt" else []
    operands = [*reached(context, node), *map(context.frame.variables.get, declared)]
    result = _stand_in(context, node, refusal, operands, is_used)
    for variable in declared:
        context.frame.unread |= dict.fromkeys((variable, *variable.bindings), refusal)
    return result


def pass_over_call(
    context: Context,
    call: Node,
    callee: Node,
    arguments: Sequence[Node],
    refusal: Refusal,
    given: Sequence[Result],
) -> Result:
    """Only the function is unread, so the loads of its arguments are still counted."""
    operands = [*given, *_globals(context, callee.definition or callee)]
    for argument in arguments:
        if argument.position.file:  # or else it is a default
            result = context.lower(argument)
            if is_a_read(context, argument):
                result = context.read(result)
            operands.append(held(context, result) if is_const(argument.raw_type) else result)
            if context.types.of(argument).is_closure:
                operands += [*_captured(context), *_globals(context, argument)]
    return _stand_in(context, call, refusal, operands)


def _stand_in(
    context: Context, node: Node, refusal: Refusal, operands: Sequence[Result], is_used: bool = True
) -> Result:
    draft, type = context.draft, context.types.of(node)
    gives = is_used and node.is_expression and type.kind != "void"
    try:
        leaves = type.leaves if gives else []
    except Refusal:
        raise refusal from None  # what stands around it may have a simpler type
    at, draft.at = draft.at, refusal.at or draft.at
    draft.guess(refusal.message, refusal.help)
    draft.at = context.position_of(node) or at
    values = _opaque(context, _name(context, node), operands, leaves)
    if not gives:
        return None
    place = context.memory.allocate(("unread", context.key(node)), "", type)
    context.memory.store(place, values)
    return place


def held(context: Context, result: Result) -> Result:
    """The value of an object that is only read, if that takes no access. It then stays known."""
    if isinstance(result, Place) and isinstance(result.pointer.target, Variable):
        return context.memory.load(result)
    return result


def _name(context: Context, node: Node) -> str:
    if node.kind == "CallExpr" and node.name:
        return node.name
    file, start, end = node.extent
    text = context.unit.code(file)[start:end].decode(errors="replace") if file else ""
    text = " ".join(text.rstrip(";").split()) or node.kind
    return text if len(text) <= _LONGEST_NAME else f"{text[:_LONGEST_NAME]}..."


def reached(context: Context, node: Node) -> Iterator[Result]:
    """The variables that it names, and those outside functions that its callees name."""
    frame = context.frame
    for variable, is_read in _uses(context, node, False):
        if variable in frame.unread:
            yield _other_memory(context)
        elif place := frame.variables.get(variable):
            yield held(context, place) if is_read else place
            if place.type.is_closure:
                yield from _captured(context)
    if any(
        each.kind in ("CXXThisExpr", "MemberRefExpr") and not each.operands for each in node.walk()
    ):
        yield frame.this
    yield from _globals(context, node)


def _globals(context: Context, node: Node) -> Iterator[Result]:
    """The shared and device variables that it names, or that any function behind it does."""
    for each in reachable([node], lambda code: code.names if not code.in_prelude else ()):
        if each.is_variable and any(map(each.has_attribute, ("shared", "device", "constant"))):
            with suppress(Refusal):
                place = None if each.in_prelude else find_variable(context, each)
                yield place if place and isinstance(place.pointer.target, Buffer) else None
        elif each.is_function and not context.soundness.is_sound(each):
            # Clang may have dropped the statements that name them.
            buffers = context.memory.buffers.values()
            yield from [Pointer(buffer) for buffer in buffers if buffer.space == Space.SHARED]
            yield _other_memory(context)


def _captured(context: Context) -> Iterator[Result]:
    """A closure holds nothing, so code that is given one may reach what any of them captured."""
    yield _other_memory(context)
    for frame in context.frame.and_callers():
        for captured in frame.closures.values():
            yield from (frame.this, *captured.values())


def _other_memory(context: Context) -> Pointer:
    """For code that may reach buffers which the kernel does not show."""
    return Pointer(context.memory.buffer(_OTHER, _OTHER, Space.GLOBAL, None, None))


def _uses(context: Context, node: Node, is_read: bool) -> Iterator[tuple[Node, bool]]:
    """Each variable that is named, and whether it is only read there."""
    if variable := node.named:
        yield variable, is_read or is_const(node.raw_type)
    is_kept = is_read and node.kind in ("ParenExpr", "MemberRefExpr")
    is_viewed = node.kind == "UnexposedExpr" and is_const(node.raw_type)
    for child in node.children:
        is_decay = context.types.of(child).kind == "array"
        reads = is_kept or is_viewed or is_a_read(context, node)
        yield from _uses(context, child, reads and not is_decay)
