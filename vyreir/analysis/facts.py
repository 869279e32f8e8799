"""Everything that is known about one kernel, each part worked out when it is first needed."""

from __future__ import annotations

from functools import cached_property
from itertools import accumulate
from typing import TYPE_CHECKING

from xdsl.ir import Operation, SSAValue

from vyreir.analysis.adjacency import Neighbours, find_neighbours
from vyreir.analysis.intervals import Interval
from vyreir.analysis.polynomials import Forms
from vyreir.analysis.ranges import Ranges, is_integer
from vyreir.dialect.keywords import Space
from vyreir.dialect.navigation import walk
from vyreir.dialect.ops import Access, AsyncCopyOp, BindingOp, KernelOp, memory_accesses
from vyreir.execution.dependence import Dependence
from vyreir.hardware.targets import Target, padded_size

if TYPE_CHECKING:
    from vyreir.analysis.compiled.compilation import Compilation, Unrolled
    from vyreir.analysis.compiled.sites import CompiledSite
    from vyreir.execution.costs import Counts
    from vyreir.execution.dataless import Addressing
    from vyreir.execution.sites import Site, Trace


class KernelFacts:
    """They describe the kernel as it was, so make new ones after a rewrite."""

    def __init__(self, kernel: KernelOp, target: Target, is_quick: bool = False) -> None:
        self.kernel, self.target, self.is_quick = kernel, target, is_quick
        self.sampled_like: Trace | None = None
        """The trace of the kernel before its layouts changed, for one that can be compared."""
        self.work_factor = 1.0
        """How much longer its addresses are than they were then. It is unrolled as far."""
        self._origin: KernelFacts | None = None
        """Of another launch. What holds for every launch is worked out once, there."""
        self._prepared: dict[bool, Addressing] = {}

    def relaunched(self) -> KernelFacts:
        """For another grid or other defaults. It keeps what holds for every launch."""
        facts = KernelFacts(self.kernel, self.target)
        dropped = ("trace", "compiled", "compilation")
        vars(facts).update((name, each) for name, each in vars(self).items() if name not in dropped)
        facts._origin = self
        return facts

    def range_of(self, value: SSAValue, at: Operation | None = None) -> Interval:
        """What a scalar integer can be in any launch; narrower if a branch around `at` says so."""
        if not is_integer(value):
            raise TypeError(f"only a scalar integer has a range, not {value.type}")
        return self._all_ranges.of(value, at)

    def cost_of(self, op: Operation) -> Counts | None:
        """In the typical launch. None if it has no counted access, or its addresses are unknown."""
        sites = self.sites_of(op)
        if not sites or any(site.addresses == "unknown" for site in sites):
            return None
        return sum((site.counts for site in sites[1:]), sites[0].counts)

    def sites_of(self, op: Operation) -> list[Site]:
        return [site for each in memory_accesses(op) if (site := self.trace.sites.get(each))]

    @cached_property
    def trace(self) -> Trace:
        """Of the typical launch, so for costs only. The other facts hold for every launch."""
        # It loads NumPy, which the clean-up passes do without.
        from vyreir.execution.tracer import trace

        like, is_quick = self.sampled_like, self.is_quick
        return trace(self.kernel, self.target, self.dependence, like, is_quick, self._prepared)

    @cached_property
    def compiled(self) -> dict[Access, CompiledSite]:
        """The sites of `trace`, in its order, after the habits of the target's compiler."""
        return self.compilation.sites

    @cached_property
    def compilation(self) -> Compilation:
        from vyreir.analysis.compiled.compilation import Compilation

        return Compilation(self)

    @cached_property
    def unrolled(self) -> Unrolled:
        from vyreir.analysis.compiled.compilation import unroll

        return self._origin.unrolled if self._origin else unroll(self)

    @cached_property
    def ranges(self) -> Ranges:
        """Like `forms`, it follows only the values that decide an address."""
        if self._origin:
            return self._origin.ranges
        return Ranges(self.kernel, self.dependence.addressing)

    @cached_property
    def forms(self) -> Forms:
        return self._origin.forms if self._origin else Forms(self.kernel, self.ranges)

    @cached_property
    def neighbours(self) -> list[Neighbours]:
        return find_neighbours(self.kernel, self.forms)

    @cached_property
    def _all_ranges(self) -> Ranges:
        """`--block` can give a kernel any workgroup, unless that is fixed."""
        return Ranges(self.kernel, in_any_workgroup=not self.kernel.is_workgroup_fixed)

    @cached_property
    def op_indices(self) -> dict[Operation, int]:
        """
        Each op's place in reading order, bindings aside. Reports name an op by it. A copy takes two
        places, for its read and its write.
        """
        numbered = [op for op in walk(self.kernel) if not isinstance(op, BindingOp)]
        places = accumulate((1 + (type(op) is AsyncCopyOp) for op in numbered), initial=0)
        return dict(zip(numbered, places, strict=False))

    def index_of(self, access: Access) -> int:
        return self.op_indices[access.op] + (access.buffer_at > 0 and access.special is not None)

    @cached_property
    def dependence(self) -> Dependence:
        return Dependence(self.kernel)

    @cached_property
    def shared_bytes(self) -> int:
        """A buffer that is sized at launch counts as nothing."""
        shared = (each for each in self.kernel.bindings if each.memory_space == Space.SHARED)
        return sum(padded_size(each.buffer.bytes or 0) for each in shared)
