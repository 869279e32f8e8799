"""
The instances that a file makes of its kernel templates, and of the host templates that launch.

libclang lists neither implicit nor explicit instantiations. So a copy of the file gets an
assertion that fails in each of these templates, and clang's messages name every instance, whether
a launch, a wrapper, a macro or an explicit instantiation made it.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Container, Iterator

from vyreir.diagnostics import Source
from vyreir.dialect.collecting import grouped, reachable
from vyreir.formats.cuda.importer.cursors import Extent, Node, call
from vyreir.formats.cuda.importer.mentions import Mentions
from vyreir.formats.cuda.importer.unit import Unit

_MARK = "__vyre_template_"
_MARKED = re.compile(rf"{_MARK}(\d+)")
_INSTANCE = re.compile(r"in instantiation of [a-z ]+ '(.*)' requested here")
_EXPLICIT = re.compile(rb"(?:^|[;{}\\])\s*+template\s++(?!<)", re.MULTILINE)
_CLASS_TEMPLATES = ("ClassTemplate", "ClassTemplatePartialSpecialization")


Place = tuple[str, int]
"""A path and an offset, which mean the same in every parse."""


def place_of(template: Node) -> Place:
    return template.tree.path(template.position.file), template.position.offset


def instantiates_explicitly(mentions: Mentions) -> bool:
    """In the main file, or by a macro that it uses."""
    unit = mentions.unit
    macros = [n for n in mentions.macros if any(_EXPLICIT.search(b) for _, b in mentions.bodies(n))]
    code = unit.code(unit.main_file)
    used = mentions.names_in(Extent(unit.main_file, 0, len(code)))
    return bool(_EXPLICIT.search(code) or used & mentions.through_macros(macros))


def instance_names(
    mentions: Mentions, launched: Collection[int], files: Container[int]
) -> dict[Place, list[str]]:
    """
    Of the templates in these files. `launched` are the offsets at which launches name an instance
    outright: where nothing else mentions a template, there is no more to find.
    """
    unit = mentions.unit
    launching = mentions.through_macros(node.name for node in unit.kernels)
    if unit.options.every_launch:
        launching = launching_names(mentions)
    templates = [
        node
        for node in _templates(unit, files)
        if node.body and (node.is_kernel or launching & mentions.names_in(node.body.extent))
    ]
    known = {*launched, *(node.spelled.offset for node in unit.kernels)}
    places = (offset for node in templates for _, offset in mentions.of(node.name))
    if all(node.is_kernel for node in templates) and known.issuperset(places):
        return {}
    texts = {unit.main_file: unit.text}
    ends = {
        (e.body.extent.file, e.body.extent.end - 1): n for n, e in enumerate(templates) if e.body
    }
    for (file, end), number in sorted(ends.items(), reverse=True):
        text = texts.get(file) or unit.contents(file)
        if text[end : end + 1] == b"}":
            texts[file] = (
                text[:end] + f'static_assert(false, "{_MARK}{number}");'.encode() + text[end:]
            )
    source = Source(unit.source.name, texts.pop(unit.main_file))
    edited = {**unit.options.edited, **{unit.path(file): text for file, text in texts.items()}}
    marked = Unit(source, unit.options._replace(edited=edited), is_host=unit.is_host)
    found: dict[Place, list[str]] = {}
    for diagnostic in marked.tree.translation_unit.diagnostics:
        if template := _MARKED.search(call("getDiagnosticSpelling", diagnostic.ptr)):
            notes = (call("getDiagnosticSpelling", note.ptr) for note in diagnostic.children)
            if instance := next(filter(None, map(_INSTANCE.match, notes)), None):
                name = instance[1].replace("(anonymous namespace)::", "")
                found.setdefault(place_of(templates[int(template[1])]), []).append(name)
    return found


def launching_names(mentions: Mentions) -> set[str]:
    """The kernels, and the macros and declarations that may lead to a launch."""
    unit = mentions.unit
    declared = (
        each for each in unit.declarations if not each.is_on_device or each.has_attribute("host")
    )
    users = grouped(
        (name, each.name) for each in declared for name in mentions.names_in(each.extent)
    )

    def naming(name: str) -> list[str]:
        return [*users.get(name, ()), *mentions.through_macros([name])]

    marked = (n for n in mentions.macros for _, body in mentions.bodies(n) if b"<<<" in body)
    return set(reachable([*(each.name for each in unit.kernels), *marked], naming))


def _templates(unit: Unit, files: Container[int]) -> Iterator[Node]:
    """The functions that have instances."""
    for node in unit.declarations:
        if node.extent.file in files:
            members = [node] if node.is_function else [n for n in node.children if n.is_function]
            for each in members:
                if each.kind == "FunctionTemplate" or node.kind in _CLASS_TEMPLATES:
                    yield each
