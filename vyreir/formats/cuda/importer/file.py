"""Imports the kernels of a file, settling for each what the user did not say."""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cached_property, partial
from math import prod
from typing import NamedTuple

from xdsl.dialects.builtin import StringAttr

from vyreir.diagnostics import Diagnostic, Location, Source, VyreError, all_of
from vyreir.diagnostics.limits import MAX_THREADS, TOO_MANY_OPS
from vyreir.dialect.builder import dims_attr
from vyreir.dialect.keywords import Space
from vyreir.dialect.literals import format_number, literal
from vyreir.dialect.navigation import walk
from vyreir.dialect.op_rules import Invalid, check_launch, refused_at
from vyreir.dialect.ops import Dims, KernelOp, LocalIdOp
from vyreir.dialect.types import type_of
from vyreir.formats.cuda.importer.cursors import Node, Refusal
from vyreir.formats.cuda.importer.kernel import Lowered, lower_kernel
from vyreir.formats.cuda.importer.launches import Launch, launch_bounds
from vyreir.formats.cuda.importer.missing_headers import UnreadHeaders, missing_header_notes
from vyreir.formats.cuda.importer.op_counts import first_past_the_limit, past_the_limit_as_typed
from vyreir.formats.cuda.importer.selection import Choice, Selection
from vyreir.formats.drafting.hints import NO_HINTS
from vyreir.formats.launch import likely_block
from vyreir.formats.options import ReadOptions

IF_THE_BLOCK_IS_WRONG = "if that is wrong, add --block X,Y,Z"
_USUAL_THREADS = 256
_HOW_OPS_COUNT = "statements and operators are counted, with macros expanded and calls inlined"
# What our own writer puts above a kernel.
_LAUNCH_COMMENT = re.compile(
    rb"// Launch with blocks of (\d{1,4}) x (\d{1,4}) x (\d{1,4}) threads.*\n(?://.*\n)*\Z"
)

# Importing changes the interpreter's recursion limit and hooks, and it forks, which must not
# happen while another thread holds one of clang's locks.
_one_at_a_time = threading.Lock()


def _renew_lock() -> None:
    global _one_at_a_time
    _one_at_a_time = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


class ImportedFile(NamedTuple):
    selection: Selection
    kernels: list[Lowered]
    notes: list[Diagnostic]
    refusals: list[Diagnostic]
    asked: list[str]
    """The instances that only the command line or a guess makes."""


def one_at_a_time() -> AbstractContextManager[object]:
    """Hold it to parse or lower anything."""
    return _one_at_a_time


def import_file(source: Source, options: ReadOptions) -> ImportedFile:
    if options.block is not None:
        with refused_at(Location(source.name)):
            check_launch("workgroup", options.block)
    if where := past_the_limit_as_typed(source, options.kernels):
        raise VyreError.at(where, TOO_MANY_OPS, _HOW_OPS_COUNT)
    with one_at_a_time():
        return _import_chosen(Selection(source, options))


def _import_chosen(selection: Selection) -> ImportedFile:
    choices = selection.choices()
    if selection.options.every_launch:
        from vyreir.formats.cuda.importer.host.importer import EveryLaunch

        importer: Importer = EveryLaunch(selection, choices)
    else:
        importer = Importer(selection, choices)
    kernels, refusals = [], []
    for choice in importer.choices:
        try:
            kernels += importer.kernels(choice)
        except Refusal as refusal:
            where = selection.unit.locate(refusal.at or choice.at)
            message = f"cannot import '{choice.name}': {refusal.message}"
            guessed = "its template arguments are a guess: give them with --kernel 'NAME<...>'"
            advice = refusal.help or (guessed if choice.is_guess else None)
            refusals.append(Diagnostic("error", message, where, advice, kernel=choice.name))
    notes = [*missing_header_notes(selection.unit), *importer.notes()]
    if selection.options.every_launch and kernels:
        file = Location(selection.source.name)
        notes += (Diagnostic("note", each, file) for each in selection.switched_off())
    for each in selection.left_to_others():
        name, where = each.qualified_name, selection.unit.locate(each.position)
        notes.append(Diagnostic("note", f"'{name}' is not launched here", where, kernel=name))
    asked = [each.name for each in choices if not selection.makes(each)]
    return ImportedFile(selection, kernels, notes, refusals, asked)


