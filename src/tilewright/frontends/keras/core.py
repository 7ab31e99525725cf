"""Keras layers that need no spatial or time axis: dense, activations, norms, merges and reshapes."""

import functools
from collections.abc import Mapping, Sequence

import numpy as np

from tilewright.frontends.damage import unsupported
from tilewright.frontends.keras import masks
from tilewright.frontends.keras.attention import masked_softmax
from tilewright.frontends.keras.layer import Converter, Layer
from tilewright.frontends.lowerings import activations, einsum, norms
from tilewright.frontends.lowerings.wide import average
from tilewright.ir import Builder, Node
from tilewright.ir.ops import Fn

_ONLY_IN_TRAINING = (
    "ActivityRegularization", "AlphaDropout", "Dropout", "GaussianDropout", "GaussianNoise", "Identity",
    "RandomBrightness", "RandomContrast", "RandomFlip", "RandomRotation", "RandomTranslation", "RandomZoom",
)  # fmt: skip


def _axes(layer: Layer) -> list[int]:
    return sorted(range(layer.x.rank)[axis] for axis in layer.integers("axis", 1, -1))


def spread(b: Builder, layer: Layer, values: Node) -> Node:
    """Values for the layer's axes, shaped to broadcast against its input."""
    axes = _axes(layer)
    return b.reshape(values, [size if axis in axes else 1 for axis, size in enumerate(layer.x.shape)])


def _affine(b: Builder, layer: Layer, *, shifts: bool = True) -> tuple[Node | float, Node | float]:
    gain, bias = layer.take_if("scale"), layer.take_if("center") if shifts else None
    return spread(b, layer, gain) if gain else 1, spread(b, layer, bias) if bias else 0


def _batch_norm(b: Builder, layer: Layer) -> Node:
    gain, bias = _affine(b, layer)
    mean, variance = spread(b, layer, layer.take()), spread(b, layer, layer.take())
    return norms.batch_norm(b, layer.x, mean, variance, layer.get("epsilon"), gain, bias)


def _layer_norm(b: Builder, layer: Layer) -> Node:
    if layer.get("rms_scaling"):
        raise unsupported("rms_scaling")
    return b.normalize(layer.x, _axes(layer), layer.get("epsilon"), *_affine(b, layer))


def _rms_norm(b: Builder, layer: Layer) -> Node:
    gain, bias = _affine(b, layer, shifts=False)
    return b.normalize(layer.x, _axes(layer), layer.get("epsilon"), gain, bias, centered=False)


def _group_norm(b: Builder, layer: Layer) -> Node:
    if layer.mask and layer.model.is_before(3):
        raise unsupported("a group normalization with a mask")
    (axis,), groups = _axes(layer), layer.get("groups")
    x = b.move_axis(layer.x, axis, -1)
    unit = b.move_axis(
        norms.group_norm(b, x, x.shape[-1] if groups == -1 else groups, layer.get("epsilon")), -1, axis
    )
    gain, bias = _affine(b, layer)
    return b.add(b.mul(unit, gain), bias)


def _standardize(b: Builder, layer: Layer) -> Node:
    if layer.get("mean") is None:
        mean, variance, _count = layer.take(), layer.take(), layer.take()
    else:
        mean, variance = (
            b.constant(np.float32(layer.get(name)), layer.x.dtype) for name in ("mean", "variance")
        )
    mean, variance = (spread(b, layer, x) if x.type.size > 1 else b.reshape(x, []) for x in (mean, variance))
    deviation = b.clip(b.map(Fn.SQRT, variance), 1e-7)
    return (
        b.add(b.mul(layer.x, deviation), mean)
        if layer.get("invert")
        else b.div(b.sub(layer.x, mean), deviation)
    )


def _rescale(b: Builder, layer: Layer) -> Node:
    scale, offset = (
        b.constant(np.float64(layer.get(name, 0)), layer.x.dtype) for name in ("scale", "offset")
    )
    return b.add(b.mul(layer.x, scale), offset)


def _relu(b: Builder, layer: Layer) -> Node:
    x, threshold, slope = (
        layer.x,
        layer.get("threshold", layer.get("theta", 0)),
        layer.get("negative_slope", 0),
    )
    if threshold:
        x = b.map(Fn.WHERE, b.map(Fn.LESS, threshold, x), x, b.mul(b.sub(x, threshold), slope))
    else:
        x = b.map(Fn.PRELU, x, slope) if slope else b.relu(x)
    return b.clip(x, None, layer.get("max_value"))


def _softmax(b: Builder, layer: Layer) -> Node:
    (axis,) = _axes(layer)
    return masked_softmax(b, layer.x, layer.mask, axis, zeroed=not layer.model.is_before(3, 10))


def _unit_norm(b: Builder, layer: Layer) -> Node:
    least = 1e-12 if layer.model.is_before(3) else 1e-24
    return norms.unit_length(
        b, layer.x, _axes(layer), lambda x, power: b.mul(x, b.map(Fn.RSQRT, b.clip(power, least)))
    )


