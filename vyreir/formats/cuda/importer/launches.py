"""
What the host code says about a kernel, where it says it with constants.

Launches are read as nvcc compiles them for the host, with `__CUDA_ARCH__` undefined. One that a
constant condition rules out counts only if the kernel has no other. `--arg` and `--block` give the
values of the variables that a launch passes, so a grid may follow from them. A pointer that is
passed twice makes its two parameters one array in a run.
"""

from __future__ import annotations

import re
from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property
from itertools import pairwise
from typing import NamedTuple

from vyreir.dialect.collecting import grouped
from vyreir.dialect.literals import Number, parse_number
from vyreir.dialect.ops import Dims
from vyreir.formats.cuda.importer.cursors import VARIABLES, Extent, Node, Position
from vyreir.formats.cuda.importer.host_changes import Callees, HostChanges
from vyreir.formats.cuda.importer.host_values import HostValues, Numbers
from vyreir.formats.cuda.importer.kernel import parameter_names
from vyreir.formats.cuda.importer.mentions import Mentions
from vyreir.formats.cuda.importer.objects import is_construction
from vyreir.formats.cuda.importer.soundness import Soundness
from vyreir.formats.cuda.importer.unit import Unit

CONFIGURE = ("cudaConfigureCall", "__cudaPushCallConfiguration")
_BOUND = re.compile(r"__attribute__\(\(launch_bounds\((.*?)\)\)\) ")


class Launch(NamedTuple):
    """None stands for what the host decides as it runs."""

    at: Position
    grid: Dims | None
    block: Dims | None
    shared_bytes: int | None
    arguments: Mapping[str, Number]
    """Those that are constant. A null pointer is 0."""
    arrays: Sequence[Sequence[str]]
    """The parameters in groups, of which each is given one pointer."""
    naming: Position
    """The kernel's name in the launch, or where it is assigned to the pointer that is launched."""
    is_reached: bool
    """False in a branch that a constant condition rules out, though another build may take it."""

    @property
    def values(self) -> Hashable:
        """All that the kernel can tell of it, but for the grid."""
        return self.block, self.shared_bytes, tuple(self.arguments.items())


def find_launches(
    mentions: Mentions,
    soundness: Soundness,
    wrappers: Sequence[Node],
    is_known: Callable[[Node, Position], bool] = lambda kernel, at: False,
) -> dict[Node, list[Launch]]:
    """By the definition of the kernel that they start. `wrappers` are instances of templates."""
    unit = mentions.unit
    found: dict[Node, list[Launch]] = {}
    marks, callees = _marks(mentions), Callees(mentions)
    instantiated = {wrapper.extent for wrapper in wrappers}
    for function in (*unit.declarations, *wrappers):
        host = _Host(soundness, function, HostChanges(mentions, function, callees))
        patterns = instantiated if function not in wrappers else ()
        for path in host.calls(marks[function.extent.file], patterns):
            call = path[-1]
            for kernel, naming in host.kernels_named(call.operands[0].bare()):
                if not is_known(kernel, call.position):
                    launch = host.launch(call, kernel, naming, host.reaches(path))
                    found.setdefault(kernel, []).append(launch)
    return found


def _marks(mentions: Mentions) -> dict[int, list[int]]:
    """In each file, the offsets of every `<<<`, and of the macros that lead to one."""
    marks: dict[int, list[int]] = defaultdict(list)
    macros = {"hipLaunchKernelGGL"}
    for file, directives in mentions.files.items():
        marks[file] = [mark.start() for mark in re.finditer(rb"<<<", directives.code)]
        macros |= {macro.name for macro in map(directives.macro_at, marks[file]) if macro}
    for name in mentions.through_macros(macros):
        for file, offset in mentions.of(name):
            insort(marks[file], offset)
    return marks


def launch_bounds(unit: Unit, kernels: Iterable[Node]) -> dict[Node, int]:
    """The most threads that each allows. Clang shows only a bound's text, so it is asked again."""
    texts = {each: found[1] for each in kernels if (found := _BOUND.search(each.printed))}
    numbers = {text: int(text) for text in texts.values() if text.isdecimal()}
    unknown = dict.fromkeys(text for text in texts.values() if text not in numbers)
    if probes := {f"__vyre_bound_{index}": text for index, text in enumerate(unknown)}:
        lines = "".join(f"__device__ const long {n} = ({text});\n" for n, text in probes.items())
        options = unit.options._replace(only_constants=True)
        for probe in Unit(unit.source, options, lines).declarations:
            if probe.name in probes and isinstance(probe.constant, int):
                numbers[probes[probe.name]] = probe.constant
    return {kernel: numbers[text] for kernel, text in texts.items() if text in numbers}


def _uncast(node: Node) -> Node:
    while (node := node.bare()).kind.endswith("CastExpr") and node.operands:
        node = node.operands[-1]
    return node


