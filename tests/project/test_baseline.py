"""A baseline fails only what is new."""

import json
import os
from pathlib import Path

import pytest

from helpers.commands import vyre
from helpers.projects import conflicting, refused, write
from helpers.support import package

OLD = conflicting() + refused()
READ = "t[threadIdx.x][threadIdx.y];\n"
MILD = OLD.replace(READ, "t[threadIdx.x / 16][threadIdx.x % 16];\n")


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    package("clang")
    monkeypatch.chdir(tmp_path)


def record(path="src"):
    done = vyre("audit", path, "--write-baseline", "ci/base.json", "--fail-on", "note")
    assert done.status == 0, done.err
    return json.loads(Path("ci/base.json").read_text())["entries"]


def gate(path="src", baseline="ci/base.json"):
    return vyre("audit", path, "--baseline", baseline, "--fail-on", "warning")


@pytest.mark.parametrize(
    ("before", "after", "status"),
    [
        (OLD, "// moved\n\n" + refused() + conflicting(), 0),
        (OLD, OLD.replace(READ, "2 * " + READ), 0),
        (OLD, MILD, 0),
        (MILD, OLD, 3),
        (OLD, OLD.replace(READ, READ + "p[1024 + threadIdx.x] = t[threadIdx.x][0];\n"), 3),
        (OLD, OLD + conflicting("other").replace("go", "run"), 3),
        (OLD, OLD + refused("worse"), 1),
    ],
    ids=["moved", "edited", "milder", "graver", "one more access", "new kernel", "new refusal"],
)
def test_only_what_is_new_fails(before, after, status):
    write({"src/k.cu": before, "ci/base.json": ""})
    record()
    write({"src/k.cu": after})
    done = gate()
    assert done.status == status and "'bad'" not in done.err
    assert ("bank conflict" in done.out) == (status == 3)


def test_it_follows_a_file_and_holds_from_any_folder(tmp_path, monkeypatch):
    write({"src/k.cu": OLD, "ci/base.json": ""})
    record()
    write({"src/copy.cu": conflicting()})
    assert gate("src/copy.cu").status == 3
    os.remove("src/copy.cu"), os.rename("src/k.cu", "src/renamed.cu")
    monkeypatch.chdir("src")
    assert gate(".", "../ci/base.json").status == gate(tmp_path, "../ci/base.json").status == 0


def test_a_run_keeps_the_entries_of_files_that_it_excludes():
    write({"src/a.cu": OLD, "src/old/b.cu": conflicting("b"), "ci/base.json": ""})
    entries = record()
    done = vyre("audit", "src", "--exclude", "old/", "--write-baseline", "ci/base.json")
    assert done.status == 0 and json.loads(Path("ci/base.json").read_text())["entries"] == entries
    write({"src/old/b.cu": "__global__ void b() {}"})
    named = vyre("audit", "src/old/b.cu", "--exclude", "old/", "--baseline", "ci/base.json")
    assert "1 of its entries is no longer found" in named.err


def test_what_the_baseline_of_the_settings_holds_can_be_shown():
    write({"src/k.cu": conflicting(), "ci/base.json": "", "vyre.toml": 'baseline = "ci/base.json"'})
    entries = record()
    assert "it silences 1 finding, which --no-baseline shows" in vyre("audit", "src").err
    done = vyre("audit", "src", "--no-baseline", "--fail-on", "warning")
    assert done.status == 3 and "32-way bank conflict" in done.out
    for flag in ("-o", "--write-baseline"):
        assert vyre("audit", "src", "--no-baseline", flag, "ci/base.json").status == 2
    assert json.loads(Path("ci/base.json").read_text())["entries"] == entries


def test_a_run_on_one_file_keeps_the_entries_of_others():
    write({"src/a.cu": OLD, "src/b.cu": conflicting("b"), "ci/base.json": ""})
    record("src/a.cu"), record("src/b.cu")
    assert "no longer" not in gate("src/b.cu").err
    write({"src/a.cu": refused()})
    assert "1 of its entries is no longer found" in gate("src/a.cu").err
    assert [(each["file"], each["code"]) for each in record("src/a.cu")] == [
        ("../src/a.cu", "E-REFUSED"),
        ("../src/b.cu", "W-BANK-CONFLICT"),
    ]


OLD_PTX = ".version 1.4\n.target sm_20\n.address_size 32\n.entry k() { ret; }\n"
HIDDEN = "#ifdef OTHER\n" + conflicting() + "#endif\n"


def test_a_file_that_is_refused_whole_is_held_and_keeps_its_entries():
    write({"src/a.cu": OLD, "src/b.cu": HIDDEN, "src/old.ptx": OLD_PTX, "ci/base.json": ""})
    known = record()
    done = gate()
    assert done.status == 0 and "2 files refused" in done.out
    assert done.err == "ci/base.json: note: it silences 1 finding, which --no-baseline shows\n"
    write({"src/a.cu": HIDDEN, "src/b.cu": ""})
    assert gate().status == 1
    entries = record()
    assert [each for each in entries if each["kernel"]] == [e for e in known if e["kernel"]]
    assert [each["file"] for each in entries if not each["kernel"]] == [
        "../src/a.cu",
        "../src/old.ptx",
    ]
    assert vyre("audit", "src", "--ignore=E-REFUSED:a.cu", "--ignore=E-REFUSED:old.ptx").status == 0


def test_a_new_access_in_any_instance_fails():
    text = """template <int N> __global__ void k(float* p) {
  __shared__ float t[1024];
  float sum = t[threadIdx.x * N];
  //
  p[threadIdx.x] = sum;
}
void go(float* p) { k<32><<<1, 32>>>(p); k<8><<<1, 32>>>(p); }
"""
    write({"src/k.cu": text, "ci/base.json": ""})
    record()
    write({"src/k.cu": text.replace("//", "if (N == 8) sum += t[threadIdx.x * 2 + 512];")})
    assert gate().status == 3


def test_a_refusal_can_be_ignored():
    write({"k.cu": refused(), "c.cu": "// vyre-audit: ignore E-REFUSED\n" + refused()})
    assert vyre("audit", "k.cu", "--ignore", "E-REFUSED:other").status == 1
    for args in (["k.cu", "--ignore", "E-REFUSED:bad"], ["c.cu"]):
        done = vyre("audit", *args, "--format", "json")
        assert (done.status, done.err) == (0, "")
        assert [each["silenced"] for each in json.loads(done.out)["errors"]] == [True]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"baseline_version": 2}', "1:1: error: the baseline has version 2"),
        ("{\n<<<<<<< HEAD", "2:1: error: this is no baseline"),
        ('{"baseline_version": 1, "entries": [{}]}', "entries[0] has no field 'file'"),
        (OLD, "1:1: error: this is no baseline"),
    ],
    ids=["newer", "unmerged", "incomplete", "source"],
)
def test_another_kind_of_file_is_refused_and_kept(text, words):
    write({"k.cu": OLD, "base": text})
    for flag in ("--baseline", "--write-baseline"):
        done = vyre("audit", "k.cu", flag, "base")
        assert done.status == 1 and words in done.err
    assert Path("base").read_text() == text


@pytest.mark.parametrize(
    "wrong", ["absent.cu", "--arg=n=1", "--kernel=other", "bad.vyre", "--config=c"]
)
def test_bad_input_writes_none(wrong):
    write({"k.cu": OLD, "bad.vyre": "?", "c": '[[kernel]]\nname = "k"\nargs = { n = 1 }'})
    assert vyre("audit", "k.cu", wrong, "--write-baseline", "base.json").status == 1
    assert not os.path.exists("base.json")
