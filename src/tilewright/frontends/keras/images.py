"""Keras layers with spatial axes: convolutions, pooling, padding and resampling."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tilewright.frontends.damage import unsupported
from tilewright.frontends.keras.layer import Converter, Layer
from tilewright.frontends.lowerings import resize, spatial
from tilewright.frontends.lowerings.axes import repeat
from tilewright.ir import Builder, DType, Node
from tilewright.ir.ops import Fn, Reduction


def channels_last(convert: Callable[[Builder, Layer], Node]) -> Converter:
    def turned(b: Builder, layer: Layer) -> Node:
        if not layer.channels_first:
            return layer.activate(b, convert(b, layer))
        result = convert(b, replace(layer, args=[b.move_axis(layer.x, 1, -1)]))
        return layer.activate(b, b.move_axis(result, -1, 1))

    return turned


def _window(layer: Layer, size: Sequence[int], default_strides: Sequence[int] | int = 1) -> dict[str, Any]:
    strides, dilations = (
        layer.integers("strides", len(size), default_strides),
        layer.integers("dilation_rate", len(size)),
    )
    pads = {
        "valid": [],
        "same": spatial.same_pads(layer.x.shape[1:-1], size, strides, dilations),
        "causal": [((size[0] - 1) * dilations[0], 0)],
    }
    return {"strides": strides, "dilations": dilations, "pads": pads[layer.get("padding", "valid").lower()]}


def convolve(b: Builder, layer: Layer, kernel: Node, bias: Node | None) -> Node:
    if layer.model.backend == "theano":
        raise unsupported("a convolution trained on Theano, which flips its kernels,")
    groups = layer.x.shape[-1] // kernel.shape[-2]
    return b.conv(layer.x, kernel, bias, groups=groups, **_window(layer, kernel.shape[:-2]))


def _conv(b: Builder, layer: Layer) -> Node:
    return convolve(b, layer, layer.kernel(b), layer.bias(b))


def _depthwise_kernel(b: Builder, layer: Layer) -> Node:
    kernel = layer.kernel(b, "depthwise")
    return b.reshape(kernel, [*kernel.shape[:-2], 1, -1])


def _depthwise(b: Builder, layer: Layer) -> Node:
    return convolve(b, layer, _depthwise_kernel(b, layer), layer.bias(b))


def _separable(b: Builder, layer: Layer) -> Node:
    spread = convolve(b, layer, _depthwise_kernel(b, layer), None)
    return b.conv(spread, layer.kernel(b, "pointwise"), layer.bias(b))


def _transposed(b: Builder, layer: Layer) -> Node:
    kernel = b.swap_axes(layer.kernel(b), -1, -2)
    size = kernel.shape[:-2]
    strides, dilations = layer.integers("strides", len(size)), layer.integers("dilation_rate", len(size))
    extras = layer.get("output_padding") is not None and layer.integers("output_padding", len(size))
    same, pads = layer.get("padding") == "same", []
    for axis, stride in enumerate(strides):
        reach = (size[axis] - 1) * dilations[axis] + 1
        if extras:
            cut = (reach // 2 * 2 if same else 0) - extras[axis]
        else:
            cut = reach - stride if same else min(reach - stride, 0)
        # The gradient of a convolution over the result, which is what the layer computes, starts here.
        before = max(cut, 0) // 2 if same else 0
        pads.append((before, cut - before))
    return spatial.conv_transpose(
        b, layer.x, kernel, layer.bias(b), strides=strides, pads=pads, dilations=dilations
    )


def _pool(kind: Reduction) -> Converter:
    def convert(b: Builder, layer: Layer) -> Node:
        size = layer.integers("pool_size", layer.x.rank - 2)
        return b.pool(kind, layer.x, size, **_window(layer, size, size))

    return channels_last(convert)


def _global_pool(kind: Reduction) -> Converter:
    def convert(b: Builder, layer: Layer) -> Node:
        axes = [axis + layer.channels_first for axis in range(1, layer.x.rank - 1)]
        keep = layer.get("keepdims", False)
        if kind is Reduction.MEAN and layer.x.rank == 3 and layer.mask:
            counted = b.unsqueeze(b.cast(layer.mask, DType.BOOL), [1 if layer.channels_first else 2])
            total, count = (
                b.reduce(Reduction.SUM, x, axes, keep=keep)
                for x in (b.map(Fn.WHERE, counted, layer.x, 0), b.cast(counted, layer.x.dtype))
            )
            return b.div(total, count)
        return b.reduce(kind, layer.x, axes, keep=keep)

    return convert


def _margins(layer: Layer, setting: str) -> list[Sequence[int]]:
    given = layer.get(setting)
    return [(0, 0), *([given] if layer.x.rank == 3 else given), (0, 0)]


def _crop(b: Builder, layer: Layer) -> Node:
    return b.slice(layer.x, [slice(before, -after or None) for before, after in _margins(layer, "cropping")])


def _upsample(b: Builder, layer: Layer) -> Node:
    x = layer.x
    factors = dict(enumerate(layer.integers("size", x.rank - 2), 1))
    match layer.get("interpolation", "nearest"):
        case "nearest":
            return repeat(b, x, factors)
        case "bilinear":
            if layer.model.is_before(2, 4):
                raise unsupported(
                    "bilinear upsampling from before Keras 2.4, which TensorFlow 1 did another way,"
                )
            places = {
                axis: resize.coordinates("half_pixel", x.shape[axis], x.shape[axis] * n)
                for axis, n in factors.items()
            }
            return resize.linear(b, x, places)
        case other:
            raise unsupported(f"{other} interpolation")


_FAMILIES: Mapping[str, Converter] = {
    "Conv{}D": channels_last(_conv),
    "Conv{}DTranspose": channels_last(_transposed),
    "MaxPooling{}D": _pool(Reduction.MAX),
    "AveragePooling{}D": _pool(Reduction.MEAN),
    "GlobalMaxPooling{}D": _global_pool(Reduction.MAX),
    "GlobalAveragePooling{}D": _global_pool(Reduction.MEAN),
    "ZeroPadding{}D": channels_last(lambda b, layer: b.pad(layer.x, _margins(layer, "padding"))),
    "Cropping{}D": channels_last(_crop),
    "UpSampling{}D": channels_last(_upsample),
    "SpatialDropout{}D": lambda b, layer: layer.x,
}
IMAGE_LAYERS: Mapping[str, Converter] = {
    **{name.format(rank): convert for name, convert in _FAMILIES.items() for rank in (1, 2, 3)},
    **dict.fromkeys(("DepthwiseConv1D", "DepthwiseConv2D"), channels_last(_depthwise)),
    **dict.fromkeys(("SeparableConv1D", "SeparableConv2D"), channels_last(_separable)),
}
