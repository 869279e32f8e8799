"""
Tensor-core ops and asynchronous copies: the nvgpu dialect, and `gpu.subgroup_mma_*`.

A `!gpu.mma_matrix` is the vector of a lane's elements, so it passes through regions like any other.

As in MLIR's own lowering, `nvgpu.mma.sync` of integers is signed and saturates, and only
`numGroups`, not a token, says what a wait covers. A matrix in a memref of vectors is not
understood.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from xdsl.ir import SSAValue

from vyreir.dialect.fragments import ELEMENTS, REGISTER_BYTES, Fragment, register_of
from vyreir.dialect.keywords import CacheHint, Major, Role, Space
from vyreir.dialect.ops.tensor import COPY_SIZES
from vyreir.dialect.types import UI32, ValueType, type_of
from vyreir.formats.mlir.dialects import arith
from vyreir.formats.mlir.dialects.access import element_of
from vyreir.formats.mlir.importer.scalars import Scalar, Scalars, as_index, as_plain
from vyreir.formats.mlir.importer.scope import Handler, Scope, required, result_type, segments
from vyreir.formats.mlir.importer.values import Foreign, Value, as_scalar, as_vector, vector_of
from vyreir.formats.mlir.importer.views import Subscripts, View, operands_of
from vyreir.formats.mlir.parsing import text
from vyreir.formats.mlir.parsing.generic import Op

# As the lowering to NVVM has them: a NaN in either operand gives one.
_ELEMENTWISE = {"maxf": "maximumf", "minf": "minimumf", "divs": "divsi", "divu": "divui"}
_FACTORS = {"f16": "f16", "bf16": "bf16", "f32": "tf32", "ui8": "si8", "si8": "si8"}


def element_in(
    view: View, address: Subscripts, widest: int, *spaces: str
) -> tuple[SSAValue, list[SSAValue]]:
    """The binding and subscripts, for an op that moves pieces of `widest` bytes."""
    element = view.binding.buffer.element
    if view.binding.space.data not in spaces or element.bytes > widest or element.kind == "bool":
        raise text.Unsupported(f"it cannot access '{view.binding.label.data}'")
    return view.buffer, operands_of(view.scalars, address)


def _element(
    scope: Scope, op: Op, args: list[Value], widest: int, *spaces: str
) -> tuple[SSAValue, list[SSAValue]]:
    if not isinstance(args[0], View):
        raise text.Unsupported("its memref cannot be followed")
    view, indices = element_of(scope, op, args)
    return element_in(view, view.address(indices), widest, *spaces)


def _register(scalar: ValueType) -> ValueType:
    if scalar.bytes > REGISTER_BYTES or scalar.kind == "bool":
        raise text.Unsupported(f"a register does not hold {scalar}")
    return register_of(scalar)


def _registers(scope: Scope, value: Value, spelled: str) -> list[SSAValue]:
    scalar = text.value_type(spelled).scalar
    rows = as_vector(value).reshape(-1, _register(scalar).width)
    return [scope.builder.pack([scope.scalars.retyped(n, scalar) for n in row]) for row in rows]


def _as_result(scope: Scope, op: Op, registers: Sequence[SSAValue]) -> Value:
    parts = [scope.builder.extract(r, n) for r in registers for n in range(type_of(r).width)]
    return vector_of(parts, result_type(op).shape)


def _ldmatrix(scope: Scope, op: Op, args: list[Value]) -> Value:
    count, type = text.integer(required(op, "numTiles")), _register(result_type(op).scalar)
    at, transposed = _element(scope, op, args, 16, Space.SHARED), required(op, "transpose")
    loaded = scope.builder.ldmatrix(*at, count, type, transposed=transposed == "true")
    return _as_result(scope, op, loaded)


def _product(
    scope: Scope, op: Op, args: list[Value], shape: str, elements: Sequence[str], saturates: bool
) -> Value:
    a, b, c = (_registers(scope, v, each.type) for v, each in zip(args, op.operands, strict=True))
    return _as_result(scope, op, scope.builder.mma(shape, elements, a, b, c, saturates=saturates))


def _mma_sync(scope: Scope, op: Op, args: list[Value]) -> Value:
    """Its lowering takes bytes as signed, and saturates their sums."""
    shape = "m{}n{}k{}".format(*text.integers(required(op, "mmaShape")))
    factor, total = _FACTORS.get(text.value_type(op.operands[0].type).scalar.name), result_type(op)
    name = "si32" if total.scalar.is_integer else total.scalar.name
    if factor is None or shape not in ELEMENTS[factor].mma_shapes:
        raise text.Unsupported("its shape is not known")
    is_rounded = factor != "tf32" or "tf32Enabled" in op.attributes
    if name not in ELEMENTS[factor].accumulators or not is_rounded:
        raise text.Unsupported("its types are not known")
    return _product(scope, op, args, shape, (factor, factor, name), total.scalar.is_integer)


def _token(scope: Scope) -> Foreign:
    """The lowering drops tokens: a wait counts groups, whichever it is given."""
    return Foreign(scope.scalars.const(0))


def _async_copy(scope: Scope, op: Op, args: list[Value]) -> Value:
    scalars, (to, to_indices, source, source_indices, limit) = scope.scalars, segments(op, args)
    element = text.memref_type(op.operands[0].type).element
    unit = element.scalar.bytes * prod(element.shape or ())
    size = text.integer(required(op, "dstElements")) * unit
    if size not in COPY_SIZES:
        raise text.Unsupported("it copies other than 4, 8 or 16 bytes")
    read = _element(scope, op, source + source_indices, size, Space.GLOBAL)
    written = _element(scope, op, to + to_indices, size, Space.SHARED)
    counts = (scalars.on_indices("mul", as_index(n), scalars.index(unit)) for n in limit)
    source_size = next((scalars.retyped(n, UI32) for n in counts), None)
    hint = CacheHint.CG if "bypassL1" in op.attributes and size == 16 else CacheHint.CA
    scope.builder.async_copy(*read, *written, size, source_size, cache_hint=hint)
    return _token(scope)


def _commit(scope: Scope, op: Op, args: list[Value]) -> list[Value]:
    scope.builder.async_commit()
    return [_token(scope) for _ in op.results]


def _wait(scope: Scope, op: Op, args: list[Value]) -> None:
    newest = op.attributes.get("numGroups") or op.attributes.get("n", "0")
    scope.builder.async_wait(scope.scalars.const(text.integer(newest)))


def _fragment(spelled: str) -> Fragment:
    if (fragment := text.fragment_type(spelled)) is None:
        raise text.Unsupported(f"the type {spelled[:80]} is not supported")
    return fragment


def _move_matrix(scope: Scope, op: Op, args: list[Value]) -> Value | None:
    """`leadDimension` counts elements, whatever the memref's type says of its rows."""
    matrix, place = (op.results[0], args) if op.results else (op.operands[0], args[1:])
    fragment, builder, view = _fragment(matrix.type), scope.builder, place[0]
    if not isinstance(view, View) or view.element.shape or view.scalar.bits != fragment.type.bits:
        raise text.Unsupported("its memref does not hold the matrix's elements")
    at = _element(scope, op, place, fragment.type.bytes, Space.GLOBAL, Space.SHARED)
    stride = scope.scalars.const(text.integer(required(op, "leadDimension")) * view.scalar_span)
    major = Major.COLUMN if "transpose" in op.attributes else Major.ROW
    if op.results:
        type = _register(result_type(op).scalar)
        return _as_result(scope, op, builder.fragment_load(fragment, major, *at, stride, type))
    if fragment.role != Role.ACCUMULATOR:
        raise text.Unsupported("only an accumulator can be stored")
    builder.fragment_store(fragment, major, _registers(scope, args[0], matrix.type), *at, stride)
    return None


