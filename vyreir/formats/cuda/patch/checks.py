"""
Imports the patched file again in every configuration, and compares it with the original.

Trial runs take most of the time. Once they have taken many steps, the remaining trials get smaller
integer arguments, and those that the original does not get through are dropped.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, partial

import numpy as np
from xdsl.ir import SSAValue

from vyreir.analysis.facts import KernelFacts
from vyreir.diagnostics import VyreError
from vyreir.dialect import ops
from vyreir.dialect.navigation import location_of
from vyreir.execution.check import Checker
from vyreir.execution.sites import Site as Traced
from vyreir.formats.cuda.importer.cursors import Refusal
from vyreir.formats.cuda.machine.compiler import Compiler
from vyreir.formats.cuda.patch.changes import Change, Layouts
from vyreir.formats.cuda.patch.configurations import Build, Configuration, Reader
from vyreir.formats.cuda.patch.family import Family
from vyreir.formats.cuda.patch.launch_sizes import needed_bytes
from vyreir.formats.cuda.patch.likely_gain import doubt_about
from vyreir.formats.cuda.patch.machine_check import Comparison, MachineCheck
from vyreir.formats.cuda.patch.recount import moved, recounted, shared_counts
from vyreir.formats.cuda.patch.rotated_rows import Turned
from vyreir.formats.cuda.patch.tiles import Tile
from vyreir.formats.patching import Obstacle, edited, quick_checker
from vyreir.hardware.requests import Ints
from vyreir.layout.layouts import Layout, Padding
from vyreir.layout.scores import is_affordable, is_less
from vyreir.transforms.bank_pad.rows import padded_sum

_PAST_THE_ROW = "it is indexed past the end of a row"
# One trial of a tuned matrix product takes more, and seconds.
_STEPS_AT_FULL_SIZE = 20_000
_FROM_THE_LAUNCH = (ops.ParamOp, ops.WorkgroupIdOp, ops.NumWorkgroupsOp, ops.AccessOp, ops.TensorOp)


class Checks:
    """Keeps the originals' runs, which every trial needs."""

    def __init__(self, family: Family, compiler: Compiler | None) -> None:
        self._family = family
        self._machine = MachineCheck(compiler, family) if compiler else None
        self.compiled: dict[Configuration, Comparison] = {}
        """With a compiler, what it made of the changes that last passed."""
        self._checker = cache(partial(quick_checker, shrink_after=_STEPS_AT_FULL_SIZE))

    def runs(self, config: Configuration) -> bool:
        """Whether the original can be run. If not, only addresses are compared."""
        return isinstance(self._checker(config.facts), Checker)

    def whole_trials(self, config: Configuration) -> int | None:
        """How many came before those with smaller arguments. None if none had to have those."""
        checker = self._checker(config.facts)
        return checker.whole_trials if isinstance(checker, Checker) and checker.was_cut else None

    def patched(self, changes: Sequence[Change]) -> dict[Reader, Reader]:
        family = self._family
        edits = family.code.by_file(edit for change in changes for edit in change.edits)
        texts = {path: edited(family.editable[path], each) for path, each in edits.items()}
        first = family.reader.over(texts)
        others = {view.reader: view.reader.over(texts, first) for view in family.views[1:]}
        return {family.reader: first, **others}

    def require(self, changes: Sequence[Change]) -> dict[Configuration, KernelFacts]:
        """Raises an Obstacle, or gives the patched kernels."""
        family, readers = self._family, self.patched(changes)
        layouts = {tile: each for change in changes for tile, each in change.layouts.items()}
        trusted = {tile: each for change in changes for tile, each in change.trusted_lines.items()}
        after: dict[Configuration, KernelFacts] = {}
        for original in family.built:
            build = readers[original.reader].build(original.defines, family.kernels)
            known = {each.message for each in original.selection.unit.errors}
            errors = (each for each in build.selection.unit.errors if each.message not in known)
            if error := next(errors, None):
                raise Obstacle(f"the patched file would not compile{build.under}: {error.message}")
            for config in (each for each in family.configurations if each.build is original):
                own = {tile: each for tile, each in layouts.items() if tile.config is config}
                after[config] = _imported_again(build, config, own)
                self._compare_addresses(config, after[config], own, trusted)
                _compare_costs(config, after[config], own)
        if (doubt := doubt_about(changes, after)) and not self._machine:
            raise doubt
        for before, facts in dict.fromkeys((t.config.facts, after[t.config]) for t in layouts):
            if isinstance(checker := self._checker(before), Checker):
                try:
                    checker.check("the patch", facts.kernel)
                except VyreError as error:
                    raise Obstacle(error.diagnostics[0].message) from None
        if self._machine:
            self.compiled = self._machine.require(
                changes, readers[family.reader], after, bool(doubt)
            )
        return after

    def _compare_addresses(
        self,
        config: Configuration,
        after: KernelFacts,
        layouts: dict[Tile, Layout],
        trusted: dict[Tile, set[tuple[str, int]]],
    ) -> None:
        """Each access must go just where the layout puts it. A run can miss what this shows."""
        olds, news = (list(each.trace.sites.values()) for each in (config.facts, after))
        if [_kind(each) for each in olds] != [_kind(each) for each in news]:
            raise Obstacle(f"the patch would change which accesses are made in {config}")
        tiles = {traced: tile for tile in layouts for traced in tile.traced}
        for old, new in zip(olds, news, strict=True):
            tile, where = tiles.get(old), location_of(old.op)
            is_known = old.addresses == new.addresses == "known"
            is_sampled = old.sampled or new.sampled
            if is_known and (not is_sampled or (tile and not self.runs(config))):
                indices = old.requests.indices
                if tile:
                    indices = moved(indices, tile, layouts[tile])
                if _rows(indices) != _rows(new.requests.indices):
                    fault = _PAST_THE_ROW if tile in trusted else "an access would be misplaced"
                    is_given = config.launch or config.options.block
                    advice = None if is_given else "if the block is wrong, add --block X,Y,Z"
                    raise Obstacle(f"{fault} in {config}", where, advice)
            elif (
                tile
                and not is_known
                and isinstance(error := self._checker(config.facts), VyreError)
            ):
                raise Obstacle(f"its indices depend on data, and {error.diagnostics[0].message}")
            is_trusted = tile not in trusted or (where and where[:2] in trusted[tile])
            is_open = not is_trusted and (is_sampled or _varies_by_launch(old, config))
            if tile and is_open and not _keeps_to_rows(old, new, layouts[tile], config, after):
                raise Obstacle(f"this access may leave its row in {config}", where)


