"""Each path of data/cases/projects gives its right answer with only `--fail-on warning`."""

import json
from typing import NamedTuple

import pytest

from helpers.commands import vyre
from helpers.support import DATA, package

PROJECTS = DATA / "cases/projects"


class Right(NamedTuple):
    status: int
    kernels: int | None = None
    """How many are audited."""
    warnings: tuple[str, ...] | None = None
    """Each as `FILE:LINE CODE`."""
    says: str = ""
    """On standard error."""


ANSWERS = {
    # Launches
    "naive.cu": Right(3, kernels=1, warnings=("naive.cu:3 W-COALESCE-STRIDED",)),
    "grid_ignored.cu": Right(3, kernels=1, warnings=("grid_ignored.cu:2 W-COALESCE-STRIDED",)),
    "two_launches.cu": Right(3, kernels=2, warnings=("two_launches.cu:5 W-BANK-CONFLICT",)),
    "dispatch.cu": Right(3, kernels=1, warnings=("dispatch.cu:1 W-COALESCE-STRIDED",)),
    "proj": Right(3, kernels=1, warnings=("proj/k.cuh:5 W-BANK-CONFLICT",)),
    # Sizes
    "one_lane.cu": Right(0, kernels=1, warnings=()),
    # The language
    **dict.fromkeys(("is_same_v.cu", "template_fn.cu", "nested_struct.cu"), Right(0, 1, ())),
    "braced_for.cu": Right(0, kernels=1, warnings=()),
    "refusals.cu": Right(3, kernels=7),
    # Libraries and other languages
    "builtins.cu": Right(0, kernels=3),
    "func_name.cu": Right(0, kernels=1),
    "hipmix": Right(3, kernels=2, warnings=("hipmix/t.hip:6 W-BANK-CONFLICT",), says="for sm_90"),
    "scan.cl": Right(1, says="scan.cl: error: OpenCL C is not read"),
    "pairs.wgsl": Right(1, says="pairs.wgsl: error: WGSL is not read"),
    # Headers and files
    "host_only.cu": Right(0, kernels=0),
    "proj/inst/a.cu": Right(3, kernels=1, warnings=("proj/k.cuh:5 W-BANK-CONFLICT",)),
}


@pytest.mark.parametrize("path", ANSWERS)
def test_answer(path, monkeypatch):
    package("clang")
    monkeypatch.chdir(PROJECTS)
    right, done = ANSWERS[path], vyre("audit", path, "--fail-on=warning", "--format=json")
    assert done.status == right.status and right.says in done.err, done.err
    kernels = json.loads(done.out or '{"kernels": []}')["kernels"]
    assert right.kernels in (None, len(kernels))
    findings = [f for kernel in kernels for f in kernel["findings"] if f["severity"] != "note"]
    warnings = [f"{f['location']['file']}:{f['location']['line']} {f['code']}" for f in findings]
    assert right.warnings in (None, tuple(warnings))
