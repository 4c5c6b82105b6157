"""What a product needs from an array library, beyond DLPack. Types go by tilemul's names."""

import functools
import sys
from typing import Any

import numpy as np

from tilemul import _core

LONG_NAMES = {
    "f64": "float64",
    "f32": "float32",
    "f16": "float16",
    "bf16": "bfloat16",
    "e4m3": "float8_e4m3fn",
    "e5m2": "float8_e5m2",
    "i8": "int8",
    "i32": "int32",
    "c64": "complex64",
    "c128": "complex128",
}
_DLPACK_CPU = 1
_INT32_MAX = 2**31 - 1
_USE_LINEAR = "or use the operator tilemul.torch.linear"

Axes = tuple[int, ...]


class Adapter:
    """Any DLPack library.

    Its arrays may be immutable, so a result is made in tilemul's memory and then handed over.
    Its streams are unknown, so a GPU product runs on the default stream and is waited for.
    """

    exchange_api: object = None  # DLPack's table of C functions, which replaces two methods.
    has_streams = False
    on_metal: "Adapter | None" = None  # Takes over for arrays that are on an Apple GPU.

    def __init__(self, module: Any) -> None:
        self.module = module

    def admit(self, array: Any, name: str) -> Any:
        """Return the array whose memory holds this argument's values, or raise."""
        return array

    def export(self, array: Any, is_out: bool) -> object:
        """Return a DLPack capsule, whose values are ready for `stream`."""
        try:
            return array.__dlpack__(max_version=(1, 0), **({"copy": False} if is_out else {}))
        except TypeError:  # The library predates DLPack 1.
            return array.__dlpack__()
        except BufferError as error:
            if not is_out:
                raise
            raise ValueError(f"tilemul: out cannot be exported without a copy: {error}") from error

    def byte_type(self, array: Any) -> str:
        """Return the type of an array that `export` gave as int8."""
        return "i8"

    def byte_offset(self, array: Any) -> int:
        """On Metal: return the offset into the array's buffer that `export` leaves out."""
        return 0

    def stream(self, device_index: int) -> int:
        """Return the handle of a stream in which a product follows the caller's work so far."""
        return 0

    def copy(self, array: Any, dtype: str) -> Any:
        """Return a new array with the same values."""
        array = self.module.from_dlpack(array)
        return self.module.asarray(array, dtype=getattr(self.module, LONG_NAMES[dtype]), copy=True)

    def on_host(self, array: Any) -> Any:
        """Return integers as a NumPy array, which shares their memory if it can."""
        is_there = array.__dlpack_device__()[0] == _DLPACK_CPU
        return np.from_dlpack(array) if is_there else np.asarray(array)

    def saturate(self, array: Any, signed: bool) -> Any:
        """Return integers of 32 bits or more, clipped to the range of int32."""
        return self.module.clip(array, -_INT32_MAX - 1 if signed else 0, _INT32_MAX)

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

    def constant(self, array: Any) -> Any:
        """Return the array without any record of gradients."""
        return array

    def place(self, array: Any, device: str) -> Any:
        """Return packed bytes from the host as an array of this library, on the device."""
        return self.adopt(array if device == "cpu" else _core.copy_bytes(array, device))


