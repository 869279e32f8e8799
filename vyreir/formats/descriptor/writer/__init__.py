"""
A kernel as a descriptor. What the format lacks is lowered to what it has, or refused by name.

Vectors become scalars, results and `iter_args` become carriers, and every loop steps by one.
"""

from __future__ import annotations

import json
from collections.abc import Sequence

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue

from vyreir.diagnostics import Diagnostic, VyreError
from vyreir.dialect import ops
from vyreir.dialect.navigation import location_of, only_kernel, walk, yielded
from vyreir.dialect.op_rules import Invalid
from vyreir.dialect.types import F32, I1, SI32, UI32, ValueType, describe, type_of
from vyreir.formats.descriptor import vocabulary
from vyreir.formats.descriptor.writer.emitter import TYPE_NAMES, Body, Emitter, Json
from vyreir.formats.descriptor.writer.slots import Slots
from vyreir.hardware.targets import Target

_IDS = {op_class: kind for kind, op_class in vocabulary.IDS.items()}
_SUBGROUP_LANES = 32


def write(module: ModuleOp, target: Target) -> str:
    kernel = only_kernel(module)
    writer = _Writer(kernel, target)
    writer.block(kernel.block)
    slots = _list([json.dumps(slot) for slot in writer.slots.finished()], "  ")
    return (
        f'{{\n  "id": {json.dumps(kernel.sym_name.data)},\n'
        f'  "bindings": {{"slots": {slots}}},\n'
        f'  "dispatch": {{"workgroup_size": {list(kernel.workgroup_size)}}},\n'
        f'  "body": {_body_text(writer.emit.body, "  ")}\n}}\n'
    )


def caveats(module: ModuleOp) -> list[Diagnostic]:
    """How the descriptor will differ from the kernel, in ways that no lowering can hide."""
    kernel, found = only_kernel(module), []
    types = (describe(result.type) for op in walk(kernel) for result in op.results)
    if kernel.flush_subnormals is None and any(type and type.is_float for type in types):
        message = "a descriptor flushes subnormal floats to zero, and this kernel does not"
        found.append(Diagnostic("warning", message, location_of(kernel)))
    for param in kernel.params:
        message = f"the parameter '{param.label.data}' becomes a Uniform buffer of one element"
        found.append(Diagnostic("warning", message, location_of(param)))
    return found


def _list(items: Sequence[str], indent: str) -> str:
    lines = ",\n".join(f"{indent}  {item}" for item in items)
    return f"[\n{lines}\n{indent}]" if items else "[]"


def _body_text(body: Body, indent: str) -> str:
    """One op a line, so that a finding in this file points at something readable."""
    inner = indent + "  "
    children = [_body_text(child, inner + "  ") for child in body.children]
    return (
        f'{{\n{inner}"ops": {_list([json.dumps(op) for op in body.ops], inner)},\n'
        f'{inner}"child_bodies": {_list(children, inner)},\n'
        f'{inner}"literals": {json.dumps(body.literals)}\n{indent}}}'
    )


