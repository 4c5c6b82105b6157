"""`tilemul mul`, and through it the .npy reader and writer."""

import io
import struct
import subprocess

import numpy as np
import pytest
from program import PROGRAM, file_size_limit, refusal, tilemul


def integers(shape, dtype="f4", seed=0):
    """Small enough that every sum here is exact, even in f16."""
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(dtype)


def npy(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


def with_header(text, data=b""):
    return b"\x93NUMPY\x02\x00" + struct.pack("<I", len(text)) + text.encode() + data


def header(descr="'<f4'", shape="(2, 2)"):
    return f"{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}, }}"


@pytest.fixture
def command(tmp_path):
    def arguments(a, b):
        for name, value in ("a", a), ("b", b):
            (tmp_path / f"{name}.npy").write_bytes(value if type(value) is bytes else npy(value))
        return ["mul", tmp_path / "a.npy", tmp_path / "b.npy", "-o", tmp_path / "c.npy"]

    return arguments


@pytest.fixture
def mul(command, tmp_path):
    def product(a, b, *flags):
        tilemul(*command(a, b), *flags)
        return np.load(tmp_path / "c.npy")

    return product


@pytest.fixture
def refused(command, tmp_path):
    """Also checks that an existing output is kept, and that nothing is left beside it."""

    def message(a, b, *flags, **options):
        (tmp_path / "c.npy").write_bytes(b"precious")
        text = refusal(*command(a, b), *flags, **options)
        assert (tmp_path / "c.npy").read_bytes() == b"precious"
        assert sorted(path.name for path in tmp_path.iterdir()) == ["a.npy", "b.npy", "c.npy"]
        return text

    return message


@pytest.mark.parametrize("dtype", ["<f2", ">f2", "<f4", ">f4", "<f8", ">f8"])
@pytest.mark.parametrize("orders", ["CC", "CF", "FC", "FF"])
def test_types_byte_orders_and_layouts(mul, dtype, orders):
    a = np.asarray(integers((5, 7), dtype), order=orders[0])
    b = np.asarray(integers((7, 3), dtype, 1), order=orders[1])
    np.testing.assert_array_equal(mul(a, b), a @ b, strict=True)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((5,), (5,)),
        ((5,), (5, 3)),
        ((4, 5), (5,)),
        ((5,), (2, 5, 3)),
        ((2, 3, 4, 5), (5,)),
        ((2, 4, 5), (5, 3)),
        ((4, 5), (2, 5, 3)),
        ((2, 3, 4, 5), (2, 3, 5, 6)),
        ((2, 1, 4, 5), (3, 5, 6)),
        ((3, 1, 2, 1, 4, 5), (1, 2, 2, 3, 5, 1)),
        ((4, 0), (0, 3)),
        ((0, 5), (5, 3)),
        ((0, 4, 5), (1, 5, 3)),
        ((0,), (0,)),
    ],
)
def test_numpys_shape_rules(mul, left, right, order):
    a = np.asarray(integers(left), order=order)
    b = np.asarray(integers(right, seed=1), order=order)
    np.testing.assert_array_equal(mul(a, b), a @ b, strict=True)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_header_versions(mul, version):
    a = integers((3, 3))
    np.testing.assert_array_equal(mul(npy(a, version), a), a @ a)


def test_a_header_from_another_writer(mul):
    a = integers((2, 2))
    text = '{"shape":(2L,2L,),"fortran_order":True,"descr":"=f4"}'
    np.testing.assert_array_equal(mul(with_header(text, a.tobytes()), a), a.T @ a)


def test_mixed_types_widen(mul):
    a, b = integers((3, 4), "f2"), integers((4, 2), "f8") + 2.0**-30
    np.testing.assert_array_equal(mul(a, b), a @ b, strict=True)


@pytest.mark.parametrize("dtype", ["?", "i1", ">i2", "i4", "i8", "u1", ">u8", "f8"])
def test_conversion_on_request(mul, dtype):
    a = (integers((3, 3), "i8") + (4 if "u" in dtype else 0)).astype(dtype)
    expected = a.astype("f4") @ a.astype("f4")
    np.testing.assert_array_equal(mul(a, a, "--dtype", "f32"), expected, strict=True)


