"""
The grammar's rules for ops. Lark calls each method as it reduces the rule of that name, so
no tree is built. A method gets the rule's children, with None for each part left out.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xdsl.dialects.builtin import UNKNOWN_LOC, IntegerAttr, ModuleOp, StringAttr, UnitAttr, i64
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.irdl import IRDLOperation

from vyreir.diagnostics import Diagnostic, Location, Source, VyreError, did_you_mean, plural
from vyreir.dialect import ops
from vyreir.dialect.builder import dims_attr, fragment_attributes, mma_attributes, word
from vyreir.dialect.locations import Place, location_attr
from vyreir.dialect.op_rules import check_parts, refused_at, why_not_a_value_type
from vyreir.dialect.signatures import ELEMENTWISE
from vyreir.dialect.types import I1, UI32, ValueType, describe
from vyreir.dialect.verifier import verify
from vyreir.syntax.attribute_reader import AttributeReader, Attributes
from vyreir.syntax.lexer import Token
from vyreir.syntax.scopes import Scopes
from vyreir.syntax.spelling import write_type

Children = list[Any]
_Head = tuple[Token, list[SSAValue], list[Attribute]]

_SIZE_IS_FIXED = "use a 'vyre.const', and give the kernel the attribute 'fixed_workgroup'"
# MLIR's names, where the nearest spelling among ours means something else, or none is near.
_INSTEAD = {
    "thread_id": "did you mean 'vyre.local_id'?",
    "block_id": "did you mean 'vyre.workgroup_id'?",
    "grid_dim": "did you mean 'vyre.num_workgroups'?",
    "block_dim": _SIZE_IS_FIXED,
    "workgroup_size": _SIZE_IS_FIXED,
}


def unknown_op(name: str, where: Location) -> VyreError:
    advice: str | None
    dialect, _, mnemonic = name.partition(".")
    if dialect == "func" or mnemonic in ("func", "call"):
        advice = "write its ops in the kernel, or read MLIR or CUDA, whose calls are inlined"
        return VyreError.at(where, f"unknown op '{name}': the language has no functions", advice)
    if mnemonic in _INSTEAD:
        return VyreError.at(where, f"unknown op '{name}'", _INSTEAD[mnemonic])
    mnemonics = {known.removeprefix("vyre."): known for known in sorted(ops.OP_NAMES)}
    advice = did_you_mean(name.rpartition(".")[2], mnemonics)
    if advice:
        advice = advice.replace("'", "'vyre.", 1)
    return VyreError.at(where, f"unknown op '{name}'", advice)


class OpReader(AttributeReader):
    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.scopes = Scopes(source)
        self._errors: list[Diagnostic] = []
        self._places: list[tuple[Operation, Place]] = []

    def finish(self) -> ModuleOp:
        top = self.scopes.block
        module = top.first_op
        if isinstance(module, ModuleOp) and module is top.last_op:
            module.detach()
        else:
            module = ModuleOp(Region(top))
            module.location = location_attr(Location(self.source.name))
        errors, places = self._errors, self._places
        try:
            verify(module)
        except VyreError as error:
            # An op whose annotation was wrong has said enough.
            lines = {found.location.line for found in errors if found.location}
            errors += [
                e for e in error.diagnostics if not e.location or e.location.line not in lines
            ]
        if errors:
            raise VyreError(*sorted(errors, key=lambda found: found.location or Location("")))
        # Only now, so that the faults above point into the text that has them.
        for op, place in places:
            op.location = self.resolve(place)
        return module

    # Helpers

    def _make(
        self,
        head: Token,
        operands: Sequence[SSAValue] = (),
        types: Sequence[Attribute] = (),
        extra: Attributes | None = None,
        blocks: Sequence[Block] = (),
        **own: Attribute,
    ) -> Operation:
        op = ops.op_class(head).create(
            operands=operands,
            result_types=types,
            attributes=own,
            regions=[Region(block) for block in blocks] if blocks else (),
            location=UNKNOWN_LOC,
        )
        op.written_at = self.source.locate(head.start)
        if extra:
            if twice := own.keys() & extra.keys():
                raise self.error(head, f"the attribute '{min(twice)}' is given twice")
            op.attributes.update(extra)
            self._check_parts(op, head)
        return op

    def _check_parts(self, op: IRDLOperation, head: Token) -> None:
        with refused_at(self.source.locate(head.start)):
            check_parts(op)

    def _value_type(self, token: Token) -> ValueType:
        described = describe(self.type(token))
        if described is None:
            fault = why_not_a_value_type(self.type(token))
            raise self.error(token, fault.message, fault.help)
        return described

    def _annotated(self, token: Token, type: Attribute) -> SSAValue:
        """An operand whose type the text states, and the op itself does not record."""
        value = self.scopes.lookup(token)
        if value.type is not type and value.type != type:
            message = f"'{token}' has type {write_type(value.type)}, expected {write_type(type)}"
            self._errors += self.error(token, message).diagnostics
        return value

    def _all_annotated(
        self, head: Token, tokens: Sequence[Token], types: Sequence[Attribute]
    ) -> list[SSAValue]:
        if len(tokens) != len(types):
            wanted = plural(len(tokens), "type")
            raise self.error(head, f"expected {wanted}, one for each value, found {len(types)}")
        return [self._annotated(token, type) for token, type in zip(tokens, types, strict=True)]

    def _operands(self, *tokens: Token | None) -> list[SSAValue]:
        lookup = self.scopes.lookup
        return [lookup(token) for token in tokens if token is not None]

    # Statements

    def start(self, children: Children) -> None:
        """The ops are in their blocks already."""

    no_statements = start

    def unnamed(self, children: Children) -> None:
        _, op, place = children
        self.scopes.block.add_op(op)
        if place is not None:
            self._places.append((op, place))

    def named(self, children: Children) -> None:
        _, name, op, place = children
        if len(op.results) != 1:
            raise self._miscounted(name, op, 1)
        self.unnamed([None, op, place])
        self.scopes.define(name, op.results[0])

    def multiply_named(self, children: Children) -> None:
        _, groups, op, place = children
        if len(op.results) != (total := sum(count for _, count in groups)):
            raise self._miscounted(groups[0][0], op, total)
        self.unnamed([None, op, place])
        results = iter(op.results)
        for name, count in groups:
            self.scopes.define_group(name, [next(results) for _ in range(count)])

    def _miscounted(self, name: Token, op: Operation, named: int) -> VyreError:
        has = plural(len(op.results), "result")
        return self.error(name, f"'{op.name}' has {has}, found {plural(named, 'name')}")

    def single_result(self, children: Children) -> tuple[Token, int]:
        return children[0], 1

    def result_group(self, children: Children) -> tuple[Token, int]:
        name, count = children
        if self.integer(count) < 1:
            raise self.error(count, "a group names at least 1 result")
        return name, self.integer(count)

    def values(self, children: Children) -> Children:
        return children

    result_list = regions = fragment = matrix = values

    def types(self, children: Children) -> list[Attribute]:
        return [self.type(token) for token in children]

    type_list = types

    # Structure

    def open_region(self, children: Children) -> None:
        self.scopes.open(children[0])

    def region(self, children: Children) -> Block:
        return self.scopes.close()

    generic_region = region

    def module(self, children: Children) -> Operation:
        head, name, attributes, block = children
        module = ModuleOp(Region(block), attributes, name and StringAttr(self.name(name)))
        module.location = self.position(head)
        return module

    def sizes(self, children: Children) -> Attribute:
        return dims_attr([self.integer(size) for size in children])

    def kernel(self, children: Children) -> Operation:
        head, name, workgroup, grid, extra, block = children
        own = {"sym_name": StringAttr(self.name(name)), "workgroup": workgroup}
        if grid is not None:
            own["grid"] = grid
        return self._make(head, (), (), extra, [block], **own)

    def binding(self, children: Children) -> Operation:
        head, name, slot, space, access, extra, type = children
        own = {"name": StringAttr(self.name(name)), "slot": IntegerAttr(self.integer(slot), i64)}
        own |= {"space": word(space), "access": word(access)}
        return self._make(head, (), [self.type(type)], extra, (), **own)

    def param(self, children: Children) -> Operation:
        head, name, default, extra, type = children
        own: Attributes = {"name": StringAttr(self.name(name))}
        if default is not None:
            own["default"] = self.literal(default, self._value_type(type).scalar)
        return self._make(head, (), [self.type(type)], extra, (), **own)

    def guess(self, children: Children) -> Operation:
        head, why, extra = children
        return self._make(head, (), (), extra, why=StringAttr(self.name(why)))

    # Values

    def const(self, children: Children) -> Operation:
        head, number, extra, type_token = children
        type = self._value_type(type_token)
        return self._make(head, (), [type.attr], extra, value=self.literal(number, type.scalar))

    def id(self, children: Children) -> Operation:
        head, axis, extra = children
        return self._make(head, (), [UI32.attr], extra, axis=word(axis))

    def lane_query(self, children: Children) -> Operation:
        return self._make(children[0], (), [UI32.attr], children[1])

    def elementwise(self, children: Children) -> Operation:
        head, *operands, extra, type_token = children
        type = self.type(type_token)
        if ELEMENTWISE[head[len("vyre.") :]].is_test:
            self._annotated(operands[0], type)
            type = I1.attr
        return self._make(head, self._operands(*operands), [type], extra)

    def cmp(self, children: Children) -> Operation:
        head, predicate, lhs, rhs, extra, type = children
        operands = [self._annotated(lhs, self.type(type)), self.scopes.lookup(rhs)]
        return self._make(head, operands, [I1.attr], extra, predicate=word(predicate))

    def select(self, children: Children) -> Operation:
        """Any op whose operands are in reading order and whose type is its result's."""
        head, *operands, extra, type = children
        return self._make(head, self._operands(*operands), [self.type(type)], extra)

    load = ballot = shuffle = select

    def cast(self, children: Children) -> Operation:
        head, value, extra, source, result = children
        operand = self._annotated(value, self.type(source))
        return self._make(head, [operand], [self.type(result)], extra)

    def extract(self, children: Children) -> Operation:
        head, vector, number, extra, type_token = children
        type, position = self._value_type(type_token), IntegerAttr(self.integer(number), i64)
        operand = self._annotated(vector, type.attr)
        return self._make(head, [operand], [type.scalar.attr], extra, position=position)

    def pack(self, children: Children) -> Operation:
        head, elements, extra, type = children
        return self._make(head, self._operands(*elements), [self.type(type)], extra)

    def intrinsic(self, children: Children) -> Operation:
        head, callee, args, value, extra, type = children
        operands = self._operands(value, *args or ())
        return self._make(head, operands, [self.type(type)], extra, callee=word(self.name(callee)))

    def opaque(self, children: Children) -> Operation:
        head, name, args, extra, types = children
        operands, source_name = self._operands(*args or ()), StringAttr(self.name(name))
        return self._make(head, operands, types or (), extra, source_name=source_name)

    def subgroup_reduce(self, children: Children) -> Operation:
        head, kind, value, mask, extra, type = children
        return self._make(
            head, self._operands(value, mask), [self.type(type)], extra, kind=word(kind)
        )

    # Memory

    def length(self, children: Children) -> Operation:
        head, buffer, extra = children
        return self._make(head, self._operands(buffer), [UI32.attr], extra)

    def store(self, children: Children) -> Operation:
        head, value, *element, extra, type = children
        stored = self._annotated(value, self.type(type))
        return self._make(head, [*self._operands(*element), stored], (), extra)

    def atomic(self, children: Children) -> Operation:
        head, kind, value, *element, extra, type = children
        operands = self._operands(*element, value)
        return self._make(head, operands, [self.type(type)], extra, kind=word(kind))

    def atomic_cas(self, children: Children) -> Operation:
        head, expected, value, *element, extra, type = children
        operands = self._operands(*element, expected, value)
        return self._make(head, operands, [self.type(type)], extra)

    def barrier(self, children: Children) -> Operation:
        head, scope, mask, extra = children
        own = {} if scope is None else {"scope": word(scope)}
        return self._make(head, self._operands(mask), (), extra, (), **own)

    def bare(self, children: Children) -> Operation:
        return self._make(children[0], (), (), children[1])

    # Tensor cores

    def ldmatrix(self, children: Children) -> Operation:
        head, *element, extra, types = children
        return self._make(head, self._operands(*element), types, extra)

    def stmatrix(self, children: Children) -> Operation:
        head, registers, *element, extra = children
        count = IntegerAttr(len(registers), i64)
        return self._make(head, self._operands(*element, *registers), (), extra, count=count)

    def fragment_load(self, children: Children) -> Operation:
        head, words, *operands, extra, types = children
        own = fragment_attributes(*words)
        return self._make(head, self._operands(*operands), types, extra, (), **own)

    def fragment_store(self, children: Children) -> Operation:
        head, words, registers, *operands, extra = children
        own = fragment_attributes(*words)
        return self._make(head, self._operands(*operands, *registers), (), extra, (), **own)

    def mma(self, children: Children) -> Operation:
        head, shape, *matrices, extra = children
        a, b, c = (self._operands(*registers) for _, registers in matrices)
        own = mma_attributes(shape, [element for element, _ in matrices])
        op = self._make(head, [*a, *b, *c], [each.type for each in c], extra, (), **own)
        assert isinstance(op, ops.MmaOp)
        # The op does not record the brackets, so the verifier could not see a misplaced one.
        with refused_at(self.source.locate(head.start)):
            op.check_groups([a, b, c])
        return op

    def async_copy(self, children: Children) -> Operation:
        head, *elements, size, source_size, extra = children
        own: Attributes = {"bytes": IntegerAttr(self.integer(size), i64)}
        if source_size is not None:
            own["zero_fill"] = UnitAttr()
        return self._make(head, self._operands(*elements, source_size), (), extra, (), **own)

    def async_wait(self, children: Children) -> Operation:
        head, newest, extra = children
        return self._make(head, self._operands(newest), (), extra)

    # Control flow

    def if_(self, children: Children) -> Operation:
        head, condition, types, then, otherwise, extra = children
        blocks = [then, Block() if otherwise is None else otherwise]
        return self._make(head, self._operands(condition), types or (), extra, blocks)

    def carried(self, children: Children) -> tuple[list[Token], list[SSAValue], list[Attribute]]:
        *pairs, types = children
        return pairs[::2], self._all_annotated(pairs[0], pairs[1::2], types), types

    def for_head(self, children: Children) -> _Head:
        head, counter, lower, upper, step, carried = children
        names, initial, types = carried or ([], [], [])
        bounds = self._operands(lower, upper, step)
        self.scopes.open(head)
        self._take_arguments([counter, *names], [bounds[0].type, *types])
        return head, [*bounds, *initial], types

    def loop_head(self, children: Children) -> _Head:
        head, carried = children
        names, initial, types = carried or ([], [], [])
        self.scopes.open(head)
        self._take_arguments(names, types)
        return head, initial, types

    def _take_arguments(self, names: Sequence[Token], types: Sequence[Attribute]) -> None:
        block = self.scopes.block = Block(arg_types=types)
        for name, argument in zip(names, block.args, strict=True):
            self.scopes.define(name, argument)

    def loop(self, children: Children) -> Operation:
        head, operands, types = children[0]
        return self._make(head, operands, types, children[-1], [self.scopes.close()])

    def yield_(self, children: Children) -> Operation:
        head, values, extra, types = children
        return self._make(head, self._all_annotated(head, values, types), (), extra)

    def trap(self, children: Children) -> Operation:
        head, message, code, extra = children
        return self._make(
            head, self._operands(code), (), extra, message=StringAttr(self.name(message))
        )

    def print_(self, children: Children) -> Operation:
        head, format, args, extra = children
        operands = self._operands(*args or ())
        return self._make(head, operands, (), extra, format=StringAttr(self.name(format)))

    # The generic form

    def argument(self, children: Children) -> tuple[Token, Attribute]:
        return children[0], self.type(children[1])

    def block_label(self, children: Children) -> None:
        arguments = children[1:]
        self._take_arguments([name for name, _ in arguments], [type for _, type in arguments])

    def generic(self, children: Children) -> Operation:
        head, values, properties, blocks, attributes, operand_types, result_types = children
        name = self.name(head)
        op_class: type[IRDLOperation] = ModuleOp
        if name != ModuleOp.name:
            if name not in ops.OP_NAMES:
                raise unknown_op(name, self.source.locate(head.start))
            op_class = ops.op_class(name)
        op = op_class.create(
            operands=self._all_annotated(head, values or (), operand_types),
            result_types=result_types,
            properties=properties or {},
            attributes=attributes or {},
            regions=[Region(block) for block in blocks or ()],
            location=self.position(head),
        )
        self._check_parts(op, head)
        if isinstance(op, ModuleOp) and op.body.block.args:
            raise self.error(head, "a module has no block arguments")
        return op
