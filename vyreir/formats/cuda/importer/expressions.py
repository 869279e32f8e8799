"""Literals, names, casts and operators."""

from __future__ import annotations

from collections.abc import Callable

from vyreir.dialect.types import I1, SI32, SI64, UI64
from vyreir.formats.cuda.importer.context import Context, Result
from vyreir.formats.cuda.importer.cursors import FUNCTIONS, Node, Refusal
from vyreir.formats.cuda.importer.cxx_types import CxxType, is_qualified
from vyreir.formats.cuda.importer.declarations import find_variable
from vyreir.formats.cuda.importer.edge_cases import SHIFTS, shifted
from vyreir.formats.cuda.importer.objects import anonymous_field, followed, initialise, text_of
from vyreir.formats.cuda.importer.ternary import CASTS, conditional, is_a_read
from vyreir.formats.drafting.draft import PastALimit, Value
from vyreir.formats.drafting.pointers import (
    Aggregate,
    Buffer,
    Offset,
    Place,
    Pointer,
    Scalar,
    distance_type,
    is_global,
    targets_of,
)
from vyreir.formats.drafting.subscripts import note_array
from vyreir.formats.source_text.expressions import SYMBOLS

_OPERATIONS = {symbol: name for name, symbol in SYMBOLS.items()}
_PREDICATES = ("lt", "le", "gt", "ge", "eq", "ne")
_SIGN_BLIND = ("add", "sub", "mul", "and", "or", "xor")
_MOST_TERMS = 12


def _literal(context: Context, node: Node) -> Result:
    type = context.types.of(node)
    if type.kind == "pointer":
        return Pointer(None)
    if type.scalar is None:
        raise type.unsupported()
    if node.constant is None:
        raise Refusal("clang cannot work out this constant")
    return context.draft.const(node.constant, type.scalar)


def _string(context: Context, node: Node) -> Result:
    type = context.types.of(node)
    buffer = context.memory.buffer(node.name, "string", "global", type, type.size)
    buffer.initial, buffer.declared_alignment, buffer.is_literal = text_of(node), 1, True
    return Place(Pointer(buffer), type)


def _name(context: Context, node: Node) -> Result:
    declaration = node.referenced
    if declaration and declaration.kind in FUNCTIONS:
        function = context.memory.function(declaration.definition or declaration)
        return Place(function, context.types.of(node))
    is_local = declaration in context.frame.variables or declaration in context.frame.unread
    if declaration is None or not (is_local or declaration.is_variable):
        if context.types.of(node).scalar:
            return _literal(context, node)
        if len(node.operands) != 1:
            raise Refusal("this kind of template argument is not supported")
        return context.lower(node.operands[0])
    place = find_variable(context, declaration)
    if place is None:
        return _literal(context, node)
    return place._replace(pointer=place.pointer.located(context.position_of(node)))


def _offset_of(context: Context, field: Node, within: CxxType | None) -> int:
    """libclang leaves out some of the steps through anonymous structs and unions."""
    record = field.parent
    assert record is not None
    type = context.types.of(record)
    offset = type.offset_of(field)
    if type is not within and record.ask("Cursor_isAnonymousRecordDecl"):
        offset += _offset_of(context, anonymous_field(context, record), within)
    return offset


def _member(context: Context, node: Node) -> Result:
    field = node.referenced
    if field is None or field.kind != "FieldDecl":
        for operand in node.operands:
            context.lower(operand)
        return _name(context, node)
    within = context.types.of(node.operands[0]) if node.operands else None
    pointer = object_of(context, node).moved(_offset_of(context, field, within))
    assert field.parent is not None
    bits = context.types.of(field.parent).bits_of(field)
    return followed(context, Place(pointer, context.types.of(field), bits=bits))


def object_of(context: Context, member: Node) -> Pointer:
    """What stands before the `.` or `->`."""
    base = next(iter(member.operands), None)
    if base is None or context.types.of(base).scalar:  # the 2 of `f<2>()` is an operand too
        return _this(context, member).located(context.position_of(member))
    if context.types.of(base).kind == "record":
        return context.materialise(context.lower(base), base).pointer
    pointer = context.pointer(base)
    return pointer.located(context.position_of(base) or pointer.at)


def _this(context: Context, node: Node) -> Pointer:
    if context.frame.this is None:
        raise Refusal("'this' is not supported here")
    return context.frame.this


