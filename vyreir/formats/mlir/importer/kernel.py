"""A function's launch sizes and arguments, and the kernel that its ops are moved into."""

from __future__ import annotations

import re
from contextlib import suppress
from math import prod
from typing import cast

from xdsl.dialects.builtin import UnitAttr
from xdsl.rewriter import InsertPoint, Rewriter

from vyreir.analysis.uniformity import find_divergence
from vyreir.diagnostics.limits import MAX_OPS, TOO_MANY_OPS
from vyreir.dialect import ops
from vyreir.dialect.builder import Builder, erase_unused, new_kernel
from vyreir.dialect.keywords import Space
from vyreir.dialect.locations import location_attr
from vyreir.dialect.navigation import walk
from vyreir.dialect.op_rules import Invalid, check_launch, refused_at
from vyreir.dialect.verifier import verify_kernel
from vyreir.formats.launch import doubt_lanes
from vyreir.formats.mlir.dialects import (
    access,
    arith,
    atomics,
    cf,
    control,
    counting,
    effects,
    forall,
    gpu,
    iree,
    llvm,
    matrices,
    memref,
    nvvm,
    opaque,
    vector,
)
from vyreir.formats.mlir.importer.scope import Dialects, Scope
from vyreir.formats.mlir.importer.trail import Trail
from vyreir.formats.mlir.importer.values import Value, shaped
from vyreir.formats.mlir.parsing import generic, text
from vyreir.formats.mlir.parsing.generic import Op
from vyreir.formats.mlir.parsing.launches import Function, Launch
from vyreir.formats.options import ReadOptions
from vyreir.hardware.targets import get_target

_SIZE_ATTRIBUTES = {
    "workgroup": ("known_block_size", "gpu.known_block_size"),
    "grid": ("known_grid_size", "gpu.known_grid_size", "vyre.grid"),
}
_GIVE_THE_BLOCK = "give it with --block X,Y,Z, or set known_block_size"
_TABLES = (
    *(arith, control, counting, forall, memref, access, atomics),
    *(vector, gpu, effects, iree, llvm, matrices, nvvm),
)
_DIALECTS = Dialects(
    {name: handler for table in _TABLES for name, handler in table.HANDLERS.items()},
    opaque.opaque,
    {*control.PASS_ON, counting.LOOP, *matrices.PASS_ON, *nvvm.HANDLERS},
    llvm.HANDLERS,
    cf.branching_region,
)


def _sizes(function: Function, what: str) -> ops.Dims | None:
    """From the function's attributes, or else the first launch's grid or every launch's block."""
    attributes = function.op.attributes
    written = [attributes[name] for name in _SIZE_ATTRIBUTES[what] if name in attributes]
    given = {tuple(each.block) for each in function.launches}
    if what == "grid":
        given = {tuple(each.grid) for each in function.launches[:1]}
    in_iree = re.search(rf"{what}_size = \[([0-9, ]+)\]", attributes.get("translation_info", ""))
    if written:
        sizes = text.integers(written[0])
    elif in_iree:
        sizes = [*text.integers(f"[{in_iree[1]}]"), 1, 1][:3]
    elif len(given) == 1 and None not in (only := given.pop()):
        sizes = [text.integer(size or "") for size in only]
    else:
        return None
    check_launch(what, sizes)
    return cast(ops.Dims, tuple(sizes))


