"""C++ types, as their layout in memory."""

from __future__ import annotations

import re
from functools import cached_property
from itertools import product
from typing import Any

from vyreir.dialect.collecting import reachable
from vyreir.dialect.kernel_names import in_toolkit_types
from vyreir.dialect.types import BF16, F16, F32, F64, I1, ValueType, integer_type
from vyreir.formats.cuda.importer.cursors import BASE, Node, Refusal, Tree, call
from vyreir.formats.drafting.draft import PastALimit
from vyreir.formats.drafting.pointers import Bits
from vyreir.formats.drafting.pointers import Leaf as Leaf

_FLOATS = {"Float16": F16, "Half": F16, "BFloat16": BF16, "Float": F32, "Double": F64}
_UNSIGNED = ("Char_U", "UChar", "Char16", "Char32", "UShort", "UInt", "ULong", "ULongLong")
_SIGNED = ("Char_S", "SChar", "WChar", "Short", "Int", "Long", "LongLong")
_KINDS = {
    "Void": "void",
    "Pointer": "pointer",
    "NullPtr": "pointer",
    "LValueReference": "reference",
    "RValueReference": "reference",
    "ConstantArray": "array",
    "IncompleteArray": "array",
    "Record": "record",
    "FunctionProto": "function",
}
_NOT_OBJECTS = ("other", "void", "function")
_BRACKETED = re.compile(r"<[^<>()]*>|\([^()]*\)")
MOST_LEAVES = 4096
_MOST_PARTS = 100_000
MOST_UNROLLED = 16
"""A longer array in memory is initialised or copied by a loop."""


