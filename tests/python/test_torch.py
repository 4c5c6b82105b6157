"""PyTorch's tensors, on the CPU and on a GPU."""

import pickle

import numpy as np
import pytest
from torch_networks import needs_gpu, on_each_device, torch
from workbench import run_python

import tilemul

BUSY_CYCLES = 300_000_000  # Keeps a stream busy for 0.15 s or more.


def integers(*shape, dtype=torch.float32, device="cpu"):
    return torch.randint(-3, 4, shape, device=device).to(dtype)


def assert_product(result, a, b, dtype=None):
    expected = (a.cpu().double() @ b.cpu().double()).to(a.device, dtype or a.dtype)
    torch.testing.assert_close(result, expected, rtol=0, atol=0)


@on_each_device
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
def test_types_and_shapes(device, dtype):
    a = integers(2, 24, 3, 16, dtype=dtype, device=device).transpose(1, 2)
    b = integers(40, 16, dtype=dtype, device=device).T
    row = a[0, 0, 0]
    for x, y in [(a, b), (a, a.mT), (row, b), (row, row), (a[:0], b), (a[..., :0], b[:0])]:
        result = tilemul.matmul(x, y)
        assert_product(result, x, y)
        assert result.is_contiguous()


@on_each_device
def test_promotion_and_f32_output(device):
    a = integers(8, 16, dtype=torch.float16, device=device)
    assert_product(tilemul.matmul(a, a.T.bfloat16()), a, a.T, torch.float32)
    assert_product(tilemul.matmul(a, a.T, out_dtype=torch.float32), a, a.T, torch.float32)


@on_each_device
def test_out_may_be_an_input(device):
    a, b = integers(64, 64, device=device), integers(64, 64, device=device)
    before = a.clone()
    assert tilemul.matmul(a, b, out=a) is a
    assert_product(a, before, b)


@on_each_device
@pytest.mark.parametrize("dtype", ["int8", "float8_e4m3fn", "float8_e5m2"])
def test_scaled_8_bit_operands(device, dtype):
    a, b = (integers(rows, 64, dtype=getattr(torch, dtype), device=device) for rows in (24, 40))
    rows, cols, bias = (integers(*shape, device=device) for shape in [(24, 1), (40,), (40,)])
    plain = tilemul.matmul(a, b.T)
    assert_product(plain, a, b.T, torch.int32 if dtype == "int8" else torch.float32)
    fused = tilemul.matmul(a, b.T, scale_a=rows, scale_b=cols, bias=bias, activation="relu")
    assert torch.equal(fused, (plain * rows * cols + bias).relu())


@on_each_device
@pytest.mark.parametrize("bits", [None, 4])
def test_packed_weights_are_the_same_on_every_device(device, bits):
    weight = torch.nn.Parameter(torch.randn(24, 256, dtype=torch.bfloat16, device=device))
    packed = tilemul.pack(weight.T, bits=bits)
    assert packed.data.device == packed.unpack().device == weight.device
    assert pickle.dumps(packed) == pickle.dumps(tilemul.pack(weight.T.cpu(), bits=bits))
    loaded = pickle.loads(pickle.dumps(packed))
    assert loaded.device == "cpu" and torch.equal(loaded.unpack(), packed.unpack().cpu())
    a = torch.eye(256, dtype=torch.bfloat16, device=device)
    assert torch.equal(tilemul.matmul(a, loaded.to(weight.device)), packed.unpack())


@on_each_device
def test_groups_follow_their_offsets(device):
    a = integers(40, 32, dtype=torch.bfloat16, device=device)
    b = integers(3, 24, 32, dtype=torch.bfloat16, device=device).mT
    offsets = torch.tensor([40, 40, 40], device=device)
    result = tilemul.grouped_matmul(a, b, offsets)
    assert_product(result, a, b[0])
    if device == "cuda":
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            tilemul.grouped_matmul(a, b, offsets, out=result)
        offsets[:2] = 7
        graph.replay()
        assert_product(result[:7], a[:7], b[0])
        assert_product(result[7:], a[7:], b[2])


def test_beside_numpy():
    a, b = integers(2, 3), integers(3, 4)
    assert_product(tilemul.matmul(a.numpy(), b), a, b)


def test_gradients_are_not_dropped_silently():
    a, weight = integers(2, 3), torch.nn.Parameter(integers(3, 4))
    with pytest.raises(ValueError, match="b requires a gradient"):
        tilemul.matmul(a, weight)
    with torch.no_grad():
        assert_product(tilemul.matmul(a, weight), a, weight)


