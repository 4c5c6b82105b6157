"""Chooses which of a model's layers change, and changes them."""

import fnmatch
import re
import warnings
from collections import Counter
from collections.abc import Iterable
from typing import TypeVar

from torch import Tensor, nn
from torch._subclasses import FakeTensor
from torch.nn.utils.parametrize import is_parametrized

from tilemul._packed import check_activations
from tilemul.torch._experts import (
    Experts,
    QuantizedExperts,
    QuantizedPart,
    float_parts,
    is_experts,
    quantize_experts,
)
from tilemul.torch._fusion import set_fusion
from tilemul.torch._layers import (
    Conv1D,
    Layer,
    Linear,
    Quantized,
    QuantizedLinear,
    align,
    bound_forwards,
    change_class,
    quantize,
)
from tilemul.torch._layout import Layout
from tilemul.torch._libraries import untie
from tilemul.torch._operators import FLOATS
from tilemul.torch._recipe import Recipe

Model = TypeVar("Model", bound=nn.Module)
Causes = dict[nn.Module, str]
"""Why layers are left as they are, or as floats."""
Packing = tuple[Tensor, Layout]

_PLAIN_FORWARDS = "Linear.forward", "FalconLinear.forward"
_LIBRARIES = "torch.nn.", "transformers"


def is_linear(module: nn.Module) -> bool:
    if type(module).__name__ == "Conv1D" and hasattr(module, "nf") and module.weight.ndim == 2:
        return True
    # nn.MultiheadAttention never calls its projection, which has this class.
    is_bypassed = isinstance(module, nn.modules.linear.NonDynamicallyQuantizableLinear)
    return isinstance(module, (QuantizedLinear, nn.Linear)) and not is_bypassed


def why_untouched(layer: nn.Module) -> str | None:
    """Why tilemul's `forward` may not compute what the layer's does."""
    if "forward" in vars(layer) and not bound_forwards(layer):
        return "its forward has been replaced"
    if isinstance(layer, Layer):
        return None
    kind = type(layer)
    if isinstance(layer, nn.Linear) and not (
        kind.forward.__qualname__ in _PLAIN_FORWARDS
        and kind.forward.__module__.startswith(_LIBRARIES)
    ):
        return f"{kind.__name__} has its own forward"
    if is_parametrized(layer) or isinstance(layer, nn.LazyLinear):  # They change class again.
        return f"it is a {kind.__name__}"
    weight = _weight_of(layer)
    is_dense = isinstance(weight, FakeTensor) or hasattr(weight, "placements")
    if weight.__torch_dispatch__ is not Tensor.__torch_dispatch__ and not is_dense:
        return f"its weight is a {type(weight).__name__}"
    if weight.dtype not in FLOATS and kind is not nn.Linear and isinstance(layer, nn.Linear):
        return f"its weight is {weight.dtype}"
    return None


def _weight_of(layer: nn.Module) -> Tensor:
    return layer.down_proj if is_experts(layer) else layer.weight


def is_table(module: nn.Module) -> bool:
    """Whether the module is an embedding that only reads its weight."""
    return isinstance(module, nn.Embedding) and module.max_norm is None


def _skipped(model: nn.Module, skip: Iterable[str]) -> set[nn.Module]:
    found: set[nn.Module] = set()
    for pattern in [skip] if isinstance(skip, str) else skip:
        matches = {
            module
            for name, module in model.named_modules(remove_duplicate=False)
            if fnmatch.fnmatchcase(f".{name}.", f"*.{pattern}.*")
        }
        if not matches:
            raise ValueError(f"accelerate: skip has {pattern!r}, which names no module")
        found |= matches
    return found


def _adapters(model: nn.Module) -> set[nn.Module]:
    """The modules that PEFT trains, and saves by the names of their parameters."""
    found: set[nn.Module] = set()
    for module in model.modules():
        names = getattr(module, "adapter_layer_names", ())
        for name, child in module.named_children():
            if name in names or (name == "prompt_encoder" and hasattr(module, "peft_config")):
                found.update(child.modules())
    return found


def _check_quantization(layer: nn.Module, name: str, recipe: Recipe) -> None:
    for part in layer.modules():
        if isinstance(part, Quantized) and not recipe.is_met_by(part.recipe()):
            raise ValueError(
                f"accelerate: {name} already has {part.recipe()}; start from the original model"
            )


