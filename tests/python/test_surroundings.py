"""Products in a process that forks, has many threads or little memory. Each test starts one."""

import sys

import pytest
from workbench import run_python

PRELUDE = """
import os, resource, threading, numpy as np, tilemul
def is_right(n):
    ones = np.ones((n, n), np.float32)
    return (tilemul.matmul(ones, ones) == n).all()
"""
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits and /proc")


def check(code: str) -> None:
    run_python(PRELUDE + code, env={"TILEMUL_NUM_THREADS": 4, "OPENBLAS_NUM_THREADS": 1})


def test_32_callers_on_small_stacks_while_the_process_forks() -> None:
    check("""
threading.stack_size(128 << 10)
started = threading.Barrier(33)
def multiply():
    right = is_right(200)
    started.wait()
    while right:
        right = is_right(200)
    os._exit(1)
for _ in range(32):
    threading.Thread(target=multiply, daemon=True).start()
started.wait()
for _ in range(3):
    if (child := os.fork()) == 0:
        os._exit(0 if is_right(300) else 1)
    assert os.waitpid(child, 0)[1] == 0
""")


@pytest.mark.parametrize(
    "call",
    [
        "tilemul.matmul(a, a)",
        "tilemul.pack(a, bits=4)",
        "tilemul.matmul(swapped, a[0])",
        "tilemul.matmul(a[:, :1], a[:1], out=swapped)",
        "tilemul.matmul(Slow(), a)",
    ],
)
def test_exit_while_daemon_threads_are_in_a_call(call: str) -> None:
    check(f"""
import time
a, swapped = np.ones((300, 300), "f4"), np.ones((300, 300), ">f4")
class Slow:
    __dlpack_device__ = a.__dlpack_device__
    def __dlpack__(self, **options):
        time.sleep(0.001)
        return a.__dlpack__(**options)
def work():
    while True:
        {call}
{call}
for _ in range(4):
    threading.Thread(target=work, daemon=True).start()
time.sleep(0.05)
""")


@on_linux
def test_no_memory_for_the_workspace_or_for_threads() -> None:
    check("""
a, out = np.ones((1024, 1024), np.float32), np.full((1024, 1024), 7, np.float32)
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (1 << 19), -1))
try:
    tilemul.matmul(a, a, out=out)
    raise AssertionError("there was memory")
except MemoryError as error:
    assert "out of memory" in str(error)
resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
assert (out == 7).all() and is_right(1024)
""")


@on_linux
def test_a_million_calls_leak_nothing() -> None:
    check("""
a = np.ones((2, 2), np.float32)
def pages_after(calls):
    for call in range(calls):
        tilemul.matmul(a, a)
        if call % 16 == 0:
            tilemul.matmul(a, tilemul.pack(a), out=a.copy(), bias=a[0], scale_a=2.0)
    return int(open("/proc/self/statm").read().split()[1])
warm = pages_after(10_000)
assert (pages_after(1_000_000) - warm) * resource.getpagesize() < 1 << 19
""")
