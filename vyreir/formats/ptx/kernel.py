"""One `.entry` to one `vyre.kernel`."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial, reduce

from xdsl.dialects.builtin import IntegerAttr, UnitAttr, i64

from vyreir.dialect.builder import new_kernel
from vyreir.dialect.keywords import Space
from vyreir.dialect.locations import location_attr
from vyreir.dialect.ops import Dims, KernelOp
from vyreir.dialect.signatures import AXES
from vyreir.dialect.types import I1, UI32, UI64, ValueType
from vyreir.formats.drafting.draft import Attributes, Draft, Refusal, Region, Value
from vyreir.formats.drafting.emit import Emitter
from vyreir.formats.drafting.flow import Flow
from vyreir.formats.drafting.made import opaque
from vyreir.formats.drafting.memory import Lessons, Memory
from vyreir.formats.drafting.pointers import Pointer, is_visible
from vyreir.formats.ptx import instructions
from vyreir.formats.ptx.blocks import HARMLESS, Argument, BasicBlock, Graph, Placed, Register
from vyreir.formats.ptx.buffers import DYNAMIC, Buffers, demangled
from vyreir.formats.ptx.effects import SPACES
from vyreir.formats.ptx.lines import Lines, in_ptx
from vyreir.formats.ptx.loops import close_loop
from vyreir.formats.ptx.machine import Action, Machine, Use
from vyreir.formats.ptx.special import special_register
from vyreir.formats.ptx.step import Step
from vyreir.formats.ptx.sums import Sums
from vyreir.formats.ptx.syntax import Function, PtxError, Variable
from vyreir.formats.structuring import structure

_IDS = {"%tid": "local_id", "%ctaid": "workgroup_id", "%nctaid": "num_workgroups"}
_ON_SHARED = ("shared", "mbarrier", "wgmma", "tcgen05")
_AS_BITS = {"f16": "u16", "bf16": "u16", "f16x2": "u32", "bf16x2": "u32"}
"""The IR has no atomic on a pair of halves, and an audit needs only its width."""
_PLACED = "it was read from PTX, taking arrays as aligned and apart"


def lower_kernel(
    function: Function, graph: Graph, lines: Lines, name: str, block: Dims, shared_bytes: int | None
) -> KernelOp:
    """Raises a PtxError or a Refusal, each with its place."""
    draft = Draft()
    draft.at = start = graph.start or in_ptx(function.offset)
    try:
        thread = _Thread(draft, function, block, shared_bytes)
        structure(graph.nodes, graph.entry, thread, thread.values, _refuse_second_entry)
        thread.buffers.settle()
        thread.memory.settle()
    except Refusal as refusal:
        refusal.at = refusal.at or draft.at
        raise
    marks = {
        "in_bounds": UnitAttr(),
        **({"fixed_workgroup": UnitAttr()} if thread.is_sized else {}),
    }
    kernel = new_kernel(name, block, None, marks, location_attr(lines.locate(start)))
    if DYNAMIC in thread.memory.buffers and shared_bytes is not None:
        kernel.attributes["shared_bytes"] = IntegerAttr(shared_bytes, i64)
    emitter = Emitter(lines.locate, kernel, draft.root)
    # ptxas lays the arrays out as they are declared.
    buffers = thread.memory.buffers.values()
    emitter.run(sorted(buffers, key=lambda each: each.key if type(each.key) is int else -1), [])
    emitter.guess(_PLACED, "PTX is read only to be audited", start)
    return kernel


def _refuse_second_entry(block: BasicBlock) -> None:
    message = "a loop has a second way in here, so it is not known which lanes run it together"
    raise PtxError(message, block.label.offset if block.label else None)


class _Thread(Machine):
    """The `Machine` of the table of instructions, and the `Emitter` of the structuriser."""

    _placed: Placed

    def __init__(
        self, draft: Draft, function: Function, block: Dims, shared_bytes: int | None
    ) -> None:
        super().__init__(Memory(draft, Lessons(), lambda *parts: self._flow.branch(*parts)))
        self._flow: Flow = Flow(self.memory)
        self.buffers = Buffers(self.memory, function.parameters, shared_bytes)
        self.values: dict[Hashable, Value] = {}
        self.is_sized = is_known = "reqntid" in function.qualifiers
        """Whether the block's size is built into it."""
        self._sums, self._headers = Sums(), list[BasicBlock]()
        self._special = {"%laneid": draft.pure("lane_id", UI32)}
        for axis, size in zip(AXES, block, strict=True):
            self._special[f"%ntid.{axis}"] = draft.launch_const(size, UI32, int(not is_known))
            for vector, op in _IDS.items():
                self._special[f"{vector}.{axis}"] = draft.pure(op, UI32, detail=axis)
        if shared_bytes is not None:
            self._special["%dynamic_smem_size"] = draft.const(shared_bytes)

    # What the structuriser asks.

    def run(
        self, block: BasicBlock, variables: dict[Hashable, Value]
    ) -> Mapping[BasicBlock, Value]:
        self._headers.append(block)
        branches = len(block.targets) > 1
        for self._placed in block.steps[: len(block.steps) - branches]:
            self.draft.at, instruction = self._placed.at, self._placed.instruction
            if instruction.guard is None:
                self._instruction()
                continue
            written, guard = (
                self._placed.writes,
                Step(self, instruction).value(instruction.guard, I1),
            )
            old = [variables.get(each) or self.undefined(each) for each in written]
            new = self.choose(guard, self._instruction, old.copy)
            variables.update(zip(written, new, strict=True))
        if not branches:
            return dict.fromkeys(block.targets, self.draft.truth(True))
        self._placed = block.steps[-1]
        edges: dict[BasicBlock, Value] = {}
        for target, taken in zip(block.targets, self._choices(len(block.targets)), strict=True):
            edges[target] = self.either(edges.get(target, self.false()), taken)
        return edges

    def _choices(self, count: int) -> list[Value]:
        draft, step = self.draft, Step(self, self._placed.instruction)
        draft.at, guard = self._placed.at, step.instruction.guard
        runs = step.value(guard, I1) if guard else draft.truth(True)
        taken = [runs]
        if step.opcode == "brx":
            index, cases = step.read(0, UI32), range(count - bool(guard))
            taken = [
                draft.apply("and", runs, draft.cmp("eq", index, draft.const(n))) for n in cases
            ]
        return [*taken, draft.apply("not", runs)][:count]

    def _instruction(self) -> list[Value]:
        """Gives the values of the registers that it writes."""
        instruction = self._placed.instruction
        words = ("local" if each.startswith("param") else each for each in instruction.words)
        if "noftz" in instruction.words:
            words = (_AS_BITS.get(each, each) for each in words if each != "noftz")
        step = Step(self, instruction)
        if step.opcode == "call":
            self._call(instruction.words[1], [step.raw(each) for each in step.operands])
        elif step.opcode == "isspacep" and (space := step.has(*SPACES)) and len(step.operands) == 2:
            uses = [Use(step.read(1, UI64), None, None)]
            step.write(*self.through(uses, [], [I1], partial(self._is_in, SPACES[space])))
        else:
            instructions.run(self, instruction._replace(words=tuple(words)))
            if step.opcode == "cvta" and step.has("global"):
                self.buffers.pointers += map(self.values.__getitem__, self._placed.writes)
        return [self.values.get(each) or self.undefined(each) for each in self._placed.writes]

    def _call(self, name: str, args: list[Value]) -> None:
        """One that is not inlined."""
        zero = self.draft.const(0, UI64)
        anywhere = [Use(zero, space, None) for space in (Space.GLOBAL, Space.SHARED)]
        if HARMLESS.fullmatch(name):
            opaque(self.draft, f"call {name}", [], args, [], True)
        else:
            self.buffers.later(f"call {demangled(name)}", anywhere, args, [], None)

    def _is_in(self, space: str, pointer: Pointer) -> list[Value]:
        draft, which = self.draft, self.memory.which
        wanted = (each for each in pointer.targets if getattr(each, "space", None) == space)
        tests = (draft.cmp("eq", which(pointer), which(Pointer(each))) for each in wanted)
        return [reduce(self.either, tests, self.false())]

    def undefined(self, variable: Hashable) -> Value:
        assert isinstance(variable, Register)
        if variable.type.width > 1:
            return self.draft.pack([self.draft.const(0)] * variable.type.width)
        return self.draft.const(0, variable.type)

    def false(self) -> Value:
        return self.draft.truth(False)

    def either(self, one: Value, other: Value) -> Value:
        return self.draft.apply("or", one, other)

    def choose(
        self,
        condition: Value,
        then: Callable[[], list[Value]],
        otherwise: Callable[[], list[Value]],
    ) -> Sequence[Value]:
        if condition.number is not None:
            return (then if condition.number else otherwise)()
        draft, at, regions, sides = self.draft, self.draft.at, [Region(), Region()], []
        for region, action in zip(regions, (then, otherwise), strict=True):
            with draft.inside(region):
                sides.append(action())
        draft.at, pairs = at, list(zip(*sides, strict=True))
        inner = list(dict.fromkeys(pair for pair in pairs if not all(map(is_visible, pair))))
        for side, region in enumerate(regions):
            region.yields = [pair[side] for pair in inner]
        joined = dict(zip(inner, self._flow.join(condition, regions), strict=True))
        return [joined.get(pair) or draft.select(condition, *pair) for pair in pairs]

    def repeat(
        self, initial: list[Value], body: Callable[[list[Value]], list[Value]]
    ) -> Sequence[Value]:
        first = len(self._headers)
        with self.draft.inside(Region()) as region:
            region.parameters = [Value("carried", each.type) for each in initial]
            for each in region.parameters:
                each.home = region
            region.yields = body(list(region.parameters))
        marks = {"unroll": IntegerAttr(1, i64)} if self._headers[first].is_rolled else {}
        return close_loop(self.draft, self._sums, region, initial, marks)

    # What the table asks.

    def _register(self, name: str) -> Register:
        if not isinstance(found := self._placed.scope[name], Register):
            message = f"'{name}' is not a register that the kernel declares"
            raise PtxError(message, self._placed.instruction.offset)
        return found

    def type_of(self, register: str) -> ValueType:
        return self._register(register).type

    def read(self, name: str) -> Value:
        meaning = self._placed.scope[name]
        if isinstance(meaning, Argument):
            meaning = meaning.variable
        if isinstance(meaning, Variable):
            return self.buffers.address_of(meaning)
        if meaning is None and (special := self._special.get(name) or special_register(self, name)):
            self.is_sized |= name.startswith("%ntid")
            return special
        if isinstance(meaning, Function):
            return self.opaque(f"the address of {demangled(name)}", [], [UI64], None)[0]
        register = self._register(name)
        if register.is_argument and register not in self.values:
            return self.opaque("call", [], [register.type], None)[0]
        return self.values.get(register) or self.undefined(register)

    def write(self, register: str, value: Value) -> None:
        self.values[self._register(register)] = value

    def access(
        self,
        op: str,
        address: Value,
        space: str | None,
        type: ValueType,
        operands: Sequence[Value],
        marks: Attributes,
        kind: str = "",
    ) -> Value:
        may_be_parameter = op == "load" and space in (None, Space.PRIVATE)
        given = self.buffers.parameter_at(address, type) if may_be_parameter else None
        return given or super().access(op, address, space, type, operands, marks, kind)

    def through(
        self,
        uses: Sequence[Use],
        stored: Sequence[Value],
        results: Sequence[ValueType],
        action: Action,
    ) -> Sequence[Value]:
        return self.buffers.later(str(self._placed.instruction), uses, stored, results, action)

    def opaque(
        self,
        name: str,
        args: Sequence[Value],
        results: Sequence[ValueType],
        addresses: Sequence[Value] | None,
    ) -> Sequence[Value]:
        if not addresses:
            return opaque(self.draft, name, [], args, results, addresses is not None)
        is_near = any(each in name for each in _ON_SHARED) and "global" not in name
        uses = [Use(each, Space.SHARED if is_near else None, None) for each in addresses]
        return self.buffers.later(name, uses, args, results, None)
