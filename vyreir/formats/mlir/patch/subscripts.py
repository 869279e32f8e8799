"""New ops for the user's text: index arithmetic, in the syntax of the op that it stands before."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce

from vyreir.diagnostics import Location
from vyreir.dialect.collecting import claim
from vyreir.dialect.identities import Folder, Term
from vyreir.dialect.types import UI64
from vyreir.formats.mlir.importer.affine_maps import affine_map
from vyreir.formats.mlir.parsing.generic import Op
from vyreir.formats.mlir.patch.outline import Outline, index_constant
from vyreir.formats.mlir.patch.placement import Placement
from vyreir.formats.mlir.patch.spelling import VALUE, Replacement, Spelling, unknown_spelling
from vyreir.formats.mlir.patch.tiles import Sum, Window, row_major
from vyreir.formats.patching import Obstacle
from vyreir.layout.formula import Formula

_ARITH = {
    "add": "addi", "sub": "subi", "mul": "muli", "div": "divui", "rem": "remui",
    "and": "andi", "or": "ori", "xor": "xori", "shl": "shli", "shr": "shrui",
}  # fmt: skip
_UNSIGNED_LESS = 6


@dataclass(eq=False)
class _Index:
    term: Term
    """One of the user's values has no op, and its name as the detail."""


class NewOps:
    """Gives each value a name that the file lacks, and makes none twice where one is in sight."""

    def __init__(self, spelling: Spelling, outline: Outline, names: Iterable[str] = ()) -> None:
        """`names` are those of the file's values."""
        self.spelling, self.outline, self._taken = spelling, outline, dict.fromkeys(names, 1)
        self.stem = ""
        """Starts each name, so that a reader can tell which tile a new line serves."""
        self._made: dict[tuple[int, object], tuple[str, int]] = {}
        """By block and meaning, with the offset from which it can be used."""
        self._lines: dict[Location, tuple[Op, list[str]]] = {}

    def insertions(self) -> list[Replacement]:
        return [self.spelling.before(*each) for each in self._lines.values()]

    def add(self, at: Op, name: str, meaning: object, custom: str, generic: str) -> str:
        """`meaning` is the same for ops that give the same value."""
        holders = self.outline.place(at).holders
        for block, holder in holders:
            found = self._made.get((id(block), meaning))
            if found and found[1] <= self.spelling.start(holder):
                return found[0]
        stem = re.sub(r"^[^A-Za-z]+|[^A-Za-z0-9_]", "", self.stem) or "tile"
        name = claim(f"%{stem}_{name}", self._taken)
        self._made[id(holders[-1][0]), meaning] = name, self.spelling.start(at)
        line = f"{name} = {generic if self.spelling.is_generic(at) else custom}"
        self._lines.setdefault(at.position, (at, []))[1].append(line)
        return name

    def constant(self, at: Op, number: int) -> str:
        spelling = self.spelling
        for block, holder in self.outline.place(at).holders:
            for op in block.ops:
                if op is holder:
                    break
                is_wanted = index_constant(op) == number and spelling.is_written_as(op, op.name)
                if is_wanted and (named := spelling.result(op)):
                    return named[1]
        generic = f'"arith.constant"() <{{value = {number} : index}}> : () -> index'
        return self.add(at, f"c{number}", number, f"arith.constant {number} : index", generic)

    def arith(self, at: Op, kind: str, operands: Sequence[str]) -> str:
        listed = ", ".join(operands)
        custom, rest = f"arith.{kind} {listed} : index", ": (index, index) -> index"
        if kind == "cmpi":
            custom = f"arith.cmpi ult, {listed} : index"
            rest = f"<{{predicate = {_UNSIGNED_LESS} : i64}}> : (index, index) -> i1"
        elif kind == "select":
            rest = ": (i1, index, index) -> index"
        return self.add(at, "index", custom, custom, f'"arith.{kind}"({listed}) {rest}')

    def affine_subscripts(self, at: Op, position: int) -> list[int | str]:
        """What the map of an affine access gives, whose memref is operand `position`."""
        spelling, spelled = self.spelling, at.attributes["map"]
        inputs, results = affine_map(spelled)
        heading = spelled[: spelled.index("->")]
        count = len(re.findall(r"[\w$.]+", heading[heading.index("(") : heading.index(")")]))
        if spelling.is_generic(at):
            operands = [spelling.operand(at, position + 1 + n).text for n in range(len(inputs))]
        else:
            # The parser lists each value once: the dimensions, and then the symbols.
            inside = spelling.find(at, r"\[([^]]*)\]")[2]
            kinds: dict[str, str] = {}
            for symbol, value in re.findall(rf"(symbol\s*\(\s*)?({VALUE})", inside):
                kinds.setdefault(value, symbol)
            operands = sorted(kinds, key=lambda value: bool(kinds[value]))
        if len(operands) != len(inputs):
            raise unknown_spelling(at)
        symbols = f"[{', '.join(operands[count:])}]" * (count < len(operands))
        subscripts: list[int | str] = []
        for result in results:
            if result in inputs or result.isdigit():
                subscripts.append(
                    operands[inputs.index(result)] if result in inputs else int(result)
                )
                continue
            map = f"{heading}-> ({result})>"
            custom = f"affine.apply {map}({', '.join(operands[:count])}){symbols}"
            types = ", ".join(["index"] * len(operands))
            generic = (
                f'"affine.apply"({", ".join(operands)}) <{{map = {map}}}> : ({types}) -> index'
            )
            subscripts.append(self.add(at, "index", custom, custom, generic))
        return subscripts


