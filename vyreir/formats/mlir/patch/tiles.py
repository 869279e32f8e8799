"""
Follows a shared binding from its declaration to every op that is given it.

An *array* is a memref whose rows lie end to end from a known byte: the declaration, a `memref.view`
of it, or either of these in another shape. Any other view is a *window* on an array.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import NamedTuple

from vyreir.diagnostics import Location
from vyreir.dialect.ops import BindingOp
from vyreir.formats.mlir.dialects.memref import kept_by
from vyreir.formats.mlir.importer.affine_maps import affine_map, strided_layout
from vyreir.formats.mlir.importer.trail import Step
from vyreir.formats.mlir.importer.views import View
from vyreir.formats.mlir.parsing import text
from vyreir.formats.mlir.parsing.generic import Op
from vyreir.formats.mlir.patch.checks import Kernel
from vyreir.formats.mlir.patch.outline import Outline
from vyreir.formats.mlir.patch.spelling import Replacement, Spelling
from vyreir.formats.patching import Obstacle

_DECLARING = ("memref.alloc", "memref.alloca", "memref.get_global", "gpu.dynamic_shared_memory")
CASTS = ("memref.cast", "memref.memory_space_cast", "memref.assume_alignment")
BY_ADDRESS = (
    *("nvgpu.ldmatrix", "nvgpu.device_async_copy"),
    *("gpu.subgroup_mma_load_matrix", "gpu.subgroup_mma_store_matrix"),
)
"""Their subscripts give an address, and what they touch from there ignores the memref's strides."""
ACCESSES = (
    *("memref.load", "memref.store", "memref.atomic_rmw", "memref.generic_atomic_rmw"),
    *("affine.load", "affine.store", "affine.vector_load", "affine.vector_store"),
    *("vector.load", "vector.store", "vector.maskedload", "vector.maskedstore"),
    *("vector.transfer_read", "vector.transfer_write"),
    *BY_ADDRESS,
)
_OTHERS = ("memref.copy", "memref.dealloc", "memref.dim", "memref.rank", "func.call")


def row_major(shape: Sequence[int]) -> list[int]:
    return [prod(shape[axis + 1 :]) for axis in range(len(shape))]


@dataclass(frozen=True)
class Array:
    start: int
    """In bytes."""
    shape: tuple[int, ...]
    element_bytes: int


class Sum(NamedTuple):
    constant: int = 0
    terms: tuple[tuple[str, int | None], ...] = ()
    """The user's values, each with its factor if that is a constant."""

    def plus(self, count: int | str, step: int | None) -> Sum:
        if count == 0 or (isinstance(count, int) and step is not None):
            return self._replace(constant=self.constant + int(count) * (step or 0))
        return self._replace(terms=(*self.terms, (str(count), step)))


class Dimension(NamedTuple):
    axis: int
    step: int | None = 1
    """Along that axis of the array, if it is a constant."""


class Base(NamedTuple):
    """The value, of a whole array, that a window was first cut from."""

    name: str
    type: str
    spelled: str
    """The type, or its alias."""
    function: Location


@dataclass(frozen=True)
class Window:
    array: Array
    origin: tuple[Sum, ...]
    dimensions: tuple[Dimension, ...]
    base: Base | None = None
    """None for the whole array."""
    runs_on: bool = False
    """A subscript may pass from one row of the array into the next."""

    @classmethod
    def whole(cls, array: Array) -> Window:
        rank = len(array.shape)
        return cls(array, (Sum(),) * rank, tuple(map(Dimension, range(rank))))

    def moved(self, indices: Sequence[int | str]) -> Window:
        origin = list(self.origin)
        for index, (axis, step) in zip(indices, self.dimensions, strict=True):
            origin[axis] = origin[axis].plus(index, step)
        return replace(self, origin=tuple(origin))


class Use(NamedTuple):
    step: Step
    position: int
    """Among the op's operands."""
    window: Window
    result: Window | None


