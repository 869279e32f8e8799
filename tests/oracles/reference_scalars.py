"""
What each scalar op means, in plain Python and exact fractions. It shares no code with the engine.

Every scalar is held as its bits, an int of 0 or more. A type is its name, such as "si16".
"""

import math
import operator
from fractions import Fraction

FRACTION_BITS = {"f16": 10, "bf16": 7, "f32": 23, "f64": 52}
WIDTH = {"i1": 1, "f16": 16, "bf16": 16, "f32": 32, "f64": 64}
WIDTH |= {f"{sign}i{bits}": bits for sign in "us" for bits in (8, 16, 32, 64)}


def infinity(type):
    return (1 << WIDTH[type] - 1) - (1 << FRACTION_BITS[type])


def quiet_nan(type):
    return infinity(type) | 1 << FRACTION_BITS[type] - 1


def decode(bits, type):
    """The number that the bits stand for. A Python float holds any of our floats exactly."""
    negative = bits >> WIDTH[type] - 1
    if type not in FRACTION_BITS:
        return bits - (negative << WIDTH[type]) if type.startswith("s") else bits
    size, places = bits & ~(1 << WIDTH[type] - 1), FRACTION_BITS[type]
    if size >= infinity(type):
        number = math.inf if size == infinity(type) else math.nan
    else:
        exponent, fraction = divmod(size, 1 << places)
        bias = infinity(type) >> places + 1
        number = math.ldexp(fraction + (bool(exponent) << places), max(exponent, 1) - bias - places)
    return -number if negative else number


def encode(number, type):
    """Integers wrap. An int, float or Fraction rounds to the nearest float, ties to even."""
    if type not in FRACTION_BITS:
        return int(number) % (1 << WIDTH[type])
    if number != number:
        return quiet_nan(type)
    sign = (number < 0 or (number == 0 and math.copysign(1, number) < 0)) << WIDTH[type] - 1
    if abs(number) == math.inf or number == 0:
        return sign | (infinity(type) if number else 0)
    size, places = abs(Fraction(number)), FRACTION_BITS[type]
    lowest = 1 - (infinity(type) >> places + 1)
    exponent = size.numerator.bit_length() - size.denominator.bit_length()
    exponent = max(exponent - (Fraction(2) ** exponent > size), lowest)
    units = round(size / Fraction(2) ** (exponent - places))
    return sign | min((exponent - lowest << places) + units, infinity(type))


def is_nan(bits, type):
    return type in FRACTION_BITS and math.isnan(decode(bits, type))


def flush(bits, type):
    if type not in FRACTION_BITS:
        return bits
    if is_nan(bits, type):
        return quiet_nan(type)
    return bits if bits & infinity(type) else bits & 1 << WIDTH[type] - 1


def _quotient(a, b):
    return -1 if b == 0 else math.trunc(Fraction(a, b))


def _rotated(digits, count):
    return int(digits[count:] + digits[:count], 2)


def _integer(kind, type, bits):
    width = WIDTH[type]
    a, b = decode(bits[0], type), decode(bits[-1], type)
    match kind:
        case "add" | "sub" | "mul" | "xor":
            return getattr(operator, kind)(a, b)
        case "and":
            return a & b
        case "or":
            return a | b
        case "div":
            return _quotient(a, b)
        case "rem":
            return a - _quotient(a, b) * b if b else 0
        case "min":
            return min(a, b)
        case "max":
            return max(a, b)
        case "shl":
            return a << b % width
        case "shr":
            return a >> b % width
        case "mul_high":
            return a * b >> width
    digits = format(bits[0], f"0{width}b")
    return {
        "not": ~a,
        "neg": -a,
        "abs": abs(a),
        "rotl": _rotated(digits, b % width),
        "rotr": _rotated(digits, -b % width),
        "popcount": digits.count("1"),
        "clz": width - len(digits.lstrip("0")),
        "ctz": width - len(digits.rstrip("0")),
        "reverse_bits": int(digits[::-1], 2),
    }[kind]