def _pack(name: str, weight: Tensor, recipe: Recipe) -> Packing:
    if hasattr(weight, "placements"):
        raise TypeError(
            f"accelerate: {name}'s weight is a DTensor, which is not packed; use bits=None"
        )
    try:
        data = recipe.pack(weight)
    except (TypeError, ValueError) as error:
        raise type(error)(f"accelerate: {name}: {error}") from None
    return data, recipe.layout(weight)


def _pack_layers(
    model: nn.Module, layers: dict[nn.Module, str], tables: list[nn.Module], recipe: Recipe
) -> tuple[dict[nn.Module, dict[str, Packing]], Causes]:
    """The packed parts of each module that can give up its weights. Tied ones share theirs."""
    owners = Counter(id(each) for module in model.modules() for each in module.parameters(False))
    has_hooks = any(hasattr(module, "_hf_hook") for module in model.modules())
    adapted = {  # By PEFT's `target_parameters`.
        each.get_base_layer()
        for each in model.modules()
        if hasattr(each, "parameter_name") and hasattr(each, "get_base_layer")
    }
    ties: dict[Tensor, list[nn.Module]] = {}
    for layer, name in layers.items():
        if isinstance(layer, (Quantized, QuantizedExperts)):
            _check_quantization(layer, name, recipe)
        else:
            ties.setdefault(_weight_of(layer), []).append(layer)
    for table in tables:
        ties.get(table.weight, []).append(table)
    packed: dict[nn.Module, dict[str, Packing]] = {}
    causes: Causes = {}
    for weight, tied in ties.items():
        first = tied[0]
        orientations = {isinstance(layer, (nn.Linear, nn.Embedding)) for layer in tied}
        if not owners[id(weight)]:
            cause = "it is computed from other tensors"
        elif len(tied) != owners[id(weight)] or len(orientations) > 1:
            cause = "it is tied to another kind of module"  # Which would keep the original.
        elif adapted.intersection(tied):
            cause = "an adapter adds to the parameter itself"
        elif weight.is_meta and has_hooks:
            cause = "Accelerate's hooks have offloaded it; quantise before offloading"
        else:
            parts = float_parts(first) if is_experts(first) else {"weight": _in_by_out(first)}
            packings = {key: _pack(layers[first], each, recipe) for key, each in parts.items()}
            packed |= dict.fromkeys(tied, packings)
            continue
        causes |= dict.fromkeys(tied, cause)
    return packed, causes


def _in_by_out(layer: nn.Module) -> Tensor:
    return layer.weight.T if isinstance(layer, nn.Linear) else layer.weight


def _list(left: dict[str, str]) -> str:
    """Names with their causes. The layers of a stack are named once."""
    names: dict[str, dict[str, None]] = {}
    for name, cause in left.items():
        names.setdefault(cause, {})[re.sub(r"(?<=\.)\d+(?=\.)", "*", name)] = None
    return "; ".join(f"{', '.join(each)} ({cause})" for cause, each in names.items())


def _floats_left(model: nn.Module, done: set[nn.Module], causes: Causes) -> dict[str, str]:
    """The matrices that `bits` does not reach, but for tables that are only looked up."""
    causes = {part: cause for layer, cause in causes.items() for part in layer.modules()} | causes
    return {
        name: causes.get(module, f"{type(module).__name__} is not a linear layer")
        for prefix, module in model.named_modules()
        if module not in done and not isinstance(module, (nn.Embedding, nn.EmbeddingBag))
        for name, parameter in module.named_parameters(prefix, recurse=False)
        if nn.parameter.is_lazy(parameter) or parameter.ndim > 1
    }


def _quantize(layer: nn.Module, packings: dict[str, Packing], by_column: bool) -> None:
    if is_experts(layer):
        holders = {name: QuantizedPart() for name in packings}
        for name, holder in holders.items():
            holder.hold(*packings[name])
        quantize_experts(layer, holders)
    else:
        quantize(layer, *packings["weight"])
    for holder in layer.modules():
        if isinstance(holder, Quantized):
            holder.by_column, holder.from_floats = by_column, True


def _leave_fast_paths(model: nn.Module) -> None:
    """In inference, PyTorch's encoders would bypass their linear layers."""
    for module in model.modules():
        if isinstance(module, nn.TransformerEncoderLayer):
            module.activation_relu_or_gelu = 0  # Only the fused path reads it.


