"""
Which local variables a host function may change after their declarations.

The tree shows what references and macros do. The text is searched as well, because clang drops
host statements that it cannot understand.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import cached_property

from vyreir.dialect.collecting import preorder
from vyreir.formats.cuda.importer.cursors import Extent, Node
from vyreir.formats.cuda.importer.cxx_types import can_write_through, is_const
from vyreir.formats.cuda.importer.mentions import Mentions
from vyreir.formats.cuda.importer.parsing import built_in_names

_CHANGE = re.compile(
    rb"(?<![\w\x80-\xff])([\w\x80-\xff]++)"
    rb"(?=\s*+(?:\.\s*[xyz]\s*)?(?:(?:[-+*/%|&^]|<<|>>)?=(?!=)|\+\+|--))"
    rb"|(?:(?<!&)&|\+\+|--|>>)\s*+(?=([\w\x80-\xff]+))"
)
_CALL_PART = re.compile(
    rb"(?<=[(,])\s*+(?P<argument>[\w\x80-\xff]++)(?=\s*+(?:\.\s*[xyz]\s*)?[,)])"
    rb"|(?P<callee>[\w\x80-\xff]++)(?:<[^<>();]*+>)?\s*+\(|[\w\x80-\xff]++|[()]"
)
_NAME_IN_PARENTHESES = re.compile(rb"(?<=[^\w\s>\]\x80-\xff])(\s*+)\((\s*+[\w\x80-\xff]++\s*+)\)")
_STANDARD_WRITERS = ("swap", "exchange", "ref", "tie", "from_chars", "advance")
# Keywords, C's and CUDA's libraries, which have no references, and the usual ones of C++.
_TAKES_VALUES = (
    r"|if|while|for|switch|return|else|constexpr|sizeof|decltype|\w+_cast|assert"
    r"|bool|char|short|int|long|unsigned|float|double|(cuda|cu|cublas|curand|cufft|cudnn)[A-Z]\w*"
    r"|(|f|s|sn)printf|(m|c|re)alloc|aligned_alloc|posix_memalign|free|mem(set|cpy|cmp|move)"
    r"|f(read|write|seek)|srand(48|om)?|qsort|exit|u?sleep|(fill|copy|generate)(_n)?|iota|to_string"
    r"|resize|reserve|assign|at|(push|emplace)_back|vector|make_(unique|shared)|setw"
)
# Names that the standard library qualifies, and objects that are declared with its types.
_OF_THE_LIBRARY = (
    rb"\b(?:std|thrust)::(\w++)(?=\s*+(?:<[^<>();]*+>\s*+)?\()"
    rb"|\b(?:(?:std|thrust)::\w++|vector|dim3)\s*+(?:<[^();={}]*>\s*+)?(\w++)\s*+\("
)
_NAME_THE_SAME_OBJECT = ("ParenExpr", "MemberRefExpr", "ConditionalOperator")
_CLASSES = ("StructDecl", "ClassDecl", "ClassTemplate")


class Callees:
    """What a call may do to its arguments, going by the name that it calls."""

    def __init__(self, mentions: Mentions) -> None:
        self._mentions = mentions
        self._changed_by_macro: dict[str, set[str]] = {}

    @cached_property
    def _declared(self) -> list[Node]:
        return [
            node
            for root in self._mentions.unit.declarations
            for node in preorder(root, lambda n: n.children if n.kind in _CLASSES else [])
        ]

    @cached_property
    def _writers(self) -> set[str]:
        return set(_STANDARD_WRITERS) | {
            node.name
            for node in self._declared
            if node.is_function
            for each in node.children
            if each.kind == "ParmDecl" and can_write_through(each.raw_type)
        }

    @cached_property
    def _known(self) -> set[str]:
        files = self._mentions.files.values()
        library = (each for file in files for each in re.finditer(_OF_THE_LIBRARY, file.code))
        declared = {each.name for each in self._declared}
        return declared | {_decoded(each[1] or each[2]) for each in library}

    @cached_property
    def _global_names(self) -> set[str]:
        """Most are the prelude's, which are many, so they are asked for last."""
        return {each.name for each in self._mentions.unit.tree.root.children} | built_in_names()

    def writes(self, name: str) -> bool:
        """Whether a function of this name has a parameter of the form `T &`."""
        return name in self._writers

    def may_write(self, name: str) -> bool:
        """So may a function that nothing declares, and a macro."""
        if macros := self._mentions.macros.get(name):
            changed = self.changed_by_macro(name)
            return any(changed & {*macro.parameters, "__VA_ARGS__", name} for _, macro in macros)
        return self.writes(name) or not (
            name in self._known or re.fullmatch(_TAKES_VALUES, name) or name in self._global_names
        )

    def changed_in(self, extent: Extent) -> set[str]:
        """The names that some text may change, also by the macros in it."""
        file, start, end = extent
        found = self._changed_by(self._mentions.unit.code(file)[start:end])
        macros = self._mentions.names_in(extent) & self._mentions.macros.keys()
        return found.union(*map(self.changed_by_macro, macros))

    def _changed_by(self, code: bytes) -> set[str]:
        code = _without_spare_parentheses(code)
        return {name for _, name in (*_assigned(code), *_handed_to(self.may_write, code))}

    def may_change_global(self, variable: Node) -> bool:
        """Going by the file that defines it."""
        if is_const(variable.raw_type):
            return False
        file, _, end = variable.extent
        uses = [at for own, at in self._mentions.of(variable.name) if own == file and at >= end]
        for node in (e for e in self._mentions.unit.declarations if e.extent.file == file):
            is_own = node.extent.holds(file, end - 1)
            text = node.extent._replace(start=end) if is_own else node.extent
            is_used = any(text.holds(file, at) for at in uses)
            is_changed = is_used and variable.name in self.changed_in(text)
            if is_changed and (is_own or not node.is_function or not _hides(node, variable)):
                return True
        macros = (self._mentions.macro_at(file, at) for at in uses)
        return any(variable.name in self.changed_by_macro(each.name) for each in macros if each)

    def changed_by_macro(self, name: str) -> set[str]:
        """The names in its body that it may change. One that stands for a writer has its own."""
        if name not in self._changed_by_macro:
            found = self._changed_by_macro[name] = set()
            for macro, body in self._mentions.bodies(name):
                found |= self._changed_by(b";" + body)
                if not macro.parameters and (alias := _decoded(body.strip())).isidentifier():
                    found |= {name} if self.may_write(alias) else set()
        return self._changed_by_macro[name]


