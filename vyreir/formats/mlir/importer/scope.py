"""The state of one kernel's import, and the walk over its ops. Each dialect has its own file."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray
from xdsl.ir import Block, Operation, SSAValue

from vyreir.diagnostics import Diagnostic, Location, Reporter, Source, VyreError
from vyreir.diagnostics.limits import MAX_NESTING, MAX_OPS, TOO_DEEP, TOO_MANY_OPS
from vyreir.dialect.builder import Builder
from vyreir.dialect.navigation import location_attr, set_name
from vyreir.dialect.ops import Dims, constant_of
from vyreir.dialect.types import type_of
from vyreir.formats.mlir.importer.declarations import Declarations
from vyreir.formats.mlir.importer.scalars import Index, Scalar, Scalars
from vyreir.formats.mlir.importer.views import View
from vyreir.formats.mlir.parsing import generic, text
from vyreir.formats.mlir.parsing.generic import Op

Vector = NDArray[np.object_]
"""A vector of any shape is held as its scalars; only loads and stores use our vector types."""
Value = Scalar | Vector | View
Handler = Callable[["Scope", Op, list[Value]], Value | list[Value] | None]

_TERMINATORS = (
    *("gpu.return", "gpu.yield", "func.return", "scf.yield", "scf.condition", "affine.yield"),
    "memref.atomic_yield",
)
_ADVICE = {
    "cf": "use structured control flow, as mlir-opt --lift-cf-to-scf gives",
    "linalg": "lower it to loops first",
    "scf": "distribute it over threads first",
    "tensor": "bufferize the kernel first",
}


def as_vector(value: object) -> Vector:
    if not isinstance(value, np.ndarray):
        raise ValueError("expected a vector")
    return value


def as_scalar(value: object) -> Scalar:
    if not isinstance(value, (SSAValue, Index)):
        raise ValueError("expected a scalar")
    return value


def vector_of(scalars: Sequence[Scalar], shape: Sequence[int] | None = None) -> Vector:
    made = np.empty(len(scalars), object)
    made[:] = scalars
    return made if shape is None else made.reshape(shape)


def leaves(values: Sequence[Value]) -> list[Scalar]:
    """The scalars of values that leave a region."""
    if any(isinstance(value, View) for value in values):
        raise ValueError("a memref cannot be chosen at run time or carried by a loop")
    flat = (value.flat if isinstance(value, np.ndarray) else [value] for value in values)
    return [as_scalar(leaf) for each in flat for leaf in each]


def regrouped(scalars: Sequence[Scalar], models: Sequence[Value]) -> list[Value]:
    """Undoes `leaves`."""
    rest = iter(scalars)
    return [
        vector_of([next(rest) for _ in range(model.size)], model.shape)
        if isinstance(model, np.ndarray)
        else next(rest)
        for model in models
    ]


def required(op: Op, name: str) -> str:
    if name not in op.attributes:
        raise ValueError(f"it lacks the attribute '{name}'")
    return op.attributes[name]


def segments(op: Op, args: list[Value]) -> list[list[Value]]:
    sizes = text.integers(required(op, "operandSegmentSizes"))
    if sum(sizes) != len(args) or min(sizes) < 0:
        raise ValueError("its operandSegmentSizes do not add up")
    rest = iter(args)
    return [[next(rest) for _ in range(size)] for size in sizes]


def result_type(op: Op) -> text.Type:
    return text.value_type(op.results[0].type)


@dataclass
class Surroundings:
    """What a kernel is read against."""

    symbols: Mapping[str, Op]
    workgroup: Dims
    shared_bytes: int | None
    original: Source | None
    """The user's text, if mlir-opt converted it and so renamed its values."""
    report: Reporter


