"""
One kernel as a `__global__` function: its signature, its memory, and how to launch it.

A pointer is not `__restrict__` if threads may talk through it: if it has a volatile access, or is
writable in a kernel that has a fence, moves a fragment of it or uses it on both sides of a barrier.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from xdsl.dialects.builtin import IntegerAttr

from vyreir.diagnostics import VyreError
from vyreir.dialect import ops
from vyreir.dialect.collecting import grouped
from vyreir.dialect.keywords import Direction, Rights, Space
from vyreir.dialect.navigation import location_of
from vyreir.dialect.types import I1, MAX_VECTOR_BYTES, UI32, type_of
from vyreir.formats.cuda.writer.arithmetic import CudaArithmetic
from vyreir.formats.cuda.writer.kernel import CudaKernelWriter
from vyreir.formats.cuda.writer.names import is_reserved
from vyreir.formats.cuda.writer.variables import ALIGNED, Variables, file_bindings
from vyreir.formats.source_text.expressions import Expr, binary, call, name
from vyreir.formats.source_text.names import Names, renaming_note
from vyreir.hardware.targets import KIB, Target, padded_size

BLOCK_CHECK = "__trap();  // Wrong block size."
_STATIC_SHARED_BYTES = 48 * KIB
_MOST_THREADS_IN_Z = 64
_LONGEST_SIGNATURE = 96


class Entry(NamedTuple):
    """How to launch one `__global__` function."""

    name: str
    arguments: dict[ops.BindingOp | ops.ParamOp, str]
    """In order, with their names. A binding is passed as a pointer."""
    lengths: list[ops.BindingOp]
    """Their lengths follow the arguments, each as an `unsigned`."""
    variables: dict[ops.BindingOp, str]
    """The `__constant__` and `__device__` arrays that it uses."""
    static_shared_bytes: int
    dynamic_shared: list[ops.BindingOp]
    is_cooperative: bool

    def shared_bytes(self, lengths: Mapping[str, int]) -> int:
        """To ask for at launch, given the length of each `?` binding by name."""
        sizes = (
            lengths[each.label.data] * each.buffer.element.bytes
            if each.buffer.bytes is None
            else each.buffer.bytes
            for each in self.dynamic_shared
        )
        return sum(map(padded_size, sizes))


class Function:
    """The text of one kernel: its constants, comment, signature, memory and statements."""

    def __init__(
        self,
        kernel: ops.KernelOp,
        symbol: str,
        target: Target,
        arithmetic: CudaArithmetic,
        file_names: Names,
        variables: Variables,
    ) -> None:
        if (depth := kernel.workgroup_size[2]) > _MOST_THREADS_IN_Z:
            message = f"a CUDA block is at most {_MOST_THREADS_IN_Z} threads deep, found {depth}"
            raise VyreError.at(location_of(kernel), message)
        self._kernel, self._arithmetic, self._file_names = kernel, arithmetic, file_names
        body = self._body = CudaKernelWriter(kernel, target, arithmetic, Names(is_reserved))
        written = (access for op in body.schedule.ops for access in ops.memory_accesses(op))
        self._accesses = grouped((access.binding, access) for access in written)
        used = [binding for binding in kernel.bindings if binding in self._accesses]
        shared = [each for each in used if each.memory_space == Space.SHARED]
        dynamic, in_file = _dynamic_shared(shared), file_bindings(kernel)
        arguments = _arguments(kernel, set(in_file))
        arrays: list[str] = []
        symbols = {
            each: self._use_variable(each, variables, arrays)
            for each in in_file
            if each in self._accesses
        }
        self._name(dynamic, [*arguments, *used])

        self._check_block()
        self._check_dynamic_shared(dynamic)
        self._declare_memory(used, dynamic)
        self._prepare_parameters()
        body.block(kernel.block)

        self.entry = Entry(
            symbol,
            {each: self._called(each) for each in arguments},
            [binding for binding in kernel.bindings if binding in body.lengths],
            symbols,
            _fixed_bytes(set(shared) - set(dynamic)),
            dynamic,
            body.is_cooperative,
        )
        before = [*arrays, ""] if arrays else []
        self.text = "\n".join([*before, *self._comment(), self._head(), *body.lines, "}"])

    def _use_variable(self, binding: ops.BindingOp, variables: Variables, lines: list[str]) -> str:
        symbol, element = variables.declare(binding, lines)
        self._body.names.exclude(symbol)
        array = name(symbol)
        if element is not binding.buffer.element:
            array = call(f"reinterpret_cast<{self._element(binding)}*>", array)
        self._body.values[binding.result] = array
        return symbol

    def _name(
        self, dynamic: list[ops.BindingOp], in_function: list[ops.BindingOp | ops.ParamOp]
    ) -> None:
        values, names = self._body.values, self._body.names
        # Every `extern __shared__` array of one name is one array, so the file names it.
        if len(dynamic) == 1:
            values[dynamic[0].result] = name(self._file_names.claim(dynamic[0].label.data))
            names.exclude(self._called(dynamic[0]))
        for each in in_function:
            if each.result not in values:
                values[each.result] = name(names.claim(each.label.data))

    def _called(self, op: ops.BindingOp | ops.ParamOp) -> str:
        return self._body.values[op.result].text

    def _element(self, binding: ops.BindingOp) -> str:
        return self._arithmetic.type_name(binding.buffer.element)

    def _head(self) -> str:
        body, entry = self._body, self.entry
        # Other threads change these meanwhile, and `__restrict__` would promise that nothing does.
        ordered = body.schedule.shared_between_threads()
        parameters = [self._parameter(each, each in ordered) for each in entry.arguments]
        parameters += [f"unsigned {body.lengths[binding]}" for binding in entry.lengths]
        listed = ", ".join(parameters)
        if len(entry.name) + len(listed) > _LONGEST_SIGNATURE:
            listed = ",".join(f"\n    {each}" for each in parameters)
        qualifiers = f'extern "C" __global__ void __launch_bounds__({self._kernel.threads})'
        return f"{qualifiers}\n{entry.name}({listed}) {{"

    def _parameter(self, op: ops.BindingOp | ops.ParamOp, is_ordered: bool) -> str:
        if isinstance(op, ops.ParamOp):
            return f"{self._arithmetic.type_name(type_of(op.result))} {self._called(op)}"
        const = "const " if op.rights == Rights.READ_ONLY else ""
        restrict = " __restrict__" if op.may_alias is None and not is_ordered else ""
        return f"{const}{self._element(op)}*{restrict} {self._called(op)}"

    def _check_block(self) -> None:
        """`__launch_bounds__` refuses only a larger block, and ours is built into the indices."""
        sizes = zip("xyz", self._kernel.workgroup_size, strict=True)
        differs = " || ".join(f"blockDim.{axis} != {size}u" for axis, size in sizes)
        self._body.line(f"if ({differs}) {BLOCK_CHECK}")

    def _check_dynamic_shared(self, dynamic: list[ops.BindingOp]) -> None:
        """
        A pass may have grown an array past what an older launch asks for. And a launch that asks
        for more than the source was read with would index past the array.
        """
        if least := _fixed_bytes(each for each in dynamic if each.buffer.length is not None):
            self._trap_if_given("<", least, "Too little shared memory.")
        if isinstance(read_with := self._kernel.attributes.get("shared_bytes"), IntegerAttr):
            most = min(max(read_with.value.data, least), UI32.maximum)
            self._trap_if_given(">", most, "Written for less shared memory.")

    def _trap_if_given(self, symbol: str, size: int, why: str) -> None:
        read = 'asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(bytes));'
        body = [*self._arithmetic.with_assembly([read], []), "return bytes;"]
        given = self._arithmetic.function("dynamic_shared_bytes", UI32, "unsigned bytes", *body)
        self._body.line(f"if ({given}({size}u) {symbol} {size}u) __trap();  // {why}")

    def _prepare_parameters(self) -> None:
        body = self._body
        bindings = {each.label.data: each for each in self._kernel.bindings}
        for param in self._kernel.params:
            type = type_of(param.result)
            if not body.schedule.is_used(param.result):
                continue
            if param.null_of is not None:
                test = binary(
                    body.values[bindings[param.null_of.data].result], "==", name("nullptr")
                )
                body.values[param.result] = body.variable(param.label.data, I1, test)
            elif body.flushes and type.is_float:
                given = body.values[param.result]
                body.line(f"{given} = {body.flush(given, type)};")

    def _declare_memory(self, used: list[ops.BindingOp], dynamic: list[ops.BindingOp]) -> None:
        carved = set(dynamic)
        for binding in used:
            if not binding.is_external and binding not in carved:
                self._body.line(self._array(binding))
        self._carve(dynamic)

    def _array(self, binding: ops.BindingOp) -> str:
        array = f"{self._element(binding)} {self._called(binding)}[{binding.buffer.length or 1}]"
        accesses = self._accesses[binding]
        is_read = any(access.direction != Direction.STORE for access in accesses)
        unused = "" if is_read else "[[maybe_unused]] "
        if binding.memory_space == Space.SHARED:
            return f"{unused}__shared__ {self._aligned([binding])} {array};"
        aligned = f"{ALIGNED} " if any(access.span > 1 for access in accesses) else ""
        return f"{unused}{aligned}{array} = {{}};"

    def _aligned(self, shared: list[ops.BindingOp]) -> str:
        needs = (_alignment(access) for each in shared for access in self._accesses[each])
        return f"__align__({max([MAX_VECTOR_BYTES, *needs])})"

    def _carve(self, dynamic: list[ops.BindingOp]) -> None:
        """Place bindings one after another in the block's dynamic shared memory."""
        body, extern = self._body, f"extern __shared__ {self._aligned(dynamic)}"
        if len(dynamic) == 1:
            body.line(f"{extern} {self._element(dynamic[0])} {self._called(dynamic[0])}[];")
        elif dynamic:
            body.line(f"{extern} unsigned char vyre_shared[];")
            start = name("vyre_shared")
            for binding in dynamic:
                pointer = f"{self._element(binding)}*"
                cast = f"reinterpret_cast<{pointer}>({start})"
                body.line(f"{pointer} const {self._called(binding)} = {cast};")
                if binding is not dynamic[-1]:
                    here = Expr(f"reinterpret_cast<unsigned char*>({self._called(binding)})")
                    start = binary(here, "+", self._padded_size(binding))

    def _padded_size(self, binding: ops.BindingOp) -> Expr:
        if binding.buffer.bytes is not None:
            return self._arithmetic.word(padded_size(binding.buffer.bytes))
        size = f"{self._body.length(binding)} * {binding.buffer.element.bytes}u"
        unit = MAX_VECTOR_BYTES
        return Expr(f"({size} + {unit - 1}u) / {unit}u * {unit}u")

    def _comment(self) -> list[str]:
        kernel, entry, body = self._kernel, self.entry, self._body
        launch = f"Launch with blocks of {' x '.join(map(str, kernel.workgroup_size))} threads"
        if kernel.grid is not None:
            launch += f"; a typical grid is {' x '.join(map(str, kernel.grid_size))}"
        notes = [*renaming_note(kernel.sym_name.data, entry.name), f"{launch}."]
        if entry.is_cooperative:
            notes.append("It has a grid barrier, so it needs a cooperative launch.")
        if empty := [name for each, name in entry.variables.items() if each.initial_values is None]:
            notes.append(f"Fill {', '.join(empty)} with cudaMemcpyToSymbol.")
        if entry.dynamic_shared:
            arrays = ", ".join(
                f"{self._called(each)} ({_size_in_words(each)})" for each in entry.dynamic_shared
            )
            notes.append(f"Dynamic shared memory holds, each padded to 16 bytes: {arrays}.")
            notes += _opt_in(entry)
        for binding in entry.arguments:
            if isinstance(binding, ops.BindingOp):
                widest = max(map(_alignment, self._accesses.get(binding, ())), default=0)
                if widest > binding.buffer.element.bytes:
                    notes.append(f"{self._called(binding)} must be aligned to {widest} bytes.")
        notes += [
            f"{body.lengths[each]} counts {self._called(each)} in units of {self._element(each)}."
            for each in entry.lengths
        ]
        return [f"// {note}" for note in notes]


