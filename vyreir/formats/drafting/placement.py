"""
Whether a kernel's meaning depends on where its buffers lie, which nobody knows before it runs.

An address may be moved, kept, compared with another in its buffer, and changed in the bits below
the buffer's alignment. Any other use makes the kernel rest on a guess.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache

from vyreir.analysis.ranges import Ranges
from vyreir.dialect.collecting import grouped, reachable
from vyreir.dialect.keywords import Space
from vyreir.formats.drafting.addresses import (
    address_bits,
    is_distance,
    roots,
    sources,
)
from vyreir.formats.drafting.draft import Value
from vyreir.formats.drafting.emit import Emitter, live_values
from vyreir.formats.drafting.made import is_opaque
from vyreir.formats.drafting.pointers import Buffer

_KEEP_IT = ("copy", "offset", "select", "pack", "extract", "intrinsic", "if", "loop")


def note_guesses(emitter: Emitter) -> None:
    """An opaque op is never run, so what is worked out only for one does not count."""
    live = live_values(emitter.root, ignored=is_opaque)
    users = grouped((source, value) for value in live for source in _sources(value))
    starts = grouped((value.detail.target, value) for value in live if value.op == "address")
    ranges = cache(lambda: Ranges(emitter.kernel))

    def highest(value: Value) -> float:
        found = ranges().of(emitter.values[value])
        return found.high if found.low >= 0 else float("inf")

    for buffer, addresses in starts.items():
        held = reachable(addresses, lambda value: users.get(value, ()))
        if op := next(_revealing(buffer, live, held, highest), None):
            why = f"it uses the address of '{buffer.name}' as a number, which is taken to be 0"
            is_bits = op.op in ("and", "or", "xor") and buffer.space == Space.SHARED
            advice = "__align__ makes the low bits of an array's address known" if is_bits else None
            emitter.guess(why, advice, op.at)


def _is_low_part(op: Value) -> bool:
    """Whether it keeps only bits of an address that its alignment makes known."""
    found = op.op in ("and", "rem") and op.args[1].number is not None
    if not found or not (buffers := roots(op.args[:1])):
        return False
    size = int(op.args[1].number or 0) + (op.op == "and")
    return size.bit_count() == 1 and all(0 < size <= _alignment(each) for each in buffers)


def _sources(value: Value) -> list[Value]:
    return [] if _is_low_part(value) else list(sources(value))


def _alignment(buffer: Buffer) -> int:
    return buffer.alignment if buffer.space == Space.GLOBAL else buffer.address_alignment


def _revealing(
    buffer: Buffer,
    live: dict[Value, None],
    held: dict[Value, None],
    highest: Callable[[Value], float],
) -> Iterator[Value]:
    alignment = _alignment(buffer)
    for op in live:
        at = [position for position, arg in enumerate(op.args) if arg in held]
        if not at or op.op in _KEEP_IT or is_opaque(op) or is_distance(op) or _is_low_part(op):
            continue
        other = op.args[1 - at[0]] if len(at) == 1 and len(op.args) == 2 else None
        match op.op:
            case "add":
                is_safe = len(at) == 1
            case "sub" | "shuffle":
                is_safe = at == [0]
            case "cmp":
                is_safe = len(at) == 2
            case "for":
                is_safe = (0 in at) == (1 in at) and 2 not in at
            case "cast" | "bitcast":
                is_safe = op.type.is_integer and op.type.bits >= address_bits(buffer)
            case "store":
                is_safe = op.detail[0].space == Space.PRIVATE and at == [len(op.args) - 1]
            case "or" | "xor":
                is_safe = other is not None and highest(other) < alignment
            case "and":
                mask = None if other is None else other.number
                is_safe = mask is not None and ~int(mask) % (1 << op.type.bits) < alignment
            case _:
                is_safe = False
        if not is_safe:
            yield op
