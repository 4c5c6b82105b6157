"""What a product needs from an array library, beyond DLPack. Types go by tilemul's names."""

import functools
import sys
from typing import Any

import numpy as np

from tilemul import _core

_LONG_NAMES = {"f64": "float64", "f32": "float32", "f16": "float16", "bf16": "bfloat16"}
_DLPACK_CPU = 1

Axes = tuple[int, ...]


class Adapter:
    """Any DLPack library.

    Its arrays may be immutable, so a result is made in tilemul's memory and then handed over.
    Its streams are unknown, so a GPU product runs on the default stream and is waited for.
    """

    exchange_api: object = None  # DLPack's table of C functions, which replaces two methods.
    has_streams = False

    def __init__(self, module: Any) -> None:
        self.module = module

    def admit(self, array: Any, name: str) -> Any:
        """Return the array whose memory holds this argument's values, or raise."""
        return array

    def export(self, array: Any) -> object:
        """Return a DLPack capsule, whose values are ready for `stream`."""
        try:
            return array.__dlpack__(max_version=(1, 0))
        except TypeError:  # The library predates DLPack 1.
            return array.__dlpack__()

    def stream(self, device_index: int) -> int:
        """Return the handle of the caller's current stream."""
        return 0

    def copy(self, array: Any, dtype: str) -> Any:
        """Return a new array with the same values."""
        array = self.module.from_dlpack(array)
        return self.module.asarray(array, dtype=getattr(self.module, _LONG_NAMES[dtype]), copy=True)

    def empty(self, like: Any, gpu: int | None, shape: Axes, strides: Axes, dtype: str) -> Any:
        """Return a new row-major array on the device of `like`, whose index is `gpu`."""
        return _core.allocate(like, shape, dtype)

    def adopt(self, result: Any) -> Any:
        """Without streams: turn what `empty` made into one of the library's arrays."""
        if self.module is np and result.__dlpack_device__()[0] != _DLPACK_CPU:
            return result
        return self.module.from_dlpack(result)

    def written(self, out: Any) -> None:
        """Note that the caller's array has changed."""


class TorchAdapter(Adapter):
    """PyTorch, on the CPU, CUDA and ROCm."""

    has_streams = True

    def __init__(self, module: Any) -> None:
        super().__init__(module)
        self.exchange_api = getattr(module.Tensor, "__dlpack_c_exchange_api__", None)
        self.dtypes = {short: getattr(module, name) for short, name in _LONG_NAMES.items()}
        # The allocators that torch.compile's code calls skip the argument parser and the
        # dispatcher, which are two thirds of new_empty. They are private, so they may be missing.
        compiled = getattr(getattr(module._C, "_dynamo", None), "guards", None)
        self.empty_on_cpu = getattr(compiled, "_empty_strided_cpu", None)
        self.empty_on_current_gpu = getattr(compiled, "_empty_strided_cuda", None)
        self.current_gpu = getattr(module._C, "_cuda_getDevice", module.cuda.current_device)

    def admit(self, array: Any, name: str) -> Any:
        if array.requires_grad and self.module.is_grad_enabled():
            raise ValueError(
                f"matmul: {name} requires a gradient, which tilemul.matmul does not record; "
                f"pass {name}.detach(), or call it under torch.no_grad()"
            )
        if not array.is_neg():
            return array
        if name == "out":
            raise ValueError("matmul: out is a lazily negated view; pass out.resolve_neg()")
        return array.resolve_neg()

    def export(self, array: Any) -> object:
        return self.module.utils.dlpack.to_dlpack(array)

    def stream(self, device_index: int) -> int:
        return int(self.module.cuda.current_stream(device_index).cuda_stream)

    def copy(self, array: Any, dtype: str) -> Any:
        return array.to(self.dtypes[dtype], copy=True)

    def empty(self, like: Any, gpu: int | None, shape: Axes, strides: Axes, dtype: str) -> Any:
        if gpu is None and self.empty_on_cpu:
            return self.empty_on_cpu(shape, strides, self.dtypes[dtype])
        if gpu is not None and self.empty_on_current_gpu and gpu == self.current_gpu():
            return self.empty_on_current_gpu(shape, strides, self.dtypes[dtype])
        return like.new_empty(shape, dtype=self.dtypes[dtype])

    def written(self, out: Any) -> None:
        # Autograd must notice if it saved the old values. PyTorch 2.0 cannot be told.
        if tell := getattr(self.module.autograd.graph, "increment_version", None):
            tell(out)


class CupyAdapter(Adapter):
    """CuPy."""

    has_streams = True

    def export(self, array: Any) -> object:
        return array.__dlpack__(stream=-1)  # No wait: the product joins CuPy's own stream.

    def stream(self, device_index: int) -> int:
        with self.module.cuda.Device(device_index):
            return int(self.module.cuda.get_current_stream().ptr)

    def copy(self, array: Any, dtype: str) -> Any:
        with array.device:
            return array.astype(_LONG_NAMES[dtype])

    def empty(self, like: Any, gpu: int | None, shape: Axes, strides: Axes, dtype: str) -> Any:
        with like.device:
            return self.module.empty(shape, _LONG_NAMES[dtype])


@functools.cache
def _adapter(kind: type[Adapter], module: Any) -> Adapter:
    return kind(module)


def adapter_of(array: Any) -> Adapter | None:
    """Return the adapter for arrays of this one's type, or None if they do not speak DLPack."""
    if isinstance(array, np.generic) or not hasattr(array, "__dlpack__"):
        return None
    for name, base, kind in (("torch", "Tensor", TorchAdapter), ("cupy", "ndarray", CupyAdapter)):
        module = sys.modules.get(name)
        if module is not None and isinstance(array, getattr(module, base)):
            return _adapter(kind, module)
    namespace = array.__array_namespace__() if hasattr(array, "__array_namespace__") else np
    return _adapter(Adapter, namespace)


@functools.cache
def dtype_name(dtype: Any) -> str:
    """Return tilemul's name for a type of NumPy or PyTorch, or for the name of one."""
    name = np.dtype(dtype).name if isinstance(dtype, type) else str(dtype).rpartition(".")[2]
    for short, long in _LONG_NAMES.items():
        if name in (short, long):
            return short
    raise TypeError(f"matmul: out_dtype is {name}; use float64, float32, float16 or bfloat16")
