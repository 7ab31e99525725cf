"""Turns float ops between quantizers into integer ops.

Each float tensor is followed symbolically, as an affine sum of integer tensors or as a function of one, and
is rounded only where the model itself rounds it. What cannot be followed stays in floating point.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import filterfalse
from typing import Any, TypeAlias

import numpy as np

from tilewright.errors import Problems
from tilewright.ir import Array, Builder, DType, Graph, Node, Op, Overflow, Quantization, ops
from tilewright.ir.ops import Fn
from tilewright.ir.ops.elementwise import apply_function
from tilewright.passes.match import is_weight
from tilewright.passes.rewrite import with_operands
from tilewright.precision.affine import Affine, compact, constant_value, is_whole
from tilewright.precision.analysis.masks import MASKED
from tilewright.precision.codes import float_codes, rows, sums
from tilewright.precision.codes.fixed_point import requantize, settle, settle_exactly
from tilewright.precision.codes.proofs import Headroom
from tilewright.precision.codes.sums import Codes, Weights
from tilewright.precision.codes.tables import Curve, tabulate
from tilewright.precision.rewrites import prepare

Value: TypeAlias = Affine | Curve

NEGLIGIBLE_SCORE = 24.0
"""A score this far below its row's best has no weight, even in 32 bits."""

_COARSEST_SCORE_STEP = 2.0**-7
_PROBABILITIES = Quantization((2.0**-15,), (0,), 0, 2**15 - 1)
_MOST_TERMS = 2
_LARGEST_ROUNDED_FLOAT = 2**20
"""The kernel that quantizes floats adds a magic number, which leaves room for codes up to this."""
_SPARE_BITS = {DType.I16: 4, DType.I32: 12}
"""What a grid can give up to a mask, and still be far finer than the codes that it adds up."""


def lower(graph: Graph, headroom: Headroom) -> Graph:
    return _Lowering(prepare.for_integers(graph), headroom).run()