class CxxType:
    """
    A canonical type without qualifiers; there is one object for each.

    `kind` is scalar, pointer, reference, array, record, function or void, or else `other`, which
    is refused only where a value of it is needed.
    """

    def __init__(self, raw: Any, types: Types) -> None:
        self.raw, self._types = raw, types
        self._clang_kind = clang_kind = str(call("getTypeKindSpelling", raw._kind_id))
        self.scalar = I1 if clang_kind == "Bool" else _FLOATS.get(clang_kind)
        if clang_kind in _UNSIGNED or clang_kind in _SIGNED:
            self.scalar = integer_type(self.size * 8, clang_kind in _SIGNED)
        elif clang_kind == "Unexposed" and str(self) == "__bf16":
            self.scalar = BF16
        elif clang_kind == "Enum":
            underlying = call("getEnumDeclIntegerType", self.declaration.cursor)
            self.scalar = types.of_raw(underlying).scalar
        self.kind = "scalar" if self.scalar else _KINDS.get(clang_kind, "other")
        self._ancestors: list[CxxType] = []
        self._offsets: dict[Node, int] = {}

    def __str__(self) -> str:
        return in_toolkit_types(call("getTypeSpelling", self.raw))

    def unsupported(self) -> Refusal:
        if self._clang_kind == "Dependent":
            return Refusal("clang could not work out the type of this expression")
        return Refusal(f"the type '{self}' is not supported")

    @property
    def is_complete(self) -> bool:
        return self.kind not in _NOT_OBJECTS and call("Type_getSizeOf", self.raw) >= 0

    @property
    def is_placeholder(self) -> bool:
        """Such as `<bound member function type>`. Asking libclang for its layout is fatal."""
        return self._clang_kind in ("Unexposed", "Overload") and str(self).startswith("<")

    @cached_property
    def size(self) -> int:
        if self._clang_kind == "Void":
            return 1
        if self._clang_kind.endswith("Reference"):
            return 8
        size: int = -1 if self.is_placeholder else call("Type_getSizeOf", self.raw)
        if size < 0:
            raise Refusal(f"the size of the type '{self}' is unknown")
        return size

    @cached_property
    def alignment(self) -> int:
        return 1 if self.is_placeholder else max(int(call("Type_getAlignOf", self.raw)), 1)

    @cached_property
    def inner(self) -> CxxType:
        """What a pointer or reference leads to, or an array's element."""
        relation = "getArrayElementType" if self.kind == "array" else "getPointeeType"
        return self._types.of_raw(call(relation, self.raw))

    @property
    def count(self) -> int | None:
        count: int = call("getArraySize", self.raw)
        return None if count < 0 else count

    @property
    def innermost(self) -> CxxType:
        return self.inner.innermost if self.kind == "array" else self

    @property
    def subscripted(self) -> tuple[CxxType, ...]:
        """What one subscript of an array gives, then two, and so on."""
        return (self.inner, *self.inner.subscripted) if self.kind == "array" else ()

    @cached_property
    def declaration(self) -> Node:
        found = self._types.tree.node(call("getTypeDeclaration", self.raw))
        assert found is not None
        return found

    @cached_property
    def members(self) -> list[Node]:
        """libclang shows no members of a template's instance, so there they are the template's."""
        template = self.declaration.template
        if template is None or self.declaration.child("FieldDecl"):
            return self.declaration.children
        return template.children

    @property
    def has_bounds(self) -> bool:
        """An array, even one in a template, whose size is not known yet."""
        return self._clang_kind.endswith("Array")

    @property
    def is_union(self) -> bool:
        return self.declaration.kind == "UnionDecl"

    @cached_property
    def bases(self) -> list[Node]:
        return [member for member in self.members if member.kind == BASE]

    @cached_property
    def decayed(self) -> CxxType:
        """libclang gives an array or function parameter, and each use, the type as written."""
        if self.kind not in ("array", "function"):
            return self
        pointer = CxxType(self.raw, self._types)
        pointer.kind, pointer.size, pointer.alignment = "pointer", 8, 8
        pointer.inner = self.inner if self.kind == "array" else self
        return pointer

    @cached_property
    def is_closure(self) -> bool:
        return self.kind == "record" and str(self).startswith("(lambda at ")

    @cached_property
    def holds_mutable_closure(self) -> bool:
        """All closures of a type share their captures, so one that changes them has no copy."""
        type = self.innermost
        if not type.is_closure:
            return type.kind == "record" and any(part.holds_mutable_closure for part in type.parts)
        calls = (each for each in type.members if each.name == "operator()")
        return not any(each.ask("CXXMethod_isConst") for each in calls)

    @cached_property
    def constructors(self) -> list[Node]:
        """Those that someone wrote, and any `using Base::Base`, which goes by this type's name."""
        found = (
            member
            for member in self.members
            if member.is_constructor
            or (member.kind == "UsingDeclaration" and member.name == self.declaration.name)
        )
        return [each for each in found if not each.ask("CXXMethod_isDefaulted")]

    @cached_property
    def _field_nodes(self) -> list[Node]:
        return [] if self.is_closure else self._types.tree.fields(self.raw)

    @property
    def parts(self) -> list[CxxType]:
        return [*([self.base] if self.base else []), *map(self._types.of, self._field_nodes)]

    @cached_property
    def _nested_parts(self) -> int:
        return sum(1 + part._nested_parts for part in self.parts) if self.kind == "record" else 0

    @property
    def template_arguments(self) -> list[CxxType]:
        count = call("Type_getNumTemplateArguments", self.raw)
        found = (call("Type_getTemplateArgumentAsType", self.raw, i) for i in range(count))
        return [self._types.of_raw(raw) for raw in found]

    @cached_property
    def is_trivial(self) -> bool:
        """Whether making one does nothing."""
        return bool(call("isPODType", self.raw))

    @cached_property
    def has_custom_copy(self) -> bool:
        """Whether someone wrote how it, or any part of it, is copied or moved."""
        type = self.innermost
        if type.kind != "record" or type.is_trivial:
            return False
        return type.has_custom_copy_inside or any(map(_is_custom_copy, type.members))

    @cached_property
    def has_custom_copy_inside(self) -> bool:
        if self.kind == "array":
            return self.inner.has_custom_copy
        return self.kind == "record" and any(part.has_custom_copy for part in self.parts)

    def require_plain_copy(self) -> None:
        """For a copy whose constructor call libclang does not show."""
        if self.has_custom_copy or self.has_destructor or self.holds_mutable_closure:
            raise Refusal(f"the copy constructor of '{self}' must be called by name here")

    def require_base_at_start(self) -> None:
        """libclang gives no offset of a base class, so there may be only one, which is at 0."""
        is_virtual = any(base.ask("isVirtualBase") for base in self.bases)
        if len(self.bases) > 1 or is_virtual or self._may_hide_several_bases:
            raise Refusal(f"'{self}' has virtual or multiple base classes, which is not supported")
        if self.bases and self._is_polymorphic and not (self.base and self.base._is_polymorphic):
            raise Refusal(f"'{self}' adds virtual functions to a base, which is not supported")
        if self.base:
            self.base.require_base_at_start()

    @cached_property
    def _is_polymorphic(self) -> bool:
        is_inherited = self.base is not None and self.base._is_polymorphic
        return is_inherited or any(each.ask("CXXMethod_isVirtual") for each in self.members)

    @cached_property
    def has_destructor(self) -> bool:
        """Whether device code runs when one ends, of which libclang shows no call."""
        type = self.innermost
        if type.kind != "record" or type.is_trivial:
            return False
        own = (each for each in type.members if each.kind == "CXXDestructor")
        if any(e.has_attribute("device") and not _is_empty(e.definition or e) for e in own):
            return True
        return any(each.has_destructor for each in (*type.parts, *type._ancestors))

    @cached_property
    def fields(self) -> dict[Node, int]:
        """With their offsets, for work on the whole object."""
        self.require_base_at_start()
        named = (each for each in self._field_nodes if not _is_padding(each))
        return {field: self.offset_of(field) for field in named}

    def offset_of(self, field: Node) -> int:
        """Of one of its own, whatever else it holds. A bit field's is that of its word."""
        if field.ask("Cursor_isBitField"):
            return self._words_of_bits[field].start
        return self._bit_offset(field) // 8

    def bits_of(self, field: Node) -> Bits | None:
        if not field.ask("Cursor_isBitField"):
            return None
        first = self._bit_offset(field) - 8 * self.offset_of(field)
        return Bits(first, call("getFieldDeclBitWidth", field.cursor))

    @cached_property
    def _words_of_bits(self) -> dict[Node, range]:
        """Each bit field lies in an aligned word of its type, which only its like may share."""
        words, others = {}, [range(self.base.size if self.base else 0)]
        for field in (each for each in self._field_nodes if not _is_padding(each)):
            type, start = self._types.of(field), self._bit_offset(field) // 8
            if not field.ask("Cursor_isBitField"):
                others.append(range(start, start + type.size))
                continue
            start -= start % type.size
            words[field] = range(start, start + type.size)
            last = self._bit_offset(field) + call("getFieldDeclBitWidth", field.cursor)
            if (
                type.scalar in (None, I1)
                or last > 8 * words[field].stop
                or self.alignment < type.size
            ):
                raise Refusal(f"'{self}' has packed or bool bit fields, which are not supported")
        for one, other in product(words.values(), [*{*words.values()}, *others]):
            is_shared = one.start < other.stop and other.start < one.stop and not self.is_union
            if is_shared and (one != other or other in others):
                raise Refusal(f"bit fields of '{self}' share a word with another type")
        return words

    def _bit_offset(self, field: Node) -> int:
        if field in self._offsets:
            return self._offsets[field]
        # libclang visits every one of them each time that it is asked for an offset.
        if self._nested_parts > _MOST_PARTS:
            raise PastALimit(f"'{self}' is over the limit of {_MOST_PARTS:,} fields, at all depths")
        bits = call("Cursor_getOffsetOfField", field.cursor)
        if bits < 0:
            raise Refusal(f"the layout of '{self}' is unknown")
        return self._offsets.setdefault(field, bits)

    @cached_property
    def base(self) -> CxxType | None:
        """The base class, unless it depends on a template argument."""
        base = self._types.of(self.bases[0]) if self.bases else None
        return base if base and base.kind == "record" else None

    @cached_property
    def _may_hide_several_bases(self) -> bool:
        """libclang shows `B<T>...` as one base, and of `B<T>` only its template."""
        if not self.bases or self.base:
            return False

        def bases_of(record: Node) -> list[Node]:
            bases = [each for each in record.children if each.kind == BASE]
            uses = (base.child("TemplateRef") for base in bases)
            found = [use.referenced.definition for use in uses if use and use.referenced]
            if len(found) < len(bases):  # one is a template argument
                found += [e.declaration for e in self.template_arguments if e.kind == "record"]
            return [each.template or each for each in found if each]

        above = reachable(bases_of(self.declaration.template or self.declaration), bases_of)
        return any(map(_has_several_bases, (self.declaration, *above)))

    def learn_ancestor(self, ancestor: CxxType) -> bool:
        """Whether its fields are news, for lying in a base that libclang does not show."""
        if self.base:
            return self.base is not ancestor and self.base.learn_ancestor(ancestor)
        if not self.bases or ancestor in self._ancestors or not ancestor.fields:
            return False
        self._ancestors.append(ancestor)
        self._types.forget_leaves()
        return True

    def _inherited_leaves(self) -> list[Leaf]:
        """The fields of the ancestors that are known, with plain words between them."""
        leaves: list[Leaf] = []
        end = self.inherited_bytes
        for ancestor in sorted(self._ancestors, key=lambda each: -each.inherited_bytes):
            fields = (each for each in ancestor.fields if not ancestor._shares_word(each))
            if own := [leaf for field in fields for leaf in ancestor._leaves_of(field)]:
                if (start := own[-1].offset + own[-1].bytes) > end:
                    raise Refusal(f"'{self}' has multiple base classes, which is not supported")
                leaves[:0] = [*own, *self._words(end, start)]
                end = ancestor.inherited_bytes
        return [*self._words(end), *leaves]

    @property
    def inherited_bytes(self) -> int:
        return min(self.fields.values(), default=self.size)

    @cached_property
    def leaf_count(self) -> int:
        if self.kind == "array":
            return (self.count or 0) * self.inner.leaf_count
        if self.kind == "record":
            own = sum(self._types.of(field).leaf_count for field in self.fields)
            # An empty struct counts, or any number of them could hide in a small object.
            return max(own + (self.base.leaf_count if self.base else 0), 1)
        return 1

    @cached_property
    def unrolled_count(self) -> int:
        """How many scalars it takes an op each to initialise."""
        if self.kind == "array":
            count = self.count or 0
            return self.inner.unrolled_count * (count if count <= MOST_UNROLLED else 1)
        parts = self.parts if self.kind == "record" else []
        return max(sum(part.unrolled_count for part in parts), 1)

    @cached_property
    def leaves(self) -> list[Leaf]:
        """Every scalar in a value of this type, by rising offset."""
        if self.kind in _NOT_OBJECTS:
            raise self.unsupported()
        if self.leaf_count > MOST_LEAVES:
            raise PastALimit(f"a value of '{self}' is over the limit of {MOST_LEAVES:,} scalars")
        if self.kind == "array":
            return [
                leaf
                for index in range(self.count or 0)
                for leaf in _placed(self.inner, index * self.inner.size, f"[{index}]")
            ]
        if self.kind != "record":
            return [Leaf(0, self.scalar, "", self)]
        parts = [self._leaves_of(field) for field in self.fields if not self._shares_word(field)]
        if self.is_union:
            whole = (part for part in parts if sum(leaf.bytes for leaf in part) == self.size)
            return next(whole, None) or self._words(self.size)
        inherited = self.base.leaves if self.base else []
        if self.bases and not self.base:
            inherited = self._inherited_leaves()
        return [*inherited, *(leaf for part in parts for leaf in part)]

    def _shares_word(self, field: Node) -> bool:
        """With a bit field before it, which stands for them both."""
        words = self._words_of_bits if self.bits_of(field) else {}
        return next((each for each in words if words[each] == words[field]), field) is not field

    def _leaves_of(self, field: Node) -> list[Leaf]:
        path = f".{field.name}" if field.name.isidentifier() else ""
        return _placed(self._types.of(field), self.fields[field], path, is_volatile(field.raw_type))

    def _words(self, end: int, start: int = 0) -> list[Leaf]:
        width = next(width for width in (4, 2, 1) if (start | end | self.alignment) % width == 0)
        word = integer_type(width * 8)
        return [Leaf(at, word, f".word{at // width}") for at in range(start, end, width)]

    @cached_property
    def narrowest(self) -> ValueType | None:
        """The smallest scalar inside, without listing them all."""
        if self.kind == "array":
            return self.inner.narrowest
        if self.kind != "record" or not self.is_complete:
            return self.scalar
        scalars = [part.narrowest for part in self.parts if part.narrowest]
        return min(scalars, key=lambda scalar: scalar.bytes, default=None)


