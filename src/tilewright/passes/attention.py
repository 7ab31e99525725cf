"""Recognises softmax(scale * q k^T + mask) v, wherever the scale, the masks and the views were put."""

import math
from dataclasses import dataclass, replace

import numpy as np

from tilewright.ir import Builder, DType, Node, ops
from tilewright.ir.ops import Fn, Reduction
from tilewright.passes.arrangement import operand_shape, transposed, with_rank
from tilewright.passes.match import (
    either_way,
    fn_of,
    is_float_cast,
    is_own_rounding,
    is_self_comparison,
    is_weight,
)
from tilewright.passes.rewrite import Rewriter, rule

_MOST_STEPS = 8
# A mask that selects replaces a score and one that is added keeps it, but this much drowns any score.
_DROWNING = -1e30
_MEANT_AS_MASK = -1e9


@dataclass(frozen=True)
class _Scores:
    """scale * q @ keys + mask. All three have the rank of the scores."""

    q: Node
    keys: Node
    scale: float = 1
    mask: Node | None = None
    guarded: bool = False
    """Whether a row that is masked throughout gives zeros instead of NaN."""
    layer: str = ""


@rule(ops.MatMul)
def recognise_attention(b: Rewriter, node: Node, op: ops.MatMul) -> Node | None:
    left, right, *bias = node.inputs
    if bias or not node.dtype.is_float:
        return None
    if scores := _probabilities(b, left, -1, _MOST_STEPS):
        return _attend(scores, right, node)
    if scores := _probabilities(b, right, -2, _MOST_STEPS):
        # XLA often computes the transpose of the result, as v^T p^T.
        upright = _viewed(b, scores, b.swap_axes(right, -1, -2))
        result = _attend(upright, _swapped(b, left), node) if upright else None
        return result and b.swap_axes(result, -1, -2)
    return None


RULES = (recognise_attention,)


def _attend(scores: _Scores, v: Node, node: Node) -> Node | None:
    b = Builder(scores.layer)
    q, mask, live = scores.q, scores.mask, None
    if not q.dtype == scores.keys.dtype == v.dtype or v.quant:
        return None
    batch = np.broadcast_shapes(q.shape[:-2], scores.keys.shape[:-2], v.shape[:-2])
    if batch != node.shape[:-2]:
        return None
    if mask and scores.guarded and _may_be_infinite(mask, _MOST_STEPS):
        live = b.map(Fn.LESS, -math.inf, b.reduce(Reduction.MAX, mask, [-1]))
        mask = mask if live.scalar else b.map(Fn.WHERE, live, mask, 0)
    result = b.attention(q, _swapped(b, scores.keys), v, scores.scale, mask)
    if live and not live.scalar:
        result = b.mul(result, b.cast(live, result.dtype))
    return b.cast(result, node.dtype)


def _probabilities(b: Rewriter, node: Node, axis: int, steps: int) -> _Scores | None:
    """The scores, if the node is their softmax along `axis`, which counts from the end."""
    if not steps or b.is_shared(node):
        return None
    if _only_carries(node):
        before = node.op.order[axis] - node.rank if isinstance(node.op, ops.Transpose) else axis
        found = (
            _probabilities(b, node.inputs[0], before, steps - 1)
            if -before <= min(2, node.inputs[0].rank)
            else None
        )
        return found and _viewed(b, found, node)
    softmax = node
    if fn_of(node) is Fn.WHERE:
        is_number, softmax, fill = node.inputs
        guards = is_self_comparison(is_number) and is_number.inputs[0] is softmax and fill.scalar == 0
        if not guards or b.uses[softmax] != 2:
            return None
    found = (
        _scores(b, softmax.inputs[0], _MOST_STEPS) if softmax.op == ops.Softmax(node.rank + axis) else None
    )
    return found and replace(found, guarded=softmax is not node, layer=softmax.layer)


