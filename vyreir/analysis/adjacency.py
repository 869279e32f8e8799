"""Which scalar accesses are neighbours in memory, with nothing between that forbids merging."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator
from dataclasses import dataclass, field

from xdsl.ir import Block, Operation

from vyreir.analysis.aliasing import storage_of
from vyreir.analysis.polynomials import Form, Forms, base_and_offset
from vyreir.dialect import ops
from vyreir.dialect.keywords import Direction
from vyreir.dialect.types import I1, MAX_VECTOR_BYTES, UI32, ValueType

# More than this many are not followed at once, which keeps the work for each access constant.
_MOST_OPEN = 64
# Offsets below this are apart in 32 bits exactly if they are apart.
_NEAR = 1 << 28
_INERT = (ops.PureOp, ops.BindingOp, ops.ParamOp, ops.GuessOp, ops.YieldOp)


@dataclass(eq=False)
class Neighbours:
    """
    Loads, or stores, of one block at constant offsets from one base. Every load may move up to the
    first of them, and every store down to the last.
    """

    binding: ops.BindingOp
    direction: Direction
    type: ValueType
    base: Form
    index_type: ValueType
    hint: str | None
    span: int
    members: dict[int, list[ops.AccessOp]] = field(default_factory=dict)
    """By offset. Only loads can repeat one."""
    overwritten: set[int] = field(default_factory=set)
    """Offsets stored to since the first load."""
    low_word: tuple[Form, int] | None = None
    """Of a 64-bit base, as a base and an offset. None once a member is not near it."""

    @property
    def kind(self) -> Hashable:
        """What all the members have in common."""
        return self.binding, self.direction, self.type, self.hint, self.index_type, self.base

    def vectors(self, offsets: Collection[int], multiple: int) -> Iterator[list[int]]:
        """The offsets in aligned runs, given that the base is a multiple of `multiple`."""
        most = min(MAX_VECTOR_BYTES, self.binding.alignment) // self.type.bytes
        return aligned_runs(offsets, self.span, max(min(most, multiple // self.span), 1))


def aligned_runs(offsets: Collection[int], span: int, widest: int) -> Iterator[list[int]]:
    """
    Split offsets into the widest runs that start at a multiple of their own size.

    >>> list(aligned_runs({1, 2, 3, 4, 5, 6, 7}, 1, 4))
    [[1], [2, 3], [4, 5, 6, 7]]
    """
    taken: set[int] = set()
    for start in sorted(offsets):
        if start in taken:
            continue
        width = widest
        while width > 1 and (
            start % (width * span) or any(start + k * span not in offsets for k in range(width))
        ):
            width //= 2
        run = [start + k * span for k in range(width)]
        taken.update(run)
        yield run


def find_neighbours(kernel: ops.KernelOp, forms: Forms) -> list[Neighbours]:
    """In order of their first members."""
    found: list[Neighbours] = []
    _Scan(forms, found).block(kernel.block)
    return found


class _Scan:
    def __init__(self, forms: Forms, found: list[Neighbours]) -> None:
        self._forms, self._found = forms, found
        self._open: dict[Hashable, list[Neighbours]] = {}
        self._touched: set[tuple[Hashable, str]] = set()
        self._synchronises = False

    def block(self, block: Block) -> None:
        for op in block.ops:
            if isinstance(op, (ops.LoadOp, ops.StoreOp)) and not op.is_volatile:
                self._access(op)
            elif op.regions:
                self._regions(op)
            elif not isinstance(op, _INERT):
                # The rest order memory, or may end the thread before a load that is unsafe.
                self._synchronises = True
                self._open.clear()

    def _regions(self, op: Operation) -> None:
        for region in op.regions:
            inner = _Scan(self._forms, self._found)
            inner.block(region.block)
            self._touched |= inner._touched
            if inner._synchronises:
                self._synchronises = True
                self._open.clear()
            for storage, direction in inner._touched:
                groups = self._open.get(storage, [])
                if direction == Direction.STORE or any(
                    group.direction == Direction.STORE for group in groups
                ):
                    groups.clear()

    def _access(self, op: ops.LoadOp | ops.StoreOp) -> None:
        access, binding = op.access, op.binding
        self._touched.add((storage := storage_of(binding), op.direction))
        groups = self._open.setdefault(storage, [])
        if (place := self._forms.offset(access)) is None:
            groups.clear()
            return
        base, offset = base_and_offset(place[0])
        own = Neighbours(binding, op.direction, access.value_type, base, place[1], op.hint, op.span)
        covered = range(offset, offset + own.span)
        if own.index_type.bits == 64:
            low_base, low_offset = base_and_offset(self._forms.offset_as(access, UI32))
            if max(abs(offset), abs(low_offset)) < _NEAR:
                own.low_word = low_base, low_offset - offset
        if covered.stop > 1 << own.index_type.bits - 1:
            # Here offsets wrap, so those that look far apart can overlap.
            groups.clear()
            return
        blocked = [group for group in groups if _is_blocked(group, own, covered)]
        if any(group.direction == Direction.STORE for group in blocked):
            # Its stores move down to here, so no later load may move up past here.
            blocked += [group for group in groups if group.direction == Direction.LOAD]
        groups[:] = [group for group in groups if group not in blocked and len(groups) < _MOST_OPEN]
        if own.direction == Direction.STORE:
            for group in groups:
                group.overwritten.update(_seen_from(group, own, covered) or ())
        if own.type.width > 1 or own.type is I1:
            return
        kind = own.kind
        group = next((each for each in groups if each.kind == kind), own)
        if group is own:
            groups.append(own)
            self._found.append(own)
        group.low_word = own.low_word and group.low_word
        group.members.setdefault(offset, []).append(op)


def _same_base(a: Neighbours, b: Neighbours) -> bool:
    return a.binding is b.binding and a.index_type is b.index_type and a.base == b.base


def _seen_from(group: Neighbours, access: Neighbours, covered: range) -> range | None:
    """
    The offsets from the group's base that the access may touch, if that is known. `p[i].x` and
    `p[i + 1].x` have two bases, since `i + 1` may wrap, but their low words are apart even then.
    """
    if _same_base(group, access):
        return covered
    ours, theirs = group.low_word, access.low_word
    if group.binding is not access.binding or not (ours and theirs and ours[0] == theirs[0]):
        return None
    shift = theirs[1] - ours[1]
    return range(covered.start + shift, covered.stop + shift)


def _is_blocked(group: Neighbours, access: Neighbours, covered: range) -> bool:
    """Whether the group must end before an access that may touch the same storage."""
    if group.direction == access.direction == Direction.LOAD:
        # What was overwritten is known only near the base.
        is_far = group.low_word is not None and access.low_word is None
        return _same_base(group, access) and (is_far or not group.overwritten.isdisjoint(covered))
    if (seen := _seen_from(group, access, covered)) is None:
        return True
    reach = range(seen.start - group.span + 1, seen.stop)
    return group.direction == Direction.STORE and any(offset in group.members for offset in reach)
