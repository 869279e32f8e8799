"""Every finding code. Each has a section in docs/findings.md, and a file in examples/findings."""

from __future__ import annotations

from typing import NamedTuple

from vyreir.transforms.coalesce import REMEDIES


class Rule(NamedTuple):
    meaning: str
    remedy: str
    """What to do by hand, where no rewrite applies."""
    cures: tuple[str, ...] = ()
    """The passes that can remove it. Those of one rule are rivals, and only the best is named."""
    by_layout: bool = False
    """Its cure only moves elements: a report holds the new addresses, and CUDA can be patched."""


_COALESCING = {
    "W-COALESCE-STRIDED": (
        "Lanes are a fixed distance apart in global memory, and use part of each sector"
    ),
    "W-COALESCE-SCATTERED": (
        "Lanes touch global memory in no regular order, and use part of each sector"
    ),
    "W-COALESCE-BROADCAST-STORE": "Several lanes store to one global address",
    "W-COALESCE-MISALIGNED": (
        "A run of neighbouring elements starts inside a sector, and spills into one more"
    ),
    "W-CONSTANT-DIVERGENT": (
        "Lanes read different addresses of constant memory, which serves one at a time"
    ),
}

FOR_A_SWAP = ("W-COALESCE-STRIDED", "W-COALESCE-SCATTERED")
"""Those that swapping two axes of the workgroup may cure."""
_COSTS_SECTORS = (*FOR_A_SWAP, "W-COALESCE-MISALIGNED")
_SAVE_SECTORS = ("vec-pack", "const-promote", "shared-promote")

RULES: dict[str, Rule] = {
    "W-BANK-CONFLICT": Rule(
        "Lanes ask one bank of shared memory for different words, and take turns",
        "pad the rows, or change which lane takes which element",
        ("bank-pad",),
        by_layout=True,
    ),
    "W-TILE-MISALIGNED": Rule(
        "A fragment, a row of a matrix or an asynchronous copy lacks the alignment that it needs",
        "make each row and each offset a multiple of 16 bytes, or of 32 for a fragment's start",
    ),
    **{
        code: Rule(_COALESCING[code], remedy, _SAVE_SECTORS if code in _COSTS_SECTORS else ())
        for code, (_, remedy) in REMEDIES.items()
    },
    "N-VEC-PACK": Rule(
        "Neighbouring accesses would cost less as one vector", "access a vector at a time"
    ),
    "N-CONST-PROMOTE": Rule(
        "A table that all lanes read alike would cost less in constant memory",
        "move the table to constant memory",
    ),
    "N-SHARED-PROMOTE": Rule(
        "Data that a workgroup loads again and again would cost less in a shared tile",
        "load the data once into shared memory",
    ),
    "N-COPY-LINES": Rule(
        "Neighbouring lanes of an asynchronous copy span several lines, and take a turn for each",
        "let each 8 neighbouring lanes copy 128 contiguous, aligned bytes of global memory",
    ),
    "N-UNKNOWN-PARAMETER": Rule(
        "A parameter with no value decides the costs, and no typical value suits the kernel",
        "give the parameter a typical value with --arg",
    ),
    "N-DATA-DEPENDENT": Rule(
        "Loaded data decides an address, so its cost is not known",
        "count it on real data with 'vyre-run --counters --in NAME=FILE.npy'",
    ),
}
