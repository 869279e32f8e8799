"""The sets of macros under which a file gives some kernels another text."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import product
from math import prod

from vyreir.diagnostics import all_of
from vyreir.formats.cuda.importer.cursors import Node
from vyreir.formats.cuda.importer.deciding import Deciding
from vyreir.formats.cuda.importer.directives import Branch, names_in
from vyreir.formats.cuda.importer.mentions import Mentions
from vyreir.formats.cuda.importer.selection import Selection
from vyreir.formats.patching import Obstacle
from vyreir.hardware.targets import TARGETS

MOST_BUILDS = 64
_ARCH = "__CUDA_ARCH__"
_NUMBER = re.compile(rb"(?<![\w.])\d+")
_CONDITION_LINE = re.compile(rb"[ \t]*#[ \t]*(?:el)?if")

Defines = tuple[str, ...]
"""As `-D` takes them."""
Taken = frozenset[tuple[int, Branch]]
"""Branches of the user's own build, each with its file."""


class Builds:
    """
    A macro that an `#if` tests is a *switch*, and is tried at each value that the file names. One
    that `-D` can set and that code uses is *open*: it may have any value.
    """

    def __init__(self, mentions: Mentions, kernels: Sequence[Node], shared: set[str]) -> None:
        """`shared` names the arrays and functions that another branch could use."""
        self._mentions, self._unit = mentions, mentions.unit
        self._given = {each.partition("=")[0]: each for each in self._unit.options.defines}
        deciding = Deciding(mentions, {each.name for each in kernels})
        self.launching = deciding.launching
        self.basis = mentions.basis([*(each.extent for each in kernels), *deciding.text(shared)])
        self._branches = [
            (file, branch)
            for file, each in deciding.conditionals(self.basis)
            for branch in each.branches
        ]

    def all(self) -> list[Defines]:
        """The user's own is first."""
        switches: dict[str, dict[str | None, None]] = {}
        for file, branch in self._branches:
            for name in branch.tested:
                if name == _ARCH or self._mentions.can_be_set(name):
                    values = switches.setdefault(name, {self._given.get(name): None})
                    values.update(dict.fromkeys(self._settings(name, file, branch)))
        if prod(map(len, switches.values())) > MOST_BUILDS:
            many = all_of(name for name, values in switches.items() if len(values) > 1)
            raise Obstacle(f"the macros {many} make more than {MOST_BUILDS} builds to check")
        others = [each for name, each in self._given.items() if name not in switches]
        return [(*others, *filter(None, chosen)) for chosen in product(*switches.values())]

    def _settings(self, name: str, file: int, branch: Branch) -> Iterator[str | None]:
        is_compared = name in branch.compared
        numbers = self._numbers(branch.condition, name) if is_compared else []
        if name == _ARCH:
            yield from (f"{name}={each}" for number in numbers for each in _archs_round(number))
            return
        yield None
        if is_compared:
            near = [each for n in numbers for each in (n, 2 * n or 1, n // 2)] or [0, 1]
            yield from (f"{name}={each}" for each in near)
        elif not self._only_names_a_value(name, file, branch):
            yield f"{name}=1"

    def _numbers(self, condition: bytes, name: str) -> list[int]:
        """Those that the condition has, or that its other macros stand for."""
        others = self._mentions.basis((), set(names_in(condition)) - {name}).extents
        texts = (self._mentions.files[file].code[start:end] for file, start, end in others)
        return [int(each) for text in (condition, *texts) for each in _NUMBER.findall(text)]

    def _only_names_a_value(self, name: str, file: int, branch: Branch) -> bool:
        """As `#ifndef N` does round a default, and `#ifdef N` round `#define SIZE N`."""
        directives = self._mentions.files[file]
        macros = [each for each in directives.macros if branch.start <= each.start < branch.end]
        if len(macros) != 1 or directives.statements(branch) or not self.is_value(name):
            return False
        body = directives.code[macros[0].body : macros[0].end]
        return macros[0].name == name or names_in(body) == [name]

    def is_value(self, name: str) -> bool:
        """Whether a macro is used, and not only tested and defined."""
        for file, offset in self._mentions.of(name):
            directives = self._mentions.files[file]
            line = directives.code.rfind(b"\n", 0, offset) + 1
            macro = directives.macro_at(offset)
            is_defined_here = macro is not None and offset < macro.body
            if not is_defined_here and not _CONDITION_LINE.match(directives.code, line):
                return True
        return False

    def taken(self, selection: Selection) -> Taken:
        """The branches that a build takes. In host functions, its parse for the host counts too."""
        taken = set(self._active_in(selection.mentions))
        if selection.host:
            hosts = [f.extent for f in self._unit.functions if not f.is_on_device]
            active = self._active_in(selection.host.mentions)
            taken |= {(file, b) for file, b in active if any(f.holds(file, b.head) for f in hosts)}
        return frozenset(taken)

    def _active_in(self, mentions: Mentions) -> Iterator[tuple[int, Branch]]:
        files = {mentions.unit.path(file): file for file in mentions.files}
        for file, branch in self._branches:
            if (theirs := files.get(self._unit.path(file))) and mentions.is_active(theirs, branch):
                yield file, branch

    def open_names(self, taken: Taken) -> set[str]:
        """`taken` are the branches that some build has. Code in another is an obstacle."""
        tested = (name for _, branch in self._branches for name in branch.tested)
        names = {name for name in (*tested, *self._given) if self._mentions.can_be_set(name)}
        for file, branch in self._branches:
            directives = self._mentions.files[file]
            if (file, branch) in taken:
                continue
            # What the file's own macros rule out is in no build, but an author may switch it on.
            is_compilers = bool(set(branch.tested) - self._mentions.macros.keys() - names)
            is_inside = self._unit.declares_at(file, branch.head)
            if directives.statements(branch) and (is_compilers or is_inside):
                reason = "no setting of -D reaches this branch, so it could not be checked"
                raise Obstacle(reason, self._unit.locate(self._unit.position_at(file, branch.head)))
            defined = (m for m in directives.macros if branch.start <= m.start < branch.end)
            names |= {macro.name for macro in defined}
        return {name for name in names & self.basis.names if self.is_value(name)}

    def is_number(self, name: str) -> bool:
        """Of an open macro: whether it stands for a size, and not a type."""
        mentions = self._mentions
        texts = [self._given.get(name, "").partition("=")[2].encode()]
        for alias in [name] if name in mentions.macros else mentions.through_macros([name]):
            texts += (body for _, body in mentions.bodies(alias))
        return not any(texts) or any(self._numbers(text, name) for text in texts)


def _archs_round(number: int) -> list[int]:
    """Values of `__CUDA_ARCH__` to try: the number, and the nearest targets on each side."""
    known = sorted({target.cuda_arch for target in TARGETS.values() if target.cuda_arch})
    below = max((each for each in known if each < number), default=number - 10)
    above = min((each for each in known if each > number), default=number + 10)
    return [each for each in (below, number, above) if each > 0]
