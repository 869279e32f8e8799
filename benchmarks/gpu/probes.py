"""
One warp making one request, with addresses of our choosing.

The kernel reads each lane's index from a table, so the compiler can neither merge the request nor
drop it. A second launch with every lane idle shows what the rest of the kernel costs.
"""

from __future__ import annotations

import ast
import json
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vyreir import formats
from vyreir.diagnostics import Location, Source, VyreError
from vyreir.dialect.navigation import only_kernel
from vyreir.dialect.ops import KernelOp
from vyreir.execution.launch import Launch, prepare_launch
from vyreir.formats.options import ReadOptions
from vyreir.hardware.targets import Target

LANES = 32
MEASURED = Path(__file__).with_name("measured.json")
_BUFFER_BYTES = 8192
_TYPES = {1: "ui8", 2: "ui16", 4: "ui32", 8: "vector<2xui32>", 16: "vector<4xui32>"}
_PUBLISHED_KINDS = [
    *((space, direction) for space in ("shared", "global") for direction in ("load", "store")),
    ("constant", "load"),
]
_FORMULA_NODES = (
    *(ast.Expression, ast.Constant, ast.Name, ast.Load, ast.Tuple, ast.IfExp, ast.BinOp),
    *(ast.Add, ast.Sub, ast.Mult, ast.FloorDiv, ast.Mod, ast.BitXor, ast.BitAnd, ast.BitOr),
    *(ast.RShift, ast.Compare, ast.In, ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.Eq, ast.NotEq),
)


class Probe(NamedTuple):
    name: str
    space: str
    direction: str
    type: str
    bytes_per_lane: int
    addresses: tuple[int | None, ...]
    """Of each lane, in bytes. None if it is idle."""
    published: int | None = None


def _probe(
    name: str, direction: str, width: int, address: Callable[[int], int], type: str | None = None
) -> Probe:
    addresses = tuple(map(address, range(LANES)))
    return Probe(name, "shared", direction, type or _TYPES[width], width, addresses)


def unconfirmed() -> list[Probe]:
    """What the model assumes with no source: pairing on stores and on new GPUs, and atomics."""
    slots: dict[str, Callable[[int], int]] = {
        "linear": lambda lane: lane,
        "xor1-pairs": lambda lane: lane // 2,
        "xor2-pairs": lambda lane: lane // 4 * 2 + lane % 2,
        "mixed-pairs": lambda lane: lane // 2 if lane < 16 else lane // 4 * 2 + lane % 2,
        "broadcast": lambda lane: 0,
    }
    found = [
        _probe(f"{direction}{width * 8}-{name}", direction, width, _scaled(slot, width))
        for direction in ("load", "store")
        for width in (8, 16)
        for name, slot in slots.items()
    ]
    slots = {name: slots[name] for name in ("linear", "xor1-pairs", "broadcast")}
    slots["one-bank"] = lambda lane: lane * 32
    return found + [
        _probe(f"atomic-{type}-{name}", "atomic", width, _scaled(slot, width), type)
        for type, width in (("ui32", 4), ("f32", 4), ("ui64", 8))
        for name, slot in slots.items()
    ]


def _scaled(slot: Callable[[int], int], width: int) -> Callable[[int], int]:
    return lambda lane: slot(lane) * width


def published(path: Path) -> list[Probe]:
    """
    The NVIDIA rows of a JSON list of measurements. A formula gives `None` for an idle lane.

        {"id": "two-way", "target": "sm_80", "space": "shared", "op": "load", "bytes_per_lane": 4,
         "lane_byte_address": "lane * 8", "expected": {"wavefronts": 2}}
    """
    try:
        rows = json.loads(Source.read(path).text)
        return [_row(row) for row in rows if row["target"].startswith(("sm_", "nvidia"))]
    except (ValueError, KeyError, TypeError, AttributeError, SyntaxError, ArithmeticError) as error:
        message = f"not a table of measurements: {type(error).__name__}: {error}"
        raise VyreError.at(Location(str(path)), message) from None


