"""The whole pipeline."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from vyreir.analysis.cost import LEFT_ALONE
from vyreir.diagnostics import Diagnostic
from vyreir.dialect.navigation import walk
from vyreir.dialect.ops import KernelOp
from vyreir.transforms.bank_pad import BankPad
from vyreir.transforms.base import KernelPass, PassContext
from vyreir.transforms.canonicalize import Canonicalize
from vyreir.transforms.const_promote import ConstPromote
from vyreir.transforms.cse import Cse
from vyreir.transforms.dce import Dce
from vyreir.transforms.licm import Licm
from vyreir.transforms.shared_promote import SharedPromote
from vyreir.transforms.vec_pack import VecPack

CLEAN_UP = (Canonicalize(), Licm(), Cse(), Dce())

# Each stage is repeated until nothing changes, and so is the list.
STAGES = (
    CLEAN_UP,
    # Cheapest cure first: a tile costs shared memory and a barrier.
    (ConstPromote(), VecPack(), SharedPromote()),
    (BankPad(),),
    CLEAN_UP,
)

# Every rewrite lowers a cost, so this is only a safeguard.
_MOST_RUNS = 400


@dataclass(frozen=True)
class OptimizeMemory(KernelPass):
    """Run every rewrite until nothing changes, then bank-pad and clean-up."""

    name = "optimize-memory"

    def run(self, kernel: KernelOp, context: PassContext) -> None:
        state = _State(kernel, context)
        while sum(map(state.settle, STAGES)):
            pass
        if state.runs >= _MOST_RUNS:
            context.remark(kernel, f"stopped after {_MOST_RUNS} passes, before the kernel settled")
        # Why a pass declines is told once, and of the kernel as it ends up.
        for remark in (remark for remarks in state.idle.values() for remark in remarks):
            if context.remarks and remark.location not in state.changed_at:
                context.remarks(remark)


def _snapshot(kernel: KernelOp) -> list[tuple[object, ...]]:
    """Differs after any rewrite, and takes far less time than printing the kernel."""
    return [(op, *op.operands, *op.results, *op.attributes.values()) for op in walk(kernel)]


class _State:
    def __init__(self, kernel: KernelOp, context: PassContext) -> None:
        self._kernel, self._context = kernel, context
        self._snapshot = _snapshot(kernel)
        self.idle: dict[str, list[Diagnostic]] = {}
        """The passes that have nothing to do to the kernel as it is, with their remarks."""
        self.changed_at: set[object] = set()
        self.runs = 0

    def settle(self, stage: Sequence[KernelPass]) -> bool:
        """True if anything changed."""
        start = self._snapshot
        while self.runs < _MOST_RUNS and (
            waiting := [each for each in stage if each.name not in self.idle]
        ):
            for each in waiting:
                self._run(each)
        return self._snapshot is not start

    def _run(self, each: KernelPass) -> None:
        remarks: list[Diagnostic] = []
        self.runs += 1
        each.run(self._kernel, replace(self._context, remarks=remarks.append))
        remarks = [remark._replace(message=f"{each.name}: {remark.message}") for remark in remarks]
        snapshot = _snapshot(self._kernel)
        if snapshot != self._snapshot:
            self._snapshot, self.idle = snapshot, {}
            self._context.after_pass(each.name, self._kernel)
            for remark in remarks:
                if self._context.remarks and LEFT_ALONE not in remark.message:
                    self.changed_at.add(remark.location)
                    self._context.remarks(remark)
        # A second run of any pass changes nothing.
        self.idle[each.name] = [remark for remark in remarks if LEFT_ALONE in remark.message]