class TorchAdapter(Adapter):
    """PyTorch, on the CPU, CUDA and ROCm. `TorchChecks`, in C++, asks first about each tensor."""

    has_streams = True

    def __init__(self, module: Any) -> None:
        super().__init__(module)
        self.exchange_api = getattr(module.Tensor, "__dlpack_c_exchange_api__", None)
        self.dtypes = {short: getattr(module, name, None) for short, name in LONG_NAMES.items()}
        # The allocators that torch.compile's code calls skip the argument parser and the
        # dispatcher, which are two thirds of new_empty. They are private, so they may be missing.
        compiled = getattr(getattr(module._C, "_dynamo", None), "guards", None)
        self.empty_on_cpu = getattr(compiled, "_empty_strided_cpu", None)
        self.empty_on_current_gpu = getattr(compiled, "_empty_strided_cuda", None)
        self.current_gpu = getattr(module._C, "_cuda_getDevice", module.cuda.current_device)
        if type(self) is TorchAdapter:
            self.on_metal = MpsAdapter(module)

    def refuse_derivatives(self, array: Any, name: str) -> None:
        """Raise for a tensor whose gradient or tangent would be lost."""
        torch = self.module
        if array.requires_grad and torch.is_grad_enabled():
            raise ValueError(
                f"tilemul: {name} requires a gradient, which this call does not record; "
                f"pass {name}.detach(), call it under torch.no_grad(), {_USE_LINEAR}"
            )
        unpack_dual = torch.autograd.forward_ad.unpack_dual
        if torch._C._is_fwd_grad_enabled() and unpack_dual(array).tangent is not None:
            raise ValueError(
                f"tilemul: {name} has a tangent, which this call would drop; "
                f"pass {name}.detach(), {_USE_LINEAR}"
            )

    def admit(self, array: Any, name: str) -> Any:
        plain_dispatch = self.module.Tensor.__torch_dispatch__
        if array.__torch_dispatch__ is plain_dispatch and not array.is_neg():
            return array
        # Only its operators know its values.
        kind = "lazily negated view" if array.is_neg() else type(array).__name__
        if name == "out":
            raise ValueError(f"tilemul: out is a {kind}; pass a plain tensor")
        if array.is_neg() and array.untyped_storage().nbytes() == 0:
            self.refuse_memory(array, name)  # Cloning it would crash.
        values = array.clone()
        if values.__torch_dispatch__ is not plain_dispatch:
            raise TypeError(
                f"tilemul: {name} is a {kind}, whose memory does not hold its values; "
                f"pass a plain tensor, {_USE_LINEAR}"
            )
        return values

    def refuse_memory(self, array: Any, name: str) -> None:
        """Raise for a tensor whose storage has no address, unless it is merely empty."""
        torch = self.module
        causes = {
            "it is on the meta device": array.is_meta,
            f"its layout is {array.layout}": array.layout != torch.strided,
            "it is functionalised": torch._is_functional_tensor(array),
            "torch.func is transforming it": torch._C._functorch.is_functorch_wrapped_tensor(array),
            "it is a zero tensor": array._is_zerotensor(),
            "its storage has been freed": array.numel() > 0,
        }
        if cause := next(filter(causes.get, causes), None):
            raise TypeError(
                f"tilemul: {name} has no strided memory, because {cause}; pass a plain tensor"
            )

    def refuse_tracers(self) -> None:
        """Raise if operators are being recorded. The product would become a constant."""
        torch, keys = self.module, self.module._C._TorchDispatchModeKey
        modes = map(torch._C._get_dispatch_mode, (keys.PROXY, keys.FAKE, keys.FUNCTIONAL))
        if torch._C._is_tracing():
            tracer = "torch.jit.trace"
        elif any(modes) or torch._ops._get_dispatch_mode_pre_dispatch(keys.PROXY):
            tracer = "make_fx, torch.export or FakeTensorMode"
        else:
            return
        raise RuntimeError(
            f"tilemul: {tracer} cannot trace this call; make it outside the trace, {_USE_LINEAR}"
        )

    def export(self, array: Any, is_out: bool) -> object:
        if array.dtype in (self.dtypes["e4m3"], self.dtypes["e5m2"]):  # Older releases refuse them.
            array = array.view(self.module.int8)
        elif array.dtype in (self.dtypes["c64"], self.dtypes["c128"]) and array.is_conj():
            array = array.conj()  # The stored values.
        return self.module.utils.dlpack.to_dlpack(array)

    def byte_type(self, array: Any) -> str:
        return dtype_name(array.dtype)

    def stream(self, device_index: int) -> int:
        return int(self.module.cuda.current_stream(device_index).cuda_stream)

    def copy(self, array: Any, dtype: str) -> Any:
        shape, strides = array.shape, array.stride()
        span = 1 + sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True))
        if not 0 < span < array.numel():
            return array.to(self.dtypes[dtype], copy=True)
        # It is expanded, or a sliding window.
        line = array.as_strided((span,), (1,)).to(self.dtypes[dtype], copy=True)
        return line.as_strided(shape, strides)

    def on_host(self, array: Any) -> Any:
        return array.numpy(force=True)

    def saturate(self, array: Any, signed: bool) -> Any:
        if not signed:  # PyTorch converts these types, but does not clip or compare them.
            array = array.long()
            array = array.masked_fill(array < 0, _INT32_MAX)
        return super().saturate(array, signed)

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

    def constant(self, array: Any) -> Any:
        self.refuse_tracers()
        return array.detach()

    def place(self, array: Any, device: str) -> Any:
        name = device.replace("hip", "cuda").replace("metal", "mps")
        return self.module.from_dlpack(array).to(name, copy=True)


