"""
A descriptor as a kernel, with its ops in the descriptor's order and none merged or dropped.

Reports are matched to vyre-lower's by the order of their sites, so nothing is tidied here.

Those reports also differ in smaller ways. One active lane is no broadcast here. A chain is any
indices that differ by a constant. Shared candidates are sorted, and there are two more warnings.

A binding keeps its `memory_class` and any vector or `Bool` `element_type` as attributes, and an
empty or repeated name gets its slot appended. An `F32` literal of `null` is negative infinity, and
one like "0x7f800000" gives bits. A variable is zero on a path that never wrote it.
"""

from __future__ import annotations

import math
import re
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp, StringAttr, UnitAttr
from xdsl.ir import Attribute, SSAValue

from vyreir.diagnostics import Reporter, Source, did_you_mean
from vyreir.dialect import ops
from vyreir.dialect.builder import Builder, new_kernel
from vyreir.dialect.keywords import Rights, Space
from vyreir.dialect.literals import float_from_bits
from vyreir.dialect.locations import location_attr
from vyreir.dialect.op_rules import Invalid, check_launch, refused_at
from vyreir.dialect.ops import KernelOp
from vyreir.dialect.signatures import AXES
from vyreir.dialect.types import F32, I1, UI32, BufferType, ValueType, type_of, vector_type
from vyreir.formats.descriptor import vocabulary
from vyreir.formats.descriptor.importer import located_json
from vyreir.formats.descriptor.importer.arithmetic import binary, same_type, spelled, truth, unary
from vyreir.formats.descriptor.importer.located_json import JsonObject
from vyreir.formats.descriptor.importer.steps import (
    Body,
    Step,
    read_steps,
    refuse_too_many_ops,
    vector_width,
)
from vyreir.formats.descriptor.importer.variables import Variables
from vyreir.formats.launch import doubt_lanes
from vyreir.formats.options import NoKernelError, ReadOptions

_ATOMICS = {**vocabulary.ATOMICS, "LruUpdate": "max"}
_NOT_FINITE = re.compile("0x(?i:[7f]f[89a-f][0-9a-f]{5})")


def read(source: Source, options: ReadOptions, report: Reporter) -> ModuleOp:
    if not source.text.strip():
        return ModuleOp([])
    refuse_too_many_ops(source)
    root = located_json.load(source)
    if not {"bindings", "dispatch", "body"} & root.keys():
        advice = "a descriptor has the keys 'id', 'bindings', 'dispatch' and 'body'"
        raise NoKernelError.at(root.location, "this JSON is not a kernel descriptor", advice)
    kernel = _empty_kernel(root)
    translator = _Translator(kernel)
    translator.declare(root.object("bindings").objects("slots"))
    translator.body(read_steps(root.object("body")))
    if translator.vector_accesses:
        from vyreir.formats.descriptor.importer.vectors import split_unaligned

        split_unaligned(kernel, translator.vector_accesses)
    doubt_lanes(kernel, vocabulary.SUBGROUP_LANES, options.target)
    return ModuleOp([kernel])


def _empty_kernel(root: JsonObject) -> KernelOp:
    dispatch = root.object("dispatch")
    size = dispatch.integers("workgroup_size")
    with refused_at(dispatch.location):
        check_launch("workgroup", size)
    attributes = {"flush_subnormals": UnitAttr()}
    name = root.text("id") or "kernel"
    return new_kernel(name, size, None, attributes, location_attr(root.location))


class _Slot(NamedTuple):
    buffer: SSAValue
    element: ValueType
    memory_class: str


