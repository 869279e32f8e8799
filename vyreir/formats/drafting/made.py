"""Drafts any op by the `Builder` method that makes it: those with several results or buffers."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import SSAValue

from vyreir.dialect.builder import Builder
from vyreir.dialect.types import ValueType
from vyreir.formats.drafting.draft import Draft, Value
from vyreir.formats.drafting.pointers import Buffer

Method = Callable[..., Sequence[SSAValue] | None]


class Element(NamedTuple):
    """It stands for two arguments of a method: the binding and the subscripts."""

    buffer: Buffer
    indices: list[Value]


class Made(NamedTuple):
    """The detail of a `made` op, whose results are its `part`s."""

    method: Method
    arguments: Sequence[Any]
    """Values, buffers and elements, lists of them, and anything that is passed on as it is."""
    keywords: dict[str, Any]
    is_effect: bool

    def leaves(self) -> Iterator[Any]:
        for each in self.arguments:
            yield from each if isinstance(each, list) else [each]

    @property
    def elements(self) -> list[Element]:
        """A whole buffer has no subscripts."""
        found = (each for each in self.leaves() if isinstance(each, (Buffer, Element)))
        return [Element(each, []) if isinstance(each, Buffer) else each for each in found]


def made(
    draft: Draft,
    method: Method,
    *arguments: Any,
    results: Sequence[ValueType] = (),
    is_effect: bool = False,
    **keywords: Any,
) -> list[Value]:
    """An op with results is dropped if none is used, unless `is_effect`."""
    detail = Made(method, arguments, keywords, is_effect or not results)
    values = [each for each in detail.leaves() if isinstance(each, Value)]
    indices = [index for element in detail.elements for index in element.indices]
    op = draft.effect("made", [*indices, *values], detail)
    return [draft.effect("part", [op], position, type) for position, type in enumerate(results)]


def opaque(
    draft: Draft,
    name: str,
    buffers: list[Buffer],
    args: Sequence[Value],
    results: Sequence[ValueType],
    has_effects: bool,
) -> list[Value]:
    """The list of the buffers that it takes may still grow."""
    parts = name, buffers, list(args), tuple(results), has_effects
    return made(draft, _build_opaque, *parts, results=results, is_effect=has_effects)


def _build_opaque(
    builder: Builder,
    name: str,
    bindings: list[SSAValue],
    args: list[SSAValue],
    results: Sequence[ValueType],
    has_effects: bool,
) -> Sequence[SSAValue]:
    op = builder.opaque(name, [*bindings, *args], results)
    op.has_effects = UnitAttr() if has_effects else None
    return op.results


def is_opaque(op: Value) -> bool:
    return op.op == "made" and op.detail.method is _build_opaque
