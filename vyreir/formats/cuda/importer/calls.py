"""Calls: functions, methods, operators and lambdas are inlined where they are called."""

from __future__ import annotations

from collections.abc import Callable

from vyreir.formats.cuda.importer.context import Context, Result
from vyreir.formats.cuda.importer.cursors import Node, Refusal
from vyreir.formats.cuda.importer.cxx_types import CxxType
from vyreir.formats.cuda.importer.expressions import object_of
from vyreir.formats.cuda.importer.intrinsics import (
    intrinsic_name,
    keeps_its_name,
    lower_intrinsic,
    lower_named,
)
from vyreir.formats.cuda.importer.lambdas import captures, make_closure
from vyreir.formats.cuda.importer.objects import (
    construct,
    copy,
    inlined,
    is_compiler_written,
    readable,
    to_copy,
)
from vyreir.formats.cuda.importer.unread import pass_over_call
from vyreir.formats.drafting.pointers import Function, Place, Pointer


def _call(context: Context, node: Node) -> Result:
    callee = node.callee
    return _call_of(context, node, callee) if callee else _call_through_pointer(context, node)


def _call_through_pointer(context: Context, node: Node) -> Result:
    if context.types.of(node.operands[0]).kind == "other":
        raise Refusal("a call through a pointer to a member, or of a destructor, is not supported")
    pointer, type = context.pointer(node.operands[0]), context.types.of(node)
    functions = {each: each.key for each in pointer.targets if isinstance(each, Function)}
    if not functions or len(functions) < len([each for each in pointer.targets if each]):
        raise Refusal("a call through a function pointer that is read from memory is not supported")
    if len(functions) == 1:
        return _call_of(context, node, *functions.values())
    if any(context.types.result_of(each).kind == "reference" for each in functions.values()):
        raise Refusal("a choice among functions that return references is not supported")
    result = None if type.kind == "void" else context.temporary(node, type)

    def call(one: Pointer) -> None:
        assert isinstance(one.target, Function)
        value = _call_of(context, node, functions[one.target])
        if result:
            context.memory.store(result, context.read(value))

    context.memory.at_each_target(pointer, call)
    return context.read(result) if result else None


def _call_of(context: Context, node: Node, callee: Node) -> Result:
    arguments = node.parameters
    if callee.has_attribute("global"):
        raise Refusal("launching a kernel from a kernel is not supported")
    if callee.ask("CXXMethod_isVirtual"):
        raise Refusal("a virtual function is not supported")
    if callee.kind == "CXXConstructor":
        place = context.memory.allocate(("made", context.key(node)), "", context.types.of(node))
        construct(context, place, node)
        return place
    if name := intrinsic_name(callee):
        return lower_intrinsic(context, name, node)
    if callee.kind == "FunctionDecl" or callee.ask("CXXMethod_isStatic"):
        return _inline(context, node, callee, arguments, None)
    if len(arguments) == len(callee.parameters):
        this = object_of(context, node.operands[0].bare())
        return _inline(context, node, callee, arguments, this)
    # An operator: the object is its first argument.
    subject, *arguments = arguments
    if callee.name == "operator=" and is_compiler_written(callee):
        source = to_copy(context, arguments[0])
        target = context.lvalue(subject)
        copy(context, target, source)
        return target
    place = context.materialise(context.lower(subject), subject)
    if place.type.is_closure:
        return _inline(context, node, callee, arguments, *captures(context, callee, place.type))
    return _inline(context, node, callee, arguments, place.pointer)


def _inline(
    context: Context,
    node: Node,
    callee: Node,
    arguments: list[Node],
    this: Pointer | None,
    captured: dict[Node, Place] | None = None,
) -> Result:
    try:
        type = context.types.result_of(readable(context, callee))
    except Refusal as refusal:
        if not context.may_pass_over(refusal, context.frame):
            raise
        return pass_over_call(
            context, node, callee, arguments, refusal, [this, *(captured or {}).values()]
        )
    if context.is_only_read(node) and _returns_a_choice(callee, type):
        type = type.inner
    result = None
    if type.kind != "void":
        result = context.memory.allocate(("result", context.key(node)), "", type)
    is_named = keeps_its_name(context, callee)
    with inlined(context, callee, node, arguments, this) as body:
        context.frame.result = result
        context.frame.variables.update(captured or {})
        if is_named and result:
            lower_named(context, callee.name, body, result)
        else:
            context.lower(body)
    if result is None or type.kind == "record":
        return result
    value = context.memory.load(result)
    if type.kind != "reference":
        return value
    # An accessor's caller is where the user looks for the access.
    return Place(context.as_pointer(value).located(context.draft.at), type.inner)


def _returns_a_choice(callee: Node, type: CxxType) -> bool:
    """As `std::max` does. Choosing between values makes plainer code than between addresses."""
    body = callee.definition and callee.definition.body
    if type.kind != "reference" or type.inner.kind == "array" or not body or not body.children:
        return False
    return any(each.bare().kind == "ConditionalOperator" for each in body.children[-1].operands)


RULES: dict[str, Callable[[Context, Node], Result]] = {
    "CallExpr": _call,
    "LambdaExpr": make_closure,
}
