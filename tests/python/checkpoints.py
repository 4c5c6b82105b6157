"""Small models and their checkpoints. Without Transformers, importing this skips the tests."""

import json
import re

import numpy as np
import pytest
from checkpoint_writers import WRITERS, mxfp4
from torch_networks import torch

transformers = pytest.importorskip("transformers", minversion="5")
safetensors = pytest.importorskip("safetensors.torch")

EXPERTS = {"num_experts_per_tok": 2}
FAMILIES = {
    "mixtral": EXPERTS | {"num_local_experts": 3},
    "gpt_oss": EXPERTS | {"num_local_experts": 3},
    "qwen3_moe": EXPERTS | {"num_experts": 3, "moe_intermediate_size": 96, "norm_topk_prob": True},
    "qwen2_moe": EXPERTS
    | {"num_experts": 3, "moe_intermediate_size": 96, "shared_expert_intermediate_size": 32},
}


def gptq(bits=4, group=128, **others):
    return {"quant_method": "gptq", "bits": bits, "group_size": group, **others}


def compressed(kind, bits, strategy, **others):
    scheme = {"type": "int" if kind in ("pack", "int") else "float", "num_bits": bits}
    group = {"targets": ["Linear"], "weights": scheme | {"strategy": strategy, **others}}
    return {
        "quant_method": "compressed-tensors",
        "format": f"{kind}-quantized",
        "config_groups": {"group_0": group},
    }


AWQ = {"quant_method": "awq", "bits": 4, "group_size": 64, "version": "GEMM"}
FP8 = {"quant_method": "fp8", "weight_block_size": [128, 128]}
NF4 = {"quant_method": "bitsandbytes", "bnb_4bit_quant_type": "nf4"}
SETTINGS = {
    "gptq": gptq(),
    "gptq-column": gptq(8, -1),
    "gptq-16": gptq(4, 16, checkpoint_format="gptq_v2"),
    "gptq-40": gptq(4, 40),
    "gptq-96": gptq(8, 96),
    "gptq-act-order": gptq(4, 64, desc_act=True),
    "awq": AWQ,
    "int4": compressed("pack", 4, "group", group_size=32, symmetric=False),
    "int8-act-order": compressed("pack", 8, "group", group_size=32, actorder="group"),
    "w8a8": compressed("int", 8, "channel", symmetric=False),
    "fp8-channel": compressed("float", 8, "channel"),
    "fp8-tensor": compressed("float", 8, "tensor"),
    "compressed-nvfp4": compressed("nvfp4-pack", 4, "tensor_group", group_size=16),
    "fp8-block": FP8,
    "fp8-small-block": FP8 | {"weight_block_size": [32, 64]},
    "nvfp4": {"quant_method": "modelopt", "quant_algo": "NVFP4"},
    "nf4": NF4,
    "nf4-double": NF4 | {"bnb_4bit_use_double_quant": True},
}


def build(family="llama", **options):
    """The sizes leave partial groups and blocks, and the vocabulary a partial block of columns."""
    torch.manual_seed(0)
    sizes = {"vocab_size": 45, "hidden_size": 160, "intermediate_size": 224, "num_hidden_layers": 1}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16}
    config = transformers.AutoConfig.for_model(family, **sizes | FAMILIES.get(family, {}) | options)
    model = transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    for parameter in model.parameters():
        if parameter.ndim == 1:
            parameter.add_(torch.randn_like(parameter) / 8)
    return model


def write(folder, stock, settings, layers=r"(_proj|\.w\d)$"):
    """Write a quantised checkpoint, and return the stock model with its values."""
    stock.save_pretrained(folder)
    file = folder / "model.safetensors"
    floats, tensors = {name: each.clone() for name, each in safetensors.load_file(file).items()}, {}
    for name, tensor in floats.items():
        if settings["quant_method"] == "mxfp4" and tensor.ndim == 3:
            parts, floats[name] = mxfp4(*tensor.mT.shape)
            tensors |= {name + suffix: each for suffix, each in parts.items()}
        elif name.endswith(".weight") and re.search(layers, layer := name.removesuffix(".weight")):
            parts, floats[name] = WRITERS[settings["quant_method"]](settings, *tensor.shape)
            tensors |= {f"{layer}.{part}": each for part, each in parts.items()}
        else:
            tensors[name] = tensor
    save(floats, folder / "floats/model.safetensors")
    stock.config.save_pretrained(folder / "floats")
    save(tensors, file)
    configure(folder, quantization_config=settings)
    return type(stock).from_pretrained(folder / "floats")


def save(tensors, file):
    file.parent.mkdir(exist_ok=True)
    safetensors.save_file({name: each.contiguous().clone() for name, each in tensors.items()}, file)


def configure(folder, **changes):
    file = folder / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def write_gguf(path, stock, architecture, kinds, divisors=None, **options):
    """Write random blocks of each kind in turn, and give `stock` the values that `gguf` decodes."""
    gguf = pytest.importorskip("gguf")
    config, random = stock.config, np.random.default_rng(0)
    writer = gguf.GGUFWriter(path, architecture, **options)
    writer.add_token_list([str(token) for token in range(config.vocab_size)])
    writer.add_block_count(1)
    writer.add_context_length(64)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(4)
    writer.add_head_count_kv(2)
    writer.add_key_length(16)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    tensors = dict(stock.named_parameters())
    if (stack := tensors.pop("model.layers.0.mlp.experts.gate_up_proj", None)) is not None:
        writer.add_expert_count(3)
        writer.add_expert_used_count(2)
        writer.add_expert_feed_forward_length(96)
        writer.add_expert_shared_feed_forward_length(32)
        tensors["blk.0.ffn_gate_exps.weight"], tensors["blk.0.ffn_up_exps.weight"] = stack.chunk(
            2, 1
        )
        tensors["blk.0.ffn_down_exps.weight"] = tensors.pop("model.layers.0.mlp.experts.down_proj")
    if divisors is not None:
        tensors["rope_freqs.weight"] = divisors
    [number] = [key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture]
    names = gguf.get_tensor_name_map(number, 1)
    for index, (name, tensor) in enumerate(tensors.items()):
        kind, data = None, tensor.numpy()
        if tensor.ndim > 1:
            kind = gguf.GGMLQuantizationType[kinds[index % len(kinds)]]
            if tensor.shape[-1] % gguf.GGML_QUANT_SIZES[kind][0]:
                kind = gguf.GGMLQuantizationType.Q5_0
            weights, size = gguf.GGML_QUANT_SIZES[kind]
            data = random.integers(256, size=(tensor.numel() // weights, size), dtype=np.uint8)
            halves = data.view(np.float16)
            scales = (
                slice(-1, None) if kind.name == "Q6_K" else slice(1 if "_0" in kind.name else 2)
            )
            halves[:, scales] = random.normal(
                0, 5e-5 if weights == 256 else 2e-3, halves[:, scales].shape
            )
            data = data.reshape(*tensor.shape[:-1], -1)
            tensor.copy_(torch.from_numpy(gguf.dequantize(data, kind)))
        if architecture == "llama" and re.search("[qk]_proj", name):
            data = data.reshape(-1, 2, 8, data.shape[1]).swapaxes(1, 2).reshape(data.shape)
        writer.add_tensor(names.get_name(name, [".weight", ".bias"]) or name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
