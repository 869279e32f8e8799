"""Each rewrite, broken on purpose. A fault is a function that patches one pass."""

from contextlib import contextmanager

import pytest
from xdsl.rewriter import InsertPoint

from soak.cases import case_of
from soak.legs import WRONG, failures_in
from soak.tally import Tally
from vyreir.analysis.value_numbering import find_leaders
from vyreir.dialect import ops
from vyreir.dialect.builder import Builder
from vyreir.dialect.navigation import walk
from vyreir.dialect.types import UI32, type_of
from vyreir.layout.layouts import Layout, Padding
from vyreir.transforms import clean_up, const_promote, optimize_memory
from vyreir.transforms.bank_pad.rewrite import ApplyLayout
from vyreir.transforms.canonicalize import Simplify
from vyreir.transforms.flatten_buffers import FlattenBinding
from vyreir.transforms.shared_promote.staging import Stager
from vyreir.transforms.vec_pack import PackAccesses


def forget(patch, is_forgotten):
    remap = ApplyLayout._remap
    patch.setattr(
        ApplyLayout,
        "_remap",
        lambda self, op, *rest: [] if is_forgotten(op) else remap(self, op, *rest),
    )


def forgets_atomics(patch):
    forget(patch, lambda op: isinstance(op, ops.AtomicOp))


def forgets_branches(patch):
    forget(patch, lambda op: isinstance(op.parent_op(), ops.IfOp))


def lets_the_length_grow(patch):
    forget(patch, lambda op: isinstance(op, ops.LengthOp))


def makes_no_room(patch):
    patch.setattr(Layout, "is_sound", lambda *args: True)
    patch.setattr(Padding, "size", lambda self, length: length)


def mixes_in_the_thread_id(patch):
    """As vyre-lower's swizzle does."""

    def remap(self, op, plan, rewriter):
        if isinstance(op, ops.AccessOp) and op.span == 1:
            build = Builder(lambda new: rewriter.insert(new, InsertPoint.before(op)))
            lane = build.cast(build.lane_id(), type_of(op.index))
            op.operands[1] = build.apply("xor", op.index, lane)
        return []

    patch.setattr(ApplyLayout, "_remap", remap)


def takes_the_first_load_for_the_lowest(patch):
    patch.setattr(PackAccesses, "_earlier", lambda self, op, *rest: list(op.indices))


def ignores_aliases(patch):
    patch.setattr(const_promote, "why_written", lambda kernel: {})


def waits_before_filling_the_tile(patch):
    fill = Stager.fill

    def late(self, *args):
        found, block = fill(self, *args), self._barrier.parent
        barrier = block.detach_op(self._barrier)
        block.insert_op_after(barrier, self._last_binding)
        return found

    patch.setattr(Stager, "fill", late)


def lets_the_offset_wrap(patch):
    patch.setattr(FlattenBinding, "_index", lambda _, access, emit: emit.sum(access.terms, 0, UI32))


def drops_a_loop_of_one_trip(patch):
    def loop(self, op, rewriter):
        if (ops.constant_of(op.lower), ops.constant_of(op.upper)) == (0, 1):
            rewriter.replace(op, [], op.initial)

    patch.setattr(Simplify, "_loop", loop)


def reuses_a_load_across_a_store(patch):
    def leaders(kernel):
        found, first = find_leaders(kernel), {}
        for op in walk(kernel):
            if isinstance(op, ops.LoadOp) and op.result not in found:
                key = op.parent, op.value_type, *(found.get(each, each) for each in op.operands)
                if first.setdefault(key, op) is not op:
                    found[op.result] = first[key].result
        return found

    patch.setattr(clean_up, "find_leaders", leaders)


def erases_an_unused_atomic(patch):
    is_dead = clean_up.is_trivially_dead
    patch.setattr(
        clean_up, "is_trivially_dead", lambda op: isinstance(op, ops.AtomicOp) or is_dead(op)
    )


def hoists_loads(patch):
    hoist = clean_up.HoistInvariant.match_and_rewrite

    def also_loads(self, op, rewriter):
        loop = op.parent_op()
        is_load = isinstance(op, ops.LoadOp) and isinstance(loop, ops.ForOp)
        if is_load and not any(loop.is_ancestor(each.owner) for each in op.operands):
            rewriter.insert(op.parent.detach_op(op), InsertPoint.before(loop))
        else:
            hoist(self, op, rewriter)

    patch.setattr(clean_up.HoistInvariant, "match_and_rewrite", also_loads)


def takes_barriers_for_spare(patch):
    class Sweep(clean_up.Dce):
        name = "sweep"

        def run(self, kernel, context):
            barriers = [op for op in walk(kernel) if isinstance(op, ops.BarrierOp)]
            return bool([op.parent.erase_op(op) for op in barriers[1:]])

    patch.setattr(optimize_memory, "STAGES", (*optimize_memory.STAGES, (Sweep(),)))


BANK_PAD_FAULTS = [
    forgets_atomics,
    forgets_branches,
    lets_the_length_grow,
    makes_no_room,
    mixes_in_the_thread_id,
]
FAULTS = [
    *(("bank-pad", fault) for fault in BANK_PAD_FAULTS),
    ("vec-pack", takes_the_first_load_for_the_lowest),
    ("const-promote", ignores_aliases),
    ("shared-promote", waits_before_filling_the_tile),
    ("optimize-memory", takes_barriers_for_spare),
    ("flatten-buffers", lets_the_offset_wrap),
    ("canonicalize", drops_a_loop_of_one_trip),
    ("cse", reuses_a_load_across_a_store),
    ("dce", erases_an_unused_atomic),
    ("licm", hoists_loads),
]


@contextmanager
def planted(fault):
    with pytest.MonkeyPatch.context() as patch:
        fault(patch)
        yield


def first_failure(name, fault, seeds):
    """A crash does not count: the case must give another result, and only with the fault."""
    for case in (case_of(seed)._replace(legs=[]) for seed in seeds):
        if any(each.partition("{")[0] == name for each in case.pipeline):
            with planted(fault):
                found = [each for each in failures_in([case], Tally()) if each.kind == WRONG]
            if found and not failures_in([case], Tally()):
                return found[0]
    return None
