"""Which cases a command line, a table or a model's configuration selects."""

import json
import math

import pytest
from program import listed, refusal, tilemul


@pytest.mark.parametrize(
    ("suite", "count"),
    [("square", 12), ("odd", 10), ("small", 16), ("llm", 12), ("gemv", 4 * (8 * 19 - 16))],
)
def test_suite_sizes(suite, count):
    assert len(set(listed(suite))) == count


def test_training_has_a_layers_three_products():
    products = ["NT 2048x2304x768", "NN 2048x768x2304", "TN 2304x768x2048"]
    assert listed("train")[:3] == [f"train f32 {product}" for product in products]


def test_the_default_is_the_quick_suite():
    assert listed()[0] == "quick f32 NN 2048x2048x2048"


def test_types_and_layouts_multiply():
    assert listed("--dtype", "f16,FP64,half", "2X3x4x5", "--layout", "nt,TT") == [
        f"shapes {dtype} {layout} 2x3x4x5" for dtype in ("f16", "f64") for layout in ("NT", "TT")
    ]


@pytest.mark.parametrize(
    ("text", "shapes"),
    [
        ("16:100", ["16x16x16", "32x32x32", "64x64x64"]),
        ("1:7:3x8x9", ["1x8x9", "4x8x9", "7x8x9"]),
        ("5x2:4x2:4x9", ["5x2x2x9", "5x4x4x9"]),
        ("1:2x8x3:6", ["1x8x3", "2x8x3", "1x8x6", "2x8x6"]),
        (f"{2**62}:{2**63 - 1}x1x1", [f"{2**62}x1x1"]),
    ],
)
def test_ranges(text, shapes):
    assert listed(text) == [f"shapes f32 NN {shape}" for shape in shapes]


def test_variants_multiply_and_weights_default_to_a_linear_layers():
    assert listed("2x3x4", "--bits", "0,4", "--group", "32,128") == [
        f"shapes f32 NT 2x3x4{variant}" for variant in ("", " bits=4 group=32", " bits=4")
    ]
    assert listed("2x3x4", "--dtype", "i8") == ["shapes i8 NT 2x3x4"]


def test_random_shapes_follow_the_seed():
    first = listed("random-aligned", "--seed", 7)
    assert first == listed("random-aligned", "--seed", 7) != listed("random-aligned")
    sides = [int(side) for line in first for side in line.split()[3].split("x")]
    assert all(side % 8 == 0 and side <= 2048 for side in sides)
    assert len({line.split()[2] for line in first}) == 4


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["sqare"], "square"),
        (["4x4"], "MxNxK"),
        (["0x4x4"], "sides from 1"),
        (["4x4x99999999999999999999"], "MxNxK"),
        (["8:4x4x4"], "smaller end first"),
        (["1:2:3:4"], "FIRST:LAST:STEP"),
        (["1:8:0"], "sides from 1"),
        (["1:200:1x1:201:1x4"], "more than 10000 shapes"),
        (["--threads", "1,x"], "such as 1,2,4"),
        (["--layout", "NX"], "NN, NT, TN or TT"),
        (["--tile", "1,2"], "TM,TN,TK,WARPS"),
        (["--threads", "-1"], "--threads is '-1'"),
        (["--precision", "high"], "tf32"),
        (["--bits", "3"], "bits is '3'; use one of 0, 4, 8"),
        (["--group", "100"], "32, 64, 128"),
        (["--groups", "-1"], "groups is '-1'"),
        (["2x4x4x4", "--groups", "2"], "both a batch and groups"),
        (["--activation", "tanh"], "gelu_tanh"),
        (["--frobnicate"], "tilemul bench --help"),
    ],
)
def test_bad_arguments(arguments, words):
    assert words in refusal("bench", "--list", *arguments)


