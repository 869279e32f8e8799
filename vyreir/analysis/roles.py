"""
What each parameter with no value is for, judged by its uses and never by its name.

An integer is read as a sum of terms, each a product of parameters and perhaps an index. In
`a[row * ld + col]` the `col` shows that `ld` steps over whole rows. In `a[i * s0 + j * s1]` nothing
does, so the stride that the lanes take may well be one element. This is for guesses only.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from enum import IntEnum
from functools import lru_cache
from itertools import islice
from math import prod
from typing import NamedTuple

from xdsl.ir import Block, Operation, SSAValue

from vyreir.analysis.facts import KernelFacts
from vyreir.dialect import ops
from vyreir.dialect.folding import term_of
from vyreir.dialect.keywords import Space
from vyreir.dialect.navigation import walk, yielded
from vyreir.dialect.signatures import NEGATED
from vyreir.dialect.types import I1, type_of

_MOST_TERMS = 48


class Role(IntEnum):
    """Where its uses suggest several, the last of them counts."""

    OFFSET = 0
    """It is added to an index, or is the least that one may be."""
    STEP = 1
    """The distance between neighbouring lanes, as `inc` in `x[i * inc]`."""
    INNERMOST = 2
    """The same, where each dimension has a stride of its own. It is usually one element."""
    SIZE = 3
    """A bound, a divisor or the length of a row."""
    SHIFT = 4
    MULTIPLIER = 5
    """The magic number of a fast division."""
    FLAG = 6


class _Index(IntEnum):
    NONE = 0
    DATA = 1
    SLOW = 2
    FAST = 3
    """It differs between neighbouring lanes."""


class _Term(NamedTuple):
    params: tuple[str, ...] = ()
    kind: _Index = _Index.NONE
    sign: int = 1


_Sum = tuple[_Term, ...]
_SLOW = (_Term(kind=_Index.SLOW),)


def _sum(terms: Iterable[_Term]) -> _Sum:
    return tuple(islice(dict.fromkeys(terms), _MOST_TERMS))


@lru_cache(256)  # a long computation multiplies the same full sums again and again
def _times(a: _Sum, b: _Sum) -> _Sum:
    return _sum(
        _Term(tuple(sorted(s.params + t.params))[:8], max(s.kind, t.kind), s.sign * t.sign)
        for s in a
        for t in b
    )


def _minus(a: _Sum, b: _Sum) -> _Sum:
    return _sum((*a, *(term._replace(sign=-term.sign) for term in b)))


def _names(terms: _Sum, kind: _Index, sign: int | None = None) -> list[str]:
    return [name for t in terms if t.kind == kind and sign in (None, t.sign) for name in t.params]


class Roles:
    def __init__(self, facts: KernelFacts) -> None:
        kernel, dependence = facts.kernel, facts.dependence
        self._facts = facts
        self._size, self._sums = kernel.workgroup_size, dict[SSAValue, _Sum]()
        self._uses: dict[str, set[Role]] = defaultdict(set)
        self.units: dict[str, int] = defaultdict(lambda: 1)
        """What one element counts for, as 4 in a stride in bytes."""
        self.compared: dict[str, list[int]] = defaultdict(list)
        """The constants that each is tested against."""
        self.divisors: dict[str, _Sum] = {}
        """Of a size that other sizes divide, and that must be larger than their product."""
        self.in_shared: set[str] = set()
        """The strides of shared memory, where little fits."""
        self._subtracted, self._trips = set[str](), set[str]()
        self._coordinates: set[str] = set()
        self._in_global: set[str] = set()
        self._dividing: set[str] = set()
        grid = (op.result for op in facts.op_indices if isinstance(op, ops.NumWorkgroupsOp))
        self._of_the_grid = dependence.decided_by(grid)
        self._starts, self._ends = set[str](), list[list[str]]()
        self._visit(kernel.block)
        self.windows = self._subtracted & self._trips
        """Each is a loop's count that is taken from a size, as `k` in `width - k + 1`."""
        # In `start <= x && x < start + count`, only the count is a size.
        for ends in self._ends:
            self._mark([name for name in ends if name not in self._starts] or ends, Role.SIZE)
        for access in dependence.accesses:
            self._address(access)
        # A pooling's stride divides the width too, and is a step all the same.
        self._mark((n for n in self._dividing if Role.STEP not in self._uses[n]), Role.SIZE)
        indexing = dependence.needed_for((v for a in dependence.accesses for v in a.inputs), ())
        self.roles: dict[str, Role] = {}
        for param in kernel.params:
            name, value = param.label.data, param.result
            if param.typical is not None or value not in dependence.addressing:
                continue
            uses, is_float = self._uses[name], type_of(value).is_float
            is_only_tested = all(use.operation.name == "vyre.cmp" for use in value.uses)
            if type_of(value) is I1 or (uses == {Role.FLAG} and is_only_tested and not is_float):
                role = Role.FLAG
            else:
                role = Role.STEP if is_float else max(uses - {Role.FLAG}, default=Role.SIZE)
            # What sets lanes apart in shared memory alone is the length of a row.
            if role == Role.STEP and name in self.in_shared - self._in_global - self._coordinates:
                role = role if is_float else Role.SIZE
            # One that only chooses a branch stays unknown, so that both branches are counted.
            if value in indexing or not (is_float or role == Role.FLAG):
                self.roles[name] = role

    def power(self, name: str) -> int:
        """How many sizes it is the product of."""
        return 1 + max((len(term.params) for term in self.divisors.get(name, ())), default=0)

    @property
    def degree(self) -> int:
        """The most sizes in any product."""
        products = {term.params for terms in self._sums.values() for term in terms}
        sizes = {name for name, role in self.roles.items() if role == Role.SIZE}
        return max([1, *(sum(self.power(n) for n in each if n in sizes) for each in products)])

    def is_factor(self, name: str) -> bool:
        """Whether it is multiplied by anything, and so must leave room for that."""
        terms = (term for terms in self._sums.values() for term in terms if name in term.params)
        return any(term.kind or len(term.params) > 1 for term in terms)

    def between_lanes(self, access: ops.Access) -> list[str]:
        """The parameters that the distance between neighbouring lanes is a multiple of."""
        return list(dict.fromkeys(_names(self._offset(access), _Index.FAST)))

    def _of(self, value: SSAValue) -> _Sum:
        return self._sums.get(value, (_Term(kind=_Index.DATA),))

    def _offset(self, access: ops.Access) -> _Sum:
        terms = _sum(term for index in access.indices for term in self._of(index))
        return terms if access.stride is None else (*terms, *_times(self._of(access.stride), _SLOW))

    def _mark(self, names: Iterable[str], role: Role) -> None:
        for name in names:
            self._uses[name].add(role)

    def _visit(self, block: Block) -> None:
        for op in block.ops:
            if isinstance(op, ops.ParamOp):
                self._sums[op.result] = (_Term((op.label.data,) * (op.typical is None)),)
            elif isinstance(op, ops.PureOp):
                self._sums[op.result] = self._computed(op)
            elif op.regions:
                self._compound(op)

    def _compound(self, op: Operation) -> None:
        blocks = [region.block for region in op.regions]
        if isinstance(op, ops.ForOp):
            self._sums[op.counter] = (*self._of(op.lower), *_times(self._of(op.step), _SLOW))
            self._bound(op.counter, op.upper)
            if ops.constant_of(op.lower) == 0:
                self._trips.update(_names(self._of(op.upper), _Index.NONE, 1))
        if isinstance(op, (ops.ForOp, ops.LoopOp)):
            for value, initial in zip(op.carried, op.initial, strict=True):
                sums = (use.operation for use in value.uses if use.operation.name == "vyre.add")
                counts = any(ops.constant_of(each.operands[1]) for each in sums)
                self._sums[value] = (*self._of(initial), *_SLOW * counts)
        for block in blocks:
            self._visit(block)
        for back, result in enumerate(reversed(op.results), 1):
            sources = (yielded(block)[-back] for block in blocks if yielded(block))
            self._sums[result] = _sum(term for source in sources for term in self._of(source))
        if isinstance(op, ops.LoopOp):
            self._wish(yielded(blocks[0])[0], True)
        elif isinstance(op, ops.IfOp):
            then, otherwise = (_worth(each.ops) for each in blocks)
            # What follows belongs to the branch that stays.
            leaves = [isinstance(each.last_op, (ops.ReturnOp, ops.TrapOp)) for each in blocks]
            if leaves[0] != leaves[1] and max(then, otherwise) > 0:
                rest = max(_worth(_after(op)), 0)
                then, otherwise = then + rest * leaves[1], otherwise + rest * leaves[0]
            if then != otherwise:
                self._wish(op.condition, then > otherwise)

    def _computed(self, op: ops.PureOp) -> _Sum:
        if isinstance(op, (ops.LocalIdOp, ops.GlobalIdOp)):
            is_first = prod(self._size[: op.dimension]) == 1 < self._size[op.dimension]
            return (_Term(kind=_Index.FAST),) if is_first else _SLOW
        if isinstance(op, (ops.LaneIdOp, ops.WorkgroupIdOp)):
            return _SLOW if isinstance(op, ops.WorkgroupIdOp) else (_Term(kind=_Index.FAST),)
        if isinstance(op, ops.IntrinsicOp):
            return self._of(op.value)
        kind, _, _, predicate = term_of(op.result)
        sums = [self._of(each) for each in op.operands[kind == "select" :]]
        if not sums:
            return (_Term(),)
        a, b, number = sums[0], sums[-1], ops.constant_of(op.operands[-1])
        index, right = max(t.kind for t in (*a, *b)), _names(b, _Index.NONE)
        if kind == "cmp" and number is not None and len(a) == len(a[0].params) == 1 and not index:
            self.compared[a[0].params[0]].append(int(number) if abs(number) < 1 << 31 else 0)
            self._mark(a[0].params * (predicate in ("eq", "ne")), Role.FLAG)
        if type_of(op.result) is I1 or kind in ("popcount", "clz", "ctz"):
            return (_Term(kind=index),)
        if kind in ("mul", "shl") and (kind == "mul" or number is not None):
            return _times(a, b)
        if kind == "sub" and not index and _names(a, _Index.NONE, 1):
            minuend = _names(a, _Index.NONE)
            self._subtracted.update(n for n in _names(b, _Index.NONE, 1) if n not in minuend)
        if kind in ("sub", "neg"):
            return _minus(a if kind == "sub" else (), b)
        if kind in ("shl", "shr", "mul_high") and number is None:
            if kind == "mul_high":
                for side in (each for each in (a, b) if not any(term.kind for term in each)):
                    self._mark(_names(side, _Index.NONE), Role.MULTIPLIER)
            else:
                self._mark(right, Role.SHIFT)
            if kind == "shl":
                return _times(a, (_Term(tuple(right[:1])),))
            return (_Term(kind=min(index, _Index.SLOW)),)
        if kind in ("div", "shr") and number is not None:
            by = int(number) if kind == "div" and 0 < number < 1 << 31 else 1 << int(number) % 64
            for name in (name for term in a for name in term.params if by <= 16):
                self.units[name] = max(self.units[name], by)
            return a
        if kind == "div" and type_of(op.result).is_float:
            return _times(a, b)
        if kind in ("div", "rem"):
            self._mark(_names(b, _Index.NONE, -1), Role.OFFSET)
            if kind == "rem" or index:
                self._mark(_names(b, _Index.NONE, 1), Role.SIZE)
            else:
                self._dividing.update(_names(b, _Index.NONE, 1))
            if kind == "rem" or index:
                return (_Term(kind=index if kind == "rem" else min(index, _Index.SLOW)),)
            if op.operands[1] in self._of_the_grid:
                b = _times(b, (_Term(("the grid",)),))
            for term in a:
                if term.params and len(term.params) <= max(len(each.params) for each in b):
                    self.divisors[term.params[0]] = b
            return a
        if kind == "min" and index == _Index.FAST:
            # In `min(x, rows - 1)`, the clamp is a bound.
            limits = (each for each in (a, b) if all(term.kind < index for term in each))
            self._ends += (_names(each, _Index.NONE, 1) for each in limits)
        if kind in ("and", "xor") and index:
            self._mark((*right, *_names(a, _Index.NONE)), Role.SIZE)
            return (_Term(kind=index),)
        return _sum(term for each in sums for term in each)

    def _wish(self, condition: SSAValue, holds: bool) -> None:
        """Accesses are made where the condition has this value."""
        pending = {(condition, holds): None}
        seen = set(pending)
        while pending:
            (value, holds), _ = pending.popitem()
            kind, _, args, predicate = term_of(value)
            if isinstance(owner := value.owner, ops.IfOp):
                blocks, at = (each.block for each in owner.regions), owner.results.index(value)
                args = tuple(yielded(block)[at] for block in blocks if yielded(block))
            if kind == "cmp" and predicate in ("eq", "ne") and ops.constant_of(args[1]) == 0:
                # C keeps a truth in an int.
                inner, _, sources, _ = term_of(args[0])
                if inner == "cast" and type_of(sources[0]) is I1:
                    kind, args = "not" if predicate == "eq" else inner, sources
            if kind == "cmp":
                predicate = predicate if holds else NEGATED[predicate]
                if predicate not in ("eq", "ne"):
                    self._bound(*args[:: 1 if predicate in ("lt", "le") else -1])
            elif type_of(value) is I1:
                wishes = [(each, holds != (kind == "not")) for each in args]
                pending |= dict.fromkeys(each for each in wishes if each not in seen)
                seen.update(wishes)

    def _bound(self, low: SSAValue, high: SSAValue) -> None:
        room = _minus(self._of(high), self._of(low))
        signs = {term.sign for term in room if term.kind}
        ends = _names(self._of(high), _Index.NONE, 1) or _names(room, _Index.NONE, 1)
        # The rest move an index, as `pad` in `x - pad < width`.
        self._mark(_names(room, _Index.NONE) if signs else (), Role.OFFSET)
        if signs == {1}:
            self._starts.update(_names(room, _Index.NONE, -1))
        else:
            self._ends.append(ends)
        # What is tested is a coordinate, as `x * stride + k` in a convolution, and has no rows.
        for side in (self._of(low), self._of(high)):
            if not any(term.kind == _Index.FAST and not term.params for term in side):
                self._coordinates.update(_names(side, _Index.FAST))

    def _address(self, access: ops.Access) -> None:
        terms = self._offset(access)
        indexed = [term for term in terms if term.kind >= _Index.SLOW]
        fast, slow = _names(terms, _Index.FAST), _names(terms, _Index.SLOW)
        self._mark(_names(terms, _Index.NONE) if indexed else (), Role.OFFSET)
        self._mark((n for n in (*slow, *_names(terms, _Index.DATA)) if n not in fast), Role.SIZE)
        has_rows = any(not term.params for term in indexed)
        has_others = any(set(term.params).isdisjoint(fast) for term in indexed)
        for name in fast:
            if access.span > self.units[name] and not self._counts_vectors(access):
                self.units[name] = access.span
            if name in self._coordinates or not has_others:
                self._mark([name], Role.STEP)
            else:
                self._mark([name], Role.SIZE if has_rows else Role.INNERMOST)
        if access.binding.memory_space == Space.SHARED:
            self.in_shared.update(fast, slow)
        else:
            self._in_global.update(fast)

    def _counts_vectors(self, access: ops.Access) -> bool:
        """As `((float4 *)p)[i * step]` does, and `(float4 *)(p + i * step)` does not."""
        offset = self._facts.forms.offset(access)
        return offset is not None and self._facts.forms.multiple_of(offset[0]) >= access.span


def _after(op: Operation) -> Iterator[Operation]:
    while following := op.next_op:
        yield (op := following)


def _worth(branch: Iterable[Operation]) -> int:
    """How much there is to count in a branch. Less than nothing if it only leaves."""
    inside = [each for op in branch for each in (op, *walk(op))]
    count = sum(len(ops.memory_accesses(op)) for op in inside)
    return count or -any(isinstance(op, (ops.ReturnOp, ops.TrapOp)) for op in inside)
