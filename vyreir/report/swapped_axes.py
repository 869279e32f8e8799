"""
The commonest cure for strided access: let another axis of the workgroup run along the warp.

    row = blockIdx.x * blockDim.x + threadIdx.x        row = blockIdx.y * blockDim.y + threadIdx.y
    col = blockIdx.y * blockDim.y + threadIdx.y   ->   col = blockIdx.x * blockDim.x + threadIdx.x
    k<<<dim3(a, b), dim3(32, 8)>>>                     k<<<dim3(b, a), dim3(8, 32)>>>

That only renames threads. Each does what one did before, in a workgroup with the same members, and
only the subgroups are others. The launch must change too, so this is advice and no pass.

Where the grid's x is over the limit of y and z, only `threadIdx`, `blockDim` and the block are
swapped, which saves as much but cannot be done with `vyre.global_id`. x and z are swapped if that
gains more. If `shared-promote` cures every stride it is offered instead, since it leaves the launch
alone.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from math import prod
from typing import NamedTuple

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Operation, SSAValue

from vyreir.analysis.compiled.sites import CompiledSite
from vyreir.analysis.facts import KernelFacts
from vyreir.diagnostics import spelled_dims
from vyreir.dialect import ops
from vyreir.dialect.builder import dims_attr
from vyreir.dialect.folding import term_of
from vyreir.dialect.keywords import Reach, Space
from vyreir.dialect.navigation import location_of, walk
from vyreir.dialect.signatures import AXES
from vyreir.execution.costs import total
from vyreir.execution.sites import least_certain
from vyreir.formats import format_by_suffix
from vyreir.transforms.prices import hits, is_global_load, part_cost

# CUDA's limits, which x does not have. Those of other languages are no tighter.
_HIGHEST_GRID, _DEEPEST_WORKGROUP = 65_535, 64
# Less is not worth an edit to every launch.
_LEAST_GAIN = 1 / 4

_UNITS = {Space.GLOBAL: "sectors", Space.SHARED: "wavefronts", Space.CONSTANT: "constant addresses"}


class Swap(NamedTuple):
    """A kernel, and its copy with x and `axis` swapped."""

    before: KernelFacts
    after: KernelFacts
    axis: int
    with_grid: bool
    old: float
    """The weighted cost of all the kernel's accesses, with unknown addresses taken to be free."""
    new: float
    """The copy's, with them taken to be scattered, and never cached."""

    @property
    def pays(self) -> bool:
        return self.new < self.old * (1 - _LEAST_GAIN)

    def helps(self, op_indices: Collection[int]) -> bool:
        """Whether these accesses take markedly fewer sectors."""
        pairs = [
            (old.counts.sectors, new.counts.sectors)
            for old, new in self._known()
            if self.before.index_of(old.written.access) in op_indices
        ]
        return sum(new for _, new in pairs) < sum(old for old, _ in pairs) * (1 - _LEAST_GAIN)

    @property
    def reason(self) -> str:
        """Of one that helps some accesses and does not pay."""
        figures = f"{self._figures()}, modelled cost {self.old:,.0f} to {self.new:,.0f}"
        return f"swapping {self.axes}: the whole kernel gains too little: {figures}"

    @property
    def advice(self) -> str:
        kernel, swapped = self.before.kernel, self.after.kernel
        where = location_of(kernel)
        if where and format_by_suffix(where.file) == "cuda":
            block, names = "block", "threadIdx and blockDim"
            names = "threadIdx, blockIdx, blockDim and gridDim" if self.with_grid else names
        else:
            block = "workgroup"
            names = "id and size of threads" + " and workgroups" * self.with_grid
        sizes = [(block, kernel.workgroup_size, swapped.workgroup_size)]
        sizes += [("grid", kernel.grid_size, swapped.grid_size)] * self.with_grid
        launch = " and ".join(
            f"the {what} (here {spelled_dims(old)}{f' to {spelled_dims(new)}' * (old != new)})"
            for what, old, new in sizes
        )
        if not self.with_grid:
            launch += f"; the grid stays, as its {AXES[self.axis]} cannot pass {_HIGHEST_GRID:,}"
        return (
            f"swap {self.axes}, and the whole kernel goes from {self._figures()}\n"
            f"in the kernel, swap them in every {names}\n"
            f"in every launch, swap them in {launch}"
        )

    @property
    def axes(self) -> str:
        return f"x and {AXES[self.axis]}"

    def _known(self) -> Iterator[tuple[CompiledSite, CompiledSite]]:
        for pair in zip(self.before.compiled.values(), self.after.compiled.values(), strict=True):
            if all(site.written.addresses != "unknown" for site in pair):
                yield pair

    def _figures(self) -> str:
        known, workgroups, terms = list(self._known()), prod(self.before.kernel.grid_size), []
        about = "about " * (least_certain(s.written for pair in known for s in pair) != "exact")
        for space, unit in _UNITS.items():
            here = [pair for pair in known if pair[0].written.access.binding.memory_space == space]
            old, new = (
                sum(pair[side].counts.sectors + pair[side].counts.wavefronts for pair in here)
                for side in (0, 1)
            )
            if old != new or space == Space.GLOBAL:
                terms.append(f"{about}{old:,} {unit} to {new:,}")
            if space == Space.GLOBAL and workgroups > 1:
                terms[-1] += f" ({old / workgroups:,.0f} to {new / workgroups:,.0f} a workgroup)"
        unknown = len(known) < len(self.before.compiled)
        return " and ".join(terms) + ", apart from unknown addresses" * unknown


