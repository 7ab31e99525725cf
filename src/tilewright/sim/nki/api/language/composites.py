"""Functions of whole tiles that take several instructions."""

import builtins
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tilewright.hardware.neuron import costs
from tilewright.hardware.neuron.timing.trace import Unit, register_region
from tilewright.sim.nki import layout, operands
from tilewright.sim.nki.api import isa
from tilewright.sim.nki.api.isa.reductions import first_reduced_axis
from tilewright.sim.nki.api.language import maths
from tilewright.sim.nki.api.language.creation import ndarray, psum
from tilewright.sim.nki.core import current
from tilewright.sim.nki.errors import KernelError
from tilewright.sim.nki.tensor import NkiTensor

Axes = int | Sequence[int]


def _reduced(op: Any, x: NkiTensor, axis: Axes, dtype: Any, keepdims: bool) -> NkiTensor:
    first = first_reduced_axis(operands.tile(x, "x"), axis)
    ones = x.ndim - first if keepdims else int(first == 1)
    result = ndarray(x.shape[:first] + (1,) * ones, dtype or x.dtype)
    isa.tensor_reduce(result, op, x, axis)
    return result


def sum(x: NkiTensor, axis: Axes, dtype: Any = None, keepdims: bool = False) -> NkiTensor:
    return _reduced(maths.add, x, axis, dtype, keepdims)


def max(x: NkiTensor, axis: Axes, dtype: Any = None, keepdims: bool = False) -> NkiTensor:
    return _reduced(maths.maximum, x, axis, dtype, keepdims)


def min(x: NkiTensor, axis: Axes, dtype: Any = None, keepdims: bool = False) -> NkiTensor:
    return _reduced(maths.minimum, x, axis, dtype, keepdims)


def prod(x: NkiTensor, axis: Axes, dtype: Any = None, keepdims: bool = False) -> NkiTensor:
    return _reduced(maths.multiply, x, axis, dtype, keepdims)


def all(x: NkiTensor, axis: Axes, dtype: Any = None) -> NkiTensor:
    return _reduced(maths.logical_and, x, axis, dtype, False)


def mean(x: NkiTensor, axis: Axes, dtype: Any = None, keepdims: bool = False) -> NkiTensor:
    total = sum(x, axis, "float32", keepdims)
    return maths.multiply(total, 1 / math.prod(x.shape[first_reduced_axis(x, axis) :]), dtype or x.dtype)


def var(x: NkiTensor, axis: Axes, dtype: Any = None, keepdims: bool = False) -> NkiTensor:
    """The variance. As with AWS's, the reduced axes are kept whatever `keepdims` says."""
    deviations = maths.subtract(x, mean(x, axis, "float32", True), "float32")
    return mean(maths.square(deviations), axis, dtype or x.dtype, True)


def softmax(x: NkiTensor, axis: Axes = -1, dtype: Any = None) -> NkiTensor:
    weights = maths.exp(maths.subtract(x, max(x, axis, "float32", True), "float32"))
    return maths.multiply(weights, maths.reciprocal(sum(weights, axis, keepdims=True)), dtype or x.dtype)


def rms_norm(
    x: NkiTensor,
    w: NkiTensor,
    axis: Axes,
    n: int,
    epsilon: float = 1e-6,
    dtype: Any = None,
    compute_dtype: Any = None,
) -> NkiTensor:
    total = sum(maths.square(x, compute_dtype or "float32"), axis, "float32", True)
    isa.tensor_scalar(total, total, maths.multiply, 1 / n, op1=maths.add, operand1=epsilon)
    return maths.multiply(
        maths.multiply(x, maths.rsqrt(total), compute_dtype or "float32"), w, dtype or x.dtype
    )


def where(condition: NkiTensor, x: Any, y: Any, dtype: Any = None) -> NkiTensor:
    tiles = [choice for choice in (x, y) if isinstance(choice, NkiTensor)]
    result = ndarray(operands.tile(condition, "condition").shape, dtype or (tiles or [condition])[0].dtype)
    result[...] = y
    if isinstance(x, NkiTensor) and x.kind is not result.kind:
        x = maths.copy(x, result.dtype)
    isa.tensor_copy_predicated(result, x, maths.not_equal(condition, 0, "uint8"))
    return result


def dropout(x: NkiTensor, rate: Any, dtype: Any = None) -> NkiTensor:
    result = ndarray(operands.tile(x, "x").shape, x.dtype)
    isa.dropout(result, x, rate)
    return maths.copy(result, dtype) if dtype else result


def matmul(x: NkiTensor, y: NkiTensor, transpose_x: bool = False) -> NkiTensor:
    """`x @ y`, or `x.T @ y`, in PSUM. The result has the type of `x`, so on these cores only FP32 works."""
    if not transpose_x:
        current().needs_release("0.8", "nl.matmul without transpose_x=True")
        x = maths.copy(transpose(x))
    result = ndarray((operands.tile(x, "x").free_size, operands.tile(y, "y").free_size), x.dtype, psum)
    isa.nc_matmul(result, x, y)
    return result


def transpose(x: NkiTensor, dtype: Any = None) -> NkiTensor:
    """The transpose, in PSUM."""
    result = ndarray((operands.tile(x, "x").free_size, x.shape[0]), dtype or x.dtype, psum)
    isa.nc_transpose(result, x)
    return result


def expand_dims(x: NkiTensor, axis: int) -> NkiTensor:
    return operands.tensor(x, "x").expand_dim(axis)


def broadcast_to(x: NkiTensor, shape: Any, dtype: Any = None) -> NkiTensor:
    """A tile of `shape` that repeats x along its axes of size 1, the partition axis included."""
    wanted = layout.as_shape(shape)
    have = operands.tile(x, "x").shape
    if len(have) != len(wanted) or any(
        size not in (1, want) for size, want in zip(have, wanted, strict=True)
    ):
        raise KernelError(f"{have} cannot be broadcast to {wanted}", "Each size must match or be 1.")
    if have[1:] != wanted[1:] or (dtype and dtype != x.dtype):
        for axis in range(1, x.ndim):
            x = x if x.shape[axis] == wanted[axis] else x.broadcast(axis, wanted[axis])
        x = maths.copy(x, dtype)
    if x.shape == wanted:
        return x
    result, core = ndarray(wanted, x.dtype), current()
    if not x.kind.is_float:
        for start in range(0, wanted[0], 32):
            isa.nc_stream_shuffle(result[start : builtins.min(start + 32, wanted[0])], x, [0] * 32)
        return result
    # AWS's Mamba tutorial says that this is a product on the Tensor engine, whose result is in PSUM.
    product, cycles = register_region(), costs.matmul_cycles(wanted[0], x.free_size, x.dtype, onezero=True)
    core.issue("broadcast_to", Unit.TENSOR, cycles, (product,), (x,))
    core.issue("broadcast_to", Unit.SCALAR, x.free_size, (result,), (product,))
    result.storage.mirrors_psum = True
    if core.computes:
        result.put(np.broadcast_to(x.array(), wanted))
    return result


def gather_flattened(data: NkiTensor, indices: NkiTensor, axis: int = 0, dtype: Any = None) -> NkiTensor:
    result = ndarray(operands.tile(indices, "indices").shape, operands.tile(data, "data").dtype)
    isa.nc_n_gather(result, data, indices)
    return maths.copy(result, dtype) if dtype else result
