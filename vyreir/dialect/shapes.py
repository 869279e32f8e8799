"""Whether an op has the parts that its IRDL definition states, with faults in the user's words."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects.builtin import DenseArrayBase, IntegerAttr, StringAttr, UnitAttr
from xdsl.irdl import BaseAttr, IRDLOperation, OptionalDef, VariadicDef

from vyreir.diagnostics import did_you_mean, plural
from vyreir.dialect.op_rules import Invalid

_ATTRIBUTE_WORDS: dict[type, str] = {
    StringAttr: "must be a string of valid UTF-8",
    IntegerAttr: "must be an integer",
    DenseArrayBase: "must be an array, as in array<i64: 32, 1, 1>",
    UnitAttr: "takes no value",
}


def check_shape(op: IRDLOperation) -> None:
    """The rules in `op_rules` take this for granted."""
    definition = op.get_irdl_definition()
    _check_count(op, "takes", "operand", definition.operands, len(op.operands))
    _check_count(op, "has", "result", definition.results, len(op.results))
    _check_count(op, "has", "region", definition.regions, len(op.regions))
    if unknown := op.properties.keys() - definition.properties.keys():
        message = f"'{op.name}' has no property '{min(unknown)}'"
        raise Invalid(message, "write it as an attribute, without the < >")
    for given, wanted in (
        (op.attributes, definition.attributes),
        (op.properties, definition.properties),
    ):
        for name, part in wanted.items():
            if name not in given:
                if not isinstance(part, OptionalDef):
                    others = given.keys() - wanted.keys()
                    advice = f"did you mean '{name}'?" if did_you_mean(name, others) else None
                    raise Invalid(f"'{op.name}' needs the attribute '{name}'", advice)
            elif isinstance(part.constr, BaseAttr) and not isinstance(
                given[name], part.constr.attr
            ):
                words = _ATTRIBUTE_WORDS[part.constr.attr]
                raise Invalid(f"the attribute '{name}' of '{op.name}' {words}")


def _check_count(
    op: IRDLOperation, verb: str, noun: str, parts: Sequence[tuple[str, object]], found: int
) -> None:
    """Only the last part of any op here is optional or variadic."""
    last = parts[-1][1] if parts else None
    least = len(parts) - isinstance(last, VariadicDef)
    if isinstance(last, OptionalDef):
        fits, wanted = least <= found <= len(parts), f"at most {plural(len(parts), noun)}"
    elif isinstance(last, VariadicDef):
        fits, wanted = least <= found, f"at least {plural(least, noun)}"
    else:
        fits, wanted = least == found, plural(least, noun)
    if not fits:
        raise Invalid(f"'{op.name}' {verb} {wanted}, found {found}")
