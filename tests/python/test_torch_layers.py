"""The layers that tilemul.torch.accelerate makes."""

import copy
import io
import pickle
import sys
from pathlib import Path

import pytest
from torch_networks import Conv1D, dequantized, leaves, needs_gpu, network, on_each_device, torch
from workbench import BUILD, run, run_python

import tilemul

nn = torch.nn
linear, accelerate = tilemul.torch.linear, tilemul.torch.accelerate
close = torch.testing.assert_close
prune = pytest.importorskip("torch.nn.utils.prune")


@on_each_device
def test_without_bits_the_parameters_stay(device):
    stock, model, x = network(device), network(device), torch.randn(2, 3, 48, device=device)
    parameters, calls = list(model.parameters()), []
    model[0].register_forward_hook(lambda *_: calls.append(1))
    assert accelerate(model) is model and str(model).count("tilemul.") == 3
    assert all(old is new for old, new in zip(parameters, model.parameters(), strict=True))
    close(model.state_dict(), stock.state_dict())
    for each in model, stock:
        each(x).sum().backward()
    close([p.grad for p in model.parameters()], [p.grad for p in stock.parameters()])
    assert calls == [1] and isinstance(model[0], nn.Linear)


@on_each_device
@pytest.mark.parametrize("bits", [4, 8])
def test_quantised_layers(device, bits):
    model = accelerate(network(device), bits, group=32)
    stock = dequantized(model)
    [x] = leaves((3, 48), device=device)
    close(model(x), stock(x))
    close(*(torch.autograd.grad(each(x).sum(), x) for each in (model, stock)))
    close(model(x), network(device)(x), rtol=0, atol=8 / 2**bits)
    assert [name for name, _ in model.named_parameters()] == ["0.bias", "2.bias"]


@on_each_device
def test_packed_bytes_travel(device):
    model, x = accelerate(network(device), 4), torch.randn(3, 48)
    expected = model(x.to(device)).cpu()
    file = io.BytesIO()
    torch.save(model.state_dict(), file)
    file.seek(0)
    state = torch.load(file, map_location="cpu", weights_only=True)
    close(state, accelerate(network(), 4).state_dict())

    empty = accelerate(network("meta"), 4)
    empty.load_state_dict(state, assign=True)
    for other in empty, copy.deepcopy(model).cpu(), pickle.loads(pickle.dumps(model)).cpu():
        close(other(x), expected)
    close(empty.to(device)(x.to(device)).cpu(), expected)


@pytest.mark.parametrize("bits", [None, 4])
def test_tensors_that_start_at_an_odd_byte(bits):
    def misplaced(tensor):
        data = bytearray(b"?" + tensor.numpy().tobytes())
        return torch.frombuffer(data, dtype=tensor.dtype, offset=1).view(tensor.shape)

    original, x = accelerate(network(), bits), torch.randn(3, 48)
    state = {name: misplaced(each) for name, each in original.state_dict().items()}
    model = accelerate(network("meta"), bits)
    assert torch.equal(torch.func.functional_call(model, state, misplaced(x)), original(x))
    model.load_state_dict(state, assign=True)
    assert torch.equal(accelerate(model, bits)(x), original(x))
    assert all(each.data_ptr() % 4 == 0 for each in model.state_dict().values())


def test_int8_activations_travel():
    def make(**options):
        return accelerate(network(), 4, **options)

    model, x = make(activations="int8"), torch.randn(3, 48)
    expected = model(x)
    assert 1e-4 < (expected - make()(x)).norm() / expected.norm() < 0.02
    copies = [pickle.loads(pickle.dumps(model)), accelerate(make(), activations="int8")]
    for other, source in (make(), model), (make(activations="int8"), make()), (model, network()):
        other.load_state_dict(source.state_dict())
        copies.append(other)
    for other in copies:
        assert torch.equal(other(x), expected) and "activations=int8" in repr(other)
        close(other.state_dict(), model.state_dict())
    with pytest.raises(ValueError, match="no layer is quantised"):
        accelerate(network(), activations="int8")


def test_a_state_dict_of_another_layout():
    model = accelerate(network().half(), 4)
    with pytest.raises(RuntimeError, match=r"0\.packed_format is"):
        model.load_state_dict(accelerate(network().bfloat16(), 4).state_dict())