def _implicit(context: Context, node: Node) -> Result:
    """Conversions, and the other nodes that libclang has no kind for."""
    type = context.types.of(node)
    if not node.operands and type.kind in ("scalar", "pointer") and not node.name:
        if type.kind == "pointer" and not node.child("TypeRef"):
            raise Refusal("this kind of expression is not supported")
        return _literal(context, node)
    if len(node.operands) == 4:
        raise Refusal("'?:' with no middle operand is not supported")
    if len(node.operands) != 1 or node.child("MemberRef"):
        raise Refusal("this kind of expression is not supported")
    if type.scalar is I1 and node.bare().kind == "StringLiteral":
        return context.draft.truth(True)  # as in `assert(ok && "why")`
    _learn_base(context, context.types.of(node.operands[0]), type)
    result = context.lower(node.operands[0])
    if (
        isinstance(result, Place)
        and result.type.kind == type.kind == "pointer"
        and result.type.inner is type.inner
        and is_qualified(node.raw_type)
    ):
        return result  # the same pointer under another type, for a reference to bind to
    return _converted(context, result, node.operands[0], type)


def _learn_base(context: Context, source: CxxType, target: CxxType) -> None:
    """Only a conversion shows a base class that depends on a template argument."""
    if source.kind == target.kind == "pointer":
        source, target = source.inner, target.inner
    is_upcast = source is not target and source.kind == target.kind == "record"
    if is_upcast and context.passes_over and source.learn_ancestor(target):
        context.memory.lessons.count += 1
        raise PastALimit("objects of this type have been made with other scalars")


def _converted(context: Context, result: Result, source: Node, type: CxxType) -> Result:
    if type.kind == "void":
        return None
    if type.kind in ("array", "function") or (isinstance(result, Place) and result.type is type):
        return result
    source_type = context.types.of(source)
    if type.kind == "record" and source_type.kind == "array":  # a `std::initializer_list`
        return [
            context.as_pointer(context.read(result)),
            context.draft.const(source_type.count or 0, UI64),
        ]
    if type.kind == "record" and source_type is not type:
        _require_base_at_start(source_type, type)
        return Place(context.materialise(result, source).pointer, type)
    if type.kind == "pointer" and source_type.kind == "pointer":
        _require_base_at_start(source_type.inner, type.inner)
    return context.convert(context.read(result), type)


def _require_base_at_start(first: CxxType, second: CxxType) -> None:
    if first is not second and first.kind == second.kind == "record":
        for type in (first, second):
            type.require_base_at_start()


def _explicit_cast(context: Context, node: Node) -> Result:
    type, source = context.types.of(node), node.operands[-1]
    if source.kind == "InitListExpr":
        return _braces(context, source)
    # The type of a cast to a reference shows no `&`. But any other cast first reads its operand,
    # or copies it, and that is a node of its own.
    while source.kind == "ParenExpr":
        source = source.operands[0]
    if type.kind != "void" and is_a_read(context, source):
        return _converted(context, context.value(source), source, type)
    result = context.lower(source)
    if isinstance(result, Place) and source.kind != "UnexposedExpr" and type.kind != "void":
        _require_base_at_start(result.type, type)
        return result if result.type is type else Place(result.pointer, type)
    return _converted(context, result, source, type)


def _bit_cast(context: Context, node: Node) -> Result:
    source = node.operands[-1]
    place = context.materialise(context.lower(source), source)
    return context.read(place._replace(type=context.types.of(node)))


def _braces(context: Context, node: Node) -> Result:
    place = context.memory.allocate(("braces", context.key(node)), "", context.types.of(node))
    initialise(context, place, node)
    return place


def _subscript(context: Context, node: Node) -> Result:
    base, index = (context.value(operand) for operand in node.operands)
    named = node.operands[isinstance(base, Value)].bare()
    if isinstance(base, Value):
        base, index = index, base
    type = context.types.of(node)
    note_array(context.as_pointer(base), named, context.types.of(named), type)
    is_array = named.kind != "DeclRefExpr" or (named.referenced or named).kind != "ParmDecl"
    if is_array and context.types.of(named).kind == "array" and isinstance(index, Value):
        index = context.memory.bounded(context.as_pointer(base), index, context.types.of(named))
    pointer = _advance(context, context.as_pointer(base), index, type.size)
    return Place(pointer.located(context.position_of(node) or pointer.at), type)


