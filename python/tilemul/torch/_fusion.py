"""Transformers' modules with fewer launches: merged projections, gates, residuals and norms.

A module stays the same object, and its new class derives from its old one. Each call looks at the
module afresh, and runs the old `forward` if anything could tell the difference but for rounding.
"""

import copy
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.compiler import is_compiling
from torch.nn.modules.module import _global_forward_hooks, _global_forward_pre_hooks

from tilemul.torch._adjacent import join, places_of
from tilemul.torch._eager import PLAIN, is_plain
from tilemul.torch._fused_operators import (
    gated_kernel,
    gated_linear_op,
    merged_if_adjacent,
    merged_linear_op,
)
from tilemul.torch._kernels import kernels
from tilemul.torch._layers import Linear, Projections, QuantizedLinear, Residuals, thread
from tilemul.torch._layout import COLUMN_STEP, Layout, operand
from tilemul.torch._operators import ACTIVATIONS
from tilemul.torch._recognition import (
    Forwards,
    activation_forwards,
    activation_of,
    parameters_of,
    role_of,
)

MOST_RESIDUAL_ROWS = 64
"""Hopper's kernel has no registers for a residual in the wide tiles that more rows need."""

_HAS_FUSED_NORM = torch.__version__ >= (2, 9)
_FORWARDS = Linear.forward, QuantizedLinear.forward


def _is_unobserved(module: nn.Module) -> bool:
    """Whether calling the module does nothing but run its class's `forward`."""
    return not (
        module._forward_hooks
        or module._forward_pre_hooks
        or module._compiled_call_impl
        or "forward" in module.__dict__
    )


Tensors = tuple[list[Tensor], list[Tensor], list[int], Layout]
"""Layers' weights, biases (perhaps none) and widths, and the layout of their weights side by side.

The layout of floats has 0 bits.
"""


def _tensors(layers: Sequence[Any]) -> Tensors | None:
    """None unless the layers can share a product. It runs in every call, so it is one loop."""
    kind = type(layers[0])
    if getattr(kind, "forward", None) not in _FORWARDS:
        return None
    weights, biases, widths, formats = [], [], [], []
    for layer in layers:
        if type(layer) is not kind or layer.batch_invariant or "bias" not in layer._parameters:
            return None
        if kind.forward is QuantizedLinear.forward:
            if "input_order" in layer._buffers:
                return None
            weight, (dtype, (k, n), *quantization) = layer._buffers["packed_weight"], layer.layout
        elif (weight := layer._parameters.get("weight")) is not None and weight.ndim == 2:
            dtype, (n, k), quantization = weight.dtype, weight.shape, [0, 0]
        else:
            return None
        if (bias := layer._parameters["bias"]) is not None:
            if type(bias) not in PLAIN or bias.shape != (n,):
                return None
            biases.append(bias)
        formats.append((dtype, k, quantization))
        if type(weight) not in PLAIN or formats[-1] != formats[0]:
            return None
        weights.append(weight)
        widths.append(n)
    if len(biases) not in (0, len(layers)):
        return None
    return weights, biases, widths, (dtype, (k, sum(widths)), *quantization)


def _tensors_for(x: Tensor, layers: Sequence[Any]) -> Tensors | None:
    """None also if the layers would convert or refuse `x`, or something else observes the call."""
    if type(x) is not Tensor or (tensors := _tensors(layers)) is None:
        return None
    weights, biases, _, (dtype, (k, _), *_) = tensors
    if x.is_nested or x.dtype != dtype or x.ndim == 0 or x.shape[-1] != k:
        return None
    if is_compiling():
        return tensors if x.is_cuda or x.is_cpu else None
    return tensors if is_plain(x, weights[0], biases[0] if biases else weights[-1]) else None


def _can_merge(widths: list[int]) -> bool:
    """Whole blocks of columns also start each sibling's result on 16 bytes."""
    return not any(n % COLUMN_STEP for n in widths)


def _add_product(layer: nn.Module, residual: Tensor, x: Tensor) -> Tensor:
    may_fuse = type(residual) is Tensor and isinstance(layer, nn.Module) and _is_unobserved(layer)
    if may_fuse and (tensors := _tensors_for(x, [layer])):
        [weight], biases, widths, layout = tensors
        if residual.dtype is x.dtype and residual.shape == (*x.shape[:-1], *widths):
            bias = biases[0] if biases else None
            return kernels.linear(x, operand(weight, *layout), bias, 0, False, residual=residual)
    return residual + layer(x)


def _has_few_rows(x: Tensor, most: int) -> bool:
    return type(x) is Tensor and x.ndim > 0 and x.numel() <= most * x.shape[-1]


