"""
Tensor-core ops and asynchronous copies, as nvgpu's where those can say them, and else as NVVM's.

wmma is always NVVM's: a `!gpu.mma_matrix` has no registers to name, and its stride is a constant.

MLIR 22 cannot lower wmma of bf16, wmma that saturates, or wmma of bytes in another shape than
m16n16k16, so those are refused.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

from xdsl.ir import SSAValue

from vyreir.dialect import ops
from vyreir.dialect.fragments import PTX_TYPES, Fragment, register_of
from vyreir.dialect.keywords import CacheHint, Major, Role
from vyreir.dialect.op_rules import Invalid
from vyreir.dialect.types import F16, F32, SI32, UI32, ValueType, type_of, vector_type
from vyreir.formats.mlir.writer.arithmetic import Arithmetic
from vyreir.formats.mlir.writer.emitter import Named, listed, spell, types_of
from vyreir.formats.mlir.writer.memory import Memory, needs_address

_HALVES = vector_type(F16, 2)
_MATRICES = (
    "shape = #nvvm.ld_st_matrix_shape<m = 8, n = 8>, eltType = #nvvm.ld_st_matrix_elt_type<b16>"
)
_MOST_PENDING = 8
"""A wait's count is a constant, so one that varies is a choice up to this. Fewer is safe."""


def _type(key: str, element: str) -> str:
    return f"{key} = #nvvm.mma_type<{PTX_TYPES.get(element, element)}>"


def _layout(key: str, by_columns: bool) -> str:
    return f"{key} = #nvvm.mma_layout<{'col' if by_columns else 'row'}>"


def _wmma_shape(fragment: Fragment) -> str:
    if fragment.element == "bf16" or fragment.registers == 1:
        raise Invalid(f"it cannot lower wmma of {fragment.element} in the shape {fragment.shape}")
    return listed([f"{axis} = {n} : i32" for axis, n in zip("mnk", fragment.sizes, strict=True)])


def _nvvm_register(fragment: Fragment) -> ValueType:
    return {"f16": _HALVES, "f32": F32}.get(fragment.element, UI32)


def _wmma_types(fragment: Fragment) -> list[ValueType]:
    """A factor of halves has eight registers, of which the later ones repeat the first."""
    type = _nvvm_register(fragment)
    is_repeated = type is _HALVES and fragment.role != Role.ACCUMULATOR
    return [type] * (8 if is_repeated else fragment.registers)


def _places(row: ValueType, count: int) -> list[str]:
    """Of the rows of a vector. One of a single element is held as a scalar."""
    return [f"{n}, 0" if row.width == 1 else str(n) for n in range(count)]


def _is_by_columns(register: SSAValue, otherwise: bool) -> bool:
    """ptxas gives both orders the same registers, so this is only for the reader."""
    load = register.owner
    return load.major.data == Major.COLUMN if isinstance(load, ops.FragmentLoadOp) else otherwise


