"""Reads the kernels of an MLIR file. Host code is read only for the sizes of its launches."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from math import prod
from typing import cast

from xdsl.dialects.builtin import ModuleOp, UnitAttr
from xdsl.ir import Block, Operation

from vyreir.diagnostics import Diagnostic, Location, Reporter, Source, VyreError
from vyreir.dialect import ops
from vyreir.dialect.builder import new_kernel
from vyreir.dialect.navigation import location_attr, walk
from vyreir.dialect.op_rules import Invalid, check_launch
from vyreir.dialect.verifier import verify_kernel
from vyreir.formats.mlir.dialects import access, arith, control, gpu, iree, memref, vector
from vyreir.formats.mlir.importer.scope import Handler, Scope, Surroundings, Value, vector_of
from vyreir.formats.mlir.parsing import generic, mlir_opt, text
from vyreir.formats.mlir.parsing.launches import Function, Launch, kernel_functions
from vyreir.formats.options import NoKernelError, ReadOptions

_DIALECTS = arith, control, memref, access, vector, gpu, iree
HANDLERS: dict[str, Handler] = {
    name: handler for dialect in _DIALECTS for name, handler in dialect.HANDLERS.items()
}

_SPLIT_MARKER = re.compile(r"(?m)^// -----$")


def read(source: Source, options: ReadOptions, report: Reporter) -> ModuleOp:
    found = [each for part in source.split(_SPLIT_MARKER) for each in _functions(part)]
    if not found and not re.fullmatch(r"(?:\s++|//[^\n]*+)*+", source.text):
        advice = "a kernel is a gpu.func marked 'kernel', or the body of a gpu.launch"
        raise NoKernelError.at(Location(source.name), "the input holds no GPU kernel", advice)
    names = _distinct_names([function for function, _ in found])
    kernels, refusals = [], list[Diagnostic]()
    for name, (function, original) in zip(names, found, strict=True):
        if options.kernel in names and name != options.kernel:
            continue
        try:
            kernels.append(_kernel(name, function, original, options, report))
        except VyreError as error:
            refusals += error.diagnostics
    if refusals and not kernels:
        raise VyreError(*refusals)
    for refusal in refusals:
        report(refusal)
    return ModuleOp(kernels)


def _functions(source: Source) -> list[tuple[Function, Source | None]]:
    """Each with the user's text, if mlir-opt had to convert it."""
    try:
        root = generic.parse(source)
        reason = next((op.position for op in root.walk() if op.name == "gpu.launch"), None)
    except generic.CustomSyntax as custom:
        reason = custom.location
    if reason is not None:
        root = mlir_opt.convert(source, reason)
    try:
        return [(each, source if reason else None) for each in kernel_functions(root)]
    except ValueError as error:
        raise VyreError.at(root.where, f"cannot read the file's functions: {error}") from None


def _distinct_names(functions: Sequence[Function]) -> list[str]:
    """Outlining gives one name to the kernels of several modules."""
    stated = [each.op.attributes.get("vyre.name") for each in functions]
    own = [
        text.string(name) if name else each.name
        for name, each in zip(stated, functions, strict=True)
    ]
    uses, names = Counter(own), dict[str, None]()
    for name, function in zip(own, functions, strict=True):
        if uses[name] > 1 and function.module_name not in ("", name):
            name = f"{function.module_name}.{name}"
        while name in names:
            name = f"{name}.{len(names)}"
        names[name] = None
    return list(names)


def _sizes(function: Function, what: str, stated: Sequence[str]) -> ops.Dims | None:
    """From the function's attributes, or else from launches that all agree."""
    attributes = function.op.attributes
    written = next((attributes[name] for name in stated if name in attributes), None)
    given = {tuple(each.grid if what == "grid" else each.block) for each in function.launches}
    in_iree = re.search(rf"{what}_size = \[([0-9, ]+)\]", attributes.get("translation_info", ""))
    if written is not None:
        sizes = text.integers(written)
    elif in_iree:
        sizes = [*text.integers(f"[{in_iree[1]}]"), 1, 1][:3]
    elif len(given) == 1 and None not in (only := given.pop()):
        sizes = [text.integer(size or "") for size in only]
    else:
        return None
    check_launch(what, sizes)
    return cast(ops.Dims, tuple(sizes))