class Tile:
    """What cannot be followed is an Obstacle, raised by `uses`."""

    def __init__(
        self, binding: BindingOp, kernel: Kernel, spelling: Spelling, outline: Outline
    ) -> None:
        self.binding, self.function, self.facts = binding, kernel.function, kernel.facts
        self._trail = trail = kernel.trail
        self._spelling, self._outline = spelling, outline
        self._steps = [s for s in trail.steps if any(map(self._is_own, (*s.operands, *s.results)))]
        self.declaring = [each.op for each in self._steps if each.op.name in _DECLARING]
        self._argument = next((n for n, a in enumerate(trail.arguments) if self._is_own(a)), None)

    def _is_own(self, value: object) -> bool:
        return isinstance(value, View) and value.binding is self.binding

    def symbol(self, op: Op) -> Op:
        """What a call or a `memref.get_global` names."""
        key = "callee" if op.name == "func.call" else "name"
        return self.function.symbols[text.string(op.attributes[key])]

    def text_keys(self) -> Iterator[Hashable]:
        """Tiles that have one in common must have one layout."""
        for op, operands, *_ in self._steps:
            is_named = op.name in ("func.call", "memref.get_global")
            position = self.symbol(op).position if is_named else op.position
            own = [n for n, each in enumerate(operands) if self._is_own(each)]
            yield from ((position, n) for n in own or [-1])

    @cached_property
    def declared_type(self) -> Replacement | None:
        """Of an attribution."""
        if self._argument is None:
            return None
        function, spelling = self.function.op, self._spelling
        own = function.parameter_count
        if self._argument < own:
            raise Obstacle("it is an argument, whose layout its caller knows too", function.where)
        first = own if spelling.is_written_as(function, "gpu.launch") else 0
        earlier = function.regions[0][0].args[first : self._argument]
        return spelling.declared_type(function, sum(text.is_memref(a.type) for a in earlier))

    @cached_property
    def root(self) -> Array:
        if self.declared_type is not None:
            declared = self.function.op.regions[0][0].args[self._argument or 0].type
        elif self.declaring:
            declared = self.declaring[0].results[0].type
        else:
            raise Obstacle("the file does not declare it")
        type, buffer = text.memref_type(declared), self.binding.buffer
        if strided_layout(type)[1] is not None:
            raise Obstacle("its type has a layout already")
        shape = tuple(size or 0 for size in buffer.shape[: len(type.shape)])
        if len(shape) != len(type.shape) or None in buffer.shape:
            raise Obstacle("its size is set at launch")
        return Array(0, shape, (buffer.bytes or 0) // max(prod(shape), 1))

    @cached_property
    def uses(self) -> list[Use]:
        whole, uses = Window.whole(self.root), list[Use]()
        self._require_all_seen()
        # A call gives its callee the same views, so they lead through calls too.
        windows = {id(each): whole for each in self._trail.arguments if self._is_own(each)}
        for step in self._steps:
            if step.op.name in _DECLARING:
                windows[id(step.results[0])] = whole
            for position, operand in enumerate(step.operands):
                if self._is_own(operand):
                    if (window := windows.get(id(operand))) is None:
                        raise _unknown(step.op)
                    if result := self._result(step.op, window):
                        windows.update({id(each): result for each in step.results})
                    uses.append(Use(step, position, window, result))
        return uses

    def _require_all_seen(self) -> None:
        """The importer passes over dead code, and hands values to terminators and blocks itself."""
        steps = self._trail.steps
        callees = (self.symbol(each.op) for each in steps if each.op.name == "func.call")
        seen = {each.op.position for each in steps}
        types = {v.type for s in self._steps for v in s.op.results if text.is_memref(v.type)}
        if self._argument is not None:
            types.add(self.function.op.regions[0][0].args[self._argument].type)
        for function in {each.position: each for each in (self.function.op, *callees)}.values():
            self._outline.add(function)
            for op in function.walk():
                if op.position not in seen and any(each.type in types for each in op.operands):
                    raise _unknown(op)
        for step in self._steps:
            if step.op.name == "memref.get_global" and self.symbol(step.op).name != "memref.global":
                raise _unknown(step.op)

    def subscript(self, op: Op, position: int) -> int | str:
        constant = self._outline.constant(op, position)
        return self._spelling.operand(op, position).text if constant is None else constant

    def _mixed(self, op: Op) -> Iterator[list[int | str]]:
        """The offsets, the sizes and the strides."""
        operands = iter(range(1, len(op.operands)))
        for key in ("static_offsets", "static_sizes", "static_strides"):
            numbers = text.integers(op.attributes[key])
            yield [self.subscript(op, next(operands)) if n == text.DYNAMIC else n for n in numbers]

    def _result(self, op: Op, source: Window) -> Window | None:
        if op.name in ACCESSES or op.name in _OTHERS:
            return None
        if op.name in CASTS:
            return source
        if not (op.results and text.is_memref(op.results[0].type)):
            raise _unknown(op)
        type = text.memref_type(op.results[0].type)
        if array := self._array(op, source, type):
            return Window.whole(array)
        window = self._window(op, source, type)
        if source.base:
            return window
        spelling, function = self._spelling, self._outline.place(op).function.position
        name, (start, end, meant) = spelling.operand(op, 0).text, spelling.type(op, 0)
        spelled = spelling.text[start:end] if spelling.text[start] == "!" else meant
        return replace(window, base=Base(name, meant, spelled, function))

    def _array(self, op: Op, source: Window, type: text.MemRef) -> Array | None:
        array, shape = source.array, tuple(size or 0 for size in type.shape)
        if op.name == "memref.view":
            start = self.subscript(op, 1)
            if source.base or array != self.root or isinstance(start, str) or not all(shape):
                raise Obstacle("the place or the size of this view is no constant", op.where)
            return Array(start, shape, type.element.scalar.bytes * prod(type.element.shape or ()))
        if op.name == "memref.reinterpret_cast":
            is_reshape = [*self._mixed(op)] == [[0], list(shape), row_major(shape)]
            is_reshape &= len(op.operands) == 1
        else:
            flat = {"memref.expand_shape": array.shape, "memref.collapse_shape": shape}
            is_reshape = len(flat.get(op.name, ())) == 1
        is_all = source.base is None and prod(shape) == prod(array.shape)
        return replace(array, shape=shape) if is_reshape and is_all else None

    def _window(self, op: Op, source: Window, type: text.MemRef) -> Window:
        old, new = source.dimensions, list[Dimension]()
        groups = [*map(text.integers, text.items(op.attributes.get("reassociation", "[]")))]
        if op.name == "memref.subview":
            offsets, _, strides = self._mixed(op)
            new = [_times(old[n], strides[n]) for n in kept_by(op)]
            source = source.moved(offsets)
        elif op.name == "memref.transpose":
            new = [old[n or 0] for n in affine_map(op.attributes["permutation"]).positions()]
        elif op.name == "memref.expand_shape" and old:
            for dimension, group in zip(old, groups, strict=True):
                sizes = [type.shape[n] or 0 for n in group]
                new += (_times(dimension, stride or "?") for stride in row_major(sizes))
        elif op.name == "memref.collapse_shape":
            shape = text.memref_type(op.operands[0].type).shape
            members = [[n for n in group if shape[n] != 1] or group[:1] for group in groups]
            new = [old[group[-1]] for group in members]
            crosses = any(old[n].axis != old[g[-1]].axis for g in members for n in g)
            source = replace(source, runs_on=source.runs_on or crosses)
        elif op.name == "memref.reinterpret_cast" and source.base is None and old:
            (offset,), _, strides = self._mixed(op)
            new = [_times(old[-1], stride) for stride in strides]
            source = replace(source.moved([*[0] * (len(old) - 1), offset]), runs_on=True)
        else:
            raise _unknown(op)
        return replace(source, dimensions=tuple(new))


def _times(dimension: Dimension, factor: int | str) -> Dimension:
    axis, step = dimension
    return Dimension(axis, None if step is None or isinstance(factor, str) else step * factor)


def _unknown(op: Op) -> Obstacle:
    return Obstacle(f"it is given to '{op.name}', which cannot be told of a layout", op.where)
