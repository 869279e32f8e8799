"""
Wider rows for a kernel that was read as PTX: suggest, recompile, recount.

Such a kernel cannot be run, and its pointers are not followed in the source. So the one change is
a pad of a declared last dimension, and the evidence is that in the new PTX each thread touches the
same elements as before, each where the pad puts it.
"""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence, Set
from difflib import SequenceMatcher
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from xdsl.dialects.builtin import IntegerAttr, ModuleOp
from xdsl.ir import BlockArgument

from vyreir.analysis.facts import KernelFacts
from vyreir.diagnostics import Diagnostic, Location, Source, all_of, plural
from vyreir.dialect.collecting import grouped, reachable
from vyreir.dialect.kernel_names import qualified_name
from vyreir.dialect.keywords import Space
from vyreir.dialect.navigation import location_of, yielded
from vyreir.dialect.ops import BindingOp, ForOp, ParamOp
from vyreir.execution.costs import byte_addresses
from vyreir.execution.dependence import Dependence
from vyreir.execution.sites import Requests, Site
from vyreir.formats.cuda.importer.compiled import FromPtx
from vyreir.formats.cuda.importer.cursors import Node
from vyreir.formats.cuda.importer.file import one_at_a_time, shown
from vyreir.formats.cuda.importer.selection import Choice, Selection
from vyreir.formats.cuda.machine.compiler import CompileError, Compiler, Ptx
from vyreir.formats.cuda.machine.executions import Profile
from vyreir.formats.cuda.machine.listing import MachineCode
from vyreir.formats.cuda.patch.code import Code, real_path
from vyreir.formats.cuda.patch.machine_check import Comparison, Measure
from vyreir.formats.cuda.patch.notes import NOT_PATCHED, PATCHED, heading, is_about
from vyreir.formats.cuda.patch.patcher import Patch
from vyreir.formats.cuda.patch.recount import shared_counts
from vyreir.formats.host import HostCall
from vyreir.formats.launch import apply_launch
from vyreir.formats.options import ReadOptions
from vyreir.formats.patching import Obstacle, edited
from vyreir.hardware.requests import IDLE, WORD_BYTES, Ints
from vyreir.hardware.targets import Target
from vyreir.layout.layouts import Padding

_MEASURES = re.compile(rb"\b(?:sizeof|decltype|_*typeof_*)[\s(*&]*\Z")
_TAKEN = re.compile(rb"(?:(?<!&)&|&\s*\w+\s*[={(])[\s(]*\Z")
_FLAT = re.compile(rb"\[\s*0[uU]?\s*\]\s*\[(?!\s*\d+\s*\])")
"""`tile[0][i]` is how a whole array is often walked."""


def pad_compiled(
    patch: Patch,
    source: Source,
    options: ReadOptions,
    target: Target,
    conflicts: Set[tuple[str, str]],
    may_edit: Callable[[str], bool],
) -> Patch:
    """The patch with a pad for each of the `conflicts`, by kernel and array, that can have one."""
    files, gains, advice = dict(patch.files), [*patch.gains], [*patch.advice]
    main = os.path.realpath(source.name)
    wanted = ((qualified_name(kernel), label) for kernel, label in sorted(conflicts))
    arrays = grouped(
        (kernel, label)
        for kernel, label in wanted
        if not any(is_about(note, PATCHED, label, kernel) for note in patch.gains)
    )
    if not arrays:
        return patch

    def compiled(changed: dict[str, Source]) -> FromPtx:
        overlay = {**options.overlay, **{path: e[1] for path, e in files.items()}, **changed}
        text = Source(source.name, overlay.get(main, source).data)
        own = options._replace(overlay=overlay, every_launch=True, kernel=None, spare_args=True)
        selection = Selection(text, own)
        names = {each.name for each in selection.choices() if qualified_name(each.name) in arrays}
        return FromPtx(selection, names)

    with one_at_a_time():
        latest = compiled({})
        for kernel, labels in arrays.items():
            before = _Reading(latest, kernel, target)
            for label in filter(before.conflicts, dict.fromkeys(labels)):
                # The source's reasons are those that led here, such as a call that is not read.
                advice = [each for each in advice if not is_about(each, NOT_PATCHED, label, kernel)]
                try:
                    pad = _Pad(before, label, may_edit)
                    after = pad.checked(compiled)
                except Obstacle as obstacle:
                    message = f"{heading(NOT_PATCHED, label, kernel)}: {obstacle.reason}"
                    at = _unpatched(patch, obstacle.at or before.at)
                    advice.append(Diagnostic("note", message, at))
                    continue
                gains += (e._replace(location=_unpatched(patch, pad.at)) for e in pad.notes(after))
                files[pad.path] = files.get(pad.path, (pad.source,))[0], pad.patched
                before, latest = after, after.importer
    return Patch(files, gains, advice)