class _Lowering:
    def __init__(self, graph: Graph, headroom: Headroom) -> None:
        self._graph = graph
        self._headroom = headroom
        self._coarse = _rounded_to_8_bits(graph)
        self._values: dict[Node, Value] = {}
        self._nodes: dict[Node, Node] = {}
        self._settled: dict[tuple[Node, DType], Affine | None] = {}
        self._followers: dict[type[Op], Callable[[Builder, Node, Any], Value | None]] = {
            ops.Dequantize: self._dequantize,
            ops.Cast: self._cast,
            ops.MatMul: self._layer,
            ops.Conv: self._layer,
            ops.Elementwise: self._elementwise,
            ops.Pool: self._window_sum,
            ops.Reduce: self._window_sum,
            ops.Softmax: self._softmax,
            ops.Normalize: self._normalize,
        }

    def run(self) -> Graph:
        problems = Problems()
        # Weights become floats only for a reader that needs them so.
        for node in filterfalse(is_weight, self._graph.nodes):
            with problems.collect(node.layer), np.errstate(all="ignore"):
                self._visit(Builder(node.layer), node)
        problems.refuse_if_any()
        outputs = {name: self._node(node) for name, node in self._graph.outputs.items()}
        return Graph(self._graph.name, self._graph.inputs, outputs)

    def _visit(self, b: Builder, node: Node) -> None:
        follow = self._selection if prepare.selects(node) else self._followers.get(type(node.op))
        followed = isinstance(node.op, ops.Dequantize) or any(x in self._values for x in node.inputs)
        if follow and followed and node.type.size and (value := follow(b, node, node.op)):
            self._values[node] = value
        elif isinstance(node.op, ops.Quantize) and (codes := self._quantize(b, node, node.op)):
            self._nodes[node] = codes
        else:
            self._node(node)

    def _node(self, node: Node) -> Node:
        """The machine's node for this tensor, in the tensor's own type."""
        if node not in self._nodes:
            b = Builder(node.layer)
            value = self._values.get(node)
            constant = constant_value(node) if isinstance(node.op, ops.Dequantize) else None
            if constant is not None:
                self._nodes[node] = b.constant(constant, node.dtype)
            elif isinstance(value, Affine) and _fits_a_grid(value) and not _is_plain(node):
                codes = settle(b, value, node.shape, DType.I32)
                self._nodes[node] = b.dequantize(codes, node.dtype).named(node.name)
            else:
                self._nodes[node] = with_operands(b, node, tuple(map(self._node, node.inputs)))
        return self._nodes[node]

    def _quantize(self, b: Builder, node: Node, op: ops.Quantize) -> Node | None:
        value = self._values.get(node.inputs[0])
        if not op.dtype.is_integer:
            return None
        if not isinstance(value, Affine):
            codes = (value and tabulate(b, value, op.dtype, op.quant)) or self._quantize_in_steps(b, node, op)
            return codes and codes.named(node.name)
        codes = requantize(b, value, node.shape, op.dtype, op.quant)
        return codes if codes is value.terms[0].integers else codes.named(node.name)

    def _quantize_in_steps(self, b: Builder, node: Node, op: ops.Quantize) -> Node | None:
        """A quantizer of floats that wraps or is wide, which only the host takes whole."""
        origin, quant = node.inputs[0], op.quant
        while isinstance(origin.op, ops.View) and len(origin.inputs) == 1:
            origin = origin.inputs[0]
        has_kernel = (
            quant.overflow is Overflow.SATURATE and max(-quant.low, quant.high) <= _LARGEST_ROUNDED_FLOAT
        )
        if has_kernel or not origin.inputs:
            return None
        whole = float_codes.codes_as_floats(b, b.cast(self._node(node.inputs[0]), DType.F32), op)
        return b.cast(whole, op.dtype, quant, saturate=True)

    def _dequantize(self, b: Builder, node: Node, op: ops.Dequantize) -> Value | None:
        codes = self._node(node.inputs[0])
        usable = codes.dtype.is_integer and codes.dtype not in (DType.U32, DType.I64)
        return Affine.of(codes) if usable and not codes.is_constant else None

    def _cast(self, b: Builder, node: Node, op: ops.Cast) -> Value | None:
        """A quantized model relies on no change between IEEE types, but for one to FP16 and back."""
        undone = op.dtype is DType.F16 and self._graph.users[node]
        passes = op.dtype in (DType.F16, DType.F32, DType.F64) and op.quant is None and not undone
        return self._values[node.inputs[0]] if passes else None

    def _selection(self, b: Builder, node: Node, op: Op) -> Value | None:
        first, *others = node.inputs
        value = self._values.get(first)
        if isinstance(op, ops.Concat) or value is None:
            return None
        moves = not isinstance(op, ops.Pad | ops.Pool | ops.Reduce)
        indices = [self._node(other) for other in others]
        if isinstance(value, Curve):
            return replace(value, codes=b.apply(op, value.codes, *indices)) if moves else None
        if not _fits_a_grid(value):
            return None
        term = value.sole_term
        if not (term and term.weight > 0 and term.integers.quant and term.integers.shape == first.shape):
            value = self._settle(first, DType.I16 if self._bears_16_bits(first, value) else DType.I32)
        (term,) = value.terms
        low, high = term.low.min(), term.high.max()
        if isinstance(op, ops.Pad):
            fill = (op.fill - value.offset) / term.weight
            least, greatest = term.integers.dtype.bounds
            if not (is_whole(fill) and least <= fill <= greatest and value.floor <= op.fill <= value.ceiling):
                return None
            op, low, high = replace(op, fill=round(float(fill))), min(low, fill), max(high, fill)
        moved = b.apply(op, term.integers, *indices)
        return Affine.single(moved, term.weight, value.offset, low, high).clamped(value.floor, value.ceiling)

    def _layer(self, b: Builder, node: Node, op: ops.MatMul | ops.Conv) -> Value | None:
        left, right, *extra = node.inputs
        bias = constant_value(extra[0]) if extra else np.zeros(())
        weights = Weights.of(right)
        if bias is None or not np.isfinite(bias).all():
            return None
        if weights and weights.scale.ndim <= 1 and (right.rank == 2 or isinstance(op, ops.Conv)):
            total = self._weighted_sum(b, op, left, weights, bias)
        else:
            first, second = self._codes(left), self._codes(right)
            if first is None or second is None or isinstance(op, ops.Conv):
                return None
            if first.scale.shape[-1:] > (1,) or second.scale.shape[-2:-1] > (1,):
                return None
            total = sums.matrix_product(b, first, second).shifted(bias)
        if total:
            self._headroom.record(total.terms[0])
        return total

    def _weighted_sum(
        self, b: Builder, op: ops.MatMul | ops.Conv, operand: Node, weights: Weights, bias: Array
    ) -> Affine | None:
        value = self._values.get(operand)
        if isinstance(value, Affine) and not sums.is_padded(op) and _as_codes(value, operand) is None:
            # Without padding no code need stand for zero, as none does in bipolar activations.
            x = None if value.offset.ndim else _as_codes(replace(value, offset=np.zeros(())), operand)
            if x:
                return sums.weighted_sum(
                    b, op, x, weights, bias + value.offset * weights.scale * weights.totals
                )
        x = self._codes(operand)
        return sums.weighted_sum(b, op, x, weights, bias) if x and not x.scale.ndim else None

    def _window_sum(self, b: Builder, node: Node, op: ops.Pool | ops.Reduce) -> Value | None:
        x = self._codes(node.inputs[0]) if op.kind is not ops.Reduction.PROD else None
        total = sums.window_sum(b, op, x) if x and not x.scale.ndim else None
        if total:
            self._headroom.record(total.terms[0])
        return total

    def _elementwise(self, b: Builder, node: Node, op: ops.Elementwise) -> Value | None:
        linear = self._linear(b, node, op.fn) if len(node.inputs) <= 2 else None
        curve = None if linear else self._curve(node, op.fn)
        if linear or curve or op.fn is not Fn.MUL:
            return linear or curve
        left, right = (self._codes(operand) for operand in node.inputs)
        return sums.product(b, left, right) if left and right else None

    def _linear(self, b: Builder, node: Node, fn: Fn) -> Affine | None:
        operands = list(node.inputs)
        if fn in (Fn.ADD, Fn.MUL, Fn.MAX, Fn.MIN) and operands[0] not in self._values:
            operands.reverse()
        first, second = operands[0], operands[-1]
        value, other = self._values.get(first), self._values.get(second)
        minus = np.array(-1.0)
        if isinstance(value, Affine) and fn is Fn.NEG:
            return value.scaled(minus)
        if isinstance(value, Affine) and isinstance(other, Affine) and fn in (Fn.ADD, Fn.SUB):
            return self._sum(first, second, fn)
        if isinstance(other, Affine) and fn is Fn.SUB and (minuend := constant_value(first)) is not None:
            return self._unclamped(second).scaled(minus).shifted(compact(minuend))
        constant = constant_value(second)
        if not isinstance(value, Affine) or constant is None or np.isnan(constant).any():
            return None
        constant = compact(1 / constant if fn is Fn.DIV else -constant if fn is Fn.SUB else constant)
        if fn in (Fn.MAX, Fn.MIN) and not constant.ndim:
            limit = float(constant)
            return value.clamped(limit, math.inf) if fn is Fn.MAX else value.clamped(-math.inf, limit)
        if fn in (Fn.ADD, Fn.SUB):
            return (self._unclamped(first) if constant.ndim else value).shifted(constant)
        if not (_is_finite(value) and np.isfinite(constant).all()):
            return None
        if fn in (Fn.MUL, Fn.DIV):
            return (self._unclamped(first) if constant.ndim else value).scaled(constant)
        if fn is Fn.PRELU and _fits_a_grid(value) and (constant.ndim or Curve.of(value) is None):
            whole = self._unclamped(first) if not value.is_wide else self._settle(first, DType.I32)
            if len(whole.terms) > 1:
                whole = self._settle(first, DType.I32)
            positive = Affine.of(settle(b, whole.clamped(0, math.inf), first.shape, DType.I32))
            return whole.scaled(constant).plus(positive.scaled(1 - constant))
        return None

    def _sum(self, first: Node, second: Node, fn: Fn) -> Affine | None:
        parts = [self._unclamped(first), self._unclamped(second)]
        distinct = {term.integers for part in parts for term in part.terms}
        for place, operand in enumerate((first, second)):
            crowded = len(distinct) > _MOST_TERMS and len(parts[place].terms) > 1
            if crowded or parts[place].is_wide:
                if not _fits_a_grid(parts[place]):
                    return None
                parts[place] = self._settle(operand, DType.I32)
        return parts[0].plus(parts[1].scaled(np.array(-1.0 if fn is Fn.SUB else 1.0)))

    def _curve(self, node: Node, fn: Fn) -> Curve | None:
        """The result as a function of one tensor of codes, if each operand is a scalar or such a function."""
        sources: set[Node] = set()
        operands: list[Array] = []
        for operand in node.inputs:
            value = self._values.get(operand)
            curve = Curve.of(value) if isinstance(value, Affine) else value
            constant = constant_value(operand)
            if curve:
                sources.add(curve.codes)
                operands.append(curve.values)
            elif constant is not None and not compact(constant).ndim:
                operands.append(compact(constant))
            else:
                return None
        codes = sources.pop()
        return None if sources or codes.shape != node.shape else Curve(codes, apply_function(fn, *operands))

    def _softmax(self, b: Builder, node: Node, op: ops.Softmax) -> Value | None:
        (operand,) = node.inputs
        x = self._codes(operand) or self._scores(b, operand)
        if x is None or x.scale.ndim or x.scale <= 0 or op.axis != node.rank - 1:
            return None
        user = self._graph.sole_user(node)
        if user and user.quant and _takes_approximations(user):
            codes = rows.softmax(b, x, user.dtype, user.quant)
            return Affine.of(codes.named(user.name)) if codes else None
        codes = rows.softmax(b, x, DType.I16, _PROBABILITIES) if node in self._coarse else None
        return Affine.of(codes) if codes else None

    def _scores(self, b: Builder, node: Node) -> Codes | None:
        """A softmax's operand as 16-bit codes. Masked scores stop where they have ceased to count."""
        value = self._values[node]
        if not isinstance(value, Affine) or node not in self._coarse:
            return None
        lows, highs = (np.atleast_1d(ends) for ends in value.extremes())
        floor = max(float(lows.min()), float(lows.max(-1).min()) - NEGLIGIBLE_SCORE)
        if not max(-floor, highs.max()) < 2**15 * _COARSEST_SCORE_STEP:
            return None
        return _as_codes(Affine.of(settle(b, value.clamped(floor, math.inf), node.shape, DType.I16)), node)

    def _normalize(self, b: Builder, node: Node, op: ops.Normalize) -> Value | None:
        operand, *others = node.inputs
        gain, bias = map(constant_value, others)
        x = self._codes(operand)
        if x is None or x.scale.ndim or gain is None or bias is None or op.axes != (node.rank - 1,):
            return None
        gain = gain * np.sign(x.scale)
        user = self._graph.sole_user(node)
        if user and user.quant and _takes_approximations(user):
            codes = rows.normalize_bytes(b, x, op, (gain, bias), user.dtype, user.quant)
            if codes:
                return Affine.of(codes.named(user.name))
        codes = rows.standardize(b, x, op)
        return Affine.of(codes).scaled(gain).shifted(bias) if codes else None

    def _codes(self, node: Node) -> Codes | None:
        """The tensor as an operand of at most 16 bits."""
        if weights := Weights.of(node):
            codes = weights.codes(Builder(node.layer))
            return codes if codes.node.dtype.itemsize <= 2 else None
        value = self._values.get(node)
        if not isinstance(value, Affine) or not _is_finite(value):
            return None
        if found := _as_codes(value, node):
            return found
        if self._bears_16_bits(node, value):
            return _as_codes(self._settle(node, DType.I16), node)
        if (node, DType.I16) not in self._settled:
            exact = settle_exactly(Builder(node.layer), value, node.shape, DType.I16)
            self._settled[node, DType.I16] = Affine.of(exact) if exact else None
        settled = self._settled[node, DType.I16]
        return _as_codes(settled, node) if settled else None

    def _bears_16_bits(self, node: Node, value: Affine) -> bool:
        """A sum of 8-bit codes on its way to 8 bits loses next to nothing if it is rounded to 16."""
        of_bytes = all(term.integers.dtype.itemsize == 1 for term in value.terms)
        return node in self._coarse and of_bytes and _fits_a_grid(value, DType.I16)

    def _unclamped(self, node: Node) -> Affine:
        value = self._values[node]
        assert isinstance(value, Affine)
        return self._settle(node, DType.I32) if value.is_clamped else value

    def _settle(self, node: Node, widest: DType) -> Affine:
        value = self._values[node]
        assert isinstance(value, Affine)
        settled = self._settled.get((node, widest))
        if settled is None:
            settled = Affine.of(settle(Builder(node.layer), value, node.shape, widest))
            self._settled[node, widest] = settled
        return settled


