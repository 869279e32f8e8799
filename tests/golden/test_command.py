"""vyre-golden as a user runs it. Most RUN lines use sed, which starts sooner than a pass."""

import os
import random
import re
import shutil
import subprocess

import pytest
from filecheck.matcher import Matcher
from filecheck.options import parse_argv_options

from helpers.commands import vyre
from helpers.support import EXAMPLES, SCRIPTS, program

NOTE = "// NOTE: Checks are written by vyre-golden\n"
CODE = "grep -v '^ *// [A-Za-z]' %s"
RUN = f"// RUN: {CODE} | FileCheck %s\n"


def kernel(name, value=3):
    return (
        f"vyre.kernel @{name} workgroup [1, 1, 1] {{\n"
        f"  %0 = vyre.const {value} : ui32\n  %sum = vyre.add %0, %0 : ui32\n}}\n"
    )


@pytest.fixture
def test(tmp_path, monkeypatch):
    """A test's path, in a suite outside the repository."""
    monkeypatch.chdir(tmp_path)
    # The suite's settings take the PATH of an environment that has been activated.
    monkeypatch.setenv("PATH", str(SCRIPTS), prepend=os.pathsep)
    shutil.copy(EXAMPLES / "custom_pass/lit.cfg.py", tmp_path)
    return tmp_path / "k.vyre"


def generated(test, text, *flags):
    test.write_bytes(text if isinstance(text, bytes) else text.encode())
    assert vyre("golden", test.name, *flags) == (0, "", f"{test.name}: updated\n")
    assert vyre("golden", "--check", test.name) == (0, "", "")
    return test.read_text(errors="replace")


def verdicts(test, output, *flags):
    """Whether each of the two FileChecks accepts the output."""
    given = test.with_name("given")
    given.write_bytes(output.encode())
    arguments = [str(test), "--input-file", str(given), *flags]
    done = subprocess.run([program("FileCheck"), *arguments], capture_output=True)
    # In this process, since starting Python is most of its time.
    status = Matcher.from_opts(parse_argv_options(["filecheck", *arguments])).run()
    return {done.returncode == 0, status == 0}


def labels(text):
    return re.findall(r"(\w+)-LABEL: .*?@(\w+)", text)


def test_a_golden_fails_when_the_pass_is_broken(test):
    source = (EXAMPLES / "transpose_shaped.vyre").read_text()
    generated(test, "// RUN: vyre-opt %s --bank-pad=strategy=swizzle | FileCheck %s\n" + source)
    right = vyre("opt", test, "--bank-pad=strategy=swizzle").out
    assert verdicts(test, right) == {True}
    assert verdicts(test, re.sub(r"%(\w+)", r"%renamed_\1", right)) == {True}
    broken = [
        vyre("opt", test).out,
        vyre("opt", test, "--bank-pad=strategy=pad").out,
        right.replace("const 31", "const 310"),
        right.replace("vyre.xor", "vyre.or", 1),
        right.replace("vyre.and %row", "vyre.and %tx"),
        right.replace("  vyre.barrier\n", ""),
        right.replace("vyre.barrier", "vyre.barrier subgroup"),
        right.replace("  vyre.barrier\n", "  vyre.barrier\n" * 2),
        right + kernel("extra"),
    ]
    assert [verdicts(test, each) for each in broken] == [{False}] * len(broken)


def test_checks_cannot_match_their_own_echo(test):
    test = test.with_suffix(".mlir")
    source = (
        "// RUN: sed 's/4xf32/5xf32/' %s | FileCheck %s\n"
        "module {\n  // About f.\n"
        "  func.func @f(%a: memref<4xf32>) {  // trailing\n\n    // CHECK: old\n\n"
        "    %b = memref.alloc() : memref<4xf32>\n    // Inside.\n    return\n  }\n}\n"
    )
    text = generated(test, source)
    assert verdicts(test, text.replace("4xf32", "5xf32")) == {True}
    assert verdicts(test, text) == {False}
    assert [text.count(each) for each in ("About f", "trailing", "Inside", "old\n")] == [1, 1, 1, 0]


