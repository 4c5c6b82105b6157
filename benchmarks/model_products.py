#!/usr/bin/env python3
"""Races the products that `tilemul bench` lacks against PyTorch's, on an NVIDIA GPU.

    python benchmarks/model_products.py [fp8 blocks int8 int4 epilogue gate grouped mixture
                                         spread gram]

Each result is checked against float64 first. Calls are replayed from CUDA graphs in interleaved
rounds, and their inputs are rotated past the cache. The last column is a line's time over the
first line's, so a peer's figure is how many times faster tilemul is.
"""

import argparse
import math
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from races import CudaTrack, interleave
from torch import Tensor

import tilemul

BF16 = torch.bfloat16
SIDE = 4096
TURN_SECONDS = 0.004
SAMPLED_ROWS = 64


@dataclass
class Entry:
    name: str
    function: Callable[..., Tensor]
    inputs: tuple[Any, ...]
    expected: Callable[[Tensor], Tensor]
    """Those rows of the result, in float64."""
    bound: float = 2.0**-8
    """Of the relative error. One rounding to bf16 gives under half of this."""
    share_read: float = 1.0
    """Of the inputs' bytes, by one call."""


Race = tuple[str, list[Entry]]


def normal(*shape: int, dtype: torch.dtype = BF16) -> Tensor:
    return torch.randn(shape, dtype=BF16, device="cuda").to(dtype)


def product_of(a: Tensor, b: Tensor) -> Callable[[Tensor], Tensor]:
    return lambda rows: a.double()[rows] @ b.double()


def fp8() -> Iterator[Race]:
    a, b = (
        normal(SIDE, SIDE, dtype=torch.float8_e4m3fn),
        normal(SIDE, SIDE, dtype=torch.float8_e4m3fn).T,
    )

    def ours(a: Tensor, b: Tensor, rows: Tensor, cols: Tensor) -> Any:
        return tilemul.matmul(a, b, scale_a=rows, scale_b=cols, out_dtype=BF16)

    def theirs(*inputs: Tensor) -> Tensor:
        return torch._scaled_mm(*inputs, out_dtype=BF16, use_fast_accum=False)

    for kind, shapes in ("tensor", [(), ()]), ("row and column", [(SIDE, 1), (1, SIDE)]):
        rows, cols = (0.5 + torch.rand(shape, device="cuda") for shape in shapes)
        inputs, expected = (a, b, rows, cols), product_of(a.double() * rows, b.double() * cols)
        yield (
            f"e4m3 to bf16, {SIDE}³, scales per {kind}",
            [
                Entry("tilemul", ours, inputs, expected),
                Entry("torch._scaled_mm", theirs, inputs, expected),
            ],
        )


