import re
from pathlib import Path

import pytest

from helpers.audited import audit, kernel_text, read
from helpers.support import EXAMPLES, ROOT
from vyreir.diagnostics import Source
from vyreir.hardware.targets import TARGETS
from vyreir.report.audit import AuditOptions, audit_module
from vyreir.report.codes import RULES
from vyreir.report.silence import Ignore, ignores_in
from vyreir.report.text import Style, render_text
from vyreir.syntax.printer import print_module


def findings(source, **options):
    return audit(source, **options).kernels[0].findings


def test_repeats_of_one_cause_are_one_finding_led_by_the_worst():
    (found,) = findings(kernel_text("x * 2", "x", "x * 32", space="shared", length=1024))
    assert (found.code, found.severity, found.excess) == ("W-BANK-CONFLICT", "critical", 32)
    assert found.message == "32-way bank conflict in the load from 'm'"
    assert (found.op_indices, found.location.line) == ((11, 7), 15)
    assert (found.fix.pipeline, found.fix.gain) == ("bank-pad", 32)


def test_the_costliest_finding_and_kernel_come_first():
    excesses = [each.excess for each in findings(EXAMPLES / "transpose_vec4.vyre")]
    assert excesses[:2] == [432, 224]
    names = ("matmul", "scan", "transpose")
    report = audit("".join((EXAMPLES / f"{name}.vyre").read_text() for name in names))
    text = render_text(report, style=Style(verbose=True))
    assert re.findall(r"(?m)^k.vyre: (\w+):", text) == ["transpose", "scan", "matmul"]


def test_a_clean_kernel_takes_one_line():
    assert render_text(audit(kernel_text("x").replace(" grid [1, 1, 1]", ""))) == (
        "k.vyre: k: clean; 4 sectors (modelled for sm_90, grid 1,1,1 assumed)\n"
    )


def test_a_rewrite_is_offered_as_the_fix_and_not_again():
    found = findings(EXAMPLES / "particles.vyre")
    assert [(each.code, each.fix.pipeline) for each in found] == 2 * [
        ("W-COALESCE-STRIDED", "vec-pack")
    ]
    # 256 sectors become 64, and 16 requests, at 2 each, become 4.
    # The loads go through the cache: 64 cycles become 16, and 12 instructions, at 0.25, are saved.
    assert [each.fix.gain for each in found] == [216, 51]


def test_only_the_best_of_rival_rewrites_is_named():
    found = findings(EXAMPLES / "convolution.vyre", as_written=True)
    assert [(each.code, each.binding, each.fix.pipeline) for each in found] == [
        ("W-COALESCE-MISALIGNED", "src", "shared-promote{as_written=true}"),
        ("N-CONST-PROMOTE", "weights", "const-promote{as_written=true}"),
    ]


def test_a_declined_rewrite_says_why():
    (found,) = findings(kernel_text("x * 3", "x * 3 + 1", op="store"))
    assert (found.code, found.fix) == ("W-COALESCE-STRIDED", None)
    assert found.declined.startswith("vec-pack: the first index is not proved")


@pytest.mark.parametrize(
    ("index", "advice"),
    [("vyre.load %m[%x]", "vyre-run --counters"), ('vyre.opaque "clock"()', "on a GPU, since")],
)
def test_a_run_is_advised_only_if_it_would_not_be_refused(index, advice):
    text = f"""vyre.kernel @k workgroup [32, 1, 1] {{
      %m = vyre.binding "m" slot 0 global read_write : memref<?xui32>
      %x = vyre.local_id x
      %at = {index} : ui32
      vyre.store %x, %m[%at] : ui32
    }}"""
    (found,) = findings(text)
    assert found.code == "N-DATA-DEPENDENT"
    assert advice in found.advice


def test_a_budget_is_part_of_the_fix():
    (found,) = findings(kernel_text("0", "2", length=16), const_budget=64)
    assert (found.code, found.fix.pipeline) == ("N-CONST-PROMOTE", "const-promote{budget=64}")
    assert not findings(kernel_text("0", "2", length=16), const_budget=63)


