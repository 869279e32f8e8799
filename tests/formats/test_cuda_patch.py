"""Patches to CUDA files: what they change, when they are withheld, and that git takes them."""

import re
import subprocess

import pytest

from helpers.support import EXAMPLES, package, program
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
        for op, site in KernelFacts(kernel, TARGET).compiled.items()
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
    assert "the results of trial runs" in said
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
    assert b"s[1056]" in plain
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


def test_with_no_room_to_widen_the_rows_are_turned():
    text = kernel("__shared__ float s[12 * 32][N]", "s[i][t]", "s[t & 31][i]", "#define N 32")
    data, said = patched(text, **WARP)
    assert b"s[t & 31][(i + (t & 31)) % N]" in data and "+0 bytes" in said
    assert worst_ways(data, **WARP) == 1


def test_an_index_function_moves_whole_elements():
    text = """int s_index;
        __global__ void k(double2 *p) {
          __shared__ double2 s[256];
          s[threadIdx.x << 3] = p[threadIdx.x];
          __syncthreads();
          p[threadIdx.x] = s[(31 - threadIdx.x) * 8];
        }"""
    data, _ = patched(text, **WARP)
    assert b"s[s_index2(threadIdx.x << 3)]" in data and worst_ways(data, **WARP) == 1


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
  s[threadIdx.x * 32] = 1;
  __syncthreads();
  p[threadIdx.x] = s[(31 - threadIdx.x) * 32];
}
void go(float *p, int n) { %s }"""


@pytest.mark.parametrize(
    ("size", "enlarged"),
    [
        ("4096", "4096"),
        ("3972", "4096"),
        ("993 * sizeof(float)", "1024 * sizeof(float)"),
        ("n * 4", "(n * 4 + 127) / 128 * 128"),
        ("n << 2", "((n << 2) + 127) / 128 * 128"),
    ],
)
def test_each_launch_asks_for_what_the_layout_needs(size, enlarged):
    launches = "k<<<1, 32, %s>>>(p); k<<<2, 32, 8192, 0>>>(p);"
    data, _ = patched(DYNAMIC % (launches % size))
    assert launches % enlarged in data.decode() and worst_ways(data, shared_bytes=4096) == 1
    assert b"// A launch must ask for a multiple of 128 bytes" in data


@pytest.mark.parametrize(
    ("host", "reason"),
    [
        ("", "its launch is in another file"),
        ("k<<<1, 32, 4096>>>(p); start(k, n);", "cannot be seen or edited"),
        ("cudaFuncSetAttribute(k, most, n); k<<<1, 32, n>>>(p);", "this call also counts"),
    ],
)
def test_a_launch_that_cannot_be_made_to_comply_is_in_the_way(host, reason):
    data, said = patched(DYNAMIC % host, shared_bytes=4096, **WARP)
    assert data.decode() == DYNAMIC % host and reason in said


def test_a_launch_that_clang_drops_is_edited_all_the_same():
    data, _ = patched(DYNAMIC % "k<<<1, 32, n>>>(tensor.data_ptr<float>());", **WARP)
    assert b"k<<<1, 32, (n + 127) / 128 * 128>>>" in data


def test_a_patch_is_checked_at_small_sizes_and_counted_at_the_given_ones():
    """At the given size no trial has room for its buffer."""
    text = """__global__ void k(float *p, unsigned n) {
          __shared__ float s[32][32];
          s[threadIdx.x][0] = 1;
          if (n > 9) p[n * 4 + threadIdx.x] = s[threadIdx.x][0];
        }"""
    _, said = patched(text, args={"n": "200000000"}, **WARP)
    assert "32 to 1 modelled wavefronts" in said and "the results of trial runs" in said


FLAT = "__shared__ float s[1024]", "s[i * 32 + t]"
FAST = "\n#ifdef FAST\n out[t]++;\n#endif"
OPEN = "#ifndef N\n#define N 32\n#endif"
REAL = "#ifndef REAL\n#define REAL float\n#endif\n"
ANYWHERE = "__host__ __device__ float at(float *p, int y, int x) { return p[y * 32 + x]; }"
WITHHELD = {
    "row_pointer": (tile(after="float *row = s[1]; out[t] += row[40];"), "past the end of a row"),
    "row_pointer_by_argument": (
        tile(after="float *row = s[t]; for (int i = 0; i < (int)in[0]; i++) out[t] += row[i];"),
        "may leave its row",
    ),
    "through_reference": (
        tile(
            before="__device__ float next(float &x) { return (&x)[1]; }",
            after="out[t] += next(s[0][t]);",
        ),
        "past the end of a row",
    ),
    "kept_in_a_struct": (
        tile(before="struct View { float *p; };", after="View v{s[0]}; out[t] += v.p[t];"),
        "escapes",
    ),
    "copied": (tile(after="memcpy(out + 16 * t, &s[0][t], 16);"), "escapes"),
    "loose_struct": (tile(after="out[t] += ((float3 &)s[0][t]).z;"), "escapes"),
    "sizeof": (tile(after="out[t] += sizeof(s) + ((float *)s)[t];"), "its size is taken"),
    "other_build": (
        tile(after="\n#ifdef DEBUG\n dump(s);\n#endif"),
        "could not be imported under -D DEBUG=1",
    ),
    "unreachable_branch": (
        tile(before="#define VEC 0", after="\n#if VEC\n *(float4 *)s[t] = {};\n#endif"),
        "no setting of -D reaches this branch",
    ),
    "discarded_branch": (
        tile(before="template <bool V = false>", after="if constexpr (V) *(float4 *)s[t] = {};"),
        "was not imported",
    ),
    "refused_kernel": (
        tile("", before='__shared__ float s[32][32];\n__global__ void b() { asm("?"); use(s); }'),
        "was not imported",
    ),
    "declared_by_macro": (
        kernel("TILE(s)", FLAT[1], "s[t * 32 + i]", "#define TILE(n) __shared__ float n[1024]"),
        "macro",
    ),
    "split_by_macro": (kernel(*FLAT, "AT(s, t, i)", "#define AT(m, r, c) m[r * 32 + c]"), "macro"),
    "helper_serves_global_memory": (
        kernel(
            *FLAT,
            "at(s, t << 5 | i) + at(in, i)",
            "__device__ float at(const float *p, int i) { return p[i]; }",
        ),
        "also serves other memory",
    ),
    "helper_serves_the_host": (
        kernel(*FLAT, "at(s, t, i)", f"static {ANYWHERE}")
        + "float f(float *h) { return at(h, 1, 2); }",
        "was not imported",
    ),
    "helper_serves_other_files": (kernel(*FLAT, "at(s, t, i)", ANYWHERE), "any file can call 'at'"),
    "macro_serves_the_host": (
        kernel(*FLAT, "AT(s, t << 5 | i)", "#define AT(m, i) (m)[i]")
        + "void go(float *h) { k<<<1, 32>>>(h, h); AT(h, 40) = 0; }",
        "was not imported",
    ),
    "overload_for_another_type": (
        tile(
            "__shared__ REAL s[32][32]",
            before=REAL
            + "".join(f"__device__ int f({t} *p) {{ return 1; }}" for t in ("float", "int")),
            after="out[t] += f(s[t]);",
        ),
        "another build may pass it to this 'f'",
    ),
    "function_by_macro": (
        tile(
            before="#ifndef F\n#define F f\n#endif\n__device__ int f(float *p) { return 1; }",
            after="out[t] += F(s[t]);",
        ),
        "a function that a macro chooses",
    ),
    "pointer_moved_by_an_open_macro": (
        tile(before=OPEN, after="float *p = s[t / 2]; if (N > 32) p += 32; out[t] += p[0];"),
        "at a size that is left open",
    ),
    "included_in_the_kernel": (tile(after="\n#include <cassert>"), "is included here"),
    "open_vector_type": (
        tile(before="#ifndef V\n#define V float\n#endif", after="*(V *)&s[t][0] = V();"),
        "changes with V",
    ),
    "open_type_and_size": (
        kernel(
            "__shared__ REAL s[N * N]",
            "s[i * N + t]",
            "s[t * N + i]",
            REAL + OPEN,
        ),
        "may not grow",
    ),
    "too_many_builds": (
        tile(after="".join(f"\n#ifdef F{n}\n out[t]++;\n#endif" for n in range(7))),
        "more than 64 builds",
    ),
}


@pytest.mark.parametrize("name", WITHHELD)
def test_advice_takes_the_place_of_an_unsafe_patch(name):
    text, reason = WITHHELD[name]
    data, said = patched(text, **WARP)
    assert data.decode() == text
    assert "no patch for 's' in 'k" in said and reason in said
    is_flat = not re.search(r"s\[32\]\[|s\[N\]\[", text)
    assert re.search(r"every s\[i\]" if is_flat else r"declare s\[32\]\[|every s\[y\]\[x\]", said)


def test_a_change_that_fails_its_check_gives_way_to_the_next():
    # The index depends on data, so only running the kernel shows that it leaves its row.
    after = """__shared__ float u[8][32];
        for (int i = 0; i < 8; i++) u[i][t] = in[i * 32 + t];
        __syncthreads();
        out[t] += u[t % 8][0] + u[1][32 + (int)fabsf(in[t]) % 8];"""
    data, _ = patched(tile(after=after), **WARP)
    assert b"s[32][33]" in data and b"u[u_index(1 * 32 + 32 + (int)fabsf(in[t]) % 8)]" in data


def test_a_long_chain_of_references_is_followed_to_its_end():
    chain = "".join(f"float &a{n + 1} = a{n};" for n in range(1100))
    text = tile(after=f"float &a0 = s[0][t]; {chain} out[t] += (&a1100)[1];")
    data, said = patched(text, **WARP)
    assert data.decode() == text and "past the end of a row" in said


def test_the_note_lists_what_was_checked_and_the_size_that_no_longer_fits():
    text = kernel("__shared__ float s[3 * N][N]", "s[i][t]", "s[t][i]", OPEN, FAST)
    text += "void go() { k<<<1, 32>>>(0, 0); k<<<1, dim3(16, 1)>>>(0, 0); }"
    data, said = patched(text)
    assert b"s[3 * N][N + 1]" in data
    checked = re.search(r"trial runs, of (.*)", said)[1]
    assert re.findall(r"blocks of (\d+)( under -D FAST=1)?", checked) == [
        (block, flags) for flags in ("", " under -D FAST=1") for block in ("32", "16")
    ]
    # 3 * 64 * 64 floats are 48 KiB exactly.
    assert "under -D N=64 the patched file would pass the limit" in said


def test_an_array_of_an_open_type_does_not_grow():
    data, said = patched(tile("__shared__ REAL s[32][32]", before=REAL), **WARP)
    assert b"s[32][32]" in data and b"s[t][(i + t) % 32]" in data and "+0 bytes" in said


def test_the_patch_names_the_file_that_a_link_leads_to(tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "linked").symlink_to("real")
    (tmp_path / "real" / "alias.cu").symlink_to("k.cu")
    data, _ = patched(tile(), "linked/alias.cu", **WARP)
    assert b"s[32][33]" in data and (tmp_path / "real" / "alias.cu").is_symlink()


def test_an_array_in_a_file_that_may_not_be_edited_gets_advice(tmp_path):
    (tmp_path / "in ner.cuh").write_text(tile(before="template <int N>"))
    _, said = patched('#include "in ner.cuh"\nvoid go() { k<2><<<1, 32>>>(0, 0); }')
    assert "another file, which may not be edited\nhelp: declare" in said


def test_a_neighbour_of_an_open_size_gets_the_note_too():
    data, said = patched(tile("__shared__ float s[32][32], u[N]", before=OPEN, after="u[t] = 0;"))
    assert b"s[32][33]" in data and f"under -D N={(48 << 8) - 32 * 33 + 1} the patched" in said


def test_dynamic_memory_that_a_dead_call_names_again_is_in_the_way():
    peek = "__device__ float peek() { extern __shared__ float all[]; return all[40]; }\n"
    text = DYNAMIC.replace("__syncthreads();", "__syncthreads(); if (N > 32) *p = peek();")
    text = f"{OPEN}\n{peek}{text % 'k<<<1, 32, 4096>>>(p);'}"
    data, said = patched(text)
    assert data.decode() == text and "was not imported" in said


def test_a_kernel_that_races_is_checked_by_its_addresses():
    data, said = patched(tile().replace("__syncthreads();", ""), **WARP)
    assert b"s[32][33]" in data and "checked only the addresses" in said


def test_no_conflict_no_patch():
    text = tile("__shared__ float s[32][33]")
    assert patched(text, **WARP) == (text.encode(), "")


def test_a_launch_that_only_the_host_compiles_is_enlarged_too():
    text = kernel("extern __shared__ float s[]", "s[i * 32 + t]", "s[t * 32 + i]")
    text += """void host(float *out, float *in) {
          k<<<1, 32, 4096>>>(out, in);
        #ifndef __CUDA_ARCH__
          k<<<2, 32, 4100>>>(out, in);
        #endif
        }"""
    data, _ = patched(text)
    first, second = re.findall(rb"<<<\d, 32, (.*)>>>", data)
    assert worst_ways(data) == 1 and (first, second) == (b"4096", b"4224")


@pytest.mark.parametrize(
    "extra",
    [
        "if (blockIdx.x == 777) v += s[0][y * 32 + x];",
        "if (blockIdx.x == 777) v += s[1][y * 16 + x];",
        "v += s[0][x + n];",
    ],
)
def test_rows_stay_whole_where_a_subscript_may_run_through_them_unseen(extra):
    text = f"""
    __global__ void k(float *o, int n) {{
        __shared__ float s[32][32];
        int x = threadIdx.x, y = threadIdx.y;
        s[y][x] = o[y * 32 + x];
        __syncthreads();
        float v = s[x][y];
        {extra}
        o[y * 32 + x] = v;
    }}
    void go(float *o, int n) {{ k<<<1, dim3(32, 32)>>>(o, 0); }}
    """
    after, notes = patched(text)
    assert "to use rows" not in notes
    assert b"s[s_index(" in after
