"""Loads, stores and atomics of the memref, affine and vector dialects."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import partial
from math import prod

import numpy as np
from xdsl.ir import SSAValue

from vyreir.dialect.types import I1, integer_type
from vyreir.formats.mlir.dialects.arith import combine
from vyreir.formats.mlir.dialects.control import counted_loop, repeat
from vyreir.formats.mlir.importer.affine_maps import affine_map
from vyreir.formats.mlir.importer.scalars import Index, Scalar, as_index, as_plain
from vyreir.formats.mlir.importer.scope import (
    Handler,
    Scope,
    Value,
    Vector,
    as_scalar,
    as_vector,
    leaves,
    required,
    result_type,
    segments,
    vector_of,
)
from vyreir.formats.mlir.importer.views import View, as_view
from vyreir.formats.mlir.parsing import generic, text
from vyreir.formats.mlir.parsing.generic import Op

# Generic form numbers these, as MLIR has since release 22.
_ATOMIC_NAMES = (
    *("addf", "addi", "andi", "assign", "maximumf", "maxnumf", "maxs", "maxu"),
    *("minimumf", "minnumf", "mins", "minu", "mulf", "muli", "ori", "xori"),
)
_ATOMIC_KINDS = {
    **{name: name[:3] for name in ("addf", "addi", "andi", "xori", "maxnumf", "minnumf")},
    **{name: name[:3] for name in ("maxs", "maxu", "mins", "minu")},
    "ori": "or",
    "assign": "exchange",
}

Place = tuple[int, ...]


class _Window:
    """The elements of a memref that a vector covers, and the condition for touching each."""

    def __init__(
        self, scope: Scope, op: Op, view: View, indices: Sequence[object], shape: Sequence[int]
    ) -> None:
        self.scope, self.view, self.shape = scope, view, tuple(shape)
        self.indices = [as_index(index) for index in indices]
        self.promised = text.integer(op.attributes.get("alignment", "0"))
        rank = len(view.dimensions)
        if view.element.shape is not None or (len(shape) > rank and prod(shape) > 1):
            raise ValueError("the vector does not match the memref")
        self.along: list[int | None] = [
            n if n >= 0 else None for n in range(rank - len(shape), rank)
        ]
        """The memref's dimension for each of the vector's."""
        self.checked = [False] * len(shape)
        self.mask: Vector | None = None

    def _locate(self, place: Place) -> list[Index]:
        scalars, indices = self.scope.scalars, list(self.indices)
        for step, dimension in zip(place, self.along, strict=True):
            if dimension is not None:
                indices[dimension] = scalars.on_indices(
                    "add", indices[dimension], scalars.index(step)
                )
        return indices

    def _allowed(self, place: Place) -> SSAValue:
        scalars = self.scope.scalars
        allowed = scalars.const(1, I1) if self.mask is None else as_plain(self.mask[place])
        indices = self._locate(place) if any(self.checked) else []
        for checked, dimension in zip(self.checked, self.along, strict=True):
            if checked and dimension is not None:
                size = self.view.dimensions[dimension].size
                allowed = scalars.both(
                    allowed, scalars.compare("lt", indices[dimension], size, True)
                )
        return allowed

    def _runs(self) -> list[tuple[list[Place], SSAValue, int]]:
        """Adjacent elements that share a condition, with the bytes that they are aligned to."""
        scalars, view, runs = self.scope.scalars, self.view, []
        last = self.along[-1] if self.along else None
        adjacent = (
            last is not None
            and view.stride(scalars, view.dimensions[last]).known == view.scalar_span
        )
        width = self.shape[-1] if adjacent else 1
        places = list(np.ndindex(self.shape))
        for start in range(0, len(places), width):
            row, promised = places[start : start + width], 0 if start else self.promised
            conditions = [self._allowed(place) for place in row]
            if all(each is conditions[0] for each in conditions):
                runs.append((row, conditions[0], promised))
            else:
                runs += [([place], each, 0) for place, each in zip(row, conditions, strict=True)]
        return runs

    def _address(self, place: Place) -> Index:
        return self.view.address(self.scope.scalars, self._locate(place))

    def load(self, otherwise: Vector | None = None) -> Vector:
        def read(row: list[Place], promised: int) -> list[Scalar]:
            return self.view.load(self.scope.scalars, self._address(row[0]), len(row), promised)

        loaded: list[Value] = []
        for row, allowed, promised in self._runs():
            fallback = [] if otherwise is None else [otherwise[place] for place in row]
            loaded += self.scope.guarded(allowed, partial(read, row, promised), fallback)
        return vector_of(leaves(loaded), self.shape)

    def store(self, vector: Vector) -> None:
        def write(row: list[Place], promised: int) -> list[Value]:
            values = [vector[place] for place in row]
            self.view.store(self.scope.scalars, self._address(row[0]), values, promised)
            return []

        for row, allowed, promised in self._runs():
            self.scope.guarded(allowed, partial(write, row, promised))


def _place(scope: Scope, op: Op, args: list[Value]) -> tuple[View, list[Index]]:
    """The memref that `args` start with, and the indices that follow it."""
    view = as_view(args[0])
    if op.name.startswith("affine"):
        return view, affine_map(required(op, "map")).on(scope.scalars, args[1:])
    return view, [as_index(arg) for arg in args[1:]]


def _read_element(scope: Scope, view: View, indices: Sequence[Index]) -> Value:
    shape = view.element.shape
    loaded = view.load(scope.scalars, view.address(scope.scalars, indices), prod(shape or ()))
    return loaded[0] if shape is None else vector_of(loaded, shape)


def _load(scope: Scope, op: Op, args: list[Value]) -> Value:
    (view, indices), shape = _place(scope, op, args), result_type(op).shape
    if shape is None or shape == view.element.shape:
        return _read_element(scope, view, indices)
    return _Window(scope, op, view, indices, shape).load()


def _store(scope: Scope, op: Op, args: list[Value]) -> None:
    value, (view, indices) = args[0], _place(scope, op, args[1:])
    if isinstance(value, np.ndarray) and value.shape != view.element.shape:
        _Window(scope, op, view, indices, value.shape).store(value)
    else:
        view.store(scope.scalars, view.address(scope.scalars, indices), leaves([value]))


def _masked(scope: Scope, op: Op, args: list[Value]) -> Value | None:
    *place, mask, data = args
    window = _Window(scope, op, *_place(scope, op, place), as_vector(data).shape)
    window.mask = as_vector(mask)
    if op.results:
        return window.load(as_vector(data))
    window.store(as_vector(data))
    return None


def _transfer(scope: Scope, op: Op, args: list[Value]) -> Value | None:
    if op.results:
        (source,), indices, (padding,), mask = segments(op, args)
        shape = result_type(op).shape or ()
        data = vector_of([as_scalar(padding)] * prod(shape), shape)
    else:
        (vector,), (source,), indices, mask = segments(op, args)
        data = as_vector(vector)
    window = _Window(scope, op, as_view(source), indices, ())
    along = affine_map(required(op, "permutation_map")).positions()
    window.shape, window.along = data.shape, along[: data.ndim]
    promises = text.items(op.attributes.get("in_bounds", "[]")) or ["false"] * data.ndim
    window.checked = [promise != "true" for promise in promises]
    if mask:
        # A mask is in the memref's order, and lacks the dimensions that are broadcast.
        present = [n for n in window.along if n is not None]
        ordered = as_vector(mask[0]).transpose([sorted(present).index(n) for n in present])
        sizes = [1 if n is None else size for n, size in zip(window.along, data.shape, strict=True)]
        window.mask = np.broadcast_to(ordered.reshape(sizes), data.shape)
    if op.results:
        return window.load(data)
    window.store(data)
    return None


def _indexed(scope: Scope, op: Op, args: list[Value]) -> Value | None:
    """A gather or a scatter: each offset counts elements from one place."""
    scalars, (view, indices) = scope.scalars, _place(scope, op, args[:-3])
    offsets, mask, data = map(as_vector, args[-3:])
    base = view.address(scalars, indices)

    def touch(place: Place) -> list[Scalar]:
        offset = offsets[place]
        count = offset if isinstance(offset, Index) else scalars.to_index(offset, True)
        distance = scalars.on_indices("mul", count, scalars.index(view.element_span))
        address = scalars.on_indices("add", base, distance)
        if op.results:
            return view.load(scalars, address, 1)
        view.store(scalars, address, [data[place]])
        return []

    found: list[Value] = []
    for place in np.ndindex(data.shape):
        fallback = [data[place]] if op.results else []
        found += scope.guarded(as_plain(mask[place]), partial(touch, place), fallback)
    return vector_of(leaves(found), data.shape) if op.results else None


def _copy(scope: Scope, op: Op, args: list[Value]) -> None:
    scalars, (source, target) = scope.scalars, map(as_view, args)

    def nest(outer: list[Index], counter: Sequence[Value] = ()) -> list[Value]:
        indices = [*outer, *map(as_index, counter)]
        if len(indices) == len(source.dimensions):
            values = leaves([_read_element(scope, source, indices)])
            target.store(scalars, target.address(scalars, indices), values)
            return []
        bounds = scalars.index(0), source.dimensions[len(indices)].size, scalars.index(1)
        return counted_loop(scope, bounds, [], partial(nest, indices))

    nest([])


def _atomic_name(scope: Scope, op: Op) -> str:
    """The user's own word is preferred, since releases of MLIR number the kinds differently."""
    original, (_, line, column) = scope.around.original, op.where
    written = (original.line(line) or "")[column - 1 : column + 40] if original else ""
    spelled = required(op, "kind")
    if found := re.match(r'memref\.atomic_rmw\s+"?(\w+)', written):
        name: str | None = found[1]
    elif spelled[:1].isdigit():
        name = dict(enumerate(_ATOMIC_NAMES)).get(text.integer(spelled))
    else:
        name = text.keyword(spelled)
    if name is None or name not in _ATOMIC_NAMES:
        raise ValueError(f"unknown kind {spelled}")
    return name