@pytest.mark.parametrize(
    ("space", "unit"), [("shared", "wavefronts"), ("constant", "constant addresses")]
)
def test_an_unknown_cost_is_given_no_figure(space, unit):
    report = audit(kernel_text("data[x]", space=space))
    assert [each.code for each in report.kernels[0].findings] == ["N-DATA-DEPENDENT"]
    text = render_text(report)
    assert text.count(unit) == text.count(f"an unknown number of {unit}") == 2
    assert "4 sectors plus an unknown number" in render_text(audit(kernel_text("data[x]")))


def test_atomics_on_one_word_are_not_told_to_pad():
    (found,) = findings(kernel_text("3", space="shared", op="atomic"))
    assert found.fix is None and "take turns" in found.declined and "reduction" in found.advice


def test_every_parameter_that_matters_is_asked_for_at_once():
    text = kernel_text("x * n", when="w * w == 1369").replace(
        "%x =", '%w = vyre.param "w" : ui32\n%unused = vyre.param "unused" : ui32\n%x ='
    )
    (found,) = findings(text)
    assert found.advice.startswith("add --arg n=VALUE --arg w=VALUE,")


def test_an_audit_leaves_the_kernel_alone():
    module = read(EXAMPLES / "convolution.vyre")
    before = print_module(module)
    audit_module(module, TARGETS["sm_90"], AuditOptions())
    assert print_module(module) == before


@pytest.mark.parametrize(
    ("where", "silenced"),
    [
        *((where, [True]) for where in (None, "k", "m", "k.vyre", "./k.vyre")),
        *((where, [False]) for where in ("other", "k.vyre:12")),
        ("k.vyre:14", [True, False]),
    ],
)
def test_silencing(where, silenced):
    text = kernel_text("x * 2", "x * 32", space="shared")
    ignores = {Ignore.parse(f"W-BANK-CONFLICT:{where or ''}"), Ignore("N-VEC-PACK")}
    found = findings(text, ignores=ignores)
    assert [each.silenced for each in found] == silenced


def test_comments():
    lines = [
        "a; // vyre-audit: ignore W-BANK-CONFLICT, n-vec-pack because it is rare",
        "// vyre-audit: ignore W-COALESCE-STRIDED",
        "  // more words",
        "b;",
        'puts("// vyre-audit: ignore W-BANK-CONFLICT");',
        "c = '\"'; // vyre-audit: ignore W-BANK-CONFLIT",
        "d; // vyre-audit: off",
    ]
    said = []
    ignores = ignores_in(Source("f.cu", "\r\n".join(lines)), said.append)
    assert {(each.code, Path(each.path).name) for each in ignores} == {
        *(("W-BANK-CONFLICT", "f.cu:1"), ("N-VEC-PACK", "f.cu:1")),
        ("W-COALESCE-STRIDED", "f.cu:4"),
    }
    misspelt, malformed = said
    assert misspelt.location == ("f.cu", 6, 10)
    assert (misspelt.severity, misspelt.help) == ("warning", "did you mean 'W-BANK-CONFLICT'?")
    assert malformed.message == "this comment silences nothing"


def test_names_cannot_drive_the_terminal():
    text = kernel_text("x * 32", space="shared").replace('"m"', r'"\1B[2Jm\0D"')
    assert all(char.isprintable() for char in render_text(audit(text)).replace("\n", ""))


@pytest.mark.parametrize("code", RULES)
def test_the_manual_has_a_failing_and_a_fixed_kernel(code):
    assert f"\n## {code}\n" in (ROOT / "docs/findings.md").read_text("utf-8")
    kernels = audit(EXAMPLES / f"findings/{code}.vyre").kernels
    codes = {each.kernel_id: [found.code for found in each.findings] for each in kernels}
    assert codes == {"failing": [code], "fixed": []}
