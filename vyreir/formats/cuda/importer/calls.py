"""Calls: functions, methods, operators and lambdas are inlined where they are called."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable

from vyreir.formats.cuda.importer.context import Context, Result
from vyreir.formats.cuda.importer.cursors import FUNCTIONS, Node, Refusal
from vyreir.formats.cuda.importer.cxx_types import CxxType
from vyreir.formats.cuda.importer.expressions import object_of
from vyreir.formats.cuda.importer.intrinsics import (
    intrinsic_name,
    keeps_its_name,
    lower_intrinsic,
    lower_named,
)
from vyreir.formats.cuda.importer.objects import (
    construct,
    copy,
    inlined,
    is_compiler_written,
    to_copy,
)
from vyreir.formats.drafting.pointers import Place, Pointer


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


def _lambda(context: Context, node: Node) -> Result:
    """A closure holds nothing. Its variables stay with the frame that made it."""
    type, frame = context.types.of(node), context.frame
    by_copy = _captures_by_copy(context, node)
    captured = {}
    for variable in (use.named for use in node.walk()):
        if variable and variable in frame.variables and variable not in captured:
            captured[variable] = original = frame.variables[variable]
            if by_copy:
                original.type.require_plain_copy()
                key = (variable, context.key(node))
                captured[variable] = context.memory.allocate(key, variable.name, original.type)
                copy(context, captured[variable], original)
    frame.closures[type] = captured
    return []


def _captures_by_copy(context: Context, node: Node) -> bool:
    """libclang shows the types of a closure's fields, but not which variable each one holds."""
    # A field is located at the use that captures it, so the one at no variable's name is `this`.
    names = {each.spot for each in node.walk() if each.kind in ("DeclRefExpr", "VariableRef")}
    kinds: Counter[str] = Counter()
    for field in context.unit.tree.fields(context.types.of(node).raw):
        kind = context.types.of(field).kind
        if field.spot in names or kind not in ("pointer", "record"):
            kinds[kind] += 1
        elif kind == "record":
            raise Refusal("a lambda that captures '*this' is not supported")
    copies = kinds.total() - kinds["reference"]
    if copies and kinds["reference"]:
        raise Refusal("a lambda that captures both by copy and by reference is not supported")
    return copies > 0


def _call_closure(
    context: Context, node: Node, callee: Node, arguments: list[Node], type: CxxType
) -> Result:
    if not callee.ask("CXXMethod_isConst"):
        raise Refusal("a mutable lambda is not supported")
    maker = next((each for each in context.frame.and_callers() if type in each.closures), None)
    if maker is None:
        raise Refusal("a lambda that outlives the function that made it is not supported")
    return _inline(context, node, callee, arguments, maker.this, maker.closures[type])


RULES: dict[str, Callable[[Context, Node], Result]] = {"CallExpr": _call, "LambdaExpr": _lambda}
