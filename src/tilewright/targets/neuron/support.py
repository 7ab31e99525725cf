"""The few things that a NeuronCore cannot do, and those that it does with fewer bits than the model asks."""

from tilewright.errors import Problem
from tilewright.hardware.neuron import Capability, Device
from tilewright.ir import DType, Graph, Node, op_name, ops
from tilewright.ir.ops import Fn, Reduction
from tilewright.targets.neuron.graph.extremes import is_exact_extreme
from tilewright.targets.neuron.graph.kinds import POINTWISE
from tilewright.targets.neuron.graph.legalize import LONGEST_ROW
from tilewright.targets.neuron.kernels import WRITERS

_LOWERED: tuple[type, ...] = (
    *WRITERS,
    *POINTWISE,
    ops.CachedAttention,
    ops.ExpertMatMul,
    ops.Unpack,
    ops.View,
    ops.LoopOp,
    ops.Input,
    ops.Constant,
)
_THROUGH_FP32 = (ops.MatMul, ops.Conv, ops.Reduce, ops.Scan, ops.TopK)


def problems(graph: Graph, device: Device) -> list[Problem]:
    return list(
        dict.fromkeys(
            Problem(*found, node.layer) for node in graph.nodes if (found := _problem(graph, node, device))
        )
    )


def _problem(graph: Graph, node: Node, device: Device) -> tuple[str, str] | None:
    op = node.op
    if not isinstance(op, _LOWERED):
        return f"{op_name(op)} has no Neuron kernel", "Compile the float or QDQ model that it came from."
    if node.dtype is DType.F8E4M3FN and not device.has(Capability.OCP_FP8):
        what = "has float8_e4m3fn elements, which only NeuronCore-v4 has"
        return what, "Compile for trn3, or export it in BF16 or FP32 and use --auto-cast-type fp8_e4m3."
    if (
        isinstance(op, ops.TopK)
        and op.count > LONGEST_ROW // 4
        and node.inputs[0].shape[op.axis] > LONGEST_ROW
    ):
        what = (
            f"takes {op.count:,} elements; from more than {LONGEST_ROW:,} the limit is {LONGEST_ROW // 4:,}"
        )
        return what, "Take fewer, or sort on the host."
    least, greatest = DType.I32.bounds
    if (
        node.is_constant
        and node.dtype is DType.I64
        and not all(least <= x <= greatest for x in node.extremes)
    ):
        # A bound that no 32-bit number reaches does the same once it is narrowed.
        idle = ops.Elementwise(Fn.MIN if node.extremes[0] > 0 else Fn.MAX)
        if node.rank == 0 and graph.users[node] and all(user.op == idle for user in graph.users[node]):
            return None
        return "has integers that do not fit 32 bits, which are a NeuronCore's widest", "Use smaller numbers."
    return None


def narrowings(graph: Graph) -> list[str]:
    """Sentences for the user."""
    dtypes = {node.dtype for node in graph.nodes if node.inputs}
    notes = ["float64 is computed as float32, the widest that a NeuronCore has."] * (DType.F64 in dtypes)
    notes += ["int64 is computed as int32, the widest that a NeuronCore has."] * any(
        node.dtype is DType.I64 and isinstance(node.op, POINTWISE) for node in graph.nodes
    )
    summed = dict.fromkeys(node.layer for node in graph.nodes if _passes_through_fp32(node))
    if summed:
        notes.append(f"Integers pass through FP32, which is exact up to 2**24, in: {', '.join(summed)}.")
    return notes


def _passes_through_fp32(node: Node) -> bool:
    picks = isinstance(node.op, ops.TopK) or getattr(node.op, "kind", None) in (Reduction.MAX, Reduction.MIN)
    source = node.inputs[0].dtype if isinstance(node.op, _THROUGH_FP32) else DType.F32
    return source.is_integer and (source.itemsize > 2 or not picks) and not is_exact_extreme(node)
