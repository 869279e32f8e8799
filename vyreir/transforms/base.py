"""What a pass is given, the base of every pass, and the base of the five analyses' patterns."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import TYPE_CHECKING, ClassVar, Literal

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, PatternRewriteWalker, RewritePattern

from vyreir.diagnostics import Diagnostic, Reporter
from vyreir.dialect.attributes import Field, record
from vyreir.dialect.navigation import kernels, location_of
from vyreir.dialect.ops import KernelOp
from vyreir.hardware.targets import DEFAULT_TARGET, Target, get_target

if TYPE_CHECKING:
    from vyreir.analysis.facts import KernelFacts


@dataclass(frozen=True)
class PassContext:
    target: Target
    _: KW_ONLY
    _report: Reporter | None = None
    _check: Callable[[str, KernelOp], None] | None = None
    _as_written: bool = False

    def facts(self, kernel: KernelOp) -> KernelFacts:
        """They describe the kernel as it is now, so ask again after changing it."""
        # The clean-up passes ask for no facts, and start sooner without loading them.
        from vyreir.analysis.facts import KernelFacts

        return KernelFacts(kernel, self.target)

    def remark(self, op: Operation, message: str, help: str | None = None) -> None:
        """Say what was done, to a user who asked with `--remarks`."""
        if self._report:
            self._report(Diagnostic("remark", message, location_of(op), help))

    def decline(self, op: Operation, message: str) -> None:
        """A remark on what was left alone, which `optimize-memory` holds back until it ends."""
        self.remark(op, message)

    def checkpoint(self, step: str, kernel: KernelOp) -> None:
        """Call it between the steps of a long pass, and `--check` names the one at fault."""
        if self._check:
            self._check(step, kernel)


@dataclass(frozen=True)
class KernelPass(ModulePass):
    """A pass over one kernel at a time. Its fields are its options, as in any xDSL pass."""

    target: str | None = field(default=None, kw_only=True)
    """Overrides `--target`, which `xdsl-opt` does not have."""
    as_written: bool = field(default=False, kw_only=True)
    """Count the accesses of the source, as if no optimising compiler came after."""

    only_adds: ClassVar[Literal["vectors", "records"] | None] = None
    """If that is all that the pass does, a format that lacks them cannot hold its result."""

    @abstractmethod
    def run(self, kernel: KernelOp, context: PassContext) -> bool | None:
        """Our rewrites return whether they changed the kernel, and change nothing a second time."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        run_on_kernels(self, op, PassContext(get_target(DEFAULT_TARGET)))


def target_of(each: KernelPass, default: Target, as_written: bool) -> Target:
    target = default if each.target is None else get_target(each.target)
    return target.as_written() if each.as_written or as_written else target


def run_on_kernels(each: KernelPass, module: ModuleOp, context: PassContext) -> None:
    context = replace(context, target=target_of(each, context.target, context._as_written))
    for kernel in kernels(module):
        each.run(kernel, context)


def apply_once(pattern: RewritePattern, kernel: KernelOp, *, reverse: bool = False) -> bool:
    """Offer each op of the kernel to the pattern, in reading order. True if anything changed."""
    walker = PatternRewriteWalker(
        pattern, apply_recursively=False, walk_reverse=reverse, walk_regions_first=reverse
    )
    return walker.rewrite_region(kernel.body)


Record = Mapping[str, Field]


@dataclass
class AnalysisPattern(RewritePattern):
    """Gives each op that it matches a `#vyre.kind<…>`, and takes a stale one from any other."""

    kind: ClassVar[str]
    facts: KernelFacts

    @abstractmethod
    def match(self, op: Operation) -> Record | None: ...

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        key, fields = f"vyre.{self.kind}", self.match(op)
        found = None if fields is None else record(self.kind, fields)
        if found == op.attributes.get(key):
            return
        if found is None:
            del op.attributes[key]
        else:
            op.attributes[key] = found
        rewriter.notify_op_modified(op)
