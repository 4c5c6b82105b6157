"""What the readers of all checkpoint formats share. Each turns tensors into `Codes`.

A reader checks its settings when it is made. A layer has `n` outputs and `k` inputs, and its own
tensors say whether it is quantised, since the lists of skipped layers vary.
"""

from collections.abc import Iterator
from typing import Any

import torch

from tilemul.torch._codes import Codes, Matrix, packed, stacked
from tilemul.torch._files import Tensors, refuse

Settings = dict[str, Any]
Shape = tuple[int, int]
"""`(n, k)`."""

ROPE_DIVISORS = "gguf_rope_divisors"
"""The configuration's key for GGUF's `rope_freqs.weight`, which divides the rotary frequencies."""

_EXPERT_NAMES = {"gate": ("gate_proj", "w1"), "up": ("up_proj", "w3"), "down": ("down_proj", "w2")}


def option(settings: Settings, key: str, known: tuple[Any, ...], default: Any = None) -> Any:
    """Return a setting, or refuse it by name."""
    value = default if settings.get(key) is None else settings[key]
    value = value.lower() if isinstance(value, str) else value
    if value not in known:
        choices = ", ".join(map(repr, known))
        refuse(f"{key} is {settings.get(key)!r}, which is not supported; tilemul reads {choices}")
    return known[known.index(value)]


def table(settings: Settings, key: str, of: type = object) -> Settings:
    """Return a setting that is a JSON object, with values of a type. An absent one is empty."""
    value = settings.get(key) or {}
    if not isinstance(value, dict) or not all(isinstance(each, of) for each in value.values()):
        values = " of objects" if of is dict else " of names" if of is str else ""
        refuse(f"{key} is {value!r:.200}; it must be an object{values}")
    return value


def names(settings: Settings, key: str) -> list[str]:
    """Return a setting that is a list of names. An absent one is empty."""
    value = settings.get(key) or []
    if not isinstance(value, list) or not all(isinstance(each, str) for each in value):
        refuse(f"{key} is {value!r:.200}; it must be a list of names")
    return value


def expert_layers(tensors: Tensors, experts: str, part: str, count: int) -> list[str]:
    """Most files store each expert's part as a linear layer, under one of two names."""
    usual, mixtrals = _EXPERT_NAMES[part]
    is_mixtrals = any(name.startswith(f"{experts}.0.w1.") for name in tensors.stored_names)
    return [f"{experts}.{index}.{mixtrals if is_mixtrals else usual}" for index in range(count)]


class Reader:
    """Reads a checkpoint of floats, in which no layer is quantised."""

    markers: tuple[str, ...] = ()
    """A layer is quantised if it has a tensor of one of these names."""

    def __init__(self, settings: Settings) -> None:
        self.tied: dict[str, str] = {}
        """For modules that share another's packed bytes, that module."""

    def holds(self, tensors: Tensors, layer: str) -> bool:
        return any(f"{layer}.{marker}" in tensors for marker in self.markers)

    def codes(self, tensors: Tensors, layer: str, shape: Shape) -> Iterator[Codes]:
        raise NotImplementedError

    def matrix(self, tensors: Tensors, layer: str, shape: Shape, dtype: torch.dtype) -> Matrix:
        held = (name for each in self.markers if (name := f"{layer}.{each}") in tensors)
        return packed(tensors.label(next(held, layer)), self.codes(tensors, layer, shape), dtype)

    def holds_experts(self, tensors: Tensors, experts: str, part: str) -> bool:
        return any(self.holds(tensors, f"{experts}.0.{name}") for name in _EXPERT_NAMES[part])

    def experts(
        self, tensors: Tensors, experts: str, part: str, count: int, shape: Shape, dtype: Any
    ) -> Matrix:
        layers = expert_layers(tensors, experts, part, count)
        matrices = (self.matrix(tensors, layer, shape, dtype) for layer in layers)
        return stacked(layers[0], matrices, count)
