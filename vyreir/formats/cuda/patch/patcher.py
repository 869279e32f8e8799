"""
Proposes a patch that removes a CUDA file's bank conflicts.

The text of a kernel serves all its instances, launches and builds. So each configuration that the
file names is imported, and a change is made only if it is safe by its form in all of them. The
patched file is then imported again, run against the original and recounted, and a change that
fails any of that gives way to the next best, or to advice.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from functools import cache
from itertools import chain
from typing import NamedTuple

from vyreir.analysis.facts import KernelFacts
from vyreir.diagnostics import Diagnostic, Location, Source, VyreError, all_of
from vyreir.dialect.collecting import connected, grouped
from vyreir.dialect.kernel_names import template_name
from vyreir.dialect.navigation import location_of
from vyreir.formats.cuda.importer.cursors import Refusal
from vyreir.formats.cuda.importer.directives import names_in
from vyreir.formats.cuda.importer.file import import_file, one_at_a_time, shown
from vyreir.formats.cuda.importer.kernel import Lowered
from vyreir.formats.cuda.importer.mentions import Mentions
from vyreir.formats.cuda.includers import Reach
from vyreir.formats.cuda.machine.compiler import Compiler
from vyreir.formats.cuda.patch import notes
from vyreir.formats.cuda.patch.accounting import name_of, require_accounted
from vyreir.formats.cuda.patch.changes import Change, Room
from vyreir.formats.cuda.patch.checks import Checks
from vyreir.formats.cuda.patch.code import real_path
from vyreir.formats.cuda.patch.configurations import Reader
from vyreir.formats.cuda.patch.family import Family, users_of
from vyreir.formats.cuda.patch.flow import Flow, Functions
from vyreir.formats.cuda.patch.index_search import index_functions
from vyreir.formats.cuda.patch.machine_check import Withheld
from vyreir.formats.cuda.patch.recount import shared_counts
from vyreir.formats.cuda.patch.rotated_rows import flipped_rows, rotated_rows
from vyreir.formats.cuda.patch.tiles import Memory, Tile, linked_to_conflicts, roots_of
from vyreir.formats.cuda.patch.wider_rows import wider_rows
from vyreir.formats.diffs import diff_of
from vyreir.formats.options import ReadOptions
from vyreir.formats.patching import Edit, Obstacle, Request, edited
from vyreir.hardware.targets import Target
from vyreir.transforms.bank_pad.plan import plan_layouts
from vyreir.transforms.bank_pad.rewrite import BankPad

MOST_INCLUDERS = 32
_UNSEEN = Obstacle(
    "it conflicts only at some sizes or in some launches",
    help="give their values with --arg and --block",
)


class Patch(NamedTuple):
    files: dict[str, tuple[Source, Source]]
    """Each that changes, before and after, by its real path."""
    gains: list[Diagnostic]
    """The recount of each change, and what was checked."""
    advice: list[Diagnostic]
    """Where there is no safe one."""

    @property
    def notes(self) -> list[Diagnostic]:
        return [*self.gains, *self.advice]

    @property
    def diff(self) -> bytes:
        """For `git apply`."""
        return diff_of(self.files)[0]


def propose_patch(
    source: Source,
    options: ReadOptions,
    target: Target,
    only: Iterable[tuple[str, str]] | None = None,
    compiler: Compiler | None = None,
    includers: Reach | None = None,
    assumed: Mapping[str, Mapping[str, str]] = {},
) -> Patch:
    """
    `only` names the arrays to patch, by kernel and binding.
    A declaration that serves several kernels is patched if it is named for any of them.
    With a `compiler`, a change must also pay in its machine code.
    With `includers`, it may reach into other files.
    `assumed` has typical arguments by kernel, for the conflicts that do not show without them.
    """
    return _Patcher(source, options, target, BankPad(), compiler, includers).run(only, assumed)


def patched(source: Source, options: ReadOptions, request: Request) -> bytes:
    """The file with that patch applied."""
    patch = _Patcher(source, options, request.target, request.bank_pad, None, None).run(None, {})
    for note in patch.notes:
        request.report(note)
    return next((after for _, after in patch.files.values()), source).data


class _Conflict(NamedTuple):
    """A shared binding of a kernel that was audited."""

    lowered: Lowered
    label: str

    @property
    def key(self) -> tuple[str, str]:
        return _array_key(self.lowered.kernel.sym_name.data, self.label)


def _array_key(kernel: str, label: str) -> tuple[str, str]:
    """One declaration serves all the instances of a template."""
    return template_name(kernel), label


class _Attempt(NamedTuple):
    """What came of one family."""

    advice: list[Diagnostic]
    gains: Sequence[Diagnostic] = ()
    edits: Mapping[str, list[Edit]] = {}
    sources: Mapping[str, Source] = {}
    kernels: Set[str] = frozenset()


class _Patcher:
    def __init__(
        self,
        source: Source,
        options: ReadOptions,
        target: Target,
        bank_pad: BankPad,
        compiler: Compiler | None,
        includers: Reach | None,
    ) -> None:
        options = options._replace(target=target.name)
        self._bank_pad, self._compiler, self._includers = bank_pad, compiler, includers
        self._original, self._main = import_file(source, options), os.path.realpath(source.name)
        self._reader = Reader(source, options, target, self._original.asked)
        if options.kernel is None:
            self._reader.selections[self._reader.defines] = self._original.selection
        self._mentions = Mentions(self._original.selection.unit)
        self._done: list[_Attempt] = []
        self._plans = cache(lambda kernel: plan_layouts(KernelFacts(kernel, target)))

    def run(
        self, only: Iterable[tuple[str, str]] | None, assumed: Mapping[str, Mapping[str, str]]
    ) -> Patch:
        done, named = self._done, None if only is None else {_array_key(*each) for each in only}
        with one_at_a_time():
            conflicts = list(self._conflicts(named, assumed))
            for kernels, shared, own in self._families(conflicts):
                done.append(self._best(kernels, shared, own))
        missed = sorted((named or set()) - {each.key for each in conflicts})
        done.append(_Attempt([self._not_imported(*each) for each in missed]))
        sources = {path: source for each in done for path, source in each.sources.items()}
        edits = grouped((path, e) for each in done for path, own in each.edits.items() for e in own)
        files = {p: (sources[p], edited(sources[p], dict.fromkeys(e))) for p, e in edits.items()}
        gains = [note for each in done for note in each.gains]
        return Patch(files, gains, [note for each in done for note in each.advice])

    def _not_imported(self, kernel: str, label: str) -> Diagnostic:
        """The audit follows more host code than this import does, and may have read PTX."""
        heading = notes.heading(notes.NOT_PATCHED, label, kernel)
        for each in self._original.refusals:
            if each.kernel and template_name(each.kernel) == kernel:
                return Diagnostic("note", f"{heading}: {each.message}", each.location, each.help)
        message = f"{heading}: the array was not found in the source"
        return Diagnostic("note", message, Location(self._reader.source.name))

    def _best(self, kernels: set[str], shared: set[str], own: Sequence[_Conflict]) -> _Attempt:
        """The headers of helpers come second, since many more files may include them."""
        mentions, tree = self._mentions, self._mentions.unit.tree
        homes = {real_path(tree, each.lowered.functions[0].position.file) for each in own}
        helpers = [n.extent.file for name in shared for n in mentions.declared.get(name, ())]
        helpers += (file for name in shared for file, _ in mentions.macros.get(name, ()))
        further = {real_path(tree, file) for file in helpers} - homes - {self._main}
        first = self._attempt(homes, kernels, shared, own)
        if not (first.advice and further and self._includers):
            return first
        second = self._attempt(homes | further, kernels, shared, own)
        return first if first.edits and len(first.advice) <= len(second.advice) else second

    def _attempt(
        self, homes: set[str], kernels: set[str], shared: set[str], own: Sequence[_Conflict]
    ) -> _Attempt:
        audited = {each.kernel.sym_name.data for each in self._original.kernels}
        try:
            family = Family(*self._files(homes, kernels | shared), kernels, shared, audited)
            if any(each.edits and each.kernels & family.kernels for each in self._done):
                raise Obstacle("it shares text with another patch", None, "apply that one first")
            return self._patch(family, own)
        except Obstacle as obstacle:
            return _Attempt([self._advice(conflict, obstacle) for conflict in own])
        except Refusal as refusal:
            return _Attempt([self._advice(each, Obstacle(refusal.message)) for each in own])

    def _files(self, homes: set[str], names: set[str]) -> tuple[list[Reader], dict[str, Source]]:
        """The files that are compiled with any of the `homes`, and those that may be edited."""
        reader, includers, main = self._reader, self._includers, self._main
        # If this file's own `#include` of one is not found, others may be missed too.
        homes = {
            e for e in homes if includers and includers.may_edit(e) and main in includers.of([e])
        }
        if includers is None or (reached := includers.of({main, *homes})) == [main]:
            return [reader], {main: reader.source}
        compiled = [each for each in reached if each != main and includers.is_compiled(each)]
        if len(compiled) > MOST_INCLUDERS:
            raise Obstacle(f"over {MOST_INCLUDERS} other files would have to be checked")
        try:
            opened = {each: includers.open(each) for each in reached if each != main}
            texts = {main: reader.source} | {path: each[0] for path, each in opened.items()}
            # A header is given to clang as a main file is, so that offsets in it mean one thing.
            first = reader.over(texts)
            others = [Reader(*opened[e], reader.target).over(texts, first) for e in compiled]
            others = [each for each in others if _includes(each, {main, *homes}, names)]
        except VyreError as error:
            fault = error.diagnostics[0]
            reason = f"a file that includes it could not be checked: {fault.message}"
            raise Obstacle(reason, fault.location, fault.help) from None
        # A new function goes in the first file that uses it, which the others must include.
        inner_first = sorted(reached, key=lambda each: -len(includers.of([each])))
        editable = (each for each in inner_first if each == main or includers.may_edit(each))
        return [first, *others], {each: texts[each] for each in editable}

    def _conflicts(
        self, only: Set[tuple[str, str]] | None, assumed: Mapping[str, Mapping[str, str]]
    ) -> Iterator[_Conflict]:
        for lowered in self._original.kernels:
            arrays = (_Conflict(lowered, each.label.data) for each in lowered.kernel.bindings)
            wanted = {each.label for each in arrays if only is None or each.key in only}
            if not wanted:
                continue
            facts = self._reader.facts(lowered, overrides=True)
            if values := assumed.get(name := lowered.kernel.sym_name.data):
                self._reader.assumed[name] = values
                twin = lowered._replace(kernel=lowered.kernel.clone())
                sized = self._reader.facts(twin, overrides=True)
                if any(shared_counts(sized, e).ways > shared_counts(facts, e).ways for e in wanted):
                    lowered, facts = twin, sized
                else:
                    del self._reader.assumed[name]
            found = (access for access, site in facts.compiled.items() if site.conflicts)
            labels = dict.fromkeys(access.binding.label.data for access in found)
            # One that is named may conflict only in another launch.
            labels |= dict.fromkeys(() if only is None else sorted(wanted))
            yield from (_Conflict(lowered, label) for label in labels if label in wanted)

    def _families(
        self, conflicts: Sequence[_Conflict]
    ) -> Iterator[tuple[set[str], set[str], list[_Conflict]]]:
        """The kernels that share text which a patch may edit, and the names of that text."""
        mentions = self._mentions
        shared, kernels = {}, {}
        for number, conflict in enumerate(conflicts):
            shared[number] = _shared_text(mentions, conflict)
            related = users_of(shared[number], mentions)
            kernels[number] = {conflict.lowered.functions[0].name, *related}
        for numbers in connected(kernels):
            yield (
                set().union(*(kernels[each] for each in numbers)),
                set().union(*(shared[each] for each in numbers)),
                [conflicts[each] for each in numbers],
            )

    def _patch(self, family: Family, conflicts: Sequence[_Conflict]) -> _Attempt:
        tiles = [
            tile
            for config in family.configurations
            for label, roots in roots_of(config.lowered, config.functions).items()
            for tile in Memory(family, config, label, roots).tiles()
        ]
        wanted = {conflict.key: conflict for conflict in conflicts}
        refused = ((e, family.refused.get(e.lowered.functions[0].name)) for e in conflicts)
        advice = [self._advice(conflict, obstacle) for conflict, obstacle in refused if obstacle]

        def is_wanted(tile: Tile) -> bool:
            is_named = _array_key(*tile.key) in wanted
            return tile.config.build is family.built[0] and tile.conflicts and is_named

        # Tiles that have an array or some text in common get one change.
        linked = connected({tile: {tile.array, *tile.text_keys()} for tile in tiles})
        groups = [group for group in linked if any(map(is_wanted, group))]
        seen = {_array_key(*tile.key) for tile in tiles if is_wanted(tile)}
        for key, each in wanted.items():
            if key not in seen and each.lowered.functions[0].name not in family.refused:
                advice.append(self._advice(each, _UNSEEN))
        checks = Checks(family, self._compiler)
        # The first choices usually all stand, and then one check does for them.
        changes, obstacles = self._choose(family, tiles, groups, None)
        try:
            after = checks.require(changes) if changes else {}
        except Obstacle:
            changes, obstacles = self._choose(family, tiles, groups, checks)
            after = checks.require(changes) if changes else {}
        said = [note for change in changes for note in notes.gains(change, after)]
        said += notes.machine_code(checks, changes)
        said += notes.what_was_checked(checks, changes)
        said += notes.sizes_past_the_limit(family, checks, changes)
        for group, obstacle in obstacles:
            tile = next(filter(is_wanted, group))
            conflict = _Conflict(tile.config.lowered, tile.memory.label)
            advice.append(self._advice(conflict, obstacle))
        edits = family.code.by_file(edit for change in changes for edit in change.edits)
        return _Attempt(advice, said, edits, family.editable, family.kernels)

    def _choose(
        self, family: Family, tiles: list[Tile], groups: list[list[Tile]], checks: Checks | None
    ) -> tuple[list[Change], list[tuple[list[Tile], Obstacle]]]:
        """A change or an obstacle for each group. With `checks`, each is checked as it is made."""
        changes: list[Change] = []
        refused = []
        for group in groups:
            obstacles: list[Obstacle] = []
            made = (edit for each in self._done for own in each.edits.values() for edit in own)
            edits = chain(made, *(change.edits for change in changes))
            names = {name for edit in edits for name in names_in(edit.text)}
            room = Room(tiles, changes, self._bank_pad)
            for change in _candidates(family, group, room, names, obstacles):
                try:
                    if checks:
                        checks.require([*changes, change])
                except Obstacle as obstacle:
                    obstacles.insert(0, obstacle)
                else:
                    changes.append(change)
                    break
            else:
                nothing = Obstacle("no layout that was found moves whole elements and gains")
                withheld = (each for each in reversed(obstacles) if isinstance(each, Withheld))
                located = chain(withheld, (each for each in obstacles if each.at))
                refused.append((group, next(located, obstacles[-1] if obstacles else nothing)))
        return changes, refused

    def _advice(self, conflict: _Conflict, obstacle: Obstacle) -> Diagnostic:
        kernel, label = conflict.lowered.kernel, conflict.label
        name = kernel.sym_name.data
        plan = next(each for each in self._plans(kernel) if each.binding.label.data == label)
        reason, advice = obstacle.reason, obstacle.help
        if plan.advice and not advice:
            buffer = plan.binding.buffer
            sizes = [f"blocks of {shown(kernel.workgroup_size)} threads"]
            sizes += (f"{p.label.data}={p.typical}" for p in kernel.params if p.default is not None)
            flat = f"seen as one array of {buffer.length} {buffer.element}, "
            advice = plan.advice if buffer.row_shape or plan.by_array else flat + plan.advice
            figures = (
                "" if plan.by_array else f": {plan.before} to {plan.after} modelled wavefronts"
            )
            advice += f"{figures}, for {all_of(sizes)}"
        elif plan.reason and plan.binding.buffer.length and not (obstacle.at or advice):
            reason = "; ".join([plan.reason, *plan.caveats])
        message = f"{notes.heading(notes.NOT_PATCHED, label, name)}: {reason}"
        where = obstacle.at or location_of(plan.binding)
        return Diagnostic("note", message, where, advice)


def _candidates(
    family: Family, group: Sequence[Tile], room: Room, names: set[str], obstacles: list[Obstacle]
) -> Iterator[Change]:
    """The best first, and of equals the one that edits least. What is in the way is appended."""
    try:
        require_accounted(family, group)
    except Obstacle as obstacle:
        obstacles.append(obstacle)
        return
    # A tile that is carved beside one that conflicts stays as it is, unless they share text.
    group = linked_to_conflicts({t: {*t.text_keys(), t.array if t.is_whole else t} for t in group})
    found: list[Change] = []
    makers: tuple[Callable[[], Iterable[Change | None]], ...] = (
        lambda: [wider_rows(family, group, room)],
        lambda: [flipped_rows(family, group, room)],
        lambda: [rotated_rows(family, group, room)],
        lambda: index_functions(family, group, room, names),
    )
    for make in makers:
        try:
            for change in filter(None, make()):
                if change.clears(group):
                    yield change
                else:
                    found.append(change)
        except Obstacle as obstacle:
            obstacles.append(obstacle)
    yield from sorted(found, key=lambda change: change.cost(group))


def _includes(reader: Reader, homes: set[str], names: set[str]) -> bool:
    """Its text may mean another file of that name, or have the `#include` switched off."""
    mentions = reader.selection(reader.defines).mentions
    read = {real_path(mentions.unit.tree, file) for file in mentions.files}
    if read & homes:
        return True
    has_namesake = set(map(os.path.basename, read)) & set(map(os.path.basename, homes))
    if not has_namesake and any(map(mentions.of, names)):
        raise Obstacle("another build of this file may include it", Location(reader.source.name))
    return False


def _shared_text(mentions: Mentions, conflict: _Conflict) -> set[str]:
    """The helpers, macros and arrays at file scope that the conflict's addresses are made in."""
    functions = Functions(mentions.unit, conflict.lowered.functions)
    roots = roots_of(conflict.lowered, functions).get(conflict.label, [])
    flow = Flow(functions, roots, lambda node: False)
    static = [each for each in roots if not each.is_extern]
    nodes = [*static, *flow.steps, *(each for each in flow.variables if each.kind == "ParmDecl")]
    owners = (functions.owners.get(node) for node in nodes)
    names = {name_of(each) for each in owners if each and not each.is_kernel}
    names |= {each.name for each in static if each not in functions.owners}
    places = (node.spelled for node in flow.offsets if node.is_expression)
    return names | {macro.name for at in places if (macro := mentions.macro_at(at.file, at.offset))}