def test_sums_are_kept_in_f32(mul):
    ones = np.ones(20001, "f2")
    np.testing.assert_array_equal(mul(ones, ones, "--out-dtype", "f32"), np.float32(20001))


def test_bfloat16_must_be_declared(mul, refused):
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    a = integers((3, 3)).astype(bfloat16)
    assert "--dtype bf16" in refused(a, a)
    product = mul(a, a, "--dtype", "bf16").view(bfloat16).astype("f4")
    np.testing.assert_array_equal(product, a.astype("f4") @ a.astype("f4"))


def test_int8_is_exact(mul, refused):
    a = np.full((2, 2001), -128, "i1")
    np.testing.assert_array_equal(mul(a, a.T), a.astype("i4") @ a.T, strict=True)
    assert "128, which i8 cannot hold" in refused(-a.astype("i4"), a.T, "--dtype", "i8")


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("f16", 65520.0),
        ("f16", -100000),
        ("e4m3", 500.0),
        ("e4m3", np.inf),
        ("e5m2", 61440.0),
        ("bf16", 3.4e38),
        ("f32", -1e39),
        ("i8", 0.5),
    ],
)
@pytest.mark.parametrize("order", "CF")
def test_an_input_beyond_the_range_is_refused_with_its_place(refused, dtype, value, order):
    b = np.zeros((2, 3, 4), type(value), order)
    b[1, 0, 2] = value
    message = refused(np.ones(3), b, "--dtype", dtype)
    assert "b.npy[1, 0, 2] is " in message
    assert f"which {dtype} cannot hold" in message


def test_what_rounds_into_the_range_or_was_never_finite_is_kept(mul):
    a = np.array([[65519.0], [np.inf], [np.nan]])
    np.testing.assert_array_equal(mul(a, np.ones(1), "--dtype", "f16"), [65504, np.inf, np.nan])


def test_a_product_beyond_the_range(command, refused, tmp_path):
    a = np.array([[1], [300]], "f2")
    assert "overflows f16 at [1, 1]" in refused(a.astype("f4"), a.T, "--dtype", "f16")
    assert "overflows f16 at [1, 1]" in tilemul(*command(a, a.T)).stderr
    np.testing.assert_array_equal(np.load(tmp_path / "c.npy"), [[1, 300], [300, np.inf]])


@pytest.mark.parametrize(("name", "dtype"), [("float8_e4m3fn", "e4m3"), ("float8_e5m2", "e5m2")])
def test_fp8(mul, name, dtype):
    a = integers((3, 3))
    stored = a.astype(getattr(pytest.importorskip("ml_dtypes"), name))
    np.testing.assert_array_equal(mul(stored, stored, "--dtype", dtype), a @ a, strict=True)


def test_bias_and_activation(mul, tmp_path):
    a, b, bias = integers((2, 3, 4), "i1"), integers((4, 5), "i1"), tmp_path / "bias.npy"
    np.save(bias, np.arange(5.0))
    product = mul(a, b, "--bias", bias, "--activation", "relu")
    np.testing.assert_array_equal(product, np.maximum(a @ b + np.arange(5), 0))
    np.save(bias, np.arange(4.0))
    files = [tmp_path / "a.npy", tmp_path / "b.npy", "-o", tmp_path / "c.npy"]
    assert "save one of shape (5,)" in refusal("mul", *files, "--bias", bias)
    np.save(bias, np.arange(5) * 1e38)
    assert "bias.npy[4] is 4e+38" in refusal("mul", *files, "--bias", bias)


def test_a_bias_keeps_its_own_type(mul, tmp_path):
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    a, path = integers((3, 3)), tmp_path / "bias.npy"
    flags = ["--dtype", "bf16", "--out-dtype", "f32", "--bias", path]
    for bias in np.array([1, 2, 3], bfloat16), np.array([257, 259, 1025], "f4"):
        np.save(path, bias)
        np.testing.assert_array_equal(mul(a, a, *flags), a @ a + bias.astype("f4"))


