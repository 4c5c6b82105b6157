"""Damages small checkpoints at random. `from_pretrained` must load each, or refuse it clearly.

usage: checkpoint_fuzzer.py SECONDS [READER...]

A load takes too long for a fuzzer that flips bits blindly, so the damage follows each format's
structure. A finding is printed with its reader and seed, from which `Fuzzer.attempt` repeats it.
"""

import faulthandler
import json
import random
import resource
import shutil
import sys
import tempfile
import time
import traceback
from pathlib import Path

from checkpoints import SETTINGS, build, safetensors, save, transformers, write, write_gguf
from torch_networks import torch

import tilemul

NUMBERS = [-2, -1, 0, 1, 2, 3, 4, 7, 8, 16, 31, 32, 64, 128, 255, 2**31, 2**32 + 1, 2**63, 10**30]
VALUES = [*NUMBERS, None, True, False, 0.5, 4.0, float("nan"), float("inf"), "", "4", "(", "re:("]
VALUES += ["a/b", "\0", "\ud800", "group", "block", [], [None], [1, 2], ["("], [[]], {}, {"(": {}}]
VALUES += [{"a": 1}, {"a": None}, {"a": "b"}, {"__float__": "x"}, {"": {"bits": 8}}]
KEYS = """dynamic tied format checkpoint_format model_file_base_name actorder block_structure
symmetric desc_act group_size targets text_config quantization compression_config architectures
layer_types torch_dtype gguf_rope_divisors scale_fmt""".split()  # noqa: SIM905
"""That the readers look for, and the samples may lack."""
DTYPES = torch.bool, torch.uint8, torch.int8, torch.int32, torch.int64, torch.float8_e4m3fn
DTYPES += torch.float16, torch.bfloat16, torch.float32, torch.float64


def damaged_value(dice, value):
    """Change, add or remove one value, at any depth."""
    if isinstance(value, dict) and value and dice.random() < 0.95:
        key = dice.choice(list(value))
        nested = [each for each in value if isinstance(value[each], dict)]
        if nested and dice.random() < 0.6:
            key = dice.choice(nested)
        elif (throw := dice.random()) < 0.15:
            return {name: each for name, each in value.items() if name != key}
        elif throw < 0.4:
            key = dice.choice(KEYS)
        return value | {key: damaged_value(dice, value.get(key))}
    if isinstance(value, list) and value and dice.random() < 0.6:
        index = dice.randrange(len(value))
        return [*value[:index], damaged_value(dice, value[index]), *value[index + 1 :]]
    return dice.choice(NUMBERS if type(value) is int and dice.random() < 0.6 else VALUES)


def damaged_bytes(dice, data, header):
    """Cut the file short, or change a few of its first `header` bytes."""
    at, throw = dice.randrange(header), dice.random()
    if throw < 0.05:
        return data[: dice.choice([at, dice.randrange(len(data))])]
    if throw < 0.6:  # Onto a number, which in a binary header has zeros after it.
        numbers = [i for i in range(1, header - 4) if data[i] and not any(data[i + 1 : i + 3])]
        at = dice.choice(numbers or [at])
    patch = dice.choice(
        [
            bytes([data[at] ^ 1 << dice.randrange(8)]),
            bytes([dice.choice(NUMBERS[2:15])]),
            dice.randbytes(dice.randint(1, 4)),
            (dice.choice(NUMBERS) % 2**64).to_bytes(8, "little")[: dice.choice([4, 8])],
        ]
    )
    return data[:at] + patch + data[at + len(patch) :]


def damaged_tensor(dice, tensor):
    octets = tensor.flatten().view(torch.uint8).clone()
    match dice.randrange(6):
        case 0:
            return tensor.float().to(dice.choice(DTYPES))
        case 1:
            return dice.choice([tensor[None], tensor.flatten(), tensor.flatten()[0]])
        case 2 if tensor.ndim:
            axis = dice.randrange(tensor.ndim)
            return tensor.narrow(axis, 0, dice.randrange(tensor.shape[axis]))
        case 3 if bytes(octets[:2]) == b'{"':
            text = json.dumps(damaged_value(dice, json.loads(bytes(octets))))
            return torch.tensor(list(text.encode()), dtype=torch.uint8)
        case 3 | 4 if tensor.dtype in (torch.int32, torch.int64):
            words = octets.view(tensor.dtype)
            words[dice.randrange(len(words))] = dice.choice(NUMBERS[:15])
        case 4:
            octets.fill_(dice.choice([0, 127, 255]))
        case _:
            octets[dice.randrange(len(octets))] = dice.randrange(256)
    return octets.view(tensor.dtype).view(tensor.shape)


def damage_settings(dice, folder):
    file = dice.choice([folder / "config.json", *sorted(folder.glob("*.json"))])
    if dice.random() < 0.05:
        file.write_bytes(damaged_bytes(dice, file.read_bytes(), file.stat().st_size))
    else:
        file.write_text(json.dumps(damaged_value(dice, json.loads(file.read_text()))))