def _advance(context: Context, pointer: Pointer, count: Scalar | Aggregate, size: int) -> Pointer:
    if not isinstance(count, Value):
        raise Refusal("a pointer can be moved only by a number")
    offset = pointer.offset
    if len(offset.terms) >= _MOST_TERMS:
        # Every access adds up all the terms, so a pointer that keeps moving keeps their sum.
        total = offset.in_units(context.draft, offset.granule, distance_type(pointer.targets))
        pointer = Pointer(pointer.target, Offset.scaled(total, offset.granule), pointer.at)
    return pointer.stepped(count, size)


def _unary(context: Context, node: Node) -> Result:
    operator, (operand,), draft = node.operator, node.operands, context.draft
    if operator == "&":
        return context.lvalue(operand).pointer
    if operator == "*":
        pointer = context.pointer(operand)
        is_subscript = pointer.at and operand.bare().kind != "DeclRefExpr"
        at = pointer.at if is_subscript else context.position_of(node) or pointer.at
        return Place(pointer.located(at), context.types.of(node))
    if operator == "!":
        return draft.apply("not", context.condition(operand))
    if operator == "+":
        return context.value(operand)
    if operator in ("-", "~"):
        return draft.apply("neg" if operator == "-" else "not", context.number(operand))
    if not operator:
        raise Refusal("this operator is not supported")
    place = context.lvalue(operand)
    old = context.read(place)
    one = draft.const(1, old.type if isinstance(old, Value) else SI32)
    new = _arithmetic(context, operator[-1], old, one, place.type)
    context.memory.store(place, new)
    return old if operator.startswith("post") else place._replace(held=None if place.bits else new)


def _binary(context: Context, node: Node) -> Result:
    operator, (left, right) = node.operator, node.operands
    if operator == ",":
        context.lower(left)
        return context.lower(right)
    if operator in ("&&", "||"):
        return _short_circuit(context, node)
    if operator == "=":
        value = context.value(right)
        place = context.lvalue(left)
        return _assign(context, place, value)
    first, second = context.value(left), context.value(right)
    if operator not in _OPERATIONS:
        raise Refusal(f"the operator '{operator}' is not supported")
    if _OPERATIONS[operator] in _PREDICATES:
        return _compare(context, _OPERATIONS[operator], first, second)
    if isinstance(first, Value) and isinstance(second, Pointer):
        first, second, left = second, first, right
    return _arithmetic(context, operator, first, second, context.types.of(left))


def _arithmetic(
    context: Context,
    operator: str,
    left: Scalar | Aggregate,
    right: Scalar | Aggregate,
    left_type: CxxType,
) -> Scalar:
    draft = context.draft
    if isinstance(left, Pointer) and isinstance(right, Pointer):
        return draft.cast(_distance(context, left, right, left_type.inner.size), SI64)
    if isinstance(left, Pointer):
        size = left_type.inner.size
        return _advance(context, left, right, size if operator == "+" else -size)
    if not isinstance(left, Value) or not isinstance(right, Value):
        raise left_type.unsupported()
    if _OPERATIONS[operator] in SHIFTS:
        return shifted(draft, _OPERATIONS[operator], left, right)
    return draft.apply(_OPERATIONS[operator], left, draft.cast(right, left.type))


def _distance(context: Context, left: Pointer, right: Pointer, unit: int) -> Value:
    left = _seen_from(context, right, left)
    targets = targets_of(left, right)
    # C++ defines it only within one object, but two global buffers may be parts of one.
    may_be_one = {*left.targets} & {*right.targets} and sum(map(is_global, targets)) < 2
    if (
        left.target != right.target
        and len([each for each in targets if each]) > 1
        and not may_be_one
    ):
        raise Refusal("comparing or subtracting pointers to different objects is not supported")
    return left.offset.plus(right.offset, -1).in_units(context.draft, unit, distance_type(targets))


def _seen_from(context: Context, other: Pointer, pointer: Pointer) -> Pointer:
    """Two global buffers may be parts of one array, as with `begin` and `end`."""
    start, end = other.target, pointer.target
    if not isinstance(start, Buffer) or not isinstance(end, Buffer):
        return pointer
    if start is end or not (is_global(start) and is_global(end)):
        return pointer
    return Pointer(start, pointer.offset.plus(_between(context, start, end)))


def _between(context: Context, start: Buffer, end: Buffer) -> Offset:
    """For the audit, the launch gives it."""
    draft = context.draft
    buffers = list(context.memory.buffers.values())
    if buffers.index(end) < buffers.index(start):
        return Offset().plus(_between(context, end, start), -1)
    if (end, start) not in context.distances:
        draft.guess(f"the distance from '{start.name}' to '{end.name}' is taken as an argument")
        with draft.at_start():
            name = f"{end.name}-{start.name}"
            context.distances[end, start] = draft.effect("param", detail=name, type=SI64)
    return Offset.scaled(context.distances[end, start], min(end.element.bytes, start.element.bytes))


