"""
A configuration is one instance of a kernel, in one build of the file, under one launch.

Where the file gives no block, one is assumed, and halved while it would take an access past the end
of an array. The audit's typical sizes decide only gain, so a kernel is also checked without them. A
`.cu` file is taken to hold all the instances of its templates, and a header is not.
"""

from __future__ import annotations

import os
import re
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from math import prod
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp

from vyreir.analysis.facts import KernelFacts
from vyreir.diagnostics import Location, Source
from vyreir.diagnostics.limits import MAX_THREADS
from vyreir.dialect.collecting import grouped, reachable
from vyreir.dialect.keywords import Space
from vyreir.dialect.ops import Dims
from vyreir.execution.support import with_instructions
from vyreir.formats.cuda.importer.cursors import Node, Refusal
from vyreir.formats.cuda.importer.file import Importer, shown
from vyreir.formats.cuda.importer.host.distinct import variants
from vyreir.formats.cuda.importer.instances import instance_name
from vyreir.formats.cuda.importer.kernel import Lowered
from vyreir.formats.cuda.importer.launches import Launch
from vyreir.formats.cuda.importer.selection import Choice, Selection
from vyreir.formats.cuda.includers import HEADERS
from vyreir.formats.cuda.patch.builds import Defines
from vyreir.formats.cuda.patch.flow import Functions
from vyreir.formats.launch import apply_launch
from vyreir.formats.options import ReadOptions
from vyreir.formats.patching import Obstacle
from vyreir.hardware.targets import Target, padded_size
from vyreir.layout.layouts import round_up
from vyreir.syntax.printer import print_kernel
from vyreir.transforms.flatten_buffers import flattened

# Dynamic memory of an unknown size is counted as what is touched, up to a multiple of this.
_ASSUMED_GRANULE = 1024
_MOST_ASSUMED = 1 << 18
_FEWEST_THREADS = 8
_NUMBER = re.compile(r"\b\d+")
_ERROR_DIRECTIVE = re.compile(rb"error\b")


class Reader:
    """Parses each build of one text once."""

    def __init__(
        self,
        source: Source,
        options: ReadOptions,
        target: Target,
        asked: Sequence[str] = (),
        beside: Reader | None = None,
    ) -> None:
        """
        `asked` are instances that the command line or a guess makes, and the file does not.
        A file that is read for the sake of another stands `beside` that one.
        """
        self.source, self.options, self.target, self.asked = source, options, target, asked
        self.defines, self.beside = tuple(options.defines), beside
        self.is_header = source.name.lower().endswith(HEADERS)
        self.selections: dict[Defines, Selection] = {}
        self.assumed: dict[str, Mapping[str, str]] = {}
        """For each instance whose conflicts show only at some size, the audit's typical values."""
        self._facts: dict[str, KernelFacts] = beside._facts if beside else {}
        self.blocks_met = cache(self._blocks_met)

    def over(self, texts: Mapping[str, Source], beside: Reader | None = None) -> Reader:
        """With these in place of the files at their real paths."""
        own = texts.get(os.path.realpath(self.source.name), self.source)
        options = self.options._replace(overlay={**self.options.overlay, **texts})
        other = Reader(Source(self.source.name, own.data), options, self.target, self.asked, beside)
        other.assumed = self.assumed
        return other

    def selection(self, defines: Defines) -> Selection:
        if defines not in self.selections:
            options = self.options._replace(kernel=None, defines=defines)
            self.selections[defines] = Selection(self.source, options)
        return self.selections[defines]

    def _blocks_met(self, defines: Defines) -> dict[str, list[Dims]]:
        """By instance, the constant blocks that the audit finds, through wrappers too."""
        options = self.options._replace(kernel=None, defines=defines, every_launch=True)
        selection = Selection(self.source, options)
        named = ((instance_name(kernel), kernel, met) for kernel, met in selection.met.items())
        return grouped(
            (name, each.launch.block)
            for name, kernel, met in named
            for each in variants(selection.unit, kernel, met, options.for_kernel(name), lambda: 0)
            if each.launch.block and not each.is_block_assumed
            if prod(each.launch.block) <= MAX_THREADS
        )

    def build(self, defines: Defines, kernels: Container[str]) -> Build:
        selection = self.selection(defines)
        choices = selection.every_instance(kernels, self.asked)
        return Build(self, defines, selection, choices, Importer(selection, choices))

    def facts(self, lowered: Lowered, overrides: bool) -> KernelFacts:
        """The user's `--arg` fills what the launch leaves open, or `overrides` the launch."""
        kernel = lowered.kernel
        options = self.options.for_kernel(kernel.sym_name.data)
        options = options._replace(block=None, per_kernel=(), spare_args=True)
        given = {each.label.data for each in kernel.params if each.default is not None}
        if overrides:
            assumed = self.assumed.get(kernel.sym_name.data, {})
            args = {name: text for name, text in assumed.items() if name not in given}
            options = options._replace(args={**args, **options.args})
        else:
            args = {name: text for name, text in options.args.items() if name not in given}
            options = options._replace(args=args, grid=None)
        apply_launch(ModuleOp([kernel]), options, Location(self.source.name))
        # A patch may give an array another shape, so addresses are compared flat.
        if (text := print_kernel(kernel)) not in self._facts:
            target = with_instructions(kernel, self.target)
            self._facts[text] = KernelFacts(flattened(kernel), target)
        return self._facts[text]


