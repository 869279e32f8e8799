"""When `--keep-format` is the default, and what it gives for formats other than MLIR."""

import json
import shutil
from pathlib import Path

import pytest

from helpers.commands import vyre
from helpers.support import DATA, EXAMPLES, package, program
from vyreir.syntax import round_trip

NOTE = "note: only the kernels are converted: any host code"


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_suffix_of_the_output_decides():
    program("mlir-opt")
    text = Path(shutil.copy(DATA / "cases/mlir/with_host.mlir", "k.mlir")).read_text()
    for flags in (["-o", "out.vyre"], ["-o", "out.mlir", "--print-op-generic"]):
        assert vyre("opt", "k.mlir", "-p", "bank-pad", *flags).err.count(NOTE) == 1
        assert "vyre.kernel" in Path(flags[1]).read_text()
    assert NOTE in vyre("translate", "--to", "mlir", "k.mlir").err
    assert vyre("opt", "k.mlir", "--keep-format", "--print-op-generic").status == 2
    assert vyre("opt", "k.mlir", "-p", "flatten-buffers", "-o", "k.mlir").status == 1
    assert Path("k.mlir").read_text() == text
    for path in ("out.MLIR", "k.mlir"):
        assert vyre("opt", "k.mlir", "-p", "bank-pad", "-o", path) == (0, "", "")
        assert Path(path).read_text() == text.replace("32x32xf32", "32x33xf32")


def test_the_round_trip_is_verified_before_and_after(monkeypatch):
    program("mlir-opt")
    seen = []
    monkeypatch.setattr(round_trip, "verify_round_trip", lambda module: seen.append(str(module)))
    flags = ["--bank-pad", "--keep-format", "--verify-roundtrip"]
    assert vyre("opt", DATA / "cases/mlir/with_host.mlir", *flags).status == 0
    assert ["32x33" in each for each in seen] == [False, True]


def test_an_expected_error_does_not_empty_a_part_of_the_input():
    text = '"a.b"(%x) : () -> () // expected-error {{one type for each}}\n// -----\n'
    Path("k.mlir").write_text(text)
    flags = ["--split-input-file", "--verify-diagnostics", "-p", "bank-pad"]
    assert vyre("opt", "k.mlir", *flags, "-o", "k.mlir").status == 0
    assert Path("k.mlir").read_text() == text


def test_cuda_gets_the_patch_of_diff():
    package("clang")
    text = (EXAMPLES / "transpose.cu").read_text().replace("\n", "\r\n").encode("utf-16")
    Path("k.cu").write_bytes(text)
    assert vyre("opt", "k.cu", "-p", "bank-pad", "-o", "k.cu").status == 0
    padded = text.decode("utf-16").replace("tile[TILE][TILE]", "tile[TILE][TILE + 1]")
    assert Path("k.cu").read_bytes() == padded.encode("utf-16") != text
    assert vyre("opt", "k.cu", "-p", "bank-pad", "-o", "again.cu").status == 0
    assert Path("again.cu").read_bytes() == Path("k.cu").read_bytes()


@pytest.mark.parametrize("option", ["strategy=swizzle", "budget=4096"])
def test_cuda_obeys_the_options_of_the_pass(option):
    package("clang")
    out = vyre("opt", EXAMPLES / "transpose.cu", "-p", f"bank-pad{{{option}}}", "--keep-format").out
    assert "tile[TILE][TILE];" in out and out != (EXAMPLES / "transpose.cu").read_text()


def test_a_descriptor_gives_a_descriptor():
    original = EXAMPLES / "column_sums.json"
    shutil.copy(original, "k.json")
    assert vyre("opt", "k.json", "--keep-format", "-p", "vec-pack").out == original.read_text()
    assert "what 'analyze-coalesce' changes" in (
        vyre("opt", "k.json", "--keep-format", "-p", "analyze-coalesce").err
    )
    assert vyre("opt", "k.json", "-p", "bank-pad,cse", "-o", "k.json").status == 0
    assert json.loads(Path("k.json").read_text())["bindings"]["slots"][-1]["element_count"] > 1024
    assert vyre("run", original, "--against", "k.json").status == 0


def test_a_users_pass_is_not_judged_by_its_name():
    Path("mine.py").write_text(
        "from vyreir.transforms.bank_pad import rewrite\n"
        "class Mine(rewrite.BankPad):\n"
        "    name = 'analyze-and-pad'\n"
    )
    keeping = "opt", EXAMPLES / "column_sums.json", "--keep-format", "--load", "mine.py", "-p"
    done = vyre(*keeping, "analyze-and-pad")
    assert done.status == 0 and done.out == vyre(*keeping, "bank-pad").out


@pytest.mark.parametrize(
    ("old", "new", "lost"),
    [('"id"', '"Owner": "me", "id"', "its field 'Owner'"), ('"matrix"', '"sums"', "slot")],
)
def test_a_descriptor_in_place_loses_nothing(old, new, lost):
    text = (EXAMPLES / "column_sums.json").read_text().replace(old, new, 1)
    Path("k.json").write_text(text)
    done = vyre("opt", "k.json", "-p", "bank-pad", "-o", "k.json")
    assert done.status == 2 and lost in done.err and Path("k.json").read_text() == text


def test_our_generic_form_is_kept_too():
    text = vyre("opt", EXAMPLES / "transpose.vyre", "--print-op-generic").out
    Path("k.vyre").write_text(text)
    assert vyre("opt", "k.vyre", "--keep-format").out == text
    assert vyre("opt", "k.vyre", "-o", "out.vyre").status == 0
    assert Path("out.vyre").read_text().startswith("vyre.kernel")


def test_our_own_text_comes_back_whole_unless_it_changes():
    path = EXAMPLES / "transpose.vyre"
    assert vyre("opt", path, "--keep-format", "-p", "vec-pack").out == path.read_text()
    assert "memref<1056xf32>" in vyre("opt", path, "--keep-format", "-p", "bank-pad").out
    assert "grid [9, 1, 1]" in vyre("opt", path, "--keep-format", "--grid", "9").out


@pytest.mark.parametrize("text", ["", "module {\n}\n", "memref.global @g : memref<1xf32>\n"])
def test_a_module_with_no_function_goes_through(text):
    program("mlir-opt")
    Path("piped").write_text(text)
    assert vyre("opt", "piped", "--keep-format", "--bank-pad", "--verify-roundtrip")[:2] == (
        0,
        text,
    )


@pytest.mark.parametrize(
    ("name", "flags", "is_told"),
    [
        ("k.mlir", [], True),
        ("k.cu", [], True),
        ("k.mlir", ["--print-op-generic"], False),
        ("k.vyre", [], False),
        ("k.txt", [], False),
    ],
)
def test_a_suffix_that_promises_another_format_gets_a_note(name, flags, is_told, tmp_path):
    done = vyre("opt", EXAMPLES / "transpose.vyre", *flags, "-o", tmp_path / name)
    assert done.status == 0 and ("holds .vyre text" in done.err) == is_told
