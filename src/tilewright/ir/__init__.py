"""The intermediate representation: an immutable, typed graph of a few primitives."""

from tilewright.ir import interpreter, loops, ops
from tilewright.ir.builder import Builder
from tilewright.ir.graph import Graph, Loop, Node, Op, in_order
from tilewright.ir.parameter import Parameter, Weights
from tilewright.ir.text import op_name, to_text
from tilewright.ir.types import Array, DType, InvalidNode, Overflow, Quantization, Rounding, Shape, TensorType

__all__ = [
    "Array", "Builder", "DType", "Graph", "InvalidNode", "Loop", "Node", "Op", "Overflow", "Parameter",
    "Quantization", "Rounding", "Shape", "TensorType", "Weights", "in_order", "interpreter", "loops",
    "op_name", "ops", "to_text",
]  # fmt: skip
