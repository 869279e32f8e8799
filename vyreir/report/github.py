"""The report as workflow commands, which GitHub Actions shows beside the source."""

from __future__ import annotations

from vyreir.diagnostics import Location, printable
from vyreir.diagnostics.paths import in_repository
from vyreir.report.model import Report
from vyreir.report.overview import ranked, summary
from vyreir.report.wording import claim_of, details

_IN_DATA = str.maketrans({"%": "%25", "\n": "%0A"})
_IN_PROPERTY = _IN_DATA | str.maketrans({":": "%3A", ",": "%2C"})


def render_github(report: Report) -> str:
    """GitHub shows only the first few of each level, so the costliest come first."""
    lines = []
    for kernel, finding, _ in ranked(report):
        level = "notice" if finding.level == "note" else "warning"
        said = [claim_of(finding), *details(kernel, finding)]
        lines.append(_command(level, f"vyre-audit ({finding.code})", finding.location, said))
    lines += [
        _command("error", "vyre-audit", each.location, [each.message])
        for each in report.errors
        if not each.silenced
    ]
    return "".join(f"{line}\n" for line in (*lines, summary(report)))


def _command(level: str, title: str, at: Location | None, said: list[str]) -> str:
    """The log hides a command's properties, so the message names the place again."""
    properties = {"title": title}
    if at:
        properties["file"] = str(in_repository(at.file).as_posix())
        properties |= {"line": str(at.line), "col": str(max(at.column, 1))} if at.line else {}
    pairs = (f"{key}={printable(text).translate(_IN_PROPERTY)}" for key, text in properties.items())
    message = "\n".join(map(printable, [f"{at}: " * bool(at) + said[0], *said[1:]]))
    return f"::{level} {','.join(pairs)}::{message.translate(_IN_DATA)}"
