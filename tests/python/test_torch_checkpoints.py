"""`from_pretrained`, on small checkpoints that are written here."""

import json
import re

import checkpoint_fuzzer
import pytest
from checkpoints import (
    AWQ,
    FP8,
    NF4,
    SETTINGS,
    build,
    compressed,
    configure,
    gptq,
    safetensors,
    save,
    transformers,
    write,
    write_gguf,
)
from torch_networks import events, on_each_device, torch
from workbench import FULL, ROOT

import tilemul

from_pretrained, close = tilemul.torch.from_pretrained, torch.testing.assert_close

TOKENS = torch.tensor([[1, 44, 9, 17, 8, 30]])
SAMPLES = sorted((ROOT.parent / "shared/data/checkpoints").glob("*/expected.safetensors"))
UP = "model.layers.0.mlp.up_proj"


def error_of(model, expected, tokens=TOKENS):
    """The logits' relative error. A shift of all of a token's logits does not count."""
    with torch.no_grad():
        if not isinstance(expected, torch.Tensor):
            expected = expected(tokens).logits
        logits = model(tokens.to(model.device)).logits.float().cpu()
    logits, expected = (each - each.mean(-1, keepdim=True) for each in (logits, expected))
    return float((logits - expected).norm() / expected.norm())


def float_matrices(model):
    return [name for name, each in model.named_parameters() if each.ndim > 1]


@on_each_device
@pytest.mark.parametrize("name", SETTINGS)
def test_weights_keep_their_values(device, name, tmp_path):
    stock = write(tmp_path, build("qwen2", tie_word_embeddings=True), SETTINGS[name])
    model = from_pretrained(tmp_path, device=device)
    assert float_matrices(model) == ["model.embed_tokens.weight"]
    close(model.get_submodule(UP).unpack().cpu(), stock.get_submodule(UP).weight, rtol=3e-7, atol=0)
    assert error_of(model, stock) < 1e-4
    assert error_of(from_pretrained(tmp_path, torch.bfloat16, device), stock) < 0.1

    model.save_pretrained(tmp_path / "again")
    assert error_of(from_pretrained(tmp_path / "again", device=device), stock) < 1e-4


@on_each_device
@pytest.mark.parametrize(
    ("family", "name"),
    [
        ("mixtral", "gptq-act-order"),
        ("mixtral", "awq"),
        ("qwen3_moe", "fp8-block"),
        ("gpt_oss", None),
    ],
)
def test_quantised_experts(device, family, name, tmp_path):
    settings, layers = (
        (SETTINGS[name], r"(_proj|\.w\d|\.gate)$") if name else ({"quant_method": "mxfp4"}, "^$")
    )
    stock = write(tmp_path, build(family), settings, layers)
    model = from_pretrained(tmp_path, device=device)
    assert not any(each.ndim == 3 for each in model.parameters())
    assert error_of(model, stock) < 1e-4
    for each in model, stock:
        each(TOKENS.to(each.device)).logits.square().sum().backward()
    ours, theirs = (each.model.embed_tokens.weight.grad.cpu() for each in (model, stock))
    assert (ours - theirs).norm() < 1e-4 * theirs.norm()

    model.save_pretrained(tmp_path / "again")
    assert error_of(from_pretrained(tmp_path / "again"), stock) < 1e-4


def test_shards_float_experts_and_a_quantised_head(tmp_path):
    stock = write(tmp_path, build("mixtral"), gptq(), "_proj$|lm_head")
    tensors = safetensors.load_file(tmp_path / "model.safetensors")
    places = {name: f"model-{index % 2}.safetensors" for index, name in enumerate(sorted(tensors))}
    for shard in set(places.values()):
        save({name: tensors[name] for name in places if places[name] == shard}, tmp_path / shard)
    (tmp_path / "model.safetensors").unlink()
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    assert error_of(from_pretrained(tmp_path), stock) < 1e-4

    (tmp_path / "model-1.safetensors").unlink()
    with pytest.raises(ValueError, match=r"is in model-1\.safetensors, which is not a file"):
        from_pretrained(tmp_path)


