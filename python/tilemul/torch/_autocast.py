"""Autocast's casts of a layer's operands. As in PyTorch, a weight is cast once in a region."""

import threading
import weakref

import torch
from torch import Tensor


class _Casts(dict[int, tuple[Tensor, int, Tensor]]):
    """By a weight's `id`: the weight, its version when it was cast, and the cast."""


class _Region(threading.local):
    casts: "weakref.ref[_Casts] | None" = None


_region = _Region()


def _cached_casts(device: torch.device) -> _Casts:
    """Return a cache that lasts exactly as long as PyTorch's, which Python cannot reach.

    PyTorch is made to cache the cast of an empty weight, and that cast's node is the only owner of
    this cache. The product saves no tensor, so activation checkpointing does not count it.
    """
    if _region.casts is not None and (casts := _region.casts()) is not None:
        return casts
    with torch.inference_mode(False):  # This also turns gradients on.
        empty = torch.empty(0, 0, dtype=torch.float32, device=device)
        product = torch.addmm(torch.empty_like(empty, requires_grad=True), empty, empty)
    casts = product.grad_fn.next_functions[0][0].metadata["tilemul"] = _Casts()
    _region.casts = weakref.ref(casts)
    return casts


def cast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    own = tensor.dtype
    if own is dtype or own is torch.float64 or not own.is_floating_point:
        return tensor
    return tensor.to(dtype=dtype)


def autocast_type(tensor: Tensor) -> torch.dtype | None:
    """None unless autocast is on for the tensor's device."""
    device = tensor.device.type
    is_on = device != "meta" and torch.is_autocast_enabled(device)
    return torch.get_autocast_dtype(device) if is_on else None


def autocast(tensor: Tensor) -> Tensor:
    """Return the operand that a product takes under `torch.autocast`, if that is on."""
    dtype = autocast_type(tensor)
    return tensor if dtype is None else cast(tensor, dtype)


def cached_cast(weight: Tensor, dtype: torch.dtype) -> Tensor:
    """`cast`, for a plain tensor outside any tracer, where autocast is on for its device."""
    is_cached = (
        weight.dtype is torch.float32
        and dtype is not torch.float32
        and weight.requires_grad
        and weight.is_leaf
        and not (weight._is_view() or weight.is_inference())
        and torch.is_autocast_cache_enabled()
    )
    if not is_cached:
        return cast(weight, dtype)
    casts = _cached_casts(weight.device)
    _, version, values = casts.get(id(weight), (None, None, weight))
    is_recorded = values.requires_grad or not torch.is_grad_enabled()
    if version != weight._version or values.dtype is not dtype or not is_recorded:
        values = weight.to(dtype=dtype)
        casts[id(weight)] = weight, weight._version, values
    return values
