"""
Two errors must not cost the audit a kernel: a call of a function that a missing header may declare,
and an `assert` that clang cannot read. The file is then parsed again, and each leaves a guess.

Errors in host code count only where they end an instance of a template, with all that it launches.
"""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Callable, Iterator
from itertools import dropwhile
from typing import Any, NamedTuple

from vyreir.formats.cuda.importer.cursors import (
    IN_A_MACRO,
    Node,
    Position,
    Tree,
    functions_in,
    message_of,
    position,
)
from vyreir.formats.cuda.importer.stand_ins import FOLDER

_UNREAD_ASSERTS = "-D__VYRE_UNREAD_ASSERTS"
_UNDECLARED = re.compile(
    r"(?:use of undeclared identifier|no member named) '(\w+)'"
    r"(?: in namespace '([\w:]+)'| in the global namespace)?$"
)
# A name in capitals is a macro, which may stand for anything.
_CALL = re.compile(rb"((?:\w+::)*_*[A-Z\d_]*[a-z]\w*)\s*\(")
_LAUNCHES = re.compile(rb"<<<|[Ll]aunch|LAUNCH")


class _Error(NamedTuple):
    at: Position
    message: str
    is_in_a_macro: bool
    is_on_device: bool


def repaired(parse: Callable[[list[str]], Tree]) -> Tree:
    """`parse` takes more flags. A repair is kept only if it mends something."""
    tree, flags = parse([]), []
    errors = _costly_errors(tree)
    calls = dict(_undeclared_calls(tree, errors))
    for _ in range(2):
        if not calls:
            break
        other = parse(more := _declaring(set(calls.values())))
        left = _costly_errors(other)
        # Where a guess does not help, as in a constant, the first message is the true cause.
        lines = {(other.path(each.at.file), each.at.line) for each in left}
        if not (useless := {name for line, name in calls.items() if line[:2] in lines}):
            tree, errors, flags = other, left, more
            break
        calls = {line: name for line, name in calls.items() if name not in useless}
    if count := sum(each.is_in_a_macro for each in errors):
        other = parse([*flags, _UNREAD_ASSERTS])
        if sum(each.is_in_a_macro for each in _costly_errors(other)) < count:
            return other
    return tree


def _costly_errors(tree: Tree) -> list[_Error]:
    errors = sorted(
        (position(each.location, "getExpansionLocation"), index, each)
        for index, each in enumerate(tree.translation_unit.diagnostics)
    )
    places = [(at.file, at.offset) for at, _, _ in errors]
    found = []
    for function in functions_in(tree.root) if errors else ():
        file, start, end = function.extent
        own = errors[bisect_left(places, (file, start)) : bisect_left(places, (file, end))]
        if not own or not ((is_on_device := function.is_on_device) or _is_a_launcher(function)):
            continue
        # Only the first error of an instance says that it is one's.
        in_order = (error for _, _, error in sorted(own, key=lambda each: each[1]))
        for error in in_order if is_on_device else dropwhile(_is_of_no_instance, in_order):
            message, at = message_of(error), error.location
            is_in_a_macro = is_on_device and bool(at.int_data & IN_A_MACRO)
            found.append(_Error(position(at), message, is_in_a_macro, is_on_device))
    return found


def _is_a_launcher(function: Node) -> bool:
    file, start, end = function.extent
    return bool(_LAUNCHES.search(function.tree.contents(file), start, end))


def _is_of_no_instance(error: Any) -> bool:
    notes = (message_of(each) for each in error.children)
    return not any(each.startswith("in instantiation of") for each in notes)


def _undeclared_calls(
    tree: Tree, errors: list[_Error]
) -> Iterator[tuple[tuple[str, int, int], str]]:
    """With no header missing, only a built-in or a library's function can be declared unseen."""
    messages = (message_of(e) for e in tree.translation_unit.diagnostics)
    lacks_a_header = bool(errors) and any(each.endswith("file not found") for each in messages)
    for at, message, _, is_on_device in errors:
        if named := _UNDECLARED.match(message):
            called = _CALL.match(tree.contents(at.file), at.offset)
            parts = called[1].decode().split("::") if called else [""]
            is_unseen = lacks_a_header or named[2] or named[1].startswith("__") or not is_on_device
            if parts[0] == named[1] and is_unseen:
                name = "::".join(filter(None, [named[2], *parts]))
                yield (tree.path(at.file), at.line, at.column), name


def _declaring(names: set[str]) -> list[str]:
    parted = (name.rpartition("::") for name in sorted(names))
    text = " ".join(
        f"namespace {scope} {{ VYRE_UNDECLARED({name}) }}" if scope else f"VYRE_UNDECLARED({name})"
        for scope, _, name in parted
    )
    return [f"-D__VYRE_UNDECLARED={text}", "-include", str(FOLDER.with_name("undeclared.h"))]
