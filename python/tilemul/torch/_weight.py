"""A quantised layer's `weight`: a tensor that can be read, and that refuses every write."""

from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from tilemul.torch._layout import Layout
from tilemul.torch._operators import library, unpack_op

Packing = tuple[Layout, bool]
"""The bytes' layout, and whether the weight is `(out, in)`."""


def unpack(data: Tensor, layout: Layout, transposed: bool) -> Tensor:
    values = unpack_op(data, *layout)
    return values.T.contiguous() if transposed else values


def refuse_write(*arguments: Any) -> NoReturn:
    raise RuntimeError(
        "a quantised layer's weight is read-only; change it, or merge adapters into it, "
        "before accelerate"
    )


def refuse_export(*arguments: Any) -> NoReturn:
    raise BufferError(
        "a quantised layer's weight is read-only, and has no memory that holds its values; "
        "use layer.unpack()"
    )


class LazyWeight(Tensor):
    """Packed bytes, which only a use unpacks, or a view of their values.

    Models often ask for no more than a weight's type. A write to the values would be lost.
    """

    __torch_function__ = torch._C._disabled_torch_function_impl

    @torch._disable_dynamo
    def __new__(cls, source: Tensor, packing: Packing | None = None) -> "LazyWeight":
        if packing is None:
            dtype, place = source.dtype, (source.shape, source.stride(), source.storage_offset())
        else:
            (dtype, shape, *_), transposed = packing
            place = (shape[::-1] if transposed else shape, None, None)
        weight: LazyWeight = Tensor._make_wrapper_subclass(
            cls, *place, dtype=dtype, device=source.device
        )
        weight.source, weight.packing = source, packing
        # Its address is null, which C++ code that bypasses the dispatcher would dereference.
        torch._C._set_throw_on_mutable_data_ptr(weight)
        return weight

    @classmethod
    @torch._disable_dynamo
    def __torch_dispatch__(cls, operator: Any, types: Any, args: Any, kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        for place, formal in enumerate(operator._schema.arguments):
            if formal.alias_info and formal.alias_info.is_write:
                written = args[place] if place < len(args) else kwargs.get(formal.name)
                tree_map_only(cls, refuse_write, written)
        if operator is torch.ops.aten.set_.source_Tensor:  # It would share a copy's memory.
            refuse_export()
        weights = [each for each in tree_leaves((args, kwargs)) if isinstance(each, cls)]
        values = {
            id(each): unpack(each.source, *each.packing) if each.packing else each.source
            for each in weights
        }
        args, kwargs = tree_map_only(cls, lambda weight: values[id(weight)], (args, kwargs))

        def guarded(result: Tensor) -> Tensor:
            for weight in weights:
                if torch._C._is_alias_of(result, values[id(weight)]):
                    with torch.inference_mode(weight.is_inference()):  # A view is as its base.
                        return cls(result)
            return result

        return tree_map_only(Tensor, guarded, operator(*args, **kwargs))

    data = property(Tensor.detach, refuse_write)

    # These read memory without an operator.
    def numpy(self, *, force: bool = False) -> Any:
        array = self.clone().numpy(force=force)
        array.flags.writeable = False
        return array

    def tolist(self) -> Any:
        return self.clone().tolist()

    apply_ = map_ = map2_ = refuse_write
    data_ptr = const_data_ptr = share_memory_ = refuse_export

    def untyped_storage(self) -> torch.UntypedStorage:
        """The real one has a null address, and `set_` would give it to a plain tensor."""
        if "storage_on_meta" not in vars(self):  # torch.compile knows a storage by its identity.
            size = super().untyped_storage().nbytes()
            self.storage_on_meta = torch.UntypedStorage(size, device="meta")
        return self.storage_on_meta

    def __dlpack__(self, **options: Any) -> Any:
        if not options.get("copy"):  # Importers ignore DLPack's flag for read-only memory.
            refuse_export()
        return self.clone().__dlpack__(**options)

    def __repr__(self) -> str:
        return f"LazyWeight({self.clone()!r})"

    def __format__(self, specification: str) -> str:
        return format(self.clone(), specification)

    def __deepcopy__(self, memo: object) -> Tensor:
        return self.clone()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.clone().__reduce_ex__(protocol)

    # With these, torch.compile traces through the class.
    def __tensor_flatten__(self) -> tuple[list[str], Packing | None]:
        return ["source"], self.packing

    @staticmethod
    def __tensor_unflatten__(
        parts: dict[str, Tensor], packing: Packing | None, *geometry: Any
    ) -> Tensor:
        return LazyWeight(parts["source"], packing)


def _may_share_memory(tensor: Tensor, source: Tensor) -> bool:
    """Asked by `tensor.data = source`, which would take a `LazyWeight`'s null address."""
    if isinstance(source, LazyWeight) and not isinstance(tensor, LazyWeight):
        refuse_export()
    return bool(torch.ops.aten._has_compatible_shallow_copy_type.default.decompose(tensor, source))


def _set(tensor: Tensor, source: Tensor, *place: Any) -> Tensor:
    """`tensor.set_(source, offset, size)`, which would take it too."""
    if isinstance(source, LazyWeight):
        refuse_export()
    return torch.ops.aten.set_.source_Tensor_storage_offset.decompose(tensor, source, *place)


# `__torch_dispatch__` never sees these operators. Only subclasses that have one bring this key.
_aten = torch.library.Library("aten", "IMPL")
_aten.impl("_has_compatible_shallow_copy_type", _may_share_memory, "PythonTLSSnapshot")
_aten.impl("set_.source_Tensor_storage_offset", _set, "PythonTLSSnapshot")


def _read_only(values: Tensor) -> Tensor:
    # PyTorch 2.5's export functionalises before dispatch, where it cannot trace a subclass.
    functional = torch._C._TorchDispatchModeKey.FUNCTIONAL
    return values if torch._ops._get_dispatch_mode_pre_dispatch(functional) else LazyWeight(values)


# torch.compile can call an operator where it cannot call the class.
library.define("read_only(Tensor(a) values) -> Tensor(a)")
library.impl("read_only", _read_only, "CompositeImplicitAutograd")
read_only_op = torch.ops.tilemul.read_only.default