CLEAN = "m,n,k,dtype,layout,batch,count\n16,4096,1024,bf16,NT,1,3\n8,8,8,f32,NN,100,1\n"
CASES = ["workload bf16 NT 16x4096x1024 count=3", "workload f32 NN 100x8x8x8 count=1"]
SPELLINGS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", "   "),
    "padded": CLEAN.replace(",", " , "),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.strip(),
    "upper case": CLEAN.upper(),
    "mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 big": ("\ufeffMaße\n" + CLEAN).encode("utf-16-be"),
    "utf-16 unmarked": CLEAN.encode("utf-16-le"),
    "windows-1252": ("Größen\n" + CLEAN).encode("cp1252"),
    "title": 'sep=,\nOur 5" disk; m n k of it,,\n\n' + CLEAN,
    "blank rows": CLEAN.replace("\n", "\n\n,,,,,,\n"),
    "remarks": CLEAN + "# slow\nTotal,,,,,,4\n",
    "numpy": "# " + CLEAN.replace(",", " ").replace("4096", "4.096000000000000000e+03"),
    "markdown": "| m | n | k | dtype | layout | batch | count |\n|---|--:|\n"
    "| 16 | 4096 | 1024 | bf16 | NT | 1 | 3 |\n| 8 | 8 | 8 | f32 | NN | 100 | 1 |\n",
    "numbers": CLEAN.replace("4096", '"4,096"')
    .replace("1024", "1024.0")
    .replace("100", "1.000E+02"),
    "german": CLEAN.replace(",", ";").replace("4096", "4.096").replace("1024", "1\u00a0024,00"),
    "order and extras": 'Note,K,N,M,Count,Batch,Layout,DType\n"a, ""b""\nc",1024,4096,16,3,,NT,'
    "torch.bfloat16\n#2,8,8,8,,100\n",
    "r csv": '"","m","n","k","dtype","layout","batch","count","bits"\n'
    '"1",16,4096,1024,"bf16","NT",1,3,NA\n"2",8,8,8,"f32","NN",1e+02,NA,NA\n',
    "r table": '"m" "n" "k" "dtype" "layout" "batch" "count"\n'
    '"qkv" 16 4096 1024 "bf16" "NT" 1 3\n"7" 8 8 8 "f32" "NN" 100 1\n',
    "r with empty cells": '"m","n","k","dtype","layout","batch","count","bits"\n'
    '"1",16,4096,1024,"bf16","NT",1,3,\n"2",8,8,8,"f32","NN",100,1,\n',
    "r printed": "   m n k dtype layout batch count\n"
    "1 16 4096 1024 bf16 NT 1 3\n2  8 8 8 f32 NN 100 1\n",
    "repeats": "m,n,k,dtype,layout\n16,4096,1024,bf16,NT\n0,5,5\n"
    + CLEAN.replace("NT,1,3", "NT,1,2"),
}


def write(path, contents):
    path.write_bytes(contents if type(contents) is bytes else contents.encode())
    return path


@pytest.mark.parametrize("name", SPELLINGS)
def test_every_spelling_gives_the_same_cases(tmp_path, name):
    assert listed("--shapes", write(tmp_path / "s.csv", SPELLINGS[name])) == CASES


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_long_table_is_read_in_chunks(tmp_path, encoding):
    """A row has an odd number of code units, so chunks end at every place within one."""
    text = "m,n,k,kernel\r\n" + "1,2,33,\U0001f600\r\n" * 100_000
    table = write(tmp_path / "s.csv", text.encode(encoding))
    assert listed("--shapes", table) == ["workload f32 NN 1x2x33 count=100000"]
    write(table, (text + "1,x,3").encode(encoding))
    assert ":100002: n is 'x'" in refusal("bench", "--list", "--shapes", table)


def test_a_trace_is_a_table(tmp_path):
    trace = tmp_path / "trace.csv"
    trace.write_text("m,n,k,dtype,layout,batch,device,kernel\n" + "2,3,4,f64,TN,1,cpu,x\n" * 9999)
    assert listed("--shapes", trace) == ["workload f64 TN 2x3x4 count=9999"]


def test_a_trace_that_has_been_through_pandas(tmp_path):
    text = "m,n,k,bits,group,groups\n1,8,64,4.0,32.0,2.0\n1,8,64,,,\n"
    assert listed("--shapes", write(tmp_path / "s.csv", text)) == [
        "workload f32 NN 1x8x64 bits=4 group=32 groups=2 count=1",
        "workload f32 NN 1x8x64 count=1",
    ]


def test_an_unused_column_is_pointed_out(tmp_path):
    table = write(tmp_path / "s.csv", "m,n,k,cuont\n1,2,3,4\n")
    assert "'cuont'" in tilemul("bench", "--list", "--shapes", table).stderr


