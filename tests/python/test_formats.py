"""pack's named formats, against NumPy and against the layout that the manual gives."""

import pickle

import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3fn

import tilemul

K, N = 300, 11
E2M1 = [0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6]
NF4 = [
    *(-1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453),
    *(-0.28444138169288635, -0.18477343022823334, -0.09105003625154495, 0.0),
    *(0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224),
    *(0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1.0),
]
E4M3 = np.arange(256, dtype=np.uint8).view(float8_e4m3fn)
F16, F32, U8 = np.float16, np.float32, np.uint8
K_FIELDS = {"scales": U8, "offsets": U8, "super_scales": F16, "super_offsets": F16}

# The least code, the bits, the levels, a group, the fields in their order, and a block's bytes.
FORMATS = {
    "uint4_f16": (0, 4, None, 128, {"scales": F16, "zeros": U8}, 544),
    "uint4_bf16": (0, 4, None, 16, {"scales": bfloat16, "zeros": U8}, 704),
    "uint4_f32": (0, 4, None, 64, {"scales": F32, "zeros": U8}, 592),
    "uint8_f16": (0, 8, None, 32, {"scales": F16, "zeros": U8}, 1120),
    "uint8_bf16": (0, 8, None, 128, {"scales": bfloat16, "zeros": U8}, 1056),
    "uint8_f32": (0, 8, None, 16, {"scales": F32, "zeros": U8}, 1344),
    "q4_0": (-8, 4, None, 32, {"scales": F16}, 576),
    "q5_0": (-16, 5, None, 32, {"scales": F16}, 704),
    "q5_1": (0, 5, None, 32, {"scales": F16, "offsets": F16}, 768),
    "q8_0": (-128, 8, None, 32, {"scales": F16}, 1088),
    "q4_k": (0, 4, None, 32, K_FIELDS, 608),
    "q5_k": (0, 5, None, 32, K_FIELDS, 736),
    "q6_k": (-32, 6, None, 16, {"scales": np.int8, "super_scales": F16}, 848),
    "mxfp4": (0, 4, E2M1, 32, {"scales": "e8m0"}, 544),
    "nvfp4": (0, 4, E2M1, 16, {"scales": float8_e4m3fn, "super_scales": F32}, 608),
    "nf4": (0, 4, NF4, 64, {"scales": F32}, 576),
    "fp8": (0, 8, E4M3, 128, {"scales": F32}, 1056),
}


