"""The keys of `vyre.toml`, and what each may hold."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Mapping
from functools import partial
from math import prod
from typing import Any, TypeVar

from vyreir.diagnostics import Source, VyreError, did_you_mean, one_of
from vyreir.diagnostics.limits import MAX_THREADS
from vyreir.formats.options import KernelOptions, launch_dims
from vyreir.hardware.targets import TARGETS
from vyreir.project.files import Rules, pattern
from vyreir.project.settings import REPORT_FORMATS, Settings
from vyreir.project.toml import Value

T = TypeVar("T")

_SPELLINGS = {"I": "include-dirs", "D": "defines", "arg": "args"}
_FLAGS_ONLY = ("fix", "diff", "output", "write-baseline", "no-baseline", "config", "from")


def settings_in(source: Source, is_shared: bool) -> Settings | None:
    """A file that `is_shared` with other tools has them under `[tool.vyre]`."""
    top = Value.parse(source)
    tools = top.table().get("tool")
    own = tools.table().get("vyre") if tools else None
    if is_shared and own is None:
        return None
    table = own if own and (is_shared or len(top.data) == 1) else top
    found = _read(table, _KEYS | _LAUNCH_KEYS)
    launches = found.pop("kernel", [])
    # An instance's own table wins over its template's, and both over the top of the file.
    launches.sort(key=lambda each: "<" not in each[0].name)
    if common := {key: found.pop(key) for key in KernelOptions._fields if key in found}:
        launches.append((KernelOptions(**common), table))
    folders = found.pop("include_dirs", {})
    found |= {"include_dirs": list(folders), "folders_at": folders}
    return Settings(**found, launches=launches, source=source)


def _read(table: Value, keys: Mapping[str, Callable[[Value], Any]]) -> dict[str, Any]:
    found = {}
    for spelled, value in table.table().items():
        key = _SPELLINGS.get(spelled, spelled)
        if key in _FLAGS_ONLY:
            value.fail(f"'{key}' is no setting", f"give --{key} on the command line")
        if key not in keys:
            advice = did_you_mean(key, keys) or f"expected {one_of(keys)}"
            if key in _KEYS:
                advice = "move it above the first [[kernel]]"
            value.fail(f"unknown key '{key}'", advice)
        if (field := key.replace("-", "_")) in found:
            value.fail(f"'{key}' is given twice")
        found[field] = keys[key](value)
    return found


def _located(value: Value, make: Callable[[], T]) -> T:
    try:
        return make()
    except VyreError as error:
        value.fail(error.diagnostics[0].message, error.diagnostics[0].help)


def _text(value: Value) -> str:
    if not value.of(str, "a string") or "\0" in value.data:
        value.fail(f"'{value.key}' cannot be empty or hold a null character")
    return str(value.data)


def _switch(value: Value) -> bool:
    return bool(value.of(bool, "true or false"))


def _count(value: Value) -> int:
    if not 0 <= value.of(int, "a whole number") < 1 << 63:
        value.fail(f"'{value.key}' cannot be negative or need over 63 bits")
    return int(value.data)


def _choice(value: Value, choices: Collection[str]) -> str:
    if (text := _text(value)) not in choices:
        message = f"'{value.key}' must be {one_of(choices)}, found '{text}'"
        value.fail(message, did_you_mean(text, choices))
    return text


def _path(value: Value) -> str:
    return os.path.normpath(os.path.join(os.path.dirname(value.source.name), _text(value)))


def _dims(value: Value) -> Any:
    sizes = [_count(each) for each in value.items()]
    return _located(value, lambda: launch_dims(sizes))


def _block(value: Value) -> Any:
    if (threads := prod(dims := _dims(value))) > MAX_THREADS:
        value.fail(f"a block of {threads} threads is over the limit of {MAX_THREADS}")
    return dims


def _args(value: Value) -> dict[str, str]:
    kinds, table = (int, float, bool, str), value.table()
    return {name: str(each.of(kinds, "a number")).lower() for name, each in table.items()}


def _gravity(value: Value) -> str:
    from vyreir.analysis.sites import SEVERITIES

    return _choice(value, (*SEVERITIES, "warning"))


def _ignores(value: Value) -> list[Any]:
    from vyreir.report.silence import Ignore

    text, by = _text(value), value.location
    return _located(value, lambda: Ignore.parse_list(text, by))


def _rules(value: Value) -> list[Rules]:
    lines = tuple(_located(each, partial(pattern, _text(each))) for each in value.items())
    return [Rules(lines, os.path.abspath(os.path.dirname(value.source.name)))]


def _kernel(value: Value) -> tuple[KernelOptions, Value]:
    value.of(dict, "[[kernel]] tables")
    if "name" not in (found := _read(value, {"name": _text} | _LAUNCH_KEYS)):
        next(iter(value.table().values()), value).fail("this [[kernel]] has no 'name'")
    return KernelOptions(**found), value


_LAUNCH_KEYS: dict[str, Callable[[Value], Any]] = {
    "grid": _dims,
    "block": _block,
    "args": _args,
    "shared-bytes": _count,
}
_KEYS: dict[str, Callable[[Value], Any]] = {
    "target": lambda value: _choice(value, TARGETS),
    "format": lambda value: _choice(value, REPORT_FORMATS),
    "fail-on": _gravity,
    "include-dirs": lambda value: {_path(each): each.location for each in value.items()},
    "defines": lambda value: [_text(each) for each in value.items()],
    "exclude": _rules,
    "ignore": lambda value: [each for item in value.items() for each in _ignores(item)],
    "kernel": lambda value: [_kernel(each) for each in value.items()],
    **dict.fromkeys(("baseline", "compile-commands"), _path),
    **dict.fromkeys(("const-budget", "shared-budget", "jobs"), _count),
    **dict.fromkeys(("as-written", "force-exclude", "nvcc", "verbose"), _switch),
}
