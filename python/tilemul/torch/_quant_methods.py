"""The readers of safetensors checkpoints: one for each `quant_method` of a configuration."""

import functools
import json
import math
import re
from collections.abc import Iterator
from typing import Any, ClassVar

import torch
from torch import Tensor

from tilemul._packed import FORMAT, pack
from tilemul.torch._codes import Codes, Matrix, fields, packed, stacked
from tilemul.torch._files import Tensors, refuse
from tilemul.torch._layout import layout_of, packed_array
from tilemul.torch._libraries import METHOD
from tilemul.torch._operators import FLOATS
from tilemul.torch._reader import Reader, Settings, Shape, names, option, table

_BYTES, _WORDS, _E4M3 = [torch.uint8], [torch.int32], [torch.float8_e4m3fn]
_INDICES = torch.int32, torch.int64


def _ceil(length: int, step: int) -> int:
    return -(-length // step)


def _is_size(value: Any) -> bool:
    return type(value) is int and 0 < value < 2**31


def _group(settings: Settings) -> int:
    """Return `group_size`, where -1 stands for all inputs."""
    size: Any = settings.get("group_size")
    if not _is_size(size) and size != -1:
        refuse(f"group_size is {size!r}; it must be a number of inputs, or -1")
    return int(size)


def _block(settings: Settings, key: str) -> Shape:
    match settings.get(key):
        case [n, k] if _is_size(n) and _is_size(k):
            return n, k
    refuse(f"{key} is {settings.get(key)!r}; tilemul reads two positive sizes")


def _pattern(key: str, text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        refuse(f"{text!r} in {key} is no regular expression: {error}")


def _scales(tensors: Tensors, name: str, shape: tuple[int, ...], dtypes: Any) -> Tensor:
    scales = tensors.read(name, shape, dtypes)
    if not scales.float().isfinite().all():
        refuse(f"{tensors.label(name)} holds an infinity or a NaN")
    return scales


def _group_of_input(
    tensors: Tensors, name: str, k: int, groups: int, has_act_order: bool
) -> Tensor | None:
    if name not in tensors and not (has_act_order and groups > 1):
        return None
    indices = tensors.read(name, (k,), _INDICES)
    if indices.min() < 0 or indices.max() >= groups:
        refuse(f"{tensors.label(name)} names a group outside 0 to {groups - 1}")
    if groups > 1 and not indices.any():
        refuse(f"{tensors.label(name)} is all zeros, but the layer has {groups} groups")
    return indices


def _by_output(blocks: Tensor, block_n: int, n: int) -> Tensor:
    """Give each output the scales of its block."""
    return blocks[torch.arange(n) // block_n]


def _powers_of_two(exponents: Tensor) -> Tensor:
    return torch.exp2(exponents.view(torch.uint8).double() - 127).float()


def _nvfp4(tensors: Tensors, layer: str, weight: str, shape: Shape, factor: Tensor) -> Codes:
    n, k = shape
    codes = fields(tensors.read(f"{layer}.{weight}", (n, _ceil(k, 2)), _BYTES), 4, k)
    scales = _scales(tensors, f"{layer}.weight_scale", (n, _ceil(k, 16)), _E4M3).float()
    factors = {"super_scales": factor.expand(n, _ceil(k, 128))}
    return Codes(codes, 16, scales, "nvfp4", others=factors)


class Gptq(Reader):
    markers = "qweight", "qzeros"

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        key = "checkpoint_format" if settings.get("checkpoint_format") else "format"
        self.is_v1 = option(settings, key, ("gptq", "gptq_v2"), "gptq") == "gptq"
        option(settings, "pack_dtype", ("int32",), "int32")
        option(settings, "is_marlin_format", (False,), False)
        for unknown in "rotation", "adapter":
            option(settings, unknown, (None,))
        # Rules that begin with "-:" exclude layers, which then have no `qweight`.
        dynamic = table(settings, "dynamic")
        rules = [(each, table(dynamic, each)) for each in dynamic if not each.startswith("-:")]
        self.rules = [
            (
                _pattern("dynamic", pattern.removeprefix("+:")),
                option(merged, "bits", (4, 8)),
                _group(merged),
                bool(merged.get("desc_act")),
            )
            for pattern, overrides in [*rules, ("", {})]
            for merged in [settings | overrides]
        ]

    def codes(self, tensors: Tensors, layer: str, shape: Shape) -> Iterator[Codes]:
        (n, k), stored = shape, tensors.label(f"{layer}.qweight").removesuffix(".qweight")
        _, bits, group, act_order = next(rule for rule in self.rules if rule[0].match(stored))
        group, per_word = k if group == -1 else group, 32 // bits
        groups = _ceil(k, group)
        words = tensors.read(f"{layer}.qweight", (_ceil(k, per_word), n), _WORDS)
        zeros = tensors.read(f"{layer}.qzeros", (groups, _ceil(n, per_word)), _WORDS)
        if self.is_v1:  # One was taken from all fields at once, so a zero borrowed from the next.
            zeros = zeros + (0x11111111 if bits == 4 else 0x01010101)
        yield Codes(
            fields(words.T, bits, k),
            group,
            _scales(tensors, f"{layer}.scales", (groups, n), FLOATS).T,
            bits=bits,
            zeros=fields(zeros, bits, n).T,
            group_of_input=_group_of_input(tensors, f"{layer}.g_idx", k, groups, act_order),
        )


class Awq(Reader):
    markers = "qweight", "qzeros"

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        option(settings, "bits", (4,), 4)
        option(settings, "zero_point", (True,), True)
        for key in "version", "format":
            option(settings, key, ("gemm",), "gemm")
        option(settings, "backend", ("auto", "autoawq"), "auto")
        self.group = _group(settings)

    def codes(self, tensors: Tensors, layer: str, shape: Shape) -> Iterator[Codes]:
        n, k = shape
        group = k if self.group == -1 else self.group

        def by_output(name: str, rows: int) -> Tensor:
            """A word holds four even outputs, and then the odd ones between them."""
            words = tensors.read(f"{layer}.{name}", (rows, _ceil(n, 8)), _WORDS)
            nibbles = fields(words, 4, 8 * words.shape[1]).unflatten(1, (-1, 2, 4))
            return nibbles.mT.flatten(1)[:, :n].T

        scales = _scales(tensors, f"{layer}.scales", (_ceil(k, group), n), FLOATS).T
        zeros = by_output("qzeros", _ceil(k, group))
        yield Codes(by_output("qweight", k), group, scales, bits=4, zeros=zeros)


class CompressedTensors(Reader):
    markers = "weight_packed", "weight_scale"
    _KINDS: ClassVar[dict[str, tuple[str, tuple[int, ...]]]] = {
        "pack-quantized": ("int", (4, 8)),
        "int-quantized": ("int", (4, 8)),
        "float-quantized": ("float", (8,)),
        "nvfp4-pack-quantized": ("float", (4,)),
    }

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        for key in "transform_config", "sparsity_config", "moe_sparsity_config":
            if settings.get(key):
                refuse(f"{key} is not empty, and tilemul does not apply it")
        known = *self._KINDS, "naive-quantized", "mixed-precision"
        usual = option(settings, "format", known, "mixed-precision")
        groups = table(settings, "config_groups", dict).values()
        self.schemes = [self._checked(group, usual) for group in groups if group.get("weights")]

    @classmethod
    def _checked(cls, group: Settings, usual_format: str) -> Settings:
        scheme = table(group, "weights") | {"format": group.get("format") or usual_format}
        if scheme["format"] == "naive-quantized":  # A byte for each weight, of either type.
            scheme["format"] = f"{option(scheme, 'type', ('int', 'float'))}-quantized"
        scheme["format"] = option(scheme, "format", tuple(cls._KINDS))
        kind, widths = cls._KINDS[scheme["format"]]
        scheme |= {
            "type": option(scheme, "type", (kind,)),
            "num_bits": option(scheme, "num_bits", widths),
            "symmetric": option(
                scheme, "symmetric", (True, False) if kind == "int" else (True,), True
            ),
            "targets": [
                _pattern("targets", each[3:]) if each.startswith("re:") else each
                for each in names(group, "targets")
            ],
        }
        if scheme["format"] == "nvfp4-pack-quantized":
            option(scheme, "group_size", (16,))
            return scheme
        scheme["strategy"] = option(scheme, "strategy", ("tensor", "channel", "group", "block"))
        if scheme["strategy"] == "group":
            scheme["group_size"] = _group(scheme)
        elif scheme["strategy"] == "block":
            _block(scheme, "block_structure")
        return scheme

    def _scheme(self, layer: str) -> Settings:
        """A target that names the layer comes before a pattern, and that before a class."""

        def closeness(target: str | re.Pattern[str]) -> int:
            if isinstance(target, re.Pattern):
                return 2 if target.match(layer) else 0
            return 3 if target == layer else int(target[:1].isupper())

        if not self.schemes:
            refuse(f"{layer} is quantised, but none of config_groups has weights")
        return max(self.schemes, key=lambda each: max(map(closeness, each["targets"]), default=0))

    def codes(self, tensors: Tensors, layer: str, shape: Shape) -> Iterator[Codes]:
        n, k = shape
        scheme = self._scheme(tensors.label(f"{layer}.weight_scale").rpartition(".")[0])
        if (name := f"{layer}.weight_shape") in tensors:
            tensors.check_shape(name, tensors.read(name, (2,), _INDICES).tolist(), shape)
        if scheme["format"] == "nvfp4-pack-quantized":
            divisor = _scales(tensors, f"{layer}.weight_global_scale", (1,), FLOATS).float()
            yield _nvfp4(tensors, layer, "weight_packed", shape, 1 / divisor)
            return
        block_n, group = (n if scheme["strategy"] == "tensor" else 1), k
        if scheme["strategy"] == "block":
            block_n, group = scheme["block_structure"]
        elif scheme["strategy"] == "group" and scheme["group_size"] != -1:
            group = scheme["group_size"]
        blocks = _ceil(n, block_n), _ceil(k, group)
        scales = _by_output(_scales(tensors, f"{layer}.weight_scale", blocks, FLOATS), block_n, n)
        act_order = scheme.get("actorder") in (True, "group", "dynamic")
        owners = _group_of_input(tensors, f"{layer}.weight_g_idx", k, blocks[1], act_order)
        zero_point = f"{layer}.weight_zero_point"
        if is_symmetric := scheme["symmetric"]:
            tensors.unread.discard(zero_point)  # Older files store its zeros.
        if scheme["type"] == "float":
            codes = tensors.read(f"{layer}.weight", shape, _E4M3).view(torch.uint8)
            yield Codes(codes, group, scales.float(), "fp8", group_of_input=owners)
            return
        bits = scheme["num_bits"]
        per_word, middle = 32 // bits, 2 ** (bits - 1)

        def unsigned(name: str, shape: Shape) -> Tensor:
            return tensors.read(name, shape, [torch.int8]).view(torch.uint8) + middle

        if is_packed := scheme["format"] == "pack-quantized":
            words = tensors.read(f"{layer}.weight_packed", (n, _ceil(k, per_word)), _WORDS)
            codes = fields(words, bits, k)
        else:
            codes = unsigned(f"{layer}.weight", shape)
        if is_symmetric:
            zeros = torch.full(blocks, middle, dtype=torch.uint8)
        elif is_packed and block_n == 1:
            words = tensors.read(zero_point, (_ceil(n, per_word), blocks[1]), _WORDS)
            zeros = fields(words.T, bits, n).T
        else:
            zeros = unsigned(zero_point, blocks)
        zeros = _by_output(zeros, block_n, n)
        yield Codes(codes, group, scales, bits=bits, zeros=zeros, group_of_input=owners)


class BlockFp8(Reader):
    markers = ("weight_scale_inv",)

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        option(settings, "fmt", ("e4m3",), "e4m3")
        option(settings, "activation_scheme", ("dynamic", "static"), "dynamic")
        option(settings, "scale_fmt", ("float", "ue8m0"), "float")
        self.block = _block(settings, "weight_block_size")

    def codes(self, tensors: Tensors, layer: str, shape: Shape) -> Iterator[Codes]:
        (n, k), (block_n, group) = shape, self.block
        exponents = torch.uint8, getattr(torch, "float8_e8m0fnu", torch.uint8)
        blocks = _ceil(n, block_n), _ceil(k, group)
        scales = _scales(tensors, f"{layer}.weight_scale_inv", blocks, (*FLOATS, *exponents))
        scales = _powers_of_two(scales) if scales.dtype in exponents else scales.float()
        codes = tensors.read(f"{layer}.weight", shape, _E4M3).view(torch.uint8)
        yield Codes(codes, group, _by_output(scales, block_n, n), "fp8")


class Mxfp4(Reader):
    """gpt-oss's, which quantises only the experts, and stores them stacked."""

    @staticmethod
    def _name(experts: str, part: str) -> str:
        return f"{experts}.{'down_proj' if part == 'down' else 'gate_up_proj'}"

    def holds_experts(self, tensors: Tensors, experts: str, part: str) -> bool:
        return any(
            f"{self._name(experts, part)}_{each}" in tensors for each in ("blocks", "scales")
        )

    def experts(
        self, tensors: Tensors, experts: str, part: str, count: int, shape: Shape, dtype: Any
    ) -> Matrix:
        name, (n, k) = self._name(experts, part), shape
        blocks = tensors.read(f"{name}_blocks", (count, n, _ceil(k, 32), 16), _BYTES)
        exponents = tensors.read(f"{name}_scales", (count, n, _ceil(k, 32)), _BYTES)

        def expert(index: int) -> Matrix:
            codes, scales = fields(blocks[index].flatten(1), 4, k), _powers_of_two(exponents[index])
            return packed(f"{name}_scales", [Codes(codes, 32, scales, "mxfp4")], dtype)

        return stacked(name, map(expert, range(count)), count)


class ModelOpt(Reader):
    markers = "weight_scale", "weight_scale_2"

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        option(settings, "quant_algo", ("nvfp4",))
        option(settings, "group_size", (16,), 16)

    def codes(self, tensors: Tensors, layer: str, shape: Shape) -> Iterator[Codes]:
        factor = _scales(tensors, f"{layer}.weight_scale_2", (1,), FLOATS).float()
        yield _nvfp4(tensors, layer, "weight", shape, factor)


@functools.cache
def _nf4_levels() -> Tensor:
    codes = torch.arange(16, dtype=torch.uint8)[:, None]
    return pack(codes, scales=torch.ones(1, 1), format="nf4", dtype="f32").unpack().flatten()


class BitsAndBytes(Reader):
    markers = ("weight.absmax", "weight.quant_map")

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        option(settings, "load_in_8bit", (False,), False)
        option(settings, "bnb_4bit_quant_type", ("nf4",))
        option(settings, "bnb_4bit_quant_storage", ("uint8",), "uint8")

    def codes(self, tensors: Tensors, layer: str, shape: Shape) -> Iterator[Codes]:
        (n, k), weight, f32 = shape, f"{layer}.weight", [torch.float32]
        name = f"{weight}.quant_state.bitsandbytes__nf4"
        text = tensors.read(name, None, _BYTES).numpy().tobytes()
        is_nested = f"{weight}.nested_absmax" in tensors
        try:
            state = json.loads(text)
            stored_shape, block = tuple(state["shape"]), state["blocksize"]
            outer_block = state["nested_blocksize"] if is_nested else 1
            offset = float(state["nested_offset"]) if is_nested else 0
        except (KeyError, TypeError, ValueError) as error:
            refuse(f"{tensors.label(name)} is damaged: {error!r}")
        if not (_is_size(block) and _is_size(outer_block) and math.isfinite(offset)):
            refuse(f"{tensors.label(name)} is damaged: it holds {state}")
        blocks = _ceil(n * k, block)
        tensors.check_shape(name, stored_shape, shape)
        if not torch.allclose(tensors.read(f"{weight}.quant_map", (16,), f32), _nf4_levels()):
            refuse(f"{tensors.label(f'{weight}.quant_map')} does not hold NF4's levels")
        scales = _scales(tensors, f"{weight}.absmax", (blocks,), _BYTES if is_nested else f32)
        if is_nested:
            levels = _scales(tensors, f"{weight}.nested_quant_map", (256,), f32)
            outer = _scales(tensors, f"{weight}.nested_absmax", (_ceil(blocks, outer_block),), f32)
            scales = levels[scales.long()] * _by_output(outer, outer_block, blocks) + offset
        group = math.gcd(k, block)  # Blocks run on from one row into the next.
        scales = _by_output(scales, block // group, n * k // group).view(n, -1)
        pairs = tensors.read(weight, (_ceil(n * k, 2), 1), _BYTES).flatten()
        codes = fields(pairs << 4 | pairs >> 4, 4, n * k).view(shape)  # The high nibble is first.
        yield Codes(codes, group, scales, "nf4")


class Saved(Reader):
    """What `save_pretrained` writes of quantised modules: their buffers."""

    markers = "packed_weight", "packed_format"

    def __init__(self, settings: Settings) -> None:
        self.tied = table(settings, "tied", str)

    def _read(
        self, tensors: Tensors, layer: str, batch: list[int], shape: Shape, dtype: Any
    ) -> Matrix:
        name, (n, k) = f"{layer}.packed_format", shape
        stored = tensors.read(name, None, [torch.int64]).flatten().tolist()
        if stored[:1] != [FORMAT]:
            refuse(f"{name} is {stored}, but this release reads version {FORMAT}; upgrade tilemul")
        try:
            layout = layout_of(stored)
            size = packed_array(None, *layout).nbytes
        except (AttributeError, IndexError, KeyError, TypeError, ValueError):
            refuse(f"{name} is {stored}, which is no format of this release")
        order, (rows, columns) = None, layout[1]
        if (order_name := f"{layer}.input_order") in tensors:
            order = tensors.read(order_name, (*batch, rows), _WORDS).clone()
            if order.min() < 0 or order.max() != k - 1:
                refuse(f"{order_name} does not list the inputs 0 to {k - 1}")
        tensors.check_shape(name, (columns, rows if order is None else k), (n, k))
        data = tensors.read(f"{layer}.packed_weight", (*batch, size), [torch.int8]).clone()
        has_own_scale_type = any(layout[4:5])  # Such bytes serve activations of any type.
        return Matrix(data, (dtype, *layout[1:]) if has_own_scale_type else layout, order)

    def matrix(self, tensors: Tensors, layer: str, shape: Shape, dtype: torch.dtype) -> Matrix:
        return self._read(tensors, layer, [], shape, dtype)

    def holds_experts(self, tensors: Tensors, experts: str, part: str) -> bool:
        return self.holds(tensors, f"{experts}.packed_{part}")

    def experts(
        self, tensors: Tensors, experts: str, part: str, count: int, shape: Shape, dtype: Any
    ) -> Matrix:
        return self._read(tensors, f"{experts}.packed_{part}", [count], shape, dtype)


_READERS: dict[str, type[Reader]] = {
    "gptq": Gptq,
    "awq": Awq,
    "compressed-tensors": CompressedTensors,
    "fp8": BlockFp8,
    "mxfp4": Mxfp4,
    "modelopt": ModelOpt,
    "bitsandbytes": BitsAndBytes,
    METHOD: Saved,
}


def reader_for(settings: Settings | None) -> Reader:
    if not settings:
        return Reader({})
    return _READERS[option(settings, "quant_method", tuple(_READERS))](settings)
