"""The operators in `torch.ops.tilemul`, and the functions that call them or go round them."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

from tilemul import _core
from tilemul._packed import Packed
from tilemul.torch._autocast import autocast_type, cached_cast, cast
from tilemul.torch._eager import eager_linear, is_plain, needs_gradient, rows
from tilemul.torch._kernels import kernels
from tilemul.torch._layout import LAYOUT, Layout, bytes_and_layout, packed_array

# Operators take an activation's number in C++, since DTensor's cache overlooks strings.
ACTIVATIONS = {None: 0, "relu": 1, "gelu": 2, "gelu_tanh": 3, "silu": 4}
FLOATS = torch.float64, torch.float32, torch.float16, torch.bfloat16

library = torch.library.Library("tilemul", "DEF")
library.define(
    "linear(Tensor x, Tensor weight, Tensor? bias, int activation, bool batch_invariant) -> Tensor",
    tags=(torch.Tag.pt2_compliant_tag,),
)
library.define(
    "packed_linear(Tensor x, Tensor data, Tensor? bias, int activation, bool batch_invariant, "
    f"{LAYOUT}) -> Tensor",
    tags=(torch.Tag.pt2_compliant_tag,),
)
library.define(f"unpack(Tensor data, {LAYOUT}) -> Tensor", tags=(torch.Tag.pt2_compliant_tag,))
linear_op = torch.ops.tilemul.linear.default
packed_linear_op = torch.ops.tilemul.packed_linear.default
unpack_op = torch.ops.tilemul.unpack.default


def packed_kernel(
    x: Tensor, data: Tensor, bias: Tensor | None, activation: int, invariant: bool, *layout: Any
) -> Tensor:
    return kernels.linear_operator(x, packed_array(data, *layout), bias, activation, invariant)


def _unpack(data: Tensor, *layout: Any) -> Tensor:
    return _core.unpack(packed_array(data, *layout))


def _fake_product(
    x: Tensor, weight: Tensor, bias: Tensor | None, dtype: torch.dtype, k: int, n: int
) -> Tensor:
    # One operand on the meta device is enough to bring a call here, and its result has no values.
    for name, other in ("weight", weight), ("bias", bias):
        if other is not None and other.device != x.device:
            raise ValueError(
                f"linear: x is on {x.device} but {name} is on {other.device}; move them to one "
                "device, or load the layer's weights"
            )
    if x.dtype != dtype or dtype not in FLOATS:
        raise TypeError(
            f"linear: x is {x.dtype} and weight is {dtype}; give both one real type of 16 bits "
            "or more"
        )
    torch._check_value(
        x.ndim > 0 and x.shape[-1] == k,
        lambda: f"linear: x has shape {tuple(x.shape)}; the weight needs (..., {k})",
    )
    return x.new_empty((*x.shape[:-1], n))


def _fake_linear(x: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Tensor:
    if weight.ndim != 2:
        raise ValueError(f"linear: weight has shape {tuple(weight.shape)}; pass (out, in)")
    return _fake_product(x, weight, bias, weight.dtype, weight.shape[1], weight.shape[0])


def _fake_packed_linear(x: Tensor, data: Tensor, bias: Tensor | None, *options: Any) -> Tensor:
    _, _, dtype, (k, n), *_ = options
    return _fake_product(x, data, bias, dtype, k, n)


def _fake_unpack(
    data: Tensor, dtype: torch.dtype, shape: Sequence[int], *quantization: int
) -> Tensor:
    return data.new_empty(shape, dtype=dtype)


def _autocast_linear(
    device: str, x: Tensor, weight: Tensor, bias: Tensor | None, *options: Any
) -> Tensor:
    dtype = torch.get_autocast_dtype(device)

    casts_weight = (
        cached_cast if is_plain(x, weight, bias) and weight.device.type == device else cast
    )
    x, weight = cast(x, dtype), casts_weight(weight, dtype)
    with torch.autocast(device, enabled=False):  # The bias is added in float32, so it is not cast.
        return linear_op(x, weight, bias, *options)


def _register() -> None:
    for name, kernel, fake in (
        ("linear", kernels.linear_operator, _fake_linear),
        ("packed_linear", packed_kernel, _fake_packed_linear),
        ("unpack", _unpack, _fake_unpack),
    ):
        library.impl(name, kernel, "CompositeExplicitAutograd")
        torch.library.register_fake(f"tilemul::{name}", fake, lib=library)
    for device in "cpu", "cuda", "mps":
        if torch.amp.is_autocast_available(device):
            autocast = functools.partial(_autocast_linear, device)
            library.impl("linear", autocast, f"Autocast{device.upper()}")


_register()


def is_nested(x: Any) -> bool:
    return getattr(x, "is_nested", False) is True  # Under torch.fx, the attribute is a proxy.


def on_nested(multiply: Callable[..., Tensor], x: Tensor, *arguments: Any) -> Tensor:
    """One product for all the rows of a nested tensor, as `nn.TransformerEncoder` makes them."""
    if x.layout == torch.jagged:
        values = multiply(x.values(), *arguments)
        return torch.nested.nested_tensor_from_jagged(
            values,
            x.offsets(),
            x.lengths(),
            x._ragged_idx,
            x._maybe_min_seqlen,
            x._maybe_max_seqlen,
        )
    parts = x.unbind()
    matrices = [rows(part) for part in parts]
    results = multiply(torch.cat(matrices), *arguments).split([len(each) for each in matrices])
    return torch.nested.as_nested_tensor(
        [
            each.view(*part.shape[:-1], each.shape[1])
            for each, part in zip(results, parts, strict=True)
        ]
    )


def dispatched_linear(x: Tensor, *arguments: Any) -> Tensor:
    """The operator, for operands that are not plain."""
    return on_nested(linear_op, x, *arguments) if is_nested(x) else linear_op(x, *arguments)


def packed_linear(
    x: Tensor, data: Tensor, bias: Tensor | None, activation: int, invariant: bool, layout: Layout
) -> Tensor:
    """Multiply in the type that was packed. The result has the type that `linear`'s would."""
    dtype = layout[0]
    if (
        is_plain(x, data, bias)
        and x.dtype == dtype
        and not (needs_gradient(x, data, bias) or torch._C._is_any_autocast_enabled())
    ):
        return kernels.linear(x, packed_array(data, *layout), bias, activation, invariant)
    if is_nested(x):
        return on_nested(packed_linear, x, data, bias, activation, invariant, layout)
    if not x.is_floating_point():
        raise TypeError(f"linear: x is {x.dtype}; convert it to {dtype}")
    cast_type = None if x.dtype == torch.float64 else autocast_type(x)
    result = packed_linear_op(x.to(dtype), data, bias, activation, invariant, *layout)
    return result.to(x.dtype if cast_type is None else cast_type)


