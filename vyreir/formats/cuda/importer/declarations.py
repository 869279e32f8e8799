"""Variables: local ones, shared arrays, device and constant memory, and named constants."""

from __future__ import annotations

from vyreir.formats.cuda.importer.context import Context
from vyreir.formats.cuda.importer.cursors import Node, Refusal
from vyreir.formats.cuda.importer.cxx_types import MOST_LEAVES, is_const
from vyreir.formats.cuda.importer.objects import (
    initialise,
    is_compiler_written,
    is_construction,
    referent,
)
from vyreir.formats.cuda.importer.pointers import Place, Pointer

DYNAMIC_SHARED = "extern __shared__"
"""The key of the one buffer that all such arrays are, whatever their names and types."""


def declare(context: Context, variable: Node) -> None:
    if variable.has_attribute("shared"):
        _shared(context, variable)
    elif not variable.is_static and not variable.is_extern:
        context.draft.at = context.position_of(variable) or context.draft.at
        context.frame.variables[variable] = _local(context, variable)


def _local(context: Context, variable: Node) -> Place:
    type, source = context.types.of(variable), variable.initializer
    if type.kind == "reference" and source:
        place = referent(context, source, type)
        return place._replace(pointer=place.pointer.located(None))
    name = "" if variable.in_prelude else variable.name
    place = context.frame.variables[variable] = context.memory.allocate(
        context.key(variable), name, type
    )
    if source is None or _does_nothing(context, variable):
        return place
    if type.scalar and source.bare().kind == "CallExpr" and _is_constexpr(variable):
        assert variable.constant is not None
        context.memory.store(place, context.draft.const(variable.constant, type.scalar))
    else:
        initialise(context, place, source)
    return place


def _is_constexpr(variable: Node) -> bool:
    is_folded = is_const(variable.raw_type) and variable.constant is not None
    return is_folded and "constexpr " in variable.printed.partition("=")[0]


def _does_nothing(context: Context, variable: Node) -> bool:
    """Whether its initialiser is none, or only the implied one of `float4 v;`."""
    source = variable.initializer
    if source is None or not is_construction(source) or source.children:
        return source is None
    assert source.referenced is not None
    is_trivial = context.types.of(variable).innermost.is_trivial
    is_cleared = variable.printed.endswith(("{}", "()"))
    return is_trivial and not is_cleared and is_compiler_written(source.referenced)


def find_variable(context: Context, variable: Node) -> Place | None:
    """None for a constant number, which clang knows better."""
    if variable in context.frame.variables:
        return context.frame.variables[variable]
    if variable.has_attribute("shared"):
        return _shared(context, variable)
    variable = variable.definition or variable.related("getCanonicalCursor") or variable
    type = context.types.of(variable)
    if type.scalar and is_const(variable.raw_type) and variable.constant is not None:
        return None
    if variable not in context.globals:
        outer = context.draft.at
        with context.draft.at_start(), context.memory.for_good():
            context.globals[variable] = _global(context, variable)
        context.draft.at = outer
    return context.globals[variable]


def _shared(context: Context, variable: Node) -> Place:
    type = context.types.of(variable)
    is_dynamic = variable.is_extern and not variable.definition
    key = DYNAMIC_SHARED if is_dynamic else variable
    if key not in context.memory.buffers:
        size = context.shared_bytes if is_dynamic else type.size
        buffer = context.memory.buffer(key, variable.name, "shared", type, size)
        buffer.declaration, buffer.at = variable, context.position_of(variable) or buffer.at
    buffer = context.memory.buffers[key]
    buffer.has_other_names |= buffer.declaration is not variable
    return Place(Pointer(buffer), type)


def _global(context: Context, variable: Node) -> Place:
    type, memory, source = context.types.of(variable), context.memory, variable.initializer
    if variable.in_prelude and variable.name in context.launch_vectors:
        place = memory.allocate(variable, "", type)
        memory.store(place, list(context.launch_vectors[variable.name]))
        return place
    context.draft.at = context.position_of(variable) or context.draft.at
    if source and is_const(variable.raw_type) and type.leaf_count <= MOST_LEAVES:
        place = memory.allocate(variable, variable.name, type)
        initialise(context, place, source)
        return place
    is_constant = variable.has_attribute("constant")
    if not is_constant and not variable.has_attribute("device") and not variable.is_static:
        raise Refusal(f"'{variable.name}' is not a variable that device code can use")
    size = type.size if type.is_complete else None
    space = "constant" if is_constant else "global"
    buffer = memory.buffer(variable, variable.name, space, type, size)
    buffer.may_alias = not is_constant
    if not _does_nothing(context, variable):
        context.note(
            variable,
            f"'{variable.name}' is taken as an input, and its initialiser is not applied",
            f"to run the kernel, pass --in {variable.name}=FILE.npy",
        )
    return Place(Pointer(buffer), type)
