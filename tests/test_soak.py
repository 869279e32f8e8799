"""A tiny soak, and that the soak finds a fault, shrinks it, and can run it again."""

import re
from unittest.mock import Mock

import pytest

from helpers.running import wrapped
from helpers.support import package, program
from oracles import mock_gpu
from soak import legs
from soak.__main__ import main
from soak.cases import FORMAT_LEGS, Case
from soak.faults import FAULTS, erases_an_unused_atomic, first_failure, planted
from soak.legs import WRONG, failures_in
from soak.tally import Tally
from vyreir import formats
from vyreir.syntax.printer import print_kernel
from vyreir.transforms.registry import PASSES


def test_a_tiny_soak_passes_every_check(capsys):
    program("mlir-opt"), program("g++"), package("clang"), package("cuda")
    assert main(["--count=8", "--seed=30", "--jobs=2", "--everything"]) == 0
    report = capsys.readouterr().out
    assert report.startswith("seed 30\n") and "\n8 kernels, 0 failed" in report
    for row in (*PASSES, "plain interpreter", *FORMAT_LEGS):
        assert re.search(rf"(?m)^{re.escape(row)} +[1-9]", report), row


def test_each_format_and_outside_check_sees_a_wrong_writer(monkeypatch):
    program("mlir-opt"), program("g++"), package("clang"), package("cuda")
    text = wrapped("""%out = vyre.binding "out" slot 0 global write_only : memref<32xui32>
        %t = vyre.local_id x %c = vyre.const 12345 : ui32 vyre.store %c, %out[%t] : ui32""")
    case = Case(0, "sm_90", 0, [], FORMAT_LEGS, text)
    assert failures_in([case], Tally()) == []

    def spoiled(text):
        return text.replace("12345", "12346")

    write, compiled = formats.write, mock_gpu.compile_for_host
    monkeypatch.setattr(formats, "write", lambda *args: spoiled(write(*args)))
    monkeypatch.setattr(legs, "print_kernel", lambda kernel: spoiled(print_kernel(kernel)))
    wrong = Mock(side_effect=lambda text, target: compiled(spoiled(text), target))
    wrong.cache_info = compiled.cache_info
    monkeypatch.setattr(mock_gpu, "compile_for_host", wrong)
    found = failures_in([case], Tally())
    assert [(each.leg, each.kind) for each in found] == [(leg, WRONG) for leg in FORMAT_LEGS]


def test_every_rewrite_has_a_fault():
    assert {name for name, _ in FAULTS} == {n for n in PASSES if not n.startswith("analyze-")}


@pytest.mark.parametrize("name", ["shared-promote", "canonicalize"])
def test_a_planted_fault_is_caught(name):
    assert first_failure(name, dict(FAULTS)[name], range(300))


def test_a_failure_is_shrunk_to_a_file_that_fails_again(tmp_path):
    found = first_failure("dce", erases_an_unused_atomic, range(300)).case
    with planted(erases_an_unused_atomic):
        assert main(["--count=1", f"--seed={found.seed}", "--jobs=1", f"--out={tmp_path}"]) == 1
        [path] = tmp_path.iterdir()
        assert main([f"--replay={path}"]) == 1
    assert main([f"--replay={path}"]) == 0
    small = Case.read(path.read_text())
    assert "vyre.atomic" in small.text and "vyre.store" not in small.text
    assert small.pipeline == ["dce"] and small.text.count("= vyre.") < found.text.count("= vyre.")