def _alignment(access: ops.Access) -> int:
    return access.op.alignment if isinstance(access.op, ops.FragmentOp) else access.value_type.bytes


def _size_in_words(binding: ops.BindingOp) -> str:
    size = binding.buffer.bytes
    return f"{'any number of' if size is None else size} bytes"


def _opt_in(entry: Entry) -> list[str]:
    """A launch with more than 48 KiB of shared memory fails unless the host has asked for it."""
    if all(each.buffer.length is not None for each in entry.dynamic_shared):
        size = str(entry.shared_bytes({}))
        advice = f"Launch with {size} bytes of it, and first call"
    else:
        size = "bytes"
        advice = (
            f"For more than {_STATIC_SHARED_BYTES - entry.static_shared_bytes} bytes, first call"
        )
    attribute = "cudaFuncAttributeMaxDynamicSharedMemorySize"
    return [advice, f"cudaFuncSetAttribute({entry.name}, {attribute}, {size})."]


def _arguments(
    kernel: ops.KernelOp, in_file: set[ops.BindingOp]
) -> list[ops.BindingOp | ops.ParamOp]:
    return [
        op
        for op in kernel.block.ops
        if (isinstance(op, ops.ParamOp) and op.null_of is None)
        or (isinstance(op, ops.BindingOp) and op.is_external and op not in in_file)
    ]


def _fixed_bytes(bindings: Iterable[ops.BindingOp]) -> int:
    return sum(padded_size(each.buffer.bytes or 1) for each in bindings)


def _dynamic_shared(shared: list[ops.BindingOp]) -> list[ops.BindingOp]:
    """Those that are sized at launch come last. Fixed ones join them if too large to be static."""
    fixed = [each for each in shared if each.buffer.length is not None]
    fits = _fixed_bytes(fixed) <= _STATIC_SHARED_BYTES
    return [*([] if fits else fixed), *(each for each in shared if each.buffer.length is None)]