def _has_several_bases(record: Node) -> bool:
    """Or a virtual one, or virtual functions, which also move a base from the start."""
    head, count = record.printed.partition("{")[0], 1
    while count:
        head, count = _BRACKETED.subn("", head)
    is_virtual = any(each.ask("CXXMethod_isVirtual") for each in record.children)
    return is_virtual or bool(re.search(r",|\.\.\.|\bvirtual\b", head))


def _is_padding(field: Node) -> bool:
    return field.ask("Cursor_isBitField") and not field.name.isidentifier()


def _is_empty(method: Node) -> bool:
    return method.ask("CXXMethod_isDefaulted") or bool(method.body and not method.body.children)


def _is_custom_copy(member: Node) -> bool:
    questions = (
        *("CXXConstructor_isCopyConstructor", "CXXMethod_isCopyAssignmentOperator"),
        *("CXXConstructor_isMoveConstructor", "CXXMethod_isMoveAssignmentOperator"),
    )
    return any(map(member.ask, questions)) and not member.ask("CXXMethod_isDefaulted")


def _placed(part: CxxType, offset: int, path: str, volatile: bool = False) -> list[Leaf]:
    return [
        Leaf(offset + at, scalar, path + rest, type, volatile or was_volatile)
        for at, scalar, rest, type, was_volatile in part.leaves
    ]


