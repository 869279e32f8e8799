"""A kernel's statements as a graph of basic blocks, with names resolved and calls inlined."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from vyreir.diagnostics.limits import MAX_NESTING, MAX_OPS, TOO_MANY_OPS
from vyreir.dialect.types import UI64, ValueType
from vyreir.formats.drafting.draft import Position
from vyreir.formats.ptx import instructions
from vyreir.formats.ptx.lines import Lines, in_ptx
from vyreir.formats.ptx.step import TYPES, register_type
from vyreir.formats.ptx.syntax import (
    Block,
    Directive,
    Function,
    Group,
    Instruction,
    Label,
    Name,
    PtxError,
    Statement,
    Variable,
    names_in,
)
from vyreir.formats.structuring import Node

HARMLESS = re.compile(r"vprintf|__assertfail|malloc|free|__internal_\w+")
"""Functions of the runtime and of libdevice, which touch none of a kernel's arrays."""
_NUMBERED = re.compile(r"(.*?)(0|[1-9]\d{0,9})")


@dataclass(eq=False)
class Register:
    type: ValueType
    is_argument: bool = False


@dataclass(eq=False)
class Argument:
    """A `.param` of a call. It has a register for each offset at which it is used."""

    variable: Variable
    cells: dict[int, Register] = field(default_factory=dict)


@dataclass(eq=False)
class BasicBlock:
    label: Label | None = None
    steps: list[Placed] = field(default_factory=list)
    """If it has several targets, the last is the branch that chooses."""
    targets: list[BasicBlock] = field(default_factory=list)
    is_rolled: bool = False
    """It starts a loop that ptxas is told not to unroll."""


Meaning = Register | Argument | Variable | Function | BasicBlock | list[str] | None
"""A list has the labels of a jump table."""


class Scope(dict[str, Meaning]):
    def __init__(self, outer: Scope | None = None) -> None:
        self._outer = outer
        self._ranges: dict[str, Variable] = {}

    def __missing__(self, name: str) -> Meaning:
        numbered = _NUMBERED.fullmatch(name) if self._ranges else None
        many = self._ranges.get(numbered[1]) if numbered else None
        if numbered and many and int(numbered[2]) < (many.copies or 0):
            return self.setdefault(name, _register(many))
        return self.setdefault(name, None if self._outer is None else self._outer[name])

    def declare(self, statements: Sequence[Statement]) -> Scope:
        for each in statements:
            if isinstance(each, Label):
                if each.name in self:
                    raise PtxError(f"'{each.name}' is defined twice", each.offset)
                self[each.name] = BasicBlock(each)
            elif isinstance(each, Function):
                if each.body or each.name not in self:
                    self[each.name] = each
            elif isinstance(each, Variable) and each.copies is not None:
                self._ranges[each.name] = each
            elif isinstance(each, Variable) and "reg" in each.qualifiers:
                self[each.name] = _register(each)
            elif isinstance(each, Variable):
                self[each.name] = Argument(each) if "param" in each.qualifiers else each
        return self

    def registers(self, names: Sequence[Name]) -> list[Register]:
        return [found for each in names if isinstance(found := self[each.text], Register)]


def _register(variable: Variable) -> Register:
    if not (type := register_type(variable)):
        raise PtxError(f"'{variable.name}' is not a register of a scalar type", variable.offset)
    return Register(type)


class Placed(NamedTuple):
    instruction: Instruction
    scope: Scope
    at: Position
    writes: list[Register]


