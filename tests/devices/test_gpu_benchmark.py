"""benchmarks/gpu, with a mock driver for the GPU and a script for ncu."""

import json
import os
import re
import sys

import numpy as np
import pytest

import vyreir
from helpers import cases
from helpers.cases import TARGET
from helpers.running import by_engine
from helpers.support import ROOT, command, package
from oracles import mock_gpu
from vyreir.devices.cuda_driver import open_gpu
from vyreir.diagnostics import VyreError
from vyreir.dialect.navigation import only_kernel
from vyreir.execution.launch import prepare_launch
from vyreir.formats.cuda.writer import write_file

sys.path.insert(0, str(ROOT / "benchmarks"))
from gpu import command as benchmark
from gpu import counters, nsight, patched, probes, results, textbook, timings

NCU = """#!{python}
import shutil, sys
assert sys.argv[-4:-2] == ["--launch", "--target=sm_90"], sys.argv
print("its own reason", file=sys.stderr)
shutil.copy({log!r}, sys.argv[sys.argv.index("--log-file") + 1])
"""
ROW = {
    "id": "two-way",
    "target": "sm_80",
    "space": "shared",
    "op": "load",
    "bytes_per_lane": 4,
    "lane_byte_address": "lane * 8 if lane < 31 else None",
    "expected": {"wavefronts": 2},
}


def as_csv(profiles):
    """As `ncu --csv --page raw` writes it, with fewer columns."""
    names = sorted(profiles[0][1])
    rows = [["ID", "Kernel Name", "Block Size", *names], [""] * (3 + len(names))]
    for number, (kernel, metrics) in enumerate(profiles):
        rows.append([number, kernel, "(32, 1, 1)", *(f"{metrics[name]:,}" for name in names)])
    lines = (",".join(f'"{cell}"' for cell in row) for row in rows)
    return "\n".join(["==PROF== Connected to process 7", "==PROF== Disconnected", *lines, ""])


def as_modelled(experiments):
    """What a GPU that obeyed the model would count."""
    profiles = []
    for _, kernel, launches, _ in experiments:
        for launch in launches:
            metrics = {}
            for kind, counts in counters.modelled(kernel, launch, TARGET).items():
                unit, metric, requests = nsight.COUNTERS[kind]
                metrics |= {metric: getattr(counts, unit), requests or "other": counts.requests}
            profiles.append(nsight.Profile(kernel.sym_name.data, metrics))
    return profiles


def script_for_ncu(tmp_path, log):
    (tmp_path / "log").write_text(log)
    ncu = tmp_path / "ncu"
    ncu.write_text(NCU.format(python=sys.executable, log=str(tmp_path / "log")))
    ncu.chmod(0o755)
    return ncu


def table(tmp_path, *rows):
    (tmp_path / "rows.json").write_text(json.dumps(rows))
    return tmp_path / "rows.json"


