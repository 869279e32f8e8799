"""What a pass is given, and the base of every pass."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field, replace

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriteWalker, RewritePattern

from vyreir.diagnostics import Diagnostic, Reporter
from vyreir.dialect.navigation import kernels, location_of
from vyreir.dialect.ops import KernelOp
from vyreir.hardware.targets import DEFAULT_TARGET, Target, get_target


@dataclass(frozen=True)
class PassContext:
    target: Target
    _: KW_ONLY
    _report: Reporter | None = None
    _check: Callable[[str, KernelOp], None] | None = None

    def remark(self, op: Operation, message: str, help: str | None = None) -> None:
        """Say what was done, or why not, to a user who asked with `--remarks`."""
        if self._report:
            self._report(Diagnostic("remark", message, location_of(op), help))

    def checkpoint(self, step: str, kernel: KernelOp) -> None:
        """Call it between the steps of a long pass, and `--check` names the one at fault."""
        if self._check:
            self._check(step, kernel)


@dataclass(frozen=True)
class KernelPass(ModulePass):
    """A pass over one kernel at a time. Its fields are its options, as in any xDSL pass."""

    target: str | None = field(default=None, kw_only=True)
    """Overrides `--target`, which `xdsl-opt` does not have."""

    @abstractmethod
    def run(self, kernel: KernelOp, context: PassContext) -> None: ...

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        run_on_kernels(self, op, PassContext(get_target(DEFAULT_TARGET)))


def run_on_kernels(each: KernelPass, module: ModuleOp, context: PassContext) -> None:
    if each.target is not None:
        context = replace(context, target=get_target(each.target))
    for kernel in kernels(module):
        each.run(kernel, context)


def apply_once(pattern: RewritePattern, kernel: KernelOp) -> bool:
    """Offer each op of the kernel to the pattern, in reading order. True if anything changed."""
    return PatternRewriteWalker(pattern, apply_recursively=False).rewrite_region(kernel.body)