def test_each_cuda_kernel_has_a_label_above_its_whole_definition(test):
    heads = [
        "__global__ void plain(int *p)",
        "template <int N>\n__global__ void __launch_bounds__(N) generic(int *p)",
        'extern "C" __global__ void __launch_bounds__(256)\nbelow(int *p)',
    ]
    code = "".join(f"{head} {{\n  *p = 1;\n}}\n" for head in heads)
    text = generated(test.with_suffix(".cu"), "// RUN: sed s/=.1/=2/ %s | FileCheck %s\n" + code)
    assert re.findall(r"LABEL.*\b(\w+)\(int", text) == ["plain", "generic", "below"]
    assert all(f"\n{head}" in text for head in heads)


def test_a_stale_test_is_shown_and_then_refreshed(test):
    stale = generated(test, RUN + kernel("k")).replace("%0 = vyre.const 3", "%0 = vyre.const 4")
    test.write_text(stale)
    done = vyre("golden", "--check", test.name)
    assert done.status == 1 and "k.vyre: error: the checks are stale" in done.err
    assert re.findall(r"(?m)^([-+])// .*const (\d)", done.out) == [("-", "3"), ("+", "4")]
    assert test.read_text() == stale
    subprocess.run([program("git"), "apply"], input=done.out, text=True, check=True)
    assert test.read_text() == generated(test, stale)


def test_only_checks_are_replaced(test):
    own = RUN + "\n// About a.\n// OTHER: not read by any run\n"
    hint = "// expected-remark @below {{stays above its line}}\n"
    old = "// CHECK-LABEL: gone\n// CHECK-COUNT-2: gone\n"
    trailing = kernel("a").replace("ui32\n", "ui32 // CHECK: gone\n", 1)
    test.write_text(f"{own}{hint}{old}{trailing}\n// CHECK-NOT: gone\n\n// The end.\n")
    assert vyre("golden", test).status == 0
    text = test.read_text()
    assert re.sub(r"// CHECK.*\n", "", text) == f"{NOTE}{own}{hint}{kernel('a')}\n// The end.\n"
    assert hint + "vyre.kernel" in text


def test_prefixes_share_what_comes_out_the_same(test):
    runs = (
        f"// RUN: {CODE} | FileCheck %s -check-prefix ALL --check-prefix=OLD\n"
        f"// RUN: {CODE} | sed 's/ 7 / 8 /' > %t\n"
        "// RUN: FileCheck --input-file %t %s \\\n// RUN:   --check-prefixes=IDLE,ALL,NEW\n"
        f"// RUN: {CODE} | sed 's/ 7 / 8 /; /@c/,$d' > %t && FileCheck %s -check-prefix=CUT < %t\n"
    )
    code = kernel("a") + kernel("b", 7) + kernel("c")
    text = generated(test, runs + code)
    assert [" ".join(each) for each in labels(text)] == (
        ["ALL a", "CUT a", "OLD b", "IDLE b", "CUT b", "ALL c"]
    )
    assert verdicts(test, code, "--check-prefixes=ALL,OLD") == {True}
    assert verdicts(test, code.replace(" 7 ", " 8 "), "--check-prefixes=IDLE,ALL,NEW") == {True}
    assert verdicts(test, code, "--check-prefixes=IDLE,ALL,NEW") == {False}


def test_a_prefix_with_nothing_left_to_check_is_still_used(test):
    runs = "".join(RUN.replace("%s\n", f"%s --check-prefixes=CHECK,{own}\n") for own in "AB")
    assert labels(generated(test, runs + kernel("k"))) == [("CHECK", "k")]
    assert verdicts(test, kernel("k"), "--check-prefixes=CHECK,B") == {True}
    assert verdicts(test, kernel("k") + "more\n", "--check-prefixes=CHECK,B") == {False}