def accelerate(
    model: Model,
    bits: int | None = None,
    batch_invariant: bool = False,
    *,
    group: int = 128,
    format: str | None = None,
    activations: str | None = None,
    fuse: bool = True,
    skip: Iterable[str] = (),
    quantize_tied: bool = False,
) -> Model:
    """Make a model's `nn.Linear`s, GPT-2 `Conv1D`s and Transformers' experts run on tilemul.

    A warning names the linear layers that cannot change and, with `bits`, all other matrices that
    stay floats, but for embeddings and PEFT's adapters.

    Args:
        model: It changes in place, and may itself be such a layer.
        bits: With None and no `format`, the parameters and the `state_dict` stay as they are. With
            4 or 8, each weight becomes a buffer of packed bytes, and gets no gradient. A weight
            that is tied to another kind of module, such as an embedding, is not quantised.
        batch_invariant: In these layers, a row's bits do not depend on the call's other rows.
        group: With `bits`, how many inputs share a scale: 32, 64, 128, or -1 for all.
        format: In place of `bits`, a named format that `tilemul.pack` quantises floats to. "q4_0"
            and "nf4" with `group=64` take 4.5 bits a weight, and lose less than `bits=4` does.
        activations: With "int8", quantised layers on a CPU quantise their inputs too, as
            `tilemul.pack` describes. They keep that in pickles, `state_dict`s and later calls.
        fuse: In inference, the blocks of Transformers' Llama, Mistral, Qwen and Gemma take fewer
            launches: merged q, k and v, a gated product, residuals within products, and fused
            norms. The weights of q, k and v move together. `batch_invariant` turns it off.
        skip: Modules that stay as they are, with all that they contain. A name may leave out its
            first parts and have wildcards: "lm_head", "layers.0", "layers.*.mlp.experts".
        quantize_tied: With `bits`, an output layer that is tied to an embedding is quantised too.
            The embedding then looks its rows up in the same bytes.

    Returns:
        `model`.

    Raises:
        ValueError: The model has no such layer, or an argument is wrong. Nothing was changed.
        TypeError: A weight's type is not supported. Nothing was changed.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"accelerate: model is a {type(model).__name__}; pass a torch.nn.Module")
    recipe = Recipe.checked(bits, group, format)
    bits = recipe.bits
    check_activations("accelerate", activations)
    skipped = _skipped(model, skip)
    modules = {
        each: name or "the model" for name, each in model.named_modules() if each not in skipped
    }
    layers = {each: name for each, name in modules.items() if is_linear(each) or is_experts(each)}
    causes = {layer: cause for layer in layers if (cause := why_untouched(layer))}
    left = {layers.pop(layer): cause for layer, cause in causes.items()}
    if not layers:
        raise ValueError(
            f"accelerate: model is a {type(model).__name__} with no nn.Linear or Conv1D"
            + (f" but {_list(left)}" if left else "")
            + "; call tilemul.torch.linear from its own layers"
        )
    for layer, name in layers.items():
        is_packed = isinstance(layer, (Quantized, QuantizedExperts))
        if not is_packed and (dtype := _weight_of(layer).dtype) not in FLOATS:
            raise TypeError(
                f"accelerate: {name}'s weight is {dtype}; "
                "convert it to float64, float32, float16 or bfloat16"
            )

    if activations and not bits and not any(isinstance(each, Quantized) for each in modules):
        raise ValueError(
            f"accelerate: activations is {activations!r}, but no layer is quantised; pass bits too"
        )

    packed: dict[nn.Module, dict[str, Packing]] = {}
    if bits:
        adapters = _adapters(model)
        bases = {layer: name for layer, name in layers.items() if layer not in adapters}
        tables = [each for each in modules if quantize_tied and is_table(each)]
        packed, more_causes = _pack_layers(model, bases, tables, recipe)
        experts = {each for each in modules if isinstance(each, QuantizedExperts)}
        done = adapters | skipped | experts | set(packed)
        left = _floats_left(model, done, causes | more_causes)
    if left:
        what = "these are not quantised" if bits else "these stay on PyTorch's kernels"
        warnings.warn(f"accelerate: {what}: {_list(left)}", stacklevel=2)

    for layer, packings in packed.items():
        _quantize(layer, packings, recipe.group == -1)
    if any(map(is_table, packed)):
        untie(model)
    for layer in layers:
        if is_experts(layer):
            if not isinstance(layer, Layer):
                change_class(layer, Experts)
            layer.allow_gated_product(fuse and not batch_invariant)
        elif not isinstance(layer, Layer):
            change_class(layer, Linear if isinstance(layer, nn.Linear) else Conv1D)
        layer.batch_invariant = batch_invariant
        align(layer)
    for holder in model.modules():
        if activations and isinstance(holder, Quantized) and holder not in skipped:
            holder.use_int8_activations()
    _leave_fast_paths(model)
    set_fusion(model, fuse and not batch_invariant)
    return model
