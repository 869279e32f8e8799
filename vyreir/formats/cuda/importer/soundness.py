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
from bisect import bisect_left
from collections.abc import Iterator
from functools import cached_property

from vyreir.formats.cuda.importer.cursors import FUNCTIONS, Extent, Node, Position, Refusal
from vyreir.formats.cuda.importer.unit import ClangError, Unit, identifiers

_RECORDS = (
    *("StructDecl", "ClassDecl", "UnionDecl"),
    *("ClassTemplate", "ClassTemplatePartialSpecialization"),
)
_FEATURES = {
    "tensor-core code (wmma)": r"wmma|nvcuda",
    "the cub library": r"cub",
    "the thrust library": r"thrust",
    "the CUTLASS library": r"cutlass|cute",
    "texture and surface access": r"texture|tex[123]D\w*|texCubemap\w*|surf[123]D\w*",
    "asynchronous copying": r"memcpy_async|__pipeline_\w+|make_pipeline|pipeline_shared_state",
}
_FEATURE = re.compile("|".join(f"({names})" for names in _FEATURES.values()))


class Soundness:
    def __init__(self, unit: Unit) -> None:
        self.unit = unit
        self._errors = sorted(unit.errors, key=_place)
        self._sound_functions: set[Node] = set()
        self._sound_names: set[str] = set()

    def require(self, function: Node) -> None:
        """Refuse a function whose tree may not be what its author wrote."""
        if not self._errors or function.in_prelude or function in self._sound_functions:
            return
        file, start, end = function.extent
        named = list(identifiers(self.unit.code(file), start, end))
        own = {node.name for node in function.walk() if node.kind in ("VarDecl", "ParmDecl")}
        own.add(function.name)
        error = self.error_in(function.extent)
        if error:
            raise self._feature_among(file, named, own) or self._refusal(error.message, error.at)
        for name, offset in named:
            if name not in own and (cause := self._error_behind(name)):
                message = f"'{name}' rests on a declaration with an error, "
                message += f"at {self.unit.locate(cause.at)}: {cause.message}"
                at = self.unit.position_at(file, offset)
                raise self._feature_among(file, named, own) or self._refusal(message, at)
        if function.ask("isInvalidDeclaration"):
            raise self._refusal(f"the declaration of '{function.name}' is invalid", None)
        self._sound_functions.add(function)

    def error_in(self, extent: Extent) -> ClangError | None:
        index = bisect_left(self._errors, (extent.file, extent.start), key=_place)
        if index < len(self._errors) and _place(self._errors[index]) <= (extent.file, extent.end):
            return self._errors[index]
        return None

    def _refusal(self, message: str, at: Position | None) -> Refusal:
        advice = None
        if self.unit.missing_headers:
            advice = "if a missing header declares it, add its folder with -I DIR"
        elif "undeclared" in message or "unknown type" in message:
            advice = "define it with -D NAME=VALUE, or pass the file that includes this one"
        return Refusal(message, advice, at)

    def _feature_among(
        self, file: int, named: list[tuple[str, int]], own: set[str]
    ) -> Refusal | None:
        """A better reason than clang's, where the code uses what the prelude leaves out."""
        for name, offset in named:
            if name not in own and (match := _FEATURE.fullmatch(name)):
                feature = list(_FEATURES)[(match.lastindex or 1) - 1]
                at = self.unit.position_at(file, offset)
                return Refusal(f"{feature} is not supported", at=at)
        return None

    def _error_behind(self, name: str) -> ClangError | None:
        seen, pending = {name}, [name]
        while pending:
            current = pending.pop()
            if current in self._sound_names:
                continue
            for extent in (*self._texts.get(current, ()), *self.unit.macros.get(current, ())):
                if error := self.error_in(extent):
                    return error
                for used, _ in identifiers(self.unit.code(extent.file), extent.start, extent.end):
                    if used not in seen:
                        seen.add(used)
                        pending.append(used)
        self._sound_names |= seen
        return None

    @cached_property
    def _texts(self) -> dict[str, list[Extent]]:
        """For each name, the text that its meaning rests on. Bodies are checked when called."""
        texts: dict[str, list[Extent]] = {}
        for declaration in self.unit.declarations:
            for name, extent in _meanings(declaration):
                if extent.file:
                    texts.setdefault(name, []).append(extent)
        return texts


def _place(error: ClangError) -> tuple[int, int]:
    return error.at.file, error.at.offset


def _is_function(node: Node) -> bool:
    return node.kind in FUNCTIONS or node.kind == "FunctionTemplate"


def _meanings(node: Node) -> Iterator[tuple[str, Extent]]:
    file, start, end = node.extent
    if _is_function(node):
        # A constexpr body is run by clang, and never called by us.
        is_folded = node.body is not None and node.printed.partition("(")[0].count("constexpr")
        body_start = node.body.extent.start if node.body and not is_folded else end
        if node.kind not in ("CXXConstructor", "CXXDestructor"):
            yield node.name, Extent(file, start, body_start)
    elif node.kind in _RECORDS:
        for member in node.children:
            if _is_function(member) and member.extent.file == file:
                yield node.name, Extent(file, start, max(start, member.extent.start - 1))
                yield from _meanings(member)
                start = member.extent.end
        yield node.name, Extent(file, start, end)
    else:
        yield node.name, node.extent
        if node.kind == "EnumDecl":
            yield from ((constant.name, node.extent) for constant in node.children)
