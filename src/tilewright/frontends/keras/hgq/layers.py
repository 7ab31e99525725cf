"""HGQ2's layers: a layer of Keras, with quantizers on its inputs, its weights and its output."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tilewright.frontends.damage import unsupported
from tilewright.frontends.keras import attention, core, images, sequences
from tilewright.frontends.keras.hgq.quantizers import quantize
from tilewright.frontends.keras.layer import Converter, Layer
from tilewright.frontends.lowerings import einsum
from tilewright.frontends.lowerings.axes import split_evenly
from tilewright.frontends.lowerings.recurrent import State
from tilewright.ir import Builder, DType, Node
from tilewright.ir.ops import Fn, Reduction

_EPSILON = 1e-7
_KERAS = {**core.CORE_LAYERS, **images.IMAGE_LAYERS}
# A softmax sets these for its tables, whatever it was given.
_TABLE_MODES = {"overflow_mode": "SAT", "round_mode": "RND_CONV"}
# What these kinds of configuration fix, and so do not save.
_PRESETS: Mapping[str, Mapping[str, Any]] = {
    "HardTanhConfig": {"overflow_mode": "SAT"},
    "HardSigmoidConfig": {"overflow_mode": "SAT", "affine": (0.25, 0.5)},
}


def _quantized(b: Builder, layer: Layer, role: str, x: Node) -> Node:
    """`role` is such as "kq", the kernel's quantizer."""
    return quantize(b, x, _settings(layer, layer.config[f"{role}_conf"]), layer.stored.part(role))


def _settings(layer: Layer, entry: Any) -> Mapping[str, Any]:
    settings = {**_PRESETS.get(entry["class_name"].removeprefix("hgq>"), {}), **entry["config"]}
    return {**settings, "trainable": settings.get("trainable", True) and layer.get("trainable", True)}


def _part(b: Builder, layer: Layer, name: str, x: Node, /, **config: Any) -> Layer:
    """A call of a layer that this one holds."""
    stored = layer.stored.part(name)
    weights = [b.constant(values, x.dtype) for values in stored.variables()]
    return Layer({"trainable": layer.get("trainable"), **config}, [x], {}, weights, layer.model, stored)


def _wrapped(convert: Converter) -> Callable[[Builder, Layer], Node]:
    """Between the quantizers of the inputs and of the output."""

    def wrapped(b: Builder, layer: Layer) -> Node:
        # The scalars count bit operations, and weigh them in the loss.
        layer.weights[:] = [values for values in layer.weights if values.rank]
        given = layer.args[0]
        if layer.get("enable_iq") and "iq_confs" in layer.config:
            stored = layer.stored.part("iq").part("quantizers")
            pairs = enumerate(zip(given, layer.get("iq_confs"), strict=True))
            given = [quantize(b, x, _settings(layer, entry), stored.part(n)) for n, (x, entry) in pairs]
        elif layer.get("enable_iq"):
            given = _quantized(b, layer, "iq", layer.x)
        y = convert(b, replace(layer, args=[given]))
        assert isinstance(y, Node)
        return _quantized(b, layer, "oq", y) if layer.get("enable_oq") else y

    return wrapped


def _weighted(convert: Converter) -> Converter:
    def weighted(b: Builder, layer: Layer) -> Node | Sequence[Node]:
        roles = zip(("kq", "bq"), layer.weights, strict=False)
        layer.weights[:2] = [_quantized(b, layer, role, values) for role, values in roles]
        return convert(b, layer)

    return weighted


def _conv(b: Builder, layer: Layer) -> Node:
    """A causal convolution pads its input before it quantizes it."""
    if layer.get("padding") == "causal":
        pads = [(0, 0)] * 3
        reach = layer.integers("dilation_rate", 1)[0] * (layer.integers("kernel_size", 1)[0] - 1)
        pads[1 + layer.channels_first] = (reach, 0)
        layer = replace(layer, args=[b.pad(layer.x, pads)], config={**layer.config, "padding": "valid"})
    return _wrapped(_weighted(_KERAS["Conv2D"]))(b, layer)


