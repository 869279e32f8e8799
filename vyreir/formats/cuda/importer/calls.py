"""Calls: functions, methods, operators and lambdas are inlined where they are called."""

from __future__ import annotations

from collections.abc import Callable

from vyreir.formats.cuda.importer.context import Context, Frame, Result
from vyreir.formats.cuda.importer.cursors import FUNCTIONS, Node, Refusal
from vyreir.formats.cuda.importer.cxx_types import CxxType
from vyreir.formats.cuda.importer.expressions import object_of
from vyreir.formats.cuda.importer.intrinsics import intrinsic_name, lower_intrinsic
from vyreir.formats.cuda.importer.objects import construct, copy, inlined, is_compiler_written
from vyreir.formats.cuda.importer.pointers import Place, Pointer


def _call(context: Context, node: Node) -> Result:
    callee, arguments = node.referenced, node.parameters
    if callee is None or callee.kind not in FUNCTIONS:
        raise Refusal("a call through a function pointer is not supported")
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
        return _inline(
            context, node, callee, arguments, object_of(context, node.operands[0].bare())
        )
    # An operator: the object is its first argument.
    subject, *arguments = arguments
    if callee.name == "operator=" and is_compiler_written(callee):
        source = context.materialise(context.lower(arguments[0]), arguments[0])
        target = context.lvalue(subject)
        copy(context, target, source)
        return target
    place = context.materialise(context.lower(subject), subject)
    if place.type.is_closure:
        return _call_closure(context, node, callee, arguments, place.type)
    return _inline(context, node, callee, arguments, place.pointer)


def _inline(
    context: Context,
    node: Node,
    callee: Node,
    arguments: list[Node],
    this: Pointer | None,
    captured: dict[Node, Place] | None = None,
) -> Result:
    type = context.types.result_of(callee.definition or callee)
    result = None
    if type.kind != "void":
        result = context.memory.allocate(("result", context.key(node)), "", type)
    with inlined(context, callee, node, arguments, this) as body:
        context.frame.result = result
        context.frame.variables.update(captured or {})
        context.lower(body)
    if result is None or type.kind == "record":
        return result
    value = context.memory.load(result)
    if type.kind != "reference":
        return value
    # An accessor's caller is where the user looks for the access.
    return Place(context.as_pointer(value).located(context.draft.at), type.inner)


def _lambda(context: Context, node: Node) -> Result:
    """A closure holds nothing. Its variables stay with the frame that made it."""
    type, frame = context.types.of(node), context.frame
    kinds = [context.types.of(field).kind for field in context.unit.tree.fields(type.raw)]
    copies = len(kinds) - kinds.count("reference")
    # One pointer in a method's lambda may be `this`.
    only_this = frame.this is not None and copies == kinds.count("pointer") == 1
    if copies and "reference" in kinds and not only_this:
        raise Refusal("a lambda that captures both by copy and by reference is not supported")
    captured = {}
    for use in node.walk():
        variable = use.referenced if use.kind == "DeclRefExpr" else None
        if variable in frame.variables and variable and variable not in captured:
            captured[variable] = original = frame.variables[variable]
            if copies and "reference" not in kinds:
                key = (variable, context.key(node))
                captured[variable] = context.memory.allocate(key, variable.name, original.type)
                copy(context, captured[variable], original)
    frame.closures[type] = captured
    return []


def _call_closure(
    context: Context, node: Node, callee: Node, arguments: list[Node], type: CxxType
) -> Result:
    if not callee.ask("CXXMethod_isConst"):
        raise Refusal("a mutable lambda is not supported")
    maker: Frame | None = context.frame
    while maker and type not in maker.closures:
        maker = maker.caller
    if maker is None:
        raise Refusal("a lambda that outlives the function that made it is not supported")
    return _inline(context, node, callee, arguments, maker.this, maker.closures[type])


RULES: dict[str, Callable[[Context, Node], Result]] = {"CallExpr": _call, "LambdaExpr": _lambda}
