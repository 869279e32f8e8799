"""An `assert` that clang cannot read must not cost the audit its kernel."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable

from vyreir.formats.cuda.importer.cursors import IN_A_MACRO, Node, Tree, functions_in, position

_UNREAD_ASSERTS = "-D__VYRE_UNREAD_ASSERTS"
"""Each `assert` then leaves a guess, and clang does not see its condition."""


def without_broken_asserts(parse: Callable[[list[str]], Tree]) -> Tree:
    """`parse` takes more flags. Asserts go unread only if that mends some device code."""
    tree = parse([])
    if not (errors := _errors_in_device_macros(tree)):
        return tree
    other = parse([_UNREAD_ASSERTS])
    return other if _errors_in_device_macros(other) < errors else tree


def _errors_in_device_macros(tree: Tree) -> int:
    locations = (each.location for each in tree.translation_unit.diagnostics)
    uses = (position(at, "getExpansionLocation") for at in locations if at.int_data & IN_A_MACRO)
    places = sorted((use.file, use.offset) for use in uses)

    def count(function: Node) -> int:
        file, start, end = function.extent
        return bisect_left(places, (file, end)) - bisect_left(places, (file, start))

    functions = functions_in(tree.root) if places else ()
    return sum(errors for each in functions if (errors := count(each)) and each.is_on_device)