def _over_deviation(b: Builder, gain: Node | None, variance: Node, epsilon: float) -> Node:
    return b.div(gain or 1, b.map(Fn.SQRT, b.add(variance, epsilon)))


def _batch_norm(b: Builder, layer: Layer) -> Node:
    gain, shift, mean, variance = layer.take_if("scale"), layer.take_if("center"), layer.take(), layer.take()
    factor = _over_deviation(b, gain, variance, layer.get("epsilon"))
    # Without `center`, HGQ2 shifts by one and not by zero.
    offset = b.sub(shift or 1, b.mul(mean, factor))
    factor, offset = _quantized(b, layer, "kq", factor), _quantized(b, layer, "bq", offset)
    return b.add(b.mul(layer.x, core.spread(b, layer, factor)), core.spread(b, layer, offset))


def _batch_norm_dense(b: Builder, layer: Layer) -> Node | Sequence[Node]:
    kernel, bias, gain, mean, variance = (layer.take_if(flag) for flag in ("", "", "scale", "", ""))
    assert kernel and bias and mean and variance
    factor = b.unsqueeze(_over_deviation(b, gain, variance, layer.get("epsilon")), [1])
    layer.weights[:0] = b.mul(factor, kernel), b.sub(bias, b.matmul(mean, kernel))
    return _weighted(_KERAS["Dense"])(b, layer)


def _einsum_dense_batch_norm(b: Builder, layer: Layer) -> Node | Sequence[Node]:
    kernel, bias, *gain, mean, variance = layer.weights
    factor = _over_deviation(b, next(iter(gain), None), variance, _EPSILON)
    labels = layer.get("equation").partition(",")[2].partition("->")[0]
    axes = layer.get("normalize_axes") or layer.get("bias_axes")
    if (
        math.prod(size for size, label in zip(kernel.shape, labels, strict=True) if label in axes)
        != mean.type.size
    ):
        raise unsupported("normalize_axes other than bias_axes, which HGQ2 does not save,")
    sizes = [size if label in axes else 1 for size, label in zip(kernel.shape, labels, strict=True)]
    offset = b.reshape(b.mul(mean, factor), bias.shape)
    layer.weights[:] = b.mul(kernel, b.reshape(factor, sizes)), b.sub(bias, offset)
    return _weighted(_KERAS["EinsumDense"])(b, layer)


def _affine_table(b: Builder, layer: Layer) -> Node:
    return layer.activate(b, b.add(b.mul(layer.x, layer.take()), layer.take()))


def _table(b: Builder, layer: Layer, name: str, x: Node, function: Callable[[Node], Node]) -> Node:
    before, after = layer.get(f"{name}_iq_conf"), layer.get(f"{name}_oq_conf")
    after = {**after, "config": {**after["config"], **_TABLE_MODES}}
    table = _part(b, layer, f"{name}_table", x, iq_conf=before, oq_conf=after)
    return _quantized(b, table, "oq", function(_quantized(b, table, "iq", x) if before else x))


def _softmax(b: Builder, layer: Layer) -> Node:
    x, axes, scale, mask = layer.x, layer.integers("axes", 1, -1), layer.get("input_scaler", 1), layer.mask
    if layer.get("stable"):
        x = attention.hidden(b, x, mask) if mask else x
        x, scale = b.sub(b.reduce(Reduction.MAX, x, axes), x), -scale
    powers = _table(b, layer, "exp", x, lambda y: b.map(Fn.EXP, b.mul(y, scale)))
    powers = b.map(Fn.WHERE, b.cast(mask, DType.BOOL), powers, 0) if mask else powers
    total = b.reduce(Reduction.SUM, powers, axes)
    return b.mul(powers, _table(b, layer, "inv", total, lambda y: b.map(Fn.RECIPROCAL, b.add(y, _EPSILON))))


