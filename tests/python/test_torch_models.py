"""`accelerate` beside Transformers, Accelerate and PEFT."""

import copy
import io
import pickle

import pytest

import tilemul

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
accelerate, close = tilemul.torch.accelerate, torch.testing.assert_close

TOKENS = torch.arange(12).view(2, 6)
SIZES = {"vocab_size": 64, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
LLAMA = {"intermediate_size": 64, "num_key_value_heads": 2}


def build(family="llama", **options):
    torch.manual_seed(0)
    sizes = SIZES | ({} if family in ("gpt2", "falcon") else LLAMA)
    config = transformers.AutoConfig.for_model(family, **sizes, **options)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def logits(model):
    with torch.no_grad():
        return model(TOKENS).logits


def assert_logits(model, expected, bits):
    close(logits(model), expected, rtol=0, atol=0.01 if bits else 1e-5)


def products_on_tilemul(model):
    with torch.profiler.profile() as profile:
        model(TOKENS)
    names = [event.name for event in profile.events() if event.cpu_parent is None]
    return sum("tilemul" in name.lower() for name in names)


def with_lora(model, **options):
    peft = pytest.importorskip("peft")
    torch.manual_seed(1)
    config = peft.LoraConfig(r=4, init_lora_weights=False, **options)
    return peft.get_peft_model(model, config).eval()


def hook(model, kind, folder):
    hub = pytest.importorskip("accelerate")
    if kind == "disk":
        places = {"model": "disk", "lm_head": "cpu"}
        return hub.dispatch_model(model, places, main_device="cpu", offload_dir=folder)
    if kind in ("offload", "buffers"):
        return hub.cpu_offload(model, "cpu", offload_buffers=kind == "buffers")
    for module in model.modules():
        hub.hooks.add_hook_to_module(module, hub.hooks.AlignDevicesHook("cpu"))
    return hub.hooks.remove_hook_from_module(model, True) if kind == "removed" else model


@pytest.mark.parametrize("bits", [None, 8])
@pytest.mark.parametrize("kind", ["offload", "disk", "device", "removed"])
def test_after_accelerates_hooks(kind, bits, tmp_path, recwarn):
    expected = logits(build())
    model = accelerate(hook(build(), kind, tmp_path), bits)
    assert_logits(model, expected, bits)
    assert products_on_tilemul(model) == 15
    is_named = any("layers.*.mlp.up_proj.weight" in str(each.message) for each in recwarn)
    assert is_named == bool(bits and kind in ("offload", "disk"))


@pytest.mark.parametrize("kind", ["offload", "buffers", "disk"])
@pytest.mark.parametrize("fuse", [False, True])
def test_offloading_a_quantised_model(kind, fuse, tmp_path):
    model = accelerate(build(), 4, fuse=fuse)
    expected = logits(model)
    # With hooks the layers run one by one, which rounds otherwise than a gated product.
    close(logits(hook(model, kind, tmp_path)), expected, rtol=0, atol=1e-6 if fuse else 0)


def test_falcons_layers_are_quantised():
    model = build("falcon", tie_word_embeddings=False)
    expected = logits(model)
    assert_logits(accelerate(model, 8), expected, 8)
    assert [name for name, each in model.named_parameters() if each.ndim > 1] == [
        "transformer.word_embeddings.weight"
    ]


def test_a_warning_names_routers_and_a_tied_head():
    model = build("mixtral", tie_word_embeddings=True)
    expected = logits(model)
    with pytest.warns(UserWarning, match=r"mlp\.gate\.weight.*lm_head\.weight \(it is tied"):
        assert_logits(accelerate(model, 8), expected, 8)


@pytest.mark.parametrize(
    ("skip", "count"),
    [("lm_head", 1), (["layers.0", "mlp"], 10), (["layers.*.self_attn.[qk]_proj"], 4)],
)
def test_skipping_layers(skip, count, recwarn):
    model = accelerate(build(), 8, skip=skip)
    floats = [each for each in model.modules() if type(each) is torch.nn.Linear]
    assert len(floats) == count
    assert_logits(model, logits(build()), 8)
    assert not recwarn
    with pytest.raises(ValueError, match="skip has 'head', which names no module"):
        accelerate(build(), 8, skip=["head"])


@pytest.mark.parametrize("family", ["llama", "gemma", "gpt2"])
def test_a_tied_head_shares_its_bytes_with_the_embedding(family):
    stock = build(family, tie_word_embeddings=True)
    model = accelerate(copy.deepcopy(stock), 8, quantize_tied=True)
    table = model.get_input_embeddings()
    assert table.packed_weight is model.lm_head.packed_weight
    stock.get_input_embeddings().weight.data = model.lm_head.unpack()
    tokens = torch.tensor([[63, 0, 9], [9, 8, 7]])
    expected = stock.get_input_embeddings()(tokens)
    assert torch.equal(table(tokens), expected)
    assert torch.equal(pickle.loads(pickle.dumps(table))(tokens), expected)
    assert torch.equal(torch.compile(table, fullgraph=True, backend="aot_eager")(tokens), expected)
    with pytest.raises(IndexError):
        table(torch.tensor([64]))
    model.tie_weights()
    assert_logits(model, logits(stock), 8)
    assert model.bfloat16()(TOKENS).logits.dtype == torch.bfloat16


@pytest.mark.filterwarnings("ignore:accelerate")
def test_a_model_that_scales_its_logits_if_they_are_tied(tmp_path):
    sizes = {"vocab_size": 64, "d_model": 32, "d_ff": 32, "num_heads": 2, "num_experts": 2}
    layers = {"num_layers": 1, "num_decoder_layers": 1}
    layers |= {"num_sparse_encoder_layers": 1, "num_sparse_decoder_layers": 1}
    torch.manual_seed(0)
    config = transformers.SwitchTransformersConfig(**sizes, **layers)
    model = transformers.AutoModelForSeq2SeqLM.from_config(config).eval()
    expected = model(TOKENS, decoder_input_ids=TOKENS).logits
    accelerate(model, 8, quantize_tied=True).tie_weights()
    model.save_pretrained(tmp_path)
    for each in model, tilemul.torch.from_pretrained(tmp_path):
        error = each(TOKENS, decoder_input_ids=TOKENS).logits - expected
        assert error.norm() < 0.05 * expected.norm()


@pytest.mark.filterwarnings("ignore:accelerate")
@pytest.mark.parametrize("family", ["llama", "gpt2", "mixtral"])
@pytest.mark.parametrize("tied", ["no", "floats", "quantised"])
def test_a_quantised_model_is_saved_and_loaded(family, tied, tmp_path):
    model = build(family, tie_word_embeddings=tied != "no")
    accelerate(model, 4, group=32, skip="*.1.mlp", quantize_tied=tied == "quantised")
    model.save_pretrained(tmp_path, max_shard_size="20KB")
    assert not hasattr(model.config, "quantization_config")
    loaded = tilemul.torch.from_pretrained(tmp_path)
    close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)
    assert_logits(loaded, logits(model), None)
    if tied != "no":
        name = "weight" if tied == "floats" else "packed_weight"
        assert getattr(loaded.lm_head, name) is getattr(loaded.get_input_embeddings(), name)
    with pytest.raises(OSError):  # It would leave the quantised layers random.
        transformers.AutoModelForCausalLM.from_pretrained(tmp_path)


