"""
The Python API: what the commands do, as functions. Each raises VyreError for bad input.

A caller may have built or edited a module by hand, so it is verified on the way in.

A module keeps the settings that it was loaded with. If `load` had no `target`, each function sees a
CUDA file as its own target would, and raises if that needs a new reading of a changed module.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakKeyDictionary

from xdsl.dialects.builtin import ModuleOp

from vyreir import formats
from vyreir.diagnostics import Diagnostic, Reporter, Source, VyreError, did_you_mean, one_of
from vyreir.dialect.navigation import only_kernel, walk
from vyreir.dialect.ops import memory_accesses
from vyreir.dialect.types import SCALARS, ValueType, vector_type
from vyreir.dialect.understood import require_understood
from vyreir.dialect.verifier import verify
from vyreir.formats.launch import apply_launch, supply_pointers
from vyreir.formats.options import ReadOptions, launch_dims
from vyreir.formats.retarget import for_target, remember, retarget
from vyreir.hardware.targets import get_target
from vyreir.project.settings import Resolver, Settings

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from xdsl.passes import ModulePass

    from vyreir.execution.interpreter import RunResult
    from vyreir.report.model import Report

Args = Mapping[str, bool | int | float | None]


class _Loaded(NamedTuple):
    source: Source
    settings: Settings
    included: list[str]


_loaded: WeakKeyDictionary[ModuleOp, _Loaded] = WeakKeyDictionary()


def parse(
    text: str | bytes,
    *,
    name: str = "<string>",
    format: str | None = None,
    target: str | None = None,
    config: str | os.PathLike[str] | None = None,
    report: Reporter | None = None,
) -> ModuleOp:
    """As `load`, for text. Unless given, the format is told from `name` and the content."""
    return _read(Source(name, text), format, ReadOptions(), target, config, report)


def load(
    path: str | os.PathLike[str],
    *,
    format: str | None = None,
    kernel: str | None = None,
    grid: Sequence[int] | None = None,
    block: Sequence[int] | None = None,
    args: Args | None = None,
    include_dirs: Sequence[str | os.PathLike[str]] = (),
    defines: Sequence[str] = (),
    shared_bytes: int | None = None,
    target: str | None = None,
    config: str | os.PathLike[str] | None = None,
    report: Reporter | None = None,
) -> ModuleOp:
    """
    The verified module in a file. The keywords are the commands' flags of the same names,
    and win over the nearest settings file. Its settings stay with the module.

    `target` settles what CUDA's `__CUDA_ARCH__` is. Without it, each function that takes the module
    sees the file as its own target would.

    `report` receives what an importer assumed, and an error for each kernel that it refused while
    reading others. Without it, such an error is raised.
    """
    _check_counts(shared_bytes=shared_bytes)
    for keyword, given in (("include_dirs", include_dirs), ("defines", defines)):
        if isinstance(given, str):
            raise TypeError(f"{keyword} takes a list, not one string")
    options = ReadOptions(
        kernel=kernel,
        grid=None if grid is None else launch_dims(grid),
        block=None if block is None else launch_dims(block),
        args=_spelled(args),
        include_dirs=[os.fspath(folder) for folder in include_dirs],
        defines=list(defines),
        shared_bytes=shared_bytes,
    )
    return _read(Source.read(path), format, options, target, config, report)


def run_passes(
    module: ModuleOp,
    *passes: str | ModulePass,
    target: str | None = None,
    check: bool = False,
) -> list[Diagnostic]:
    """
    Rewrite the module in place, and give the remarks. A string is a pipeline, as for `--pass`.
    If `check` fails, the module is left as the failing pass made it.
    """
    from vyreir.transforms.pipeline import Pipeline
    from vyreir.transforms.registry import PassRegistry

    verify(module)
    settings = _settings_of(module, target=target)
    retarget(module, settings.target)
    parsed = [PassRegistry().parse(each) if isinstance(each, str) else [each] for each in passes]
    remarks: list[Diagnostic] = []
    machine, as_written = get_target(settings.target), settings.as_written
    pipeline = Pipeline(module, machine, remarks.append, True, check, as_written)
    for each in chain.from_iterable(parsed):
        pipeline.run(each)
    return remarks


def run(
    module: ModuleOp,
    inputs: Mapping[str, NDArray[Any]] | None = None,
    *,
    args: Args | None = None,
    grid: Sequence[int] | None = None,
    target: str | None = None,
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
    from vyreir.execution.launch import prepare_launch, sharing_arrays
    from vyreir.execution.outcomes import DEFAULT_MAX_MEMORY, DEFAULT_MAX_STEPS

    _check_counts(seed=seed, max_steps=max_steps, max_memory=max_memory)
    verify(module)
    target = _settings_of(module, target=target).target
    module = for_target(module, target)
    require_understood(only_kernel(module))
    launched = ModuleOp([only_kernel(module).clone()])
    dims = None if grid is None else launch_dims(grid)
    apply_launch(launched, ReadOptions(grid=dims, args=_spelled(args)), None)
    kernel, machine = only_kernel(launched), get_target(target)
    supply_pointers(kernel, inputs or {}, args or {})
    options = interpreter.RunOptions(
        sanitize=sanitize,
        counters=counters,
        max_steps=DEFAULT_MAX_STEPS if max_steps is None else max_steps,
        max_memory=DEFAULT_MAX_MEMORY if max_memory is None else max_memory,
    )
    launch = prepare_launch(kernel, machine, inputs or {}, seed, max_memory=options.max_memory)
    launch = sharing_arrays(kernel, launch, inputs or {})
    result = interpreter.run(kernel, launch, machine, options)
    # Counters belong to the caller's ops, and not to those of the copy that ran.
    copies, originals = (
        [op for op in walk(each) if memory_accesses(op)] for each in (kernel, only_kernel(module))
    )
    original = dict(zip(copies, originals, strict=True))
    return replace(result, counters={original[op]: each for op, each in result.counters.items()})


def audit(
    module: ModuleOp,
    *,
    target: str | None = None,
    const_budget: int | None = None,
    shared_budget: int | None = None,
    as_written: bool | None = None,
) -> Report:
    """The five analyses and the findings of each kernel. The module is not changed."""
    from vyreir.report.audit import audit_module
    from vyreir.report.silence import ignores_in

    _check_counts(const_budget=const_budget, shared_budget=shared_budget)
    verify(module)
    read, comments = _loaded.get(module), set()
    if read:
        headers = map(Source.read, filter(os.path.isfile, dict.fromkeys(read.included)))
        comments = {e for each in (read.source, *headers) for e in ignores_in(each, lambda _: None)}
    settings = _settings_of(
        module,
        target=target,
        const_budget=const_budget,
        shared_budget=shared_budget,
        as_written=as_written,
        ignore=comments,
    )
    target = settings.target
    return audit_module(for_target(module, target), get_target(target), settings.auditing)


def translate(
    module: ModuleOp, to: str, *, target: str | None = None, report: Reporter | None = None
) -> str:
    """
    The module as `vyre`, `mlir`, `descriptor`, `cuda` or `wgsl` text.
    `report` receives a warning where the kernel must be launched in another way.
    """
    _check_format(to, formats.OUTPUT_FORMATS)
    verify(module)
    target = _settings_of(module, target=target).target
    return formats.write(for_target(module, target), to, get_target(target), report)


def type_named(name: str, width: int = 1) -> ValueType:
    """
    A scalar type by its name in the language, or a vector of `width` of them.

    >>> type_named("ui32"), type_named("f32", 4)
    (ui32, vector<4xf32>)
    """
    if name not in SCALARS:
        raise VyreError.at(None, f"unknown type '{name}', expected {one_of(SCALARS)}")
    try:
        return vector_type(SCALARS[name], width)
    except ValueError as error:
        raise VyreError.at(None, str(error)) from None


def _read(
    source: Source,
    format: str | None,
    options: ReadOptions,
    target: str | None,
    config: str | os.PathLike[str] | None,
    report: Reporter | None,
) -> ModuleOp:
    said: list[Diagnostic] = []
    if format is not None:
        _check_format(format, formats.INPUT_FORMATS)
    read = _Loaded(source, Resolver(config, {})(source.name), [])
    settings = read.settings.under(
        target=None if target is None else get_target(target).name,
        include_dirs=options.include_dirs,
        defines=options.defines,
    )
    options = settings.reading(options)._replace(on_include=read.included.append)
    format = format or formats.format_of(source)
    report = said.append if report is None else report
    for warning in settings.missing_folders():
        report(warning)
    module = formats.read(source, format, options, report)
    if errors := [each for each in said if each.severity == "error"]:
        raise VyreError(*errors)
    if target is None:
        remember(module, source, format, options)
    _loaded[module] = read
    return module


def _settings_of(module: ModuleOp, **keywords: Any) -> Settings:
    """A module that was built by hand has those of the working folder."""
    read = _loaded.get(module)
    return (read.settings if read else Resolver(None, {})(os.curdir)).under(**keywords)


def _check_format(name: str, known: list[str]) -> None:
    if name not in known:
        message = f"unknown format '{name}', expected {one_of(known)}"
        raise VyreError.at(None, message, did_you_mean(name, known))


def _check_counts(**counts: int | None) -> None:
    for keyword, count in counts.items():
        if count is not None and count < 0:
            raise VyreError.at(None, f"{keyword} cannot be negative, found {count}")


def _spelled(args: Args | None) -> dict[str, str]:
    """As on a command line, so that one reader checks each against its parameter's type."""
    return {name: str(value).lower() for name, value in (args or {}).items()}