def test_autograd_notices_a_changed_out():
    out, weight = integers(3, 3), torch.nn.Parameter(integers(3, 3))
    loss = (out * weight).sum()
    tilemul.matmul(integers(3, 3), integers(3, 3), out=out)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_result_is_an_ordinary_tensor():
    a, weight = integers(3, 3), torch.nn.Parameter(integers(3, 3))
    result = tilemul.matmul(a, a)
    (result * weight).sum().backward()
    assert_product(weight.grad, a, a)
    assert result.resize_(100).numel() == 100


def test_a_result_that_cannot_fit():
    column = torch.ones(1, 1).expand(1 << 40, 1)
    with pytest.raises(RuntimeError, match="overflow"):
        tilemul.matmul(column, column.T)


def test_inference_mode():
    with torch.inference_mode():
        a = integers(3, 3)
        assert_product(tilemul.matmul(a, a, out=torch.empty_like(a)), a, a)


def test_a_lazily_negated_view():
    a = torch.complex(integers(3, 3), integers(3, 3)).conj().imag
    assert a.is_neg()
    assert_product(tilemul.matmul(a, torch.eye(3)), a, torch.eye(3))
    with pytest.raises(ValueError, match="out is a lazily negated view"):
        tilemul.matmul(a, a, out=a)


@on_each_device
@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128])
def test_lazily_conjugated_views(device, dtype):
    a = torch.complex(integers(2, 70, 90), integers(2, 70, 90)).to(device, dtype)
    for x, y in (a, a.mH), (a.conj(), a.mT.clone()), (a.mH, a.conj()), (a.mH, a.real.double()):
        assert (tilemul.matmul(x, y).cpu() == x.cpu().cdouble() @ y.cpu().cdouble()).all()
    with pytest.raises(ValueError, match="c is conjugated"):
        tilemul.matmul(a, a.mT, out=a[..., :70].clone().conj())


def test_unsupported_tensors():
    a = integers(3, 3)
    with pytest.raises(TypeError, match=r"a is torch\.int64"):
        tilemul.matmul(a.long(), a)
    for b in (a.to_sparse(), a.to("meta")):
        with pytest.raises(TypeError, match="b has no strided memory"):
            tilemul.matmul(a, b)


def test_an_expanded_tensor_is_promoted_once():
    row, b = integers(70, dtype=torch.float16)[6:], integers(64, 1)
    for a in row.expand(4096, 64), row.repeat(65).unfold(0, 64, 1):
        with torch.profiler.profile(profile_memory=True) as profile:
            result = tilemul.matmul(a, b)
        assert 0 < max(event.cpu_memory_usage for event in profile.events()) < a.numel()
        assert_product(result, a, b, torch.float32)


@on_each_device
def test_wide_and_unsigned_integers(device):
    codes = torch.arange(256, device=device).view(32, 8)
    scales, zeros = torch.ones(1, 8, device=device), codes[:1]
    for dtype in torch.uint8, torch.int16, torch.int64:
        packed = tilemul.pack(codes.to(dtype), bits=8, scales=scales, zeros=zeros.to(dtype))
        assert torch.equal(packed.unpack(), (codes - zeros).float())
    with pytest.raises(ValueError, match=r"b\[31, 7\] is 4294967551"):
        tilemul.pack(codes + 2**32, bits=8, scales=scales)


def test_without_the_shortcuts():
    """Older releases of PyTorch have neither DLPack's C functions nor the quick allocators."""
    run_python("""
import torch, tilemul
torch.Tensor.__dlpack_c_exchange_api__ = None
torch._C._dynamo.guards._empty_strided_cpu = torch._C._dynamo.guards._empty_strided_cuda = None
for device in ["cpu"] + ["cuda"] * torch.cuda.is_available():
    a = torch.arange(6.0, device=device).reshape(2, 3)
    for x in a, a.to(torch.int8), a.to(torch.float8_e4m3fn):
        assert tilemul.matmul(x, x.T).tolist() == [[5, 14], [14, 50]]
""")


