"""
Finds in the trace the tensor accesses that are misaligned. nvcc accepts them in silence.

A row of `ldmatrix` or `stmatrix` needs 16 bytes, and both ends of a copy need its size. A fragment
needs 16 for its stride and 32 for its start, or only the size of its rows if those have 8 or 16.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from vyreir.dialect import ops
from vyreir.dialect.collecting import grouped
from vyreir.dialect.fragments import ROW_BYTES, WARP
from vyreir.dialect.keywords import Space
from vyreir.execution.costs import byte_addresses
from vyreir.execution.sites import Site
from vyreir.hardware.requests import IDLE, Ints


class Misalignment(NamedTuple):
    what: str
    faults: bool
    """Some lane's own address is misaligned. If not, only a documented rule is broken."""
    advice: str | None = None


def misalignment(site: Site) -> Misalignment | None:
    if site.addresses == "unknown":
        return None
    access, is_known = site.access, site.addresses == "known"
    size, addresses = access.value_type.bytes, byte_addresses(access, site.requests.indices)
    off = _first_off(addresses[addresses != IDLE], size) if is_known else None
    if isinstance(op := access.op, ops.FragmentOp):
        element = op.fragment.type.bytes
        for starts, pitches in _fragments(site):
            if pitch := _first_off(pitches, ROW_BYTES):
                ldm, step = pitch // element, ROW_BYTES // element
                what = f"its ldm of {ldm} is {pitch} bytes, which is no multiple of {ROW_BYTES}"
                advice = f"make ldm a multiple of {step}, such as {ldm + -ldm % step}"
                return Misalignment(what, bool(pitch % size), f"{advice}, and the rows as long")
            if is_known and (start := _first_off(starts, op.alignment)):
                what = f"it starts at byte {start}, which is no multiple of {op.alignment}"
                return Misalignment(what, off is not None)
    if off is None:
        return None
    return Misalignment(f"a lane's address is {off % size} past a multiple of {size} bytes", True)


def assumed_start(access: ops.Access, kernel: ops.KernelOp) -> int | None:
    """
    Where its shared array starts, if that would misalign it. nvcc lays the arrays out in order,
    each as aligned as it is declared, and assembly and wmma do not raise that.
    """
    start = 0
    for binding in kernel.bindings:
        element, length = binding.buffer
        if binding.memory_space == Space.SHARED and length:
            declared = binding.source_align
            start += -start % (declared.value.data if declared else ROW_BYTES)
            if binding is access.binding:
                return start if start % access.value_type.bytes else None
            start += length * element.bytes
    return None


def _first_off(numbers: Ints, multiple: int) -> int | None:
    wrong = numbers[numbers % multiple != 0]
    return int(wrong[0]) if len(wrong) else None


def _fragments(site: Site) -> Iterator[tuple[Ints, Ints]]:
    """The start and the pitch of each, in bytes, from the lanes that start its first rows."""
    assert site.access.spread is not None
    requests = site.access.spread.requests
    request = next(n for n, places in enumerate(requests) if (1, 0) in places)
    for visits in grouped((visit.trips, visit) for visit in site.visits).values():
        if len(visits) == len(requests):
            first, second = (
                byte_addresses(site.access, visits[n].indices[:, lane::WARP])
                for n, lane in ((0, 0), (request, requests[request].index((1, 0))))
            )
            if first.shape == second.shape:
                is_made = (first != IDLE) & (second != IDLE)
                yield first[is_made], (second - first)[is_made]
