"""
Bindings as memrefs, and accesses with the guards that make an index out of range harmless.

What MLIR's types cannot say goes in attributes named `vyre.…`, which any tool may drop.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial

from xdsl.dialects.builtin import IntegerAttr, StringAttr, UnitAttr
from xdsl.ir import SSAValue

from vyreir.analysis.ranges import Ranges
from vyreir.dialect import ops
from vyreir.dialect.keywords import AtomicKind, CacheHint, Direction, MemoryScope, Space
from vyreir.dialect.op_rules import Invalid
from vyreir.dialect.types import (
    I1,
    MAX_VECTOR_BYTES,
    UI64,
    ValueType,
    integer_type,
    type_of,
    vector_type,
)
from vyreir.formats.mlir.writer import elementwise
from vyreir.formats.mlir.writer.arithmetic import Arithmetic
from vyreir.formats.mlir.writer.emitter import Emitter, Named, listed, spell
from vyreir.formats.mlir.writer.symbols import Symbols
from vyreir.syntax.spelling import quote, write_attribute, write_entries

_SPACES = {
    Space.SHARED: ", #gpu.address_space<workgroup>",
    Space.PRIVATE: ", #gpu.address_space<private>",
}
_DYNAMIC_BYTES = f"memref<?xi8{_SPACES[Space.SHARED]}>"


def _marks(op: ops.BindingOp | ops.ParamOp, type: ValueType, spelled: ValueType) -> list[str]:
    true_type = [f'vyre.type = "{type}"'] if spelled.is_integer else []
    return [f"vyre.name = {quote(op.label.data)}", *true_type]


def _binding_marks(binding: ops.BindingOp, spelled: ValueType) -> list[str]:
    marks = _marks(binding, binding.buffer.element, spelled)
    marks += [f"vyre.slot = {binding.slot.value.data}", f'vyre.access = "{binding.rights}"']
    if binding.memory_space == Space.CONSTANT:
        marks.append('vyre.space = "constant"')
    plain = sorted(
        (name, attr)
        for name, attr in binding.attributes.items()
        if name not in ("name", "slot", "space", "access")
        if isinstance(attr, (StringAttr, UnitAttr))
        or (name in ("align", "source_align") and isinstance(attr, IntegerAttr))
    )
    return [*marks, f"vyre.attributes = {{{write_entries(plain)}}}"] if plain else marks


def _braced(marks: Sequence[str]) -> str:
    return f" {{{listed(marks)}}}" if marks else ""


def _is_observed(op: ops.AccessOp) -> bool:
    """Nobody else can see private memory, so there volatile changes nothing."""
    return op.is_volatile and op.binding.memory_space != Space.PRIVATE


def _alignment(op: ops.AccessOp, type: ValueType) -> str:
    own = op.attributes.get("align")
    promised = own.value.data if isinstance(own, IntegerAttr) else type.bytes
    return f"alignment = {min(promised, type.bytes, op.binding.alignment)}"


def _hint_marks(op: ops.AccessOp) -> list[str]:
    return [f'vyre.cache_hint = "{op.hint}"'] if op.hint else []


def needs_address(access: ops.Access) -> bool:
    """Whether the op that it is written as takes a pointer or a view, and no subscripts."""
    op, element = access.op, access.binding.buffer.element
    if isinstance(op, ops.AccessOp):
        return op.is_volatile or (op.direction == Direction.ATOMIC and op.span > 1)
    # A memref that has atomics may hold another type than its binding.
    bindings = [each.binding for each in op.memory_accesses()]
    if any(each.direction == Direction.ATOMIC for b in bindings for each in b.accesses):
        return True
    if isinstance(op, ops.AsyncCopyOp):
        return op.zero_fill is not None or len({spell(b.buffer.element) for b in bindings}) > 1
    if isinstance(op, ops.LdMatrixOp):
        return element.bytes > 4 or (element.bytes != 2 and op.transposed is not None)
    return True


def keeps_shape(binding: ops.BindingOp, ranges: Ranges) -> bool:
    """
    MLIR wants each subscript within its own extent. Arguments are always flat, so that the
    function's signature does not hang on a proof.
    """

    def is_plain(access: ops.Access) -> bool:
        op, spans = access.op, [*(1 for _ in binding.buffer.row_shape), access.span]
        limits = zip(access.indices, binding.buffer.shape, spans, strict=True)
        is_inside = all(ranges.of(i, op).within(0, (size or 0) - span) for i, size, span in limits)
        return is_inside and not needs_address(access)

    is_fixed = binding.memory_space == Space.SHARED and binding.buffer.length is not None
    return is_fixed and binding.starts_zero is None and all(map(is_plain, binding.touches))


class Memory:
    def __init__(self, kernel: ops.KernelOp, arithmetic: Arithmetic, symbols: Symbols) -> None:
        self.arguments: list[str] = []
        self.attributions: dict[str, list[str]] = {Space.SHARED: [], Space.PRIVATE: []}
        self._kernel, self._symbols = kernel, symbols
        self._arithmetic = arithmetic
        self._emit: Emitter = arithmetic.emit
        self._elements = {binding: self._element(binding) for binding in kernel.bindings}
        self._names: dict[ops.BindingOp, Named] = {}
        self._lengths: dict[ops.BindingOp, Named] = {}
        self._dynamic: tuple[Named, Named] | None = None
        """Dynamic shared memory, and how many of its bytes are taken."""

    @cached_property
    def _ranges(self) -> Ranges:
        return Ranges(self._kernel)

    def _element(self, binding: ops.BindingOp) -> ValueType:
        """mlir-opt cannot lower a compare-and-swap on floats, so such a memref holds integers."""
        element = binding.buffer.element
        atomics = (op for op in binding.accesses if op.direction == Direction.ATOMIC)
        if element.is_float and not all(self._native_atomic(op, element) for op in atomics):
            return integer_type(element.bits)
        return element

    def _native_atomic(self, op: ops.AccessOp, stored: ValueType) -> str | None:
        """The kind of `memref.atomic_rmw` that has this op's meaning, if any has."""
        type = op.value_type
        if not isinstance(op, ops.AtomicOp) or spell(type) != spell(stored):
            return None
        # LLVM gives PTX's own atomics the device's scope, and only its compare-and-swap more.
        kind, scope = op.kind.data, ops.memory_scope_of(op)
        if kind in (AtomicKind.INC, AtomicKind.DEC) or scope == MemoryScope.SYSTEM:
            return None
        if type.is_float:
            exact = {} if self._arithmetic.flushes else {"add": "addf", "exchange": "assign"}
            return exact.get(kind)
        if kind in ("min", "max"):
            return f"{kind}{'s' if type.is_signed else 'u'}"
        return "assign" if kind == AtomicKind.EXCHANGE else f"{kind}i"

    def _memref(self, binding: ops.BindingOp) -> str:
        size = "x".join("?" if each is None else str(each) for each in binding.buffer.shape)
        element = spell(self._elements[binding])
        return f"memref<{size}x{element}{_SPACES.get(binding.memory_space, '')}>"

    def parameter(self, param: ops.ParamOp) -> Named:
        value = self._emit.fresh(type_of(param.result), param.label.data)
        marks = _marks(param, value.type, value.type)
        if param.default is not None:
            marks.append(f"vyre.default = {write_attribute(param.default)}")
        if param.null_of is not None:
            marks.append(f"vyre.null_of = {quote(param.null_of.data)}")
        self.arguments.append(f"{value}: {spell(value.type)} {{{listed(marks)}}}")
        return self._arithmetic.flush(value)

    def declare(self, binding: ops.BindingOp) -> None:
        emit, space, length = self._emit, binding.memory_space, binding.buffer.length
        element, memref = self._elements[binding], self._memref(binding)
        name = self._names[binding] = emit.fresh(None, binding.label.data)
        marks = _binding_marks(binding, element)
        if binding.initial_values is not None:
            symbol = self._symbols.global_for(binding, element)
            emit.line(f"memref.get_global @{symbol} : {memref}{_braced(marks)}", [name])
        elif binding.is_external:
            self.arguments.append(f"{name}: {memref}{_braced(marks)}")
            if length is None:
                text = f"memref.dim {name}, {emit.const(0, None)} : {memref}"
                self._lengths[binding] = emit.value(None, text)
        elif length is None:
            self._carve(binding, marks)
        else:
            marks.insert(0, f"llvm.align = {MAX_VECTOR_BYTES}")
            self.attributions[space].append(f"{name}: {memref}{_braced(marks)}")
        if space == Space.PRIVATE:
            counter = emit.fresh(None)
            bounds = emit.const(0, None), self.length(binding), emit.const(1, None)
            clear = f"memref.store {emit.const(0, element)}, {name}[{counter}] : {memref}"
            emit.for_(bounds, [], [counter], [], partial(emit.line, clear))

    def _carve(self, binding: ops.BindingOp, marks: list[str]) -> None:
        """Each such buffer takes the next aligned part of dynamic shared memory."""
        emit, type = self._emit, self._memref(binding)
        length = self._lengths[binding] = emit.fresh(None, f"{binding.label.data}_length")
        self.arguments.append(f"{length}: index {{vyre.length_of = {type}, {listed(marks)}}}")
        if self._dynamic is None:
            whole = emit.value(None, f"gpu.dynamic_shared_memory : {_DYNAMIC_BYTES}")
            self._dynamic = whole, emit.const(0, None)
        whole, start = self._dynamic
        view = f"memref.view {whole}[{start}][{length}] {{{marks[0]}}} : {_DYNAMIC_BYTES} to {type}"
        emit.line(view, [self._names[binding]])
        size = emit.op("arith.muli", length, emit.const(binding.buffer.element.bytes, None))
        rounded = emit.op("arith.addi", size, emit.const(MAX_VECTOR_BYTES - 1, None))
        rounded = emit.op("arith.andi", rounded, emit.const(-MAX_VECTOR_BYTES, None))
        self._dynamic = whole, emit.op("arith.addi", start, rounded)

    def length(self, binding: ops.BindingOp) -> Named:
        return self._lengths.get(binding) or self._emit.const(binding.buffer.length or 0, None)

    def access(self, op: ops.AccessOp, values: Mapping[SSAValue, Named]) -> Sequence[Named]:
        emit, binding, arithmetic = self._emit, op.binding, self._arithmetic
        at = [emit.to_index(values[each]) for each in op.indices]
        data = [values[operand] for operand in op.operands[op.access.indices_at.stop :]]
        if op.direction == Direction.ATOMIC:
            return self._guarded(op, at[-1], op.value_type, partial(self._atomic, op, at, data))
        stored = vector_type(self._elements[binding], op.span)
        value = arithmetic.bitcast(data[0], stored) if data else None

        def whole() -> list[Named]:
            return self._write(op, at, value) if value else self._read(op, at, stored)

        def each_scalar() -> list[Named]:
            loaded: list[Named] = []
            for n in range(op.span):
                place = self._further(at, n)
                inside = emit.compare("ult", place[-1], self.length(binding))
                if value:
                    emit.if_(inside, [], partial(self._write, op, place, emit.extract(value, n)))
                else:
                    read = partial(self._read, op, place, stored.scalar)
                    loaded += emit.if_(inside, [emit.fresh(stored.scalar)], read)
            return [emit.pack(loaded, stored)] if loaded else []

        loaded = self._guarded(op, at[-1], None if value else stored, whole, each_scalar)
        return [arithmetic.flush(arithmetic.bitcast(each, op.value_type)) for each in loaded]

    def require_inside(self, access: ops.Access) -> None:
        """For an access that no guard can go round."""
        if not self._ranges.stays_inside(access):
            message = f"it cannot be guarded, and may reach outside '{access.binding.label.data}'"
            raise Invalid(message, "if it never does, add 'attributes {in_bounds}' to the kernel")

    def _guarded(
        self,
        op: ops.AccessOp,
        index: Named,
        type: ValueType | None,
        whole: Callable[[], Sequence[Named]],
        cut_short: Callable[[], Sequence[Named]] | None = None,
    ) -> Sequence[Named]:
        """`cut_short` serves an access that the buffer's end may fall inside."""
        is_shaped = bool(op.binding.buffer.row_shape)
        if is_shaped or self._kernel.in_bounds is not None or self._ranges.stays_inside(op.access):
            return whole()
        emit, limit, length = self._emit, self.length(op.binding), op.binding.buffer.length
        if op.span == 1 or (length is not None and length % op.span == 0):
            cut_short = None
        else:
            limit = emit.op("arith.andi", limit, emit.const(-op.span, None))
        results = [emit.fresh(type)] if type else []
        return emit.if_(emit.compare("ult", index, limit), results, whole, cut_short)

    def _place(self, op: ops.AccessOp, at: list[Named], type: ValueType) -> str:
        place, marks = f"{self._names[op.binding]}[{listed(at)}]", _hint_marks(op)
        if op.hint == CacheHint.CS:
            marks.append("nontemporal = true")
        if type.width == 1:
            return f"{place}{_braced(marks)} : {self._memref(op.binding)}"
        marks.insert(0, _alignment(op, type))
        return f"{place}{_braced(marks)} : {self._memref(op.binding)}, {spell(type)}"

    def subscripted(self, binding: ops.BindingOp, at: Sequence[Named]) -> tuple[str, str]:
        """The operands, and the memref's type."""
        return f"{self._names[binding]}[{listed(at)}]", self._memref(binding)

    def address(self, binding: ops.BindingOp, index: Named) -> tuple[Named, str]:
        """Of an element of a flat binding: the pointer, and its type."""
        emit = self._emit
        pointer = "!llvm.ptr<3>" if binding.memory_space == Space.SHARED else "!llvm.ptr"
        whole = f"{self._names[binding]} : {self._memref(binding)}"
        start = emit.value(None, f"memref.extract_aligned_pointer_as_index {whole} -> index")
        start, offset = emit.from_index(start, UI64), emit.from_index(index, UI64)
        first = emit.value(None, f"llvm.inttoptr {start} : i64 to {pointer}")
        types = f"({pointer}, i64) -> {pointer}, {spell(self._elements[binding])}"
        return emit.value(None, f"llvm.getelementptr {first}[{offset}] : {types}"), pointer

    def _pointer(self, op: ops.AccessOp, index: Named, type: ValueType) -> tuple[str, str]:
        """For llvm's accesses, which alone can be volatile: the operand, and its type."""
        place, pointer = self.address(op.binding, index)
        marks = [_alignment(op, type), *_hint_marks(op)]
        return f"{place}{_braced(marks)}", pointer

    def _further(self, at: list[Named], scalars: int) -> list[Named]:
        return [*at[:-1], self._emit.op("arith.addi", at[-1], self._emit.const(scalars, None))]

    def _read(self, op: ops.AccessOp, at: list[Named], type: ValueType) -> list[Named]:
        emit = self._emit
        # LLVM packs a vector of i1 into bits, but each takes a byte in a memref.
        if type.scalar is I1 and type.width > 1:
            places = [self._further(at, n) for n in range(type.width)]
            return [emit.pack([self._read(op, place, I1)[0] for place in places], type)]
        if _is_observed(op):
            place, pointer = self._pointer(op, at[-1], type)
            return [emit.value(type, f"llvm.load volatile {place} : {pointer} -> {spell(type)}")]
        name = "memref.load" if type.width == 1 else "vector.load"
        return [emit.value(type, f"{name} {self._place(op, at, type)}")]

    def _write(self, op: ops.AccessOp, at: list[Named], value: Named) -> list[Named]:
        emit, type = self._emit, value.type
        if type.scalar is I1 and type.width > 1:
            for n, place in enumerate([self._further(at, n) for n in range(type.width)]):
                self._write(op, place, emit.extract(value, n))
        elif _is_observed(op):
            address, pointer = self._pointer(op, at[-1], type)
            emit.line(f"llvm.store volatile {value}, {address} : {spell(type)}, {pointer}")
        else:
            name = "memref.store" if type.width == 1 else "vector.store"
            emit.line(f"{name} {value}, {self._place(op, at, type)}")
        return []

    def _atomic(self, op: ops.AccessOp, at: list[Named], data: list[Named]) -> list[Named]:
        emit, arithmetic, binding, type = self._emit, self._arithmetic, op.binding, op.value_type
        kind = op.kind.data if isinstance(op, ops.AtomicOp) else "cas"
        stored, memref = self._elements[binding], self._memref(binding)
        place = f"{self._names[binding]}[{listed(at)}]"
        scope = op.attributes.get("memory_scope")
        marks = _braced([f"vyre.memory_scope = {write_attribute(scope)}"] if scope else [])
        if op.span > 1:
            if stored.bytes > 1:
                raise Invalid(f"a memref of {spell(stored)} has no atomics on {type}")
            stored = type if self._native_atomic(op, type) else integer_type(type.bits)
            memref = f"memref<{spell(stored)}{_SPACES.get(binding.memory_space, '')}>"
            view = emit.value(None, f"memref.view {place}[] : {self._memref(binding)} to {memref}")
            place = f"{view}[]"
        # An exchange only moves bits, so it serves whatever type the memref holds.
        only_moves = kind == AtomicKind.EXCHANGE and scope != StringAttr(MemoryScope.SYSTEM)
        name = "assign" if only_moves else self._native_atomic(op, stored)
        if name is not None:
            value, types = arithmetic.bitcast(data[0], stored), f"({spell(stored)}, {memref})"
            text = f"memref.atomic_rmw {name} {value}, {place}{marks} : {types} -> {spell(stored)}"
            return [arithmetic.flush(arithmetic.bitcast(emit.value(stored, text), type))]
        old, current = emit.fresh(stored), emit.fresh(stored, "current")
        emit.line(f"memref.generic_atomic_rmw {place} : {memref} {{", [old])
        emit.line(f"^bb0({current}: {spell(stored)}):")
        with emit.indented():
            seen = arithmetic.bitcast(current, type)
            if kind == "cas":
                new = emit.select(emit.compare("eq", seen, data[0]), data[1], seen)
            elif kind == AtomicKind.EXCHANGE:
                # mlir-opt cannot lower a body that yields a value from outside it.
                bits = arithmetic.bitcast(data[0], stored)
                new = emit.op("arith.maxui", emit.op("arith.minui", current, bits), bits)
            else:
                new = elementwise.apply_inline(arithmetic, kind, seen, data[0])
            emit.line(f"memref.atomic_yield {arithmetic.bitcast(new, stored)} : {spell(stored)}")
        emit.line(f"}}{marks}")
        return [arithmetic.flush(arithmetic.bitcast(old, type))]