def _divide(a, b):
    if b != 0:
        return a / b
    return math.nan if a == 0 or a != a else math.copysign(math.inf, a) * math.copysign(1, b)


def _sqrt(x):
    return math.nan if x < 0 else math.sqrt(x)


def _power(a, b):
    sign = math.copysign(1, a) if b % 2 == 1 else 1
    try:
        return math.pow(a, b)
    except OverflowError:
        return sign * math.inf
    except ValueError:
        return sign * math.inf if a == 0 else math.nan


POLES = {("log", 0): -math.inf, ("log2", 0): -math.inf}
"""Python's `math` raises one error both at a pole and outside the domain."""


def _library(kind, x):
    try:
        return getattr(math, kind)(x)
    except OverflowError:
        return math.copysign(math.inf, x) if kind == "sinh" else math.inf
    except ValueError:
        return POLES.get((kind, x), math.nan)


_EXACT = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": _divide,
    "fma": lambda a, b, c: a * b + c,
}
_TO_WHOLE = {
    "floor": math.floor,
    "ceil": math.ceil,
    "trunc": math.trunc,
    "round_even": round,
    "round": lambda x: math.floor(abs(Fraction(x)) + Fraction(1, 2)),
}
APPROXIMATE = [
    "pow",
    "atan2",
    "exp",
    "exp2",
    "log",
    "log2",
    "erf",
    "sin",
    "cos",
    "tan",
    "asin",
    "acos",
    "atan",
    "sinh",
    "cosh",
    "tanh",
]
"""The C library may be an ulp out in these."""


def _float(kind, type, numbers):
    a, b = numbers[0], numbers[-1]
    if kind in _EXACT:
        if all(map(math.isfinite, numbers)) and not (kind == "div" and b == 0):
            # Python's own floats give a zero its sign.
            return _EXACT[kind](*map(Fraction, numbers)) or _EXACT[kind](*numbers)
        if kind == "fma" and math.isfinite(a) and math.isfinite(numbers[1]):
            return numbers[2]
        return _EXACT[kind](*numbers)
    if kind in _TO_WHOLE:
        return math.copysign(_TO_WHOLE[kind](a), a) if math.isfinite(a) else a
    match kind:
        case "min" | "max":
            known = [x for x in numbers if x == x] or [a]
            return (min if kind == "min" else max)(known, key=lambda x: (x, math.copysign(1, x)))
        case "rem":
            return math.nan if math.isinf(a) or b == 0 else math.fmod(a, b)
        case "sqrt":
            return _sqrt(a)
        case "rsqrt":
            return _float("div", type, [1.0, decode(encode(_sqrt(a), type), type)])
        case "pow":
            return _power(a, b)
        case "atan2":
            return math.atan2(a, b)
    return _library(kind, a)


def elementwise(kind, type, *bits):
    if type not in FRACTION_BITS:
        return encode(_integer(kind, type, bits), type)
    sign = 1 << WIDTH[type] - 1
    if kind in ("neg", "abs", "copysign"):
        return bits[0] & ~sign | {"neg": ~bits[0], "abs": 0, "copysign": bits[-1]}[kind] & sign
    numbers = [decode(each, type) for each in bits]
    if kind.startswith("is_"):
        return int(getattr(math, kind.replace("_", ""))(numbers[0]))
    return encode(_float(kind, type, numbers), type)


def compare(predicate, type, a, b):
    return int(getattr(operator, predicate)(decode(a, type), decode(b, type)))


def cast(bits, source, type):
    number = decode(bits, source)
    if type == "i1":
        return int(number != 0)
    if source in FRACTION_BITS and type not in FRACTION_BITS:
        low = -(1 << WIDTH[type] - 1) if type.startswith("s") else 0
        high = low + (1 << WIDTH[type]) - 1
        number = 0 if number != number else math.trunc(max(low, min(high, number)))
    return encode(number, type)
