"""Builds a Transformers model without weights, and fills it from a checkpoint."""

import contextlib
import ctypes
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
import transformers
from torch import Tensor, nn
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightRenaming, rename_source_key

from tilemul.torch._accelerate import accelerate, is_linear, is_table, why_untouched
from tilemul.torch._codes import Matrix
from tilemul.torch._experts import (
    QuantizedExperts,
    QuantizedPart,
    float_parts,
    is_experts,
    parts_by_tensor,
    quantize_experts,
)
from tilemul.torch._files import Safetensors, Tensors, find, read_json, refuse
from tilemul.torch._layers import Quantized, QuantizedEmbedding, quantize
from tilemul.torch._libraries import METHOD, untie
from tilemul.torch._operators import FLOATS
from tilemul.torch._quant_methods import Saved, reader_for
from tilemul.torch._reader import ROPE_DIVISORS, Reader, Settings, expert_layers, names, table

_RUNS_CODE = re.compile(r"auto_map|custom_pipelines|_?(attn|experts)_implementation.*")
"""Keys of a configuration by which Transformers would download code and run it."""
_UNUSED = (
    r"\.(input|output|activation|[qkv]|kv)_(scale|global_scale|zero_point)$",
    r"\.(inv_freq|position_ids)$",
)
"""Tensors for quantising activations or the cache, which stay floats, and computed ones."""
_MOST_LAYERS = 4096
"""Each is built before a tensor is read, so a damaged count would take hours and all memory."""


def _gguf_file(source: str) -> tuple[str, str] | None:
    """The folder or repository, and the file in it, if the checkpoint is a GGUF file."""
    path = Path(source)
    if path.is_file():
        return str(path.parent), path.name
    if source.endswith(".gguf") and not path.is_dir():
        owner, _, rest = source.partition("/")
        name, _, file = rest.partition("/")
        if not (owner and file) or owner.startswith(".") or path.parent.is_dir():
            raise FileNotFoundError(f"from_pretrained: there is no file {source}")
        return f"{owner}/{name}", file
    if path.is_dir():
        files = [] if any(path.glob("model*.safetensors*")) else os.listdir(path)
    elif path.is_absolute() or source.startswith("."):
        raise FileNotFoundError(f"from_pretrained: there is no folder {source}")
    else:
        files = [] if find(source, "config.json") else huggingface_hub.list_repo_files(source)
    firsts = [
        name
        for name in sorted(files)
        if re.search(r"(-00001-of-\d{5}|(?<!-of-\d{5}))\.gguf$", name)
    ]
    if len(firsts) > 1:
        refuse(f"{source} has several GGUF files; add one to its name: {', '.join(firsts)}")
    return (source, firsts[0]) if firsts else None


def _without_code(config: Any) -> Any:
    if not isinstance(config, dict):
        return config
    return {
        key: _without_code(each) for key, each in config.items() if not _RUNS_CODE.fullmatch(key)
    }


def _quantization(source: str, config: Settings) -> Settings | None:
    """Take the settings out of the configuration. Older uploads have them in files of their own."""
    own: Settings = {}
    for owner in config, table(config, "text_config"):
        for key in "quantization_config", "compression_config":
            own = own or table(owner, key)
            owner.pop(key, None)
    if "quant_method" in own:
        return own
    if settings := read_json(source, "quantize_config.json"):
        return {"quant_method": "gptq"} | settings
    if settings := read_json(source, "hf_quant_config.json"):
        return {"quant_method": "modelopt", **table(settings, "quantization")}
    return own or None


def _as_auto_config_reads(settings: Settings) -> Settings:
    """Ministral's files name Mistral, whose classes would give every layer the sliding window."""
    if settings.get("model_type") != "mistral" or "layer_types" not in settings:
        return settings
    classes = [name.replace("Mistral", "Ministral") for name in names(settings, "architectures")]
    return settings | {"model_type": "ministral", "architectures": classes}


@contextlib.contextmanager
def _given_to_transformers(what: str) -> Iterator[None]:
    """It checks few values, and raises whatever a wrong one leads to."""
    try:
        yield
    except ImportError:
        raise
    except Exception as error:
        problem = f"{type(error).__name__}: {error}"
        raise ValueError(f"from_pretrained: Transformers cannot use {what}: {problem}") from error


def _empty_model(settings: Settings, dtype: torch.dtype) -> Any:
    """The model, with its weights on the meta device and its computed buffers on the CPU."""
    kind = settings.get("model_type")
    if not isinstance(kind, str) or kind not in transformers.CONFIG_MAPPING:
        refuse(
            f"model_type is {kind!r}, which Transformers {transformers.__version__} does not "
            "have; a checkpoint's own code is never run"
        )
    for each in settings, table(settings, "text_config"):
        if isinstance(count := each.get("num_hidden_layers"), int) and count > _MOST_LAYERS:
            refuse(f"the configuration has {count} layers; tilemul reads up to {_MOST_LAYERS}")
    build = transformers.AutoModelForCausalLM.from_config
    for name in names(settings, "architectures")[:1]:
        architecture: Any = getattr(transformers, name, None)
        if transformers.PreTrainedModel not in getattr(architecture, "__mro__", ()):
            refuse(f"the architecture {name} is not one of Transformers'")
        build = architecture._from_config
    with _given_to_transformers("the configuration"):
        config = transformers.CONFIG_MAPPING[kind].from_dict(_without_code(settings))
        with torch.device("meta"):
            model = build(config, dtype=dtype)
        _compute_buffers(model, settings.get(ROPE_DIVISORS))
    return model