def _rounded_to_8_bits(graph: Graph) -> set[Node]:
    """The tensors whose every path to an output starts by passing an 8-bit quantizer."""
    found: set[Node] = set()
    outputs = set(graph.outputs.values())
    for node in reversed(graph.nodes):
        if node not in outputs and all(
            user.dtype.itemsize == 1 if isinstance(user.op, ops.Quantize) else user in found
            for user in graph.users[node]
        ):
            found.add(node)
    return found


def _as_codes(value: Affine, node: Node) -> Codes | None:
    term = value.sole_term
    if term is None or value.is_clamped or term.integers.dtype.itemsize > 2 or not term.weight:
        return None
    zero = float(-value.offset / term.weight)
    least, greatest = term.integers.dtype.bounds
    if term.integers.shape != node.shape or not (is_whole(zero) and least <= round(zero) <= greatest):
        return None
    return Codes(term.integers, term.weight, round(zero), int(term.low.min()), int(term.high.max()))


def _is_plain(node: Node) -> bool:
    quant = node.inputs[0].quant if isinstance(node.op, ops.Dequantize) else None
    return quant is not None and (quant.axis is None or node.inputs[0].dtype is DType.I32)


def _is_finite(value: Affine) -> bool:
    return all(np.abs(ends).max() < 1e30 for ends in value.extremes())


def _fits_a_grid(value: Affine, dtype: DType = DType.I32) -> bool:
    """False under a mask: a grid that reached so far down would round the other elements away."""
    if not _is_finite(value):
        return False
    reach = min(np.abs(term.extremes()).max() for term in value.terms)
    jump = max(np.ptp(value.offset), *(np.abs(term.weight).max() for term in value.terms))
    return bool(value.extremes()[0].min() > -MASKED or jump <= reach * 2 ** _SPARE_BITS[dtype])


def _takes_approximations(user: Node) -> bool:
    op = user.op
    if not isinstance(op, ops.Quantize) or not op.dtype.is_integer or op.dtype.itemsize > 2:
        return False
    quant = op.quant
    return quant.axis is None and quant.overflow is Overflow.SATURATE and quant.rounding.is_to_nearest
