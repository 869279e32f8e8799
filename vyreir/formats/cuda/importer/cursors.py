"""
libclang's syntax tree as cached Python objects.

The `clang` package loads the library and defines its structures, but it lacks several calls and
raises on kinds that it has no name for. So the calls are declared here, and kinds go by libclang's
own spelling, such as `ForStmt`.
"""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Callable, Iterator
from ctypes import POINTER, byref, c_char_p, c_double, c_int, c_longlong, c_uint, c_void_p
from functools import cache, cached_property
from typing import Any, NamedTuple

from clang import cindex
from clang.cindex import Cursor, SourceLocation, SourceRange, Type

from vyreir.dialect.collecting import grouped, preorder
from vyreir.formats.drafting.draft import Position as Position
from vyreir.formats.drafting.draft import Refusal as Refusal


class _String(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("flags", c_uint))


class _RangeList(ctypes.Structure):
    _fields_ = (("count", c_uint), ("ranges", POINTER(SourceRange)))


def _collect(cursor: Any, *rest: Any) -> int:
    """A visitor, whose last argument is a list."""
    rest[-1].append(cursor)
    return 1


_collect_child = ctypes.CFUNCTYPE(c_int, Cursor, Cursor, ctypes.py_object)(_collect)
_collect_field = ctypes.CFUNCTYPE(c_int, Cursor, ctypes.py_object)(_collect)

_CALLS_BY_RESULT = {
    _String: """getCursorSpelling getCursorDisplayName getCursorKindSpelling getTypeKindSpelling
        getTypeSpelling getBinaryOperatorKindSpelling getCursorPrettyPrinted getFileName
        getDiagnosticSpelling getCursorUSR Cursor_getMangling getTranslationUnitSpelling""",
    Cursor: """getCursorReferenced getCursorDefinition getCursorSemanticParent getCanonicalCursor
        Cursor_getVarDeclInitializer getTypeDeclaration getSpecializedCursorTemplate
        Cursor_getArgument getOverloadedDecl""",
    Type: """getCursorType getCanonicalType getUnqualifiedType getPointeeType getArrayElementType
        getCursorResultType getEnumDeclIntegerType Type_getTemplateArgumentAsType""",
    SourceLocation: "getCursorLocation getRangeStart getRangeEnd getTokenLocation",
    SourceRange: "getCursorExtent getRange",
    c_longlong: """Type_getSizeOf Type_getAlignOf getArraySize Cursor_getOffsetOfField
        EvalResult_getAsLongLong Cursor_getTemplateArgumentValue""",
    c_double: "EvalResult_getAsDouble",
    c_void_p: "Cursor_Evaluate getFileContents getIncludedFile",
    c_char_p: "getCString",
    POINTER(_RangeList): "getAllSkippedRanges",
}
_RESULTS = {name: result for result, names in _CALLS_BY_RESULT.items() for name in names.split()}
_UNARY = ("", "post++", "post--", "++", "--", "&", "*", "+", "-", "~", "!")
_CHANGING = ("=", "++", "--", "post++", "post--")
_JUMPS = (
    *("ReturnStmt", "BreakStmt", "ContinueStmt", "GotoStmt", "IndirectGotoStmt"),
    *("CaseStmt", "DefaultStmt", "GCCAsmStmt"),
)
_OWN_JUMPS = {
    **dict.fromkeys(
        ("ForStmt", "CXXForRangeStmt", "WhileStmt", "DoStmt"), ("BreakStmt", "ContinueStmt")
    ),
    "SwitchStmt": ("BreakStmt", "CaseStmt", "DefaultStmt"),
    "LambdaExpr": _JUMPS,
}
_EVALUATED_INTEGER, _EVALUATED_FLOAT = 1, 2
_EXTERN, _STATIC = 2, 3
IN_A_MACRO = 1 << 31
_NULL_KINDS, _EXPRESSION_KINDS = range(70, 74), range(100, 200)
_KINDS_THAT_DECLARE_NOTHING = range(40, 600)
SCOPES = ("Namespace", "LinkageSpec")

FUNCTIONS = ("FunctionDecl", "CXXMethod", "CXXConstructor", "CXXDestructor", "CXXConversion")
VARIABLES = ("VarDecl", "ParmDecl")
BASE = "C++ base class specifier"
CLASS_TEMPLATES = ("ClassTemplate", "ClassTemplatePartialSpecialization")


@cache
def _function(name: str) -> Callable[..., Any]:
    # Indexing makes a new function object, so the package's own declarations stay as they are.
    function: ctypes._FuncPointer = cindex.conf.lib[f"clang_{name}"]
    function.restype = _RESULTS.get(name, c_int)
    return function


