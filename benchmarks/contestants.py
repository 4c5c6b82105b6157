"""The frameworks that frameworks.py races, each behind the same few methods.

Operands arrive as NumPy arrays on the host, and as PyTorch tensors on an NVIDIA GPU.
"""

import importlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Multiply = Callable[[Any, Any, Any], Any]
"""Takes a, b and out, and returns the product, which need not be `out`."""


class UnsupportedError(Exception):
    """The framework cannot run this case, or not at a speed that is worth waiting for."""


class Framework:
    name: str
    module_name: str
    devices: tuple[str, ...]
    can_be_captured = True
    """Whether a CUDA graph records its work."""

    def __init__(self, device: str) -> None:
        self.device = device
        self.module: Any = importlib.import_module(self.module_name)

    def version(self) -> str:
        return str(self.module.__version__)

    def library(self) -> str:
        """The BLAS that does its work, where that is known."""
        return ""

    def describe(self) -> dict[str, str]:
        facts = {"name": self.name, "version": self.version(), "kernel": self.library()}
        processor = Path("/proc/cpuinfo")
        if "mkl" in facts["kernel"] and processor.exists() and "AMD" in processor.read_text():
            facts["warning"] = "generic kernels for this processor"
        return {key: value for key, value in facts.items() if value}

    def adopt(self, array: Any) -> Any:
        """The same values and layout as an array of its own. This is not timed."""
        return array

    def routines(self, dtype: str) -> dict[str, Multiply]:
        """Its ways to multiply. The fastest counts."""
        raise NotImplementedError

    def export(self, array: Any) -> Any:
        """A result as NumPy's or PyTorch's, to be checked."""
        return array

    def wait(self) -> None:
        """Returns once work that is not in PyTorch's stream has finished."""


class Tilemul(Framework):
    name = module_name = "tilemul"
    devices = ("cpu", "cuda", "metal")

    def routines(self, dtype: str) -> dict[str, Multiply]:
        matmul = self.module.matmul
        if self.device == "metal":  # From host arrays, so its copies are timed too.
            return {"": lambda a, b, out: matmul(a, b, out=out, device="metal")}
        return {"": lambda a, b, out: matmul(a, b, out=out)}


class NumPy(Framework):
    name, module_name = "NumPy", "numpy"
    devices = ("cpu",)

    def library(self) -> str:
        try:
            pools = importlib.import_module("threadpoolctl").threadpool_info()
        except ImportError:
            return ""
        blas = [pool for pool in pools if pool["internal_api"] in ("openblas", "mkl", "blis")]
        # A wheel brings its own. Elsewhere, there is one for the whole environment.
        blas.sort(key=lambda pool: "numpy" not in pool["filepath"])
        keys = "internal_api", "version", "architecture"
        return " ".join(str(pool[key]) for pool in blas[:1] for key in keys if pool.get(key))

    def routines(self, dtype: str) -> dict[str, Multiply]:
        if dtype not in ("f32", "f64"):
            raise UnsupportedError(f"only plain loops for {dtype}")
        matmul = np.matmul
        return {"matmul": lambda a, b, out: matmul(a, b, out=out)}


class PyTorch(Framework):
    name, module_name = "PyTorch", "torch"
    devices = ("cpu", "cuda")

    def __init__(self, device: str) -> None:
        super().__init__(device)
        # The same job as tilemul's: sums in f32, rounded once.
        settings = self.module.backends.cuda.matmul
        settings.allow_fp16_reduced_precision_reduction = False
        settings.allow_bf16_reduced_precision_reduction = False

    def library(self) -> str:
        return "mkl" if self.device == "cpu" and self.module.backends.mkl.is_available() else ""

    def adopt(self, array: Any) -> Any:
        if not isinstance(array, np.ndarray):
            return array
        if array.dtype.name == "bfloat16":
            return self.module.from_numpy(array.view(np.int16)).view(self.module.bfloat16)
        return self.module.from_numpy(array)

    def routines(self, dtype: str) -> dict[str, Multiply]:
        matmul = self.module.matmul
        return {"matmul": lambda a, b, out: matmul(a, b, out=out)}


class Triton(Framework):
    name, module_name = "Triton", "triton"
    devices = ("cuda",)

    def routines(self, dtype: str) -> dict[str, Multiply]:
        if dtype == "f64":
            raise UnsupportedError("no kernel for f64")
        routines: dict[str, Multiply] = importlib.import_module("triton_matmul").routines(dtype)
        return routines


class Mlx(Framework):
    name, module_name = "MLX", "mlx.core"
    devices = ("cpu", "metal")

    def __init__(self, device: str) -> None:
        super().__init__(device)
        self.module.set_default_device(self.module.cpu if device == "cpu" else self.module.gpu)

    def adopt(self, array: Any) -> Any:
        mx = self.module
        if not array.flags.c_contiguous:
            return self.adopt(array.swapaxes(-1, -2)).swapaxes(-1, -2)
        values = array.astype(np.float32) if array.itemsize == 2 else array
        result = mx.array(values, dtype=getattr(mx, array.dtype.name))
        mx.eval(result)
        return result

    def routines(self, dtype: str) -> dict[str, Multiply]:
        if dtype == "f64" and self.device != "cpu":
            raise UnsupportedError("no f64 on a GPU")

        def multiply(a: Any, b: Any, out: Any) -> Any:
            product = a @ b
            self.module.eval(product)
            return product

        return {"matmul": multiply}

    def export(self, array: Any) -> Any:
        return np.array(array.astype(self.module.float32) if array.itemsize == 2 else array)


class Tinygrad(Framework):
    name = module_name = "tinygrad"
    devices = ("cpu", "cuda", "metal")
    can_be_captured = False

    def version(self) -> str:
        return str(importlib.import_module("importlib.metadata").version("tinygrad"))

    def adopt(self, array: Any) -> Any:
        on_host = isinstance(array, np.ndarray)
        if not (array.flags.c_contiguous if on_host else array.is_contiguous()):
            return self.adopt(array.swapaxes(-1, -2)).transpose(-1, -2)
        dtype = getattr(self.module.dtypes, str(array.dtype).removeprefix("torch."))
        wide = as_float64(array).astype(np.float64 if dtype.itemsize == 8 else np.float32)
        return self.module.Tensor(wide, device=self.device.upper()).cast(dtype).realize()

    def routines(self, dtype: str) -> dict[str, Multiply]:
        compiled = self.module.TinyJit(lambda a, b: (a @ b).realize())
        return {"jit": lambda a, b, out: compiled(a, b)}

    def export(self, array: Any) -> Any:
        return (array.float() if array.dtype.itemsize == 2 else array).numpy()

    def wait(self) -> None:
        self.module.Device[self.device.upper()].synchronize()


PEERS = (NumPy, PyTorch, Triton, Mlx, Tinygrad)


def as_float64(array: Any) -> Any:
    """A NumPy array or a PyTorch tensor, as NumPy's float64."""
    if isinstance(array, np.ndarray):
        return array.astype(np.float64)
    return array.double().cpu().numpy()