@pytest.mark.filterwarnings("ignore:accelerate")
def test_the_last_save_to_a_folder_is_the_one_that_loads(tmp_path):
    for bits, shard_size in (8, "1GB"), (4, "20KB"), (8, "1GB"):
        model = accelerate(build(), bits, group=32)
        model.save_pretrained(tmp_path, max_shard_size=shard_size)
        loaded = tilemul.torch.from_pretrained(tmp_path)
        close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)


def test_a_bias_that_is_tied_along_with_the_head_is_saved(tmp_path):
    model = build("bert", is_decoder=True)
    model.cls.predictions.bias.data.normal_()
    accelerate(model, 8, quantize_tied=True).save_pretrained(tmp_path)
    assert_logits(tilemul.torch.from_pretrained(tmp_path), logits(model), None)


def test_the_state_dict_that_is_given_is_what_is_saved(tmp_path):
    quantised = accelerate(build(), 4)
    build().save_pretrained(tmp_path, True, quantised.state_dict())
    assert_logits(tilemul.torch.from_pretrained(tmp_path), logits(quantised), None)

    quantised.save_pretrained(tmp_path, state_dict=build().state_dict())
    for load in type(quantised).from_pretrained, tilemul.torch.from_pretrained:
        assert_logits(load(tmp_path), logits(build()), None)


