"""Patches to CUDA files: what they change, when they are withheld, and that git takes them."""

import re
import subprocess

import pytest

from support import EXAMPLES, package, program
from vyreir import formats
from vyreir.analysis.facts import KernelFacts
from vyreir.diagnostics import Source
from vyreir.dialect.navigation import kernels
from vyreir.formats.options import ReadOptions
from vyreir.hardware.targets import TARGETS

TARGET = TARGETS["sm_90"]
WARP = {"block": (32, 1, 1)}


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    package("clang")
    monkeypatch.chdir(tmp_path)


def patched(text, name="k.cu", **options):
    """The file's bytes once git has applied the patch, and what was said about it."""
    from vyreir.formats.cuda.patch import propose_patch

    with open(name, "wb") as file:
        file.write(text if isinstance(text, bytes) else text.encode())
    patch = propose_patch(Source.read(name), ReadOptions(**options), TARGET)
    if patch.diff:
        subprocess.run([program("git"), "apply"], input=patch.diff, check=True, capture_output=True)
    return Source.read(name).data, "\n".join(map(str, patch.notes))


def worst_ways(data, **options):
    module = formats.read(Source("k.cu", data), None, ReadOptions(**options), lambda note: None)
    return max(
        site.counts.ways
        for kernel in kernels(module)
        for op, site in KernelFacts(kernel, TARGET).trace.sites.items()
        if op.binding.space.data == "shared"
    )


def kernel(declaration, write, read, before="", after=""):
    """Each thread fills a column `t` and reads a row, so the read has a 32-way conflict."""
    return f"""{before}
__global__ void k(float *out, const float *in) {{
  {declaration};
  int t = threadIdx.x;
  for (int i = 0; i < 32; i++) {write} = in[i * 32 + t];
  __syncthreads();
  for (int i = 0; i < 32; i += 5) out[i * 32 + t] = {read};
  {after}
}}
"""


def tile(declaration="__shared__ float s[32][32]", **more):
    return kernel(declaration, "s[i][t]", "s[t][i]", **more)


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.cu")), ids=lambda path: path.stem)
def test_examples_lose_their_conflicts_and_still_compile(path):
    data, said = patched(path.read_bytes())
    assert worst_ways(path.read_bytes()) >= 8 and worst_ways(data) == 1
    assert "the results are the same" in said
    for each in (path, "k.cu"):
        subprocess.run([program("nvcc"), "-cubin", "-o", "k.cubin", each], check=True)


@pytest.mark.parametrize(
    ("before", "bound", "wider"),
    [
        ("", "32 /* lanes */", "33 /* lanes */"),
        ("#define N 32", "N", "N + 1"),
        ("#define N 1 << 5", "N", "(N) + 1"),
        ("", "040", "040 + 1"),
    ],
)
def test_a_wider_declaration_is_the_only_change(before, bound, wider):
    data, _ = patched(tile(f"__shared__ float s[32][{bound}]", before=before), **WARP)
    assert data.decode() == tile(f"__shared__ float s[32][{wider}]", before=before)


@pytest.mark.parametrize(
    ("encoding", "ending", "name"),
    [
        ("utf-8-sig", "\r\n", "two words.cu"),
        ("latin-1", "\r", 'qu"öte.cu'),
        ("utf-16", "\r\n", "k.cu"),
    ],
)
def test_every_other_byte_stays(encoding, ending, name):
    text = kernel("__shared__ float s[1024]", "s[i * 32 + t]", "s[t * 32 + i]", "// é \t").rstrip()
    plain, _ = patched(text, **WARP)
    data, _ = patched(text.replace("\n", ending).encode(encoding), name, **WARP)
    assert b"s_index" in plain
    assert data == plain.decode().replace("\n", ending).encode(encoding)


def test_rows_stay_aligned_for_vector_accesses():
    read = "reinterpret_cast<float4 *>(&s[t][i / 4 * 4])[0].x + (*(float4 *)&s[t][0]).y"
    data, _ = patched(kernel("__shared__ float s[32][32]", "s[i][t]", read), **WARP)
    assert b"s[32][36]" in data


def test_macros_and_references_do_not_stop_a_wider_declaration():
    before = "#define AT(r, c) s[r][c]\n__device__ float twice(const float &x) { return x + x; }"
    data, _ = patched(
        kernel("__shared__ float s[32][32]", "AT(i, t)", "twice(AT(t, i))", before), **WARP
    )
    assert b"s[32][33]" in data


def test_with_no_room_to_widen_the_array_is_flattened_and_swizzled():
    text = kernel(
        "__shared__ float s[12 * 32][N]", "s[i][t]", "s[t & 31][i]", "#define N 32\nint s_index;"
    )
    data, said = patched(text, **WARP)
    assert b"s[s_index2((t & 31) * N + i)]" in data and "+0 bytes" in said
    assert worst_ways(data, **WARP) == 1


def test_an_index_function_moves_whole_elements():
    text = """__global__ void k(double2 *p) {
          __shared__ double2 s[256];
          s[threadIdx.x * 8] = p[threadIdx.x];
          __syncthreads();
          p[threadIdx.x] = s[(31 - threadIdx.x) * 8];
        }"""
    data, _ = patched(text, **WARP)
    assert b"s[s_index(threadIdx.x * 8)]" in data and worst_ways(data, **WARP) == 1


