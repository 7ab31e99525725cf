"""Arrays into a kernel as HBM tensors, and HBM tensors back out as arrays."""

import copy
import sys
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from typing import Any

import numpy as np

from tilewright.sim.nki import layout
from tilewright.sim.nki.core import Core
from tilewright.sim.nki.dtypes import Array, ElementType, element_type
from tilewright.sim.nki.errors import KernelError
from tilewright.sim.nki.memory import Bytes, MemoryRegion
from tilewright.sim.nki.objects import NKIObject
from tilewright.sim.nki.tensor import NkiTensor

_NARROWED = {"float64": "float32", "int64": "int32", "uint64": "uint32", "bool": "uint8"}
_MOST_STEERING = 4096
"""Larger arrays of integers are taken to be data, and not lengths or positions."""


def mapped(value: Any, convert: Callable[[Any], Any]) -> Any:
    """`value` with `convert` applied to everything inside its tuples, lists, dictionaries and objects."""
    if isinstance(value, tuple | list):
        items = [mapped(item, convert) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if isinstance(value, dict):
        return {key: mapped(item, convert) for key, item in value.items()}
    if _has_fields(value):
        duplicate = copy.copy(value)
        vars(duplicate).update(mapped(vars(value), convert))
        return duplicate
    return convert(value)


def outline(arguments: Any) -> Any:
    """The arguments, with each tensor reduced to what timing alone can see of it."""

    def seen(item: Any) -> Any:
        array = _torch_as_numpy(item) if _is_torch(item) else item
        if not isinstance(array, np.ndarray):
            return item
        return array.shape, array.dtype, _may_steer(array) and array.tobytes()

    return mapped(arguments, seen)


def _may_steer(array: Array) -> bool:
    # An array made by broadcasting one number stands in for values that the caller does not have.
    given = any(array.strides) or not array.ndim
    return given and array.dtype.kind in "iu" and array.size <= _MOST_STEERING


def _has_fields(value: object) -> bool:
    declared = isinstance(value, NKIObject) or (is_dataclass(value) and not isinstance(value, type))
    return declared and hasattr(value, "__dict__") and not isinstance(value, NkiTensor)


def _is_torch(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def _torch_as_numpy(tensor: Any) -> Array:
    """An array that shares the tensor's memory."""
    if tensor.device.type != "cpu":
        raise KernelError(f"a tensor is on the device {tensor.device}", "Pass CPU tensors.")
    name = str(tensor.dtype).removeprefix("torch.")
    if not name.startswith(("bfloat", "float8")):
        return np.asarray(tensor.detach().numpy())
    kind = element_type(name)
    bits = getattr(sys.modules["torch"], f"int{8 * kind.size}")
    return np.asarray(tensor.detach().view(bits).numpy()).view(kind.numpy)


def _numpy_as_torch(array: Array) -> Any:
    torch = sys.modules["torch"]
    if array.dtype.name == "float8_e4m3":
        # Torch has no such type, and its nearest holds every finite value.
        return torch.from_numpy(array.astype(np.float32)).to(torch.float8_e4m3fn)
    bits = torch.from_numpy(array.view(f"i{array.itemsize}"))
    return bits.view(getattr(torch, array.dtype.name))


def borrowed_bytes(array: Array, release: str) -> tuple[Bytes, ElementType]:
    """`array` as HBM, in a type that the engines compute with if one holds its values."""
    kind = element_type(_NARROWED.get(array.dtype.name, array.dtype.name))
    if array.size == 0:
        raise KernelError(f"an array of shape {array.shape} is empty", "NKI has no empty tensors.")
    if array.dtype.kind in "iu" and array.itemsize > kind.size:
        limits = np.iinfo(kind.numpy)
        if array.min() < limits.min or array.max() > limits.max:
            if release < "0.7":
                raise KernelError(f"an {array.dtype} array has values that {kind.name}, NKI's widest, lacks")
            kind = element_type(array.dtype.name)
    held = Bytes(array.size * kind.size)
    held.borrowed = array.astype(kind.numpy, copy=False)
    held.known = _may_steer(array)
    return held, kind


@dataclass
class _Input:
    given: object
    array: Array
    held: Bytes
    kind: ElementType


class Arguments:
    """The arrays of one call. The cores of the launch share their bytes."""

    def __init__(self) -> None:
        self._inputs: dict[int, _Input] = {}
        self._from_torch = False

    def for_core(self, core: Core, name: str, value: Any) -> Any:
        if isinstance(value, list):
            raise KernelError(f"the argument {name} is a list, which a kernel cannot take", "Pass a tuple.")

        def convert(item: Any) -> Any:
            if isinstance(item, np.ndarray) or _is_torch(item):
                found = self._input(item, core.launch.release)
                shape = found.array.shape or (1,)
                storage = core.hbm_storage(found.held, MemoryRegion.shared_hbm, name)
                core.launch.ports.inputs.add(storage.buffer)
                return NkiTensor(storage, found.kind, shape, layout.row_major(shape))
            return item.item() if isinstance(item, np.generic) else item

        return mapped(value, convert)

    def _input(self, given: Any, release: str) -> _Input:
        if id(given) not in self._inputs:
            self._from_torch |= _is_torch(given)
            array = _torch_as_numpy(given) if _is_torch(given) else given
            self._inputs[id(given)] = _Input(given, array, *borrowed_bytes(array, release))
        return self._inputs[id(given)]

    def write_back(self) -> None:
        """Give the caller what the kernel wrote into its inputs."""
        for found in self._inputs.values():
            if found.held.borrowed is None and found.array.flags.writeable:
                found.array[...] = found.held.get().view(found.kind.numpy).reshape(found.array.shape)

    def zeros(self, shape: layout.Shape, kind: ElementType, are_unread: bool) -> Any:
        """A result of timing alone. One that only stands for its shape takes no memory."""
        if are_unread and not self._from_torch:
            return np.broadcast_to(np.zeros((), kind.numpy), shape)
        return self.for_caller(np.zeros(shape, kind.numpy))

    def for_caller(self, array: Array) -> Any:
        return _numpy_as_torch(array) if self._from_torch else array
