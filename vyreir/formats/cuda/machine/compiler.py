"""Runs nvcc and its disassembler."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from vyreir.diagnostics import Diagnostic, Location, Source, VyreError
from vyreir.dialect.kernel_names import in_toolkit_types
from vyreir.formats.cuda.machine.listing import MachineCode, read_listing
from vyreir.formats.options import ReadOptions
from vyreir.hardware.targets import get_target

_COPY = "vyre-input.cu"
_LINE_DIRECTIVE = re.compile(r"(?m)^[ \t]*#[ \t]*(?:line[ \t]+)?\d.*")
_PROBE = "__vyre_kernel_"
_PROBE_LINE = re.compile(rf"(?m)^.*\b{_PROBE}(\d+) = ([\w$]+);$")
# Clang takes such code with no flag, so the audit did.
_LENIENT = ("--expt-relaxed-constexpr", "--extended-lambda", "-w")
_IS_WINDOWS = sys.platform == "win32"
# As `#include "…"` looks beside the file, which the compiler sees only a copy of.
_BESIDE = "-I." if _IS_WINDOWS else "-Xcompiler=-iquote,."
_FOR_THE_SHELL = "%\n" if _IS_WINDOWS else "$`\\\n"
_MOST_SECONDS = 1800
_MOST_LINES = 5
_MOST_CHARACTERS = 300


class CompileError(VyreError):
    """A program ran, and refused its input."""


class Ptx(NamedTuple):
    text: str
    symbols: list[str]
    """Of the kernels that were asked for, in their order."""


class Compiler(NamedTuple):
    nvcc: str
    nvdisasm: str
    """Empty if it was not asked for."""

    @classmethod
    def find(cls, target: str, disassembles: bool = True) -> Compiler:
        if get_target(target).cuda_arch is None:
            raise VyreError.at(None, f"--nvcc needs one of NVIDIA's targets, not {target}")
        named = os.environ.get("VYRE_NVCC")
        if not (nvcc := shutil.which(named or "nvcc")):
            fault = f"VYRE_NVCC is '{named}', which is no program" if named else "it is not on PATH"
            advice = "install the CUDA toolkit, or set VYRE_NVCC to the path of its nvcc"
            raise VyreError.at(None, f"--nvcc cannot find nvcc: {fault}", advice)
        if not disassembles:
            return cls(os.path.abspath(nvcc), "")
        beside = os.path.dirname(os.path.realpath(nvcc))
        wheels = (os.path.join(each, "nvidia", "cu13", "bin") for each in sys.path if each)
        folders = os.pathsep.join([beside, *os.get_exec_path(), *wheels])
        if not (nvdisasm := shutil.which("nvdisasm", path=folders)):
            message = "--nvcc cannot find nvdisasm, beside nvcc or on PATH"
            raise VyreError.at(None, message, "pip install nvidia-cuda-nvdisasm")
        return cls(os.path.abspath(nvcc), os.path.abspath(nvdisasm))

    def ptx(self, source: Source, options: ReadOptions, kernels: Sequence[str] = ()) -> Ptx:
        """`kernels` are C++ expressions such as `&sum<float>`, and each is instantiated."""
        folder = os.path.dirname(os.path.abspath(source.name))
        probes = (
            f'extern "C" {{ __device__ void* {_PROBE}{number} = (void*){kernel}; }}'
            for number, kernel in enumerate(map(in_toolkit_types, kernels))
        )
        # Instructions are matched to accesses by the lines that the file really has.
        text = "\n".join([_LINE_DIRECTIVE.sub("", source.text), "", *probes, ""])
        with tempfile.TemporaryDirectory() as scratch:
            tree = os.path.join(os.path.realpath(scratch), "tree")
            if options.overlay:
                folder, options = _mirrored(tree, folder, options)
            flags = [
                *(_include_flag(each, folder) for each in options.include_dirs if each),
                *(_define_flag(each) for each in options.defines if each),
                *(_include_flag(each, folder, "--pre-include=") for each in options.pre_includes),
                *(_include_flag(each, folder) for each in options.library_dirs),
                f"-std=c++{options.standard}",
                *options.switches,
            ]
            copy, out = Path(scratch, _COPY), Path(scratch, "out.ptx")
            copy.write_bytes(text.encode("utf-8", "surrogateescape"))
            flags += [*_common(options), *_LENIENT, "-ptx", copy.as_posix(), "-o", out.as_posix()]
            try:
                _run([self.nvcc, _BESIDE, *flags], source, folder, out)
            except CompileError as error:
                # Kernels that launch kernels, or share variables with other files.
                if "separate compilation" not in str(error):
                    raise
                _run([self.nvcc, _BESIDE, "-rdc=true", *flags], source, folder, out)
            ptx = out.read_text("utf-8", "surrogateescape").replace(tree, "")
        symbols = {int(number): symbol for number, symbol in _PROBE_LINE.findall(ptx)}
        if len(symbols) != len(kernels):
            raise VyreError.at(Location(source.name), "nvcc's PTX lacks a kernel of this file")
        # ptxas compiles a kernel differently if the device holds its address.
        return Ptx(_PROBE_LINE.sub("", ptx), [symbols[each] for each in range(len(kernels))])

    def assemble(
        self, ptx: Ptx, source: Source, options: ReadOptions, cubin: Path
    ) -> dict[str, MachineCode]:
        """Writes the kernels that were asked for, or else all, and gives them by their symbols."""
        copy, scratch = cubin.with_suffix(".ptx"), str(cubin.parent)
        copy.write_text(ptx.text, "utf-8", "surrogateescape")
        entries = (f"--entries={each}" for each in dict.fromkeys(ptx.symbols))
        flags = [*_common(options), *entries, "-Xptxas=-v", "-cubin", copy.name, "-o", cubin.name]
        remarks = _run([self.nvcc, *flags], source, scratch, cubin)
        listing = _run([self.nvdisasm, "-c", "-gi", "-ndf", cubin.name], source, scratch, cubin)
        found = read_listing(listing, remarks, cache(partial(listed_path, source)))
        if not all(symbol in found for symbol in ptx.symbols):
            message = "cannot read what ptxas and nvdisasm say of this file's kernels"
            raise VyreError.at(Location(source.name), message, "--nvcc is tested with CUDA 13.0")
        return found

    def machine_code(
        self, source: Source, options: ReadOptions, kernels: Sequence[str]
    ) -> list[MachineCode]:
        """Of each of the `kernels`, which are as `ptx` takes them."""
        ptx = self.ptx(source, options, kernels)
        with tempfile.TemporaryDirectory() as scratch:
            found = self.assemble(ptx, source, options, Path(scratch, "out.cubin"))
        return [found[symbol] for symbol in ptx.symbols]


def _mirrored(tree: str, folder: str, options: ReadOptions) -> tuple[str, ReadOptions]:
    """Writes the overlay under `tree`, where the compiler then looks before the user's folders."""

    def inside(path: str) -> str:
        return tree + os.path.splitdrive(os.path.realpath(path))[1]

    folders = [folder, *filter(None, options.include_dirs)]
    for each in (*folders, *map(os.path.dirname, options.overlay)):
        os.makedirs(inside(each), exist_ok=True)
    for path, header in options.overlay.items():
        Path(inside(path)).write_bytes(header.data)
    first = [inside(e) if os.path.exists(inside(e)) else e for e in options.pre_includes]
    folders = [*map(inside, folders[1:]), *folders]
    return inside(folder), options._replace(include_dirs=folders, pre_includes=first)


