import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl


@triton.jit
def larger(a, b):
    return tl.maximum(a, b)


@triton.jit
def plus(a, b):
    return a + b


@triton.jit
def softmax(out, x, stride, cols, BLOCK: tl.constexpr):
    at = tl.program_id(0) * stride + tl.arange(0, BLOCK)
    inside = tl.arange(0, BLOCK) < cols
    row = tl.load(x + at, mask=inside, other=-float("inf"))
    top = tl.exp(row - tl.reduce(row, 0, larger))
    tl.store(out + at, top / tl.reduce(top, 0, plus), mask=inside)


@triton.jit
def matmul(a, b, c, n, k, TILE: tl.constexpr, DEPTH: tl.constexpr):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)
    cols = tl.program_id(1) * TILE + tl.arange(0, TILE)
    a += rows[:, None] * k + tl.arange(0, DEPTH)[None, :]
    b += tl.arange(0, DEPTH)[:, None] * n + cols[None, :]
    total = tl.full((TILE, TILE), 0, tl.float32)
    for _ in range(0, k, DEPTH):
        total = tl.dot(tl.load(a), tl.load(b), total)
        a += DEPTH
        b += DEPTH * n
    tl.store(c + rows[:, None] * n + cols[None, :], total.to(tl.float16))


@gluon.jit
def flip(source, result):
    ROWS: gl.constexpr = gl.BlockedLayout([1, 1], [1, 32], [4, 1], [1, 0])
    y, x = gl.arange(0, 32, gl.SliceLayout(1, ROWS)), gl.arange(0, 32, gl.SliceLayout(0, ROWS))
    at = y[:, None] * 32 + x[None, :]
    tile = gl.allocate_shared_memory(gl.float32, [32, 32], gl.SwizzledSharedLayout(1, 1, 1, [1, 0]))
    tile.store(gl.load(source + at))
    gl.store(result + at, tile.permute((1, 0)).load(ROWS))
