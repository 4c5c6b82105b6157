"""A quantised layer's `weight`, which can be read but not written."""

import copy
import pickle
from operator import setitem

import pytest
from torch_networks import torch

import tilemul

nn, F = torch.nn, torch.nn.functional
accelerate, close = tilemul.torch.accelerate, torch.testing.assert_close


@pytest.mark.parametrize(
    "write",
    [
        lambda weight: weight.zero_(),
        lambda weight: weight.data.zero_(),
        lambda weight: setitem(weight, 0, 0),
        lambda weight: setitem(weight.data, (0, slice(2)), 0),
        lambda weight: setattr(weight, "data", torch.zeros(8, 8)),
        lambda weight: torch.neg(torch.ones(8, 8), out=weight),
        lambda weight: torch._foreach_zero_([weight]),
        nn.init.normal_,
        lambda weight: weight[0].zero_(),
        lambda weight: weight.detach().zero_(),
        lambda weight: weight.T[1:].unsqueeze(0).mul_(2),
        lambda weight: weight.reshape(-1).zero_(),
        lambda weight: weight.contiguous().float().zero_(),
        lambda weight: weight.chunk(2)[1].zero_(),
        lambda weight: weight.view(torch.int32).zero_(),
        lambda weight: weight[0].apply_(abs),
    ],
)
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_a_write_to_a_quantised_weight_raises(write, mode):
    layer = accelerate(nn.Linear(8, 8), 4)
    earlier = layer.weight
    with mode():
        for weight in earlier, layer.weight:
            with pytest.raises(RuntimeError, match="read-only"):
                write(weight)


def test_other_writes_to_a_quantised_weight_raise():
    layer, x = accelerate(nn.Linear(8, 8), 4), torch.ones(8, 8)
    for write in (
        lambda: setattr(layer, "weight", nn.Parameter(x)),
        lambda: layer.weight.detach().numpy().fill(0),
        lambda: torch.from_dlpack(layer.weight).zero_(),
        lambda: tilemul.matmul(x, x, out=layer.weight.T),
        torch.compile(lambda: layer.weight.zero_(), backend="aot_eager"),
        torch.compile(lambda: layer.weight.data[0].add_(x[0]), backend="aot_eager"),
    ):
        with pytest.raises(
            (RuntimeError, ValueError, BufferError), match=r"read-only|a LazyWeight"
        ):
            write()


def test_a_quantised_weight_gives_no_address():
    layer = accelerate(nn.Linear(8, 8), 4)
    for weight in layer.weight, layer.weight[1:], layer.weight.detach().T:
        for export in torch.utils.dlpack.to_dlpack, lambda x: x.data_ptr():
            with pytest.raises(BufferError, match="quantised layer's weight"):
                export(weight)
        with pytest.raises(BufferError, match="quantised layer's weight"):
            nn.Linear(8, 8).weight.data = weight
        with pytest.raises(BufferError, match="quantised layer's weight"):
            weight.share_memory_()
        for place in (), (0, (2,)):
            with pytest.raises(RuntimeError, match='on different device "meta"'):
                torch.empty(0).set_(weight.untyped_storage(), *place)
        for export in torch.to_dlpack, torch.Tensor.data_ptr:
            with pytest.raises(RuntimeError, match="Cannot access data pointer"):
                export(weight)
    for place in (), (0, (2,), (1,)):
        with pytest.raises(BufferError, match="quantised layer's weight"):
            torch.empty(0).set_(layer.weight, *place)
    close(torch.from_dlpack(torch.utils.dlpack.to_dlpack(layer.unpack())), layer.unpack())


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_compiled_code_reads_a_quantised_weight(mode):
    class Owner(nn.Sequential):
        def forward(self, x):
            return (
                F.linear(x.to(self[0].weight.dtype), self[0].weight[:4]) + self[0].weight.T[0, :4]
            )

    torch.compiler.reset()
    model, x = accelerate(Owner(nn.Linear(8, 8)), 4), torch.randn(3, 8)
    exported = torch.export.export(model, (x,)).module()
    with mode():
        close(torch.compile(model, fullgraph=True, backend="aot_eager")(x), model(x))
        close(exported(x), model(x))


def test_a_quantised_weight_can_be_read():
    layer = accelerate(nn.Linear(8, 8), 4)
    values = layer.unpack()
    for weight in layer.weight, layer.weight.data:
        close(torch.empty(8, 8).copy_(weight), values)
        close(weight.numpy(), values.numpy())
        close(torch.from_dlpack(weight.clone()), values)
        close(copy.deepcopy(weight.detach()), values)
        close(pickle.loads(pickle.dumps(weight[1:])), values[1:])
        close(tilemul.pack(weight).unpack(), values)
        close(tilemul.matmul(torch.eye(8), weight.T), values.T)
        assert weight.tolist() == values.tolist() and f"{weight[0, 0]:.3f}" == f"{values[0, 0]:.3f}"


def test_an_owner_that_reads_its_layers_weights():
    model = nn.MultiheadAttention(32, 2, batch_first=True).eval()
    model.out_proj = nn.Linear(32, 32)  # It is never called.
    x = torch.randn(2, 3, 32)
    with torch.no_grad():
        expected = model(x, x, x)
        close(accelerate(model, 8)(x, x, x), expected, rtol=0, atol=0.05)
    assert type(model.out_proj.weight).__name__ == "LazyWeight"
