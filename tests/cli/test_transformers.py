"""`--model` against the layers that Transformers builds on the `meta` device."""

import json
import re
import subprocess
from collections import Counter

import pytest
from program import PROGRAM
from workbench import FULL, ROOT

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
from transformers.models.auto import configuration_auto, modeling_auto  # noqa: E402

TOKENS = 4096  # Enough to reach every expert.


def documented(heading):
    """The model types in a row of the manual's table."""
    (row,) = re.findall(rf"^\| {heading} \|(.*)", (ROOT / "docs/formats.md").read_text(), re.M)
    return re.findall(r"`(\w+)`", row)


MIXTURES = documented("with experts")
LANGUAGE = documented("dense") + MIXTURES
MULTIMODAL = documented("multimodal")
TEXT_ALONE = ["qwen2_vl_text", "qwen2_5_vl_text", "qwen3_vl_text", "qwen3_vl_moe_text"]


@pytest.fixture
def listing(tmp_path):
    def of(config):
        """How often each (layout, M, N, K) comes in a pass, or the refusal."""
        (tmp_path / "config.json").write_text(json.dumps(config))
        flags = ["--device", "cpu", "--tokens", str(TOKENS), "--list", "--json", "-"]
        command = [PROGRAM, "bench", "--model", tmp_path, *flags]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode == 2:
            return done.stderr
        cases = json.loads(done.stdout)["cases"]
        return {(x["layout"], x["m"], x["n"], x["k"]): x["count"] for x in cases}

    return of


def build(folder):
    config = transformers.AutoConfig.from_pretrained(folder)
    for classes in (
        modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
        modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING,
        modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING,
    ):
        if type(config) in classes:
            with torch.device("meta"):
                return classes[type(config)](config)
    raise LookupError(config.model_type)


