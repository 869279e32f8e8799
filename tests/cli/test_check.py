"""`vyre-opt --check` against passes that are wrong on purpose."""

import pytest

from helpers.commands import vyre
from helpers.running import wrapped
from helpers.support import ROOT

WRONG_PASSES = ROOT / "filecheck/cli/Inputs/wrong_passes.py"
PRELUDE = """
%in = vyre.binding "in" slot 0 global read_only {may_alias} : memref<?xui32>
%both = vyre.binding "both" slot 1 global read_write {may_alias} : memref<?xui32>
%out = vyre.binding "out" slot 2 global write_only : memref<4096xui32>
%tile = vyre.binding "tile" slot 3 shared read_write : memref<32xui32>
%n = vyre.param "n" default 64 : ui32
%zero = vyre.const 0 : ui32
%t = vyre.local_id x
%id = vyre.global_id x
"""
KEEP = "\nvyre.store %r, %out[%id] : ui32"
SWAP = "vyre.store %t, %tile[%t] : ui32\nvyre.barrier\n%r = vyre.load %tile[%zero] : ui32"
GUARDED = """%x = vyre.load %in[%id] : ui32
%length = vyre.length %in
%p = vyre.cmp lt, %id, %length : ui32
vyre.if %p { vyre.store %id, %out[%id] : ui32 }"""


@pytest.fixture
def check(tmp_path):
    def run(body, pipeline, *flags, attributes=""):
        (path := tmp_path / "k.vyre").write_text(wrapped(PRELUDE + body, 32, 2, attributes))
        return vyre("opt", path, "--load", WRONG_PASSES, "-p", pipeline, "--check", *flags)

    return run


@pytest.mark.parametrize(
    ("how", "body", "said"),
    [
        ("default", "%r = vyre.not %n : ui32" + KEEP, "changed the result"),
        ("grid", "%r = vyre.num_workgroups x" + KEEP, "changed the result"),
        ("length", GUARDED, "short buffers"),
        ("barrier", SWAP + KEEP, "data race on tile[0]"),
        (
            "order",
            "vyre.store %t, %both[%id] : ui32\n%r = vyre.load %in[%id] : ui32" + KEEP,
            "aliased",
        ),
        ("store", "vyre.store %zero, %out[%id] : ui32", "changed the result"),
        ("trap", "", "broke the run"),
        ("yield", "", "left invalid IR"),
    ],
    ids=lambda value: value if len(value) < 8 else "",
)
def test_a_wrong_pass_is_named_and_nothing_is_written(check, how, body, said, tmp_path):
    pipeline = f"cse,wrong{{how={how}}},dce"
    done = check(body, pipeline)
    assert (done.status, done.out) == (1, "")
    assert "'wrong'" in done.err.splitlines()[0]
    assert said in done.err
    assert check(body, pipeline, "-o", tmp_path / "out.vyre").status == 1
    assert not (tmp_path / "out.vyre").exists()


def test_a_change_that_keeps_the_results_passes(check):
    done = check("vyre.barrier\n%r = vyre.not %n : ui32" + KEEP, "wrong{how=barrier}", "--remarks")
    assert (done.status, "vyre.barrier" in done.out) == (0, False)
    assert "check: 'wrong' kept the results in 8 trials" in done.err


def test_a_trial_that_the_original_fails_is_discarded_and_counted(check):
    body = (
        '%c = vyre.const 64 : ui32\n%p = vyre.cmp gt, %n, %c : ui32\nvyre.if %p { vyre.trap "n" }'
    )
    done = check(body, "dce", "--remarks")
    assert done.status == 0
    assert "in 6 trials; 2 trials discarded, as the original traps in 2" in done.err


def test_a_lone_discarded_trial_is_described(check):
    body = '%c = vyre.const 128 : ui32 %p = vyre.cmp eq, %n, %c : ui32 vyre.if %p { vyre.trap "n" }'
    said = check(body, "dce", "--remarks").err
    assert "1 trial discarded, as the original traps with grid 3,1,1, n=128, plain values" in said


@pytest.mark.parametrize(
    ("body", "attributes", "reason"),
    [
        ("vyre.store %t, %out[%zero] : ui32", "", "races"),
        ('vyre.trap "always"', "", "traps"),
        ("vyre.for %i = %zero to %n step %zero {}", "", "hits a limit"),
        (
            "%i = vyre.not %t : ui32\n%r = vyre.load %tile[%i] : ui32",
            "in_bounds",
            "breaks its in_bounds",
        ),
    ],
)
def test_with_no_trial_left_it_is_not_checked(check, body, attributes, reason):
    done = check(body, "cse", attributes=attributes)
    assert (done.status, done.out) == (1, "")
    assert f"'k' was not checked: 8 trials discarded, as the original {reason}" in done.err


@pytest.mark.parametrize(("size", "is_small"), [(200, False), (10**8, True)])
def test_a_launch_that_is_too_long_is_checked_at_small_sizes(check, size, is_small):
    body = """%one = vyre.const 1 : ui32
    %unused = vyre.add %one, %one : ui32
    %r = vyre.for %k = %zero to %n step %one iter_args(%sum = %t) -> (ui32) {
      %next = vyre.add %sum, %k : ui32
      vyre.yield %next : ui32
    }"""
    done = check(body + KEEP, "dce", "--remarks", "--arg", f"n={size}")
    assert done.status == 0 and "kept the results in" in done.err
    assert ("at small sizes" in done.err) == is_small
