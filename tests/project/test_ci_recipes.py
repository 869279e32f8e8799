"""The pre-commit hook, the documented workflow, and runs on part of a project."""

import json
import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from helpers.commands import vyre
from helpers.projects import audited, conflicting, refused, write
from helpers.support import ROOT, SCRIPTS, package


@pytest.fixture(autouse=True)
def _in_a_project(tmp_path, monkeypatch):
    package("clang")
    monkeypatch.chdir(tmp_path)
    write({".git/HEAD": "", "src/k.cu": conflicting()})


def test_the_hook_fails_until_the_baseline_holds_the_finding():
    hook = dict(re.findall(r"(?m)^  (\w+): (.*)", (ROOT / ".pre-commit-hooks.yaml").read_text()))
    args = [*shlex.split(hook["entry"])[1:], *json.loads(hook["args"])]
    assert re.search(hook["files"], "src/k.cu") and not re.search(hook["files"], "README.md")
    done = vyre("audit", *args)
    assert done.status == 3 and done.out.startswith("src/k.cu:5:39: warning: 32-way")
    write({"vyre.toml": 'baseline = "base.json"'})
    assert "--write-baseline base.json" in vyre("audit", *args).err
    vyre("audit", ".", "--write-baseline", "base.json")
    assert vyre("audit", *args).status == 0


def test_the_workflow_annotates_and_leaves_sarif_though_the_gate_fails():
    write({"src/bad.cu": refused()})
    steps = re.findall(r"run: (vyre-audit .*)", (ROOT / "docs/projects.md").read_text())
    env = os.environ | {"PATH": f"{SCRIPTS}{os.pathsep}{os.environ['PATH']}"}
    gate, sarif = (subprocess.run(e, shell=True, env=env, capture_output=True) for e in steps)
    assert (gate.returncode, sarif.returncode) == (1, 0)
    assert b"file=src/k.cu,line=5" in gate.stdout and b"file=src/bad.cu,line=1" in gate.stdout
    (result,) = json.loads(Path("audit.sarif").read_text())["runs"][0]["results"]
    assert result["locations"][0]["physicalLocation"]["artifactLocation"]["uri"] == "src/k.cu"


@pytest.mark.parametrize("path", ["inc", "inc/k.cuh"])
def test_a_header_alone_takes_the_projects_launches(path):
    header = "template <int N> __global__ void g(float* p) { p[threadIdx.x * N] = 0; }\n"
    launch = '#include "k.cuh"\nvoid run(float* p) { g<%d><<<1, 64>>>(p); }\n'
    write({"inc/k.cuh": header, "src/k.cu": launch % 8 + conflicting() + refused()})
    write({"old/k.cu": launch % 4, "vyre.toml": 'exclude = ["old"]'})
    done = vyre("audit", path, "--format=json")
    (kernel,) = json.loads(done.out)["kernels"]
    assert (done.status, kernel["kernel_id"], kernel["workgroup"]) == (0, "g<8>", [64, 1, 1])
    assert kernel["location"]["file"] == "inc/k.cuh"
    write({"src/k.cu": '#if 0\n#include "k.cuh"\n#endif\n' + conflicting()})
    assert [each["location"]["file"] for each in audited(path)] == ["inc/k.cuh"]
