"""Turns the live part of a draft into ops."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any, cast

from xdsl.dialects.builtin import IntegerAttr, StringAttr, UnitAttr, i64
from xdsl.ir import Attribute, Block, SSAValue

from vyreir.diagnostics import Location
from vyreir.dialect import ops
from vyreir.dialect.builder import Builder, narrow_rights, word
from vyreir.dialect.collecting import claim, reachable
from vyreir.dialect.folding import build
from vyreir.dialect.identities import Term
from vyreir.dialect.keywords import Rights, Space
from vyreir.dialect.literals import bytes_literal
from vyreir.dialect.locations import location_attr
from vyreir.dialect.navigation import set_name
from vyreir.dialect.signatures import VOTING_BARRIERS
from vyreir.dialect.types import I1, SI64
from vyreir.formats.drafting.draft import Position, Region, Value
from vyreir.formats.drafting.made import Element
from vyreir.formats.drafting.pointers import Buffer
from vyreir.formats.drafting.subscripts import binding_type, source_element

# A loop that only waits for another thread's store has no result, and must stay.
_EFFECTS = (
    *("store", "atomic", "atomic_cas", "barrier", "fence", "return", "trap", "param", "loop"),
    *("guess", "print"),
)
# With the number of values that follow the subscripts.
_ACCESSES = {"load": 0, "store": 1, "atomic": 1, "atomic_cas": 2}
_IDS: dict[str, tuple[type[ops.IdOp], str]] = {
    "local_id": (ops.LocalIdOp, "thread"),
    "workgroup_id": (ops.WorkgroupIdOp, "block"),
    "num_workgroups": (ops.NumWorkgroupsOp, "grid"),
}


def live_values(
    root: Region, ignored: Callable[[Value], bool] = lambda op: False
) -> dict[Value, None]:
    """What has an effect, and all that it needs. A load that nothing reads is dead, as in nvcc."""
    around: dict[Value, list[Value]] = {}
    pending: list[Value] = []
    regions: list[tuple[Region, Value | None]] = [(root, None)]
    while regions:
        region, owner = regions.pop()
        for op in region.ops:
            if owner:
                around[op] = [owner]
            is_effect = op.op in _EFFECTS or (op.op == "made" and op.detail.is_effect)
            if is_effect or _is_volatile(op) or _has_mask(op) or _is_barrier(op):
                pending.append(op)
            regions += [(inner, op) for inner in op.regions]
    return reachable(
        pending, lambda value: [] if ignored(value) else [*_needs(value), *around.get(value, ())]
    )


def _is_volatile(op: Value) -> bool:
    return "volatile" in op.attributes or op.attributes.get("cache_hint") == word("cv")


def _is_barrier(op: Value) -> bool:
    return op.op == "intrinsic" and op.detail in VOTING_BARRIERS


def _has_mask(op: Value) -> bool:
    """Its lanes may meet those of another branch, which need them even if they need nothing."""
    return len(op.args) == {"shuffle": 3, "ballot": 2, "subgroup_reduce": 2}.get(op.op)


def _elements(op: Value) -> list[Element]:
    if op.op in _ACCESSES:
        return [Element(op.detail[0], op.args[: len(op.args) - _ACCESSES[op.op]])]
    return list(op.detail.elements) if op.op == "made" else []


def _needs(value: Value) -> list[Value]:
    if value.op == "for":
        return value.args[:3]
    if value.op == "loop":
        return value.regions[0].yields[:1]
    if value.op not in ("result", "carried"):
        return value.args
    owner, index = value.detail
    from_end = index - len(owner.results)
    yielded = [region.yields[from_end] for region in owner.regions]
    initial = [] if owner.op == "if" else [owner.args[from_end], owner.results[index]]
    return [owner, *yielded, *initial]


class Emitter:
    def __init__(
        self, locate: Callable[[Position], Location], kernel: ops.KernelOp, root: Region
    ) -> None:
        self.kernel, self.root = kernel, root
        self.live = live_values(root)
        self.builder = Builder(kernel.block, kernel.location)
        self.bindings: dict[Buffer, SSAValue] = {}
        self.values: dict[Value, SSAValue] = {}
        self._location = cache(lambda at: location_attr(locate(at)))
        self._suffixes: dict[str, int] = {}
        self.labels: dict[str, Buffer] = {}
        self._label_counts: dict[str, int] = {}
        self._parts: dict[Value, Sequence[SSAValue]] = {}
        elements = [element for value in self.live for element in _elements(value)]
        self._used = {each.buffer for each in elements}
        self._wide = {each.buffer for each in elements if SI64 in (i.type for i in each.indices)}
        """Their indices are all widened, since only those of one type are seen as neighbours."""

    def run(self, buffers: Iterable[Buffer], parameters: Sequence[Buffer]) -> None:
        """A buffer that is a parameter is kept even if it is never used."""
        used = {*parameters, *self._used}
        params = [op for op in self.root.ops if op.op == "param"]
        self._label_counts = {param.detail: 2 for param in params}
        for buffer in buffers:
            if buffer in used:
                self._binding(buffer)
        for param in params:
            self._move_to(param.at)
            self.values[param] = self.builder.param(param.detail, param.type)
            self._name(self.values[param], param.detail)
        nulls = {value.detail: value for value in self.live if value.op == "is_null"}
        for label, buffer in self.labels.items():
            if buffer in nulls:
                self._move_to(buffer.at)
                name = claim(f"{label}_is_null", self._label_counts, first=2)
                self.values[nulls[buffer]] = self.builder.param(name, I1, null_of=label)
                self._name(self.values[nulls[buffer]], name)
        constants = [value for value in self.live if value.op == "const"]
        for constant in sorted(constants, key=_constant_order):
            self._move_to(constant.at)
            made = self.values[constant] = self.builder.const(constant.detail, constant.type)
            self._name(made, _constant_name(constant))
            if constant.modulus:
                cast(ops.ConstOp, made.owner).known_modulo = IntegerAttr(constant.modulus, i64)
        self._ops(self.root, self.kernel.block)
        for binding in self.kernel.bindings:
            narrow_rights(binding)

    def guess(self, why: str, help: str | None, at: Position | None) -> None:
        """After `run`."""
        self._move_to(at)
        self.builder.guess(why, help)

    def _move_to(self, at: Position | None) -> None:
        self.builder.location = self._location(at) if at else self.kernel.location

    def _name(self, value: SSAValue, name: str | None) -> None:
        if name:
            name = re.sub(r"[^A-Za-z0-9_]+", "_", name.rstrip("]"))
            set_name(value, claim(name, self._suffixes, ".", first=2))

    def _binding(self, buffer: Buffer) -> None:
        label = claim(buffer.name, self._label_counts, first=2)
        self.labels[label] = buffer
        attributes: dict[str, Attribute] = {"may_alias": UnitAttr()} if buffer.may_alias else {}
        if (alignment := max(buffer.alignment, buffer.element.bytes)) < 16:
            attributes["align"] = IntegerAttr(alignment, i64)
        if buffer.declared_alignment < 16:
            attributes["source_align"] = IntegerAttr(buffer.declared_alignment, i64)
        if buffer.variable:
            attributes["variable"] = StringAttr(buffer.variable)
        if buffer.initial is not None:
            data = buffer.initial.rstrip(b"\0")
            attributes["initial_values"] = bytes_literal(data, buffer.element)
        if element := source_element(buffer):
            attributes["source_element"] = StringAttr(element)
        if buffer.space == Space.SHARED and label != buffer.name:
            attributes["source_name"] = StringAttr(buffer.name)
        if buffer.space == Space.SHARED and buffer.arrays:
            attributes["source_arrays"] = StringAttr("; ".join(buffer.arrays.values()))
        self._move_to(buffer.at)
        type, slot = binding_type(buffer), len(self.bindings)
        value = self.builder.binding(label, slot, buffer.space, Rights.READ_WRITE, type, attributes)
        self.bindings[buffer] = value
        self._name(value, label)

    def _ops(self, region: Region, block: Block) -> None:
        for op in region.ops:
            if op not in self.live or op.op == "param":
                continue
            if op.regions:
                self._structure(op)
                continue
            self._move_to(op.at)
            result = self._op(op)
            if op.attributes:
                assert block.last_op is not None
                block.last_op.attributes.update(op.attributes)
            if result is not None:
                self.values[op] = result
                if op.op in _IDS:
                    self._name(result, op.name or f"{_IDS[op.op][1]}_{op.detail}")
                elif not result.name_hint:
                    self._name(result, op.name)

    def _op(self, op: Value) -> SSAValue | None:
        builder = self.builder
        if op.op == "part":
            return self._parts[op.args[0]][int(op.detail)]
        args = [self.values[arg] for arg in op.args]
        if op.op in _ACCESSES:
            return self._access(op, args)
        match op.op:
            case "made":
                method, arguments, keywords, _ = op.detail
                self._parts[op] = method(builder, *self._passed(arguments), **keywords) or ()
            case "copy" | "address" | "offset":
                return args[0]
            case "local_id" | "workgroup_id" | "num_workgroups":
                return builder.id(_IDS[op.op][0], op.detail)
            case "subgroup_reduce":
                return builder.subgroup_reduce(op.detail, *args)
            case "intrinsic":
                return builder.intrinsic(op.detail, args[:-1], args[-1])
            case "cast":
                return builder.cast(args[0], op.type)
            case "barrier":
                builder.barrier(op.detail, *args)
            case "fence":
                builder.fence()
            case "return":
                builder.return_()
            case "trap":
                builder.trap(op.detail)
            case "print":
                builder.print_(op.detail, args)
            case "guess":
                builder.guess(*op.detail)
            case _:
                return build(builder, Term(op.op, op.type, args, op.detail))
        return None

    def _passed(self, arguments: Sequence[Any]) -> list[Any]:
        """What the builder takes for them."""
        passed: list[Any] = []
        for each in arguments:
            if isinstance(each, Element):
                indices = self._passed(each.indices)
                if each.buffer in self._wide:
                    indices = [self.builder.cast(index, SI64) for index in indices]
                passed += self.bindings[each.buffer], indices
            elif isinstance(each, Value):
                passed.append(self.values[each])
            elif isinstance(each, Buffer):
                passed.append(self.bindings[each])
            else:
                passed.append(self._passed(each) if isinstance(each, list) else each)
        return passed

    def _access(self, op: Value, args: list[SSAValue]) -> SSAValue | None:
        builder, (buffer, kind), rank = self.builder, op.detail, len(args) - _ACCESSES[op.op]
        (binding, indices), values = self._passed([Element(buffer, op.args[:rank])]), args[rank:]
        match op.op:
            case "load":
                return builder.load(binding, indices, op.type)
            case "atomic":
                return builder.atomic(kind, values[0], binding, indices)
            case "atomic_cas":
                return builder.atomic_cas(values[0], values[1], binding, indices)
        builder.store(values[0], binding, indices)
        return None

    def _structure(self, op: Value) -> None:
        # Counted from the end, a result, its initial value and its yield have the same index.
        count = len(op.results)
        kept = [index - count for index, result in enumerate(op.results) if result in self.live]
        blocks = []
        for region in op.regions:
            parameters = region.parameters[:1] if op.op == "for" else []
            parameters += [region.parameters[index] for index in kept if op.op != "if"]
            block = Block(arg_types=[parameter.type.attr for parameter in parameters])
            for parameter, argument in zip(parameters, block.args, strict=True):
                self.values[parameter] = argument
                self._name(argument, parameter.name)
            with self.builder.inside(block):
                self._ops(region, block)
                self._move_to(op.at)
                yielded = [0, *kept] if op.op == "loop" else kept
                self.builder.yield_([self.values[region.yields[index]] for index in yielded])
            blocks.append(block)
        made: ops.IfOp | ops.ForOp | ops.LoopOp
        if op.op == "if":
            made = self.builder.if_(self.values[op.args[0]], *blocks)
        else:
            initial = [self.values[op.args[index]] for index in kept]
            if op.op == "loop":
                made = self.builder.loop(blocks[0], initial)
            else:
                lower, upper, step = (self.values[arg] for arg in op.args[:3])
                made = self.builder.for_(lower, upper, step, blocks[0], initial)
        made.attributes.update(op.attributes)
        for index, result in zip(kept, made.results, strict=True):
            self.values[op.results[index]] = result
            self._name(result, op.results[index].name)


def _constant_order(constant: Value) -> tuple[str, float, str, int]:
    number = constant.detail
    return constant.type.name, 0 if math.isnan(number) else number, repr(number), constant.modulus


def _constant_name(constant: Value) -> str | None:
    if constant.type.kind == "bool":
        return "true" if constant.detail else "false"
    if constant.type.is_integer and 0 <= constant.detail < 1 << 20:
        suffix = "" if constant.type.name == "ui32" else f"_{constant.type}"
        return f"{'dim' if constant.modulus else 'c'}{constant.detail}{suffix}"
    return None
