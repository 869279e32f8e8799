"""PTX files, from nvcc, Triton and Numba, and by hand for what no compiler is sure to write."""

import itertools
import json
import operator
import re
import shutil

import numpy as np
import pytest

from helpers.audited import facts_of, read
from helpers.commands import vyre
from helpers.running import SM_90
from helpers.support import DATA, command, package
from vyreir.analysis.facts import KernelFacts
from vyreir.diagnostics import Source
from vyreir.diagnostics.limits import MAX_NESTING, TOO_DEEP, TOO_MANY_OPS
from vyreir.dialect import ops
from vyreir.dialect.collecting import grouped
from vyreir.dialect.navigation import walk
from vyreir.execution.costs import Counts
from vyreir.formats.ptx import reader

PTX = DATA / "ptx"
HEAD = ".version 8.0\n.target sm_80\n.address_size 64\n"
KERNEL = """.visible .entry k(.param .u64 p, .param .u32 n, .param .align 8 .b8 s[24]) .reqntid 32
{ .reg .b32 r<9>, t; .reg .b64 d<9>; .reg .pred q; .shared .align 4 .b8 tile[8192];
mov.u32 t, %tid.x; mov.u32 r0, tile; ld.param.u64 d0, [p]; ld.param.u32 r8, [n];
"""


def kernel(body, before=""):
    """With nothing before it, the body starts on line 7."""
    return f"{HEAD}{before}{KERNEL}{body}\nret; }}\n"


def facts(body, before="", **args):
    given = {name.strip("_").replace("_", "+"): str(value) for name, value in args.items()}
    return facts_of(Source("k.ptx", kernel(body, before)), args=given)


def totals(facts):
    sites = grouped((a.binding.memory_space, s) for a, s in facts.trace.sites.items())
    assert not any(site.cause for each in sites.values() for site in each)
    return {space: sum((s.counts for s in each), Counts()) for space, each in sites.items()}


def audit(*args):
    done = vyre("audit", "--format", "json", *args)
    return {each["kernel_id"]: each for each in json.loads(done.out)["kernels"]}, done.err


def conflicts(report):
    found = (each for each in report["findings"] if each["code"] == "W-BANK-CONFLICT")
    return [(each["location"]["file"], each["location"]["line"]) for each in found]


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def compiled(name, *flags):
    shutil.copy(PTX / f"{name}.cu", ".")
    command("nvcc", "-arch=sm_80", "-ptx", *flags, f"{name}.cu").check_returncode()
    return f"{name}.ptx"


def test_nvccs_code_costs_what_its_source_does(here):
    package("clang")
    ptx = Source.read(compiled("paths"))
    launch = {"block": (64, 1, 1), "grid": (1, 1, 1), "spare_args": True}
    by_name = {"n": "37", "view.pitch": "1000"}
    module = read(PTX / "paths.cu", args=by_name, **launch)
    for original in module.ops:
        name = original.sym_name.data
        last = "1" if name in ("either_space", "bytes_apart", "fragments") else "0"
        ours = totals(facts_of(ptx, kernel=name, args={last: "37", "0+16": "1000"}, **launch))
        assert ours == totals(KernelFacts(original, SM_90)) != {}, name
    assert len(module.ops) == 10
    _, said = audit(ptx.name, "--kernel", "counted")
    assert "no line information" in said and "-lineinfo" in said
    assert "does not give the block of 'counted', so 256 is assumed" in said


def test_cub_is_audited_at_the_users_lines(here):
    ptx = compiled("blocks", "-lineinfo")
    kernels, said = audit(ptx, "--block", "128")
    assert (list(kernels), said) == (["scan", "sort", "load", "exchange"], "")
    # Each lane takes 32 bytes of doubles, 16 at a time, so lanes 0 and 4 meet.
    assert conflicts(kernels["load"]) == [("blocks.cu", 27)]
    assert kernels["exchange"]["findings"] == kernels["exchange"]["not_counted"] == []
    sites = [site for each in kernels.values() for site in each["bank_conflict"]["sites"]]
    assert {site["location"]["line"] for site in sites} == {10, 19, 27, 36}
    kernels, said = audit(ptx, "--block", "256", "--kernel", "exchange")
    assert "blocks.cu:36:3: warning: with blocks of 256,1,1, some lanes are out of" in said
    assert kernels["exchange"]["not_counted"]


