import triton
import triton.language as tl


@triton.jit
def softmax(out, x, stride, cols, BLOCK: tl.constexpr):
    at = tl.program_id(0) * stride + tl.arange(0, BLOCK)
    inside = tl.arange(0, BLOCK) < cols
    row = tl.load(x + at, mask=inside, other=-float("inf"))
    top = tl.exp(row - tl.max(row, axis=0))
    tl.store(out + at, top / tl.sum(top, axis=0), mask=inside)


@triton.jit
def matmul(a, b, c, n, k, TILE: tl.constexpr, DEPTH: tl.constexpr):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)
    cols = tl.program_id(1) * TILE + tl.arange(0, TILE)
    a += rows[:, None] * k + tl.arange(0, DEPTH)[None, :]
    b += tl.arange(0, DEPTH)[:, None] * n + cols[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for _ in range(0, k, DEPTH):
        total = tl.dot(tl.load(a), tl.load(b), total)
        a += DEPTH
        b += DEPTH * n
    tl.store(c + rows[:, None] * n + cols[None, :], total.to(tl.float16))
