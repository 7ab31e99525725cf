"""Folds scales, shifts and padding into the dense layer, convolution or normalization beside them."""

import math
from dataclasses import replace

from tilewright.ir import Builder, DType, Node, Op, ops
from tilewright.ir.ops import Fn, Reduction
from tilewright.passes.constants import without_repeats
from tilewright.passes.match import fn_of, is_float_cast, is_plain, is_weight
from tilewright.passes.rewrite import Rewriter, rule


@rule(ops.MatMul)
def weights_on_the_right(b: Rewriter, node: Node, op: ops.MatMul) -> Node | None:
    weights, x, *bias = node.inputs
    if bias or not is_weight(weights) or is_weight(x) or math.prod(weights.shape[:-2]) != 1:
        return None
    return b.swap_axes(b.apply(op, b.swap_axes(x, -1, -2), b.swap_axes(weights, -1, -2)), -1, -2)


@rule(ops.MatMul)
def one_matrix_of_weights(b: Rewriter, node: Node, op: ops.MatMul) -> Node | None:
    x, weights, *bias = node.inputs
    if weights.rank == 2 or not is_weight(weights):
        return None
    if weights.literal is not None and is_plain(weights):
        weights = b.constant(without_repeats(weights.literal, keep=2), weights.dtype)
    if math.prod(weights.shape[:-2]) != 1:
        return None
    return b.broadcast(b.apply(op, x, b.reshape(weights, weights.shape[-2:]), *bias), node.shape)


@rule(ops.Elementwise)
def shift_into_bias(b: Rewriter, node: Node, op: ops.Elementwise) -> Node | None:
    layer = _layer_before(b, node) if op.fn is Fn.ADD else None
    if not layer:
        return None
    x, weights, *old = layer.inputs
    own = Builder(layer.layer)
    bias = own.broadcast(own.reshape(own.cast(node.inputs[1], layer.dtype), [-1]), layer.shape[-1:])
    if old:
        # Two quantized biases would have to be added in floats, which is not exact.
        if not all(map(is_plain, (weights, *old, bias))):
            return None
        bias = own.add(old[0], bias)
    return own.cast(own.apply(layer.op, x, weights, bias), node.dtype)


@rule(ops.Elementwise)
def scale_into_weights(b: Rewriter, node: Node, op: ops.Elementwise) -> Node | None:
    layer = _layer_before(b, node) if op.fn in (Fn.MUL, Fn.DIV) else None
    if not layer or not all(map(is_plain, (*layer.inputs[1:], node.inputs[1]))):
        return None
    own = Builder(layer.layer)
    factor = own.reshape(node.inputs[1], [-1])
    scaled = [own.map(op.fn, x, own.cast(factor, x.dtype)) for x in layer.inputs[1:]]
    if scaled[0].dtype is DType.F16 or not all(map(_is_finite, scaled)):
        return None
    return own.cast(own.apply(layer.op, layer.inputs[0], *scaled), node.dtype)


@rule(ops.MatMul)
def hidden_affine_into_weights(b: Rewriter, node: Node, op: ops.MatMul) -> Node | None:
    """A batch norm after an activation. One on the model's input stays, for it evens out the features."""
    x, weights, *bias = node.inputs
    fn = fn_of(x)
    if (
        fn not in (Fn.ADD, Fn.MUL)
        or b.is_shared(x)
        or weights.rank != 2
        or weights.dtype is not op.accumulator
    ):
        return None
    source, amount = x.inputs
    if not all(map(is_plain, (amount, weights, *bias))) or not _is_per_channel(amount, source):
        return None
    if not weights.dtype.is_float or not _follows_relu(source):
        return None
    row = b.broadcast(b.reshape(amount, [-1]), weights.shape[:1])
    if fn is Fn.MUL:
        return b.apply(op, source, b.mul(weights, b.unsqueeze(row, [1])), *bias)
    return b.apply(op, source, weights, b.matmul(row, weights, *bias))


@rule(ops.Elementwise)
def affine_into_norm(b: Rewriter, node: Node, op: ops.Elementwise) -> Node | None:
    if op.fn not in (Fn.ADD, Fn.MUL):
        return None
    norm, amount = node.inputs
    if not isinstance(norm.op, ops.Normalize) or b.is_shared(norm) or norm.shape != node.shape:
        return None
    x, gain, bias = norm.inputs
    if not all(is_plain(item) and item.dtype is node.dtype for item in (gain, bias, amount)):
        return None
    # A table of position embeddings would turn the norm's few parameters into a whole tensor.
    if amount.type.size > node.shape[-1] and sum(size > 1 for size in amount.shape) > max(
        len(norm.op.axes), 1
    ):
        return None
    own = Builder(norm.layer)
    gain = own.mul(gain, amount) if op.fn is Fn.MUL else gain
    bias = bias if op.fn is Fn.MUL and bias.scalar == 0 else own.map(op.fn, bias, amount)
    return own.apply(norm.op, x, gain, bias) if _is_finite(amount) else None


