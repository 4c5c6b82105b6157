"""The layout of packed bytes, as the operators take it and as a `state_dict` stores it."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tilemul import _adapters, _core
from tilemul._packed import FORMAT, FORMATS, Packed

Layout = tuple[Any, ...]
"""Of packed bytes: the values' type and shape, the bits, the group, and perhaps a format.

A format is its place in `FORMATS`, from 1. The integers that `accelerate` makes have none. For int8
activations a 1 follows the format, or a 0 in its place.
"""

LAYOUT = "ScalarType dtype, int[] shape, int bits, int group, int format=0, int activations=0"
"""The same in an operator's schema."""

COLUMN_STEP = 8
"""The columns of a quantised block. Packed bytes hold all rows of these, then of the next ones."""

_SHORT_NAMES = {getattr(torch, long): short for short, long in _adapters.LONG_NAMES.items()}


def packed_array(
    data: Tensor | None,
    dtype: torch.dtype,
    shape: Sequence[int],
    bits: int,
    group: int,
    format: int = 0,
    activations: int = 0,
) -> Any:
    name = FORMATS[format - 1] if format else ""
    return _core.PackedArray(
        data, _SHORT_NAMES[dtype], tuple(shape), bits, group, name, "int8" if activations else ""
    )


def operand(weight: Tensor, *layout: Any) -> Any:
    """The weight as `kernels.linear` takes it."""
    return packed_array(weight, *layout) if layout[2] else weight


def with_int8_activations(layout: Layout) -> Layout:
    return *layout[:4], layout[4] if layout[4:] else 0, 1


def without_activations(layout: Layout) -> Layout:
    return layout[:5] if any(layout[4:5]) else layout[:4]


def with_format(layout: Layout, name: str | None) -> Layout:
    """`layout` ends with its group."""
    return (*layout, FORMATS.index(name) + 1) if name else layout


def format_name(layout: Layout) -> str | None:
    return FORMATS[layout[4] - 1] if any(layout[4:5]) else None


def bytes_and_layout(weights: Packed) -> tuple[Tensor, Layout]:
    data, dtype, shape, bits, group, name, activations = weights._parts
    layout: Layout = getattr(torch, _adapters.LONG_NAMES[dtype]), shape, bits, group
    data = data if isinstance(data, Tensor) else torch.from_dlpack(data)
    layout = with_format(layout, name)
    return data, with_int8_activations(layout) if activations else layout


def stored_format(layout: Layout) -> list[int]:
    """What the buffer `packed_format` holds. Bytes of one length can have several layouts."""
    dtype, (k, n), *quantization = layout
    return [FORMAT, torch.finfo(dtype).bits, int(dtype == torch.bfloat16), k, n, *quantization]


def layout_of(stored: list[int]) -> Layout:
    _, width, is_bfloat, k, n, *quantization = stored
    return getattr(torch, f"bfloat{width}" if is_bfloat else f"float{width}"), (k, n), *quantization
