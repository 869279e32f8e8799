"""
Follows the pointers and references into a kernel's shared memory, through its syntax tree.

An address is made in steps, as in `row = tile[y]; row[x]`. Its last step is a *site*: from there on
the pointer is only passed along and accessed. A new layout is applied at the sites, and the
pointers before them go on counting as they did. This holds for every launch, since no value is
looked at that is not a constant. An address that is made an integer, for assembly, is followed as
a pointer that counts in bytes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from math import gcd
from typing import NamedTuple

from vyreir.dialect.collecting import grouped, reachable
from vyreir.formats.cuda.importer.cursors import VARIABLES, Node
from vyreir.formats.cuda.importer.cxx_types import CxxType
from vyreir.formats.cuda.importer.objects import is_compiler_written
from vyreir.formats.cuda.importer.unit import Unit
from vyreir.formats.cuda.patch.pointer_uses import copied_bytes, is_built_in, use_in_assembly
from vyreir.formats.patching import Obstacle

_TRANSPARENT = ("ParenExpr", "UnexposedExpr")
_COMPARISONS = ("<", "<=", ">", ">=", "==", "!=", "-")
_STEPS = ("++", "--", "post++", "post--")
# A recursive function, or `p = p + 1` in a loop, makes new offsets without end.
_MOST_OFFSETS = 32


class Offset(NamedTuple):
    """From the start of the memory: `constant` bytes, and any multiple of `granule`."""

    constant: int = 0
    granule: int = 0
    finest: int = 0
    """The size of the smallest thing that it was counted in; 0 if it never moved."""
    is_open: bool = False
    """Another build may give it another value."""
    through: tuple[Node, ...] = ()
    """The variables of this function that it was made from, and that never change."""


class Site(NamedTuple):
    node: Node
    """A subscript, a sum, or else the pointer itself."""
    base: Node
    offsets: frozenset[Offset]
    """Of `base`."""
    element: CxxType
    """What `base` points to."""
    accessed: frozenset[CxxType]

    @property
    def is_subscript(self) -> bool:
        return self.node.kind == "ArraySubscriptExpr"

    @property
    def has_moved(self) -> bool:
        """Whether `base` is not simply the start of the memory."""
        return all(each.finest for each in self.offsets)


class Fragment(NamedTuple):
    """A wmma load or store."""

    call: Node
    ldm: Node
    element_bytes: int


class _Value(NamedTuple):
    """An expression or a variable that leads into the memory."""

    node: Node
    is_pointer: bool
    """If not, it is an object there."""


class _Move(NamedTuple):
    by: Node | None
    """None for a step that is repeated, or goes back."""
    unit: CxxType
    in_bytes: bool = False


_Edge = tuple[_Value, _Move | None]


class Functions:
    """A kernel and all that it calls, with the links that the tree does not have."""

    def __init__(self, unit: Unit, functions: Iterable[Node]) -> None:
        self.unit, self.types = unit, unit.types
        self.all = [each for each in dict.fromkeys(functions) if not each.in_prelude]
        self.parents: dict[Node, Node] = {}
        self.owners: dict[Node, Node] = {}
        self.uses: dict[Node, list[Node]] = {}
        """Of a variable, its names; of a function, its calls."""
        self.pointed_to: set[Node] = set()
        """Functions that are named other than to call them, so not all their calls are seen."""
        for function in self.all:
            for node in function.walk():
                self.parents.update(dict.fromkeys(node.children, node))
                self.owners[node] = function
                if node.named and node.named.kind in VARIABLES:
                    self.uses.setdefault(node.named, []).append(node)
                elif node.named and node.named.is_function:
                    if self.above(node)[0].callee is not node.named:
                        self.pointed_to.add(node.named.definition or node.named)
                elif callee := node.callee:
                    self.uses.setdefault(callee.definition or callee, []).append(node)

    def above(self, node: Node) -> tuple[Node, Node]:
        """The nearest node that does something with it, and that one's child on the way there."""
        while self.parents[node].kind in _TRANSPARENT:
            node = self.parents[node]
        return self.parents[node], node

    def arguments(self, call: Node) -> dict[Node, Node]:
        """The parameter that each goes to. An operator's first may be its object, and has none."""
        callee = call.referenced
        parameters = (callee.definition or callee).parameters if callee else []
        children = {child.statement_id: child for child in call.operands}
        given = [children.get(each.statement_id) for each in call.parameters]
        pairs = zip(reversed(given), reversed(parameters), strict=False)
        return {argument: parameter for argument, parameter in pairs if argument}

    def assignments(self, variable: Node) -> Iterator[Node]:
        for use in self.uses.get(variable, ()):
            parent, child = self.above(use)
            is_binary = parent.kind in ("BinaryOperator", "CompoundAssignOperator")
            if is_binary and parent.operands[0] is child:
                if parent.kind == "CompoundAssignOperator" or parent.operator == "=":
                    yield parent
            elif parent.kind == "UnaryOperator" and parent.operator in _STEPS:
                yield parent

    def sources(self, node: Node) -> Iterator[Node]:
        """Where the value of a variable, a function's result or a choice can come from."""
        if node.kind == "ConditionalOperator":
            yield from node.operands[1:]
        elif node.kind in VARIABLES:
            if node.kind == "VarDecl" and node.initializer:
                yield node.operands[-1]
            for call in self.uses.get(self.parents.get(node, node), ()):
                yield from (a for a, parameter in self.arguments(call).items() if parameter is node)
            if self.types.of(node).kind != "reference":
                assigned = self.assignments(node)
                yield from (each.operands[1] for each in assigned if each.operator == "=")
        elif node in self.all:
            returns = (each for each in node.walk() if each.kind == "ReturnStmt")
            yield from (each.operands[0] for each in returns if each.operands)


