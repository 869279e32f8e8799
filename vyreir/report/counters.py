"""The table of `vyre-run --counters`."""

from __future__ import annotations

from collections.abc import Mapping

from vyreir.diagnostics import printable
from vyreir.dialect.navigation import location_of
from vyreir.dialect.ops import AccessOp
from vyreir.execution.costs import Counts
from vyreir.hardware.targets import Target


def counters_table(counters: Mapping[AccessOp, Counts], target: Target) -> str:
    """A row for each kind of access on each source line, and the totals by memory space."""
    lines: dict[tuple[str, str], Counts] = {}
    totals: dict[tuple[str, str], Counts] = {}
    for op, counts in counters.items():
        where, space = location_of(op), op.binding.space.data
        line = f"{where.file}:{where.line}" if where else "unknown"
        for table, key in (
            (lines, (line, f"{space} {op.direction} {op.binding.label.data}")),
            (totals, ("total", space)),
        ):
            table[key] = table.get(key, Counts()) + counts
    rows = [("line", "access", "requests", "wavefronts", "sectors")]
    for (line, access), counts in (*lines.items(), *sorted(totals.items())):
        costs = (
            ("-", str(counts.sectors))
            if access.startswith("global")
            else (str(counts.wavefronts), "-")
        )
        rows.append((printable(line), printable(access), str(counts.requests), *costs))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    aligned = [
        "  ".join(
            f"{cell:{side}{width}}" for cell, side, width in zip(row, "<<>>>", widths, strict=True)
        )
        for row in rows
    ]
    return "\n".join([f"counted on this run's data, by the model of {target.name}", *aligned, ""])
