"""TILEMUL_TRACE. The variable is read once, so each test starts a process."""

import pytest
from workbench import BUILD, need, read_trace, run, run_python, traced_products

PRELUDE = "import os, numpy as np, tilemul\nones = lambda *shape: np.ones(shape, np.float32)\n"


@pytest.fixture
def trace(tmp_path):
    return tmp_path / "trace.csv"


def test_a_row_for_each_call_as_the_caller_made_it(trace):
    code = """
print(tilemul.explain(ones(2, 3), ones(3, 4)).kernel)
tilemul.matmul(ones(2, 3), ones(3, 4))
tilemul.matmul(ones(2, 3), ones(4, 3).T, out=ones(4, 2).T)
tilemul.matmul(np.ones((3, 2)).T, np.ones(3))
tilemul.matmul(ones(3), ones(3, 4))
tilemul.matmul(ones(0, 3), ones(3, 4))
square = ones(5, 5)
tilemul.matmul(square, square, out=square)
tilemul.matmul(ones(7, 2, 3), ones(3, 4))
try:
    tilemul.matmul(square, square, kernel="portable")
except ValueError:
    pass
"""
    kernel = run_python(PRELUDE + code, env={"TILEMUL_TRACE": trace}).stdout.strip()
    assert trace.read_text().splitlines()[:2] == [
        "m,n,k,dtype,layout,batch,device,kernel,out_dtype,bits,group,groups,scales,bias,activation",
        f"2,4,3,f32,NN,1,cpu,{kernel},,,,,,,",
    ]
    assert traced_products(trace)[1:] == [
        "2x4x3 f32 NT",
        "2x1x3 f64 TN",
        "1x4x3 f32 NN",
        "0x4x3 f32 NN",
        "5x5x5 f32 NN",
        "2x4x3 f32 NN",
    ]
    assert read_trace(trace)[-1]["batch"] == "7"


def test_bench_makes_the_same_kinds_of_product_from_a_trace(trace):
    code = """
a, b = ones(4, 64), ones(64, 8)
tilemul.matmul(a, b, bias=ones(8), activation="gelu", scale_b=ones(8))
tilemul.matmul(a.astype("i1"), b.astype("i1"), scale_a=ones(1), out_dtype="float32")
tilemul.matmul(a, tilemul.pack(b, bits=4, group=32))
tilemul.grouped_matmul(a, ones(2, 64, 8), np.array([1, 4], "i4"))
"""
    run_python(PRELUDE + code, env={"TILEMUL_TRACE": trace})
    need((BUILD / "tilemul").exists(), "the program (TILEMUL_BUILD_CLI)")
    listed = run(BUILD / "tilemul", "bench", "--list", "--shapes", trace).stdout
    assert listed.splitlines() == [
        "workload f32 NN 4x8x64 scales=vector bias=yes activation=gelu count=1",
        "workload i8 NN 4x8x64 out_dtype=f32 scales=tensor count=1",
        "workload f32 NT 4x8x64 bits=4 group=32 count=1",
        "workload f32 NN 4x8x64 groups=2 count=1",
    ]


def test_threads_and_processes_share_a_file(trace):
    code = """
from concurrent.futures import ThreadPoolExecutor
a = ones(48, 48)
child = os.fork()
with ThreadPoolExecutor(4) as pool:
    list(pool.map(lambda _: tilemul.matmul(a, a), range(200)))
if child:
    os.waitpid(child, 0)
"""
    for _ in range(2):
        run_python(PRELUDE + code, env={"TILEMUL_TRACE": trace})
    assert traced_products(trace) == ["48x48x48 f32 NN"] * 800


def test_the_file_stays_put_when_the_program_moves(trace):
    code = "for _ in range(2):\n tilemul.matmul(ones(2), ones(2)); os.chdir('elsewhere')"
    (trace.parent / "elsewhere" / "elsewhere").mkdir(parents=True)
    run_python(PRELUDE + code, env={"TILEMUL_TRACE": trace.name}, cwd=trace.parent)
    assert len(read_trace(trace)) == 2


def test_a_pipe_gets_one_header():
    code = "for _ in range(2): tilemul.matmul(ones(2), ones(2))"
    lines = run_python(PRELUDE + code, env={"TILEMUL_TRACE": "/dev/stdout"}).stdout.splitlines()
    assert [line[:5] for line in lines] == ["m,n,k", "1,1,2", "1,1,2"]


def test_a_file_that_cannot_be_written(tmp_path):
    trace = tmp_path / "missing" / "trace.csv"
    code = "tilemul.matmul(ones(2), ones(2))"
    done = run_python(PRELUDE + code, env={"TILEMUL_TRACE": trace}, status=1)
    assert f"ValueError: TILEMUL_TRACE is '{trace}', which cannot be written" in done.stderr
