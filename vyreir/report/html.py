"""The report as one page that needs no script and no network."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from html import escape
from importlib.resources import files

from vyreir.diagnostics import Source, plural, printable, spelled_dims
from vyreir.hardware.targets import get_target
from vyreir.hardware.turns import Addresses
from vyreir.report.model import AnySite, Failure, Finding, KernelReport, Report
from vyreir.report.overview import by_definition, summary, waste_of
from vyreir.report.pictures import Picture, Request, draw
from vyreir.report.preview import Previews
from vyreir.report.totals import Totals
from vyreir.report.wording import (
    access_name,
    caveats,
    claim_of,
    launch_of,
    merging_of,
    remedies,
    short_name,
    tally,
)
from vyreir.transforms.bank_pad.analysis import BankSite

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_LONGEST_LINE, _PART_OF_A_LINE = 240, 72
_LONGEST_GAP, _CONTEXT = 40, 3

_HATCH = (
    '<pattern id="hatch" width="5" height="5" patternUnits="userSpaceOnUse"'
    ' patternTransform="rotate(45)"><path class="hatch" d="M1 0v5"/></pattern>'
)
_LEGEND = """<p class="legend">Each picture is one warp's worst request. A number is a lane, and
3+ is lane 3 with others that share its word. <span class="key served">3</span> is served at once,
<span class="key waits">3</span> waits its turn, and <span class="key unused"></span> is moved but
not used.</p>"""


def render_html(
    report: Report, sources: Mapping[str, Source] = {}, previews: Sequence[Previews] = ()
) -> str:
    """`previews` has an entry for each kernel, from `preview_fixes`, or none at all."""
    gallery = _Gallery()
    previews_of = dict(zip(map(id, report.kernels), previews, strict=False))
    groups = by_definition(report)
    sections = [
        _Section(f"k{n}" + f"i{m}" * bool(m), each, sources, previews_of.get(id(each), {}), gallery)
        for n, instances in enumerate(groups)
        for m, each in enumerate(instances)
        # A template may have hundreds of instances that say nothing new.
        if not m or each.open_findings
    ]
    is_alone = len(groups) == 1 and not report.errors
    subject = short_name(groups[0][0]) if is_alone else plural(len(groups), "kernel")
    style = files("vyreir.report").joinpath("page.css").read_text("utf-8")
    lines = [
        '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>vyre-audit: {_e(subject)}</title>\n<style>\n{style}</style>\n</head>\n<body>",
        f"<header><h1>vyre-audit</h1><p>{summary(report)}.",
        "Every cost is modelled; nothing ran on a GPU.</p></header>\n<main>",
        *(() if is_alone else _contents(groups, report.errors)),
        *(each.render(is_alone) for each in sections),
        f'</main>\n<svg class="defs" aria-hidden="true">{_HATCH}{gallery.symbols()}</svg>',
        "</body>\n</html>\n",
    ]
    return "\n".join(lines)


def _e(text: object) -> str:
    return escape(printable(str(text).replace("\t", "    ")))


def _contents(groups: list[list[KernelReport]], errors: Sequence[Failure]) -> Iterator[str]:
    yield (
        '<nav id="kernels" aria-label="Kernels"><table><caption>Waste is the share of its memory '
        "cost that a kernel's warnings account for, in its worst instance.</caption>"
        "<thead><tr><th>Kernel<th>File<th>Waste<th>Findings<th>First finding<tbody>"
    )
    for number, (kernel, *others) in enumerate(groups):
        name = f'<a href="#k{number}">{_e(short_name(kernel))}</a>'
        name += f" <small>and {plural(len(others), 'more instance')}</small>" * bool(others)
        where = f"{at.file}:{at.line}" if (at := kernel.location) and at.line else at or ""
        where = _e(where).replace("/", "/<wbr>")
        waste = waste_of(kernel)
        bar = f'<span class="bar" aria-hidden="true">{_bar("wasted", 100 * waste)}</span>'
        share = f'<span class="share">{waste:.0%}{bar}</span>' * bool(waste)
        said = [claim_of(each) for each in kernel.findings if not each.silenced]
        first = [*said, *(each.reason for each in kernel.not_counted), ""][0]
        yield f"<tr><td>{name}<td>{where}<td>{share}<td>{tally(kernel)}<td>{_e(first)}"
    for each in errors:
        yield (
            f'<tr class="error"><td>{_e(each.kernel_id or "")}<td>{_e(each.location or "")}'
            f'<td colspan="3"><b>Not audited:</b> {_e(each.message)}'
        )
    yield "</table></nav>"


def _bar(style: str, percent: float) -> str:
    return f'<span class="{style}" style="width:{percent:.1f}%"></span>'


class _Gallery:
    """Many accesses look alike, so each picture is drawn once and then referred to."""

    def __init__(self) -> None:
        self._pictures: dict[Request, tuple[int, Picture]] = {}

    def figure(self, title: str, request: Request) -> str:
        if request not in self._pictures:
            self._pictures[request] = len(self._pictures), draw(request)
        number, picture = self._pictures[request]
        caption = f"<b>{_e(title)}: {picture.cost}</b>, {picture.description}"
        return (
            f"<figure><figcaption>{caption}</figcaption>"
            f'<svg role="img" aria-label="{picture.cost}: {picture.description}"'
            f' viewBox="0 0 {picture.width} {picture.height}">'
            f'<use href="#p{number}"/></svg></figure>'
        )

    def symbols(self) -> str:
        drawn = self._pictures.values()
        return "".join(f'\n<symbol id="p{n}">{picture.shapes}</symbol>' for n, picture in drawn)


class _Section:
    def __init__(
        self,
        id: str,
        kernel: KernelReport,
        sources: Mapping[str, Source],
        previews: Previews,
        gallery: _Gallery,
    ) -> None:
        self._id, self._kernel, self._sources = id, kernel, sources
        self._previews, self._gallery = previews, gallery
        self._sites = kernel.sites
        self._weights = get_target(kernel.target).weights
        # By file, line and the column at which the row's text starts.
        self._rows: dict[str, dict[int, dict[int, list[AnySite]]]] = {}
        self._anchors: dict[int, str] = {}
        rows = []
        for site in self._sites.values():
            file, line, column = site.location or ("", 0, 0)
            # A descriptor may be one line of JSON, so there each access has a row of its own.
            start = column - 1 if column > _LONGEST_LINE else 0
            row = self._rows.setdefault(file, {}).setdefault(line, {}).setdefault(start, [])
            if not row:
                rows.append(row)
            row.append(site)
            self._anchors[site.op_index] = f"{id}-{row[0].op_index}"
        self._dearest = max((Totals(row).weighted(self._weights) for row in rows), default=0)

    def render(self, is_alone: bool) -> str:
        kernel = self._kernel
        totals = Totals(self._sites.values()).amounts() or "no accesses"
        workgroup = spelled_dims(kernel.workgroup)
        facts = f"{tally(kernel)}; {totals} ({launch_of(kernel)}, workgroup {workgroup})"
        back = "" if is_alone else '<a class="back" href="#kernels">All kernels</a>'
        parts = [f'<section id="{self._id}">{back}<h2>{_e(short_name(kernel))}</h2>']
        parts.append(f"<p>{_e(facts)}</p>")
        for location, words, advice in caveats(kernel):
            said = "; ".join(filter(None, (words, advice)))
            parts.append(f'<p class="where">{_e(location or "")} {_e(said)}</p>')
        parts += (self._finding(each) for each in kernel.findings if not each.silenced)
        if self._sites:
            parts.append(_LEGEND)
        for file in self._rows:
            parts += [f"<h3>Cost by line <small>{_e(file)}</small></h3>", '<div class="listing">']
            parts += [*self._listing(file), "</div>"]
        return "\n".join([*parts, "</section>"])

    def _finding(self, finding: Finding) -> str:
        rows = [("cost", finding.cost), *remedies(finding)]
        if len(finding.instances) > 1:
            rows.insert(0, ("in", ", ".join(finding.instances)))
        where = ""
        if at := finding.location:
            where = f'<a href="#{self._anchors[finding.op_indices[0]]}">{_e(at)}</a> '
        if others := len(finding.op_indices) - 1:
            where += f"and {plural(others, 'more access')} "
        facts = "".join(
            f"<dt>{label}<dd>{'<br>'.join(map(_e, text.splitlines()))}" for label, text in rows
        )
        first = self._sites[finding.op_indices[0]]
        pictures = self._pictures(first) if first.as_compiled.example else ""
        return (
            f'<article class="{finding.severity}">'
            f'<h3><span class="badge">{finding.severity}</span> '
            f'{_e(claim_of(finding))}</h3><p class="where">{where}<code>{finding.code}</code></p>'
            f"<dl>{facts}</dl>{pictures}</article>"
        )

    def _pictures(self, written: AnySite) -> str:
        site = written.as_compiled
        if site.merged_into is not None:
            leader = self._sites[site.merged_into]
            where = f" on line {leader.location.line}" if leader.location else ""
            link = f'<a href="#{self._anchors[leader.op_index]}">{_e(access_name(leader))}</a>'
            return f"<p>As compiled, the {link}{where} does its work.</p>"
        if written.requests and not site.requests:
            return "<p>The compiler makes no instruction of it.</p>"
        if site.is_unknown:
            return f"<p>No picture: the addresses depend on {_e(site.depends_on)}.</p>"
        if not site.example:
            return "<p>No lane makes this access in this launch.</p>"
        after = []
        if isinstance(site, BankSite) and site.fixed_example:
            after.append(self._figure("After bank-pad", site, site.fixed_example))
        elif preview := self._previews.get(site.op_index):
            after += [
                self._figure(f"After {preview.change}, {access_name(each)}", each, each.example)
                for each in (successor.as_compiled for successor in preview.sites)
                if each.example
            ]
        title = "Before" if after else "As compiled" if site.emitted else "As written"
        title += "," + merging if (merging := merging_of(written)) else ""
        before = self._figure(title, site, site.example)
        return f'<div class="pictures"><div>{before}</div><div>{"".join(after)}</div></div>'

    def _figure(self, title: str, site: AnySite, addresses: Addresses) -> str:
        target, width = self._kernel.target, site.bytes_per_lane
        sources = site.source_lines if isinstance(site, BankSite) else ()
        request = Request(target, site.space, site.direction, width, addresses, sources)
        return self._gallery.figure(title, request)

    def _listing(self, file: str) -> Iterator[str]:
        """The kernel's lines, less the middle of any long stretch that has no access."""
        source, by_line = self._sources.get(file), self._rows[file]
        at = self._kernel.location
        marks = sorted({*by_line, *([at.line] if at and at.file == file else [])})
        numbers: dict[int, None] = {}
        for mark, following in zip(marks, [*marks[1:], None], strict=True):
            near = following is not None and following - mark <= _LONGEST_GAP
            end = following if following and near else mark + _CONTEXT + 1
            numbers |= dict.fromkeys(range(mark - (_CONTEXT if numbers else 0), end))
        previous = None
        for number in sorted(numbers):
            text = source.line(number) if source else None
            if text is None and number not in by_line:
                continue
            if previous is not None and number > previous + 1:
                yield '<div class="line gap"><i></i><code>…</code></div>'
            previous = number
            for start, sites in sorted(by_line.get(number, {0: []}).items()):
                yield self._row(number, text, start, sites)
            if number > marks[-1] and text is not None and text.startswith("}"):
                return

    def _row(self, number: int, text: str | None, start: int, sites: list[AnySite]) -> str:
        if text is None:
            cut = ", ".join(map(access_name, sites))
        else:
            end = start + (_PART_OF_A_LINE if start else _LONGEST_LINE)
            cut = ("…" if start else "") + text[start:end] + ("…" if end < len(text) else "")
        code = f"<i>{number or ''}</i><code>{_e(cut)}</code>"
        if not sites:
            return f'<div class="line">{code}</div>'
        totals = Totals([site for site in sites if not site.is_unknown])
        scale = 100 / (self._dearest or 1)
        wasted = totals.excess(self._weights) * scale
        needed = totals.weighted(self._weights) * scale - wasted
        bars = _bar("needed", needed) + _bar("wasted", wasted)
        bar = f'<span class="bar" aria-hidden="true">{bars}</span>'
        factor = f" <b>{totals.factor:.3g}&times; ideal</b>" if totals.factor > 1 else ""
        cost = f'<span class="cost">{Totals(sites).amounts()}{factor}</span>'
        accesses = "".join(
            f"<h4>{_e(access_name(site))} <small>{_e(Totals([site]).describe())}</small></h4>"
            + self._pictures(site)
            for site in sites
        )
        return (
            f'<details id="{self._anchors[sites[0].op_index]}">'
            f'<summary class="line">{code}{bar}{cost}</summary>'
            f'<div class="accesses">{accesses}</div></details>'
        )