class _Assumption(NamedTuple):
    """`{}` in the message stands for the kernels that it is made of."""

    message: str
    advice: str | None = None


class Importer:
    def __init__(self, selection: Selection, choices: Sequence[Choice]) -> None:
        self.selection, self.unit, self.choices = selection, selection.unit, choices
        self._functions = [each.function for each in choices if isinstance(each.function, Node)]
        if last := first_past_the_limit(self._functions):
            raise VyreError.at(self.unit.locate(last.position), TOO_MANY_OPS, _HOW_OPS_COUNT)
        self._unread = UnreadHeaders(selection.mentions)
        self._hints = NO_HINTS
        self._assumed: dict[_Assumption, dict[str, Choice]] = {}

    def notes(self) -> list[Diagnostic]:
        """Kernels that share an assumption share its note."""
        shared = []
        for (what, advice), by_name in self._assumed.items():
            choices = list(by_name.values())
            others = f" and {len(choices) - 1} more" if len(choices) > 1 else ""
            message = what.replace("{}", f"'{choices[0].name}'{others}", 1)
            shared.append(Diagnostic("note", message, self.unit.locate(choices[0].at), advice))
        return shared

    def options(self, choice: Choice) -> ReadOptions:
        return self.selection.options.for_kernel(choice.name)

    def kernels(self, choice: Choice) -> list[Lowered]:
        launch, shared_bytes = self.likeliest_launch(choice)
        return [self.kernel(choice, launch, self.options(choice).block, shared_bytes)]

    def likeliest_launch(self, choice: Choice) -> tuple[Launch | None, int | None]:
        """If possible one with the user's block, and the bytes of dynamic shared memory."""
        options, launches = self.options(choice), self.selection.launches_of(choice)
        launches = [each for each in launches if each.is_reached] or launches
        fitting = [
            each for each in launches if not each.block or options.block in (None, each.block)
        ]
        launch = min(fitting or launches, key=_unlikeliness, default=None)
        # The array has one length, which must do for every launch of this block size.
        sizes = [each.shared_bytes for each in fitting if launch and each.block == launch.block]
        largest = None if None in sizes else max(filter(None, sizes), default=None)
        return launch, largest if options.shared_bytes is None else options.shared_bytes

    def kernel(
        self, choice: Choice, launch: Launch | None, block: Dims | None, shared_bytes: int | None
    ) -> Lowered:
        function = choice.function
        if isinstance(function, Refusal):
            raise function
        assumptions = []
        if choice.is_guess:
            advice = f"name another as in --kernel '{choice.name}'"
            assumptions.append(_Assumption("assuming the instance {}", advice))
        taken = []
        if block is None and launch and (block := launch.block):
            try:
                check_launch("workgroup", block)
            except Invalid as fault:
                raise Refusal(fault.message, "give another with --block X,Y,Z", launch.at) from None
            taken.append(f"blocks of {shown(block)} threads")
        lower = partial(self._lower, function, choice.name, shared_bytes)
        if block := block or self._block_in_comment(function):
            lowered = lower(block)
        else:
            lowered, assumption = self._with_likely_block(function, lower)
            assumptions.append(assumption)
        if launch and (taken := taken + _take(launch, lowered.kernel, self.options(choice))):
            at = self.unit.locate(launch.at)
            where = f"on line {at.line}" if launch.at.file == choice.at.file else f"at {at}"
            message = f"taking {all_of(taken)} for {{}} from the launch {where}"
            assumptions.append(_Assumption(message))
        if lowered.dynamic and shared_bytes is None:
            unknown = "the size of the extern __shared__ memory of {} is unknown"
            assumptions.append(_Assumption(unknown, "add --shared-bytes N"))
        for assumption in assumptions:
            self.assume(choice, *assumption)
        return lowered

    def assume(self, choice: Choice, message: str, advice: str | None) -> None:
        self._assumed.setdefault(_Assumption(message, advice), {})[choice.name] = choice

    def _lower(self, function: Node, name: str, shared_bytes: int | None, block: Dims) -> Lowered:
        soundness = self.selection.soundness
        lowered = lower_kernel(soundness, function, name, block, shared_bytes, self._hints)
        self._unread.add_guesses(lowered)
        return lowered

    @cached_property
    def _bounds(self) -> dict[Node, int]:
        return launch_bounds(self.unit, self._functions)

    def _bound(self, function: Node) -> int:
        """The most threads that its `__launch_bounds__` allows, or 0 if it has none."""
        return self._bounds.get(function, 0)

    def _with_likely_block(
        self, function: Node, lower: Callable[[Dims], Lowered]
    ) -> tuple[Lowered, _Assumption]:
        bound = self._bound(function)
        threads = bound if 0 < bound <= MAX_THREADS else _USUAL_THREADS
        lowered = lower((threads, 1, 1))
        if (block := self._likely_shape(lowered, threads)) != (threads, 1, 1):
            lowered = lower(block)
        reason = ", by __launch_bounds__" if threads == bound else ""
        assumed = f"assuming blocks of {shown(block)} threads for {{}}{reason}"
        return lowered, _Assumption(assumed, IF_THE_BLOCK_IS_WRONG)

    def _block_in_comment(self, function: Node) -> Dims | None:
        file, start, _ = function.extent
        line_start = self.unit.text.rfind(b"\n", 0, start) + 1
        found = _LAUNCH_COMMENT.search(self.unit.text, max(line_start - 2000, 0), line_start)
        if file != self.unit.main_file or found is None:
            return None
        x, y, z = map(int, found.groups())
        return (x, y, z) if 0 < prod((x, y, z)) <= MAX_THREADS else None

    def _likely_shape(self, lowered: Lowered, threads: int) -> Dims:
        """As many dimensions as the kernel uses, and as wide as the rows of its tiles."""
        used = {op.axis.data for op in walk(lowered.kernel) if isinstance(op, LocalIdOp)}
        declared = [each.declaration for each in lowered.buffers.values() if each.declaration]
        types = map(self.unit.types.of, declared)
        rows = [each.inner.count or 0 for each in types if each.inner.kind == "array"]
        return likely_block(used, threads, 32 if rows and min(rows) >= 32 else 16)


