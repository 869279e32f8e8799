"""`?:`, which chooses between two values or, if both arms name objects, between those."""

from __future__ import annotations

from functools import partial

from vyreir.formats.cuda.importer.context import Context, Result
from vyreir.formats.cuda.importer.cursors import Node, Refusal
from vyreir.formats.cuda.importer.cxx_types import CxxType, Leaf, is_qualified
from vyreir.formats.cuda.importer.objects import initialise
from vyreir.formats.drafting.draft import Value
from vyreir.formats.drafting.pointers import Place

CASTS = (
    *("CStyleCastExpr", "CXXFunctionalCastExpr", "CXXStaticCastExpr"),
    *("CXXReinterpretCastExpr", "CXXConstCastExpr"),
)
_NAMES = ("DeclRefExpr", "MemberRefExpr", "ArraySubscriptExpr", "CompoundAssignOperator")
_GIVE_AN_OBJECT = {"UnaryOperator": ("*", "++", "--"), "BinaryOperator": ("=",)}


def conditional(context: Context, node: Node) -> Result:
    is_object = not context.is_only_read(node) and _may_name_an_object(context, node)
    test, *arms = node.operands
    condition, type = context.condition(test), context.types.of(node)
    if condition.number is not None:
        arm = arms[0] if condition.number else arms[1]
        is_value = not is_object and type.kind not in ("void", "record")
        return context.value(arm) if is_value else context.lower(arm)
    if type.kind == "void":
        context.flow.branch(condition, *(partial(context.lower, arm) for arm in arms))
        return None
    if is_object:
        return _chosen_object(context, node, condition)
    result = context.memory.allocate(("choice", context.key(node)), "", type.decayed)
    context.flow.branch(condition, *(partial(initialise, context, result, arm) for arm in arms))
    return context.read(result)


def _chosen_object(context: Context, node: Node, condition: Value) -> Place:
    """`c ? x : y` as `*(c ? &x : &y)`."""
    memory = context.memory
    address = memory.variable(("address", context.key(node)), "", [Leaf(0, None, "")]), 0
    types: list[CxxType] = []  # only an arm's place tells an array from an array parameter

    def choose(arm: Node) -> None:
        result = context.lower(arm)
        if isinstance(result, Place) and result.bits:
            raise Refusal("a choice between bit fields, as objects, is not supported")
        place = context.materialise(result, arm)
        types.append(place.type)
        memory.set(address, place.pointer)

    context.flow.branch(condition, *(partial(choose, arm) for arm in node.operands[1:]))
    return Place(context.as_pointer(context.read(memory.get(address))), types[0])


def is_a_read(context: Context, node: Node) -> bool:
    """Whether it is an implicit conversion to a number or a pointer. Others add qualifiers."""
    if node.kind != "UnexposedExpr":
        return False
    return context.types.of(node).kind in ("scalar", "pointer") and not is_qualified(node.raw_type)


def _may_name_an_object(context: Context, node: Node) -> bool:
    """True of every lvalue and xvalue, and never of a copy that was read from one."""
    kind, operands = node.kind, node.operands
    if kind == "ConditionalOperator":
        return all(_may_name_an_object(context, arm) for arm in operands[1:])
    if kind == "CallExpr":
        callee = node.referenced
        return callee is not None and context.types.result_of(callee).kind == "reference"
    is_comma = kind == "BinaryOperator" and node.operator == ","
    if is_comma or kind in ("ParenExpr", "UnexposedExpr", *CASTS):
        is_kept = bool(operands) and not is_a_read(context, node)
        return is_kept and _may_name_an_object(context, operands[-1])
    return kind in _NAMES or (kind in _GIVE_AN_OBJECT and node.operator in _GIVE_AN_OBJECT[kind])