class MpsAdapter(TorchAdapter):
    """PyTorch on an Apple GPU. Its queue is hidden, so each side waits for the other."""

    has_streams = False

    def __init__(self, module: Any) -> None:
        super().__init__(module)
        self.exchange_api = None

    def export(self, array: Any, is_out: bool) -> object:
        # Some releases add a view's offset to the buffer's handle.
        return super().export(array.detach().as_strided(array.shape, array.stride(), 0), is_out)

    def byte_offset(self, array: Any) -> int:
        return int(array.storage_offset() * array.element_size())

    def stream(self, device_index: int) -> int:
        self.module.mps.synchronize()  # Also for earlier users of the result's memory.
        return 0

    def empty(self, like: Any, gpu: int | None, shape: Axes, strides: Axes, dtype: str) -> Any:
        return like.new_empty(shape, dtype=self.dtypes[dtype])

    def adopt(self, result: Any) -> Any:
        return result


class MlxAdapter(Adapter):
    """MLX, whose arrays are lazy. Releases without `from_dlpack` export host memory."""

    def admit(self, array: Any, name: str) -> Any:
        if name == "out":
            raise ValueError(
                "tilemul: out is an MLX array, whose buffer may be shared; leave it out"
            )
        self.module.eval(array)
        return array

    def copy(self, array: Any, dtype: str) -> Any:
        return array.astype(getattr(self.module, LONG_NAMES[dtype]))

    def adopt(self, result: Any) -> Any:
        return getattr(self.module, "from_dlpack", self.module.array)(result)


class CupyAdapter(Adapter):
    """CuPy."""

    has_streams = True

    def export(self, array: Any, is_out: bool) -> object:
        return array.__dlpack__(stream=-1)  # No wait: the product joins CuPy's own stream.

    def stream(self, device_index: int) -> int:
        with self.module.cuda.Device(device_index):
            return int(self.module.cuda.get_current_stream().ptr)

    def copy(self, array: Any, dtype: str) -> Any:
        with array.device:
            return array.astype(LONG_NAMES[dtype])

    def on_host(self, array: Any) -> Any:
        return array.get()

    def empty(self, like: Any, gpu: int | None, shape: Axes, strides: Axes, dtype: str) -> Any:
        with like.device:
            return self.module.empty(shape, LONG_NAMES[dtype])

    def place(self, array: Any, device: str) -> Any:
        if device == "cpu":
            return np.from_dlpack(array)
        with self.module.cuda.Device(int(device.partition(":")[2] or 0)):
            placed = self.module.asarray(np.from_dlpack(array))
            self.module.cuda.get_current_stream().synchronize()
            return placed


@functools.cache
def _adapter(kind: type[Adapter], module: Any) -> Adapter:
    return kind(module)


NUMPY = _adapter(Adapter, np)


def adapter_of(array: Any) -> Adapter | None:
    """Return the adapter for arrays of this one's type, or None if NumPy is to convert them."""
    if isinstance(array, (np.ndarray, np.generic)) or not hasattr(array, "__dlpack__"):
        return None
    for name, base, kind in (
        ("torch", "Tensor", TorchAdapter),
        ("cupy", "ndarray", CupyAdapter),
        ("mlx.core", "array", MlxAdapter),
    ):
        module = sys.modules.get(name)
        if module is not None and isinstance(array, getattr(module, base)):
            return _adapter(kind, module)
    namespace = array.__array_namespace__() if hasattr(array, "__array_namespace__") else np
    return _adapter(Adapter, namespace)


@functools.cache
def dtype_name(dtype: Any) -> str:
    """Return tilemul's name for a type of NumPy or PyTorch, or for the name of one."""
    name = np.dtype(dtype).name if isinstance(dtype, type) else str(dtype).rpartition(".")[2]
    for short, long in LONG_NAMES.items():
        if name in (short, long):
            return short
    raise TypeError(
        f"matmul: out_dtype is {name}; use float64, float32, float16, bfloat16, int32, "
        "complex128 or complex64"
    )


def device_name(device: object) -> str:
    """Return tilemul's name for a device. PyTorch calls AMD's GPUs cuda, and Apple's mps."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(device, torch.device):
        return str(device)
    if device.type == "mps":
        return "metal"
    return str(device).replace("cuda", "hip") if torch.version.hip else str(device)
