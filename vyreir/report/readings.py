"""With `--nvcc` a kernel may be read twice, from its source and from its PTX. One is reported."""

from __future__ import annotations

from collections.abc import Sequence

from vyreir.dialect.collecting import grouped
from vyreir.report.model import KernelReport


def in_the_better_reading(kernels: Sequence[KernelReport]) -> list[bool]:
    """For each. A tie goes to the source, which has the shapes of arrays."""
    from_ptx = {}
    for place, group in grouped((each.location, each) for each in kernels).items():
        ptx, source = ([e for e in group if e.from_ptx == wanted] for wanted in (True, False))
        for name, own in grouped((each.kernel_id, each) for each in source).items():
            twins = [each for each in ptx if each.kernel_id == name]
            from_ptx[place, name] = bool(twins) and _counts_more(twins, own)
    return [from_ptx.get((e.location, e.kernel_id), True) == e.from_ptx for e in kernels]


def _counts_more(ptx: Sequence[KernelReport], source: Sequence[KernelReport]) -> bool:
    (counted, missed), (counted_before, missed_before) = _lines(ptx), _lines(source)
    return missed < missed_before or counted - missed > counted_before - missed_before


def _lines(kernels: Sequence[KernelReport]) -> tuple[int, int]:
    """How many have an access with a figure, and how many have one without."""
    sites = (site for each in kernels for site in each.sites.values())
    counted = {e.location[:2] for e in sites if e.location and e.requests and not e.is_unknown}
    missed = {e.location[:2] for each in kernels for e in each.not_counted if e.location}
    return len(counted), len(missed)