def test_experts_with_one_part_of_floats(tmp_path):
    stock = write(tmp_path, build("mixtral"), SETTINGS["gptq-act-order"], r"\.w[13]$")
    assert error_of(from_pretrained(tmp_path), stock) < 1e-4


@pytest.mark.parametrize("name", ["w8a8", "fp8-tensor"])
def test_the_older_name_of_formats_with_a_byte_for_each_weight(name, tmp_path):
    stock = write(tmp_path, build(), SETTINGS[name])
    configure(tmp_path, quantization_config=SETTINGS[name] | {"format": "naive-quantized"})
    assert error_of(from_pretrained(tmp_path), stock) < 1e-4


def test_inputs_that_fill_one_word_and_another_default_device(tmp_path):
    stock = write(tmp_path, build(intermediate_size=8), gptq())
    with torch.device("meta"):
        model = from_pretrained(tmp_path)
    assert error_of(model, stock) < 1e-4


def test_a_configuration_means_what_it_does_to_transformers(tmp_path):
    build("mistral", num_hidden_layers=2, sliding_window=2).save_pretrained(tmp_path)
    kinds = ["full_attention", "sliding_attention"]
    configure(tmp_path, layer_types=kinds, limit={"__float__": "Infinity"})
    model = from_pretrained(tmp_path)
    assert model.config.limit == torch.inf
    assert error_of(model, transformers.AutoModelForCausalLM.from_pretrained(tmp_path)) < 1e-4


@pytest.mark.parametrize("unnamed", [None, {"bits": 4}])
def test_settings_that_vary_by_layer_in_a_file_of_their_own(unnamed, tmp_path):
    stock = write(tmp_path, build(), gptq(8, 32), "up_proj")
    configure(tmp_path, quantization_config=unnamed)
    rules = {r"-:.*\.q_proj": {}, r"+:.*\.mlp\.up": {"bits": 8, "group_size": 32}}
    settings = {"bits": 4, "group_size": 128, "dynamic": rules}
    (tmp_path / "quantize_config.json").write_text(json.dumps(settings))
    assert error_of(from_pretrained(tmp_path), stock) < 1e-4


@pytest.mark.parametrize("family", ["llama", "mixtral"])
def test_int8_activations_are_saved_and_compile(family, tmp_path):
    stock = write(tmp_path, build(family), SETTINGS["awq"])
    model = from_pretrained(tmp_path, activations="int8")
    assert 1e-3 < error_of(model, stock) < 0.05
    model.save_pretrained(tmp_path / "again")
    assert error_of(from_pretrained(tmp_path / "again"), model) == 0
    torch.compiler.reset()
    assert 1e-3 < error_of(torch.compile(model, fullgraph=True, backend="aot_eager"), stock) < 0.05
    with pytest.raises(ValueError, match="holds no quantised weights"):
        from_pretrained(tmp_path / "floats", activations="int8")


def test_scales_in_the_saved_type_stay_so_with_int8_activations(tmp_path):
    model = tilemul.torch.accelerate(build().bfloat16(), bits=4, activations="int8")
    model.save_pretrained(tmp_path)
    assert error_of(from_pretrained(tmp_path, torch.float16), model) < 0.1


@pytest.mark.parametrize(("name", "products"), [("awq", 5), ("nf4", 5), ("gptq-act-order", 8)])
def test_a_loaded_model_is_fused_and_compiles(name, products, tmp_path):
    stock = write(tmp_path, build(), SETTINGS[name])
    model = from_pretrained(tmp_path)
    assert len(events(lambda: error_of(model, stock), "tilemul::")) == products
    torch.compiler.reset()
    assert error_of(torch.compile(model, fullgraph=True, backend="aot_eager"), stock) < 1e-4