def test_one_patch_covers_every_kernel_and_instance():
    text = """template <class T, int N> __global__ void t(T *p) {
          __shared__ T s[N][N];
          for (int i = 0; i < N; i++) s[i][threadIdx.x] = i;
          __syncthreads();
          p[threadIdx.x] = s[threadIdx.x][1];
        }
        void host() { t<float, 32><<<1, 32>>>(0); t<double, 16><<<1, 16>>>(0); }
        void other() { k<<<1, 32>>>(0, 0); }"""
    data, said = patched(tile() + text)
    assert b"s[N][N + 1]" in data and b"s[32][33]" in data
    assert re.findall("in '(.*)' to use", said) == ["k", "t<float, 32>", "t<double, 16>"]


DYNAMIC = """__global__ void k(float *p) {
  extern __shared__ float s[];
  s[threadIdx.x * STRIDE] = 1;
  __syncthreads();
  p[threadIdx.x] = s[(31 - threadIdx.x) * STRIDE];
}"""


def test_growth_of_dynamic_shared_memory_is_stated():
    text = DYNAMIC.replace("STRIDE", "24")
    data, said = patched(text, shared_bytes=2992, **WARP)
    grown = int(re.search(r"must grow by (\d+) bytes", said)[1])
    assert f"launch it with {2992 + grown} bytes" in said
    assert f"// The launch must ask for {2992 + grown} bytes" in data.decode()
    assert worst_ways(data, shared_bytes=2992 + grown, **WARP) == 1
    data, said = patched(text, **WARP)
    assert data.decode() == text and "add --shared-bytes N" in said


def test_dynamic_shared_memory_does_not_grow_where_a_swizzle_saves_as_much():
    text = DYNAMIC.replace("STRIDE", "32")
    data, said = patched(text, shared_bytes=4096, **WARP)
    assert "+0 bytes" in said and "must grow" not in said
    assert worst_ways(data, shared_bytes=4096, **WARP) == 1


def test_a_patch_is_checked_at_small_sizes_and_counted_at_the_given_ones():
    """At the given size no trial has room for its buffer."""
    text = """__global__ void k(float *p, unsigned n) {
          __shared__ float s[32][32];
          s[threadIdx.x][0] = 1;
          if (n > 9) p[n * 4 + threadIdx.x] = s[threadIdx.x][0];
        }"""
    _, said = patched(text, args={"n": "200000000"}, **WARP)
    assert "64 to 2 modelled wavefronts" in said and "the results are the same" in said


FLAT = "__shared__ float s[1024]", "s[i * 32 + t]"
WITHHELD = {
    "row_pointer": (tile(after="float *row = s[1]; out[t] += row[40];"), "escapes"),
    "address": (tile(after="out[t] += (&s[0][0])[t * 2];"), "escapes"),
    "through_reference": (
        tile(
            before="__device__ float next(float &x) { return (&x)[1]; }",
            after="out[t] += next(s[0][t]);",
        ),
        "escapes",
    ),
    "loose_struct": (tile(after="out[t] += ((float3 &)s[0][t]).z;"), "escapes"),
    "sizeof": (tile(after="out[t] += sizeof(s);"), "its size is taken"),
    "past_the_row": (tile(after="out[t] += s[0][t + 32];"), "past the end of a row"),
    "other_build": (tile(after="\n#ifdef DEBUG\n dump(s);\n#endif"), "was not imported"),
    "declared_by_macro": (
        tile("TILE(s)", before="#define TILE(n) __shared__ float n[32][32]"),
        "macro",
    ),
    "indexed_by_macro": (kernel(*FLAT, "AT(t, i)", "#define AT(r, c) s[r * 32 + c]"), "macro"),
    "two_names": (
        kernel("extern __shared__ float s[], alias[]", FLAT[1], "alias[t * 32 + i]"),
        "names the same memory",
    ),
}


@pytest.mark.parametrize("name", WITHHELD)
def test_advice_takes_the_place_of_an_unsafe_patch(name):
    text, reason = WITHHELD[name]
    data, said = patched(text, shared_bytes=4096, **WARP)
    assert data.decode() == text
    assert "no patch for 's' in 'k'" in said and reason in said and "replace every s[i]" in said


def test_a_change_that_alters_results_is_withdrawn():
    # The index depends on data, so only running the kernel shows that it leaves its row.
    text = tile(after="out[t] += s[0][32 + (int)fabsf(in[t]) % 8];")
    data, said = patched(text, **WARP)
    assert data.decode() == text and "check failed" in said


def test_a_sound_change_is_not_withdrawn_with_its_neighbour():
    after = """__shared__ float u[32][32];
        for (int i = 0; i < 32; i++) u[i][t] = in[i * 32 + t];
        __syncthreads();
        out[t] += u[t][0] + u[0][32 + (int)fabsf(in[t]) % 8];"""
    data, said = patched(tile(after=after), **WARP)
    assert b"s[32][33]" in data and b"u[32][32]" in data
    assert re.findall(r"no patch for '(\w)'", said) == ["u"]


def test_a_long_chain_of_references_is_followed_to_its_end():
    chain = "".join(f"float &a{n + 1} = a{n};" for n in range(1100))
    text = tile(after=f"float &a0 = s[0][t]; {chain} out[t] += (&a1100)[1];")
    data, said = patched(text, **WARP)
    assert data.decode() == text and "escapes" in said


def test_a_kernel_that_races_is_checked_by_its_addresses():
    data, said = patched(tile().replace("__syncthreads();", ""), **WARP)
    assert b"s[32][33]" in data and "checked by its addresses only" in said


def test_no_conflict_no_patch():
    text = tile("__shared__ float s[32][33]")
    assert patched(text, **WARP) == (text.encode(), "")
