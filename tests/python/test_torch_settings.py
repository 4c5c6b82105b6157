"""Layers that go round the dispatcher: their gradients, and PyTorch's settings and tools."""

import copy
import weakref
from collections import Counter

import pytest
from torch_networks import Conv1D, events, leaves, needs_gpu, network, on_each_device, torch
from workbench import run_python

import tilemul

nn = torch.nn
linear, accelerate = tilemul.torch.linear, tilemul.torch.accelerate
close = torch.testing.assert_close
checkpoint = pytest.importorskip("torch.utils.checkpoint").checkpoint
FlopCounterMode = pytest.importorskip("torch.utils.flop_counter").FlopCounterMode

for_each_kind = pytest.mark.parametrize("kind", [lambda: nn.Linear(8, 16), lambda: Conv1D(16, 8)])


def pair(kind, device="cpu"):
    """An accelerated layer and a stock one, of integers so small that bf16 holds every sum."""
    stock = kind().to(device)
    for parameter in stock.parameters():
        parameter.data = small_integers(*parameter.shape, device=device)
    return accelerate(copy.deepcopy(stock)), stock


def small_integers(*shape, device="cpu"):
    return torch.randint(-1, 2, shape, device=device).float()


@on_each_device
@for_each_kind
@pytest.mark.parametrize("casts", [False, True])
@pytest.mark.parametrize(
    "view",
    [
        lambda x: x,
        lambda x: x[0, 0, 0],
        lambda x: x.transpose(0, 2),
        lambda x: x[:, :, :1],
        lambda x: x[:1, 1:, ::2],
        lambda x: x[:, :0],
        lambda x: x[:1].expand(3, -1, -1, -1),
    ],
)
def test_gradients_in_any_layout(device, kind, casts, view):
    x = small_integers(2, 3, 4, 8, device=device).requires_grad_()
    grad = view(small_integers(2, 3, 4, 16, device=device))
    results = []
    for layer in pair(kind, device):
        with torch.autocast(device, torch.bfloat16, enabled=casts):
            y = layer(view(x))
        results.append(torch.autograd.grad(y, (x, *layer.parameters()), grad.to(y.dtype)))
    close(*results, rtol=0, atol=0)
    assert results[0][1].is_contiguous()  # Or else accumulating it would copy it.


@for_each_kind
@pytest.mark.parametrize("casts", [False, True])
def test_second_derivatives_and_batches_of_gradients(kind, casts):
    x, grads, results = small_integers(2, 8).requires_grad_(), small_integers(3, 2, 16), []
    for layer in pair(kind):
        inputs = x, layer.weight
        with torch.autocast("cpu", enabled=casts):
            y = layer(x).float()
        batch = torch.autograd.grad(y, inputs, grads, retain_graph=True, is_grads_batched=True)
        first = torch.autograd.grad(y, inputs, grads[0], create_graph=True)
        results.append((batch, torch.autograd.grad(sum(each.sum() for each in first), inputs)))
    close(*results, rtol=0, atol=0)


@pytest.mark.parametrize("shape", [(), (1,), (1, 5), (2, 1, 5)])
@pytest.mark.parametrize("casts", [False, True])
def test_the_gradient_of_a_bias_of_any_shape(shape, casts):
    x, weight, bias = leaves((2, 3, 4), (5, 4), shape)
    with torch.autocast("cpu", enabled=casts):
        linear(x, weight, bias).sum().backward()
    close(bias.grad, torch.full(shape, 30 / bias.numel()))


def test_autograd_notices_a_changed_weight():
    layer, [x] = accelerate(nn.Linear(8, 8)), leaves((2, 8))
    y = layer(x)
    nn.init.zeros_(layer.weight)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def casts_of(shape, function):
    copies = events(function, "aten::_to_copy", record_shapes=True)
    return sum(event.input_shapes[0] == list(shape) for event in copies)


@on_each_device
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("activation", [None, "relu"])
@pytest.mark.parametrize("cache_enabled", [True, False])
def test_a_weight_is_cast_once_in_a_region(device, mode, activation, cache_enabled):
    weight, x = nn.Parameter(torch.ones(16, 8, device=device)), torch.ones(2, 8, device=device)

    def region():
        with mode(), torch.autocast(device, torch.bfloat16, cache_enabled=cache_enabled):
            return [linear(x, weight, activation=activation) for _ in range(3)]

    for value in 1, 2:
        weight.data.fill_(value)  # As an optimiser may, this leaves its version alone.
        assert casts_of(weight.shape, region) == (1 if cache_enabled else 3)
        assert all((y == 8 * value).all() for y in region())


