"""`vyre-audit --diff --nvcc`: what it withholds, what it says, and a compiler that fails."""

import os
import re
import sys
from pathlib import Path

import pytest

from helpers.commands import vyre
from helpers.support import compiler, package, program
from vyreir.execution.costs import Counts
from vyreir.formats.cuda.machine.executions import Executed
from vyreir.formats.cuda.machine.listing import MachineCode
from vyreir.formats.cuda.patch.machine_check import Comparison, Measure

TRANSPOSE = """__global__ void k(float* a) {
  __shared__ float s[32][32];
  s[threadIdx.y][threadIdx.x] = a[threadIdx.y * 32 + threadIdx.x];
  __syncthreads();
  a[threadIdx.y * 32 + threadIdx.x] = s[threadIdx.x][threadIdx.y];
}
void go(float* a) { k<<<1, dim3(32, 32)>>>(a); }
"""
WIDER = "+  __shared__ float s[32][33];"


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    package("clang")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("VYRE_NVCC", raising=False)


def audit(text, *flags):
    Path("k.cu").write_text(text)
    return vyre("audit", "k.cu", "--diff", "--nvcc", *flags)


def stand_in(monkeypatch, script):
    """`$REAL` is the real compiler, and `$HERE` the test's folder."""
    monkeypatch.setenv("REAL", compiler().nvcc)
    monkeypatch.setenv("HERE", os.getcwd())
    Path("nvcc").write_text(f"#!/bin/sh\n{script}\n")
    Path("nvcc").chmod(0o755)
    monkeypatch.setenv("VYRE_NVCC", "./nvcc")


def test_each_instance_and_overload_is_compiled_with_the_users_flags():
    compiler()
    Path("include").mkdir()
    Path("include/types.h").write_text("namespace lib { using real = float; }\n")
    done = audit(
        """#include <types.h>
        static_assert(GIVEN == 7 && __CUDA_ARCH_LIST__ == 860);
        template <class T> __device__ void turn(T* a) {
          __shared__ T s[32][32];
          s[threadIdx.y][threadIdx.x] = a[threadIdx.y * 32 + threadIdx.x];
          __syncthreads();
          a[threadIdx.y * 32 + threadIdx.x] = s[threadIdx.x][threadIdx.y];
          __syncthreads();
        }
        namespace lib { __global__ void k(real* a) { turn(a); } }
        namespace lib { __global__ void k(int* a) { turn(a); turn(a + 1024); } }
        template <class T> static __global__ void t(T* a) { turn(a); }
        void go(float* f, int* i, unsigned* u) {
          dim3 block(32, 32);
          lib::k<<<1, block>>>(f); lib::k<<<1, block>>>(i); t<<<1, block>>>(u);
        }""",
        *("-I", "include", "-D", "GIVEN=7", "--target", "sm_86"),
    )
    assert done.status == 0
    assert "+          __shared__ T s[32][" in done.out
    note = r"compiled '(.*)' in blocks of 32 .* for sm_86: \d+ to \d+ registers, (.*) shared instr"
    expected = {"lib::k": "2 to 2", "lib::k.2": "4 to 4", "t<unsigned int>": "2 to 2"}
    assert dict(re.findall(note, done.err)) == expected


def test_a_patch_that_splits_a_vector_is_withheld():
    """As written, the four loads conflict. ptxas makes them one, unless they are moved apart."""
    compiler()
    text = """__global__ void sum4(const float* in, float* out, int n) {
      __shared__ float s[1024];
      if (n) for (int i = 0; i < 4; ++i) s[i * 256 + threadIdx.x] = in[i * 256 + threadIdx.x];
      __syncthreads();
      for (int k = 0; k < 4; ++k) out[k * 256 + threadIdx.x] = s[threadIdx.x * 4 + k];
    }"""
    done = audit(text, "--as-written", "--block", "256")
    assert (done.status, done.out) == (0, "")
    assert re.search(
        r"k.cu:2:24: note: no patch for 's' in 'sum4': with .*, 'sum4' in blocks of 256 would add "
        r"about \d+ executed instructions to save 0 wavefronts \(sm_90: \d+ to \d+ registers, "
        r"5 to 8 shared instructions\)",
        done.err,
    )
    assert "help: add --arg n=N to count every trip, or drop --nvcc" in done.err
    assert "patched 's'" not in done.err
    assert vyre("audit", "k.cu", "--diff", "--as-written", "--block", "256").out


def test_a_patch_that_spills_is_withheld(monkeypatch):
    """The stand-in limits the registers of each PTX but the first, which is the original's."""
    limit = "[ -f $HERE/seen ] && sed -i 's/^{$/.maxnreg 24 {/' out.ptx; touch $HERE/seen"
    stand_in(monkeypatch, f'if [ -f out.ptx ]; then {limit}; fi\nexec "$REAL" "$@"')
    done = audit(
        """__global__ void k(float* a) {
          __shared__ float s[32][32];
          float (*rows)[32] = s, own[32];
          for (int i = 0; i < 32; i++) own[i] = a[i * 32 + threadIdx.x];
          rows[threadIdx.x][0] = own[0];
          __syncthreads();
          for (int i = 0; i < 32; i++) a[i * 32 + threadIdx.x] = own[31 - i] + s[0][0];
        }""",
        *("--block", "32"),
    )
    assert (done.status, done.out) == (0, "")
    assert re.search(r"would spill registers, 0 to [1-9]\d* bytes \(sm_90: \d+ to 24 reg", done.err)


