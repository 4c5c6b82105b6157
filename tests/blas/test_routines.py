"""What Netlib's testers lack: gemmt, complex symv, batches, and a process with no other BLAS."""

import ctypes
import threading

import numpy as np
import pytest
from workbench import need_overlay, run_python

OVERLAY = need_overlay()
TYPES = {"s": np.float32, "d": np.float64, "c": np.complex64, "z": np.complex128}
each_type = pytest.mark.parametrize("letter", TYPES)
# Misaligned operands go to a plain loop, unless the process has a BLAS with these names.
each_offset = pytest.mark.parametrize("offset", [0, 2])


def integers(letter, *shape, offset=0):
    values = np.random.default_rng(shape).integers(-3, 4, (2, *shape))
    values = values[0] + 1j * values[1] if letter in "cz" else values[0]
    memory = bytearray(offset + 16 * values.size)
    array = np.ndarray(shape, TYPES[letter], memory, offset, order="F")
    array[...] = values
    return array


def call(letter, routine, *arguments):
    """Calls a Fortran routine. Floats stand for scalars of its type."""
    kept = [
        np.array(x, TYPES[letter] if isinstance(x, (float, complex)) else np.int32)
        if isinstance(x, (int, float, complex))
        else x
        for x in arguments
    ]
    addresses = [x.encode() if isinstance(x, str) else x.ctypes for x in kept]
    getattr(ctypes.CDLL(OVERLAY), f"{letter}{routine}_")(*addresses)


@each_type
@each_offset
@pytest.mark.parametrize("n", [5, 61])
def test_gemmt(letter, offset, n):
    a, b = integers(letter, 7, n, offset=offset), integers(letter, 7, n + 1)[:, :n]
    for uplo, triangle in ("L", np.tril), ("U", np.triu):
        c = integers(letter, n, n)
        expected = np.where(triangle(np.ones((n, n))), 2 * a.conj().T @ b - c, c)
        call(letter, "gemmt", uplo, "C", "N", n, 7, 2.0, a, 7, b, 7, -1.0, c, n)
        assert (c == expected).all()


@each_type
@each_offset
def test_symv_and_a_solve(letter, offset):
    a, x, y = integers(letter, 9, 9, offset=offset), integers(letter, 9), integers(letter, 18)
    expected = (np.tril(a) + np.tril(a, -1).T) @ x + y[::2]
    call(letter, "symv", "L", 9, 1.0, a, 9, x, 1, 1.0, y, 2)
    assert (y[::2] == expected).all()
    b = np.asfortranarray(x[None] @ (np.triu(a, 1) + np.eye(9, dtype=a.dtype)))
    call(letter, "trsm", "R", "U", "N", "U", 1, 9, 1.0, a, 9, b, 1)
    assert (b == x).all()


@pytest.mark.parametrize("letter", "sc")
def test_a_solve_scales_before_it_could_overflow(letter):
    a, b = (np.array([value], TYPES[letter]) for value in (2.0**-40, 2.0**100))
    call(letter, "trsm", "L", "L", "N", "N", 1, 1, 2.0**-100, a, 1, b, 1)
    assert b == 2.0**40


@pytest.mark.parametrize(("m", "n"), [(5, 3), (70, 5), (300, 5), (300, 300), (5, 9000)])
def test_a_small_stack_is_enough(m, n):
    a, b, c = np.eye(m, dtype=complex), np.ones((n, m), complex), np.zeros((n, m), complex)

    def multiply():
        call("z", "symm", "L", "L", m, n, 1j, a, m, b, m, 0.0, c, m)
        call("z", "trsm", "L", "L", "N", "N", m, n, -1j, a, m, c, m)
        call("z", "syr2k", "L", "N", m, n, 1.0, b, m, c, m, 0.0, a, m)

    before = threading.stack_size(128 << 10)
    thread = threading.Thread(target=multiply)
    thread.start()
    threading.stack_size(before)
    thread.join()
    assert (c == 1).all() and a[0, 0] == 2 * n


def test_a_diagonal_whose_reciprocal_overflows():
    a, b = np.array([[1e-310]]), np.array([[3e-310]])
    call("d", "trsm", "L", "L", "N", "N", 1, 1, 1.0, a, 1, b, 1)
    assert b[0, 0] == 3e-310 / 1e-310


@each_type
@pytest.mark.parametrize(("name", "integer"), [("{}", np.int32), ("scipy_{}64_", np.int64)])
def test_gemm_batch(letter, name, integer):
    shapes, sizes = np.array([(3, 4, 5), (2, 0, 2), (40, 33, 9)], integer), [900, 1, 2]
    each = np.repeat(shapes, sizes, axis=0).tolist()
    a = [integers(letter, k, m) + i % 3 for i, (m, _, k) in enumerate(each)]
    b = [integers(letter, k, n) for _, n, k in each]
    c = [integers(letter, m, n) for m, n, _ in each]
    expected = [x.T @ y + z for x, y, z in zip(a, b, c, strict=True)]
    m, n, k = map(np.ascontiguousarray, shapes.T)
    one, flags = np.ones(3, TYPES[letter]), [np.full(3, flag, np.int32) for flag in (112, 111)]
    pa, pb, pc = (np.array([x.ctypes.data for x in xs], np.uintp) for xs in (a, b, c))
    arguments = [*flags, m, n, k, one, pa, k, pb, k, one, pc, m]
    routine = getattr(ctypes.CDLL(OVERLAY), name.format(f"cblas_{letter}gemm_batch"))
    sizes = np.array(sizes, integer)
    routine(102, *(x.ctypes for x in arguments), ctypes.c_int64(3), sizes.ctypes)
    assert all((x == y).all() for x, y in zip(c, expected, strict=True))


# Valid arguments. Sizes are numbers, and None is any address.
VALID = {
    "zgemmt": ["L", "N", "N", 2, 2, None, None, 2, None, 2, None, None, 2],
    "zhemv": ["L", 2, None, None, 2, None, 1, None, None, 1],
    "zherk": ["L", "N", 2, 2, None, None, 2, None, None, 2],
    "dsyr2k": ["L", "N", 2, 2, None, None, 2, None, 2, None, None, 2],
    "csymm": ["L", "L", 2, 2, None, None, 2, None, 2, None, None, 2],
    "strmm": ["L", "L", "N", "N", 2, 2, None, None, 2, None, 2],
}


def test_without_a_blas_each_bad_argument_is_named():
    code = f"from ctypes import *\nblas, memory = CDLL({str(OVERLAY)!r}), (c_double * 16)()\n"
    expected = []
    for name, valid in VALID.items():
        for i in (i for i, x in enumerate(valid) if x is not None):
            wrong = "X" if isinstance(valid[i], str) else 0 if valid[i] == 1 else -1
            words = [
                "memory" if x is None else f"b'{x}'" if isinstance(x, str) else f"byref(c_int({x}))"
                for x in (*valid[:i], wrong, *valid[i + 1 :])
            ]
            code += f"blas.{name}_({', '.join(words)})\n"
            expected.append(f"{i + 1} of {name.upper()}")
    lines = run_python(code).stderr.splitlines()
    assert [" ".join(line.split()[2:5]) for line in lines] == expected
