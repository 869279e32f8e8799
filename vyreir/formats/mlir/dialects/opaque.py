"""
Any op that no handler reads, as one `vyre.opaque`.

It takes each binding that the op can name: through a memref or pointer among its operands, or among
those of the ops in its regions and in the functions that it calls, or by a global's symbol.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import islice
from math import prod

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import SSAValue

from vyreir.dialect.collecting import reachable
from vyreir.dialect.types import UI32
from vyreir.formats.mlir.dialects import memref
from vyreir.formats.mlir.importer.scalars import Index
from vyreir.formats.mlir.importer.scope import Scope
from vyreir.formats.mlir.importer.values import Address, Foreign, Value, leaves, shaped
from vyreir.formats.mlir.importer.views import View
from vyreir.formats.mlir.parsing import text
from vyreir.formats.mlir.parsing.generic import Op

# Of any other op, even one that has results, nothing says that it does no more than give them.
_ONLY_COMPUTES = re.compile(
    r"(?:arith|math|index|complex|ub|tensor|vector(?!\.print))\.|builtin\.unrealized_conversion_cast"
    r"|gpu\.(?:cluster_|subgroup_mma_)|nvvm\.read\.ptx\.sreg\."
)
_MAKE_MEMORY = ("memref.alloc", "hal.interface.binding.subspan")
_SYMBOL = re.compile(rf"{text.STRING}|({text.SYMBOL})")


def opaque(scope: Scope, op: Op, args: list[Value]) -> list[Value]:
    operands, bindings = dict[SSAValue, None](), dict[SSAValue, None]()
    for value in (*args, *_used_inside(scope, op)):
        match value:
            case View():
                bindings[value.buffer] = None
            case Address():
                bindings[value.view.buffer] = scope.escaped[value.view.buffer] = None
            case Foreign():
                operands[value.token] = None
                bindings |= dict.fromkeys(value.bindings)
            case _:
                for each in leaves([value]):
                    operands[(each.wide or each.low) if isinstance(each, Index) else each] = None
    types = [text.plain_type(each.type) for each in op.results]
    scalars = [t.scalar if t else UI32 for t in types for _ in range(_count(t))]
    made = scope.builder.opaque(op.name, [*bindings, *operands], scalars)
    if op.regions or not _ONLY_COMPUTES.match(op.name):
        made.has_effects = UnitAttr()
    rest, values = iter(made.results), list[Value]()
    for result, type, name in zip(op.results, types, scope.names.of_results(op), strict=True):
        own = list(islice(rest, _count(type)))
        if type is None:
            values.append(Foreign(own[0], _memory_of(scope, result.type, name, tuple(bindings))))
        else:
            values.append(
                shaped([scope.scalars.index_of(n) if type.is_index else n for n in own], type.shape)
            )
    return values


def foreign_argument(scope: Scope, name: str, type: str, space: str) -> Foreign:
    """A kernel that has one cannot be launched as it was meant, even if it never uses it."""
    made = scope.builder.opaque(f"{name}: {type[:80]}", (), [UI32])
    made.has_effects = UnitAttr()
    is_memory = text.is_memory(type)
    return Foreign(made.results[0], (_stand_in(scope, name, type, space),) if is_memory else ())


def _count(type: text.Type | None) -> int:
    return prod(type.shape or ()) if type else 1


def _memory_of(
    scope: Scope, type: str, name: str | None, given: tuple[SSAValue, ...]
) -> tuple[SSAValue, ...]:
    """What a result may stand for. A token does so too: the copy that it awaits is under way."""
    if text.is_only_data(type):
        return ()
    if given or not text.is_memory(type):
        return given
    return _stand_in(scope, name or "memory", type, ""), *scope.escaped


def _stand_in(scope: Scope, name: str, type: str, space: str) -> SSAValue:
    """Memory whose elements we cannot address, so that its accesses are listed as not counted."""
    as_bytes = text.as_bytes(type)
    return scope.declarations.memory(name, as_bytes, space or as_bytes.space).buffer


def _used_inside(scope: Scope, op: Op) -> Iterator[Value]:
    inside, symbols = list(op.walk()), scope.function.symbols
    blocks = (block for each in inside for region in each.regions for block in region)
    own = {value.name for block in blocks for value in block.args}
    own.update(value.name for each in inside for value in each.results)
    yield from (scope.use(v) for each in inside[1:] for v in each.operands if v.name not in own)

    def named(ops: Iterator[Op]) -> Iterator[str]:
        for each in ops:
            for attribute in each.attributes.values():
                names = map(text.string, filter(None, _SYMBOL.findall(attribute)))
                yield from (name for name in names if name in symbols)

    for name in reachable(named(iter(inside)), lambda name: named(symbols[name].walk())):
        inside += symbols[name].walk()
        if symbols[name].name == "memref.global":
            yield _global(scope, name)
    for each in inside:
        if each.name == "gpu.dynamic_shared_memory":
            yield memref.dynamic_shared(scope, each, [])
        elif each is not op and each.name in _MAKE_MEMORY:
            own_name, type = scope.names.of_results(each)[0], each.results[0].type
            yield Foreign(scope.scalars.const(0), _memory_of(scope, type, own_name, ()))


def _global(scope: Scope, name: str) -> Value:
    type, key = scope.function.symbols[name].attributes.get("type", ""), f"@{name}"
    try:
        return memref.global_named(scope, name, text.memref_type(type), {})
    except text.Unsupported:
        if key not in scope.shared_values:
            buffer = _stand_in(scope, name, type, "")
            scope.shared_values[key] = Foreign(scope.scalars.const(0), (buffer,))
        return scope.shared_values[key]
