"""
Moves bytes between a warp's requests, its registers and whole matrices, and multiplies those.

A *warp array* has the axes workgroup and warp, and then the bytes of lane 0, of lane 1 and so on.

A product's terms are added to C in order of k. The low 13 bits of a tf32 are ignored, integers wrap
unless the op `saturates`, and `flush_subnormals` does not apply.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

import numpy as np

from vyreir.dialect import ops
from vyreir.dialect.arithmetic import Array, unsigned
from vyreir.dialect.fragments import REGISTER_BYTES, WARP, Fragment, Place, Spread
from vyreir.dialect.keywords import Major
from vyreir.dialect.semantics import convert, from_storage, storage_dtype, to_storage
from vyreir.dialect.types import SI32, ValueType

_TF32_BITS = 0xFFFFE000


def warp_array(scalars: Sequence[Array], shape: tuple[int, int]) -> Array:
    """Of each thread's stored scalars, in turn. Lanes that a last warp lacks hold zeros."""
    workgroups, threads = shape
    warps = -(-threads // WARP)
    found = np.zeros((workgroups, warps * WARP, sum(each.itemsize for each in scalars)), np.uint8)
    start = 0
    for each in scalars:
        found[:, :threads, start : start + each.itemsize].view(each.dtype)[..., 0] = each
        start += each.itemsize
    return found.reshape(workgroups, warps, -1)


def by_thread(warps: Array, threads: int) -> Array:
    """The axes workgroup, thread and byte."""
    return np.ascontiguousarray(warps).reshape(len(warps), warps.shape[1] * WARP, -1)[:, :threads]


def from_registers(
    values: Sequence[Array], types: Sequence[ValueType], shape: tuple[int, int]
) -> Array:
    stored = (
        to_storage(v if t.width > 1 else v[None], t) for v, t in zip(values, types, strict=True)
    )
    return warp_array([scalar for each in stored for scalar in each], shape)


def to_registers(warps: Array, types: Sequence[ValueType], threads: int) -> list[Array]:
    held, values = by_thread(warps, threads), []
    for start, type in zip(range(0, held.shape[2], REGISTER_BYTES), types, strict=True):
        stored = held[..., start : start + REGISTER_BYTES].view(storage_dtype(type))
        scalars = np.moveaxis(stored, 2, 0).copy()
        values.append(from_storage(scalars if type.width > 1 else scalars[0], type))
    return values


def register_order(op: ops.MatrixOp | ops.FragmentOp) -> Array:
    """For each byte of a warp's registers, where it is in the warp array of the op's requests."""
    if isinstance(op, ops.FragmentOp):
        return _fragment_order(op.fragment, Major(op.major.data), op.spread)
    return _matrix_order(len(op.registers), op.transposed is not None)


@cache
def _matrix_order(count: int, is_transposed: bool) -> Array:
    g, q, matrix, half, byte = np.indices((8, 4, count, 2, 2))
    row, column = (2 * q + half, g) if is_transposed else (g, 2 * q + half)
    return np.ravel((8 * matrix + row) * 16 + 2 * column + byte)


@cache
def _fragment_order(fragment: Fragment, major: Major, spread: Spread) -> Array:
    moved: dict[Place, int] = {}
    for number, request in enumerate(spread.requests):
        for lane, (row, start) in enumerate(request):
            first = (lane * len(spread.requests) + number) * spread.bytes
            moved |= {(row, start + byte): first + byte for byte in range(spread.bytes)}
    size, order = fragment.type.bytes, 1 if major == Major.ROW else -1
    held = (place[::order] for lane in range(WARP) for place in fragment.places(lane))
    return np.array([moved[row, at * size + byte] for row, at in held for byte in range(size)])


@cache
def _value_order(fragment: Fragment) -> Array:
    """For each value of a warp's registers, its row-major place in the matrix."""
    _, columns = fragment.extents
    return np.array([r * columns + c for lane in range(WARP) for r, c in fragment.places(lane)])


def _matrix(fragment: Fragment, warps: Array) -> Array:
    values = from_storage(warps.view(storage_dtype(fragment.type)), fragment.type)
    if fragment.element == "tf32":
        values = (unsigned(values) & _TF32_BITS).view(np.float32)
    matrix = np.empty(values.shape, np.float64 if fragment.type.is_float else np.int64)
    matrix[..., _value_order(fragment)] = values
    return matrix.reshape(*warps.shape[:2], *fragment.extents)


def product(op: ops.MmaOp, operands: Sequence[Array]) -> Array:
    """Of the warp arrays of A, B and C. It adds along k in 64 bits, from C on, and rounds once."""
    fragments = op.fragments
    a, b, total = map(_matrix, fragments, operands)
    for k in range(a.shape[-1]):
        total += a[..., k, None] * b[..., None, k, :]
    if op.saturates is not None:
        total = total.clip(SI32.minimum, SI32.maximum)
    values = total.reshape(*total.shape[:2], -1).take(_value_order(fragments[2]), axis=2)
    return convert(values, fragments[2].type).view(np.uint8)
