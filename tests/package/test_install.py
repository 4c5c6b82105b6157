"""`cmake --install`, the examples against the installed copy, and CPack."""

import re
import shlex
import shutil
import sys
import tarfile
from pathlib import Path

import pytest
from workbench import BUILD, ROOT, need, need_program, read_trace, run

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="is about Linux")

# Both ranks are on this machine: they talk through shared memory, and mpirun over loopback.
OPEN_MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": 1,
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": 1,
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_plm": "isolated",
}


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """An installation that has been moved."""
    folder = tmp_path_factory.mktemp("install")
    run("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved here")


@pytest.fixture(scope="module")
def examples(prefix, tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    strict = [f"-DCMAKE_{language}_FLAGS=-Wall -Wextra -Werror" for language in ("C", "CXX")]
    run("cmake", "-S", ROOT / "examples", "-B", folder, f"-DCMAKE_PREFIX_PATH={prefix}", *strict)
    run("cmake", "--build", folder)
    return folder


def test_the_cmake_package(examples):
    assert run(examples / "linear_layer").stdout == "1 2 3 6\n4 5 6 15\n"
    assert run(examples / "multiply").stdout == "8 10\n20 22\n"


def test_pkg_config(prefix, tmp_path):
    need(shutil.which("pkg-config"), "pkg-config")
    folder = next(prefix.glob("**/pkgconfig"))
    flags = run("pkg-config", "--cflags", "--libs", "tilemul", env={"PKG_CONFIG_PATH": folder})
    program, trace = tmp_path / "multiply", tmp_path / "trace.csv"
    compile_c = ["cc", "-std=c99", "-pedantic-errors", ROOT / "examples/multiply.c", "-o", program]
    run(*compile_c, *shlex.split(flags.stdout))
    assert run(program, env={"TILEMUL_TRACE": trace}).stdout == "8 10\n20 22\n"
    assert [row["k"] for row in read_trace(trace)] == ["3"]


def test_the_documented_pkg_config_lines(tmp_path):
    need(shutil.which("pkg-config"), "pkg-config")
    run("cmake", "--install", BUILD, "--prefix", tmp_path / ".local")
    shutil.copytree(ROOT / "examples", tmp_path, dirs_exist_ok=True)
    lines = (ROOT / "docs/building.md").read_text().splitlines()
    (export,) = (line for line in lines if line.startswith("export PKG_CONFIG_PATH"))
    builds = [line for line in lines if "$(pkg-config" in line]
    for line, printed in zip(builds, ["8 10\n20 22\n", "1 2 3 6\n4 5 6 15\n"], strict=True):
        script = f"{export}\n{line}\n./a.out"
        assert run("sh", "-ec", script, cwd=tmp_path, env={"HOME": tmp_path}).stdout == printed


# Only LAPACK calls dgemm, in its LU factorisation.
LAPACK_PROGRAM = """
void dgetrf_(int*, int*, double*, int*, int*, int*);
int main(void) {
  double a[] = {4, 1, 1, 4};
  int n = 2, pivots[2], info;
  dgetrf_(&n, &n, a, &n, pivots, &info);
  return a[3] != 3.75;
}
"""
LAPACK_PROJECT = """
cmake_minimum_required(VERSION 3.22)
project(solver C)
find_package(tilemul REQUIRED)
add_link_options(LINKER:--as-needed)
add_executable(first solver.c)
target_link_libraries(first tilemul::blas ${LAPACK})
add_executable(last solver.c)
target_link_libraries(last ${LAPACK} tilemul::blas)
"""


@linux_only
def test_a_linker_that_drops_unused_libraries_keeps_the_overlay(prefix, tmp_path):
    need(shutil.which("pkg-config"), "pkg-config")
    lapack = need(next(Path("/usr/lib").glob("*/lapack/liblapack.so.3"), None), "Debian's LAPACK")
    (tmp_path / "solver.c").write_text(LAPACK_PROGRAM)
    (tmp_path / "CMakeLists.txt").write_text(LAPACK_PROJECT)
    run("cmake", ".", f"-DCMAKE_PREFIX_PATH={prefix}", f"-DLAPACK={lapack}", cwd=tmp_path)
    run("cmake", "--build", tmp_path)
    folder = next(prefix.glob("**/pkgconfig"))
    flags = run("pkg-config", "--libs", "tilemul_blas", env={"PKG_CONFIG_PATH": folder}).stdout
    link = ["-Wl,--as-needed", *shlex.split(flags), lapack]
    run("cc", "solver.c", "-o", "configured", *link, cwd=tmp_path)
    for program in "first", "last", "configured":
        trace = tmp_path / f"{program}.csv"
        run(tmp_path / program, env={"TILEMUL_TRACE": trace})
        assert len(read_trace(trace)) == 2  # A trsm and a gemm.


def test_the_program(prefix):
    need_program()
    assert "bench" in run(prefix / "bin/tilemul", "--help").stdout


def symbols(library, *flags):
    """The names that it defines, without namespaces and parameters."""
    listed = run("nm", "-C", "--defined-only", *flags, library).stdout
    symbol = r"^\w+ \w (?:[a-z ]+ for )?(?:tilemul::)?(?:mma::|gpu::|detail::)?(\w+)"
    return set(re.findall(symbol, listed, re.MULTILINE))


@linux_only
def test_only_what_the_headers_declare_is_exported(prefix):
    headers = "".join(path.read_text() for path in (prefix / "include/tilemul").iterdir())
    declared = set(re.findall(r"(?<!define )TILEMUL_API[^(;{]*?(\w+)(?:\(| \{| :)", headers))
    for_python = {"refuse_types", "start_unpack", "borrow_threads"}
    for_mma = {"default_threads", "run_tasks", "driver_for", "instantiate"}
    for_mma |= {"make_problem", "output_overlaps_input"}
    exported = symbols(next(prefix.glob("**/libtilemul.so")), "-D")
    assert exported == (declared - {"replay"}) | for_python | for_mma


@linux_only
def test_instructions_and_products_are_in_separate_libraries():
    products, instructions = {"run_tasks", "driver_for"}, {"instruction_named", "peak"}
    assert products <= symbols(BUILD / "libtilemul.so")
    assert instructions <= symbols(BUILD / "libtilemul_mma.so")
    for library in BUILD / "libtilemul.so", BUILD / "libtilemul_blas.so":
        assert not instructions & symbols(library)
    assert not products & symbols(BUILD / "libtilemul_mma.so")


REPLAY_PROGRAM = """
#include <cstdint>
#include <tilemul/mma.hpp>
int main() {
  std::uint16_t two = 0x4000;
  float c = 0;
  const auto x = tilemul::row_major(tilemul::DType::f16, &two, 1, 1);
  tilemul::mma::replay("sm_90", x, x, tilemul::row_major(&c, 1, 1));
  return c != 4;
}
"""
REPLAY_PROJECT = """
cmake_minimum_required(VERSION 3.22)
project(replay C CXX)
find_package(tilemul REQUIRED)
link_libraries(tilemul::tilemul)
add_executable(replay replay.cpp)
add_executable(multiply ${EXAMPLES}/multiply.c)
target_link_options(multiply PRIVATE LINKER:--no-as-needed)
"""


@linux_only
def test_only_a_program_that_calls_the_mma_library_loads_it(prefix, tmp_path):
    need(shutil.which("pkg-config"), "pkg-config")
    (tmp_path / "replay.cpp").write_text(REPLAY_PROGRAM)
    (tmp_path / "CMakeLists.txt").write_text(REPLAY_PROJECT)
    run("cmake", ".", f"-DCMAKE_PREFIX_PATH={prefix}", f"-DEXAMPLES={ROOT}/examples", cwd=tmp_path)
    run("cmake", "--build", tmp_path)
    folder = next(prefix.glob("**/pkgconfig"))
    flags = run("pkg-config", "--cflags", "--libs", "tilemul", env={"PKG_CONFIG_PATH": folder})
    link = shlex.split(flags.stdout)
    run("c++", "-std=c++20", "replay.cpp", "-o", "replay_pc", *link, cwd=tmp_path)
    example = ROOT / "examples/multiply.c"
    run("cc", "-Wl,--no-as-needed", example, "-o", "multiply_pc", *link, cwd=tmp_path)
    for program in "replay", "replay_pc", "multiply", "multiply_pc":
        run(tmp_path / program)
        loaded = run("ldd", tmp_path / program).stdout
        assert ("libtilemul_mma" in loaded) == program.startswith("replay")


@linux_only
def test_the_library_needs_only_the_runtime(prefix):
    dynamic = run("readelf", "-d", next(prefix.glob("**/libtilemul.so"))).stdout
    needed = set(re.findall(r"NEEDED.*\[(?:lib)?([a-z+_]+)", dynamic))
    assert "c" in needed and needed <= {"c", "m", "dl", "pthread", "ld", "stdc++", "c++", "gcc_s"}


@linux_only
def test_pdgemm_on_two_ranks(examples, tmp_path):
    need((examples / "pdgemm").exists() and shutil.which("mpirun.openmpi"), "ScaLAPACK on Open MPI")
    trace = tmp_path / "trace.csv"
    mpirun = ["mpirun.openmpi", "--oversubscribe", "-n", 2]
    done = run(*mpirun, examples / "pdgemm", 301, 64, env={**OPEN_MPI, "TILEMUL_TRACE": trace})
    assert re.search(r"1 x 2 grid: .*, 0 wrong elements", done.stdout)
    multiply_adds = sum(int(row["m"]) * int(row["n"]) * int(row["k"]) for row in read_trace(trace))
    assert multiply_adds == 301**3


def test_the_tarball(tmp_path):
    need_program()
    run("cpack", "-G", "TGZ", "-B", tmp_path, cwd=BUILD)
    with tarfile.open(next(tmp_path.glob("*.tar.gz"))) as archive:
        names = {Path(name).name for name in archive.getnames()}
    assert {"tilemul.h", "tilemul.hpp", "tilemul-config.cmake", "tilemul.pc", "LICENSE"} <= names
    run("tar", "-xf", next(tmp_path.glob("*.tar.gz")), cwd=tmp_path)
    assert "bench" in run(next(tmp_path.glob("tilemul-*/bin/tilemul")), "--help").stdout


@linux_only
def test_the_deb(tmp_path):
    need_program()
    need(shutil.which("dpkg-shlibdeps"), "dpkg-dev")
    run("cpack", "-G", "DEB", "-B", tmp_path, cwd=BUILD)
    deb = next(tmp_path.glob("tilemul_*.deb"))
    assert "libstdc++6" in run("dpkg-deb", "--field", deb, "Depends").stdout
    run("dpkg-deb", "--extract", deb, tmp_path / "root")
    assert list(tmp_path.glob("root/usr/lib/**/libtilemul_blas.so.0"))
    assert "bench" in run(tmp_path / "root/usr/bin/tilemul", "--help").stdout