class Scope:
    def __init__(self, around: Surroundings, handlers: Mapping[str, Handler]) -> None:
        self.around = around
        self.body, self.constants = Block(), Block()
        self.builder = Builder(self._append_to(self.body))
        self.scalars = Scalars(self.builder, Builder(self.constants))
        self.declarations = Declarations(self.builder, self.scalars)
        self.depth = 0
        self.calling: set[str] = set()
        self.inlined_sizes: dict[str, int] = {}
        self.shared_values: dict[str, Value] = {}
        """Declarations that several ops may ask for, such as globals."""
        self._handlers = handlers
        self._values: dict[str, tuple[Value, str]] = {}
        self._work = 0
        self._line = cache(around.original.line) if around.original else None

    def _append_to(self, block: Block) -> Callable[[Operation], None]:
        def append(op: Operation) -> None:
            self._count()
            block.add_op(op)

        return append

    def _count(self) -> None:
        self._work += 1
        if self._work > MAX_OPS:
            raise ValueError(TOO_MANY_OPS)

    @contextmanager
    def inside(self, block: Block) -> Iterator[Block]:
        outer, self.builder.insert = self.builder.insert, self._append_to(block)
        yield block
        self.builder.insert = outer

    @contextmanager
    def at(self, where: Location, what: str) -> Iterator[None]:
        """New ops get this location, and so does a refusal."""
        outer, self.builder.location = self.builder.location, location_attr(where)
        try:
            yield
        except IndexError:
            raise VyreError.at(where, f"{what} lacks an operand, a result or a region") from None
        except ValueError as error:
            reason = "it has the wrong number of parts" if "to unpack" in str(error) else error
            raise VyreError.at(where, f"cannot read {what}: {reason}") from None
        self.builder.location = outer

    def warn(self, op: Op, message: str, help: str | None = None) -> None:
        self.around.report(Diagnostic("warning", message, op.where, help))

    def call(self, region: list[generic.Block], args: Sequence[Value]) -> list[Value]:
        """Import a function's body, which sees none of the caller's names."""
        outer, self._values = self._values, {}
        results = self.region(region, args)
        self._values = outer
        return results

    def region(self, region: list[generic.Block], args: Sequence[Value] = ()) -> list[Value]:
        """Import a region's ops. The operands of its terminator come back."""
        if not region:
            return []
        self.depth += 1
        if self.depth > MAX_NESTING + 1:
            raise ValueError(TOO_DEEP)
        block, results = region[0], list[Value]()
        if len(block.args) != len(args):
            raise ValueError("a region has the wrong number of arguments")
        for argument, value in zip(block.args, args, strict=True):
            self._define(argument, value, self.argument_name(argument))
        for op in block.ops:
            with self.at(op.where, f"'{op.name}'"):
                if op is block.ops[-1] and op.name in _TERMINATORS:
                    results = [self.use(operand) for operand in op.operands]
                else:
                    self._op(op)
        if len(region) > 1:
            raise ValueError("a region has several blocks")
        self.depth -= 1
        return results

    def _op(self, op: Op) -> None:
        if op.name not in self._handlers:
            advice = _ADVICE.get(op.name.partition(".")[0])
            raise VyreError.at(op.where, f"the op '{op.name}' is not supported", advice)
        self._count()
        made = self._handlers[op.name](self, op, [self.use(operand) for operand in op.operands])
        values = made if isinstance(made, list) else [] if made is None else [made]
        if len(values) != len(op.results):
            raise ValueError("it has the wrong number of results")
        for result, value, name in zip(op.results, values, self.result_names(op), strict=True):
            self._define(result, value, name)

    def use(self, operand: generic.Value) -> Value:
        if operand.name not in self._values:
            raise ValueError(f"'{operand.name}' is not defined")
        value, type = self._values[operand.name]
        if type != operand.type and type.replace(" ", "") != operand.type.replace(" ", ""):
            raise ValueError(f"'{operand.name}' has type {type}, not {operand.type}")
        return value

    def _define(self, declared: generic.Value, value: Value, name: str | None) -> None:
        if not _has_type(value, declared.type):
            raise ValueError(f"its operands do not give a value of type {declared.type}")
        self._values[declared.name] = value, declared.type
        for each in (value.low, value.wide) if isinstance(value, Index) else (value,):
            if isinstance(each, SSAValue) and each.name_hint is None:
                set_name(each, name)

    def result_names(self, op: Op) -> list[str | None]:
        names = [result.name for result in op.results]
        if self._line and names:
            before = (self._line(op.where.line) or "")[
                max(op.where.column - 200, 0) : op.where.column - 1
            ]
            written = re.findall(r"%[\w$.-]+", before) if before.rstrip().endswith("=") else []
            names = written[-len(names) :] if len(written) >= len(names) else [""] * len(names)
        return [_meaningful(name) for name in names]

    def argument_name(self, argument: generic.Value) -> str | None:
        if not self._line:
            return _meaningful(argument.name)
        _, line, column = argument.location or Location("")
        written = re.compile(r"%[\w$.-]+").match(self._line(line) or "", column - 1)
        return _meaningful(written[0]) if written else None

    def choose(
        self,
        condition: SSAValue,
        then: Callable[[], Sequence[Value]],
        otherwise: Callable[[], Sequence[Value]] = list,
    ) -> list[Value]:
        """A `vyre.if` with what the two functions make and give."""
        blocks = Block(), Block()
        with self.inside(blocks[0]):
            models = then()
        with self.inside(blocks[1]):
            arms = leaves(models), leaves(otherwise())
        if len(arms[0]) != len(arms[1]):
            raise ValueError("its regions give different values")
        meetings = [self.scalars.meeting(*pair) for pair in zip(*arms, strict=True)]
        for block, arm in zip(blocks, arms, strict=True):
            with self.inside(block):
                pairs = zip(arm, meetings, strict=True)
                self.builder.yield_([self.scalars.retyped(leaf, type) for leaf, (type, _) in pairs])
        results = zip(self.builder.if_(condition, *blocks).results, meetings, strict=True)
        return regrouped([rebuild(result) for result, (_, rebuild) in results], models)

    def guarded(
        self,
        condition: SSAValue,
        then: Callable[[], Sequence[Value]],
        otherwise: Sequence[Value] = (),
    ) -> list[Value]:
        """As `choose`, for a guard of our own making, which a known condition removes."""
        if (known := constant_of(condition)) is not None:
            return list(then() if known else otherwise)
        return self.choose(condition, then, lambda: otherwise)


def _meaningful(name: str) -> str | None:
    stem = name[1:].partition("#")[0]
    return None if re.fullmatch(r"(arg)?[0-9]*", stem) else stem


def _has_type(value: Value, spelled: str) -> bool:
    if text.is_memref(spelled):
        declared = text.memref_type(spelled)
        return isinstance(value, View) and value.is_a(declared)
    type = text.value_type(spelled)
    if isinstance(value, np.ndarray):
        return value.shape == type.shape and all(_is_scalar(each, type) for each in value.flat)
    return type.shape is None and _is_scalar(value, type)


def _is_scalar(value: object, type: text.Type) -> bool:
    if type.is_index or not isinstance(value, SSAValue):
        return type.is_index and isinstance(value, Index)
    found = type_of(value)
    return found is type.scalar or (
        found.is_integer and found.bits == type.scalar.bits and type.scalar.is_integer
    )