def test_split_files_and_messages(test):
    runs = (
        "// RUN: not vyre-opt %s -split-input-file -mlir-print-op-generic 2> %t | FileCheck %s\n"
        "// RUN: FileCheck %s --check-prefix=SAID < %t\n"
    )
    parts = [kernel("k", 1), kernel("k", -2), kernel("k", 3)]
    text = generated(test, runs + "// -----\n".join(parts))
    first, wrong, last = text.split("// -----\n")
    assert re.findall(r"CHECK.*value = (\d)", first + "|" + last) == ["1", "3"]
    assert "value = 3" in last and "// CHECK" not in wrong and "CHECK-NOT" in last
    assert re.search(r"SAID: +{{\.\*}}k.vyre:{{\[0-9\]\+}}:\d+: error", wrong)
    moved = test.parent / "deeper" / test.name
    moved.parent.mkdir()
    moved.write_text(text.replace(runs, runs + "\n\n"))
    assert vyre("golden", "--check", moved) == (0, "", "")
    done = vyre("opt", moved, "-split-input-file", "-mlir-print-op-generic")
    assert verdicts(moved, done.out) == verdicts(moved, done.err, "-check-prefix=SAID") == {True}


def test_a_prefix_of_ones_own_is_kept(test):
    mine = f"// RUN: {CODE} | FileCheck %s --check-prefix=MINE\n// MINE-NOT: vyre.mul\n"
    text = generated(test, RUN + mine + kernel("k"), "--prefix", "CHECK")
    assert text.startswith(NOTE.replace("\n", " --prefix CHECK\n") + RUN + mine)
    assert labels(text) == [("CHECK", "k")]


def test_a_folder_leaves_written_checks_alone(test):
    written = RUN + "// CHECK: vyre.add\n" + kernel("k")
    test.write_text(written)
    assert "no test in the folder" in vyre("golden", ".").err
    test.with_name("new.vyre").write_text(RUN + kernel("k"))
    test.with_name("plain.vyre").write_text("// RUN: false\n")
    test.with_name("bad.vyre").write_text("// RUN: false | FileCheck %s\n")
    done = vyre("golden", ".")
    assert done.status == 1 and done.err.endswith("new.vyre: updated\n")
    assert "plain" not in done.err and test.read_text() == written


@pytest.mark.parametrize(
    ("runs", "said"),
    [
        (RUN + "// RUN: false\n", "k.vyre:2:4: error: the RUN line failed: 'false' ended with"),
        ("// RUN: grep vyre %s absent | FileCheck %s\n", "absent: No such file"),
        ("// RUN: grep x one two | FileCheck %s\n", "directory\nnote: it said: grep: two: No"),
        ("// RUN: no-such-tool | FileCheck %s\n", "command not found"),
        ("// RUN: true | FileCheck %s\n", "gets no input"),
        ("// RUN: true\n", "no RUN line has FileCheck"),
        ("", "has no 'RUN:' line"),
        ("// RUN: true \\\n", "unterminated"),
        ("// RUN: echo 'a | FileCheck %s\n", "cannot read this RUN line"),
        ("// RUN: echo a | FileCheck %s --check-prefix\n", "expected one argument"),
        ("// RUN: echo a | FileCheck %s --check-prefixes=A,\n", "cannot be a prefix"),
        (RUN + f"// RUN: {CODE} | sed s/3/4/ | FileCheck %s\n", "different text for 'k'"),
        ("// RUN: date +%%N | FileCheck %s\n", "fails with its new checks"),
    ],
)
def test_a_failure_leaves_the_file_as_it_was(test, runs, said):
    text = runs + "// CHECK: old\n" + kernel("k")
    test.write_text(text)
    done = vyre("golden", test.name)
    assert (done.status, done.out) == (1, "") and said in done.err
    assert test.read_text() == text
    assert {each.name for each in test.parent.iterdir()} == {"k.vyre", "lit.cfg.py"}


