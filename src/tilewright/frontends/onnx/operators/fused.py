"""The operators that ONNX Runtime's optimizer and quantizer write, in the domain com.microsoft."""

import math

import numpy as np

from tilewright.frontends.budget import require_small
from tilewright.frontends.lowerings.axes import split
from tilewright.frontends.lowerings.wide import scaled_matmul
from tilewright.frontends.onnx.call import Call, Operators, Result, Translator
from tilewright.frontends.onnx.operators import dense, norms, quantization, resize, windows
from tilewright.frontends.onnx.operators.attention import join_heads, key_and_query_places, split_heads
from tilewright.frontends.onnx.operators.quantization import dequantized, quantized
from tilewright.frontends.onnx.tensors import type_code
from tilewright.ir import Builder, DType, Node
from tilewright.ir.ops import Fn, Reduction

operator = Operators(
    QuantizeLinear=quantization.quantize_linear,
    DequantizeLinear=quantization.dequantize_linear,
    GridSample=resize.grid_sample,
    SimplifiedLayerNormalization=norms.rms_norm,
)

_EPSILON = 1e-12
_GEMM = "alpha beta transA transB"
_WINDOW = "auto_pad dilations group kernel_shape pads strides"
_ACTIVATION = "activation activation_alpha activation_params"
_ATTENTION = "num_heads scale mask_filter_value unidirectional"
PACKED_ATTENTION = f"{_ATTENTION} qkv_hidden_sizes do_rotary past_present_share_buffer"


@operator("Gelu", "BiasGelu", "FastGelu", attributes="")
def gelu(b: Builder, c: Call) -> Result:
    return b.map(Fn.GELU_TANH if c.name == "FastGelu" else Fn.GELU, _sum(b, c.x, c.optional(1)))


@operator("QuickGelu", attributes="alpha")
def quick_gelu(b: Builder, c: Call) -> Result:
    return b.mul(c.x, b.map(Fn.SIGMOID, b.mul(c.x, c.real("alpha", 1.702))))


@operator("FusedMatMul", attributes=f"{_GEMM} transBatchA transBatchB")
def fused_matmul(b: Builder, c: Call) -> Result:
    _require_unset(c, "transBatchA", "transBatchB")
    return dense.scaled_product(b, c, c.x, c.input(1))


@operator("FusedGemm", "FusedConv", attributes=f"{_GEMM} {_WINDOW} {_ACTIVATION}")
def with_activation(b: Builder, c: Call) -> Result:
    layer: Translator = dense.gemm if c.name == "FusedGemm" else windows.conv
    result = layer(b, c)
    assert isinstance(result, Node)
    result, parameters = _sum(b, result, c.optional(3)), c.reals("activation_params")
    match c.string("activation", ""):
        case "Clip":
            return b.clip(result, parameters[0], parameters[1])
        case "LeakyRelu":
            return b.map(Fn.PRELU, result, parameters[0] if parameters else c.real("activation_alpha"))
        case "Relu":
            return b.relu(result)
    return b.map(c.choice("activation", "", {"Tanh": Fn.TANH, "Sigmoid": Fn.SIGMOID}), result)


@operator("SkipLayerNormalization", "SkipSimplifiedLayerNormalization", attributes="epsilon")
def skip_layer_norm(b: Builder, c: Call) -> Result:
    centered = c.name == "SkipLayerNormalization"
    total = _sum(b, c.x, c.optional(4 if centered else 3), c.input(1))
    bias = c.optional(3) if centered else None
    result = b.normalize(total, [-1], c.real("epsilon", _EPSILON), c.input(2), bias or 0, centered=centered)
    return [result, None, None, total]


@operator("EmbedLayerNormalization", attributes="epsilon mask_index_type")
def embed_layer_norm(b: Builder, c: Call) -> Result:
    batch, length = c.x.shape
    require_small(length)
    positions = c.optional(8) or b.constant(np.arange(length))
    segments = b.gather(c.input(4), c.input(1)) if c.optional(1) else None
    total = _sum(b, b.gather(c.input(2), c.x), b.gather(c.input(3), positions), segments)
    mask = c.optional(7)
    lengths = (
        b.reduce(Reduction.SUM, mask, [1], keep=False)
        if mask
        else b.broadcast(b.constant(0, DType.I32), [batch])
    )
    return [b.normalize(total, [-1], c.real("epsilon", _EPSILON), c.input(5), c.input(6)), lengths, total]


@operator("Attention", attributes=PACKED_ATTENTION)
def attention(b: Builder, c: Call) -> Result:
    packed = b.matmul(c.x, c.input(1), c.optional(2))
    return attend_packed(b, c, packed, c.optional(3), c.optional(4), c.optional(5))