def _attention(b: Builder, layer: Layer) -> Node | Sequence[Node]:
    query, key, value, seen = attention.operands(b, layer)
    layer.weights.clear()
    shared = {"qkv": ("query", "key", "value"), "kv": ("key", "value")}.get(layer.get("fuse"), ())
    roles = {f"{role}_conf": layer.get(f"qkvo_{role}_conf") for role in ("iq", "kq", "bq", "oq")}

    def project(name: str, x: Node, equation: str) -> Node:
        dense = _part(b, layer, f"{name}_dense", x, **roles, equation=equation)
        if layer.get("enable_iq") or name == "output":
            # A file holds a shared quantizer just once.
            owners = [layer.stored.part(f"{part}_dense") for part in (shared if name in shared else [name])]
            owner = next(
                (part for part in owners if part.part("iq").part("quantizer").variables()), owners[0]
            )
            x = _quantized(b, replace(dense, stored=owner), "iq", x)
        has_bias = layer.get("use_bias") and name != "key"
        config = {**dense.config, "bias_axes": has_bias or None, "enable_oq": name != "output"}
        return _wrapped(_weighted(_KERAS["EinsumDense"]))(b, replace(dense, args=[x], config=config))

    q, k, v = (
        b.swap_axes(project(name, x, "abc,cde->abde"), 1, 2)
        for name, x in (("query", query), ("key", key), ("value", value))
    )
    stable, names = layer.get("stable_softmax"), ("exp_oq", "inv_iq", "inv_oq", "oq")
    settings = {f"{name}_conf": layer.get(f"softmax_{name}_conf") for name in (*names, *["exp_iq"] * stable)}
    settings |= {"stable": stable, "input_scaler": q.shape[-1] ** -0.5, "enable_oq": True}
    softmax = _part(b, layer, "softmax", b.matmul(q, b.swap_axes(k, -1, -2)), **settings)
    shares = _wrapped(_softmax)(b, replace(softmax, kwargs={"mask": seen}))
    if layer.get("enable_oq"):
        raise unsupported("attention with a quantizer on its output")
    y = project("output", b.swap_axes(b.matmul(shares, v), 1, 2), "abcd,cde->abe")
    return [y, shares] if layer.kwargs.get("return_attention_scores") else y


def _cell(b: Builder, layer: Layer) -> tuple[Layer, Node, Node, Node | None]:
    """A recurrent layer's cell, and its quantized kernel, recurrent kernel and bias."""
    if layer.get("enable_oq"):
        raise unsupported("a recurrent layer with a quantizer on its output")
    layer.weights.clear()
    cell = _part(b, layer, "cell", layer.x, **layer.config)
    cell.weights[:] = [values for values in cell.weights if values.rank]
    kernel, recall = _quantized(b, cell, "kq", cell.take()), _quantized(b, cell, "rkq", cell.take())
    bias = cell.take_if("use_bias")
    return cell, kernel, recall, bias and _quantized(b, cell, "bq", bias)


def _optional(b: Builder, cell: Layer, role: str, x: Node) -> Node:
    return _quantized(b, cell, role, x) if cell.get(f"{role}_conf") else x


def _simple_rnn(b: Builder, layer: Layer) -> Sequence[Node]:
    cell, kernel, recall, bias = _cell(b, layer)

    def step(drive: Node, state: State) -> State:
        total = b.add(drive, b.matmul(_optional(b, cell, "sq", state[0]), recall))
        return (cell.activate(b, _quantized(b, cell, "paq", total)),)

    return sequences.recur(b, layer, step, b.matmul(_optional(b, cell, "iq", layer.x), kernel, bias), 1)


