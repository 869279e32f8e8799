"""One file that is compiled, with its headers: its builds, and the mentions that they miss."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable, Iterator
from functools import cached_property

from vyreir.diagnostics import Location
from vyreir.formats.cuda.importer.cursors import Extent, Node, Position
from vyreir.formats.cuda.importer.directives import names_in
from vyreir.formats.cuda.patch.builds import Builds, Taken
from vyreir.formats.cuda.patch.code import real_path
from vyreir.formats.cuda.patch.configurations import Build, Configuration, Reader

_MEMBER = re.compile(rb"(?:\.|->)\s*$")
_INSTANTIATES = re.compile(rb"\btemplate\s++(?!<)")
_EXPLICIT = re.compile(_INSTANTIATES.pattern + rb"[^;{}]*$")

Place = tuple[str, int]
"""A real path and an offset, which mean the same in every build."""


class View:
    def __init__(self, reader: Reader, kernels: set[str], shared: set[str]) -> None:
        self.reader, self.kernels = reader, kernels
        own = reader.build(reader.defines, kernels)
        self.mentions, self.unit = own.selection.mentions, own.selection.unit
        declared = [each for each in self.unit.kernels if each.name in kernels]
        self.builds = Builds(self.mentions, declared, shared)
        self.built: list[Build] = []
        self.open_names = self.builds.open_names(self._parse_builds(own))
        self.imported: list[Configuration] = []
        """From any file, since one that leaves a template unused runs none of its text."""

    def _parse_builds(self, own: Build) -> Taken:
        """Keeps those that differ, and gives the branches that they take."""
        seen: dict[Hashable, Taken] = {}
        for number, defines in enumerate(self.builds.all()):
            build = self.reader.build(defines, self.kernels) if number else own
            branches = self.builds.taken(build.selection)
            values = {each for each in defines if self.builds.is_value(each.partition("=")[0])}
            key = branches, frozenset(values)
            if key not in seen and not (number and build.is_ruled_out(own.defines)):
                seen[key] = branches
                self.built.append(build)
        return frozenset().union(*seen.values())

    # What was seen

    @cached_property
    def declarations(self) -> list[Node]:
        """In every build."""
        return [node for build in self.built for node in build.selection.unit.declarations]

    @cached_property
    def _seen_on_device(self) -> set[Place]:
        """Where a name is declared, or clang resolved it in code that was imported."""
        functions = {each: None for config in self.imported for each in config.functions.all}
        return _places([*self.declarations, *(node for each in functions for node in each.walk())])

    @cached_property
    def _seen_on_host(self) -> set[Place]:
        """Where clang resolved a name in host code that makes instances or launches."""
        hosts = []
        for selection in (build.selection.host or build.selection for build in self.built):
            mentions = selection.mentions
            plain = (n for n in mentions.unit.declarations if "Template" not in n.kind)
            hosts += [n for n in plain if self.builds.launching & mentions.names_in(n.extent)]
            hosts += selection.wrappers
        return _places(node for each in hosts if not each.is_kernel for node in each.walk())

    def place(self, file: int, offset: int) -> Place:
        return real_path(self.unit.tree, file), offset

    def own_extent(self, node: Node) -> Extent | None:
        """Of a node of any build, if the user's own has its file."""
        path = real_path(node.tree, node.extent.file)
        files = (each for each in self.unit.files if real_path(self.unit.tree, each) == path)
        return next((node.extent._replace(file=each) for each in files), None)

    def unseen(
        self, names: Iterable[str], within: Extent | None = None, on_host: bool = False
    ) -> Iterator[Location]:
        """
        The mentions that no configuration accounts for, directly or through macros. With `within`,
        only those in that text, and in the macros that it uses. Host code cannot
        reach shared memory, so it counts only for text that also runs `on_host`.
        """
        mentions, names = self.mentions, set(names)
        reached = mentions.basis([within]).names if within else None
        for name in sorted(mentions.through_macros(names)):
            for file, offset in mentions.of(name):
                directives = mentions.files[file]
                if macro := directives.macro_at(offset):
                    # A macro in another's body leaves no trace, but what it leads to does.
                    counts = name not in mentions.macros and name not in macro.parameters
                    counts &= macro.name in reached if reached else self._is_expanded(macro.name)
                else:
                    line = directives.code[directives.code.rfind(b"\n", 0, offset) + 1 : offset]
                    counts = not line.lstrip().startswith(b"#")
                    counts &= within is None or within.holds(file, offset)
                if not counts or self.place(file, offset) in self._seen_on_device:
                    continue
                if within:
                    counts = not _MEMBER.search(directives.code, max(offset - 40, 0), offset)
                elif name in self.builds.launching:
                    counts = not self._is_a_known_use(file, offset)
                elif not on_host and (owner := self._function_at(file, offset)):
                    counts = owner.is_on_device
                if counts:
                    yield self.locate(offset, file)

    def _is_a_known_use(self, file: int, offset: int) -> bool:
        """Of a kernel, or of a wrapper or a macro that launches one."""
        is_resolved = self.place(file, offset) in self._seen_on_host
        return is_resolved or self._is_explicit(file, offset) or self._is_a_namesake(file, offset)

    def uses_of_kernel(self, name: str) -> Iterator[tuple[int, int]]:
        """Each file and offset at which it is mentioned, and not declared."""
        declared = {_place(node, node.spelled) for node in self.declarations if node.name == name}
        for file, offset in self.mentions.of(name):
            is_declaration = self.place(file, offset) in declared
            if not is_declaration and not self._is_a_namesake(file, offset):
                yield file, offset

    def _function_at(self, file: int, offset: int) -> Node | None:
        return next((each for each in self.unit.functions if each.extent.holds(file, offset)), None)

    def _is_a_namesake(self, file: int, offset: int) -> bool:
        """Of a kernel or a wrapper: whether it stands in device code that launches nothing."""
        owner = self._function_at(file, offset)
        if owner is None or not owner.is_on_device:
            return False
        return b"<<<" not in self.mentions.files[file].code[owner.extent.start : owner.extent.end]

    def _is_expanded(self, macro: str) -> bool:
        mentions = self.mentions
        places = (each for name in mentions.through_macros([macro]) for each in mentions.of(name))
        return any(mentions.macro_at(*place) is None for place in places)

    def _is_explicit(self, file: int, offset: int) -> bool:
        """Whether the name stands in an explicit instantiation, or is a macro that makes one."""
        directives = self.mentions.files[file]
        macro = directives.macro_at(offset)
        start = macro.body if macro else max(offset - 400, 0)
        if _EXPLICIT.search(directives.code, start, offset):
            return True
        name = names_in(directives.code[offset : offset + 200])[0]
        return any(_INSTANTIATES.search(body) for _, body in self.mentions.bodies(name))

    def locate(self, offset: int, file: int) -> Location:
        return self.unit.locate(self.unit.position_at(file, offset))


def _places(nodes: Iterable[Node]) -> set[Place]:
    return {_place(node, at) for node in nodes for at in (node.position, node.spelled) if at.file}


def _place(node: Node, at: Position) -> Place:
    return real_path(node.tree, at.file), at.offset
