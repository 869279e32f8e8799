"""
The ops that stage a tile. A plan counts them in a copy of the kernel; the pass keeps them.

An `in_bounds` kernel's loads have no guards, so in CUDA they can follow a pointer below where it
points, or past 2^32 scalars. Unless its range rules that out, a read of a tile of a `?` buffer is
wrapped in `vyre.intrinsic "staged"`, with the index and the buffer's length. Written CUDA and MLIR
compare the two, and read what lies outside from the buffer. The modelled cost omits that test.
"""

from __future__ import annotations

from functools import cache
from itertools import count
from math import prod

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint

from vyreir.analysis.polynomials import Form, Forms, Id, Widened, base_and_offset
from vyreir.dialect import ops
from vyreir.dialect.builder import Builder
from vyreir.dialect.folding import Constants, FoldingBuilder, Insert
from vyreir.dialect.identities import Term
from vyreir.dialect.navigation import set_name
from vyreir.dialect.signatures import FIRST_SHARED_SLOT
from vyreir.dialect.types import UI32, BufferType, ValueType, integer_type, type_of
from vyreir.transforms.shared_promote.shapes import Tile, Uniform

TILE_OF = "tile_of"
"""The attribute of a tile's binding that names the buffer it stages."""


def tile_length(tile: Tile, pad: int) -> int:
    *outer, row = tile.shape
    return prod(outer) * (row + pad)


class Stager:
    """
    Fills tiles at the very start of the kernel, where every thread is still present, and so the one
    barrier after them is reached by the whole workgroup.
    """

    def __init__(
        self,
        kernel: ops.KernelOp,
        forms: Forms,
        insert: Insert,
        stand_ins: dict[SSAValue, SSAValue],
    ) -> None:
        """`stand_ins` maps the values that `forms` names to their copies or replacements."""
        self._kernel, self._forms, self._insert, self.stand_ins = kernel, forms, insert, stand_ins
        declarations = _gather_declarations(kernel, insert)
        self._constants = Constants(kernel.block)
        self._last_binding = [op for op in declarations if isinstance(op, ops.BindingOp)][-1]
        self._names = {op.label.data for op in declarations}
        slots = {op.slot.value.data for op in declarations if isinstance(op, ops.BindingOp)}
        first = FIRST_SHARED_SLOT if max(slots) >= FIRST_SHARED_SLOT else 0
        self._slots = (slot for slot in count(first) if slot not in slots)
        self._barrier = ops.BarrierOp.create(location=kernel.location)
        insert(self._barrier, self._constants.end())
        self._start = FoldingBuilder(self._constants, insert, self._barrier)
        # Each value is made at the start only once.
        self._id = cache(lambda id: self._start.id(*id))
        self._at_start, self._uniform_atom = cache(self._remake), cache(self._remake_atom)

    def fill(self, tile: Tile, pad: int) -> tuple[SSAValue, list[Operation]]:
        """The tile's binding, with `pad` spare elements a row, and the accesses that fill it."""
        self._start.location = tile.loads[0].location
        target, size, threads = self._declare(tile, pad), prod(tile.shape), self._kernel.threads
        if size == threads:
            return target, self._copy_element(self._start, tile, pad, target, self._thread())
        body = Block(arg_types=[UI32.attr])
        set_name(body.args[0], "element")
        inner = FoldingBuilder(self._constants, self._insert, self._barrier)
        inner.location = self._start.location
        with inner.inside(body):
            accesses = self._copy_element(inner, tile, pad, target, body.args[0])
        self._start.for_(self._thread(), inner.const(size), inner.const(threads), body)
        return target, accesses

    def _copy_element(
        self, emit: FoldingBuilder, tile: Tile, pad: int, target: SSAValue, element: SSAValue
    ) -> list[Operation]:
        source, type = self._current(tile.binding.result), tile.binding.buffer.element
        hint = tile.loads[0].hint
        if tile.sides:
            index = self._source_index(emit, tile, _coordinates(emit, element, tile.shape))
            value, load = _guarded_load(emit, source, index, type, hint)
        else:
            value = load = emit.load(source, emit.at_offset(source, element), type, cache_hint=hint)
        row = [(emit.apply("div", element, emit.const(tile.shape[-1])), pad)] if pad else []
        assert isinstance(load.owner, Operation)
        place = emit.at_offset(target, emit.sum([(element, 1), *row], 0, UI32))
        return [load.owner, emit.store(value, target, place)]

    def _source_index(
        self, emit: FoldingBuilder, tile: Tile, coordinates: list[SSAValue | None]
    ) -> SSAValue:
        type, constant = tile.index_type, 0
        terms = [(self._evaluate(tile.origin, type), 1)] if tile.origin else []
        for ((monomial, factor, clamp, margin), _, bounds), coordinate in zip(
            tile.sides, coordinates, strict=True
        ):
            own = [] if coordinate is None else [(coordinate, 1)]
            if not monomial and not clamp:
                terms += [(value, factor) for value, _ in own]
                constant += bounds.low * factor
                continue
            if clamp:
                own += [(self._evaluate(clamp.origin, clamp.type), 1)] if clamp.origin else []
            place = emit.sum(own, bounds.low, clamp.type if clamp else type)
            if clamp:
                place = self._clamp(emit, clamp.function, {None: place})
            if stride := self._product(monomial, type):
                stride = self._start.sum([(stride, 1)], margin, type)
                place = emit.apply("mul", emit.cast(place, type), stride)
            terms.append((place, factor))
        return emit.sum(terms, constant, type)

    def _clamp(
        self, emit: FoldingBuilder, node: Term | Uniform | None, made: dict[object, SSAValue]
    ) -> SSAValue:
        if node not in made and isinstance(node, Uniform):
            made[node] = self._evaluate(*node)
        elif node not in made and isinstance(node, Term):
            operands = [self._clamp(emit, operand, made) for operand in node.args]
            made[node] = emit.make(node._replace(args=operands))
        return made[node]

    def read(self, tile: Tile, position: int, target: SSAValue, pad: int) -> SSAValue:
        """Load from the tile what its load number `position` loads, just before that."""
        load = self._current(tile.loads[position].results[0]).owner
        assert isinstance(load, ops.LoadOp)
        emit = FoldingBuilder(self._constants, self._insert, load)
        factors: dict[int, int] = {}
        constant, pitch = 0, 1
        for side in reversed(tile.sides):
            place = side.coordinates[position]
            constant += (place.constant - side.bounds.low) * pitch
            for atom, factor, _ in place.terms:
                factors[atom] = factors.get(atom, 0) + factor * pitch
            pitch *= side.bounds.size + (pad if side is tile.sides[-1] else 0)
        terms = [(self._atom(atom), n) for atom, n in reversed(factors.items()) if n]
        index = emit.sum(terms, constant, UI32) if tile.sides else load.indices
        return emit.load(target, index, load.value_type)

    def _declare(self, tile: Tile, pad: int) -> SSAValue:
        source = tile.binding.label.data
        name = next(n for k in count() if (n := f"{source}_tile{k or ''}") not in self._names)
        self._names.add(name)
        builder = Builder(
            lambda op: self._insert(op, InsertPoint.after(self._last_binding)),
            tile.binding.location,
        )
        buffer = tile.binding.buffer
        if tile.sides:
            buffer = BufferType(buffer.element, tile_length(tile, pad))
        target = builder.binding(
            name, next(self._slots), "shared", "read_write", buffer, {TILE_OF: StringAttr(source)}
        )
        assert isinstance(target.owner, ops.BindingOp)
        self._last_binding = target.owner
        return target

    # Values at the start of the kernel

    def _current(self, value: SSAValue) -> SSAValue:
        return self.stand_ins.get(value, value)

    def _atom(self, number: int) -> SSAValue:
        atom = self._forms.atoms[number]
        assert not isinstance(atom, Widened), "its range is too wide for a coordinate"
        return self._id(atom) if isinstance(atom, Id) else self._current(atom)

    def _remake_atom(self, number: int) -> SSAValue:
        if isinstance(atom := self._forms.atoms[number], Widened):
            return self._evaluate(*atom)
        return self._at_start(self._atom(number))

    def _thread(self) -> SSAValue:
        size = self._kernel.workgroup_size
        ids = [
            (self._id(Id(ops.LocalIdOp, axis)), prod(size[:k]))
            for k, axis in enumerate("xyz")
            if size[k] > 1
        ]
        return self._start.sum(reversed(ids), 0, UI32)

    def _remake(self, value: SSAValue) -> SSAValue:
        op = value.owner
        if isinstance(op, ops.IdOp):
            return self._id(Id(type(op), op.axis.data))
        if isinstance(op, ops.ConstOp):
            return self._start.const(op.number, type_of(value))
        if not isinstance(op, ops.PureOp):
            return value
        operands = [self._at_start(operand) for operand in op.operands]
        return self._start.create(type(op), operands, op.result_types, op.attributes).result

    def _product(self, monomial: tuple[int, ...], type: ValueType) -> SSAValue | None:
        product = None
        for number in monomial:
            factor = self._start.cast(self._uniform_atom(number), type)
            product = factor if product is None else self._start.apply("mul", product, factor)
        return product

    def _evaluate(self, form: Form, type: ValueType) -> SSAValue:
        base, offset = base_and_offset(form)
        terms = [
            (product, factor) for each, factor in base if (product := self._product(each, type))
        ]
        return self._start.sum(terms, offset, type)