def test_a_numba_transpose():
    done = vyre("audit", PTX / "transpose.ptx", "--block", "32,32")
    assert done.out.startswith("transpose.py:10:1: warning: 32-way bank conflict in the load")
    assert "pitch 32 to 33" in done.out and "run:" not in done.out and not done.err
    assert "has rows of 128 bytes, make them 132;" in done.out


def test_a_folder_of_tritons_needs_no_flag():
    kernels, said = audit(PTX / "triton")
    assert (list(kernels), said) == (["flip", "matmul", "softmax"], "")
    assert conflicts(kernels.pop("flip")) == [("kernels.py", 47)]
    for each in kernels.values():
        sites = each["bank_conflict"]["sites"]
        assert {site["location"]["file"] for site in sites} == {"kernels.py"}
        assert (each["workgroup"], conflicts(each), each["not_counted"]) == ([128, 1, 1], [], [])
    assert "ldmatrix" in {s["instruction"] for s in kernels["matmul"]["bank_conflict"]["sites"]}


@pytest.mark.parametrize(
    ("metadata", "threads", "floats"),
    [('{"name": "softmax", "num_warps": 2, "shared": 16}', 64, 4), ("[1", 256, None)],
)
def test_tritons_metadata(metadata, threads, floats, here):
    text = (PTX / "triton/softmax/softmax.ptx").read_text()
    (here / "softmax.ptx").write_text(text.replace(".reqntid 128", ""))
    (here / "softmax.json").write_text(metadata)
    found = facts_of(here / "softmax.ptx").kernel
    [shared] = (each for each in found.bindings if each.memory_space == "shared")
    assert (found.threads, shared.buffer.length) == (threads, floats)


@pytest.mark.parametrize(
    ("inner", "is_the_users"),
    [
        ("/env/site-packages/triton/language/standard.py", False),
        ("/env/site-packages/triton/experimental/gluon/language/_standard.py", False),
        ("/app/third_party/cutlass/include/cutlass/arch/memory.h", False),
        ("/usr/local/cuda/include/cuda_fp16.hpp", False),
        ("/app/libcudacxx/include/cuda/pipeline", False),
        ("/app/libcudacxx/include/cuda/__barrier/barrier.h", False),
        ("/app/cuda/include/tiles.cuh", True),
        ("/app/include/cuda/tiles.cuh", True),
    ],
)
def test_a_finding_stands_at_the_innermost_line_of_the_users(inner, is_the_users, here):
    places = ".loc 1 5 1\n.loc 2 9 1, function_name f, inlined_at 1 5 1\n"
    files = f'.file 1 "own.cu"\n.file 2 "{inner}"\n'
    (here / "k.ptx").write_text(kernel(f"{places}mul.lo.u32 r1, t, 32; {STORE}", files))
    assert conflicts(audit("k.ptx")[0]["k"]) == [(inner, 9) if is_the_users else ("own.cu", 5)]


def test_names_as_long_as_cutlasss_are_cut_and_still_differ(here):
    symbols = [f"_Z1kI{'Li128E' * 500}Li{last}EEvv" for last in (1, 2)]
    body = f"{KERNEL}mul.lo.u32 r1, t, 32; {STORE} }}\n"
    (here / "k.ptx").write_text(HEAD + "".join(body.replace(" k(", f" {e}(") for e in symbols))
    said = vyre("audit", "k.ptx", "--verbose").out
    assert len(set(re.findall(r"k<[128, ]{100,200}\.\.\.\w{8}>", said))) == 2
    assert max(map(len, said.splitlines())) < 500
    assert [name.count("128") for name in audit("k.ptx")[0]] == [500, 500]


