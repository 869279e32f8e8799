"""CUDA C++ as an input format. `importer/` does the work, and needs libclang."""

from __future__ import annotations

from importlib.util import find_spec
from typing import TYPE_CHECKING

from xdsl.dialects.builtin import ModuleOp

from vyreir.diagnostics import Diagnostic, Location, Reporter, Source, VyreError
from vyreir.formats import seems_to_hold_a_kernel
from vyreir.formats.launch import apply_launch
from vyreir.formats.options import BadArgumentError, NoKernelError, ReadOptions
from vyreir.hardware.targets import get_target

if TYPE_CHECKING:
    from vyreir.formats.patching import Request

_NO_KERNEL = "the file defines no __global__ function"
WAY_OUT = "add --nvcc to compile it and audit its PTX"


def require_libclang(source: Source) -> None:
    if find_spec("clang") is None:
        raise VyreError.at(
            Location(source.name),
            "reading CUDA C++ needs libclang, which is not installed",
            "install the extra: pip install 'vyreir[cuda-source]'",
        )


def patched(source: Source, options: ReadOptions, request: Request) -> bytes:
    """One kernel that cannot be read must not stop a pipeline, as long as some other can be."""

    def report(said: Diagnostic) -> None:
        request.report(said._replace(severity="warning") if said.severity == "error" else said)

    apply_launch(read(source, options, report), options, Location(source.name))
    from vyreir.formats.cuda import patch

    return patch.patched(source, options, request)


def read(source: Source, options: ReadOptions, report: Reporter) -> ModuleOp:
    require_libclang(source)
    from vyreir.formats.cuda.importer.file import import_file

    if options.nvcc and suits_nvcc(source, options.target):
        return _read_with_nvcc(source, options, report)

    def naming_nvcc(said: Diagnostic) -> Diagnostic:
        """Only an audit takes every launch, and has the flag. A wrong flag has no line."""
        has_line = said.location and said.location.line
        if not (options.every_launch and has_line and suits_nvcc(source, options.target)):
            return said
        return said._replace(help=", or ".join(filter(None, [said.help, WAY_OUT])))

    try:
        imported = import_file(source, options)
    except (NoKernelError, BadArgumentError):
        raise
    except VyreError as error:
        raise VyreError(*map(naming_nvcc, error.diagnostics)) from None
    refusals = list(map(naming_nvcc, imported.refusals))
    for note in imported.notes:
        report(note)
    if imported.kernels:
        for refusal in refusals:
            report(refusal)
        return ModuleOp([each.kernel for each in imported.kernels])
    if refusals:
        raise VyreError(*refusals)
    if imported.selection.left_to_others():
        return ModuleOp([])
    advice = next(iter(imported.selection.switched_off()), None)
    if not advice and (unit := imported.selection.unit).errors:
        first = unit.errors[0]
        advice = f"clang's first error is at {unit.locate(first.at)}: {first.message}"
    none = Diagnostic("error", _NO_KERNEL, Location(source.name, 1, 1), advice)
    raise NoKernelError(naming_nvcc(none) if seems_to_hold_a_kernel(source, "cuda") else none)


def suits_nvcc(source: Source, target: str) -> bool:
    return not source.name.endswith(".hip") and get_target(target).cuda_arch is not None


def _read_with_nvcc(source: Source, options: ReadOptions, report: Reporter) -> ModuleOp:
    from vyreir.formats.cuda.importer.compiled import read_with_nvcc

    kernels, said = read_with_nvcc(source, options)
    for each in said:
        report(each)
    if not kernels and not any(each.severity == "error" or each.kernel for each in said):
        raise NoKernelError.at(Location(source.name, 1, 1), _NO_KERNEL)
    return ModuleOp(kernels)