class Types:
    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self._known: dict[int, CxxType] = {}
        self._of_nodes: dict[Node, CxxType] = {}

    def of(self, node: Node) -> CxxType:
        if (type := self._of_nodes.get(node)) is None:
            raw = node.raw_type
            type = self._of_nodes[node] = self._known.get(raw.data[0]) or self.of_raw(raw)
        return type

    def of_raw(self, raw: Any) -> CxxType:
        raw = call("getCanonicalType", raw)
        plain = call("getUnqualifiedType", raw) if raw._kind_id else raw
        if plain.data[0] not in self._known:
            self._known[plain.data[0]] = CxxType(plain, self)
        return self._known.setdefault(raw.data[0], self._known[plain.data[0]])

    def forget_leaves(self) -> None:
        for type in self._known.values():
            vars(type).pop("leaves", None)

    def result_of(self, function: Node) -> CxxType:
        return self.of_raw(call("getCursorResultType", function.cursor))


def is_const(raw: Any) -> bool:
    return bool(call("isConstQualifiedType", call("getCanonicalType", raw)))


def is_volatile(canonical: Any) -> bool:
    return bool(call("isVolatileQualifiedType", canonical))


def is_qualified(canonical: Any) -> bool:
    return is_const(canonical) or is_volatile(canonical)


def is_restrict(raw: Any) -> bool:
    return bool(call("isRestrictQualifiedType", raw))


def can_write_through(reference: Any) -> bool:
    """Whether it is a `T&`, as against a `const T&` or a `T&&`, which may name a temporary."""
    is_lvalue = call("getTypeKindSpelling", reference._kind_id) == "LValueReference"
    return is_lvalue and not is_const(call("getPointeeType", reference))