def _unpatched(patch: Patch, at: Location) -> Location:
    """A place in the patched text, as it is in the user's, since a patch may add lines."""
    if not (texts := patch.files.get(os.path.realpath(at.file))):
        return at
    old, new = (each.text.split("\n") for each in texts)
    for _, first, end, start, stop in SequenceMatcher(None, old, new).get_opcodes():
        if start < at.line <= stop:
            return at._replace(line=max(end - (stop - at.line), first + 1))
    return at


class _Launched(NamedTuple):
    choice: Choice
    facts: KernelFacts

    def __str__(self) -> str:
        return f"'{self.choice.name}' in blocks of {shown(self.facts.kernel.workgroup_size)}"

    def binding(self, label: str) -> BindingOp | None:
        shared = (e for e in self.facts.kernel.bindings if e.memory_space == Space.SHARED)
        return next((each for each in shared if each.label.data == label), None)

    def sites(self, label: str) -> list[Site]:
        binding = self.binding(label)
        return [each for each in self.facts.trace.sites.values() if each.access.binding is binding]


class _Reading:
    """Every instance and launch of one kernel, as nvcc compiles one text of the file."""

    def __init__(self, importer: FromPtx, kernel: str, target: Target) -> None:
        self.importer, self.kernel, self.target = importer, kernel, target
        self.selection = selection = importer.selection
        self.launched: list[_Launched] = []
        self.at = Location(selection.source.name)
        for choice in (each for each in importer.choices if qualified_name(each.name) == kernel):
            self.at = selection.unit.locate(choice.at)
            kernels = self.importer.read(choice)[0] if self.importer.entry(choice) else []
            apply_launch(ModuleOp(kernels), selection.options, self.at)
            self.launched += (_Launched(choice, KernelFacts(each, target)) for each in kernels)
        read = {self.importer.entry(each.choice) for each in self.launched}
        self.symbols = [each.symbol for each in self.importer.entries.named(kernel) if each in read]
        self.is_whole = read >= set(self.importer.entries.named(kernel)) and not any(
            HostCall.of(each.facts.kernel).left_out for each in self.launched
        )

    def conflicts(self, label: str) -> bool:
        """A patch of the source may have mended it. What was not read may still conflict."""
        sites = (e.facts.compiled[site.access] for e in self.launched for site in e.sites(label))
        return not self.launched or any(each.conflicts for each in sites)

    @cached_property
    def _machine_code(self) -> dict[str, MachineCode]:
        source, options = self.selection.source, self.selection.options
        ptx = Ptx(self.importer.entries.text, self.symbols)
        with tempfile.TemporaryDirectory() as scratch:
            cubin = Path(scratch, "out.cubin")
            return Compiler.find(options.target).assemble(ptx, source, options, cubin)

    def measure(self, launched: _Launched) -> Measure:
        entry, facts = self.importer.entry(launched.choice), launched.facts
        assert entry is not None
        dynamic = facts.kernel.attributes.get("shared_bytes")
        size = dynamic.value.data if isinstance(dynamic, IntegerAttr) else 0
        return Measure.of(self._machine_code[entry.symbol], facts, Profile(facts), size)


