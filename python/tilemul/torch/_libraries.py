"""Wraps the few methods of other libraries that would lose a quantised layer's weight or training.

No method of a layer is told who saves, copies or merges it, and its owner may lie outside the
module that was accelerated, so the wrappers go on those libraries' classes. They do nothing to a
model without such a layer.
"""

import contextlib
import functools
import inspect
import sys
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from tilemul.torch._weight import LazyWeight, refuse_export

Call = functools.partial[Any]
"""The wrapped method, with the caller's arguments."""
METHOD = "tilemul"
"""The `quant_method` and the files' variant of a checkpoint that holds packed bytes."""


def _quantized(model: nn.Module) -> dict[str, Any]:
    return {name: each for name, each in model.named_modules() if hasattr(each, "packed_format")}


def _dequantizable(model: nn.Module) -> list[Any]:
    """The quantised layers and embeddings, and the owners of quantised experts' parts."""
    return [
        each
        for each in model.modules()
        if hasattr(each, "dequantize")
        and (hasattr(each, "packed_format") or hasattr(each, "packed_down"))
    ]


def _first_packed(keys: Iterable[str]) -> str | None:
    """The first quantised layer's name, among the keys of a `state_dict`."""
    parts = (str(key).rpartition(".") for key in keys)
    return next((layer for layer, _, name in parts if name == "packed_weight"), None)


def _refuse_saving(model: Any, save: Call) -> Any:
    """`from_pretrained` skips `packed_weight`, and fills the weight that it misses at random."""
    if (name := next(iter(_quantized(model)), None)) is not None:
        raise ValueError(
            f"save_pretrained: tilemul has quantised {name}, which from_pretrained cannot load; "
            "save the state_dict, and load it after accelerate"
        )
    return save()


def _save_packed(model: Any, save: Call) -> Any:
    """Write what `tilemul.torch.from_pretrained` reads.

    The weights' files are a variant, so Transformers' own `from_pretrained` finds none. It would
    skip `packed_weight`, and fill the weights that it misses at random.
    """
    call = inspect.signature(save.func).bind(*save.args, **save.keywords)
    state = call.arguments.get("state_dict")
    is_packed = _quantized(model) if state is None else _first_packed(state) is not None
    if not is_packed or getattr(model, "_hf_peft_config_loaded", False):
        return save()
    if call.arguments.get("variant") not in (None, METHOD):
        raise ValueError(
            f"save_pretrained: quantised weights are the variant {METHOD!r}; pass none"
        )
    state, tied = dict(model.state_dict() if state is None else state), {}
    owners: dict[object, str] = {}
    for key, tensor in list(state.items()):
        layer, _, name = key.rpartition(".")
        if name == "packed_weight" and not tensor.is_meta:
            owner = owners.setdefault((tensor.device, tensor.data_ptr()), layer)
            if owner != layer:
                tied[layer] = owner
                del state[key], state[f"{layer}.packed_format"]
                state.pop(f"{layer}.input_order", None)
        elif name == "bias":  # BERT's head shares one, and after `untie` nothing would restore it.
            state[key] = tensor.clone()
    call.arguments.update(state_dict=state, variant=METHOD)
    model.config.quantization_config = {"quant_method": METHOD, "tied": tied}
    try:
        result = save.func(*call.args, **call.kwargs | {"save_original_format": False})
    finally:
        del model.config.quantization_config
    _drop_replaced_file(Path(call.arguments["save_directory"]))
    return result


def _drop_replaced_file(folder: Path) -> None:
    """Transformers deletes an earlier save's shards, but not its one file, which loads first."""
    single = folder / f"model.{METHOD}.safetensors"
    index = folder / f"model.safetensors.index.{METHOD}.json"
    with contextlib.suppress(FileNotFoundError):
        if index.stat().st_mtime_ns > single.stat().st_mtime_ns:
            single.unlink()


def _computes_by_tie(kind: Any) -> bool:
    """Switch Transformers, for one, scales its logits if the configuration ties them."""
    code = getattr(inspect.unwrap(kind.forward), "__code__", None)
    return code is not None and "tie_word_embeddings" in code.co_names