def _take(launch: Launch, kernel: KernelOp, options: ReadOptions) -> list[str]:
    """Makes its grid and its constant arguments the kernel's defaults, and names them."""
    taken = []
    if launch.grid and options.grid is None:
        kernel.attributes["grid"] = dims_attr(launch.grid)
        taken += [f"a grid of {shown(launch.grid)}"] if prod(launch.grid) > 1 else []
    params = {(each.null_of or each.label).data: each for each in kernel.params}
    for name, number in launch.arguments.items():
        if (param := params.get(name)) is None:
            continue
        type = type_of(param.result)
        if type.is_float or isinstance(number, int):
            param.default = literal(1 if param.null_of else number, type)
            value = "null" if param.null_of else format_number(param.typical or 0, type)
            taken += [] if name in options.args else [f"{name}={value}"]
    bindings = {b.label.data: b for b in kernel.bindings if b.memory_space == Space.GLOBAL}
    for names in launch.arrays:
        if len(group := [name for name in names if name in bindings]) > 1:
            for name in group:
                bindings[name].typical_array = StringAttr(group[0])
            taken.append("=".join(group))
    return taken


def _unlikeliness(launch: Launch) -> tuple[bool, bool]:
    """Best is a constant block, of a size that a GPU would accept."""
    return launch.block is None, prod(launch.block or ()) > MAX_THREADS


def shown(sizes: Dims) -> str:
    return " x ".join(map(str, sizes[: 3 if sizes[2] > 1 else 2 if sizes[1] > 1 else 1]))
