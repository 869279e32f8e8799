"""MLIR's types and attributes, read from their text. `Invalid` says what is wrong."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import NamedTuple

from vyreir.diagnostics.limits import MAX_INPUT_BYTES
from vyreir.dialect import literals
from vyreir.dialect.fragments import ACCUMULATORS, ELEMENTS, FACTORS, WARP, Fragment
from vyreir.dialect.keywords import Role
from vyreir.dialect.literals import Number
from vyreir.dialect.op_rules import Invalid
from vyreir.dialect.types import I1, SCALARS, SI64, UI8, UI32, ValueType
from vyreir.syntax.spelling import unquote

STRING = r'"(?:[^"\\\n]++|\\.)*+"'
SYMBOL = rf"@(?:{STRING}|[\w$.-]+)"
SKIPPED = rf"{STRING}|//[^\n]*"
"""A string or a comment, which a search of the text passes over."""
DYNAMIC = -(2**63)
"""Stands for an operand in a list such as `static_offsets`."""
MOST_ELEMENTS = 4096

_MARK = re.compile(rf'{STRING}|//[^\n]*|->|[<>]=|[][(){{}}<>,\n"]')
_CLOSING = {"(": ")", "[": "]", "{": "}", "<": ">"}
_ENTRY = re.compile(rf"({STRING}|[\w$.-]+)\s*(?:=\s*(.*))?", re.DOTALL)
_SHAPED = re.compile(r"(vector|memref)\s*<\s*((?:(?:[0-9]+|\?)\s*x\s*)*+)(.*)>", re.DOTALL)
_MATRIX = "!gpu.mma_matrix"
_SPACES = {"0": "global", "1": "global", "3": "shared", "4": "constant", "5": "private"}
_SPACE_WORDS = {
    **dict.fromkeys(("global", "StorageBuffer", "CrossWorkgroup", "storage_buffer"), "global"),
    **dict.fromkeys(("uniform_buffer", "fat_raw_buffer"), "global"),
    **dict.fromkeys(("workgroup", "Workgroup", "shared"), "shared"),
    **dict.fromkeys(("private", "Private", "Function", "local"), "private"),
    "constant": "constant",
}


class Unsupported(Invalid):
    """It may be valid MLIR, whose meaning we do not know."""


def end_of_item(text: str, start: int, stops: str) -> int:
    """The offset of the first of `stops` outside brackets and strings, or the text's end."""
    awaited: list[str] = []
    for mark in _MARK.finditer(text, start):
        token = mark[0]
        if len(token) > 1:
            continue
        if not awaited and token in stops:
            return mark.start()
        if token in _CLOSING:
            awaited.append(_CLOSING[token])
        elif token not in ",\n" and (not awaited or awaited.pop() != token):
            raise Invalid(f"a '{token}' from here on has no partner")
    return len(text)


def items(text: str) -> list[str]:
    """
    >>> items("[1, [2, 3]]")
    ['1', '[2, 3]']
    """
    inner, found, start = text.strip()[1:-1], [], 0
    if "//" in inner:
        inner = re.sub(rf"({STRING})|//[^\n]*", lambda match: match[1] or "", inner)
    while start < len(inner):
        end = end_of_item(inner, start, ",")
        found.append(inner[start:end].strip())
        start = end + 1
    return [] if found == [""] else found


def entries(text: str) -> dict[str, str]:
    """A unit attribute has empty text."""
    found = {}
    for item in items(text):
        if not (entry := _ENTRY.fullmatch(item)):
            raise Invalid(f"expected an attribute, found '{item[:40]}'")
        found[string(entry[1])] = entry[2] or ""
    return found


def string(text: str) -> str:
    """A string, a bare name or a symbol."""
    text = text.removeprefix("@")
    quoted = re.match(STRING, text)
    try:
        return unquote(quoted[0]).decode("utf-8", "surrogateescape") if quoted else text
    except ValueError as error:
        raise Invalid(str(error)) from None