def test_dynamic_memory_gets_a_fix_once_its_size_is_given(here):
    body = f".loc 1 5 1\nmov.u32 r0, arena; mul.lo.u32 r1, t, 32; {STORE}"
    (here / "k.ptx").write_text(kernel(body, '.file 1 "k.cu"\n.extern .shared .b32 arena[];'))
    assert "--shared-bytes can give it" in vyre("audit", "k.ptx").out
    assert "32 to 1 wavefront" in vyre("audit", "k.ptx", "--shared-bytes", "4096").out


def test_counters_make_the_trips_that_a_thread_would():
    """Each lane starts elsewhere, and afterwards uses its counter as an address."""
    tests = {name: getattr(operator, name) for name in ("lt", "le", "gt", "ge", "ne")}
    for (test, holds), sign, is_mirrored in itertools.product(tests.items(), "su", (False, True)):
        rises = (test[0] == "l") != is_mirrored
        step = (1 if test == "ne" else 3) * (1 if rises else -1)
        bound = 50 if test != "ne" else 99 if rises else 7
        order = -1 if is_mirrored else 1
        found = facts(
            f"""mad.lo.u32 r1, t, 2, 20; L: st.shared.u32 [tile], t; add.s32 r1, r1, {step};
            setp.{test}.{sign}32 q, {", ".join(["r1", "r8"][::order])}; @q bra L;
            mad.lo.u32 r2, r1, 4, r0; st.shared.u32 [r2], t;""",
            _1=bound,
        )
        visits = (site.visits for site in found.trace.sites.values())
        inside, [after] = ([np.resize(visit.indices, 32) for visit in each] for each in visits)
        assert ops.ForOp in map(type, walk(found.kernel))
        for lane in range(32):
            counter, trips = 20 + 2 * lane + step, 1
            while holds(*[counter, bound][::order]):
                counter, trips = counter + step, trips + 1
            assert (sum(each[lane] == 0 for each in inside), after[lane]) == (trips, counter)


def test_a_long_loop_that_steps_a_pointer_is_sampled():
    """As in CUTLASS: a struct read through a register, with a pointer beside a stride in bytes."""
    found = facts(
        """mov.b64 d1, s; add.s64 d1, d1, 24; ld.param.u64 d2, [d1+-8]; ld.param.u64 d3, [d1+-16];
        mul.wide.u32 d4, t, 8; add.s64 d5, d2, d4; mov.u32 r1, r8;
        L: st.global.u32 [d5], t; add.s64 d5, d5, d3; sub.s32 r1, r1, 1;
        setp.ne.s32 q, r1, 0; @q bra L;""",
        _1=10**8,
        _2_8=4096,
    )
    [(access, site)] = found.trace.sites.items()
    assert (access.binding.label.data, site.certainty) == ("param_2+16", "sampled")
    assert (site.counts.requests, site.counts.sectors) == (10**8, 8 * 10**8)


@pytest.mark.parametrize(
    ("test", "args"),
    [
        ("setp.lt.u64 q, d2, d1;", {"2-0": "640"}),
        ("sub.s64 d3, d1, d2; setp.gt.s64 q, d3, 0;", {"2-0": "640"}),
        (
            "sub.s64 d3, d1, d2; shr.s64 d3, d3, 2; setp.gt.s64 q, d3, 0; st.global.u32 [d1], t;",
            {"2-0": "640"},
        ),
        ("sub.s64 d3, d2, d0; setp.lt.s64 q, d3, d1;", {"2": "2560"}),
    ],
)
def test_a_parameter_that_ends_a_range_is_a_distance_and_a_size_is_not(test, args):
    body = f"""ld.param.u64 d1, [s]; mad.wide.u32 d2, t, 4, d0;
    L: st.global.u32 [d2], t; add.s64 d2, d2, 128; {test} @q bra L;"""
    [site, *_] = facts(body, **args).trace.sites.values()
    assert (site.counts.requests, site.counts.sectors, site.certainty) == (20, 80, "exact")


