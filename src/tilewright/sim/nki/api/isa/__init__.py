"""`nki.isa`: one function for each instruction. Each writes to `dst` and returns a handle for ordering."""

from typing import NoReturn

from tilewright.errors import suggest
from tilewright.hardware.neuron.timing.trace import Instruction as NkiInstruction
from tilewright.sim.nki.api.isa.activations import activate2, exponential
from tilewright.sim.nki.api.isa.constants import (
    dge_mode,
    dma_engine,
    engine,
    matmul_perf_mode,
    nc_version,
    oob_mode,
    reduce_cmd,
)
from tilewright.sim.nki.api.isa.deprecated import (
    core_barrier,
    register_alloc,
    register_load,
    register_move,
    register_store,
    sendrecv,
    sendrecv_compute,
)
from tilewright.sim.nki.api.isa.dma import dma_compute, dma_copy, dma_transpose
from tilewright.sim.nki.api.isa.elementwise import (
    activation,
    activation_reduce,
    memset,
    reciprocal,
    scalar_tensor_tensor,
    tensor_copy,
    tensor_scalar,
    tensor_tensor,
)
from tilewright.sim.nki.api.isa.engines import get_nc_sub_version, get_nc_version
from tilewright.sim.nki.api.isa.matmul import nc_matmul, nc_transpose
from tilewright.sim.nki.api.isa.microscaling import nc_matmul_mx, quantize_mx
from tilewright.sim.nki.api.isa.randomness import (
    dropout,
    rand2,
    rand_get_state,
    rand_set_state,
    rng,
    set_rng_seed,
)
from tilewright.sim.nki.api.isa.reductions import (
    bn_aggr,
    bn_stats,
    tensor_partition_reduce,
    tensor_reduce,
    tensor_scalar_cumulative,
    tensor_scalar_reduce,
    tensor_tensor_scan,
)
from tilewright.sim.nki.api.isa.scalars import NkiScalar, scalar_alu, scalar_load, scalar_store
from tilewright.sim.nki.api.isa.search import (
    max8,
    nc_find_index8,
    nc_match_replace8,
    nonzero_with_count,
    sequence_bounds,
    topk,
)
from tilewright.sim.nki.api.isa.selection import (
    affine_select,
    iota,
    local_gather,
    nc_n_gather,
    nc_stream_shuffle,
    range_select,
    select_reduce,
    tensor_copy_predicated,
)
from tilewright.sim.nki.errors import KernelError as NkiValidationError
from tilewright.sim.nki.errors import MissingName
from tilewright.sim.nki.registers import VirtualRegister

__all__ = [
    "NkiInstruction",
    "NkiScalar",
    "NkiValidationError",
    "VirtualRegister",
    "activate2",
    "activation",
    "activation_reduce",
    "affine_select",
    "bn_aggr",
    "bn_stats",
    "core_barrier",
    "dge_mode",
    "dma_compute",
    "dma_copy",
    "dma_engine",
    "dma_transpose",
    "dropout",
    "engine",
    "exponential",
    "get_nc_sub_version",
    "get_nc_version",
    "gpsimd_engine",
    "iota",
    "local_gather",
    "matmul_perf_mode",
    "max8",
    "memset",
    "nc_find_index8",
    "nc_match_replace8",
    "nc_matmul",
    "nc_matmul_mx",
    "nc_n_gather",
    "nc_stream_shuffle",
    "nc_transpose",
    "nc_version",
    "nonzero_with_count",
    "oob_mode",
    "quantize_mx",
    "rand2",
    "rand_get_state",
    "rand_set_state",
    "range_select",
    "reciprocal",
    "reduce_cmd",
    "register_alloc",
    "register_load",
    "register_move",
    "register_store",
    "rng",
    "scalar_alu",
    "scalar_engine",
    "scalar_load",
    "scalar_store",
    "scalar_tensor_tensor",
    "select_reduce",
    "sendrecv",
    "sendrecv_compute",
    "sequence_bounds",
    "set_rng_seed",
    "tensor_copy",
    "tensor_copy_predicated",
    "tensor_engine",
    "tensor_partition_reduce",
    "tensor_reduce",
    "tensor_scalar",
    "tensor_scalar_cumulative",
    "tensor_scalar_reduce",
    "tensor_tensor",
    "tensor_tensor_scan",
    "topk",
    "unknown_engine",
    "vector_engine",
]

tensor_engine = engine.tensor
vector_engine = engine.vector
scalar_engine = engine.scalar
gpsimd_engine = engine.gpsimd
unknown_engine = engine.unknown


def __getattr__(name: str) -> NoReturn:
    raise MissingName(f"nki.isa has no {name!r}", suggest(name, __all__))