@rule(ops.Conv, ops.Pool)
def padding_into_window(b: Rewriter, node: Node, op: Op) -> Node | None:
    assert isinstance(op, ops.Conv | ops.Pool)
    if isinstance(op, ops.Conv):
        found = None if op.input_dilations or op.fill else _padded_with(b, node.inputs[0], 0)
    else:
        found = _padded_with(b, node.inputs[0], -math.inf) if op.kind is Reduction.MAX else None
    if not found or any(found[1][0] + found[1][-1]):
        return None
    x, pads = found
    total = tuple((a + c, e + f) for (a, e), (c, f) in zip(op.window.pads, pads[1:-1], strict=True))
    return b.apply(replace(op, window=replace(op.window, pads=total)), x, *node.inputs[1:])


@rule(ops.Slice)
def crop_into_padding(b: Rewriter, node: Node, op: ops.Slice) -> Node | None:
    """PyTorch makes a convolution causal by padding both ends and dropping the last results."""
    (conv,) = node.inputs
    if not isinstance(conv.op, ops.Conv) or b.is_shared(conv) or set(op.steps) != {1}:
        return None
    if (conv.shape[0], conv.shape[-1]) != (node.shape[0], node.shape[-1]):
        return None
    window = conv.op.window
    axes = zip(window.pads, window.strides, op.starts[1:], op.shape[1:], conv.shape[1:], strict=False)
    pads = tuple(
        (before - start * stride, after - (size - start - kept) * stride)
        for (before, after), stride, start, kept, size in axes
    )
    if min(map(min, pads)) < 0:
        return None
    return Builder(conv.layer).apply(replace(conv.op, window=replace(window, pads=pads)), *conv.inputs)


RULES = (
    weights_on_the_right, one_matrix_of_weights, shift_into_bias, scale_into_weights,
    hidden_affine_into_weights, affine_into_norm, padding_into_window, crop_into_padding,
)  # fmt: skip


def _layer_before(b: Rewriter, node: Node) -> Node | None:
    """The layer with constant weights whose result alone this node combines with a constant per channel."""
    x, amount = node.inputs
    layer = x.inputs[0] if is_float_cast(x) else x
    if not isinstance(layer.op, ops.MatMul | ops.Conv) or b.is_shared(x) or b.is_shared(layer):
        return None
    fits = is_weight(amount) and _is_per_channel(amount, x) and _is_finite(amount)
    return layer if fits and layer.dtype.is_float and is_weight(layer.inputs[1]) else None


def _is_per_channel(amount: Node, x: Node) -> bool:
    return (
        amount.rank <= x.rank and math.prod(amount.shape[:-1]) == 1 and amount.type.size in (1, x.shape[-1])
    )


def _is_finite(weight: Node) -> bool:
    return not weight.is_constant or weight.is_finite


def _follows_relu(x: Node) -> bool:
    while fn_of(x) in (Fn.ADD, Fn.MUL) and is_plain(x.inputs[1]):
        x = x.inputs[0]
    return fn_of(x) is Fn.MAX and isinstance(x.inputs[0].op, ops.MatMul)


def _padded_with(b: Builder, x: Node, value: float) -> tuple[Node, tuple[tuple[int, int], ...]] | None:
    """What `x` would be without a Pad of this real value, which may lie behind a quantizer, and the pads."""
    op: Op = x.op
    if isinstance(op, ops.Pad):
        return (x.inputs[0], op.pads) if op.fill == value else None
    if value or not isinstance(op, ops.Dequantize):
        return None
    (codes,) = x.inputs
    quant = codes.quant
    if not quant or quant.axis is not None or not quant.low <= quant.zero_point <= quant.high:
        return None
    if not isinstance(codes.op, ops.Quantize):
        found = _padded_with(b, codes, quant.zero_point)
    elif found := _padded_with(b, codes.inputs[0], 0):
        found = Builder(codes.layer).apply(codes.op, found[0]), found[1]
    return found and (Builder(x.layer).apply(op, found[0]), found[1])
