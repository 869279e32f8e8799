"""The report for a terminal: what costs most, where, which lanes, and the fix."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from vyreir.diagnostics import Location, Source, all_of, excerpt, plural, printable
from vyreir.diagnostics.render import headline, paint
from vyreir.dialect.keywords import Space
from vyreir.hardware.requests import LINE_BYTES, WORD_BYTES
from vyreir.hardware.targets import Target, get_target
from vyreir.hardware.turns import Addresses, bank_groups
from vyreir.report.model import AnySite, KernelReport, Report
from vyreir.report.overview import Ranked, by_definition, ranked, summary
from vyreir.report.totals import Totals
from vyreir.report.wording import (
    Caveat,
    caveats,
    claim_of,
    gaps,
    kernel_of,
    lane_list,
    launch_of,
    remedies,
    short_name,
    tally,
)
from vyreir.transforms.bank_pad.analysis import BankSite

_PICTURE_COLUMNS = 96
_LISTED_LINES = 8


class Style(NamedTuple):
    colour: bool = False
    patching: bool = False
    verbose: bool = False
    """With a line for every kernel, and all that was assumed."""
    many: bool = False
    """Of a project: a note takes one line, and what was not counted is only summed up."""
    has_hidden_notes: bool = False
    """A reader assumed something that the report does not hold."""


_PLAIN = Style()


def render_text(report: Report, sources: Mapping[str, Source] = {}, style: Style = _PLAIN) -> str:
    """Source lines come from `sources` only: a location never opens a file."""
    is_alone = len(report.kernels) == 1 and not (style.many or report.errors)
    is_brief = style.many and not style.verbose
    page, found = _Page(sources, style, is_alone), ranked(report)
    short = [each for each in found if is_brief and each.finding.level == "note"]
    blocks = [list(page.finding(each)) for each in found[: len(found) - len(short)]]
    blocks.append([_headline(each, style.colour) for each in short])
    closing: list[str] = []
    noted: set[Location | None] = set()
    for kernel in (each for instances in by_definition(report) for each in instances):
        if style.verbose:
            closing += page.caveats(caveats(kernel))
        elif not is_brief:  # one instance speaks for the rest
            new = [each for each in gaps(kernel) if each[0] not in noted]
            closing += page.caveats(new)
            noted.update(at for at, *_ in new if at)
        if style.verbose or is_alone:
            closing.append(_verdict(kernel))
    if not is_alone:
        closing.append(summary(report))
    assumed = style.has_hidden_notes or any(each.assumptions for each in report.kernels)
    missed = is_brief and any(each.not_counted for each in report.kernels)
    hidden = ["what was assumed"] * assumed + ["what was not counted"] * missed
    if hidden and not style.verbose:
        closing.insert(-1, f"--verbose shows {all_of(hidden)}")
    return "\n".join("".join(f"{line}\n" for line in each) for each in (*blocks, closing) if each)


def render_concise(report: Report, colour: bool = False) -> str:
    """A line for each finding, as editors read them."""
    lines = [*(_headline(each, colour) for each in ranked(report)), summary(report)]
    return "".join(f"{line}\n" for line in lines)


def _headline(found: Ranked, colour: bool) -> str:
    kernel, finding, _ = found
    grade = "" if finding.level == "note" else f" ({finding.severity})"
    claim = f"{claim_of(finding)}{grade} [{finding.code}]"
    return headline(finding.location or kernel.location, finding.level, claim, colour)


def _verdict(kernel: KernelReport) -> str:
    where = f"{kernel.location.file}: " if kernel.location else ""
    totals = Totals(kernel.sites.values()).amounts() or "no accesses"
    verdict = f"{short_name(kernel)}: {tally(kernel)}; {totals} ({launch_of(kernel)})"
    return printable(where + verdict)


class _Page:
    def __init__(self, sources: Mapping[str, Source], style: Style, is_alone: bool) -> None:
        self._sources, self._style, self._is_alone = sources, style, is_alone

    def _labelled(self, label: str, text: str) -> Iterator[str]:
        """Advice to paste may take several lines."""
        first, *rest = map(printable, text.split("\n"))
        yield f"{paint(f'{label}:'.rjust(7), label, self._style.colour)} {first}"
        yield from (f"{'':8}{line}" for line in rest)

    def caveats(self, said: Iterable[Caveat]) -> Iterator[str]:
        for location, words, advice in said:
            yield headline(location, "note", words, self._style.colour)
            if advice:
                yield from self._labelled("help", advice)

    def finding(self, found: Ranked) -> Iterator[str]:
        kernel, finding, share = found
        sites = [kernel.sites[index] for index in finding.op_indices]
        yield _headline(found, self._style.colour)
        if finding.location and (shown := excerpt(finding.location, self._sources)):
            yield from shown
        if len(sites) > 1:
            yield from self._labelled("also", _others(sites))
        if not self._is_alone:
            yield from self._labelled("in", kernel_of(kernel, finding))
        yield from self._labelled("cost", finding.cost)
        if finding.level == "warning":
            if not self._is_alone and share >= 0.005:
                yield from self._labelled("waste", f"{share:.0%} of the kernel's memory cost")
            yield from _picture(sites[0].as_compiled, get_target(kernel.target))
        for label, text in remedies(finding, self._style.patching):
            yield from self._labelled(label, text)


def _others(sites: list[AnySite]) -> str:
    first, *others = sites
    file = first.location.file if first.location else None
    places = sorted({site.location[:2] for site in others if site.location})
    listed = [str(line) if name == file else f"{name}:{line}" for name, line in places]
    more = ", ..." if len(listed) > _LISTED_LINES else ""
    lines = f"line{'s' if len(listed) > 1 else ''} {', '.join(listed[:_LISTED_LINES])}{more}"
    return plural(len(others), "more access") + (f", on {lines}" if listed else "")


def _picture(site: AnySite, target: Target) -> Iterator[str]:
    """The worst request, lane by lane."""
    request = site.example
    if isinstance(site, BankSite):
        direction, width = site.direction, site.bytes_per_lane
        groups = bank_groups(target, direction, width, request, site.source_lines)
        group = max(groups, key=lambda each: each.ways)
        banks = target.bank_rule(direction, width).banks
        lanes = [lane for lane in group.lanes if request[lane] is not None]
        if site.source_lines:
            yield from _copy_picture(site, lanes)
            return
        rows = {"bank": _places(request, lanes, WORD_BYTES, banks)}
        if site.fixed_example:
            rows["fixed"] = _places(site.fixed_example, lanes, WORD_BYTES, banks)
        yield from _table(lanes, rows)
        if site.colliding_lanes:
            bank = rows["bank"][lanes.index(site.colliding_lanes[0])]
            who = lane_list(site.colliding_lanes)
            yield f"{'':8}lanes {who} take {site.way_count} turns at bank {bank}"
        return
    lanes = [lane for lane, address in enumerate(request) if address is not None]
    if site.space == Space.CONSTANT:
        yield from _table(lanes, {"byte": _places(request, lanes, 1)})
    else:
        yield from _table(lanes, {"sector": _places(request, lanes, target.sector_bytes)})


def _copy_picture(site: BankSite, lanes: list[int]) -> Iterator[str]:
    """The lines that they read are numbered from 0."""
    read = [site.source_lines[lane] for lane in lanes]
    rows = {"from": list(map(sorted(set(read)).index, read))}
    rows["to"] = _places(site.example, lanes, LINE_BYTES)
    if site.fixed_example:
        rows["fixed"] = _places(site.fixed_example, lanes, LINE_BYTES)
    yield from _table(lanes, rows)
    turns = f"{site.way_count} turns, one for each pair of a global and a shared line"
    yield f"{'':8}lanes {lane_list(lanes)} take {turns}"


def _places(request: Addresses, lanes: Sequence[int], unit: int, count: int = 0) -> list[int]:
    places = [(request[lane] or 0) // unit for lane in lanes]
    return [place % count for place in places] if count else places


def _table(lanes: Sequence[int], rows: Mapping[str, Sequence[int]]) -> Iterator[str]:
    """As many lanes to a line as fit, and at most two lines of them."""
    rows = {"lane": lanes, **rows}
    width = 1 + max(2, *(len(str(number)) for row in rows.values() for number in row))
    fit = 1 << (_PICTURE_COLUMNS // width).bit_length() - 1
    for start in range(0, min(len(lanes), 2 * fit), fit):
        cut = " ..." if start and start + fit < len(lanes) else ""
        for label, row in rows.items():
            cells = "".join(f"{number:>{width}}" for number in row[start : start + fit])
            yield f"{label:>6} |{cells}{cut}"
