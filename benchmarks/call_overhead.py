"""Host time per Python call: tilemul.matmul beside numpy.matmul and torch.matmul.

The products are so small that the call is all that is timed. On a GPU the clock stops before the
stream is waited for, and each round is shorter than the driver's queue.
"""

import importlib.util
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import tilemul

CALLS = 500
ROUNDS = 201


def seconds_per_call(matmul: Callable[[Any, Any], Any], a: Any, b: Any) -> float:
    start = time.perf_counter()
    for _ in range(CALLS):
        matmul(a, b)
    return (time.perf_counter() - start) / CALLS


def race(name: str, peer: Any, a: Any, b: Any, rest: Callable[[], None] = lambda: None) -> None:
    """Print both medians, from interleaved rounds, and their ratio."""
    if not peer.allclose(tilemul.matmul(a, b), peer.matmul(a, b), rtol=1e-2, atol=1e-2):
        raise SystemExit(f"{name}: the results differ")
    rounds: dict[Any, list[float]] = {tilemul: [], peer: []}
    for _ in range(ROUNDS):
        for library, times in rounds.items():
            rest()
            times.append(seconds_per_call(library.matmul, a, b))
    ours, theirs = (statistics.median(times) * 1e6 for times in rounds.values())
    print(f"{name:28} {ours:10.3f} {theirs:10.3f} {ours / theirs:6.2f}")


def main() -> None:
    print(f"{'operands':28} {'tilemul µs':>10} {'peer µs':>10} {'ratio':>6}")
    for dtype in ("float32", "float64"):
        a, b = np.random.default_rng(0).standard_normal((2, 8, 8)).astype(dtype)
        race(f"NumPy {dtype} 8x8", np, a, b)
    if importlib.util.find_spec("torch") is None:
        return
    import torch

    race("PyTorch CPU float32 8x8", torch, torch.randn(8, 8), torch.randn(8, 8))
    if not torch.cuda.is_available():
        return
    for dtype, side in (("float32", 8), ("float16", 8), ("float16", 256)):
        a, b = torch.randn(2, side, side, dtype=getattr(torch, dtype), device="cuda")
        race(f"PyTorch CUDA {dtype} {side}x{side}", torch, a, b, torch.cuda.synchronize)


if __name__ == "__main__":
    main()
