"""The text outside some kernels that decides their instances, launches and callees."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from functools import cached_property

from vyreir.formats.cuda.importer.cursors import Extent, Node
from vyreir.formats.cuda.importer.directives import Conditional
from vyreir.formats.cuda.importer.mentions import Basis, Mentions

_HEAD = re.compile(rb"[^;{}]*?>>>|[^;{\n]*")
"""From a name to the end of its launch's sizes, or else of its line."""
_WHOLE_LAUNCH = re.compile(rb"[^;{}]*?<<<[^;]*|[^;{\n]*")


def basis_with_locals(
    mentions: Mentions, function: Node | None, extents: Iterable[Extent], names: Iterable[str] = ()
) -> Basis:
    """Of some text in a function, and of the variables and types there that it names."""
    own = function.locals if function else []
    texts = dict.fromkeys(extents)
    while True:
        basis = mentions.basis(texts, names)
        more = [each.extent for each in own if each.name in basis.names]
        if all(each in texts for each in more):
            return basis
        texts.update(dict.fromkeys(more))


class Deciding:
    def __init__(self, mentions: Mentions, kernel_names: set[str]) -> None:
        self._mentions, self._unit, self._kernel_names = mentions, mentions.unit, kernel_names

    @cached_property
    def launching(self) -> set[str]:
        """The kernels, and the templates and macros through which an instance can be made."""
        names, found = set(self._kernel_names), set[str]()
        while (names := self._mentions.through_macros(names)) != found:
            found = set(names)
            names |= {host.name for host in self.hosts(names) if "Template" in host.kind}
        return found

    def hosts(self, names: set[str]) -> list[Node]:
        """The declarations that mention any of them, other than kernels."""
        return [each for each in self._mentions.naming(names) if not each.is_kernel]

    def text(self, shared: Iterable[str] = (), with_arguments: bool = False) -> Iterator[Extent]:
        """`shared` names the arrays and functions that another branch could use."""
        mentions = self._mentions
        pattern = _WHOLE_LAUNCH if with_arguments else _HEAD
        heads = []
        for name in sorted(self.launching | mentions.through_macros(shared)):
            for file, offset in mentions.of(name):
                found = pattern.match(mentions.files[file].code, offset)
                heads.append(Extent(file, offset, found.end() if found else offset))
        yield from heads
        for host in self.hosts(self.launching):
            held = [each for each in heads if host.extent.holds(each.file, each.start)]
            basis = basis_with_locals(mentions, host, held)
            yield from basis.extents
            # Another branch may assign to a variable that the launch reads.
            variables = (v for v in host.locals if v.kind == "VarDecl" and v.name in basis.names)
            own = {v.name for v in variables if not (with_arguments and _is_buffer(v))}
            places = (place for each in sorted(own) for place in mentions.of(each))
            yield from (Extent(f, at, at) for f, at in places if host.extent.holds(f, at))

    def conditionals(self, basis: Basis) -> list[tuple[int, Conditional]]:
        """Its own, and those at file scope, which may hold an overload or a specialization."""
        mentions, found = self._mentions, list(basis.conditionals)
        overloaded = [
            name
            for name, nodes in mentions.declared.items()
            if name in basis.names and any("Template" in n.kind or n.is_function for n in nodes)
        ]
        for name in (*overloaded, *basis.names & {"operator"}):
            for file, offset in mentions.of(name):
                if not self._unit.declares_at(file, offset):
                    found += ((file, each) for each in mentions.files[file].around(offset, offset))
        return list(dict.fromkeys(found))


def _is_buffer(variable: Node) -> bool:
    """A pointer to data, whose value no launch takes."""
    declarator, _, value = variable.printed.partition("=")
    return "*" in declarator and "(" not in declarator and not value