def _einsum_dense(b: Builder, layer: Layer) -> Node:
    y = einsum.einsum(b, layer.get("equation"), [layer.x, layer.take()])
    return layer.activate(b, b.add(y, layer.take()) if layer.get("bias_axes") else y)


def _flatten(b: Builder, layer: Layer) -> Node:
    x = b.move_axis(layer.x, 1, -1) if layer.channels_first else layer.x
    return b.reshape(x, [x.shape[0], -1])


def _repeat(b: Builder, layer: Layer) -> Node:
    batch, width = layer.x.shape
    return b.broadcast(b.unsqueeze(layer.x, [1]), [batch, layer.get("n"), width])


def aligned(b: Builder, parts: Sequence[Node]) -> list[Node]:
    """An operand with fewer axes gains them after its batch axis."""
    rank = max(x.rank for x in parts)
    return [b.unsqueeze(x, range(1, 1 + rank - x.rank)) for x in parts]


def _merge(fn: Fn) -> Converter:
    return lambda b, layer: functools.reduce(functools.partial(b.map, fn), aligned(b, layer.args[0]))


def _skipping(fn: Fn) -> Converter:
    """Since Keras 3.4 these merges leave out the masked steps of each input."""

    def convert(b: Builder, layer: Layer) -> Node | Sequence[Node]:
        given = layer.masks.get(0) or ()
        if not any(given) or not masks.is_either_enough(layer):
            return _merge(fn)(b, layer)
        parts = zip(
            aligned(b, layer.args[0]), (mask and b.unsqueeze(mask, [-1]) for mask in given), strict=True
        )
        (y, has), *others = parts
        for x, mask in others:
            both = b.map(fn, y, x)
            both = b.map(Fn.WHERE, mask, both, y) if mask else both
            y = b.map(Fn.WHERE, has, both, b.map(Fn.WHERE, mask, x, y) if mask else x) if has else both
            has = has and mask and b.map(Fn.OR, has, mask)
        return b.map(Fn.WHERE, has, y, 0) if has and fn is Fn.MUL else y

    return convert


def _dot(b: Builder, layer: Layer) -> Node:
    operands = []
    for side, (x, axis) in enumerate(zip(layer.args[0], layer.integers("axes", 2), strict=True)):
        if layer.get("normalize"):
            x = norms.unit_length(
                b, x, [axis], lambda x, power: b.mul(x, b.map(Fn.RSQRT, b.clip(power, 1e-14)))
            )
        labels = ["batch", *(f"{side}.{other}" for other in range(1, x.rank))]
        labels[axis] = "summed"
        operands.append((x, labels))
    free = [label for _, labels in operands for label in labels[1:] if label != "summed"]
    product = einsum.contract(b, operands, ["batch", *free])
    return product if free else b.unsqueeze(product, [1])


CORE_LAYERS: Mapping[str, Converter] = {
    **dict.fromkeys(_ONLY_IN_TRAINING, lambda b, layer: layer.x),
    "Dense": lambda b, layer: layer.activate(b, b.matmul(layer.x, layer.kernel(b), layer.bias(b))),
    "EinsumDense": _einsum_dense,
    "Activation": lambda b, layer: layer.activate(b, layer.x),
    "Masking": lambda b, layer: b.map(Fn.WHERE, masks.unmasked_steps(b, layer), layer.x, 0),
    **dict.fromkeys(("ReLU", "ThresholdedReLU"), _relu),
    "LeakyReLU": lambda b, layer: b.map(
        Fn.PRELU, layer.x, layer.get("negative_slope", layer.get("alpha", 0.3))
    ),
    "PReLU": lambda b, layer: b.map(Fn.PRELU, layer.x, layer.take()),
    "ELU": lambda b, layer: activations.elu(b, layer.x, layer.get("alpha", 1)),
    "Softmax": _softmax,
    "BatchNormalization": _batch_norm,
    "LayerNormalization": _layer_norm,
    "RMSNormalization": _rms_norm,
    "GroupNormalization": _group_norm,
    "UnitNormalization": _unit_norm,
    "Normalization": _standardize,
    "Rescaling": _rescale,
    "Flatten": _flatten,
    "Reshape": lambda b, layer: b.reshape(layer.x, [layer.x.shape[0], *layer.get("target_shape")]),
    "Permute": lambda b, layer: b.transpose(layer.x, [0, *layer.get("dims")]),
    "RepeatVector": _repeat,
    "Add": _merge(Fn.ADD),
    "Subtract": _merge(Fn.SUB),
    "Multiply": _skipping(Fn.MUL),
    "Maximum": _skipping(Fn.MAX),
    "Minimum": _skipping(Fn.MIN),
    "Average": lambda b, layer: average(b, aligned(b, layer.args[0])),
    "Concatenate": lambda b, layer: b.concat(layer.args[0], layer.get("axis", -1)),
    "Dot": _dot,
}
