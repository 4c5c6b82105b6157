import ml_dtypes
import numpy as np
import pytest

from tilemul import mma

HMMA = "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
SPARSE = "mma.sp::ordered_metadata.sync.aligned.m16n8k32.row.col.f32.f16.f16.f32"


def pack(registers, places, bits):
    lane, register, bit = np.moveaxis(places, -1, 0)
    np.bitwise_or.at(
        registers[0], (lane, register), bits.astype(np.uint32) << bit.astype(np.uint32)
    )


def run(name, arch, a, b, c, index=None):
    """One instruction on f16 matrices and an f32 sum, by way of its layout."""
    places = mma.layout(name, arch=arch)
    (facts,) = (instruction for instruction in mma.instructions(arch) if instruction == name)
    registers = [np.zeros((1, *shape), np.uint32) for shape in facts.registers]
    pack(registers[0], places["a"], a.astype(np.float16).view(np.uint16))
    pack(registers[1], places["b"], b.astype(np.float16).view(np.uint16))
    pack(registers[2], places["c"], c.astype(np.float32).view(np.uint32))
    if index is not None:
        pack(registers[0], places["index"], index)
    d = mma.execute(name, *registers, arch=arch)
    return d[0, places["d"][..., 0], places["d"][..., 1]].view(np.float32)


def small_integers(*shape):
    return np.random.default_rng(shape).integers(-4, 5, shape)


@pytest.mark.parametrize("arch", ["sm_80", "sm_90", "gfx1201", "gfx942", "gfx950", "metal"])
def test_execute_multiplies_what_layout_places(arch):
    chosen = [i for i in mma.instructions(arch) if i.types == ("f16", "f16", "f32")]
    assert chosen
    for instruction in chosen:
        m, n, k = instruction.shape
        a, b, c = small_integers(m, k), small_integers(k, n), small_integers(m, n) + 1
        if instruction.sparse:
            index = np.tile([1, 3], (m, k // 4))
            d = run(instruction, arch, a[:, 1::2], b, c, index)
            a[:, ::2] = 0
        else:
            d = run(instruction, arch, a, b, c)
        np.testing.assert_array_equal(d, a @ b + c, err_msg=instruction)


def test_execute_refuses_other_registers():
    a, b, c = (np.zeros((3, 32, count), np.uint32) for count in (4, 2, 4))
    with pytest.raises(ValueError, match=r"b has shape \(2, 32, 2\).* takes \(3, 32, 2\)"):
        mma.execute(HMMA, a, b[:2], c, arch="sm_90")
    with pytest.raises(TypeError, match="c is float32"):
        mma.execute(HMMA, a, b, c.view(np.float32), arch="sm_90")
    with pytest.raises(ValueError, match="it exists on sm_80"):
        mma.execute(SPARSE, a, b, c, arch="gfx942")
    with pytest.raises(ValueError, match=r"unknown architecture 'sm_1'.*gfx1100"):
        mma.instructions("sm_1")


def test_replay_is_the_instruction_along_k():
    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal(shape).astype(np.float16) for shape in [(16, 64), (64, 8)])
    results = []
    for arch in ["sm_80", "sm_90"]:
        sums = np.zeros((16, 8))
        for k in range(0, 64, 16):
            sums = run(HMMA, arch, a[:, k : k + 16], b[k : k + 16], sums)
        results.append(mma.replay(a, b, arch=arch, out_dtype=np.float32))
        np.testing.assert_array_equal(results[-1], sums)
        np.testing.assert_array_equal(mma.replay(a, b, arch=arch), sums.astype(np.float16))
    assert (results[0] != results[1]).any()


def test_replay_follows_the_shape_rules_of_matmul():
    a, b = small_integers(2, 1, 5, 9), small_integers(3, 9, 4)
    for left, right in [(a, b), (a[0, 0, 0], b), (a, b[0, :, 0]), (a[..., ::-1], b)]:
        result = mma.replay(*(x.astype(ml_dtypes.bfloat16) for x in (left, right)), arch="sm_90")
        assert result.dtype == ml_dtypes.bfloat16
        np.testing.assert_array_equal(result.astype(int), left @ right)


def test_replay_refuses_what_it_cannot_promise():
    half = np.ones((2, 2), np.float16)
    with pytest.raises(TypeError, match="only f16 and bf16"):
        mma.replay(np.ones((2, 2)), np.ones((2, 2)), arch="sm_90")
    with pytest.raises(TypeError):
        mma.replay(half, half.astype(np.float32), arch="sm_90")
    with pytest.raises(TypeError):
        mma.replay(half, half, arch="sm_90", out_dtype=np.float64)
    with pytest.raises(ValueError, match="no exact model of a product on metal"):
        mma.replay(half, half, arch="metal")


def test_lower_and_rewrite():
    assert mma.lower(HMMA).count("simdgroup_multiply_accumulate") == 4
    inputs = ", ".join(f"int r{i}" for i in range(10))
    head = (
        f"#include <metal_stdlib>\r\n// é\r\nint f({inputs}, thread int& d, threadgroup uint* s) {{"
    )
    assert mma.rewrite_msl(head + "}") == head + "}"
    rewritten = mma.rewrite_msl(head + "}", helper="f")
    assert rewritten.startswith(head)
    assert rewritten.count("simdgroup_multiply_accumulate") == 4
    with pytest.raises(ValueError, match="line 3: parameter 11"):
        mma.rewrite_msl(head.replace("int& d", "int d") + "}", helper="f")