def _scores(b: Rewriter, node: Node, steps: int) -> _Scores | None:
    if not steps or b.is_shared(node):
        return None
    if isinstance(node.op, ops.MatMul):
        if len(node.inputs) > 2 or any(x.quant or is_weight(x) for x in node.inputs):
            return None
        (q, q_scale), (keys, key_scale) = (_unscaled(b, x) for x in node.inputs)
        return _Scores(with_rank(b, q, node.rank), with_rank(b, keys, node.rank), q_scale * key_scale)
    if _only_carries(node):
        found = _scores(b, node.inputs[0], steps - 1)
        return found and _viewed(b, found, node)
    if factor := _factor(node):
        found = _scores(b, node.inputs[0], steps - 1)
        return found and replace(
            found, scale=found.scale * factor, mask=found.mask and b.mul(found.mask, factor)
        )
    for x, mask in either_way(node, Fn.ADD):
        if x.shape == node.shape and (found := _scores(b, x, steps - 1)):
            mask = b.add(b.cast(found.mask, mask.dtype), mask) if found.mask else mask
            return replace(found, mask=with_rank(b, mask, node.rank))
    return _selected(b, node, steps) if fn_of(node) is Fn.WHERE else None


def _only_carries(node: Node) -> bool:
    """A view or a change of working type. A cast there and back is a rounding that the model asks for."""
    if is_float_cast(node):
        return not is_own_rounding(node.inputs[0])
    return isinstance(node.op, ops.Transpose | ops.Reshape)


def _selected(b: Rewriter, node: Node, steps: int) -> _Scores | None:
    condition, *branches = node.inputs
    for place, (x, fill) in enumerate(zip(branches, reversed(branches), strict=True)):
        # Anything added later would tell a deeper fill from the model's own, in a row that is all masked.
        enough = _MEANT_AS_MASK if steps == _MOST_STEPS else _DROWNING
        if fill.scalar is None or not fill.scalar <= enough or x.shape != node.shape:
            continue
        if found := _scores(b, x, steps - 1):
            kept = b.cast(found.mask, node.dtype) if found.mask else b.constant(0, node.dtype)
            dropped = b.constant(min(fill.scalar, _DROWNING), node.dtype)
            mask = b.map(Fn.WHERE, condition, *((dropped, kept) if place else (kept, dropped)))
            return replace(found, mask=with_rank(b, mask, node.rank))
    return None


def _viewed(b: Rewriter, scores: _Scores, view: Node) -> _Scores | None:
    """The scores after a cast, or a view that keeps their last two axes last."""
    old, new = view.inputs[0].shape, view.shape
    q, keys, mask = scores.q, scores.keys, scores.mask
    if isinstance(view.op, ops.Transpose):
        order = view.op.order
        if min(order[-2:]) < view.rank - 2:
            return None
        q, keys = (keys, q) if order[-1] < order[-2] else (q, keys)
        q, keys, mask = transposed(b, q, order), transposed(b, keys, order), mask and b.transpose(mask, order)
    elif isinstance(view.op, ops.Reshape):
        if len(new) < 2 or old[-2:] != new[-2:]:
            return None

        def rebatched(x: Node) -> Node:
            batch = operand_shape(x.shape[:-2], old[:-2], new[:-2])
            whole = b.broadcast(x, old[:-2] + x.shape[-2:]) if batch is None else x
            return b.reshape(whole, (new[:-2] if batch is None else batch) + x.shape[-2:])

        q, keys, mask = rebatched(q), rebatched(keys), mask and rebatched(mask)
    return replace(scores, q=q, keys=keys, mask=mask)


def _factor(node: Node) -> float | None:
    """The positive number that a node scales its first operand by."""
    if fn_of(node) not in (Fn.MUL, Fn.DIV) or node.inputs[0].shape != node.shape:
        return None
    number = node.inputs[1].scalar
    if number is None or not 0 < number < math.inf:
        return None
    return number if fn_of(node) is Fn.MUL else 1 / number


def _unscaled(b: Rewriter, x: Node) -> tuple[Node, float]:
    if b.is_shared(x):
        return x, 1
    if factor := _factor(x):
        return x.inputs[0], factor
    if isinstance(x.op, ops.Transpose | ops.Reshape):
        source, factor = _unscaled(b, x.inputs[0])
        return (x, 1) if source is x.inputs[0] else (Builder(x.layer).apply(x.op, source), factor)
    return x, 1


def _swapped(b: Builder, x: Node) -> Node:
    return transposed(b, x, [*range(x.rank - 2), x.rank - 1, x.rank - 2])


def _may_be_infinite(mask: Node, steps: int) -> bool:
    if mask.is_constant:
        return mask.dtype is not DType.BOOL and not mask.is_finite
    if steps and (isinstance(mask.op, ops.View) or fn_of(mask) is Fn.WHERE):
        return any(_may_be_infinite(x, steps - 1) for x in mask.inputs if x.dtype.is_float)
    return True
