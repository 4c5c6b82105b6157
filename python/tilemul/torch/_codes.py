"""A matrix as a checkpoint quantised it, and its way into one of the library's formats."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import torch
from torch import Tensor

from tilemul._packed import pack
from tilemul.torch._layout import Layout, bytes_and_layout

_GROUPS = {None: (128, 64, 32, 16), "nf4": (128, 64, 32, 16), "fp8": (128,)}
"""The groups that the library has, by the formats whose files may have others."""
_NF4_ZERO = 7
_GROUP_BITS = 32
"""About what a group's scale and zero take."""


@dataclass(frozen=True)
class Codes:
    """Arguments of `tilemul.pack`, transposed as in files, so with a row for each output."""

    codes: Tensor
    group: int
    scales: Tensor
    format: str | None = None
    """None stands for unsigned integers of `bits` bits, with `zeros`."""
    bits: int | None = None
    zeros: Tensor | None = None
    group_of_input: Tensor | None = None
    """It replaces `input // group`, as GPTQ's `g_idx` does."""
    others: dict[str, Tensor] = field(default_factory=dict)


class Matrix(NamedTuple):
    """What a quantised module holds."""

    data: Tensor
    layout: Layout
    order: Tensor | None


def fields(words: Tensor, bits: int, count: int) -> Tensor:
    """The first `count` fields of 4 or 8 bits along the last axis, from each word's low bits up."""
    # A last axis of one word counts as contiguous with any stride, and could not be viewed.
    octets = words.contiguous().view(-1).view(torch.uint8).view(*words.shape[:-1], -1)
    if bits == 4:
        octets = torch.stack([octets & 15, octets >> 4], -1).flatten(-2)
    return octets[..., :count]


def _with_groups(matrix: Codes, group: int, sources: Tensor) -> Codes:
    """Group `i` of the result has the scales and zeros of group `sources[i]`."""
    zeros = None if matrix.zeros is None else matrix.zeros[:, sources]
    return replace(matrix, group=group, scales=matrix.scales[:, sources], zeros=zeros)


def _sorted_by_group(matrix: Codes, owners: Tensor) -> tuple[Codes, Tensor]:
    """Make each group a run of inputs, and fill it up to whole library groups with zero weights."""
    counts = torch.bincount(owners, minlength=matrix.scales.shape[1])

    def stored_bits(group: int) -> int:
        return int((-(-counts // group)).sum()) * (group * (matrix.bits or 4) + _GROUP_BITS)

    group = min(_GROUPS[matrix.format], key=stored_bits)
    pieces = -(-counts // group)
    sources = torch.repeat_interleave(pieces)
    owner = sources.repeat_interleave(group)
    rank = torch.arange(len(owner)) - ((pieces.cumsum(0) - pieces) * group)[owner]
    first = (counts.cumsum(0) - counts)[owner]
    order = owners.argsort(stable=True)[first + rank.minimum(counts[owner] - 1)]
    codes, is_padding = matrix.codes[:, order], rank >= counts[owner]
    if matrix.zeros is None:
        codes[:, is_padding] = _NF4_ZERO if matrix.format == "nf4" else 0
    else:
        codes[:, is_padding] = matrix.zeros[:, owner[is_padding]]
    return _with_groups(replace(matrix, codes=codes), group, sources), order.int()


def _regrouped(matrix: Codes) -> tuple[Codes, Tensor | None]:
    """The same weights in groups that the library has, and their inputs' order if it is new."""
    if matrix.format not in _GROUPS:
        return matrix, None
    k = matrix.codes.shape[1]
    owners = torch.arange(k) // matrix.group
    if matrix.group_of_input is not None and not torch.equal(matrix.group_of_input.long(), owners):
        return _sorted_by_group(matrix, matrix.group_of_input.long())
    group = 128 if matrix.group >= k else math.gcd(matrix.group, 128)
    if group not in _GROUPS[matrix.format]:
        return _sorted_by_group(matrix, owners)
    return _with_groups(matrix, group, owners[::group]), None


def _packed(matrix: Codes, dtype: torch.dtype) -> Matrix:
    matrix, order = _regrouped(matrix)
    tensors = {"scales": matrix.scales, "zeros": matrix.zeros} | matrix.others
    arrays = {name: each.T for name, each in tensors.items() if each is not None}
    weights = pack(
        matrix.codes.T,
        bits=matrix.bits,
        group=matrix.group,
        format=matrix.format,
        dtype=dtype,
        **arrays,
    )
    return Matrix(*bytes_and_layout(weights), order)


def packed(name: str, pieces: Iterable[Codes], dtype: torch.dtype) -> Matrix:
    """Pack a matrix that comes in runs of outputs. All but the last are whole blocks of columns."""
    results = []
    for piece in pieces:
        try:
            results.append(_packed(piece, dtype))
        except (TypeError, ValueError) as error:
            raise ValueError(f"from_pretrained: {name}: {error}") from None
    if len(results) == 1:
        return results[0]
    _, (k, _), *quantization = results[0].layout
    n = sum(each.layout[1][1] for each in results)
    data = torch.cat([each.data for each in results])
    return Matrix(data, (dtype, (k, n), *quantization), results[0].order)


def stacked(name: str, experts: Iterable[Matrix], count: int) -> Matrix:
    """Put the experts' bytes in the rows of one tensor."""
    orders = []
    for index, expert in enumerate(experts):
        if index == 0:
            data, layout = expert.data.new_empty((count, len(expert.data))), expert.layout
        if expert.layout != layout:
            raise ValueError(
                f"from_pretrained: {name}: experts 0 and {index} are quantised differently"
            )
        data[index] = expert.data
        orders.append(expert.order)
    if all(order is None for order in orders):
        return Matrix(data, layout, None)
    unchanged = torch.arange(layout[1][0], dtype=torch.int32)
    return Matrix(data, layout, torch.stack([unchanged if o is None else o for o in orders]))
