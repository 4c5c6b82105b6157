"""Transformers' mixtures of experts, on grouped products.

Such a module holds all its experts' weights in two tensors, `gate_up_proj` (or `up_proj`) and
`down_proj`, and has flags for their arrangement. Here they are up to three parts, "gate", "up" and
"down", each `(experts, in, out)`. Gate and up columns that are interleaved stay together as "up".
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_compiling

from tilemul.torch._autocast import autocast
from tilemul.torch._eager import is_plain
from tilemul.torch._grouped import gated_grouped_kernel, gated_grouped_op, grouped_op
from tilemul.torch._layers import Layer, Quantized, change_class
from tilemul.torch._layout import Layout
from tilemul.torch._operators import ACTIVATIONS
from tilemul.torch._recognition import Forwards, activation_forwards, activation_of
from tilemul.torch._weight import LazyWeight

_INTERFACE = "transformers.integrations.moe"
_FLAGS = "has_gate", "has_bias", "is_transposed", "is_concatenated"


def _is_from_interface(function: Any) -> bool:
    return bool(getattr(function, "__globals__", {}).get("__name__") == _INTERFACE)


def is_experts(module: nn.Module) -> bool:
    """Whether the module lets Transformers choose among implementations, so its flags define it."""
    if isinstance(module, Experts):
        return True
    return _is_from_interface(type(module).forward) and all(hasattr(module, f) for f in _FLAGS)


def parts_by_tensor(experts: nn.Module) -> dict[str, tuple[str, ...]]:
    """The parts that lie side by side in each of the original's tensors."""
    first = ("gate", "up") if experts.has_gate and experts.is_concatenated else ("up",)
    return {"gate_up_proj" if experts.has_gate else "up_proj": first, "down_proj": ("down",)}


def _split(experts: nn.Module, tensor: Tensor, parts: tuple[str, ...]) -> dict[str, Tensor]:
    in_by_out = tensor if experts.is_transposed else tensor.mT
    return dict(zip(parts, in_by_out.chunk(len(parts), -1), strict=True))


def _joined(experts: nn.Module, parts: list[Tensor]) -> Tensor:
    in_by_out = torch.cat(parts, -1)
    return in_by_out if experts.is_transposed else in_by_out.mT.contiguous()


def float_parts(experts: nn.Module) -> dict[str, Tensor]:
    parts: dict[str, Tensor] = {}
    for name, names in parts_by_tensor(experts).items():
        parts |= _split(experts, getattr(experts, name), names)
    return parts


class QuantizedPart(Quantized):
    """One part of all experts. `packed_weight` and `input_order` have a row for each expert."""

    transposed = False