class Build(NamedTuple):
    reader: Reader
    defines: Defines
    selection: Selection
    choices: list[Choice]
    importer: Importer

    @property
    def under(self) -> str:
        """Its file and flags, for the end of a message."""
        flags = " ".join(f"-D {each}" for each in self.defines)
        file = f" from {self.reader.source.name}" if self.reader.beside else ""
        return f"{file} under {flags}" if flags else file

    def blocks_met(self, choice: Choice) -> list[Dims]:
        return self.reader.blocks_met(self.defines).get(instance_name(choice.function), [])

    def declared_bytes(self, choice: Choice) -> int:
        """Of static shared memory, in the instance and in all that it calls."""
        reached = reached_from(choice.function) if isinstance(choice.function, Node) else []
        types = (self.selection.unit.types.of(e) for e in reached if e.has_attribute("shared"))
        return sum(padded_size(each.size) for each in types if each.is_complete)

    def is_ruled_out(self, given: Iterable[str]) -> bool:
        """By an `#error` or an assertion, or for want of a macro that the user had to give."""
        unit = self.selection.unit
        needed = [f"'{each.partition('=')[0]}'" for each in given]
        return any(
            error.message.startswith("static assertion failed")
            or error.message.endswith(tuple(needed))
            or _ERROR_DIRECTIVE.match(unit.contents(error.at.file), error.at.offset)
            for error in unit.errors
            if error.at.file
        )


def reached_from(kernel: Node) -> list[Node]:
    """The functions and variables that it names, at any depth and in every branch."""

    def named_in(root: Node) -> Iterator[Node]:
        uses = (node.referenced for node in root.walk() if node.kind in ("DeclRefExpr", "CallExpr"))
        return (each.definition or each for each in uses if each and not each.in_prelude)

    return list(reachable([kernel], named_in))


@dataclass(eq=False)
class Configuration:
    build: Build
    choice: Choice
    launch: Launch | None
    lowered: Lowered
    facts: KernelFacts
    is_audited: bool
    """It is what the user asked about, with their flags. The others are the file's own."""

    def __post_init__(self) -> None:
        self.name, self.kernel = self.choice.name, self.lowered.functions[0]
        self.unit = self.build.selection.unit
        self.options = self.build.importer.options(self.choice)

    @cached_property
    def functions(self) -> Functions:
        return Functions(self.unit, self.lowered.functions)

    @property
    def dynamic_bytes(self) -> int | None:
        return self.lowered.dynamic.bytes if self.lowered.dynamic else None

    @property
    def block(self) -> str:
        return shown(self.facts.kernel.workgroup_size)

    def __str__(self) -> str:
        is_given = (self.launch and self.launch.block) or self.options.block
        is_met = self.facts.kernel.workgroup_size in self.build.blocks_met(self.choice)
        blocks = "blocks" if is_given or is_met else "assumed blocks"
        return f"'{self.name}' in {blocks} of {self.block}{self.build.under}"


