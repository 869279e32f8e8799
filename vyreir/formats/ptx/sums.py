"""Integers of a draft as sums of scaled values, to show an address's array and a loop's steps."""

from __future__ import annotations

from vyreir.dialect.collecting import postorder
from vyreir.dialect.types import integer_type
from vyreir.formats.drafting.addresses import summands
from vyreir.formats.drafting.draft import Value
from vyreir.formats.drafting.pointers import Offset

_MOST_TERMS = 16


class Sums:
    """Each is worked out once, so a long chain of additions costs no more than its length."""

    def __init__(self) -> None:
        self._known: dict[int, dict[Value, Offset]] = {}

    def of(self, total: Value, bits: int) -> Offset:
        """It has the same low `bits`."""
        known, wrap = self._known.setdefault(bits, {}), integer_type(bits, True).wrap
        parts: dict[Value, list[tuple[Value, int]]] = {}

        def missing(value: Value) -> list[Value]:
            is_by_launch = value.op in ("mul", "shl") and any(each.modulus for each in value.args)
            parts[value] = [] if is_by_launch else summands(value, bits)
            return [part for part, _ in parts[value] if part not in known]

        for value in () if total in known else postorder([total], missing):
            constant, terms = 0, dict[Value, int]()
            for part, factor in parts[value]:
                constant += factor * known[part].constant
                for term, own in known[part].terms:
                    terms[term] = terms.get(term, 0) + factor * own
            kept = tuple((term, wrap(factor)) for term, factor in terms.items() if wrap(factor))
            if value.number is not None and not value.modulus:
                known[value] = Offset(wrap(int(value.number)))
            elif parts[value] and len(kept) <= _MOST_TERMS:
                known[value] = Offset(wrap(constant), kept)
            else:
                known[value] = Offset(0, ((value, 1),))
        return known[total]
