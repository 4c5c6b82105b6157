"""Grouped products as operators, with their derivatives.

Weights are `(groups, K, N)` if the layout's bits are 0, and otherwise packed bytes. Nothing here
reads the offsets on the host.
"""

import functools
from typing import Any

import torch
from torch import Tensor
from torch.autograd.forward_ad import _set_fwd_grad_enabled

from tilemul._packed import Packed
from tilemul.torch._autocast import autocast, autocast_type, cast
from tilemul.torch._derivatives import primal, record
from tilemul.torch._eager import Function
from tilemul.torch._kernels import kernels
from tilemul.torch._layout import LAYOUT, bytes_and_layout, operand
from tilemul.torch._operators import FLOATS, library, unpack_op

library.define(
    f"grouped_matmul(Tensor a, Tensor b, Tensor offsets, bool batch_invariant, {LAYOUT}) -> Tensor",
    tags=(torch.Tag.pt2_compliant_tag,),
)
library.define(  # It has no derivative, so it is for inference.
    "gated_grouped_matmul(Tensor a, Tensor b, Tensor offsets, Tensor gate, int activation, "
    f"bool batch_invariant, {LAYOUT}) -> Tensor",
    tags=(torch.Tag.pt2_compliant_tag,),
)
grouped_op = torch.ops.tilemul.grouped_matmul.default
gated_grouped_op = torch.ops.tilemul.gated_grouped_matmul.default


def _kernel(a: Tensor, b: Tensor, offsets: Tensor, invariant: bool, *layout: Any) -> Tensor:
    return kernels.grouped(a, operand(b, *layout), offsets, None, 0, invariant)


def gated_grouped_kernel(
    a: Tensor, b: Tensor, offsets: Tensor, gate: Tensor, activation: int, *rest: Any
) -> Tensor:
    invariant, *layout = rest
    b, gate = operand(b, *layout), operand(gate, *layout)
    return kernels.grouped(a, b, offsets, gate, activation, invariant)


def _fake(a: Tensor, b: Tensor, offsets: Tensor, *rest: Any) -> Tensor:
    if not a.device == b.device == offsets.device:
        raise ValueError(
            f"grouped_matmul: a, b and offsets are on {a.device}, {b.device} and "
            f"{offsets.device}; move them to one device, or load the weights"
        )
    shape = next(each for each in rest if isinstance(each, (list, tuple)))
    return a.new_empty((a.shape[0], shape[2]))


def _of_floats(a: Tensor, b: Tensor, offsets: Tensor, invariant: bool) -> Tensor:
    return grouped_op(a, b, offsets, invariant, b.dtype, b.shape, 0, 0)


def _weight_gradient(a: Tensor, grad: Tensor, offsets: Tensor) -> Tensor:
    """Return `a[rows].T @ grad[rows]` for each group's rows.

    Only the device knows the groups' lengths. So each group is cut into pieces of the mean length,
    of which there are at most twice as many as groups, and one batched product multiplies those.
    """
    m, groups = a.shape[0], offsets.shape[0]
    result = a.new_zeros((groups, a.shape[1], grad.shape[1]))
    if m == 0:
        return result
    length = (m + groups - 1) // groups
    ends = offsets.long()
    starts = torch.nn.functional.pad(ends[:-1], (1, 0))
    pieces = (ends - starts + length - 1) // length
    pieces_so_far = pieces.cumsum(0)
    piece = torch.arange(2 * groups, device=a.device)
    group = torch.searchsorted(pieces_so_far, piece, right=True).clamp(max=groups - 1)
    first = starts[group] + (piece - (pieces_so_far - pieces)[group]) * length
    rows = first[:, None] + torch.arange(length, device=a.device)
    is_inside = (rows < ends[group, None])[..., None]
    left, right = (each[rows.clamp(max=m - 1)].where(is_inside, 0) for each in (a, grad))
    return result.index_add(0, group, left.mT @ right)


class TilemulGrouped(Function):
    """Its arguments are the operator's, and then a function that runs it below autograd."""

    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, offsets: Tensor, *rest: Any) -> Tensor:
        ctx.invariant, *ctx.layout, run = rest
        ctx.save_for_backward(a if ctx.needs_input_grad[1] else None, b, offsets)
        ctx.save_for_forward(a, b, offsets)
        with torch._C._AutoDispatchBelowAutograd():
            return run(a, b, offsets, *rest[:-1])

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (a, b, offsets), needs = _saved(ctx), ctx.needs_input_grad
        return (
            _of_floats(grad, b.mT, offsets, ctx.invariant) if needs[0] else None,
            _weight_gradient(a, grad, offsets) if needs[1] else None,
            *(None for _ in needs[2:]),
        )

    @staticmethod
    def jvp(ctx: Any, of_a: Tensor, of_b: Tensor | None, *rest: None) -> Tensor:
        with _set_fwd_grad_enabled(True):  # An enclosing `jvp` must see these products.
            a, b, offsets = map(primal, _saved(ctx))
            tangent = _of_floats(of_a, b, offsets, ctx.invariant)
            if ctx.layout[2]:
                return tangent
            return tangent + _of_floats(a, of_b, offsets, ctx.invariant)


def _saved(ctx: Any) -> tuple[Tensor, Tensor, Tensor]:
    a, b, offsets = ctx.saved_tensors
    return a, unpack_op(b, *ctx.layout) if ctx.layout[2] else b, offsets


for _operator, _implementation in (grouped_op, _kernel), (gated_grouped_op, gated_grouped_kernel):
    library.impl(_operator, _implementation, "CompositeExplicitAutograd")
    torch.library.register_fake(_operator, _fake, lib=library)
library.impl(grouped_op, functools.partial(record, TilemulGrouped, grouped_op, _kernel), "Autograd")


def grouped_matmul(a: Tensor, b: Tensor | Packed, offsets: Tensor) -> Tensor:
    """`tilemul.grouped_matmul` as an operator, for autograd, autocast and `torch.compile`.

    Args:
        a: The rows of all groups, one group after the other: `(M, K)`.
        b: `(groups, K, N)`, of the type of `a`. Or that from `tilemul.pack`, with no gradient.
        offsets: int32 or int64, on the same device: the rows of group g end at `offsets[g]`.
    """
    if isinstance(b, Packed):
        weights, layout = bytes_and_layout(b)
        if not layout[2]:
            raise ValueError("grouped_matmul: b is packed without bits; pass the tensor itself")
        if autocast_type(a):  # As in a layer, the product keeps the type that was packed.
            a = cast(a, layout[0])
    else:
        a, weights = autocast(a), autocast(b)
        layout = weights.dtype, weights.shape, 0, 0
    if a.dtype != layout[0] or a.dtype not in FLOATS:
        raise TypeError(
            f"grouped_matmul: a is {a.dtype} and b is {layout[0]}; give both one real type of "
            "16 bits or more"
        )
    if a.ndim != 2 or len(layout[1]) != 3:
        raise ValueError(
            f"grouped_matmul: a and b have shapes {tuple(a.shape)} and {tuple(layout[1])}; pass "
            "(M, K) and (groups, K, N)"
        )
    if offsets.dtype == torch.int64:
        offsets = offsets.clamp(-1, 2**31 - 1).int()
    return autocast(grouped_op(a, weights, offsets, False, *layout))
