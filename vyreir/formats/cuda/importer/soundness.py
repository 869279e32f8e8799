"""
Finds device code that clang repaired or dropped.

Host code is full of errors without its headers, and they must not matter. But clang also recovers
from errors that do: after `typedef Unknown real;` a `real` is an `int`, and a statement that calls
a function with a broken signature vanishes, with no message of its own. So the tree cannot be
trusted to show the damage, and this works on the text: a function is sound if no error lies in it,
nor in any declaration that it names, directly or through macros and other declarations. Where the
tree does show what a name stands for, its namesakes are no matter.
"""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections.abc import Hashable, Iterator
from functools import cache, cached_property
from typing import NamedTuple

from vyreir.diagnostics.limits import TOO_DEEP
from vyreir.dialect.collecting import grouped, reachable
from vyreir.dialect.kernel_names import in_toolkit_types
from vyreir.formats.cuda.importer.cursors import (
    BASE,
    CLASS_TEMPLATES,
    Extent,
    Node,
    Position,
    Refusal,
)
from vyreir.formats.cuda.importer.instances import instance_name
from vyreir.formats.cuda.importer.mentions import Mentions
from vyreir.formats.cuda.importer.scanning import identifiers
from vyreir.formats.cuda.importer.unit import ClangError, Unit
from vyreir.formats.drafting.draft import PastALimit

IF_A_HEADER_IS_MISSING = "if a missing header declares it, add its folder with -I DIR"
_PLAIN_RECORDS = ("StructDecl", "ClassDecl", "UnionDecl")
_RECORDS = (*_PLAIN_RECORDS, *CLASS_TEMPLATES)
_OWN = ("ParmDecl", "FieldDecl", "TemplateTypeParameter", "NonTypeTemplateParameter")
_TYPE_NAMES = ("TypeRef", "TemplateRef")
_NAMES = (*_TYPE_NAMES, *_OWN, "VarDecl", "DeclRefExpr", "MemberRefExpr", "MemberRef")
_MACRO_HEAD = re.compile(rb"\w+\([^)]*\)")
_MEMBER = re.compile(rb"\w+\s*::\s*(\w+)")
_NAMELESS = re.compile(r"operator\b")
_CUTLASS = re.compile(r"cutlass|cute|make_tensor")
_UNKNOWN = re.compile(r"(?:undeclared identifier|unknown type name) '(\w+)'")
_LIBRARY = re.compile(r" in (?:namespace )?'(std|cub|thrust|cuda|cooperative_groups)\b")


class _Use(NamedTuple):
    name: str
    at: tuple[Node, int]
    """The declaration that it stands in, and its offset."""


