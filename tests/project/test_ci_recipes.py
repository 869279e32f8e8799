"""The commands of the pre-commit hook and of the documented workflow."""

import json
import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from helpers.commands import vyre
from helpers.projects import conflicting, refused, write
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
