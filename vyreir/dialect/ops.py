"""
The ops of the `vyre` dialect. docs/language.md gives their syntax and meaning.

IRDL states each op's shape, and `verifier` the rest. Make ops with `builder.Builder`.
"""

from __future__ import annotations

from functools import cache
from typing import cast

from xdsl.dialects.builtin import DenseArrayBase, IntegerAttr, StringAttr, UnitAttr
from xdsl.ir import Block, Dialect, Operation, OpResult, SSAValue
from xdsl.irdl import (
    IRDLOperation,
    attr_def,
    irdl_op_definition,
    operand_def,
    opt_attr_def,
    opt_operand_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.traits import (
    IsolatedFromAbove,
    IsTerminator,
    MemoryReadEffect,
    MemoryWriteEffect,
    NoTerminator,
    Pure,
    RecursiveMemoryEffect,
    SymbolOpInterface,
)
from xdsl.utils.exceptions import VerifyException

from vyreir.diagnostics import VyreError
from vyreir.dialect.attributes import RECORD_FIELDS, record_class
from vyreir.dialect.literals import Number, literal_value
from vyreir.dialect.signatures import ELEMENTWISE
from vyreir.dialect.types import BufferType, ValueType, describe_buffer, type_of

Dims = tuple[int, int, int]


@irdl_op_definition
class KernelOp(IRDLOperation):
    name = "vyre.kernel"
    sym_name = attr_def(StringAttr)
    workgroup = attr_def(DenseArrayBase)
    grid = opt_attr_def(DenseArrayBase)
    in_bounds = opt_attr_def(UnitAttr)
    flush_subnormals = opt_attr_def(UnitAttr)
    body = region_def("single_block")
    traits = traits_def(IsolatedFromAbove(), NoTerminator(), SymbolOpInterface())

    @property
    def block(self) -> Block:
        return self.body.block

    @property
    def workgroup_size(self) -> Dims:
        return cast(Dims, self.workgroup.get_values())

    @property
    def threads(self) -> int:
        """In one workgroup."""
        x, y, z = self.workgroup_size
        return x * y * z

    @property
    def grid_size(self) -> Dims:
        """The typical launch. A rewrite's correctness must never depend on it."""
        return (1, 1, 1) if self.grid is None else cast(Dims, self.grid.get_values())

    @property
    def bindings(self) -> list[BindingOp]:
        return [op for op in self.block.ops if isinstance(op, BindingOp)]

    @property
    def params(self) -> list[ParamOp]:
        return [op for op in self.block.ops if isinstance(op, ParamOp)]

    def verify_(self) -> None:
        # xDSL's tools reach the verifier through here; it needs these classes first.
        from vyreir.dialect.verifier import verify_kernel

        try:
            verify_kernel(self)
        except VyreError as error:
            raise VerifyException(str(error)) from None


@irdl_op_definition
class BindingOp(IRDLOperation):
    name = "vyre.binding"
    label = attr_def(StringAttr, attr_name="name")
    slot = attr_def(IntegerAttr)
    space = attr_def(StringAttr)
    access = attr_def(StringAttr)
    may_alias = opt_attr_def(UnitAttr)
    align = opt_attr_def(IntegerAttr)
    layout = opt_attr_def(StringAttr)
    result = result_def()

    @property
    def buffer(self) -> BufferType:
        described = describe_buffer(self.result.type)
        assert described is not None
        return described

    @property
    def alignment(self) -> int:
        """The bytes that the base address is promised to be a multiple of."""
        return 16 if self.align is None else int(self.align.value.data)

    @property
    def is_external(self) -> bool:
        """Whether the launch supplies the buffer."""
        return self.space.data in ("global", "constant")

    @property
    def accesses(self) -> list[AccessOp]:
        """In no particular order."""
        return [use.operation for use in self.result.uses if isinstance(use.operation, AccessOp)]


@irdl_op_definition
class ParamOp(IRDLOperation):
    name = "vyre.param"
    label = attr_def(StringAttr, attr_name="name")
    default = opt_attr_def()
    result = result_def()

    @property
    def typical(self) -> Number | None:
        """The default. A rewrite's correctness must never depend on it."""
        return None if self.default is None else literal_value(self.default)


class PureOp(IRDLOperation):
    """A total function of its operands and of the thread's place in the launch."""

    result = result_def()
    traits = traits_def(Pure())


@irdl_op_definition
class ConstOp(PureOp):
    name = "vyre.const"
    value = attr_def()

    @property
    def number(self) -> Number:
        return literal_value(self.value)


class IdOp(PureOp):
    axis = attr_def(StringAttr)

    @property
    def dimension(self) -> int:
        return "xyz".index(self.axis.data)


@irdl_op_definition
class LocalIdOp(IdOp):
    name = "vyre.local_id"


@irdl_op_definition
class WorkgroupIdOp(IdOp):
    name = "vyre.workgroup_id"


@irdl_op_definition
class GlobalIdOp(IdOp):
    name = "vyre.global_id"


@irdl_op_definition
class NumWorkgroupsOp(IdOp):
    name = "vyre.num_workgroups"


@irdl_op_definition
class LaneIdOp(PureOp):
    name = "vyre.lane_id"


@irdl_op_definition
class SubgroupSizeOp(PureOp):
    name = "vyre.subgroup_size"


class ElementwiseOp(PureOp):
    """One subclass for each row of `signatures.ELEMENTWISE`; `kind` is the row's name."""

    args = var_operand_def()

    @property
    def kind(self) -> str:
        return self.name[len("vyre.") :]


@cache
def elementwise_class(kind: str) -> type[ElementwiseOp]:
    """Defined on first use: a kernel needs few of them, and start-up would pay for all."""
    members = {"name": f"vyre.{kind}"}
    return irdl_op_definition(type(f"{kind.title().replace('_', '')}Op", (ElementwiseOp,), members))


@irdl_op_definition
class CmpOp(PureOp):
    name = "vyre.cmp"
    predicate = attr_def(StringAttr)
    lhs = operand_def()
    rhs = operand_def()


@irdl_op_definition
class SelectOp(PureOp):
    name = "vyre.select"
    condition = operand_def()
    if_true = operand_def()
    if_false = operand_def()


@irdl_op_definition
class CastOp(PureOp):
    name = "vyre.cast"
    input = operand_def()


@irdl_op_definition
class BitcastOp(PureOp):
    name = "vyre.bitcast"
    input = operand_def()


@irdl_op_definition
class ExtractOp(PureOp):
    name = "vyre.extract"
    vector = operand_def()
    position = attr_def(IntegerAttr)


@irdl_op_definition
class PackOp(PureOp):
    name = "vyre.pack"
    elements = var_operand_def()


@irdl_op_definition
class LengthOp(PureOp):
    name = "vyre.length"
    buffer = operand_def()

    @property
    def binding(self) -> BindingOp:
        return cast(BindingOp, self.buffer.owner)


class AccessOp(IRDLOperation):
    """
    A load, store or atomic. Its operands are the buffer, the index, then any values.

    IRDL puts inherited operands last, so a subclass that adds some restates these two.
    """

    buffer = operand_def()
    index = operand_def()

    @property
    def binding(self) -> BindingOp:
        return cast(BindingOp, self.buffer.owner)

    @property
    def value_type(self) -> ValueType:
        return type_of(self.results[0] if self.results else self.operands[2])

    @property
    def span(self) -> int:
        """How many of the binding's scalars one lane touches."""
        return self.value_type.bytes // self.binding.buffer.element.bytes

    @property
    def direction(self) -> str:
        """`load`, `store` or `atomic`."""
        return self.name.removeprefix("vyre.").removesuffix("_cas")


@irdl_op_definition
class LoadOp(AccessOp):
    name = "vyre.load"
    result = result_def()
    traits = traits_def(MemoryReadEffect())


@irdl_op_definition
class StoreOp(AccessOp):
    name = "vyre.store"
    buffer = operand_def()
    index = operand_def()
    value = operand_def()
    traits = traits_def(MemoryWriteEffect())


@irdl_op_definition
class AtomicOp(AccessOp):
    name = "vyre.atomic"
    buffer = operand_def()
    index = operand_def()
    kind = attr_def(StringAttr)
    value = operand_def()
    result = result_def()


@irdl_op_definition
class AtomicCasOp(AccessOp):
    name = "vyre.atomic_cas"
    buffer = operand_def()
    index = operand_def()
    expected = operand_def()
    value = operand_def()
    result = result_def()


@irdl_op_definition
class BarrierOp(IRDLOperation):
    name = "vyre.barrier"
    scope = opt_attr_def(StringAttr)

    @property
    def reach(self) -> str:
        return "workgroup" if self.scope is None else self.scope.data


@irdl_op_definition
class FenceOp(IRDLOperation):
    name = "vyre.fence"


class SubgroupOp(IRDLOperation):
    """Its result depends on which lanes are active, so it is not pure and never moves."""

    value = operand_def()
    result = result_def()


@irdl_op_definition
class BallotOp(SubgroupOp):
    name = "vyre.ballot"


@irdl_op_definition
class ShuffleOp(SubgroupOp):
    name = "vyre.shuffle"
    value = operand_def()
    lane = operand_def()


@irdl_op_definition
class SubgroupReduceOp(SubgroupOp):
    name = "vyre.subgroup_reduce"
    kind = attr_def(StringAttr)


@irdl_op_definition
class IfOp(IRDLOperation):
    """Both regions always have a block; an absent `else` is an empty one."""

    name = "vyre.if"
    condition = operand_def()
    outputs = var_result_def()
    then_region = region_def("single_block")
    else_region = region_def("single_block")
    traits = traits_def(NoTerminator(), RecursiveMemoryEffect())


@irdl_op_definition
class ForOp(IRDLOperation):
    """The block's arguments are the counter, then the carried values."""

    name = "vyre.for"
    lower = operand_def()
    upper = operand_def()
    step = operand_def()
    initial = var_operand_def()
    outputs = var_result_def()
    body = region_def("single_block")
    traits = traits_def(NoTerminator(), RecursiveMemoryEffect())

    @property
    def counter(self) -> SSAValue:
        return self.body.block.args[0]

    @property
    def carried(self) -> tuple[SSAValue, ...]:
        return self.body.block.args[1:]


@irdl_op_definition
class LoopOp(IRDLOperation):
    """A do-while loop. The body yields whether to go again, then the carried values."""

    name = "vyre.loop"
    initial = var_operand_def()
    outputs = var_result_def()
    body = region_def("single_block")

    @property
    def carried(self) -> tuple[SSAValue, ...]:
        return self.body.block.args


@irdl_op_definition
class YieldOp(IRDLOperation):
    name = "vyre.yield"
    values = var_operand_def()
    traits = traits_def(IsTerminator(), Pure())


@irdl_op_definition
class ReturnOp(IRDLOperation):
    """Ends the thread. It is no terminator: a region with results still needs its yield."""

    name = "vyre.return"


@irdl_op_definition
class TrapOp(IRDLOperation):
    name = "vyre.trap"
    message = attr_def(StringAttr)
    code = opt_operand_def()


_NAMED_OPS: dict[str, type[IRDLOperation]] = {
    op.name: op
    for op in (
        *(KernelOp, BindingOp, ParamOp, ConstOp),
        *(LocalIdOp, WorkgroupIdOp, GlobalIdOp, NumWorkgroupsOp, LaneIdOp, SubgroupSizeOp),
        *(CmpOp, SelectOp, CastOp, BitcastOp, ExtractOp, PackOp, LengthOp),
        *(LoadOp, StoreOp, AtomicOp, AtomicCasOp, BarrierOp, FenceOp),
        *(BallotOp, ShuffleOp, SubgroupReduceOp),
        *(IfOp, ForOp, LoopOp, YieldOp, ReturnOp, TrapOp),
    )
}
OP_NAMES = frozenset([*_NAMED_OPS, *(f"vyre.{kind}" for kind in ELEMENTWISE)])


def op_class(name: str) -> type[IRDLOperation]:
    """The class of one of `OP_NAMES`."""
    return _NAMED_OPS.get(name) or elementwise_class(name.removeprefix("vyre."))


def dialect() -> Dialect:
    ops: list[type[Operation]] = [op_class(name) for name in sorted(OP_NAMES)]
    return Dialect("vyre", ops, [record_class(kind) for kind in RECORD_FIELDS])


def constant_of(value: SSAValue) -> Number | None:
    """The number that a `vyre.const` gives, or None for any other value."""
    return (
        value.op.number if isinstance(value, OpResult) and isinstance(value.op, ConstOp) else None
    )