def test_a_quantised_model_changes_type():
    model, x = accelerate(network(), 8), torch.randn(3, 48)
    expected = model(x).bfloat16()
    close(model.bfloat16()(x.bfloat16()), expected, rtol=0.05, atol=0.05)


@pytest.mark.parametrize("bits", [None, 4])
def test_ties_hold(bits):
    model = nn.ModuleList([nn.Embedding(8, 8), *(nn.Linear(8, 8) for _ in range(3))])
    model[1].weight, model[3].weight = model[0].weight, model[2].weight
    accelerate(model, bits)
    shared = "packed_weight" if bits else "weight"
    assert model[1].weight is model[0].weight
    assert getattr(model[3], shared) is getattr(model[2], shared)
    before = getattr(model[2], shared).data
    model.cuda() if torch.cuda.is_available() else model.to_empty(device="cpu")
    assert getattr(model[3], shared) is getattr(model[2], shared)
    assert getattr(model[2], shared).data_ptr() != before.data_ptr()


class Marked(nn.Linear):
    """Adds to a layer, but not to what it computes."""


class Doubled(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


@pytest.mark.parametrize("bits", [None, 8])
def test_layers_keep_their_classes(bits):
    model = accelerate(accelerate(nn.Sequential(Marked(8, 8), Conv1D(8, 8), nn.Linear(8, 8))), bits)
    x = torch.randn(3, 8)
    for each in model, copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        assert isinstance(each[0], Marked) and isinstance(each[1], Conv1D)
        assert str(each).count("tilemul.Quantized" if bits else "tilemul.") == 3
        assert list(map(type, each)) == list(map(type, model))
        assert torch.equal(each(x), model(x))


@pytest.mark.parametrize("bits", [None, 8])
def test_a_warning_names_what_is_left(bits):
    model = nn.Sequential(Doubled(8, 8), *(nn.Linear(8, 8) for _ in range(4)))
    model[1].forward = lambda x, forward=model[1].forward: -forward(x)
    nn.utils.parametrizations.weight_norm(model[2])
    prune.l1_unstructured(model[3], "weight", 0.5)
    x = torch.randn(3, 8)
    expected = model(x)
    with pytest.warns(UserWarning) as caught:
        close(accelerate(model, bits)(x), expected, rtol=0, atol=0.02 if bits else 1e-5)
    [message] = (str(each.message) for each in caught)
    assert "Doubled has its own forward" in message and "forward has been replaced" in message
    assert "ParametrizedLinear" in message and ("3.weight_orig" in message) == bool(bits)


@pytest.mark.parametrize("group", [32, -1])
def test_a_state_dict_is_packed_or_unpacked_as_it_loads(group):
    quantised, x = accelerate(network(), 4, group=group), torch.randn(3, 48)
    model = accelerate(network("meta"), 4, group=group)
    model.load_state_dict(network().state_dict(), assign=True)
    close(model.state_dict(), quantised.state_dict())
    model = accelerate(network())
    model.load_state_dict(quantised.state_dict())
    close(model(x), quantised(x))


def test_one_scale_for_each_output():
    layer = accelerate(accelerate(nn.Linear(512, 4), 4, group=-1), 4, group=-1)
    assert all(len(row.unique()) <= 16 for row in layer.unpack())


@pytest.mark.parametrize("bits", [None, 8])
@pytest.mark.parametrize("padding", [None, [[False, False, True], [False, False, False]]])
def test_an_encoder_calls_its_layers_in_inference(bits, padding, monkeypatch):
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(32, 2, 64, batch_first=True), 2).eval()
    x, mask = torch.randn(2, 3, 32), padding and torch.tensor(padding)
    with torch.no_grad():  # Padded positions are then zeros.
        expected = model(x, src_key_padding_mask=mask)
    # A hook would itself turn the fused path off.
    kind, calls = type(accelerate(model, bits).layers[0].linear1), []
    forward = kind.forward
    monkeypatch.setattr(kind, "forward", lambda *args: calls.append(1) or forward(*args))
    with torch.no_grad():
        close(model(x, src_key_padding_mask=mask), expected, rtol=0, atol=0.05 if bits else 1e-5)
    assert len(calls) == 4


@pytest.mark.parametrize("bits", [None, 8])
@pytest.mark.parametrize("layout", [torch.strided, torch.jagged])
def test_nested_tensors(layout, bits):
    layer, parts = accelerate(nn.Linear(8, 5), bits), leaves((3, 8), (0, 8), (2, 8))
    result = layer(torch.nested.as_nested_tensor(parts, layout=layout))
    assert result.layout == layout
    ours, apart = torch.cat(result.unbind()), torch.cat([layer(part) for part in parts])
    close(ours, apart)
    close(*(torch.autograd.grad(each.square().sum(), parts) for each in (ours, apart)))