def configurations(build: Build, choice: Choice, is_audited: bool) -> Iterator[Configuration]:
    """One for each launch that differs. An instance that is not launched gets the likeliest."""
    options, asked, unsized = build.importer.options(choice), None, None
    launches = {each.values: each for each in build.selection.launches_of(choice)}
    sure = {each.block for each in launches.values()}
    others = [each for each in dict.fromkeys(build.blocks_met(choice)) if each not in sure]
    blockless = next((each for each in launches.values() if not each.block), None)
    given = options.block or (others.pop(0) if others and not any(sure) else None)
    try:
        if is_audited or not launches:
            launch, size = build.importer.likeliest_launch(choice)
            block = given or (None if is_audited else _siblings_block(build, choice))
            lowered, asked = _lowered(build, choice, launch, block, size, is_audited)
            yield Configuration(build, choice, launch, lowered, asked, is_audited)
            if is_audited and choice.name in build.reader.assumed:
                # Assumed values decide only gain, so the change must also pass without them.
                lowered, unsized = _lowered(build, choice, launch, block, size, False)
                yield Configuration(build, choice, launch, lowered, unsized, False)
        for launch in launches.values():
            block, size = launch.block or given, launch.shared_bytes or options.shared_bytes
            lowered, facts = _lowered(build, choice, launch, block, size, False)
            if facts not in (asked, unsized):
                yield Configuration(build, choice, launch, lowered, facts, False)
        for block in others:
            size = (blockless and blockless.shared_bytes) or options.shared_bytes
            lowered, facts = _lowered(build, choice, blockless, block, size, False)
            if facts is not asked:
                yield Configuration(build, choice, blockless, lowered, facts, False)
    except Refusal as refusal:
        reason = f"'{choice.name}' could not be imported{build.under}: {refusal.message}"
        raise Obstacle(reason, build.selection.unit.locate(refusal.at or choice.at)) from None


def _siblings_block(build: Build, choice: Choice) -> Dims | None:
    """Of an instance that differs only in its types."""
    numbers = _NUMBER.findall(choice.name)
    instances = (each for each in build.choices if each.at == choice.at)
    siblings = (each for each in instances if _NUMBER.findall(each.name) == numbers)
    launches = (launch for each in siblings for launch in build.selection.launches_of(each))
    return next((each.block for each in launches if each.block), None)


def _lowered(
    build: Build,
    choice: Choice,
    launch: Launch | None,
    block: Dims | None,
    size: int | None,
    is_audited: bool,
) -> tuple[Lowered, KernelFacts]:
    """Where the block or the dynamic memory is unknown, it is fitted to what the kernel touches."""

    def lower(block: Dims | None, size: int | None) -> tuple[Lowered, KernelFacts]:
        lowered = build.importer.kernel(choice, launch, block, size)
        return lowered, build.reader.facts(lowered, is_audited)

    lowered, facts = lower(block, size)
    if block is None and not (launch and launch.block) and _overruns(facts):
        smaller = (lower(each, size) for each in _halvings(facts.kernel.workgroup_size))
        lowered, facts = min([(lowered, facts), *smaller], key=lambda each: _overruns(each[1]))
    touched = [
        (int(site.requests.indices.max(initial=0)) + op.span) * op.binding.buffer.element.bytes
        for op, site in facts.trace.sites.items()
        if op.binding.memory_space == Space.SHARED and op.binding.buffer.length is None
    ]
    if touched:
        size = min(round_up(max(touched), _ASSUMED_GRANULE), _MOST_ASSUMED)
        return lower(facts.kernel.workgroup_size, size)
    return lowered, facts


def _overruns(facts: KernelFacts) -> int:
    """How many accesses the block's size alone may take past the end of a shared array."""
    shared = (each for each in facts.kernel.bindings if each.memory_space == Space.SHARED)
    reaches = (
        (facts.ranges.offset(access), binding.buffer.length or _MOST_ASSUMED)
        for binding in shared
        for access in binding.touches
    )
    return sum(low >= 0 and length <= high < _MOST_ASSUMED for (low, high), length in reaches)


def _halvings(block: Dims) -> Iterator[Dims]:
    x, y, z = block
    while x * y > _FEWEST_THREADS:
        x, y = (x, y // 2) if y >= x else (x // 2, y)
        yield x, y, z