def call(name: str, *args: object) -> Any:
    """Call `clang_<name>`. A string comes back decoded."""
    result = _function(name)(*args)
    if isinstance(result, _String):
        text = _function("getCString")(result) or b""
        _function("disposeString")(result)
        return text.decode("utf-8", "surrogateescape")
    return result


def _visit(name: str, subject: object, visitor: object) -> list[Any]:
    """
    ctypes drops an exception that is raised in a visitor, and the list would come back cut short.
    So Ctrl-C is caught and raised again, and a full stack is met before the visit starts.
    """
    _take_frames(4)
    found: list[Any] = []
    dropped: list[sys.UnraisableHookArgs] = []
    hook = sys.unraisablehook
    try:
        sys.unraisablehook = dropped.append
        call(name, subject, visitor, ctypes.py_object(found))
    finally:
        sys.unraisablehook = hook
    if dropped:
        raise dropped[0].exc_value or dropped[0].exc_type
    return found


def child_cursors(cursor: Any) -> list[Any]:
    return _visit("visitChildren", cursor, _collect_child)


def _take_frames(count: int) -> None:
    if count:
        _take_frames(count - 1)


@cache
def _kind_name(kind: int) -> str:
    return str(call("getCursorKindSpelling", kind))


class Extent(NamedTuple):
    file: int
    start: int
    end: int

    def holds(self, file: int, offset: int) -> bool:
        return self.file == file and self.start <= offset < self.end


def position(location: Any, how: str = "getFileLocation") -> Position:
    """By default, a macro's argument is where it was typed, and its body is where it is used."""
    file, line, column, offset = c_void_p(), c_uint(), c_uint(), c_uint()
    call(how, location, byref(file), byref(line), byref(column), byref(offset))
    return Position(file.value or 0, line.value, column.value, offset.value)


def extent(source_range: Any) -> Extent:
    start = position(call("getRangeStart", source_range), "getExpansionLocation")
    end = position(call("getRangeEnd", source_range))
    return Extent(start.file, start.offset, max(start.offset, end.offset))


def message_of(diagnostic: Any) -> str:
    """The package's own `spelling` raises on bytes that are not UTF-8."""
    return str(call("getDiagnosticSpelling", diagnostic.ptr))


def _path(file: int) -> str:
    return str(call("getFileName", c_void_p(file)))


class Tree:
    """One parse. Each declaration has one Node, so `is` compares them."""

    def __init__(self, translation_unit: Any) -> None:
        self.translation_unit = translation_unit
        self._declarations: dict[int, Node] = {}
        self.path = cache(_path)
        self.root = Node(translation_unit.cursor, self)
        listed = grouped((node.is_instance, node) for node in self.root.children)
        self.root.children = listed.get(False, [])
        self.instances = listed.get(True, [])
        """Each function that clang made of a template, for whatever reason and in any scope."""

    @cached_property
    def main_file(self) -> int:
        parsed = self.translation_unit
        handle = parsed.get_file(os.fsencode(call("getTranslationUnitSpelling", parsed)))
        return ctypes.cast(handle.obj, c_void_p).value or 0

    def contents(self, file: int) -> bytes:
        size, handle = ctypes.c_size_t(), c_void_p(file)
        start = call("getFileContents", self.translation_unit, handle, byref(size))
        return ctypes.string_at(start, size.value)

    def node(self, cursor: Any) -> Node | None:
        kind = cursor._kind_id
        if kind in _NULL_KINDS:
            return None
        if kind in _KINDS_THAT_DECLARE_NOTHING:
            return Node(cursor, self)
        key = cursor.data[0]
        if key not in self._declarations:
            self._declarations[key] = Node(cursor, self)
        return self._declarations[key]

    def nodes(self, cursors: list[Any]) -> list[Node]:
        return [node for cursor in cursors if (node := self.node(cursor))]

    def fields(self, record_type: Any) -> list[Node]:
        return self.nodes(_visit("Type_visitFields", record_type, _collect_field))


