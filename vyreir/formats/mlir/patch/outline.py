"""What surrounds an op: its function, its blocks, and the other users of a symbol."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from vyreir.diagnostics import Location
from vyreir.dialect.collecting import grouped, preorder
from vyreir.formats.mlir.parsing import text
from vyreir.formats.mlir.parsing.generic import Block, Op

_CONSTANTS = ("arith.constant", "index.constant")


class Place(NamedTuple):
    function: Op
    holders: tuple[tuple[Block, Op], ...]
    """From the outside in: each block around the op, and what holds the op there."""


def index_constant(op: Op) -> int | None:
    if op.name in _CONSTANTS and op.results[0].type == "index":
        return text.integer(op.attributes["value"])
    return None


class Outline:
    """Of one part of a file. Outlining copies functions, so an op's position stands for it."""

    def __init__(self, root: Op) -> None:
        self._root = root
        self._places: dict[Location, Place] = {}
        self._constants: dict[Location, dict[str, int | None]] = {}
        self._references: dict[Location, list[Op]] = {}

    def add(self, function: Op) -> None:
        """Call it before asking about the function's ops."""
        if function.position in self._constants:
            return
        values: list[tuple[str, int | None]] = []
        pending: list[tuple[Op, tuple[tuple[Block, Op], ...]]] = [(function, ())]
        for parent, holders in pending:
            for block in (block for region in parent.regions for block in region):
                values += ((each.name, None) for each in block.args)
                for op in block.ops:
                    values += ((each.name, index_constant(op)) for each in op.results)
                    place = self._places[op.position] = Place(function, (*holders, (block, op)))
                    pending += [(op, place.holders)] * bool(op.regions)
        # Regions side by side may give one name to several values.
        self._constants[function.position] = {
            name: numbers[0] for name, numbers in grouped(values).items() if len(set(numbers)) == 1
        }

    def place(self, op: Op) -> Place:
        return self._places[op.position]

    def constant(self, op: Op, operand: int) -> int | None:
        """By the text alone: the importer also folds what holds in only one call or launch."""
        own = self.place(op)
        return self._constants[own.function.position].get(own.holders[-1][1].operands[operand].name)

    def references(self, declaration: Op) -> list[Op]:
        """The ops that name a function or a global."""
        if declaration.position not in self._references:
            self._references[declaration.position] = list(self._find_references(declaration))
        return self._references[declaration.position]

    def _find_references(self, declaration: Op) -> Iterator[Op]:
        name = declaration.symbol

        def in_scope(parent: Op) -> list[Op]:
            """A nested module that defines the name again hides this one."""
            return [op for op in parent.children() if all(e.symbol != name for e in op.children())]

        for table in self._root.walk():
            if table.regions and any(
                op.position == declaration.position for op in table.children()
            ):
                for op in preorder(table, in_scope):
                    symbols = re.findall(text.SYMBOL, " ".join(op.attributes.values()))
                    if name in map(text.string, symbols):
                        yield op
