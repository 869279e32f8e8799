"""Calls of what the prelude declares but does not model, such as cub, cuRAND and textures."""

from __future__ import annotations

from vyreir.dialect.keywords import Space
from vyreir.formats.cuda.importer.context import Context, Result
from vyreir.formats.cuda.importer.cursors import Node
from vyreir.formats.cuda.importer.cxx_types import CxxType, can_write_through
from vyreir.formats.cuda.importer.expressions import object_of
from vyreir.formats.cuda.importer.objects import referent
from vyreir.formats.cuda.importer.soundness import IF_A_HEADER_IS_MISSING
from vyreir.formats.cuda.importer.unread import held, reached, unknown
from vyreir.formats.drafting.draft import Value
from vyreir.formats.drafting.made import opaque
from vyreir.formats.drafting.pointers import Place, Pointer

_ONLY_COMPUTES, _UNDECLARED = "value", "undeclared"


def lower_library_call(context: Context, call: Node, variant: str) -> Result:
    """Any `variant` but those above names memory that no argument leads to, such as a texture."""
    callee, arguments, type = call.referenced, call.parameters, context.types.of(call)
    assert callee is not None
    operands: list[Result] = []
    if callee.kind == "CXXMethod" and not callee.ask("CXXMethod_isStatic"):
        if len(arguments) == len(callee.parameters):
            assert callee.parent is not None
            this = Place(
                object_of(context, call.operands[0].bare()), context.types.of(callee.parent)
            )
        else:  # an operator
            subject, *arguments = arguments
            this = context.materialise(context.lower(subject), subject)
        operands.append(held(context, this) if callee.ask("CXXMethod_isConst") else this)
    for parameter, argument in zip(callee.parameters, arguments, strict=True):
        if argument.position.file:  # a default argument tells nothing
            operands += _passed(context, argument, context.types.of(parameter))
    if variant == _ONLY_COMPUTES:
        return _computed(context, _name(callee), operands, type)
    if variant == _UNDECLARED:
        why = f"'{_name(callee)}' is not declared, and is taken to be a function that gives an int"
        context.draft.guess(why, IF_A_HEADER_IS_MISSING)
    elif variant:
        buffer = context.memory.buffer(variant, variant, Space.GLOBAL, None, None)
        operands.append(Pointer(buffer))
    return unknown(context, _name(callee), operands, type)


def _name(callee: Node) -> str:
    owner = callee.parent if callee.kind == "CXXMethod" else None
    name = f"{owner.qualified_name}::{callee.name}" if owner else callee.qualified_name
    return name.replace("__vyre_::", "").replace("__vyre_", "")


def _passed(context: Context, argument: Node, type: CxxType) -> list[Result]:
    """With all that it can reach if the library calls it."""
    given = context.types.of(argument.bare())
    if given.is_closure or (given.inner if given.kind == "pointer" else given).kind == "other":
        return list(reached(context, argument))
    members = given.members if given.kind == "record" and not given.declaration.in_prelude else []
    behind = [each for code in members if code.is_function for each in reached(context, code)]
    if type.kind != "reference":
        return [context.value(argument), *behind]
    place = referent(context, argument, type)
    if can_write_through(type.raw):
        return [place, *behind]
    return [held(context, place) if given.kind == "array" else context.read(place), *behind]


def _computed(context: Context, name: str, operands: list[Result], type: CxxType) -> Result:
    """It has no effect, so it is dropped if nothing needs it."""
    parts = (part for each in operands for part in (each if isinstance(each, list) else [each]))
    args = [context.memory.which(each) if isinstance(each, Pointer) else each for each in parts]
    numbers = [each for each in args if isinstance(each, Value)]
    types = [leaf.scalar for leaf in type.leaves if leaf.scalar]
    results = opaque(context.draft, name, [], numbers, types, has_effects=False)
    return list(results) if type.kind == "record" else results[0]
