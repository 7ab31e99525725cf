"""An anomaly score is a sum of squares, which the precision stage leaves in floats. Here it is in codes."""

from math import prod

from tilewright.ir import Builder, DType, Graph, Node, Quantization, ops
from tilewright.ir.ops import Fn, Reduction
from tilewright.ir.ops.integer import Product, Requantize
from tilewright.passes.rewrite import rebuild, with_operands

_WORD_BITS = 31


def with_integer_distances(graph: Graph) -> Graph:
    """Each product loses only the bits that its sum would not hold, which is less than FP32 rounds away."""
    return rebuild(graph, lambda b, node, operands: _in_codes(b, node) or with_operands(b, node, operands))


def _in_codes(b: Builder, node: Node) -> Node | None:
    op = node.op
    if not (isinstance(op, ops.Reduce) and op.kind in (Reduction.SUM, Reduction.MEAN)):
        return None
    (squares,) = node.inputs
    if squares.op != ops.Elementwise(Fn.MUL) or not all(
        isinstance(x.op, ops.Dequantize) for x in squares.inputs
    ):
        return None
    codes = [x.inputs[0] for x in squares.inputs]
    grids = [x.quant for x in codes if x.quant and x.quant.axis is None and not x.is_constant]
    largest = prod(max(grid.high - grid.zero_point, grid.zero_point - grid.low) for grid in grids)
    if len(grids) < 2 or largest.bit_length() > _WORD_BITS:
        return None
    count = squares.type.size // node.type.size
    shift = max(0, (largest * count).bit_length() - _WORD_BITS)
    scale = prod(grid.scale for grid in grids) * 2**shift

    def scaled(x: Node, step: float, bits: int) -> Node:
        op = Requantize(DType.I32, Quantization.of(DType.I32, step), bits, *DType.I32.bounds)
        return b.apply(op, b.constant(0, DType.I32), x, b.constant(1, DType.I16))

    products = b.apply(Product((grids[0].zero_point, grids[1].zero_point)), *codes)
    total = b.reduce(Reduction.SUM, scaled(products, scale, shift), op.axes)
    step = scale / count if op.kind is Reduction.MEAN else scale
    return b.dequantize(scaled(total, step, 0), node.dtype).named(node.name)
