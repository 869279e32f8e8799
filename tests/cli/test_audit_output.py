"""What a person, an editor and GitHub get to read."""

import json
import os
import pty
import re
import subprocess
import termios
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest

from helpers.audited import audit, kernel_text
from helpers.commands import vyre
from helpers.support import SCRIPTS
from vyreir.diagnostics import Location
from vyreir.report import sarif
from vyreir.report.github import render_github
from vyreir.report.html import render_html
from vyreir.report.model import Failure, NotCounted, Report
from vyreir.report.overview import ranked, summary
from vyreir.report.text import render_concise, render_text

CONFLICT = kernel_text("x * 32", space="shared")
GUESSING = kernel_text("x").replace("{\n", '{\nvyre.guess "N is 64"\n', 1)
OPAQUE = kernel_text("x").replace("}\n", 'vyre.opaque "sort"(%m)\n}\n')


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(**texts):
    for name, text in texts.items():
        Path(f"{name}.vyre").write_text(text.replace("@k", f"@{name}"))


def kernel(text, name, **changes):
    return replace(audit(text).kernels[0], kernel_id=name, **changes)


def test_a_project_shows_findings_and_one_summary():
    save(fine=GUESSING, slow=CONFLICT, sorts=OPAQUE)
    brief, full = (vyre("audit", ".", "-j1", *flags).out for flags in ([], ["--verbose"]))
    last = "1 warning; 3 kernels audited: 1 with findings, 1 clean, 1 not counted in full\n"
    assert brief.endswith(f"--verbose shows what was assumed and what was not counted\n{last}")
    assert "in: slow (" in brief and "waste: 97% of" in brief and full.endswith(last)
    for words in ("fine: clean; 4 sectors", "N is 64", "'sort' is not understood"):
        assert words in full and words not in brief


def test_totals_decide_the_order_unless_a_size_was_assumed():
    large = kernel(kernel_text("x * 2", space="shared", grid="99, 1, 1"), "large")
    small = kernel(CONFLICT, "small")
    for assumed, order in [(False, ["large", "small"]), (True, ["small", "large"])]:
        report = Report((replace(small, grid_assumed=assumed), large))
        assert [each.kernel.kernel_id for each in ranked(report)] == order


def test_a_kernel_is_clean_only_if_every_instance_was_counted():
    fine = kernel(kernel_text("x"), "k<1>")
    missed = replace(fine, kernel_id="k<2>", not_counted=(NotCounted(location=None, reason="?"),))
    refused = Failure(message="no", location=Location("helper.cuh", 1, 1), kernel_id="k<3>")
    assert summary(Report((fine, fine))) == "1 kernel audited in 2 instances: 1 clean"
    assert summary(Report((fine, missed))).endswith(": 1 not counted in full")
    errors = (refused, replace(refused, kernel_id="k<4>"), Failure(message="?", location=None))
    assert summary(Report((fine,), errors)).endswith(": 1 not counted in full; 1 refused; 1 error")


@pytest.mark.parametrize(
    "render", [render_text, render_concise, render_github, sarif.render_sarif, render_html]
)
def test_every_format_gives_a_shared_finding_once_with_its_condition(render):
    first = kernel(CONFLICT, "k<1>")
    found = replace(first.findings[0], condition="when 'ld' is even", instances=("k<1>", "k<2>"))
    again = replace(first, kernel_id="k<2>", findings=(replace(found, repeated=True),))
    text = render(Report((replace(first, findings=(found,)), again))).rpartition("</nav>")[2]
    assert len(re.findall(r"conflict in the load from \S+ when \S+ is even", text)) == 1
    assert render is render_concise or re.search(r"k(<|&lt;)2", text)


def test_concise_gives_each_finding_one_line():
    save(slow=CONFLICT)
    assert vyre("audit", "slow.vyre", "--format", "concise").out.splitlines() == [
        "slow.vyre:11:7: warning: 32-way bank conflict in the load from 'm' (critical) "
        "[W-BANK-CONFLICT]",
        "1 warning; 1 kernel audited: 1 with findings",
    ]


def test_names_cannot_break_out_of_a_workflow_command():
    Path("a,b:%0A.vyre").write_text(CONFLICT.replace('"m"', r'"5%\0A::error::x"'))
    Path("bad.vyre").write_text("?")
    status, out, _ = vyre("audit", ".", "-j1", "--format", "github")
    warning, error, _ = out.splitlines()
    _, command, message = warning.split("::", 2)
    title = "title=vyre-audit (W-BANK-CONFLICT)"
    assert command == f"warning {title},file=a%2Cb%3A%250A.vyre,line=11,col=7"
    assert "from '5%25\ufffd::error::x'%0Ain: k" in message
    assert status == 1 and error.startswith("::error title=vyre-audit,file=bad.vyre,line=1,col=1::")


def sarif_of(*arguments):
    return json.loads(vyre("audit", *arguments, "--format", "sarif").out)["runs"][0]


def test_sarif_places_a_result_from_the_root_of_the_repository(tmp_path, monkeypatch):
    for name in ("repo/.git", "repo/build"):
        Path(name).mkdir(parents=True)
    for name in ("repo/k.vyre", "outside.vyre"):
        Path(name).write_text(CONFLICT)
    Path("repo/build/link.vyre").symlink_to("../k.vyre")
    monkeypatch.chdir("repo/build")
    region = {"startLine": 11, "startColumn": 7, "endLine": 11, "endColumn": 7 + len("vyre.load")}
    for path in ("../k.vyre", "link.vyre", tmp_path / "repo/k.vyre"):
        place = sarif_of(path)["results"][0]["locations"][0]["physicalLocation"]
        assert place == {"artifactLocation": {"uri": "k.vyre"}, "region": region}
    (invocation,) = sarif_of("../../outside.vyre")["invocations"]
    assert invocation["workingDirectory"] == {"uri": f"{(tmp_path / 'repo').as_uri()}/"}


def test_a_fingerprint_survives_moved_lines():
    prints = []
    for text in (CONFLICT, f"\n\n{CONFLICT}"):
        save(slow=text)
        prints.append(sarif_of("slow.vyre")["results"][0]["partialFingerprints"])
    assert prints[0] == prints[1]


def test_sarif_keeps_the_costliest_results_that_github_takes(monkeypatch):
    monkeypatch.setattr(sarif, "MOST_RESULTS", 1)
    save(a=kernel_text("x * 2", space="shared"), b=CONFLICT)
    _, out, err = vyre("audit", ".", "-j1", "--format", "sarif")
    (result,) = json.loads(out)["runs"][0]["results"]
    assert result["message"]["text"].startswith("32-way") and "only the 1 costliest" in err


def test_progress_shows_on_a_terminal_and_is_wiped():
    save(a=CONFLICT, b="?")
    assert "auditing" not in vyre("audit", ".", "-j1").err
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    done = subprocess.run([SCRIPTS / "vyre-audit", "."], stdout=subprocess.PIPE, stderr=theirs)
    os.close(theirs)
    shown = b""
    with suppress(OSError), open(ours, "rb", buffering=0) as terminal:
        while part := terminal.read(4096):
            shown += part
    assert b"1/2" in shown and b"auditing" not in done.stdout
    assert re.search(rb"\r +\rb\.vyre:1:1: ", shown) and re.search(rb"\r +\r\Z", shown)