def _gather_declarations(kernel: ops.KernelOp, insert: Insert) -> list[ops.BindingOp | ops.ParamOp]:
    """Bring any that come late up to the others, in their order, so that a fill may use them."""
    declarations: list[ops.BindingOp | ops.ParamOp] = []
    first_other: Operation | None = None
    for op in list(kernel.block.ops):
        if isinstance(op, (ops.BindingOp, ops.ParamOp)):
            declarations.append(op)
            if first_other is not None:
                kernel.block.detach_op(op)
                insert(op, InsertPoint.before(first_other))
        elif first_other is None and not isinstance(op, ops.ConstOp):
            first_other = op
    return declarations


def _coordinates(
    emit: FoldingBuilder, element: SSAValue, shape: list[int]
) -> list[SSAValue | None]:
    """Of a tile's element along each side, or None where the side has one place only."""
    found: list[SSAValue | None] = []
    for position, size in enumerate(shape):
        inner, value = prod(shape[position + 1 :]), None
        if size > 1:
            value = emit.apply("div", element, emit.const(inner)) if inner > 1 else element
            if prod(shape[:position]) > 1:
                value = emit.apply("rem", value, emit.const(size))
        found.append(value)
    return found


def _guarded_load(
    emit: FoldingBuilder, source: SSAValue, index: SSAValue, element: ValueType, hint: str | None
) -> tuple[SSAValue, SSAValue]:
    """
    The value, and the load inside its guard. A tile may reach past the buffer's end even where the
    kernel's own loads do not.
    """
    type = type_of(index)
    wide = integer_type(max(type.bits, UI32.bits))
    inside = emit.cmp("lt", emit.cast(index, wide), emit.cast(emit.length(source), wide))
    with emit.inside(Block()) as then:
        loaded = emit.load(source, emit.at_offset(source, index), element, cache_hint=hint)
        emit.yield_([loaded])
    with emit.inside(Block()) as otherwise:
        emit.yield_([emit.const(0, element)])
    return emit.if_(inside, then, otherwise).results[0], loaded
