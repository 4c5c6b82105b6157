"""The placements in which DTensor may run `tilemul::linear` on each rank's pieces."""

from typing import Any

from torch.distributed.tensor import Partial, Replicate, Shard
from torch.distributed.tensor.experimental import register_sharding

from tilemul.torch._operators import linear_op


def _placements(x: Any, weight: Any, bias: Any, activation: int, invariant: bool) -> list[Any]:
    def rule(result: Any, of_x: Any, of_weight: Any, of_bias: Any) -> Any:
        return [result], [of_x, of_weight, None if bias is None else of_bias, None, None]

    last = x.ndim - 1
    whole = Replicate()
    is_scalar = bias is None or bias.ndim == 0 or bias.shape[-1] != weight.shape[0]
    rules = [
        rule(whole, whole, whole, whole),
        rule(Shard(last), whole, Shard(0), whole if is_scalar else Shard(bias.ndim - 1)),
    ]
    if bias is None or bias.ndim <= 1:
        rules += [rule(Shard(axis), Shard(axis), whole, whole) for axis in range(last)]
    if not activation:  # An activation needs the whole sum.
        rules += [
            rule(Partial(), Shard(last), Shard(1), Partial()),
            rule(Partial(), Partial(), whole, Partial()),
        ]
    return rules


register_sharding(linear_op)(_placements)