def products(model):
    """Every matrix of the decoder and the head. Q, K and V are joined, and so are gate and up."""
    config = model.config.get_text_config()
    joined = Counter()
    decoder = model.language_model if hasattr(model, "language_model") else model.get_decoder()
    for path, module in decoder.named_modules():
        if isinstance(module, torch.nn.Embedding) or module is model.get_output_embeddings():
            continue
        for name, weight in module.named_parameters(recurse=False):
            if weight.ndim < 2 or "bias" in name or "Norm" in type(module).__name__:
                continue
            in_by_out = type(module).__name__ in ("Conv1D", "GptOssExperts", "Llama4TextExperts")
            n, k = reversed(weight.shape[-2:]) if in_by_out else weight.shape[-2:]
            m, count = TOKENS, 1
            if weight.ndim == 3:
                count = len(weight)
                m = -(-TOKENS * config.num_experts_per_tok // count)
            place = re.sub(r"\b(gate|up)_proj", "gate_up", re.sub(r"\b[qkv]_proj", "qkv", path))
            joined[place, name, "NN" if in_by_out else "NT", m, k, count] += n
    found = Counter({("NT", 1, *model.get_output_embeddings().weight.shape): 1})
    for (_, _, layout, m, k, count), n in joined.items():
        if n and k:
            found[layout, m, n, k] += count
    return dict(found)


# Every key that some family reads, so a family also meets those that it must ignore.
SIZES = {
    "hidden_size": 192,
    "num_hidden_layers": 5,
    "num_attention_heads": 12,
    "num_key_value_heads": 3,
    "intermediate_size": 200,
    "vocab_size": 1000,
    "pad_token_id": 0,
    "n_embd": 288,
    "n_layer": 3,
    "num_layers": 5,
    "attention_types": [[["global"], 5]],
    "n_head": 6,
    "n_inner": 208,
    "ffn_dim": 216,
    "ffn_hidden_size": 224,
    "num_kv_heads": 4,
    "intermediate_size_mlp": 232,
    "moe_intermediate_size": 40,
    "shared_expert_intermediate_size": 56,
    "num_experts": 9,
    "n_routed_experts": 10,
    "moe_num_experts": 11,
    "num_experts_per_tok": 3,
    "moe_k": 2,
}
OPTIONS = [
    {"head_dim": 32, "new_decoder_architecture": True, "activation_function": "silu"},
    {"num_local_experts": 7, "n_embed": 96, "multi_query": False, "hidden_act": "gelu"},
    {"num_key_value_heads": None, "n_inner": None, "ffn_hidden_size": None},
]
EXPERT_OPTIONS = [
    {"decoder_sparse_step": 2, "interleave_moe_layer_step": 2, "moe_layer_interval": 2},
    {"mlp_only_layers": [0, 3, 3, 9], "moe_layers": [1, 4, 9], "moe_layer_end_index": 2},
    {"first_k_dense_replace": 3, "moe_layer_start_index": 3, "n_shared_experts": 3},
    {"first_k_dense_replace": 9, "moe_layers": [], "moe_num_shared_experts": 0},
]
RARE_OPTIONS = [{"head_dim": None}, {"multi_query": None}, {"word_embed_proj_dim": 64}]

# Transformers cannot build these families from their defaults alone.
NEEDS = {
    "hunyuan_v1_dense": {"head_dim": 64},
    "ministral": {"head_dim": 64},
    "nemotron": {"num_key_value_heads": 6},
}


def check(listing, folder, config):
    """Compares the two. False if the program or Transformers refuses the config."""
    listed = listing(config)
    if isinstance(listed, str):
        assert "--shapes" in listed or "text_config is missing" in listed
        return False
    try:
        model = build(folder)
    except Exception:  # Transformers has no one type for a config that it rejects.
        return False
    assert listed == products(model), config
    return True


def known(model_type):
    if model_type not in configuration_auto.CONFIG_MAPPING:
        pytest.skip(f"this Transformers has no {model_type}")
    return configuration_auto.CONFIG_MAPPING[model_type]


@pytest.mark.parametrize("model_type", LANGUAGE)
def test_a_language_model(listing, tmp_path, model_type):
    least = {"model_type": model_type} | NEEDS.get(model_type, {})
    assert listing(json.loads(known(model_type)(**least).to_json_string())) == listing(least)
    assert check(listing, tmp_path, least)
    assert check(listing, tmp_path, least | SIZES)
    varied = OPTIONS + (EXPERT_OPTIONS if model_type in MIXTURES else [])
    assert sum(check(listing, tmp_path, least | SIZES | each) for each in varied) >= len(varied) - 2


@pytest.mark.parametrize("model_type", MULTIMODAL)
def test_a_multimodal_model(listing, tmp_path, model_type):
    known(model_type)
    outer = {"model_type": model_type, "vision_config": {"num_hidden_layers": 1, "depth": 1}}
    for text in {}, SIZES, SIZES | {"model_type": "gemma2", "decoder_sparse_step": 2}:
        assert check(listing, tmp_path, outer | {"text_config": text, "vocab_size": 99})
    check(listing, tmp_path, outer | SIZES)
    check(listing, tmp_path, outer | {"text_config": SIZES | {"head_dim": 32}})


@pytest.mark.skipif(not FULL, reason="needs TILEMUL_TEST_FULL")
@pytest.mark.parametrize("model_type", LANGUAGE)
def test_no_other_switch_or_number_changes_the_layers(listing, tmp_path, model_type):
    config = {"model_type": model_type} | NEEDS.get(model_type, {}) | SIZES
    changes = [*EXPERT_OPTIONS, *RARE_OPTIONS]
    for synonym in known(model_type).attribute_map:
        changes.append({synonym: 96 if synonym == "hidden_size" else 6})
    for key, value in known(model_type)().to_dict().items():
        if type(value) in (bool, int) and key not in SIZES:
            changes.append({key: not value if type(value) is bool else 4})
    assert sum(check(listing, tmp_path, config | change) for change in changes) > len(changes) / 2


def test_every_other_model_type_is_refused_by_name(listing):
    generators = modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
    others = set(configuration_auto.CONFIG_MAPPING_NAMES if FULL else generators)
    others -= {*LANGUAGE, *MULTIMODAL, *TEXT_ALONE}
    assert len(others) > 50
    for model_type in others:
        config = {"model_type": model_type, "text_config": {"model_type": "llama"}} | SIZES
        assert f"model_type is '{model_type}'" in listing(config)