class Subscripts(Folder[_Index]):
    """Those of one access. Only what they need in the end is written."""

    def __init__(
        self, new_ops: NewOps, at: Op, placement: Placement, run: int, may_stray: bool
    ) -> None:
        """Each `run` of elements is to stay one address plus constants."""
        self.pool, self._new_ops, self._at = {}, new_ops, at
        self._placement, self._run, self._may_stray = placement, run, may_stray

    def view(self, value: _Index) -> Term:
        return value.term

    def make(self, term: Term) -> _Index:
        return _Index(term)

    def of(self, element: Window) -> list[str]:
        """`element` has its origin at the element."""
        placement, run = self._placement, self._run
        shape, change, layout = element.array.shape, placement.change, placement.layout
        assert layout is not None
        indices = list(map(self._sum, element.origin))
        if change is None:
            formula: Formula = layout.apply(Formula())
            indices = self._split(
                formula.build(self, self._offset(indices, shape)), placement.shape
            )
        elif self._may_stray or element.runs_on:
            indices = self._split(self._offset(indices, shape), shape)
        if change and not placement.widens:
            axis, keeps_runs = change.axis, run == layout.grain(run)
            row, column = self._offset(indices[:axis], shape[:axis]), indices[axis]
            indices[axis] = change.column(run if keeps_runs else 1).build(self, column, row)
        return list(map(self._written, indices))

    def _number(self, number: int) -> _Index:
        return self.const(UI64.wrap(number), UI64)

    def _sum(self, sum: Sum) -> _Index:
        total = self._number(sum.constant)
        for name, factor in sum.terms:
            if factor is None:
                raise Obstacle("a view's stride is no constant", self._at.where)
            value = _Index(Term("", UI64, (), name))
            total = self.apply("add", total, self.apply("mul", value, self._number(factor)))
        return total

    def _offset(self, indices: Sequence[_Index], shape: Sequence[int]) -> _Index:
        strides = map(self._number, row_major(shape))
        terms = (self.apply("mul", *pair) for pair in zip(indices, strides, strict=True))
        return reduce(lambda total, term: self.apply("add", total, term), terms)

    def _split(self, offset: _Index, shape: Sequence[int]) -> list[_Index]:
        indices = [self.apply("div", offset, self._number(each)) for each in row_major(shape)]
        rest = zip(indices[1:], map(self._number, shape[1:]), strict=True)
        return [indices[0], *(self.apply("rem", *pair) for pair in rest)]

    def _written(self, value: _Index) -> str:
        op, _, operands, detail = value.term
        if not op:
            return str(detail)
        if op == "const":
            return self._new_ops.constant(self._at, detail - (detail >> 63 << 64))
        kind = {**_ARITH, "cmp": "cmpi", "select": "select"}[op]
        return self._new_ops.arith(self._at, kind, [*map(self._written, operands)])
