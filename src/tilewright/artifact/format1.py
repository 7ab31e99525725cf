"""Format 1 as it was released. These structs are frozen: a change to the live classes goes in `upgrade`."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

import msgspec

AIE_TARGETS = ("vek280", "vek385")

Ints = tuple[int, ...]
Pads = tuple[tuple[int, int], ...]
DType = Literal[
    "bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "float8_e4m3", "float8_e4m3fn",
    "float8_e5m2", "bfloat16", "float16", "tfloat32", "float32", "float64",
]  # fmt: skip
Rounding = Literal[
    "half_even", "half_up", "half_down", "half_away", "half_to_zero", "floor", "ceil", "away", "to_zero"
]
Reduction = Literal["sum", "mean", "max", "min", "prod"]
Fn = Literal[
    "neg", "abs", "sign", "floor", "ceil", "round", "reciprocal", "sqrt", "rsqrt", "exp", "log", "sin", "cos",
    "tanh", "erf", "sigmoid", "softplus", "silu", "gelu", "gelu_tanh", "not", "add", "sub", "mul", "div",
    "rem", "pow", "max", "min", "prelu", "and", "or", "equal", "less", "less_equal", "where",
]  # fmt: skip


class _Closed(msgspec.Struct, forbid_unknown_fields=True):
    """Format 1 wrote every field, so none has a default."""


# manifest.json


class Options(_Closed):
    target: Literal["vek280", "vek385", "trn2", "trn1", "trn1n", "inf2"]
    optlevel: Literal[1, 2, 3]
    batch: int | None
    input_shape: dict[str, Ints]
    quantize: Literal["int8", "int16x8", "int16"] | None
    auto_cast: Literal["none", "matmult", "all"] | None
    auto_cast_type: Literal["bf16", "fp16", "tf32", "fp8_e4m3"] | None
    min_sqnr: float | None
    enable_mixed_precision_accumulation: bool
    enable_saturate_infinity: bool
    optimize: Literal["throughput", "latency", "tiles"]
    max_tiles: int | None
    directives: dict[str, Any]
    model_type: Literal["generic", "transformer", "unet-inference"]
    logical_nc_config: Literal[1, 2] | None
    tensor_parallel: int


class Source(_Closed):
    operations: int
    rows_per_call: int | None
    input_ranges: dict[str, tuple[float, float]]


class Layer(_Closed):
    name: str
    kind: str
    precision: str
    mapping: str
    nodes: Ints


class Usage(_Closed):
    resource: str
    used: int
    available: int
    unit: str


class Summary(_Closed):
    layers: list[Layer]
    usage: list[Usage]
    host_ops: list[str]
    notes: list[str]
    proofs: list[str]
    diagram: str


class Tensor(_Closed):
    key: str
    dtype: str
    shape: Ints


class Manifest(_Closed):
    format: str
    format_version: Literal[1]
    written_by: str
    options: Options
    source: Source
    summary: Summary
    tensors: dict[str, Tensor]
    sha256: dict[str, str]


# ir.json and reference.json


class Quantization(_Closed):
    scales: list[float]
    zero_points: Ints
    low: int
    high: int
    axis: int | None
    rounding: Rounding
    overflow: Literal["saturate", "wrap"]


class TensorType(_Closed):
    shape: Ints
    dtype: DType
    quant: Quantization | None


class Window(_Closed):
    size: Ints
    strides: Ints
    pads: Pads
    dilations: Ints


class Ladder(_Closed):
    highest: int
    lowest: int


class Moments(_Closed):
    center: int | None
    fraction_bits: int
    epsilon: int
    ladder: Ladder


class Node(_Closed):
    op: str
    attributes: dict[str, Any]
    inputs: Ints
    layer: str
    name: str


class Graph(_Closed):
    name: str
    nodes: list[Node]
    inputs: list[tuple[str, int]]
    outputs: list[tuple[str, int]]


_CODES: dict[str, Any] = {"dtype": DType, "quant": Quantization}
_ATTRIBUTES: Mapping[str, Mapping[str, Any]] = {
    "Input": {"port": str, "type": TensorType},
    "Constant": {"shape": Ints, "dtype": DType, "quant": Quantization | None},
    "Elementwise": {"fn": Fn},
    "MatMul": {"accumulator": DType},
    "Conv": {"accumulator": DType, "window": Window, "groups": int, "input_dilations": Ints, "fill": int},
    "Reduce": {"kind": Reduction, "axes": Ints},
    "Pool": {"kind": Reduction, "window": Window},
    "Scan": {"axis": int},
    "SelectiveScan": {},
    "Softmax": {"axis": int},
    "Normalize": {"axes": Ints, "epsilon": float, "centered": bool},
    "Attention": {"scale": float},
    "Cast": {"dtype": DType, "quant": Quantization | None, "saturate": bool},
    "Quantize": _CODES,
    "Dequantize": {"dtype": DType},
    "Gather": {"axis": int},
    "GatherElements": {"axis": int},
    "TopK": {"axis": int, "count": int, "largest": bool},
    "Reshape": {"shape": Ints},
    "Transpose": {"order": Ints},
    "Slice": {"starts": Ints, "steps": Ints, "shape": Ints},
    "Concat": {"axis": int},
    "Pad": {"pads": Pads, "fill": float},
    "Broadcast": {"shape": Ints},
    "Product": {"zero_points": tuple[int, int]},
    "ZeroPointMatMul": {"accumulator": DType, "zero_points": tuple[int, int]},
    "Requantize": _CODES
    | dict.fromkeys(["shift", "low", "high", "zero_point", "offset_shift", "pre_shift"], int),
    "Wrap": _CODES,
    "Lookup": _CODES,
    "Interpolate": _CODES | {"shift": int},
    "IntegerSoftmax": _CODES | {"ladder": Ladder, "iterations": int, "multiplier": int, "shift": int},
    "Standardize": _CODES | {"moments": Moments, "deviation_shift": int, "shift": int},
    "ByteNormalize": _CODES
    | {"moments": Moments}
    | dict.fromkeys(["mean_shift", "unit_shift", "bias_shift", "shift"], int),
}
OPS = {
    name: msgspec.defstruct(name, list(types.items()), bases=(_Closed,))
    for name, types in _ATTRIBUTES.items()
}


# plan.json for the AI Engines. A field of type None, or an empty tuple, was written but never used.


class Tile(_Closed):
    column: int
    row: int


class Location(_Closed):
    tile: Tile
    bank: None
    offset: int


class Endpoint(_Closed):
    node: str
    port: int


class Traversal(_Closed):
    dimension: int
    stride: int
    wrap: int


class Tiling(_Closed):
    buffer_dimension: Ints
    tiling_dimension: Ints
    offset: Ints
    tile_traversal: list[Traversal]
    repetition: int
    boundary_dimension: Ints


class KernelPort(_Closed):
    kind: Literal["buffer", "cascade", "parameter"]
    dtype: str
    elements: int
    buffers: int
    asynchronous: bool
    locations: list[Location]
    tilings: tuple[()]
    margin: int
    circular: bool


class Kernel(_Closed):
    name: str
    source: str
    inputs: list[KernelPort]
    outputs: list[KernelPort]
    tile: Tile
    repetitions: int
    stack: Location
    stack_bytes: int
    heap_bytes: int
    ratio: float
    inouts: tuple[()]
    object_bytes: int
    function: str
    layer: str


class Access(_Closed):
    tilings: list[Tiling]
    channel: None


class SharedBuffer(_Closed):
    name: str
    dtype: str
    shape: Ints
    inputs: list[Access]
    outputs: list[Access]
    buffers: int
    repetitions: int
    locations: tuple[()]
    layer: str


class Plio(_Closed):
    name: str
    is_input: bool
    file: str
    bits: int
    mhz: None
    column: None


class Link(_Closed):
    source: Endpoint
    sink: Endpoint
    fifo_depth: int


class Netlist(_Closed):
    kernels: list[Kernel]
    shared_buffers: list[SharedBuffer]
    plios: list[Plio]
    merges: tuple[()]
    links: list[Link]


class Walk(_Closed):
    shape: Ints
    start: Ints
    loops: list[tuple[int, int, int]]
    zeroed: Ints


class Piece(_Closed):
    port: Endpoint
    walk: Walk
    offset: int | None


class Value(_Closed):
    node: int
    pieces: list[Piece]


class Replay(_Closed):
    group_bytes: int
    times: int


class AiePlan(_Closed):
    version: Literal[1]
    graph_class: str
    units: list[str]
    netlist: Netlist
    values: list[Value]
    host_constants: int
    interval_cycles: int
    latency_cycles: int
    replays: dict[str, Replay]


# plan.json for Neuron


class NeuronPort(_Closed):
    name: str
    shape: Ints
    dtype: DType
    stored: DType
    matrix: tuple[int, int] | None


class Recorded(_Closed):
    node: int
    tensor: str
    offset: int
    strides: Ints


class NeuronPlan(_Closed):
    version: Literal[1]
    cores: int
    inputs: list[NeuronPort]
    outputs: list[NeuronPort]
    weights: list[list[str]]
    recorded: list[Recorded]
    layers: list[tuple[int, str]]


def validate(manifest: object, plan: object, graphs: Iterable[object]) -> None:
    """Raises msgspec.ValidationError unless this JSON data has exactly the fields of format 1."""
    target = msgspec.convert(manifest, Manifest).options.target
    msgspec.convert(plan, AiePlan if target in AIE_TARGETS else NeuronPlan)
    for graph in graphs:
        for node in msgspec.convert(graph, Graph).nodes:
            if node.op not in OPS:
                raise msgspec.ValidationError(f"format 1 has no op {node.op!r}")
            msgspec.convert(node.attributes, OPS[node.op])