@pytest.mark.parametrize("name", ["nf4", "gptq-act-order"])
def test_adapters_train_load_and_merge(name, tmp_path):
    peft = pytest.importorskip("peft")
    stock = write(tmp_path, build(), SETTINGS[name])
    model = peft.get_peft_model(
        from_pretrained(tmp_path), peft.LoraConfig(target_modules="all-linear")
    )
    optimizer = torch.optim.Adam([each for each in model.parameters() if each.requires_grad], 0.01)
    model(TOKENS, labels=TOKENS).loss.backward()
    optimizer.step()
    assert error_of(model, stock) > 0.01
    model.save_pretrained(tmp_path / "adapter")
    loaded = peft.PeftModel.from_pretrained(from_pretrained(tmp_path), tmp_path / "adapter")
    assert error_of(loaded, model) < 1e-4
    loaded.merge_and_unload().save_pretrained(tmp_path / "merged")
    assert error_of(type(stock).from_pretrained(tmp_path / "merged"), model) < 1e-4


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"quantization_config": {"quant_method": "hqq"}}, "quant_method is 'hqq'"),
        ({"quantization_config": gptq(3)}, "bits is 3"),
        ({"quantization_config": gptq(4, 0)}, "group_size is 0"),
        ({"quantization_config": gptq(checkpoint_format="marlin")}, "'marlin'"),
        ({"quantization_config": AWQ | {"version": "gemv"}}, "version is 'gemv'"),
        ({"quantization_config": FP8 | {"fmt": "e5m2"}}, "fmt is 'e5m2'"),
        ({"quantization_config": NF4 | {"bnb_4bit_quant_type": "fp4"}}, "'fp4'"),
        (
            {"quantization_config": SETTINGS["int4"] | {"transform_config": {"a": 1}}},
            "transform_config",
        ),
        ({"quantization_config": compressed("pack", 2, "channel")}, "num_bits is 2"),
        (
            {"model_type": "novel", "auto_map": {"AutoConfig": "code.Config"}},
            "model_type is 'novel'",
        ),
        ({"architectures": ["pipeline"]}, "architecture pipeline"),
        ({"architectures": [3]}, "architectures is .* list of names"),
        ({"text_config": 1}, "text_config is 1"),
        ({"quantization_config": [[]]}, "quantization_config is .* an object"),
        ({"quantization_config": gptq(4, 2**63)}, f"group_size is {2**63}"),
        ({"quantization_config": gptq(dynamic={"(": {}})}, "in dynamic is no regular expression"),
        ({"quantization_config": compressed("int", 8, "channel", symmetric="no")}, "symmetric"),
        ({"num_hidden_layers": 2**31}, f"has {2**31} layers"),
        ({"hidden_act": "novel"}, "Transformers cannot use the configuration: .*novel"),
        ({}, "pickled weights"),
    ],
)
def test_what_is_unknown_is_refused_without_weights(changes, message, tmp_path):
    build().config.save_pretrained(tmp_path)
    (tmp_path / "pytorch_model.bin").touch()
    configure(tmp_path, **changes)
    with pytest.raises(ValueError, match=message):
        from_pretrained(tmp_path)


def test_a_configuration_that_outgrows_its_files(tmp_path):
    write(tmp_path, build("mixtral"), AWQ)
    configure(tmp_path, num_local_experts=2**31)
    with pytest.raises(ValueError, match="more than the whole checkpoint holds"):
        from_pretrained(tmp_path)


def test_other_spellings_of_a_setting(tmp_path):
    stock = write(tmp_path, build(), SETTINGS["int4"])
    settings = compressed("pack", 4.0, "GROUP", group_size=32, symmetric=False)
    configure(tmp_path, quantization_config=settings)
    assert error_of(from_pretrained(tmp_path), stock) < 1e-4


def test_damaged_checkpoints_load_or_are_refused(tmp_path):
    pytest.importorskip("gguf")
    fuzzer = checkpoint_fuzzer.Fuzzer(tmp_path)
    for reader in checkpoint_fuzzer.READERS:
        loaded = [fuzzer.attempt(reader, seed) for seed in range(1000 if FULL else 60)]
        assert set(loaded) == {False, True}


def test_a_configuration_cannot_choose_code(tmp_path):
    stock = write(tmp_path, build(), AWQ)
    configure(tmp_path, attn_implementation="absent", _attn_implementation="absent")
    assert error_of(from_pretrained(tmp_path), stock) < 1e-4