class Fused(nn.Module):
    """What the fused modules have in common."""

    original: ClassVar[Any]
    """The class that the module had before."""
    recognised: ClassVar[Callable[..., Any]]
    """That class's `forward` when its source was read."""
    unpatched: ClassVar[Callable[..., Any]]
    """This class's own `forward`, as it was made."""
    is_traced: ClassVar[bool] = True
    """Whether it also fuses under `torch.compile`. Inductor itself fuses residuals and norms."""

    def _may_fuse(self) -> bool:
        return not (
            (is_compiling() and not self.is_traced)
            or self.training
            or torch.is_grad_enabled()
            or torch._C._is_any_autocast_enabled()
            or _global_forward_hooks
            or _global_forward_pre_hooks
            or self.original.forward is not type(self).recognised
        )

    def _fused_forward(self, *arguments: Any, **options: Any) -> Any:
        raise NotImplementedError

    def __reduce_ex__(self, protocol: Any) -> Any:
        construct, arguments, *rest = super().__reduce_ex__(protocol)
        if type(self).__bases__[-1] is self.original:  # Such a class has no name to be found by.
            construct, arguments = _new_module, (self.original,)
        return construct, arguments, *rest


class GatedMlp(Fused):
    activations: ClassVar[Forwards]

    def _gated(self, x: Tensor) -> Tensor:
        """Return `activation(x @ gate) * (x @ up)`."""
        gate, up, act = map(self._modules.get, ("gate_proj", "up_proj", "act_fn"))
        tensors = _tensors_for(x, [gate, up])
        if tensors and act is not None and all(map(_is_unobserved, (gate, up, act))):
            weights, biases, widths, (dtype, (k, _), *quantization) = tensors
            name = activation_of(act, self.activations)
            if name and not biases and widths[0] == widths[1]:
                multiply = gated_linear_op if is_compiling() else gated_kernel
                layout = dtype, (k, widths[0]), *quantization
                return multiply(x, *weights, ACTIVATIONS[name], *layout)
        return self.act_fn(self.gate_proj(x)) * self.up_proj(x)

    def _fused_forward(self, x: Tensor) -> Tensor:
        return self.down_proj(self._gated(x))

    def _added_to(self, residual: Tensor, x: Tensor) -> Tensor:
        return _add_product(self.down_proj, residual, self._gated(x))