class Tensors:
    def __init__(
        self, arithmetic: Arithmetic, memory: Memory, values: Mapping[SSAValue, Named]
    ) -> None:
        self._arithmetic, self._emit = arithmetic, arithmetic.emit
        self._memory, self._values = memory, values

    def write(self, op: ops.TensorOp) -> list[Named]:
        for access in op.memory_accesses():
            self._memory.require_inside(access)
        registers: Sequence[Named] = []
        match op:
            case ops.MatrixOp():
                registers = self._matrices(op)
            case ops.FragmentOp():
                registers = self._fragment(op)
            case ops.MmaOp():
                registers = self._wmma(op) if op.is_wmma else self._mma(op)
            case ops.AsyncCopyOp():
                self._copy(op)
            case ops.AsyncWaitOp():
                self._wait(self._values[op.newest], 0)
            case _:
                self._emit.line("nvvm.cp.async.commit.group")
        pairs = zip(registers, op.results, strict=False)
        return [self._arithmetic.bitcast(each, type_of(result)) for each, result in pairs]

    def _as(self, registers: Sequence[SSAValue], types: Sequence[ValueType]) -> list[Named]:
        pairs = zip(registers, types, strict=False)
        cast = [self._arithmetic.bitcast(self._values[each], type) for each, type in pairs]
        return cast * (len(types) // max(len(cast), 1))

    def _subscripts(self, access: ops.Access) -> list[Named]:
        return [self._emit.to_index(self._values[each]) for each in access.indices]

    def _pointer(self, access: ops.Access) -> tuple[Named, str]:
        return self._memory.address(access.binding, *self._subscripts(access))

    def _members(self, text: str, types: Sequence[ValueType], wanted: int) -> list[Named]:
        """`text` lacks the type of its result, which is a struct of registers."""
        struct = f"!llvm.struct<({listed([*map(spell, types)])})>"
        whole = self._emit.value(None, f"{text} -> {struct}")
        return [
            self._emit.value(type, f"llvm.extractvalue {whole}[{n}] : {struct}")
            for n, type in enumerate(types[:wanted])
        ]

    def _matrices(self, op: ops.MatrixOp) -> list[Named]:
        emit, (access,), count = self._emit, op.memory_accesses(), len(op.registers)
        transposed, scalar = op.transposed is not None, access.binding.buffer.element
        if not needs_address(access):
            row = register_of(scalar)
            place, memref = self._memory.subscripted(access.binding, self._subscripts(access))
            marks = f"numTiles = {count} : i32, transpose = {str(transposed).lower()}"
            type = f"vector<{count}x{row.width}x{spell(scalar)}>"
            whole = emit.value(None, f"nvgpu.ldmatrix {place} {{{marks}}} : {memref} -> {type}")
            return self._rows(whole, type, row, count)
        (pointer, type), marks = (
            self._pointer(access),
            f"{_layout('layout', transposed)}, {_MATRICES}",
        )
        if op.results:
            text = f"nvvm.ldmatrix {pointer} {{num = {count} : i32, {marks}}} : ({type})"
            if count == 1:
                return [emit.value(UI32, f"{text} -> i32")]
            return self._members(text, [UI32] * count, count)
        stored = self._as(op.registers, [UI32] * count)
        emit.line(
            f"nvvm.stmatrix {pointer}, {listed(stored)} {{{marks}}} : {type}, {types_of(stored)}"
        )
        return []

    def _rows(self, whole: Named, type: str, row: ValueType, count: int) -> list[Named]:
        text = f"vector.extract {whole}[{{}}] : {spell(row)} from {type}"
        return [self._emit.value(row, text.format(place)) for place in _places(row, count)]

    def _fragment(self, op: ops.FragmentOp) -> list[Named]:
        emit, (access,), fragment = self._emit, op.memory_accesses(), op.fragment
        assert access.stride is not None
        (pointer, type), types = self._pointer(access), _wmma_types(fragment)
        ldm = self._arithmetic.cast(self._values[access.stride], UI32)
        if (span := fragment.type.bytes // access.binding.buffer.element.bytes) > 1:
            ldm = emit.op("arith.divui", ldm, emit.const(span, UI32))
        marks = [
            _type("eltype", fragment.element),
            _layout("layout", op.major.data == Major.COLUMN),
        ]
        marks.append(_wmma_shape(fragment))
        if op.results:
            marks.append(f"frag = #nvvm.mma_frag<{'abc'[list(Role).index(fragment.role)]}>")
            text = f"nvvm.wmma.load {pointer}, {ldm} {{{listed(marks)}}} : ({type})"
            return self._members(text, types, len(op.results))
        stored = self._as(op.registers, types)
        operands = listed([pointer, ldm, *stored])
        emit.line(f"nvvm.wmma.store {operands} {{{listed(marks)}}} : {type}, {types_of(stored)}")
        return []

    def _wmma(self, op: ops.MmaOp) -> list[Named]:
        (a, _, c), groups = op.fragments, [op.operands[each] for each in op.groups]
        if op.saturates is not None:
            raise Invalid("it has no wmma that saturates")
        pairs = zip(groups, map(_wmma_types, op.fragments), strict=True)
        given = [each for group, types in pairs for each in self._as(group, types)]
        marks = [_type("eltypeA", a.element), _type("eltypeB", c.element), _wmma_shape(a)]
        marks.append(_layout("layoutA", _is_by_columns(groups[0][0], False)))
        marks.append(_layout("layoutB", _is_by_columns(groups[1][0], True)))
        text = f"nvvm.wmma.mma {listed(given)} {{{listed(marks)}}} : ({types_of(given)})"
        return self._members(text, _wmma_types(c), len(op.results))

    def _mma(self, op: ops.MmaOp) -> list[Named]:
        """nvgpu's cannot be lowered for bf16 or a B of one row, and saturates signed integers."""
        emit, (a, b, c), groups = self._emit, op.fragments, [op.operands[n] for n in op.groups]
        if c.type.is_integer or a.element == "bf16" or b.registers == 1:
            x, y, z = (
                self._as(group, [_nvvm_register(each)] * len(group))
                for each, group in zip(op.fragments, groups, strict=True)
            )
            overflow = "wrapped" if op.saturates is None else "satfinite"
            marks = [
                *(_layout("layoutA", False), _type("multiplicandAPtxType", a.element)),
                *(_layout("layoutB", True), _type("multiplicandBPtxType", b.element)),
                *[f"intOverflowBehavior = #nvvm.mma_int_overflow<{overflow}>"] * c.type.is_integer,
                "shape = #nvvm.shape<m = {}, n = {}, k = {}>".format(*a.sizes),
            ]
            text = f"nvvm.mma.sync A[{listed(x)}] B[{listed(y)}] C[{listed(z)}] {{{listed(marks)}}}"
            text += f" : ({types_of([x[0], y[0], z[0]])})"
            return self._members(text, [each.type for each in z], len(z))
        vectors, types = zip(*map(self._vector, op.fragments, groups), strict=True)
        marks = [f"mmaShape = {list(a.sizes)}", *["tf32Enabled"] * (a.element == "tf32")]
        text = f"nvgpu.mma.sync ({listed(vectors)}) {{{listed(marks)}}} : ({listed(types)})"
        whole = emit.value(None, f"{text} -> {types[2]}")
        rows = self._rows(whole, types[2], vector_type(c.type, 2), 2)
        return rows if c.type is F16 else [each for row in rows for each in emit.elements(row)]

    def _vector(self, fragment: Fragment, registers: Sequence[SSAValue]) -> tuple[Named, str]:
        """A row is one register, or two values of an accumulator."""
        emit, scalar = self._emit, fragment.type
        register = register_of(scalar)
        cast = self._as(registers, [register] * len(registers))
        if fragment.role == Role.ACCUMULATOR and register.width == 1:
            cast = [emit.pack(cast[n : n + 2], vector_type(scalar, 2)) for n in (0, 2)]
        row = cast[0].type
        type = f"vector<{len(cast)}x{row.width}x{spell(scalar)}>"
        whole = emit.value(None, f"arith.constant dense<0.0> : {type}")
        for each, place in zip(cast, _places(row, len(cast)), strict=True):
            text = f"vector.insert {each}, {whole}[{place}] : {spell(row)} into {type}"
            whole = emit.value(None, text)
        return whole, type

    def _copy(self, op: ops.AsyncCopyOp) -> None:
        emit, memory, (read, write) = self._emit, self._memory, op.memory_accesses()
        is_global = op.cache_hint is not None and op.cache_hint.data == CacheHint.CG
        if not needs_address(read):
            source, source_type = memory.subscripted(read.binding, self._subscripts(read))
            to, type = memory.subscripted(write.binding, self._subscripts(write))
            marks = f"{read.span}{' {bypassL1}' * is_global}"
            text = f"nvgpu.device_async_copy {source}, {to}, {marks} : {source_type} to {type}"
            emit.value(None, text)
            return
        (shared, _), (generic, _) = self._pointer(write), self._pointer(read)
        in_global = emit.value(None, f"llvm.addrspacecast {generic} : !llvm.ptr to !llvm.ptr<1>")
        text = f"nvvm.cp.async.shared.global {shared}, {in_global}, {op.size}"
        text += f", cache = {'cg' if is_global else 'ca'}"
        types = "!llvm.ptr<3>, !llvm.ptr<1>"
        if op.zero_fill is not None:
            text += f", {self._arithmetic.cast(self._values[op.operands[-1]], UI32)}"
            types += ", i32"
        emit.line(f"{text} : {types}")

    def _wait(self, newest: Named, least: int) -> list[Named]:
        """It is known to be above any count below `least`. A negative one stands for 0."""
        emit = self._emit
        if newest.known is not None:
            least = min(max(int(newest.type.wrap(newest.known)), 0), SI32.maximum)
        elif least < _MOST_PENDING:
            count = emit.const(least, newest.type)
            exactly, more = (partial(self._wait, n, least + 1) for n in (count, newest))
            emit.if_(self._arithmetic.compare("le", newest, count), [], exactly, more)
            return []
        emit.line(f"nvvm.cp.async.wait.group {least}")
        return []