def listed_path(source: Source, listed: str) -> str:
    """The real path of a file that nvcc's output names."""
    if os.path.basename(listed) == _COPY:
        return os.path.realpath(source.name)
    return os.path.realpath(os.path.join(os.path.dirname(source.name), listed))


def _common(options: ReadOptions) -> list[str]:
    return [f"-arch={options.target}", "-lineinfo"]


def _include_flag(path: str, folder: str, flag: str = "-I") -> str:
    """From the file's folder, so that the names above both need not pass through a shell."""
    path = os.path.realpath(path)
    path = path if _IS_WINDOWS else os.path.relpath(path, os.path.realpath(folder))
    _require_plain("-I", path, "\"'")
    # nvcc splits a value at its commas, unless it is quoted.
    return f'{flag}"{path}"' if "," in path else f"{flag}{path}"


def _define_flag(definition: str) -> str:
    _require_plain("-D", definition)
    return "-D" + definition.replace(",", "\\,")


def _require_plain(flag: str, value: str, more: str = "") -> None:
    """nvcc puts it in a shell's command, within double quotes."""
    if odd := next((each for each in value if each in _FOR_THE_SHELL + more), None):
        message = f"nvcc would let a shell act on the {odd!r} in {flag} {value}"
        raise VyreError.at(None, message, "leave it out, or drop --nvcc")


def _run(command: Sequence[str], source: Source, folder: str, made: Path) -> str:
    """All that it prints. It has failed too if `made` is not there afterwards."""
    name, where = os.path.basename(command[0]), Location(source.name)
    try:
        done = subprocess.run(
            command,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="surrogateescape",
            check=False,
            timeout=_MOST_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise VyreError.at(where, f"{name} took more than {_MOST_SECONDS} seconds") from None
    except OSError as error:
        reason = str(error.strerror).lower()
        raise VyreError.at(where, f"cannot run {command[0]}: {reason}") from None
    if not done.returncode and made.exists():
        return done.stdout
    said = done.stdout.replace(made.parent.as_posix() + "/", "").replace(_COPY, source.name)
    lines = [line.strip()[:_MOST_CHARACTERS] for line in said.splitlines() if line.strip()]
    lines = [line for line in lines if re.search(r"\b(error|fatal) *(:|#)", line)] or lines
    outcome = f"exited with status {done.returncode}" if done.returncode else "wrote nothing"
    message = f"{name} cannot compile this file: {lines[0]}" if lines else f"{name} {outcome}"
    notes = tuple(Diagnostic("note", line) for line in lines[1:_MOST_LINES])
    advice = "give the -I and -D of your build, and its other flags in NVCC_APPEND_FLAGS"
    raise CompileError(Diagnostic("error", message, where, advice if lines else None, notes))
