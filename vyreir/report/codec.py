"""
Typed reports to JSON and back, from the dataclasses' annotations.

A dataclass among literals is written as vyre-lower writes an enum's variant:
`"Broadcast"`, or `{"Strided": {"stride": 4}}`.
"""

from __future__ import annotations

import json
from dataclasses import MISSING, fields, is_dataclass
from enum import Enum, EnumType
from functools import cache, lru_cache
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from vyreir.diagnostics import Location, VyreError, one_of

T = TypeVar("T")

_JSON_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string", NoneType: "null"}
# Most keys and values recur at every site.
_plain = lru_cache(maxsize=4096, typed=True)(json.dumps)


@cache
def _fields(record: Any) -> dict[str, Any]:
    return get_type_hints(record)


@cache
def _required(record: Any) -> list[str]:
    """A stored report may lack a field that has a default, but not its version."""
    optional = (
        {each.name for each in fields(record) if each.default is not MISSING}
        if is_dataclass(record)
        else set()
    )
    return [
        name
        for name, type in _fields(record).items()
        if name not in optional or get_origin(type) is Literal
    ]


def _is_record(type: Any) -> bool:
    return type is Location or is_dataclass(type)


def _alternatives(type: Any) -> tuple[Any, ...]:
    return get_args(type) if get_origin(type) in (Union, UnionType) else ()


@cache
def _choices(type: Any) -> tuple[Any, ...]:
    """The members of a literal or an enum."""
    if isinstance(type, EnumType):
        return tuple(type)
    return get_args(type) if get_origin(type) is Literal else ()


@cache
def _is_tagged(type: Any) -> bool:
    return any(map(_choices, _alternatives(type)))


def encode(value: Any, declared: Any = None) -> Any:
    if type(value) in _JSON_TYPES:
        return value
    if type(value) is tuple:
        return [item if type(item) is int else encode(item) for item in value]
    if isinstance(value, Enum):
        return value.value
    record: Any = type(value)
    values = {name: encode(getattr(value, name), of) for name, of in _fields(record).items()}
    return {record.__name__: values} if _is_tagged(declared) else values


def dumps(data: Any) -> str:
    """Indented, but with each list of plain values on one line."""

    def dump(value: Any, indent: str) -> str:
        inner = indent + "  "
        if isinstance(value, dict) and value:
            lines = (f"{inner}{_plain(key)}: {dump(v, inner)}" for key, v in value.items())
            return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
        if isinstance(value, list) and value and isinstance(value[0], dict):
            return "[\n" + ",\n".join(inner + dump(v, inner) for v in value) + f"\n{indent}]"
        return json.dumps(value) if isinstance(value, (list, dict)) else _plain(value)

    return dump(data, "") + "\n"


def loads(record: type[T], text: str | bytes) -> T:
    try:
        data = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise VyreError.at(None, f"the report is not JSON: {error}") from None
    result: T = decode(record, data, "report")
    return result


def decode(declared: Any, data: Any, path: str) -> Any:
    for type in _alternatives(declared) or (declared,):
        if choices := _choices(type):
            if data in choices and not isinstance(data, bool):
                return choices[choices.index(data)]
        elif get_origin(type) is tuple:
            if isinstance(data, list):
                item = get_args(type)[0]
                return tuple(decode(item, each, f"{path}[{n}]") for n, each in enumerate(data))
        elif not _is_record(type):
            if data.__class__ is type or (type is float and data.__class__ is int):
                return data
        elif isinstance(data, dict):
            if not _is_tagged(declared):
                return _decode_record(type, data, path)
            if list(data) == [type.__name__]:
                return decode(type, data[type.__name__], f"{path}.{type.__name__}")
    raise VyreError.at(None, f"{path} must be {one_of(_expected(declared))}")


def _decode_record(record: Any, data: dict[str, Any], path: str) -> Any:
    values = {}
    for name, type in _fields(record).items():
        if name in data:
            values[name] = decode(type, data[name], f"{path}.{name}")
        elif name in _required(record):
            raise VyreError.at(None, f"{path} has no field '{name}'")
    return record(**values)


def _expected(type: Any) -> list[str]:
    if alternatives := _alternatives(type):
        return [words for each in alternatives for words in _expected(each)]
    if choices := _choices(type):
        return list(map(json.dumps, choices))
    if _is_record(type):
        return [f"a {type.__name__} object"]
    return ["null" if type is NoneType else f"a JSON {_JSON_TYPES.get(type, 'array')}"]
