"""The walk that turns a kernel's ops into statements of a language with braces."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Block, Operation, SSAValue

from vyreir.analysis.ranges import Ranges
from vyreir.dialect import ops
from vyreir.dialect.navigation import location_of, yielded
from vyreir.dialect.op_rules import Invalid, refused_at
from vyreir.dialect.types import I1, UI32, ValueType, type_of
from vyreir.formats.source_text.arithmetic import Arithmetic, wrapping_type
from vyreir.formats.source_text.expressions import Expr, Operand, binary, name, unary
from vyreir.formats.source_text.floats import flushed
from vyreir.formats.source_text.guards import under_own_guard
from vyreir.formats.source_text.names import Names
from vyreir.formats.source_text.schedule import Schedule
from vyreir.hardware.targets import Target

_LONGEST_INLINED = 64
_DEEPEST_INDENT = 16
"""Past this, the spaces alone would grow with the square of the nesting."""


class KernelWriter(ABC):
    """A language supplies declarations, memory and subgroups. Values and control flow are here."""

    ENDLESS_LOOP: str
    apply: Callable[[str, Sequence[Operand]], Expr]
    """An elementwise op on scalars."""
    traps_end_threads = True
    """If not, a thread leaves the block of its trap and runs on."""

    def __init__(
        self, kernel: ops.KernelOp, target: Target, arithmetic: Arithmetic, names: Names
    ) -> None:
        self.kernel, self.target, self.arithmetic, self.names = kernel, target, arithmetic, names
        self.flushes = kernel.flush_subnormals is not None
        self.lines: list[str] = []
        self.values: dict[SSAValue, Expr] = {}
        self.lengths: dict[ops.BindingOp, Expr] = {}
        """Those lengths that the launch has to supply."""
        self._depth = 1
        self.ranges = Ranges(kernel)
        self._guarded = dict.fromkeys(under_own_guard(kernel.block), False)
        self.schedule = Schedule(kernel, self.is_guarded, self.is_called)
        self.accesses: dict[ops.BindingOp, list[ops.AccessOp]] = {b: [] for b in kernel.bindings}
        for op in self.schedule.ops:
            if isinstance(op, ops.AccessOp):
                self.accesses[op.binding].append(op)

    @abstractmethod
    def declaration(self, variable: str, type: ValueType, value: Expr | None, fixed: bool) -> str:
        """Without its semicolon."""

    @abstractmethod
    def position(self, op: ops.IdOp | ops.LaneIdOp) -> Expr: ...

    @abstractmethod
    def from_launch(self, op: ops.BindingOp | ops.ParamOp, wanted: str) -> Expr:
        """Name a value that the launch has to supply, such as a binding's length."""

    @abstractmethod
    def load(self, op: ops.LoadOp) -> Expr: ...

    @abstractmethod
    def store(self, op: ops.StoreOp) -> None: ...

    @abstractmethod
    def atomic(self, op: ops.AccessOp, kind: str, args: list[Expr]) -> Expr:
        """The old value, with no guard. `kind` is an atomic's, or `cas`."""

    @abstractmethod
    def discard(self, call: Expr) -> str:
        """A statement that makes the call and ignores its result."""

    @abstractmethod
    def subgroup(self, op: ops.SubgroupOp) -> Expr: ...

    @abstractmethod
    def control(self, op: ops.BarrierOp | ops.FenceOp | ops.TrapOp | ops.ReturnOp) -> None: ...

    @abstractmethod
    def print(self, op: ops.PrintOp) -> None: ...

    def tensor(self, op: ops.TensorOp) -> None:
        raise Invalid(f"this writer has no spelling of '{op.name}'")

    def is_called(self, op: ops.IntrinsicOp) -> bool:
        """Whether `intrinsic` writes its call. If not, the ops behind its value are written."""
        return False

    def intrinsic(self, op: ops.IntrinsicOp) -> Expr:
        return self.values[op.value]

    def elementwise(self, op: ops.ElementwiseOp, args: Sequence[Operand]) -> Expr:
        """The op on one scalar of each operand."""
        return self.apply(op.kind, args)

    def loop_head(self, loop: ops.ForOp | ops.LoopOp, head: str) -> str:
        """Called just before the head is written."""
        return head

    # Text.

    def line(self, text: str) -> None:
        self.lines.append("  " * min(self._depth, _DEEPEST_INDENT) + text)

    @contextmanager
    def braces(self, head: str) -> Iterator[None]:
        if head == "else":
            self.lines[-1] += " else {"
        else:
            self.line(f"{head} {{")
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")

    def variable(
        self, wanted: str | None, type: ValueType, value: Expr | None, fixed: bool = True
    ) -> Expr:
        variable = self.names.claim(wanted) if wanted else self.names.numbered("t")
        self.line(f"{self.declaration(variable, type, value, fixed)};")
        return name(variable)

    # Values.

    def simple(self, value: SSAValue, wanted: str | None = None) -> Expr:
        """The value as text that may be repeated."""
        if not self.values[value].is_simple:
            self.values[value] = self.variable(wanted, type_of(value), self.values[value])
        return self.values[value]

    def operand(self, value: SSAValue, at: Operation) -> Operand:
        expr, type = self.values[value], type_of(value)
        if not type.is_integer:
            return Operand.of(expr, type)
        if expr.is_literal and isinstance(number := ops.constant_of(value), int):
            return Operand(expr, type, number, number)
        low, high = self.ranges.of(value, at=at)
        # Code that no thread reaches may have an empty range.
        return Operand(expr, type, low, high) if low <= high else Operand.of(expr, type)

    def flush(self, value: Expr, type: ValueType) -> Expr:
        """Under `flush_subnormals` every value is flushed where it arises, so no store need be."""
        if not (self.flushes and type.is_float):
            return value
        if type.width == 1:
            return self.arithmetic.flush(value, type)
        parts = [self.flush(part, type.scalar) for part in self.scalars(value, type)]
        return self.arithmetic.pack(parts, type)

    def scalars(self, value: Expr, type: ValueType) -> list[Expr]:
        """The elements of a vector, which is evaluated once. A scalar is its own element."""
        if type.width == 1:
            return [value]
        whole = value if value.is_simple else self.variable(None, type, value)
        return self.arithmetic.elements(whole, type)

    def reduced(self, op: ops.SubgroupReduceOp) -> Expr:
        """One step of a reduction: the variable `total` combined with `theirs`."""
        type = type_of(op.result)
        both = [Operand.of(name(each), type) for each in ("total", "theirs")]
        return self.flush(self.apply(op.kind.data, both), type)

    def finish(self, op: ops.ElementwiseOp | ops.CastOp, result: Expr) -> Expr:
        """One scalar that an op has computed, as its users must see it."""
        return self.flush(result, type_of(op.result).scalar)

    def _each_element(
        self, op: ops.ElementwiseOp | ops.CastOp, write: Callable[[list[Operand]], Expr]
    ) -> Expr:
        type = type_of(op.result)
        if type.width == 1:
            return self.finish(op, write([self.operand(arg, op) for arg in op.operands]))
        source = type_of(op.operands[0])
        vectors = [self.arithmetic.elements(self.simple(arg), source) for arg in op.operands]
        parts = [
            self.finish(op, write([Operand.of(element, source.scalar) for element in elements]))
            for elements in zip(*vectors, strict=True)
        ]
        return self.arithmetic.pack(parts, type)

    def expression(self, op: ops.PureOp) -> Expr:
        arithmetic, type = self.arithmetic, type_of(op.result)
        match op:
            case ops.ConstOp():
                number = flushed(op.number, type) if self.flushes and type.is_float else op.number
                return arithmetic.literal(number, type)
            case ops.IdOp() | ops.LaneIdOp():
                return self.position(op)
            case ops.SubgroupSizeOp():
                return arithmetic.word(self.target.lanes)
            case ops.LengthOp():
                return self.length(op.binding)
            case ops.ElementwiseOp():
                return self._each_element(op, lambda args: self.elementwise(op, args))
            case ops.IntrinsicOp():
                return self.intrinsic(op)
            case ops.CastOp():
                return self._each_element(op, lambda args: arithmetic.cast(args[0], type.scalar))
            case ops.CmpOp():
                lhs, rhs = self.operand(op.lhs, op), self.operand(op.rhs, op)
                return arithmetic.compare(op.predicate.data, lhs, rhs)
            case ops.SelectOp():
                condition, if_true, if_false = (self.values[value] for value in op.operands)
                return arithmetic.select(condition, if_true, if_false, type)
            case ops.BitcastOp():
                bits = arithmetic.bitcast(self.values[op.input], type_of(op.input), type)
                return self.flush(bits, type)
            case ops.ExtractOp():
                position = op.position.value.data
                return arithmetic.element(self.simple(op.vector), type_of(op.vector), position)
            case ops.PackOp():
                return arithmetic.pack([self.values[value] for value in op.elements], type)
        raise Invalid(f"this writer has no spelling of '{op.name}'")

    def _define(self, value: SSAValue, expr: Expr, unnamed: str | None = None) -> None:
        """Give the value a variable, unless its expression can stay as it is until it is used."""
        if not self.schedule.is_used(value):
            self.line(self.discard(expr))
            return
        has_variable = self.values.get(value) is expr
        if has_variable or isinstance(value.owner, ops.ConstOp):
            stays = True
        elif self.schedule.is_inlined(value):
            stays = len(expr.text) <= _LONGEST_INLINED
        else:
            stays = expr.is_simple and not value.name_hint
        wanted = value.name_hint or unnamed
        self.values[value] = expr if stays else self.variable(wanted, type_of(value), expr)

    # Memory.

    def is_guarded(self, op: ops.AccessOp) -> bool:
        """Whether the access needs a guard of ours."""
        if op not in self._guarded:
            self._guarded[op] = not self.ranges.stays_inside(op.access)
        return self._guarded[op]

    def may_straddle(self, op: ops.AccessOp) -> bool:
        """Whether the buffer may end in the middle of the access."""
        length = op.binding.buffer.length
        return op.span > 1 and self.is_guarded(op) and (length is None or length % op.span > 0)

    def length(self, binding: ops.BindingOp) -> Expr:
        if binding.buffer.length is not None:
            return self.arithmetic.word(binding.buffer.length)
        if binding not in self.lengths:
            self.lengths[binding] = self.from_launch(binding, f"{binding.label.data}_length")
        return self.lengths[binding]

    def index(self, op: ops.AccessOp, repeated: bool = False) -> Expr:
        """Simple if the caller or a guard will repeat it."""
        if repeated or self.is_guarded(op):
            return self.simple(op.index, f"{op.binding.label.data}_index")
        return self.values[op.index]

    def guard(self, op: ops.AccessOp) -> Expr:
        """Whether the first scalar of the access is in range."""
        self.index(op)
        arithmetic, index = self.arithmetic, self.operand(op.index, op)
        unsigned = wrapping_type(index.type)
        length = op.binding.buffer.length
        limit = Operand(self.length(op.binding), UI32, length or 0, UI32.maximum)
        position = Operand.of(arithmetic.cast(index, unsigned), unsigned)
        below = arithmetic.compare("lt", position, limit)
        # As an unsigned number, a negative index is past the end of all but the longest buffers.
        if index.low >= 0 or unsigned.bits == 64 or (length is not None and length <= 1 << 31):
            return below
        return binary(binary(index.expr, ">=", arithmetic.zero(index.type)), "&&", below)

    def scalars_left(self, op: ops.AccessOp) -> Expr:
        """From the access to the end of its buffer, where its guard holds."""
        first = self.arithmetic.cast(self.operand(op.index, op), UI32)
        return binary(self.length(op.binding), "-", first)

    def _atomic(self, op: ops.AtomicOp | ops.AtomicCasOp) -> None:
        type, wanted = op.value_type, op.result.name_hint or "old"
        is_used = self.schedule.is_used(op.result)
        kind = op.kind.data if isinstance(op, ops.AtomicOp) else "cas"
        update = self.atomic(op, kind, [self.values[value] for value in op.operands[2:]])
        if not self.is_guarded(op):
            if is_used:
                self.values[op.result] = self.variable(wanted, type, self.flush(update, type))
            else:
                self.line(self.discard(update))
            return
        guard = self.guard(op)
        if self.may_straddle(op):
            span = self.arithmetic.word(op.span)
            guard = binary(guard, "&&", binary(self.scalars_left(op), ">=", span))
        if is_used:
            old = self.values[op.result] = self.variable(
                wanted, type, self.arithmetic.zero(type), fixed=False
            )
        with self.braces(f"if ({guard})"):
            self.line(f"{old} = {self.flush(update, type)};" if is_used else self.discard(update))

    # Control flow.

    def block(self, block: Block) -> None:
        self.statements(self.schedule.ops_in(block))

    def statements(self, written: Sequence[Operation]) -> None:
        for op in written:
            with refused_at(location_of(op)):
                self._statement(op)

    def _statement(self, op: Operation) -> None:
        match op:
            case ops.PureOp():
                self._define(op.result, self.expression(op))
            case ops.LoadOp():
                loaded = self.flush(self.load(op), op.value_type)
                self._define(op.result, loaded, f"{op.binding.label.data}_value")
            case ops.StoreOp():
                self.store(op)
            case ops.AtomicOp() | ops.AtomicCasOp():
                self._atomic(op)
            case ops.BallotOp() | ops.ShuffleOp() | ops.SubgroupReduceOp():
                self._define(op.result, self.subgroup(op))
            case ops.IfOp():
                self.write_if(op)
            case ops.ForOp():
                self.write_for(op)
            case ops.LoopOp():
                self.write_loop(op)
            case ops.BarrierOp() | ops.FenceOp() | ops.TrapOp() | ops.ReturnOp():
                self.control(op)
            case ops.PrintOp():
                self.print(op)
            case ops.TensorOp():
                self.tensor(op)
            case ops.BindingOp() | ops.ParamOp():
                pass  # The function's head declares them.
            case _:
                raise Invalid(f"this writer has no spelling of '{op.name}'")

    def branch(self, op: ops.IfOp, block: Block) -> None:
        self.block(block)
        self.assign(op.results, block)

    def write_if(self, op: ops.IfOp) -> None:
        for result in filter(self.schedule.is_used, op.results):
            self.values[result] = self.variable(
                result.name_hint, type_of(result), None, fixed=False
            )
        with self.braces(f"if ({self.values[op.condition]})"):
            self.branch(op, op.then_region.block)
        otherwise = op.else_region.block
        if self.schedule.ops_in(otherwise) or any(map(self.schedule.is_used, op.results)):
            with self.braces("else"):
                self.branch(op, otherwise)

    def goes_on(self, loop: ops.ForOp | ops.LoopOp, condition: Expr) -> Expr:
        """The test that each thread makes before a trip."""
        return condition

    def write_for(self, op: ops.ForOp) -> None:
        arithmetic, type = self.arithmetic, type_of(op.counter)
        self.declare_carried(op)
        self.simple(op.upper, "end")
        self.simple(op.step, "step")
        upper, step = self.operand(op.upper, op), self.operand(op.step, op)
        counter = self.values[op.counter] = name(self.names.claim(op.counter.name_hint or "i"))
        start = self.declaration(counter.text, type, self.values[op.lower], fixed=False)
        test = self.goes_on(op, arithmetic.compare("lt", Operand.of(counter, type), upper))
        # A negative step counts as a large unsigned one.
        may_overflow = step.low < 0 or upper.high - 1 + step.high > type.maximum
        overflow = op.attributes.get("overflow")
        if may_overflow and overflow is None:
            update = f"{counter} = {arithmetic.advance(counter, step.expr, upper.expr, type)}"
        elif may_overflow and overflow == StringAttr("wraps"):
            update = f"{counter} = {self.apply('add', [Operand.of(counter, type), step])}"
        elif step.expr.is_literal and step.lies_in(1, 1):
            update = f"{counter}++"
        else:
            update = f"{counter} += {step.expr}"
        with self.braces(self.loop_head(op, f"for ({start}; {test}; {update})")):
            self.block(op.body.block)
            self.assign(op.carried, op.body.block)

    def write_loop(self, op: ops.LoopOp) -> None:
        self.declare_carried(op)
        body = op.body.block
        with self.braces(self.loop_head(op, self.ENDLESS_LOOP)):
            self.block(body)
            if self.schedule.falls_through(body):
                again = self.values[yielded(body)[0]]
                if any(map(self.schedule.is_used, op.carried)):
                    again = self.variable("again", I1, again)
                self.assign(op.carried, body)
                with self.braces(f"if ({unary('!', self.goes_on(op, again))})"):
                    self.line("break;")
            elif not self.traps_end_threads:
                self.line("break;")

    def declare_carried(self, op: ops.ForOp | ops.LoopOp) -> None:
        for first, carried, result in zip(op.initial, op.carried, op.results, strict=True):
            if self.schedule.is_used(carried):
                wanted = carried.name_hint or result.name_hint
                variable = self.variable(wanted, type_of(carried), self.values[first], fixed=False)
                self.values[carried] = self.values[result] = variable

    def assign(self, variables: Sequence[SSAValue], block: Block) -> None:
        """Give them what the block yields, all at once."""
        if not variables or not self.schedule.falls_through(block):
            return
        assignments: dict[str, Expr] = {}
        for variable, value in zip(variables, yielded(block)[-len(variables) :], strict=True):
            if not self.schedule.is_used(variable):
                continue
            target, expr = self.values[variable].text, self.values[value]
            if any(word in assignments for word in re.findall(r"\w+", expr.text)):
                expr = self.variable(f"next_{target}", type_of(value), expr)
            assignments[target] = expr
        for target, expr in assignments.items():
            if expr.text != target:
                self.line(f"{target} = {expr};")