def _compute_buffers(model: Any, rope_divisors: list[float] | None) -> None:
    stored = model.state_dict().keys()
    for name, buffer in model.named_buffers():
        if name not in stored:
            _assign(model, name, torch.empty_like(buffer, device="cpu"))
    model.initialize_weights()
    if rope_divisors:
        for name, buffer in model.named_buffers():
            if name.endswith("inv_freq"):
                buffer /= torch.tensor(rope_divisors)


def _assign(model: nn.Module, name: str, value: Tensor) -> None:
    owner, _, leaf = name.rpartition(".")
    module = model.get_submodule(owner)
    if leaf in module._parameters and not isinstance(value, nn.Parameter):
        value = nn.Parameter(value, requires_grad=value.is_floating_point())
    setattr(module, leaf, value)


def _rename(tensors: Tensors, model: Any) -> None:
    """Give the tensors the names that today's Transformers has for their modules."""
    rules = [
        each for each in get_model_conversion_mapping(model) if isinstance(each, WeightRenaming)
    ]
    state = model.state_dict()
    tensors.rename(
        lambda name: (
            name
            if name in state
            else rename_source_key(name, rules, [], model.base_model_prefix, state)[0]
        )
    )


def _release_free_memory() -> None:
    """glibc keeps the holes that temporary tensors leave between weights: up to a third more."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


class _Loader:
    """Reads one module at a time, and moves it to the device before it reads the next."""

    def __init__(
        self, model: Any, tensors: Tensors, reader: Reader, dtype: torch.dtype, device: torch.device
    ) -> None:
        self.model, self.tensors, self.reader = model, tensors, reader
        self.dtype, self.device = dtype, device
        self.ties: dict[str, str] = dict(model.all_tied_weights_keys)
        weights = dict(model.named_parameters(remove_duplicate=False))
        for pair in reader.tied.items():
            name, source = (f"{each}.weight" for each in pair)
            if name not in weights or source not in weights:
                refuse(f"{name} is tied to {source}, but {type(model).__name__} lacks one of them")
            self.ties[name] = source

    def load(self) -> None:
        """The largest modules come first, while there is room for their temporary copies."""
        for name, weight in self.model.named_parameters():
            if weight.numel() > 2 * self.tensors.total_bytes:  # No format has fewer than 4 bits.
                refuse(
                    f"the configuration gives {name} the shape {tuple(weight.shape)}, which is "
                    "more than the whole checkpoint holds"
                )
        modules = list(self.model.named_modules())
        modules.sort(key=lambda item: -sum(each.numel() for each in item[1].parameters(False)))
        for name, module in modules:
            if is_experts(module):
                self._load_experts(name, module)
            elif self.reader.holds(self.tensors, name) and "weight" in module._parameters:
                self._load_quantized(name, module)
            self._load_floats(name, module)
            if isinstance(module, (Quantized, QuantizedExperts)):
                _release_free_memory()
        for name, source in self.ties.items():
            self._tie(name, source)
        for name, tensor in self.model.state_dict().items():
            if tensor.is_meta:
                refuse(f"the checkpoint has no tensor {name}")
        ignored = [*_UNUSED, *(self.model._keys_to_ignore_on_load_unexpected or ())]
        for name in sorted(self.tensors.unread):
            if not any(re.search(pattern, name) for pattern in ignored):
                refuse(f"{self.tensors.label(name)} has no place in {type(self.model).__name__}")

    def _placed(self, matrix: Matrix) -> Matrix:
        order = None if matrix.order is None else matrix.order.to(self.device)
        return Matrix(matrix.data.to(self.device), matrix.layout, order)

    def _quantize(self, module: nn.Module, matrix: Matrix) -> None:
        quantize(module, *matrix)
        if isinstance(module, QuantizedEmbedding):
            module.result_type = self.dtype

    def _load_quantized(self, name: str, module: nn.Module) -> None:
        if module.weight.ndim != 2:
            return
        is_in_by_out = is_linear(module) and not isinstance(module, nn.Linear)
        n, k = module.weight.shape[::-1] if is_in_by_out else module.weight.shape
        matrix = self._placed(self.reader.matrix(self.tensors, name, (n, k), self.dtype))
        if is_table(module) or (is_linear(module) and not why_untouched(module)):
            self._quantize(module, matrix)
        else:  # Its own code multiplies by the weight, as a router's does.
            holder = QuantizedPart()
            holder.hold(*matrix)
            module.weight = nn.Parameter(holder.unpack().T.contiguous().to(self.dtype))

    def _load_experts(self, name: str, module: nn.Module) -> None:
        """If the file keeps one part as floats, the others become floats with their values."""
        parts, holders = float_parts(module), {}
        for part, stack in parts.items():
            if self.reader.holds_experts(self.tensors, name, part):
                count, k, n = stack.shape
                matrix = self.reader.experts(self.tensors, name, part, count, (n, k), self.dtype)
                holders[part] = QuantizedPart()
                holders[part].hold(*self._placed(matrix))
        if holders.keys() == parts.keys():
            quantize_experts(module, holders)
        elif f"{name}.down_proj" not in self.tensors:  # Floats, with tensors for each expert.
            for leaf in parts_by_tensor(module):
                _assign(module, leaf, torch.empty_like(getattr(module, leaf), device=self.device))
            for part, stack in float_parts(module).items():
                if part in holders:
                    stack.detach().copy_(holders[part].unpack())
                    continue
                layers = expert_layers(self.tensors, name, part, len(stack))
                for layer, weight in zip(layers, stack.detach().mT, strict=True):
                    weight.copy_(self.tensors.read(f"{layer}.weight", weight.shape, FLOATS))

    def _load_floats(self, prefix: str, module: nn.Module) -> None:
        in_f32 = self.model._get_dtype_plan(self.dtype)
        own = [*module.named_parameters(prefix, False), *module.named_buffers(prefix, False)]
        for name, empty in own:
            if empty.is_meta and name in self.tensors:
                kinds = FLOATS if empty.is_floating_point() else [empty.dtype]
                dtype = (
                    torch.float32 if any(re.search(each, name) for each in in_f32) else empty.dtype
                )
                values = self.tensors.read(name, empty.shape, kinds)
                _assign(self.model, name, values.to(self.device, dtype, copy=True))
        if is_linear(module) and module.bias is None and (name := f"{prefix}.bias") in self.tensors:
            bias = self.tensors.read(name, (module.out_features,), FLOATS)
            if bias.any():  # AutoGPTQ stores zeros for a layer that has none.
                module.bias = nn.Parameter(bias.to(self.device, self.dtype, copy=True))

    def _tie(self, *pair: str) -> None:
        """A file may hold either of two tied tensors. If it holds both, they may differ."""
        places = [name.rpartition(".") for name in pair]
        modules = [self.model.get_submodule(owner) for owner, _, _ in places]
        values = [
            getattr(module, leaf) for module, (_, _, leaf) in zip(modules, places, strict=True)
        ]
        missing, present = (1, 0) if values[1].is_meta else (0, 1)
        source = modules[present]
        if any(isinstance(module, Quantized) for module in modules) and places[0][2] == "weight":
            if values[missing].is_meta and isinstance(source, Quantized):
                self.tensors.check_shape(
                    pair[present], values[present].shape, values[missing].shape
                )
                order = source._buffers.get("input_order")
                self._quantize(modules[missing], Matrix(source.packed_weight, source.layout, order))
            untie(self.model)
        elif values[missing].is_meta or torch.equal(*values):
            _assign(self.model, pair[missing], values[present])
        else:
            untie(self.model)


def load(
    source: str, dtype: torch.dtype | None, device: torch.device, activations: str | None
) -> Any:
    tensors: Tensors | None = None
    if gguf_file := _gguf_file(source):
        from tilemul.torch._gguf import Gguf, GgufTensors  # Only these files need `gguf`.

        tensors = GgufTensors(*gguf_file)
        reader: Reader = Gguf({})
        config = tensors.configuration()
        config["dtype"] = "float32" if device.type == "cpu" else "bfloat16"
    else:
        config = read_json(source, "config.json") or refuse(f"{source} has no config.json")
        settings = _quantization(source, config)
        reader = reader_for(settings)
    stored = config.pop("dtype", None) or config.pop("torch_dtype", None) or "float32"
    dtype = dtype or getattr(torch, str(stored), None)
    if dtype not in FLOATS:
        refuse(f"the configuration's dtype is {stored!r}; pass a dtype of 16 bits or more")
    model = _empty_model(_as_auto_config_reads(config), dtype)
    if tensors is None:
        stem = str((settings or {}).get("model_file_base_name") or "model")  # AutoGPTQ's.
        if stem != "model" and not find(source, f"{Path(stem).name}.safetensors"):
            stem = "model"
        tensors = Safetensors(source, METHOD if isinstance(reader, Saved) else None, stem)
        _rename(tensors, model)
        if model.can_generate() and (generation := read_json(source, "generation_config.json")):
            with _given_to_transformers("generation_config.json"):
                model.generation_config = transformers.GenerationConfig.from_dict(generation)
    _Loader(model, tensors, reader, dtype, device).load()
    model.name_or_path = model.config.name_or_path = source
    if activations and not any(isinstance(each, Quantized) for each in model.modules()):
        refuse(
            f"activations is {activations!r}, but {source} holds no quantised weights; leave it "
            "out, and call accelerate with bits and activations"
        )
    accelerate(model.to(device).eval(), activations=activations)
    _release_free_memory()
    return model
