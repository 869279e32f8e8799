"""Reads a kernel's machine code from `nvdisasm -gi`, and its resources from `ptxas -v`."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple

from vyreir.dialect.keywords import Direction, Space

_SECTION = re.compile(r"(?m)^\s*\.section\s+\.text\.([^,]+),")
_LINE = re.compile(
    r"""(?mx) ^(?P<label>\S+):$
    | ^\s*//\#\#\ File\ "(?P<file>.*?)",\ line\ (?P<line>\d+)
    | ^\s*/\*[0-9a-f]{4,}\*/\s+ (?P<guard>@\S+\s+)? (?P<opcode>[\w.]+) \s*(?P<operands>.*?)\s*;"""
)
_ENTRY = re.compile(r"Compiling entry function '([^']+)'")
_WIDTH = re.compile(r"\.[US]?(8|16|64|128|256)\b")
_ACCESSES = {
    "LDS": (Space.SHARED, Direction.LOAD),
    "LDSM": (Space.SHARED, Direction.LOAD),
    "STS": (Space.SHARED, Direction.STORE),
    "STSM": (Space.SHARED, Direction.STORE),
    "LDGSTS": (Space.SHARED, Direction.STORE),
    "ATOMS": (Space.SHARED, Direction.ATOMIC),
    "LDG": (Space.GLOBAL, Direction.LOAD),
    "STG": (Space.GLOBAL, Direction.STORE),
    "ATOMG": (Space.GLOBAL, Direction.ATOMIC),
    "RED": (Space.GLOBAL, Direction.ATOMIC),
    "REDG": (Space.GLOBAL, Direction.ATOMIC),
}

Line = tuple[str, int]
"""A real path, and a line of that file."""


class Instruction(NamedTuple):
    opcode: str
    """With its modifiers, as in `LDS.128`."""
    operands: str
    guard: str
    """Its predicate, as in `@!P0`, or nothing."""
    lines: tuple[Line, ...]
    """Where it comes from, and then each call that it was inlined at."""

    @property
    def name(self) -> str:
        return self.opcode.partition(".")[0]

    @property
    def access(self) -> tuple[Space, Direction] | None:
        # ptxas keeps some loads for their timing alone, under a predicate that is never true.
        return None if self.guard == "@!PT" else _ACCESSES.get(self.name)

    @property
    def is_shared(self) -> bool:
        return self.access is not None and self.access[0] == Space.SHARED

    @property
    def bytes(self) -> int:
        """
        That a lane moves, if it is an access.

        >>> names = "LDS", "LDS.U16", "LDG.E.128.CONSTANT", "LDG.E.LTC128B", "LDSM.16.M88.4"
        >>> [Instruction(name, "", "", ()).bytes for name in names]
        [4, 2, 16, 4, 16]
        """
        if self.name in ("LDSM", "STSM"):
            return 4 * int(self.opcode[-1]) if self.opcode.endswith((".2", ".4")) else 4
        return int(width[1]) // 8 if (width := _WIDTH.search(self.opcode)) else 4


class MachineCode(NamedTuple):
    """Of one kernel, with its subroutines and without padding."""

    instructions: list[Instruction]
    labels: dict[str, int]
    """The position of the instruction after each."""
    registers: int
    shared_bytes: int
    """Without dynamic shared memory."""
    local_bytes: int
    """A thread's stack frame, which has its spills and the arrays that are not in registers."""
    spilled_bytes: int
    """Moved by its spill stores and spill loads, each instruction counted once."""

    @property
    def shared_instructions(self) -> int:
        return sum(each.is_shared for each in self.instructions)


def read_listing(
    listing: str, remarks: str, real_path: Callable[[str], str]
) -> dict[str, MachineCode]:
    """The machine code of each kernel, by its symbol."""
    said = _parts(_ENTRY, remarks)
    found = {}
    for symbol, text in _parts(_SECTION, listing).items():
        instructions: list[Instruction] = []
        labels: dict[str, int] = {}
        lines: tuple[Line, ...] = ()
        newer: list[Line] = []
        for match in _LINE.finditer(text):
            if match["label"]:
                labels[match["label"]] = len(instructions)
            elif match["line"]:
                newer.append((real_path(match["file"]), int(match["line"])))
            elif match["opcode"] != "NOP":
                lines, newer, guard = tuple(newer) or lines, [], (match["guard"] or "").strip()
                instructions.append(Instruction(match["opcode"], match["operands"], guard, lines))
        own = said.get(symbol, "")
        if instructions and (registers := _sum_of("registers", own)):
            sizes = (_sum_of(f"bytes {each}", own) for each in ("smem", "stack frame", "spill"))
            found[symbol] = MachineCode(instructions, labels, registers, *sizes)
    return found


def _parts(heading: re.Pattern[str], text: str) -> dict[str, str]:
    _, *parts = heading.split(text)
    return dict(zip(parts[::2], parts[1::2], strict=True))


def _sum_of(unit: str, remarks: str) -> int:
    return sum(map(int, re.findall(rf"(\d+) {unit}", remarks)))
