"""
What the host says of a launch short of constants, as terms over the kernel's parameters.

It goes with a kernel that was read for the audit, and may decide gain, never safety.
"""

from __future__ import annotations

import json
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from xdsl.dialects.builtin import StringAttr

from vyreir.diagnostics import Location
from vyreir.dialect.literals import Number
from vyreir.dialect.ops import KernelOp

Term = Any
"""A number, the name of an unknown, or an operator followed by its operands. None is unknown."""

_ATTRIBUTE = "host_call"


def _divide(a: Any, b: Any) -> Any:
    if isinstance(a, float) or isinstance(b, float):
        return a / b
    return a // b if (a < 0) == (b < 0) else -(-a // b)


OPERATORS: dict[str, Callable[..., Any]] = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "!": operator.not_,
    "&": operator.and_, "|": operator.or_, "^": operator.xor, "~": operator.invert,
    "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge,
    "==": operator.eq, "!=": operator.ne,
    **{name: getattr(math, name) for name in ("ceil", "floor", "sqrt", "log2", "pow")},
    **{each.__name__: each for each in (int, float, abs, min, max)},
    "/": _divide,
    "%": lambda a, b: a - b * _divide(a, b),
    "<<": lambda a, b: a << b % 64,
    ">>": lambda a, b: a >> b % 64,
    "&&": lambda a, b: bool(a and b),
    "||": lambda a, b: bool(a or b),
}  # fmt: skip


def evaluate(term: Term, values: Mapping[Any, Number]) -> Number | None:
    """
    >>> evaluate(("/", ("+", "n", 255), 256), {"n": 1000}), evaluate(("+", "n", 1), {})
    (4, None)
    """
    if not isinstance(term, (tuple, list)):
        return values.get(term) if isinstance(term, str) else term
    if term[0] == "?":
        holds = evaluate(term[1], values)
        return None if holds is None else evaluate(term[2 if holds else 3], values)
    operands = [evaluate(each, values) for each in term[1:]]
    if term[0] in ("&&", "||"):
        decides = term[0] == "||"
        if any(each is not None and bool(each) == decides for each in operands):
            return int(decides)
    try:
        result: Number | None = None if None in operands else +OPERATORS[term[0]](*operands)
    except (ArithmeticError, ValueError, TypeError):
        return None
    return result


class HostCall(NamedTuple):
    """In each method, `values` are numbers for some parameters, by name."""

    at: Location | None = None
    grid_terms: Sequence[Term] = (None, None, None)
    ties: Mapping[str, Term] = {}
    """Parameters that the host works out from others, as where it passes `n` and `n * n`."""
    guards: Sequence[Term] = ()
    """What holds on the way to the launch: the tests of its branches, and assertions."""
    left_out: int = 0
    """How many other instances and launches of the kernel are past the limit, and were not read."""
    told_by: Sequence[str] = ()
    """The constant arguments that tell it from the instance's other launches, as in `n=4`."""
    is_block_guessed: bool = False
    """Nothing in the source gives the block's shape."""

    @classmethod
    def of(cls, kernel: KernelOp) -> HostCall:
        if not isinstance(stored := kernel.attributes.get(_ATTRIBUTE), StringAttr):
            return cls()
        at, *rest = json.loads(stored.data)
        return cls(at and Location(*at), *rest)

    def attach_to(self, kernel: KernelOp) -> None:
        kernel.attributes[_ATTRIBUTE] = StringAttr(json.dumps(self))

    def tied(self, values: Mapping[str, Number]) -> dict[str, Number]:
        """The values, in which those of `ties` follow from the rest."""
        found = {name: evaluate(term, values) for name, term in self.ties.items()}
        return {**values, **{name: each for name, each in found.items() if each is not None}}

    def allows(self, values: Mapping[str, Number]) -> bool:
        return all(evaluate(each, values) != 0 for each in self.guards)

    def grid(self, values: Mapping[str, Number]) -> list[int | None]:
        """Along each axis, where the launch and the values settle it."""
        sizes = (evaluate(each, values) for each in self.grid_terms)
        return [each if isinstance(each, int) and 0 < each < 1 << 31 else None for each in sizes]
