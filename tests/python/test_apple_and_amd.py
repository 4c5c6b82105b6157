"""kDLMetal and kDLROCM arrays: on the stand-in runtimes, and on the real thing where it is."""

import sys
from pathlib import Path

import numpy as np
import pytest
from workbench import BUILD, run

import tilemul

STAND_INS = BUILD / "tests/emulator/stand_in"


@pytest.mark.parametrize(
    ("scenario", "device"),
    [
        ("any_library", "metal"),
        ("mlx", "metal"),
        ("pytorch", "metal"),
        ("any_library", "hip:1"),
        ("pytorch", "hip:1"),
    ],
)
def test_on_a_stand_in(scenario, device):
    runtime = STAND_INS / ("libobjc.A.dylib" if device == "metal" else "libamdhip64.so.7")
    if not runtime.exists():
        pytest.skip("the stand-in runtimes are built on x86-64 Linux")
    environment = {"PYTHONPATH": BUILD / "python", "TILEMUL_CACHE_DIR": STAND_INS / "kernels"}
    script = Path(__file__).with_name("stand_in_arrays.py")
    run(sys.executable, script, runtime, scenario, device, env=environment)


def test_mlx():
    mx = pytest.importorskip("mlx.core")
    a = mx.arange(24, dtype=mx.float32).reshape(4, 6)[1:]
    result = tilemul.matmul(a, a.T)
    assert isinstance(result, mx.array)
    np.testing.assert_array_equal(np.array(result), np.array(a @ a.T))


def test_pytorch_on_an_apple_gpu():
    torch = pytest.importorskip("torch")
    if not torch.backends.mps.is_available():
        pytest.skip("needs an Apple GPU")
    a = torch.arange(24.0, device="mps").reshape(4, 6)[1:]
    torch.testing.assert_close(tilemul.matmul(a, a.T), a @ a.T, rtol=0, atol=0)
