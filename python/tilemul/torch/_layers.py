"""The layers that `accelerate` makes.

A layer stays the same object, so its parameters, ties, hooks and owners hold. Its new class derives
from one of these and from its old one, by which libraries such as PEFT know it.
"""

import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_compiling

from tilemul._packed import FORMAT
from tilemul.torch._eager import eager_linear, is_plain
from tilemul.torch._layout import (
    COLUMN_STEP,
    Layout,
    format_name,
    layout_of,
    stored_format,
    with_int8_activations,
    without_activations,
)
from tilemul.torch._libraries import wrap_libraries
from tilemul.torch._operators import dispatched_linear, packed_linear, refuse_script
from tilemul.torch._recipe import Recipe
from tilemul.torch._weight import LazyWeight, read_only_op, refuse_write, unpack


def align(layer: nn.Module) -> None:
    """Tensors that are mapped from a file may start at any byte, and each call would copy them."""
    for tensor in *layer.parameters(False), *layer.buffers(False):
        needed = 16 if tensor.dtype == torch.int8 else tensor.element_size()
        if type(tensor) in (Tensor, nn.Parameter) and tensor.data_ptr() % needed:
            tensor.data = tensor.data.clone()


class Projections:
    """Stands in for the input of sibling layers whose results one product has computed already.

    Unlike a thread's state, an argument can be traced by `torch.compile`.
    """

    def __init__(self, shape: torch.Size, results: list[Tensor]) -> None:
        self.shape = shape
        self.results = results
        """In the order in which the layers are called. Each call takes the first."""


Residuals = dict[nn.Module, Callable[[Tensor], Tensor]]


class _Thread(threading.local):
    residuals: Residuals | None = None
    """While a fused attention runs: its last layer, and a function that also adds the residual."""


thread = _Thread()


class Layer(nn.Module):
    """What the layers have in common."""

    original: type[nn.Module] = nn.Module
    """The class that the layer had before."""
    transposed: bool
    """Whether the original's weight is `(out, in)`."""
    batch_invariant = False

    __prepare_scriptable__ = refuse_script
    __repr__ = nn.Module.__repr__

    def _weight_and_bias(self) -> tuple[Tensor, Tensor | None]:
        """As an attribute, a parameter is found only after an error, a tenth of a small call."""
        parameters = self._parameters
        if "weight" in parameters and "bias" in parameters:
            return parameters["weight"], parameters["bias"]
        return self.weight, self.bias

    def _get_name(self) -> str:
        return f"tilemul.{type(self).__name__}"

    def __reduce_ex__(self, protocol: Any) -> Any:
        construct, arguments, *rest = super().__reduce_ex__(protocol)
        if type(self) in _derived.values():  # Such a class has no name to be found by.
            [ours] = set(type(self).__bases__) - {self.original}
            construct, arguments = _new_layer, (ours, self.original)
        return construct, arguments, *rest

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *arguments: Any) -> None:
        """A layer takes its weight as floats or packed, whichever it holds itself."""
        try:
            self._convert(state, prefix)
        except ValueError as error:
            arguments[-1].append(f"{prefix}{error}")
            return
        super()._load_from_state_dict(state, prefix, *arguments)
        align(self)

    def _convert(self, state: dict[str, Any], prefix: str) -> None:
        Quantized.unpack_state(state, prefix, self.transposed)


_derived: dict[tuple[type, type], type[Layer]] = {}


def _layer_class(ours: type[nn.Module], original: type[nn.Module]) -> type[nn.Module]:
    if issubclass(ours, original):
        return ours
    if issubclass(original, ours):
        return original
    # An embedding's subclass scales what `super().forward` looks up, so it must come first.
    bases = (original, ours) if ours is QuantizedEmbedding else (ours, original)
    if bases not in _derived:
        _derived[bases] = type(ours.__name__, bases, {"original": original, "__module__": __name__})
    return _derived[bases]


def _new_layer(ours: type[Layer], original: type[nn.Module]) -> nn.Module:
    """Stored pickles name this function, and the classes below."""
    return object.__new__(_layer_class(ours, original))


def bound_forwards(layer: nn.Module) -> list[str]:
    """The attributes in which Accelerate's hooks keep the class's `forward`, even once removed."""
    forward = type(layer).forward.__get__(layer)
    return [name for name in ("forward", "_old_forward") if vars(layer).get(name) == forward]


def change_class(layer: nn.Module, ours: type[nn.Module]) -> None:
    holders = bound_forwards(layer)
    original = layer.original if isinstance(layer, Layer) else type(layer)
    layer.__class__ = _layer_class(ours, original)
    for name in holders:
        setattr(layer, name, type(layer).forward.__get__(layer))


