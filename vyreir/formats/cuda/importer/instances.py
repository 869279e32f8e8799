"""The instances that a file makes of its templates, and the names that may lead to a launch."""

from __future__ import annotations

import re
from collections.abc import Iterator

from vyreir.dialect.collecting import grouped, reachable
from vyreir.dialect.kernel_names import in_toolkit_types
from vyreir.formats.cuda.importer.cursors import CLASS_TEMPLATES, Node, Refusal, call
from vyreir.formats.cuda.importer.mentions import Mentions
from vyreir.formats.cuda.importer.unit import Unit

MOST_INSTANCES = 32
"""Of one template in one file, for the audit."""
NUMBER_PARAMETER = "NonTypeTemplateParameter"
TEMPLATE_PARAMETERS = ("TemplateTypeParameter", NUMBER_PARAMETER, "TemplateTemplateParameter")
_INTEGRAL = 4


def parameters_of(function: Node) -> list[Node]:
    """Or of a template of one."""
    return function.parameters or [each for each in function.children if each.kind == "ParmDecl"]


def template_parameters(template: Node) -> list[Node]:
    return [each for each in template.children if each.kind in TEMPLATE_PARAMETERS]


def number_parameters(template: Node) -> list[Node]:
    return [each for each in template.children if each.kind == NUMBER_PARAMETER]


def instances_in(mentions: Mentions) -> list[Node]:
    """Callers come first."""
    unit = mentions.unit
    made = [each for each in unit.tree.instances if not each.in_prelude]
    if unit.options.every_launch:
        return [each for each in made if each.is_kernel or not each.has_attribute("device")]
    launching = mentions.through_macros(node.name for node in unit.kernels)
    places = {
        node.position
        for node in _templates(unit)
        if node.body and (node.is_kernel or launching & mentions.names_in(node.body.extent))
    }
    return [each for each in made if each.template and each.template.position in places]


def instance_name(function: Node | Refusal) -> str:
    if isinstance(function, Refusal):
        return ""
    if function.template is None:
        return function.qualified_name
    name = re.escape(function.name)
    head = re.search(rf"\b{name}(<.*?>)\(", function.printed)
    shown = head[1] if head else call("getCursorDisplayName", function.cursor)
    return function.qualified_name + re.sub(r"\b(\d+)[UL]+\b", r"\1", in_toolkit_types(shown))


def arguments_in(name: str) -> set[tuple[int, str]]:
    """The template arguments in an instance's name, near enough, each with its position."""
    return set(enumerate(name.split(",")))


def numbers_of(instance: Node) -> list[int | None]:
    """Its template arguments that are not types."""
    parameters = template_parameters(instance.template) if instance.template else []
    return [
        call("Cursor_getTemplateArgumentValue", instance.cursor, index)
        if call("Cursor_getTemplateArgumentKind", instance.cursor, index) == _INTEGRAL
        else None
        for index, each in enumerate(parameters)
        if each.kind == NUMBER_PARAMETER
    ]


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


def _templates(unit: Unit) -> Iterator[Node]:
    """The functions that have instances."""
    for node in unit.declarations:
        members = [node] if node.is_function else [n for n in node.children if n.is_function]
        for each in members:
            if each.kind == "FunctionTemplate" or node.kind in CLASS_TEMPLATES:
                yield each
