"""
`nvcuda::wmma`. A fragment is a struct like any other, whose `x[]` are a lane's registers.

A product whose C and D are a half and a float is made in floats.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from vyreir.dialect.builder import Builder
from vyreir.dialect.fragments import ELEMENTS, REGISTER_BYTES, Fragment
from vyreir.dialect.keywords import Major, Role
from vyreir.dialect.types import F16, F32, I1, ValueType, vector_type
from vyreir.formats.cuda.importer.context import Context
from vyreir.formats.cuda.importer.cursors import Node, Refusal
from vyreir.formats.drafting.draft import Value
from vyreir.formats.drafting.made import made
from vyreir.formats.drafting.pointers import Place, Pointer
from vyreir.formats.drafting.tensor import move_fragment, uncounted

_ROLES = {"matrix_a": Role.A, "matrix_b": Role.B, "accumulator": Role.ACCUMULATOR}
_MAJORS = {"row_major": Major.ROW, "col_major": Major.COLUMN}


class _Held(NamedTuple):
    """A `wmma::fragment` of the program's."""

    place: Place
    fragment: Fragment
    major: Major | None
    scalar: ValueType

    @property
    def is_counted(self) -> bool:
        known = ELEMENTS.get(self.fragment.element)
        return known is not None and self.fragment.shape in known.wmma_shapes

    @property
    def register(self) -> ValueType:
        return vector_type(self.scalar, max(REGISTER_BYTES // self.scalar.bytes, 1))

    @property
    def types(self) -> list[ValueType]:
        count = self.fragment.registers if self.is_counted else len(self.place.type.leaves)
        return [self.register] * count

    def elements(self, context: Context) -> list[Value]:
        loaded = context.memory.load(self.place)
        assert isinstance(loaded, list)
        zero = context.draft.const(0, self.scalar)
        own = loaded[: len(self.types) * self.register.width]
        return [each if isinstance(each, Value) else zero for each in own]

    def read(self, context: Context) -> list[Value]:
        return _packed(context, self.elements(context))

    def write(self, context: Context, registers: list[Value]) -> None:
        parts = _unpacked(context, registers)
        context.memory.store(self.place, [*parts] * (len(self.place.type.leaves) // len(parts)))


def _packed(context: Context, parts: list[Value]) -> list[Value]:
    width = max(REGISTER_BYTES // parts[0].type.bytes, 1)
    return [context.draft.pack(parts[at : at + width]) for at in range(0, len(parts), width)]


def _unpacked(context: Context, registers: list[Value]) -> list[Value]:
    return [context.draft.extract(each, i) for each in registers for i in range(each.type.width)]


def _held(context: Context, argument: Node) -> _Held:
    place = context.materialise(context.lower(argument), argument)
    place = place._replace(type=context.types.of(argument))
    use, *_, element, layout = (str(each).split("::")[-1] for each in place.type.template_arguments)
    scalar = place.type.leaves[0].scalar
    assert scalar is not None
    m, n, k = re.findall(r", (\d+)", str(place.type))
    element = element if element in ("tf32", "u4", "s4", "b1") else scalar.name
    held = _Held(
        place, Fragment(_ROLES[use], f"m{m}n{n}k{k}", element), _MAJORS.get(layout), scalar
    )
    if not held.is_counted and (m, n) != ("8", "8"):
        raise Refusal(f"wmma has no fragment of {element} in the shape {m}x{n}x{k}")
    return held


def _fill(context: Context, call: Node) -> None:
    held, value = _held(context, call.parameters[0]), context.number(call.parameters[1])
    if held.fragment.element in ("u4", "s4", "b1"):
        # Its low bits go to each of the elements in a word.
        draft, mask = context.draft, 1 if held.fragment.element == "b1" else 15
        low = draft.apply("and", value, draft.const(mask, value.type))
        value = draft.apply("mul", low, draft.const(value.type.wrap(0xFFFFFFFF // mask), low.type))
    held.write(context, [value])


def _move(context: Context, call: Node, is_load: bool) -> None:
    first, second, ldm, *layout = call.parameters
    held = _held(context, first if is_load else second)
    pointer, stride = context.pointer(second if is_load else first), context.number(ldm)
    move = partial(_move_in_order, context, call.name, held, pointer.located(None), stride, is_load)
    if held.major:
        move(held.major)
    elif not layout:
        raise Refusal("the layout of this fragment is neither row_major nor col_major")
    else:
        by_columns = context.as_number(context.value(layout[0]), I1)
        context.flow.branch(by_columns, lambda: move(Major.COLUMN), lambda: move(Major.ROW))


def _move_in_order(
    context: Context,
    name: str,
    held: _Held,
    pointer: Pointer,
    stride: Value,
    is_load: bool,
    major: Major,
) -> None:
    draft, fragment = context.draft, held.fragment
    stored, types = ([], held.types) if is_load else (held.read(context), [])
    if held.is_counted:
        moved = fragment, major, pointer, stride, stored, types
        loaded = move_fragment(context.memory, name, *moved)
    else:
        what = f"{name} of {fragment.element} {fragment.shape}"
        loaded = uncounted(draft, what, [pointer, stride, *stored], types)
    if is_load:
        held.write(context, loaded)


def _product(context: Context, call: Node) -> None:
    draft = context.draft
    d, a, b, c = (_held(context, each) for each in call.parameters[:4])
    options = [context.number(each) for each in call.parameters[4:]]
    factors, addends = (a.read(context), b.read(context)), c.elements(context)
    if not a.is_counted:
        what = f"{call.name} of {a.fragment.element} {a.fragment.shape}"
        d.write(context, uncounted(draft, what, [*factors[0], *factors[1], *addends], d.types))
        return
    # A sum of halves that starts or ends as floats is made in floats.
    scalar = F32 if {c.scalar, d.scalar} == {F16, F32} else c.scalar
    elements = a.fragment.element, b.fragment.element, scalar.name
    if scalar.name not in ELEMENTS[elements[0]].accumulators or scalar.kind != d.scalar.kind:
        raise Refusal(f"wmma does not add products of {elements[0]} to {c.scalar} for {d.scalar}")
    addends = _packed(context, [draft.cast(each, scalar) for each in addends])

    def multiply(saturates: bool) -> None:
        if saturates and scalar.is_float:
            raise Refusal("a product of floats that saturates is not supported")
        arguments, types = (a.fragment.shape, elements, *factors, addends), [addends[0].type]
        sums = made(
            draft, Builder.mma, *arguments, results=types * len(addends), saturates=saturates
        )
        d.write(context, [draft.cast(each, d.scalar) for each in _unpacked(context, sums)])

    saturates = options[0] if options else draft.truth(False)
    context.flow.branch(saturates, lambda: multiply(True), lambda: multiply(False))


FUNCTIONS: dict[str, Callable[[Context, Node], None]] = {
    "fill": _fill,
    "load": partial(_move, is_load=True),
    "store": partial(_move, is_load=False),
    "product": _product,
}