@on_each_device
def test_a_cached_cast_is_never_stale(device):
    weight, x = nn.Parameter(torch.ones(16, 8, device=device)), torch.ones(2, 8, device=device)
    with torch.autocast(device, torch.bfloat16):
        with torch.inference_mode():
            linear(x, weight)
        linear(x, weight, activation="relu").sum().backward()
        assert (weight.grad == 2).all()
        nn.init.constant_(weight, 2)
        assert (linear(x, weight) == 16).all()
        weight.data.fill_(3)
        torch.clear_autocast_cache()
        assert (linear(x, weight) == 24).all()
        with torch.autocast(device, torch.float16):
            assert linear(x, weight).dtype == torch.float16
        cached, weight = weakref.ref(weight), None
    assert cached() is None


@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing_under_autocast(reentrant):
    model, [x] = accelerate(network()), leaves((3, 48))
    results = []
    for call in lambda f, x: f(x), lambda f, x: checkpoint(f, x, use_reentrant=reentrant):
        with torch.autocast("cpu"):
            y = call(model[2:], call(model[:2], x))
        model.zero_grad()
        y.sum().backward()
        results.append([each.grad for each in model.parameters()])
    close(*results, rtol=0, atol=0)


@pytest.mark.parametrize("bits", [None, 8])
def test_the_profiler_shows_each_product(bits):
    model, [x] = accelerate(network(), bits), leaves((3, 48))
    name = "tilemul::packed_linear" if bits else "tilemul::linear"
    for mode in torch.no_grad, torch.enable_grad:
        with mode():
            found = events(lambda: model(x), name, record_shapes=True)
        assert [event.input_shapes[0] for event in found] == [[3, 48], [3, 64], [3, 24]]
    if not bits:
        names = Counter(event.name for event in events(model(x).sum().backward, "tilemul::"))
        assert names == {"tilemul::linear": 3, "tilemul::weight_gradient": 3}


@pytest.mark.parametrize("bits", [None, 8])
def test_the_flop_counter_counts_as_for_stock_layers(bits):
    [x], counts = leaves((2, 3, 48)), []
    for model in accelerate(network(), bits), network().requires_grad_(not bits):
        with FlopCounterMode(display=False) as counter:
            model(x).sum().backward()
        counts.append(counter.get_total_flops())
    assert counts[0] == counts[1] > 0


def test_each_way_to_allow_tf32_is_seen():
    run_python("""
import torch
from tilemul.torch._kernels import allows_tf32
matmul = torch.backends.cuda.matmul
for precision in "high", "medium", "highest":
    torch.set_float32_matmul_precision(precision)
    assert allows_tf32() == (precision != "highest")
for matmul.allow_tf32 in True, False:
    assert allows_tf32() == matmul.allow_tf32
if torch.__version__ >= (2, 9):
    matmul.fp32_precision, torch.backends.fp32_precision = "none", "tf32"
    assert allows_tf32()
    matmul.fp32_precision = "ieee"
    assert not allows_tf32()
""")


@needs_gpu
@pytest.mark.parametrize(("setting", "precision"), [("highest", "full"), ("high", "tf32")])
def test_products_follow_the_float32_precision(setting, precision):
    x, weight, grad = torch.randn(3, 1024, 1024, device="cuda")
    expected = [
        tilemul.matmul(a, b, precision=precision)
        for a, b in ((x, weight.T), (grad, weight), (grad.T, x), (x, weight.T))
    ]
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision(setting)
    try:
        with tilemul.torch.enable():
            product = x @ weight.T
        inputs = [each.clone().requires_grad_() for each in (x, weight)]
        y = linear(*inputs)
        close([y, *torch.autograd.grad(y, inputs, grad), product], expected, rtol=0, atol=0)
        grouped = tilemul.torch.grouped_matmul(x, weight.T[None], torch.tensor([1024]).cuda())
        exact = x.double() @ weight.T.double()
        assert ((grouped - exact).norm() / exact.norm() > 2**-16) == (precision == "tf32")
    finally:
        torch.set_float32_matmul_precision(before)
