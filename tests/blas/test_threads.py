"""The overlay keeps to the threads that the program allows its BLAS, and otherwise uses all."""

import ctypes.util
import os

import pytest
from hosts import OVERLAY, VARIABLES, compile_library, find_host, run_over
from workbench import need, need_package, run_python

CORES = run_over(None, "print(CDLL(None).tilemul_blas_get_num_threads())").stdout
pytestmark = pytest.mark.skipif(int(CORES) < 2, reason="needs two cores")

# `workers(product)` returns the threads that the product started. The pool starts them on demand.
WORKERS = """
import os
def workers(product):
    before = set(os.listdir("/proc/self/task"))
    product()
    return [int(task) for task in set(os.listdir("/proc/self/task")) - before]
"""
THREADED = """
ones = [1] * 200 * 200
threaded = lambda: bool(workers(lambda: gemm(200, 200, 200, ones, 200, ones, 200, ones, 200)))
"""


def answers(host, code, **env):
    return run_over(host, WORKERS + THREADED + code, env=env).stdout.split()


@pytest.mark.parametrize(
    ("host", "env", "threaded"),
    [
        ("openblas", {}, True),
        ("openblas", {"OMP_NUM_THREADS": 1}, False),
        ("openblas", {"OPENBLAS_NUM_THREADS": 1}, False),
        ("openblas", {"MKL_NUM_THREADS": 1}, True),
        ("openblas", {"OPENBLAS_NUM_THREADS": 2, "OMP_NUM_THREADS": 1}, True),
        ("openblas", {"OPENBLAS_NUM_THREADS": 1, "TILEMUL_NUM_THREADS": 2}, True),
        ("openblas", {"TILEMUL_NUM_THREADS": 1}, False),
        ("reference", {}, True),
        ("reference", {"OMP_NUM_THREADS": "1,2"}, False),
        (None, {"MKL_NUM_THREADS": 1}, False),
    ],
    ids=str,
)
def test_variables(host, env, threaded):
    assert answers(host, "print(threaded())", **env) == [str(threaded)]


@pytest.mark.parametrize("own", ["", 4])
def test_a_limit_that_is_set_and_lifted_at_run_time(own):
    code = "for n in 1, 2: host.scipy_openblas_set_num_threads(n), print(threaded())"
    assert answers("openblas", code, TILEMUL_NUM_THREADS=own) == ["False", "True"]


# Each library's way to be asked for its count of threads.
@pytest.mark.parametrize(
    "function",
    [
        "int MKL_Set_Num_Threads_Local(int n) { return 0; } int MKL_Domain_Get_Max_Threads(int d)",
        "long bli_thread_get_num_threads(void)",
        "int flexiblas_get_num_threads(void)",
        "int omp_in_parallel(void) { return 0; } int omp_get_max_threads(void)",
    ],
    ids=["MKL", "BLIS", "FlexiBLAS", "OpenMP"],
)
def test_other_libraries_are_asked_before_each_product(function, tmp_path):
    source = f"int count; void cblas_dgemm(void) {{}} {function} {{ return count; }}"
    code = f"""
count = c_int.in_dll(CDLL("{compile_library(tmp_path, "mock", source)}"), "count")
for count.value in 1, 2: print(threaded())
"""
    assert answers(None, code) == ["False", "True"]


def test_the_limit_of_a_blas_that_is_loaded_late():
    path, prefix = find_host("openblas")
    code = f"""
prefix = {prefix!r}
gemm(2, 2, 2, A, 2, A, 2, A, 2)
CDLL({str(path)!r}).scipy_openblas_set_num_threads(1)
print(threaded())
"""
    assert answers(None, code) == ["False"]


LIMITED = """
from threadpoolctl import threadpool_limits
with threadpool_limits(1, user_api="blas"):
    print(threaded())
print(threaded())
"""


# As OpenBLAS does, it lends its threads.
LENDER = """int count = 2, jobs;
void cblas_dgemm(void) {}
int openblas_get_num_threads(void) { return count; }
int openblas_get_parallel(void) { return 1; }
int gotoblas_pthread(int threads, void (*body)(char*), char* arguments, int stride) {
  while (threads--) ++jobs, body(arguments + threads * stride);
  return 0;
}"""


def test_a_blas_that_lends_its_threads_gets_no_others_beside_them(tmp_path):
    code = f"""
jobs = c_int.in_dll(CDLL("{compile_library(tmp_path, "lender", LENDER)}"), "jobs")
print(threaded(), jobs.value > 0, set(gemm(200, 200, 200, ones, 200, ones, 200, ones, 200)))
"""
    assert answers(None, code) == ["False", "True", "{200.0}"]


def test_threadpoolctl_under_numpy():
    code = """
import numpy, time
a = numpy.ones((900, 900))
def threaded():  # On the overlay's threads or on OpenBLAS's, which are asleep by then.
    time.sleep(0.5)
    before = time.process_time() - time.thread_time()
    started = workers(lambda: a @ a)
    return bool(started) or time.process_time() - time.thread_time() - before > 0.001
"""
    assert answers(None, code + LIMITED) == ["False", "True"]


def test_threadpoolctl_with_a_blas_that_has_no_limit():
    need_package()
    assert answers("reference", "import tilemul" + LIMITED) == ["False", "True"]


def run_bound(code, mask=None, **env):
    """Runs code after libgomp has bound the main thread. `given` is the mask before that."""
    need(ctypes.util.find_library("gomp"), "libgomp")
    need_package()
    prelude = f"""{WORKERS}
import ctypes
given = {mask or os.sched_getaffinity(0)}
os.sched_setaffinity(0, given)
ctypes.CDLL("libgomp.so.1")
bound = os.sched_getaffinity(0)
import numpy, tilemul
a = numpy.ones((300, 300))
"""
    unset = "import os\n" + "".join(
        f"os.environ.pop({name!r}, 0)\n" for name in {*VARIABLES} - {*env}
    )
    run_python(unset + prelude + code, env={"LD_PRELOAD": OVERLAY, "OMP_PROC_BIND": "true", **env})


@pytest.mark.parametrize("product", ["a @ a", "tilemul.matmul(a, a)"])
def test_openmp_binds_only_its_own_threads(product):
    code = f"""
started = workers(lambda: {product})
assert started and all(os.sched_getaffinity(task) == given for task in started)
assert os.sched_getaffinity(0) == bound != given and tilemul.get_num_threads() == {int(CORES)}
"""
    run_bound(code)


def test_other_limits_hold_under_openmps_binding():
    alone = "assert not workers(lambda: a @ a)\n"
    run_bound(alone, OPENBLAS_NUM_THREADS=1)
    alone += "assert not workers(lambda: tilemul.matmul(a, a))"
    last = {max(os.sched_getaffinity(0))}
    run_bound(alone, mask=last)
    run_bound(f"os.sched_setaffinity(0, {last})\n" + alone)
