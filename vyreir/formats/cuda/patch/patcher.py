"""
Proposes a patch that removes a CUDA file's bank conflicts.

A change is made only where `uses.py` shows that it is safe for every launch. The patched file
is then imported again, run against the original and recounted, and a change that fails any of
that is withdrawn.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from vyreir.analysis.facts import KernelFacts
from vyreir.analysis.plans.layouts import plan_layouts
from vyreir.diagnostics import Diagnostic, Location, Source, VyreError
from vyreir.dialect.navigation import location_of
from vyreir.execution.check import Checker
from vyreir.execution.trace import Site
from vyreir.formats.cuda.importer.cursors import Position
from vyreir.formats.cuda.importer.declarations import DYNAMIC_SHARED
from vyreir.formats.cuda.importer.file import ImportedFile, Pinned, import_file
from vyreir.formats.cuda.patch.changes import Change, Changer, Instance, sites_of
from vyreir.formats.cuda.patch.edits import apply_edits, path_in_diff, unified_diff
from vyreir.formats.cuda.patch.uses import Obstacle, UseFinder
from vyreir.formats.launch import apply_launch
from vyreir.formats.options import ReadOptions
from vyreir.hardware.requests import Ints
from vyreir.hardware.targets import Target
from vyreir.layout.layouts import Layout
from vyreir.layout.traffic import placed


class Patch(NamedTuple):
    diff: bytes
    """For `git apply`. Empty if there is nothing safe to change."""
    notes: list[Diagnostic]
    """The recounted gain of each change, and advice where there is no safe one."""


def propose_patch(
    source: Source,
    options: ReadOptions,
    target: Target,
    only: Container[tuple[str, str]] | None = None,
) -> Patch:
    """
    `only` names the arrays to patch, by kernel and binding.
    A declaration that serves several kernels is patched if it is named for any of them.
    """
    return _Patcher(source, options, target).run(only)


class _Trial(NamedTuple):
    """The file with some changes made."""

    patched: bytes
    facts: dict[str, KernelFacts]
    faults: list[str | None]
    """For each change."""


class _Patcher:
    def __init__(self, source: Source, options: ReadOptions, target: Target) -> None:
        self.source, self.options, self.target = source, options._replace(spare_args=True), target
        self.original = import_file(source, options)
        self.facts = self._facts(self.original)
        self._lowered = {each.kernel.sym_name.data: each for each in self.original.kernels}
        self.advice: list[Diagnostic] = []
        self._checkers: dict[str, Checker | VyreError] = {}

    def _facts(self, imported: ImportedFile) -> dict[str, KernelFacts]:
        kernels = [each.kernel for each in imported.kernels]
        apply_launch(ModuleOp(kernels), self.options, Location(self.source.name))
        return {kernel.sym_name.data: KernelFacts(kernel, self.target) for kernel in kernels}

    def run(self, only: Container[tuple[str, str]] | None) -> Patch:
        changes = self._changes(
            instances
            for instances in self._arrays()
            if only is None or any((each.kernel_name, each.label) in only for each in instances)
        )
        while changes:
            trial = self._try(changes)
            if any(trial.faults):
                changes = self._without_culprits(changes, trial)
                continue
            path, folder = path_in_diff(self.source.name)
            notes = [note for change in changes for note in self._gains(change, trial.facts)]
            if folder:
                notes.append(Diagnostic("note", f"apply the patch in {folder}"))
            return Patch(unified_diff(path, self.source.data, trial.patched), notes + self.advice)
        return Patch(b"", self.advice)

    def _try(self, changes: Sequence[Change]) -> _Trial:
        patched = apply_edits(self.source, (edit for each in changes for edit in each.edits))
        after = self._import_again(patched, changes)
        return _Trial(patched, after, [self._fault(change, after) for change in changes])

    def _without_culprits(self, changes: Sequence[Change], trial: _Trial) -> list[Change]:
        """A kernel's changes fail together, so each is tried alone to see which is to blame."""
        suspects = {number: fault for number, fault in enumerate(trial.faults) if fault}
        culprits = suspects
        if len(suspects) > 1:
            alone = {number: self._try([changes[number]]).faults[0] for number in suspects}
            culprits = {number: fault for number, fault in alone.items() if fault}
        # If they fail only together, one has to go.
        culprits = culprits or dict([suspects.popitem()])
        for number, fault in culprits.items():
            self._advise(changes[number].instances, fault)
        return [change for number, change in enumerate(changes) if number not in culprits]

    def _arrays(self) -> Iterable[list[Instance]]:
        """Each declaration, as each kernel that reaches it uses it."""
        found: dict[Position, list[Instance]] = {}
        for name, lowered in self._lowered.items():
            facts = self.facts[name]
            for plan in plan_layouts(facts):
                declaration = lowered.buffers[plan.binding.label.data].declaration
                if declaration and not declaration.in_prelude:
                    instance = Instance(facts, plan, declaration, self.original.unit)
                    found.setdefault(declaration.position, []).append(instance)
        return found.values()

    def _changes(self, arrays: Iterable[list[Instance]]) -> list[Change]:
        unit, kernels = self.original.unit, self.original.kernels
        finder = UseFinder(unit, (function for each in kernels for function in each.functions))
        changer = Changer(unit, finder.code)
        aliased = {
            each.kernel.sym_name.data
            for each in kernels
            for buffer in each.buffers.values()
            if buffer.key == DYNAMIC_SHARED and buffer.has_other_names
        }
        changes = []
        for instances in arrays:
            first = instances[0].declaration
            conflicting = [each for each in instances if each.plan.before > each.plan.ideal]
            if not any(each.plan.layout for each in instances):
                if conflicting:
                    plan = conflicting[0].plan
                    self._advise(conflicting, "; ".join([str(plan.reason), *plan.caveats]))
                continue
            try:
                if first.is_extern and any(each.kernel_name in aliased for each in instances):
                    raise Obstacle("another extern array names the same memory", first.position)
                uses = finder.find(list(dict.fromkeys(each.declaration for each in instances)))
                changes.append(changer.choose(instances, uses))
            except Obstacle as obstacle:
                self._advise(instances, obstacle.reason, unit.locate(obstacle.at))
        return changes

    def _advise(
        self, instances: Sequence[Instance], reason: str, at: Location | None = None
    ) -> None:
        instance = next((each for each in instances if each.plan.layout), instances[0])
        plan, element = instance.plan, instance.plan.binding.buffer.element
        advice = None if instance.length else "add --shared-bytes N"
        if plan.advice:
            advice = f"seen as one array of {element}, {plan.advice}"
            advice += f": {plan.before} to {plan.after} modelled wavefronts"
        message = f"no patch for '{instance.label}' in '{instance.kernel_name}': {reason}"
        self.advice.append(Diagnostic("note", message, at or location_of(plan.binding), advice))

    def _import_again(self, patched: bytes, changes: Sequence[Change]) -> dict[str, KernelFacts]:
        """With the launches that the originals had: a guessed block must not be guessed anew."""
        pinned: dict[str, Pinned] = {}
        for change in changes:
            for instance, layout in zip(change.instances, change.layouts, strict=True):
                name, block = instance.kernel_name, instance.facts.kernel.workgroup_size
                size = pinned[name].shared_bytes if name in pinned else self._dynamic_bytes(name)
                if size and instance.declaration.is_extern:
                    size += instance.growth(layout)
                pinned[name] = Pinned(block, size)
        return self._facts(import_file(Source(self.source.name, patched), self.options, pinned))

    def _dynamic_bytes(self, name: str) -> int | None:
        buffers = self._lowered[name].buffers.values()
        return next((each.bytes for each in buffers if each.key == DYNAMIC_SHARED), None)

    def _checker(self, name: str) -> Checker | VyreError:
        if name not in self._checkers:
            try:
                kernel = self.facts[name].kernel
                self._checkers[name] = Checker(kernel, self.target, prefer_small=True)
            except VyreError as error:
                self._checkers[name] = error
        return self._checkers[name]

    def _fault(self, change: Change, after: dict[str, KernelFacts]) -> str | None:
        for instance, layout in zip(change.instances, change.layouts, strict=True):
            name = instance.kernel_name
            if name not in after:
                return "the patched kernel could not be imported"
            sites = sites_of(after[name], instance.label)
            checker = self._checker(name)
            if not _moved_by(layout, instance.sites, sites, isinstance(checker, VyreError)):
                block = " x ".join(map(str, instance.facts.kernel.workgroup_size))
                return f"in blocks of {block} threads, it is indexed past the end of a row"
            if isinstance(checker, Checker):
                try:
                    checker.check("the patch", after[name].kernel)
                except VyreError as error:
                    return error.diagnostics[0].message
            elif any(site.addresses != "known" for site in sites):
                return f"its indices depend on data, and {checker.diagnostics[0].message}"
        return None

    def _gains(self, change: Change, after: dict[str, KernelFacts]) -> Iterable[Diagnostic]:
        for instance, layout in zip(change.instances, change.layouts, strict=True):
            name, growth = instance.kernel_name, instance.growth(layout)
            old, new = _cost(instance.sites), _cost(sites_of(after[name], instance.label))
            checked = "the results are the same"
            if isinstance(self._checker(name), VyreError):
                checked = "checked by its addresses only, since the original does not run cleanly"
            message = (
                f"patched '{instance.label}' in '{name}' to use {change.summary}: "
                f"{old.ways}-way to {new.ways}-way, {old.wavefronts} to {new.wavefronts} "
                f"modelled wavefronts, +{growth} bytes; {checked}"
            )
            where = location_of(instance.plan.binding)
            yield Diagnostic("note", message, where)
            if growth and instance.declaration.is_extern:
                size = self._dynamic_bytes(name) or 0
                message = f"the dynamic shared memory of '{name}' must grow by {growth} bytes"
                advice = f"launch it with {size + growth} bytes in place of {size}"
                yield Diagnostic("warning", message, where, advice)
            elif instance.declaration.is_extern:
                block = layout.size(1) * instance.scalar_bytes
                message = f"every launch of '{name}' must now ask for a multiple of {block} bytes"
                yield Diagnostic("note", f"{message} of dynamic shared memory", where)


class _Cost(NamedTuple):
    ways: int
    wavefronts: int


def _cost(sites: Sequence[Site]) -> _Cost:
    counts = [site.counts for site in sites if site.addresses != "unknown"]
    ways = max((each.ways for each in counts), default=1)
    return _Cost(ways, sum(each.wavefronts for each in counts))


def _moved_by(
    layout: Layout, before: Sequence[Site], after: Sequence[Site], even_sampled: bool
) -> bool:
    """Whether each access went just where the layout puts it. A run can miss what this shows."""

    def requests(indices: Ints) -> set[bytes]:
        return {row.tobytes() for row in np.ascontiguousarray(indices, np.int64)}

    return len(before) == len(after) and all(
        requests(placed(old.requests.indices, layout)) == requests(new.requests.indices)
        for old, new in zip(before, after, strict=True)
        if old.addresses == new.addresses == "known"
        and (even_sampled or not (old.sampled or new.sampled))
    )
