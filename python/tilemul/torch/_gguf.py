"""llama.cpp's GGUF files: their configuration, their tensors' names, and their block formats."""

import re
import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import numpy as np
import torch
from torch import Tensor

from tilemul.torch._codes import Codes
from tilemul.torch._files import Tensors, find, refuse
from tilemul.torch._layout import COLUMN_STEP
from tilemul.torch._operators import FLOATS
from tilemul.torch._reader import ROPE_DIVISORS, Reader, Settings, Shape, option

_PIECE_WEIGHTS = 1 << 22
"""How many weights are decoded at a time. It bounds the memory of temporary tensors."""
_MODEL_TYPES = {
    "llama": "llama",
    "qwen2": "qwen2",
    "qwen3": "qwen3",
    "qwen2moe": "qwen2_moe",
    "qwen3moe": "qwen3_moe",
}
_NAMES = {"token_embd": "model.embed_tokens", "output_norm": "model.norm", "output": "lm_head"}
_BLOCK_NAMES = {
    "attn_norm": "input_layernorm",
    "attn_output": "self_attn.o_proj",
    "ffn_norm": "post_attention_layernorm",
    "ffn_gate_inp": "mlp.gate",
    "ffn_gate_inp_shexp": "mlp.shared_expert_gate",
    **{f"attn_{each}": f"self_attn.{each}_proj" for each in "qkv"},
    **{f"attn_{each}_norm": f"self_attn.{each}_norm" for each in "qk"},
    **{
        f"ffn_{each}{suffix}": f"mlp.{owner}{each}_proj"
        for each in ("gate", "up", "down")
        for suffix, owner in (("", ""), ("_shexp", "shared_expert."), ("_exps", "experts.{}."))
    },
}


# A decoder takes bytes of shape (outputs, blocks, bytes of a block).


def _half(blocks: Tensor, start: int) -> Tensor:
    return blocks[..., start : start + 2].contiguous().view(torch.float16).flatten(1)


def _planes(octets: Tensor, run: int, bits: int) -> Tensor:
    """Of each run of bytes: the lowest field of every byte, then the next field, and so on."""
    shifts = torch.arange(0, 8, bits, dtype=torch.uint8)[:, None]
    return (octets.unflatten(-1, (-1, 1, run)) >> shifts & 2**bits - 1).flatten(1)


def _signed(codes: Tensor, middle: int) -> Tensor:
    return codes.view(torch.int8) - middle


def _five_bits(blocks: Tensor) -> Tensor:
    return _planes(blocks[..., 4:], 16, 4) | _planes(blocks[..., :4], 1, 1) << 4


def _with_minimum(blocks: Tensor, codes: Tensor) -> Codes:
    return Codes(codes, 32, _half(blocks, 0), "q5_1", others={"offsets": _half(blocks, 2)})


def _super_scales(blocks: Tensor, start: int) -> Tensor:
    """The file has one for 256 inputs, and the library for 128."""
    return _half(blocks, start).repeat_interleave(2, 1)


def _k_type(blocks: Tensor, codes: Tensor, name: str) -> Codes:
    """Twelve bytes hold eight scales and eight minima of 6 bits."""
    scales, minima, rest = blocks[..., 4:16].split(4, -1)
    scales = torch.cat([scales & 63, rest & 15 | scales >> 6 << 4], -1).flatten(1)
    minima = torch.cat([minima & 63, rest >> 4 | minima >> 6 << 4], -1).flatten(1)
    others = {
        "offsets": minima.float(),
        "super_scales": _super_scales(blocks, 0),
        "super_offsets": -_super_scales(blocks, 2),
    }
    return Codes(codes, 32, scales.float(), name, others=others)


def _q5_k(blocks: Tensor) -> Codes:
    codes = _planes(blocks[..., 48:], 32, 4) | _planes(blocks[..., 16:48], 32, 1) << 4
    return _k_type(blocks, codes, "q5_k")


