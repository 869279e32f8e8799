"""Where each instruction came from, by `.file` and `.loc`."""

from __future__ import annotations

import os
import re
from collections.abc import Callable

from vyreir.diagnostics import Location, Source
from vyreir.formats.drafting.draft import Position
from vyreir.formats.ptx.syntax import Block, Directive, PtxError

_PLACE = r"\s+(\d{1,9})\s+(\d{1,9})\s+(\d{1,9})\b"
_LOC = re.compile(rf"\.loc{_PLACE}(?:[^/]*\binlined_at{_PLACE})?")
_FILE = re.compile(r'\.file\s+(\d{1,9})\s+"((?:[^"\\]|\\.)*)"')
_LIBRARY = re.compile(
    r"""^/usr/(include|lib)/ | /bin/\.\./ | /targets/[\w-]+/include/ | /CUDA/v[\d.]+/include/
    | (^/usr/local/cuda|^/opt/cuda|/cuda-[\d.]+|/nvidia/\w+)/include/
    | /include/(cccl|cub|cute|cutlass|thrust)/ | /include/cuda/(std/|__|\w+$)
    | /(cub/cub|thrust/thrust|numba_cuda|numba/(core|cpython|cuda|np))/
    | /triton/(language|experimental|tools)/ | /triton_helpers\.py$""",
    re.VERBOSE,
)


class Lines:
    """A position's file is one more than its number in `.file`, or 0 for the PTX itself."""

    def __init__(self, source: Source, top: Block, shown: Callable[[str], str]) -> None:
        self._source = source
        directives = (each for each in top.statements if isinstance(each, Directive))
        found = filter(None, (_FILE.match(each.text) for each in directives))
        paths = {int(each[1]) + 1: _unescaped(each[2]) for each in found}
        self._libraries = {n for n, at in paths.items() if is_library(at)}
        self.files = {number: shown(path) for number, path in paths.items()}
        self._latest: dict[tuple[str, ...], Position | None] = {}

    def start_kernel(self) -> None:
        self._latest.clear()

    def follow(self, directive: Directive) -> Position | None:
        """
        The innermost line of a `.loc` and its callers that is outside a library, if one is.
        `inlined_at` names a place and not a frame, so it means the latest `.loc` of that place.
        """
        if not (found := _LOC.match(directive.text)):
            raise PtxError("'.loc' takes a file, a line and a column", directive.offset)
        place, site = found.groups()[:3], found.groups()[3:]
        own = self._position(place, directive)
        # nvcc leaves out the caller of a place that it returns to.
        caller = self._latest.get(site if site[0] else place)
        if site[0] and not caller:
            caller = self._position(site, directive)
        chosen = min(filter(None, (own, caller)), key=self._is_in_library, default=None)
        self._latest[place] = chosen
        return chosen

    def _is_in_library(self, at: Position) -> bool:
        return at.file in self._libraries

    def _position(self, place: tuple[str, ...], directive: Directive) -> Position | None:
        """Line 0 is for code that belongs to no line."""
        file, line, column = map(int, place)
        if file + 1 not in self.files:
            message = f"no '.file' has the number {file}, so the text may be cut short"
            raise PtxError(message, directive.offset)
        return Position(file + 1, line, max(column, 1), 0) if line else None

    def locate(self, at: Position) -> Location:
        if not at.file:
            return self._source.locate(at.offset)
        return Location(self.files[at.file], at.line, at.column)


def is_library(path: str) -> bool:
    return bool(_LIBRARY.search(path.replace("\\", "/")))


def in_ptx(offset: int) -> Position:
    return Position(0, 0, 0, offset)


def _unescaped(path: str) -> str:
    r"""
    >>> _unescaped(r"C:\\caf\303\251\\new.cu")
    'C:\\café\\new.cu'
    """

    def byte(escape: re.Match[bytes]) -> bytes:
        return escape[2] or bytes([int(escape[1], 8)])

    return os.fsdecode(re.sub(rb'\\([0-3][0-7]{2})|\\([\\"])', byte, os.fsencode(path)))
