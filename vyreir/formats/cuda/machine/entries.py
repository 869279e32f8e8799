"""
The kernels in nvcc's PTX of one file. A file may have hundreds, so each is cut out by the layout
that nvcc always writes, and only those that are wanted are parsed.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple

from vyreir.diagnostics import Location, Source, VyreError
from vyreir.dialect.collecting import grouped, reachable
from vyreir.dialect.kernel_names import in_toolkit_types, qualified_name
from vyreir.dialect.locations import first_line, location_attr
from vyreir.dialect.ops import KernelOp
from vyreir.formats.options import ReadOptions
from vyreir.formats.ptx.buffers import demangled
from vyreir.formats.ptx.lines import is_library
from vyreir.formats.ptx.reader import PtxFile, kernel_name
from vyreir.formats.ptx.syntax import PtxError

_NAME = "nvcc's PTX"
_SECTION = re.compile(r"\n\t\.section\b[^{}]*\{[^{}]*\}")
_START = re.compile(
    r"\n(?=\.(?:version|target|address_size|visible|extern|weak|common|entry|func|global|const"
    r"|shared)\b|\t\.file\b)"
)
_DECLARED = re.compile(r"(?:\.\w+\s+(?:\d+\s+|\([^()]*\)\s*)?)+([A-Za-z_$][\w$]*)")
# nvcc puts static functions in a namespace whose name changes from run to run.
_UNNAMED = re.compile(r"\(anonymous namespace\)::|\b_INTERNAL_\w+::")
_WORD = re.compile(r"[A-Za-z_$][\w$]*")
_FIRST_PLACE = re.compile(r"\.loc\s+(\d+)\s+(\d+)")
_FILE = re.compile(r'\t\.file\s+(\d+)\s+"(.*)"')


class Entry(NamedTuple):
    symbol: str
    name: str
    """With its template arguments."""
    is_in_library: bool


def signature(symbol: str) -> str:
    """
    What clang's symbol and nvcc's have in common.

    >>> signature("_ZL4copyPi"), signature("__nv_static_4__a_b__ZN12_GLOBAL__N_14copyEPi")
    ('copy(int*)', 'copy(int*)')
    >>> signature("_Z1kIXadL_ZN14_INTERNAL_a_cu1fEvEEEvv") == signature("_Z1kIXadL_ZL1fvEEEvv")
    True
    """
    return in_toolkit_types(_UNNAMED.sub("", demangled(_unprefixed(symbol))))


def _unprefixed(symbol: str) -> str:
    """With `-rdc`, a static kernel is named after its file too."""
    found = re.match(r"__nv_static_(\d+)_", symbol)
    return symbol[found.end() + int(found[1]) + 1 :] if found else symbol


def _top_level(text: str) -> list[str]:
    """Inline assembly may declare things at the start of a line too."""
    parts, depth = list[str](), 0
    for part in _START.split(_SECTION.sub("", text)):
        parts.append(f"{parts.pop()}\n{part}" if depth > 0 else part)
        depth += 0 if part.startswith("\t.file") else part.count("{") - part.count("}")
    return parts


class Entries:
    def __init__(self, text: str, shown: Callable[[str], str]) -> None:
        """`shown` gives the user's name for a path that nvcc recorded."""
        self.text, self._shown, parts = text, shown, _top_level(text)
        self._common: list[str] = []
        declared = []
        for number, part in enumerate(parts):
            if part.startswith((".version", ".target", ".address_size", "\t.file")):
                self._common.append(part)
            elif found := _DECLARED.match(part):
                declared.append((found[1], (number, part)))
        self._declared = grouped(declared)
        files = filter(None, map(_FILE.match, self._common))
        libraries = {each[1] for each in files if is_library(each[2])}
        self.by_symbol: dict[str, Entry] = {}
        for symbol, (_, part) in declared:
            if ".entry" in part.partition(symbol)[0] and not part.startswith(".extern"):
                place = _FIRST_PLACE.search(part)
                name = _UNNAMED.sub("", kernel_name(_unprefixed(symbol)))
                self.by_symbol[symbol] = Entry(symbol, name, bool(place and place[1] in libraries))
        self._by_signature = {signature(each): e for each, e in self.by_symbol.items()}
        self._by_name = grouped((qualified_name(e.name), e) for e in self.by_symbol.values())
        self._latest: tuple[Entry, PtxFile] | None = None

    def exactly(self, symbol: str) -> Entry | None:
        """By the symbol that clang gives it, where a library's types may have other names."""
        name = in_toolkit_types(kernel_name(_unprefixed(symbol)))
        namesakes = [each for each in self.named(name) if in_toolkit_types(each.name) == name]
        only = namesakes[0] if len(namesakes) == 1 and "<" in name else None
        return self._by_signature.get(signature(symbol), only)

    def named(self, name: str) -> list[Entry]:
        """All the instances and overloads."""
        return self._by_name.get(qualified_name(name), [])

    def kernel(self, entry: Entry, options: ReadOptions, at: Location | None) -> KernelOp:
        """What has no line of its own is put `at` the kernel's. Raises a VyreError."""
        try:
            if not self._latest or self._latest[0] != entry:
                source = Source(_NAME, self._cut(entry.symbol).encode("utf-8", "surrogateescape"))
                self._latest = entry, PtxFile(source, self._shown)
        except PtxError as error:
            raise VyreError.at(None, error.message) from None
        file = self._latest[1]
        name = next(name for name, each in file.kernels.items() if each.name == entry.symbol)
        kernel = file.kernel(name, options)
        kernel.location = location_attr(at) if at else kernel.location
        for op in kernel.walk():
            if (place := first_line(op.location)) and place.file == _NAME:
                op.location = kernel.location
        return kernel

    def _cut(self, symbol: str) -> str:
        """With all that it names. It may launch another kernel, whose body is not needed."""

        def named(each: str) -> list[str]:
            words = (word for _, part in self._declared[each] for word in _WORD.findall(part))
            return [word for word in dict.fromkeys(words) if word in self._declared]

        needed = reachable(
            [symbol], lambda e: () if e != symbol and e in self.by_symbol else named(e)
        )
        parts = sorted(part for each in needed for part in self._declared[each])
        return "\n".join([*self._common, *(part for _, part in parts), ""])
