"""
What assembly and the tensor libraries do with a pointer, or an address, that they are given.

An address that is stepped by `+=`, or a `memcpy_async` of more than a vector, allows only a pad.
"""

from __future__ import annotations

from typing import NamedTuple

from vyreir.formats.cuda.importer.asm_text import asm_text
from vyreir.formats.cuda.importer.assembly import parsed
from vyreir.formats.cuda.importer.cursors import Node, Refusal
from vyreir.formats.ptx.syntax import Group, Instruction, Name, Operand, PtxError

_COPIES = ("cvta", "cvt", "mov")


class AsmUse(NamedTuple):
    is_accessed: bool
    outputs: list[Node]
    """Those that are given the same address."""


def use_in_assembly(function: Node, statement: Node, operand: Node) -> AsmUse | None:
    """None if it does more than copy the address and access it as it is, as `[%1 + 16]` does."""
    try:
        template, constraints = asm_text(function, statement)
        steps = parsed(template.replace("%%", "%")).walk()
    except (Refusal, PtxError):
        return None
    position = next(n for n, each in enumerate(statement.operands) if each is operand)
    if constraints[position].startswith("="):
        return AsmUse(False, [])
    names, is_accessed = {f"%{position}"}, False
    if constraints[position].startswith("+"):
        return None
    for step in (each for each in steps if isinstance(each, Instruction)):
        for at, each in enumerate(step.operands):
            if not _mentions(each, names):
                continue
            if isinstance(each, Group) and each.mark == "[" and _is_plain(*each.items):
                is_accessed = True
            elif step.words[0] in _COPIES and at == 1 and _is_plain(each) and not step.guard:
                if not isinstance(copy := step.operands[0], Name):
                    return None
                names.add(copy.text)
            else:
                return None
    # A register that is declared in one statement can be read in the next.
    if len(names) > 1 and ".reg" in template and not template.lstrip().startswith("{"):
        return None
    outputs = [n for at, n in enumerate(statement.operands) if f"%{at}" in names and at != position]
    return AsmUse(is_accessed, outputs)


def _mentions(operand: Operand, names: set[str]) -> bool:
    if isinstance(operand, Group):
        return any(_mentions(each, names) for each in operand.items)
    return isinstance(operand, Name) and operand.text in names


def _is_plain(*items: Operand) -> bool:
    return len(items) == 1 and isinstance(items[0], Name) and not items[0].offset


def is_built_in(call: Node, *prefixes: str) -> bool:
    callee = call.referenced if call.kind == "CallExpr" else None
    return bool(callee and callee.in_prelude and callee.name.startswith(prefixes))


def copied_bytes(arguments: list[Node], pointer: Node) -> Node | None:
    """The size in a call of `memcpy_async`, if it is a constant. It follows the two pointers."""
    position = next((n for n, each in enumerate(arguments) if each is pointer), len(arguments))
    size = next(iter(arguments[position + 2 :]), None)
    # As in `aligned_size_t<16>(16)`.
    while size and size.constant is None:
        inner = [each for each in size.operands if each.is_expression]
        is_wrapper = size.kind.endswith(("CastExpr", "UnexposedExpr")) or is_built_in(size, "align")
        size = inner[-1] if inner and is_wrapper else None
    return size
