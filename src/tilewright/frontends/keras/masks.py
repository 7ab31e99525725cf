"""The masks that travel beside Keras's tensors: which layers make one, hand it on, or drop it."""

import functools
import logging
from collections.abc import Sequence

from tilewright.frontends.keras.layer import Layer
from tilewright.ir import Builder, DType, Node
from tilewright.ir.ops import Fn, Reduction

_log = logging.getLogger(__name__)

_KEEPING = {
    "Activation", "ActivityRegularization", "AlphaDropout", "BatchNormalization", "Dense", "Dropout", "ELU",
    "GaussianDropout", "GaussianNoise", "GroupNormalization", "Identity", "LayerNormalization", "LeakyReLU",
    "PReLU", "ReLU", "Softmax", "SpatialDropout1D", "SpatialDropout2D", "SpatialDropout3D", "ThresholdedReLU",
    "UnitNormalization", "Attention", "AdditiveAttention", "MultiHeadAttention",
    "QBatchNormalization", "QBatchNormDense", "QDense", "QMultiHeadAttention", "QSoftmax", "Quantizer",
    "QUnaryFunctionLUT", "QAffinedUnaryFunctionLUT",
}  # fmt: skip
_KEEPING_SINCE_KERAS_3 = {"Normalization", "Rescaling"}
_OVER_TIME = {"Bidirectional", "GRU", "LSTM", "SimpleRNN", "TimeDistributed"}
_MERGES = {"Add", "Average", "AveragePow2", "Maximum", "Minimum", "Multiply", "Subtract"}


def unmasked_steps(b: Builder, layer: Layer) -> Node:
    """For a Masking layer: where any feature differs from the mask's value, with the last axis kept."""
    same = b.map(Fn.EQUAL, layer.x, layer.get("mask_value", 0))
    return any_along(b, b.map(Fn.NOT, same), [-1])


def any_along(b: Builder, truths: Node, axes: Sequence[int]) -> Node:
    """Kernels reduce numbers rather than booleans."""
    return b.map(Fn.LESS, 0, b.reduce(Reduction.MAX, b.cast(truths, DType.F32), axes))


def is_either_enough(layer: Layer) -> bool:
    """Since Keras 3.4 a merge keeps a step that any of its inputs has, and before only one that all have."""
    return not layer.model.is_before(3, 4)


def takes_masks_away(kind: str, layer: Layer) -> bool:
    """Since Keras 3.8, layers that run after this one find no mask on the tensors that it was given."""
    return kind == "MultiHeadAttention" and not layer.model.is_before(3, 8)


def after(b: Builder, kind: str, layer: Layer, results: Sequence[Node]) -> list[Node | None]:
    """The mask of each of a layer's results."""
    mask = _first(b, kind, layer, results[0])
    count = 2 if kind.endswith("Bidirectional") and layer.get("merge_mode") is None else 1
    return [mask if place < count else None for place in range(len(results))]


def _first(b: Builder, kind: str, layer: Layer, result: Node) -> Node | None:
    if kind == "Masking":
        return b.squeeze(unmasked_steps(b, layer), [-1])
    if kind == "Embedding":
        return b.map(Fn.NOT, b.map(Fn.EQUAL, layer.x, 0)) if layer.get("mask_zero") else None
    if kind == "Concatenate" or kind.removeprefix("Q") in _MERGES:
        given: list[Node | None] = layer.masks[0]
        if not any(given):
            return None
        return _joined(b, layer, given) if kind == "Concatenate" else _merged(b, layer, given)
    arrived = layer.kwargs.get("mask") or layer.masks.get(0, layer.masks.get("query"))
    mask: Node | None = arrived[0] if isinstance(arrived, list) else arrived
    if mask and kind.removeprefix("Q") in _OVER_TIME:
        has_steps = result.rank > 2 or kind == "TimeDistributed"
        return mask if has_steps and _passes_over_time(b, layer) else None
    keeps = kind in _KEEPING or (kind in _KEEPING_SINCE_KERAS_3 and not layer.model.is_before(3))
    return mask if keeps else None


def _passes_over_time(b: Builder, layer: Layer) -> bool:
    passes = bool(layer.get("supports_masking", layer.model.is_before(3, 16)))
    if not passes:
        _log.warning("%s: later layers do not see the mask, since Keras 3.16 drops it here.", b.layer)
    return passes


def _merged(b: Builder, layer: Layer, masks: Sequence[Node | None]) -> Node | None:
    if is_either_enough(layer) and not all(masks):
        return None
    join = functools.partial(b.map, Fn.OR if is_either_enough(layer) else Fn.AND)
    return functools.reduce(join, filter(None, masks))


def _joined(b: Builder, layer: Layer, masks: Sequence[Node | None]) -> Node:
    parts = layer.args[0]
    axis = range(parts[0].rank)[layer.get("axis", -1)]
    whole = [b.broadcast(b.constant(True), x.shape[:-1]) for x in parts]
    if axis < parts[0].rank - 1:
        return b.concat([mask or every for mask, every in zip(masks, whole, strict=True)], axis)
    return _merged(b, layer, masks) or whole[0]
