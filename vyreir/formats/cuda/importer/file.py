"""Imports the kernels of a file, settling for each what the user did not say."""

from __future__ import annotations

import re
from collections.abc import Hashable, Mapping
from math import prod
from typing import NamedTuple

from vyreir.diagnostics import Diagnostic, Location, Source, VyreError
from vyreir.diagnostics.limits import MAX_THREADS
from vyreir.dialect.navigation import walk
from vyreir.dialect.op_rules import Invalid, check_launch
from vyreir.dialect.ops import Dims, LocalIdOp
from vyreir.formats.cuda.importer.cursors import Node, Refusal
from vyreir.formats.cuda.importer.declarations import DYNAMIC_SHARED
from vyreir.formats.cuda.importer.kernel import Lowered, lower_kernel
from vyreir.formats.cuda.importer.selection import Choice, Selection
from vyreir.formats.cuda.importer.unit import Unit
from vyreir.formats.options import ReadOptions

_USUAL_THREADS = 256
_MOST_HEADERS_NAMED = 4
# What our own writer puts above a kernel.
_LAUNCH_COMMENT = re.compile(
    rb"// Launch with blocks of (\d{1,4}) x (\d{1,4}) x (\d{1,4}) threads.*\n(?://.*\n)*\Z"
)


class ImportedFile(NamedTuple):
    unit: Unit
    kernels: list[Lowered]
    notes: list[Diagnostic]
    refusals: list[Diagnostic]


class Pinned(NamedTuple):
    block: Dims
    shared_bytes: int | None


def import_file(
    source: Source, options: ReadOptions, pinned: Mapping[str, Pinned] | None = None
) -> ImportedFile:
    """With `pinned`, only the kernels that it names, each with its own launch."""
    if options.block is not None:
        try:
            check_launch("workgroup", options.block)
        except Invalid as fault:
            raise VyreError.at(Location(source.name), fault.message) from None
    selection = Selection(source, options)
    choices = selection.choices()
    importer = _Importer(selection)
    kernels, refusals = [], []
    for choice in choices:
        if pinned is not None and choice.name not in pinned:
            continue
        launch = pinned[choice.name] if pinned else (options.block, options.shared_bytes)
        try:
            kernels.append(importer.kernel(choice, *launch))
        except Refusal as refusal:
            where = selection.unit.locate(refusal.at or choice.at)
            message = f"cannot import '{choice.name}': {refusal.message}"
            guessed = "its template arguments are a guess: give them with --kernel 'NAME<...>'"
            advice = refusal.help or (guessed if choice.is_guess else None)
            refusals.append(Diagnostic("error", message, where, advice))
    notes = [*_missing_headers(selection.unit), *importer.notes()]
    return ImportedFile(selection.unit, kernels, notes, refusals)


def _missing_headers(unit: Unit) -> list[Diagnostic]:
    if not unit.missing_headers:
        return []
    names = list(unit.missing_headers)
    listed = ", ".join(names[:_MOST_HEADERS_NAMED])
    if len(names) > _MOST_HEADERS_NAMED:
        listed += f" and {len(names) - _MOST_HEADERS_NAMED} more"
    message = f"going on without {listed}; if a kernel needs a macro from there, add -I DIR"
    return [Diagnostic("note", message, Location(unit.source.name))]


class _Importer:
    def __init__(self, selection: Selection) -> None:
        self.selection, self.unit = selection, selection.unit
        self._notes: dict[Hashable, Diagnostic] = {}
        self._assumed: dict[tuple[str, str | None], list[Choice]] = {}

    def notes(self) -> list[Diagnostic]:
        """Kernels that share an assumption share its note."""
        shared = []
        for (what, advice), choices in self._assumed.items():
            others = f" and {len(choices) - 1} more" if len(choices) > 1 else ""
            message = what.replace("{}", f"'{choices[0].name}'{others}", 1)
            shared.append(Diagnostic("note", message, self.unit.locate(choices[0].at), advice))
        return [*shared, *self._notes.values()]

    def kernel(self, choice: Choice, block: Dims | None, shared_bytes: int | None) -> Lowered:
        function = choice.function
        if isinstance(function, Refusal):
            raise function
        assumptions: list[tuple[str, str | None]] = []
        if choice.is_guess:
            example = f"--kernel '{choice.name}'"
            assumptions.append(("assuming the instance {}", f"name another as in {example}"))
        launches = [] if block and shared_bytes else self.selection.launches_of(function)
        sized = (each for each in launches if each.block)
        launch = min(sized, key=lambda each: prod(each.block or ()) > MAX_THREADS, default=None)
        if block is None and launch and launch.block:
            try:
                check_launch("workgroup", launch.block)
            except Invalid as fault:
                raise Refusal(fault.message, "give another with --block X,Y,Z", launch.at) from None
            block, line = launch.block, self.unit.locate(launch.at).line
            taken = f"taking blocks of {_shown(block)} for {{}} from the launch on line {line}"
            assumptions.append((taken, None))
        if shared_bytes is None and launch and launch.block == block:
            shared_bytes = launch.shared_bytes
        block = block or self._block_in_comment(function)

        def lower(dims: Dims) -> Lowered:
            return lower_kernel(self.selection.soundness, function, choice.name, dims, shared_bytes)

        if block is None:
            bound = self.selection.launch_bound(function)
            threads = bound if bound and 0 < bound <= MAX_THREADS else _USUAL_THREADS
            lowered = lower((threads, 1, 1))
            if (block := self._likely_shape(lowered, threads)) != (threads, 1, 1):
                lowered = lower(block)
            reason = ", by __launch_bounds__" if threads == bound else ""
            assumed = f"assuming blocks of {_shown(block)} for {{}}{reason}"
            assumptions.append((assumed, "if that is wrong, add --block X,Y,Z"))
        else:
            lowered = lower(block)
        is_dynamic = any(each.key == DYNAMIC_SHARED for each in lowered.buffers.values())
        if is_dynamic and shared_bytes is None:
            unknown = "the size of the extern __shared__ memory of {} is unknown"
            assumptions.append((unknown, "add --shared-bytes N"))
        for assumption in assumptions:
            self._assumed.setdefault(assumption, []).append(choice)
        for note in lowered.notes:
            self._notes.setdefault(note.message, note)
        return lowered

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
        width = 32 if rows and min(rows) >= 32 else 16
        if "z" in used and threads % 64 == 0:
            return 8, 8, threads // 64
        if "y" in used and threads % width == 0:
            return width, threads // width, 1
        return threads, 1, 1


def _shown(block: Dims) -> str:
    sizes = block[: 3 if block[2] > 1 else 2 if block[1] > 1 else 1]
    return f"{' x '.join(map(str, sizes))} threads"
