"""DTensor's tensor parallelism over tilemul's layers, in two processes."""

import copy
import datetime
import sys

import torch
from torch import nn
from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh
from torch.distributed.tensor.debug import CommDebugMode
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

from tilemul.torch import accelerate, linear


def check_a_model(mesh, accelerates_first):
    stock = nn.Sequential(nn.Linear(8, 12), nn.GELU(), nn.Linear(12, 6))
    model = accelerate(copy.deepcopy(stock)) if accelerates_first else copy.deepcopy(stock)
    accelerate(parallelize_module(model, mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()}))
    x = torch.randn(2, 5, 8)
    with CommDebugMode() as traffic:
        result = model(x)
    assert traffic.get_total_counts() == 1, "only the last sum is exchanged"
    torch.testing.assert_close(result, stock(x))
    for each in model, stock:
        each(x).square().sum().backward()
    for ours, theirs in zip(model.parameters(), stock.parameters(), strict=True):
        torch.testing.assert_close(ours.grad.full_tensor(), theirs.grad)


def check_placements(mesh):
    tensors = torch.randn(5, 7), torch.randn(3, 7), torch.randn(3)
    whole = Replicate()
    for placements in (
        (Shard(0), whole, whole),
        (whole, Shard(0), whole),
        (Shard(1), Shard(1), whole),
    ):
        pieces = [distribute_tensor(t, mesh, [p]) for t, p in zip(tensors, placements, strict=True)]
        for count in 2, 3:
            for activation in None, "relu":
                result = linear(*pieces[:count], activation=activation).full_tensor()
                torch.testing.assert_close(result, linear(*tensors[:count], activation=activation))


def main(rank, store):
    patience = datetime.timedelta(seconds=120)
    torch.distributed.init_process_group("gloo", f"file://{store}", patience, 2, rank)
    torch.manual_seed(0)
    mesh = init_device_mesh("cpu", (2,))
    check_a_model(mesh, accelerates_first=True)
    check_a_model(mesh, accelerates_first=False)
    check_placements(mesh)
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    torch.multiprocessing.start_processes(main, (sys.argv[1],), 2, start_method="fork")