def blocks() -> Iterator[Race]:
    """DeepSeek's scales: one for 128 of a row of A, and one for 128 x 128 of B."""

    def ours(a: Tensor, b: Tensor, of_a: Tensor, of_b: Tensor) -> Any:
        return tilemul.matmul(a, b, scale_a=of_a, scale_b=of_b, out_dtype=BF16)

    def theirs(*inputs: Tensor) -> Tensor:
        return torch._scaled_mm(*inputs, out_dtype=BF16)

    for m, n, k in (64, SIDE, SIDE), (64, 14336, SIDE), (SIDE, SIDE, SIDE):
        a, b = normal(m, k, dtype=torch.float8_e4m3fn), normal(n, k, dtype=torch.float8_e4m3fn).T
        # PyTorch takes both scales only in column-major order.
        of_a = 0.5 + torch.rand(k // 128, m, device="cuda").T
        of_b = 0.5 + torch.rand(n // 128, k // 128, device="cuda").T
        expected = product_of(
            a.double() * of_a.repeat_interleave(128, 1),
            b.double() * of_b.repeat_interleave(128, 0).repeat_interleave(128, 1),
        )
        yield (
            f"e4m3 to bf16, {n}x{k}, M = {m}, block scales",
            [
                Entry("tilemul", ours, (a, b, of_a, of_b), expected),
                Entry(
                    "tilemul, row-major scale_a", ours, (a, b, of_a.contiguous(), of_b), expected
                ),
                Entry("torch._scaled_mm", theirs, (a, b, of_a, of_b), expected),
            ],
        )


def int8() -> Iterator[Race]:
    a, b = torch.randint(-128, 128, (2, SIDE, SIDE), dtype=torch.int8, device="cuda")
    yield (
        f"int8 to int32, {SIDE}³",
        [
            Entry("tilemul", tilemul.matmul, (a, b.T), product_of(a, b.T), bound=0),
            Entry("torch._int_mm", torch._int_mm, (a, b.T), product_of(a, b.T), bound=0),
        ],
    )


def int4() -> Iterator[Race]:
    n, k, group = 28672, 4096, 128
    codes = (normal(n, k) * 3 + 8).round().clamp(0, 15).to(torch.int8)
    scales = (0.5 + torch.rand(k // group, n, device="cuda")).to(BF16)
    zeros = torch.full_like(scales, 8, dtype=torch.int8)
    packed = tilemul.pack(codes.T, bits=4, group=group, scales=scales, zeros=zeros)
    values = ((codes - 8) * scales.T.repeat_interleave(group, 1)).T
    nibbles = codes.to(torch.uint8)
    tiles = torch._convert_weight_to_int4pack(nibbles[:, ::2] << 4 | nibbles[:, 1::2], 8)
    scales_and_shifts = torch.stack([scales, torch.zeros_like(scales)], -1)
    for m in 1, 16, 2048:
        x = normal(m, k)
        expected = product_of(x, values)
        their_inputs = x, tiles, group, scales_and_shifts
        yield (
            f"4-bit weights, {n}x{k}, M = {m}",
            [
                Entry("tilemul", tilemul.matmul, (x, packed), expected),
                Entry("torch.matmul in bf16", torch.matmul, (x, values), expected),
                Entry(
                    "torch._weight_int4pack_mm", torch._weight_int4pack_mm, their_inputs, expected
                ),
            ],
        )


def epilogue() -> Iterator[Race]:
    inputs = a, b, bias = normal(SIDE, SIDE), (normal(SIDE, SIDE) / SIDE**0.5).T, normal(SIDE)
    plain = product_of(a, b)

    def gelu(form: str) -> Callable[[Tensor], Tensor]:
        return lambda rows: torch.nn.functional.gelu(plain(rows) + bias, approximate=form)

    def ours(activation: Any) -> Callable[..., Tensor]:
        return lambda a, b, bias: tilemul.matmul(a, b, bias=bias, activation=activation)

    def theirs(a: Tensor, b: Tensor, bias: Tensor) -> Tensor:
        return torch._addmm_activation(bias, a, b, use_gelu=True)

    yield (
        f"bias and GELU, bf16, {SIDE}³",
        [
            Entry("tilemul, neither", tilemul.matmul, (a, b), plain),
            Entry("tilemul, bias + gelu", ours("gelu"), inputs, gelu("none")),
            Entry("tilemul, bias + gelu_tanh", ours("gelu_tanh"), inputs, gelu("tanh")),
            Entry("torch.matmul, neither", torch.matmul, (a, b), plain),
            Entry("torch._addmm_activation", theirs, inputs, gelu("tanh")),
        ],
    )


def gate() -> Iterator[Race]:
    """The first half of Llama 3 8B's MLP. Both sides read the same merged weights."""
    n, k = 14336, 4096
    merged = normal(2 * n, k) / k**0.5

    def ours(x: Tensor, merged: Tensor) -> Any:
        return tilemul.matmul(x, merged[n:].T, gate=merged[:n].T, activation="silu")

    def theirs(x: Tensor, merged: Tensor) -> Tensor:
        gates, values = (x @ merged.T).chunk(2, -1)
        return torch.nn.functional.silu(gates) * values

    def exact(x: Tensor) -> Callable[[Tensor], Tensor]:
        return lambda rows: theirs(x[rows].double(), merged.double())

    for m in 1, 16, 64, 2048:
        x = normal(m, k)
        yield (
            f"SwiGLU, bf16, two of {n}x{k}, M = {m}",
            [
                Entry("tilemul", ours, (x, merged), exact(x)),
                # It rounds four times.
                Entry("torch.matmul, silu and mul", theirs, (x, merged), exact(x), bound=2.0**-7),
            ],
        )


def routed(experts: int, chosen: int, tokens: int) -> tuple[Tensor, Tensor]:
    """Each row's expert and the groups' offsets, when every token picks some at random."""
    choices = torch.rand(tokens, experts, device="cuda").topk(chosen).indices.flatten().sort()[0]
    return choices, choices.bincount(minlength=experts).cumsum(0).int()


def grouped_race(b: Tensor, chosen: int, tokens: int) -> Race:
    (experts, k, n), m = b.shape, chosen * tokens
    choices, offsets = routed(experts, chosen, tokens)
    inputs = a, _, _ = normal(m, k), b, offsets

    def expected(rows: Tensor) -> Tensor:
        return torch.stack([a[row].double() @ b[choices[row]].double() for row in rows.tolist()])

    return f"{experts} experts of {n}x{k}, bf16, {m} rows", [
        Entry("tilemul", tilemul.grouped_matmul, inputs, expected),
        Entry("torch._grouped_mm", torch._grouped_mm, inputs, expected),
    ]


def grouped() -> Iterator[Race]:
    """Few large experts with two for each token, and many small with six; a prompt, and decode."""
    for experts, chosen, n, k in (8, 2, 14336, 4096), (64, 6, 1408, 2048):
        b = normal(experts, n, k).mT
        for tokens in 4096, 64:
            yield grouped_race(b, chosen, tokens)


def mixture_races(experts: int, chosen: int, hidden: int, inner: int) -> Iterator[Race]:
    shapes = (inner, hidden), (inner, hidden), (hidden, inner)
    packed = [tilemul.pack((normal(experts, n, k) / k**0.5).mT, bits=4) for n, k in shapes]
    gates, ups, downs = (part.unpack().mT for part in packed)
    plain = merged, down = torch.cat([gates, ups], 1).mT, downs.contiguous().mT

    def swiglu(sums: Tensor) -> Tensor:
        gates, values = sums.chunk(2, -1)
        return torch.nn.functional.silu(gates) * values

    def ours(x: Tensor, offsets: Tensor, gate: Any, up: Any, down: Any) -> Any:
        x = tilemul.grouped_matmul(x, up, offsets, gate=gate, activation="silu")
        return tilemul.grouped_matmul(x, down, offsets)

    def theirs(x: Tensor, offsets: Tensor, merged: Tensor, down: Tensor) -> Tensor:
        return torch._grouped_mm(swiglu(torch._grouped_mm(x, merged, offsets)), down, offsets)

    def exact(x: Tensor, choices: Tensor) -> Callable[[Tensor], Tensor]:
        def of_row(row: int) -> Tensor:
            expert = choices[row]
            return swiglu(x[row].double() @ merged[expert].double()) @ down[expert].double()

        return lambda rows: torch.stack([of_row(row) for row in rows.tolist()])

    for tokens in 1, 16, 64, 2048:
        choices, offsets = routed(experts, chosen, tokens)
        x = normal(chosen * tokens, hidden)
        terms = exact(x, choices), 2.0**-7, len(choices.unique()) / experts
        yield (
            f"{chosen} of {experts} experts of {hidden}x{inner}, {tokens} tokens",
            [
                Entry("tilemul, 4 bits", ours, (x, offsets, *packed), *terms),
                Entry("torch._grouped_mm in bf16", theirs, (x, offsets, *plain), *terms),
            ],
        )


def mixture() -> Iterator[Race]:
    """All three products of a layer of Mixtral 8x7B, and of Qwen3-30B-A3B."""
    yield from mixture_races(8, 2, 4096, 14336)
    yield from mixture_races(128, 8, 2048, 768)


def spread() -> Iterator[Race]:
    """f64 of such varied sizes that the residues' guard refuses every tile."""
    for side in SIDE, 2 * SIDE:
        a, b = (8 * normal(2, side, side).double()).exp() * normal(2, side, side)
        yield (
            f"f64 {side}³, log-normal magnitudes",
            [
                Entry("tilemul", tilemul.matmul, (a, b), product_of(a, b), 2.0**-46),
                Entry("torch.matmul", torch.matmul, (a, b), product_of(a, b), 2.0**-46),
            ],
        )


def gram() -> Iterator[Race]:
    for dtype, bound in (BF16, 2.0**-8), (torch.float32, 2.0**-18), (torch.float64, 2.0**-46):
        a = torch.randn(SIDE, SIDE, dtype=dtype, device="cuda")
        expected = product_of(a, a.T)
        yield (
            f"a @ a.T in {dtype}, {SIDE}³",
            [
                Entry("tilemul", lambda x: tilemul.matmul(x, x.T), (a,), expected, bound),
                Entry("torch.matmul", lambda x: x @ x.T, (a,), expected, bound),
            ],
        )


def error_of(entry: Entry) -> float:
    result = entry.function(*entry.inputs)
    rows = torch.linspace(0, len(result) - 1, SAMPLED_ROWS, device="cuda").round().long().unique()
    expected = entry.expected(rows)
    if not result.isfinite().all():
        return math.inf
    return float((result[rows].double() - expected).norm() / expected.norm())


def stage(entry: Entry, track: CudaTrack) -> Callable[[], float]:
    def duplicate(value: Any) -> Any:
        if isinstance(value, tilemul.Packed):
            layout = value.dtype, value.shape, value.bits, value.group
            return tilemul.Packed(value.data.clone(), *layout)
        return value.clone() if isinstance(value, Tensor) else value

    size = entry.share_read * sum(getattr(value, "nbytes", 0) for value in entry.inputs)
    sets = [
        list(map(duplicate, entry.inputs)) for _ in range(math.ceil(4 * track.cache_bytes / size))
    ]

    def call(index: int) -> Tensor:
        return entry.function(*sets[index % len(sets)])

    once = track.record(call, 2)()
    return track.record(call, max(2, min(int(TURN_SECONDS / once), track.most_calls)))


def run(title: str, entries: list[Entry], track: CudaTrack, rounds: int) -> bool:
    """Prints a race, and returns whether every result was right."""
    errors = [error_of(entry) for entry in entries]
    times = interleave({entry.name: stage(entry, track) for entry in entries}, rounds)
    print(title)
    for entry, error in zip(entries, errors, strict=True):
        seconds = times[entry.name]
        verdict = f"{seconds / times[entries[0].name]:.3f}x" if error <= entry.bound else "WRONG"
        print(
            f"  {entry.name:28} {seconds * 1e6:9.1f} µs   error {error:.1e}   {verdict}", flush=True
        )
    return all(error <= entry.bound for entry, error in zip(entries, errors, strict=True))


def main() -> int:
    known = fp8, blocks, int8, int4, epilogue, gate, grouped, mixture, spread, gram
    suites = {suite.__name__: suite for suite in known}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("suites", nargs="*", metavar="SUITE", help="default: all")
    parser.add_argument("--rounds", type=int, default=15, help="turns for each; default: 15")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(suites):
        parser.error(f"unknown suite {min(unknown)}; use {', '.join(suites)}")
    if arguments.rounds < 1:
        parser.error(f"--rounds is {arguments.rounds}; use 1 or more")
    if not torch.cuda.is_available():
        parser.error("PyTorch sees no GPU")
    torch.manual_seed(0)
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
    track = CudaTrack("cuda:0")
    print(torch.cuda.get_device_name(), "with PyTorch", torch.__version__)
    right = True
    for name in arguments.suites or suites:
        try:
            for title, entries in suites[name]():
                right &= run(title, entries, track, arguments.rounds)
        except (RuntimeError, TypeError, ValueError) as error:  # One side lacks this GPU or type.
            print(f"{name}: {error}", flush=True)
            right = False
    return 0 if right else 1


if __name__ == "__main__":
    sys.exit(main())
