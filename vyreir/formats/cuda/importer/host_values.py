"""
The values of a host function's expressions, where they are constants.

An expression is lowered as device code is, which folds it, with its calls inlined and with the
variables that never change standing for their first values.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping

from vyreir.dialect.literals import Number
from vyreir.dialect.ops import Dims
from vyreir.formats.cuda.importer.context import Context, Result
from vyreir.formats.cuda.importer.cursors import VARIABLES, Node, Refusal
from vyreir.formats.cuda.importer.cxx_types import CxxType, is_const
from vyreir.formats.cuda.importer.kernel import RULES
from vyreir.formats.cuda.importer.objects import initialise
from vyreir.formats.cuda.importer.soundness import Soundness
from vyreir.formats.drafting.draft import Value
from vyreir.formats.drafting.memory import Lessons
from vyreir.formats.drafting.pointers import Pointer, Scalar

Numbers = tuple[Number, ...]
"""The scalars of an object. A null pointer is 0."""


class HostValues:
    def __init__(
        self,
        soundness: Soundness,
        function: Node,
        may_change: Callable[[Node], bool],
        given: Mapping[Node, Numbers] = {},
    ) -> None:
        """`given` are values that take the place of some variables' own."""
        self._soundness, self._types = soundness, soundness.unit.types
        self._function, self._may_change = function, may_change
        self._known: dict[Node, Numbers | None] = dict(given)
        self._rules = {**RULES, "DeclRefExpr": self._name}

    def number(self, node: Node) -> Number | None:
        type = self._types.of(node)
        numbers = self._fold(node, type) if type.kind in ("scalar", "pointer") else None
        return numbers[0] if numbers else None

    def size(self, node: Node) -> int | None:
        return _size(self.number(node))

    def dims(self, node: Node) -> Dims | None:
        sizes = [_size(each) for each in self._fold(node, self._types.of(node)) or [0]]
        x, y, z = [*sizes, 1, 1][:3]
        return (x, y, z) if x and y and z else None

    def keeps_its_value(self, variable: Node) -> bool:
        is_local = self._function.extent.holds(variable.extent.file, variable.extent.start)
        return not self._may_change(variable) if is_local else is_const(variable.raw_type)

    def _fold(self, node: Node, type: CxxType) -> Numbers | None:
        if type.scalar and type is self._types.of(node) and node.constant is not None:
            return (node.constant,)
        # Changes to the parts of an array or of the user's struct are not followed.
        is_vector = type.kind == "record" and type.declaration.in_prelude
        if not is_vector and type.kind not in ("scalar", "pointer"):
            return None
        lessons = Lessons()
        context = Context(self._soundness, self._function, lessons, self._rules)
        try:
            place = context.temporary(self._function, type)
            initialise(context, place, node)
            whole = context.memory.load(place)
        except (Refusal, RecursionError):
            return None
        # What has an effect, as `printf` does, may give the host another result.
        if lessons.count or not all(each.is_pure for each in context.draft.root.ops):
            return None
        parts = [_number(each) for each in (whole if isinstance(whole, list) else [whole])]
        numbers = tuple(each for each in parts if each is not None)
        return numbers if len(numbers) == len(parts) else None

    def _name(self, context: Context, use: Node) -> Result:
        variable, type = use.referenced, self._types.of(use)
        if not variable or variable.kind not in VARIABLES or variable in context.frame.variables:
            return RULES["DeclRefExpr"](context, use)
        numbers = self._first_value(variable.definition or variable, type)
        if numbers is None:
            raise Refusal("the host decides this as it runs")
        place = context.temporary(use, type)
        parts: list[Scalar | None] = [
            context.draft.const(number, leaf.scalar) if leaf.scalar else Pointer(None)
            for number, leaf in zip(numbers, type.leaves, strict=True)
        ]
        context.memory.store(place, parts)
        return place

    def _first_value(self, variable: Node, type: CxxType) -> Numbers | None:
        if variable not in self._known:
            self._known[variable] = None  # as in `int n = n;`
            source = variable.initializer if variable.kind == "VarDecl" else None
            is_valid = not variable.ask("isInvalidDeclaration")
            if source and is_valid and self.keeps_its_value(variable):
                self._known[variable] = self._fold(source, type)
        return self._known[variable]


def _number(value: Scalar | None) -> Number | None:
    if isinstance(value, Value):
        return value.number
    return 0 if value == Pointer(None) else None


def _size(number: Number | None) -> int | None:
    """Nothing negative, and nothing large enough to have wrapped."""
    return number if isinstance(number, int) and 0 <= number < 1 << 31 else None