class Graph:
    """Each `exit`, and each `ret` of the kernel, goes to one last block."""

    def __init__(self, kernel: Function, module: Scope, lines: Lines, budget: int = MAX_OPS):
        assert kernel.body is not None
        self._module, self._lines, self.budget = module, lines, budget
        self._calling: list[str] = []
        self._line: Position | None = None
        self.start: Position | None = None
        """Its first line."""
        self.entry = self._block = BasicBlock()
        self._end = self._return = BasicBlock()
        self._blocks = [self.entry]
        lines.start_kernel()
        scope = Scope(module)
        scope.update((each.name, each) for each in kernel.parameters)
        self._statements(kernel.body, scope, 0)
        self._enter(self._end)
        self.nodes = {block: _node(block) for block in self._blocks}

    def _enter(self, block: BasicBlock) -> None:
        """The block before it falls through, unless it has branched."""
        self._block.targets = self._block.targets or [block]
        self._block = block
        self._blocks.append(block)

    def _statements(self, body: Block, outer: Scope, depth: int) -> None:
        scope, label = Scope(outer).declare(body.statements), ""
        for each in body.statements:
            self.budget -= 1
            if isinstance(each, Instruction):
                if self.budget < 0:
                    raise PtxError(TOO_MANY_OPS, each.offset)
                self._instruction(each, scope, depth)
            elif isinstance(each, Label):
                if isinstance(block := scope[label := each.name], BasicBlock):
                    self._enter(block)
            elif isinstance(each, Block):
                self._statements(each, scope, depth + 1)
            elif isinstance(each, Directive):
                if each.text.startswith(".loc"):
                    self._line = self._lines.follow(each) or self._line
                    self.start = self.start or self._line
                elif each.text.startswith(".branchtargets"):
                    scope[label] = re.findall(r"[\w$%]+", each.text)[1:]
                elif "nounroll" in each.text:
                    self._block.is_rolled = True

    def _instruction(self, instruction: Instruction, scope: Scope, depth: int) -> None:
        opcode, operands = instruction.words[0], instruction.operands
        if opcode in ("ret", "exit"):
            self._branch(instruction, scope, [self._return if opcode == "ret" else self._end])
        elif opcode == "bra":
            labels = [instructions.destination(instruction) or ""]
            self._branch(instruction, scope, _labelled(labels, scope, instruction))
        elif opcode == "brx":
            named = operands[1] if len(operands) == 2 else None
            table = scope[named.text] if isinstance(named, Name) else None
            if not isinstance(table, list) or not table:
                raise PtxError("'brx' takes an index and a list of targets", instruction.offset)
            self._branch(instruction, scope, _labelled(table, scope, instruction))
        elif opcode == "call":
            self._call(instruction, scope, depth)
        else:
            for each in _through_cells(instruction, scope) or [instruction]:
                self._add(each, scope, scope.registers(instructions.results(each)))

    def _add(self, instruction: Instruction, scope: Scope, writes: list[Register]) -> None:
        at = self._line or in_ptx(instruction.offset)
        self._block.steps.append(Placed(instruction, scope, at, writes))

    def _branch(self, instruction: Instruction, scope: Scope, targets: list[BasicBlock]) -> None:
        """Where its guard fails, a thread goes to the last target."""
        following = BasicBlock()
        self._block.targets = [*targets, following] if instruction.guard else targets
        if self._block.targets[1:]:
            self._add(instruction, scope, [])
        self._enter(following)

    def _call(self, call: Instruction, scope: Scope, depth: int) -> None:
        name = next((each.text for each in call.operands if isinstance(each, Name)), "")
        callee = scope[name]
        if callee is None:
            raise PtxError(f"'{name}' is not a function that the file declares", call.offset)
        lists = (each for each in call.operands if isinstance(each, Group))
        given = [scope[each.text] for part in lists for each in names_in(part)]
        arguments = [each for each in given if isinstance(each, Argument)]
        if (
            not isinstance(callee, Function)
            or callee.body is None
            or HARMLESS.fullmatch(name)
            or name in self._calling
            or depth > MAX_NESTING
            or len(arguments) != len(formal := [*callee.results, *callee.parameters])
        ):
            passed = Scope(scope)
            cells = [cell for each in arguments for cell in each.cells.values()]
            passed.update((str(n), cell) for n, cell in enumerate(cells))
            name = name if isinstance(callee, Function) else "by pointer"
            opaque = call._replace(words=("call", name), operands=tuple(map(Name, passed)))
            self._add(opaque, passed, [])
            return
        inner, outer, line = Scope(self._module), self._return, self._line
        inner.update(zip((each.name for each in formal), arguments, strict=True))
        self._return = BasicBlock()
        if call.guard:
            unless = call.guard._replace(is_negated=not call.guard.is_negated)
            skip = Instruction(("bra",), (), unless, call.offset)
            self._branch(skip, scope, [self._return])
        self._calling.append(name)
        self._statements(callee.body, inner, depth + 1)
        self._calling.pop()
        self._enter(self._return)
        self._return, self._line = outer, line


def _labelled(labels: list[str], scope: Scope, branch: Instruction) -> list[BasicBlock]:
    blocks = [block for each in labels if isinstance(block := scope[each], BasicBlock)]
    if lost := [each for each in labels if not isinstance(scope[each], BasicBlock)]:
        raise PtxError(f"'{lost[0]}' is no label that it can branch to", branch.offset)
    return blocks


def _through_cells(instruction: Instruction, scope: Scope) -> list[Instruction]:
    """A load or store of a call's argument, as moves between registers."""
    words, operands = instruction.words, instruction.operands
    if words[0] not in ("ld", "st") or len(operands) != 2:
        return []
    value, address = operands[:: 1 if words[0] == "ld" else -1]
    name = address.items[0] if isinstance(address, Group) and address.items else None
    if not isinstance(name, Name) or not isinstance(argument := scope[name.text], Argument):
        return []
    if (type := TYPES.get(words[-1])) is None:
        return []
    word = f"{'s' if words[-1][0] == 's' else 'u'}{type.bits}"

    def moves() -> Iterator[Instruction]:
        for n, item in enumerate(value.items if isinstance(value, Group) else [value]):
            offset = name.offset + n * type.bytes
            cell = Name(f"{name.text}+{offset}")
            scope[cell.text] = argument.cells.setdefault(offset, Register(UI64, True))
            pair = (item, cell) if words[0] == "ld" else (cell, item)
            yield instruction._replace(words=("cvt", word, word), operands=pair)

    return list(moves())


def _node(block: BasicBlock) -> Node[BasicBlock]:
    reads, written = dict[Register, None](), dict[Register, None]()
    for instruction, scope, _, writes in block.steps:
        # Under a guard a result may keep its value, and `wgmma` adds to its own.
        is_new = writes and not instruction.guard and instruction.words[0] != "wgmma"
        names = [name for each in instruction.operands[bool(is_new) :] for name in names_in(each)]
        for each in scope.registers([*names, *filter(None, [instruction.guard])]):
            if each not in written:
                reads[each] = None
        written.update(dict.fromkeys(writes))
    return Node(list(dict.fromkeys(block.targets)), reads, written)