class Linear(Layer, nn.Linear):
    """`nn.Linear` on tilemul."""

    original = nn.Linear
    transposed = True

    def forward(self, input: Tensor) -> Tensor:
        if type(input) is Projections:
            return input.results.pop(0)
        weight, bias = self._weight_and_bias()
        if not is_plain(input, weight, bias):
            return dispatched_linear(input, weight, bias, 0, self.batch_invariant)
        if thread.residuals and self in thread.residuals:
            return thread.residuals.pop(self)(input)
        return eager_linear(input, weight, bias, 0, self.batch_invariant, True)


class Conv1D(Layer):
    """GPT-2's linear layer, whose weight is `(in, out)`, on tilemul."""

    transposed = False

    def forward(self, x: Tensor) -> Tensor:
        weight, bias = self._weight_and_bias()
        if is_plain(x, weight, bias):
            return eager_linear(x, weight, bias, 0, self.batch_invariant, False)
        return dispatched_linear(x, weight.T, bias, 0, self.batch_invariant)

    def extra_repr(self) -> str:
        return "nf={1}, nx={0}".format(*self.weight.shape)


def _values(data: Tensor, layout: Layout, order: Tensor | None, transposed: bool) -> Tensor:
    """Unpack a matrix or, from rows of bytes, a batch. Row `i` is stored for input `order[i]`."""
    dtype, shape, *quantization = layout
    whole = dtype, (*data.shape[:-1], *shape), *quantization
    values = unpack(data.flatten(), whole, False)
    if order is not None:  # An input that is listed again only pads a group, with weights of zero.
        rows = values.new_zeros((*data.shape[:-1], int(order.max()) + 1, shape[1]))
        values = rows.scatter_add(-2, order.long()[..., None].expand_as(values), values)
    return values.mT.contiguous() if transposed else values


