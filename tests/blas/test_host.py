"""Calls that tilemul cannot take, or fails on, end as they would without the overlay."""

import pytest
from hosts import OVERLAY, compile_library, find_host, run_over
from workbench import read_trace, run_python

SQUARE = "[7.0, 10.0, 15.0, 22.0]"
UNUSUAL = {
    "gemm(2, 2, 2, A, 2, A, 2, A, 2, offset=4)": SQUARE,
    "dgemm_(2, 2, 2, A, 2, A, 2, A, 2, beta=1, offset=1)": "[8.0, 12.0, 18.0, 26.0]",
    "gemm(1, 1, 999, [1] * 999, 999, range(999), 1, [0], 1, offset=4)": "[498501.0]",
    "gemm(1, 1, 0, A, 0, A, 1, [5], 1, beta=2)": "[10.0]",
    "dgemm_(1, 1, 0, A, 1, A, 0, [5], 1, beta=2)": "[10.0]",
    "gemm(2, 2, 2, A, 2, A, 2, A, 2, trans=114)": SQUARE,
    "dgemm_(2, 2, 2, A, 2, A, 2, A, 2, trans=b'R')": SQUARE,
}
INVALID = [
    "gemm(2, 2, 2, A, 1, A, 2, A, 2)",
    "gemm(2, 2, 2, A, 2, A, 2, A, 2, order=7)",
    "gemm(2, -1, 2, A, 2, A, 2, A, 2)",
    "dgemm_(2, 2, 2, A, 2, A, 2, A, 1)",
    "dgemm_(2, 2, 2, A, 2, A, 2, A, 2, trans=b'X')",
]
# After these, tiny products take their shortest way.
WARM_UP = "for f in (gemm, dgemm_) * 2: f(2, 2, 2, A, 2, A, 2, A, 2)\n"


def printing(calls):
    return "".join(f"print({call}, flush=True)\n" for call in calls)


@pytest.mark.parametrize("host", ["openblas", None])
def test_unusual_calls_are_computed(host):
    done = run_over(host, printing(UNUSUAL) + WARM_UP + printing(UNUSUAL))
    assert (done.stdout.splitlines(), done.stderr) == ([*UNUSUAL.values()] * 2, "")


def test_openblas_reports_invalid_calls_and_returns():
    code = WARM_UP + printing(INVALID)
    ours, own = (run_over("openblas", code, preload=preload) for preload in (True, False))
    assert (ours.stdout, ours.stderr) == (own.stdout, own.stderr)
    assert ours.stdout.count("[1.0, 2.0, 3.0, 4.0]") == ours.stdout.count("illegal") == len(INVALID)


def test_the_reference_stops_the_program_as_it_always_does():
    for preload in True, False:
        done = run_over("reference", INVALID[0], preload=preload, status=255)
        assert "Parameter 9 to routine cblas_dgemm" in done.stderr


def test_without_a_blas_invalid_calls_are_reported():
    done = run_over(None, WARM_UP + printing(INVALID))
    assert done.stdout == "[1.0, 2.0, 3.0, 4.0]\n" * len(INVALID)
    assert [line.split()[2] for line in done.stderr.splitlines()] == ["9", "1", "5", "13", "1"]


@pytest.mark.parametrize("host", ["reference", None])
def test_a_programs_own_handler_is_called(host, tmp_path):
    source = """#include <stdio.h>
void xerbla_(char* name, int* position) { printf("own %d", *position); }"""
    preload = f"{OVERLAY} {compile_library(tmp_path, 'handler', source)}"
    assert run_over(host, INVALID[3], env={"LD_PRELOAD": preload}).stdout == "own 13"


@pytest.mark.parametrize("host", ["openblas", "reference", None])
@pytest.mark.parametrize("variable", ["TILEMUL_ISA", "TILEMUL_NUM_THREADS", "TILEMUL_TRACE"])
def test_a_bad_setting_gets_one_message_and_the_product(host, variable):
    calls = ["gemm(2, 2, 2, A, 2, A, 2, A, 2)", "dgemm_(2, 2, 2, A, 2, A, 2, A, 2)"]
    done = run_over(host, printing(calls), env={variable: "/dev/null/wrong"})
    assert done.stdout.splitlines() == [SQUARE] * 2
    assert done.stderr.count(f"{variable} is '/dev/null/wrong'") == 1


