"""Complex operands, and the product of an array and its own transpose."""

import numpy as np
import pytest

import tilemul


def integers(*shape, dtype=np.complex128):
    parts = np.random.default_rng(shape).integers(-4, 5, (2, *shape))
    return (parts[0] + 1j * parts[1]).astype(dtype)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@pytest.mark.parametrize(
    "shapes", [((3,), (3,)), ((70, 90), (90,)), ((2, 1, 5, 7), (3, 7, 4)), ((80, 65), (65, 70))]
)
def test_it_follows_numpy(dtype, shapes):
    a, b = (integers(*shape, dtype=dtype) for shape in shapes)
    result = tilemul.matmul(a, b)
    assert result.dtype == dtype and (result == a @ b).all()


@pytest.mark.parametrize("scalar", [complex, np.complex64])
def test_alpha_and_beta_may_be_complex(scalar):
    a, out = integers(6, 6), integers(6, 12)[:, ::2]
    expected = (2 - 1j) * 3 * (a @ a) + 1j * out
    tilemul.matmul(a, a, out=out, alpha=scalar(2 - 1j), beta=scalar(1j), scale_a=3)
    assert (out == expected).all()


@pytest.mark.parametrize("other", [np.float16, np.float32, np.float64, np.complex128])
def test_types_are_promoted(other):
    a, b = integers(4, 5, dtype=np.complex64), integers(5, 3).real.astype(other)
    result = tilemul.matmul(a, b)
    assert result.dtype == (a @ b).dtype and (result == a @ b).all()


def test_strides_of_half_an_element():
    records = np.zeros((4, 4), [("weight", "f8"), ("value", "c16")])
    records["value"] = integers(4, 4)
    expected = records["value"] @ records["value"]
    tilemul.matmul(records["value"], records["value"], out=records["value"])
    assert (records["value"] == expected).all() and not records["weight"].any()


REAL, COMPLEX = np.ones((2, 2), np.float32), np.ones((2, 2), np.complex64)


@pytest.mark.parametrize(
    ("error", "message", "a", "options"),
    [
        (ValueError, "alpha has an imaginary part", REAL, {"alpha": 1j}),
        (ValueError, "beta has an imaginary part", REAL, {"beta": 1j, "out": REAL.copy()}),
        (TypeError, "alpha is 'x'", REAL, {"alpha": "x"}),
        (TypeError, "bias is c64 but the product is f32", REAL, {"bias": COMPLEX[0]}),
        (TypeError, "scale_a is c128", REAL, {"scale_a": 1j}),
        (TypeError, "bias is given but the product is c64", COMPLEX, {"bias": COMPLEX[0]}),
        (TypeError, "out is f32 but the product is c64", COMPLEX, {"out": REAL.copy()}),
        (ValueError, "no out to scale", COMPLEX, {"beta": 1j}),
    ],
)
def test_no_imaginary_part_is_dropped(error, message, a, options):
    with pytest.raises(error, match=message):
        tilemul.matmul(a, a, **options)


@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
def test_an_array_times_its_transpose_takes_one_triangle(dtype):
    a = integers(200, 300)
    a = a.real.astype(dtype) if dtype is np.float32 else a
    assert "one triangle" in tilemul.explain(a, a.T)
    assert "one triangle" not in tilemul.explain(a, a.copy().T)
    assert (tilemul.matmul(a, a.T) == a @ a.T).all() and (tilemul.matmul(a.T, a) == a.T @ a).all()
