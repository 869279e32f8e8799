"""The spellings of mlir-opt and xdsl-opt mean what our own flags mean."""

import re
import shlex

import pytest

from helpers.commands import vyre
from helpers.support import EXAMPLES
from vyreir.cli.driver import make_parser
from vyreir.syntax import round_trip

KERNEL = EXAMPLES / "transpose.vyre"
SWIZZLE = "-p bank-pad{strategy=swizzle}"


def opt(flags):
    done = vyre("opt", *shlex.split(flags), KERNEL)
    return done._replace(err=re.sub(r" *[\d.]+ ms", "", done.err))


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("--pass-pipeline='builtin.module(bank-pad{strategy=swizzle})'", SWIZZLE),
        ("-pass-pipeline 'any(\n gpu.module( bank-pad{ strategy=\"swizzle\" } ) )'", SWIZZLE),
        ("--bank-pad='strategy=swizzle budget=8192 as-written'", SWIZZLE),
        ("-bank-pad={strategy=swizzle}", SWIZZLE),
        ("--bank-pad", "-p bank-pad"),
        ("-pass=bank-pad", "-p bank-pad"),
        ("-pbank-pad", "-p bank-pad"),
        ("--passes bank-pad", "-p bank-pad"),
        ("-optimize-memory", "-p optimize-memory"),
        ("--mlir-print-op-generic", "--print-op-generic"),
        ("-mlir-print-debuginfo=true", "--print-debuginfo"),
        ("--cse --mlir-print-ir-after-all", "-p cse --print-between-passes"),
        ("--mlir-timing", "--timing"),
        ("--time-passes", "--timing"),
        ("-grid 3 -block=32,4", "--grid 3 --block 32,4"),
        (
            "--dce -p cse --pass-pipeline='any(func.func(licm),any(),canonicalize)' -timing",
            "-p dce,cse,licm,canonicalize --timing",
        ),
    ],
)
def test_a_spelling_gives_what_our_flag_gives(theirs, ours):
    assert opt(theirs) == opt(ours) != opt("")
    assert opt(ours).status == 0


@pytest.mark.parametrize(
    "flags",
    [
        "-allow-unregistered-dialect --verify-each=0 --mlir-disable-threading",
        "-split-input-file -verify-diagnostics -verify-roundtrip",
        "--mlir-print-op-generic=false --output-file -",
        "--pass-pipeline='builtin.module()'",
    ],
)
def test_a_flag_that_changes_nothing_here(flags):
    assert opt(flags) == opt("")


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--bank-pda", "unknown option '--bank-pda'\nhelp: did you mean '--bank-pad'?"),
        ("--remark", "did you mean '--remarks'?"),
        ("-optimise-memory", "did you mean '--optimize-memory'?"),
        ("-print-op-generc", "did you mean '--print-op-generic'?"),
        ("--mlir-timings --list-passes", "did you mean '--mlir-timing'?"),
        ("--bank-pad=stratgy=pad", "did you mean 'strategy'?"),
        ("--bank-pad=budget", "must be an integer"),
        ("--check=maybe", "'maybe'"),
        ("--pass-pipeline='builtin.modul(cse)'", "did you mean 'builtin.module'?"),
        ("--pass-pipeline='any(cse'", "cannot read the pipeline"),
        ("--pass-pipeline='cse),any(dce'", "cannot read the pipeline"),
        ("--pass-pipeline='any(cse)dce'", "cannot read the pipeline"),
    ],
)
def test_a_wrong_spelling_is_wrong_usage(flags, said, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    done = opt(flags)
    assert (done.status, done.out) == (2, "") and said in done.err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["strength-reduce", "peel", "outline-loops"])
def test_a_loaded_pass_is_a_flag(name, tmp_path):
    text = (EXAMPLES / "custom_pass/strength_reduce.py").read_text()
    (tmp_path / "mine.py").write_text(text.replace('"strength-reduce"', f'"{name}"'))
    kernel = EXAMPLES / "custom_pass/strength_reduce.vyre"
    for dashes in ("-", "--"):
        assert "vyre.shr" in vyre("opt", dashes + name, kernel, "-load", tmp_path / "mine.py").out


def test_the_other_commands_take_one_dash_too():
    assert vyre("audit", "-fail-on=warning", KERNEL).status == 3
    assert vyre("translate", "-to", "cuda", "-DN=4", KERNEL).status == 0


def test_help_leaves_the_aliases_out():
    listed = re.findall(r"(?m)^  -.*", make_parser("opt").format_help())
    assert len(listed) < 30 and not re.search("mlir-|--passes|--allow", "".join(listed))


@pytest.mark.parametrize("name", ["transpose.vyre", "matmul.vyre", "transpose_shaped.vyre"])
def test_rewritten_ir_survives_a_round_trip(name):
    flags = ["--optimize-memory", "--analyze-coalesce", "--verify-roundtrip"]
    assert vyre("opt", EXAMPLES / name, *flags)[::2] == (0, "")


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [(" grid [4, 4, 1]", "", "came back as"), ("vyre.barrier", "vyre.barier", "<custom form>:")],
)
def test_a_faulty_printer_fails_the_round_trip(old, new, said, monkeypatch):
    def faulty(module, generic, debuginfo, right=round_trip.print_module):
        text = right(module, generic=generic, debuginfo=debuginfo)
        return text if generic else text.replace(old, new)

    monkeypatch.setattr(round_trip, "print_module", faulty)
    done = opt("--grid 4,4 --verify-roundtrip")
    assert (done.status, done.out) == (1, "")
    assert "round trip through the custom form" in done.err and said in done.err


def test_a_quoted_option_reaches_its_pass_as_it_was_written():
    done = vyre("opt", KERNEL, "-p", 'cse , bank-pad{ target = "a,  (b)" }')
    assert "unknown target 'a,  (b)'" in done.err
