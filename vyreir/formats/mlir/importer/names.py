"""The names that the user gave to values, which mlir-opt does not keep."""

from __future__ import annotations

import re
from functools import cache

from vyreir.diagnostics import Source
from vyreir.formats.mlir.parsing.generic import Op, Value

_NAME = re.compile(r"%[\w$.-]+")
_NUMBERED = re.compile(r"(arg)?[0-9]*")
_COLUMNS_SEARCHED = 200
_LINES_SEARCHED = 32


class Names:
    """
    With the `original` that mlir-opt converted, names are read from it at each value's location.

    A name that only numbers its value, as `%3` and `%arg0` do, counts as none.
    """

    def __init__(self, original: Source | None) -> None:
        self._line = cache(original.line) if original else None

    def of_results(self, op: Op) -> list[str | None]:
        names = [result.name for result in op.results]
        if self._line and names:
            _, line, column = op.position
            before = (self._line(line) or "")[max(column - _COLUMNS_SEARCHED, 0) : column - 1]
            written = _NAME.findall(before) if before.rstrip().endswith("=") else []
            names = written[-len(names) :] if len(written) >= len(names) else [""] * len(names)
        return [_meaningful(name) for name in names]

    def of_argument(self, argument: Value) -> str | None:
        if not self._line:
            return _meaningful(argument.name)
        if argument.position is None:
            return None
        _, line, column = argument.position
        written = _NAME.match(self._line(line) or "", column - 1)
        return _meaningful(written[0]) if written else None

    def of_attribution(self, argument: Value, keyword: str, number: int) -> str | None:
        """Outlining locates the `workgroup(…)` and `private(…)` of a `gpu.launch` at the launch."""
        if self._line is None or argument.position is None:
            return None
        _, line, column = argument.position
        lines = (self._line(each) or "" for each in range(line, line + _LINES_SEARCHED))
        head = re.sub(r"//.*", "", "\n".join(lines)[column - 1 :])
        listed = re.match(rf"gpu\.launch\b[^{{]*?\b{keyword}\s*\(([^{{]*)", head)
        written = _NAME.findall(listed[1]) if listed else []
        return _meaningful(written[number]) if number < len(written) else None


def _meaningful(name: str) -> str | None:
    stem = name[1:].partition("#")[0]
    return None if _NUMBERED.fullmatch(stem) else stem