def draw(name):
    """Return codes, and the other arguments of `pack`."""
    least, bits, _, group, types, _ = FORMATS[name]
    random = np.random.default_rng(1)
    codes = random.integers(least, least + 2**bits, (K, N))
    if name == "fp8":
        codes[codes % 128 == 127] = 1
    fields = {}
    for field, dtype in types.items():
        shape = -(-K // (128 if field.startswith("super") else group)), N
        if dtype == "e8m0":
            fields[field] = np.ldexp(F32(1), random.integers(-20, 3, shape))
        elif dtype in (U8, np.int8):
            end = min(2**bits + 1, 256) if field == "zeros" else 256
            fields[field] = random.integers(0, end, shape).astype(dtype)
        else:
            fields[field] = (random.standard_normal(shape) / 16).astype(dtype)
    return codes, {"format": name, "group": group, **fields}


def weights(codes, options):
    def field(name, absent):
        if name not in options:
            return F32(absent)
        rows = 128 if name.startswith("super") else options["group"]
        return np.repeat(options[name].astype(F32), rows, axis=0)[:K]

    book = FORMATS[options["format"]][2]
    levels = codes.astype(F32) if book is None else np.asarray(book, F32)[codes]
    scales = field("scales", 1) * field("super_scales", 1)
    return (levels - field("zeros", 0)) * scales + field("offsets", 0) * field("super_offsets", 1)


@pytest.mark.parametrize("dtype", [F32, F16, bfloat16])
@pytest.mark.parametrize("name", tilemul._packed.FORMATS)
def test_weights_keep_their_values(name, dtype):
    codes, options = draw(name)
    expected = weights(codes, options).astype(dtype)
    packed = tilemul.pack(codes, dtype=dtype, **options)
    assert (packed.format, packed.bits, packed.group) == (name, FORMATS[name][1], options["group"])
    for each in packed, pickle.loads(pickle.dumps(packed)):
        assert np.array_equal(each.unpack(), expected)
    identity = np.eye(K, dtype=dtype)
    assert np.array_equal(tilemul.matmul(identity, packed), expected)
    assert np.array_equal(tilemul.matmul(identity[-1:], packed), expected[-1:])


@pytest.mark.parametrize("name", FORMATS)
def test_the_bytes_are_as_documented(name):
    least, bits, _, group, types, size = FORMATS[name]
    codes, options = draw(name)
    low_words = np.zeros((2 if bits == 8 else 1, 8, 16), "<u4")
    high_words = np.zeros((8, 4 * (bits % 4)), "<u4")
    for row in range(128):
        code = (codes[row, :8] - least).astype("<u4")
        t, h = row % 8 // 2, row % 2
        if bits == 8:
            low_words[row // 64, :, 4 * t + row % 64 // 16] |= code << 8 * (row % 16 // 8 * 2 + h)
            continue
        j, p = row // 32, row % 32 // 8 + 4 * h
        low_words[0, :, 4 * t + j] |= (code & 15) << 4 * p
        if bits == 5:
            high_words[:, t] |= code >> 4 << 4 * p + j
        if bits == 6:
            high_words[:, 2 * t + j // 2] |= code >> 4 << 4 * p + 2 * (j % 2)
    block = low_words.tobytes() + high_words.tobytes()
    for field, dtype in types.items():
        values = options[field][: 1 if field.startswith("super") else 128 // group, :8].T
        block += ((np.log2(values) + 127).astype(U8) if dtype == "e8m0" else values).tobytes()
    for dtype in "f32", "bf16":
        packed = tilemul.pack(codes, dtype=dtype, **options)
        assert packed.nbytes == 3 * 2 * size
        assert packed.data[:size].tobytes() == block.ljust(size, b"\0")


@pytest.mark.parametrize(
    ("dtype", "group", "name"),
    [(F16, 32, None), (F16, 16, "uint4_f16"), (bfloat16, -1, "uint4_f16")],
)
def test_a_dtype_chooses_the_format_that_keeps_the_scales(dtype, group, name):
    shape = 1 if group == -1 else 64 // group, 3
    scales, zeros = np.full(shape, 0.1, F16), np.full(shape, 8)
    packed = tilemul.pack(
        np.full((64, 3), 15), bits=4, group=group, scales=scales, zeros=zeros, dtype=dtype
    )
    assert packed.format == name
    assert np.all(packed.unpack() == dtype(7 * F32(F16(0.1))))


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("q4_0", {"format": "q3_k"}, "format is 'q3_k'"),
        ("q4_0", {"dtype": None}, "q4_0 needs dtype"),
        ("q4_0", {"bits": 8}, "q4_0 has 4"),
        ("q4_0", {"group": 64}, "with q4_0, use 32"),
        (
            "uint4_f16",
            {"zeros": np.full((3, N), 17, U8)},
            "is 17; those of uint4_f16 lie from 0 to 16",
        ),
        ("q4_0", {"zeros": np.zeros((10, N), F32)}, "q4_0 has no zeros"),
        ("q4_0", {"scales": np.full((10, N), 0.1, F32)}, r"scales\[0, 0\] is 0.1.*values of f16"),
        ("q4_0", {"scales": np.full((10, N), np.nan, F16)}, "finite values of f16"),
        ("q4_0", {"scales": np.full((10, N), 60000, F16)}, "overflows f16"),
        ("q4_0", {"b": np.full((K, N), 8)}, "lie from -8 to 7"),
        ("q4_k", {"offsets": None}, "q4_k needs offsets"),
        ("q4_k", {"scales": np.full((10, N), 256)}, "integers from 0 to 255"),
        ("q6_k", {"super_scales": np.ones((2, N), F16)}, "make it 3x11"),
        ("mxfp4", {"scales": np.full((10, N), 3, F32)}, "powers of two"),
        ("fp8", {"b": np.full((K, N), 255, U8)}, "is NaN"),
    ],
)
def test_what_cannot_be_kept_is_refused(name, change, message):
    codes, options = draw(name)
    with pytest.raises(ValueError, match=message):
        tilemul.pack(**{"b": codes, "dtype": "f16", **options, **change})


def test_a_damaged_pickle_is_refused():
    codes, options = draw("q5_k")
    packed = tilemul.pack(codes, dtype="f32", **options)
    load, (version, library, data, dtype, shape, bits, group, name) = packed.__reduce__()
    assert version == 2
    for stored, message in [
        ((data[:-16], dtype, shape, bits, group, name), "this layout needs"),
        ((data, dtype, shape, 0, group, name), "q5_k has 5"),
        ((data, dtype, shape, bits, group), "bits = 5"),
        ((data, dtype, shape, bits, group, "q5_x"), "unknown format"),
    ]:
        with pytest.raises(ValueError, match=message):
            load(version, library, *stored).unpack()


def test_weights_without_rows_give_zeros():
    packed = tilemul.pack(
        np.zeros((0, 3), U8), format="nf4", dtype="f32", scales=np.zeros((0, 3), F32)
    )
    assert np.array_equal(tilemul.matmul(np.zeros((1, 0), F32), packed), np.zeros((1, 3)))