def _compare(
    context: Context, predicate: str, left: Scalar | Aggregate, right: Scalar | Aggregate
) -> Value:
    draft = context.draft
    if isinstance(left, Value) and isinstance(right, Value):
        return draft.cmp(predicate, left, right)
    first, second = context.as_pointer(left), context.as_pointer(right)
    is_equality = predicate in ("eq", "ne")
    if first.target is None or second.target is None:
        if is_equality:
            is_null = draft.apply("and", *map(context.memory.is_null, (first, second)))
            return is_null if predicate == "eq" else draft.apply("not", is_null)
        return draft.cmp(predicate, context.as_number(first, I1), context.as_number(second, I1))
    first = _seen_from(context, second, first)
    targets, apart = targets_of(first, second), first.offset.plus(second.offset, -1)
    # Only two global buffers can overlap.
    if is_equality and sum(map(is_global, targets)) < 2:
        distance = apart.in_units(draft, apart.granule or 1, distance_type(targets))
    else:
        distance = _distance(context, first, second, apart.granule or 1)
    holds = draft.cmp(predicate, distance, draft.const(0, distance.type))
    if not is_equality or first.target == second.target:
        return holds
    alike = draft.cmp(predicate, context.memory.which(first), context.memory.which(second))
    holds = draft.apply("and" if predicate == "eq" else "or", alike, holds)
    if None not in targets:
        return holds
    are_null = draft.apply("and", *map(context.memory.is_null, (first, second)))
    return draft.select(are_null, draft.truth(predicate == "eq"), holds)


def _compound_assignment(context: Context, node: Node) -> Result:
    operator, (left, right), draft = node.operator[:-1], node.operands, context.draft
    operand = context.number(right)
    place = context.lvalue(left)
    old = context.read(place)
    if isinstance(old, Value):
        # clang has converted the right side to the type that the sum is worked out in.
        type, kind = operand.type, _OPERATIONS[operator]
        if kind in SHIFTS:
            type = old.type if old.type.bits >= 32 else SI32
        elif kind in _SIGN_BLIND and old.type.is_integer and type.is_integer:
            type = old.type
        old = draft.cast(old, type)
    new = _arithmetic(context, operator, old, operand, place.type)
    if isinstance(new, Value) and new.type is not operand.type:
        new.may_wrap = True
    return _assign(context, place, new)


def _assign(context: Context, place: Place, value: Scalar | Aggregate) -> Place:
    """nvcc reads a volatile object again for the value of an assignment."""
    value = context.convert(value, place.type)
    context.memory.store(place, value)
    return place if place.attributes or place.bits else place._replace(held=value)


def _short_circuit(context: Context, node: Node) -> Result:
    """The right side may hold a load that the left side guards, so this is a branch."""
    left, right = node.operands
    first = context.condition(left)
    is_and = node.operator == "&&"
    result = context.memory.cell(("test", context.key(node)), context.draft.truth(not is_and))
    sides = [lambda: context.memory.set(result, context.condition(right)), lambda: None]
    context.flow.branch(first, *(sides if is_and else reversed(sides)))
    return context.memory.number(result)


_LITERALS = (
    *("IntegerLiteral", "FloatingLiteral", "CharacterLiteral", "CXXBoolLiteralExpr"),
    *("CXXNullPtrLiteralExpr", "GNUNullExpr", "UnaryExpr", "SizeOfPackExpr"),
)

RULES: dict[str, Callable[[Context, Node], Result]] = {
    **dict.fromkeys(_LITERALS, _literal),
    **dict.fromkeys(CASTS, _explicit_cast),
    "DeclRefExpr": _name,
    "StringLiteral": _string,
    "MemberRefExpr": _member,
    "CXXThisExpr": _this,
    "UnexposedExpr": _implicit,
    "BuiltinBitCastExpr": _bit_cast,
    "ParenExpr": lambda context, node: context.lower(node.operands[0]),
    "InitListExpr": _braces,
    "CompoundLiteralExpr": lambda context, node: _braces(context, node.operands[-1]),
    "ArraySubscriptExpr": _subscript,
    "UnaryOperator": _unary,
    "BinaryOperator": _binary,
    "CompoundAssignOperator": _compound_assignment,
    "ConditionalOperator": conditional,
}
