"""
Every format in one table, and the one way in: `read`.

A reader is `read(source, options, report) -> ModuleOp`. It raises VyreError for input that it
cannot read, and NoKernelError for input that lacks the wanted kernel. It gives `report` whatever
does not stop it: an assumption as a note or warning, one refused kernel among several as an error.

A writer is `write(module, target) -> str`, and its `caveats` are warnings about how a launch must
differ. A caller may drop notes and warnings, so none may excuse a wrong result.

A patcher is `patched(source, options, request) -> bytes`: the user's own file, with the layouts of
`bank-pad`.

All three are imported on first use.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from xdsl.dialects.builtin import ModuleOp

from vyreir.diagnostics import Diagnostic, Location, Reporter, Source, VyreError
from vyreir.dialect.navigation import kernels
from vyreir.dialect.understood import require_understood
from vyreir.dialect.verifier import verify
from vyreir.formats.launch import apply_launch, select_kernels
from vyreir.formats.options import ReadOptions
from vyreir.hardware.targets import Target

if TYPE_CHECKING:
    from vyreir.formats.patching import Request


class Format(NamedTuple):
    suffixes: tuple[str, ...]
    """A format that is only written has none."""
    telltale: str | None = None
    """A pattern that shows the format where no suffix does, as on standard input."""
    kernel_sign: str | None = None
    """A pattern that a file with a kernel matches, where files of this suffix often have none."""
    selects_kernel: bool = False
    """The reader obeys `options.kernel` itself."""
    reads_target: bool = False
    """What a file means may depend on `options.target`."""
    around_kernels: str | None = None
    """What a file may hold beside its kernels. Such a format has a patcher."""
    is_written: bool = True


FORMATS = {
    "vyre": Format((".vyre",), r'(?m)^[ \t]*"?vyre\.kernel\b'),
    "descriptor": Format(
        (".json",), r'\A\s*\{\s*"', r'"(?:slots|workgroup_size|child_bodies)"\s*:'
    ),
    "mlir": Format(
        (".mlir",),
        r'\bgpu\.func\b|\b(?:(?:func|llvm|util)\.func|gpu\.module)(?:"|\s+[@a-z])',
        around_kernels="host code, modules, targets, comments and unknown attributes",
    ),
    "ptx": Format(
        (".ptx",),
        r"(?m)^[ \t]*\.version[ \t]+\d+\.\d",
        r"\.entry\b",
        selects_kernel=True,
        is_written=False,
    ),
    "cuda": Format(
        (".cu", ".cuh", ".hip"),
        r"(?m)\b__global__\b|^[ \t]*#[ \t]*(?:include|pragma|define|ifndef)\b(?!\s*=)",
        # A header that only declares kernels has no match.
        r"\b__global__\b(?![^;{}]{0,2000};)",
        selects_kernel=True,
        reads_target=True,
        around_kernels="host code, templates, macros and comments",
    ),
    "wgsl": Format(()),
}
NOT_READ = {
    "OpenCL C": Format(
        (".cl", ".clh", ".ocl"),
        r"\A(?!(?s:.*)__global__)(?s:.*)\b(?:__kernel|get_(?:glob|loc)al_id\s*\()",
    ),
    "WGSL": Format((".wgsl",), r"(?m)^[ \t]*@(?:compute\b|(?:group|workgroup_size)\s*\()"),
}
"""Languages that are told apart only to say so."""
INPUT_FORMATS = [name for name, format in FORMATS.items() if format.suffixes]
OUTPUT_FORMATS = [name for name, format in FORMATS.items() if format.is_written]


def _reader(format: str) -> Callable[[Source, ReadOptions, Reporter], ModuleOp]:
    match format:
        case "vyre":
            from vyreir.formats.vyre import read
        case "descriptor":
            from vyreir.formats.descriptor.reader import read
        case "mlir":
            from vyreir.formats.mlir.reader import read
        case "ptx":
            from vyreir.formats.ptx.reader import read
        case "cuda":
            from vyreir.formats.cuda.reader import read
    return read


def _writer(format: str) -> Callable[[ModuleOp, Target], str]:
    match format:
        case "vyre":
            from vyreir.formats.vyre import write
        case "descriptor":
            from vyreir.formats.descriptor.writer import write
        case "mlir":
            from vyreir.formats.mlir.writer import write
        case "cuda":
            from vyreir.formats.cuda.writer import write
        case "wgsl":
            from vyreir.formats.wgsl.writer import write
    return write


def patcher(format: str) -> Callable[[Source, ReadOptions, Request], bytes]:
    match format:
        case "mlir":
            from vyreir.formats.mlir.patch import patched
        case "cuda":
            from vyreir.formats.cuda.reader import patched
        case _:
            advice = "'vyre-audit --diff --nvcc' patches the CUDA source that it came from"
            raise VyreError.at(None, "PTX is read only to be audited, and not rewritten", advice)
    return patched


def left_behind(source: Source, format: str) -> Diagnostic | None:
    """The note for a conversion, where the user may have wanted their own file back."""
    if (lost := FORMATS[format].around_kernels) is None:
        return None
    message = f"only the kernels are converted: any {lost} are left behind"
    advice = "vyre-opt --keep-format gives this file back, with only its layouts changed"
    return Diagnostic("note", message, Location(source.name), advice)


def format_by_suffix(path: str) -> str | None:
    suffix = os.path.splitext(path)[1].lower()
    return next((name for name, format in FORMATS.items() if suffix in format.suffixes), None)


def format_of(source: Source) -> str:
    """By suffix, and failing that by content."""
    named = format_by_suffix(source.name)
    # MLIR's tools write our generic form into `.mlir` files.
    if named and not (named == "mlir" and _shows(source, FORMATS["vyre"].telltale)):
        return named
    shown = next((name for name, row in FORMATS.items() if _shows(source, row.telltale)), None)
    for language, row in NOT_READ.items():
        is_named = source.name.lower().endswith(row.suffixes)
        if is_named or (shown in (None, "cuda") and _shows(source, row.telltale)):
            advice = "kernels are read from CUDA C++, HIP, PTX, MLIR, .vyre files and descriptors"
            raise VyreError.at(Location(source.name), f"{language} is not read", advice)
    return shown or "vyre"


def seems_to_hold_a_kernel(source: Source, format: str) -> bool:
    return _shows(source, FORMATS[format].kernel_sign)


def _shows(source: Source, pattern: str | None) -> bool:
    return bool(pattern and re.search(pattern, source.text))


def read(source: Source, format: str | None, options: ReadOptions, report: Reporter) -> ModuleOp:
    """The verified module, with `--kernel`, `--grid`, `--block` and `--arg` applied."""
    name = format or format_of(source)
    module = _reader(name)(source, options, report)
    # These have verified each kernel already.
    if name not in ("vyre", "cuda", "ptx"):
        verify(module)
    if options.kernel and not FORMATS[name].selects_kernel:
        select_kernels(module, options, Location(source.name))
    apply_launch(module, options, Location(source.name))
    return module


def write(module: ModuleOp, format: str, target: Target, report: Reporter | None = None) -> str:
    # Only our own text can say that a kernel rests on a guess.
    if format != "vyre":
        for kernel in kernels(module):
            require_understood(kernel)
    text = _writer(format)(module, target)
    if report is not None and format == "descriptor":
        from vyreir.formats.descriptor.writer import caveats

        for caveat in caveats(module):
            report(caveat)
    return text
