"""The typed records that the `analyze-…` passes attach to ops."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

from xdsl.dialects.builtin import DictionaryAttr, FloatAttr, IntegerAttr, StringAttr, f64, i1, i64
from xdsl.ir import Attribute, ParametrizedAttribute
from xdsl.irdl import irdl_attr_definition
from xdsl.utils.exceptions import VerifyException

if TYPE_CHECKING:
    from xdsl.parser import AttrParser
    from xdsl.printer import Printer

Field = bool | int | float | str

_SITE: dict[str, type] = {"requests": int, "certainty": str}
_PROMOTION: dict[str, type] = {"bytes": int, "loads": int, "estimate": float, "applies": bool}

RECORD_FIELDS: dict[str, dict[str, type]] = {
    "bank_conflict": {"ways": int, "wavefronts": int, "ideal": int, **_SITE},
    "coalesce": {"pattern": str, "stride": int, "sectors": int, "ideal": int, **_SITE},
    "vec_pack": {"chain": int, "position": int, "pack_width": int, "applies": bool},
    "const_promote": _PROMOTION,
    "shared_promote": {"distinct": int, **_PROMOTION},
}
_FIELD_WORDS = {bool: "true or false", int: "an integer", float: "a float", str: "a string"}


@dataclass(frozen=True)
class RecordAttr(ParametrizedAttribute):
    """`#vyre.kind<field = value, …>`, with the fields that `RECORD_FIELDS` lists for the kind."""

    fields: DictionaryAttr

    @property
    def kind(self) -> str:
        return self.name.removeprefix("vyre.")

    def items(self) -> list[tuple[str, Attribute]]:
        return [(name, self.fields.data[name]) for name in RECORD_FIELDS[self.kind]]

    def verify(self) -> None:
        wanted, given = RECORD_FIELDS[self.kind], self.fields.data
        if set(given) != set(wanted):
            raise VerifyException(f"#{self.name} has the fields {', '.join(wanted)}")
        for name, field_type in wanted.items():
            if _field_type(given[name]) is not field_type:
                words = _FIELD_WORDS[field_type]
                raise VerifyException(f"the field '{name}' of #{self.name} must be {words}")

    @classmethod
    def parse_parameters(cls, parser: AttrParser) -> Sequence[Attribute]:
        def field() -> tuple[str, Attribute]:
            name = parser.parse_identifier()
            parser.parse_punctuation("=")
            return name, parser.parse_attribute()

        fields = parser.parse_comma_separated_list(parser.Delimiter.ANGLE, field)
        return [DictionaryAttr(dict(fields))]

    def print_parameters(self, printer: Printer) -> None:
        printer.print_string(f"<{', '.join(f'{name} = {value}' for name, value in self.items())}>")


@cache
def record_class(kind: str) -> type[RecordAttr]:
    """Defined on first use, to keep start-up short."""
    members = {"name": f"vyre.{kind}"}
    return irdl_attr_definition(
        type(f"{kind.title().replace('_', '')}Attr", (RecordAttr,), members)
    )


def record(kind: str, fields: Mapping[str, Field]) -> RecordAttr:
    attrs = {name: _field_attr(value) for name, value in fields.items()}
    return record_class(kind).new([DictionaryAttr(attrs)])


def _field_attr(value: Field) -> Attribute:
    if isinstance(value, str):
        return StringAttr(value)
    if isinstance(value, float):
        return FloatAttr(value, f64)
    # The count of a sampled launch can pass what an attribute holds.
    return IntegerAttr(min(value, 2**63 - 1), i1 if isinstance(value, bool) else i64)


def _field_type(attr: Attribute) -> type | None:
    if isinstance(attr, IntegerAttr):
        return bool if attr.type == i1 else int
    return float if isinstance(attr, FloatAttr) else str if isinstance(attr, StringAttr) else None