def best_swap(facts: KernelFacts) -> Swap | None:
    """Of those that keep the kernel's meaning, and that can be launched."""
    kernel = facts.kernel
    width, *others = kernel.workgroup_size
    axes = [axis for axis, size in enumerate(others, 1) if size > 1]
    if width == 1 or not axes or any(_knows_its_lane(op, width) for op in facts.op_indices):
        return None
    with_grid = kernel.grid_size[0] <= _HIGHEST_GRID
    if not with_grid and any(isinstance(op, ops.GlobalIdOp) for op in facts.op_indices):
        return None
    swaps = (
        _counted(facts, axis, with_grid)
        for axis in axes
        if AXES[axis] != "z" or width <= _DEEPEST_WORKGROUP
    )
    return min(swaps, key=lambda swap: swap.new, default=None)


def _knows_its_lane(op: Operation, width: int) -> bool:
    """Whether the op may tell which threads share a subgroup, or rely on their running in step."""
    if isinstance(op, (ops.SubgroupOp, ops.TensorOp, ops.LaneIdOp, ops.OpaqueOp)):
        return True
    if isinstance(op, ops.BarrierOp):
        return op.reach == Reach.SUBGROUP
    if isinstance(op, ops.LocalIdOp) and op.dimension == 0:
        return any(_is_rank(use.operation, width) for use in op.result.uses)
    return any(access.is_volatile for access in ops.memory_accesses(op))


def _is_rank(op: Operation, width: int) -> bool:
    """
    As `y * width + x`, which numbers threads in the order of their lanes. That may be hidden in a
    library, as in `thread_rank()`, where it cannot be swapped.
    """

    def parts(value: SSAValue, name: str) -> Sequence[SSAValue]:
        kind, _, args, _ = term_of(value)
        return args if kind == name else (value,)

    if op.name != "vyre.add":
        return False
    rows, *factors = parts(op.operands[0], "mul")
    is_row = isinstance(parts(rows, "add")[-1].owner, ops.LocalIdOp)
    return is_row and [ops.constant_of(each) for each in factors] == [width]


def _counted(facts: KernelFacts, axis: int, with_grid: bool) -> Swap:
    copy, order = facts.kernel.clone(), [0, 1, 2]
    order[0], order[axis] = axis, 0
    for op in walk(copy):
        if isinstance(op, ops.IdOp if with_grid else ops.LocalIdOp):
            op.axis = StringAttr(AXES[order[op.dimension]])
    copy.attributes["workgroup"] = dims_attr([copy.workgroup_size[each] for each in order])
    if with_grid:
        copy.attributes["grid"] = dims_attr([copy.grid_size[each] for each in order])
    after = KernelFacts(copy, facts.target)
    before = (site for site in facts.compiled.values() if site.written.addresses != "unknown")
    old, new = (sum(map(_cost, sites), 0.0) for sites in (before, after.compiled.values()))
    return Swap(facts, after, axis, with_grid, old, new)


def _cost(site: CompiledSite) -> float:
    """Misses and barriers are left out: a workgroup has as many after the swap as before."""
    access, target = site.written.access, site.written.target
    if is_global_load(access) and target.cache and site.written.addresses != "unknown":
        return hits(site, target.cache).cycles * target.weights.cache_cycles
    return total(part_cost(site.written, part) for part in site.parts).weighted(target)