def _keeps_to_rows(
    old: Traced, new: Traced, layout: Layout, config: Configuration, after: KernelFacts
) -> bool:
    ranges = config.facts.ranges
    if isinstance(layout, Turned):
        pitch, strides = layout.layout.pitch, old.access.binding.buffer.strides
        column = pitch in strides and ranges.offset(old.access, strides.index(pitch) + 1)
        return bool(column and column.within(0, pitch - 1))
    assert isinstance(layout, Padding)
    wider = Padding(layout.pitch + layout.extra, 1)
    return bool(
        padded_sum(old.access, layout, ranges) and padded_sum(new.access, wider, after.ranges)
    )


def _compare_costs(config: Configuration, after: KernelFacts, layouts: Layouts) -> None:
    """The text decides what the compiler merges, so only the text can show what a change gains."""
    if not layouts:
        return
    old, new = shared_counts(config.facts), recounted(config.facts, after, layouts)
    where = location_of(next(iter(layouts)).memory.binding)
    if not is_affordable(new.requests, old.requests):
        reason = f"the compiler would merge less in {config}"
        raise Obstacle(f"{reason}: {old.requests} to {new.requests} shared instructions", where)
    gains = any(is_less(tile.wavefronts(each), tile.before) for tile, each in layouts.items())
    if gains and new.wavefronts >= old.wavefronts:
        raise Obstacle(f"as compiled, the patch would save no wavefront in {config}", where)


def _varies_by_launch(traced: Traced, config: Configuration) -> bool:
    """If not, its trace is all that it can ever touch."""
    deciding = config.facts.dependence.needed_for(traced.access.inputs, [traced.op])
    sources = (each.owner for each in deciding if isinstance(each, SSAValue))
    return traced.cause is not None or any(isinstance(each, _FROM_THE_LAUNCH) for each in sources)


def _imported_again(build: Build, config: Configuration, layouts: Layouts) -> KernelFacts:
    """With the launch that the original had: a guessed block must not be guessed anew."""
    choice = next((each for each in build.choices if each.name == config.name), None)
    olds = config.build.selection.launches_of(config.choice)
    news = build.selection.launches_of(choice) if choice else []
    if choice is None or len(olds) != len(news):
        raise Obstacle(f"the patch would lose {config}")
    launch = news[olds.index(config.launch)] if config.launch else None
    size = config.dynamic_bytes
    for tile, layout in layouts.items():
        if size and tile.memory.is_dynamic and tile.is_last:
            size = needed_bytes(tile, layout, size)
            asked = config.launch and config.launch.shared_bytes
            if asked and launch and (launch.shared_bytes or 0) < needed_bytes(tile, layout, asked):
                where = config.unit.locate(olds[news.index(launch)].at)
                raise Obstacle("this launch would ask for too little dynamic memory", where)
    try:
        lowered = build.importer.kernel(choice, launch, config.facts.kernel.workgroup_size, size)
    except Refusal as refusal:
        raise Obstacle(f"{config} could not be imported once patched: {refusal.message}") from None
    facts = build.reader.facts(lowered, config.is_audited)
    facts.sampled_like = config.facts.trace
    lengths = zip(_address_lengths(config.facts), _address_lengths(facts), strict=False)
    facts.work_factor = max([1, *(new / old for old, new in lengths)])
    return facts


def _address_lengths(facts: KernelFacts) -> list[int]:
    return [len(facts.dependence.needed_for(a.inputs, [a.op])) or 1 for a in facts.trace.sites]


def _kind(traced: Traced) -> tuple[object, ...]:
    op = traced.access
    return op.binding.label.data, op.instruction, op.direction, op.value_type.bytes, op.is_volatile


def _rows(indices: Ints) -> set[bytes]:
    return {row.tobytes() for row in np.ascontiguousarray(indices, np.int64)}
