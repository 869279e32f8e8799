"""What every op has, and the record of what one does to memory."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar, cast

from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import Operation, SSAValue
from xdsl.irdl import IRDLOperation, irdl_op_definition

from vyreir.diagnostics import Location, VyreError
from vyreir.dialect.fragments import Spread
from vyreir.dialect.keywords import Direction, Instruction
from vyreir.dialect.locations import location_attr
from vyreir.dialect.types import ValueType

if TYPE_CHECKING:
    from vyreir.dialect.ops.declarations import BindingOp


Dims = tuple[int, int, int]


@dataclass(slots=True)  # A frozen one is three times as slow to make.
class Access:
    """One thing that an op does to one binding. It stays equal while its operands are rewritten."""

    op: VyreOp
    direction: Direction
    value_type: ValueType
    """What one lane moves."""
    buffer_at: int
    indices_at: range
    """The positions of the buffer and of its subscripts among the op's operands."""
    is_volatile: bool = False
    special: Instruction | None = None
    """None for a plain load, store or atomic."""
    spread: Spread | None = None
    """Where the lanes of a warp go, if they do not each make one request at their subscripts."""
    stride_at: int | None = None
    """The position of a fragment's `ldm`, which counts the binding's scalars as an index does."""
    size_at: int | None = None
    """The position of the number of bytes that are read. A lane with 0 makes no access."""

    def __hash__(self) -> int:
        return id(self.op)

    @property
    def binding(self) -> BindingOp:
        return cast("BindingOp", self.op.operands[self.buffer_at].owner)

    @property
    def instruction(self) -> Instruction:
        return self.special or Instruction(self.direction)

    @property
    def requests(self) -> int:
        """How many a warp makes in one run."""
        return 1 if self.spread is None else len(self.spread.requests)

    @property
    def stride(self) -> SSAValue | None:
        return None if self.stride_at is None else self.op.operands[self.stride_at]

    @property
    def inputs(self) -> tuple[SSAValue, ...]:
        """Every operand that decides where a lane goes, and whether it does."""
        others = (self.op.operands[at] for at in (self.stride_at, self.size_at) if at is not None)
        return (*self.indices, *others)

    @property
    def indices(self) -> tuple[SSAValue, ...]:
        return tuple(self.op.operands[self.indices_at.start : self.indices_at.stop])

    @property
    def index(self) -> SSAValue:
        """The one subscript of a flat access."""
        if len(self.indices_at) > 1:
            from vyreir.dialect.navigation import location_of  # It needs these classes first.

            message = f"this access to '{self.binding.label.data}' has {len(self.indices_at)}"
            message += " subscripts, so it has no 'index': run flatten-buffers first"
            raise VyreError.at(location_of(self.op), message, "or read its 'indices'")
        return self.op.operands[self.indices_at.start]

    @property
    def terms(self) -> list[tuple[SSAValue, int]]:
        """Each subscript with its stride. Their exact sum is the *offset* of the element."""
        return list(zip(self.indices, self.binding.buffer.strides, strict=True))

    @property
    def span(self) -> int:
        """How many of the binding's scalars one lane touches."""
        return self.value_type.bytes // self.binding.buffer.element.bytes

    @property
    def extents(self) -> tuple[int, int]:
        """The rows, a `stride` apart, that start at its subscripts, and the scalars in each."""
        if self.spread is None:
            return 1, self.span
        rows, offsets = zip(*(p for request in self.spread.requests for p in request), strict=True)
        return max(rows) + 1, max(offsets) // self.binding.buffer.element.bytes + self.span


class VyreOp(IRDLOperation):
    """The base of every op."""

    if TYPE_CHECKING:  # IRDL would take it for a part of the op.
        written_at: LocationAttr | Location

    @property
    def location(self) -> LocationAttr:
        """Made of `written_at` on first use: it costs as much as its op, and few are ever read."""
        if isinstance(self.written_at, Location):
            self.written_at = location_attr(self.written_at)
        return self.written_at

    @location.setter
    def location(self, location: LocationAttr) -> None:
        self.written_at = location

    def memory_accesses(self) -> tuple[Access, ...]:
        """The one place that says which elements of which bindings an op touches."""
        return ()

    def check(self) -> None:
        """Raise `Invalid` at the first fault, given that the op has the parts that IRDL states."""

    def verify_(self) -> None:
        self.check()


def memory_accesses(op: Operation) -> tuple[Access, ...]:
    """Of any op in a verified kernel."""
    return cast(VyreOp, op).memory_accesses()


_Op = TypeVar("_Op", bound=VyreOp)
NAMED_OPS: dict[str, type[VyreOp]] = {}


def define(op_class: type[_Op]) -> type[_Op]:
    """Define an op, and add it to the dialect."""
    NAMED_OPS[op_class.name] = op_class
    return irdl_op_definition(op_class)
