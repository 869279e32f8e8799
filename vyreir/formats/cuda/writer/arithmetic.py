"""
Scalars and vectors in CUDA C++.

An operator stands as it is wherever ranges prove that C++ means by it what we do. Elsewhere
signed arithmetic goes through unsigned, and a helper function states the rule.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from vyreir.dialect.literals import Number, float_to_bits, format_number
from vyreir.dialect.types import BF16, F16, F32, F64, I1, SI32, UI32, ValueType, integer_type
from vyreir.formats.source_text.arithmetic import (
    Arithmetic,
    division_is_plain,
    float_masks,
    is_subnormal,
)
from vyreir.formats.source_text.expressions import (
    LOGIC_SYMBOLS,
    SYMBOLS,
    Expr,
    Operand,
    Rank,
    binary,
    call,
    literal,
    member,
    name,
    unary,
)

# Each scalar's type, and the stem of its vectors' types.
_TYPES = {
    "i1": ("bool", "bool"),
    "ui8": ("unsigned char", "uchar"),
    "si8": ("signed char", "char"),
    "ui16": ("unsigned short", "ushort"),
    "si16": ("short", "short"),
    "ui32": ("unsigned", "uint"),
    "si32": ("int", "int"),
    "ui64": ("unsigned long long", "ulonglong"),
    "si64": ("long long", "longlong"),
    "f16": ("__half", "half"),
    "bf16": ("__nv_bfloat16", "bfloat16"),
    "f32": ("float", "float"),
    "f64": ("double", "double"),
}
_HEADERS = {F16: "cuda_fp16.h", BF16: "cuda_bf16.h"}
_SUFFIXES = {"ui32": "u", "si32": "", "ui64": "ull", "si64": "ll"}
_TO_BITS = {
    F16: "__half_as_ushort",
    BF16: "__bfloat16_as_ushort",
    F32: "__float_as_uint",
    F64: "__double_as_longlong",
}
_FROM_BITS = {
    F16: "__ushort_as_half",
    BF16: "__ushort_as_bfloat16",
    F32: "__uint_as_float",
    F64: "__longlong_as_double",
}
_INTRINSIC_WORDS = {"ui32": "uint", "si32": "int", "ui64": "ull", "si64": "ll"}
_MATHS = {"rem": "fmod", "min": "fmin", "max": "fmax", "abs": "fabs", "round_even": "rint"}

POINTLESS_COMPARISON = 186
SUBSCRIPT_OUT_OF_RANGE = 175


class CudaArithmetic(Arithmetic):
    def __init__(self) -> None:
        super().__init__()
        self.headers: set[str] = set()
        self.silenced: set[int] = set()
        """The numbers of nvcc's remarks on what the kernel itself does, such as `x < 0u`."""
        self._before_signing: dict[str, Expr] = {}

    def type_name(self, type: ValueType) -> str:
        scalar, stem = _TYPES[type.scalar.name]
        if type.scalar in _HEADERS:
            self.headers.add(_HEADERS[type.scalar])
        if type.width == 1:
            return scalar
        if _is_built_in(type):
            return f"{stem}{type.width}"
        definition = f"struct __align__({type.bytes}) @@ {{ {scalar} e[{type.width}]; }};"
        return self.define(f"{stem}x{type.width}", definition)

    def function(self, stem: str, result: ValueType, parameters: str, *body: str) -> str:
        """Define a helper. Those of one stem overload each other."""
        head = f"__device__ inline {self.type_name(result)} @@({parameters}) {{"
        return self.define(stem, "\n".join([head, *(f"  {line}" for line in body), "}"]))

    def convert(self, value: Expr, type: ValueType) -> Expr:
        return Expr(f"({self.type_name(type)}){value.within(Rank.UNARY)}", Rank.UNARY)

    def literal(self, number: Number, type: ValueType) -> Expr:
        if type is I1:
            return literal("true" if number else "false")
        if type.is_float:
            return self._float_literal(float(number), type)
        if type.bits < 32:
            return literal(f"({self.type_name(type)}){number}", Rank.UNARY)
        suffix = _SUFFIXES[type.name]
        if type.is_signed and number == type.minimum:
            return literal(f"({number + 1}{suffix} - 1)")
        is_pattern = not type.is_signed and number >= 1 << 24
        return literal(f"0x{number:X}{suffix}" if is_pattern else f"{number}{suffix}")

    def _float_literal(self, number: float, type: ValueType) -> Expr:
        if not math.isfinite(number) or is_subnormal(number, type):
            bits = integer_type(type.bits)
            pattern = literal(f"0x{float_to_bits(number, type):X}{_SUFFIXES.get(bits.name, '')}")
            return literal(self.bitcast(pattern, bits, type).text)
        if type.bits == 16:
            return literal(self._narrow(self.literal(number, F32), type).text)
        # Digits are chosen to survive a trip through a double, and C++ reads them directly.
        text = format_number(number, type)
        return literal(f"{text}f" if type is F32 else text)

    def _widen(self, value: Expr, type: ValueType) -> Expr:
        """Sixteen-bit floats compute as `float`, which is wide enough to round them correctly."""
        if type not in _HEADERS:
            return value
        self.type_name(type)
        return call(f"__{_TYPES[type.name][1]}2float", value)

    def _narrow(self, value: Expr, type: ValueType) -> Expr:
        if type not in _HEADERS:
            return value
        self.type_name(type)
        return call(f"__float2{_TYPES[type.name][1]}", value)

    def apply(self, kind: str, args: Sequence[Operand]) -> Expr:
        type, first = args[0].type, args[0].expr
        if type is I1:
            if kind == "not":
                return unary("!", first)
            return binary(first, LOGIC_SYMBOLS[kind], args[1].expr)
        if type.is_float:
            return self._float(kind, [arg.expr for arg in args], type)
        if kind in ("add", "sub", "mul", "neg", "shl"):
            return self._wrapping(kind, args)
        result = self._integer(kind, args)
        return self.convert(result, type) if type.bits < 32 else result

    def _float(self, kind: str, args: list[Expr], type: ValueType) -> Expr:
        if kind == "fma" and type.bits == 16:
            return call("__hfma", *args)
        wide = F64 if type is F64 else F32
        args = [self._widen(arg, type) for arg in args]
        suffix = "f" if wide is F32 else ""
        if kind.startswith("is_"):
            return call(kind.replace("_", ""), *args)
        # nvcc would fuse a plain product into a sum, and makes some divisions products.
        if kind == "mul" or (kind == "div" and args[1].is_literal):
            result = call(f"__{suffix or 'd'}{kind}_rn", *args)
        elif kind in ("add", "sub", "div"):
            result = binary(args[0], SYMBOLS[kind], args[1])
            if all(arg.is_literal for arg in args):
                result = call(f"__{suffix or 'd'}{kind}_rn", *args)
        elif kind == "neg":
            result = unary("-", args[0])
        elif kind == "rsqrt":
            root = self._widen(self._narrow(call(f"sqrt{suffix}", *args), type), type)
            result = binary(self.literal(1, wide), "/", root)
        else:
            result = call(_MATHS.get(kind, kind) + suffix, *args)
        return self._narrow(result, type)

    def _unsigned(self, value: Operand) -> Expr:
        """As an unsigned number of at least 32 bits, which C++ lets wrap."""
        unsigned = integer_type(max(value.type.bits, 32))
        return self._before_signing.get(value.expr.text) or self.cast(value, unsigned)

    def _wrapping(self, kind: str, args: Sequence[Operand]) -> Expr:
        type = args[0].type
        is_plain = type.bits >= 32 and (not type.is_signed or _cannot_overflow(kind, args))
        values = [
            arg.expr if is_plain else self._unsigned(arg) for arg in args[: 2 - (kind == "shl")]
        ]
        if kind == "neg" and is_plain and type.is_signed:
            result = unary("-", values[0])
        elif kind == "neg":
            result = binary(self.zero(integer_type(max(type.bits, 32))), "-", values[0])
        else:
            rhs = self.shift_count(args[1]) if kind == "shl" else values[1]
            result = binary(values[0], SYMBOLS[kind], rhs)
        if is_plain:
            return result
        signed = self.convert(result, type)
        self._before_signing[signed.text] = result
        return signed

    def _integer(self, kind: str, args: Sequence[Operand]) -> Expr:
        """A narrow result is left promoted."""
        type, values = args[0].type, [arg.expr for arg in args]
        if kind in ("and", "or", "xor") or (kind in ("div", "rem") and division_is_plain(*args)):
            return binary(values[0], SYMBOLS[kind], values[1])
        if kind == "shr":
            return binary(values[0], ">>", self.shift_count(args[1]))
        if kind == "not":
            return unary("~", values[0])
        if kind in ("min", "max"):
            return call(kind, *values)
        if kind == "abs" and not type.is_signed:
            return values[0]
        if kind == "mul_high" and type.bits >= 32:
            wide = "64" if type.bits == 64 else ""
            return call(f"__{'' if type.is_signed else 'u'}mul{wide}hi", *values)
        parameters = ", ".join(f"{self.type_name(type)} {each}" for each in "ab"[: len(args)])
        return call(self.function(kind, type, parameters, *self._rule(kind, type)), *values)

    def _rule(self, kind: str, type: ValueType) -> list[str]:
        """The body of the helper for an op on `a` and `b`."""
        own, bits = self.type_name(type), type.bits
        unsigned = self.type_name(integer_type(bits))
        a, b = (each if not type.is_signed else f"({unsigned}){each}" for each in "ab")
        ll, spare = ("ll", 0) if bits == 64 else ("", 32 - bits)
        less_spare = f" - {spare}" if spare else ""
        negated = f"({own})(0u - {a})"
        match kind:
            case "div":
                by_minus_one = f"b == -1 ? {negated} : " if type.is_signed else ""
                ones = self.literal(type.wrap(-1), type)
                return [f"return b == 0 ? {ones} : {by_minus_one}a / b;"]
            case "rem":
                return [f"return b == 0{' || b == -1' if type.is_signed else ''} ? 0 : a % b;"]
            case "abs":
                return [f"return a < 0 ? {negated} : a;"]
            case "mul_high":
                return [f"return ({'int' if type.is_signed else 'unsigned'})a * b >> {bits};"]
            case "rotl" | "rotr":
                there, back = ("<<", ">>") if kind == "rotl" else (">>", "<<")
                most = bits - 1
                return [f"return {a} {there} (b & {most}) | {a} {back} ((0u - {b}) & {most});"]
            case "popcount":
                return [f"return __popc{ll}({a});"]
            case "clz":
                return [f"return __clz{ll}({a}){less_spare};"]
            case "ctz":
                return [f"return a == 0 ? {bits} : __ffs{ll}({a}) - 1;"]
        assert kind == "reverse_bits"
        return [f"return __brev{ll}({a}){f' >> {spare}' if spare else ''};"]

    def compare(self, predicate: str, lhs: Operand, rhs: Operand) -> Expr:
        zero = rhs if predicate in ("lt", "ge") else lhs
        is_ordering = predicate not in ("eq", "ne") and not (
            lhs.type.is_signed or lhs.type.is_float
        )
        if is_ordering and zero.low == 0 and (zero.high == 0 or zero.expr.is_literal):
            self.silenced.add(POINTLESS_COMPARISON)
        left, right = self._widen(lhs.expr, lhs.type), self._widen(rhs.expr, rhs.type)
        return binary(left, SYMBOLS[predicate], right)

    def select(self, condition: Expr, if_true: Expr, if_false: Expr, type: ValueType) -> Expr:
        parts = (part.within(Rank.LOGIC) for part in (condition, if_true, if_false))
        return Expr("{} ? {} : {}".format(*parts), Rank.CHOICE)

    def cast(self, value: Operand, type: ValueType) -> Expr:
        source, expr = value.type, value.expr
        if source is type:
            return expr
        if source.is_integer and type.is_integer and expr.is_literal and value.low == value.high:
            return self.literal(type.wrap(value.low), type)
        if source in _HEADERS:
            return self.cast(Operand.of(self._widen(expr, source), F32), type)
        if type is I1:
            return binary(expr, "!=", self.zero(source))
        if type in _HEADERS:
            return self._to_half(value, type)
        if source.is_float and type.is_integer:
            return self._truncate(expr, source, type)
        if source is F64:
            return call("__double2float_rn", expr)
        if source.is_signed and type is integer_type(max(source.bits, 32)) and source.bits >= 32:
            return self._before_signing.get(expr.text) or self.convert(expr, type)
        return self.convert(expr, type)

    def _to_half(self, value: Operand, type: ValueType) -> Expr:
        """Going through `float` would round twice."""
        source, stem = value.type, _TYPES[type.name][1]
        self.type_name(type)
        if source is F64:
            return call(f"__double2{stem}", value.expr)
        if source.name in _INTRINSIC_WORDS:
            return call(f"__{_INTRINSIC_WORDS[source.name]}2{stem}_rn", value.expr)
        return self._narrow(self.cast(value, F32), type)

    def _truncate(self, value: Expr, source: ValueType, type: ValueType) -> Expr:
        """The intrinsics saturate, but only from `float` to 32 bits do they make NaN zero."""
        wide = type if type.bits >= 32 else SI32
        intrinsic = f"__{self.type_name(source)}2{_INTRINSIC_WORDS[wide.name]}_rz"
        if source is F32 and type.bits == 32:
            return call(intrinsic, value)
        whole = f"{intrinsic}(x)"
        if type.bits < 32:
            whole = f"min(max({whole}, {type.minimum}), {type.maximum})"
        parameter, body = f"{self.type_name(source)} x", f"return isnan(x) ? 0 : {whole};"
        return call(self.function(f"to_{type.name}", type, parameter, body), value)

    def bitcast(self, value: Expr, source: ValueType, type: ValueType) -> Expr:
        if source is type:
            return value
        own, other = self.type_name(type), self.type_name(source)
        if source.width > 1 or type.width > 1:
            body = (f"{own} result;", "memcpy(&result, &x, sizeof result);", "return result;")
            stem = f"as_{own.removeprefix('vyre_') if type.width > 1 else type.name}"
            return call(self.function(stem, type, f"{other} x", *body), value)
        if source.is_float:
            bits = integer_type(source.bits, signed=source is F64)
            return self.bitcast(call(_TO_BITS[source], value), bits, type)
        if type.is_float:
            bits = integer_type(type.bits, signed=type is F64)
            return call(_FROM_BITS[type], self.bitcast(value, source, bits))
        return self.convert(value, type)

    def element(self, vector: Expr, type: ValueType, position: int) -> Expr:
        return member(vector, f".{'xyzw'[position]}" if _is_built_in(type) else f".e[{position}]")

    def pack(self, elements: Sequence[Expr], type: ValueType) -> Expr:
        if _is_built_in(type):
            return call(f"make_{self.type_name(type)}", *elements)
        return Expr(f"{self.type_name(type)}{{{{{', '.join(map(str, elements))}}}}}")

    def flush(self, value: Expr, type: ValueType) -> Expr:
        bits = integer_type(type.bits)
        sign, infinity, nan = (self.literal(mask, bits) for mask in float_masks(type))
        kept = self.bitcast(name("kept"), bits, type)
        helper = self.function(
            "flush",
            type,
            f"{self.type_name(type)} x",
            f"{self.type_name(bits)} kept = {self.bitcast(name('x'), type, bits)};",
            f"if ((kept & {infinity}) == 0) kept &= {sign};",
            f"if ((kept & ~{sign}) > {infinity}) kept = {nan};",
            f"return {kept};",
        )
        return call(helper, value)

    def advance(self, counter: Expr, step: Expr, upper: Expr, type: ValueType) -> Expr:
        own, unsigned = self.type_name(type), self.type_name(integer_type(type.bits))
        if type is UI32 or type is integer_type(64):
            body = ["return end - i > step ? i + step : end;"]
        else:
            body = [
                f"const {unsigned} left = ({unsigned})end - ({unsigned})i;",
                f"const {unsigned} stride = ({unsigned})step;",
                f"return left > stride ? ({own})(({unsigned})i + stride) : end;",
            ]
        helper = self.function("next", type, f"{own} i, {own} step, {own} end", *body)
        return call(helper, counter, step, upper)


def _is_built_in(vector: ValueType) -> bool:
    return vector.width <= 4 and vector.scalar not in (I1, F16, BF16)


def _cannot_overflow(kind: str, args: Sequence[Operand]) -> bool:
    type, a, b = args[0].type, args[0], args[-1]
    if kind == "shl":
        return a.low >= 0 and b.lies_in(0, type.bits - 1) and a.high << b.high <= type.maximum
    ends = {
        "add": [a.low + b.low, a.high + b.high],
        "sub": [a.low - b.high, a.high - b.low],
        "mul": [x * y for x in (a.low, a.high) for y in (b.low, b.high)],
        "neg": [-a.low, -a.high],
    }[kind]
    return type.minimum <= min(ends) and max(ends) <= type.maximum
