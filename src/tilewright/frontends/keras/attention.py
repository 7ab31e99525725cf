"""Keras's attention layers."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence

from tilewright.frontends.damage import unsupported
from tilewright.frontends.keras.layer import Converter, Layer
from tilewright.ir import Builder, DType, Node
from tilewright.ir.ops import Fn, Reduction

_HIDDEN_SCORE = -1e9
_OPERANDS = ("query", "value", "key")


def hidden(b: Builder, scores: Node, seen: Node) -> Node:
    return b.map(Fn.WHERE, b.cast(seen, DType.BOOL), scores, _HIDDEN_SCORE)


def masked_softmax(b: Builder, scores: Node, seen: Node | None, axis: int, *, zeroed: bool) -> Node:
    """With `zeroed`, a row that is hidden whole is zero rather than even."""
    if seen is None:
        return b.softmax(scores, axis)
    shares = b.softmax(hidden(b, scores, seen), axis)
    return b.map(Fn.WHERE, b.cast(seen, DType.BOOL), shares, 0) if zeroed else shares


def _past(b: Builder, queries: int, keys: int) -> Node:
    rows, columns = (b.scan(1, b.broadcast(b.constant(1, DType.I32), [size]), 0) for size in (queries, keys))
    return b.unsqueeze(b.map(Fn.LESS_EQUAL, columns, b.unsqueeze(rows, [1])), [0])


def _all_of(b: Builder, masks: Sequence[Node | None]) -> Node | None:
    given = [b.cast(mask, DType.BOOL) for mask in masks if mask]
    return functools.reduce(functools.partial(b.map, Fn.AND), given) if given else None


def operands(b: Builder, layer: Layer) -> tuple[Node, Node, Node, Node | None]:
    """The query, key and value of multi-head attention, and which of the scores [B, heads, T, S] count."""
    given = {**dict(zip(_OPERANDS, layer.args, strict=False)), **layer.kwargs}
    query = given["query"]
    value = given.get("value") or query
    special = [name for name in ("use_gate", "sliding_window") if layer.get(name)]
    if special or query.rank != 3 or layer.integers("attention_axes", 1) != [1]:
        raise unsupported("attention that is gated, windowed or over several axes")
    masks = [given.get("attention_mask")]
    for place, name in enumerate(_OPERANDS):
        mask = given.get(f"{name}_mask") or layer.masks.get(place) or layer.masks.get(name)
        masks.append(mask and b.unsqueeze(mask, [-1 if name == "query" else -2]))
    if given.get("use_causal_mask"):
        masks.append(_past(b, query.shape[1], value.shape[1]))
    seen = _all_of(b, [mask and b.unsqueeze(mask, [-3] if mask.rank == 3 else []) for mask in masks])
    return query, given.get("key") or value, value, seen


def _multi_head(b: Builder, layer: Layer) -> Node | Sequence[Node]:
    query, key, value, seen = operands(b, layer)

    def project(x: Node, inputs: int) -> Node:
        kernel, bias = layer.take(), layer.take_if("use_bias")
        depth = math.prod(kernel.shape[:inputs])
        flat = b.matmul(
            b.reshape(x, [*x.shape[:2], depth]),
            b.reshape(kernel, [depth, -1]),
            bias and b.reshape(bias, [-1]),
        )
        return b.reshape(flat, [*x.shape[:2], *kernel.shape[inputs:]])

    q, k, v = (b.swap_axes(project(x, 1), 1, 2) for x in (query, key, value))
    scale, has_scores = q.shape[-1] ** -0.5, layer.kwargs.get("return_attention_scores")
    # Only with dropout or scores does Keras go through its Softmax layer, which has zeroed since 3.10.
    zeroed = bool(layer.get("dropout") or has_scores) and not layer.model.is_before(3, 10)
    if has_scores:
        shares = masked_softmax(b, b.mul(b.matmul(q, b.swap_axes(k, -1, -2)), scale), seen, -1, zeroed=zeroed)
        return [project(b.swap_axes(b.matmul(shares, v), 1, 2), 2), shares]
    return project(b.swap_axes(_attend(b, q, k, v, scale, seen, zeroed=zeroed), 1, 2), 2)


def _attend(b: Builder, q: Node, k: Node, v: Node, scale: float, seen: Node | None, *, zeroed: bool) -> Node:
    """A query that sees nothing takes the mean of all values, or else gives zero.

    Keras gets that mean because its mask drowns the scores, which ours may not do in every precision.
    """
    if seen is None:
        return b.attention(q, k, v, scale)
    sees = b.map(Fn.LESS, 0, b.reduce(Reduction.MAX, b.cast(seen, q.dtype), [-1]))
    is_sometimes_blind = sees.constant is None or not sees.constant.all()
    if is_sometimes_blind:
        q, seen = b.map(Fn.WHERE, sees, q, 0), b.map(Fn.OR, seen, b.map(Fn.NOT, sees))
    y = b.attention(q, k, v, scale, hidden(b, b.constant(0, q.dtype), seen))
    return b.map(Fn.WHERE, sees, y, 0) if zeroed and is_sometimes_blind else y


def _pairs(b: Builder, query: Node, key: Node) -> Node:
    return b.add(b.unsqueeze(query, [-2]), b.unsqueeze(key, [-3]))


def _luong_scores(b: Builder, layer: Layer, query: Node, key: Node) -> Node:
    scale = layer.take() if layer.get("use_scale") else 1
    if layer.get("score_mode", "dot") == "dot":
        return b.mul(b.matmul(query, b.swap_axes(key, -1, -2)), scale)
    terms = b.map(Fn.TANH, b.mul(_pairs(b, query, key), scale))
    return b.mul(b.reduce(Reduction.SUM, terms, [-1], keep=False), layer.take())


def _bahdanau_scores(b: Builder, layer: Layer, query: Node, key: Node) -> Node:
    terms = b.mul(b.map(Fn.TANH, _pairs(b, query, key)), layer.take_if("use_scale") or 1)
    return b.reduce(Reduction.SUM, terms, [-1], keep=False)


def _single_head(score: Callable[[Builder, Layer, Node, Node], Node]) -> Converter:
    def convert(b: Builder, layer: Layer) -> Sequence[Node]:
        query, value, *key = layer.args[0]
        asks, holds, *_ = layer.kwargs.get("mask") or layer.masks.get(0) or (None, None)
        is_causal = layer.kwargs.get("use_causal_mask") or layer.get("causal")
        past = _past(b, query.shape[-2], value.shape[-2]) if is_causal else None
        seen = _all_of(b, [holds and b.unsqueeze(holds, [-2]), past])
        scores = score(b, layer, query, key[0] if key else value)
        shares = masked_softmax(b, scores, seen, -1, zeroed=not layer.model.is_before(3, 16))
        y = b.matmul(shares, value)
        y = b.map(Fn.WHERE, b.unsqueeze(b.cast(asks, DType.BOOL), [-1]), y, 0) if asks else y
        return [y, shares] if layer.kwargs.get("return_attention_scores") else [y]

    return convert


ATTENTION_LAYERS: Mapping[str, Converter] = {
    "MultiHeadAttention": _multi_head,
    "Attention": _single_head(_luong_scores),
    "AdditiveAttention": _single_head(_bahdanau_scores),
}
