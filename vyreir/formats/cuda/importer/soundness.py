"""
Finds device code that clang repaired or dropped.

Host code is full of errors without its headers, and they must not matter. But clang also recovers
from errors that do: after `typedef Unknown real;` a `real` is an `int`, and a statement that calls
a function with a broken signature vanishes, with no message of its own. So the tree cannot be
trusted to show the damage, and this works on the text: a function is sound if no error lies in it,
nor in any declaration that it names, directly or through macros and other declarations.
"""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from functools import cached_property

from vyreir.diagnostics.limits import TOO_DEEP
from vyreir.dialect.collecting import grouped
from vyreir.formats.cuda.importer.cursors import Extent, Node, Position, Refusal
from vyreir.formats.cuda.importer.instances import instance_name
from vyreir.formats.cuda.importer.unit import ClangError, Unit, identifiers
from vyreir.formats.drafting.draft import PastALimit

_RECORDS = (
    *("StructDecl", "ClassDecl", "UnionDecl"),
    *("ClassTemplate", "ClassTemplatePartialSpecialization"),
)
_OWN = ("ParmDecl", "FieldDecl", "TemplateTypeParameter", "NonTypeTemplateParameter")
_TYPE_NAMES = ("TypeRef", "TemplateRef")
_MEMBER = re.compile(rb"\w+\s*::\s*(\w+)")
_NAMELESS = re.compile(r"operator\b")
_CUTLASS = re.compile(r"cutlass|cute|make_tensor")
_LIBRARY = re.compile(r" in (?:namespace )?'(std|cub|thrust|cuda|cooperative_groups)\b")


class Soundness:
    def __init__(self, unit: Unit) -> None:
        self.unit = unit
        self._errors = sorted(unit.errors, key=_place)
        self._sound_functions: set[Node] = set()
        self._sound_names: set[str] = set()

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
        named = list(self._named_in(function.extent))
        own = {node.name for node in function.walk() if node.kind in ("VarDecl", "ParmDecl")}
        own.add(function.name)
        fields = {node.position.offset for node in function.walk() if _names_a_field(node)}
        named = [(name, offset) for name, offset in named if offset not in fields]
        if error := self._own_error(function):
            feature = self._feature_among(function, named, own)
            raise feature or self._refusal(error.message, error.at)
        for name, offset in named:
            if name not in own and (cause := self._error_behind(name)):
                message = f"'{name}' rests on a declaration with an error, "
                message += f"at {self.unit.locate(cause.at)}: {cause.message}"
                at = self.unit.position_at(file, offset)
                raise self._feature_among(function, named, own) or self._refusal(message, at)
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
        elif self.unit.missing_headers:
            advice = "if a missing header declares it, add its folder with -I DIR"
        elif "undeclared" in message or "unknown type" in message:
            advice = "define it with -D NAME=VALUE, or pass the file that includes this one"
        return Refusal(message, advice, at)

    def _feature_among(
        self, function: Node, named: list[tuple[str, int]], own: set[str]
    ) -> Refusal | None:
        """A better reason than clang's, where the code uses what the prelude leaves out."""
        file, start, end = function.extent
        for name, offset in named:
            if name not in own and _CUTLASS.fullmatch(name):
                at = self.unit.position_at(file, offset)
                return Refusal("the CUTLASS library is not supported", at=at)
        launch = self.unit.code(file).find(b"<<<", start, end)
        if launch >= 0:
            message = "launching a kernel from a kernel is not supported"
            return Refusal(message, at=self.unit.position_at(file, launch))
        return None

    def _error_behind(self, name: str) -> ClangError | None:
        seen, pending = {name}, [name]
        while pending:
            current = pending.pop()
            if current in self._sound_names:
                continue
            macros = [(extent, None) for extent in self.unit.macros.get(current, ())]
            for extent, node in (*self._texts.get(current, ()), *macros):
                extent = self._up_to_body(node) if node and node.is_function else extent
                if error := self.error_in(extent):
                    return error
                own = {each.name for each in node.children if each.kind in _OWN} if node else set()
                for used, _ in self._named_in(extent, current.rpartition("::")[0]):
                    if used not in seen and used not in own:
                        seen.add(used)
                        pending.append(used)
        self._sound_names |= seen
        return None

    def _named_in(self, extent: Extent, scope: str = "") -> Iterator[tuple[str, int]]:
        """`A::B` rests on that member alone, so an error in another member of `A` is no matter."""
        code = self.unit.code(extent.file)
        for name, offset in identifiers(code, extent.start, extent.end):
            member = _MEMBER.match(code, offset)
            if member and (nested := f"{name}::{member[1].decode()}") in self._texts:
                name = nested
            elif scope and self._members.get(f"{scope}::{name}"):
                name = f"{scope}::{name}" if f"{scope}::{name}" in self._texts else scope
            yield name, offset

    @cached_property
    def _members(self) -> dict[str, list[Node]]:
        """Of the classes that are no templates and have no base, by names such as `A::B`."""
        records = (each for each in self.unit.declarations if each.kind in _RECORDS[:3])
        plain = (each for each in records if not each.child("C++ base class specifier"))
        return grouped(
            (f"{record.name}::{each.name}", member)
            for record in plain
            for member in record.children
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
            if not any(each.is_function or each.kind == "FieldDecl" for each in members):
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
    return re.sub(r"\(anonymous namespace\)::|(?<=\d)[UL]+\b", "", instance)


def _place(error: ClangError) -> tuple[int, int]:
    return error.at.file, error.at.offset


def _names_a_field(node: Node) -> bool:
    member = node.referenced if node.kind == "MemberRefExpr" else None
    return member is not None and member.kind == "FieldDecl"


def _meanings(node: Node) -> Iterator[tuple[Node, Extent]]:
    file, start, end = node.extent
    if node.kind in _RECORDS:
        for member in node.children:
            if member.is_function and member.extent.file == file:
                yield node, Extent(file, start, max(start, member.extent.start - 1))
                yield from _meanings(member)
                start = member.extent.end
        yield node, Extent(file, start, end)
    elif node.kind != "CXXDestructor":
        yield node, node.extent
        if node.kind == "EnumDecl":
            yield from ((constant, node.extent) for constant in node.children)