def import_kernel(
    name: str, function: Function, options: ReadOptions
) -> tuple[ops.KernelOp, Trail]:
    op, options = function.op, options.for_kernel(name)
    launch = function.launches[0] if function.launches else Launch()
    with refused_at(op.where):
        is_fixed = "vyre.fixed_workgroup" in op.attributes
        block = (None if is_fixed else options.block) or _sizes(function, "workgroup")
        grid = options.grid or _sizes(function, "grid")
        assumed = None
        if options.block is None and block in (None, (1, 1, 1)):
            # A launch has this size until its loops are mapped.
            assumed = forall.workgroup_for(op, get_target(options.target).lanes)
        if (block := assumed or block) is None:
            raise Invalid(f"the workgroup size of '{name}' is not known", _GIVE_THE_BLOCK)
        check_launch("workgroup", block)
        check_launch("grid", grid or block)
        shared_bytes = options.shared_bytes
        if shared_bytes is None and len(function.launches) == 1 and launch.shared_bytes:
            shared_bytes = text.integer(launch.shared_bytes)
    dialects = _DIALECTS
    if get_target(options.target).cuda_arch is None:
        handlers = {k: each for k, each in dialects.handlers.items() if k not in matrices.WMMA}
        dialects = dialects._replace(handlers=handlers)
    scope = Scope(function, block, shared_bytes, dialects)
    if assumed:
        why = f"its workgroup is taken to be {','.join(map(str, block))}, to fit its 'scf.forall'"
        scope.guess(op.location, why, _GIVE_THE_BLOCK)
    with scope.at(op.location, f"the kernel '{name}'"):
        if sum(map(_elements_made, op.walk())) > MAX_OPS:
            raise Invalid(TOO_MANY_OPS, "an op on a vector counts once for each element")
        scope.trail.arguments = _arguments(scope, op, launch)
        if scope.region(op.regions[0], scope.trail.arguments):
            raise Invalid("it returns a value")
    marks = {
        "in_bounds": not scope.checks_bounds,
        "fixed_workgroup": is_fixed or scope.uses_workgroup_size,
        "may_fuse": scope.may_fuse or "vyre.may_fuse" in op.attributes,
    }
    attributes = {mark: UnitAttr() for mark, holds in marks.items() if holds}
    kernel = new_kernel(name, block, grid, attributes, op.location)
    for part in (scope.constants, scope.body):
        Rewriter.inline_block(part, InsertPoint.at_end(kernel.block))
    erase_unused(walk(kernel))  # mostly the 64-bit twins of indices
    scope.declarations.finish()
    Rewriter.inline_block(scope.declarations.block, InsertPoint.at_start(kernel.block))
    verify_kernel(kernel)
    if found := find_divergence(kernel, scope.unpromised, trust_reads=True):
        why = "every thread is taken to reach this 'gpu.all_reduce'"
        Builder(kernel.block, found.barrier.location).guess(why, "mark it 'uniform' if they do")
    # IREE compiles a kernel for one size of subgroup.
    compiled_for = op.attributes.get("translation_info", "")
    lanes = re.search(r"subgroup_size = ([0-9]{1,9})", compiled_for)
    if lanes := lanes or re.match(r"([0-9]{1,9})", launch.lanes or ""):
        doubt_lanes(kernel, int(lanes[1]), options.target)
    return kernel, scope.trail


def _elements_made(op: Op) -> int:
    """Vectors become scalars, so a short file can pass the limit. This finds out quickly."""
    with suppress(Invalid):
        is_elementwise = op.operands and op.name.startswith(("arith.", "math."))
        if op.results and (is_elementwise or op.name not in _DIALECTS.handlers):
            types = (text.plain_type(each.type) for each in op.results)
            return sum(prod(type.shape or ()) if type else 1 for type in types)
    return 1


def _arguments(scope: Scope, op: generic.Op, launch: Launch) -> list[Value]:
    """The block's arguments are the function's, then workgroup memory, then private memory."""
    arguments, attributes, own = op.regions[0][0].args, op.attributes, op.parameter_count
    shared = text.integer(attributes.get("workgroup_attributions", "0"))
    marks: dict[int, str] = {}
    for first, key in ((0, "arg"), (own, "workgroup_attrib"), (own + shared, "private_attrib")):
        marks.update(enumerate(text.items(attributes.get(f"{key}_attrs", "[]")), first))
    values, typical = list[Value](), dict(enumerate(launch.arguments))
    for position, argument in enumerate(arguments):
        space = "" if position < own else Space.SHARED if position < own + shared else Space.PRIVATE
        name = scope.names.of_argument(argument) or _host_name(scope, launch, position)
        if space and not name:
            keyword, first = (
                ("workgroup", own) if space == Space.SHARED else ("private", own + shared)
            )
            name = scope.names.of_attribution(argument, keyword, position - first)
        name = name or f"{space or 'arg'}{position}"
        location = argument.loc or op.loc or location_attr(argument.position or op.position)
        with scope.at(location, f"the argument '{name}'"):
            given = text.entries(marks.get(position, "{}"))
            try:
                value = _argument(scope, name, argument.type, space, given, typical.get(position))
            except text.Unsupported:
                value = opaque.foreign_argument(scope, name, argument.type, space)
        values.append(value)
    return values


def _host_name(scope: Scope, launch: Launch, position: int) -> str | None:
    origin = launch.origins[position] if position < len(launch.origins) else None
    if isinstance(origin, generic.Op):
        return scope.names.of_results(origin)[0]
    return None if origin is None else scope.names.of_argument(origin)


def _argument(
    scope: Scope, name: str, spelled: str, space: str, given: dict[str, str], typical: str | None
) -> Value:
    declare = scope.declarations
    if "vyre.length_of" in given:
        # Our export declares shared memory of a size set at launch on the argument for that size.
        view = declare.memory(name, text.memref_type(given["vyre.length_of"]), Space.SHARED, given)
        return view.dimensions[0].size
    if text.is_memref(spelled):
        memref = text.memref_type(spelled)
        shape = text.memref_type(typical).shape if typical and "*" not in typical else ()
        return declare.memory(name, memref, space or memref.space, given, shape)
    type = text.value_type(spelled)
    if type.shape is None:
        params = [declare.parameter(name, type.scalar, given, typical)]
    else:
        params = [declare.parameter(f"{name}{n}", type.scalar) for n in range(prod(type.shape))]
    elements = [scope.scalars.index_of(each) if type.is_index else each for each in params]
    return shaped(elements, type.shape)