def integer(text: str) -> int:
    value = literals.parse_integer(text.partition(":")[0].strip())
    if value is None:
        raise Invalid(f"expected an integer, found '{text[:40]}'")
    return value


def integers(text: str) -> list[int]:
    """From `array<i32: 1, 2>` or `[1, 2]`."""
    if text.startswith("array"):
        text = f"<{text.partition(':')[2] or '>'}"
    return [integer(item) for item in items(text)]


def keyword(text: str) -> str:
    """
    >>> keyword("#gpu<dim x>"), keyword("#gpu.dim<x>")
    ('x', 'x')
    """
    return str(["", *re.findall(r"\w+", text)][-1])


def enum(text: str, names: Sequence[str], what: str) -> str:
    """
    >>> enum("1 : i64", ["eq", "ne"], "predicate"), enum("#index<pred eq>", ["eq"], "predicate")
    ('ne', 'eq')
    """
    name = dict(enumerate(names)).get(integer(text), "") if text[:1].isdigit() else keyword(text)
    if name not in names:
        raise Invalid(f"unknown {what} {text[:40]}")
    return name


class Type(NamedTuple):
    """A scalar or a vector. Signless integers count as unsigned, and `index` as si64."""

    scalar: ValueType
    is_index: bool = False
    shape: tuple[int, ...] | None = None


class MemRef(NamedTuple):
    element: Type
    is_signless: bool
    shape: tuple[int | None, ...]
    layout: str
    space: str