def _atomic(scope: Scope, op: Op, args: list[Value]) -> Value:
    scalars, name, value = scope.scalars, _atomic_name(scope, op), as_plain(args[0])
    view, indices = _place(scope, op, args[1:])
    index = view.address(scalars, indices).low
    if name != "assign" and name.endswith("f") != view.scalar.is_float:
        raise ValueError(f"the kind '{name}' does not apply to {view.scalar}")
    if name not in _ATOMIC_KINDS:
        return _until_unchanged(scope, view, index, lambda old: combine(scalars, name, old, value))
    value = scalars.retyped(value, view.scalar)
    if name in ("maxs", "maxu", "mins", "minu"):
        value = scalars.read_as(value, name.endswith("s"))
    return scope.builder.atomic(_ATOMIC_KINDS[name], value, view.buffer, index)


def _until_unchanged(
    scope: Scope, view: View, index: SSAValue, update: Callable[[SSAValue], Value]
) -> Value:
    """A compare-and-swap loop. Its first guess is zero, since a plain load would be a race."""
    builder, scalars, word = scope.builder, scope.scalars, integer_type(max(view.scalar.bits, 8))

    def attempt(state: list[Value]) -> list[Value]:
        guess = as_plain(state[0])
        new = builder.bitcast(as_plain(update(builder.bitcast(guess, view.scalar))), word)
        seen = builder.atomic_cas(guess, new, view.buffer, index)
        return [builder.cmp("ne", seen, guess), seen]

    (old,) = repeat(scope, [scalars.const(0, word)], attempt)
    return builder.bitcast(as_plain(old), view.scalar)


