"""
Variables: local ones, shared arrays, device and constant memory, and named constants.

An initialiser that holds an address, or runs a loop, is worked out only for a `const` variable of
up to 4,096 scalars. Any other leaves a guess.
"""

from __future__ import annotations

import re
from collections import deque
from contextlib import suppress

from vyreir.dialect.types import MAX_VECTOR_BYTES
from vyreir.formats.cuda.importer.context import Context
from vyreir.formats.cuda.importer.cursors import Node, Refusal, call
from vyreir.formats.cuda.importer.cxx_types import MOST_LEAVES, CxxType, is_const, is_volatile
from vyreir.formats.cuda.importer.objects import (
    followed,
    initialise,
    is_compiler_written,
    is_construction,
    parts,
    referent,
)
from vyreir.formats.drafting.pointers import Place, Pointer, Variable, bytes_of
from vyreir.formats.drafting.subscripts import strides_of

DYNAMIC_SHARED = "extern __shared__"
"""The key of the one buffer that all such arrays are, whatever their names and types."""
_ALIGNED = re.compile(r"aligned\((?:__vyre_alignment<)?(\d+)U?(?:>\(\))?\)")


def declare(context: Context, variable: Node) -> None:
    if variable.has_attribute("shared"):
        _shared(context, variable)
    elif not variable.is_static and not variable.is_extern:
        context.draft.at = context.position_of(variable) or context.draft.at
        place = context.frame.variables[variable] = _local(context, variable)
        if names := deque(variable.bindings):
            if any(each.name == "tuple_size" for each in context.unit.declarations):
                raise Refusal("a structured binding beside a tuple_size is not supported")
            _bind(context, place, names)
            if names:
                raise Refusal(f"a structured binding to a '{place.type}' is not supported")


def _bind(context: Context, whole: Place, names: deque[Node]) -> None:
    """To its parts in order. A `std::array` or a base class holds them one level down."""
    type = whole.type
    if type.kind == "array":
        offsets = range(0, type.size, type.inner.size)
        found = [(Place(whole.pointer.moved(offset), type.inner), True) for offset in offsets]
    else:
        inside = list(parts(context, whole)) if type.kind == "record" else []
        if inside and type.declaration.in_prelude and type.declaration.name == "tuple":
            inside.sort(key=lambda part: (part[1] or type.declaration).name)  # some lie last first
        found = [(part, field is not None) for part, field in inside]
    for part, may_be_named in found:
        if (
            names
            and may_be_named
            and (part.type.kind == "reference" or context.types.of(names[0]) is part.type)
        ):
            context.frame.variables[names.popleft()] = followed(context, part)
        else:
            _bind(context, part, names)


def _local(context: Context, variable: Node) -> Place:
    type, source = context.types.of(variable), variable.initializer
    if type.kind == "reference" and source:
        place = referent(context, source, type)
        return place._replace(pointer=place.pointer.located(None))
    name = "" if variable.in_prelude or variable.bindings else variable.name
    place = context.memory.allocate(context.key(variable), name, type)
    context.frame.variables[variable] = place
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
    if variable in context.frame.unread:
        raise context.frame.unread[variable]
    if variable.has_attribute("shared"):
        return _shared(context, variable)
    variable = variable.definition or variable.related("getCanonicalCursor") or variable
    type = context.types.of(variable)
    if type.scalar and _never_changes(variable) and variable.constant is not None:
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
        if not is_dynamic:
            buffer.declared_alignment = _alignment(variable, type)
    buffer = context.memory.buffers[key]
    asked = _ALIGNED.findall(variable.printed) if variable.has_attribute("aligned") else []
    known = buffer.address_alignment, type.innermost.alignment
    buffer.address_alignment = max(*known, *map(int, asked))
    if len(strides_of(buffer)) > 1 and buffer.parts != type.subscripted:
        context.memory.learn_flat(buffer)
    return Place(Pointer(buffer), type)


def _alignment(variable: Node, type: CxxType) -> int:
    return MAX_VECTOR_BYTES if variable.has_attribute("aligned") else type.innermost.alignment


def _global(context: Context, variable: Node) -> Place:
    type, memory, source = context.types.of(variable), context.memory, variable.initializer
    if variable.in_prelude and variable.name in context.launch_vectors:
        context.reads_block_size |= variable.name == "blockDim"
        place = memory.allocate(variable, "", type)
        memory.store(place, list(context.launch_vectors[variable.name]))
        return place
    context.draft.at = context.position_of(variable) or context.draft.at
    is_constant = variable.has_attribute("constant")
    is_fixed = source is not None and _never_changes(variable)
    if is_fixed and source and type.leaf_count <= MOST_LEAVES:
        # nvcc too folds what is read at constant subscripts, and leaves the rest in its table.
        is_table = memory.needs_buffer(variable, type) and _image(context, variable) is not None
        if not is_table:
            place = memory.allocate(variable, variable.name, type)
            initialise(context, place, source)
            return place
    if not (is_fixed or is_constant or variable.has_attribute("device") or variable.is_static):
        raise Refusal(f"'{variable.name}' is not a variable that device code can use")
    size = type.size if type.is_complete else None
    space = "constant" if is_constant else "global"
    buffer = memory.buffer(variable, variable.name, space, type, size)
    buffer.may_alias = not (is_constant or is_fixed)
    if not is_constant:
        buffer.declared_alignment = _alignment(variable, type)
    buffer.variable = call("Cursor_getMangling", variable.cursor)
    if variable.is_extern and not variable.definition:
        return Place(Pointer(buffer), type)  # another file has its initialiser
    if not _does_nothing(context, variable):
        buffer.initial = _image(context, variable)
        if buffer.initial is None:
            context.draft.guess(
                f"the initial value of '{variable.name}' cannot be worked out",
                "write its numbers in braces",
            )
    elif not _is_filled_by_host(context, variable):
        buffer.initial = b""
    return Place(Pointer(buffer), type)


def _never_changes(variable: Node) -> bool:
    return is_const(variable.raw_type) and not is_volatile(variable.raw_type)


def _is_filled_by_host(context: Context, variable: Node) -> bool:
    """Then its zeros are not what the kernel meets, and it is an input like any pointer."""
    name = re.escape(variable.name.encode("utf-8", "surrogateescape"))
    copy = re.compile(rb"ToSymbol\w*\s*\([^;,]*\b%b\b" % name)
    files = {context.unit.main_file, variable.position.file}
    return any(copy.search(context.unit.code(file)) for file in files if file)


def _image(context: Context, variable: Node) -> bytes | None:
    """Its bytes up to the last that is set, if its initialiser folds to constants."""
    images = context.memory.lessons.images
    if variable not in images and variable.initializer:
        images[variable] = None  # the initialiser may name the variable
        aside, image = context.aside(), Variable(variable, "", {}, is_image=True)
        with suppress(Refusal), aside.flow.construct("function", 0):
            type = context.types.of(variable)
            initialise(aside, Place(Pointer(image), type), variable.initializer)
            data = bytearray()
            for offset, value in image.cells.items():
                part = bytes_of(value)
                data += bytes(max(offset - len(data), 0))
                data[offset : offset + len(part)] = part
            images[variable] = None if aside.memory.lessons.count else bytes(data)
    return images.get(variable)