def untie(model: nn.Module) -> None:
    """Modules that share packed bytes have no parameter that Transformers could tie again."""
    keeps_flag = any(map(_computes_by_tie, set(map(type, model.modules()))))
    for module in model.modules():
        config: Any = getattr(module, "config", None)
        if getattr(config, "tie_word_embeddings", False) and not keeps_flag:
            config.tie_word_embeddings = False
        if hasattr(module, "all_tied_weights_keys"):
            module.all_tied_weights_keys = {}
            if keeps_flag:  # `tie_weights` would find the ties again.
                module._tied_weights_keys = {}


def _refuse_loading(kind: type, load: Call) -> Any:
    """Packed weights can also come as `state_dict=`, or in a file that another function wrote."""
    model, report = load(output_loading_info=True)
    if (name := _first_packed(report["unexpected_keys"])) is not None:
        raise ValueError(
            f"from_pretrained: tilemul has quantised {name}, whose weight would be left random; "
            "use tilemul.torch.from_pretrained, or call load_state_dict after accelerate"
        )
    return (model, report) if load.keywords.get("output_loading_info") else model


def _refuse_capsule(tensor: Tensor, export: Call) -> Any:
    """PyTorch's own refusal would blame a fake tensor."""
    return refuse_export() if isinstance(tensor, LazyWeight) else export()


def _merge_into_floats(tuner: Any, merge: Call) -> Any:
    """PEFT unloads layer by layer, so a weight that refused would leave half an adapter."""
    bases = {
        name: layer for name, layer in _quantized(tuner).items() if name.endswith(".base_layer")
    }
    for name, layer in bases.items():
        if layer.packed_weight.is_meta:
            raise ValueError(
                f"merge_and_unload: {name} is quantised and offloaded; merge before offloading"
            )
    types = [
        each.dtype
        for name, each in tuner.named_parameters()
        if each.is_floating_point() and tuner.prefix not in name
    ]
    for layer in bases.values():
        layer.dequantize()
        if types and layer.weight.dtype not in types:  # The model has been converted since.
            layer.to(types[0])
    return merge()


def _train_floats(wrapper: Any, make_copy: Call) -> None:
    """PEFT trains a copy of each of `modules_to_save`, and packed bytes would never change."""
    make_copy()
    for adapter, module in wrapper.modules_to_save.items():
        for layer in _dequantizable(module):
            layer.dequantize()
            layer.requires_grad_(adapter == wrapper.active_adapter)


def _warn_of_experts(tuner: Any, inject: Call) -> None:
    """PEFT adapts experts' parameters, and says nothing where quantised experts have none."""
    inject()
    targets = [
        name.rpartition(".")[2]
        for config in tuner.peft_config.values()
        for name in getattr(config, "target_parameters", None) or ()
    ]
    if "down_proj" in targets or "gate_up_proj" in targets:
        names = (name for name, each in tuner.named_modules() if hasattr(each, "packed_down"))
        if first := next(names, None):
            warnings.warn(f"quantised experts, such as {first}, get no adapters", stacklevel=2)


_WRAPPERS = (
    ("transformers.modeling_utils", "PreTrainedModel", "save_pretrained", _save_packed),
    ("transformers.modeling_utils", "PreTrainedModel", "from_pretrained", _refuse_loading),
    ("torch.utils", "dlpack", "to_dlpack", _refuse_capsule),
    ("diffusers.models.modeling_utils", "ModelMixin", "save_pretrained", _refuse_saving),
    ("huggingface_hub.hub_mixin", "PyTorchModelHubMixin", "save_pretrained", _refuse_saving),
    ("peft.tuners.tuners_utils", "BaseTuner", "merge_and_unload", _merge_into_floats),
    ("peft.tuners.tuners_utils", "BaseTuner", "inject_adapter", _warn_of_experts),
    ("peft.utils.other", "ModulesToSaveWrapper", "update", _train_floats),
)


@functools.cache
def _wrap(owner: object, name: str, wrapper: Callable[[Any, Call], Any]) -> None:
    original = inspect.getattr_static(owner, name)
    if of_class := isinstance(original, classmethod):
        original = original.__func__

    @functools.wraps(original)
    def method(self: Any, *arguments: Any, **options: Any) -> Any:
        return wrapper(self, functools.partial(original, self, *arguments, **options))

    setattr(owner, name, classmethod(method) if of_class else method)


def wrap_libraries() -> None:
    """Wrap those that have been imported by now."""
    for module, class_name, name, wrapper in _WRAPPERS:
        if hasattr(owner := getattr(sys.modules.get(module), class_name, None), name):
            _wrap(owner, name, wrapper)
