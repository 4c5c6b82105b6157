"""TILEMUL_TRACE. The variable is read once, so each test starts a process."""

import os
import subprocess

import pytest
from workbench import need_program, read_trace, run, run_python, traced_products

PRELUDE = "import os, numpy as np, tilemul\nones = lambda *shape: np.ones(shape, np.float32)\n"
FIRST_COLUMNS = (
    "m,n,k,dtype,layout,batch,device,kernel,out_dtype,bits,group,groups,scales,bias,activation"
)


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
        f"{FIRST_COLUMNS},residual,gate,weights,activations",
        f"2,4,3,f32,NN,1,cpu,{kernel},,,,,,,,,,,",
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
tilemul.matmul(a, tilemul.pack(b, bits=8, activations="int8"))
tilemul.grouped_matmul(a, ones(2, 64, 8), np.array([1, 4], "i4"), residual=ones(4, 8))
tilemul.matmul(a, b, gate=b, activation="silu")
from ml_dtypes import float8_e4m3fn as e4m3
tilemul.matmul(ones(4, 130).astype(e4m3), ones(130, 8).astype(e4m3), scale_a=ones(4, 2))
"""
    run_python(PRELUDE + code, env={"TILEMUL_TRACE": trace})
    listed = run(need_program(), "bench", "--list", "--shapes", trace).stdout
    assert listed.splitlines() == [
        "workload f32 NN 4x8x64 scales=vector bias=yes activation=gelu count=1",
        "workload i8 NN 4x8x64 out_dtype=f32 scales=tensor count=1",
        "workload f32 NT 4x8x64 bits=4 group=32 count=1",
        "workload f32 NT 4x8x64 bits=8 activations=int8 count=1",
        "workload f32 NN 4x8x64 groups=2 residual=yes count=1",
        "workload f32 NN 4x8x64 activation=silu gate=yes count=1",
        "workload e4m3 NN 4x8x130 out_dtype=f32 scales=block count=1",
    ]


def test_a_file_keeps_the_columns_that_it_was_begun_with(trace):
    trace.write_text(f"{FIRST_COLUMNS}\n")
    code = 'tilemul.matmul(ones(2, 3), ones(3, 4), activation="relu", residual=ones(2, 4))'
    run_python(PRELUDE + code, env={"TILEMUL_TRACE": trace})
    header, row = trace.read_text().splitlines()
    assert row.endswith(",relu") and row.count(",") == header.count(",")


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


def test_a_named_pipe_stays_open_between_rows(trace):
    os.mkfifo(trace)
    code = "import time\nfor _ in range(3): tilemul.matmul(ones(2), ones(2)); time.sleep(0.02)"
    with subprocess.Popen(["cat", trace], stdout=subprocess.PIPE) as reader:
        run_python(PRELUDE + code, env={"TILEMUL_TRACE": trace}, timeout=60)
        assert len(reader.stdout.readlines()) == 4


def test_redirected_output_and_rows_do_not_overwrite_each_other(trace):
    code = f"""
os.dup2(os.open({str(trace)!r}, os.O_WRONLY | os.O_CREAT), 1)
for _ in range(2):
    os.write(1, b"hello\\n")
    tilemul.matmul(ones(2), ones(2))
"""
    run_python(PRELUDE + code, env={"TILEMUL_TRACE": trace})
    lines = trace.read_text().splitlines()
    assert [line[:5] for line in lines] == ["hello", "m,n,k", "1,1,2", "hello", "1,1,2"]


@pytest.mark.parametrize("room", [0, 2])
def test_a_row_that_does_not_fit_leaves_nothing(trace, room):
    code = f"""
import resource, signal
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
multiply = lambda: tilemul.matmul(ones(128, 2), ones(2, 3))
multiply()
usual = resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (os.path.getsize({str(trace)!r}) + {room}, usual[1]))
try:
    multiply()
except ValueError as error:
    print(error)
resource.setrlimit(resource.RLIMIT_FSIZE, usual)
multiply()
"""
    assert "too large" in run_python(PRELUDE + code, env={"TILEMUL_TRACE": trace}).stdout
    assert traced_products(trace) == ["128x3x2 f32 NN"] * 2


def test_a_row_starts_its_own_line(trace):
    trace.write_text("m,n,k\n12")
    run_python(PRELUDE + "tilemul.matmul(ones(128, 2), ones(2))", env={"TILEMUL_TRACE": trace})
    assert [line[:4] for line in trace.read_text().splitlines()] == ["m,n,", "12", "128,"]


def test_a_file_that_cannot_be_written(tmp_path):
    trace = tmp_path / "missing" / "trace.csv"
    code = "tilemul.matmul(ones(2), ones(2))"
    done = run_python(PRELUDE + code, env={"TILEMUL_TRACE": trace}, status=1)
    assert f"ValueError: TILEMUL_TRACE is '{trace}', which cannot be written" in done.stderr
