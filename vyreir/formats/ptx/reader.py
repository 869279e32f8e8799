"""Reads the kernels of a PTX file, with the launch that the file or Triton's metadata gives."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from math import prod

from xdsl.dialects.builtin import ModuleOp, StringAttr

from vyreir.diagnostics import Diagnostic, Location, Reporter, Source, VyreError
from vyreir.diagnostics.limits import MAX_OPS, MAX_THREADS, TOO_MANY_OPS
from vyreir.diagnostics.paths import shown_path
from vyreir.dialect.collecting import claim
from vyreir.dialect.op_rules import Invalid, check_launch
from vyreir.dialect.ops import Dims, KernelOp
from vyreir.dialect.verifier import verify_kernel
from vyreir.formats.drafting.draft import Refusal
from vyreir.formats.launch import likely_block, wanted_among
from vyreir.formats.options import KernelOptions, NoKernelError, ReadOptions
from vyreir.formats.ptx.blocks import Graph, Scope
from vyreir.formats.ptx.buffers import demangled
from vyreir.formats.ptx.kernel import lower_kernel
from vyreir.formats.ptx.lines import Lines, is_library
from vyreir.formats.ptx.syntax import Block, Directive, Function, PtxError, names_in, parse
from vyreir.hardware.targets import TARGETS

_NEWEST_VERSION = 9
_USUAL_THREADS = 256
_SOURCES = (".cu", ".cuh", ".h", ".hpp", ".inl", ".cc", ".cpp", ".py", ".mlir")
_LINE_FLAGS = "compile with -lineinfo, or in Numba with lineinfo=True"


def read(source: Source, options: ReadOptions, report: Reporter) -> ModuleOp:
    def shown(path: str) -> str:
        """A user's source is read like a header, for its lines and its `ignore` comments."""
        if not path.endswith(_SOURCES) or is_library(path) or not _is_readable(path):
            return os.path.normpath(path)
        options.on_include(path)
        return shown_path(path, source.name)

    try:
        file = PtxFile(source, shown)
    except PtxError as error:
        raise VyreError.at(source.locate(error.offset or 0), error.message) from None
    if not file.kernels:
        raise NoKernelError.at(Location(source.name, 1, 1), "the file defines no .entry")
    kernels, refusals = [], list[Diagnostic]()
    for name in file.chosen(options):
        try:
            kernels.append(file.kernel(name, options.for_kernel(name)))
        except VyreError as error:
            refusals += (each._replace(kernel=name) for each in error.diagnostics)
    if not kernels:
        raise VyreError(*refusals)
    for said in (*file.caveats(), *refusals):
        report(said)
    return ModuleOp(kernels)