class _Host:
    """One host function."""

    def __init__(self, soundness: Soundness, function: Node, changes: HostChanges) -> None:
        self.unit, self.function = soundness.unit, function
        self._soundness, self._changes = soundness, changes
        self._values = HostValues(soundness, function, changes.may_change)
        self._likely_values = HostValues(soundness, function, changes.is_seen_to_change)
        """If functions that nothing declares leave their arguments alone."""
        self._ruled_out = cache(self._branch_not_taken)

    def calls(self, marks: list[int], left_out: Container[Extent]) -> Iterator[list[Node]]:
        """Each launch, after the nodes that lead to it."""
        path: list[Node] = []
        pending = [(self.function, 0)]
        while pending:
            node, depth = pending.pop()
            path[depth:] = [node]
            first = bisect_left(marks, node.extent.start)
            if first == len(marks) or marks[first] > node.extent.end or node.extent in left_out:
                continue
            second = node.operands[1].bare() if len(node.operands) > 1 else None
            if second and second.kind == "CallExpr" and second.name in CONFIGURE:
                yield [*path]
            else:
                pending += ((each, depth + 1) for each in node.children[::-1])

    def reaches(self, path: Sequence[Node]) -> bool:
        return not any(inner in self._ruled_out(outer) for outer, inner in pairwise(path))

    def _branch_not_taken(self, node: Node) -> list[Node]:
        """By a constant condition."""
        if node.kind not in ("IfStmt", "ConditionalOperator") or not node.operands:
            return []
        test, *arms = node.children[node.children.index(node.operands[0]) :]
        file, _, end = test.extent
        if arms and self.unit.code(file)[end : arms[0].extent.start].lstrip().startswith(b";"):
            test, *arms = arms  # as in `if (start(); ready)`
        holds = self._values.number(test)
        return [] if holds is None else arms[1:] if holds else arms[:1]

    def launch(self, call: Node, kernel: Node, naming: Node, is_reached: bool) -> Launch:
        sizes, values = call.operands[1].bare().operands[1:], self._values
        grid, block, shared, *_ = [*sizes, None, None, None]
        # libclang does not show a default argument in the call.
        declared = (naming.referenced or kernel).parameters
        arguments = [
            argument if argument.position.file else parameter.initializer or argument
            for argument, parameter in zip(call.operands[2:], declared, strict=False)
        ]
        blocks = values.dims(grid) if grid else None
        if grid and block and not blocks and (given := self._given(block, arguments, kernel)):
            asked = HostValues(self._soundness, self.function, self._changes.may_change, given)
            blocks = asked.dims(grid)
        threads = self._likely_values.dims(block) if block else None
        size = values.size(shared) if shared else 0
        passed = dict(zip(parameter_names(kernel), arguments, strict=False))
        numbers = {name: n for name, e in passed.items() if (n := values.number(e)) is not None}
        pointers = ((self._pointer(e), name) for name, e in passed.items() if name not in numbers)
        arrays = list(grouped(pointers).values())
        at = call.position
        return Launch(at, blocks, threads, size, numbers, arrays, naming.spelled, is_reached)

    def _pointer(self, node: Node) -> Hashable:
        """Equal for two arguments that are sure to be the same pointer."""
        if self.unit.types.of(node).kind != "pointer" or node.may_have_effects:
            return object()
        node, copies = _uncast(node), set()
        while (copy := self._passed(node)) and copy not in copies and copy.kind == "VarDecl":
            copies.add(copy)
            if not copy.initializer or not self._passed(_uncast(copy.initializer)):
                break
            node = _uncast(copy.initializer)
        return tuple(
            (each.kind, self.unit.types.of(each), each.referenced, each.constant)
            + ((each.operator,) if each.kind in ("UnaryOperator", "BinaryOperator") else ())
            for each in node.walk()
        )

    def _given(self, block: Node, arguments: list[Node], kernel: Node) -> dict[Node, Numbers]:
        """The variables that a launch passes on as they are, where the user gives their values."""
        options, types = self.unit.options.for_kernel(kernel.qualified_name), self.unit.types
        given: dict[Node, Numbers] = {}
        if options.block and (variable := self._passed(block)):
            type = types.of(variable)
            if str(type) == "dim3":
                given[variable] = options.block
            elif type.scalar and type.scalar.is_integer and options.block[1:] == (1, 1):
                given[variable] = options.block[:1]
        names = parameter_names(kernel)
        for argument, parameter, name in zip(arguments, kernel.parameters, names, strict=False):
            text, scalar = options.args.get(name), types.of(parameter).scalar
            variable = self._passed(argument) if text else None
            if text and scalar and variable and (own := types.of(variable).scalar):
                with suppress(ValueError):
                    given[variable] = (parse_number(text, own),)
        return given

    def _passed(self, node: Node) -> Node | None:
        """The variable that it copies, if that never changes."""
        node = node.bare()
        while (
            is_construction(node) and len(own := [n for n in node.operands if n.position.file]) == 1
        ):
            node = own[0].bare()
        variable = node.named
        if variable and variable.kind in VARIABLES and self._values.keeps_its_value(variable):
            return variable
        return None

    def kernels_named(self, callee: Node) -> list[tuple[Node, Node]]:
        """A launch through a function pointer may start any kernel that is assigned to it."""
        target, uses = callee.referenced, [callee]
        if target and target.kind == "VarDecl":
            sources = [target.initializer, *self._assignments.get(target, [])]
            nodes = (node for source in sources if source for node in source.walk())
            uses = [node for node in nodes if node.kind == "DeclRefExpr"]
        named = ((use.referenced, use) for use in uses)
        return [
            (function.definition, use)
            for function, use in named
            if function and function.kind == "FunctionDecl" and function.definition
        ]

    @cached_property
    def _assignments(self) -> dict[Node | None, list[Node]]:
        binary = (node for node in self.function.walk() if node.kind == "BinaryOperator")
        return grouped(
            (n.operands[0].referenced, n.operands[1]) for n in binary if n.operator == "="
        )