def test_a_bfloat16_bias_may_come_from_a_pipe(tmp_path):
    bias = np.array([1, 2, 3], pytest.importorskip("ml_dtypes").bfloat16)
    a, path = integers((3, 3)), tmp_path / "a.npy"
    np.save(path, a)
    flags = ["--dtype", "bf16", "--out-dtype", "f32", "--bias", "/dev/stdin", "-o", "-"]
    done = subprocess.run(
        [PROGRAM, "mul", path, path, *flags], input=npy(bias), capture_output=True
    )
    assert done.stdout == npy(a @ a + bias.astype("f4")), done.stderr


def test_replay_truncates_as_the_tensor_cores_do(mul, refused):
    a = np.array([1, 3 * 2.0**-13], "f2")
    b = np.array([1, 2.0**-12], "f2")  # The sum is 1 and three quarters of f32's last place.
    assert mul(a, b, "--out-dtype", "f32", "--replay", "sm_90") == 1
    assert mul(a, b, "--out-dtype", "f32", "--device", "cpu") == 1 + 2.0**-23
    assert "--replay" in refused(a, b, "--replay", "sm_90", "--device", "cuda")


def test_pipes_and_numpys_own_bytes(tmp_path):
    a = integers((3, 3))
    np.save(tmp_path / "b.npy", a)
    command = [PROGRAM, "mul", "/dev/stdin", tmp_path / "b.npy", "-o", "-"]
    assert subprocess.run(command, input=npy(a), capture_output=True).stdout == npy(a @ a)
    cut = subprocess.run(command, input=npy(a)[:-1], capture_output=True)
    assert (cut.returncode, cut.stdout) == (2, b"")


def test_the_output_may_be_an_input(tmp_path):
    a, path = integers((4, 4)), tmp_path / "a.npy"
    np.save(path, a)
    tilemul("mul", path, path, "-o", path)
    np.testing.assert_array_equal(np.load(path), a @ a)


@pytest.mark.parametrize(
    ("left", "right", "words"),
    [
        ((2, 3), (4, 5), "(2, 3) and b has shape (4, 5); a's columns must equal b's rows"),
        ((3,), (4,), "(3,)"),
        ((2, 3, 3), (4, 3, 3), "batch"),
        ((), (3,), "each needs an axis"),
    ],
)
def test_mismatched_shapes(refused, left, right, words):
    assert words in refused(np.ones(left), np.ones(right))


SQUARE = integers((2, 2))
BAD_FILES = {
    "is empty": b"",
    "not a .npy file": b"1,2\n3,4\n",
    "zip archive": b"PK\x03\x04" + bytes(100),
    "version 4": b"\x93NUMPY\x04\x00" + bytes(100),
    "the limit is": b"\x93NUMPY\x02\x00\xff\xff\xff\xff",
    "TiB": with_header(header(shape="(1000000, 1000000)"), bytes(16)),
    "no array can have": with_header(header(shape=f"({2**62}, {2**62}, 0)")),
    "from 0 to 2^63": with_header(header(shape="(-1, 2)")),
    "lengths, from 0": with_header(header(shape=f"({2**63},)")),
    "list of whole numbers": with_header(header(shape=f"({2**64},)")),
    "at most 64 lengths": with_header(header(shape=str((1,) * 65))),
    "header cannot be parsed": with_header(header(shape="(" * 100000)),
    "cannot be parsed": with_header(header(shape="(2 2)")),
    "shape is a nested array": with_header(header(shape="(" * 100000 + ")" * 100000)),
    "descr is missing": with_header("{'shape': (2, 2)}"),
    "control character": with_header("{'\x1b[2J\n': 1}"),
    "Python objects": npy(np.array([[None]])),
    "structured": npy(np.zeros((2, 2), "f4,f4")),
    "complex numbers": npy(SQUARE.astype(np.clongdouble)),
    "--dtype f64": npy(SQUARE.astype("i8")),
    "text": npy(SQUARE.astype("U4")),
    "unsupported type": with_header(header("''")),
}