class Flow:
    """Of one piece of shared memory in one instance of a kernel."""

    def __init__(
        self, functions: Functions, roots: Sequence[Node], is_open: Callable[[Node], bool]
    ) -> None:
        """`roots` declare the memory. `is_open` says if another build may change a constant."""
        self.functions, self.roots, self.is_open = functions, roots, is_open
        self._types = functions.types
        self.escape: Obstacle | None = None
        """The first pointer that could not be followed."""
        self.measured: list[Node] = []
        """Where the size of the array or of a row is taken."""
        self.compared: list[Node] = []
        self.casts: list[Node] = []
        self.steps: dict[Node, Node] = {}
        """Each subscript, sum or `+=` that counts in elements, with its index."""
        self.in_bytes: set[Node] = set()
        """Those of the steps that count in bytes instead."""
        self.has_generic_addresses = False
        """Whether some integer may be an address of another space than shared memory's own."""
        self.fragments: list[Fragment] = []
        self.runs: list[Node] = []
        """The size of each `memcpy_async`, which copies that many bytes from one pointer on."""
        self._element = self._types.of(roots[0]).innermost if roots else None
        self._accessed: dict[_Value, CxxType] = {}
        self._edges: dict[_Value, list[_Edge]] = {}
        self.offsets: dict[Node, set[Offset]] = {}
        self._follow([_Value(root, False) for root in roots])
        self.sites = list(self._sites())

    @property
    def variables(self) -> list[Node]:
        """The declarations, and each pointer or reference that leads into the memory."""
        return [node for node in self.offsets if node.kind in VARIABLES]

    def mixed(self, elsewhere: Callable[[Node], bool]) -> set[Node]:
        """What can also lead to memory that is neither this nor one of those `elsewhere`."""
        joins = [
            value
            for value in self._edges
            if value.node not in self.roots
            and any(
                source not in self.offsets and not elsewhere(source) and not _is_null(source)
                for source in self.functions.sources(value.node)
            )
        ]
        return {value.node for value in self._downstream(joins)}

    # The graph

    def _follow(self, roots: list[_Value]) -> None:
        pending = [(root, Offset(through=(root.node,))) for root in roots]
        while pending:
            value, offset = pending.pop()
            known = self.offsets.setdefault(value.node, set())
            if len(known) >= _MOST_OFFSETS:
                offset = offset._replace(constant=0, granule=gcd(offset.constant, offset.granule))
            if offset in known:
                continue
            known.add(offset)
            if value not in self._edges:
                self._edges[value] = list(self._next(value))
            for following, move in self._edges[value]:
                if move and move.by and move.unit.kind != "array":
                    self.steps[following.node] = move.by
                    self.in_bytes.update([following.node] * move.in_bytes)
                pending.append((following, self._along(offset, following.node, move)))

    def _along(self, offset: Offset, node: Node, move: _Move | None) -> Offset:
        if node.kind == "ParmDecl" or node in self.functions.all:
            offset = offset._replace(through=())
        if node.kind in VARIABLES and node not in offset.through:
            is_reference = self._types.of(node).kind == "reference"
            if is_reference or not any(self.functions.assignments(node)):
                offset = offset._replace(through=(*offset.through, node))
        if move is None or (move.by and self._is_zero(move.by)):
            return offset
        index, size = move.by, 1 if move.in_bytes else move.unit.size
        is_open = offset.is_open or bool(index and self.is_open(index))
        is_open |= move.unit.kind == "array" and any(map(self.is_open, self.roots))
        offset = offset._replace(finest=min(offset.finest or size, size), is_open=is_open)
        if index and isinstance(index.constant, int):
            return offset._replace(constant=offset.constant + index.constant * size)
        return offset._replace(
            granule=gcd(offset.granule, size * _factor(index) if index else size)
        )

    def _is_zero(self, node: Node) -> bool:
        """In every build. A macro's own `[0]` is, and a macro that stands for 0 is not."""
        node = node.bare()
        if node.kind != "IntegerLiteral" or node.constant != 0:
            return False
        at = node.spelled
        if at == node.position:
            return True
        before = self.functions.unit.code(at.file)[: at.offset] if at.file else b""
        return before.rstrip().endswith(b"[")

    def _escapes(self, node: Node) -> None:
        where = self.functions.unit.locate(node.position)
        self.escape = self.escape or Obstacle("a pointer into it escapes", where)

    def _next(self, value: _Value) -> Iterator[_Edge]:
        node = value.node
        if not node.is_expression:
            owner = self.functions.parents.get(node) if node.kind == "ParmDecl" else node
            if owner in self.functions.pointed_to:
                self._escapes(node)
            yield from ((value._replace(node=u), None) for u in self.functions.uses.get(node, ()))
            return
        parent, type = self.functions.parents[node], self._types.of(node)
        if parent.kind in _TRANSPARENT and parent.child("MemberRef"):  # `.field = value`
            self._escapes(node)
        elif parent.kind in _TRANSPARENT:
            becomes = self._types.of(parent)
            if value.is_pointer or type.kind == "array":
                if becomes.kind in ("pointer", "array"):
                    yield _Value(parent, value.is_pointer or becomes.kind == "pointer"), None
                elif holds_address(type) and holds_address(becomes):
                    yield _Value(parent, True), None
                elif holds_address(type):
                    self._escapes(node)
            elif becomes is type:
                yield _Value(parent, False), None
            else:
                self._accessed[value] = type
        elif parent.kind == "UnaryExpr":
            self.measured += [node] if type.kind == "array" and not value.is_pointer else []
        elif parent.kind == "ConditionalOperator" and node is not parent.operands[0]:
            yield value._replace(node=parent), None
        elif parent.kind == "BinaryOperator" and parent.operator == ",":
            yield from [(value._replace(node=parent), None)] if node is parent.operands[1] else ()
        elif holder := self._holder(value, parent):
            yield value._replace(node=holder), None
        elif parent.initialised_captures:
            self._escapes(node)
        elif value.is_pointer and parent.kind == "GCCAsmStmt":
            yield from self._in_assembly(value, parent)
        elif value.is_pointer and is_built_in(parent, "__cvta_"):
            yield _Value(parent, True), None
        elif value.is_pointer and holds_address(type):
            yield from self._from_address(node, parent)
        elif value.is_pointer:
            yield from self._from_pointer(value, parent)
        else:
            yield from self._from_object(value, parent)

    def _holder(self, value: _Value, parent: Node) -> Node | None:
        """The variable, parameter or function result that now leads there too."""
        node, holder = value.node, None
        if parent.kind == "VarDecl" and parent.initializer and node is parent.operands[-1]:
            holder = parent
        elif callee := parent.callee:
            if not callee.in_prelude and not is_compiler_written(callee):
                holder = self.functions.arguments(parent).get(node)
        elif parent.kind == "ReturnStmt":
            holder = self.functions.owners[parent]
        elif value.is_pointer and parent.kind == "BinaryOperator" and parent.operator == "=":
            holder = parent.operands[0].bare().named if node is parent.operands[1] else None
        if holder is None or holder not in self.functions.owners:
            return None
        is_variable = holder.kind in VARIABLES
        type = self._types.of(holder) if is_variable else self._types.result_of(holder)
        if value.is_pointer and holds_address(self._types.of(node)):
            return holder if holds_address(type) else None
        if value.is_pointer:
            return holder if type.kind in ("pointer", "array") else None
        return holder if type.kind == "reference" and type.inner is self._types.of(node) else None

    def _from_pointer(self, value: _Value, parent: Node) -> Iterator[_Edge]:
        node, kind = value.node, parent.kind
        pointee = self._types.of(node).inner
        operator = parent.operator if kind.endswith("Operator") else ""
        gives_pointer = parent.is_expression and self._types.of(parent).kind in ("pointer", "array")
        others = [each for each in parent.operands if each is not node]
        if kind == "ArraySubscriptExpr" and node is parent.operands[0]:
            is_deref = self._is_zero(others[0]) and node.bare().kind.endswith("CastExpr")
            # The subscripts of an array inside an element stay in the element.
            stays = is_deref or subscripted(node).kind == "MemberRefExpr"
            yield _Value(parent, False), None if stays else _Move(others[0], pointee)
        elif kind == "MemberRefExpr" or (kind == "UnaryOperator" and operator == "*"):
            if kind == "MemberRefExpr":
                self._accessed[value] = pointee
            yield _Value(parent, False), None
        elif kind == "BinaryOperator" and operator in ("+", "-") and gives_pointer:
            yield _Value(parent, True), _Move(others[0] if operator == "+" else None, pointee)
        elif operator in _STEPS or kind == "CompoundAssignOperator":
            if variable := node.bare().named:
                yield _Value(variable, True), _Move(None, pointee)
                yield _Value(parent, True), None
                self.steps.update(zip([parent], others, strict=False))
            else:
                self._escapes(node)
        elif operator == "=" and node is parent.operands[0]:
            yield _Value(parent, True), None
        elif operator in _COMPARISONS:
            self.compared += [] if _is_null(others[0]) else [node]
        elif kind.endswith("CastExpr") and gives_pointer:
            self.casts.append(parent)
            yield _Value(parent, True), None
        elif kind.endswith("CastExpr") and holds_address(self._types.of(parent)):
            self.has_generic_addresses = True
            yield _Value(parent, True), None
        elif is_built_in(parent, "load_matrix_sync", "store_matrix_sync"):
            self._accessed[value] = pointee
            self.fragments.append(Fragment(parent, self._arguments(parent)[2], pointee.size))
        elif is_built_in(parent, "memcpy_async") and (
            size := copied_bytes(self._arguments(parent), node)
        ):
            self._accessed[value] = pointee
            self.runs.append(size)
        elif kind == "CallExpr" and _takes_one_element(parent) and not gives_pointer:
            self._accessed[value] = pointee
        elif not self._drops(parent, node):
            self._escapes(node)

    def _arguments(self, call: Node) -> list[Node]:
        return list(reversed(self.functions.arguments(call)))

    def _from_address(self, node: Node, parent: Node) -> Iterator[_Edge]:
        operator = parent.operator if parent.kind.endswith("Operator") else ""
        is_first, unit = node is next(iter(parent.operands), None), self._element
        assert unit is not None
        if parent.kind.endswith("CastExpr") and self._types.of(parent).kind == "pointer":
            self.casts.append(parent)
            yield _Value(parent, True), None
        elif parent.kind.endswith("CastExpr") and holds_address(self._types.of(parent)):
            yield _Value(parent, True), None
        elif parent.kind == "BinaryOperator" and operator == "+":
            addend = parent.operands[is_first]
            count = _count_in(addend, unit.size)
            yield _Value(parent, True), _Move(count or addend, unit, in_bytes=count is None)
        elif parent.kind == "BinaryOperator" and operator in ("-", "=") and is_first:
            yield _Value(parent, True), _Move(None, unit, True) if operator == "-" else None
        elif operator in ("+=", "-=") and is_first and (variable := node.bare().named):
            yield _Value(variable, True), _Move(None, unit, True)
            yield _Value(parent, True), None
        elif not self._drops(parent, node):
            self._escapes(node)

    def _in_assembly(self, value: _Value, statement: Node) -> Iterator[_Edge]:
        use = use_in_assembly(self.functions.owners[statement], statement, value.node)
        variables = [each.bare().named for each in use.outputs] if use else [None]
        if use and use.is_accessed and self._element:
            self._accessed[value] = self._element
        for variable in variables:
            if variable and self._types.of(variable).kind != "reference":
                yield _Value(variable, True), None
            else:
                self._escapes(value.node)

    def _drops(self, parent: Node, node: Node) -> bool:
        """Whether the value is thrown away, or only captured under the name that it has."""
        if parent.kind == "LambdaExpr":
            return node.bare().kind == "DeclRefExpr"
        if self.functions.parents.get(parent, parent).kind == "StmtExpr":
            return node is not parent.children[-1]
        if parent.kind.endswith("CastExpr"):
            return self._types.of(parent).kind == "void"
        return parent.kind.endswith("Stmt") and parent.kind not in ("ReturnStmt", "GCCAsmStmt")

    def _from_object(self, value: _Value, parent: Node) -> Iterator[_Edge]:
        node, type = value.node, self._types.of(value.node)
        is_operator = parent.kind.endswith("Operator")
        if parent.kind == "UnaryOperator" and parent.operator == "&":
            yield _Value(parent, True), None
        elif parent.kind.endswith("CastExpr") and node.kind != "UnexposedExpr":
            self.casts.append(parent)
            yield _Value(parent, False), None
        elif type.kind == "array" or type.kind == "pointer" or self._keeps_reference(parent):
            if not self._drops(parent, node):
                self._escapes(node)
        else:
            self._accessed[value] = type
            # An assignment names the element again.
            is_same = is_operator and self._types.of(parent) is type and node is parent.operands[0]
            if parent.kind == "MemberRefExpr" or (is_same and parent.may_have_effects):
                yield _Value(parent, False), None

    def _keeps_reference(self, parent: Node) -> bool:
        if parent.kind == "InitListExpr" and self._types.of(parent).kind == "record":
            return any(each.kind == "reference" for each in self._types.of(parent).parts)
        return parent.kind == "CXXConstructor"

    # Sites

    def _downstream(self, values: Iterable[_Value]) -> set[_Value]:
        return set(reachable(values, lambda value: (each for each, _ in self._edges[value])))

    def _unsettled(self) -> set[_Value]:
        """Those from which a step is still to come."""
        before = grouped((to, value) for value, edges in self._edges.items() for to, _ in edges)
        found = {value for value, edges in self._edges.items() if any(move for _, move in edges)}
        found |= {_Value(root, False) for root in self.roots}
        return set(reachable(found, lambda value: before.get(value, ())))

    def _sites(self) -> Iterator[Site]:
        unsettled = self._unsettled()
        for value in (each for each in self._edges if each in unsettled):
            for settled, move in self._edges[value]:
                reached = () if settled in unsettled else self._downstream([settled])
                types = (self._accessed[each] for each in reached if each in self._accessed)
                # `tile[i].f` names a method by a type that has no size.
                if accessed := frozenset(each for each in types if not each.is_placeholder):
                    base = value.node if move else settled.node
                    type = self._types.of(base)
                    element = type.inner if type.kind in ("pointer", "array") else type
                    if value.is_pointer and holds_address(type) and self._element:
                        element = self._element
                    yield Site(settled.node, base, frozenset(self.offsets[base]), element, accessed)