def test_it_starts_where_vyreir_is_not_installed(tmp_path):
    # With -S, Python does not follow the link to the checkout that an editable install leaves.
    bare = os.environ | {"PYTHONPATH": os.path.dirname(np.__path__[0])}
    done = command("python", "-S", ROOT / "benchmarks/gpu", "--help", env=bare, cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")


def test_each_probe_makes_the_request_that_was_published():
    experiments = counters.plan([], probes.published(probes.MEASURED), TARGET)
    rows = list(counters.compare(experiments, as_modelled(experiments), TARGET))
    assert len(rows) == 43
    assert [row.model for row in rows] == [row.published for row in rows]


def test_each_probe_compiles_to_one_instruction_of_its_width(tmp_path):
    every = probes.published(probes.MEASURED) + probes.unconfirmed()
    by_kernel = {probes.launches(probe, TARGET)[0]: probe for probe in every}
    file = write_file(by_kernel, TARGET)
    (tmp_path / "probes.cu").write_text(file.text + timings.PADDED_TRANSPOSE)
    done = command("nvcc", "-ptx", "-arch=sm_90", "probes.cu", cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    bodies = re.split(r"\.entry ", (tmp_path / "probes.ptx").read_text())[1:]
    for probe, body in zip(by_kernel.values(), bodies, strict=False):
        op = {"load": "ld", "store": "st", "atomic": "atom"}[probe.direction]
        found = re.findall(rf"\b{op}\.{probe.space[:5]}\S*?\.(?:v(\d)\.)?[ubf](\d+)\s", body)
        assert probe.bytes_per_lane * 8 in [int(n or 1) * int(bits) for n, bits in found], probe


@pytest.mark.parametrize(
    ("extra", "status", "said"),
    [
        ({}, 0, "| transpose | shared load wavefronts | 4096 | 4096 | 4096 |  | equal |"),
        (
            {"metric": 1},
            1,
            "| transpose | shared load wavefronts | 4096 | 4096 | 4097 |  | MODEL DIFFERS |",
        ),
        ({"metric": -8, "requests": -1}, 0, "not judged: 127 instructions for 128 requests"),
    ],
)
def test_counters_are_compared(monkeypatch, tmp_path, capsys, extra, status, said):
    driver = mock_gpu.install(monkeypatch)
    monkeypatch.setattr(probes, "unconfirmed", list)
    rows = table(tmp_path, ROW, ROW | {"target": "gfx942"})
    profiles = as_modelled(counters.plan(["transpose"], probes.published(rows), TARGET))
    for field, more in extra.items():
        profiles[0].metrics[getattr(nsight.COUNTERS["shared", "load"], field)] += more
    ncu = script_for_ncu(tmp_path, as_csv(profiles))
    with open_gpu().session():
        assert driver.mock_live_contexts() == 1
    flags = ["--only=counters", "--kernel=transpose", f"--ncu={ncu}", f"--measured={rows}"]
    assert benchmark.main(flags) == status
    output = capsys.readouterr().out
    assert said in output
    assert "| two-way | shared load wavefronts | 2 | 2 | 2 | 2 | equal |" in output
    judged = 11 - ("requests" in extra)
    assert f"{judged - status} of {judged} counters match" in output
    assert driver.mock_live_contexts() == 0, "ncu's process needs the GPU"


def test_the_launches_for_ncu_are_those_that_are_compared(monkeypatch, tmp_path):
    mock_gpu.install(monkeypatch)
    launched = []
    monkeypatch.setattr(benchmark, "run_on", lambda _, kernel, *rest: launched.append(kernel))
    rows = table(tmp_path, ROW)
    assert benchmark.main(["--launch", "--kernel=scan", f"--measured={rows}"]) == 0
    experiments = counters.plan(["scan"], probes.published(rows) + probes.unconfirmed(), TARGET)
    profiles = as_modelled(experiments)
    assert [each.sym_name.data for each in launched] == [each.kernel for each in profiles]
    with pytest.raises(VyreError, match="kernels profiled are not the"):
        list(counters.compare(experiments, profiles[1:], TARGET))


def test_counters_are_those_of_the_compiled_kernel():
    experiments = counters.plan(["matmul", "histogram"], probes.unconfirmed(), TARGET)
    rows = counters.compare(experiments, as_modelled(experiments), TARGET)
    found = {(row.experiment, row.counter): (row.written, row.model) for row in rows}
    # Each four loads of a row of A are one LDS.128, which takes 2 wavefronts.
    assert found["matmul", "shared load wavefronts"] == (2048, 1536)
    # ATOMS.POPC.INC adds the lanes of a word in one step, on the data of the run.
    written, compiled = found["histogram", "shared atomic wavefronts"]
    assert 32 < compiled < written
    assert found["atomic-ui32-one-bank", "shared atomic wavefronts"] == (32, 32)
    assert found["atomic-f32-one-bank", "shared atomic wavefronts"] == (32, 32)


@pytest.fixture
def one_round(monkeypatch):
    monkeypatch.setattr(timings, "_WARM_UPS", 0)
    monkeypatch.setattr(timings, "_ROUNDS", 1)
    return mock_gpu.install(monkeypatch)


def test_timings_run_and_check_their_results(monkeypatch, capsys, one_round):
    names = ("transpose_naive", "convolution", "stencil3")
    benchmark.main(["--only=timings", "--size=96", *(f"--kernel={name}" for name in names)])
    output, errors = capsys.readouterr()
    assert errors == ""
    assert re.findall(r"(?m)^\| ([\w ]+ \| \w+) \| 0 \| [0-9.]+ ", output) == [
        *(f"transpose_naive | {each}" for each in ("before", "after", "padded")),
        *(f"convolution | {each}" for each in ("before", "after")),
        *(f"stencil3 | {each}" for each in ("before", "after", "declined")),
        "device copy | before",
    ]
    assert one_round.mock_live_allocations() == 0

    monkeypatch.setattr(
        timings, "PADDED_TRANSPOSE", timings.PADDED_TRANSPOSE.replace("__sync", "// ")
    )
    with pytest.raises(VyreError, match="'transpose_naive', padded, is wrong on the GPU"):
        timings.time_example("transpose_naive", 96, TARGET)


@pytest.mark.parametrize("name", ["twice", "stencil3", "life", "rows", "const64k"])
def test_each_declined_promotion_is_made_for_the_comparison(name):
    def spaces(kernel):
        return [each.space.data for each in kernel.bindings]

    assert set(spaces(textbook.kernel(name, TARGET, "optimize-memory"))) == {"global"}
    assert set(spaces(textbook.promoted(name, TARGET))) > {"global"}
    if textbook.original(name):
        package("clang")
        twin = textbook.kernel(name, TARGET)
        launch = prepare_launch(twin, TARGET, style="tiny")
        source = vyreir.load(ROOT / f"tests/data/cases/costs/{name}.cu", grid=twin.grid_size)
        assert by_engine(only_kernel(source), launch) == by_engine(twin, launch)


def test_a_result_that_is_not_the_interpreters_is_a_miss(monkeypatch, capsys, one_round):
    monkeypatch.setattr(results, "GROUPS", {"Scan": lambda: cases.textbook("scan")})
    assert benchmark.main(["--only=results"]) == 0
    assert "| Scan | 2 | 2 |" in capsys.readouterr().out
    compiled = mock_gpu.compile_for_host
    monkeypatch.setattr(
        "vyreir.devices.cuda_driver.compile_source",
        lambda text, target: compiled(text.replace("__sync", "// "), target),
    )
    assert benchmark.main(["--only=results"]) == 1
    assert "| Scan | 2 | 0 |" in capsys.readouterr().out


def test_a_patch_is_timed_only_if_it_keeps_the_result(monkeypatch, one_round):
    def pair(*bodies):
        texts = (f"__global__ void k(float* a) {{ {body}; }}" for body in bodies)
        builds = (patched.Build(mock_gpu.compile_for_host(t, "sm_90"), "k", 0) for t in texts)
        titled = dict(zip(("before", "after"), builds, strict=True))
        return patched.Pair("k", (32, 1, 1), {"grid": [1], "args": ["f32"]}, titled)

    monkeypatch.setattr(patched, "_BUFFER_BYTES", 1024)
    same, other = "a[threadIdx.x] *= 2", "a[threadIdx.x] *= 3"
    assert list(patched.time_pair(pair(same, same)).seconds) == ["before", "after"]
    with pytest.raises(VyreError, match="another result"):
        patched.time_pair(pair(same, other))


def test_versions_take_turns_in_both_orders():
    order = []
    works = {name: lambda name=name: order.append(name) for name in "ab"}
    times = timings.in_turns(lambda work: work() or len(order), works)
    assert "".join(order).startswith("abbaabba")
    assert times["a"][0] == 8 and len(times["a"]) == len(times["b"]) == 51


def timing(name, is_changed=True, **seconds):
    return timings.Timing(name, 8, {k: np.array(v, float) for k, v in seconds.items()}, is_changed)


def test_one_failure_leaves_the_other_results(monkeypatch, tmp_path, capsys, one_round):
    def time_example(name, size, target):
        if name == "scan":
            raise VyreError.at(None, "'scan' is wrong on the GPU")
        return timing(name, before=[2], after=[1])

    monkeypatch.setattr(timings, "time_example", time_example)
    monkeypatch.setattr(results, "GROUPS", {})
    flags = ["--kernel=scan", "--kernel=matmul", "--size=32", f"--ncu={tmp_path}/absent"]
    assert benchmark.main(flags) == 1
    output, errors = capsys.readouterr()
    assert output.splitlines()[-3:] == [
        "MISSED: scan was not timed: 'scan' is wrong on the GPU",
        "met: at worst, matmul takes 0.500 of its time before (limit 1.02)",
        f"MISSED: no counters: the program '{tmp_path}/absent' was not found",
    ]
    assert "install Nsight Compute" in errors


@pytest.mark.parametrize(
    ("naive", "scan", "life", "met"), [(1.04, 1.01, 1.1, True), (1.06, 1.03, 1.12, False)]
)
def test_timings_are_judged(naive, scan, life, met):
    timed = [
        timing("transpose_naive", before=[4], after=[naive], padded=[1]),
        timing("scan", before=[1], after=[scan]),
        timing("life", before=[life], after=[life], declined=[1]),
        timing("histogram", is_changed=False, before=[1], after=[2]),
    ]
    assert [each for each, _ in benchmark.judge(timed)] == [met] * 3


@pytest.mark.parametrize(("slowdown", "met"), [(1.0, True), (1.15, False)])
def test_noise_alone_misses_no_target(slowdown, met):
    random, drift = np.random.default_rng(0), np.linspace(1, 1.5, 51)
    for _ in range(50):
        before, after = drift * random.normal(1, 0.05, (2, 51))
        [verdict] = benchmark.judge([timing("k", before=before, after=after * slowdown)])
        assert verdict.is_met == met


@pytest.mark.parametrize(
    ("log", "message"),
    [
        ("==ERROR== ERR_NVGPUCTRPERM - The user does not have permission", "may not read"),
        ("==ERROR== The application returned an error code (1).", r"\(1\). its own reason"),
    ],
)
def test_a_failed_profile_is_explained(tmp_path, log, message):
    with pytest.raises(VyreError, match=message):
        nsight.profile(script_for_ncu(tmp_path, log), ["--launch", "--target=sm_90", "a", "b"])


def test_a_metric_that_ncu_lacks_costs_only_its_row():
    experiments = counters.plan(["transpose"], [], TARGET)
    profiles = as_modelled(experiments)
    profiles[0].metrics[nsight.COUNTERS["shared", "all"].metric] = 12345
    parsed = nsight.parse(as_csv(profiles).replace("12,345", "n/a"))
    verdicts = [row.verdict for row in counters.compare(experiments, parsed, TARGET)]
    assert verdicts == ["equal", "equal", "NOT MEASURED", *["equal"] * 7]


@pytest.mark.parametrize(
    "change",
    [
        {"lane_byte_address": "len('ab')"},
        {"lane_byte_address": "lane.real"},
        {"lane_byte_address": "lane // 0"},
        {"lane_byte_address": "lane"},
        {"bytes_per_lane": 3},
        {"space": "texture"},
        {"space": "constant", "op": "store"},
    ],
)
def test_a_bad_row_is_refused(tmp_path, change):
    with pytest.raises(VyreError, match=r"rows.json: error: not a table of measurements"):
        probes.published(table(tmp_path, ROW | change))
