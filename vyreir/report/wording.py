"""The phrases that every rendering of a report shares."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby, pairwise
from zlib import crc32

from vyreir.analysis.aliasing import MAY_BE_WRITTEN
from vyreir.diagnostics import Location, all_of, plural, spelled_dims
from vyreir.dialect.collecting import grouped
from vyreir.formats import format_by_suffix
from vyreir.report.codes import RULES
from vyreir.report.model import AnySite, Finding, KernelReport
from vyreir.transforms.bank_pad.plan import UNSIZED
from vyreir.transforms.vec_pack import BYTE_ALIGNED

_NAMED_INSTANCES = 4
_LONGEST_NAME = 200
_PREPOSITIONS = {"Load": "from", "Store": "to", "Atomic": "on"}
_INSTRUCTIONS: dict[str | None, str] = {
    "ldmatrix": "ldmatrix",
    "stmatrix": "stmatrix",
    "wmma": "fragment {}",
    "async_copy": "asynchronous copy",
}
# How CUDA source makes the promise that a rewrite lacked.
_CUDA_PROMISES = {
    BYTE_ALIGNED: "__align__ on its type, or __builtin_assume_aligned up top, can promise more",
    MAY_BE_WRITTEN: "__restrict__ can promise that it does not",
    UNSIZED: "--shared-bytes can give it",
}


def counted(count: int, noun: str) -> str:
    """
    >>> counted(4096, "wavefront")
    '4,096 wavefronts'
    """
    return f"{count:,} {plural(count, noun).partition(' ')[2]}"


def access_name(site: AnySite) -> str:
    name = _INSTRUCTIONS.get(site.instruction, "{}").format(site.kind.lower())
    return f"{name} {_PREPOSITIONS[site.kind]} '{site.binding}'"


def merging_of(site: AnySite) -> str:
    """What follows the name of an access whose width the compiler changes."""
    width = site.as_compiled.bytes_per_lane
    if width < site.bytes_per_lane:
        return f" in parts of {width} bytes"
    return f" as a vector of {width} bytes" if width > site.bytes_per_lane else ""


def lane_list(lanes: Iterable[int]) -> str:
    """
    >>> lane_list([0, 1, 2, 3, 8, 10]), lane_list(range(0, 32, 4))
    ('0-3, 8, 10', '0, 4, ..., 28')
    """
    lanes = list(lanes)
    steps = {later - earlier for earlier, later in pairwise(lanes)}
    if len(lanes) > 4 and len(steps) == 1 and steps != {1}:
        return f"{lanes[0]}, {lanes[1]}, ..., {lanes[-1]}"
    by_run = groupby(enumerate(lanes), lambda pair: pair[1] - pair[0])
    runs = [[lane for _, lane in run] for _, run in by_run]
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def launch_of(kernel: KernelReport) -> str:
    grid = spelled_dims(kernel.grid) + " assumed" * kernel.grid_assumed
    counted = f"modelled{' as written' * kernel.as_written} for {kernel.target}, grid {grid}"
    return ", ".join((counted, *kernel.launch_arguments))


def claim_of(finding: Finding) -> str:
    return f"{finding.message} {finding.condition}" if finding.condition else finding.message


def kernel_of(kernel: KernelReport, finding: Finding) -> str:
    """The instances that have a finding, and the launch that its figures are of."""
    block = spelled_dims(kernel.workgroup)
    counted = f"{short_name(kernel)} ({launch_of(kernel)}, block {block})"
    if len(finding.instances) < 2:
        return counted
    return f"{counted}\nfound in {all_of(finding.instances, _NAMED_INSTANCES)}"


def details(kernel: KernelReport, finding: Finding) -> list[str]:
    """What follows the claim, as plain lines."""
    rows = [("in", kernel_of(kernel, finding)), ("cost", finding.cost), *remedies(finding)]
    return "\n".join(f"{label}: {text}" for label, text in rows).split("\n")


Caveat = tuple[Location | None, str, str | None]
"""Where, what, and how to settle it."""


def guesses(kernel: KernelReport) -> Iterator[Caveat]:
    for guess in kernel.assumptions:
        words = f"the figures of '{short_name(kernel)}' rest on a guess: {guess.message}"
        yield guess.location, words, guess.advice


def gaps(kernel: KernelReport) -> Iterator[Caveat]:
    """One for each reason that an access has no figure."""
    advised: set[str | None] = set()
    for reason, (first, *others) in grouped((op.reason, op) for op in kernel.not_counted).items():
        more = f" (and {len(others)} more)" * bool(others)
        words = f"not counted in the figures of '{short_name(kernel)}': {reason}{more}"
        yield first.location, words, None if first.advice in advised else first.advice
        advised.add(first.advice)


def caveats(kernel: KernelReport) -> list[Caveat]:
    """What its figures rest on or leave out."""
    return [*guesses(kernel), *gaps(kernel)]


def levels_of(findings: Iterable[Finding]) -> dict[str, str]:
    """How many warnings, notes and silenced findings there are, in words."""
    counts = Counter("silenced" if each.silenced else each.level for each in findings)
    words = {level: plural(counts[level], level) for level in ("warning", "note")}
    words["silenced"] = f"{counts['silenced']} silenced"
    return {level: text for level, text in words.items() if counts[level]}


def tally(kernel: KernelReport) -> str:
    """As in `2 warnings, 1 note, 1 silenced`."""
    levels = levels_of(kernel.findings)
    silenced = levels.pop("silenced", None)
    missed = f"{len(kernel.not_counted)} not counted" if kernel.not_counted else None
    verdict = ", ".join(filter(None, (*levels.values(), missed)))
    clean = "clean in a sample" if kernel.is_sampled else "clean"
    return ", ".join(filter(None, (verdict or clean, silenced)))


def short_name(kernel: KernelReport) -> str:
    """
    A descriptor's id is a hash of 64 digits, of which a few say enough. The name of a CUTLASS
    kernel fills pages, so a checksum stands for its end.
    """
    name = kernel.kernel_id
    if len(name) > _LONGEST_NAME and "<" in name:
        return f"{name[: _LONGEST_NAME - 12]}...{crc32(name.encode()):08x}>"
    return name[:12] if len(name) == 64 and set(name) <= set("0123456789abcdef") else name


def remedies(finding: Finding, patching: bool = False) -> Iterator[tuple[str, str]]:
    """What can be done, as labels and sentences. With `patching`, `--diff` is being run."""
    in_cuda = finding.location and format_by_suffix(finding.location.file) == "cuda"
    if finding.fix:
        yield "fix", finding.fix.summary
    if finding.fix and not finding.fix.by_hand:
        pipeline = finding.fix.pipeline
        command = f"vyre-opt -p '{pipeline}'" if "{" in pipeline else f"vyre-opt -p {pipeline}"
        if not in_cuda:
            yield "run", command
        elif not RULES[finding.code].by_layout:
            yield "run", f"{command} FILE | vyre-translate --to cuda"
        elif not patching:
            flag = " --as-written" * ("as_written" in pipeline)
            yield "run", f"vyre-audit{flag} with --diff for a patch, or with --fix to apply it"
    if finding.declined:
        reasons = finding.declined
        for why, how in _CUDA_PROMISES.items() if in_cuda else ():
            reasons = reasons.replace(why, f"{why}; {how}", 1)
        yield "no fix", reasons
    if finding.advice:
        yield "help", finding.advice
