"""
Stratified sampling in two phases. Knows no IR.

`candidates` spreads many points over a grid or a loop. Once each has been looked at, `choose`
sorts them into classes that behave alike, and takes a few of each. Weights are whole numbers that
sum to the size of the whole, so a cost that is the same throughout a class is counted exactly.
"""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise, product
from math import prod
from typing import NamedTuple

import numpy as np

from vyreir.dialect.arithmetic import Array

# Multiples of the golden ratio avoid every period.
_GOLDEN = (5**0.5 - 1) / 2
_FIRST_STRETCH = 256
_LATTICE = 512
# A regular launch needs one member of each class, and these in case the keys miss something.
_SPARE = 8
MIXER = np.uint64(0x9E3779B97F4A7C15)
"""For hashing."""


class Sample(NamedTuple):
    numbers: Array
    """Ascending."""
    weights: Array
    """How many points each stands for."""


class Candidates(NamedTuple):
    numbers: Array
    weights: Array
    places: Array
    """Which corner, edge or face each is on, or the inside. 0 is the first point alone."""
    period: int


def candidates(extents: Sequence[int], wanted: int, last: int = 1, period: int = 1) -> Candidates:
    """
    About `wanted` points of a grid, numbered with the first axis fastest. Along each axis, the
    first point and each of the `last` ones is a place of its own. In a place, the points that
    are a multiple of `period` apart stand only for each other.

    >>> found = candidates([10**6], 1000)
    >>> found.numbers[[0, -1]].tolist(), found.weights[[0, -1]].tolist(), int(found.weights.sum())
    ([0, 999999], [1.0, 1.0], 1000000)
    """
    total = prod(extents)
    exact = np.int64 if total < 1 << 56 else object
    cuts = [sorted({0, 1, *range(max(each - last, 0), each + 1)}) for each in extents]
    boxes = list(product(*map(pairwise, cuts)))
    parts = []
    for place, box in enumerate(boxes):
        size = prod(end - start for start, end in box)
        share = max(wanted * size // total, wanted // len(boxes), 1)
        for rest, weights in _interleaved(size, share, period if share < size else 1, exact):
            numbers, stride = np.zeros_like(rest), 1
            for (start, end), extent in zip(box, extents, strict=True):
                numbers += (start + rest % (end - start)) * stride
                rest, stride = rest // (end - start), stride * extent
            parts.append((numbers, weights.astype(np.float64), np.full(len(numbers), place)))
    numbers, weights, places = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(numbers)
    return Candidates(numbers[order], weights[order], places[order], period)


def _interleaved(size: int, wanted: int, period: int, exact: type) -> Iterator[tuple[Array, Array]]:
    for first in range(min(period, size)):
        for points, weights in _stretches(
            (size - first - 1) // period + 1, wanted // period, exact
        ):
            yield first + points * period, weights


def _stretches(size: int, wanted: int, exact: type) -> Iterator[tuple[Array, Array]]:
    """Denser at the start, where all the work is if the launch is larger than its problem."""
    ends = [0, *(_FIRST_STRETCH << n for n in range(0, size.bit_length(), 2)), size]
    ends = [0, size] if size <= wanted else sorted({min(each, size) for each in ends})
    for start, end in pairwise(ends):
        share = max(wanted * (end - start) // size, wanted // (2 * len(ends)), 1)
        apart = (end - start) // share
        if apart <= 1:
            cuts: Array = np.arange(end - start, dtype=exact)
        else:
            steps = np.arange(int((end - start) / (apart + _GOLDEN)) + 1)
            cuts = steps.astype(exact) * apart + (steps * _GOLDEN).astype(np.int64)
            cuts = cuts[cuts < end - start]
        widths = np.diff(cuts, append=np.array([end - start], exact))
        # The lattice slips now and then, or a diagonal of the grid could run along it.
        slips = (np.arange(len(cuts)) // _LATTICE * _GOLDEN + 0.5) % 1 * 64
        shifts = slips.astype(np.int64).astype(exact) * apart // 64
        yield start + cuts + np.minimum(shifts, widths - 1), widths


def blindly(total: int, wanted: int, period: int, turn: int) -> Sample:
    """
    Of a loop that is run too often to look at each time. Each `turn` takes other trips, so their
    errors cancel. The first and last stand alone, and each number modulo `period` has its weight.

    >>> numbers, weights = blindly(102, 6, 2, turn=0)
    >>> numbers.tolist(), weights.tolist()
    ([0, 25, 26, 75, 76, 101], [1.0, 25.0, 25.0, 25.0, 25.0, 1.0])
    """
    period = period if wanted >= period + 2 else 1
    edges = [0, total - 1][: wanted - 1]
    inside = range(min(len(edges), 1), total - len(edges) // 2)
    parts = (wanted - len(edges)) // period
    picked = [(each, 1) for each in edges]
    phase = int((turn * _GOLDEN + 0.5) % 1 * 1024)
    for first in inside[:period]:
        size = (inside.stop - first - 1) // period + 1
        for start, end in pairwise(sorted({size * part // parts for part in range(parts + 1)})):
            picked.append((first + (start + (end - start) * phase // 1024) * period, end - start))
    numbers, weights = zip(*sorted(picked), strict=True)
    return Sample(np.array(numbers, np.uint64), np.array(weights, np.float64))


def choose(
    among: Candidates, keys: Sequence[Array], work: Array, wanted: int, is_all_seen: bool = True
) -> Sample:
    """
    At most `wanted` of them. Candidates that differ in a key are kept apart for as long as there is
    room, so the keys that matter most come first. `work` is a guess at what each costs. Their
    places come before any key, and so do their numbers modulo their period.
    """
    if wanted >= len(among.numbers):
        return Sample(among.numbers, among.weights)
    places, weights = among.places, among.weights
    classes = np.zeros(len(places), np.int64)
    for key in (places == 0, places == places[-1], among.numbers % among.period, places):
        classes = _refined(classes, key, weights, wanted)
    # Some room is kept for costs that grow steadily, which no key sorts into few classes.
    grows = np.count_nonzero(np.diff(np.sort(work))) >= wanted
    room = wanted - (wanted - int(classes.max()) - 1) // (2 if grows else 4)
    for key in keys:
        classes = _refined(classes, key, weights, room)
    if is_all_seen and _is_regular(classes, keys, work, weights):
        wanted = min(wanted, int(classes.max()) + 1 + _SPARE)
    order = np.lexsort((work, classes))
    groups = np.split(order, np.flatnonzero(np.diff(classes[order])) + 1)
    parts = [
        part
        for members, count in zip(groups, _shares(groups, weights, work, wanted), strict=True)
        for part in _equal_parts(members, count, weights)
    ]
    chosen, totals = zip(*sorted(_picks(parts, weights, work)), strict=True)
    return Sample(among.numbers[list(chosen)], np.array(totals))


def are_alike(classes: Array, keys: Iterable[Array]) -> bool:
    """Whether the members of each class agree in every key."""
    example = np.zeros(int(classes.max()) + 1, np.intp)
    example[classes] = np.arange(len(classes))
    return all((key == key[example][classes]).all() for key in keys)


def _is_regular(classes: Array, keys: Sequence[Array], work: Array, weights: Array) -> bool:
    """Whether the classes hold all that was seen, and nearly all work is in equal candidates."""
    shares = work * weights
    usual = work[classes == np.bincount(classes, shares).argmax()][0]
    return shares[work == usual].sum() >= 0.9 * shares.sum() and are_alike(classes, [*keys, work])


def _refined(classes: Array, key: Array, weights: Array, room: int) -> Array:
    """Split each class by the key, the heaviest first, where that leaves no more than `room`."""
    if (key == key[0]).all():
        return classes
    mixed = key.astype(np.uint64) * MIXER + classes.astype(np.uint64)
    _, firsts, finer = np.unique(mixed, return_index=True, return_inverse=True)
    parts = np.bincount(classes[firsts])
    left, is_split = room - len(parts), np.zeros(len(parts), np.bool_)
    for each in np.argsort(-np.bincount(classes, weights), kind="stable"):
        if parts[each] - 1 <= left:
            is_split[each], left = True, left - (parts[each] - 1)
    labels = np.where(is_split[classes], finer + room, classes)
    return np.asarray(np.cumsum(np.bincount(labels) > 0)[labels] - 1)


def _shares(groups: list[Array], weights: Array, work: Array, wanted: int) -> list[int]:
    """How many to take of each class: more of a heavy one, and of one whose work varies."""
    overall = float(np.average(work, weights=weights)) or 1.0
    spread = [np.ptp(work[each]) + work[each].mean() / 4 + overall / 50 for each in groups]
    needs = [float(weights[each].sum() * by) for each, by in zip(groups, spread, strict=True)]
    counts = [1] * len(groups)
    waiting = sorted((-need, at) for at, need in enumerate(needs) if len(groups[at]) > 1)
    for _ in range(wanted - len(groups)):
        _, at = heapq.heappop(waiting)
        counts[at] += 1
        if counts[at] < len(groups[at]):
            heapq.heappush(waiting, (-needs[at] / counts[at], at))
    return counts


def _equal_parts(members: Array, count: int, weights: Array) -> list[Array]:
    below = np.cumsum(weights[members]) - weights[members] / 2
    cuts = np.searchsorted(below, np.arange(1, count) * (weights[members].sum() / count))
    return np.split(members, sorted({*cuts.tolist()} - {0, len(members)}))


def _picks(parts: list[Array], weights: Array, work: Array) -> Iterator[tuple[int, float]]:
    """Of each part, a member with about its mean work. Each makes up for the errors before it."""
    owed = 0.0
    for number, part in enumerate(sorted(parts, key=len)):
        own, weight = work[part], float(weights[part].sum())
        if own[0] != own[-1]:
            owed += float((own * weights[part]).sum())
            nearest = own[np.abs(own - owed / weight).argmin()]
            owed, part = owed - nearest * weight, part[own == nearest]
        # Near the middle for a steady growth, but not just there, for a period that no key shows.
        shift = (number * _GOLDEN + 0.5) % 1 - 0.5
        yield int(part[int(len(part) / 2 + shift * min(len(part) - 1, 16))]), weight