def _gru(b: Builder, layer: Layer) -> Sequence[Node]:
    cell, kernel, recall, bias = _cell(b, layer)
    width, reset_after = recall.shape[0], layer.get("reset_after")
    recall_bias = None
    if bias and reset_after:
        bias, recall_bias = (b.squeeze(row, [0]) for row in split_evenly(b, bias, 0, 2))

    def parts(x: Node) -> tuple[Node, Node]:
        return b.slice_axis(x, -1, 0, 2 * width), b.slice_axis(x, -1, 2 * width, None)

    gating, renewing = parts(recall)
    gate_bias, new_bias = parts(recall_bias) if recall_bias else (None, None)

    def step(drive: Node, state: State) -> State:
        hidden, (gates, new) = _quantized(b, cell, "sq", state[0]), parts(drive)
        gates = cell.activate(b, b.add(gates, b.matmul(hidden, gating, gate_bias)), "recurrent_activation")
        update, reset = split_evenly(b, _quantized(b, cell, "praq", gates), -1, 2)
        if reset_after:
            recalled = b.mul(reset, _quantized(b, cell, "rhq", b.matmul(hidden, renewing, new_bias)))
        else:
            recalled = b.matmul(_quantized(b, cell, "rhq", b.mul(reset, hidden)), renewing)
        candidate = _quantized(b, cell, "paq", cell.activate(b, b.add(new, recalled)))
        return (b.add(b.mul(update, hidden), b.mul(b.sub(1, update), candidate)),)

    return sequences.recur(b, layer, step, b.matmul(_optional(b, cell, "iq", layer.x), kernel, bias), 1)


def _power_of_two_near(share: float) -> float:
    return float(2.0 ** round(math.log2(share)))


def _sum(b: Builder, layer: Layer) -> Node:
    """`QMeanPow2` is the one with no scale among its settings."""
    axes = layer.integers("axes", 1, -1)
    scale = layer.get("scale", _power_of_two_near(1 / math.prod(layer.x.shape[axis] for axis in axes)))
    return b.mul(b.reduce(Reduction.SUM, layer.x, axes, keep=layer.get("keepdims", False)), scale)


def _average(b: Builder, layer: Layer) -> Node:
    parts = core.aligned(b, layer.args[0])
    return b.mul(functools.reduce(b.add, parts), _power_of_two_near(1 / len(parts)))


def _unmasked(convert: Converter) -> Converter:
    """These merges and pools do not hand masks on to the layers of Keras that they build on."""
    return lambda b, layer: convert(b, replace(layer, masks={}))


_POOLS = [
    f"{scope}{kind}Pooling{n}D" for scope in ("", "Global") for kind in ("Max", "Average") for n in (1, 2, 3)
]
_MERGES = ("Add", "Subtract", "Multiply", "Maximum", "Minimum", "Dot")

HGQ_LAYERS: Mapping[str, Converter] = {
    "Quantizer": lambda b, layer: quantize(
        b, layer.x, _settings(layer, layer.config["config"]), layer.stored
    ),
    **{f"Q{name}": _wrapped(_weighted(_KERAS[name])) for name in ("Dense", "EinsumDense")},
    **{f"Q{name}": _wrapped(_unmasked(_KERAS[name])) for name in (*_POOLS, *_MERGES)},
    **{f"QConv{rank}D": _conv for rank in (1, 2, 3)},
    "QBatchNormalization": _wrapped(_batch_norm),
    "QBatchNormDense": _wrapped(_batch_norm_dense),
    "QEinsumDenseBatchnorm": _wrapped(_einsum_dense_batch_norm),
    "QUnaryFunctionLUT": _wrapped(_KERAS["Activation"]),
    "QAffinedUnaryFunctionLUT": _wrapped(_affine_table),
    "QSoftmax": _wrapped(_softmax),
    "QMultiHeadAttention": _attention,
    "QSimpleRNN": _simple_rnn,
    "QGRU": _gru,
    "QEinsum": _wrapped(lambda b, layer: einsum.einsum(b, layer.get("equation"), layer.args[0])),
    "QAveragePow2": _wrapped(_average),
    **dict.fromkeys(("QSum", "QMeanPow2"), _wrapped(_sum)),
}
