"""QKeras's layers. Most are a layer of Keras with quantizers among its settings."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from tilewright.frontends.keras import core, images
from tilewright.frontends.keras.layer import Converter, Layer
from tilewright.frontends.keras.qkeras.quantizers import quantize
from tilewright.frontends.keras.sequences import SEQUENCE_LAYERS
from tilewright.ir import Array, Builder, Node
from tilewright.ir.ops import Fn


def _real(x: Node) -> Node:
    """Quantized weights as plain numbers, which fold with other constants."""
    if x.constant is not None or (codes := x.inputs[0]).constant is None:
        return x
    return Builder(x.layer).constant(codes.type.real_values(codes.constant), x.dtype)


def _batch_norm(b: Builder, layer: Layer) -> Node:
    stored = layer.take_if("scale"), layer.take_if("center"), layer.take(), layer.take()
    gain, shift, mean, variance = (
        values and _real(layer.quantized(b, role, values))
        for role, values in zip(("gamma", "beta", "mean", "variance"), stored, strict=True)
    )
    assert mean and variance
    factor = b.mul(b.map(Fn.RSQRT, b.add(variance, layer.get("epsilon"))), gain or 1)
    factor = _real(layer.quantized(b, "inverse", factor))
    offset = b.sub(shift or 0, b.mul(mean, factor))
    return b.add(b.mul(layer.x, core.spread(b, layer, factor)), core.spread(b, layer, offset))


def _folded(role: str) -> Converter:
    """The batch normalization is folded into the kernel and the bias, which are then quantized."""

    def convert(b: Builder, layer: Layer) -> Node:
        kernel, bias = layer.take(), layer.take_if("use_bias")
        # The scalar among them counts training steps.
        layer.weights[:] = [values for values in layer.weights if values.rank]
        gain, shift = layer.take_if("scale"), layer.take_if("center")
        mean, variance = layer.take(), layer.take()
        factor = b.mul(b.map(Fn.RSQRT, b.add(variance, layer.get("epsilon"))), gain or 1)
        bias = b.add(b.mul(factor, b.sub(bias or 0, mean)), shift or 0)
        kernel = layer.quantized(b, role, b.mul(kernel, b.reshape(factor, [-1, kernel.shape[-1]])))
        if role == "depthwise":
            kernel = b.reshape(kernel, [*kernel.shape[:-2], 1, -1])
        return images.convolve(b, layer, kernel, layer.quantized(b, "bias", bias))

    return images.channels_last(convert)


def _masked_conv(b: Builder, layer: Layer) -> Node:
    kernel = layer.kernel(b)
    if layer.get("mask") is not None:
        taps = np.reshape(layer.get("mask"), (*kernel.shape[:2], 1, 1))
        if kernel.constant is None and np.isin(taps, (0, 1)).all() and (codes := kernel.inputs[0]).quant:
            kernel = b.dequantize(b.constant(codes.constant * taps, codes.dtype, codes.quant), kernel.dtype)
        else:
            kernel = b.mul(kernel, b.constant(taps, kernel.dtype))
    return images.convolve(b, layer, kernel, layer.bias(b))


def _average(name: str) -> Converter:
    """The sum of a window, times the quantized inverse of its size."""

    def convert(b: Builder, layer: Layer) -> Node:
        mean = images.IMAGE_LAYERS[name](b, replace(layer, config={**layer.config, "activation": None}))
        assert isinstance(mean, Node)
        if layer.get("average_quantizer"):
            image = layer.x.shape[2:] if layer.channels_first else layer.x.shape[1:-1]
            area = math.prod(layer.integers("pool_size", 2, image))
            inverse = _real(layer.quantized(b, "average", b.constant(1 / area, mean.dtype)))
            mean = b.mul(mean, b.mul(inverse, area))
        return layer.activate(b, mean)

    return convert


def _scale_shift(b: Builder, layer: Layer) -> Node:
    y = b.mul(layer.x, layer.kernel(b, "weight"))
    if bias := layer.take_if("use_bias"):
        quantizer = layer.get("bias_quantizer")
        y = b.add(y, quantize(b, bias, quantizer, is_kernel=True) if quantizer else bias)
    return layer.activate(b, y)


def _integer_bits(layer: Layer, low: Array, high: Array) -> Array:
    """The fewest that hold this range, or with `po2_rounding` the nearest."""
    signed = layer.get("activation") == "quantized_bits" or bool(layer.get("relu_neg_slope"))
    bits, ends = layer.get("total_bits") - signed, np.stack([low, high])
    ends = ends if signed else np.maximum(ends, 0)
    sizes = np.log2(np.maximum(np.abs(ends), 1))
    if layer.get("po2_rounding"):
        return np.asarray(np.minimum(np.rint(sizes).max(0), bits))
    sizes = np.ceil(sizes)
    largest = np.exp2(sizes) - np.exp2(np.minimum(sizes - bits, 0))
    spills = [bool(layer.get("symmetric")) & (ends[0] < -largest[0]), ends[1] > largest[1]]
    return np.asarray(np.minimum((sizes + spills).max(0), bits))


def _adaptive(b: Builder, layer: Layer) -> Node:
    """Its integer bits follow the range that its input had in training."""
    # The scalar among them counts training steps.
    layer.weights[:] = [values for values in layer.weights if values.rank]
    integer = _integer_bits(layer, np.asarray(layer.take().constant), np.asarray(layer.take().constant))
    settings = {"bits": layer.get("total_bits"), "integer": integer}
    if layer.get("activation") == "quantized_relu":
        settings |= {"negative_slope": layer.get("relu_neg_slope", 0), "is_quantized_clip": False}
        settings |= {"relu_upper_bound": layer.get("relu_upper_bound")}
    else:
        settings |= {"symmetric": layer.get("symmetric")}
    return quantize(b, layer.x, {"class_name": layer.get("activation"), "config": settings}, is_kernel=False)


_SAME = (
    "Dense", "Activation", "Conv1D", "Conv2DTranspose", "DepthwiseConv2D", "SeparableConv1D",
    "SeparableConv2D", "SimpleRNN", "LSTM", "GRU", "Bidirectional",
)  # fmt: skip
_KERAS = {**core.CORE_LAYERS, **images.IMAGE_LAYERS, **SEQUENCE_LAYERS}

QKERAS_LAYERS: Mapping[str, Converter] = {
    **{f"Q{name}": _KERAS[name] for name in _SAME},
    **{f"Q{name}": _average(name) for name in ("AveragePooling2D", "GlobalAveragePooling2D")},
    "QAdaptiveActivation": _adaptive,
    "QBatchNormalization": _batch_norm,
    "QConv2D": images.channels_last(_masked_conv),
    "QConv2DBatchnorm": _folded("kernel"),
    "QDepthwiseConv2DBatchnorm": _folded("depthwise"),
    "QScaleShift": _scale_shift,
}
