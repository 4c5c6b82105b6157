"""The overlay under programs that know nothing of it."""

import importlib.util
import sys

import pytest
from workbench import FULL, need, need_overlay, read_trace, run, run_python, traced_products

OVERLAY = need_overlay()
SCHEMES = [("", "", "c_int32"), ("", "64_", "c_int64")]
SCHEMES += [("scipy_", suffix, integer) for _, suffix, integer in SCHEMES]


def run_preloaded(code, folder):
    trace = folder / "trace.csv"
    run_python(code, env={"LD_PRELOAD": OVERLAY, "TILEMUL_TRACE": trace})
    return traced_products(trace)


def test_numpy(tmp_path):
    code = """
import numpy as np
for dtype in (np.float32, np.float64):
    a = np.arange(600, dtype=dtype).reshape(20, 30) % 7
    b = np.arange(1200, dtype=dtype).reshape(40, 30).T % 5
    expected = (a[:, :, None] * b).sum(axis=1)
    assert (a @ b == expected).all() and (a @ b[:, 0] == expected[:, 0]).all()
"""
    # NumPy's own self-check at import may come first. It words a gemv in column-major terms.
    assert run_preloaded(code, tmp_path)[-4:] == [
        "20x40x30 f32 NT",
        "20x1x30 f32 NN",
        "20x40x30 f64 NT",
        "20x1x30 f64 NN",
    ]


def test_a_tuned_host_keeps_small_structured_calls(tmp_path):
    code = """
import os
os.environ["OPENBLAS_NUM_THREADS"] = "1"
import numpy as np
for n in 20, 400:
    a = np.ones((n, n))
    assert (a.T @ a == n).all()
"""
    sides = {product.split("x")[0] for product in run_preloaded(code, tmp_path)}
    assert "400" in sides and "20" not in sides


def test_scipy(tmp_path):
    need(importlib.util.find_spec("scipy"), "SciPy")
    code = """
import numpy as np
from scipy.linalg import blas, solve
a, b = np.arange(6.0).reshape(2, 3), np.arange(12.0).reshape(3, 4)
assert np.allclose(solve(2 * np.eye(3) + 1, np.full(3, 5.0)), 1)  # Still SciPy's own LAPACK.
assert (blas.dgemm(2, a, b) == 2 * (a[:, :, None] * b).sum(axis=1)).all()
assert (blas.sgemv(1, a, np.ones(3)) == a.sum(axis=1)).all()
"""
    assert run_preloaded(code, tmp_path)[-2:] == ["2x4x3 f64 TT", "2x1x3 f32 TN"]


@pytest.mark.skipif(not FULL, reason="takes minutes")
@pytest.mark.parametrize("module", ["numpy.linalg", "scipy.linalg"])
def test_their_own_tests_pass(module, tmp_path):
    need(importlib.util.find_spec("scipy"), "SciPy")
    environment = {"LD_PRELOAD": OVERLAY, "TILEMUL_TRACE": tmp_path / "trace.csv"}
    command = "-m", "pytest", "-q", "-m", "not slow and not xslow", "--pyargs", module
    run(sys.executable, *command, env=environment, cwd=tmp_path, timeout=1800)
    assert {"f64", "c128"} <= {row["dtype"] for row in read_trace(tmp_path / "trace.csv")}


def test_nan_overlap_and_offsets_beyond_32_bits():
    code = f"""
import mmap, numpy as np
from ctypes import CDLL, c_float, c_void_p
sgemm = CDLL({str(OVERLAY)!r}).cblas_sgemm
def gemm(alpha, a, b, beta, c):
    stored = [part for x in (a, b, c) for part in (c_void_p(x.ctypes.data), x.strides[0] // 4)]
    sgemm(101, 111, 111, *c.shape, len(b), c_float(alpha), *stored[:4], c_float(beta), *stored[4:])
    return c
for n in 3, 70:  # A tiny product has a way of its own.
    a = np.arange(n * n, dtype="f4").reshape(n, n) % 5
    nans, square = np.full_like(a, np.nan), (a[:, :, None] * a).sum(axis=1)
    assert (gemm(1, a, a, 0, nans.copy()) == square).all()
    assert (gemm(0, nans, nans, 2, a.copy()) == 2 * a).all()
    assert (gemm(1, nans, nans[:0], 0, nans.copy()) == 0).all()
    assert (gemm(1, a, a, 0, a) == square).all()
memory = np.frombuffer(mmap.mmap(-1, 2**33 + 64), "f4")  # Few pages are touched.
far = np.lib.stride_tricks.as_strided(memory, (3, 6), (2**32 + 4, 4))
far[:, :3] = np.diag([1, 2, 3])
assert (gemm(1, far[:, :3], far[:, :3], 0, far[:, 3:]) == np.diag([1, 4, 9])).all()
"""
    run_python(code)


def test_it_exports_its_routines_its_thread_limit_and_nothing_else():
    listed = run("nm", "-D", "--defined-only", OVERLAY).stdout.splitlines()
    of_all = "gemm gemmt gemmtr gemv symv symm syrk syr2k trmm trsm"
    routines = [letter + name for letter in "sdcz" for name in of_all.split()]
    routines += [letter + name for letter in "cz" for name in ("hemv", "hemm", "herk", "her2k")]
    batches = [f"{letter}gemm_batch" for letter in "sdcz"]
    assert {line.split()[-1] for line in listed} == {
        name
        for prefix, suffix, _ in SCHEMES
        for name in [f"{prefix}{routine}_{suffix}" for routine in routines]
        + [f"{prefix}cblas_{routine}{suffix}" for routine in routines + batches]
    } | {"tilemul_blas_get_num_threads", "tilemul_blas_set_num_threads"}


def test_it_leaves_the_choice_of_libstdcxx_to_the_program():
    """With a RUNPATH, conda's Python would get the system's older one and fail to load PyTorch."""
    assert "(RUNPATH)" not in run("readelf", "-d", OVERLAY).stdout


def call_dgemv(prefix, suffix, integer, m, **options):
    """Prints y = 2 * A * x for an m x 1 matrix, in a process that has no other BLAS."""
    code = f"""
from ctypes import *
i = lambda value: byref({integer}(value))
y = c_double(7)
CDLL("{OVERLAY}").{prefix}dgemv_{suffix}(b"n", i({m}), i(1), byref(c_double(2)), byref(c_double(3)),
    i(1), byref(c_double(5)), i(1), byref(c_double(0)), byref(y), i(1))
print(y.value)
"""
    return run_python(code, **options)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_without_a_handler_a_bad_argument_is_printed(scheme):
    assert call_dgemv(*scheme, m=1).stdout == "30.0\n"
    # Read as 32 bits, the second would be 1.
    refused = call_dgemv(*scheme, m=-1 if scheme[2] == "c_int32" else 1 - 2**32)
    assert refused.stdout == "7.0\n"
    assert "argument 2 of DGEMV" in refused.stderr
