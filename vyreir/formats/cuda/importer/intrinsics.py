"""
The functions that the prelude annotates, and clang's own.

A function that is no single op becomes plain ops, inside a `vyre.intrinsic` that keeps the call for
written CUDA. To add one, define it in the prelude with `VYRE_INTRINSIC`, and
tests/formats/test_cuda_built_ins.py compares it with nvcc. As the PTX manual says, `atomicAdd` of a
float flushes subnormals in global memory, and keeps them in shared memory.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from vyreir.dialect.builder import scope_attributes, word
from vyreir.dialect.signatures import ELEMENTWISE, VOTING_BARRIERS
from vyreir.dialect.types import I1, SI64, UI32, integer_type
from vyreir.formats.cuda.importer.context import Context, Result
from vyreir.formats.cuda.importer.cursors import Node, Refusal
from vyreir.formats.cuda.importer.cxx_types import MOST_UNROLLED, CxxType, Leaf
from vyreir.formats.cuda.importer.objects import copy
from vyreir.formats.cuda.importer.printf_assert import lower_assert, lower_printf
from vyreir.formats.cuda.importer.ternary import CASTS
from vyreir.formats.drafting.draft import Region, Value
from vyreir.formats.drafting.pointers import Buffer, Offset, Place, Scalar

_BUILTINS = {
    "__builtin_expect": "first",
    "__builtin_assume": "nothing",
    "__builtin_unreachable": "nothing",
    "__builtin_assume_aligned": "assume_aligned",
    "__builtin_memcpy": "memcpy",
    "__builtin_memset": "memset",
    "__builtin_trap": "trap",
    "__syncthreads": "barrier.workgroup",
}
_INLINED = "intrinsic"


def _annotation(function: Node) -> str | None:
    annotation = function.child("attribute(annotate)")
    if annotation and annotation.name.startswith("vyre."):
        return annotation.name.removeprefix("vyre.")
    return None


def intrinsic_name(function: Node) -> str | None:
    """What a function is lowered as, unless it is inlined."""
    name = _annotation(function) or _BUILTINS.get(function.name)
    if name is None and function.name.startswith("__builtin_"):
        return "constant"
    return None if name == _INLINED else name


def keeps_its_name(context: Context, function: Node) -> bool:
    """Whether a call from here is written back as itself. One inside another needs no name."""
    return (
        _annotation(function) == _INLINED
        and all(_annotation(each.function) != _INLINED for each in context.frame.and_callers())
        and all(_is_one_value(context.types.of(each)) for each in function.parameters)
    )


def _is_one_value(type: CxxType) -> bool:
    is_pair = type.kind == "record" and str(type) in ("__half2", "__nv_bfloat162")
    return is_pair or type.scalar is not None


def _as_one_value(context: Context, place: Place) -> Value:
    """A scalar, or a struct of like scalars as a vector."""
    whole = context.memory.load(place)
    parts = whole if isinstance(whole, list) else [whole]
    pairs = zip(parts, place.type.leaves, strict=True)
    filled = (part or context.memory.zero(leaf) for part, leaf in pairs)
    return context.draft.pack([part for part in filled if isinstance(part, Value)])


def lower_named(context: Context, name: str, body: Node, result: Place) -> None:
    """Lower the body of the function just entered, and make its result a `vyre.intrinsic`."""
    args = [_as_one_value(context, each) for each in context.frame.variables.values()]
    if name in VOTING_BARRIERS:
        _lower_enclosed(context, body, result)
    else:
        context.lower(body)
    value = context.draft.intrinsic(name, args, _as_one_value(context, result))
    context.memory.store(result, [context.draft.extract(value, i) for i in range(value.type.width)])


def _lower_enclosed(context: Context, body: Node, result: Place) -> None:
    """In an `if` that is always taken, which tells a writer what effects the call stands for."""
    draft, had_branched = context.draft, context.draft.has_branched
    with draft.inside(Region()) as taken:
        context.lower(body)
        taken.yields = [_as_one_value(context, result)]
    never = Region()
    never.yields = [draft.const(0, taken.yields[0].type)]
    [value] = draft.structure("if", [draft.truth(True)], [taken, never], taken.yields)
    draft.has_branched = had_branched
    context.memory.store(result, value)


def lower_intrinsic(context: Context, name: str, call: Node) -> Result:
    draft, arguments = context.draft, call.parameters
    name, _, variant = name.partition(".")
    match name:
        case "nothing":
            pass
        case "trap":
            draft.effect(name, detail="")
        case "assert":
            lower_assert(context, call)
        case "barrier":
            draft.effect(name, [context.number(mask) for mask in arguments], variant)
        case "fence":
            draft.effect(name, attributes=scope_attributes(variant))
        case "opaque":
            from vyreir.formats.cuda.importer.libraries import lower_library_call

            return lower_library_call(context, call, variant)
        case "first":
            first, *_ = map(context.value, arguments)
            return first
        case "print":
            return lower_printf(context, call)
        case "assume_aligned":
            return _assume_aligned(context, call)
        case "memcpy":
            return _memcpy(context, call)
        case "memset":
            return _memset(context, call)
        case "load" | "store":
            return _hinted_access(context, call, variant)
        case "wmma":
            from vyreir.formats.cuda.importer import wmma

            wmma.FUNCTIONS[variant](context, call)
        case "copy":
            from vyreir.formats.cuda.importer import copies

            return copies.FUNCTIONS[variant](context, call)
        case _:
            return _number(context, name, variant, call)
    return None


def _number(context: Context, name: str, variant: str, call: Node) -> Value:
    draft, arguments, result = context.draft, call.parameters, context.types.of(call).scalar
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
        kind, _, scope = variant.rpartition(".")
        pointer = context.pointer(arguments[0])
        operands = [context.number(argument) for argument in arguments[1:]]
        return context.memory.access(
            name, pointer, result, *operands, kind=kind, attributes=scope_attributes(scope)
        )
    if name == "bitcast" and context.types.of(arguments[0]).kind == "record":
        source = context.materialise(context.lower(arguments[0]), arguments[0])
        return draft.bitcast(_as_one_value(context, source), result)
    args = [context.number(each) for each in arguments]
    if name in ELEMENTWISE:
        # A mixed overload, such as min(int, unsigned), works in the type that it returns.
        type = result if len(args) > 1 else args[0].type
        return draft.cast(draft.apply(name, *(draft.cast(arg, type) for arg in args)), result)
    if name == "cast":
        return draft.cast(args[0], result)
    if name == "bitcast":
        return draft.bitcast(args[0], result)
    if name == "lane_id":
        return draft.pure(name, UI32)
    if name in ("shuffle", "ballot", "subgroup_reduce"):
        return draft.effect(name, args, variant, result)
    raise Refusal(f"'vyre.{name}' is not an annotation that the importer knows")


def _hinted_access(context: Context, call: Node, hint: str) -> Result:
    """A load takes a pointer, and a store also a value."""
    address, *stored = call.parameters
    type = context.types.of(stored[0] if stored else call)
    place = Place(context.pointer(address), type, attributes={"cache_hint": word(hint)})
    if not stored:
        return context.memory.load(place)
    context.memory.store(place, context.value(stored[0]))
    return None


def _clock(context: Context) -> Value:
    """Time is not modelled. For the audit it is a value that the launch gives."""
    context.draft.guess("it reads the clock, and time is not modelled")
    if context.clock is None:
        with context.draft.at_start():
            context.clock = context.draft.effect("param", detail="clock", type=SI64)
    return context.clock


def _assume_aligned(context: Context, call: Node) -> Result:
    arguments = call.parameters
    pointer, alignment = context.pointer(arguments[0]), context.number(arguments[1]).number
    always_holds = context.draft.region is context.draft.root and not context.draft.has_branched
    is_base = len(arguments) == 2 and pointer.offset == Offset()
    if isinstance(pointer.target, Buffer) and is_base and always_holds and alignment:
        pointer.target.alignment = max(pointer.target.alignment, int(alignment))
    return pointer


def _pointee(context: Context, argument: Node) -> CxxType:
    """A cast to `void*` only keeps a compiler quiet, so look behind it."""
    node = argument.bare()
    type = context.types.of(node).inner.innermost
    if type.is_complete or node.kind not in CASTS:
        return type
    is_address = context.types.of(node.operands[-1]).kind == "pointer"
    return _pointee(context, node.operands[-1]) if is_address else type


def _memcpy(context: Context, call: Node) -> Result:
    """Copies whole objects of whichever side's type needs less alignment."""
    target, source = (context.pointer(argument) for argument in call.parameters[:2])

    def move(offset: Offset, unit: CxxType) -> None:
        copy(context, Place(target.moved(offset), unit), Place(source.moved(offset), unit))

    _for_each_object(context, call, "memcpy", call.parameters[:2], move)
    return target


