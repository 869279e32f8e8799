"""
An `asm` statement: its operands become registers, and the table of PTX runs its text.

It may have the constraints h, r, l, f, d and n, scopes, guards and forward branches. A `.reg` that
outlives its statement is there for later ones. A statement that loops is one opaque op. One that is
not valid PTX, declares more than scalar registers, names a variable or branches out is refused.
"""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

from vyreir.dialect.types import F32, F64, I1, UI16, UI32, UI64, ValueType
from vyreir.formats.cuda.importer.asm_text import AsmText, asm_text
from vyreir.formats.cuda.importer.context import Context
from vyreir.formats.cuda.importer.cursors import Node, Refusal
from vyreir.formats.cuda.importer.cxx_types import Leaf
from vyreir.formats.drafting.draft import Value
from vyreir.formats.drafting.memory import Cell
from vyreir.formats.drafting.pointers import Place, Pointer, is_visible
from vyreir.formats.ptx import instructions
from vyreir.formats.ptx.instructions import destination
from vyreir.formats.ptx.machine import Action, Machine, Use
from vyreir.formats.ptx.special import special_register
from vyreir.formats.ptx.step import Step, register_type
from vyreir.formats.ptx.syntax import (
    Block,
    Directive,
    Instruction,
    Label,
    PtxError,
    Variable,
    names_in,
    parse,
)

_REGISTERS = {"h": UI16, "r": UI32, "l": UI64, "f": F32, "d": F64}
_ESCAPE = re.compile(r"%(?:%|\d+)")
_BRACE = re.compile(r"//[^\n]*|/\*.*?\*/|[{}]", re.DOTALL)
_LAUNCH_VECTORS = {"%tid": "threadIdx", "%ntid": "blockDim", "%ctaid": "blockIdx"}
_LAUNCH_VECTORS["%nctaid"] = "gridDim"
_MOST_REGISTERS = 4096


def lower_assembly(context: Context, node: Node) -> None:
    try:
        _Statement(context, node).lower(asm_text(context.frame.function, node))
    except PtxError as error:
        raise Refusal(f"its assembly is not valid PTX: {error.message}") from None


@lru_cache(maxsize=1024)
def parsed(text: str) -> Block:
    """A scope may open in one statement and close in another: such braces are left out."""
    opened, stray = [], []
    for brace in _BRACE.finditer(text):
        if brace[0] == "{":
            opened.append(brace.start())
        elif brace[0] == "}":
            opened.pop() if opened else stray.append(brace.start())
    unpaired = {*opened, *stray}
    return parse("".join(" " if at in unpaired else each for at, each in enumerate(text)))