@lru_cache(maxsize=1024)
def value_type(text: str) -> Type:
    if text == "index":
        return Type(SI64, is_index=True)
    if scalar := SCALARS.get(text) or SCALARS.get(f"u{text}"):
        return Type(scalar)
    if text.startswith(_MATRIX) and (fragment := fragment_type(text)):
        scalar = UI32 if fragment.element == "si32" else fragment.type
        return Type(scalar, shape=(prod(fragment.extents) // WARP,))
    shaped = _SHAPED.fullmatch(text)
    if shaped and shaped[1] == "vector" and "?" not in shaped[2] and "<" not in shaped[3]:
        shape = tuple(map(integer, shaped[2].split("x")[:-1]))
        if not 0 < prod(shape) <= MOST_ELEMENTS or len(shape) > 16:
            raise Unsupported(f"a vector must have from 1 to {MOST_ELEMENTS} elements")
        if not shaped[3].startswith("["):
            return value_type(shaped[3].strip())._replace(shape=shape)
    raise Unsupported(f"the type {text[:80]} is not supported")


@lru_cache(maxsize=64)
def fragment_type(text: str) -> Fragment | None:
    """
    >>> fragment_type('!gpu.mma_matrix<8x16xf32, "BOp">')[1:]
    ('m16n16k8', 'tf32')
    """
    parts = re.fullmatch(rf'{_MATRIX}<(\d+)x(\d+)x(\w+),"([ABC])Op">', "".join(text.split()))
    if not parts:
        return None
    role = list(Role)["ABC".index(parts[4])]
    names, known = (
        ({"i32": "si32"}, ACCUMULATORS) if parts[4] == "C" else ({"f32": "tf32"}, FACTORS)
    )
    element = names.get(parts[3], parts[3])
    shapes = ELEMENTS[element].wmma_shapes if element in known else ()
    fragments = (Fragment(role, shape, element) for shape in shapes)
    return next((f for f in fragments if tuple(map(str, f.extents)) == parts.group(1, 2)), None)


@lru_cache(maxsize=1024)
def plain_type(text: str) -> Type | None:
    try:
        return value_type(text)
    except Unsupported:
        return None


def check_type(text: str) -> None:
    """That we have values of it. A pointer is one as long as it is known where it points."""
    if is_memref(text):
        memref_type(text)
    elif not text.startswith("!llvm.ptr"):
        value_type(text)


def is_memref(text: str) -> bool:
    return text.startswith("memref")


def is_memory(text: str) -> bool:
    """A tensor is memory that has no place yet."""
    return bool(re.search(r"memref|tensor|\.ptr\b", text))


def is_only_data(text: str) -> bool:
    """Whether a value of the type cannot lead to memory."""
    return not is_memory(text) and "!" not in text.removeprefix(_MATRIX)


def as_bytes(text: str) -> MemRef:
    """Any memref or pointer as its bytes, as far as its text tells their number and space."""
    sizes, element, inside = "?", "", re.findall(r"^!llvm\.ptr<(\d+)>", text)
    if shaped := _SHAPED.fullmatch(text):
        sizes, (element, *inside) = shaped[2], items(f"<{shaped[3]}>")
    bits = re.fullmatch(r"(complex<)?[a-z]+(\d+)(?:E\w*)?>?", element)
    length = None
    if bits and "?" not in sizes:
        count = prod(map(integer, sizes.split("x")[:-1]), start=2 if bits[1] else 1)
        length = -(-count * int(bits[2]) // 8)
    space = _known_space(inside[-1]) if inside else None
    return MemRef(Type(UI8), True, (length,), "", space or "global")


@lru_cache(maxsize=1024)
def memref_type(text: str) -> MemRef:
    shaped = _SHAPED.fullmatch(text)
    if not shaped or shaped[1] != "memref" or shaped[3].startswith("*"):
        raise Unsupported(f"the type {text[:80]} is not supported")
    element, *rest = items(f"<{shaped[3]}>")
    layout = rest.pop(0) if rest and rest[0].startswith(("strided", "affine_map")) else ""
    space = _memory_space(rest[0]) if rest else "global"
    shape = tuple(None if "?" in size else integer(size) for size in shaped[2].split("x")[:-1])
    return MemRef(value_type(element), "ui" not in element, shape, layout, space)


def _known_space(text: str) -> str | None:
    return _SPACES.get(text.partition(" ")[0]) or _SPACE_WORDS.get(keyword(text))


def _memory_space(text: str) -> str:
    if space := _known_space(text):
        return space
    raise Unsupported(f"the memory space {text[:80]} is not supported")


def number(text: str, type: ValueType) -> Number:
    """An integer's bits may be written signed or unsigned."""
    text = text.partition(":")[0].strip()
    if not type.is_float and text not in ("true", "false"):
        return type.wrap(integer(text))
    try:
        return literals.parse_number(text, type)
    except ValueError as error:
        raise Invalid(str(error)) from None


def dense_bytes(text: str, type: ValueType, count: int) -> bytes:
    """
    The `count` elements of `dense<...>`, as a buffer holds them. Zeros at the end may be left out.

    >>> dense_bytes('dense<"0x05">', I1, 3)
    b'\\x01\\x00\\x01'
    """
    if not (dense := re.match(r"dense\s*<([^<>]*)>", text)):
        raise Unsupported(f"the constant {text[:40]} is not supported")
    body = dense[1].strip()
    if not body.startswith('"0x'):
        numbers = (number(item, type) for item in re.findall(r"[^][,\s]+", body))
        data = literals.array_literal(numbers, type).data.data
    elif not re.fullmatch('"0x(?:[0-9A-Fa-f]{2})*+"', body):
        raise Invalid("its hexadecimal is malformed")
    elif type is not I1:
        data = bytes.fromhex(body[3:-1])
    elif len(data := bytes.fromhex(body[3:-1])) == count or data in (b"\0", b"\xff"):
        data = bytes(map(bool, data))
    else:
        data = bytes(byte >> bit & 1 for byte in data for bit in range(8))[:count]
    if len(data) not in (type.bytes, count * type.bytes):
        raise Invalid(f"it needs {count} elements")
    if len(data) > type.bytes or not any(data):
        return data
    if count * type.bytes > MAX_INPUT_BYTES:
        raise Invalid(f"it is larger than the limit of {MAX_INPUT_BYTES >> 20} MiB")
    return data * count


def dense_numbers(text: str, type: ValueType, count: int) -> list[Number]:
    """The elements of `dense<...>`."""
    data = dense_bytes(text, type, count).ljust(count * type.bytes, b"\0")
    return literals.array_values(literals.bytes_literal(data, type))
