from typing import Any, Literal

def matmul(
    a: Any,
    b: Any,
    *,
    out: Any = None,
    out_dtype: object = None,
    alpha: float = 1.0,
    beta: float = 0.0,
    precision: Literal["full", "fma", "tf32"] = "full",
    batch_invariant: bool = False,
    tile: tuple[int, int, int, int] | None = None,
    kernel: str | None = None,
    device: object = None,
) -> Any:
    """Return `alpha * (a @ b) + beta * out`, by the shape rules of `numpy.matmul`."""

def set_num_threads(n: int) -> None:
    """Set the most threads that a CPU product uses. 0 restores the default."""

def get_num_threads() -> int:
    """Return the most threads that a CPU product uses."""

def explain(a: Any, b: Any, **options: Any) -> tuple[str, str, str, int]: ...
def devices() -> list[tuple[str, str, str, int, int]]: ...
def check(device: str, /) -> list[tuple[str, bool, str]]: ...
def version() -> str: ...
def allocate(like: Any, shape: list[int], dtype: str, /) -> Any: ...