def test_a_change_that_fails_gives_way_to_the_next(monkeypatch):
    stand_in(monkeypatch, 'grep -qs "\\[4224\\]" out.ptx && exit 1\nexec "$REAL" "$@"')
    done = audit(TRANSPOSE)
    assert done.status == 0
    assert "32-way to 1-way" in done.err
    assert "+0 bytes" in done.err
    assert done.out
    assert WIDER not in done.out


def measure(executed=1000, wavefronts=500, resident=4, local=0, spilled=0, shared=100):
    code = MachineCode([], {}, 32, 0, local, spilled)
    return Measure(code, Executed(executed, shared), Counts(100, wavefronts), resident)


@pytest.mark.parametrize(
    ("after", "harm"),
    [
        (measure(1100, 400, local=8, spilled=16), None),
        (measure(1101, 400), "add about 101 executed instructions to save 100 wavefronts"),
        (
            measure(1071, 400, shared=130),
            "add about 71 executed instructions to save 70 wavefronts",
        ),
        (measure(1050), None),
        (measure(900, 501), "take 1 more wavefront"),
        (measure(1051), "add about 51 executed instructions to save 0 wavefronts"),
        (measure(900, 100, resident=3), "lose occupancy, 4 to 3 blocks an SM"),
        (measure(900, 100, spilled=20), "spill registers, 16 to 20 bytes"),
        (measure(900, 100, local=12), "spill to local memory, 8 to 12 bytes a thread"),
    ],
)
def test_where_harm_begins(after, harm):
    assert Comparison(measure(local=8, spilled=16), after).harm(others_gain=True) == harm


def test_a_patch_that_saves_nothing_anywhere_may_add_nothing():
    harm = Comparison(measure(), measure(1001)).harm()
    assert harm == "add about 1 executed instruction to save 0 wavefronts"


def test_a_file_that_does_not_compile_is_an_error_and_the_others_are_patched():
    compiler()
    Path("good.cu").write_text(TRANSPOSE)
    Path("bad.cu").write_text("\n#include <no_such_library.h>\n" + TRANSPOSE)
    done = vyre("audit", "bad.cu", "good.cu", "--diff", "--nvcc")
    assert done.status == 1
    assert re.search(
        r"(?m)^bad.cu: error: nvcc cannot compile this file: bad.cu:2:\d+: fatal error: no_such_l",
        done.err,
    )
    assert re.findall(r"\+\+\+ b/(.*)", done.out) == ["good.cu"]
    assert WIDER in done.out


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("exit 3", "nvcc exited with status 3"),
        ("exit 0", "nvcc wrote nothing"),
        ("printf 'no \\377 licence'; exit 1", "nvcc cannot compile this file: no "),
        ('for last; do :; done; echo rubbish > "$last"', "nvcc's PTX lacks a kernel of this file"),
    ],
)
def test_a_compiler_that_fails(monkeypatch, script, message):
    stand_in(monkeypatch, script)
    done = audit(TRANSPOSE)
    assert (done.status, done.out) == (1, "")
    assert f"k.cu: error: {message}" in done.err


def test_a_disassembler_that_says_nothing(monkeypatch):
    stand_in(monkeypatch, 'exec "$REAL" "$@"')
    Path("nvdisasm").symlink_to(program("true"))
    done = audit(TRANSPOSE)
    assert (done.status, done.out) == (1, "")
    assert "k.cu: error: cannot read what ptxas and nvdisasm say" in done.err


def test_a_missing_program_is_an_error_even_with_nothing_to_patch(monkeypatch):
    def error():
        done = audit("__global__ void k() {}")
        assert (done.status, done.out) == (1, "")
        return done.err

    monkeypatch.setenv("PATH", os.devnull)
    assert "error: --nvcc cannot find nvcc: it is not on PATH" in error()
    monkeypatch.setenv("VYRE_NVCC", "k.cu")
    assert "VYRE_NVCC is 'k.cu', which is no program" in error()
    monkeypatch.setenv("VYRE_NVCC", sys.executable)
    monkeypatch.setattr(sys, "path", [e for e in sys.path if not Path(e, "nvidia").exists()])
    assert "cannot find nvdisasm" in error()


def test_no_compiler_is_run_without_the_flag(monkeypatch):
    stand_in(monkeypatch, "touch $HERE/ran")
    Path("k.cu").write_text(TRANSPOSE)
    done = vyre("audit", "k.cu", "--diff")
    assert WIDER in done.out
    assert "registers" not in done.err
    assert not Path("ran").exists()


def test_flags_that_cannot_be_served():
    compiler()
    done = audit(TRANSPOSE, "-D", "NOTE=`touch ran`")
    assert (done.status, done.out) == (1, "")
    assert "nvcc would let a shell act on the '`'" in done.err
    assert not Path("ran").exists()
    done = audit(TRANSPOSE, "--target", "gfx942")
    assert done.status == 1
    assert "--nvcc needs one of NVIDIA's targets, not gfx942" in done.err