class _Pad:
    """Of one array. Raises an Obstacle if it can have none."""

    def __init__(self, before: _Reading, label: str, may_edit: Callable[[str], bool]) -> None:
        self._before, self._label, self._unit = before, label, before.selection.unit
        self._launched = [each for each in before.launched if each.sites(label)]
        self._declared = {each: self._declaration(each.choice) for each in self._launched}
        if len({each.position for each in self._declared.values()}) != 1:
            raise Obstacle("its declaration cannot be told from the source")
        declaration, options = self._declared[self._launched[0]], before.selection.options
        self.at = self._unit.locate(declaration.position)
        self.path = real_path(declaration.tree, declaration.position.file)
        is_main = declaration.position.file == self._unit.main_file
        if not (is_main or may_edit(self.path)):
            raise Obstacle("it is declared in a file that may not be edited", self.at)
        self.source = before.selection.source
        if not is_main:
            self.source = options.overlay.get(self.path) or Source.read(self.at.file)
        self._code = Code({self.path: self.source}, [before.selection.mentions])
        self._bounds = self._code.bounds(declaration)
        rank = len(self._unit.types.of(declaration).subscripted)
        if rank < 2 or len(self._bounds) != rank or declaration.spelled != declaration.position:
            raise Obstacle("it is not declared with rows whose length can be edited", self.at)
        if escapes := self._escapes(declaration, rank):
            self._require_all_read(escapes[0], is_main)
        self._require_all_compared()
        self._extra = self._best_extra()
        self.patched = edited(self.source, self._code.increased(self._bounds[-1], self._extra))

    def _declaration(self, choice: Choice) -> Node:
        variables = choice.function.locals if isinstance(choice.function, Node) else []
        found = [each for each in variables if each.name == self._label]
        if len(found) != 1 or found[0].is_extern or found[0].ask("isInvalidDeclaration"):
            raise Obstacle("only an array of fixed size that the kernel itself declares is padded")
        if not self._unit.types.of(found[0]).is_complete:
            raise Obstacle("its size is not known")
        return found[0]

    def _escapes(self, declaration: Node, rank: int) -> list[Location]:
        """The mentions that may do more than read or write one element, in any branch."""
        code, mentions = self._code, self._before.selection.mentions
        function = self._launched[0].choice.function
        assert isinstance(function, Node)
        basis, found = mentions.basis([function.extent]), []
        for file, at in mentions.of(self._label):
            where = self._unit.locate(self._unit.position_at(file, at))
            macro = mentions.macro_at(file, at)
            if macro and macro.name in basis.names and self._label not in macro.parameters:
                raise Obstacle("a macro names it", where)
            if not function.extent.holds(file, at) or at == declaration.position.offset:
                continue
            end, depth, lead = at + len(self._label.encode()), 0, code.bare[max(at - 200, 0) : at]
            start = end
            while inside := code.enclosed(end):
                end, depth = inside.end + 1, depth + 1
            if depth < rank - 1 or (depth < rank and _MEASURES.search(lead)):
                raise Obstacle("it is used as a whole, or its size is taken", where)
            is_passed = lead.rstrip()[-1:] in b"(," and code.bare[code.next_token(end)] in b"),"
            if (
                depth < rank
                or is_passed
                or _TAKEN.search(lead)
                or _FLAT.search(code.bare, start, end)
            ):
                found.append(where)
        included = (each for places in self._unit.inclusions.values() for each in places)
        if any(function.extent.holds(each.file, each.offset) for each in included):
            raise Obstacle("the kernel includes a file", self.at)
        return found

    def _require_all_compared(self) -> None:
        """A pointer or a subscript may run into the next row, which only its addresses can show."""
        for launched in self._before.launched:
            binding, dependence = launched.binding(self._label), launched.facts.dependence
            for op in binding.opaque_users if binding else ():
                raise Obstacle(f"'{op.source_name.data}' may access it", location_of(op))
            for site in launched.sites(self._label):
                makers = _makers(site, dependence)
                if any(isinstance(each, ParamOp) for each in makers):
                    why = "its addresses depend on a parameter"
                elif site.addresses != "known" or any(e.op in makers for e in dependence.accesses):
                    why = "its addresses are not known"
                elif not site.counts.requests:
                    why = f"it does not run in {launched}"
                else:
                    continue
                raise Obstacle(f"this access may leave its row, and {why}", location_of(site.op))

    def _require_all_read(self, escape: Location, is_main: bool) -> None:
        """Where rows are likely to be crossed, code that was not compiled here counts too."""
        mentions = self._before.selection.mentions
        functions = (e.choice.function for e in self._launched)
        basis = mentions.basis(each.extent for each in functions if isinstance(each, Node))
        faults = {
            "some instance of the kernel was not read": not self._before.is_whole,
            "other files may make other instances or launches": not is_main
            or not self._unit.source.name.endswith(".cu"),
            "an #if switches off some of the code": any(
                any(extent.holds(file, each.start) for extent in basis.extents)
                and not all(mentions.is_active(file, branch) for branch in each.branches)
                for file, each in basis.conditionals
            ),
        }
        if reason := next((each for each, holds in faults.items() if holds), None):
            raise Obstacle(f"an access may cross its rows here, and {reason}", escape)

    def _padding(self, launched: _Launched, extra: int) -> Padding:
        """In bytes."""
        row, element = self._unit.types.of(self._declared[launched]).subscripted[-2:]
        return Padding(row.size, extra * element.size)

    def _best_extra(self) -> int:
        """Elements to add. Within one turn round the banks, as more would repeat them."""
        turn = self._launched[0].facts.target.banks * WORD_BYTES
        most = max(turn // min(self._padding(each, 1).extra for each in self._launched), 1)
        costs = {n: sum(self._cost(each, n) for each in self._launched) for n in range(most + 1)}
        if not (best := min(costs, key=costs.__getitem__)):
            raise Obstacle("no wider row gains", self.at)
        return best

    def _cost(self, launched: _Launched, extra: int) -> float:
        padding, prices, total = self._padding(launched, extra), launched.facts.target.weights, 0.0
        sites = [launched.facts.compiled[each.access] for each in launched.sites(self._label)]
        if any(padding.extra % each.written.access.value_type.bytes for each in sites):
            return np.inf
        if any(padding.extra % part.bytes for each in sites for part in each.parts):
            sites = [type(each)(each.written) for each in sites]
        for site in sites:
            unit = site.written.access.binding.buffer.element.bytes
            for part in site.parts:
                indices, weights = part.requests
                moved = np.where(indices == IDLE, IDLE, padding.apply(indices * unit) // unit)
                counts = site.counts_of(part._replace(requests=Requests(moved, weights)))
                total += counts.wavefronts * prices.wavefronts
                total += counts.requests * prices.instructions
        return total

    def checked(self, compiled: Callable[[dict[str, Source]], FromPtx]) -> _Reading:
        try:
            importer = compiled({self.path: self.patched})
            after = _Reading(importer, self._before.kernel, self._before.target)
            if list(map(str, after.launched)) != list(map(str, self._before.launched)):
                raise self._withheld("the kernel's instances or launches would change")
            pairs = list(self._pairs(after))
            for old, new in pairs:
                self._require_moved(old, new)
            compared = [Comparison(self._before.measure(a), after.measure(b)) for a, b in pairs]
        except CompileError as error:
            raise self._withheld(error.diagnostics[0].message) from None
        if not any(each.saved > 0 for each in compared):
            raise self._withheld("the recount shows no gain")
        for (old, _), each in zip(pairs, compared, strict=True):
            if harm := each.harm(others_gain=True):
                raise self._withheld(f"{old} would {harm} ({each})")
        return after

    def _pairs(self, after: _Reading) -> Iterator[tuple[_Launched, _Launched]]:
        pairs = zip(self._before.launched, after.launched, strict=True)
        return (each for each in pairs if each[0] in self._declared)

    def _require_moved(self, old: _Launched, new: _Launched) -> None:
        touched = _touched(old.sites(self._label), self._padding(old, self._extra))
        found = _touched(new.sites(self._label), None)
        for place in {**touched, **found}:
            if not np.array_equal(touched.get(place, []), found.get(place, [])):
                reason = f"this access in {old} would not move with the rows"
                raise self._withheld(reason, Location(*place[:2], 1))

    def _summary(self) -> str:
        padding = self._padding(self._launched[0], 1)
        count = padding.pitch // padding.extra
        return f"rows of {count + self._extra}, not {count}"

    def _withheld(self, reason: str, at: Location | None = None) -> Obstacle:
        return Obstacle(f"with {self._summary()}, {reason}", at or self.at)

    def notes(self, after: _Reading) -> Iterator[Diagnostic]:
        label = self._label
        for old, new in self._pairs(after):
            first, second = (shared_counts(each.facts, label) for each in (old, new))
            machine = Comparison(self._before.measure(old), after.measure(new))
            message = (
                f"patched '{label}' in {old} to have {plural(self._extra, 'more element')} a row: "
                f"{first.ways}-way to {second.ways}-way, {first.wavefronts} to {second.wavefronts} "
                f"modelled wavefronts, {new.facts.shared_bytes - old.facts.shared_bytes:+} bytes, "
                f"{machine}"
            )
            yield Diagnostic("note", message, self.at)
        launches = all_of(dict.fromkeys(map(str, self._launched)))
        message = (
            f"compared only the addresses of '{label}', and no results, in the PTX of {launches}"
        )
        yield Diagnostic("note", message, self.at)


def _makers(site: Site, dependence: Dependence) -> set[object]:
    """The ops that decide its addresses, or how far a counter in them runs."""

    def inputs(value: Hashable) -> Iterable[Hashable]:
        if isinstance(value, BlockArgument) and (loop := value.block.parent_op()):
            ends = [loop.upper] if isinstance(loop, ForOp) else yielded(value.block)[:1]
            return dependence.needed_for(ends, [])
        return ()

    values = reachable(dependence.needed_for(site.access.inputs, []), inputs)
    return {getattr(each, "owner", None) for each in values}


def _touched(sites: Sequence[Site], padding: Padding | None) -> dict[tuple[str, int, str], Ints]:
    """For each line and direction, the pairs of a thread and a byte, whatever the unrolling."""
    found = []
    for site in sites:
        at, access = location_of(site.op), site.access
        key = (*(at or ("", 0))[:2], str(access.direction))
        for indices in {id(e.indices): e.indices for e in site.visits}.values():
            indices = np.broadcast_to(indices, (len(indices), site.batch.threads))
            threads = np.nonzero(indices != IDLE)[1]
            starts = byte_addresses(access, indices)[indices != IDLE]
            places = starts[:, None] + np.arange(access.value_type.bytes)
            places = padding.apply(places) if padding else places
            found.append((key, np.unique(places + (threads[:, None] << 32))))
    return {key: np.unique(np.concatenate(each)) for key, each in grouped(found).items()}
