"""
What a piece of code rests on, and where a name is mentioned, in every branch of every `#if`.

This goes by the text, and takes any identifier for a mention. So it may find too much, and never
too little.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cache, cached_property
from itertools import chain
from typing import NamedTuple

from vyreir.dialect.collecting import grouped, reachable
from vyreir.formats.cuda.importer.cursors import Extent, Node
from vyreir.formats.cuda.importer.directives import (
    Branch,
    Conditional,
    Directives,
    Macro,
    directives_of,
)
from vyreir.formats.cuda.importer.parsing import built_in_macros
from vyreir.formats.cuda.importer.scanning import identifiers
from vyreir.formats.cuda.importer.unit import Unit


class Basis(NamedTuple):
    """Some code, with the macros, types, constants and device functions that give it meaning."""

    names: set[str]
    extents: list[Extent]
    conditionals: list[tuple[int, Conditional]]
    """Those that can change any of it, each with its file."""


class Mentions:
    def __init__(self, unit: Unit) -> None:
        self.unit = unit
        self.names_in, self.of = cache(self._names_in), cache(self._of)
        self._step, self._texts_of = cache(self._one_step), cache(self._definitions_of)

    @cached_property
    def files(self) -> dict[int, Directives]:
        unit = self.unit
        return {
            file: directives_of(unit.text if file == unit.main_file else unit.contents(file))
            for file in unit.files
        }

    @cached_property
    def macros(self) -> dict[str, list[tuple[int, Macro]]]:
        return grouped((m.name, (file, m)) for file, own in self.files.items() for m in own.macros)

    def bodies(self, name: str) -> Iterator[tuple[Macro, bytes]]:
        """Each definition of a macro, with the text that it stands for."""
        return ((m, self.files[file].code[m.body : m.end]) for file, m in self.macros.get(name, ()))

    @cached_property
    def declared(self) -> dict[str, list[Node]]:
        """What device code can name outside its functions."""
        found: dict[str, list[Node]] = {}
        for node in self.unit.declarations:
            if node.extent.file not in self.files or node.is_kernel or self._is_for_host(node):
                continue
            for named in (node, *(node.children if node.kind == "EnumDecl" else ())):
                found.setdefault(named.name, []).append(node)
        return found

    def _is_for_host(self, node: Node) -> bool:
        if not node.is_function or node.is_on_device:
            return False
        body = node.body.extent.start if node.body else node.extent.end
        return "constexpr" not in self.names_in(node.extent._replace(end=body))

    def _without_host_methods(self, declared: Node) -> Iterator[Extent]:
        """Constructors stay, since a launch's sizes may be made by one."""
        file, start, end = declared.extent
        for each in () if declared.is_function else declared.children:
            body = each.body if self._is_for_host(each) and not each.is_constructor else None
            if body and body.extent.file == file and start < body.extent.start < end:
                yield Extent(file, start, body.extent.start)
                start = body.extent.end
        yield Extent(file, start, end)

    def _of(self, name: str) -> list[tuple[int, int]]:
        """Each file and offset at which the name stands."""
        return [(file, at) for file, own in self.files.items() for at in own.offsets.get(name, ())]

    def _names_in(self, extent: Extent) -> set[str]:
        file, start, end = extent
        code = self.files[file].code if file in self.files else b""
        return {name for name, _ in identifiers(code, start, end)}

    def macro_at(self, file: int, offset: int) -> Macro | None:
        return self.files[file].macro_at(offset) if file in self.files else None

    def through_macros(self, names: Iterable[str]) -> set[str]:
        """The names, and the macros that lead to them at any depth."""

        def users(name: str) -> Iterator[str]:
            macros = (self.macro_at(*place) for place in self.of(name))
            return (macro.name for macro in macros if macro and name not in macro.parameters)

        return set(reachable(names, users))

    def basis(self, extents: Iterable[Extent], names: Iterable[str] = ()) -> Basis:
        names = list(names)
        found = set(names)
        texts: dict[Extent, None] = {}
        conditionals: dict[tuple[int, Conditional], None] = {}
        pending = [*extents, *(text for name in names for text in self._texts_of(name))]
        while pending:
            extent = pending.pop()
            if extent not in texts and extent.file in self.files:
                texts[extent] = None
                step = self._step(extent)
                found |= step.names
                pending += step.extents
                conditionals.update(dict.fromkeys(step.conditionals))
        return Basis(found, list(texts), list(conditionals))

    def _one_step(self, extent: Extent) -> Basis:
        """What the text rests on directly."""
        file, start, end = extent
        around = list(self.files[file].around(start, end))
        names = self.names_in(extent).union(*(each.tested for each in around))
        included = [whole for at, whole in self._included.get(file, ()) if start < at < end]
        defined = (text for name in sorted(names) for text in self._texts_of(name))
        return Basis(names, [*included, *defined], [(file, each) for each in around])

    @cached_property
    def _included(self) -> dict[int, list[tuple[int, Extent]]]:
        """For each file, the offset and the text of each of its headers."""
        return grouped(
            (at.file, (at.offset, Extent(file, 0, len(own.code))))
            for file, own in self.files.items()
            for at in self.unit.inclusions.get(file, ())
        )

    def _definitions_of(self, name: str) -> list[Extent]:
        macros = (Extent(file, each.start, each.end) for file, each in self.macros.get(name, ()))
        return [*macros, *chain(*map(self._without_host_methods, self.declared.get(name, ())))]

    def naming(self, names: Iterable[str]) -> list[Node]:
        """The declarations that mention any of them, in their order."""
        found = {node for name in names for at in self.of(name) for node in self.unit.around(*at)}
        return [each for each in self.unit.declarations if each in found]

    def is_active(self, file: int, branch: Branch) -> bool:
        gaps = self.unit.skipped
        return not any(gap.file == file and gap.start < branch.start < gap.end for gap in gaps)

    def why_left_out(self, file: int, offset: int, what: str) -> str | None:
        """Names the outermost branch that is not taken round `what`, if there is one."""
        around = list(self.files[file].around(offset, offset))
        for branch in (each for outer in reversed(around) for each in outer.branches):
            if branch.start <= offset < branch.end and not self.is_active(file, branch):
                at = self.unit.locate(self.unit.position_at(file, branch.head))
                can_be_set = branch.needs_a_macro and self.can_be_set(branch.tested[0])
                advice = f": try -D {branch.tested[0]}" if can_be_set else ""
                return f"the #{branch.keyword} at {at} leaves out {what}{advice}"
        return None

    def can_be_set(self, name: str) -> bool:
        """Whether `-D` or a header can decide a macro that an `#if` tests."""
        if name.startswith("__") or name in built_in_macros() or name in ("true", "false"):
            return False
        definitions = self.macros.get(name, ())
        return all(any(self.files[file].around(m.start, m.start)) for file, m in definitions)