def _q6_k(blocks: Tensor) -> Codes:
    codes = _planes(blocks[..., :128], 64, 4) | _planes(blocks[..., 128:192], 32, 2) << 4
    scales = blocks[..., 192:208].view(torch.int8).flatten(1).float()
    others = {"super_scales": _super_scales(blocks, 208)}
    return Codes(_signed(codes, 32), 16, scales, "q6_k", others=others)


_DECODERS: dict[str, Callable[[Tensor], Codes]] = {
    "Q4_0": lambda b: Codes(_signed(_planes(b[..., 2:], 16, 4), 8), 32, _half(b, 0), "q4_0"),
    "Q4_1": lambda b: _with_minimum(b, _planes(b[..., 4:], 16, 4)),
    "Q5_0": lambda b: Codes(_signed(_five_bits(b[..., 2:]), 16), 32, _half(b, 0), "q5_0"),
    "Q5_1": lambda b: _with_minimum(b, _five_bits(b[..., 4:])),
    "Q8_0": lambda b: Codes(b[..., 2:].flatten(1).view(torch.int8), 32, _half(b, 0), "q8_0"),
    "Q4_K": lambda b: _k_type(b, _planes(b[..., 16:], 32, 4), "q4_k"),
    "Q5_K": _q5_k,
    "Q6_K": _q6_k,
}
_FLOATS = {"F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16}


class _Header(gguf.GGUFReader):
    """The library's reader, which here names a damaged tensor and does not load the vocabulary."""

    tensors: list[Any]

    def _get_field_parts(self, orig_offs: int, raw_type: int) -> Any:
        """An array of strings becomes its length. As arrays, 150,000 tokens take 300 MB."""
        kinds, start = gguf.GGUFValueType, orig_offs + 12
        if raw_type != kinds.ARRAY or self.byte_order != "I":
            return super()._get_field_parts(orig_offs, raw_type)
        item, count = struct.unpack_from("<IQ", self.data, orig_offs)
        if item == kinds.STRING:
            for _ in range(count):
                start += 8 + struct.unpack_from("<Q", self.data, start)[0]
        elif item in self.gguf_scalar_to_np:
            start += count * np.dtype(self.gguf_scalar_to_np[item]).itemsize
        else:
            return super()._get_field_parts(orig_offs, raw_type)
        return start - orig_offs, [np.array([count], np.uint64)], [0], [kinds.UINT64]

    def _build_tensors(self, start_offs: int, fields: list[Any]) -> None:
        """As in llama.cpp, each must follow the last. A damaged offset gives wrong weights."""
        tensors, end = [], int(start_offs)
        for field in fields:
            try:
                super()._build_tensors(start_offs, [field])
            except (IndexError, KeyError, ValueError) as error:
                raise ValueError(f"{field.name} is cut short or damaged ({error})") from None
            [tensor] = self.tensors
            if tensor.data_offset != end or not (tensor.shape.size and tensor.n_elements):
                raise ValueError(f"{field.name} is empty, or does not follow the tensor before it")
            end += tensor.n_bytes + -tensor.n_bytes % int(self.alignment)
            tensors.append(tensor)
        self.tensors = tensors


class _Entry(NamedTuple):
    path: Path
    offset: int
    kind: str
    shape: tuple[int, ...]
    size: int
    """In bytes."""


def _shards(source: str, name: str) -> list[Path]:
    names = [name]
    if match := re.fullmatch(r"(.*)-\d{5}-of-(\d{5})\.gguf", name):
        names = [f"{match[1]}-{i + 1:05}-of-{match[2]}.gguf" for i in range(int(match[2]))]
    return [find(source, each) or refuse(f"{source} has no file {each}") for each in names]


class GgufTensors(Tensors):
    """A file, or all shards of which it is one. Stacked experts appear as a tensor each."""

    def __init__(self, source: str, name: str) -> None:
        self.metadata: Settings = {}
        stored: dict[str, _Entry] = {}
        for path in (shards := _shards(source, name)):
            try:
                header = _Header(path)
                self.metadata |= {key: each.contents() for key, each in header.fields.items()}
            except (IndexError, KeyError, OverflowError, ValueError, struct.error) as error:
                refuse(f"{path} is not a whole GGUF file: {error}")
            if header.byte_order != "I":
                refuse(f"{path} is big-endian, which is not supported")
            for each in header.tensors:
                if each.name in stored:
                    refuse(f"{path} has a second {each.name}")
                shape = tuple(each.shape.tolist()[::-1])
                kind, size = each.tensor_type.name, int(each.n_bytes)
                stored[each.name] = _Entry(path, each.data_offset, kind, shape, size)
        self.architecture = option(self.metadata, "general.architecture", tuple(_MODEL_TYPES))
        self.entries: dict[str, _Entry] = {}
        stored_names: dict[str, str] = {}
        for stored_name, entry in stored.items():
            if entry.kind not in _DECODERS | _FLOATS:
                known = ", ".join(_DECODERS | _FLOATS)
                refuse(
                    f"{stored_name} is {entry.kind}, which is not supported; tilemul reads {known}"
                )
            entries = self._named(stored_name, entry)
            self.entries |= entries
            stored_names |= dict.fromkeys(entries, stored_name)
        super().__init__(stored_names, shards)

    @staticmethod
    def _named(stored_name: str, entry: _Entry) -> dict[str, _Entry]:
        match stored_name.split("."):
            case ["rope_freqs", "weight"]:
                return {ROPE_DIVISORS: entry}
            case [module, leaf] if module in _NAMES:
                return {f"{_NAMES[module]}.{leaf}": entry}
            case ["blk", index, module, leaf] if module in _BLOCK_NAMES:
                name = f"model.layers.{index}.{_BLOCK_NAMES[module]}.{leaf}"
            case _:
                refuse(f"{stored_name} is a tensor that tilemul does not know")
        if module == "ffn_gate_inp_shexp":  # It may be stored as a vector.
            return {name: entry._replace(shape=(1, entry.shape[-1]))}
        if not module.endswith("_exps"):
            return {name: entry}
        count, *shape = entry.shape
        size = entry.size // count
        first = entry._replace(shape=tuple(shape), size=size)
        return {
            name.format(i): first._replace(offset=entry.offset + i * size) for i in range(count)
        }

    def _setting(self, key: str, default: Any = None) -> Any:
        value = self.metadata.get(f"{self.architecture}.{key}", default)
        if not isinstance(value, int | float):
            refuse(f"the file has no number for the key {self.architecture}.{key}")
        return value

    def _size(self, key: str, default: int | None = None) -> int:
        if type(value := self._setting(key, default)) is not int or value <= 0:
            refuse(f"{self.architecture}.{key} is {value}; it must be a positive integer")
        return value

    def _head_size(self) -> int:
        usual = self._size("embedding_length") // self._size("attention.head_count")
        return self._size("attention.key_length", usual)

    def _rope(self) -> Settings:
        rope = {"rope_type": "default", "rope_theta": self._setting("rope.freq_base", 10000.0)}
        size, prefix = self._head_size(), f"{self.architecture}.rope"
        option(self.metadata, f"{prefix}.dimension_count", (size,), size)
        option(self.metadata, f"{prefix}.scaling.attn_factor", (1,), 1)
        kind = option(self.metadata, f"{prefix}.scaling.type", ("none", "linear", "yarn"), "linear")
        factor = self._setting("rope.scaling.factor", self._setting("rope.scale_linear", 1.0))
        if kind != "none" and factor not in (0, 1):
            rope |= {"rope_type": kind, "factor": factor}
        if rope["rope_type"] == "yarn":
            length = self._size("rope.scaling.original_context_length")
            rope["original_max_position_embeddings"] = length
        return rope

    def configuration(self) -> Settings:
        """What `config.json` would hold."""
        if (table := self.entries.get("model.embed_tokens.weight")) is None:
            refuse("the checkpoint has no tensor token_embd.weight")
        heads = self._size("attention.head_count")
        config = {
            "model_type": _MODEL_TYPES[self.architecture],
            "vocab_size": table.shape[0],
            "hidden_size": self._size("embedding_length"),
            "intermediate_size": self._size("feed_forward_length"),
            "num_hidden_layers": self._size("block_count"),
            "num_attention_heads": heads,
            "num_key_value_heads": self._size("attention.head_count_kv", heads),
            "head_dim": self._head_size(),
            "max_position_embeddings": self._size("context_length"),
            "rms_norm_eps": self._setting("attention.layer_norm_rms_epsilon"),
            "rope_parameters": self._rope(),
            "tie_word_embeddings": "lm_head.weight" not in self,
        }
        for ours, theirs in ("bos", "bos"), ("eos", "eos"), ("pad", "padding"):
            config[f"{ours}_token_id"] = self.metadata.get(f"tokenizer.ggml.{theirs}_token_id")
        if experts := self._setting("expert_count", 0):
            config["num_experts_per_tok"] = used = self._size("expert_used_count")
            if used > experts:
                refuse(f"{self.architecture}.expert_used_count is {used}, of {experts} experts")
            if self.architecture == "llama":
                config |= {"model_type": "mixtral", "num_local_experts": experts}
            else:
                width = self._size("expert_feed_forward_length")
                config |= {"num_experts": experts, "moe_intermediate_size": width}
                config["norm_topk_prob"] = self.architecture == "qwen3moe"
            if self.architecture == "qwen2moe":
                width = self._size("expert_shared_feed_forward_length")
                config["shared_expert_intermediate_size"] = width
        if ROPE_DIVISORS in self:
            divisors = self.read(ROPE_DIVISORS, (self._head_size() // 2,), FLOATS)
            config[ROPE_DIVISORS] = divisors.tolist()
        return config

    def rows(self, name: str) -> Tensor:
        """A tensor's bytes, with a row for each output, in Transformers' order."""
        entry = self.entries[name]
        self.unread.discard(name)
        data = np.fromfile(entry.path, np.uint8, entry.size, offset=entry.offset)
        rows = torch.from_numpy(data).view(entry.shape[0], -1)
        if self.architecture == "llama" and re.search(r"\.[qk]_proj\.", name):
            if len(rows) % self._head_size():
                refuse(f"{self.label(name)} has {len(rows)} rows, which are not whole heads")
            # llama.cpp rotates neighbours, and Transformers the two halves of a head.
            rows = rows.unflatten(0, (-1, self._head_size() // 2, 2)).transpose(1, 2).flatten(0, 2)
        return rows

    def _load(self, name: str) -> Tensor:
        entry = self.entries[name]
        return (
            self.rows(name).view(_FLOATS.get(entry.kind, torch.uint8)).view(*entry.shape[:-1], -1)
        )


class Gguf(Reader):
    markers = ("weight",)

    def holds(self, tensors: Any, layer: str) -> bool:
        return (
            super().holds(tensors, layer) and tensors.entries[f"{layer}.weight"].kind in _DECODERS
        )

    def codes(self, tensors: Any, layer: str, shape: Shape) -> Iterator[Codes]:
        name = f"{layer}.weight"
        if name not in tensors:
            refuse(f"the checkpoint has no tensor for {name}")
        entry = tensors.entries[name]
        tensors.check_shape(name, entry.shape, shape)
        _, block_bytes = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[entry.kind]]
        step = max(_PIECE_WEIGHTS // shape[1] // COLUMN_STEP, 1) * COLUMN_STEP
        for piece in tensors.rows(name).split(step):
            yield _DECODERS[entry.kind](piece.unflatten(1, (-1, block_bytes)))