def _generic_atomic(scope: Scope, op: Op, args: list[Value]) -> Value:
    scalars, (view, indices) = scope.scalars, _place(scope, op, args)
    index, region = view.address(scalars, indices).low, op.regions[0]
    if (swap := _as_compare_and_swap(op)) is not None and view.scalar.is_integer:
        expected, new = (scalars.retyped(as_scalar(scope.use(v)), view.scalar) for v in swap)
        return scope.builder.atomic_cas(expected, new, view.buffer, index)
    return _until_unchanged(scope, view, index, lambda old: scope.region(region, [old])[0])


def _as_compare_and_swap(op: Op) -> tuple[generic.Value, generic.Value] | None:
    """The two values of a body that is `current == expected ? new : current`."""
    block = op.regions[0][0]
    if [each.name for each in block.ops] != ["arith.cmpi", "arith.select", "memref.atomic_yield"]:
        return None
    (test, select, end), current = block.ops, block.args[0].name
    (compared, expected), (condition, new, otherwise) = test.operands, select.operands
    wired = (condition.name, end.operands[0].name) == (test.results[0].name, select.results[0].name)
    on_current = compared.name == otherwise.name == current
    outside = not {expected.name, new.name} & {current, condition.name}
    tests_equality = required(test, "predicate").startswith("0")
    return (expected, new) if wired and on_current and outside and tests_equality else None


HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(("memref.load", "affine.load", "vector.load", "affine.vector_load"), _load),
    **dict.fromkeys(
        ("memref.store", "affine.store", "vector.store", "affine.vector_store"), _store
    ),
    **dict.fromkeys(("vector.maskedload", "vector.maskedstore"), _masked),
    **dict.fromkeys(("vector.transfer_read", "vector.transfer_write"), _transfer),
    **dict.fromkeys(("vector.gather", "vector.scatter"), _indexed),
    "memref.copy": _copy,
    "memref.atomic_rmw": _atomic,
    "memref.generic_atomic_rmw": _generic_atomic,
}
