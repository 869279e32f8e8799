"""One text serves many instances, launches and including files. Its findings are said once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

from vyreir.analysis.sites import SEVERITIES
from vyreir.dialect.collecting import grouped
from vyreir.dialect.kernel_names import template_name
from vyreir.report.model import Finding, KernelReport
from vyreir.report.wording import short_name


def merged(kernels: Sequence[KernelReport]) -> dict[int, KernelReport]:
    """By their positions, without the reports that say nothing new."""
    found: dict[int, KernelReport] = {}
    texts = (((template_name(k.kernel_id), k.location or n), n) for n, k in enumerate(kernels))
    for numbers in grouped(texts).values():
        launched = {kernels[n].kernel_id for n in numbers if kernels[n].launch}
        kept: dict[int, KernelReport] = {}
        for number, kernel in ((n, kernels[n]) for n in numbers):
            # A guessed launch gives way to a real one in another file.
            is_guess = kernel.launch is None and kernel.kernel_id in launched
            if not is_guess and all(replace(kernel, launch=e.launch) != e for e in kept.values()):
                kept[number] = kernel
        found |= zip(kept, _said_once(list(kept.values())), strict=True)
    return dict(sorted(found.items()))


def _said_once(kernels: list[KernelReport]) -> list[KernelReport]:
    if len(kernels) == 1:
        return kernels
    owned = zip(_labels(kernels), kernels, strict=True)
    causes = grouped((key, (label, each)) for label, k in owned for key, each in _causes(k))
    marked = {}
    for group in causes.values():
        labels = tuple(dict.fromkeys(label for label, _ in group))
        worst = max((each for _, each in group), key=_gravity)
        for _, each in group:
            marked[id(each)] = replace(each, instances=labels, repeated=each is not worst)
    return [replace(k, findings=tuple(marked[id(each)] for each in k.findings)) for k in kernels]


def _causes(kernel: KernelReport) -> Iterator[tuple[Hashable, Finding]]:
    """The accesses in a macro have one location, so they are told apart by their order."""
    seen = Counter[Hashable]()
    for each in kernel.findings:
        key = each.code, each.binding, each.location, each.silenced
        seen[key] += 1
        yield (key, seen[key]), each


def _gravity(finding: Finding) -> tuple[int, bool, float]:
    return SEVERITIES.index(finding.severity), finding.condition is None, finding.excess


def _labels(kernels: list[KernelReport]) -> Iterator[str]:
    """Each name, with what tells its launch from the instance's others."""
    for kernel in kernels:
        others = [e for e in kernels if e.kernel_id == kernel.kernel_id and e is not kernel]
        alike = [each for each in others if each.workgroup == kernel.workgroup]
        block = _shown(kernel.workgroup)
        label = short_name(kernel) + f" in blocks of {block}" * (len(alike) < len(others))
        label += f" with {', '.join(kernel.launch_arguments)}" * bool(kernel.launch_arguments)
        alike = [each for each in alike if each.launch_arguments == kernel.launch_arguments]
        label += f" on a grid of {_shown(kernel.grid)}" * any(e.grid != kernel.grid for e in alike)
        alike = [each for each in alike if each.grid == kernel.grid]
        yield label + f" from {kernel.launch}" * any(e.launch != kernel.launch for e in alike)


def _shown(sizes: Sequence[int]) -> str:
    return " x ".join(map(str, sizes)).removesuffix(" x 1").removesuffix(" x 1")
