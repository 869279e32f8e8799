"""No flag, default or guess changes what a kernel means, in a command or in the API."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest

import vyreir
from helpers.commands import vyre
from helpers.running import wrapped
from helpers.support import program
from vyreir.formats import OUTPUT_FORMATS

OUT = '%out = vyre.binding "out" slot 0 global read_write : memref<4xui32>\n%t = vyre.local_id x\n'
STORE = "vyre.store %t, %out[%t] : ui32"
WHY = "the header <size.h> sets nothing"
GUESSING = wrapped(f'{OUT}vyre.guess "{WHY}" {{help = "add -I DIR"}}\n{STORE}', 4)
REFUSAL = f"k.vyre:4:1: error: the meaning of kernel 'k' rests on a guess: {WHY}"
OPTIONAL = wrapped(
    """
%out = vyre.binding "out" slot 0 global write_only : memref<4xui32>
%bias = vyre.binding "bias" slot 1 global read_only : memref<4xui32>
%absent = vyre.param "bias_is_null" DEFAULT {null_of = "bias"} : i1
%t = vyre.local_id x
vyre.if %absent {
  vyre.store %t, %out[%t] : ui32
} else {
  %b = vyre.load %bias[%t] : ui32
  vyre.store %b, %out[%t] : ui32
}""",
    4,
)
BIAS = np.array([9, 8, 7, 6], np.uint32)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(text, name="k.vyre"):
    Path(name).write_text(text)
    return name


@pytest.mark.parametrize(
    "words",
    [
        ["run", "--out", "out=result"],
        ["run", "--device", "wgpu"],
        ["run", "--device", "cuda"],
        *(["translate", "--to", name, "-o", "result"] for name in OUTPUT_FORMATS if name != "vyre"),
    ],
    ids=" ".join,
)
def test_nothing_is_run_or_translated_from_a_guess(words):
    status, out, err = vyre(*words, saved(GUESSING))
    assert (status, out, Path("result").exists()) == (1, "", False)
    assert err.startswith(REFUSAL) and "help: add -I DIR" in err


def test_nothing_is_compared_with_a_guess():
    sure = saved(wrapped(OUT + STORE, 4), "sure.vyre")
    assert vyre("run", sure, "--against", saved(GUESSING)).err.startswith(REFUSAL)


def test_the_api_refuses_a_guess():
    module = vyreir.parse(GUESSING, name="k.vyre")
    with pytest.raises(vyreir.VyreError, match=REFUSAL):
        vyreir.run(module)
    for name in set(OUTPUT_FORMATS) - {"vyre"}:
        with pytest.raises(vyreir.VyreError, match=REFUSAL):
            vyreir.translate(module, name)


@pytest.mark.parametrize(
    "words",
    [
        ["opt", "-p", "canonicalize,cse,dce,optimize-memory", "--check"],
        ["opt", "--print-op-generic"],
        ["translate", "--to", "vyre"],
    ],
    ids=" ".join,
)
def test_a_guess_survives_a_pipe(words):
    assert vyre(*words, saved(GUESSING), "-o", "next.vyre").status == 0
    assert f"rests on a guess: {WHY}" in vyre("run", "next.vyre").err


def test_the_audit_goes_on_and_says_what_it_assumed():
    said = f"the figures of 'k' rest on a guess: {WHY}"
    status, text, _ = vyre("audit", saved(GUESSING), "--fail-on", "note", "--verbose")
    assert status == 0 and text.startswith(f"k.vyre:4:1: note: {said}\n  help: add -I DIR\n")
    assert "k: clean; 1 sector" in text
    html, sarif, data = (
        vyre("audit", "k.vyre", "--format", each).out for each in ("html", "sarif", "json")
    )
    assert "rest on a guess: the header &lt;size.h&gt;" in html
    [invocation] = json.loads(sarif)["runs"][0]["invocations"]
    [note] = invocation["toolExecutionNotifications"]
    assert invocation["executionSuccessful"] and note["message"]["text"] == said
    report = vyreir.audit(vyreir.load("k.vyre"))
    [assumption] = report.kernels[0].assumptions
    assert (assumption.message, assumption.location.line) == (WHY, 4)
    assert vyreir.Report.from_json(data) == report


def test_another_block_than_the_one_built_in_is_only_priced():
    saved(wrapped(OUT + STORE, 4, attributes="fixed_workgroup"))
    assert vyre("run", "k.vyre", "--block", 4).out == "out: 4 x uint32: 0 1 2 3\n"
    why = "it can run in workgroups of 2,1,1, though it has the size 4,1,1 built in"
    for words in (["run"], ["translate", "--to", "cuda"]):
        done = vyre(*words, "k.vyre", "--block", 2)
        assert done.status == 1 and done.err.startswith("k.vyre:1:1: error") and why in done.err
    assert why in vyre("run", saved(vyre("opt", "k.vyre", "--block", 2).out, "next.vyre")).err
    done = vyre("audit", "k.vyre", "--block", 2, "--verbose")
    assert done.status == 0 and why in done.out


def optional(is_null):
    np.save("bias.npy", BIAS)
    return saved(OPTIONAL.replace("DEFAULT", "default true" if is_null else ""))


@pytest.mark.parametrize(
    ("is_null", "flags", "values"),
    [
        (True, [], "0 1 2 3"),
        (True, ["--in", "bias=bias.npy"], "9 8 7 6"),
        (False, ["--in", "bias=bias.npy"], "9 8 7 6"),
        (False, ["--arg", "bias=null"], "0 1 2 3"),
        (False, ["--arg", "bias=nullptr"], "0 1 2 3"),
        (False, ["--arg", "bias_is_null=true"], "0 1 2 3"),
    ],
)
def test_a_pointer_is_null_as_its_launch_or_a_flag_says(is_null, flags, values):
    assert vyre("run", optional(is_null), *flags) == (0, f"out: 4 x uint32: {values}\n", "")


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--arg", "bias=null", "--in", "bias=bias.npy"], "'bias' is given, but an argument says"),
        (["--arg", "bias=null", "--arg", "bias_is_null=false"], "contradicts that of its pointer"),
        (["--arg", "bias=3"], "bad value for the pointer 'bias': expected null, found '3'"),
        (["--arg", "out=null"], "unknown parameter 'out'"),
    ],
)
def test_a_bad_word_about_a_pointer(flags, said):
    done = vyre("run", optional(False), *flags)
    assert (done.status, done.out) == (1, "") and said in done.err


def test_the_audit_of_many_files_takes_a_null_pointer():
    saved(wrapped(OUT + STORE, 4), "other.vyre")
    done = vyre("audit", optional(False), "other.vyre", "--arg", "bias=null", "--verbose")
    assert done.status == 0 and "k.vyre: k: clean; 1 sector" in done.out


def test_null_pointers_in_the_api():
    module = vyreir.load(optional(True))
    assert vyreir.run(module, {"bias": BIAS}).outputs["out"].tolist() == [9, 8, 7, 6]
    assert vyreir.run(module).outputs["out"].tolist() == [0, 1, 2, 3]
    module = vyreir.load(optional(False))
    assert vyreir.run(module, args={"bias": None}).outputs["out"].tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("to", ["cuda", "mlir", "wgsl", "descriptor"])
def test_a_typical_grid_or_argument_is_not_built_into_what_is_written(to):
    body = '%n = vyre.param "n" : ui32\n%g = vyre.num_workgroups x\n%v = vyre.add %n, %g : ui32\n'
    body = OUT + body + STORE.replace("%t,", "%v,")
    if to == "descriptor":
        body = body.replace("num_workgroups", "workgroup_id")
    flags = ["--arg", "n=4321", "--grid", 8765]
    saved(vyre("opt", saved(wrapped(body, 4)), *flags, "-p", "canonicalize").out)
    done = vyre("translate", "k.vyre", "--to", to)
    hints = ("//", "vyre.default", "vyre.grid")
    code = [line for line in done.out.splitlines() if not any(each in line for each in hints)]
    assert done.status == 0 and len(code) > 3
    assert not [line for line in code if any(n in line for n in ("4321", "8765", "13086"))]


def test_a_null_output_is_not_shown_unless_it_is_asked_for():
    body = '%absent = vyre.param "out_is_null" default true {null_of = "out"} : i1\n'
    saved(wrapped(f"{OUT}{body}vyre.if %absent {{}} else {{ {STORE} }}", 4))
    assert vyre("run", "k.vyre") == (0, "", "")
    assert vyre("run", "k.vyre", "--out", "out=out.npy").status == 0
    assert np.load("out.npy").tolist() == [0, 1, 2, 3]


def with_table(values):
    table = f'"table" slot 1 constant read_only {{initial_values = array<ui32: {values}>}}'
    body = f"%table = vyre.binding {table} : memref<4xui32>\n%v = vyre.load %table[%t] : ui32\n"
    return wrapped(OUT.replace("read_write", "write_only") + body + STORE.replace("%t,", "%v,"), 4)


def test_initial_values_are_used_unless_they_are_replaced():
    saved(with_table("5, 6, 7"))
    np.save("table.npy", BIAS)
    assert vyre("run", "k.vyre") == (0, "out: 4 x uint32: 5 6 7 0\n", "")
    assert vyre("run", "k.vyre", "--in", "table=table.npy").out == "out: 4 x uint32: 9 8 7 6\n"
    module = vyreir.load("k.vyre")
    assert vyreir.run(module).outputs["out"].tolist() == [5, 6, 7, 0]
    assert vyreir.run(module, {"table": BIAS}).outputs["out"].tolist() == [9, 8, 7, 6]


def test_each_of_two_kernels_starts_from_its_own_table_unless_one_is_given():
    flags = [saved(with_table("5, 6")), "--against", saved(with_table("5, 4"), "other.vyre")]
    assert "out[1] is 6 here and 4 in other.vyre" in vyre("run", *flags).err
    np.save("table.npy", BIAS)
    assert vyre("run", *flags, "--in", "table=table.npy").status == 0


def printing(format, then=""):
    return saved(wrapped(f'{OUT}vyre.print "{format}", %t\n{STORE}\n{then}', 2))


def test_what_a_kernel_prints_comes_first_in_the_output():
    lines = "lane\t0\nlane\t1\n"
    assert vyre("run", printing(r"lane\t%u\n")).out.startswith(f"{lines}out: 4 x uint32: 0 1 ")
    assert vyre("run", "k.vyre", "--out", "out=out.npy").out == lines
    assert vyre("run", "k.vyre", "--out", "out=out.npy", "-o", "log").out == ""
    assert Path("log").read_text() == vyreir.run(vyreir.load("k.vyre")).printed == lines


def test_printed_text_is_whole_lines_that_no_terminal_obeys():
    assert vyre("run", printing(r"\1B[%um")).out.startswith("\ufffd[0m\ufffd[1m\nout: ")


def test_what_was_printed_before_a_trap_is_shown():
    done = vyre("run", printing(r"at %u\n", 'vyre.trap "stop"'), "-o", "log")
    assert (done.status, Path("log").exists()) == (1, False)
    assert "\nat 0\nat 1\nk.vyre:6:1: error: thread (0, 0, 0)" in done.err


def test_printed_text_and_an_array_cannot_share_a_file():
    words = [program("vyre-run"), printing("%u"), "--out", "out=log"]
    with open("log", "w") as log:
        done = subprocess.run(words, stdout=log, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 2 and "two outputs would be written to one file" in done.stderr
