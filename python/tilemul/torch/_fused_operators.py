"""Products that several layers share, as the operators that `torch.compile` records for inference.

A weight is `(out, in)` if the layout's bits are 0, and otherwise packed bytes. Where a call is
differentiated, batched or autocast, an operator runs as its layers' own operators, one by one.
"""

import functools
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import torch
from torch import Tensor

from tilemul.torch._adjacent import whole_of
from tilemul.torch._eager import is_plain
from tilemul.torch._kernels import kernels
from tilemul.torch._layout import LAYOUT, operand, packed_array
from tilemul.torch._operators import library, linear_op, packed_linear_op

library.define(
    f"merged_linear(Tensor x, Tensor[] weights, Tensor[] biases, int[] widths, {LAYOUT}) -> Tensor",
    tags=(torch.Tag.pt2_compliant_tag,),
)
library.define(
    f"gated_linear(Tensor x, Tensor gate, Tensor up, int activation, {LAYOUT}) -> Tensor",
    tags=(torch.Tag.pt2_compliant_tag,),
)
merged_linear_op = torch.ops.tilemul.merged_linear.default
gated_linear_op = torch.ops.tilemul.gated_linear.default


def _layer(x: Tensor, weight: Tensor, bias: Tensor | None, activation: int, *layout: Any) -> Tensor:
    if layout[2]:
        return packed_linear_op(x, weight, bias, activation, False, *layout)
    return linear_op(x, weight, bias, activation, False)


def _merged_one_by_one(
    x: Tensor, weights: list[Tensor], biases: list[Tensor], widths: Sequence[int], *layout: Any
) -> Tensor:
    dtype, (k, _), *quantization = layout
    results = [
        _layer(x, weight, bias, 0, dtype, (k, n), *quantization)
        for weight, bias, n in zip_longest(weights, biases, widths)
    ]
    return torch.cat(results, -1)


def merged_if_adjacent(
    x: Tensor, weights: list[Tensor], biases: list[Tensor], *layout: Any
) -> Tensor | None:
    """The layers' results side by side, or None if `join` has not placed their tensors."""
    weight, bias = whole_of(weights), whole_of(biases) if biases else None
    if weight is None or (biases and bias is None):
        return None
    return kernels.linear(x, operand(weight, *layout), bias, 0, False)


def _merged_kernel(
    x: Tensor, weights: list[Tensor], biases: list[Tensor], widths: Sequence[int], *layout: Any
) -> Tensor:
    """A graph serves every block of one shape, so only a call knows where its weights lie."""
    result = merged_if_adjacent(x, weights, biases, *layout)
    return _merged_one_by_one(x, weights, biases, widths, *layout) if result is None else result


def _gated_one_by_one(x: Tensor, gate: Tensor, up: Tensor, activation: int, *layout: Any) -> Tensor:
    return _layer(x, gate, None, activation, *layout) * _layer(x, up, None, 0, *layout)


def gated_kernel(x: Tensor, gate: Tensor, up: Tensor, activation: int, *layout: Any) -> Tensor:
    """Return `activation(x @ gate.T) * (x @ up.T)`."""
    in_by_out = packed_array(gate, *layout) if layout[2] else gate.T
    return kernels.linear(x, operand(up, *layout), None, activation, False, gate=in_by_out)


def _fake(x: Tensor, first: Any, second: Any, third: Any, *layout: Any) -> Tensor:
    return x.new_empty((*x.shape[:-1], layout[1][1]))


def _is_differentiated(value: Any) -> bool:
    if isinstance(value, list):
        return any(map(_is_differentiated, value))
    if value.requires_grad and torch.is_grad_enabled():
        return True
    return not value.is_inference() and torch._unpack_dual(value, 0).tangent is not None


def _choose(operator: Any, kernel: Any, one_by_one: Any, *arguments: Any) -> Tensor:
    if (
        torch._C._are_functorch_transforms_active()
        or torch._C._is_any_autocast_enabled()
        or any(map(_is_differentiated, arguments[:3]))
    ):
        return one_by_one(*arguments)
    x = arguments[0]
    with torch._C._AutoDispatchBelowAutograd():
        return kernel(*arguments) if is_plain(x, x, None) else operator(*arguments)


for _operator, _kernel, _one_by_one in (
    (merged_linear_op, _merged_kernel, _merged_one_by_one),
    (gated_linear_op, gated_kernel, _gated_one_by_one),
):
    library.impl(_operator, _kernel, "CompositeExplicitAutograd")
    library.impl(_operator, functools.partial(_choose, _operator, _kernel, _one_by_one), "Autograd")
    library.impl(_operator, _one_by_one, "FuncTorchBatched")
    torch.library.register_fake(_operator, _fake, lib=library)