@pytest.mark.parametrize("words", BAD_FILES)
def test_bad_files(refused, words):
    message = refused(BAD_FILES[words], SQUARE)
    assert words in message
    assert "a.npy" in message
    assert "\x1b" not in message


@pytest.mark.parametrize("length", [3, 7, 9, 50, 128, 143])
def test_cut_off_files(refused, length):
    assert "b.npy is cut off" in refused(SQUARE, npy(SQUARE)[:length])


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--device", "cuda:99"], "cuda:99"),
        (["--device", "tpu"], "unknown device 'tpu'"),
        (["--dtype", "f7"], "unknown type 'f7'"),
        (["--dtype", "i32"], "i32"),
        (["--out-dtype", "f16"], "f16"),
        (["--device", "cpu", "--tile", "16,16,16,1"], "tile"),
    ],
)
def test_bad_options(refused, flags, words):
    assert words in refused(SQUARE, SQUARE, *flags)


def test_a_product_too_large_for_memory(refused):
    side = 10**7
    assert "of memory" in refused(np.ones((side, 0)), np.ones((0, side)), status=1)


def test_a_full_disk(refused):
    a = integers((64, 64))
    message = refused(a, a, "--device", "cpu", status=1, preexec_fn=file_size_limit(4096))
    assert "cannot write" in message


def test_missing_paths(tmp_path):
    a = tmp_path / "a.npy"
    assert "cannot read" in refusal("mul", a, a, "-o", tmp_path / "c.npy")
    assert "cannot read" in refusal("mul", tmp_path, tmp_path, "-o", tmp_path / "c.npy")
    assert "folder does not exist" in refusal("mul", a, a, "-o", tmp_path / "no" / "c.npy")
    assert "is a folder" in refusal("mul", a, a, "-o", tmp_path)


@pytest.mark.parametrize("name", ["c.csv", "c.TXT", "c.npz", "c.npy.gz"])
def test_an_output_name_of_another_format_is_refused(command, tmp_path, name):
    arguments = command(np.ones(2), np.ones(2))[:-1]
    assert "only NumPy's .npy" in refusal(*arguments, tmp_path / name)
    assert not (tmp_path / name).exists()
    tilemul(*arguments, tmp_path / "product.1")
    assert np.load(tmp_path / "product.1") == 2


@pytest.mark.parametrize(
    ("dtype", "flags", "words"),
    [
        ("f4", ["--out-dtype", "f64"], "--out-dtype is f64 but the product is f32; use "),
        ("f4", ["--out-dtype", "real"], "--out-dtype: unknown"),
        ("f4", ["--dtype", "i32"], "--dtype"),
        ("f4", ["--activation", "tanh"], "--activation: unknown"),
        ("c8", ["--activation", "relu"], "--activation is given"),
        ("f4", ["--precision", "high"], "--precision: unknown"),
        ("f4", ["--tile", "16,16,16,1", "--device", "cpu"], "--tile is"),
        ("f4", ["--kernel", "portable", "--device", "cpu"], "--kernel is"),
        ("f4", ["--replay", "sm_90"], "--replay: "),
        ("f2", ["--replay", "sm_1"], "--replay: "),
    ],
)
def test_messages_name_the_programs_own_options(refused, dtype, flags, words):
    message = refused(np.ones((2, 2), dtype), np.ones((2, 2), dtype), *flags)
    assert words in message and "matmul" not in message and "alpha" not in message


def test_complex_files(mul, refused):
    a = (integers((3, 4)) + 1j * integers((3, 4), seed=1)).astype(">c8")
    b = integers((4, 2), "f8")
    assert "complex numbers, which f32 cannot" in refused(a, b, "--dtype", "f32")
    result = mul(a, b)
    assert result.dtype == np.complex128 and (result == a @ b).all()