class Experts(Layer):
    """It sorts the tokens by expert on their device, so a GPU is never waited for."""

    activations: Forwards = ()
    """The activations that a gated product may stand in for."""

    def allow_gated_product(self, fuse: bool) -> None:
        self.activations = activation_forwards() if fuse else ()

    def _operands(self) -> dict[str, tuple[Tensor, Layout, Tensor | None]]:
        """Each part's weights, their layout, and the order in which they take their inputs."""
        parts = {name: autocast(part) for name, part in float_parts(self).items()}
        return {name: (b, (b.dtype, b.shape, 0, 0), None) for name, b in parts.items()}

    def _fused_activation(self, x: Tensor) -> int:
        """The activation's number, or 0 if gate and up must be separate products."""
        act = self._modules.get("act_fn")
        if (
            act is None
            or self.has_bias
            or torch.is_grad_enabled()
            or not (is_compiling() or is_plain(x, x, None))
            or act._forward_hooks
            or act._forward_pre_hooks
            or type(self)._apply_gate.__module__ != _INTERFACE
            or "_apply_gate" in self.__dict__
        ):
            return 0
        return ACTIVATIONS[activation_of(act, self.activations)]

    def _is_sharded(self) -> bool:
        weight = self._parameters.get("down_proj")
        return getattr(self, "_is_expert_parallel", False) or hasattr(weight, "placements")

    def forward(self, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
        if self._is_sharded():
            return self.original.forward(self, hidden_states, top_k_index, top_k_weights)
        operands, invariant = self._operands(), self.batch_invariant
        up, layout, up_order = operands["up"]
        owners, order = top_k_index.flatten().sort()
        numbers = torch.arange(layout[1][0], device=owners.device)
        offsets = torch.searchsorted(owners, numbers, right=True, out_int32=True)
        x = hidden_states.index_select(0, order // top_k_index.shape[-1]).to(layout[0])

        def product(part: str, a: Tensor) -> Tensor:
            b, layout, inputs = operands[part]
            a = a if inputs is None else a.gather(1, inputs[owners].long())
            return grouped_op(a.to(layout[0]), b, offsets, invariant, *layout)

        def biased(name: str, sums: Tensor) -> Tensor:
            return sums + getattr(self, f"{name}_bias")[owners] if self.has_bias else sums

        if not self.has_gate:
            x = self.act_fn(biased("up_proj", product("up", x)))
        elif not self.is_concatenated:
            x = self._apply_gate(biased("gate_up_proj", product("up", x)))
        else:
            gate, gate_layout, gate_order = operands["gate"]
            are_alike = gate_layout == layout and gate_order is None and up_order is None
            if are_alike and (activation := self._fused_activation(x)):
                multiply = gated_grouped_op if is_compiling() else gated_grouped_kernel
                x = multiply(x, up, offsets, gate, activation, invariant, *layout)
            else:
                sums = torch.cat([product("gate", x), product("up", x)], -1)
                x = self._apply_gate(biased("gate_up_proj", sums))
        x = biased("down_proj", product("down", x))
        if getattr(self, "has_post_expert_norm", False):
            x = self._apply_post_expert_norm(x, owners)
        by_token = torch.empty_like(x).index_copy_(0, order, x).unflatten(0, top_k_index.shape)
        return (by_token * top_k_weights[..., None]).sum(1).to(hidden_states.dtype)

    def _convert(self, state: dict[str, Any], prefix: str) -> None:
        for name, parts in parts_by_tensor(self).items():
            places = [f"{prefix}packed_{part}." for part in parts]
            for place in places:
                QuantizedPart.unpack_state(state, place, False)
            if all(f"{place}weight" in state for place in places):
                state[prefix + name] = _joined(self, [state.pop(f"{at}weight") for at in places])


class QuantizedExperts(Experts):
    """Its parts are the modules `packed_gate`, `packed_up` and `packed_down`."""

    def parts(self) -> dict[str, QuantizedPart]:
        names = [part for parts in parts_by_tensor(self).values() for part in parts]
        return {name: self._modules[f"packed_{name}"] for name in names}

    def _operands(self) -> dict[str, tuple[Tensor, Layout, Tensor | None]]:
        operands = {}
        for name, part in self.parts().items():
            data, (dtype, shape, *quantization) = part.packed_weight, part.layout
            layout = dtype, (len(data), *shape), *quantization
            operands[name] = data.flatten(), layout, part._buffers.get("input_order")
        return operands

    def unpack(self) -> dict[str, Tensor]:
        """Return the values that are multiplied, as the original's tensors."""
        return {name: self._unpacked(name) for name in parts_by_tensor(self)}

    def _unpacked(self, name: str) -> Tensor:
        return _joined(self, [self.parts()[part].unpack() for part in parts_by_tensor(self)[name]])

    def dequantize(self) -> None:
        """Become experts of floats again, with the values that are multiplied now, frozen."""
        for name, values in self.unpack().items():
            self._parameters[name] = nn.Parameter(values, requires_grad=False)
        for name in self.parts():
            delattr(self, f"packed_{name}")
        change_class(self, Experts)

    def __getattr__(self, name: str) -> Any:
        if name in ("gate_up_proj", "up_proj", "down_proj") and name in parts_by_tensor(self):
            return LazyWeight(self._unpacked(name))
        return super().__getattr__(name)

    def _convert(self, state: dict[str, Any], prefix: str) -> None:
        for name, parts in parts_by_tensor(self).items():
            if (tensor := state.pop(prefix + name, None)) is not None:
                for part, values in _split(self, tensor, parts).items():
                    state[f"{prefix}packed_{part}.weight"] = values


def quantize_experts(experts: nn.Module, parts: dict[str, QuantizedPart]) -> None:
    for name in parts_by_tensor(experts):
        delattr(experts, name)
    change_class(experts, QuantizedExperts)
    for name, part in parts.items():
        experts.add_module(f"packed_{name}", part)