BAD_TABLES = {
    "no line names the columns m, n, k": "1,2,3\n",
    "no row": "m,n,k\n",
    ":3: n is 'big'": "m,n,k\n1,2,3\n1,big,3\n",
    ":2: k is empty": "m,n,k\n1,2\n",
    ":2: m is '-1'": "m,n,k\n-1,2,3\n",
    ":2: m is '1.5'": "m,n,k\n1.5,2,3\n",
    ":2: m is '4.096'": "m,n,k\n4.096,2,3\n",
    "could be 1 or 1000": "m;n;k\n1,000;2;3\n",
    "all its digits": "m,n,k\n4.10E+03,2,3\n",
    ":2: the row has 4 cells": "m,n,k\n4,096,2,3\n",
    ":2: the row has 4 cells and": "m,n,k\n1,024,2,3\n2,048,2,3\n",
    ":3: the rows above have a name": '"m" "n" "k"\n"1" 2 3 4\n5 6 7\n',
    ":2: the row has 4 cells and the": "m n k\n4 096 2 3\n",
    "could be 1 or 1000;": "m,n,k\n1.000,2,3\n",
    ":2: m is '40,96'": 'm,n,k\n"40,96",2,3\n',
    ":2: m is '0x10'": "m,n,k\n0x10,2,3\n",
    "within the limit of 1 MiB": ("y" * 99 + "\n") * 11_000 + "m,n,k\n1,2,3\n",
    "column m twice": "m,n,k,M\n1,2,3,4\n",
    ":2: a quote opens": 'm,n,k\n1,2,"3\n4,5,6\n',
    "never closed": 'm,n,k\n1,2,"3\n' + '""\n' * 400_000,  # In linear time.
    ":2: unknown type 'f7'": "m,n,k,dtype\n1,2,3,f7\n",
    ":2: unknown layout": "m,n,k,layout\n1,2,3,T\n",
    "add up to more": "m,n,k,count\n" + f"1,1,1,{2**62}\n" * 2,
    ":2: the line is longer than the limit": "m,n,k\n" + "1" * (2 << 20),
    "save it as CSV": b"PK\x03\x04\x00",
    "is not text": b"m,n,k\n1,2,3\n\x00",
    "is not text in": "m,n,k\n1,2,34".encode("utf-16")[:-1],
}


@pytest.mark.parametrize("words", BAD_TABLES)
def test_bad_tables(tmp_path, words):
    table = write(tmp_path / "s.csv", BAD_TABLES[words])
    assert words in refusal("bench", "--list", "--shapes", table)


LLAMA = {
    "model_type": "llama",
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "num_hidden_layers": 32,
    "vocab_size": 128256,
    "torch_dtype": "bfloat16",
}


@pytest.fixture
def layers(tmp_path):
    def of(config, *flags):
        write(tmp_path / "config.json", json.dumps(config))
        return listed("--model", tmp_path, *flags)

    return of


def test_llama(layers):
    assert layers(LLAMA) == [
        line
        for suite, m in (("decode", 1), ("prefill-512", 512))
        for line in (
            f"{suite} bf16 NT {m}x6144x4096 count=32 qkv",
            f"{suite} bf16 NT {m}x4096x4096 count=32 attention_out",
            f"{suite} bf16 NT {m}x28672x4096 count=32 gate_up",
            f"{suite} bf16 NT {m}x4096x14336 count=32 down",
            f"{suite} bf16 NT 1x128256x4096 count=1 lm_head",
        )
    ]


def test_gpt2(layers):
    config = {"n_embd": 768, "n_head": 12, "n_layer": 12, "n_inner": None, "vocab_size": 50257}
    assert layers(config | {"model_type": "gpt2"}, "--tokens", 1) == [
        "decode f32 NN 1x2304x768 count=12 qkv",
        "decode f32 NN 1x768x768 count=12 attention_out",
        "decode f32 NN 1x3072x768 count=12 up",
        "decode f32 NN 1x768x3072 count=12 down",
        "decode f32 NT 1x50257x768 count=1 lm_head",
    ]


def test_a_nested_configuration(layers):
    text = {key: value for key, value in LLAMA.items() if key != "torch_dtype"}
    outer = {"model_type": "llava", "text_config": text, "hidden_size": 1152, "dtype": "bfloat16"}
    assert layers(outer) == layers(LLAMA)


def test_heads_need_not_add_up_to_the_hidden_size(layers):
    assert layers({**LLAMA, "head_dim": 64})[:2] == [
        "decode bf16 NT 1x3072x4096 count=32 qkv",
        "decode bf16 NT 1x4096x2048 count=32 attention_out",
    ]


def test_mixtral(layers):
    lines = layers(
        {**LLAMA, "model_type": "mixtral", "num_local_experts": 8, "num_experts_per_tok": 2}
    )
    assert "decode bf16 NT 1x8x4096 count=32 router" in lines
    assert "decode bf16 NT 1x28672x4096 count=64 expert_gate_up" in lines
    assert "prefill-512 bf16 NT 128x4096x14336 count=256 expert_down" in lines
    assert not any(line.endswith(" down") for line in lines)


def test_qwen_with_shared_experts_and_dense_layers(layers):
    experts = {"num_experts": 60, "num_experts_per_tok": 4, "moe_intermediate_size": 1408}
    more = {
        "model_type": "qwen2_moe",
        "shared_expert_intermediate_size": 5632,
        "mlp_only_layers": [0, 1],
    }
    lines = layers({**LLAMA, **experts, **more}, "--tokens", 1, "--dtype", "f16")
    assert "decode f16 NT 1x4096x14336 count=2 down" in lines
    assert "decode f16 NT 1x4096x1408 count=120 expert_down" in lines
    assert "decode f16 NT 1x4096x5632 count=30 shared_down" in lines


