"""
The tensor ops in CUDA C++: wmma by its library, and the others as inline assembly.

They get no guards, so each must be known to stay in range. A wait whose number is not a constant
becomes `__pipeline_wait_prior`, which leaves at most 8 groups pending.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from xdsl.ir import SSAValue

from vyreir.dialect import ops
from vyreir.dialect.fragments import PTX_TYPES, Fragment, register_of
from vyreir.dialect.keywords import Direction, Major, Role
from vyreir.dialect.op_rules import Invalid
from vyreir.dialect.types import F32, UI32, ValueType, type_of
from vyreir.formats.source_text.expressions import Expr, Operand, binary, call, name

if TYPE_CHECKING:
    from vyreir.formats.cuda.writer.kernel import CudaKernelWriter

_WMMA = "nvcuda::wmma::"
_ROLES = {Role.A: "matrix_a", Role.B: "matrix_b", Role.ACCUMULATOR: "accumulator"}
# A fragment of f16 factors has so many values, and repeats them if it has fewer.
_HALVES_HELD = 16


class TensorWriter:
    def __init__(self, body: CudaKernelWriter, op: ops.TensorOp) -> None:
        self._body, self._arithmetic, self._op = body, body.arithmetic, op

    def write(self) -> None:
        op = self._op
        match op:
            case ops.MatrixOp():
                self._matrices(op)
            case ops.FragmentOp():
                self._move_fragment(op)
            case ops.MmaOp() if op.is_wmma:
                self._multiply_fragments(op)
            case ops.MmaOp():
                self._mma(op)
            case ops.AsyncCopyOp():
                self._copy(op)
            case ops.AsyncWaitOp():
                self._wait(op)
            case _:
                self._assembly("cp.async.commit_group")

    # Operands and results

    def _pointer(self, access: ops.Access) -> Expr:
        body, label = self._body, access.binding.label.data
        if not body.ranges.stays_inside(access):
            message = f"'{self._op.name}' cannot be guarded, and may reach outside '{label}'"
            raise Invalid(message, "if it never does, add 'attributes {in_bounds}' to the kernel")
        return binary(body.values[access.binding.result], "+", body.values[access.index])

    def _shared(self, access: ops.Access) -> str:
        return f'"r"((unsigned)__cvta_generic_to_shared({self._pointer(access)}))'

    def _as(self, value: SSAValue, type: ValueType) -> Expr:
        return self._arithmetic.bitcast(self._body.values[value], type_of(value), type)

    def _given(self, registers: Iterable[SSAValue], type: ValueType = UI32) -> list[str]:
        return [f'"{"f" if type is F32 else "r"}"({self._as(each, type)})' for each in registers]

    def _set(self, result: SSAValue, value: Expr, type: ValueType) -> None:
        body = self._body
        if body.schedule.is_used(result):
            bits = self._arithmetic.bitcast(value, type, type_of(result))
            is_named = bits is value and value.is_simple
            wanted, own = result.name_hint, type_of(result)
            body.values[result] = value if is_named else body.variable(wanted, own, bits)

    # Assembly

    def _assembly(
        self, opcode: str, operands: str = "", inputs: Sequence[str] = (), type: ValueType = UI32
    ) -> None:
        """Each `#` stands for the next operand. The op's results come first, as `type`."""
        body, results = self._body, self._op.results
        made = [
            body.variable(each.name_hint if type_of(each) is type else None, type, None, False)
            for each in results
        ]
        outputs = [f'"={"f" if type is F32 else "r"}"({each})' for each in made]
        first, *rest = f"{opcode} {operands}".strip().split("#")
        text = first + "".join(f"%{number}{piece}" for number, piece in enumerate(rest))
        clobbers = "" if isinstance(self._op, ops.MmaOp) else ' : "memory"'
        lists = "".join(f" : {', '.join(each)}".rstrip() for each in (outputs, inputs))
        if outputs or inputs:
            body.line(f'asm volatile("{text};"')
            body.line(f"            {lists}{clobbers});")
        else:
            body.line(f'asm volatile("{text};" :::{clobbers[2:]});')
        for result, variable in zip(results, made, strict=True):
            self._set(result, variable, type)

    def _matrices(self, op: ops.MatrixOp) -> None:
        [access], count = op.memory_accesses(), len(op.registers)
        opcode = f"{access.instruction}.sync.aligned.m8n8.x{count}"
        opcode += f"{'.trans' * (op.transposed is not None)}.shared.b16"
        address = self._shared(access)
        if access.direction == Direction.LOAD:
            self._assembly(opcode, f"{_group(count)}, [#]", [address])
        else:
            self._assembly(opcode, f"[#], {_group(count)}", [address, *self._given(op.registers)])

    def _mma(self, op: ops.MmaOp) -> None:
        a, b, c = (PTX_TYPES.get(each.element, each.element) for each in op.fragments)
        saturation = ".satfinite" * (op.saturates is not None)
        opcode = f"mma.sync.aligned.{op.shape.data}.row.col{saturation}.{c}.{a}.{b}.{c}"
        counts = [each.registers for each in op.fragments]
        type, start = F32 if c == "f32" else UI32, op.groups[2].start
        inputs = self._given(op.operands[:start]) + self._given(op.operands[start:], type)
        self._assembly(opcode, ", ".join(map(_group, [counts[2], *counts])), inputs, type)

    def _copy(self, op: ops.AsyncCopyOp) -> None:
        read, write = op.memory_accesses()
        inputs = [self._shared(write), f'"l"({self._pointer(read)})']
        operands = f"[#], [#], {op.size}"
        if read.size_at is not None:
            size = self._body.operand(op.operands[read.size_at], op)
            inputs.append(f'"r"({self._arithmetic.cast(size, UI32)})')
            operands += ", #"
        hint = "ca" if op.cache_hint is None else op.cache_hint.data
        self._assembly(f"cp.async.{hint}.shared.global", operands, inputs)

    def _wait(self, op: ops.AsyncWaitOp) -> None:
        if (number := ops.constant_of(op.newest)) is not None:
            self._assembly("cp.async.wait_group", str(min(max(number, 0), 0xFFFF)))
            return
        newest, arithmetic = self._body.operand(op.newest, op), self._arithmetic
        count, zero = newest.expr, Operand(arithmetic.zero(newest.type), newest.type, 0, 0)
        if newest.low < 0:
            count = self._body.apply("max", [newest, zero])
        # The instruction takes a constant. This picks one, and above 8 it waits for more.
        arithmetic.headers.add("cuda_pipeline_primitives.h")
        self._body.line(f"{call('__pipeline_wait_prior', count)};")

    # wmma

    def _fragment(self, fragment: Fragment, major: str, registers: Sequence[SSAValue] = ()) -> str:
        """Declare one, and fill it if there are registers."""
        body, arithmetic = self._body, self._arithmetic
        arithmetic.headers.add("mma.h")
        element = arithmetic.type_name(fragment.type)
        if fragment.element == "tf32":
            element = f"{_WMMA}precision::tf32"
        parts = [_WMMA + _ROLES[fragment.role], *map(str, fragment.sizes), element]
        is_factor = fragment.role != Role.ACCUMULATOR
        variable = body.names.claim(_ROLES[fragment.role])
        body.line(f"{_WMMA}fragment<{', '.join(parts + [_WMMA + major] * is_factor)}> {variable};")
        type = register_of(fragment.type)
        values = [each for r in registers for each in body.scalars(self._as(r, type), type)]
        if values and is_factor and fragment.element == "f16":
            values *= _HALVES_HELD // len(values)
        for position, value in enumerate(values):
            body.line(f"{variable}.x[{position}] = {value};")
        return variable

    def _take_apart(self, fragment: Fragment, variable: str) -> None:
        type = register_of(fragment.type)
        for number, result in enumerate(self._op.results):
            if self._body.schedule.is_used(result):
                parts = [
                    Expr(f"{variable}.x[{number * type.width + k}]") for k in range(type.width)
                ]
                self._set(
                    result, self._arithmetic.pack(parts, type) if parts[1:] else parts[0], type
                )

    def _move_fragment(self, op: ops.FragmentOp) -> None:
        arithmetic, fragment, [access] = self._arithmetic, op.fragment, op.memory_accesses()
        assert access.stride is not None
        is_load, element = access.direction == Direction.LOAD, access.binding.buffer.element
        pointer = self._pointer(access)
        stride = arithmetic.cast(self._body.operand(access.stride, op), UI32)
        if element is not fragment.type:
            target = f"{'const ' * is_load}{arithmetic.type_name(fragment.type)}*"
            pointer = call(f"reinterpret_cast<{target}>", pointer)
        if (ratio := fragment.type.bytes // element.bytes) > 1:
            stride = binary(stride, "/", arithmetic.word(ratio))
        variable = name(self._fragment(fragment, op.major.data, () if is_load else op.registers))
        args = [variable, pointer, stride] if is_load else [pointer, variable, stride]
        if fragment.role == Role.ACCUMULATOR:
            args.append(name(f"{_WMMA}mem_{op.major.data}"))
        self._body.line(f"{call(f'{_WMMA}{access.direction}_matrix_sync', *args)};")
        self._take_apart(fragment, variable.text)

    def _multiply_fragments(self, op: ops.MmaOp) -> None:
        """The order in memory changes nothing in the registers, so any may be named."""
        parts = zip(op.fragments, (Major.ROW, Major.COLUMN, ""), op.groups, strict=True)
        a, b, c = (self._fragment(each, major, op.operands[at]) for each, major, at in parts)
        saturation = ", true" * (op.saturates is not None)
        self._body.line(f"{_WMMA}mma_sync({c}, {a}, {b}, {c}{saturation});")
        self._take_apart(op.fragments[2], c)


def _group(count: int) -> str:
    return f"{{{', '.join('#' * count)}}}"
