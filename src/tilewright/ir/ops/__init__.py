"""The ops. The fixed-point and recurrent ones are reached through their own modules, such as `integer`."""

from tilewright.ir.graph import Constant, Input, Op, State
from tilewright.ir.ops import integer, state_space
from tilewright.ir.ops.composite import Attention, Composite, Normalize, Softmax
from tilewright.ir.ops.convert import Cast, Dequantize, Pack, Quantize, Unpack, Widen
from tilewright.ir.ops.decoding import CachedAttention, ExpertMatMul, UpdateSlice
from tilewright.ir.ops.elementwise import Elementwise, Fn
from tilewright.ir.ops.foreign import UserKernel
from tilewright.ir.ops.index import Gather, GatherElements, TopK
from tilewright.ir.ops.linear import Conv, MatMul
from tilewright.ir.ops.loops import Argument, LoopOp, Repeat, Result
from tilewright.ir.ops.microscaling import MxMatMul
from tilewright.ir.ops.reduce import Pool, Reduce, Reduction, Scan
from tilewright.ir.ops.views import Broadcast, Concat, Pad, Reshape, Slice, Transpose, View
from tilewright.ir.ops.window import Window

__all__ = [
    "Argument", "Attention", "Broadcast", "CachedAttention", "Cast", "Composite", "Concat", "Constant",
    "Conv", "Dequantize", "Elementwise", "ExpertMatMul", "Fn", "Gather", "GatherElements", "Input", "LoopOp",
    "MatMul", "MxMatMul", "Normalize", "Pack", "Pad", "Pool", "Quantize", "Reduce", "Reduction", "Repeat",
    "Reshape", "Result", "Scan", "Slice", "Softmax", "State", "TopK", "Transpose", "Unpack", "UpdateSlice",
    "UserKernel", "View", "Widen", "Window", "does_arithmetic", "integer", "state_space",
]  # fmt: skip


def does_arithmetic(op: Op) -> bool:
    """False for an op that only moves values or converts them."""
    moving = View | Gather | GatherElements | UpdateSlice | LoopOp
    return not isinstance(op, moving | Input | Constant | Cast | Quantize | Dequantize)