def attend_packed(
    b: Builder, c: Call, packed: Node, padding: Node | None, past: Node | None, bias: Node | None
) -> Result:
    """`packed` holds the queries, the keys and the values side by side."""
    _require_unset(c, "do_rotary", "past_present_share_buffer")
    widths = c.ints("qkv_hidden_sizes") or [packed.shape[-1] // 3] * 3
    q, k, v = (split_heads(b, x, c.integer("num_heads")) for x in split(b, packed, -1, widths))
    if past:
        k, v = (b.concat([b.gather(past, b.constant(place)), x], 2) for place, x in enumerate((k, v)))
    present = b.concat([b.unsqueeze(x, [0]) for x in (k, v)], 0) if c.needs(1) else None
    return [_attend(b, c, q, k, v, padding, bias), present]


@operator("MultiHeadAttention", attributes=_ATTENTION)
def multi_head_attention(b: Builder, c: Call) -> Result:
    operands = [c.optional(place) for place in range(3)]
    if not all(x and x.rank == 3 for x in operands) or any(c.values[8:]):
        raise c.unsupported("packed operands or a shared cache")
    parts, bias = [c.input(place) for place in range(3)], c.optional(3)
    if bias:
        parts = list(map(b.add, parts, split(b, bias, 0, [x.shape[-1] for x in parts])))
    q, k, v = (split_heads(b, x, c.integer("num_heads")) for x in parts)
    if c.optional(6):
        k, v = b.concat([c.input(6), k], 2), b.concat([c.input(7), v], 2)
    return [_attend(b, c, q, k, v, c.optional(4), c.optional(5)), k, v]


@operator("QLinearAdd", "QLinearMul", attributes="")
def quantized_binary(b: Builder, c: Call) -> Result:
    fn = Fn.ADD if c.name == "QLinearAdd" else Fn.MUL
    return _like_input(b, c, b.map(fn, dequantized(b, c, 0), dequantized(b, c, 3)), 6)


@operator("QLinearSigmoid", attributes="")
def quantized_sigmoid(b: Builder, c: Call) -> Result:
    return _like_input(b, c, b.map(Fn.SIGMOID, dequantized(b, c, 0)), 3)


@operator("QLinearLeakyRelu", attributes="alpha")
def quantized_leaky_relu(b: Builder, c: Call) -> Result:
    return _like_input(b, c, b.map(Fn.PRELU, dequantized(b, c, 0), c.real("alpha", 0.01)), 3)


@operator("QLinearSoftmax", attributes="axis opset")
def quantized_softmax(b: Builder, c: Call) -> Result:
    x, axis = dequantized(b, c, 0), c.integer("axis", -1)
    if c.integer("opset") < 13:
        x, axis = b.reshape(x, [*x.shape[:axis], -1]), -1
    return _like_input(b, c, b.reshape(b.softmax(x, axis), c.x.shape), 3)


@operator(
    "QLinearAveragePool",
    "QLinearGlobalAveragePool",
    attributes=f"{_WINDOW} ceil_mode count_include_pad channels_last",
)
def quantized_average(b: Builder, c: Call) -> Result:
    _require_unset(c, "channels_last")
    x = dequantized(b, c, 0)
    mean = b.reduce(Reduction.MEAN, x, range(2, x.rank)) if "Global" in c.name else windows.average(b, c, x)
    return _like_input(b, c, mean, 3)


@operator("QLinearConcat", attributes="axis")
def quantized_concat(b: Builder, c: Call) -> Result:
    parts = [quantized(b, c, dequantized(b, c, place), 0) for place in range(2, len(c.values), 3)]
    return b.concat(parts, c.integer("axis"))


@operator("QGemm", attributes=_GEMM)
def quantized_gemm(b: Builder, c: Call) -> Result:
    product = dense.scaled_product(
        b, c, dequantized(b, c, 0), dequantized(b, c, 3, 0 if c.flag("transB") else 1)
    )
    total = _sum(b, product, quantization.accumulator_bias(b, c, 6, c.real("alpha", 1)))
    return quantized(b, c, total, 7) if c.optional(7) else total


def _attend(b: Builder, c: Call, q: Node, k: Node, v: Node, padding: Node | None, bias: Node | None) -> Node:
    scores = scaled_matmul(b, q, b.swap_axes(k, -1, -2), c.real("scale", 0) or 1 / math.sqrt(q.shape[-1]))
    key, query = key_and_query_places(b, scores)
    mask = None
    if padding:
        if padding.shape == q.shape[:1]:
            kept = b.map(Fn.LESS, key, b.cast(b.reshape(padding, [-1, 1, 1, 1]), DType.I64))
        elif padding.rank in (2, 3):
            kept = b.map(Fn.LESS, 0, b.unsqueeze(padding, [1] if padding.rank == 3 else [1, 2]))
        else:
            raise c.unsupported(f"a mask of shape {list(padding.shape)}")
        mask = b.map(Fn.WHERE, kept, b.constant(0, q.dtype), c.real("mask_filter_value", -10000))
    if c.flag("unidirectional"):
        visible = b.map(Fn.LESS_EQUAL, key, b.add(query, k.shape[2] - q.shape[2]))
        mask = b.map(Fn.WHERE, visible, mask or b.constant(0, q.dtype), float(q.dtype.bounds[0]))
    return join_heads(b, b.matmul(b.softmax(_sum(b, scores, mask, bias)), v))


def _sum(b: Builder, total: Node, *terms: Node | None) -> Node:
    for term in filter(None, terms):
        total = b.add(total, term)
    return total


def _like_input(b: Builder, c: Call, x: Node, place: int) -> Node:
    return quantized(b, c, x, place, default_type=type_code(c.x.dtype))


def _require_unset(c: Call, *flags: str) -> None:
    for name in flags:
        if c.flag(name):
            raise c.unsupported(name)
