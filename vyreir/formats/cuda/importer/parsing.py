"""
Runs clang on a file, after the prelude.

The prelude takes ten times as long to parse as a usual file, so it is parsed once and kept as a
precompiled header.
"""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

from clang import cindex

from vyreir.diagnostics import Location, Source, VyreError
from vyreir.formats.cuda.importer.cursors import Tree
from vyreir.formats.cuda.importer.guard import guarded
from vyreir.formats.cuda.importer.repairs import repaired
from vyreir.formats.cuda.importer.stand_ins import FOLDER, MISSING, UNSAVED, hip_flags, is_found
from vyreir.formats.options import ReadOptions
from vyreir.hardware.targets import DEFAULT_TARGET, Target, get_target

_PRELUDE = Path(__file__).with_name("prelude.h")
_NOWHERE = _PRELUDE.with_name("no-toolkit")
_FLAGS = (
    *("-x", "cuda", "--cuda-device-only", "--cuda-gpu-arch=sm_80", f"--cuda-path={_NOWHERE}"),
    *("-nocudainc", "-nocudalib", "-nostdinc", "-nostdinc++", f"-I{_NOWHERE}", "-fno-builtin"),
    *("-std=c++17", "--target=x86_64-unknown-linux-gnu", "-Wno-c++11-narrowing", "-Wno-register"),
    *("-w", "-ferror-limit=0", "-fno-spell-checking"),
    *("-Xclang", "-fnative-half-type", "-Xclang", "-fnative-half-arguments-and-returns"),
)
_PRELUDE_AS_TEXT = ("-include", str(_PRELUDE))
# Without KeepGoing a missing header is fatal, and no template is instantiated.
_KEEP_GOING, _RECORD_MACROS, _SKIP_BODIES = 0x200, 0x1, 0x40

_TENSOR = re.compile(rb"\b(?:torch|at)::Tensor\b")
_TORCH_HEADERS = ("torch/extension.h", "torch/types.h", "torch/torch.h", "ATen/ATen.h")


def parse(source: Source, text: bytes, options: ReadOptions, is_host: bool = False) -> Tree:
    """`text` is read in place of the file that `source` names, by default as for the device."""
    flags = [*_FLAGS, *_prelude_flags(options.standard)]
    flags += [f"-I{FOLDER}", f"-idirafter{MISSING}", "-include", str(FOLDER / "assert.h")]
    flags += [f"-D{definition}" for definition in _arch_macros(get_target(options.target))]
    flags += hip_flags(source.name, get_target(options.target))
    if _TENSOR.search(text) and not any(is_found(each, options) for each in _TORCH_HEADERS):
        flags += ["-include", str(MISSING / _TORCH_HEADERS[0])]
    flags += [f"-I{folder}" for folder in options.include_dirs if folder]
    flags += [f"-D{definition}" for definition in options.defines if definition]
    flags += [word for header in options.pre_includes for word in ("-include", header)]
    flags += [f"-U{name}" for name in device_macros(options) if is_host]
    return repaired(lambda more: _parse(source, text, [*flags, *more], options))


def _parse(source: Source, text: bytes, flags: list[str], options: ReadOptions) -> Tree:
    path = os.fsencode(os.path.abspath(source.name))
    files = [(path, text), *((os.fsencode(FOLDER / name), text) for name, text in UNSAVED.items())]
    for real, header in options.overlay.items():
        if real != os.path.realpath(source.name):
            files.append((os.fsencode(real), header.text.encode("utf-8", "surrogateescape")))

    arguments = [os.fsencode(flag) for flag in flags]
    mode = _KEEP_GOING | _RECORD_MACROS | _SKIP_BODIES * options.only_constants
    run = partial(_index().parse, path, arguments, files, mode)
    where = Location(source.name, 1, 1)
    try:
        return Tree(guarded(run, where, options.may_die))
    except cindex.TranslationUnitLoadError:
        raise VyreError.at(where, "clang cannot parse the file") from None


def _arch_macros(target: Target) -> list[str]:
    """As nvcc sets them. Code for another vendor's GPU is read as for the default target."""
    number = target.cuda_arch or get_target(DEFAULT_TARGET).cuda_arch
    assert number is not None
    names = ["__CUDA_ARCH__", "__CUDA_ARCH_LIST__"]
    if target.cuda_suffix:
        names.append("__CUDA_ARCH_FAMILY_SPECIFIC__")
    if target.cuda_suffix == "a":
        names += ["__CUDA_ARCH_SPECIFIC__", f"__CUDA_ARCH_FEAT_SM{number // 10}_ALL"]
    return [f"{name}={number}" for name in names]


def device_macros(options: ReadOptions) -> list[str]:
    """Those that nvcc leaves undefined as it compiles the host's code."""
    names = (each.partition("=")[0] for each in _arch_macros(get_target(options.target)))
    return [name for name in names if name != "__CUDA_ARCH_LIST__"]


@cache
def clang_macros() -> frozenset[str]:
    """Those that clang defines before it reads anything."""
    nodes = _empty(_index(), _FLAGS).root.children
    return frozenset(node.name for node in nodes if node.kind == "macro definition")


@cache
def built_in_names() -> frozenset[str]:
    """What the prelude declares at file scope."""
    flags = (*_FLAGS, *_prelude_flags(ReadOptions().standard))
    return frozenset(node.name for node in _empty(cindex.Index.create(), flags).root.children)


def _empty(index: Any, flags: Sequence[str]) -> Tree:
    path = os.fsencode(_NOWHERE / "empty.cu")
    return Tree(index.parse(path, list(map(os.fsencode, flags)), [(path, b"\n")], _RECORD_MACROS))


@cache
def built_in_macros() -> frozenset[str]:
    texts = (header.read_text("utf-8") for header in _PRELUDE.parent.rglob("*.h"))
    return frozenset(name for text in texts for name in re.findall(r"#define (\w+)", text))


@cache
def _index() -> Any:
    """It leaves the prelude's declarations out of a tree's root, and lists instances there."""
    return cindex.Index.create(excludeDecls=True)


@cache
def _prelude_flags(standard: int) -> tuple[str, ...]:
    """The precompiled header is an open file with no name, so nothing is ever left behind."""
    dialect = f"-std=c++{standard}"
    with suppress(OSError, cindex.TranslationUnitSaveError):
        with tempfile.TemporaryDirectory() as folder:
            saved, empty = os.path.join(folder, "prelude.pch"), os.fsencode(_NOWHERE / "empty.cu")
            flags = [os.fsencode(flag) for flag in (*_FLAGS, dialect, *_PRELUDE_AS_TEXT)]
            _index().parse(empty, flags, [(empty, b"\n")]).save(os.fsencode(saved))
            opened = f"/dev/fd/{os.open(saved, os.O_RDONLY)}"
        if os.path.exists(opened):
            precompiled = ("-fno-validate-pch", "-include-pch", opened)
            return dialect, *(word for each in precompiled for word in ("-Xclang", each))
    return dialect, *_PRELUDE_AS_TEXT
