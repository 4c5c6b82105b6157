"""The layers that `accelerate` makes.

A layer changes its class and stays the same object, so its parameters, ties, hooks and owners hold.
"""

from collections import Counter
from typing import Any, NoReturn, TypeVar

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from tilemul import _core
from tilemul._packed import FORMAT, check_quantization, pack
from tilemul.torch._operators import FLOATS, SHORT_NAMES, Layout, linear, packed_linear, unpack_op

Model = TypeVar("Model", bound=nn.Module)


def _align(layer: nn.Module) -> None:
    """Tensors that are mapped from a file may start at any byte, and each call would copy them."""
    for tensor in *layer.parameters(False), *layer.buffers(False):
        needed = 16 if tensor.dtype == torch.int8 else tensor.element_size()
        if type(tensor) in (Tensor, nn.Parameter) and tensor.data_ptr() % needed:
            tensor.data = tensor.data.clone()


class Linear(nn.Linear):
    """`nn.Linear` on tilemul."""

    batch_invariant = False

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias, batch_invariant=self.batch_invariant)

    def _get_name(self) -> str:
        return "tilemul.Linear"


class Conv1D(nn.Module):
    """GPT-2's linear layer, whose weight is `(in, out)`, on tilemul."""

    batch_invariant = False

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight.T, self.bias, batch_invariant=self.batch_invariant)

    def _get_name(self) -> str:
        return "tilemul.Conv1D"

    def extra_repr(self) -> str:
        return "nf={1}, nx={0}".format(*self.weight.shape)


class LazyWeight(Tensor):
    """A quantised layer's `weight`. Models ask for its type, so only a use of it unpacks it."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, layer: "QuantizedLinear") -> "LazyWeight":
        dtype, shape, _, _ = layer.layout
        shape = shape[::-1] if layer.transposed else shape
        weight: LazyWeight = Tensor._make_wrapper_subclass(
            cls, shape, dtype=dtype, device=layer.packed_weight.device
        )
        weight.layer = layer
        return weight

    def _refuse_write(self, *arguments: Any) -> NoReturn:
        raise RuntimeError("a quantised layer's weight is read-only; change it before accelerate")

    # These would write to a view, and a view is an ordinary tensor over an unpacked copy.
    __setitem__ = _refuse_write
    data = property(lambda self: self, _refuse_write)

    # These read memory without an operator.
    def numpy(self, *, force: bool = False) -> Any:
        return self.detach().numpy(force=force)

    def tolist(self) -> Any:
        return self.detach().tolist()

    @classmethod
    def __torch_dispatch__(cls, operator: Any, types: Any, args: Any, kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        for place, formal in enumerate(operator._schema.arguments):
            if formal.alias_info and formal.alias_info.is_write:
                written = args[place] if place < len(args) else kwargs.get(formal.name)
                tree_map_only(cls, cls._refuse_write, written)
        args, kwargs = tree_map_only(cls, lambda weight: weight.layer.unpack(), (args, kwargs))
        return operator(*args, **kwargs)


class QuantizedLinear(nn.Module):
    """A linear layer whose weight is packed bytes. They are the same on every device."""

    batch_invariant = False
    layout: Layout
    transposed: bool
    """Whether the original's weight was `(out, in)`."""

    def forward(self, input: Tensor) -> Tensor:
        return packed_linear(
            input, self.packed_weight, self.bias, 0, self.batch_invariant, self.layout
        )

    def unpack(self) -> Tensor:
        """Return the values that are multiplied, in the shape of the original's weight."""
        values = unpack_op(self.packed_weight, *self.layout)
        return values.T.contiguous() if self.transposed else values

    @property
    def weight(self) -> Tensor:
        return self.unpack() if torch.compiler.is_compiling() else LazyWeight(self)

    def _format(self) -> list[int]:
        """What the buffer `packed_format` holds. Bytes of one length can have several layouts."""
        dtype, (k, n), bits, group = self.layout
        return [FORMAT, torch.finfo(dtype).bits, int(dtype == torch.bfloat16), k, n, bits, group]

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *arguments: Any) -> None:
        stored = state.get(f"{prefix}packed_format")
        if stored is None or stored.is_meta or stored.tolist() == self._format():
            super()._load_from_state_dict(state, prefix, *arguments)
            _align(self)
            return
        errors = arguments[-1]
        errors.append(
            f"{prefix}packed_format is {stored.tolist()}, but the layer has {self._format()} "
            "(version, type's bits, bfloat, in, out, bits, group); accelerate the model with the "
            "type, bits and group that it was saved with"
        )

    def _get_name(self) -> str:
        return "tilemul.QuantizedLinear"

    def extra_repr(self) -> str:
        dtype, (k, n), bits, group = self.layout
        return f"in_features={k}, out_features={n}, dtype={dtype}, bits={bits}, group={group}"


