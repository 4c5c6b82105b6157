"""pack, and products of packed weights and of groups."""

import copy
import pickle
import re

import numpy as np
import pytest
from ml_dtypes import bfloat16
from test_dlpack import Standard
from test_matmul import assert_same, exact, integers, with_peak_bytes

import tilemul

random = np.random.default_rng(1)
WEIGHTS = random.standard_normal((200, 19)).astype(np.float32)


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16, bfloat16, np.int8])
def test_without_bits_the_values_stay(dtype):
    a, b = integers((3, 20), dtype), integers((20, 7), dtype)
    packed = tilemul.pack(b)
    assert (packed.shape, packed.bits, packed.group, packed.device) == ((20, 7), None, None, "cpu")
    np.testing.assert_array_equal(packed.unpack(), b, strict=True)
    assert_same(tilemul.matmul(a, packed), exact(a, b))


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("group", [32, 128])
def test_quantised_weights_serve_every_shape_of_a(bits, group):
    packed = tilemul.pack(WEIGHTS, bits=bits, group=group)
    values = packed.unpack()
    assert 0 < np.abs(values - WEIGHTS).max() <= np.ptp(WEIGHTS) / (2**bits - 1)
    for shape in [(200,), (1, 200), (40, 200), (2, 3, 200), (0, 200)]:
        a = integers(shape)
        np.testing.assert_allclose(tilemul.matmul(a, packed), exact(a, values), atol=1e-4)


@pytest.mark.parametrize("bits", [None, 4])
def test_a_batch_of_weights(bits):
    packed = tilemul.pack(random.standard_normal((2, 40, 9), np.float32), bits=bits)
    for a in integers((5, 40)), integers((3, 2, 5, 40)), integers((2, 3, 5, 40)).swapaxes(0, 1):
        np.testing.assert_allclose(tilemul.matmul(a, packed), exact(a, packed.unpack()), atol=1e-4)


@pytest.mark.parametrize("integer", [np.uint8, np.int16, ">u2", np.int32, np.int64])
@pytest.mark.parametrize("bits", [4, 8])
def test_quantised_integers_keep_their_values(integer, bits):
    codes, zeros = (random.integers(0, 2**bits, (rows, 9)).astype(integer) for rows in (96, 3))
    scales = random.uniform(0.01, 1, (3, 9)).astype(np.float16)
    packed = tilemul.pack(codes, bits=bits, group=32, scales=scales, zeros=zeros)
    expected = (codes.astype(np.float64) - zeros.repeat(32, 0)) * scales.repeat(32, 0)
    np.testing.assert_array_equal(packed.unpack(), expected.astype(np.float16), strict=True)


@pytest.mark.parametrize("integer", [np.uint8, np.int16, np.uint32, np.int64])
def test_integers_are_packed_without_a_copy(integer):
    # Much larger than the 64 KiB in which NumPy may buffer a reduction.
    codes, scales = np.full((1024, 1024), 200, integer).T, np.ones((8, 1024), np.float32)
    packed, peak = with_peak_bytes(lambda: tilemul.pack(codes, bits=8, scales=scales))
    assert peak < codes.size / 4 and (packed.unpack() == 200).all()


def test_groups_of_signed_and_of_unsigned_integers():
    codes = np.int16([[-128, 255]])
    packed = tilemul.pack(codes, bits=8, scales=np.ones((1, 2), np.float32))
    np.testing.assert_array_equal(packed.unpack(), codes)


def test_one_scale_for_each_column():
    weights = WEIGHTS * np.linspace(0.1, 1, 200, dtype=np.float32)[:, None]
    packed = tilemul.pack(weights, bits=4, group=-1)
    values = packed.unpack()
    assert packed.group == 128 and max(len(set(column)) for column in values.T) <= 16
    assert (np.abs(values - weights) <= np.ptp(weights, axis=0) / 29).all()

    codes, zeros = (random.integers(0, 16, (rows, 9)) for rows in (300, 1))
    scales = 2.0 ** np.arange(9, dtype=np.float32)[None]
    packed = tilemul.pack(codes, bits=4, group=-1, scales=scales, zeros=zeros)
    np.testing.assert_array_equal(packed.unpack(), (codes - zeros) * scales)


@pytest.mark.parametrize(
    "clone",
    [
        copy.copy,
        copy.deepcopy,
        lambda x: pickle.loads(pickle.dumps(x)),
        lambda x: tilemul.Packed(x.data, x.dtype, x.shape, x.bits, x.group),
    ],
)
@pytest.mark.parametrize("bits", [None, 4])
def test_copies(clone, bits):
    packed = tilemul.pack(WEIGHTS, bits=bits, group=64)
    other = clone(packed)
    assert repr(other) == repr(packed) and other.data.tobytes() == packed.data.tobytes()
    a = integers((2, 200))
    np.testing.assert_array_equal(tilemul.matmul(a, other), tilemul.matmul(a, packed))