def subscripted(node: Node) -> Node:
    """What stands before all its subscripts."""
    while (node := node.bare()).kind == "ArraySubscriptExpr":
        node = node.operands[0]
    return node


def holds_address(type: CxxType) -> bool:
    return type.scalar is not None and type.scalar.is_integer and type.size >= 4


def _count_in(addend: Node, size: int) -> Node | None:
    """`n`, of `n * sizeof(T)`."""
    product = addend.bare()
    if size == 1:
        return addend
    if product.kind != "BinaryOperator" or product.operator != "*":
        return None
    left, right = product.operands
    return left if right.constant == size else right if left.constant == size else None


def _is_null(node: Node) -> bool:
    return node.bare().kind in ("CXXNullPtrLiteralExpr", "GNUNullExpr", "IntegerLiteral")


def _takes_one_element(call: Node) -> bool:
    """Atomics and the other built-ins do, but for those that take a length or a format."""
    callee = call.referenced
    return bool(callee and callee.in_prelude and not callee.name.startswith(("mem", "printf")))


def _factor(index: Node) -> int:
    """What the index is always a multiple of."""
    node = index.bare()
    if isinstance(node.constant, int):
        return abs(node.constant)
    if node.kind == "BinaryOperator" and node.operator == "*":
        return max((abs(int(each.constant or 1)) for each in node.operands), default=1)
    return 1