class _Translator:
    def __init__(self, kernel: KernelOp) -> None:
        self.builder = Builder(kernel.block)
        self.variables = Variables(self.builder, self.body)
        self.slots: dict[int, _Slot] = {}
        self.vector_accesses: list[ops.AccessOp] = []

    def declare(self, bindings: list[JsonObject]) -> None:
        given = {binding.text("name") for binding in bindings}
        taken = {""}
        for binding in bindings:
            slot, name = binding.integer("slot"), binding.text("name")
            if slot in self.slots:
                raise binding.error(f"slot {slot} is used twice")
            if name in taken:
                name = f"{name or 'slot'}_{slot}"
                while name in taken or name in given:
                    name += "_"
            taken.add(name)
            self.slots[slot] = self.binding(binding, name, slot)

    def binding(self, json: JsonObject, name: str, slot: int) -> _Slot:
        if isinstance(structured := json["element_type"], JsonObject) and structured:
            raise json.error(f"the element type '{next(iter(structured))}' is not supported")
        element_name = json.choice("element_type", vocabulary.ELEMENT_TYPES)
        element = vocabulary.ELEMENT_TYPES[element_name]
        count = json.optional_integer("element_count")
        memory_class = json.choice("memory_class", vocabulary.MEMORY_CLASSES)
        access = vocabulary.VISIBILITIES[json.choice("visibility", vocabulary.VISIBILITIES)]
        attributes: dict[str, Attribute] = {}
        if memory_class == "Shared":
            attributes["starts_zero"] = UnitAttr()
        if memory_class not in ("Global", "Shared"):
            attributes["memory_class"] = StringAttr(memory_class)
        if memory_class in ("Constant", "Uniform"):
            access = Rights.READ_ONLY
        if element_name != spelled(element.scalar):
            attributes["element_type"] = StringAttr(element_name)
        space = Space.SHARED if memory_class == "Shared" else Space.GLOBAL
        buffer = BufferType(element.scalar, None if count is None else count * element.width)
        self.builder.location = location_attr(json.location)
        value = self.builder.binding(name, slot, space, access, buffer, attributes)
        return _Slot(value, element, memory_class)

    def body(self, body: Body) -> None:
        variables = self.variables
        for step in body.steps:
            self.builder.location = location_attr(where := step.json.location)
            with refused_at(where):
                value = self.step(step, [variables.read(each) for each in step.reads])
            if value is not None and step.writes is not None:
                variables.write(step.writes, value)

    def step(self, step: Step, args: list[SSAValue]) -> SSAValue | None:
        builder, data = self.builder, step.data
        match step.kind:
            case "BinOpKind":
                return binary(builder, data.text("BinOpKind"), *args)
            case "Literal":
                return self.literal(data)
            case "Copy" | "LoopCarrier" | "LoopCarrierInit" | "LoopCarrierEnd":
                return args[0]
            case "LoadGlobal" | "LoadConstant" | "LoadShared":
                slot = self.slot(step)
                return builder.load(slot.buffer, self.index(slot, args[0]), slot.element)
            case "StoreGlobal" | "StoreShared":
                slot = self.slot(step)
                builder.store(self.stored(slot, args[1]), slot.buffer, self.index(slot, args[0]))
            case "VectorLoadGlobal" | "VectorStoreGlobal":
                return self.vector_access(step, args)
            case "ExtractLane":
                if (type := type_of(args[0])).width == 1:
                    raise Invalid(f"'ExtractLane' needs a vector, found {spelled(type)}")
                return builder.extract(args[0], data.integer("lane", 0, type.width - 1))
            case "Atomic":
                return self.atomic(step, args)
            case "BufferLength":
                slot = self.slot(step)
                length, width = builder.length(slot.buffer), slot.element.width
                return length if width == 1 else builder.apply("div", length, builder.const(width))
            case "LocalInvocationId" | "WorkgroupId" | "GlobalInvocationId":
                if step.place >= len(AXES):
                    raise Invalid(f"an axis must be 0, 1 or 2, found {step.place}")
                return builder.id(vocabulary.IDS[step.kind], AXES[step.place])
            case "UnOpKind":
                return unary(builder, data.text("UnOpKind"), args[0])
            case "Fma":
                same_type("the operands of 'Fma'", *args)
                return builder.apply("fma", *args)
            case "Select":
                same_type("the arms of 'Select'", *args[1:])
                return builder.select(truth(builder, args[0]), *args[1:])
            case "Cast":
                target = data.choice("target", vocabulary.NUMBER_TYPES)
                return builder.cast(args[0], vocabulary.NUMBER_TYPES[target])
            case "StructuredIfThen" | "StructuredIfThenElse":
                self.variables.branch(step, truth(builder, args[0]))
            case "StructuredForLoop":
                self.variables.loop(step, *(self.word(each, "a loop bound") for each in args))
            case "LoopIndex":
                return self.variables.counter(data.text("loop_var"))
            case "StructuredBlock" | "Region":
                self.body(step.children[0])
            case "Barrier":
                ordering = data.choice("ordering", vocabulary.ORDERINGS)
                builder.barrier("grid" if ordering == "GridSync" else "workgroup")
            case "Return":
                builder.return_()
            case "Trap":
                builder.trap(data.text("tag"), self.word(args[0], "a trap's code"))
            case _:
                return self.subgroup(step, args)
        return None

    def vector_access(self, step: Step, args: list[SSAValue]) -> SSAValue | None:
        builder, slot, width = self.builder, self.slot(step), vector_width(step)
        if slot.element.width > 1 or slot.element.bytes != UI32.bytes:
            raise Invalid(f"'{step.kind}' needs 4-byte elements, found {spelled(slot.element)}")
        index = self.index(slot, args[0])
        if step.kind == "VectorStoreGlobal":
            vector = builder.pack([self.stored(slot, each) for each in args[1:]])
            self.vector_accesses.append(builder.store(vector, slot.buffer, index))
            return None
        loaded = builder.load(slot.buffer, index, vector_type(slot.element, width))
        assert isinstance(loaded.owner, ops.LoadOp)
        self.vector_accesses.append(loaded.owner)
        return loaded

    def subgroup(self, step: Step, args: list[SSAValue]) -> SSAValue:
        builder = self.builder
        match step.kind:
            case "SubgroupLocalId":
                return builder.lane_id()
            case "SubgroupSize":
                return builder.subgroup_size()
            case "SubgroupBallot":
                return builder.ballot(truth(builder, args[0]))
            case "SubgroupReduce":
                kind = vocabulary.REDUCTIONS[step.data.choice("op", vocabulary.REDUCTIONS)]
                return builder.subgroup_reduce(kind, args[0])
        return builder.shuffle(args[0], self.word(args[1], "a lane"))

    def literal(self, entry: JsonObject) -> SSAValue:
        name = next(iter(entry), "")
        if len(entry) != 1 or name not in vocabulary.VALUE_TYPES:
            message = "a literal must have one key: U32, I32, F32 or Bool"
            raise entry.error(message, did_you_mean(name, vocabulary.VALUE_TYPES))
        value_type, value = vocabulary.VALUE_TYPES[name], entry[name]
        if value_type.is_integer:
            entry.integer(name, value_type.minimum, value_type.maximum)
        elif value_type is I1 and not isinstance(value, bool):
            raise entry.wrong(name, "true or false", value)
        elif value_type is F32 and value is None:
            value = -math.inf
        elif value_type is F32 and _NOT_FINITE.fullmatch(str(value)):
            value = float_from_bits(int(value, 16), F32)
        elif value_type is F32 and not (type(value) in (int, float) and math.isfinite(value)):
            wanted = 'a finite number, or the bits of an infinity or NaN, as in "0x7f800000"'
            raise entry.wrong(name, wanted, value)
        return self.builder.const(value, value_type)

    def slot(self, step: Step) -> _Slot:
        if step.place not in self.slots:
            raise Invalid(f"no binding has slot {step.place}")
        slot = self.slots[step.place]
        names_class = step.kind.startswith(("Load", "Store", "Vector"))
        if names_class and step.kind.endswith("Shared") != (slot.memory_class == "Shared"):
            message = f"'{step.kind}' cannot access slot {step.place}, which is {slot.memory_class}"
            raise Invalid(message)
        return slot

    def word(self, value: SSAValue, role: str) -> SSAValue:
        type = type_of(value)
        if type.is_float or type.bytes > UI32.bytes:
            raise Invalid(f"{role} must be U32, found {spelled(type)}")
        return self.builder.cast(value, UI32)

    def index(self, slot: _Slot, index: SSAValue) -> SSAValue:
        index, width = self.word(index, "an index"), slot.element.width
        if width == 1:
            return index
        # Scaling must not wrap an index that is out of range back into range.
        capped = self.builder.apply("min", index, self.builder.const(UI32.maximum // width))
        return self.builder.apply("mul", capped, self.builder.const(width))

    def stored(self, slot: _Slot, value: SSAValue) -> SSAValue:
        type, element = type_of(value), slot.element
        if type is element:
            return value
        if type.width > 1 or element.width > 1 or type.is_float or element.is_float:
            message = f"cannot store {spelled(type)} in a buffer of {spelled(element)}"
            raise Invalid(message, "convert it with 'Cast'")
        return self.builder.cast(value, element)

    def atomic(self, step: Step, args: list[SSAValue]) -> SSAValue:
        slot, name = self.slot(step), step.data["op"]
        if isinstance(name, JsonObject) or name in ("CompareExchangeWeak", "FetchNand"):
            name = name if isinstance(name, str) else next(iter(name), "")
            raise Invalid(f"the atomic '{name}' is not supported")
        name = step.data.choice("op", [*_ATOMICS, "CompareExchange"])
        step.data.choice("ordering", vocabulary.ORDERINGS)
        if slot.element.bytes != UI32.bytes:
            raise Invalid(f"an atomic acts on 4-byte words, not on {spelled(slot.element)}")
        index, *values = (self.word(each, "an atomic's operand") for each in args)
        if name == "CompareExchange":
            return self.builder.atomic_cas(values[0], values[1], slot.buffer, index)
        return self.builder.atomic(_ATOMICS[name], values[0], slot.buffer, index)