class Soundness:
    def __init__(self, unit: Unit) -> None:
        self.unit = unit
        self._errors = sorted(unit.errors, key=_place)
        self._sound_functions: set[Node] = set()
        self._suspect: dict[str, bool] = {}
        self._resolved = cache(_resolved)

    def require(self, function: Node) -> None:
        """Refuse a function whose tree may not be what its author wrote."""
        if not self._errors or function in self._sound_functions:
            return
        if function.in_prelude:
            # Its text is sound, but not every instance of a template need be.
            if function.ask("isInvalidDeclaration"):
                raise Refusal(f"this use of '{function.name}' is not supported")
            return
        file = function.extent.file
        is_static = function.ask("CXXMethod_isStatic")
        scope = function.parent.name if function.parent and is_static else ""
        own = {node.name for node in function.walk() if node.kind in ("VarDecl", "ParmDecl")}
        own.add(function.name)
        named = list(self._named_in(function.extent, scope, own))
        if error := self._own_error(function):
            feature = self._feature_among(function, named)
            raise feature or self._refusal(error.message, error.at)
        for name, offset in named:
            if cause := self._error_behind(_Use(name, (function, offset))):
                message = f"'{name}' rests on a declaration with an error, "
                message += f"at {self.unit.locate(cause.at)}: {cause.message}"
                at = self.unit.position_at(file, offset)
                raise self._feature_among(function, named) or self._refusal(message, at)
        if function.ask("isInvalidDeclaration"):
            raise self._refusal(f"the declaration of '{function.name}' is invalid", None)
        self._sound_functions.add(function)

    def is_sound(self, function: Node) -> bool:
        try:
            self.require(function)
        except Refusal:
            return False
        return True

    def error_in(self, extent: Extent) -> ClangError | None:
        return next(iter(self._errors_in(extent)), None)

    def _errors_in(self, extent: Extent) -> list[ClangError]:
        first = bisect_left(self._errors, (extent.file, extent.start), key=_place)
        return self._errors[
            first : bisect_right(self._errors, (extent.file, extent.end), key=_place)
        ]

    def _own_error(self, function: Node) -> ClangError | None:
        """The instances of a template share its text, but not their errors."""
        errors, others = self._errors_in(function.extent), set()
        if function.template and any(each.instance for each in errors):
            made = (each for each in self.unit.tree.instances if each.extent == function.extent)
            others = {_plain(instance_name(e)) for e in made} - {_plain(instance_name(function))}
        return next((each for each in errors if _plain(each.instance) not in others), None)

    def _refusal(self, message: str, at: Position | None) -> Refusal:
        if message.endswith(TOO_DEEP) or "exceeded maximum depth" in message:
            return PastALimit(message, None, at)
        advice = None
        if library := _LIBRARY.search(message):
            advice = f"only a part of '{library[1]}' is declared here, and its headers are not read"
        elif message.endswith("no template named 'texture'"):
            message = "a texture reference is not supported, as it is not by CUDA 12 and later"
        elif (name := _UNKNOWN.search(message)) and (hidden := self._hidden_macro(name[1])):
            advice = hidden
        elif self.unit.missing_headers:
            advice = IF_A_HEADER_IS_MISSING
        elif "undeclared" in message or "unknown type" in message:
            advice = (
                "define it with -D NAME=VALUE or in compile_commands.json, "
                "or pass the file that includes this one"
            )
        return Refusal(message, advice, at)

    def _hidden_macro(self, name: str) -> str | None:
        """Advice for one whose `#define` an `#if` leaves out."""
        mentions = Mentions(self.unit)
        macros = mentions.macros.get(name, ())
        causes = (mentions.why_left_out(file, each.start, "its #define") for file, each in macros)
        return next(filter(None, causes), None)

    def _feature_among(self, function: Node, named: list[tuple[str, int]]) -> Refusal | None:
        """A better reason than clang's, where the code uses what the prelude leaves out."""
        file, start, end = function.extent
        for name, offset in named:
            if _CUTLASS.fullmatch(name):
                at = self.unit.position_at(file, offset)
                return Refusal("the CUTLASS library is not supported", at=at)
        launch = self.unit.code(file).find(b"<<<", start, end)
        if launch >= 0:
            message = "launching a kernel from a kernel is not supported"
            return Refusal(message, at=self.unit.position_at(file, launch))
        return None

    def _error_behind(self, first: _Use) -> ClangError | None:
        pending, seen = [first], set[Hashable]()
        while pending:
            name, at = use = pending.pop()
            if not self._is_suspect(name):
                continue
            meant = self._resolved(at[0]).get((name, at[1]), [])
            key = use if name in self.unit.macros else (name, *meant)
            if key in seen:
                continue
            seen.add(key)
            for extent, node in self._definitions(name):
                if node and meant and not any(_may_be(node, each) for each in meant):
                    continue
                if error := self.error_in(extent):
                    return error
                # In the tree, all of a macro's text stands where the macro is used.
                named = self._named_by(name, extent, node)
                pending += (_Use(used, (node, offset) if node else at) for used, offset in named)
        return None

    def _is_suspect(self, name: str) -> bool:
        """Whether an error lies behind anything of that name. This goes by the text alone."""
        if name not in self._suspect:
            seen, pending = {name}, [name]
            while pending:
                current = pending.pop()
                texts = [] if current in self._suspect else self._definitions(current)
                if self._suspect.get(current) or any(self.error_in(each) for each, _ in texts):
                    return self._suspect.setdefault(name, True)
                for extent, node in texts:
                    found = {used for used, _ in self._named_by(current, extent, node)} - seen
                    seen |= found
                    pending += found
            self._suspect |= dict.fromkeys(seen, False)
        return self._suspect[name]

    def _definitions(self, name: str) -> list[tuple[Extent, Node | None]]:
        """A macro's has no node."""
        texts = self._texts.get(name, ())
        declared = [(self._up_to_body(n) if n.is_function else at, n) for at, n in texts]
        return [*declared, *((extent, None) for extent in self.unit.macros.get(name, ()))]

    def _named_by(self, name: str, extent: Extent, node: Node | None) -> Iterator[tuple[str, int]]:
        if node:
            own = {each.name for each in node.children if each.kind in _OWN}
            own |= {node.name} if node.is_function else set()
        else:
            code = self.unit.code(extent.file)
            head = _MACRO_HEAD.match(code, extent.start, extent.end)
            own = {each for each, _ in identifiers(code, *head.span())} if head else set()
        return self._named_in(extent, name.rpartition("::")[0], own)

    def _named_in(self, extent: Extent, scope: str, own: set[str]) -> Iterator[tuple[str, int]]:
        """`A::B` rests on that member alone, so an error in another member of `A` is no matter."""
        code = self.unit.code(extent.file)
        for name, offset in identifiers(code, extent.start, extent.end):
            if name in own:
                continue
            member = _MEMBER.match(code, offset)
            if member and (nested := f"{name}::{member[1].decode()}") in self._texts:
                name = nested
            elif scope and self._members.get(f"{scope}::{name}"):
                name = f"{scope}::{name}" if f"{scope}::{name}" in self._texts else scope
            yield name, offset

    @cached_property
    def _members(self) -> dict[str, list[Node]]:
        """Of the classes that are no templates, inherited ones too, by names such as `A::B`."""
        return grouped(
            (f"{record.name}::{each.name}", member)
            for record in self.unit.declarations
            if record.kind in _PLAIN_RECORDS
            for owner in reachable([record], _bases)
            for member in owner.children
            for each in (member, *(member.children if member.kind == "EnumDecl" else ()))
        )

    def _up_to_body(self, function: Node) -> Extent:
        """But all of a constexpr function, which clang may run without our ever calling it."""
        file, start, end = function.extent
        head_end = function.body.extent.start if function.body else end
        is_folded = b"constexpr" in self.unit.code(file)[start:head_end]
        return Extent(file, start, end if is_folded else head_end)

    @cached_property
    def _texts(self) -> dict[str, list[tuple[Extent, Node]]]:
        """For each name, the text that its meaning rests on. Bodies are checked when called."""
        meanings = (each for declared in self.unit.declarations for each in _meanings(declared))
        written = ((node, extent) for node, extent in meanings if extent.file)
        texts = grouped((name, (at, node)) for node, at in written for name in self._names_of(node))
        for name, members in self._members.items():
            if all(_needs_no_object(each) for each in members):
                texts[name] = [(at, node) for each in members for node, at in _meanings(each)]
        return texts

    def _names_of(self, node: Node) -> list[str]:
        """No name stands where an operator or a constructor is called, but their types' do."""
        is_nameless = _NAMELESS.match(node.name) or node.kind == "CXXConstructor"
        if not (node.is_function and is_nameless):
            return [node.name]
        head = self._up_to_body(node)
        if not self.error_in(head) or not node.has_attribute("device"):
            return []
        owner = node.parent
        if owner and owner.kind in _RECORDS:
            return [owner.name]
        types = (each for part in node.children for each in part.walk() if each.kind in _TYPE_NAMES)
        return [each.referenced.name for each in types if each.referenced]