class _Writer:
    def __init__(self, kernel: ops.KernelOp, target: Target) -> None:
        self.target = target
        self.emit = Emitter()
        self.slots = Slots(kernel, self.emit)
        self.ids: dict[SSAValue, list[int]] = {}
        """One for each element of a value."""
        self.name_count = 0

    def block(self, block: Block) -> None:
        for op in block.ops:
            try:
                self.op(op)
            except Invalid as fault:
                message = f"a descriptor cannot hold this '{op.name}': {fault.message}"
                raise VyreError.at(location_of(op), message, fault.help) from None

    def op(self, op: Operation) -> None:
        emit = self.emit
        for result in op.results:
            type = describe(result.type)
            if type and type.scalar not in TYPE_NAMES:
                raise Invalid(f"it has no {type.scalar} values")
        across_lanes = isinstance(op, (ops.SubgroupOp, ops.LaneIdOp, ops.SubgroupSizeOp))
        if across_lanes and self.target.lanes != _SUBGROUP_LANES:
            raise Invalid(f"its subgroups have {_SUBGROUP_LANES} lanes, not {self.target.lanes}")
        match op:
            case ops.BindingOp():
                self.slots.declare(op)
            case ops.StoreOp():
                self.slots.store(op, self.word(op.index), self.ids[op.value])
            case ops.IfOp():
                self.branch(op)
            case ops.ForOp():
                self.loop(op)
            case ops.BarrierOp() if op.reach != "subgroup":
                emit.effect(
                    {"Barrier": {"ordering": "GridSync" if op.reach == "grid" else "SeqCst"}}
                )
            case ops.ReturnOp():
                emit.effect("Return")
            case ops.TrapOp():
                self.slots.traps = True
                code = emit.literal(0) if op.code is None else self.word(op.code)
                emit.effect({"Trap": {"tag": op.message.data}}, code)
            case ops.YieldOp():
                pass
            case _:
                ids = self.elements(op)
                self.ids[op.results[0]] = ids

    def elements(self, op: Operation) -> list[int]:
        emit = self.emit
        match op:
            case ops.ElementwiseOp():
                type, last = type_of(op.args[0]).scalar, ops.constant_of(op.args[-1])
                rows = zip(*(self.ids[arg] for arg in op.args), strict=True)
                return [emit.apply(op.kind, type, row, last) for row in rows]
            case ops.SelectOp():
                arms = zip(self.ids[op.if_true], self.ids[op.if_false], strict=True)
                return [emit.select(self.id(op.condition), *pair) for pair in arms]
            case ops.CastOp() | ops.BitcastOp():
                source, target = type_of(op.input).scalar, type_of(op.result).scalar
                if isinstance(op, ops.BitcastOp) and source.is_float != target.is_float:
                    raise Invalid("it has no bit cast between floats and integers")
                return [emit.cast(each, source, target) for each in self.ids[op.input]]
            case ops.PackOp():
                return [self.id(each) for each in op.elements]
            case ops.LoadOp():
                return self.slots.load(op, self.word(op.index))
        return [self.scalar(op)]

    def scalar(self, op: Operation) -> int:
        emit = self.emit
        match op:
            case ops.ConstOp():
                return emit.literal(op.number, type_of(op.result))
            case ops.CmpOp():
                operands = self.id(op.lhs), self.id(op.rhs)
                return emit.compare(op.predicate.data, type_of(op.lhs), *operands)
            case ops.ParamOp():
                return self.slots.parameter(op)
            case ops.LocalIdOp() | ops.WorkgroupIdOp() | ops.GlobalIdOp():
                return emit.value(_IDS[type(op)], op.dimension)
            case ops.ExtractOp():
                return self.ids[op.vector][op.position.value.data]
            case ops.LengthOp():
                return self.slots.length(op.binding)
            case ops.AtomicOp() | ops.AtomicCasOp():
                return self.atomic(op)
            case ops.LaneIdOp():
                return emit.value("SubgroupLocalId")
            case ops.SubgroupSizeOp():
                return emit.value("SubgroupSize")
            case ops.BallotOp():
                return emit.value("SubgroupBallot", self.id(op.value))
            case ops.ShuffleOp():
                return emit.value("SubgroupShuffle", self.id(op.value), self.word(op.lane))
            case ops.SubgroupReduceOp():
                given = type_of(op.value)
                used = UI32 if given is I1 else given
                kind = {"SubgroupReduce": {"op": op.kind.data.title()}}
                reduced = emit.value(kind, emit.cast(self.id(op.value), given, used))
                return emit.cast(reduced, used, given)
            case ops.LoopOp():
                raise Invalid("its loops all have bounds")
            case ops.BarrierOp():
                raise Invalid("it has no barrier for one subgroup")
        raise Invalid("it has no such op")

    def id(self, value: SSAValue) -> int:
        return self.ids[value][0]

    def word(self, value: SSAValue) -> int:
        return self.emit.cast(self.id(value), type_of(value), UI32)

    def atomic(self, op: ops.AtomicOp | ops.AtomicCasOp) -> int:
        name = op.kind.data.title() if isinstance(op, ops.AtomicOp) else "CompareExchange"
        type = op.value_type
        if type is F32:
            raise Invalid("its atomics act on unsigned words, not on floats")
        if type is SI32 and name in ("Min", "Max"):
            raise Invalid(f"its atomic {name.lower()} compares unsigned words")
        slot, index = self.slots.place(op.binding, self.word(op.index))
        kind = {"Atomic": {"op": name, "ordering": "SeqCst"}}
        old = self.emit.value(kind, slot, index, *map(self.word, op.operands[2:]))
        return self.emit.cast(old, UI32, type)

    def fresh_name(self, value: SSAValue) -> str:
        self.name_count += 1
        return f"{value.name_hint or 'v'}_{self.name_count}"

    def carriers(self, values: Sequence[SSAValue]) -> list[list[Json]]:
        return [[{"name": self.fresh_name(v)} for _ in range(type_of(v).width)] for v in values]

    def assign(self, kind: str, carriers: list[list[Json]], values: Sequence[SSAValue]) -> None:
        for names, value in zip(carriers, values, strict=True):
            for name, each in zip(names, self.ids[value], strict=True):
                self.emit.effect({kind: name}, each)

    def fetch(self, carriers: list[list[Json]], values: Sequence[SSAValue]) -> None:
        for names, value in zip(carriers, values, strict=True):
            self.ids[value] = [self.emit.value({"LoopCarrier": name}) for name in names]

    def branch(self, op: ops.IfOp) -> None:
        emit, carriers, children = self.emit, self.carriers(op.results), []
        for result in op.results:
            type: ValueType = type_of(result)
            self.ids[result] = [emit.literal(0, type.scalar)] * type.width
        self.assign("LoopCarrierInit", carriers, op.results)
        for region in op.regions[: 1 if op.else_region.block.is_empty else 2]:
            with emit.child() as child:
                self.block(region.block)
                self.assign("LoopCarrierEnd", carriers, yielded(region.block))
            children.append(child)
        kind = "StructuredIfThen" if len(children) == 1 else "StructuredIfThenElse"
        emit.effect(kind, self.id(op.condition), *children)
        self.fetch(carriers, op.results)

    def loop(self, op: ops.ForOp) -> None:
        emit, type = self.emit, type_of(op.counter)
        counts_trips = type is not UI32 or ops.constant_of(op.step) != 1
        low, high, step = map(self.word, (op.lower, op.upper, op.step))
        start = low
        if counts_trips:
            low, one = emit.literal(0), emit.literal(1)
            distance = emit.binary("Sub", emit.binary("Sub", high, start), one)
            trips = emit.binary("Add", emit.binary("Div", distance, step), one)
            high = emit.select(emit.binary("Lt", self.id(op.lower), self.id(op.upper)), trips, low)
        name, carriers = {"loop_var": self.fresh_name(op.counter)}, self.carriers(op.results)
        self.assign("LoopCarrierInit", carriers, op.initial)
        with emit.child() as child:
            counter = emit.value({"LoopIndex": name})
            if counts_trips:
                counter = emit.binary("Add", start, emit.binary("Mul", counter, step))
            self.ids[op.counter] = [emit.cast(counter, UI32, type)]
            self.fetch(carriers, op.carried)
            self.block(op.body.block)
            self.assign("LoopCarrierEnd", carriers, yielded(op.body.block))
        emit.effect({"StructuredForLoop": name}, low, high, child)
        self.fetch(carriers, op.results)
