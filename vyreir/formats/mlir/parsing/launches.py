"""Finds a file's kernels, and what its host code says about how they are launched."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from vyreir.diagnostics import Source
from vyreir.formats.mlir.parsing import generic, text
from vyreir.formats.mlir.parsing.generic import Op

_MODULES = ("builtin.module", "gpu.module")
_FUNCTIONS = ("gpu.func", "func.func")
_IREE_LAUNCHES = ("iree_codegen.dispatch_config", "hal.executable.export")
_THREAD_IDS = ("gpu.thread_id", "gpu.global_id", "gpu.lane_id")


@dataclass
class Launch:
    """What is constant in one `gpu.launch_func`. The numbers are still text."""

    grid: Sequence[str | None] = (None, None, None)
    block: Sequence[str | None] = (None, None, None)
    shared_bytes: str | None = None
    arguments: Sequence[str | None] = ()
    """A scalar's value, or the type that a memref was cast from."""
    origins: Sequence[Op | generic.Value | None] = ()
    """What defines each argument, whose name an outlined kernel lacks."""
    lanes: str | None = None
    """The size of subgroup that IREE compiles the kernel for."""


@dataclass
class Function:
    symbol: str
    name: str
    """The kernel's own, where our export had to give it another symbol."""
    op: Op
    module_name: str
    symbols: dict[str, Op]
    launches: list[Launch] = field(default_factory=list)
    original: Source | None = None
    """The user's text, if mlir-opt converted it and so renamed its values."""
    root: Op | None = None
    """All the ops of its part of the file."""


def kernel_functions(root: Op) -> list[Function]:
    """Those marked as kernels or, in a file with none, the uncalled ones that read a thread id."""
    functions = list(_functions(root))
    found = [each for each in functions if {"gpu.kernel", "kernel"} & each.op.attributes.keys()]
    if not found:
        calls = (op for op in root.walk() if op.name == "func.call")
        called = {text.string(op.attributes.get("callee", "")) for op in calls}
        found = [
            each
            for each in functions
            if each.symbol not in called
            and each.op.attributes.get("function_type", "").endswith("()")
            if any(map(_tells_threads_apart, each.op.walk()))
        ]
    by_path = {(each.module_name, each.symbol): each for each in found}
    for host in functions:
        for path, launch in _launches(host.op):
            if path in by_path:
                by_path[path].launches.append(launch)
    for op in root.walk():
        if op.name in _IREE_LAUNCHES and "workgroup_size" in op.attributes:
            symbol = text.string(op.attributes.get("function_ref", "")) or op.symbol
            for function in (each for each in found if each.symbol == symbol):
                function.launches.append(_dispatch(op))
    return found


def _dispatch(op: Op) -> Launch:
    """Its region works out the grid."""
    block = [*map(str, text.integers(op.attributes["workgroup_size"])), "1", "1"][:3]
    inside = op.children()
    constants = (each for each in inside if each.name == "arith.constant")
    known = {r.name: each.attributes.get("value") for each in constants for r in each.results}
    grid = [known.get(each.name) for last in inside[-1:] for each in last.operands]
    return Launch(grid or [None], block, lanes=op.attributes.get("subgroup_size"))


def _tells_threads_apart(op: Op) -> bool:
    return op.name in _THREAD_IDS or (op.name == "scf.forall" and "mapping" in op.attributes)


def _functions(root: Op) -> Iterator[Function]:
    for module in root.walk():
        if module.name in _MODULES:
            symbols = {op.symbol: op for op in module.children() if "sym_name" in op.attributes}
            for op in module.children():
                if op.name in _FUNCTIONS and any(op.regions):
                    symbol = op.symbol or "kernel"
                    name = text.string(op.attributes.get("vyre.name", "")) or symbol
                    yield Function(symbol, name, op, module.symbol, symbols, root=root)


def _launches(host: Op) -> Iterator[tuple[tuple[str, ...], Launch]]:
    known: dict[str, str] = {}
    origins: dict[str, Op | generic.Value] = {}

    def visit(block: generic.Block) -> Iterator[tuple[tuple[str, ...], Launch]]:
        for argument in block.args:
            known.pop(argument.name, None)
            origins[argument.name] = argument
        for op in block.ops:
            for inner in (each for region in op.regions for each in region):
                yield from visit(inner)
            if op.name == "gpu.launch_func":
                path = re.findall(text.SYMBOL, op.attributes.get("kernel", ""))
                yield tuple(map(text.string, path[-2:])), _launch(op, known, origins)
            for result in op.results:
                known.pop(result.name, None)
                origins[result.name] = op
                if op.name == "arith.constant" and "value" in op.attributes:
                    known[result.name] = op.attributes["value"]
                elif op.name == "memref.cast" and op.operands:
                    known[result.name] = op.operands[0].type
                elif op.name == "memref.dim" and (size := _static_size(op, known)):
                    known[result.name] = size

    for block in host.regions[0]:
        yield from visit(block)


def _static_size(dim: Op, known: dict[str, str]) -> str | None:
    if len(dim.operands) != 2:
        return None
    memref, position = dim.operands
    sizes = re.match(r"memref<((?:(?:[0-9]+|\?)x)*)", known.get(memref.name, memref.type))
    if not sizes or position.name not in known:
        return None
    size = dict(enumerate(sizes[1].split("x"))).get(text.integer(known[position.name]))
    return None if size == "?" else size


def _launch(op: Op, known: dict[str, str], origins: dict[str, Op | generic.Value]) -> Launch:
    """The segments are: dependencies, grid, block, cluster, shared bytes, arguments, a stream."""
    sizes = text.integers(op.attributes.get("operandSegmentSizes", "[]"))
    values = [known.get(operand.name) for operand in op.operands]
    if len(sizes) < 12 or sum(sizes) != len(values) or min(sizes) < 0:
        return Launch()
    dims, shared, arguments = sizes[0], sum(sizes[:10]), sum(sizes[:11])
    return Launch(
        values[dims : dims + 3],
        values[dims + 3 : dims + 6],
        values[shared] if sizes[10] else None,
        values[arguments : arguments + sizes[11]],
        [origins.get(operand.name) for operand in op.operands[arguments : arguments + sizes[11]]],
    )