def _plain(instance: str) -> str:
    return re.sub(r"\(anonymous namespace\)::|(?<=\d)[UL]+\b", "", in_toolkit_types(instance))


def _place(error: ClangError) -> tuple[int, int]:
    return error.at.file, error.at.offset


def _bases(record: Node) -> list[Node]:
    """Their definitions, or those of their templates."""
    bases = (each for each in record.children if each.kind == BASE)
    named = ((base.child("TemplateRef") or base).referenced for base in bases)
    return [each.definition or each for each in named if each]


def _needs_no_object(member: Node) -> bool:
    if member.is_function:
        return member.ask("CXXMethod_isStatic")
    return member.kind not in ("FieldDecl", BASE, "UsingDeclaration")


def _resolved(declaration: Node) -> dict[tuple[str, int], list[Node]]:
    """What clang took each name at each offset for. One that it dropped has no entry."""
    nodes = (node for each in (declaration, declaration.template) if each for node in each.walk())
    pairs = ((node.referenced, node) for node in nodes if node.kind in _NAMES)
    return grouped(
        ((meant.name, node.position.offset), meant)
        for meant, node in pairs
        if meant and meant.kind != "OverloadedDeclRef"
    )


def _may_be(declaration: Node, meant: Node) -> bool:
    """Whether it bears on a name that clang took for `meant`, or is only a namesake."""
    scope = meant.parent
    if meant.kind in _OWN or (scope and scope.is_function):
        return False
    if not declaration.is_function:
        is_users = not meant.is_function and not meant.in_prelude
        return is_users and declaration.qualified_name == meant.qualified_name
    if declaration.name != meant.name or declaration.is_constructor:
        return not meant.is_function  # it goes by the name of its type
    # Clang may have settled for another overload, if the right one is broken.
    is_callable = declaration.is_on_device or "constexpr " in declaration.printed.partition("(")[0]
    return meant.is_function and is_callable and _owner(declaration) == _owner(meant)


def _owner(function: Node) -> str:
    scope = function.parent
    return scope.name if scope and scope.kind in _RECORDS else ""


def _meanings(node: Node) -> Iterator[tuple[Node, Extent]]:
    file, start, end = node.extent
    if node.kind in _RECORDS:
        for member in node.children:
            own = member.children if member.kind == "FriendDecl" else [member]
            if (functions := [e for e in own if e.is_function]) and member.extent.file == file:
                yield node, Extent(file, start, max(start, member.extent.start - 1))
                yield from _meanings(functions[0])
                start = member.extent.end
        yield node, Extent(file, start, end)
    elif node.kind != "CXXDestructor":
        yield node, node.extent
        if node.kind == "EnumDecl":
            yield from ((constant, node.extent) for constant in node.children)