class HostChanges:
    def __init__(self, mentions: Mentions, function: Node, callees: Callees) -> None:
        self._mentions, self._unit = mentions, mentions.unit
        self._function, self._callees = function, callees

    def is_seen_to_change(self, variable: Node) -> bool:
        return self._changes(variable, self._last_in_text)

    def may_change(self, variable: Node) -> bool:
        """Also by a function that nothing declares, or in a macro that clang dropped."""
        return self.is_seen_to_change(variable) or self._changes(variable, self._last_in_doubt)

    def _changes(self, variable: Node, last: dict[str, int]) -> bool:
        if is_const(variable.raw_type):
            return False
        return last.get(variable.name, -1) >= variable.extent.end or variable in self._exposed

    @cached_property
    def _uses(self) -> list[tuple[Node, Node]]:
        """Each use of a name, with the expression or declaration that takes the object."""
        found, pending = [], [(self._function, self._function)]
        while pending:
            node, taker = pending.pop()
            if node.kind == "DeclRefExpr":
                found.append((node, taker))
            taker = taker if node.kind in _NAME_THE_SAME_OBJECT else node
            pending += [(child, taker) for child in node.children]
        return found

    @cached_property
    def _exposed(self) -> set[Node | None]:
        """Variables that are taken as they are. Reading one, or adding `const`, is a conversion."""
        return {use.referenced for use, taker in self._uses if self._can_write(taker)}

    def _can_write(self, taker: Node) -> bool:
        kind = self._unit.types.of(taker).kind
        is_discarded = kind == "void" and taker.kind.endswith("CastExpr")
        # Where a type is unknown, as in a template, clang has put in no conversions.
        return not (is_discarded or kind == "other" or taker.kind in ("UnexposedExpr", "UnaryExpr"))

    @cached_property
    def _last_in_text(self) -> dict[str, int]:
        """For each name, the last offset at which it is assigned to or handed out."""
        return self._last(self._callees.writes)

    @cached_property
    def _last_in_doubt(self) -> dict[str, int]:
        mentions, end = self._mentions, self._function.extent.end
        last = self._last(self._callees.may_write)
        for name in mentions.basis([self._function.extent]).names & mentions.macros.keys():
            own = {each for _, macro in mentions.macros[name] for each in macro.parameters}
            last |= dict.fromkeys(self._callees.changed_by_macro(name) - own, end)
        return last

    def _last(self, writes: Callable[[str], bool]) -> dict[str, int]:
        file, start, end = self._function.extent
        code = _without_spare_parentheses(self._unit.code(file)[start:end])
        read = {
            use.extent.start - start
            for use, taker in self._uses
            if taker.kind == "UnexposedExpr" and taker.extent.start == use.extent.start
        }
        handed = (each for each in _handed_to(writes, code) if each[0] not in read)
        return {name: start + offset for offset, name in sorted([*_assigned(code), *handed])}


def _hides(function: Node, variable: Node) -> bool:
    own = (each.name for each in (*function.parameters, *function.locals))
    return variable.name in own and variable not in function.names


def _without_spare_parentheses(code: bytes) -> bytes:
    """Spaces take their place round a lone name, as in `&(p)`."""
    return _NAME_IN_PARENTHESES.sub(rb"\1 \2 ", code)


def _assigned(code: bytes) -> Iterator[tuple[int, str]]:
    return ((each.start(), _decoded(each[1] or each[2])) for each in _CHANGE.finditer(code))


def _handed_to(writes: Callable[[str], bool], code: bytes) -> Iterator[tuple[int, str]]:
    callees: list[str] = []
    for part in _CALL_PART.finditer(code):
        if part[0].endswith(b"("):
            callees.append(_decoded(part["callee"] or b""))
        elif part[0] == b")":
            del callees[-1:]
        elif part["argument"] and callees and writes(callees[-1]):
            yield part.start("argument"), _decoded(part["argument"])


def _decoded(name: bytes) -> str:
    return name.decode("utf-8", "surrogateescape")
