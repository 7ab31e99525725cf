"""NeuronCore-v4's MX instructions. Four elements in each of eight partitions share a power of two."""

from collections.abc import Sequence

import ml_dtypes
import numpy as np

from tilewright.hardware.neuron import Capability, costs
from tilewright.hardware.neuron.timing.trace import Instruction, Unit
from tilewright.sim.nki import operands
from tilewright.sim.nki.api.isa import matmul
from tilewright.sim.nki.core import current
from tilewright.sim.nki.dtypes import PACKED_TYPES, TYPES, Array
from tilewright.sim.nki.errors import KernelError
from tilewright.sim.nki.memory import QUADRANT
from tilewright.sim.nki.psum import Content
from tilewright.sim.nki.tensor import NkiTensor

_PACK = 4
_GROUP_PARTITIONS = 8
_SCALE_ROWS = QUADRANT // _GROUP_PARTITIONS
_SCALE_STARTS = (0, 4, 8, 12)
_SCALE_BIAS = 127
_LARGEST_EXPONENTS = {"float8_e4m3fn_x4": 8, "float8_e5m2_x4": 15}
_FP4_VALUES = np.arange(16, dtype=np.uint8).view(ml_dtypes.float4_e2m1fn).astype(np.float32)


def quantize_mx(dst: NkiTensor, src: NkiTensor, dst_scale: NkiTensor, name: str | None = None) -> Instruction:
    """16-bit floats to MXFP8. The scale is twice the OCP standard's, so that nothing saturates."""
    core = current()
    operands.needs(core, Capability.MICROSCALING, "nisa.quantize_mx")
    n, partitions = operands.tiles(src=src), src.shape[0]
    operands.in_sbuf("quantize_mx reaches only SBUF", dst=dst, src=src, dst_scale=dst_scale)
    operands.typed(src, "src", ("bfloat16", "float16"))
    if n % _PACK:
        raise KernelError(f"src has {n} elements in a partition", f"Pad them to a multiple of {_PACK}.")
    operands.typed(operands.sized(dst, "dst", partitions, n // _PACK), "dst", _LARGEST_EXPONENTS)
    rows = _scale_rows(dst, dst_scale, "dst_scale")
    cycles = n / costs.V4_ELEMENTS_A_CYCLE
    instruction = core.issue("quantize_mx", Unit.VECTOR, cycles, (dst, dst_scale), (src,), name)
    if core.computes:
        groups = src.floats().reshape(len(rows), _GROUP_PARTITIONS, -1, _PACK)
        exponents = np.abs(groups).max(axis=(1, 3), keepdims=True).view(np.int32) >> 23
        codes = np.maximum(exponents - (_LARGEST_EXPONENTS[dst.dtype] - 1), 0)
        elements = TYPES[dst.dtype.removesuffix("_x4")].narrow(np.ldexp(groups, _SCALE_BIAS - codes))
        dst.put(np.ascontiguousarray(elements).reshape(partitions, n).view(np.uint32))
        dst_scale.array().view(np.uint8)[rows] = codes.reshape(len(rows), *dst_scale.shape[1:])
    return instruction


def nc_matmul_mx(
    dst: NkiTensor,
    stationary: NkiTensor,
    moving: NkiTensor,
    stationary_scale: NkiTensor,
    moving_scale: NkiTensor,
    tile_position: Sequence[int] | None = None,
    tile_size: Sequence[int] | None = None,
    accumulate: bool | None = None,
    name: str | None = None,
) -> Instruction:
    """`nc_matmul` that contracts the partitions and the four elements of each word."""
    core = current()
    operands.needs(core, Capability.MICROSCALING, "nisa.nc_matmul_mx", "Target trn3, or use nisa.nc_matmul.")
    matmul.check_memories(dst, stationary=stationary, moving=moving)
    operands.typed(stationary, "stationary", PACKED_TYPES)
    operands.typed(moving, "moving", PACKED_TYPES)
    operands.typed(dst, "dst", ("float32", "bfloat16"))
    k, m, n = stationary.shape[0], stationary.free_size, moving.free_size
    matmul.check_sizes(core, dst, k, m, n, moving)
    if m % 2:
        raise KernelError(f"stationary has {m} elements in a partition", "Pad them to an even number.")
    rows = _scale_rows(stationary, stationary_scale, "stationary_scale")
    _scale_rows(moving, moving_scale, "moving_scale")
    share = 1.0
    if tile_position or tile_size:
        share = matmul.check_tiling(core, tile_position or (), tile_size or (), k, m, _PACK)
    adds = matmul.where_it_adds(core, dst, accumulate)
    core.trace.matmul_flops += 2 * k * _PACK * m * n
    reads = (stationary, moving, stationary_scale, moving_scale, None if adds is False else dst)
    cycles = costs.matmul_cycles(m, n, stationary.dtype) * share
    instruction = core.issue("nc_matmul_mx", Unit.TENSOR, cycles, (dst,), reads, name, content=Content.MATMUL)
    if core.computes:
        product = _values(stationary, stationary_scale, rows).T @ _values(moving, moving_scale, rows)
        matmul.put_product(dst, product, adds)
    return instruction


def _scale_rows(data: NkiTensor, scale: NkiTensor, role: str) -> list[int]:
    """Where the groups' scales lie in `scale`: in four partitions of the quadrant that holds the data."""
    partitions = data.shape[0]
    if partitions % QUADRANT:
        raise KernelError(f"MX data has {partitions} partitions", f"Pad them to a multiple of {QUADRANT}.")
    operands.in_sbuf("MX scales must be in SBUF", **{role: operands.tensor(scale, role)})
    operands.typed(scale, role, ("float8_e8m0fnu", "uint8"))
    rows = [start + row for start in range(0, partitions, QUADRANT) for row in range(_SCALE_ROWS)]
    if scale.shape[0] <= rows[-1] or scale.free_size != data.free_size:
        raise KernelError(
            f"{role} has the shape {scale.shape}",
            f"It must span at least {rows[-1] + 1} partitions of {data.free_size}.",
        )
    if scale.start_partition - data.start_partition not in _SCALE_STARTS:
        raise KernelError(
            f"{role} starts at partition {scale.start_partition}, and its data at {data.start_partition}",
            "Start it 0, 4, 8 or 12 partitions after the data.",
        )
    return rows


def _values(data: NkiTensor, scale: NkiTensor, rows: list[int]) -> Array:
    """As FP32, with the contracted axis first."""
    packed = np.ascontiguousarray(data.rows()).view(np.uint8)
    if data.kind.size == 2:
        elements = _FP4_VALUES[np.stack([packed & 0xF, packed >> 4], axis=-1)]
    else:
        kind = TYPES[data.dtype.removesuffix("_x4")]
        elements = kind.widen(packed.view(kind.numpy))
    scales = TYPES["float8_e8m0fnu"].widen(scale.rows()[rows])
    values: Array = elements.reshape(len(rows), _GROUP_PARTITIONS, -1, _PACK) * scales[:, None, :, None]
    return values.swapaxes(2, 3).reshape(-1, data.free_size)
