"""
What a kernel may owe to headers that were not read.

One that was not found may define any macro, or be a part of a declaration. The compiler and the
standard and toolkit headers, which are never read, may define the names in `prelude/unread.txt`.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from xdsl.ir import Operation
from xdsl.rewriter import InsertPoint, Rewriter

from vyreir.diagnostics import Diagnostic, Location, all_of
from vyreir.dialect.builder import Builder
from vyreir.dialect.collecting import grouped
from vyreir.dialect.locations import location_attr
from vyreir.formats.cuda.importer.cursors import Extent, Position
from vyreir.formats.cuda.importer.deciding import Deciding
from vyreir.formats.cuda.importer.directives import Branch, Conditional, names_in
from vyreir.formats.cuda.importer.kernel import Lowered
from vyreir.formats.cuda.importer.mentions import Basis, Mentions
from vyreir.formats.cuda.importer.parsing import built_in_macros, clang_macros
from vyreir.formats.cuda.importer.scanning import blank_comments
from vyreir.formats.cuda.importer.stand_ins import is_found, is_standard
from vyreir.formats.cuda.importer.unit import Unit
from vyreir.hardware.targets import DEFAULT_TARGET

UNREAD = Path(__file__).with_name("prelude") / "unread.txt"
_MOST_NAMED = 4
_ADD_FOLDER = "add the header's folder with -I DIR"
_HAS_INCLUDE = rb'__has_include\w*\s*\(\s*(?:<([^>\n]*)>|"([^"\n]*)"|(\w+))'
_TOOLKIT_HEADER = r"(cu|nv|cooperative_groups|thrust/|mma\.h).*"
# Only another platform, compiler or flag defines these.
_NO_HEADERS_OWN = (
    r"__(has_|CUDA_ARCH|CUDACC|CUDA__|NVPTX|NVCOMPILER|PGI|HIP|AMD|gfx|GFX|clang|llvm|INTEL|APPLE|MACH|"
    r"MINGW|CYGWIN|ANDROID|QNX|FreeBSD|WIN|aarch64|arm|ARM|powerpc|i386|AVX|SSE|cpp_).*"
    r"|_?WIN(32|64)|_MSC_.*|_MSVC_LANG|_M_(X64|AMD64|IX86|ARM|ARM64)"
)


def missing_header_notes(unit: Unit) -> list[Diagnostic]:
    notes, where = [], Location(unit.source.name)
    if unit.missing_headers:
        listed = all_of(unit.missing_headers, _MOST_NAMED)
        message = f"going on without {listed}; if a kernel needs a macro from there, add -I DIR"
        notes.append(Diagnostic("note", message, where))
    if unit.options.target == DEFAULT_TARGET and "__HIPCC__" in unit.header_macros:
        message = f"HIP is read and priced for {DEFAULT_TARGET}, which is an NVIDIA GPU"
        advice = "for one of AMD's, name it as in --target gfx942"
        notes.append(Diagnostic("warning", message, None, advice))
    return notes


def is_unread(name: str) -> bool:
    """Whether nvcc or its headers may give a macro another meaning than it has here."""
    names, prefixes = _unread()
    return name in names or name.startswith(prefixes)


@cache
def _unread() -> tuple[frozenset[str], tuple[str, ...]]:
    words = re.sub("#.*", "", UNREAD.read_text("utf-8")).split()
    return frozenset(words), tuple(word[:-1] for word in words if word.endswith("*"))


class _Doubt(NamedTuple):
    subject: str
    at: Position
    message: str
    advice: str


class UnreadHeaders:
    def __init__(self, mentions: Mentions) -> None:
        self._mentions, self._unit = mentions, mentions.unit
        # All the instances of a template have one text.
        self._deciding, self._doubts = cache(self._text_deciding), cache(self._first_doubts)

    def add_guesses(self, lowered: Lowered) -> None:
        """One for each macro or header that is unknown, and decides some of the kernel."""
        own = tuple(dict.fromkeys(each.extent for each in lowered.functions if not each.in_prelude))
        guesses: list[Operation] = []
        for _, at, message, advice in self._doubts(lowered.functions[0].name, own):
            Builder(guesses.append, location_attr(self._unit.locate(at))).guess(message, advice)
        Rewriter.insert_op(guesses, InsertPoint.at_start(lowered.kernel.block))

    def _first_doubts(self, kernel: str, own: Sequence[Extent]) -> list[_Doubt]:
        doubts = grouped((each.subject, each) for each in self._doubts_about(kernel, own))
        return [first for first, *_ in doubts.values()]

    def _text_deciding(self, kernel: str) -> tuple[Deciding, list[Extent]]:
        deciding = Deciding(self._mentions, {kernel})
        return deciding, list(deciding.text(with_arguments=True))

    def _doubts_about(self, kernel: str, own: Sequence[Extent]) -> Iterator[_Doubt]:
        if not self._doubtful and not self._inner_includes:
            return
        deciding, outside = self._deciding(kernel)
        basis = self._mentions.basis([*outside, *own])
        # What the directives at file scope test may rest on more macros.
        while more := set(self._directives_behind(basis)) - set(basis.extents):
            basis = self._mentions.basis([*basis.extents, *sorted(more)])
        texts = [*basis.extents, *(each.extent for each in deciding.hosts(deciding.launching))]
        for name, at in self._inner_includes:
            if any(text.holds(at.file, at.offset) for text in texts):
                yield _Doubt(name, at, f"the missing '{name}' is taken as empty", _ADD_FOLDER)
        found = deciding.conditionals(basis)
        wider = self._mentions.basis(Extent(file, each.start, each.start) for file, each in found)
        for each in (*found, *wider.conditionals):
            yield from self._doubtful.get(each, ())

    def _directives_behind(self, basis: Basis) -> Iterator[Extent]:
        """Each `#include`, `#undef` and `#pragma pack` that can change some of its text."""
        files = {each.file for each in basis.extents}
        places = [(at.file, at.offset) for f in files for at in self._unit.inclusions.get(f, ())]
        has_records = not basis.names.isdisjoint(("struct", "class", "union"))
        for file, directives in self._mentions.files.items():
            places += ((file, at) for name, at in directives.undefined if name in basis.names)
            places += ((file, at) for at in directives.packings if has_records)
        return (Extent(file, at, at) for file, at in places)

    @cached_property
    def _inner_includes(self) -> list[tuple[str, Position]]:
        """Of the headers that were not found, those that stand inside a declaration."""
        return [(name, at) for name, at in self._unit.skipped_includes if self._is_inner(at)]

    def _is_inner(self, at: Position) -> bool:
        unit = self._unit
        if unit.declares_at(at.file, at.offset):
            return True
        outer = unit.inclusions.get(at.file) if at.file != unit.main_file else None
        return bool(outer and self._is_inner(outer[0]))

    @cached_property
    def _doubtful(self) -> dict[tuple[int, Conditional], list[_Doubt]]:
        return grouped(
            ((file, conditional), doubt)
            for file, directives in self._mentions.files.items()
            for conditional in directives.conditionals
            for branch in self._evaluated(file, conditional)
            for doubt in self._doubts_in(file, branch)
        )

    def _evaluated(self, file: int, conditional: Conditional) -> Iterator[Branch]:
        """The branches whose conditions clang looked at, in any reading of the file."""
        is_read_once = len(self._unit.inclusions.get(file, ())) <= 1
        start, gaps = conditional.start, (gap for gap in self._unit.skipped if gap.file == file)
        if is_read_once and any(gap.start < start and conditional.end < gap.end for gap in gaps):
            return
        for branch in conditional.branches:
            yield branch
            if is_read_once and self._mentions.is_active(file, branch):
                return

    def _doubts_in(self, file: int, branch: Branch) -> Iterator[_Doubt]:
        unit, at = self._unit, self._unit.position_at(file, branch.head)
        headers = [name for name, place in unit.missing_headers.items() if _may_precede(place, at)]
        names, texts = self._expanded(file, branch)
        for name in names:
            if self._is_settled(name, at):
                continue
            define = f"say -D {name}=VALUE"
            if is_unread(name):
                message = f"'{name}' is up to the compiler, or to a header that is not read"
                yield _Doubt(name, at, message, f"{define}, or write #undef {name} above the test")
            elif headers and self._is_free(name):
                message = f"'{name}' is taken as undefined, without {all_of(headers, _MOST_NAMED)}"
                yield _Doubt(name, at, message, f"{_ADD_FOLDER}, or {define}")
        for text in texts if any(name.startswith("__has_include") for name in names) else ():
            code = blank_comments(unit.contents(text.file)[text.start : text.end])
            for match in re.finditer(_HAS_INCLUDE, code):
                name = match[match.lastindex or 1].decode("utf-8", "replace")
                is_own = match[2] and not is_standard(name) and not re.match(_TOOLKIT_HEADER, name)
                beside = Path(unit.path(file)).parent / name
                if not (is_own or is_found(name, unit.options) or (match[2] and beside.is_file())):
                    yield _Doubt(name, at, f"'{name}' is taken not to exist", _ADD_FOLDER)

    def _expanded(self, file: int, branch: Branch) -> tuple[list[str], list[Extent]]:
        """The names and the texts of a condition, and of the macros whose values it uses."""
        mentions, texts = self._mentions, [Extent(file, branch.head, branch.start)]
        code = re.sub(_HAS_INCLUDE, b"__has_include(", branch.condition)
        branch = branch._replace(condition=code)
        names = list(dict.fromkeys(branch.compared))
        for name in names:
            for owner, start, _ in self._unit.macros.get(name, ()):
                if macro := mentions.macro_at(owner, start):
                    texts.append(Extent(owner, macro.body, macro.end))
                    body = mentions.files[owner].code[macro.body : macro.end]
                    used = names_in(re.sub(_HAS_INCLUDE, b"__has_include(", body))
                    names += sorted(set(used) - {*names, *macro.parameters, "defined"})
        return list(dict.fromkeys([*branch.tested, *names])), texts

    def _is_settled(self, name: str, at: Position) -> bool:
        """By the command line, a header of ours, or an earlier `#define` or `#undef`."""
        unit = self._unit
        places = [(each.file, each.start) for each in unit.macros.get(name, ())]
        for file, directives in self._mentions.files.items():
            undefined = (offset for each, offset in directives.undefined if each == name)
            places += ((file, o) for o in undefined if not any(directives.around(o, o)))
        here = unit.order(at.file, at.offset)
        return name in unit.header_macros or any(unit.order(*each) < here for each in places)

    def _is_free(self, name: str) -> bool:
        """Whether a header of the user's can decide it."""
        if re.fullmatch(_NO_HEADERS_OWN, name):
            return False
        if not name.startswith("__"):
            return self._mentions.can_be_set(name) and name not in ("and", "or", "not")
        return not (name in built_in_macros() or name in clang_macros() or name == "__LINE__")


def _may_precede(first: Position, second: Position) -> bool:
    return first.file != second.file or first.offset < second.offset
