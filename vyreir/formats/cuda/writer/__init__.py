"""Kernels as one self-contained CUDA file, and what a launch must know about each."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp

from vyreir.diagnostics import VyreError
from vyreir.dialect import ops
from vyreir.dialect.navigation import kernels, location_of
from vyreir.dialect.types import UI32, type_of
from vyreir.formats.cuda.writer.arithmetic import CudaArithmetic
from vyreir.formats.cuda.writer.kernel import CudaKernelWriter
from vyreir.formats.cuda.writer.names import is_reserved, is_reserved_globally
from vyreir.formats.source_text.expressions import Expr, binary, name
from vyreir.formats.source_text.names import Names, comment_text
from vyreir.hardware.targets import KIB, Target

STATIC_SHARED_BYTES = 48 * KIB
CONSTANT_BYTES = 64 * KIB
_MOST_THREADS_IN_Z = 64
_WIDEST_ACCESS = 16


class Entry(NamedTuple):
    """How to launch one `__global__` function."""

    name: str
    arguments: dict[ops.BindingOp | ops.ParamOp, str]
    """In order, with their names. A binding is passed as a pointer."""
    lengths: list[ops.BindingOp]
    """Their lengths follow the arguments, each as an `unsigned`."""
    constants: dict[ops.BindingOp, str]
    """The `__constant__` arrays to fill first."""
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
        return sum(map(_padded, sizes))


class CudaFile(NamedTuple):
    text: str
    entries: list[Entry]


def write(module: ModuleOp, target: Target) -> str:
    return write_file(kernels(module), target).text


def write_file(all_kernels: Iterable[ops.KernelOp], target: Target) -> CudaFile:
    arithmetic, file_names = CudaArithmetic(), Names(is_reserved_globally)
    named = [(kernel, file_names.claim(kernel.sym_name.data)) for kernel in all_kernels]
    functions = [_Function(*each, target, arithmetic, file_names) for each in named]
    _check_constants([binding for each in functions for binding in each.entry.constants])
    preamble = [
        *(f"#include <{header}>" for header in sorted(arithmetic.headers)),
        *(f"#pragma nv_diag_suppress {number}" for number in sorted(arithmetic.silenced)),
    ]
    parts = ["\n".join(["// Written by vyreir.", *preamble]), *arithmetic.helpers]
    text = "\n\n".join([*parts, *(each.text for each in functions)])
    return CudaFile(text + "\n", [each.entry for each in functions])


def _check_constants(constants: list[ops.BindingOp]) -> None:
    total = 0
    for binding in constants:
        total += _padded(binding.buffer.bytes or 1)
        if total > CONSTANT_BYTES:
            raise VyreError.at(
                location_of(binding),
                f"'{binding.label.data}' brings the file's constant memory to {total} bytes, "
                f"over CUDA's limit of {CONSTANT_BYTES}",
                "make it global, or write one kernel to a file with --kernel NAME",
            )


def _padded(size: int) -> int:
    return -(-size // _WIDEST_ACCESS) * _WIDEST_ACCESS


class _Function:
    """The text of one kernel: its constants, comment, signature, memory and statements."""

    def __init__(
        self,
        kernel: ops.KernelOp,
        symbol: str,
        target: Target,
        arithmetic: CudaArithmetic,
        file_names: Names,
    ) -> None:
        if (depth := kernel.workgroup_size[2]) > _MOST_THREADS_IN_Z:
            message = f"a CUDA block is at most {_MOST_THREADS_IN_Z} threads deep, found {depth}"
            raise VyreError.at(location_of(kernel), message)
        self._kernel, self._arithmetic, self._file_names = kernel, arithmetic, file_names
        self._names = Names(is_reserved)
        body = self._body = CudaKernelWriter(kernel, target, arithmetic, self._names)
        used = [binding for binding in kernel.bindings if body.accesses[binding]]
        constants = [each for each in used if _is_constant_array(each)]
        shared = [each for each in used if each.space.data == "shared"]
        dynamic = _dynamic_shared(shared)
        arguments = [
            op
            for op in kernel.block.ops
            if isinstance(op, ops.ParamOp)
            or (isinstance(op, ops.BindingOp) and op.is_external and not _is_constant_array(op))
        ]
        # Every `extern __shared__` array of one name is one array, so it is named as constants are.
        self._name([*constants, *(dynamic if len(dynamic) == 1 else ())], [*arguments, *used])
        # Other threads change these meanwhile, and `__restrict__` would promise that nothing does.
        self._ordered = body.schedule.written_across_barriers()
        parameters = [self._parameter(each) for each in arguments]

        for binding in used:
            if not binding.is_external and binding not in dynamic:
                body.line(self._array(binding))
        self._carve(dynamic)
        for param in kernel.params:
            if body.schedule.is_used(param.result):
                given = body.values[param.result]
                if (flushed := body.flush(given, type_of(param.result))) is not given:
                    body.line(f"{given} = {flushed};")
        body.block(kernel.block)

        lengths = [binding for binding in kernel.bindings if binding in body.lengths]
        parameters += [f"unsigned {body.lengths[binding]}" for binding in lengths]
        symbols = {binding: self._called(binding) for binding in constants}
        called = {each: self._called(each) for each in arguments}
        self.entry = Entry(symbol, called, lengths, symbols, dynamic, body.is_cooperative)
        head = f'extern "C" __global__ void __launch_bounds__({kernel.threads})\n{symbol}('
        listed = ", ".join(parameters)
        if len(symbol) + len(listed) > 96:
            listed = ",".join(f"\n    {each}" for each in parameters)
        arrays = ["\n".join(map(self._array, constants)) + "\n"] if constants else []
        self.text = "\n".join([*arrays, *self._comment(), f"{head}{listed}) {{", *body.lines, "}"])

    def _name(
        self, in_file: list[ops.BindingOp], in_function: list[ops.BindingOp | ops.ParamOp]
    ) -> None:
        values = self._body.values
        for binding in in_file:
            values[binding.result] = name(self._file_names.claim(binding.label.data))
            self._names.exclude(self._called(binding))
        for each in in_function:
            if each.result not in values:
                values[each.result] = name(self._names.claim(each.label.data))

    def _called(self, op: ops.BindingOp | ops.ParamOp) -> str:
        return self._body.values[op.result].text

    def _element(self, binding: ops.BindingOp) -> str:
        return self._arithmetic.type_name(binding.buffer.element)

    def _parameter(self, op: ops.BindingOp | ops.ParamOp) -> str:
        if isinstance(op, ops.ParamOp):
            return f"{self._arithmetic.type_name(type_of(op.result))} {self._called(op)}"
        const = "const " if op.access.data == "read_only" else ""
        restrict = " __restrict__" if op.may_alias is None and op not in self._ordered else ""
        return f"{const}{self._element(op)}*{restrict} {self._called(op)}"

    def _array(self, binding: ops.BindingOp) -> str:
        space = binding.space.data
        array = f"{self._element(binding)} {self._called(binding)}[{binding.buffer.length or 1}]"
        accesses = self._body.accesses[binding]
        is_read = any(not isinstance(op, ops.StoreOp) for op in accesses)
        unused = "" if is_read else "[[maybe_unused]] "
        if space != "private":
            return f"{unused}__{space}__ __align__({_WIDEST_ACCESS}) {array};"
        is_wide = any(op.span > 1 for op in accesses)
        return f"{unused}{f'__align__({_WIDEST_ACCESS}) ' if is_wide else ''}{array} = {{}};"

    def _carve(self, dynamic: list[ops.BindingOp]) -> None:
        """Place bindings one after another in the block's dynamic shared memory."""
        body, extern = self._body, f"extern __shared__ __align__({_WIDEST_ACCESS})"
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
            return self._arithmetic.literal(_padded(binding.buffer.bytes), UI32)
        size = f"{self._body.length(binding)} * {binding.buffer.element.bytes}u"
        return Expr(f"({size} + {_WIDEST_ACCESS - 1}u) / {_WIDEST_ACCESS}u * {_WIDEST_ACCESS}u")

    def _comment(self) -> list[str]:
        kernel, entry, body = self._kernel, self.entry, self._body
        launch = f"Launch with blocks of {' x '.join(map(str, kernel.workgroup_size))} threads"
        if kernel.grid is not None:
            launch += f"; a typical grid is {' x '.join(map(str, kernel.grid_size))}"
        notes = [f"{launch}."]
        if entry.name != kernel.sym_name.data:
            notes.insert(0, f"The kernel '{comment_text(kernel.sym_name.data)}'.")
        if entry.is_cooperative:
            notes.append("It has a grid barrier, so it needs a cooperative launch.")
        if entry.constants:
            notes.append(f"Fill {', '.join(entry.constants.values())} with cudaMemcpyToSymbol.")
        if entry.dynamic_shared:
            arrays = ", ".join(
                f"{self._called(each)} ({each.buffer.bytes or 'any number of'} bytes)"
                for each in entry.dynamic_shared
            )
            notes.append(f"Dynamic shared memory holds, each padded to 16 bytes: {arrays}.")
        for binding in entry.arguments:
            if isinstance(binding, ops.BindingOp):
                widest = max((op.value_type.bytes for op in body.accesses[binding]), default=0)
                if widest > binding.buffer.element.bytes:
                    notes.append(f"{self._called(binding)} must be aligned to {widest} bytes.")
        if entry.lengths:
            notes.append("Lengths count elements.")
        return [f"// {note}" for note in notes]


def _is_constant_array(binding: ops.BindingOp) -> bool:
    """A constant binding of no fixed length is passed as a global one."""
    return binding.space.data == "constant" and binding.buffer.length is not None


def _dynamic_shared(shared: list[ops.BindingOp]) -> list[ops.BindingOp]:
    """Those that are sized at launch come last. Fixed ones join them if too large to be static."""
    fixed = [each for each in shared if each.buffer.length is not None]
    fits = sum(_padded(each.buffer.bytes or 1) for each in fixed) <= STATIC_SHARED_BYTES
    return [*([] if fits else fixed), *(each for each in shared if each.buffer.length is None)]