def _kernel(
    name: str, function: Function, original: Source | None, options: ReadOptions, report: Reporter
) -> ops.KernelOp:
    op = function.op
    launch = function.launches[0] if function.launches else Launch([], [], None, [])
    try:
        block = options.block or _sizes(
            function, "workgroup", ("known_block_size", "gpu.known_block_size")
        )
        grid = options.grid or _sizes(
            function, "grid", ("known_grid_size", "gpu.known_grid_size", "vyre.grid")
        )
        if block is None:
            advice = "give it with --block X,Y,Z, or set known_block_size"
            raise Invalid(f"the workgroup size of '{name}' is not known", advice)
        check_launch("workgroup", block)
        check_launch("grid", grid or block)
        shared_bytes = options.shared_bytes
        if shared_bytes is None and len(function.launches) == 1 and launch.shared_bytes:
            shared_bytes = text.integer(launch.shared_bytes)
    except Invalid as fault:
        raise VyreError.at(op.where, fault.message, fault.help) from None
    except ValueError as error:
        raise VyreError.at(op.where, f"cannot read the launch of '{name}': {error}") from None
    scope = Scope(Surroundings(function.symbols, block, shared_bytes, original, report), HANDLERS)
    with scope.at(op.where, f"the kernel '{name}'"):
        if scope.region(op.regions[0], _arguments(scope, op, launch)):
            raise ValueError("it returns a value")
    kernel = new_kernel(name, block, grid, {"in_bounds": UnitAttr()}, location_attr(op.where))
    _move_ops(scope.constants, kernel.block)
    _move_ops(scope.body, kernel.block)
    for each in reversed(walk(kernel)):
        if isinstance(each, ops.PureOp) and not each.result.uses and each.parent:
            each.parent.erase_op(each)
    scope.declarations.finish()
    _move_ops(scope.declarations.block, kernel.block, kernel.block.first_op)
    verify_kernel(kernel)
    return kernel


def _move_ops(source: Block, target: Block, before: Operation | None = None) -> None:
    for op in list(source.ops):
        op.detach()
        if before is None:
            target.add_op(op)
        else:
            target.insert_op_before(op, before)


def _arguments(scope: Scope, op: generic.Op, launch: Launch) -> list[Value]:
    """The block's arguments are the function's, then workgroup memory, then private memory."""
    arguments, attributes = op.regions[0][0].args, op.attributes
    signature = attributes.get("function_type", "()")
    own = len(text.items(signature[: text.end_of_item(signature, 1, ")") + 1]))
    shared = text.integer(attributes.get("workgroup_attributions", "0"))
    marks: dict[int, str] = {}
    for first, key in ((0, "arg"), (own, "workgroup_attrib"), (own + shared, "private_attrib")):
        marks.update(enumerate(text.items(attributes.get(f"{key}_attrs", "[]")), first))
    values, typical = dict[int, Value](), dict(enumerate(launch.arguments))
    for position, argument in enumerate(arguments):
        space = "" if position < own else "shared" if position < own + shared else "private"
        name = scope.argument_name(argument) or _host_name(scope, launch, position)
        name = name or f"{space or 'arg'}{position}"
        with scope.at(argument.location or op.where, f"the argument '{name}'"):
            given = text.entries(marks.get(position, "{}"))
            values[position] = _argument(
                scope, name, argument.type, space, given, typical.get(position)
            )
    return list(values.values())


def _host_name(scope: Scope, launch: Launch, position: int) -> str | None:
    origin = launch.origins[position] if position < len(launch.origins) else None
    if isinstance(origin, generic.Op):
        return scope.result_names(origin)[0]
    return None if origin is None else scope.argument_name(origin)


def _argument(
    scope: Scope, name: str, spelled: str, space: str, given: dict[str, str], typical: str | None
) -> Value:
    declare = scope.declarations
    if "vyre.length_of" in given:
        # Our export declares shared memory of a size set at launch on the argument for that size.
        view = declare.memory(name, text.memref_type(given["vyre.length_of"]), "shared", given)
        return view.dimensions[0].size
    if text.is_memref(spelled):
        memref = text.memref_type(spelled)
        shape = text.memref_type(typical).shape if typical and "*" not in typical else ()
        return declare.memory(name, memref, space or memref.space, given, shape)
    type = text.value_type(spelled)
    if type.shape is None:
        return declare.parameter(name, type, given, typical)
    elements = [declare.parameter(f"{name}{n}", type, {}, None) for n in range(prod(type.shape))]
    return vector_of(elements, type.shape)
