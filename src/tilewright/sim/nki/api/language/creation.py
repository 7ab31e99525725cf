"""Making tensors, and moving whole ones between HBM and SBUF."""

import os
from typing import Any

import numpy as np

from tilewright.hardware.neuron import costs
from tilewright.hardware.neuron.timing.trace import Unit
from tilewright.sim.nki import layout, operands
from tilewright.sim.nki.api import isa
from tilewright.sim.nki.api.isa.randomness import generator_of
from tilewright.sim.nki.arguments import borrowed_bytes
from tilewright.sim.nki.core import current
from tilewright.sim.nki.dtypes import element_type
from tilewright.sim.nki.errors import KernelError
from tilewright.sim.nki.memory import MemoryRegion
from tilewright.sim.nki.tensor import NkiTensor

sbuf = MemoryRegion.sbuf
psum = MemoryRegion.psum
hbm = private_hbm = MemoryRegion.private_hbm
shared_hbm = MemoryRegion.shared_hbm


def is_sbuf(buffer: object) -> bool:
    return buffer is sbuf


def is_psum(buffer: object) -> bool:
    return buffer is psum


def is_on_chip(buffer: object) -> bool:
    return buffer in (sbuf, psum)


def is_hbm(buffer: object) -> bool:
    return buffer in (private_hbm, shared_hbm)


def ndarray(shape: Any, dtype: Any, buffer: Any = sbuf, name: str = "", address: Any = None) -> NkiTensor:
    """A tensor with undefined contents. `address` is (first partition, byte offset)."""
    if type(buffer) is not MemoryRegion:
        raise KernelError(
            f"{buffer!r} is not a memory", "Use nl.sbuf, nl.psum, nl.shared_hbm or nl.private_hbm."
        )
    return current().allocate(layout.as_shape(shape), element_type(dtype), buffer, name or "", address)


def full(shape: Any, fill_value: float, dtype: Any, buffer: Any = sbuf, name: str = "") -> NkiTensor:
    if is_hbm(buffer):
        raise KernelError(
            "an HBM tensor cannot be created filled", "Fill an SBUF tile, and copy it with a DMA."
        )
    tile = ndarray(shape, dtype, buffer, name)
    isa.memset(tile, fill_value)
    return tile


def zeros(shape: Any, dtype: Any, buffer: Any = sbuf, name: str = "") -> NkiTensor:
    return full(shape, 0, dtype, buffer, name)


def ones(shape: Any, dtype: Any, buffer: Any = sbuf, name: str = "") -> NkiTensor:
    return full(shape, 1, dtype, buffer, name)


def zeros_like(x: NkiTensor, dtype: Any = None, buffer: Any = None, name: str = "") -> NkiTensor:
    return zeros(operands.tensor(x, "x").shape, dtype or x.dtype, buffer or sbuf, name)


def rand(shape: Any, dtype: Any, buffer: Any = sbuf, name: str = "") -> NkiTensor:
    """A tile of uniform values from 0 up to 1."""
    core = current()
    tile = ndarray(shape, dtype, buffer, name)
    n = operands.tiles(result=tile)
    generator = generator_of(core, Unit.VECTOR)
    core.issue("rand", Unit.VECTOR, 2 * max(costs.MIN_CYCLES, n), (tile, generator.region), ())
    if core.computes:
        tile.put_floats(generator.uniform(tile.shape[0], n))
    return tile


def random_seed(seed: NkiTensor) -> None:
    isa.set_rng_seed(seed)


def shared_constant(constant: Any) -> NkiTensor:
    """An HBM tensor that holds a NumPy array, or the .npy file at a path."""
    if isinstance(constant, str | os.PathLike):
        try:
            constant = np.load(constant, allow_pickle=False)
        except (OSError, ValueError) as error:
            raise KernelError(
                f"the constant cannot be read: {error}", "Give the path of a .npy file."
            ) from None
    if not isinstance(constant, np.ndarray):
        raise KernelError(f"a {type(constant).__name__} cannot be a constant", "Give a NumPy array.")
    held, kind = borrowed_bytes(constant, current().launch.release)
    shape = constant.shape or (1,)
    return NkiTensor(current().hbm_storage(held, shared_hbm, ""), kind, shape, layout.row_major(shape))


def shared_identity_matrix(n: int, dtype: Any = "uint8", dst: NkiTensor | None = None) -> NkiTensor:
    """The identity matrix, in SBUF."""
    tile = ndarray((n, n), dtype) if dst is None else dst
    isa.dma_copy(tile, shared_constant(np.eye(n).astype(tile.kind.numpy)))
    return tile


def load(src: NkiTensor, dtype: Any = None) -> NkiTensor:
    shape = operands.tensor(src, "src").shape
    tile = ndarray(shape if len(shape) > 1 else (*shape, 1), dtype or src.dtype)
    isa.dma_copy(tile, src)
    return tile


def load_transpose2d(src: NkiTensor, dtype: Any = None) -> NkiTensor:
    if operands.tensor(src, "src").ndim != 2:
        raise KernelError(f"src has the shape {src.shape}", "Give a tensor with two axes.")
    tile = ndarray(src.shape[::-1], src.dtype)
    isa.dma_transpose(tile, src)
    if dtype is None or element_type(dtype) is src.kind:
        return tile
    converted = ndarray(tile.shape, dtype)
    isa.tensor_copy(converted, tile)
    return converted


def store(dst: NkiTensor, value: NkiTensor) -> None:
    isa.dma_copy(dst, value)