def test_an_instruction_set_may_be_named_in_capitals(tmp_path):
    environment = {"TILEMUL_ISA": "GENERIC", "TILEMUL_TRACE": tmp_path / "trace.csv"}
    assert run_over(None, WARM_UP, env=environment).stderr == ""
    assert ["generic" in row["kernel"] for row in read_trace(tmp_path / "trace.csv")] == [True] * 4


def test_a_lack_of_memory_passes(tmp_path):
    code = """
import resource
n = 200
a, c = doubles([1] * n * n, 0), doubles([0] * n * n, 0)
soft, hard = resource.getrlimit(resource.RLIMIT_AS)
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
for limit in used + 2**20, soft:
    resource.setrlimit(resource.RLIMIT_AS, (limit, hard))
    routine("cblas_dgemm")(101, 111, 112, n, n, n, c_double(1), a, n, a, n, c_double(1), c, n)
gemm(1, 1, 3, A, 3, A, 1, [0], 1)
print(set(c))
"""
    done = run_over("reference", code, env={"TILEMUL_TRACE": tmp_path / "trace.csv"})
    assert done.stdout == "{400.0}\n" and "out of memory" in done.stderr
    assert read_trace(tmp_path / "trace.csv")[-1]["k"] == "3"


def test_a_blas_that_is_loaded_late_is_found():
    path, prefix = find_host("openblas")
    code = f"prefix = {prefix!r}\n{WARM_UP}{INVALID[0]}\nCDLL({str(path)!r})\n{INVALID[0]}"
    done = run_over(None, code)
    assert done.stderr.count("tilemul_blas: argument") == done.stdout.count("On entry to") == 1


def test_two_overlays_do_not_pass_a_call_back_and_forth(tmp_path):
    copy = tmp_path / "libcopy.so"
    copy.write_bytes(OVERLAY.read_bytes())
    done = run_over(None, INVALID[0], env={"LD_PRELOAD": f"{OVERLAY} {copy}"})
    assert done.stderr.count("argument 9") == 1


# A BLAS that says what it is handed, under the usual names, with integers of type INT.
MOCK_BLAS = """#include <stdio.h>
void dcopy_(INT* n, double* x, INT* incx, double* y, INT* incy) { if (*n > 0) *y = *x; }
static void say(INT m) { printf("%zu bytes: %ld\\n", sizeof m, (long)m); }
void dgemm_(char* ta, char* tb, INT* m) { say(*m); }
void cblas_dgemm(int order, int ta, int tb, INT m) { say(m); }
"""
# Squares a 2x2 matrix whose second column is `lda` elements after its first, in both conventions.
MOCK_CALLER = """#include <stdio.h>
#include <sys/mman.h>
void dgemm_(char*, char*, INT*, INT*, INT*, double*, double*, INT*, double*, INT*, double*, double*,
            INT*);
void cblas_dgemm(int, int, int, INT, INT, INT, double, double*, INT, double*, INT, double, double*,
                 INT);
void square(long rows, long leading) {
  INT m = rows, two = 2, lda = leading;
  double one = 1, c[4] = {0};
  double* a = mmap(0, 8 * leading + 16, PROT_READ | PROT_WRITE,
                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  a[0] = 1, a[1] = 2, a[lda] = 3, a[lda + 1] = 4;
  dgemm_("N", "N", &m, &two, &two, &one, a, &lda, a, &lda, &one, c, &two);
  cblas_dgemm(102, 111, 111, m, 2, 2, 1, a, lda, a, lda, 1, c, 2);
  printf("%g %g %g %g\\n", c[0], c[1], c[2], c[3]);
}
"""


def test_each_caller_keeps_its_own_blas_and_its_width_of_integers(tmp_path):
    code = "from ctypes import *\n"
    for name, calls in {
        "int": [(2, 2)] * 2 + [(-1, 2)],
        "long": [(2, 2)] * 2 + [(2, 2**32 + 2), (2 - 2**32, 2)],
    }.items():
        blas = compile_library(tmp_path, f"blas_{name}", MOCK_BLAS, f"-DINT={name}")
        caller = compile_library(tmp_path, name, MOCK_CALLER, f"-DINT={name}", blas)
        code += f"for m, lda in {calls}: CDLL('{caller}').square(c_long(m), c_long(lda))\n"
    product, untouched = "14 20 30 44", "0 0 0 0"
    assert run_python(code, env={"LD_PRELOAD": OVERLAY}).stdout.splitlines() == [
        *[product] * 2,
        *["4 bytes: -1"] * 2,
        untouched,
        *[product] * 3,
        *[f"8 bytes: {2 - 2**32}"] * 2,
        untouched,
    ]