def linear(
    x: Tensor,
    weight: Tensor | Packed,
    bias: Tensor | None = None,
    *,
    activation: str | None = None,
    batch_invariant: bool = False,
) -> Tensor:
    """Return `activation(x @ weight.T + bias)`: `torch.nn.functional.linear`, with an epilogue.

    It works with autograd, autocast, `torch.compile`, `torch.export`, CUDA graphs and DTensor.

    Args:
        x: `(..., in)`.
        weight: `(out, in)`, of the type of `x`. Or `tilemul.pack(weight.T)`, with no gradient.
        bias: `(out,)`.
        activation: "relu", "gelu", "gelu_tanh" or "silu", applied before the one rounding.
        batch_invariant: A row's bits do not depend on the call's other rows.
    """
    if activation not in ACTIVATIONS:
        raise ValueError(f"linear: activation is {activation!r}; pass one of {list(ACTIVATIONS)}")
    number = ACTIVATIONS[activation]
    if isinstance(weight, Packed):
        data, layout = bytes_and_layout(weight)
        return packed_linear(x, data, bias, number, batch_invariant, layout)
    if is_plain(x, weight, bias) and not (number and needs_gradient(x, weight, bias)):
        return eager_linear(x, weight, bias, number, batch_invariant, True)
    return dispatched_linear(x, weight, bias, number, batch_invariant)


def refuse_script(*layer: Any) -> NoReturn:
    raise RuntimeError(
        "torch.jit.script cannot compile tilemul's layers or linear; "
        "use torch.compile, torch.export or torch.jit.trace"
    )


vars(linear)["__prepare_scriptable__"] = refuse_script
