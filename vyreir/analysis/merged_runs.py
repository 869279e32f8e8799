"""
Which scalar loads of shared memory the GPU's own compiler will merge.

ptxas unrolls loops and turns aligned neighbouring loads into 8- and 16-byte ones. A layout that
separates the neighbours undoes that, and can be slower for all its fewer conflicts.
"""

from __future__ import annotations

from xdsl.ir import Operation

from vyreir.analysis.adjacency import Neighbours, aligned_runs, find_neighbours, widest_vector
from vyreir.analysis.facts import KernelFacts
from vyreir.analysis.forms import base_and_offset, make_form
from vyreir.dialect import ops
from vyreir.dialect.navigation import walk

_UNROLLED_TRIPS = 16


def merged_runs(facts: KernelFacts) -> dict[ops.AccessOp, int]:
    """For each load that would be merged, how many loads it becomes one with."""
    runs = {}
    written: dict[Operation, set[Operation] | None] = {}
    for group in find_neighbours(facts.kernel, facts.forms):
        if group.direction != "load" or group.binding.space.data != "shared":
            continue
        loop = next(iter(group.members.values()))[0].parent_op()
        multiple, shifts = facts.forms.multiple_of(group.base), [0]
        if isinstance(loop, ops.ForOp):
            if loop not in written:
                written[loop] = _written_in(loop)
            if (bindings := written[loop]) is not None and group.binding not in bindings:
                multiple, shifts = _unrolled(group, loop, facts) or (multiple, shifts)
        offsets = {offset + shift for offset in group.members for shift in shifts}
        found = aligned_runs(offsets, group.span, widest_vector(group, multiple))
        widths = {offset: len(run) for run in found for offset in run}
        for offset, loads in group.members.items():
            # The middle trip stands for all, since the first and last may be left over.
            runs.update(dict.fromkeys(loads, widths[offset + shifts[len(shifts) // 2]]))
    return runs


def _written_in(loop: ops.ForOp) -> set[Operation] | None:
    """None if a barrier keeps the trips apart."""
    inside = walk(loop)
    if any(isinstance(op, ops.BarrierOp) for op in inside):
        return None
    return {op.binding for op in inside if isinstance(op, ops.AccessOp) and op.direction != "load"}


def _unrolled(
    group: Neighbours, loop: ops.ForOp, facts: KernelFacts
) -> tuple[int, list[int]] | None:
    """What the base is a multiple of without the loop's counter, and what each trip adds to it."""
    forms = facts.forms
    [(counter, _)] = forms.of(loop.counter)
    factor = dict(group.base).get(counter)
    (step_base, step), (start_base, start) = (
        base_and_offset(forms.of(v)) for v in (loop.step, loop.lower)
    )
    if factor is None or step_base or step <= 0:
        return None
    rest = [term for term in group.base if term[0] != counter]
    base = make_form([*rest, *((each, n * factor) for each, n in start_base)], group.index_type)
    trips = min(-(-facts.ranges.of(loop.counter).size // step), _UNROLLED_TRIPS)
    return forms.multiple_of(base), [(start + trip * step) * factor for trip in range(trips)]
