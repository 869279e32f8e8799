"""
Judges a patch's index arithmetic where no compiler is asked.

Wider rows change only constants. Any other layout adds instructions and takes registers, and only
the compiler knows how many. So a patch that is likely to fail `--nvcc` is left to it.

That is one which may add more instructions than it saves wavefronts, leaves the worst conflict as
it was, gains little where registers are short, or is near a step of occupancy. These rules were
fitted to the public kernels of benchmarks/conflicting.py.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import prod

from vyreir.analysis.facts import KernelFacts
from vyreir.diagnostics import plural
from vyreir.dialect.collecting import grouped
from vyreir.dialect.keywords import Space
from vyreir.dialect.navigation import location_of
from vyreir.formats.cuda.patch.changes import Change
from vyreir.formats.cuda.patch.configurations import Configuration
from vyreir.formats.cuda.patch.machine_check import Withheld
from vyreir.formats.cuda.patch.recount import recounted, shared_counts
from vyreir.formats.cuda.patch.tiles import Tile
from vyreir.hardware.requests import WORD_BYTES
from vyreir.layout.layouts import Layout

# A thread with arrays of so many words is unrolled around them, and ptxas has no slack left.
_MANY_WORDS = 32
# The registers that a tuned matrix product takes beside its arrays: at least, and once patched.
_OTHER_REGISTERS = 20, 40
# Of the shared wavefronts: what such a kernel must save, and what makes up for any doubt.
_LEAST_SHARE, _AMPLE_SHARE = 0.1, 0.5
_ADVICE = "vyre-audit --diff --nvcc compiles this patch, and offers it if it pays"

_Laid = tuple[Tile, Layout, int]
"""With the ops that it adds to each index."""


def doubt_about(
    changes: Sequence[Change], after: Mapping[Configuration, KernelFacts]
) -> Withheld | None:
    """Why the changes are unlikely to pay, if they are. The reason names the last of them."""
    laid = ((t.config, (t, each, c.ops)) for c in changes if c.ops for t, each in c.layouts.items())
    for config, own in grouped(laid).items():
        # Swizzles are the custom beside tensor instructions, which the rules were not fitted to.
        if any(each.access.special for tile, _, _ in own for each in tile.traced):
            continue
        if config.facts.target.habits and (doubt := _doubt(config.facts, after[config], own)):
            where = location_of(next(iter(changes[-1].layouts)).memory.binding)
            return Withheld(f"with {changes[-1].summary}, {config} {doubt}", where, _ADVICE)
    return None


def _doubt(before: KernelFacts, after: KernelFacts, laid: Sequence[_Laid]) -> str | None:
    layouts = {tile: layout for tile, layout, _ in laid}
    counts = {
        memory: (
            shared_counts(before, memory.label),
            recounted(before, after, layouts, memory.label),
        )
        for memory in {tile.memory for tile in layouts}
    }
    if (saved := sum(old.wavefronts - new.wavefronts for old, new in counts.values())) <= 0:
        # It follows another instance that gains.
        return None
    for old, new in (counts[tile.memory] for tile in layouts if tile.is_whole):
        if new.ways == old.ways and 0 < 1 - new.wavefronts / max(old.wavefronts, 1) < _AMPLE_SHARE:
            return f"would work out every index anew, and still have a {new.ways}-way conflict"
    added = sum(new.requests - old.requests for old, new in counts.values())
    if (added := added + round(sum(_arithmetic(*each) for each in laid))) > saved:
        return f"may add about {added} executed instructions to save {plural(saved, 'wavefront')}"
    return _doubt_of_registers(
        before, saved / (saved + recounted(before, after, layouts).wavefronts)
    )


def _doubt_of_registers(facts: KernelFacts, share: float) -> str | None:
    private = (each for each in facts.kernel.bindings if each.memory_space == Space.PRIVATE)
    if (words := sum(each.buffer.bytes or 0 for each in private) // WORD_BYTES) < _MANY_WORDS:
        return None
    holds = f"a thread already holds {words} words of arrays"
    if share < _LEAST_SHARE:
        return (
            f"would save only {share:.0%} of its wavefronts, and may need more registers: {holds}"
        )
    most, least = (
        facts.target.resident_workgroups(facts.kernel.threads, facts.shared_bytes, words + each)
        for each in _OTHER_REGISTERS
    )
    if least < most and share < _AMPLE_SHARE:
        return f"may need more registers than {plural(most, 'block')} an SM can have: {holds}"
    return None


def _arithmetic(tile: Tile, layout: Layout, ops: int) -> float:
    """The instructions added: `ops` and one sum for each address but a warp's first."""
    traffic, facts = tile.buffer.under(layout), tile.config.facts
    if tile.keeps_order(layout):
        # Under a padding, a loop's steps mostly stay constants.
        traffic = traffic.of([each._replace(is_rolled=False) for each in traffic.accesses])
    warps = prod(facts.kernel.grid_size) * facts.trace.batch.warps
    return (ops + 1) * max(traffic.addresses - warps, 0)
