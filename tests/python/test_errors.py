"""A refused call names the argument and its value, and changes nothing."""

import re

import numpy as np
import pytest

import tilemul

A = np.ones((2, 3), np.float32)
B = np.ones((3, 4), np.float32)


@pytest.mark.parametrize(
    ("error", "message", "arguments"),
    [
        (ValueError, "a has shape (2, 3) and b has shape (2, 3)", {"b": A}),
        (ValueError, "a has shape ()", {"a": np.float32(1)}),
        (ValueError, "batch axes of 2 and 3", {"a": np.stack([A] * 2), "b": np.stack([B] * 3)}),
        (ValueError, "out has shape (2, 4); it must have the product's, (4,)", {"a": A[0]}),
        (ValueError, "beta is 1 but there is no out", {"beta": 1, "out": None}),
        (ValueError, "out is read-only", {"out": np.broadcast_to(B[0], (2, 4))}),
        (ValueError, "'half'", {"precision": "half"}),
        (ValueError, "'fastest'", {"kernel": "fastest"}),
        (ValueError, "kernel is 'portable' but the device is the CPU", {"kernel": "portable"}),
        (ValueError, "tile is (16, 16); pass four integers", {"tile": (16, 16)}),
        (ValueError, "tile is 16,16,16,1 but the device is the CPU", {"tile": (16, 16, 16, 1)}),
        (ValueError, "'tpu'", {"device": "tpu"}),
        (RuntimeError, "cuda:63", {"device": "cuda:63"}),
        (TypeError, "a is int32", {"a": A.astype(np.int32)}),
        (TypeError, "b is bool", {"b": B.astype(bool)}),
        (TypeError, "b is object", {"b": None}),
        (TypeError, "out is a list", {"out": [[0.0] * 4] * 2}),
        (TypeError, "out is f32 but the product is f64", {"a": A.astype(np.float64)}),
        (TypeError, "out_dtype is f16 but the product is f32", {"out_dtype": np.float16}),
        (TypeError, "out_dtype is i8", {"out_dtype": np.int8}),
        (ValueError, "'tanh'", {"activation": "tanh"}),
        (ValueError, "bias has shape (2,) but the product has shape (2, 4)", {"bias": A[:, 0]}),
        (ValueError, "bias has shape (2, 4)", {"bias": B[:2]}),
        (ValueError, "scale_a has shape (4,)", {"scale_a": B[0]}),
        (ValueError, "scale_b has shape (2, 1, 4)", {"scale_b": B[:2, None]}),
        (ValueError, "scale_a is 1e+40, so alpha and the scales overflow f32", {"scale_a": 1e40}),
        (ValueError, "scale_b is 1e+30, so alpha", {"scale_a": 1e30, "scale_b": 1e30}),
        (ValueError, "scale_a has the value 1e+40, which overflows f32", {"scale_a": [1, 1e40]}),
        (ValueError, "scale_b has the value -1e+39", {"scale_b": np.array(-1e39)}),
        (
            ValueError,
            "bias has the value 1e+40",
            {"bias": np.array([[1e40, np.inf, 0, 0]])[:, ::-1]},
        ),
        (TypeError, "scale_a is <U3", {"scale_a": "two"}),
        (TypeError, "a is i8 but b is f32", {"a": A.astype(np.int8)}),
        (TypeError, "alpha", {"alpha": "two"}),
    ],
)
def test_refusal(error, message, arguments):
    out = np.full((2, 4), 7, np.float32)
    with pytest.raises(error, match=re.escape(message)):
        tilemul.matmul(**{"a": A, "b": B, "out": out, **arguments})
    assert (out == 7).all()


@pytest.mark.parametrize(("k", "beta"), [(2**17, 0), (1, 1)])
def test_an_overflow_in_the_last_of_several_calls(k, beta):
    a, b = np.ones((2, 1, 1, k), np.int8), np.full((1, 2, k, 1), -128, np.int8)
    out = np.full((2, 2, 1, 1), (2**31 - 1) * beta, np.int32)
    expected = out - 128 * k
    assert (tilemul.matmul(a, b, out=out.copy(), beta=beta) == expected).all()
    a[1], b[0, 0], before = -128, 1, out.copy()
    with pytest.raises(ValueError, match="i32"):
        tilemul.matmul(a, b, out=out, beta=beta)
    assert (out == before).all()


def test_out_must_not_repeat():
    out = np.lib.stride_tricks.as_strided(np.zeros((2, 4), np.float32), (5, 2, 4), (0, 16, 4))
    with pytest.raises(ValueError, match="out repeats along axis 0"):
        tilemul.matmul(np.stack([A] * 5), B, out=out)


@pytest.mark.parametrize("strides", [(96, 32, 16, 4), (32, 32, 16, 4), (4, 64, 16, 4)])
def test_out_must_not_overlap_itself_across_calls(strides):
    memory = np.zeros(100, np.float32)
    out = np.lib.stride_tricks.as_strided(memory, (2, 4, 2, 4), strides)
    with pytest.raises(ValueError, match="overlap itself"):
        tilemul.matmul(np.stack([A] * 4), np.stack([B] * 2)[:, None], out=out)
    assert not memory.any()


def test_a_result_that_cannot_fit():
    column = np.broadcast_to(np.float32(1), (1 << 29, 1))
    with pytest.raises(MemoryError):
        tilemul.matmul(column, column.T)


class Variable:
    """Reads as a masked array, like a variable of netCDF4."""

    def __init__(self, values):
        self.values = values

    def __array__(self, *arguments, **options):
        return self.values


def masked(array):
    return np.ma.array(array, mask=np.arange(array.size).reshape(array.shape) == 1)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("a", masked(A)),
        ("a", list(masked(A))),
        ("a", [tuple(masked(A))]),
        ("a", [[1.0, np.ma.masked, 3.0]] * 2),
        ("b", Variable(masked(B))),
        ("bias", masked(B[0])),
        ("scale_a", np.ma.masked),
        ("scale_b", masked(B[0])),
        ("out", masked(A @ B)),
    ],
)
def test_masked_values(name, value):
    with pytest.raises(ValueError, match=f"{name} has masked values"):
        tilemul.matmul(**{"a": A, "b": B, name: value})


def test_masked_values_in_other_functions():
    codes = np.ones((1, 4), np.int64)
    for name, call in [
        ("b", lambda: tilemul.pack(masked(B))),
        ("b", lambda: tilemul.pack(masked(codes), bits=4, scales=B[:1])),
        ("scales", lambda: tilemul.pack(codes, bits=4, scales=masked(B[:1]))),
        ("zeros", lambda: tilemul.pack(codes, bits=4, scales=B[:1], zeros=masked(codes))),
        ("offsets", lambda: tilemul.grouped_matmul(A, [B, B], masked(np.int32([1, 2])))),
        ("offsets", lambda: tilemul.grouped_matmul(A, [B, B], masked(np.int64([1, 2])))),
        ("a", lambda: tilemul.mma.replay(masked(A.astype("f2")), B.astype("f2"), arch="sm_90")),
    ]:
        with pytest.raises(ValueError, match=f"{name} has masked values"):
            call()


def test_a_mask_that_hides_nothing():
    out = np.ma.zeros((2, 4), np.float32)
    assert tilemul.matmul(np.ma.array(A, mask=False), B, out=out) is out and (out == 3).all()
