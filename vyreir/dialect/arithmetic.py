"""
The meaning of each elementwise op, on NumPy arrays, for folding and running alike.

Every function is total. Call them under `np.errstate(all="ignore")`.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vyreir.dialect.keywords import AtomicKind

Array = NDArray[Any]
Function = Callable[..., Any]


def unsigned(x: Array) -> Array:
    return x.view(f"u{x.itemsize}")


def signed(x: Array) -> Array:
    return x.view(f"i{x.itemsize}")


def _bits(x: Array) -> int:
    return x.itemsize * 8


def _divide(a: Array, b: Array) -> Any:
    """Rounds toward zero. Dividing by zero gives all ones, and MIN / -1 wraps to MIN."""
    if a.dtype.kind == "u":
        quotient = a // b
    else:
        size = (unsigned(np.abs(a)) // unsigned(np.abs(b))).view(a.dtype)
        quotient = np.where((a < 0) != (b < 0), -size, size)
    return quotient if b.all() else np.where(b == 0, ~a.dtype.type(0), quotient)


def _remainder(a: Array, b: Array) -> Any:
    return np.where(b == 0, b, a - _divide(a, b) * b)


def _rotate_left(a: Array, count: Array) -> Any:
    last = _bits(a) - 1
    left, right = unsigned(count & last), unsigned(-count & last)
    return (unsigned(a) << left | unsigned(a) >> right).view(a.dtype)


def _multiply_high(a: Array, b: Array) -> Any:
    if _bits(a) < 64:
        wide = f"{a.dtype.kind}8"
        return (a.astype(wide) * b.astype(wide) >> _bits(a)).astype(a.dtype)
    (a1, a0), (b1, b0) = divmod(unsigned(a), 1 << 32), divmod(unsigned(b), 1 << 32)
    middle = a1 * b0 + (a0 * b0 >> 32)
    high = (a1 * b1 + (middle >> 32) + (a0 * b1 + (middle & 0xFFFFFFFF) >> 32)).view(a.dtype)
    return high - b * (a < 0) - a * (b < 0)


def _popcount(x: Array) -> Any:
    return np.bitwise_count(unsigned(x)).astype(x.dtype)


def _leading_zeros(x: Array) -> Any:
    smeared = unsigned(x)
    for step in range(_bits(x).bit_length() - 1):
        smeared = smeared | smeared >> (1 << step)
    return _popcount(~smeared).view(x.dtype)


def _reverse_bits(x: Array) -> Any:
    bits = unsigned(x)
    for step in range(_bits(x).bit_length() - 1):
        width = 1 << step
        low_halves = ((1 << _bits(x)) - 1) // ((1 << width) + 1)
        bits = bits >> width & low_halves | (bits & low_halves) << width
    return bits.view(x.dtype)


INTEGER: dict[str, Function] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": _divide,
    "rem": _remainder,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
    "shl": lambda a, count: a << (count & _bits(a) - 1),
    "shr": lambda a, count: a >> (count & _bits(a) - 1),
    "rotl": _rotate_left,
    "rotr": lambda a, count: _rotate_left(a, -count),
    "mul_high": _multiply_high,
    "neg": np.negative,
    "abs": np.abs,
    "popcount": _popcount,
    "clz": _leading_zeros,
    "ctz": lambda x: _popcount(~x & x - 1),
    "reverse_bits": _reverse_bits,
}


ATOMIC: dict[str, Function] = {
    AtomicKind.EXCHANGE: lambda old, new: new,
    AtomicKind.INC: lambda old, most: np.where(old >= most, 0, old + 1),
    AtomicKind.DEC: lambda old, most: np.where((old == 0) | (old > most), most, old - 1),
}
"""The atomics that are no elementwise op."""


def _float_min(a: Array, b: Array) -> Any:
    return np.where((a < b) | np.isnan(b) | (a == b) & np.signbit(a), a, b)


def _float_max(a: Array, b: Array) -> Any:
    return np.where((a > b) | np.isnan(b) | (a == b) & np.signbit(b), a, b)


def _round_half_away(x: Array) -> Any:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def _two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """The rounded sum, and exactly what rounding lost."""
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)


def to_odd(rounded: Array, lost: Array) -> Array:
    """Round an inexact result to an odd last bit, which makes a second rounding harmless."""
    inexact = np.isfinite(rounded) & (np.abs(lost) > 0) & (unsigned(rounded) & 1 == 0)
    return np.where(
        inexact, np.nextafter(rounded, np.copysign(np.inf, lost).astype(rounded.dtype)), rounded
    )


def narrow_fma(a: Array, b: Array, c: Array) -> Array:
    """For operands of 32 bits or fewer, whose product is exact in f64. Round the result once."""
    return to_odd(*_two_sum(a.astype(np.float64) * b, c.astype(np.float64)))


def wide_fma(a: Array, b: Array, c: Array) -> Array:
    """Boldo and Melquiond's emulation, and exact fractions where it could overflow or underflow."""

    def halves(x: Array) -> tuple[Array, Array]:
        scaled = x * (2.0**27 + 1)
        high = scaled - (scaled - x)
        return high, x - high

    a, b, c = np.broadcast_arrays(a, b, c)
    (a1, a0), (b1, b0), product = halves(a), halves(b), a * b
    product_lost = ((a1 * b1 - product) + a1 * b0 + a0 * b1) + a0 * b0
    total, total_lost = _two_sum(c, product)
    result = total + to_odd(*_two_sum(total_lost, product_lost))
    plain = ~np.isfinite(a) | ~np.isfinite(b) | (a == 0) | (b == 0)
    result = np.where(plain, product + c, np.where(np.isfinite(c), result, c))
    extreme = np.max([np.abs(np.frexp(x)[1]) for x in (a, b, c)], axis=0) > 400
    for at in zip(*np.nonzero(extreme & ~plain & np.isfinite(c)), strict=True):
        from fractions import Fraction  # Seldom needed, and slow to load.

        exact = Fraction(a[at]) * Fraction(b[at]) + Fraction(c[at])
        try:
            result[at] = float(exact)
        except OverflowError:
            result[at] = math.inf if exact > 0 else -math.inf
    return result


FLOAT: dict[str, Function] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "rem": np.fmod,
    "min": _float_min,
    "max": _float_max,
    "copysign": np.copysign,
    "neg": np.negative,
    "abs": np.abs,
    "sqrt": np.sqrt,
    "floor": np.floor,
    "ceil": np.ceil,
    "trunc": np.trunc,
    "round": _round_half_away,
    "round_even": np.rint,
    "is_nan": np.isnan,
    "is_inf": np.isinf,
    "is_finite": np.isfinite,
}

# Worked out in f64 and then rounded, so that NumPy's choice of SIMD routine does not show.
TRANSCENDENTAL: dict[str, Function] = {
    "pow": np.power,
    "atan2": np.arctan2,
    "exp": np.exp,
    "exp2": np.exp2,
    "log": np.log,
    "log2": np.log2,
    "erf": np.vectorize(math.erf, otypes=[np.float64]),
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "tanh": np.tanh,
}

COMPARISONS: dict[str, Function] = {
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    "ne": np.not_equal,
}