def _memset(context: Context, call: Node) -> Result:
    draft, target = context.draft, context.pointer(call.parameters[0])
    byte = draft.apply(
        "and", draft.cast(context.number(call.parameters[1]), UI32), draft.const(255)
    )

    def filled(leaf: Leaf) -> Scalar:
        if byte.number == 0:
            return context.memory.zero(leaf)
        if leaf.scalar is None or leaf.scalar is I1:
            raise Refusal("memset can only clear a pointer or a bool")
        bits = integer_type(leaf.scalar.bits, False)
        ones = draft.const(bits.maximum // 255, bits)
        return draft.bitcast(draft.apply("mul", draft.cast(byte, bits), ones), leaf.scalar)

    def fill(offset: Offset, unit: CxxType) -> None:
        context.memory.store(Place(target.moved(offset), unit), list(map(filled, unit.leaves)))

    _for_each_object(context, call, "memset", call.parameters[:1], fill)
    return target


def _for_each_object(
    context: Context,
    call: Node,
    name: str,
    pointers: Sequence[Node],
    action: Callable[[Offset, CxxType], None],
) -> None:
    """In as many bytes as the call's third argument says."""
    size = context.number(call.parameters[2]).number
    types = [_pointee(context, argument) for argument in pointers]
    if size is None or not all(type.is_complete for type in types):
        raise Refusal(f"{name} needs a constant size and typed pointers")
    unit = min(types, key=lambda type: (type.alignment, type.size))
    if size % unit.size:
        raise Refusal(f"a {name} of part of an object is not supported")
    count = int(size) // unit.size
    if count > MOST_UNROLLED:
        key = context.key(call)
        context.repeat(key, 0, count, lambda i: action(Offset.scaled(i, unit.size), unit))
    else:
        for index in range(count):
            action(Offset(index * unit.size), unit)