def _class_for(module: nn.Module) -> type[nn.Module] | None:
    """Subclasses are left alone: they compute something else, or their owners bypass them."""
    kind = type(module)
    if kind in (Linear, Conv1D, QuantizedLinear):
        return kind
    if kind is nn.Linear:
        return Linear
    is_gpt2s = kind.__name__ == "Conv1D" and hasattr(module, "nf") and module.weight.ndim == 2
    return Conv1D if is_gpt2s else None


def _packed_bytes(name: str, weight: Tensor, bits: int, group: int) -> Tensor:
    """`weight` is `(in, out)`."""
    if hasattr(weight, "placements"):
        raise TypeError(
            f"accelerate: {name}'s weight is a DTensor, which is not packed; use bits=None"
        )
    if weight.is_meta:  # The bytes will come from a state_dict.
        weights = _core.PackedArray(
            None, SHORT_NAMES[weight.dtype], tuple(weight.shape), bits, group
        )
        return torch.empty(weights.nbytes, dtype=torch.int8, device="meta")
    try:
        return pack(weight, bits=bits, group=group).data
    except (TypeError, ValueError) as error:
        raise type(error)(f"accelerate: {name}: {error}") from None


def _pack_layers(
    model: nn.Module, layers: dict[str, nn.Module], bits: int, group: int
) -> dict[nn.Module, Tensor]:
    """The bytes for each layer that can give up its weight. Tied layers share theirs."""
    owners = Counter(id(each) for module in model.modules() for each in module.parameters(False))
    ties: dict[int, list[tuple[str, nn.Module]]] = {}
    for name, layer in layers.items():
        if not isinstance(layer, QuantizedLinear):
            ties.setdefault(id(layer.weight), []).append((name, layer))
        elif layer.layout[2:] != (bits, group):
            raise ValueError(
                f"accelerate: {name} already has bits={layer.layout[2]} and "
                f"group={layer.layout[3]}; start from the original model"
            )
    packed: dict[nn.Module, Tensor] = {}
    for key, tied in ties.items():
        name, first = tied[0]
        # An embedding, say, would keep the original, and the two would no longer be one.
        if len(tied) != owners[key] or len({_class_for(layer) for _, layer in tied}) > 1:
            continue
        weight = first.weight.T if isinstance(first, nn.Linear) else first.weight
        data = _packed_bytes(name, weight, bits, group)
        packed |= {layer: data for _, layer in tied}
    return packed


def _quantize(layer: nn.Module, data: Tensor, bits: int, group: int) -> None:
    weight, transposed = layer.weight, isinstance(layer, nn.Linear)
    del layer.weight
    layer.__class__ = QuantizedLinear
    layer.in_features, layer.out_features = shape = tuple(weight.shape)[:: -1 if transposed else 1]
    layer.layout = weight.dtype, shape, bits, group
    layer.transposed = transposed
    layer.register_buffer("packed_weight", data)
    layer.register_buffer("packed_format", torch.tensor(layer._format(), device=data.device))


def _leave_fast_paths(model: nn.Module) -> None:
    """In inference, PyTorch's encoders would bypass their layers, or give them nested tensors."""
    for module in model.modules():
        if isinstance(module, nn.TransformerEncoderLayer):
            module.activation_relu_or_gelu = 0  # Only the fused path reads it.
        elif isinstance(module, nn.TransformerEncoder):
            module.use_nested_tensor = False


def accelerate(
    model: Model, bits: int | None = None, batch_invariant: bool = False, *, group: int = 128
) -> Model:
    """Make every `nn.Linear` and GPT-2 `Conv1D` of a model run on tilemul, in place.

    Args:
        model: It may itself be such a layer.
        bits: With None, the parameters and the `state_dict` stay as they are. With 4 or 8, each
            weight becomes a buffer of packed bytes, and gets no gradient. A weight that is tied to
            another kind of module, such as an embedding, stays tied and is not quantised.
        batch_invariant: In these layers, a row's bits do not depend on the call's other rows.
        group: With `bits`, how many inputs share a scale: 32, 64 or 128.

    Returns:
        `model`.

    Raises:
        ValueError: The model has no such layer, or an argument is wrong. Nothing was changed.
        TypeError: A weight's type is not supported. Nothing was changed.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"accelerate: model is a {type(model).__name__}; pass a torch.nn.Module")
    bits, group = check_quantization("accelerate", bits, group)
    layers = {name or "the model": each for name, each in model.named_modules() if _class_for(each)}
    if not layers:
        raise ValueError(
            f"accelerate: model is a {type(model).__name__} with no nn.Linear or Conv1D; "
            "call tilemul.torch.linear from its own layers"
        )
    for name, layer in layers.items():
        if layer.weight.dtype not in FLOATS:
            raise TypeError(
                f"accelerate: {name}'s weight is {layer.weight.dtype}; "
                "convert it to float64, float32, float16 or bfloat16"
            )
    packed = _pack_layers(model, layers, bits, group) if bits else {}
    for layer in layers.values():
        if layer in packed:
            _quantize(layer, packed[layer], bits, group)
        else:
            layer.__class__ = _class_for(layer)
        layer.batch_invariant = batch_invariant
        _align(layer)
    _leave_fast_paths(model)
    return model
