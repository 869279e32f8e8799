"""Lambdas. A closure holds nothing: its variables stay with the frame that made it."""

from __future__ import annotations

from vyreir.formats.cuda.importer.arguments import received
from vyreir.formats.cuda.importer.context import Context, Result
from vyreir.formats.cuda.importer.cursors import Node, Refusal
from vyreir.formats.cuda.importer.cxx_types import CxxType, is_const
from vyreir.formats.cuda.importer.declarations import declare
from vyreir.formats.cuda.importer.objects import copy
from vyreir.formats.drafting.pointers import Place, Pointer


def make_closure(context: Context, node: Node) -> Result:
    type, frame = context.types.of(node), context.frame
    uses = [each for each in node.walk() if each.kind in ("DeclRefExpr", "VariableRef")]
    # libclang does not say which variable a field holds, but locates it at the capturing use.
    fields = {each.spot: context.types.of(each) for each in context.unit.tree.fields(type.raw)}
    if any(fields[spot].kind == "record" for spot in fields.keys() - {use.spot for use in uses}):
        raise Refusal("a lambda that captures '*this' is not supported")
    copied = {use.referenced for use in uses if use.spot in fields}
    copied -= {use.referenced for use in uses if _is_reference(fields.get(use.spot))}
    for own in node.initialised_captures:
        declare(context, own)
        copied.discard(own)
    captured = {}
    for variable in (use.referenced for use in uses):
        if variable and variable in frame.variables and variable not in captured:
            captured[variable] = original = frame.variables[variable]
            if variable in copied:
                original.type.require_plain_copy()
                key = (variable, context.key(node))
                captured[variable] = context.memory.allocate(key, variable.name, original.type)
                copy(context, captured[variable], original)
    frame.closures[type] = captured
    return []


def _is_reference(type: CxxType | None) -> bool:
    return type is not None and type.kind == "reference"


def captures(
    context: Context, callee: Node, type: CxxType
) -> tuple[Pointer | None, dict[Node, Place]]:
    """The `this` and the variables that a call of the closure sees."""
    for frame in context.frame.and_callers():
        if type in frame.closures:
            return frame.this, frame.closures[type]
    if not callee.ask("CXXMethod_isConst"):
        raise Refusal("a mutable lambda from another function is not supported")
    maker = type.declaration.parent
    if maker and maker.is_on_device and context.unit.tree.fields(type.raw):
        raise Refusal("a lambda that outlives the function that made it is not supported")
    return None, _from_the_host(context, callee.definition or callee)


def _from_the_host(context: Context, function: Node) -> dict[Node, Place]:
    """What the lambda copied there, it passes to the kernel."""
    own = {*function.parameters, *function.walk()}
    captured = {}
    for variable in function.names:
        is_local = variable.is_variable and variable.parent and variable.parent.is_function
        is_known = is_const(variable.raw_type) and variable.constant is not None
        if not is_local or is_known or variable in own or variable.is_static:
            continue
        if variable not in context.globals:
            context.draft.guess("what a lambda captures on the host is taken as arguments")
            with context.draft.at_start(), context.memory.for_good():
                context.globals[variable] = received(context, variable, variable.name)
        captured[variable] = context.globals[variable]
    return captured