class Quantized(Layer):
    """A module whose weight is packed bytes. They are the same on every device.

    If its groups are not runs of inputs, as with GPTQ's act-order, the buffer `input_order` lists
    the inputs in the order of the packed rows.
    """

    packed_weight: Tensor
    layout: Layout
    by_column = False
    """Whether a column has one scale for all its groups."""
    from_floats = False

    def hold(self, data: Tensor, layout: Layout, order: Tensor | None = None) -> None:
        self.layout = layout
        self.in_features, self.out_features = layout[1]
        self.register_buffer("packed_weight", data)
        self.register_buffer("packed_format", self._format(data.device))
        if order is not None:
            self.in_features = int(order.max()) + 1
            self.register_buffer("input_order", order)
        wrap_libraries()

    @property
    def keeps_values(self) -> bool:
        """Whether the bytes are a checkpoint's, which `accelerate` could not have made."""
        return "input_order" in self._buffers or (any(self.layout[4:5]) and not self.from_floats)

    def use_int8_activations(self) -> None:
        self.layout = with_int8_activations(self.layout)
        self.packed_format = self._format(self.packed_weight.device)

    def recipe(self) -> Recipe:
        group = -1 if self.by_column else self.layout[3]
        return Recipe(self.layout[2], group, format_name(self.layout))

    def unpack(self) -> Tensor:
        """Return the values that are multiplied, in the shape of the original's weight."""
        order = self._buffers.get("input_order")
        return _values(self.packed_weight, self.layout, order, self.transposed)

    @staticmethod
    def unpack_state(state: dict[str, Any], prefix: str, transposed: bool) -> None:
        """Replace such a module's entries in a `state_dict` with its `weight`."""
        data, stored = state.get(f"{prefix}packed_weight"), state.get(f"{prefix}packed_format")
        if data is not None and stored is not None and not stored.is_meta and stored[0] == FORMAT:
            order = state.pop(f"{prefix}input_order", None)
            state[f"{prefix}weight"] = _values(data, layout_of(stored.tolist()), order, transposed)
            del state[f"{prefix}packed_weight"], state[f"{prefix}packed_format"]

    def _become(self, kind: type[nn.Module], values: Tensor) -> None:
        for name in "packed_weight", "packed_format", "input_order":
            self._buffers.pop(name, None)
        change_class(self, kind)
        self.register_parameter("weight", nn.Parameter(values, requires_grad=False))

    @property
    def weight(self) -> Tensor:
        if is_compiling():
            return read_only_op(self.unpack())
        wrap_libraries()  # PEFT may be imported late, but reads this before it adapts a layer.
        if "input_order" in self._buffers or self.packed_weight.ndim > 1:
            return LazyWeight(self.unpack())
        return LazyWeight(self.packed_weight, (self.layout, self.transposed))

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "weight":
            refuse_write()
        super().__setattr__(name, value)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        wrap_libraries()

    def _save_to_state_dict(self, *arguments: Any) -> None:
        wrap_libraries()
        super()._save_to_state_dict(*arguments)

    def _apply(self, function: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        """Move the bytes in place, as PyTorch does a parameter, since tied layers share them."""
        data = self.packed_weight
        super()._apply(function, recurse)
        if torch._has_compatible_shallow_copy_type(data, self.packed_weight):
            data.data = self.packed_weight
            self.packed_weight = data
        return self

    def _format(self, device: torch.device) -> Tensor:
        return torch.tensor(stored_format(self.layout), device=device)

    def _convert(self, state: dict[str, Any], prefix: str) -> None:
        dtype, shape, *_ = self.layout
        stored = state.get(f"{prefix}packed_format")
        if stored is not None and not stored.is_meta:
            # The bytes serve any activations, so int8 is used if either side asks for it.
            exact = stored_format(without_activations(self.layout))
            if stored.tolist() == stored_format(with_int8_activations(self.layout)):
                self.use_int8_activations()
            elif stored.tolist() != exact:
                raise ValueError(
                    f"packed_format is {stored.tolist()}, but the layer has {exact} "
                    "(version, type's bits, bfloat, in, out, bits, group); accelerate the model "
                    "with the type, bits, group and format that it was saved with"
                )
            state[f"{prefix}packed_format"] = self._format(stored.device)
        if stored is None and (weight := state.get(f"{prefix}weight")) is not None:
            if self.keeps_values:
                raise ValueError("weight is floats, but the layer keeps a checkpoint's format")
            expected = (
                *self.packed_weight.shape[:-1],
                *(shape[::-1] if self.transposed else shape),
            )
            if weight.shape != expected:
                raise ValueError(f"weight has shape {tuple(weight.shape)}; it needs {expected}")
            weight = weight.T if self.transposed else weight
            state[f"{prefix}packed_weight"] = self.recipe().pack(weight.to(dtype))
            state[f"{prefix}packed_format"] = self._format(weight.device)
            del state[f"{prefix}weight"]

    def extra_repr(self) -> str:
        k, n, dtype = self.in_features, self.out_features, self.layout[0]
        bits, group, name = self.recipe()
        text = f"in_features={k}, out_features={n}, dtype={dtype}, bits={bits}, group={group}"
        text += f", format={name}" if name else ""
        return text + (", activations=int8" if any(self.layout[5:]) else "")


class QuantizedLinear(Quantized):
    """A linear layer with a packed weight."""

    def forward(self, input: Tensor) -> Tensor:
        if type(input) is Projections:
            return input.results.pop(0)
        if not is_compiling() and thread.residuals and self in thread.residuals:
            return thread.residuals.pop(self)(input)
        buffers = self._buffers
        if "input_order" in buffers:
            if input.shape[-1] != self.in_features:
                raise ValueError(
                    f"linear: x has shape {tuple(input.shape)}; the weight needs "
                    f"(..., {self.in_features})"
                )
            input = input.index_select(-1, buffers["input_order"])
        data = buffers["packed_weight"]
        bias = self._parameters["bias"] if "bias" in self._parameters else self.bias  # noqa: SIM401
        return packed_linear(input, data, bias, 0, self.batch_invariant, self.layout)

    def dequantize(self) -> None:
        """Become a layer of floats again, with the values that are multiplied now, frozen."""
        self._become(Linear if self.transposed else Conv1D, self.unpack())


class QuantizedEmbedding(Quantized, nn.Embedding):
    """A table that is packed as an output layer is, with a column for each token."""

    original = nn.Embedding
    transposed = True
    result_type: torch.dtype
    """It follows `to`, as a table of floats would."""

    def hold(self, data: Tensor, layout: Layout, order: Tensor | None = None) -> None:
        super().hold(data, layout, order)
        self.result_type = layout[0]

    def forward(self, input: Tensor) -> Tensor:
        """Unpack only the blocks of columns that hold these tokens."""
        if "input_order" in self._buffers:
            return nn.functional.embedding(input, self.unpack().to(self.result_type))
        dtype, (k, n), *quantization = self.layout
        tokens = input.flatten().long()
        tokens = tokens.where(tokens < n, -1)  # The last block's padding is out of range too.
        blocks = self.packed_weight.view(-(-n // COLUMN_STEP), -1)
        data = blocks.index_select(0, tokens // COLUMN_STEP).flatten()
        layout = dtype, (k, tokens.shape[0] * COLUMN_STEP), *quantization
        starts = torch.arange(tokens.shape[0], device=tokens.device) * COLUMN_STEP
        rows = unpack(data, layout, False).T.index_select(0, starts + tokens % COLUMN_STEP)
        return rows.view(*input.shape, k).to(self.result_type)

    def dequantize(self) -> None:
        """Become a table of floats again, frozen."""
        self._become(nn.Embedding, self.unpack().to(self.result_type))

    def _apply(self, function: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        self.result_type = function(torch.empty(0, dtype=self.result_type)).dtype
        return super()._apply(function, recurse)


def quantize(module: nn.Module, data: Tensor, layout: Layout, order: Tensor | None = None) -> None:
    """Give a linear layer or an embedding packed bytes in place of its weight."""
    del module.weight
    if isinstance(module, nn.Embedding):
        change_class(module, QuantizedEmbedding)
    else:
        module.transposed = isinstance(module, nn.Linear)
        change_class(module, QuantizedLinear)
    module.hold(data, layout, order)
