"""Makes a failure small: takes away passes and ops for as long as it fails in the same way."""

import time

from soak.cases import FORMAT_LEGS
from soak.legs import failures_in
from soak.tally import Tally
from vyreir.dialect import ops
from vyreir.dialect.navigation import walk
from vyreir.syntax.printer import print_kernel


def shrunk(failure, most_seconds):
    end = time.monotonic() + most_seconds

    def fails(case):
        nonlocal failure
        found = failures_in([case], Tally()) if time.monotonic() < end else []
        alike = [each for each in found if each[1:3] == failure[1:3]]
        failure = alike[0] if alike else failure
        return bool(alike)

    fails(failure.case.spelled_out()._replace(legs=[failure.leg] * (failure.leg in FORMAT_LEGS)))
    before = None
    while before != (before := failure.case) and time.monotonic() < end:
        for each in before.pipeline:
            fails(failure.case._replace(pipeline=[p for p in failure.case.pipeline if p != each]))
        # From the end, so that an op's position is still good after the later ones have gone.
        for position in reversed(range(len(walk(before.kernel())))):
            if time.monotonic() < end:
                case = failure.case
                any(fails(case._replace(text=text)) for text in _without(case, position))
    return failure


def _without(case, position):
    """The kernel without one op, whose results become each value that can stand for them."""
    for choice in range(3):
        kernel = case.kernel()
        for op in walk(kernel)[position : position + 1]:
            if isinstance(op, ops.KernelOp | ops.YieldOp):
                return
            values = [_stand_ins(op, result)[choice : choice + 1] for result in op.results]
            if not all(values) or (choice and not values):
                return
            for result, [value] in zip(op.results, values, strict=True):
                result.replace_all_uses_with(value)
            op.detach()
            op.erase(safe_erase=False)
            _sweep(kernel)
            yield print_kernel(kernel)


def _sweep(kernel):
    """Not by `dce`, which may be the pass at fault."""
    for op in reversed(walk(kernel)):
        if isinstance(op, ops.PureOp) and op.results[0].first_use is None:
            op.parent.erase_op(op)


def _stand_ins(op, result):
    """Its operands, and the values that its regions yield from outside them."""
    if result.first_use is None:
        return [result]
    ends = [region.block.last_op for region in op.regions]
    offered = [*op.operands, *(value for end in ends for value in end.operands)]
    return [
        value
        for value in dict.fromkeys(offered)
        if value.type == result.type and not op.is_ancestor(value.owner)
    ]
