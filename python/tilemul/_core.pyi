from typing import Any, Literal

def matmul(
    a: Any,
    b: Any,
    *,
    out: Any = None,
    out_dtype: object = None,
    alpha: complex = 1.0,
    beta: complex = 0.0,
    bias: Any = None,
    activation: Literal["relu", "gelu", "gelu_tanh", "silu"] | None = None,
    scale_a: Any = None,
    scale_b: Any = None,
    gate: Any = None,
    residual: Any = None,
    precision: Literal["full", "fma", "tf32"] = "full",
    batch_invariant: bool = False,
    tile: tuple[int, int, int, int] | None = None,
    kernel: str | None = None,
    device: object = None,
) -> Any:
    """Return `activation(alpha * (scale_a * a) @ (scale_b * b) + beta * out + bias) + residual`."""

def set_num_threads(n: int) -> None:
    """Set the most threads that a CPU product uses. 0 restores the default."""

def get_num_threads() -> int:
    """Return the most threads that a CPU product uses."""

def explain(a: Any, b: Any, **options: Any) -> tuple[str, str, str, int]: ...
def tune(a: Any, b: Any, **options: Any) -> tuple[str, float, str, float, int, str]: ...
def grouped_matmul(
    a: Any,
    b: Any,
    offsets: Any,
    out: Any,
    out_dtype: object,
    activation: str | None,
    scale_a: Any,
    scale_b: Any,
    gate: Any,
    residual: Any,
) -> Any: ...
def devices() -> list[tuple[str, str, str, int, int]]: ...
def check(device: str, /) -> list[tuple[str, bool, str]]: ...
def version() -> str: ...
def allocate(like: Any, shape: tuple[int, ...], dtype: str, /) -> Any: ...
def device_of(array: Any, name: str, /) -> str: ...

class PackedArray:
    def __init__(
        self,
        data: Any,
        dtype: str,
        shape: tuple[int, ...],
        bits: int,
        group: int,
        format: str = "",
        activations: str = "",
    ) -> None: ...
    @property
    def data(self) -> Any: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> str: ...
    @property
    def bits(self) -> int | None: ...
    @property
    def group(self) -> int | None: ...
    @property
    def format(self) -> str | None: ...
    @property
    def activations(self) -> str | None: ...
    @property
    def nbytes(self) -> int: ...
    @property
    def device(self) -> str: ...

weight_formats: tuple[str, ...]

def pack(
    b: Any,
    bits: int,
    group: int,
    fields: dict[str, Any],
    unsigned_codes: bool,
    dtype: str,
    format: str,
    activations: str,
) -> tuple[Any, str, tuple[int, ...], int, int, str | None]: ...
def unpack(packed: PackedArray, /) -> Any: ...
def copy_bytes(data: Any, device: str, /) -> Any: ...

mma_default_helper: str

def mma_names(arch: str, /) -> list[str]: ...
def mma_describe(name: str, arch: str, /) -> dict[str, Any]: ...
def mma_layout(name: str, arch: str, /) -> dict[str, list[list[tuple[int, int, int]]]]: ...
def mma_execute(name: str, arch: str, a: Any, b: Any, sums: Any, /) -> None: ...
def mma_replay(a: Any, b: Any, arch: str, out_dtype: str, /) -> Any: ...
def mma_lower(name: str, /) -> str: ...
def mma_rewrite(shader: bytes, helper: str, /) -> bytes: ...
