"""The families of layouts that are worth counting, for one buffer's traffic."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np

from vyreir.hardware.requests import IDLE, WORD_BYTES
from vyreir.layout.layouts import Layout, Padding, Rotation, Xor
from vyreir.layout.traffic import Traffic

_MOST_STRIDES = 4
_MOST_PARTS = 8
_MOST_EXTENTS = 64
_EVERY_PITCH_UP_TO = 160


def likely_pitches(traffic: Traffic, length: int, span: int, written: Iterable[int]) -> list[int]:
    """Those `written` in the kernel, those that conflicting lanes suggest, and powers of two."""
    strides: Counter[int] = Counter()
    for groups, waste in traffic.conflicts():
        gaps = np.diff(groups, axis=1)
        real = (groups[:, :-1] != IDLE) & (gaps > 1)
        values, which = np.unique(gaps[real], return_inverse=True)
        totals = np.bincount(which, np.broadcast_to(waste[:, None], gaps.shape)[real])
        strides.update(dict(zip(values.tolist(), totals.tolist(), strict=True)))
    pitches = list(written)
    for stride, _ in strides.most_common(_MOST_STRIDES):
        # A diagonal walk strides by one more or less than the pitch.
        pitches += [stride, stride + 1, stride - 1, 2 * stride, 4 * stride, stride // 2]
    row = traffic.round_elements
    pitches += [row << power >> 2 for power in range(length.bit_length())]
    return [p for p in dict.fromkeys(pitches) if 1 < p < length and p % span == 0]


def _amounts(traffic: Traffic, span: int) -> list[int]:
    """To shift a row by: whole words up to a row of banks, and a few odd parts of a word."""
    word = max(WORD_BYTES // traffic.element_bytes, span)
    amounts = {*range(span, 2 * word, span), *range(word, traffic.round_elements + 1, word)}
    return sorted(amounts)[:64]


def paddings(traffic: Traffic, pitches: Iterable[int], span: int) -> Iterator[Layout]:
    amounts = _amounts(traffic, span)
    return (Padding(pitch, extra) for pitch in pitches for extra in amounts)


def unlikely_paddings(
    traffic: Traffic, length: int, span: int, tried: list[int]
) -> Iterator[Layout]:
    pitches = [
        p for p in range(span, min(length, _EVERY_PITCH_UP_TO * span), span) if p not in tried
    ]
    amounts = _amounts(traffic, span)[:8]
    return (Padding(pitch, extra) for pitch in pitches for extra in amounts)


def swizzles(traffic: Traffic, length: int, span: int) -> Iterator[Layout]:
    """Every `Swizzle<B,M,S>` that changes bank bits only, and those whose two fields overlap."""
    index_bits, bank_top = (length - 1).bit_length(), traffic.round_elements.bit_length() - 1
    for base in range(span.bit_length() - 1, bank_top):
        for bits in range(1, bank_top - base + 1):
            shifts = range(1, index_bits - base - bits + 1)
            yield from (
                Xor.swizzle(bits, base, shift) for shift in sorted(shifts, key=lambda s: s < bits)
            )


def rotations(traffic: Traffic, pitches: Iterable[int], span: int) -> Iterator[Layout]:
    steps = [step for step in _amounts(traffic, span) if step.bit_count() == 1 or step < 4 * span]
    for pitch in pitches:
        for rows in (1, 2, 4, 8, 16):
            yield from (Rotation(pitch, step, rows) for step in steps if step < pitch)


def part_starts(traffic: Traffic, length: int, span: int) -> list[int]:
    """Where the stretches begin that separate accesses keep to."""
    touched = (access.indices[access.indices != IDLE] for access in traffic.accesses)
    extents = sorted(
        {
            (int(t.min()) // span * span, int(t.max()))
            for t in touched
            if t.size and t.max() < length
        }
    )
    if len(extents) > _MOST_EXTENTS:
        return [0]

    def sweeps(low: int, high: int) -> bool:
        """Over two large stretches, as when the buffer is cleared. That must not join them."""
        inner = [
            (a, b) for a, b in extents if low <= a and b <= high and b - a >= traffic.round_elements
        ]
        return bool(inner) and min(b for _, b in inner) < max(a for a, _ in inner)

    starts, reach = [0], 0
    for low, high in extents:
        if not sweeps(low, high):
            starts += [low] if low > reach else []
            reach = max(reach, high)
    return starts if len(starts) <= _MOST_PARTS else [0]