def test_which_of_very_many_layers_have_experts(layers):
    count, dense = 2**24, [*range(-9, 100_000), 11, 2**24 + 1]
    experts = {"num_experts": 4, "num_experts_per_tok": 1, "num_hidden_layers": count}
    pattern = {"model_type": "qwen3_moe", "decoder_sparse_step": 3, "mlp_only_layers": dense}
    routers = len(range(100_001, count, 3))
    assert f"decode bf16 NT 1x4x4096 count={routers} router" in layers(LLAMA | experts | pattern)


@pytest.mark.parametrize(
    "config",
    [
        LLAMA,
        LLAMA | {"model_type": "mixtral", "num_local_experts": 8, "num_experts_per_tok": 2},
        LLAMA | {"model_type": "qwen3_moe", "num_experts": 16, "moe_intermediate_size": 64},
        LLAMA | {"model_type": "qwen2_moe", "shared_expert_intermediate_size": 64},
        {"model_type": "gpt2", "n_embd": 64, "n_head": 2, "n_layer": 3, "n_inner": None},
    ],
)
def test_sizes_alone_choose_their_family(layers, config):
    sizes = {key: value for key, value in config.items() if key != "model_type"}
    assert layers(sizes) == layers({"text_config": sizes}) == layers(config)


def test_a_bare_decoder_has_no_head(layers):
    with_head = layers(LLAMA | {"architectures": ["LlamaForCausalLM"]}, "--tokens", 1)
    assert layers(LLAMA | {"architectures": ["LlamaModel"]}, "--tokens", 1) == with_head[:-1]


def test_numbers_as_python_writes_them_and_many_keys(layers):
    extras = {"limits": [0, math.inf, -math.inf, math.nan], '"NaN': "\\"}
    assert layers(LLAMA | extras | {f"key{i}": i for i in range(100_000)}) == layers(LLAMA)


def test_a_quantised_model(layers, tmp_path):
    scheme = {"quant_method": "awq", "bits": 4, "group_size": 64, "modules_to_not_convert": None}
    lines = layers(LLAMA | {"quantization_config": scheme}, "--tokens", 1)
    assert lines[0] == "decode bf16 NT 1x6144x4096 bits=4 group=64 count=32 qkv"
    assert lines[-1] == "decode bf16 NT 1x128256x4096 count=1 lm_head"
    plain = layers(LLAMA)
    for other in {"bits": 3}, {"quant_method": "fp8"}, {"modules_to_not_convert": ["o_proj"]}:
        assert layers(LLAMA | {"quantization_config": scheme | other}) == plain
        assert "listed unquantised" in tilemul("bench", "--list", "--model", tmp_path).stderr


BAD_MODELS = {
    "model_type is missing": '{"hidden_size": 64}',
    "model_type is missing;": '{"num_hidden_layers": 2, "kv_lora_rank": 512}',
    "model_type is 'jamba'": json.dumps({**LLAMA, "model_type": "jamba"}),
    "text_config.model_type is 'lfm2'": json.dumps(
        {"model_type": "llava", "text_config": {"model_type": "lfm2"}}
    ),
    "architectures is": json.dumps({**LLAMA, "architectures": ["LlamaForTokenClassification"]}),
    "per_layer_config is": json.dumps({**LLAMA, "per_layer_config": {"1": {"head_dim": 8}}}),
    "hidden_size is '1e+308'": json.dumps({**LLAMA, "hidden_size": math.inf}),
    "text_config.hidden_size is '-4'": json.dumps(
        {"model_type": "gemma3", "text_config": {"hidden_size": -4}}
    ),
    "hidden_size is null": json.dumps({**LLAMA, "hidden_size": None}),
    "num_attention_heads is '0'": json.dumps({**LLAMA, "num_attention_heads": 0}),
    "torch_dtype is 'float4'": json.dumps({**LLAMA, "torch_dtype": "float4"}),
    "--shapes": json.dumps({**LLAMA, "model_type": "deepseek_v3"}),
    "line 2": '{"hidden_size":\n}',
    "not an object": "[1]",
    "cannot be parsed": "[" * 1000000,
    "n_embd is a nested array": '/* " */ {"model_type": "gpt2", "n_embd": '
    + "[" * 1000000
    + "]" * 1000000
    + "}",
}


@pytest.mark.parametrize("words", BAD_MODELS)
def test_bad_models(tmp_path, words):
    config = write(tmp_path / "config.json", BAD_MODELS[words])
    assert words in refusal("bench", "--list", "--model", config)
