"""The Python API: what the commands do, as functions. Each raises VyreError for bad input."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

from xdsl.dialects.builtin import ModuleOp

from vyreir import formats
from vyreir.diagnostics import Diagnostic, Reporter, Source, VyreError, did_you_mean, one_of
from vyreir.dialect.navigation import only_kernel, walk
from vyreir.dialect.ops import AccessOp, Dims
from vyreir.formats.launch import apply_launch
from vyreir.formats.options import ReadOptions
from vyreir.hardware.targets import DEFAULT_TARGET, get_target

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from xdsl.passes import ModulePass

    from vyreir.execution.interpreter import RunResult
    from vyreir.report.model import Report

Args = Mapping[str, bool | int | float]


def parse(text: str | bytes, *, name: str = "<string>", format: str | None = None) -> ModuleOp:
    """The verified module in some text, whose format is told from its content unless given."""
    return _read(Source(name, text), format, ReadOptions(), None)


def load(
    path: str | os.PathLike[str],
    *,
    format: str | None = None,
    kernel: str | None = None,
    grid: Sequence[int] | None = None,
    block: Sequence[int] | None = None,
    args: Args | None = None,
    include_dirs: Sequence[str] = (),
    defines: Sequence[str] = (),
    shared_bytes: int | None = None,
    report: Reporter | None = None,
) -> ModuleOp:
    """
    The verified module in a file. The keywords are the commands' flags of the same names.

    `report` receives what an importer assumed, and an error for each kernel that it refused while
    reading others. Without it, such an error is raised.
    """
    options = ReadOptions(
        kernel, _dims(grid), _dims(block), _spelled(args), include_dirs, defines, shared_bytes
    )
    return _read(Source.read(path), format, options, report)


def run_passes(
    module: ModuleOp,
    *passes: str | ModulePass,
    target: str = DEFAULT_TARGET,
    check: bool = False,
) -> list[Diagnostic]:
    """
    Rewrite the module in place, and give the remarks. A string is a pipeline, as for `--pass`.
    If `check` fails, the module is left as the failing pass made it.
    """
    from vyreir.transforms.pipeline import Pipeline
    from vyreir.transforms.registry import PassRegistry

    parsed = [PassRegistry().parse(each) if isinstance(each, str) else [each] for each in passes]
    remarks: list[Diagnostic] = []
    pipeline = Pipeline(module, get_target(target), remarks.append, remarks=True, check=check)
    for each in (each for group in parsed for each in group):
        pipeline.run(each)
    return remarks


def run(
    module: ModuleOp,
    inputs: Mapping[str, NDArray[Any]] | None = None,
    *,
    args: Args | None = None,
    grid: Sequence[int] | None = None,
    target: str = DEFAULT_TARGET,
    seed: int = 0,
    sanitize: bool = True,
    counters: bool = False,
    max_steps: int | None = None,
    max_memory: int | None = None,
) -> RunResult:
    """
    Run the module's one kernel on the CPU. Buffers that `inputs` lacks get seeded values.
    A race is not raised: it is among the result's `findings`.
    """
    from vyreir.execution import interpreter
    from vyreir.execution.launch import prepare_launch

    launched = ModuleOp([only_kernel(module).clone()])
    apply_launch(
        launched, ReadOptions(grid=_dims(grid), args=_spelled(args)), Source("<module>", "")
    )
    kernel, machine = only_kernel(launched), get_target(target)
    options = interpreter.RunOptions(sanitize, counters)
    options = options._replace(
        max_steps=options.max_steps if max_steps is None else max_steps,
        max_memory=options.max_memory if max_memory is None else max_memory,
    )
    launch = prepare_launch(kernel, machine, inputs or {}, seed, max_memory=options.max_memory)
    result = interpreter.run(kernel, launch, machine, options)
    # Counters belong to the caller's ops, and not to those of the copy that ran.
    originals = dict(zip(walk(kernel), walk(only_kernel(module)), strict=True))
    return result._replace(
        counters={cast(AccessOp, originals[op]): c for op, c in result.counters.items()}
    )


def audit(
    module: ModuleOp,
    *,
    target: str = DEFAULT_TARGET,
    const_budget: int | None = None,
    shared_budget: int | None = None,
) -> Report:
    """The five analyses and the findings of each kernel. The module is not changed."""
    from vyreir.report.audit import AuditOptions, audit_module

    options = AuditOptions(const_budget=const_budget, shared_budget=shared_budget)
    return audit_module(module, get_target(target), options)


def translate(module: ModuleOp, to: str, *, target: str = DEFAULT_TARGET) -> str:
    """The module as `vyre`, `mlir`, `descriptor`, `cuda` or `wgsl` text."""
    return formats.write(module, _known_format(to, list(formats.FORMATS)), get_target(target))


def _read(
    source: Source, format: str | None, options: ReadOptions, report: Reporter | None
) -> ModuleOp:
    said: list[Diagnostic] = []
    format = format and _known_format(format, formats.INPUT_FORMATS)
    module = formats.read(source, format, options, report or said.append)
    if errors := [each for each in said if each.severity == "error"]:
        raise VyreError(*errors)
    return module


def _known_format(name: str, known: list[str]) -> str:
    if name not in known:
        message = f"unknown format '{name}', expected {one_of(known)}"
        raise VyreError.at(None, message, did_you_mean(name, known))
    return name


def _dims(sizes: Sequence[int] | None) -> Dims | None:
    if sizes is None:
        return None
    if not 1 <= len(sizes) <= 3:
        raise VyreError.at(None, f"a launch has 1 to 3 sizes, found {len(sizes)}")
    x, y, z = [*map(int, sizes), 1, 1][:3]
    return x, y, z


def _spelled(args: Args | None) -> dict[str, str]:
    """As on a command line, so that one reader checks each against its parameter's type."""
    return {name: str(value).lower() for name, value in (args or {}).items()}