class Attention(Fused):
    """Transformers' own `forward` runs, and the layers that it calls hand over their results."""

    def _siblings(self) -> list[Any]:
        return [self._modules.get(name) for name in ("q_proj", "k_proj", "v_proj")]

    def _project(self, x: Tensor) -> Tensor | Projections:
        """Return `x` itself if the layers must run one by one."""
        children = self._modules.values()  # Any one's hook could notice that results are strided.
        if not all(child is None or _is_unobserved(child) for child in children):
            return x
        tensors = _tensors_for(x, self._siblings())
        if tensors is None or not _can_merge(tensors[2]):
            return x
        weights, biases, widths, layout = tensors
        if is_compiling():
            result = merged_linear_op(x, weights, biases, widths, *layout)
        elif (result := merged_if_adjacent(x, weights, biases, *layout)) is None:
            return x
        return Projections(x.shape, list(result.split_with_sizes(widths, -1)))

    def _fused_forward(self, hidden_states: Tensor, *arguments: Any, **options: Any) -> Any:
        return self.original.forward(self, self._project(hidden_states), *arguments, **options)

    def _added_to(self, residual: Tensor, x: Tensor, **options: Any) -> Tensor:
        last = self.o_proj
        is_ours = getattr(type(last), "forward", None) in _FORWARDS
        if not (is_ours and _is_unobserved(last)) or last in self._siblings():
            return residual + self._fused_forward(x, **options)[0]
        residuals: Residuals = {last: functools.partial(_add_product, last, residual)}
        outer, thread.residuals = thread.residuals, residuals
        try:
            result, _ = self._fused_forward(x, **options)
        finally:
            thread.residuals = outer
        return residual + result if residuals else result

    def _sibling_tensors(self) -> list[list[Tensor]]:
        """The weights, and the biases if there are any."""
        layers = self._siblings()
        # A layer whose `deepcopy` has reached its owner is still empty.
        tensors = _tensors(layers) if all(hasattr(each, "_parameters") for each in layers) else None
        if tensors is None or not _can_merge(tensors[2]):
            return []
        return [parts for parts in tensors[:2] if parts]

    def _join(self) -> None:
        for parts in self._sibling_tensors():
            join(parts)

    def _apply(self, function: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        """A `to` that changes nothing must move nothing, since a CUDA graph holds addresses."""
        before = list(map(places_of, self._sibling_tensors()))
        super()._apply(function, recurse)
        if list(map(places_of, self._sibling_tensors())) != before:
            self._join()
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> "Attention":
        """Unpickling cannot join, since `torch.load` may fill the storages only afterwards."""
        twin = memo[id(self)] = object.__new__(type(self))
        twin.__setstate__(copy.deepcopy(self.__getstate__(), memo))
        twin._join()
        return twin


class Norm(Fused):
    """RMSNorm as PyTorch's operator, which is one launch on a GPU."""

    is_traced = False

    def _normalised(self, x: Tensor, weight: Tensor) -> Tensor | None:
        return torch.rms_norm(x, weight.shape, weight, self.variance_epsilon)

    def _fused_forward(self, *arguments: Any, **options: Any) -> Any:
        weight = self._parameters.get("weight")
        if _HAS_FUSED_NORM and len(arguments) == 1 and not options:
            [x] = arguments
            # Transformers normalises float64 in float32, and promotes mixed types.
            if (
                is_plain(x, weight, None)
                and x.dtype is weight.dtype is not torch.float64
                and x.shape[-1:] == weight.shape
                and (result := self._normalised(x, weight)) is not None
            ):
                return result
        return self.original.forward(self, *arguments, **options)


class GemmaNorm(Norm):
    """Its factor `1 + weight` would lose the weight's low bits, so it takes a second launch."""

    recognised_norm: ClassVar[Callable[..., Any]]

    def _normalised(self, x: Tensor, weight: Tensor) -> Tensor | None:
        if getattr(self._norm, "__func__", None) is not type(self).recognised_norm:
            return None
        unweighted = torch.rms_norm(x, weight.shape, None, self.eps)
        return torch.addcmul(unweighted, unweighted, weight)


class Block(Fused):
    """A decoder layer that adds each of its two halves' results straight to the residual."""

    defaults: ClassVar[dict[str, Any]]
    """The parameters of `forward` that it hands on to the attention."""
    is_traced = False

    def _fused_forward(self, *arguments: Any, **options: Any) -> Any:
        attention, mlp = self.self_attn, self.mlp
        if not (
            len(arguments) == 1
            and _has_few_rows(arguments[0], MOST_RESIDUAL_ROWS)
            and options.keys() <= self.defaults.keys()  # A decorator may rename any other.
            and _can_bypass(attention, Attention)
            and _can_bypass(mlp, GatedMlp)
        ):
            return self.original.forward(self, *arguments, **options)
        [x] = arguments
        x = attention._added_to(x, self.input_layernorm(x), **self.defaults | options)
        return mlp._added_to(x, self.post_attention_layernorm(x))


def _can_bypass(module: Any, ours: type[Fused]) -> bool:
    kind = type(module)
    is_ours = kind.__bases__[0] is ours and kind.forward is kind.unpatched
    return is_ours and _is_unobserved(module) and module._may_fuse()


_ROLES = {
    "mlp": GatedMlp,
    "attention": Attention,
    "block": Block,
    "norm": Norm,
    "gemma_norm": GemmaNorm,
}


@functools.cache
def _derive(original: Any, recognised: Callable[..., Any]) -> Any:
    if (role := role_of(original)) is None:
        return original

    @functools.wraps(recognised)
    def forward(self: nn.Module, *arguments: Any, **options: Any) -> Any:
        if isinstance(self, Fused) and self._may_fuse():  # A bound method outlasts `fuse=False`.
            return self._fused_forward(*arguments, **options)
        return original.forward(self, *arguments, **options)

    defaults = {
        name: default
        for name, default in parameters_of(original).items()
        if default is not inspect.Parameter.empty
    }
    members = {"original": original, "recognised": recognised, "defaults": defaults}
    members |= {"forward": forward, "unpatched": forward}
    if role == "mlp":
        members["activations"] = activation_forwards()
    elif role == "gemma_norm":
        members["recognised_norm"] = original._norm
    # The name stays, since Accelerate and FSDP know by it which modules to keep whole.
    return type(original.__name__, (_ROLES[role], original), members)


def _fused_class(original: Any) -> Any:
    """The class itself, if it is not recognised."""
    is_candidate = original.__module__.startswith("transformers.models.")
    return _derive(original, original.forward) if is_candidate else original


def _new_module(original: type[nn.Module]) -> nn.Module:
    """Stored pickles name this function. The Transformers that loads them may have other code."""
    return object.__new__(_fused_class(original))


def set_fusion(model: nn.Module, fuse: bool) -> None:
    """Fuse the modules that are recognised, or give them their old classes back."""
    for module in model.modules():
        if fuse and "forward" in vars(module):
            continue
        kind = type(module)
        if kind.__bases__[0] in _ROLES.values():
            kind = module.original
        if (wanted := _fused_class(kind) if fuse else kind) is not type(module):
            module.__class__ = wanted
        if isinstance(module, Attention):
            module._join()