@needs_gpu
def test_runs_on_the_current_stream_without_waiting():
    a, b = (integers(128, 128, dtype=torch.float16, device="cuda") for _ in range(2))
    late = torch.zeros_like(a)
    stream = torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        tilemul.matmul(late, b)  # Compiles and loads the kernel.
        torch.cuda._sleep(BUSY_CYCLES)
        late.copy_(a)
        result = tilemul.matmul(late, b)
        assert not stream.query()
    stream.synchronize()
    assert_product(result, a, b)


@needs_gpu
@pytest.mark.parametrize("shape", [(256, 256, 64), (1, 512, 64), (33, 17, 9), (64, 64, 16384)])
@pytest.mark.parametrize("warm", [False, True])
def test_graph_capture(shape, warm):
    m, n, k = shape
    dtype = torch.float16 if warm else torch.bfloat16  # The cold case has kernels of its own.
    a, b = integers(m, k, dtype=dtype, device="cuda"), integers(k, n, dtype=dtype, device="cuda")
    if warm:
        tilemul.matmul(a, b, out_dtype=torch.float32)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = tilemul.matmul(a, b, out_dtype=torch.float32)
    for _ in range(2):
        a.copy_(integers(m, k))
        graph.replay()
        assert_product(result, a, b, torch.float32)


def with_a_workspace():
    """Calls whose `out` overlaps an operand, so that they need a workspace of its 32 MiB."""
    a, b = torch.ones(2**17, 64, device="cuda"), torch.eye(64, device="cuda")
    offsets = torch.tensor([2**17], dtype=torch.int32, device="cuda")
    assert tilemul.explain(a, b, out=a).workspace_bytes >= a.nbytes
    return a, [
        lambda: tilemul.matmul(a, b, out=a),
        lambda: tilemul.grouped_matmul(a, b[None], offsets, out=a),
    ]


@needs_gpu
def test_workspaces_come_from_pytorchs_allocator():
    a, calls = with_a_workspace()
    for call in calls:
        before = torch.cuda.memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        call()
        assert torch.cuda.max_memory_allocated() >= before + a.nbytes
        assert torch.cuda.memory_allocated() <= before and (a == 1).all()


@needs_gpu
def test_a_graphs_workspace_goes_with_it():
    a, (call, _) = with_a_workspace()

    def free_bytes_after(graphs):
        for _ in range(graphs):
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                call()
            graph.replay()
            torch.cuda.synchronize()
        del graph
        torch.cuda.empty_cache()
        return torch.cuda.mem_get_info()[0]

    assert free_bytes_after(1) - free_bytes_after(20) < 4 * a.nbytes
    assert (a == 1).all()


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_runs_on_the_operands_device():
    a = integers(32, 32, device="cuda:1")
    assert_product(tilemul.matmul(a, a), a, a)
    assert torch.cuda.current_device() == 0


@needs_gpu
def test_host_arrays_on_a_gpu():
    a = integers(33, 17).numpy()
    assert tilemul.explain(a, a.T, device=torch.device("cuda")).device == "cuda:0"
    np.testing.assert_array_equal(tilemul.matmul(a, a.T, device="cuda"), a @ a.T)


@needs_gpu
def test_tune(tmp_path):
    code = """
import os, torch, tilemul
a = torch.ones(128, 128, dtype=torch.float16, device="cuda")
found = tilemul.tune(a, a)
assert tilemul.explain(a, a).kernel == found.kernel and found.microseconds > 0
assert os.path.exists(found.file) and (tilemul.matmul(a, a) == 128).all()
"""
    run_python(code, env={"TILEMUL_CACHE_DIR": tmp_path})


@needs_gpu
def test_operands_on_two_devices():
    with pytest.raises(ValueError, match="a is on cuda:0 but b is on cpu"):
        tilemul.matmul(integers(2, 2, device="cuda"), integers(2, 2))


@needs_gpu
def test_cupy_runs_on_its_current_stream():
    cupy = pytest.importorskip("cupy")
    a, b = integers(64, 32, device="cuda"), integers(32, 48, device="cuda")
    late = torch.zeros_like(a)
    x, y = cupy.from_dlpack(late), cupy.from_dlpack(b)
    torch.cuda.synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        tilemul.matmul(x, y)
        with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
            torch.cuda._sleep(BUSY_CYCLES)
            late.copy_(a)
        result = tilemul.matmul(x, y)
        assert isinstance(result, cupy.ndarray) and not stream.done
        stream.synchronize()
    assert_product(torch.from_dlpack(result), a, b)
    with pytest.raises(TypeError, match="use one library's arrays"):
        tilemul.matmul(a, y)