@pytest.mark.parametrize("line", ["REQUIRES: a-gpu", "XFAIL: *"])
def test_what_lit_does_not_expect_to_pass_is_left(test, line):
    test.write_text(text := f"// {line}\n{RUN}{kernel('k')}")
    done = vyre("golden", test)
    assert done.status == 0 and "warning: left alone" in done.err and test.read_text() == text


def test_the_suite_gives_substitutions_and_none_is_needed(test):
    config = test.with_name("lit.cfg.py")
    config.write_text(
        config.read_text() + "config.substitutions.append(('%word', lit_config.params['word']))"
    )
    test.write_text("# DEFINE: %{say} = echo %word\n# RUN: %{say} | FileCheck %s\n")
    assert "cannot load" in vyre("golden", test).err
    assert vyre("golden", test, "-Dword=3").status == 0
    assert test.read_text().endswith("# CHECK:       {{^ *}}3{{$}}\n# CHECK-NOT:   {{.+}}\n")
    assert verdicts(test, "13\n") == verdicts(test, "31\n") == {False}
    config.unlink()
    assert labels(generated(test, RUN + kernel("k"))) == [("CHECK", "k")]


def test_no_output_may_be_pinned(test):
    generated(test, "// RUN: true | FileCheck %s --allow-empty\n")
    assert verdicts(test, "", "--allow-empty") == {True}
    assert verdicts(test, "a warning\n", "--allow-empty") == {False}


@pytest.mark.parametrize("flags", ["--match-full-lines", "--match-full-lines --strict-whitespace"])
def test_whole_lines(test, flags):
    code = "module {\n  func.func @f(%a: f32) {\n    return\n  }\n" + kernel("k") + "}\n"
    generated(test, f"// RUN: {CODE} | FileCheck %s {flags}\n{code}")
    assert verdicts(test, code, *flags.split()) == {True}


def test_a_file_keeps_the_way_it_was_saved(test):
    def saved(text):
        return b"\xef\xbb\xbf" + text.rstrip().replace("\n", "\r\n").encode()

    source = "// Title\n" + RUN.replace("^ *// [A-Za-z]", "//") + kernel("k")
    clean = generated(test, source)
    generated(test, saved(source))
    assert test.read_bytes() == saved(clean)
    generated(test, source.replace("Title\n", "Title\r\n"))
    assert test.read_bytes().endswith(b"\r\n" + kernel("k").encode())
    assert b"Title\r\n" in test.read_bytes() and b"FileCheck %s\n" in test.read_bytes()
    for data, said in [(source.encode("utf-16"), "UTF-16"), (b"\r".join([b"//"] * 2), "carriage")]:
        test.write_bytes(data)
        assert said in vyre("golden", test).err and test.read_bytes() == data


PIECES = [
    *"{}[]()\\$*|.^%#\"'<>:,= \t",
    *("{{", "}}", "[[", "]]", "[[X]]", "[[#", "{{.*}}", "//", "// -----", "/usr/lib/", "é", "\x1b"),
    *("RUN:", "END.", "CHECK:", "CHECK-NOT:", "XFAIL:", "REDEFINE:", "COM:", "line 7", "12"),
    *("%a", "%1", "%12", "%run", "%check", " = ", "%a: ", "word", "\n", "\n", "\n\n"),
    *("\nvyre.kernel @k {\n", "\nfunc.func @k(%a: f32) {\n", "\n// -----\n"),
]


@pytest.mark.parametrize("seed", range(3))
def test_any_text_passes_its_own_checks(test, seed):
    output = "".join(random.Random(seed).choices(PIECES, k=600)) + "\n"
    test.with_name("output").write_text(output)
    generated(test, "// RUN: FileCheck %s < %S/output\n")
    assert verdicts(test, output) == {True}
    assert verdicts(test, output.replace("word", "ward")) == {False}