@pytest.mark.parametrize(
    ("name", "change"),
    [
        (f"{UP}.scales", None),
        (f"{UP}.qweight", None),
        ("model.norm.weight", None),
        (f"{UP}.qzeros", lambda tensor: tensor[:1]),
        (f"{UP}.qweight", lambda tensor: tensor.float()),
        (f"{UP}.g_idx", lambda tensor: tensor + 1),
        (f"{UP}.g_idx", torch.zeros_like),
        (f"{UP}.g_idx", None),
        (f"{UP}.weight_g_idx", None),
        (f"{UP}.scales", lambda tensor: tensor * torch.inf),
        (f"{UP}.pre_quant_scale", lambda _: torch.ones(160)),
    ],
)
def test_an_inconsistent_file_names_the_tensor(name, change, tmp_path):
    write(tmp_path, build(), SETTINGS["int8-act-order" if "weight_g" in name else "gptq-act-order"])
    tensors = safetensors.load_file(tmp_path / "model.safetensors")
    old = tensors.pop(name, None)
    save(tensors | ({name: change(old)} if change else {}), tmp_path / "model.safetensors")
    with pytest.raises(ValueError, match=re.escape(name)):
        from_pretrained(tmp_path)


def test_a_truncated_file_names_the_tensor(tmp_path):
    build().save_pretrained(tmp_path)
    file = tmp_path / "model.safetensors"
    file.write_bytes(file.read_bytes()[:-1])
    with pytest.raises(ValueError, match=r"ends before model\.norm\.weight does"):
        from_pretrained(tmp_path)


@on_each_device
@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("kinds", ["Q4_0 Q4_1 Q5_0 Q5_1 Q8_0", "Q4_K Q5_K Q6_K"])
def test_gguf_types(device, tied, kinds, tmp_path, monkeypatch):
    stock = build(hidden_size=256, intermediate_size=512, tie_word_embeddings=tied)
    divisors = torch.linspace(1, 8, 8)
    write_gguf(tmp_path / "model.gguf", stock, "llama", kinds.split(), divisors)
    stock.model.rotary_emb.inv_freq /= divisors
    (tmp_path / "other.safetensors").touch()
    monkeypatch.setattr("tilemul.torch._gguf._PIECE_WEIGHTS", 4096)
    model = from_pretrained(tmp_path, torch.float32, device)
    assert not float_matrices(model)
    assert error_of(model, stock) < 1e-4

    model.save_pretrained(tmp_path / "again")
    assert error_of(from_pretrained(tmp_path / "again"), stock) < 1e-4


@pytest.mark.parametrize(
    ("family", "architecture"),
    [
        ("qwen3", "qwen3"),
        ("mixtral", "llama"),
        ("qwen2_moe", "qwen2moe"),
        ("qwen3_moe", "qwen3moe"),
    ],
)
def test_gguf_architectures_in_shards(family, architecture, tmp_path):
    stock = build(family)
    write_gguf(tmp_path / "model.gguf", stock, architecture, ["Q8_0", "Q4_0"], split_max_tensors=8)
    assert error_of(from_pretrained(min(tmp_path.iterdir())), stock) < 1e-4


def test_gguf_refusals(tmp_path):
    file = tmp_path / "model.gguf"
    write_gguf(file, build(), "llama", ["Q4_0"])
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(ValueError, match=r"output\.weight is cut short"):
        from_pretrained(file)
    write_gguf(file, build(), "llama", ["Q4_0"])
    data = bytearray(file.read_bytes())
    data[data.index(b"output_norm.weight") + 34] ^= 32  # Its offset, after its shape and type.
    file.write_bytes(data)
    with pytest.raises(ValueError, match=r"output_norm\.weight .* does not follow"):
        from_pretrained(file)
    write_gguf(file, build(), "llama", ["IQ4_NL"])
    with pytest.raises(ValueError, match=r"token_embd\.weight is IQ4_NL"):
        from_pretrained(file)
    write_gguf(file, build(), "granite", ["Q4_0"])
    with pytest.raises(ValueError, match="architecture is 'granite'"):
        from_pretrained(file)


@on_each_device
@pytest.mark.parametrize("file", SAMPLES, ids=[file.parent.name for file in SAMPLES])
def test_samples_from_the_formats_own_libraries(device, file):
    if "gguf" in file.parent.name:
        pytest.importorskip("gguf")
    expected = safetensors.load_file(file)
    model = from_pretrained(file.parent, torch.float32, device)
    assert error_of(model, expected["logits"], expected["input_ids"]) < 1e-3