class PtxFile:
    def __init__(self, source: Source, shown: Callable[[str], str]) -> None:
        """`shown` gives the name to report for the path in a `.file`."""
        if source.text.count(";") > MAX_OPS:
            raise PtxError(TOO_MANY_OPS)
        self._source, top = source, parse(source.text.removesuffix("\0"))
        self._target_at = _target_of(top)
        words = self._target_at.text.partition("//")[0].replace("compute_", "sm_")
        self._target = re.findall(r"\w+", words)[1:] or [""]
        self._lines, self._scope = Lines(source, top, shown), Scope().declare(top.statements)
        functions = (each for each in top.statements if isinstance(each, Function) and each.body)
        taken: dict[str, int] = {}
        self.kernels = {
            claim(kernel_name(each.name), taken, "."): each
            for each in functions
            if "entry" in each.qualifiers
        }
        self._budget = MAX_OPS
        self._assumed: dict[Dims, list[str]] = {}
        self._misfits: list[Diagnostic] = []

    def chosen(self, options: ReadOptions) -> list[str]:
        """By name, by a template's name or by symbol."""
        wanted = []
        for asked in options.kernels:
            covers, entries = KernelOptions(asked).covers, self.kernels.items()
            wanted += [name for name, e in entries if covers(name) or e.name == asked] or [asked]
        return wanted_among(
            self.kernels, options._replace(kernel=wanted), Location(self._source.name)
        )

    def kernel(self, name: str, options: ReadOptions) -> KernelOp:
        function = self.kernels[name]
        where, advice = self._source.locate(function.offset), None
        try:
            graph = Graph(function, self._scope, self._lines, self._budget)
            self._budget = graph.budget
            threads, shared_bytes = self._from_triton(function)
            given = function.qualifiers.get("reqntid") or threads
            x, y, z = [*(options.block or given or self._assume(name, graph)), 1, 1][:3]
            check_launch("workgroup", (x, y, z))
            self._misfits += _misfits(function, name, (x, y, z), where)
            if options.shared_bytes is not None:
                shared_bytes = options.shared_bytes
            kernel = lower_kernel(function, graph, self._lines, name, (x, y, z), shared_bytes)
        except PtxError as error:
            message = error.message
            where = where if error.offset is None else self._source.locate(error.offset)
        except Refusal as refusal:
            message, where = (
                refusal.message,
                self._lines.locate(refusal.at) if refusal.at else where,
            )
        except Invalid as fault:
            message, advice = fault.message, fault.help
        else:
            kernel.ptx_target = StringAttr(self._target[0])
            verify_kernel(kernel)
            return kernel
        raise VyreError.at(where, f"cannot import kernel '{name}': {message}", advice)

    def _from_triton(self, function: Function) -> tuple[tuple[int, ...], int | None]:
        """The block and the bytes of dynamic shared memory, from `NAME.json` beside `NAME.ptx`."""
        path = os.path.splitext(self._source.name)[0] + ".json"
        with suppress(VyreError, ValueError, RecursionError):
            match json.loads(Source.read(path).text) if os.path.isfile(path) else None:
                case {"name": function.name, "num_warps": int(warps), "shared": int(size)}:
                    return (32 * warps,), size if size >= 0 else None
        return (), None

    def _assume(self, name: str, graph: Graph) -> Dims:
        """`.maxntid` is a bound. nvcc's has one dimension, and so says nothing of the shape."""
        steps = (step.instruction for block in graph.nodes for step in block.steps)
        named = (each.text for step in steps for part in step.operands for each in names_in(part))
        axes = {each.removeprefix("%tid.") for each in named if each.startswith("%tid.")}
        x, y, z = [*(self.kernels[name].qualifiers.get("maxntid") or [0]), 1, 1][:3]
        if not 0 < x * y * z <= MAX_THREADS:
            x, y, z = _USUAL_THREADS, 1, 1
        block = (x, y, z) if y * z > 1 else likely_block(axes, x)
        self._assumed.setdefault(block, []).append(name)
        return block

    def caveats(self) -> Iterator[Diagnostic]:
        """Of the kernels that have been imported."""
        whole = Location(self._source.name)
        yield from self._misfits
        where = self._source.locate(self._target_at.offset)
        if self._target[0] not in TARGETS:
            message = f"there is no model of '{self._target[0]}', so the figures are another GPU's"
            yield Diagnostic("warning", message, where, "choose the nearest one with --target")
        if "debug" in self._target:
            message = "this is a debug build, which is not the one to audit: it is not optimised"
            yield Diagnostic("warning", message, where, "compile with -lineinfo in place of -G")
        if not self._lines.files:
            message = "the file has no line information, so findings point into the PTX"
            yield Diagnostic("warning", message, whole, _LINE_FLAGS)
        for block, (first, *others) in self._assumed.items():
            whose = f"'{first}'" + (f" and {len(others)} more" if others else "")
            message = (
                f"the file does not give the block of {whose}, so {_spelled(block)} is assumed"
            )
            yield Diagnostic("warning", message, whole, "give the real one with --block X,Y,Z")


def _is_readable(path: str) -> bool:
    return os.path.isfile(path) and os.access(path, os.R_OK)


def _spelled(block: Sequence[int]) -> str:
    return ",".join(map(str, block)).removesuffix(",1").removesuffix(",1")


def _misfits(function: Function, name: str, block: Dims, at: Location) -> Iterator[Diagnostic]:
    """A GPU refuses a launch that the kernel's own directives forbid."""
    exact, most = (function.qualifiers.get(each) for each in ("reqntid", "maxntid"))
    start = f"'{name}' cannot be launched with blocks of {_spelled(block)}: it"
    if exact and _spelled(exact) != _spelled(block):
        yield Diagnostic("warning", f"{start} needs {_spelled(exact)}", at, "leave out --block")
    elif most and 0 < prod(most) < prod(block):
        message = f"{start} takes at most {prod(most)} threads"
        yield Diagnostic("warning", message, at, "give the real block with --block X,Y,Z")


def _target_of(top: Block) -> Directive:
    """Raises unless the file's header is one that can be read."""
    found = {e.text.split()[0]: e for e in reversed(top.statements) if isinstance(e, Directive)}
    if missing := [each for each in (".version", ".target") if each not in found]:
        raise PtxError(f"a PTX file starts with '{missing[0]}', and this one has none")
    versions = [
        e for e in top.statements if isinstance(e, Directive) and e.text.split()[0] == ".version"
    ]
    if versions[1:]:
        message = "a second module starts here, so save each in a file of its own"
        raise PtxError(message, versions[1].offset)
    version = re.match(r"\.version\s+(\d{1,4})\.\d", found[".version"].text)
    if not version or int(version[1]) > _NEWEST_VERSION:
        message = f"unknown version of PTX: those up to {_NEWEST_VERSION}.x are read"
        raise PtxError(message, found[".version"].offset)
    size = found.get(".address_size")
    if not size or not re.match(r"\.address_size\s+64\b", size.text):
        raise PtxError("only '.address_size 64' is read", (size or found[".target"]).offset)
    return found[".target"]


def kernel_name(symbol: str) -> str:
    """
    >>> kernel_name("_ZN2ns3sumIfLi4EEEvPT_PFviE")
    'ns::sum<float, 4>'
    """
    name, depth = re.sub(r"\(anonymous namespace\)::|\[abi:\w*\]", "", demangled(symbol)), 0
    for at in reversed(range(len(name) * name.endswith(")"))):
        depth += (name[at] == ")") - (name[at] == "(")
        if not depth:
            return name[:at].removeprefix("void ") or symbol
    return name
