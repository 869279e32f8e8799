"""
Proposes XOR layouts by linear algebra over GF(2).

Take an index as a vector of bits. A linear layout gives it a bank by a linear map, so two indices
share a bank exactly when their XOR lies in that map's kernel, S. In a column read of a 32x32 tile
the lanes differ by the multiples of 32, and in a row read by the numbers below 32. The kernel
spanned by 33, 66, 132, 264 and 528 avoids both, and that is `Swizzle<5,0,5>`.

So collect the XOR of every two lanes that are served together, and grow S around them. Triton's
linear layouts do this for two accesses whose differences are subspaces (lib/Tools/
GenericSwizzling.cpp). Weighing each difference by itself admits any number of accesses, sums that
carry and ragged masks. The weight counts colliding pairs, not wavefronts, so these are proposals,
for lane counting to judge.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from vyreir.hardware.requests import IDLE, WORD_BYTES
from vyreir.layout.layouts import Xor
from vyreir.layout.traffic import Floats, Traffic

_BEAM = 48
_MOST_GROUPS = 1024
_MOST_BITS = 17


def proposals(traffic: Traffic, length: int, span: int) -> Iterator[Xor]:
    """Layouts that keep aligned runs of `span` elements, and whole words, together."""
    kept = max(span, WORD_BYTES // traffic.element_bytes).bit_length() - 1
    banks = max(groups.banks for groups in traffic.groups)
    bank_bits = (banks * WORD_BYTES // (traffic.element_bytes << kept)).bit_length() - 1
    bits = (length - 1).bit_length() - kept
    if banks.bit_count() != 1 or not 0 < bank_bits < bits <= _MOST_BITS:
        return
    weights = _differences(traffic, kept, bits, bank_bits)
    for images in (
        *_folding_high_bits(weights, bits, bank_bits),
        _any_kernel(weights, bits, bank_bits),
    ):
        yield Xor.from_columns(
            [*(1 << bit for bit in range(kept)), *(image << kept for image in images)]
        )


def _differences(traffic: Traffic, kept: int, bits: int, bank_bits: int) -> Floats:
    """For each XOR of two runs' numbers, how much it hurts if those runs share their banks."""
    weights = np.zeros(1 << bits)
    for groups in traffic.groups:
        stride = -(-len(groups.indices) // _MOST_GROUPS)
        indices, often = groups.indices[::stride], groups.weights[::stride] * stride
        first, second = np.triu_indices(indices.shape[1], 1)
        differences = indices[:, first] ^ indices[:, second]
        # Lanes at different words of their runs are in different banks under any of these layouts.
        within_run = (differences & (1 << kept) - 1) * traffic.element_bytes // WORD_BYTES
        counts = (indices[:, first] != IDLE) & (within_run == 0) & (differences >> kept + bits == 0)
        found = np.bincount(
            (differences >> kept)[counts],
            np.broadcast_to(often[:, None], counts.shape)[counts],
            1 << bits,
        )
        found[0] = 0
        # An access that sees fewer banks also collides across the bank bits that it ignores.
        seen = max(groups.banks * WORD_BYTES // (traffic.element_bytes << kept), 1)
        for ignored in range(0, 1 << bank_bits, seen):
            weights += found[np.arange(1 << bits) ^ ignored]
    weights[0] = 0
    return weights


def _folding_high_bits(weights: Floats, bits: int, bank_bits: int) -> Iterator[list[int]]:
    """
    The cheap layouts, which only XOR high bits into the bank bits. Choosing what bit k adds settles
    every difference whose top bit is k, so a beam search takes the bits from low to high.
    """
    banks = 1 << bank_bits
    # For each in the beam: its harm; the bank of every index that has only the bits placed so far;
    # and its diagonals, of three ops each, with bit k set if a bit is XORed in k places lower.
    harm, placed, diagonals = np.zeros(1), np.arange(banks)[None], np.zeros(1, np.int64)
    for bit in range(bank_bits, bits):
        shifts = sum((np.arange(banks) >> low & 1) << bit - low for low in range(bank_bits))
        settled = weights[1 << bit : 2 << bit]
        harms = np.array([np.bincount(each, settled, banks) for each in placed]) + harm[:, None]
        adds = np.argsort(harms, axis=1, kind="stable")[:, :_BEAM].ravel()
        parent = np.arange(len(placed)).repeat(min(banks, _BEAM))
        harm, diagonals = harms[parent, adds], diagonals[parent] | np.take(shifts, adds)
        kept = np.lexsort((parent, adds, np.bitwise_count(diagonals), harm))[:_BEAM]
        harm, diagonals, placed = harm[kept], diagonals[kept], placed[parent[kept]]
        placed = np.hstack([placed, placed ^ adds[kept, None]])
    for each in placed:
        yield [1 << bit | int(each[1 << bit]) for bit in range(bits)]


def _any_kernel(weights: Floats, bits: int, bank_bits: int) -> list[int]:
    """
    Grows S by the least harmful vector each time. For two accesses with subspaces of differences
    this cannot fail, because two proper subspaces never cover the whole space.
    """
    everything = np.arange(1 << bits)
    simplest_first = np.lexsort((-everything, np.bitwise_count(everything)))
    harm = weights.copy()
    harm[0] = np.inf
    basis: dict[int, int] = {}
    for _ in range(bits - bank_bits):
        vector = int(simplest_first[harm[simplest_first].argmin()])
        harm = harm + harm[everything ^ vector]
        # Keep the basis reduced: each vector alone has its pivot bit.
        for pivot, other in basis.items():
            vector ^= other * (vector >> pivot & 1)
        top = vector.bit_length() - 1
        basis = {pivot: other ^ vector * (other >> top & 1) for pivot, other in basis.items()}
        basis[top] = vector
    # The pivots pick the row and the other bits the bank; swap those that are on the wrong side.
    low = [bit for bit in range(bank_bits) if bit in basis]
    high = [bit for bit in range(bank_bits, bits) if bit not in basis]
    moved = dict(zip([*low, *high], [*high, *low], strict=True))
    return [
        sum(
            1 << moved.get(each, each)
            for each in range(bits)
            if basis.get(bit, 1 << bit) >> each & 1
        )
        for bit in range(bits)
    ]
