"""A pass of one's own: vyre-opt --load strength_reduce.py -p strength-reduce kernel.vyre"""

from dataclasses import dataclass

from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from vyreir import Builder, KernelPass, PassContext, apply_once, ops, type_of


@dataclass
class DivideByShifting(RewritePattern):
    context: PassContext
    remainders: bool

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ops.ElementwiseOp, rewriter: PatternRewriter) -> None:
        type = type_of(op.result)
        wanted = op.kind == "div" or (op.kind == "rem" and self.remainders)
        # A signed division rounds toward zero, and a shift does not.
        if not wanted or type.kind != "unsigned":
            return
        divisor = int(ops.constant_of(op.args[1]) or 0)
        if divisor.bit_count() != 1:
            return
        build = Builder(rewriter.insert, op.location)
        if op.kind == "div":
            result = build.apply("shr", op.args[0], build.const(divisor.bit_length() - 1, type))
        else:
            result = build.apply("and", op.args[0], build.const(divisor - 1, type))
        self.context.remark(op, f"{op.kind} by {divisor} needs no division")
        rewriter.replace(op, [], [result])


@dataclass(frozen=True)
class StrengthReduce(KernelPass):
    """Turn unsigned division by a power of two into a shift."""

    name = "strength-reduce"
    remainders: bool = True

    def run(self, kernel: ops.KernelOp, context: PassContext) -> None:
        apply_once(DivideByShifting(context, self.remainders), kernel)