class Node:
    def __init__(self, cursor: Any, tree: Tree) -> None:
        self.cursor = cursor
        self.tree = tree
        self.kind = _kind_name(cursor._kind_id)
        self.is_expression = (
            cursor._kind_id in _EXPRESSION_KINDS or self.kind == "BuiltinBitCastExpr"
        )

    def ask(self, question: str) -> bool:
        return bool(call(question, self.cursor))

    def related(self, relation: str) -> Node | None:
        return self.tree.node(call(relation, self.cursor))

    @cached_property
    def children(self) -> list[Node]:
        return self.tree.nodes(child_cursors(self.cursor))

    @cached_property
    def operands(self) -> list[Node]:
        return [child for child in self.children if child.is_expression]

    @property
    def own_children(self) -> list[Node]:
        """Without the prelude's, and without the preprocessor's directives."""
        return [node for node in self.children if not (node.is_directive or node.in_prelude)]

    @property
    def is_directive(self) -> bool:
        return self.kind.startswith(("macro", "inclusion"))

    def child(self, kind: str) -> Node | None:
        for child in self.children:
            if child.kind == kind:
                return child
        return None

    def walk(self) -> Iterator[Node]:
        """This node and all below it, in reading order."""
        return preorder(self, lambda node: node.children)

    @cached_property
    def name(self) -> str:
        return str(call("getCursorSpelling", self.cursor))

    @cached_property
    def raw_type(self) -> Any:
        cursor = self.cursor
        if self.kind == "BuiltinBitCastExpr":  # libclang numbers it among the statements
            cursor = Cursor(_EXPRESSION_KINDS[0], cursor.xdata, cursor.data)
        return call("getCanonicalType", call("getCursorType", cursor))

    @cached_property
    def is_volatile(self) -> bool:
        return bool(call("isVolatileQualifiedType", self.raw_type))

    @cached_property
    def referenced(self) -> Node | None:
        return self.related("getCursorReferenced")

    @cached_property
    def definition(self) -> Node | None:
        return self.related("getCursorDefinition")

    @cached_property
    def parent(self) -> Node | None:
        """The scope that it is declared in."""
        return self.related("getCursorSemanticParent")

    @property
    def template(self) -> Node | None:
        """Of an instance."""
        template = self.related("getSpecializedCursorTemplate")
        return template and (template.definition or template)

    @property
    def is_instance(self) -> bool:
        """A function that is made of a template, and not written out as a specialization is."""
        first = self.related("getSpecializedCursorTemplate") if self.kind in FUNCTIONS else None
        return first is not None and self.spot in (first.spot, (first.definition or first).spot)

    @property
    def named(self) -> Node | None:
        """The declaration that it stands for, if it is just a name."""
        return self.referenced if self.kind == "DeclRefExpr" else None

    @cached_property
    def callee(self) -> Node | None:
        """Of a call, unless it goes through a pointer. `referenced` of `f(1)(2)` is `f`."""
        callee = self.referenced if self.kind == "CallExpr" else None
        if callee is None or callee.kind not in FUNCTIONS:
            return None
        if self.operands and (first := self.operands[0].bare()).kind == "CallExpr":
            is_passed = any(e.bare().statement_id == first.statement_id for e in self.parameters)
            return callee if is_passed else None
        return callee

    @cached_property
    def initializer(self) -> Node | None:
        """Of a variable. Its children will not do: they include array bounds."""
        return self.related("Cursor_getVarDeclInitializer")

    @cached_property
    def parameters(self) -> list[Node]:
        count = call("Cursor_getNumArguments", self.cursor)
        return self.tree.nodes([call("Cursor_getArgument", self.cursor, i) for i in range(count)])

    @cached_property
    def locals(self) -> list[Node]:
        """A function's variables and type aliases."""
        return [n for n in self.walk() if n.kind in ("VarDecl", "TypedefDecl", "TypeAliasDecl")]

    @cached_property
    def names(self) -> list[Node]:
        """The functions and variables that its text refers to, as they are defined."""
        used = (each.referenced for each in self.walk() if each.is_expression)
        found = (each for each in used if each and (each.is_function or each.is_variable))
        return list(dict.fromkeys(each.definition or each for each in found))

    @property
    def body(self) -> Node | None:
        return self.child("CompoundStmt")

    @cached_property
    def operator(self) -> str:
        """Right inside macros too, where the tokens are not."""
        if self.kind == "UnaryOperator":
            kind = call("getCursorUnaryOperatorKind", self.cursor)
            return _UNARY[kind] if kind < len(_UNARY) else ""
        kind = call("getCursorBinaryOperatorKind", self.cursor)
        return str(call("getBinaryOperatorKindSpelling", kind))

    @cached_property
    def constant(self) -> int | float | None:
        """What clang folds this to. It ignores side effects, so ask only where there are none."""
        result = c_void_p(call("Cursor_Evaluate", self.cursor))
        if not result:
            return None
        kind, number = call("EvalResult_getKind", result), None
        if kind == _EVALUATED_INTEGER:
            number = call("EvalResult_getAsLongLong", result)
        elif kind == _EVALUATED_FLOAT:
            number = call("EvalResult_getAsDouble", result)
        call("EvalResult_dispose", result)
        return number

    @property
    def may_have_effects(self) -> bool:
        return any(
            node.kind in ("CallExpr", "CompoundAssignOperator")
            or (node.kind in ("UnaryOperator", "BinaryOperator") and node.operator in _CHANGING)
            for node in self.walk()
        )

    @property
    def may_jump(self) -> bool:
        """Whether a jump may leave it, or a `switch` enter it."""
        return bool(self._jumps)

    @cached_property
    def _jumps(self) -> set[str]:
        inside = {kind for child in self.children for kind in child._jumps}
        return {self.kind, *inside}.intersection(_JUMPS).difference(_OWN_JUMPS.get(self.kind, ()))

    def has_attribute(self, name: str) -> bool:
        return self.child(f"attribute({name})") is not None

    @property
    def is_function(self) -> bool:
        """Or a template of one."""
        return self.kind in FUNCTIONS or self.kind == "FunctionTemplate"

    @property
    def is_kernel(self) -> bool:
        return self.is_function and self.has_attribute("global")

    @property
    def is_on_device(self) -> bool:
        return self.has_attribute("device") or self.is_kernel

    @property
    def is_constructor(self) -> bool:
        """Or a template of one."""
        is_template = self.kind == "FunctionTemplate"
        made = _kind_name(call("getTemplateCursorKind", self.cursor)) if is_template else self.kind
        return made == "CXXConstructor"

    @property
    def is_variable(self) -> bool:
        """libclang has no kind for an instance of a variable template, but gives it storage."""
        if self.kind == "UnexposedDecl":
            return self.ask("Cursor_getStorageClass")
        return self.kind in VARIABLES

    @property
    def bindings(self) -> list[Node]:
        """The names that `auto [a, b] = …` declares."""
        is_list = self.kind == "UnexposedDecl" and self.name.startswith("[")
        return [each for each in self.children if each.kind == "UnexposedDecl"] if is_list else []

    @property
    def initialised_captures(self) -> list[Node]:
        """The variables that a lambda declares as in `[n = i + 1]`."""
        uses = (each for each in self.children if each.kind == "VariableRef")
        return [
            use.referenced for use in uses if use.referenced and use.referenced.spot == use.spot
        ]

    @property
    def is_extern(self) -> bool:
        return bool(call("Cursor_getStorageClass", self.cursor) == _EXTERN)

    @property
    def is_static(self) -> bool:
        return bool(call("Cursor_getStorageClass", self.cursor) == _STATIC)

    @cached_property
    def in_prelude(self) -> bool:
        return bool(call("Location_isInSystemHeader", call("getCursorLocation", self.cursor)))

    @cached_property
    def position(self) -> Position:
        return position(call("getCursorLocation", self.cursor))

    @property
    def statement_id(self) -> int:
        """The same for every Node of one statement or expression, of which there may be several."""
        return int(self.cursor.data[1])

    @cached_property
    def spot(self) -> int:
        """Clang's own number for its location, which tells apart the tokens of one macro."""
        return int(call("getCursorLocation", self.cursor).int_data)

    @cached_property
    def spelled(self) -> Position:
        """Where its first token, or a reference's name, was typed, even in a macro's body."""
        location = call("getCursorLocation", self.cursor)
        if location.int_data < IN_A_MACRO:
            return self.position
        # `getSpellingLocation` gives the macro's use, but tokens are read where they were typed.
        parsed, tokens, count = self.tree.translation_unit, POINTER(cindex.Token)(), c_uint()
        call("tokenize", parsed, call("getRange", location, location), byref(tokens), byref(count))
        found = position(call("getTokenLocation", parsed, tokens[0])) if count.value else None
        call("disposeTokens", parsed, tokens, count)
        return found or self.position

    @cached_property
    def extent(self) -> Extent:
        return extent(call("getCursorExtent", self.cursor))

    @cached_property
    def printed(self) -> str:
        """A declaration as clang prints it, with macros expanded."""
        return str(call("getCursorPrettyPrinted", self.cursor, None))

    @cached_property
    def qualified_name(self) -> str:
        names, scope = [self.name], self.parent
        while scope and scope.kind in SCOPES:
            if scope.kind == "Namespace" and scope.name:
                names.append(scope.name)
            scope = scope.parent
        return "::".join(reversed(names))

    def bare(self) -> Node:
        """Without parentheses and implicit conversions."""
        node = self
        while node.kind in ("ParenExpr", "UnexposedExpr") and len(node.operands) == 1:
            node = node.operands[0]
        return node


def functions_in(scope: Node) -> Iterator[Node]:
    """It, or those that it declares at any depth, but not inside a function."""

    def declared(node: Node) -> list[Node]:
        return [] if node.is_function else [n for n in node.own_children if not n.is_expression]

    return (node for node in preorder(scope, declared) if node.is_function)
