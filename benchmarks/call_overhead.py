"""Host time per Python call: tilemul.matmul and its layers beside NumPy's and PyTorch's.

The products are so small that the call is all that is timed. On a GPU the clock stops before the
stream is waited for, and each round is shorter than the driver's queue.
"""

import copy
import importlib.util
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import tilemul

CALLS = 500
ROUNDS = 201

Call = Callable[..., Any]


def seconds_per_call(call: Call, inputs: tuple[Any, ...]) -> float:
    start = time.perf_counter()
    for _ in range(CALLS):
        call(*inputs)
    return (time.perf_counter() - start) / CALLS


def race(name: str, ours: Call, theirs: Call, *inputs: Any, rest: Call = lambda: None) -> None:
    """Print both medians, from interleaved rounds, and their ratio."""
    expected = theirs(*inputs)
    if not (abs(ours(*inputs) - expected) <= 1e-2 * (1 + abs(expected))).all():
        raise SystemExit(f"{name}: the results differ")
    rounds: dict[Call, list[float]] = {ours: [], theirs: []}
    for _ in range(ROUNDS):
        for call, times in rounds.items():
            rest()
            times.append(seconds_per_call(call, inputs))
    own, peer = (statistics.median(times) * 1e6 for times in rounds.values())
    print(f"{name:32} {own:10.3f} {peer:10.3f} {own / peer:6.2f}")


def main() -> None:
    print(f"{'operands':32} {'tilemul µs':>10} {'peer µs':>10} {'ratio':>6}")
    for dtype in ("float32", "float64"):
        a, b = np.random.default_rng(0).standard_normal((2, 8, 8)).astype(dtype)
        race(f"NumPy {dtype} 8x8", tilemul.matmul, np.matmul, a, b)
    if importlib.util.find_spec("torch") is None:
        return
    import torch

    from tilemul.torch import accelerate

    race("PyTorch CPU float32 8x8", tilemul.matmul, torch.matmul, *torch.randn(2, 8, 8))
    layer = torch.nn.Linear(8, 8).requires_grad_(False)
    race("nn.Linear CPU float32 8x8", accelerate(copy.deepcopy(layer)), layer, torch.randn(8, 8))
    if not torch.cuda.is_available():
        return
    for dtype, side in (("float32", 8), ("float16", 8), ("float16", 256)):
        a, b = torch.randn(2, side, side, dtype=getattr(torch, dtype), device="cuda")
        name = f"PyTorch CUDA {dtype} {side}x{side}"
        race(name, tilemul.matmul, torch.matmul, a, b, rest=torch.cuda.synchronize)
    layer = torch.nn.Linear(256, 256).to(a).requires_grad_(False)
    ours = accelerate(copy.deepcopy(layer))
    race("nn.Linear CUDA float16 1x256", ours, layer, a[:1], rest=torch.cuda.synchronize)


if __name__ == "__main__":
    main()