STORE = "mad.lo.u32 r2, r1, 4, r0; st.shared.u32 [r2], t;"


@pytest.mark.parametrize(
    ("body", "requests", "wavefronts"),
    [
        # A join after a branch on data is certain.
        (f"ld.global.u32 r1, [d0]; setp.eq.u32 q, r1, 0; @q bra A; st.global.u32 [d0], t;"
         f"A: mul.lo.u32 r1, t, 2; {STORE}", 1, 2),
        (f"and.b32 r3, t, 1; mov.u32 r1, t; T: .branchtargets A, B; brx.idx r3, T;"
         f"A: mul.lo.u32 r1, t, 32; {STORE} B:", 1, 16),
        (f"mov.u32 r1, 0; {{ .reg .b32 r1; mul.lo.u32 r1, t, 32; {STORE} }} {STORE}", 2, 33),
        (f"setp.ge.u32 q, t, 4; @q exit; mul.lo.u32 r1, t, 32; {STORE}", 1, 4),
        # The top bits of an index may be anything, since the shift drops them.
        ("add.u32 r1, t, 0x40000000; shl.b32 r1, r1, 3; add.u32 r2, r1, r0;"
         "st.shared.u32 [r2], t;", 1, 2),
        (f"mov.u32 r1, t; setp.eq.u64 q, d0, 0; @q ret; st.global.u32 [d0], t; {STORE}", 1, 1),
    ],
)  # fmt: skip
def test_control_flow(body, requests, wavefronts):
    [*sites] = (s for a, s in facts(body).trace.sites.items() if a.binding.label.data == "tile")
    total = sum((each.counts for each in sites), Counts())
    assert (total.requests, total.wavefronts) == (requests, wavefronts)
    assert {each.certainty for each in sites} == {"exact"}


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("frobnicate.shared.b32 r1, [r0];", "'frobnicate.shared.b32' is not understood"),
        ("ld.shared.novel.b32 r1, [r0];", "may access 'tile'"),
        ("st.shared.u32 [r0], t; st.shared.u32 [r8], t;", "'st.shared.u32' is not understood"),
        ("frobnicate.b32 r1, t; " + STORE, "depend on what 'frobnicate.b32' gives"),
        ("{ .param .b64 a; st.param.b64 [a], d0; call (), far, (a); }", "'call far'"),
        ("tex.1d.v4.u32.s32 {r1, r2, r3, r4}, [d0, {t}];", "may access 'global_memory'"),
    ],
)
def test_what_is_not_modelled_is_not_counted(body, reason, here):
    (here / "k.ptx").write_text(kernel(body, ".extern .func far(.param .b64 x);"))
    [listed] = audit("k.ptx")[0]["k"]["not_counted"]
    assert reason in listed["reason"] and listed["location"]["line"] == 7


def test_a_load_after_a_store_elsewhere_is_kept_as_ptxas_keeps_it():
    found = facts(
        f"""mov.u32 r1, t; {STORE} st.shared.u32 [r2+128], t;
        ld.shared.u32 r3, [r2]; st.shared.u32 [r2+256], r3;"""
    )
    assert [site.counts.requests for site in found.compiled.values()] == [1, 1, 1, 1]


def test_atomics_on_halves_are_counted():
    found = facts(
        """.reg .b16 h; mad.wide.u32 d1, t, 2, d0; red.global.add.noftz.bf16 [d1], h;
        mad.wide.u32 d2, t, 4, d0; atom.add.noftz.f16x2 r1, [d2], t;"""
    )
    assert [site.counts.sectors for site in found.trace.sites.values()] == [2, 4]


