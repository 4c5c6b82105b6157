"""The check of Metal source finds planted faults, and none in what the program writes."""

import re
import shutil
from pathlib import Path

import pytest
from metal_check.check import CLANG, faults_of
from workbench import ROOT, need, need_program, run

need(shutil.which(CLANG), CLANG)

KERNEL = """\
#include <metal_stdlib>
struct Sizes {
  int count;
  int twice() const { return 2 * count; }
};
static constant constexpr int step = 4;
inline void clear(thread float& x) { x = 0; }
inline float first(device const float* from) { return *from; }
// OUTSIDE

[[max_total_threads_per_threadgroup(64)]] kernel void scale(
    device float* values [[buffer(0)]], device const Sizes* more [[buffer(1)]],
    constant const Sizes& sizes [[buffer(2)]], threadgroup float* shared [[threadgroup(0)]],
    uint3 index [[thread_position_in_threadgroup]], uint3 block [[threadgroup_position_in_grid]]) {
  const Sizes own = sizes;
  const Sizes other = more[block.x];
  float sum = first(values) * 0.5 + own.twice() + other.count;
  clear(sum);
  // INSIDE
  values[index.x * step] = sum + shared[0];
}
"""
IN, OUT = "// INSIDE", "// OUTSIDE"

# What is replaced, by what, and words of the complaint.
FAULTS = [
    (IN, "threadgroup float* p = values;", "cannot initialize"),
    (IN, "thread float* p = values;", "changes its address space"),
    (IN, "device float* p = (device float*)&sum;", "address space"),
    (IN, "sum = *reinterpret_cast<thread float*>(shared);", "changes its address space"),
    (IN, "clear(values[0]);", "changes its address space"),
    (IN, "sum = first(shared);", "no matching function"),
    (IN, "sum = more->twice();", "changes its address space"),
    (IN, "sum = sizes.twice();", "changes its address space"),
    (IN, "device const Sizes* p = &sizes;", "cannot initialize"),
    (IN, "sizes.count = 1;", "cannot assign"),
    (IN, "float* p = &sum;", "must name its address space"),
    (IN, "sum = *reinterpret_cast<int*>(&sum);", "must name its address space"),
    (OUT, "float read(const float& x) { return x; }", "must name its address space"),
    (OUT, "struct Holder { float* p; };", "must name its address space"),
    (OUT, "using Pointer = float*;", "must name its address space"),
    (OUT, "constexpr int loose = 1;", "constant address space"),
    (OUT, "struct Shape { static constexpr int m = 1; };", "constant address space"),
    (IN, "static int calls = 0;", "constant address space"),
    (OUT, "void helper() { threadgroup float tile[4]; }", "non-kernel function"),
    (IN, "double wide = sum;", "no such type"),
    (OUT, "using f64 = double;", "no such type"),
    (IN, "long long wide = 1;", "no such type"),
    (IN, "bfloat narrow;", "undeclared identifier 'bfloat'"),
    (IN, "int fragment = 0;", "keyword"),
    (IN, "int device = 0;", "expected"),
    (IN, "goto end; end:", "leaves this out"),
    (IN, "auto one = [] { return 1; };", "no lambdas"),
    (OUT, "template <auto n> struct Number {};", "before C++17"),
    ("#include <metal_stdlib>", "#include <cstdint>", "not found"),
    (IN, "sum = fma(sum, sum, sum);", "undeclared identifier 'fma'"),
    (IN, "sum = metal::fabs(1);", "ambiguous"),
    (IN, "sum = as_type<ushort>(sum);", "one size"),
    (IN, "sum = metal::simd_shuffle_xor(long(1), 1);", "64-bit"),
    (IN, "metal::simdgroup_matrix<float, 16, 16> m;", "8 x 8"),
    (IN, "metal::simdgroup_matrix<int, 8, 8> m;", "holds floats"),
    ("kernel void", "kernel int", "void return type"),
    ("kernel void", "void", "no kernel"),
    ("[[buffer(1)]]", "", "needs one of Metal's attributes"),
    ("[[buffer(1)]]", "[[bufer(1)]]", "needs one of Metal's attributes"),
    ("[[buffer(1)]]", "[[buffer(1 + 1)]]", "another parameter"),
    ("[[buffer(1)]]", "[[buffer(31)]]", "below 31"),
    ("[[threadgroup(0)]]", "[[buffer(3)]]", "not one that [[buffer]] allows"),
    ("constant const Sizes& sizes", "Sizes sizes", "not one that [[buffer]] allows"),
    ("uint3 index", "float3 index", "not one that [[thread_position_in_threadgroup]] allows"),
    ("uint3 index", "uint2 index", "same number of components"),
    ("[[max_total", "[[most_total", "an attribute list cannot"),
    ("threadgroup(64)", "threadgroup(2048)", "the most threads"),
    ("threadgroup(64)", "threadgroup(32)", "the most threads"),
    (IN, "threadgroup float tile[8193];", "32 KiB"),
]


def test_a_sound_kernel_passes() -> None:
    assert faults_of(KERNEL.replace(IN, "threadgroup float tile[8192];"), 64) == []


@pytest.mark.parametrize(("old", "new", "words"), FAULTS, ids=lambda text: text[:24])
def test_a_planted_fault_is_found(old: str, new: str, words: str) -> None:
    assert KERNEL.count(old) == 1
    assert words in "\n".join(faults_of(KERNEL.replace(old, new), 64))


def tilemul(*arguments: object) -> list[str]:
    return [Path(path).read_text() for path in run(need_program(), *arguments).stdout.splitlines()]


def test_compiled_source_passes_until_it_is_spoilt(tmp_path: Path) -> None:
    command = ["compile", "--arch", "metal", "--source", "-o", tmp_path]
    sources = tilemul(*command, "64x64x64", "1x512x512")
    assert len(sources) == len(list(tmp_path.glob("tilemul_*.metal"))) >= 2
    for source in sources:
        threads = int(re.findall(r"(\d+) threads a block", source)[0])
        assert faults_of(source, threads) == []
        for macro in ("TM_GLOBAL", "TM_SHARED", "TM_LOCAL"):
            assert faults_of(re.sub(f"(#define {macro}) .*", r"\1", source), threads), macro


def test_the_probes_pass(tmp_path: Path) -> None:
    probes = tilemul("peak", "--arch", "metal", "--emit", tmp_path)
    assert len(probes) > 2
    assert [fault for probe in probes for fault in faults_of(probe)] == []


def test_the_test_of_a_virtual_macs_features_passes() -> None:
    kernel = (ROOT / "src/gpu/drivers/metal/device/features.cu").read_text()
    assert faults_of(kernel) == []