def test_from_pretrained_refuses_packed_weights(tmp_path):
    model = accelerate(build(), 4)
    model.config.save_pretrained(tmp_path)
    torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")
    with pytest.raises(ValueError, match="would be left random"):
        transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    with pytest.raises(ValueError, match="would be left random"):
        type(model).from_pretrained(None, config=model.config, state_dict=model.state_dict())


def test_the_hubs_mixin_does_not_save_one_either(tmp_path):
    class Model(torch.nn.Sequential, pytest.importorskip("huggingface_hub").PyTorchModelHubMixin):
        pass

    with pytest.raises(ValueError, match="which from_pretrained cannot load"):
        accelerate(Model(torch.nn.Linear(8, 8)), 4).save_pretrained(tmp_path)


def test_a_whole_model_is_pickled():
    model, file = accelerate(build("gpt2", tie_word_embeddings=False), 4), io.BytesIO()
    torch.save(model, file)
    file.seek(0)
    assert torch.equal(logits(torch.load(file, weights_only=False)), logits(model))


@pytest.mark.filterwarnings("ignore:accelerate")
@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("size", [48, 80])
def test_resizing_the_vocabulary(tied, size):
    model = accelerate(build(tie_word_embeddings=tied), 4)
    expected = logits(model)[..., :size]
    model.resize_token_embeddings(size)
    assert logits(model).shape[-1] == size
    close(logits(model)[..., :64], expected)


@pytest.mark.filterwarnings("ignore:accelerate", "ignore:fan_in_fan_out")
@pytest.mark.parametrize("family", ["llama", "gpt2"])
@pytest.mark.parametrize("bits", [None, 8])
@pytest.mark.parametrize("adapts_first", [False, True])
def test_adapters_train_and_load(family, bits, adapts_first, tmp_path):
    stock = with_lora(build(family))
    if adapts_first:
        model = accelerate(with_lora(build(family)), bits)
    else:
        model = with_lora(accelerate(build(family), bits))
    assert_logits(model, logits(stock), bits)
    for each in model, stock:
        each(TOKENS, labels=TOKENS).loss.backward()
    ours, theirs = (
        {name: p.grad for name, p in each.named_parameters() if p.requires_grad}
        for each in (model, stock)
    )
    close(ours, theirs, rtol=0, atol=0.01 if bits else 1e-5)

    model.save_pretrained(tmp_path)
    loaded = type(model).from_pretrained(accelerate(build(family), bits), tmp_path)
    close(logits(loaded), logits(model))


def test_a_module_that_is_saved_with_the_adapters_stays_floats():
    model = with_lora(build(), modules_to_save=["lm_head"])
    trained = [name for name, each in model.named_parameters() if each.requires_grad]
    accelerate(model, 8)
    assert [name for name, each in model.named_parameters() if each.requires_grad] == trained