def _row(row: dict) -> Probe:
    width, space, direction = row["bytes_per_lane"], row["space"], row["op"]
    if (space, direction) not in _PUBLISHED_KINDS:
        raise ValueError(f"cannot probe a {direction} in {space} memory")
    addresses = tuple(_address(row["lane_byte_address"], lane) for lane in range(LANES))
    if any(
        each is not None and (each % width or not 0 <= each < _BUFFER_BYTES) for each in addresses
    ):
        raise ValueError(f"'{row['id']}' needs aligned addresses below {_BUFFER_BYTES}")
    (expected,) = row["expected"].values()
    return Probe(str(row["id"]), space, direction, _TYPES[width], width, addresses, int(expected))


def _address(formula: str, lane: int) -> int | None:
    """A formula is integer arithmetic on `lane`, and can be nothing else."""
    tree = ast.parse(formula, mode="eval")
    for node in ast.walk(tree):
        is_other_name = isinstance(node, ast.Name) and node.id != "lane"
        is_text = isinstance(node, ast.Constant) and not isinstance(node.value, int | None)
        if not isinstance(node, _FORMULA_NODES) or is_other_name or is_text:
            raise ValueError(f"'{formula}' is not arithmetic on 'lane'")
    return eval(compile(tree, "formula", "eval"), {"__builtins__": {}, "lane": lane})


def launches(probe: Probe, target: Target) -> tuple[KernelOp, Launch, Launch]:
    """The kernel, a launch that makes the request, and one that does not."""
    kernel = _kernel(probe.space, probe.direction, probe.type, probe.bytes_per_lane)
    indices = [
        -1 if each is None else each // min(probe.bytes_per_lane, 4) for each in probe.addresses
    ]
    tables = np.array([indices, [-1] * LANES], np.int32)
    busy, idle = (prepare_launch(kernel, target, {"table": table}) for table in tables)
    return kernel, busy, idle


@cache
def _kernel(space: str, direction: str, type: str, width: int) -> KernelOp:
    scalar_bytes = min(width, 4)
    scalar, length = _TYPES[scalar_bytes], _BUFFER_BYTES // scalar_bytes
    access = "read_only" if direction == "load" and space != "shared" else "read_write"
    fill = f"""
      %wide = vyre.const {16 // scalar_bytes} : ui32
      %first = vyre.mul %lane, %wide : ui32
      %stride = vyre.mul %lanes, %wide : ui32
      vyre.for %i = %first to %length step %stride {{
        %filler = vyre.pack %i, %i, %i, %i : vector<4xui32>
        vyre.store %filler, %memory[%i] : vector<4xui32>
      }}
      vyre.barrier
    """
    request = {
        "load": f"%result = vyre.load %memory[%at] : {type}",
        "store": f"vyre.store %value, %memory[%at] : {type}",
        "atomic": f"%result = vyre.atomic add, %value, %memory[%at] : {type}",
    }[direction]
    if direction == "store":
        request += f"\n vyre.barrier\n %result = vyre.load %memory[%own] : {type}"
    text = f"""
    vyre.kernel @probe_{space}_{direction}_{width} workgroup [{LANES}, 1, 1] {{
      %table = vyre.binding "table" slot 0 global read_only : memref<{LANES}xsi32>
      %data = vyre.binding "data" slot 1 global read_write : memref<{4 * LANES}x{scalar}>
      %memory = vyre.binding "memory" slot 2 {space} {access} : memref<{length}x{scalar}>
      %lanes = vyre.const {LANES} : ui32
      %length = vyre.const {length} : ui32
      %span = vyre.const {width // scalar_bytes} : ui32
      %lane = vyre.local_id x
      %own = vyre.mul %lane, %span : ui32
      %at = vyre.load %table[%lane] : si32
      {"" if direction == "load" else f"%value = vyre.load %data[%own] : {type}"}
      {fill if space == "shared" and direction != "store" else ""}
      {request}
      vyre.store %result, %data[%own] : {type}
    }}
    """
    return only_kernel(formats.read(Source("probe.vyre", text), None, ReadOptions(), print))
