"""How `accelerate` quantises a weight."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tilemul._packed import check_quantization, pack
from tilemul.torch._layout import Layout, packed_array, with_format


class Recipe(NamedTuple):
    bits: int
    group: int
    """-1 gives a column one scale, which is stored with each group of 128."""
    format: str | None

    @staticmethod
    def checked(bits: Any, group: Any, format: Any) -> "Recipe":
        """From `accelerate`'s arguments. A named format has its own bits, and perhaps its group."""
        if format is None:
            return Recipe(*check_quantization("accelerate", bits, group), None)
        try:
            sample = pack(np.zeros((1, 1), np.float32), bits=bits, group=group, format=format)
        except ValueError as error:
            raise ValueError(f"accelerate: {error}") from None
        except TypeError:
            raise ValueError(
                f"accelerate: floats cannot be quantised to {format!r}; pass 'q4_0', 'q5_0', "
                "'q8_0', 'nf4' or a 'uint' format"
            ) from None
        assert sample.bits and sample.group
        if group == -1 and sample.group != 128:
            raise ValueError(f"accelerate: group is -1, but {format} has groups of {sample.group}")
        return Recipe(sample.bits, -1 if group == -1 else sample.group, format)

    def is_met_by(self, other: "Recipe") -> bool:
        """Bits alone are met in any format, such as a checkpoint's."""
        return other[:2] == self[:2] and self.format in (None, other.format)

    def layout(self, weight: Tensor) -> Layout:
        group = 128 if self.group == -1 else self.group
        layout = weight.dtype, tuple(weight.shape[-2:]), self.bits, group
        return with_format(layout, self.format)

    def pack(self, weight: Tensor) -> Tensor:
        """`weight` is `(in, out)`. Experts' `(experts, in, out)` give a row of bytes each."""
        if weight.ndim == 3:
            return torch.stack([self.pack(each) for each in weight])
        if not weight.is_meta:
            return pack(weight, bits=self.bits, group=self.group, format=self.format).data
        return weight.new_empty(packed_array(None, *self.layout(weight)).nbytes, dtype=torch.int8)

    def __str__(self) -> str:
        named = f" in {self.format}" if self.format else ""
        return f"bits={self.bits} and group={self.group}{named}"
