"""The kernels of a list that have a `timed` launch, before and after `--diff`."""

from __future__ import annotations

import os
import re
import struct
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from listed import entries, options_of, prepared

from vyreir.devices import nvidia
from vyreir.devices.cuda_driver import Session, open_gpu
from vyreir.diagnostics import Source, VyreError
from vyreir.formats.cuda.machine.compiler import Compiler
from vyreir.formats.options import Dims, launch_dims
from vyreir.hardware.targets import Target

from . import textbook, timings

_BUFFER_BYTES = 1 << 28
_DTYPES = {"f32": np.float32, "f16": np.float16, "u32": np.uint32}
_AUDIT = (sys.executable, "-c", "from vyreir.cli import audit; audit()")


class Build(NamedTuple):
    cubin: bytes
    symbol: str
    shared_bytes: int


class Pair(NamedTuple):
    name: str
    block: Dims
    launch: dict
    builds: dict[str, Build]
    """`before`, and `after` if there is a patch."""


def build_all(path: Path, target: Target) -> list[Pair]:
    compiler = Compiler.find(target.name)
    timed = [entry for entry in entries(path) if "timed" in entry]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(lambda each: _pair(each, compiler, target), timed))


def _pair(entry: dict, compiler: Compiler, target: Target) -> Pair:
    with tempfile.TemporaryDirectory() as scratch:
        kernel = prepared(entry, Path(scratch))
        options = options_of(kernel.flags, target.name)

        def build(more_bytes: int) -> Build:
            source, cubin = Source.read(kernel.copy), kernel.copy.with_suffix(".cubin")
            ptx = compiler.ptx(source, options, [f"&{kernel.name}"])
            compiler.assemble(ptx, source, options, cubin)
            dynamic = options.shared_bytes and options.shared_bytes + more_bytes
            return Build(cubin.read_bytes(), ptx.symbols[0], dynamic or 0)

        builds = {"before": build(0)}
        audit = subprocess.run(
            [*_AUDIT, kernel.copy.name, *kernel.flags, f"--target={target.name}", "--diff"],
            cwd=scratch,
            env=os.environ | {"PYTHONPATH": os.pathsep.join([str(textbook.ROOT), *sys.path])},
            capture_output=True,
            check=True,
        )
        if audit.stdout:
            subprocess.run(["git", "apply"], cwd=scratch, input=audit.stdout, check=True)
            grown = re.findall(rb"(?m)note: patched .*\+(\d+) bytes$", audit.stderr)
            builds["after"] = build(sum(map(int, grown)))
    name = f"{kernel.copy.name} {kernel.name.partition('<')[0]}"
    return Pair(name, options.block, entry["timed"], builds)


def time_pair(pair: Pair) -> timings.Timing:
    """The two must leave the same bytes in every buffer."""
    kinds = [each for each in pair.launch["args"] if each in _DTYPES]
    with open_gpu().session() as session:
        first = {kind: _random(kind, session) for kind in set(kinds)}
        buffers = [session.allocate(_BUFFER_BYTES) for _ in kinds]
        pointers = iter(buffers)
        arguments = [
            struct.pack("<f", each)
            if isinstance(each, float)
            else struct.pack("<q", next(pointers) if each in _DTYPES else each)
            for each in pair.launch["args"]
        ]
        shape, works, left = (launch_dims(pair.launch["grid"]), pair.block), {}, []
        for title, (cubin, symbol, shared_bytes) in pair.builds.items():
            module = session.load_cubin(cubin)
            works[title] = session.launcher(module, symbol, *shape, arguments, shared_bytes)
            for buffer, kind in zip(buffers, kinds, strict=True):
                session.copy(buffer, first[kind], _BUFFER_BYTES)
            works[title]()
            like = np.empty(_BUFFER_BYTES // 8, np.uint64)
            left.append([session.download(each, like) for each in buffers])
        if not all(map(np.array_equal, left[0], left[-1])):
            raise VyreError.at(None, "the patched kernel gives another result")
        seconds = timings.in_turns(nvidia.cold_timer(session), works)
    return timings.Timing(pair.name, 0, seconds)


def _random(kind: str, session: Session) -> int:
    """A block of odd length is repeated, so that no two rows of a matrix are the same."""
    dtype = np.dtype(_DTYPES[kind])
    block = np.random.default_rng(0).random(1_000_003) * (100 if dtype.kind == "u" else 1)
    address = session.allocate(_BUFFER_BYTES)
    session.upload(address, np.resize(block.astype(dtype), _BUFFER_BYTES // dtype.itemsize))
    return address
