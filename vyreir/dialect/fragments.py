"""
How a warp holds a matrix in its registers, and the requests by which it moves one.

A matrix is cut into *blocks*. A block has 8 lines, lanes `4g` to `4g + 3` hold line `g`, and each
of them holds one run of it. The lines of A and of an accumulator are rows, and those of B columns.
A run is one register, or in an accumulator two values. PTX promises this map for `mma.sync`, and
ptxas uses it for wmma too.

With g = lane / 4, q = lane % 4 and E elements in a register, a lane holds:

    of            in its first register         and the next registers go
    A             row g, from column E * q      8 rows down, 4 * E columns on, 16 rows down
    B             column g, from row E * q      4 * E rows down, 8 columns on
    accumulator   row g, columns 2q and 2q + 1  8 rows down, 8 columns on, 16 rows down

ptxas makes m8n32k16 as the transpose of m32n8k16, so there A and B trade their maps. On sm_75 it
splits a fragment's `ldmatrix` in two, which doubles only its requests. In `ldmatrix` and
`stmatrix`, lane 8j + r names row r of matrix j, and a lane holds elements 2q and 2q + 1 of row g.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from vyreir.dialect.keywords import Major, Role
from vyreir.dialect.types import BF16, F16, F32, SI8, SI32, UI8, ValueType, vector_type

WARP = 32
REGISTER_BYTES = 4
ROW_BYTES = 16
"""Of the 8 rows of a matrix of `ldmatrix`."""
FRAGMENT_ALIGNMENT = 32
PTX_TYPES = {"si8": "s8", "ui8": "u8", "si32": "s32"}
"""The elements that PTX and NVVM spell otherwise."""


class Element(NamedTuple):
    type: ValueType
    """As memory holds it."""
    accumulators: tuple[str, ...] = ()
    mma_shapes: tuple[str, ...] = ()
    wmma_shapes: tuple[str, ...] = ()


_WMMA = ("m16n16k16", "m32n8k16", "m8n32k16")
_BYTES = ("si32",), ("m8n8k16", "m16n8k16", "m16n8k32"), _WMMA
ELEMENTS = {
    "f16": Element(F16, ("f16", "f32"), ("m16n8k8", "m16n8k16"), _WMMA),
    "bf16": Element(BF16, ("f32",), ("m16n8k8", "m16n8k16"), _WMMA),
    "tf32": Element(F32, ("f32",), ("m16n8k4", "m16n8k8"), ("m16n16k8",)),
    "si8": Element(SI8, *_BYTES),
    "ui8": Element(UI8, *_BYTES),
    "f32": Element(F32, wmma_shapes=(*_WMMA, "m16n16k8")),
    "si32": Element(SI32, wmma_shapes=_WMMA),
}
FACTORS = tuple(name for name, element in ELEMENTS.items() if element.accumulators)
ACCUMULATORS = ("f16", "f32", "si32")

Place = tuple[int, int]


@dataclass(frozen=True, eq=False)
class Spread:
    """The requests that one warp makes for one run of an access."""

    requests: tuple[tuple[Place, ...], ...]
    """
    For each lane that takes part, from lane 0 on, how far it is from its own subscripts: so many
    times the access's `stride`, and then so many bytes.
    """
    bytes: int
    """What one lane of one request moves."""
    is_matrix: bool
    """Whether the instruction is `ldmatrix` or `stmatrix`, whose lanes are served 8 at a time."""


@cache
def matrix_spread(count: int) -> Spread:
    return Spread((((0, 0),) * (8 * count),), ROW_BYTES, is_matrix=True)


class Fragment(NamedTuple):
    """
    >>> a = Fragment(Role.A, "m16n8k16", "f16")
    >>> a.extents, a.registers, a.places(lane=5)[:4]
    ((16, 16), 4, [(1, 2), (1, 3), (9, 2), (9, 3)])
    """

    role: Role
    shape: str
    element: str

    @property
    def sizes(self) -> tuple[int, int, int]:
        """m, n and k."""
        m, n, k = map(int, re.findall(r"\d+", self.shape))
        return m, n, k

    @property
    def extents(self) -> Place:
        """Its rows and columns."""
        m, n, k = self.sizes
        return {Role.A: (m, k), Role.B: (k, n), Role.ACCUMULATOR: (m, n)}[self.role]

    @property
    def type(self) -> ValueType:
        return ELEMENTS[self.element].type

    @property
    def registers(self) -> int:
        return _registers(self)

    @property
    def _run(self) -> int:
        return 2 if self.role == Role.ACCUMULATOR else REGISTER_BYTES // self.type.bytes

    @property
    def _is_swapped(self) -> bool:
        """The machine has no product of this shape, so ptxas works out its transpose."""
        return self.shape == "m8n32k16"

    @property
    def _has_columns_for_lines(self) -> bool:
        return self._is_swapped if self.role == Role.ACCUMULATOR else self.role == Role.B

    def _blocks(self) -> list[Place]:
        """The first line of each, and where along the lines it starts, in register order."""
        lines, length = self.extents[:: -1 if self._has_columns_for_lines else 1]
        is_second_factor = self.role == (Role.A if self._is_swapped else Role.B)
        # One instruction takes 8 lines of its second factor, and 16 of the others.
        together = 8 if is_second_factor else min(lines, 16)
        return [
            (first + line, start)
            for first in range(0, lines, together)
            for start in range(0, length, 4 * self._run)
            for line in range(0, together, 8)
        ]

    def places(self, lane: int) -> list[Place]:
        """The row and column of each value of a lane, from the low end of its first register."""
        g, q, run = lane // 4, lane % 4, self._run
        found = [(line + g, at + q * run + e) for line, at in self._blocks() for e in range(run)]
        return [(at, line) for line, at in found] if self._has_columns_for_lines else found

    def spread(self, major: Major, in_shared: bool) -> Spread:
        """The instructions that ptxas makes of a wmma load or store."""
        return _spread(self, major, in_shared)


@cache
def _registers(fragment: Fragment) -> int:
    rows, columns = fragment.extents
    return rows * columns * fragment.type.bytes // (WARP * REGISTER_BYTES)


@cache
def _spread(fragment: Fragment, major: Major, in_shared: bool) -> Spread:
    size, run = fragment.type.bytes, fragment._run
    is_along = (major == Major.COLUMN) == fragment._has_columns_for_lines
    if not is_along and size != 2:
        # Only 16-bit values can be transposed on their way, so each of these moves by itself.
        order = 1 if major == Major.ROW else -1
        lanes = ([place[::order] for place in fragment.places(lane)] for lane in range(WARP))
        values = zip(*lanes, strict=True)
        return Spread(tuple(tuple((r, c * size) for r, c in each) for each in values), size, False)
    corners = [(a, b * size) if is_along else (b, a * size) for a, b in fragment._blocks()]
    if in_shared and fragment.role != Role.ACCUMULATOR and fragment.element in _BY_LDMATRIX:
        rows = [(row + each, byte) for row, byte in corners for each in range(8)]
        requests = (tuple(rows[first : first + WARP]) for first in range(0, len(rows), WARP))
        return Spread(tuple(requests), ROW_BYTES, is_matrix=True)
    piece = run * size
    requests = (
        tuple((row + lane // 4, byte + lane % 4 * piece) for lane in range(WARP))
        for row, byte in corners
    )
    return Spread(tuple(requests), piece, is_matrix=False)


_BY_LDMATRIX = ("f16", "si8", "ui8")


def register_of(scalar: ValueType) -> ValueType:
    """As many of the scalars as one register holds."""
    return vector_type(scalar, REGISTER_BYTES // scalar.bytes)