@pytest.mark.parametrize(
    ("name", "comment", "is_read"),
    [("é.cu", "//", True), ("é.py", "#", True), ("é.key", "//", False)],
)
def test_the_users_source_gives_its_line_and_its_ignores(name, comment, is_read, here):
    (here / name).write_text(f"first_store\nsecond {comment} vyre-audit: ignore W-BANK-CONFLICT\n")
    stores = "".join(f"\n.loc 1 {n} 1\nmul.lo.u32 r1, t, {32 * n}; {STORE}" for n in (1, 2))
    path = str(here / name).replace("é", r"\303\251")
    (here / "k.ptx").write_text(kernel(stores, f'.file 1 "{path}"\n'))
    done = vyre("audit", "k.ptx")
    assert f"{name}:1:1: warning: 32-way" in done.out
    assert ("first_store" in done.out, "1 more access" not in done.out) == (is_read, is_read)


@pytest.mark.parametrize(
    ("directive", "block", "said"),
    [
        (".reqntid 32", "64", "it needs 32"),
        (".reqntid 32, 1", "32", None),
        (".maxntid 16, 4", "32,4", "it takes at most 64 threads"),
        (".maxntid 64", "8,8", None),
    ],
)
def test_a_block_that_the_kernel_forbids(directive, block, said, here):
    (here / "k.ptx").write_text(kernel("").replace(".reqntid 32", directive))
    _, errors = audit("k.ptx", "--block", block)
    assert f"blocks of {block}: {said}" in errors if said else "launched" not in errors


@pytest.mark.parametrize(("bound", "block"), [("32, 8", [32, 8, 1]), ("512, 1, 1", [16, 32, 1])])
def test_a_bound_with_a_shape_is_the_guess_of_the_block(bound, block, here):
    text = kernel("mov.u32 r1, %tid.y;").replace(".reqntid 32", f".maxntid {bound}")
    (here / "k.ptx").write_text(text)
    kernels, said = audit("k.ptx")
    assert kernels["k"]["workgroup"] == block and "is assumed" in said


def test_the_header_gives_the_target_and_shows_a_debug_build(here):
    (here / "k.ptx").write_text(kernel("").replace("sm_80", "sm_100a, debug"))
    kernels, said = audit("k.ptx")
    assert kernels["k"]["target"] == "sm_100a"
    assert "k.ptx:2:1: warning: this is a debug build, which is not the one to audit" in said


@pytest.mark.parametrize(
    ("name", "is_known"),
    [("sm_999", False), ("sm_61", False), ("sm_80a", False), ("sm_80", True), ("compute_80", True)],
)
def test_a_target_with_no_model_draws_a_warning(here, name, is_known):
    (here / "k.ptx").write_text(kernel("").replace("sm_80", name))
    _, said = audit("k.ptx")
    assert ("no model" not in said) == is_known
    assert is_known or f"k.ptx:2:1: warning: there is no model of '{name}'" in said


def test_it_is_not_run_or_translated():
    for words in (["run"], ["translate", "--to", "cuda"], ["opt", "--bank-pad", "--keep-format"]):
        done = vyre(*words, PTX / "transpose.ptx")
        assert (done.status, done.out) == (1, "") and "read only to be audited" in done.err
    assert vyre("translate", "--to", "ptx", PTX / "transpose.ptx").status == 2


