"""Likely arguments for a template of which the file makes no instance."""

from __future__ import annotations

import re
from collections.abc import Sequence

from vyreir.formats.cuda.importer.cursors import Node, call
from vyreir.formats.cuda.importer.instances import number_parameters, template_parameters

# By a parameter's name.
_INDEX_TYPE = re.compile(r"index|idx|offset|(?<![a-z])int|size", re.IGNORECASE)
_LIKELY_SIZES = (
    (r"warp_?size", (32, 32, 32)),
    (r"pad|skew|offset", (0, 0, 0)),
    (r"per_?(thread|lane)|items|vec|pack|unroll|stage|warps|^t[mn]$", (4, 8, 1)),
    (r"threads|^k?block_?size$", (256, 128, 32)),
    (r"", (32, 128, 1)),
)


def guessed_instances(template: Node, launched: Sequence[object], is_audit: bool) -> list[str]:
    """
    Its defaults, with `float` for a type that has none. Only the audit guesses numbers, and it
    takes those that are known among the numbers that the template is `launched` with.
    """
    needed = [each for each in template_parameters(template) if "=" not in each.printed]
    numbers = [each for each in needed if each.kind != "TemplateTypeParameter"]
    if numbers and not is_audit:
        return []
    given = dict(zip(number_parameters(template), launched, strict=False))

    def argument(parameter: Node, turn: int) -> str:
        if parameter in numbers:
            return _likely(parameter, turn, given.get(parameter))
        return "int" if is_audit and _INDEX_TYPE.search(parameter.name) else "float"

    turns = range(3 if numbers else 1)
    guesses = (", ".join(argument(each, turn) for each in needed) for turn in turns)
    return [f"{template.qualified_name}<{each}>" for each in dict.fromkeys(guesses)]


def _likely(parameter: Node, turn: int, known: object) -> str:
    """A number. Later turns are for a template that does not take the earlier."""
    type = call("getTypeSpelling", parameter.raw_type)
    if isinstance(known, int):
        return f"({type}){known}"
    if type == "bool":
        return "true" if turn else "false"
    sizes = next(sizes for name, sizes in _LIKELY_SIZES if re.search(name, parameter.name, re.I))
    is_enum = call("getTypeKindSpelling", parameter.raw_type._kind_id) == "Enum"
    return f"({type}){turn}" if is_enum else str(sizes[turn])