def test_a_pickle_of_a_later_format():
    load, (version, *rest) = tilemul.pack(WEIGHTS, bits=4).__reduce__()
    assert version == 1
    with pytest.raises(ValueError, match="format 4"):
        load(4, *rest)


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_int8_activations(clone):
    plain = tilemul.pack(WEIGHTS, bits=4)
    packed = clone(tilemul.pack(WEIGHTS, bits=4, activations="int8"))
    assert (plain.activations, packed.activations) == (None, "int8")
    assert packed.data.tobytes() == plain.data.tobytes()
    a = WEIGHTS.T[:5]
    expected = tilemul.matmul(a, plain)
    assert (
        1e-3
        < np.linalg.norm(tilemul.matmul(a, packed) - expected) / np.linalg.norm(expected)
        < 7e-3
    )


def test_the_kind_of_array_is_kept():
    packed = tilemul.pack(Standard(WEIGHTS), bits=8)
    assert type(packed.unpack()) is Standard
    assert type(tilemul.matmul(integers(200), packed)) is np.ndarray


@pytest.mark.parametrize(
    ("error", "message", "arguments"),
    [
        (ValueError, "bits is 3", {"bits": 3}),
        (ValueError, "bits is 0", {"bits": 0}),
        (ValueError, "activations is 'int4'", {"activations": "int4"}),
        (ValueError, "b is not quantised", {"bits": None, "activations": "int8"}),
        (ValueError, "group is 100", {"group": 100}),
        (ValueError, "pack: b has shape (19,)", {"b": WEIGHTS[0]}),
        (ValueError, "pass its scales", {"b": np.ones((128, 2), int)}),
        (ValueError, "scales is", {"b": np.ones((128, 2), int), "scales": WEIGHTS}),
        (
            ValueError,
            "b[0, 0] is 4294967296",
            {"b": np.full((1, 1), 2**32), "scales": WEIGHTS[:1, :1]},
        ),
        (ValueError, "is 4294967295", {"b": np.uint32([[2**32 - 1]]), "scales": WEIGHTS[:1, :1]}),
        (TypeError, "pack: b is c64", {"b": WEIGHTS.astype(np.complex64)}),
    ],
)
def test_pack_refuses(error, message, arguments):
    with pytest.raises(error, match=re.escape(message)):
        tilemul.pack(**{"b": WEIGHTS, "bits": 4, **arguments})


def test_a_product_refuses():
    packed = tilemul.pack(WEIGHTS, bits=4)
    with pytest.raises(TypeError, match="packed weights keep their type"):
        tilemul.matmul(np.ones(200), packed)
    with pytest.raises(ValueError, match=re.escape("b has shape (200, 19)")):
        tilemul.matmul(integers(199), packed)
    with pytest.raises(ValueError, match=f"needs {packed.nbytes} contiguous"):
        tilemul.matmul(integers(200), tilemul.Packed(packed.data[:-1], "f32", (200, 19), 4, 128))


@pytest.mark.parametrize(
    "offsets", [[3, 3, 11], [0, 0, 0], np.array([1, 0, 5, 0, 9], np.int32)[::2], np.int8([2, 4, 9])]
)
@pytest.mark.parametrize("bits", ["plain", None, 4])
def test_groups(offsets, bits):
    a, values = integers((11, 40)), integers((3, 40, 9))
    b = values if bits == "plain" else tilemul.pack(values, bits=bits)
    values = values if bits == "plain" else b.unpack()
    expected = np.zeros((11, 9))
    for matrix, start, end in zip(values, [0, *offsets], offsets, strict=False):
        expected[start:end] = exact(a[start:end], matrix)
    np.testing.assert_allclose(tilemul.grouped_matmul(a, b, offsets), expected, atol=1e-4)
    out = np.full((9, 11), np.nan, np.float32).T
    assert tilemul.grouped_matmul(a, b, offsets, out=out) is out
    np.testing.assert_allclose(out, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("error", "message", "offsets"),
    [
        (ValueError, "offsets[1] is 2; it must be from 3", [3, 2]),
        (ValueError, "offsets[1] is 5", [3, 5]),
        (ValueError, "offsets[1] is 4294967300", [2, 2**32 + 4]),
        (ValueError, "offsets[0] is -4294967294", np.array([2 - 2**32, 4], ">i8")),
        (ValueError, "(4, 5), (2, 5, 6) and (3,)", [1, 2, 3]),
        (TypeError, "offsets is f64", [1.0, 2.0]),
    ],
)
def test_grouped_matmul_refuses(error, message, offsets):
    with pytest.raises(error, match=re.escape(message)):
        tilemul.grouped_matmul(integers((4, 5)), integers((2, 5, 6)), offsets)


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("rows", [1, 3, 8, 40])
@pytest.mark.parametrize("largest", [2.0**101, 2.0**113, 3.38e38])
def test_the_largest_bfloat16_weights(bits, rows, largest):
    b = np.random.default_rng(0).uniform(-largest, largest, (200, 20)).astype(bfloat16)
    packed = tilemul.pack(b, bits=bits)
    values = packed.unpack().astype(np.float64)
    assert (
        np.abs(values - b.astype(np.float64)).max() < 2.2 * largest / (2**bits - 1) + largest / 128
    )
    c = tilemul.matmul(np.eye(rows, 200).astype(bfloat16), packed, out_dtype=np.float32)
    np.testing.assert_array_equal(c, values[:rows])
