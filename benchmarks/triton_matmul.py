"""Triton has no matmul of its own, so this is the tiled kernel that its users start from."""

from collections.abc import Callable
from functools import partial
from typing import Any

import triton
import triton.language as tl

# Block sides along M, N and K for 16-bit types, then warps and pipeline stages: from large
# products down to a few rows.
CONFIGURATIONS = [
    (128, 256, 64, 8, 3),
    (128, 128, 64, 4, 4),
    (64, 128, 64, 4, 4),
    (64, 32, 128, 4, 4),
    (16, 32, 256, 4, 4),
]


# Triton reads annotations as part of the kernel, so only the constants have them.
@triton.jit  # type: ignore[untyped-decorator]
def kernel(  # type: ignore[no-untyped-def]
    a,
    b,
    c,
    m,
    n,
    k,
    a_row,
    a_col,
    b_row,
    b_col,
    block_m: tl.constexpr,
    block_n: tl.constexpr,
    block_k: tl.constexpr,
):
    # Blocks go down bands of eight tile rows, so that neighbours share operands in the cache.
    tile = tl.program_id(0)
    per_band = 8 * tl.cdiv(n, block_n)
    band_top = tile // per_band * 8
    band_rows = tl.minimum(tl.cdiv(m, block_m) - band_top, 8)
    rows = (band_top + tile % per_band % band_rows) * block_m + tl.arange(0, block_m)
    cols = tile % per_band // band_rows * block_n + tl.arange(0, block_n)
    depth = tl.arange(0, block_k)

    batch = tl.program_id(1).to(tl.int64)
    a_tile = a + batch * m * k + (rows % m)[:, None] * a_row + depth[None, :] * a_col
    b_tile = b + batch * k * n + depth[:, None] * b_row + (cols % n)[None, :] * b_col
    sums = tl.zeros((block_m, block_n), tl.float32)
    for done in range(0, k, block_k):
        inside = depth < k - done
        left = tl.load(a_tile, mask=inside[None, :], other=0.0)
        right = tl.load(b_tile, mask=inside[:, None], other=0.0)
        sums = tl.dot(left, right, sums, input_precision="ieee")
        a_tile += block_k * a_col
        b_tile += block_k * b_row
    c_tile = c + batch * m * n + rows[:, None] * n + cols[None, :]
    tl.store(c_tile, sums.to(c.dtype.element_ty), mask=(rows < m)[:, None] & (cols < n)[None, :])


def multiply(configuration: tuple[int, ...], a: Any, b: Any, out: Any) -> Any:
    block_m, block_n, block_k, warps, stages = configuration
    (m, k), n = a.shape[-2:], b.shape[-1]
    grid = (triton.cdiv(m, block_m) * triton.cdiv(n, block_n), out.numel() // (m * n))
    strides = (*a.stride()[-2:], *b.stride()[-2:])
    blocks = (block_m, block_n, block_k * 2 // a.element_size())
    kernel[grid](a, b, out, m, n, k, *strides, *blocks, num_warps=warps, num_stages=stages)
    return out


def routines(dtype: str) -> dict[str, Callable[..., Any]]:
    # In f32 the largest tile's sums and operands do not fit in registers.
    usable = CONFIGURATIONS[1:] if dtype == "f32" else CONFIGURATIONS
    return {"{}x{}x{}".format(*each): partial(multiply, each) for each in usable}