def damage_safetensors(dice, folder):
    file = dice.choice(sorted(folder.glob("*.safetensors")))
    data = file.read_bytes()
    end = 8 + int.from_bytes(data[:8], "little")
    if dice.random() < 0.3:
        file.write_bytes(damaged_bytes(dice, data, end))
    else:
        header = json.dumps(damaged_value(dice, json.loads(data[8:end]))).encode()
        file.write_bytes(len(header).to_bytes(8, "little") + header + data[end:])


def damage_tensors(dice, folder):
    file = dice.choice(sorted(folder.glob("*.safetensors")))
    tensors = {name: each.clone() for name, each in sorted(safetensors.load_file(file).items())}
    name = dice.choice(list(tensors))
    tensor, throw = tensors.pop(name), dice.random()
    if throw < 0.85:
        tensors[name] = damaged_tensor(dice, tensor)
    elif throw < 0.95:  # Under the name of another layer.
        layer = dice.choice([name, *tensors]).rpartition(".")[0]
        tensors |= {name: tensor, f"{layer}.{name.rpartition('.')[2]}": tensor}
    save(tensors, file)


def damage_gguf(dice, folder):
    file = dice.choice(sorted(folder.iterdir()))
    data = file.read_bytes()
    header = len(data) if dice.random() < 0.05 else data.rindex(b".weight") + 48
    file.write_bytes(damaged_bytes(dice, data, header))


READERS = {
    "settings": damage_settings,
    "safetensors": damage_safetensors,
    "tensors": damage_tensors,
    "gguf": damage_gguf,
}


def write_safetensors_samples(root):
    small = {"hidden_size": 64, "intermediate_size": 96}
    for name, settings in SETTINGS.items():
        write(root / name, build(tie_word_embeddings="gptq" in name, **small), settings)
    write(root / "mxfp4", build("gpt_oss", **small), {"quant_method": "mxfp4"}, "^$")
    write(root / "experts", build("mixtral", **small), SETTINGS["gptq-act-order"])
    build(**small).save_pretrained(root / "shards", max_shard_size="40KB")
    for name in "gptq", "nf4", "experts":
        tilemul.torch.from_pretrained(root / name).save_pretrained(root / f"saved-{name}")
    for name, file in ("gptq-40", "quantize_config.json"), ("nvfp4", "hf_quant_config.json"):
        config = json.loads((root / name / "config.json").read_text())
        own = config.pop("quantization_config")
        (root / name / "config.json").write_text(json.dumps(config))
        (root / name / file).write_text(json.dumps({"quantization": own} if "hf" in file else own))


def write_gguf_samples(root):
    for family, architecture, kinds, options in [
        ("llama", "llama", "Q4_K Q5_K Q6_K", {"divisors": torch.ones(8)}),
        ("qwen3", "qwen3", "Q4_0 Q4_1 Q5_1 Q8_0", {"split_max_tensors": 8}),
        ("mixtral", "llama", "Q8_0", {}),
        ("qwen2_moe", "qwen2moe", "Q4_0", {}),
    ]:
        (root / family).mkdir(parents=True)
        stock = build(family, hidden_size=256, intermediate_size=32)
        write_gguf(root / family / "model.gguf", stock, architecture, kinds.split(), **options)


class Fuzzer:
    def __init__(self, folder):
        self.folder = folder
        write_safetensors_samples(folder / "safetensors")
        write_gguf_samples(folder / "gguf")

    def attempt(self, reader, seed):
        """Whether the checkpoint loads. Any exception is a finding."""
        dice, case = random.Random(seed), self.folder / "case"
        samples = sorted((self.folder / ("gguf" if reader == "gguf" else "safetensors")).iterdir())
        shutil.rmtree(case, ignore_errors=True)
        shutil.copytree(dice.choice(samples), case, ignore=shutil.ignore_patterns("floats"))
        READERS[reader](dice, case)
        try:
            model = tilemul.torch.from_pretrained(case)
        except ValueError as error:
            if str(error).startswith("from_pretrained: "):
                return False
            raise
        if reader != "settings":  # Transformers takes some settings that its models fail on.
            with torch.no_grad():
                model(torch.tensor([[1, 44]]))
        return True


def main(seconds, *readers):
    resource.setrlimit(resource.RLIMIT_DATA, (4 << 30, 4 << 30))
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    places = set()
    with tempfile.TemporaryDirectory() as folder:
        fuzzer = Fuzzer(Path(folder))
        for reader in readers or READERS:
            first = seed = random.randrange(10**9)
            loaded, end = 0, time.process_time() + float(seconds)
            while time.process_time() < end:
                print(f"{reader} {seed}", end="\r", flush=True)  # It stays if the process dies.
                faulthandler.dump_traceback_later(60, exit=True)
                try:
                    loaded += fuzzer.attempt(reader, seed)
                except Exception as error:
                    place = traceback.extract_tb(error.__traceback__)[-1][:2]
                    if place not in places:
                        print(f"{reader} {seed}: {traceback.format_exc()}")
                    places.add(place)
                seed += 1
            print(f"{reader}: {seed - first} checkpoints, of which {loaded} loaded")
    return f"{len(places)} findings" if places else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