NEST = "".join(f"L{n}: add.u32 r1, r1, 1;" for n in range(MAX_NESTING + 1))
NEST += "".join(f"@q bra L{n};" for n in reversed(range(MAX_NESTING + 1)))
FAN_OUT = ".func f0() { ret; }" + "".join(
    f".func f{n + 1}() {{ call f{n}, (); call f{n}, (); }}" for n in range(40)
)
BAD = {
    "cut short": (kernel("")[:-4], "8:4: error: it ends in the middle"),
    "no last lines": (kernel(".loc 1 2 3"), "7:1: error: cannot import kernel 'k': no '.file' has"),
    "a cubin": ("\x7fELF\2\1\1\0\0", "help: give its source, or its PTX"),
    "two files": (kernel("") * 2, "9:1: error: a second module starts here"),
    "no header": (KERNEL + "}", "1:1: error: a PTX file starts with '.version'"),
    "a later version": (kernel("").replace("8.0", "12.0"), "1:1: error: unknown version"),
    "32 bits": (kernel("").replace("size 64", "size 32"), "3:1: error: only '.address_size 64'"),
    "no kernel": (HEAD, "1:1: error: the file defines no .entry"),
    "no register": (kernel("mov.u32 r9, 1;"), "7:1: error: cannot import kernel 'k': 'r9' is not"),
    "no label": (kernel("bra A;"), "7:1: error: cannot import kernel 'k': 'A' is no label"),
    "two labels": (kernel("A: A:"), "7:4: error: cannot import kernel 'k': 'A' is defined twice"),
    "irreducible": (kernel("@q bra B; A: mov.u32 r1, 1; B: @q bra A;"), "a second way in here"),
    "operands": (kernel("add.u32 r1, t;"), "has 2 operands, and takes 3"),
    "threads": (kernel("").replace("ntid 32", "ntid 64, 32"), "2048 threads is over the limit"),
    "loops": (kernel(NEST), TOO_DEEP),
    "calls": (kernel("call f40, ();", FAN_OUT), TOO_MANY_OPS),
}


@pytest.mark.parametrize("name", BAD)
def test_bad_input(name, here, monkeypatch):
    monkeypatch.setattr(reader, "MAX_OPS", 2000)
    text, message = BAD[name]
    (here / "k.ptx").write_text(text)
    done = vyre("audit", "k.ptx")
    assert (done.status, done.out) == (1, "") and message in done.err


def test_a_file_as_people_save_it(here):
    text = (PTX / "transpose.ptx").read_text()
    (here / "saved").write_text("\ufeff" + text.rstrip().replace("\n", "\r\n"))
    assert audit("saved", "--block", "32,32") == audit(PTX / "transpose.ptx", "--block", "32,32")
    (here / "from_nvrtc.ptx").write_text(kernel("") + "\0")
    assert list(audit("from_nvrtc.ptx")[0]) == ["k"]


def test_accesses_with_the_same_indices_are_each_counted_by_their_own_rule():
    body = "ld.shared.u32 r1, [r0]; atom.shared.add.u32 r2, [r0], r1; st.global.u32 [d0], r2;"
    counts = [site.counts for site in facts(body).trace.sites.values()]
    assert [(each.wavefronts, each.sectors) for each in counts] == [(1, 0), (32, 0), (0, 1)]


def test_a_parameter_that_is_named_is_told_to_be_given_by_position(tmp_path):
    (path := tmp_path / "k.ptx").write_text(kernel("st.global.u32 [d0], r8;"))
    done = vyre("audit", path, "--arg", "cols=8")
    assert done.status == 1 and "give a position from 0: the parameters are 1" in done.err


@pytest.mark.parametrize("other", ["0", "d1"])
def test_code_under_a_test_of_pointers_keeps_the_kernel_from_being_clean(other, here):
    (path := here / "k.ptx").write_text(
        kernel(f"""ld.param.u64 d1, [s]; setp.eq.s64 q, d0, {other};
        mul.wide.u32 d2, t, 4; add.s64 d3, d1, d2; mul.wide.u32 d4, t, 128; add.s64 d5, d1, d4;
        @q st.global.u32 [d5], t; @q ret;
        add.s64 d6, d0, d2; ld.global.u32 r1, [d6]; st.global.u32 [d3], r1;""")
    )

    def lines(*args):
        report = audit(path, *args)[0]["k"]
        return [[e["location"]["line"] for e in report[key]] for key in ("findings", "not_counted")]

    if other == "0":
        assert lines() == [[], [9]]
        assert lines("--arg", "param_0=null") == [[9], []]
    else:
        assert lines() == lines("--arg", "2-0=0") == [[9], []]
        assert lines("--arg", "2-0=64") == [[], []]
