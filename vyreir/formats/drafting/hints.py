"""
The instances and launches of one kernel mostly keep the same local objects in memory, and carry the
same variables round their loops. Learning which takes several drafts, so each starts with what the
last one needed. Those are only hints: a draft that does not bear them out is thrown away.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from vyreir.dialect.types import I1, UI8, ValueType
from vyreir.formats.drafting.pointers import Leaf, Offset


@dataclass
class Need:
    """What the accesses to a local object in memory have shown."""

    leaves: Mapping[int, Leaf]
    declared: ValueType
    element: ValueType
    is_in_memory: bool = False
    """Cells could not have served some access."""

    def note(self, offset: Offset, type: ValueType) -> None:
        leaf = None if offset.terms else self.leaves.get(offset.constant)
        self.is_in_memory |= leaf is None or leaf.bytes != type.scalar.bytes
        self.element = element_for(type, self.element)


class Hints(NamedTuple):
    """Objects and loops go by their places in the text, which are the same in all instances."""

    needs: Mapping[Hashable, Need]
    carried: Mapping[Hashable, Sequence[tuple[Hashable, int]]]


NO_HINTS = Hints({}, {})


def element_for(type: ValueType, element: ValueType) -> ValueType:
    """What a buffer of `element` must hold, to take an access of this type too."""
    if element is I1 and type is not I1:
        return UI8
    return type.scalar if type.bytes < element.bytes else element