class _Statement(Machine):
    """The `Machine` of the table of instructions. Each register is a cell of the draft."""

    def __init__(self, context: Context, node: Node) -> None:
        super().__init__(context.memory)
        self.context, self.node = context, node
        self.key = context.key(node)
        self.operands: dict[str, Cell] = {}
        # What it declares outside braces is there for later statements too.
        self.scopes = ChainMap(context.registers, self.operands)
        self.labels: ChainMap[str, Cell] = ChainMap()
        """For each one ahead, whether the thread is on its way there."""
        self._uses = 0

    def lower(self, text: AsmText) -> None:
        spelled, outputs = {"%%": "%"}, {}
        pairs = zip(text.constraints, self.node.operands, strict=True)
        for index, (constraint, operand) in enumerate(pairs):
            name, letter = f"%{index}", constraint.lstrip("=+&")
            if letter in ("n", "i"):
                spelled[name] = self._immediate(operand)
            elif letter in _REGISTERS:
                self.operands[name] = self._register(name, _REGISTERS[letter])
                if constraint.startswith(("=", "+")):
                    outputs[name] = self.context.lvalue(operand)
                if not constraint.startswith("="):
                    given = outputs.get(name) or self.context.lower_to_read(operand)
                    self._fill(name, self.context.read(given))
            else:
                raise Refusal(f"the constraint '{constraint}' is not supported")
        block = parsed(_ESCAPE.sub(lambda found: spelled.get(found[0], found[0]), text.template))
        if _goes_only_forward(block):
            self._block(block)
        else:
            self._as_a_whole(block, list(outputs))
        for name, place in outputs.items():
            if self.memory.get(self.operands[name]) is not None:
                self._give_back(place, self.read(name))

    def _immediate(self, operand: Node) -> str:
        number = operand.constant
        number = self.context.number(operand).number if number is None else number
        if number is None:
            raise Refusal("an operand with the constraint 'n' must be a constant")
        return str(int(number))

    def _register(self, key: object, type: ValueType) -> Cell:
        return self.memory.variable(("register", self.key, key), "", [Leaf(0, type, "")]), 0

    def _fill(self, name: str, given: Any) -> None:
        type = self.type_of(name)
        value = self.context.addresses.of(given) if isinstance(given, Pointer) else given
        if not isinstance(value, Value):
            raise Refusal("an operand of assembly must be a number or a pointer")
        self.write(name, self._resized(value, type))

    def _give_back(self, place: Place, value: Value) -> None:
        if place.type.kind == "pointer":
            self.memory.store(place, self._pointer(value, None))
        elif place.type.scalar:
            self.memory.store(place, self._resized(value, place.type.scalar))
        else:
            raise Refusal("an operand of assembly must be a number or a pointer")

    def _resized(self, value: Value, type: ValueType) -> Value:
        if value.type.bits == type.bits:
            return self.draft.bitcast(value, type)
        if value.type.is_float != type.is_float:
            raise Refusal(f"an operand of {value.type.bits} bits does not fit its constraint")
        return self.draft.cast(value, type)

    def _block(self, block: Block) -> None:
        """A forward branch is a flag, and what it skips runs only where no such flag is set."""
        draft, memory = self.draft, self.memory
        self.labels = self.labels.new_child()
        for each in block.statements:
            if isinstance(each, Label):
                flag = ("label", self.key, id(each))
                self.labels[each.name] = memory.cell(flag, draft.truth(False))
        for each in block.statements:
            draft.count_work()
            if isinstance(each, Instruction):
                self.context.flow.branch(self._reaches(each), partial(self._instruction, each))
            elif isinstance(each, Label):
                memory.set(self.labels[each.name], draft.truth(False))
            elif isinstance(each, Block):
                self.scopes = self.scopes.new_child()
                self._block(each)
                self.scopes = self.scopes.parents
            elif isinstance(each, Variable):
                self._declare(each)
            elif not isinstance(each, Directive):
                raise Refusal("a function that is defined in assembly is not supported")
        self.labels = self.labels.parents

    def _reaches(self, instruction: Instruction) -> Value:
        draft, guard = self.draft, instruction.guard
        runs = Step(self, instruction).value(guard, I1) if guard else draft.truth(True)
        for flag in (flag for scope in self.labels.maps for flag in scope.values()):
            runs = draft.apply("and", runs, draft.apply("not", self.memory.number(flag)))
        return runs

    def _instruction(self, instruction: Instruction) -> None:
        if (label := destination(instruction)) is None:
            instructions.run(self, instruction)
        else:
            self.memory.set(self.labels[label], self.draft.truth(True))

    def _declare(self, variable: Variable) -> None:
        if "reg" not in variable.qualifiers or not (type := register_type(variable)):
            raise Refusal(f"assembly may declare only scalar registers, not '{variable.name}'")
        if (variable.copies or 0) > _MOST_REGISTERS:
            raise Refusal(f"assembly declares over the limit of {_MOST_REGISTERS:,} registers")
        for number in [""] if variable.copies is None else range(variable.copies):
            name = f"{variable.name}{number}"
            self.draft.count_work()
            self.scopes[name] = self._register((name, variable.offset), type)

    def _as_a_whole(self, block: Block, outputs: list[str]) -> None:
        """A loop, such as the wait for an `mbarrier`, is one opaque op."""
        steps = [each for each in block.walk() if isinstance(each, Instruction)]
        labels = {each.name for each in block.walk() if isinstance(each, Label)}
        if lost := next((to for to in map(destination, steps) if to and to not in labels), None):
            raise Refusal(f"a branch to '{lost}', outside its asm statement, is not supported")
        steps = [each for each in steps if destination(each) is None] or steps
        effects = list(filter(instructions.has_effects, steps))
        named = (name.text for each in steps for part in each.operands for name in names_in(part))
        kept = [each for each in dict.fromkeys(named) if each in self.context.registers]
        outputs = [*outputs, *kept]
        given = (each for each in (*self.operands, *kept) if self.memory.get(self.scopes[each]))
        args = list(map(self.read, given))
        addresses: list[Value] | None = [] if effects else None
        if any(map(instructions.may_touch_memory, steps)):
            # Any of its operands may be the address, so it is lost only if none leads anywhere.
            wide = [self.draft.cast(each, UI64) for each in args if each.type.is_integer]
            addresses = [self.draft.effect("any", wide, type=UI64)]
        name, types = str([*effects, *steps][0]), [self.type_of(each) for each in outputs]
        for output, value in zip(outputs, self.opaque(name, args, types, addresses), strict=True):
            self.write(output, value)

    def _pointer(self, address: Value, space: str | None) -> Pointer:
        self._uses += 1
        return self.context.addresses.pointer(address, (self.key, self._uses), space)

    # What the table asks of a machine.

    def type_of(self, register: str) -> ValueType:
        if register not in self.scopes:
            raise PtxError(f"'{register}' is not a register that it declares")
        type = self.scopes[register][0].leaves[0].scalar
        assert type is not None
        return type

    def read(self, name: str) -> Value:
        if name not in self.scopes and (special := self._special(name)):
            return special
        type, value = self.type_of(name), self.memory.get(self.scopes[name])
        if value and not is_visible(value):
            raise Refusal(f"the register '{name}' is used outside the block that declares it")
        return value if isinstance(value, Value) else self.draft.const(0, type)

    def _special(self, name: str) -> Value | None:
        context, (vector, _, axis) = self.context, name.partition(".")
        if vector in _LAUNCH_VECTORS and axis in ("x", "y", "z"):
            context.reads_block_size |= vector == "%ntid"
            return context.launch_vectors[_LAUNCH_VECTORS[vector]]["xyz".index(axis)]
        if name == "%dynamic_smem_size" and context.shared_bytes is not None:
            return self.draft.const(context.shared_bytes)
        return (
            self.draft.pure("lane_id", UI32) if name == "%laneid" else special_register(self, name)
        )

    def write(self, register: str, value: Value) -> None:
        self.memory.set(self.scopes[register], value)

    def through(
        self,
        uses: Sequence[Use],
        stored: Sequence[Value],
        results: Sequence[ValueType],
        action: Action,
    ) -> Sequence[Value]:
        return action(*(self._pointer(each.address, each.space) for each in uses)) or ()

    def opaque(
        self,
        name: str,
        args: Sequence[Value],
        results: Sequence[ValueType],
        addresses: Sequence[Value] | None,
    ) -> Sequence[Value]:
        return self.context.addresses.opaque(name, args, results, addresses)


def _goes_only_forward(block: Block, outside: frozenset[str] = frozenset()) -> bool:
    """`outside` are the labels after it, in the blocks around it."""
    own = {each.name for each in block.statements if isinstance(each, Label)}
    ahead = outside - own
    for each in reversed(block.statements):
        if isinstance(each, Label):
            ahead |= {each.name}
        elif (isinstance(each, Block) and not _goes_only_forward(each, ahead)) or (
            isinstance(each, Instruction) and destination(each) not in (None, *ahead)
        ):
            return False
    return True
