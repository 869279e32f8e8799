"""Reads the kernels of an MLIR file. Host code is read only for the sizes of its launches."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from xdsl.dialects.builtin import ModuleOp

from vyreir.diagnostics import Diagnostic, Location, Reporter, Source, VyreError
from vyreir.diagnostics.source import SPLIT_MARKER
from vyreir.dialect.op_rules import refused_at
from vyreir.formats.launch import wanted_among
from vyreir.formats.mlir.importer.kernel import import_kernel
from vyreir.formats.mlir.parsing import generic, mlir_opt
from vyreir.formats.mlir.parsing.launches import Function, kernel_functions
from vyreir.formats.options import NoKernelError, ReadOptions

# Files are split unasked, so an indented one stays a comment.
_MARKER = re.compile(rf"(?m)^{SPLIT_MARKER}$")


def read(source: Source, options: ReadOptions, report: Reporter) -> ModuleOp:
    found = [each for part in parts(source) for each in functions_in(part)]
    by_name = chosen(found, options, source)
    kernels, refusals = [], list[Diagnostic]()
    for name, function in by_name.items():
        try:
            kernels.append(import_kernel(name, function, options)[0])
        except VyreError as error:
            refusals += error.diagnostics
    if refusals and not kernels:
        raise VyreError(*refusals)
    for refusal in refusals:
        report(refusal)
    return ModuleOp(kernels)


def parts(source: Source) -> list[Source]:
    return source.split(_MARKER)


def chosen(found: Sequence[Function], options: ReadOptions, source: Source) -> dict[str, Function]:
    if not found and not re.fullmatch(r"(?:\s++|//[^\n]*+)*+", source.text):
        advice = "a kernel is a gpu.func marked 'kernel', or the body of a gpu.launch"
        raise NoKernelError.at(Location(source.name), "the input holds no GPU kernel", advice)
    by_name = _by_distinct_name(found)
    wanted = wanted_among(by_name, options, Location(source.name)) if by_name else []
    return {name: by_name[name] for name in wanted}


def functions_in(source: Source) -> list[Function]:
    try:
        root = generic.parse(source)
        reason = next((op.position for op in root.walk() if op.name == "gpu.launch"), None)
    except generic.CustomSyntax as custom:
        reason = custom.location
    if reason is not None:
        root = mlir_opt.convert(source, reason)
    with refused_at(root.where, "cannot read the file's functions: "):
        functions = kernel_functions(root)
    return [replace(each, original=source if reason else None) for each in functions]


def _by_distinct_name(functions: Sequence[Function]) -> dict[str, Function]:
    """Outlining gives one name to the kernels of several modules."""
    uses, names = Counter(each.name for each in functions), dict[str, Function]()
    for function in functions:
        name = function.name
        if uses[name] > 1 and function.module_name not in ("", name):
            name = f"{function.module_name}.{name}"
        while name in names:
            name = f"{name}.{len(names)}"
        names[name] = function
    return names