def _compute(scope: Scope, op: Op, args: list[Value]) -> Value:
    a, b, c = (_fragment(each.type) for each in op.operands)
    if (b.shape, b.element) != (a.shape, a.element):
        raise text.Unsupported("its factors differ in type")
    if c.element not in ELEMENTS[a.element].accumulators:
        raise text.Unsupported("its types are not known")
    return _product(scope, op, args, a.shape, (a.element, b.element, c.element), False)


def _constant(scope: Scope, op: Op, args: list[Value]) -> Value:
    return vector_of([as_scalar(args[0])] * prod(result_type(op).shape or ()))


def _elementwise(scalars: Scalars, op: Op, args: list[Scalar]) -> Scalar:
    name = text.keyword(required(op, "opType"))
    if name == "extf":
        return scalars.cast(as_plain(args[0]), result_type(op).scalar)
    if name.startswith("negate"):
        return scalars.apply("neg", as_plain(args[0]))
    return arith.combine(scalars, _ELEMENTWISE.get(name, name), *args)


PASS_ON: dict[str, Handler] = {
    "nvgpu.device_async_copy": _async_copy,
    **dict.fromkeys(("nvgpu.device_async_create_group", "nvvm.cp.async.commit.group"), _commit),
    **dict.fromkeys(("nvgpu.device_async_wait", "nvvm.cp.async.wait.group"), _wait),
}
# Other vendors lower these to instructions of their own, which are not modelled.
WMMA: dict[str, Handler] = {
    "gpu.subgroup_mma_load_matrix": _move_matrix,
    "gpu.subgroup_mma_store_matrix": _move_matrix,
    "gpu.subgroup_mma_compute": _compute,
}
HANDLERS: dict[str, Handler] = {
    **PASS_ON,
    **WMMA,
    "nvgpu.ldmatrix": _ldmatrix,
    "nvgpu.mma.sync": _mma_sync,
    "gpu.subgroup_mma_constant_matrix": _constant,
    "gpu.subgroup_mma_elementwise": arith.lift(_elementwise),
}
