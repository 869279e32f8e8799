"""The functions that have no body: those that the prelude annotates, and clang's own."""

from __future__ import annotations

from vyreir.dialect.signatures import ELEMENTWISE
from vyreir.dialect.types import SI64, UI32, ValueType
from vyreir.formats.cuda.importer.context import Context, Result
from vyreir.formats.cuda.importer.cursors import Node, Refusal
from vyreir.formats.cuda.importer.cxx_types import MOST_UNROLLED
from vyreir.formats.cuda.importer.draft import Value
from vyreir.formats.cuda.importer.objects import copy
from vyreir.formats.cuda.importer.pointers import Buffer, Offset, Place

_BUILTINS = {
    "__builtin_expect": "first",
    "__builtin_assume": "nothing",
    "__builtin_unreachable": "nothing",
    "__builtin_assume_aligned": "assume_aligned",
    "__builtin_memcpy": "memcpy",
    "__builtin_trap": "trap",
    "__syncthreads": "barrier.workgroup",
}


def intrinsic_name(function: Node) -> str | None:
    if function.name.startswith("__builtin_") or function.name in _BUILTINS:
        return _BUILTINS.get(function.name, "constant")
    annotation = function.child("attribute(annotate)")
    if annotation and annotation.name.startswith("vyre."):
        return annotation.name.removeprefix("vyre.")
    return None


def lower_intrinsic(context: Context, name: str, call: Node) -> Result:
    draft, arguments, result = context.draft, call.parameters, context.types.of(call).scalar
    name, _, variant = name.partition(".")
    match name:
        case "nothing":
            return None
        case "refuse":
            raise Refusal(f"{variant} is not supported")
        case "first":
            first, *_ = map(context.value, arguments)
            return first
        case "print":
            for argument in arguments:
                is_text = any(node.kind == "StringLiteral" for node in argument.walk())
                if not is_text or argument.may_have_effects:
                    context.lower(argument)
            return draft.const(0, result) if result else None
        case "assume_aligned":
            return _assume_aligned(context, arguments)
        case "memcpy":
            return _memcpy(context, call)
        case "barrier" | "fence" | "trap":
            draft.effect(name, detail=variant or "__trap()")
            return None
    if result is None or (name == "constant" and call.constant is None):
        raise Refusal(f"'{call.name}' is not supported")
    if name == "clock":
        return draft.cast(_clock(context), result)
    if name == "constant":
        for argument in arguments:
            if argument.may_have_effects:
                context.lower(argument)
        return draft.const(call.constant or 0, result)
    if name in ("atomic", "atomic_cas"):
        pointer = context.pointer(arguments[0])
        operands = [context.number(argument) for argument in arguments[1:]]
        return context.memory.access(name, pointer, result, *operands, kind=variant)
    return _on_numbers(context, name, variant, [context.number(each) for each in arguments], result)


def _on_numbers(
    context: Context, name: str, variant: str, args: list[Value], result: ValueType
) -> Value:
    draft = context.draft
    if name in ELEMENTWISE:
        # A mixed overload, such as min(int, unsigned), works in the type that it returns.
        type = result if len(args) > 1 else args[0].type
        return draft.cast(draft.apply(name, *(draft.cast(arg, type) for arg in args)), result)
    if name == "cast":
        return draft.cast(draft.apply(variant, args[0]) if variant else args[0], result)
    if name == "bitcast":
        return draft.bitcast(args[0], result)
    if name == "lane_id":
        return draft.pure(name, UI32)
    if name in ("shuffle", "ballot", "subgroup_reduce"):
        return draft.effect(name, args, variant, result)
    raise Refusal(f"'vyre.{name}' is not an annotation that the importer knows")


def _clock(context: Context) -> Value:
    """Time is not modelled, so it is a value that the launch gives."""
    context.note("clock", "the clock stands still: it reads as the parameter 'clock'")
    if context.clock is None:
        with context.draft.at_start():
            context.clock = context.draft.effect("param", detail="clock", type=SI64)
    return context.clock


def _assume_aligned(context: Context, arguments: list[Node]) -> Result:
    pointer, alignment = context.pointer(arguments[0]), context.number(arguments[1]).number
    always_holds = context.draft.region is context.draft.root and not context.draft.has_branched
    is_base = len(arguments) == 2 and pointer.offset == Offset()
    if isinstance(pointer.target, Buffer) and is_base and always_holds and alignment:
        pointer.target.alignment = max(pointer.target.alignment, int(alignment))
    return pointer


def _memcpy(context: Context, call: Node) -> Result:
    """Copies whole objects of whichever side's type needs less alignment."""
    target, source = (context.pointer(argument) for argument in call.parameters[:2])
    size = context.number(call.parameters[2]).number
    pointees = [context.types.of(argument.bare()).inner for argument in call.parameters[:2]]
    types = [pointee.innermost for pointee in pointees]
    if size is None or not all(type.is_complete for type in types):
        raise Refusal("memcpy needs a constant size and typed pointers")
    unit = min(types, key=lambda type: (type.alignment, type.size))
    if size % unit.size:
        raise Refusal("a memcpy of part of an object is not supported")

    def move(offset: Offset) -> None:
        copy(context, Place(target.moved(offset), unit), Place(source.moved(offset), unit))

    count = int(size) // unit.size
    if count > MOST_UNROLLED:
        context.repeat(context.key(call), 0, count, lambda i: move(Offset.scaled(i, unit.size)))
    else:
        for index in range(count):
            move(Offset(index * unit.size))
    return target