@pytest.mark.parametrize("saved", ["lm_head", "layers.1.mlp"])
def test_such_a_module_trains_though_it_was_quantised(saved):
    stock, model = (
        with_lora(each, modules_to_save=[saved]) for each in (build(), accelerate(build(), 8))
    )
    assert_logits(model, logits(stock), 8)
    ours, theirs = (
        [name for name, p in each.named_parameters() if p.requires_grad] for each in (model, stock)
    )
    assert ours == theirs


@pytest.mark.filterwarnings("ignore:accelerate", "ignore:fan_in_fan_out", "ignore:Model has")
@pytest.mark.parametrize("family", ["llama", "gpt2"])
@pytest.mark.parametrize("bits", [None, 4])
@pytest.mark.parametrize("safe_merge", [False, True])
def test_merging_adapters(family, bits, safe_merge):
    targets = ["embed_tokens", "q_proj", "c_attn"]
    model = accelerate(with_lora(build(family), target_modules=targets), bits)
    model.add_adapter("second", copy.deepcopy(model.peft_config["default"]))
    model.base_model.set_adapter(["default", "second"])
    expected = logits(model.eval())
    merged = model.merge_and_unload(safe_merge=safe_merge)
    assert_logits(merged, expected, None)
    assert products_on_tilemul(merged.requires_grad_()) == (15 if family == "llama" else 9)


def test_merging_into_a_model_that_changed_type_after_it_was_quantised():
    model = with_lora(accelerate(build(), 8).bfloat16())
    expected = logits(model)
    merged = model.merge_and_unload()
    assert {each.dtype for each in merged.parameters()} == {torch.bfloat16}
    assert_logits(merged, expected, 8)


def test_adapters_stay_whole_if_they_cannot_be_merged():
    model = accelerate(with_lora(build(), target_modules=["embed_tokens", "q_proj"]), 8)
    hook(model, "buffers", None)
    names = list(model.state_dict())
    with pytest.raises(ValueError, match=r"q_proj\.base_layer is quantised and offloaded"):
        model.merge_and_unload()
    assert list(model.state_dict()) == names


@pytest.mark.filterwarnings("ignore:accelerate")
@pytest.mark.parametrize(
    ("family", "options"),
    [("llama", {"format": "q4_0"}), ("mixtral", {"format": "nf4", "group": 64})],
)
def test_a_named_format_is_quantised_saved_and_loaded(family, options, tmp_path):
    stock = build(family)
    model = accelerate(copy.deepcopy(stock), **options)
    expected = tilemul.pack(stock.lm_head.weight.detach().T, **options)
    assert torch.equal(model.lm_head.packed_weight, expected.data)
    floats = accelerate(copy.deepcopy(stock))
    floats.load_state_dict(model.state_dict())
    close(logits(model), logits(floats), rtol=1e-4, atol=1e-4)

    model.save_pretrained(tmp_path)
    close(tilemul.torch.from_pretrained(tmp_path).state_dict(), model.state_dict(), rtol=0, atol=0)
    for state in stock.state_dict(), model.state_dict():
        empty = copy.deepcopy(stock).to("meta")
        with torch.device("meta"):
            accelerate(empty, **options)
        empty.load_state_dict(state, assign=True)
        close(empty.state_dict(), model.state_dict(), rtol=0, atol=0)
    with pytest.raises(ValueError, match=f"already has bits=4 .* in {options['format']}"):
        accelerate(model, format="uint4_f16", group=32)
    accelerate(model, 4, group=expected.group)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": "q4_k"}, "floats cannot be quantised to 'q4_k'"),
        ({"format": "q3"}, "pass one of"),
        ({"format": "q4_0", "bits": 8}, "q4_0 has 4"),
        ({"format": "q4_0", "group": 64}, "use 32"),
        ({"format": "q4_0", "group": -1}, "has groups of 32"),
    ],
)
def test_a_wrong_format_is_refused(options, message):
    with pytest.raises(ValueError, match=f"accelerate: .*{message}"):
        accelerate(torch.nn.Linear(8, 8), **options)