@pytest.mark.parametrize("dtype", [torch.uint32, torch.uint64])
def test_unsigned_codes_do_not_wrap(dtype):
    scales = torch.ones(1, 1)
    assert tilemul.pack(torch.tensor([[3]]).to(dtype), bits=4, scales=scales).unpack() == 3
    with pytest.raises(ValueError, match=f"is {torch.iinfo(dtype).max}"):
        tilemul.pack(torch.tensor([[-1]]).to(dtype), bits=4, scales=scales)


@on_each_device
@pytest.mark.parametrize("bits", [None, 4])
def test_batch_invariance(device, bits):
    layer = accelerate(nn.Linear(1024, 96, device=device), bits, batch_invariant=True)
    x = torch.randn(70, 1024, device=device)
    assert torch.equal(layer(x)[:1], layer(x[:1]))


def test_refusals():
    with pytest.raises(ValueError, match="ReLU with no"):
        accelerate(nn.ReLU())
    with pytest.raises(ValueError, match="bits is 3"):
        accelerate(network(), 3)
    with pytest.raises(ValueError, match="already has bits=4"):
        accelerate(accelerate(network(), 4), 8)
    model = network()
    model[3].double()
    with pytest.raises(TypeError, match="accelerate: 3: pack: b is f64"):
        accelerate(model, 4)
    assert "tilemul" not in str(model)
    x = torch.ones(2, 3)
    with pytest.raises(ValueError, match=r"x has shape \(2, 3\) and weight has shape \(3, 2\)"):
        linear(x, x.T)
    with pytest.raises(TypeError, match="x is f32 and weight is f16"):
        linear(x, x.half())
    with pytest.raises(ValueError, match="activation is 'tanh'"):
        linear(x, x, activation="tanh")


@needs_gpu
@pytest.mark.parametrize("bits", [None, 4])
def test_graph_capture(bits):
    model = accelerate(network("cuda").bfloat16(), bits)
    x = torch.zeros(1, 48, dtype=torch.bfloat16, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.no_grad():
        with torch.cuda.graph(graph):
            result = model(x)
        x.normal_()
        graph.replay()
        assert torch.equal(result, model(x))


@needs_gpu
def test_training_while_pytorchs_cache_holds_all_free_memory():
    layer = accelerate(nn.Linear(768, 50257, device="cuda", dtype=torch.bfloat16))
    x = torch.zeros(8192, 768, device="cuda", dtype=torch.bfloat16, requires_grad=True)
    ones = torch.ones(8192, 50257, device="cuda", dtype=torch.bfloat16)
    expected = layer.weight.float().sum(0)
    torch.cuda.empty_cache()
    try:  # What is left is for the kernels' code, and too little for a workspace.
        torch.empty(torch.cuda.mem_get_info()[0] - 2**28, dtype=torch.int8, device="cuda")
        layer(x).backward(ones)
        close(x.grad[-1].float(), expected, rtol=0.02, atol=0.02)
    finally:
        x.grad = layer.weight.grad = layer.bias.grad = None
        torch.cuda.empty_cache()


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_layers_use_pytorchs_threads_and_survive_a_fork():
    run_python("""
import os, signal, torch, tilemul.torch
torch.set_num_threads(2), tilemul.set_num_threads(2)
x = torch.ones(512, 512) + 0
threads = len(os.listdir("/proc/self/task"))
assert (tilemul.torch.linear(x, x) == 512).all()
assert len(os.listdir("/proc/self/task")) == threads or not torch.backends.openmp.is_available()
if os.fork() == 0:
    signal.alarm(60)
    os._exit(int(tilemul.torch.linear(x, x).numpy().min() != 512))
assert os.wait()[1] == 0
""")


@pytest.mark.skipif(not torch.distributed.is_available(), reason="needs torch.distributed")
def test_tensor_parallelism(tmp_path):
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    environment = {"PYTHONPATH": BUILD / "python", "GLOO_SOCKET_IFNAME": loopback}
    run(
        sys.executable,
        Path(__file__).with_name("two_ranks.py"),
        tmp_path / "store",
        env=environment,
    )
