"""What the patchers share: their request, edits that leave other bytes alone, and a check."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterable
from math import inf
from typing import NamedTuple

from vyreir.analysis.facts import KernelFacts
from vyreir.diagnostics import Location, Reporter, Source, VyreError
from vyreir.dialect.builder import dims_attr
from vyreir.execution.check import Checker
from vyreir.hardware.targets import Target
from vyreir.transforms.bank_pad.rewrite import BankPad

# Workgroups share no shared memory, so two along each axis show all that more would.
_MOST_WORKGROUPS = 2


class Request(NamedTuple):
    """A run of `bank-pad` on source text."""

    bank_pad: BankPad
    target: Target
    """As the pass's options make it."""
    report: Reporter
    remarks: bool

    @property
    def budget(self) -> int:
        own = self.bank_pad.budget
        return self.target.static_shared_bytes if own is None else own


class Obstacle(Exception):
    """Why a change cannot be shown to be safe."""

    def __init__(self, reason: str, at: Location | None = None, help: str | None = None) -> None:
        """`at` is the place that stands in the way."""
        super().__init__(reason)
        self.reason, self.at, self.help = reason, at, help


def quick_checker(
    facts: KernelFacts, enough_steps: float = inf, shrink_after: float = inf
) -> Checker | VyreError:
    """The error says why the kernel cannot be run."""
    kernel = facts.kernel.clone()
    grid = [min(each, _MOST_WORKGROUPS) for each in kernel.grid_size]
    kernel.attributes["grid"] = dims_attr(grid)
    try:
        return Checker(
            kernel,
            facts.target,
            prefer_small=True,
            enough_steps=enough_steps,
            shrink_after=shrink_after,
        )
    except VyreError as error:
        return error


class Edit(NamedTuple):
    """Offsets count the bytes of `Source.text` as UTF-8, which is what clang was given."""

    start: int
    end: int
    text: bytes


def encoded(text: str) -> bytes:
    """As an edit holds and counts it."""
    return text.encode("utf-8", "surrogateescape")


def edited(source: Source, edits: Iterable[Edit]) -> Source:
    return Source(source.name, apply_edits(source, edits))


def apply_edits(source: Source, edits: Iterable[Edit]) -> bytes:
    """The file with its own encoding, mark and line endings. Tied edits keep their order."""
    codec = source.exact_encoding
    raw = encoded(source.data.decode(codec, "surrogateescape"))
    mark = len(raw) - len(re.sub(rb"\A(?:\xef\xbb\xbf)+", b"", raw))
    # For each CRLF, the offset just after it once the text has lost its carriage returns.
    shortened = [m.start() + 1 - mark - count for count, m in enumerate(re.finditer(b"\r\n", raw))]
    ending = re.search(rb"\r\n?|\n", raw)
    pieces, done = [], 0
    for start, end, text in sorted(edits, key=lambda edit: edit[:2]):
        pieces.append(raw[done : start + mark + bisect_right(shortened, start)])
        pieces.append(text.replace(b"\n", ending[0] if ending else b"\n"))
        done = end + mark + bisect_right(shortened, end)
    patched = b"".join([*pieces, raw[done:]])
    return patched.decode("utf-8", "surrogateescape").encode(codec, "surrogateescape")
