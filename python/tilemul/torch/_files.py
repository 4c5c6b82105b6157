"""A checkpoint's files, in a folder or on the Hugging Face Hub, and the tensors in them."""

import json
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any, NoReturn

import safetensors
import torch
from torch import Tensor
from transformers.utils import cached_file

_MOST_MAPPED_BYTES = 32 << 20
"""Pages that were read stay in the process until their file is closed, so it is then opened anew.
Doing that for every tensor would parse a mixture's header of megabytes thousands of times."""


def refuse(problem: str) -> NoReturn:
    raise ValueError(f"from_pretrained: {problem}") from None


def find(source: str, name: str) -> Path | None:
    """Return a file of a folder or of a repository, which is downloaded, or None if it has none."""
    if Path(source).is_dir():
        return Path(source, name) if Path(source, name).is_file() else None
    path = cached_file(source, name, _raise_exceptions_for_missing_entries=False)
    return path and Path(path)


def _untagged(entries: dict[str, Any]) -> Any:
    """JSON has no infinity, so Transformers writes `{"__float__": "Infinity"}`."""
    return float(entries["__float__"]) if entries.keys() == {"__float__"} else entries


def read_json(source: str, name: str) -> dict[str, Any] | None:
    if (path := find(source, name)) is None:
        return None
    try:
        content = json.loads(path.read_bytes(), object_hook=_untagged)
    except (TypeError, ValueError) as error:
        refuse(f"{path} is not JSON: {error}")
    if not isinstance(content, dict):
        refuse(f"{path} holds no JSON object")
    return content


class Tensors:
    """The tensors of a checkpoint, by the model's names for them. Each is read when asked for."""

    def __init__(self, stored_names: dict[str, str], files: Collection[Path]) -> None:
        self.stored_names = stored_names
        self.total_bytes = sum(file.stat().st_size for file in files)
        self.unread = set(stored_names)

    def __contains__(self, name: str) -> bool:
        return name in self.stored_names

    def rename(self, new_name: Callable[[str], str]) -> None:
        self.stored_names = {new_name(name): each for name, each in self.stored_names.items()}
        self.unread = set(self.stored_names)

    def label(self, name: str) -> str:
        """The name that the file has for a tensor."""
        return self.stored_names.get(name, name)

    def check_shape(self, name: str, shape: Sequence[int], expected: Sequence[int]) -> None:
        if tuple(shape) != tuple(expected):
            refuse(
                f"{self.label(name)} has shape {tuple(shape)}, but the configuration needs "
                f"{tuple(expected)}"
            )

    def read(
        self, name: str, shape: Sequence[int] | None, dtypes: Collection[torch.dtype]
    ) -> Tensor:
        """Return a tensor, which may lie in a mapped file. A single value may have any shape."""
        if name not in self:
            refuse(f"the checkpoint has no tensor {name}")
        tensor = self._load(name)
        self.unread.discard(name)
        if tensor.dtype not in dtypes:
            wanted = " or ".join(map(str, dtypes))
            refuse(f"{self.label(name)} is {tensor.dtype}, but its format needs {wanted}")
        if shape is None:
            return tensor
        if tensor.numel() == 1 and set(shape) <= {1}:
            return tensor.reshape(tuple(shape))
        self.check_shape(name, tensor.shape, shape)
        return tensor

    def _load(self, name: str) -> Tensor:
        raise NotImplementedError


def _damage(path: Path) -> str | None:
    """Which tensor makes a file invalid. The library's own errors do not always say."""
    size = path.stat().st_size
    try:
        with path.open("rb") as file:
            length = int.from_bytes(file.read(8), "little")
            header = json.loads(file.read(min(length, size)))
        header.pop("__metadata__", None)
        for name, entry in sorted(header.items(), key=lambda item: item[1]["data_offsets"]):
            start, end = entry["data_offsets"]
            if 8 + length + end > size:
                return f"it ends before {name} does; download it again"
            bits = "".join(filter(str.isdigit, entry["dtype"].partition("_")[0])) or "8"
            if torch.Size(entry["shape"]).numel() * int(bits) != 8 * (end - start):
                return f"the bytes of {name} do not match its shape"
    except (AttributeError, KeyError, TypeError, ValueError):
        return None  # The header itself is damaged.
    return None


class Safetensors(Tensors):
    """One file, or the shards that an index lists."""

    def __init__(self, source: str, variant: str | None, stem: str = "model") -> None:
        suffix = f".{variant}" if variant else ""
        single = f"{stem}{suffix}.safetensors"
        listed: dict[str, str] = {}
        if find(source, single) is None:
            index = read_json(source, f"{stem}.safetensors.index{suffix}.json")
            if index is None or not isinstance(index.get("weight_map"), dict):
                refuse(
                    f"{source} has neither {single} nor an index of its shards; pickled weights, "
                    "such as pytorch_model.bin, are not read"
                )
            listed = {name: str(shard) for name, shard in index["weight_map"].items()}
        self._paths: dict[str, Path] = {}
        self._open_path: Path | None = None
        self._mapped_bytes = 0
        for shard, example in ({v: k for k, v in listed.items()} or {single: ""}).items():
            if Path(shard).name != shard or (path := find(source, shard)) is None:
                refuse(f"{example} is in {shard}, which is not a file of {source}")
            for name in self._names_in(path):
                if listed.get(name, shard) == shard:
                    self._paths[name] = path
        for name, shard in listed.items():
            if name not in self._paths:
                refuse(f"the index lists {name} in {shard}, which does not hold it")
        super().__init__({name: name for name in self._paths}, set(self._paths.values()))

    @staticmethod
    def _names_in(path: Path) -> list[str]:
        try:
            with safetensors.safe_open(path, "pt") as file:
                return list(file.keys())
        except safetensors.SafetensorError as error:
            refuse(f"{path} is damaged: {_damage(path) or error}")

    def _load(self, name: str) -> Tensor:
        path = self._paths[self.label(name)]
        if path != self._open_path or self._mapped_bytes > _MOST_MAPPED_BYTES:
            self._file = safetensors.safe_open(path, "pt")
            self._open_path, self._mapped_bytes = path, 0
        tensor = self._file.get_tensor(self.label(name))
        self._mapped_bytes += tensor.nbytes
        return tensor
