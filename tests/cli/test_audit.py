import json
import multiprocessing
import os
import shutil
import signal
import subprocess

import pytest

from helpers.audited import kernel_text
from helpers.support import EXAMPLES, command, package, program
from vyreir.cli import audit_job
from vyreir.cli.driver import run_command

CONFLICT = kernel_text("x * 8", space="shared")


@pytest.fixture
def audit(tmp_path, monkeypatch, capsys):
    """Runs the command in an empty folder. Gives its status, its output and its messages."""
    monkeypatch.chdir(tmp_path)

    def audit(*argv, files=None):
        for name, text in (files or {}).items():
            (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
            (tmp_path / name).write_text(text)
        return run_command("audit", list(map(str, argv))), *capsys.readouterr()

    return audit


def files_of(output):
    return [kernel["location"]["file"] for kernel in json.loads(output)["kernels"]]


@pytest.mark.parametrize(
    ("flags", "status"),
    [
        ([], 0),
        *((["--fail-on", level], 3) for level in ("note", "warning", "mild", "severe")),
        (["--fail-on", "critical"], 0),
        (["--fail-on", "note", "--ignore", "W-BANK-CONFLICT:k.vyre:11"], 0),
        (["--fail-on", "note", "--ignore", "W-BANK-CONFLICT:k.vyre:10"], 3),
        (["--fail-on", "note", "--ignore", "W-COALESCE-STRIDED,W-BANK-CONFLICT:k.vyre"], 0),
        (["--fail-on", "note", "--ignore", "W-BANK-CONFLICT,W-COALESCE-STRIDED:other"], 3),
        (["--fail-on", "note", "missing.vyre"], 1),
        (["--fail-on", "grave"], 2),
        (["--ignore", "W-BANK"], 2),
        (["--diff", "--format", "json"], 2),
    ],
)
def test_exit_status(audit, flags, status):
    assert audit("k.vyre", *flags, files={"k.vyre": CONFLICT})[0] == status


def test_a_comment_silences_a_finding(audit):
    text = CONFLICT.replace("] : f32", "] : f32  // vyre-audit: ignore W-BANK-CONFLICT")
    status, out, _ = audit("k.vyre", "--fail-on=note", files={"k.vyre": text})
    assert (status, out.count("\n")) == (0, 1) and "clean, 1 silenced" in out


@pytest.mark.parametrize(
    ("before", "after", "status"),
    [
        ("", "/* vyre-audit: ignore W-BANK-CONFLICT */", 0),
        ("/* vyre-audit: ignore W-BANK-CONFLICT */\n", "", 0),
        ("/* vyre-audit: ignore W-BANK-CONFLICT */ p[threadIdx.x] = 1;\n", "", 3),
        ("", "/* a // b */", 3),
    ],
)
def test_so_does_a_block_comment(audit, before, after, status):
    package("clang")
    body = f"__shared__ float s[1024];\n{before}s[threadIdx.x * 32] = 1; {after}\n"
    files = {"k.cu": f"__global__ void k(float *p) {{ {body} }}"}
    assert audit("k.cu", "--block=32", "--fail-on=mild", files=files)[0] == status


def test_a_header_is_taken_for_cuda_whatever_its_suffix(audit):
    package("clang")
    status, _, err = audit("common.h", files={"common.h": "#pragma once\nint twice(int);"})
    assert status == 0 and "the input holds no kernel" in err


def test_a_failed_gate_says_why_when_the_report_is_a_file(audit):
    flags = "k.vyre", "--format=sarif", "-o", "out"
    status, _, err = audit(*flags, "--fail-on=warning", files={"k.vyre": CONFLICT})
    assert status == 3 and err.startswith("k.vyre:11:") and "1 finding for --fail-on warning" in err
    assert audit(*flags, "--fail-on=critical") == (0, "", "")


@pytest.mark.parametrize(
    ("where", "status"), [("k", 0), ("k<int>", 0), ("k<char>", 3), ("d/e/", 0), ("d", 0), ("e", 3)]
)
def test_a_template_or_a_folder_can_be_silenced(audit, where, status):
    package("clang")
    files = {"d/e/t.cu": "template <class T> __global__ void k(T *p) { p[threadIdx.x * 8] = 0; }"}
    flags = "--kernel=k<int>", "--fail-on=mild", f"--ignore=W-COALESCE-STRIDED:{where}"
    assert audit("d", *flags, files=files)[0] == status


def test_cuda_authors_are_told_which_promise_a_rewrite_lacks(audit):
    package("clang")
    text = """__global__ void k(float *p) { PROMISE;
                p[threadIdx.x * 2] = 0; p[threadIdx.x * 2 + 1] = 1; }"""
    assert "__builtin_assume_aligned" in audit("k.cu", "-DPROMISE=", files={"k.cu": text})[1]
    promise = "-DPROMISE=p = (float *)__builtin_assume_aligned(p, 8)"
    assert "k: clean; 64 sectors (128 as written)" in audit("k.cu", promise)[1]
    out = audit("k.cu", promise, "--as-written")[1]
    assert "run: vyre-opt -p vec-pack FILE | vyre-translate --to cuda" in out


def test_folders_are_searched_in_order_and_other_json_is_passed_over(audit):
    files = dict.fromkeys(["d/b.vyre", "d/a/z.vyre", "d/c.VYRE", "d/.git/x.vyre"], CONFLICT)
    files |= {"d/a.run.json": '{"cases": []}', "d/tsconfig.json": "{ // no\n}", "d/notes.txt": "?"}
    audit("d", "--format=json", "-o", "d/report.json", files=files)
    status, out, err = audit("d", "d/b.vyre", "--format=json")
    assert (status, err, files_of(out)) == (0, "", ["d/a/z.vyre", "d/b.vyre", "d/c.VYRE"])
    assert audit("d/a.run.json")[0] == audit("d", "d/a.run.json")[0] == 1
    assert audit("d", files={"d/cut.json": '{"bindings": {"slots": ['})[0] == 1


def test_a_folder_with_nothing_to_audit_is_an_error(audit):
    status, out, err = audit("d", files={"d/notes.txt": ""})
    assert (status, out) == (1, "") and "the folder has no .vyre, " in err


@pytest.mark.parametrize("jobs", [1, 2])
def test_one_bad_file_does_not_stop_the_rest(audit, tmp_path, jobs):
    files = {"a.vyre": CONFLICT, "b.vyre": "vyre.kernel @", "c.vyre": CONFLICT}
    status, _, err = audit(*files, "--format=json", "-o", "out", "-j", jobs, files=files)
    out = (tmp_path / "out").read_text()
    assert (status, files_of(out)) == (1, ["a.vyre", "c.vyre"]) and err.startswith("b.vyre:1:")
    assert [error["location"]["file"] for error in json.loads(out)["errors"]] == ["b.vyre"]


def test_the_output_is_left_alone_if_nothing_was_audited(audit, tmp_path):
    assert audit("bad.vyre", "-o", "out", files={"bad.vyre": "?", "out": "old"})[0] == 1
    assert (tmp_path / "out").read_text() == "old"


def test_an_argument_or_a_kernel_must_match_in_some_file(audit):
    both = EXAMPLES / "transpose_naive.vyre", EXAMPLES / "scan.vyre"
    status, out, err = audit(*both, "--arg", "n=7")
    assert (status, err) == (0, "") and "uses stride 7" in out
    status, out, err = audit(*both, "--kernel", "scan", "--format=json")
    assert (status, err, files_of(out)) == (0, "", [str(both[1])])
    for flags, message in [
        ([*both, "--arg", "nn=7"], "no input has a parameter 'nn'"),
        ([*both, "--kernel", "scam"], "no input has a kernel 'scam'"),
        ([both[1], "--kernel", "scam"], "did you mean 'scan'?"),
    ]:
        status, _, err = audit(*flags)
        assert status == 1 and message in err


def test_budgets(audit):
    flags = "--const-budget=10", "--shared-budget=20", "--format=json"
    (kernel,) = json.loads(audit(EXAMPLES / "convolution.vyre", *flags)[1])["kernels"]
    budgets = [
        kernel[key]["budget_bytes"] for key in ("const_buffer_promote", "shared_mem_promote")
    ]
    assert budgets == [10, 20]


def test_a_diff_applies_and_removes_the_conflict(audit, tmp_path):
    package("clang")
    shutil.copy(EXAMPLES / "transpose.cu", tmp_path)
    status, patch, err = audit("transpose.cu", "--diff", "--fail-on=mild")
    assert status == 3 and "32-way bank conflict" in err and "--diff" not in err
    assert "run: vyre-audit with --diff" in audit("transpose.cu")[1]
    assert command("git", "apply", stdin=patch, cwd=tmp_path).returncode == 0
    assert audit("transpose.cu", "--diff", "--fail-on=mild")[:2] == (0, "")


def test_a_diff_leaves_silenced_conflicts_alone(audit):
    package("clang")
    text = """__global__ void k() {
        __shared__ float a[32][32];
        __shared__ float b[32][32];
        a[threadIdx.x][0] = 1;  // vyre-audit: ignore W-BANK-CONFLICT
        b[threadIdx.x][0] = 1;
    }"""
    _, patch, err = audit("k.cu", "--diff", "--block=32,8", files={"k.cu": text})
    assert "b[32][33]" in patch and "a[32][33]" not in patch and "'a'" not in err
    # With one warp a block, wider rows would cost occupancy.
    _, patch, _ = audit("k.cu", "--diff", "--block=32", files={"k.cu": text})
    assert "+        b[threadIdx.x][threadIdx.x % 32] = 1;" in patch


@pytest.mark.parametrize(
    ("name", "text", "status"),
    [
        ("k.cuh", "__global__ void k(float *p);", 0),
        ("k.cu", "#ifdef OFF\n__global__ void k(float *p) { *p = 0; }\n#endif", 1),
        ("k.mlir", '"builtin.module"() ({\n^bb0:\n}) : () -> ()', 0),
    ],
)
def test_a_folder_may_hold_files_that_define_no_kernel(audit, name, text, status):
    package("clang")
    assert audit("d", files={f"d/{name}": text, "d/a.vyre": CONFLICT})[0] == status
    assert audit(f"d/{name}", "d/a.vyre")[0] == (name != "k.cuh")
    assert audit(f"d/{name}", "d/a.vyre", "--kernel=k")[0] == 0


def test_a_diff_is_for_cuda_only(audit):
    status, out, err = audit(EXAMPLES / "scan.vyre", "--diff")
    assert (status, out) == (1, "") and "vyre-opt -p bank-pad" in err


def test_a_refused_kernel_and_host_code_do_not_stop_the_others(audit):
    package("clang")
    good = "__global__ void good(float *p) { p[threadIdx.x] = 0; }\n"
    bad = "__global__ void bad(float *p) { p[0] = elsewhere; }\n"
    files = {"d/k.cu": good + bad, "d/host.cuh": "int twice(int n);"}
    status, out, err = audit("d", "--block=32", files=files)
    assert (status, out.splitlines()[-1]) == (1, "1 kernel audited: 1 clean; 1 refused")
    assert "elsewhere" in err and "host.cuh" not in err


@pytest.mark.skipif(multiprocessing.get_start_method() != "fork", reason="workers must inherit")
@pytest.mark.parametrize("jobs", ["-j1", "-j2"])
@pytest.mark.parametrize(
    ("fault", "said"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "crashed, perhaps for want of memory"),
        (lambda: 1 // 0, "crashed: ZeroDivisionError"),
        (lambda: bytes(8 << 30), "out of memory"),
        (
            lambda: [signal.setitimer(signal.ITIMER_VIRTUAL, 0.01), sum(range(1 << 40))],
            "300 seconds",
        ),
    ],
)
def test_a_file_that_fails_costs_only_its_own_report(audit, monkeypatch, jobs, fault, said):
    def audit_kernel(kernel, *rest, real=audit_job.audit_kernel):
        return fault() if kernel.sym_name.data == "bad" else real(kernel, *rest)

    monkeypatch.setattr(audit_job, "audit_kernel", audit_kernel)
    files = {"a.vyre": CONFLICT, "b.vyre": CONFLICT.replace("@k", "@bad"), "c.vyre": CONFLICT}
    status, out, err = audit(*files, jobs, "--format=json", files=files)
    assert status == 1 and err.startswith("b.vyre: error:") and said in err
    assert [each["location"]["file"] for each in json.loads(out)["kernels"]] == ["a.vyre", "c.vyre"]


def test_ctrl_c_stops_every_worker(tmp_path):
    """The workers wait on pipes, so they are surely at work when the signal comes."""
    pipes = [tmp_path / name for name in ("a.vyre", "b.vyre")]
    for pipe in pipes:
        os.mkfifo(pipe)
    argv = [program("vyre-audit"), *pipes, "-j2"]
    process = subprocess.Popen(
        argv,
        stderr=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    with open(pipes[0], "w"), open(pipes[1], "w"):
        os.killpg(process.pid, signal.SIGINT)
        assert process.communicate(timeout=60)[1] == b"vyre-audit: interrupted\n"
    assert process.returncode == 130
    with pytest.raises(ProcessLookupError):
        os.killpg(process.pid, 0)


def test_a_kernel_that_the_target_cannot_run_leaves_the_others_audited_and_patched(audit):
    package("clang")
    text = """__global__ void first() { asm volatile("wgmma.fence.sync.aligned;"); }
__global__ void second(float *out) {
  __shared__ float s[32][32];
  s[threadIdx.x][0] = out[0];
  __syncthreads();
  out[threadIdx.x] = s[31 - threadIdx.x][0];
}
"""
    flags = "--diff", "--target", "sm_80", "--block", 32
    status, patch, said = audit("k.cu", *flags, files={"k.cu": text})
    assert status == 1 and said.count("needs sm_90a") == 1 and "+++ b/k.cu" in patch
