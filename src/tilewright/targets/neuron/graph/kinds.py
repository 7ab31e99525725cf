"""The classes of ops that later stages treat alike."""

from tilewright.ir import Node, ops

POINTWISE = (ops.Elementwise, ops.Cast)
STRIDED = (ops.Reshape, ops.Transpose, ops.Slice, ops.Broadcast)


def is_checked(node: Node) -> bool:
    """Codes are kept, since the numerical contract speaks of each quantized layer by itself."""
    return node.quant is not None and isinstance(node.op, POINTWISE) and node.inputs[0].quant is None


def is_weights(node: Node) -> bool:
    return node.is_constant or isinstance(node.op, ops.Widen | ops.Unpack)
