"""Recognises activation functions and softmax, in whichever primitives they were written."""

import numpy as np

from tilewright.ir import Array, DType, Node, ops
from tilewright.ir.ops import Fn, Reduction
from tilewright.ir.ops.elementwise import apply_function
from tilewright.passes.match import either_way, fn_of, is_plain, is_reduce, is_self_comparison
from tilewright.passes.rewrite import Rewriter, rule

_KNOWN = (Fn.GELU, Fn.GELU_TANH, Fn.SILU, Fn.SIGMOID, Fn.SOFTPLUS)
_CURVED = (Fn.ERF, Fn.TANH, Fn.EXP, Fn.SIGMOID, Fn.SOFTPLUS)
_SMOOTH = (*_CURVED, Fn.ADD, Fn.SUB, Fn.MUL, Fn.DIV, Fn.NEG, Fn.RECIPROCAL, Fn.LOG)
_LONGEST_FORMULA = 10
_MAGNITUDES = np.concatenate([np.linspace(0.013, 8, 48), np.geomspace(9, 500, 12)])
_PROBES = np.concatenate([-_MAGNITUDES, [0], _MAGNITUDES])
_EXPECTED = {fn: apply_function(fn, _PROBES) for fn in _KNOWN}
# Exporters round constants such as sqrt(2) to the tensor's type. The two GELUs differ by up to 2e-4.
_TOLERANCES = {DType.F64: 1e-12, DType.F32: 2e-6, DType.F16: 1e-4, DType.BF16: 1e-4}
_SOFTPLUS_IS_LINEAR_FROM = 15
"""From here on, softplus(x) - x is under half a step of x in FP32."""
_PARTIAL = (Fn.SQRT, Fn.RSQRT, Fn.LOG, Fn.RECIPROCAL, Fn.DIV, Fn.REM, Fn.POW)


@rule(ops.Elementwise)
def recognise_function(b: Rewriter, node: Node, op: ops.Elementwise) -> Node | None:
    """GELU alone has dozens of spellings, so a formula in one variable is identified by its values.

    That is sound because the formula is short and analytic either side of zero: it has no room to agree on
    all the probes and differ between them.
    """
    if (
        op.fn not in (Fn.MUL, Fn.DIV, Fn.RECIPROCAL, Fn.ADD, Fn.LOG, Fn.WHERE)
        or node.dtype not in _TOLERANCES
    ):
        return None
    for x in _variables(node, _LONGEST_FORMULA, {})[1:]:
        if x.type != node.type:
            continue
        values = {x: _PROBES}
        with np.errstate(all="ignore"):
            found = _evaluate(node, values)
        if not any(fn_of(part) in _CURVED for part in values if part is not x):
            continue
        for fn, expected in _EXPECTED.items():
            if _agrees(found, expected, _TOLERANCES[node.dtype]):
                return b.map(fn, x)
    return None


@rule(ops.Elementwise)
def recognise_selected_function(b: Rewriter, node: Node, op: ops.Elementwise) -> Node | None:
    """where(x > 0, x, x * slope), and PyTorch's where(x > 20, x, softplus(x))."""
    if (
        op.fn is not Fn.WHERE
        or fn_of(node.inputs[0]) not in (Fn.LESS, Fn.LESS_EQUAL)
        or not node.dtype.is_float
    ):
        return None
    condition, above, below = node.inputs
    bound, x = condition.inputs
    if bound.scalar is None:
        x, bound, above, below = bound, x, below, above
    if above is not x or x.type != node.type or bound.scalar is None:
        return None
    if fn_of(below) is Fn.SOFTPLUS and below.inputs[0] is x and bound.scalar >= _SOFTPLUS_IS_LINEAR_FROM:
        return below
    if bound.scalar == 0 and below.scalar == 0:
        # ReLU hands on a NaN, as where(x < 0, 0, x) does. where(x > 0, x, 0) makes it 0.
        return None if x is node.inputs[1] and _may_leave_a_domain(x) else b.relu(x)
    slopes = [slope for other, slope in either_way(below, Fn.MUL) if other is x and is_plain(slope)]
    return b.map(Fn.PRELU, x, slopes[0]) if bound.scalar == 0 and slopes else None


@rule(ops.Elementwise)
def recognise_softmax(b: Rewriter, node: Node, op: ops.Elementwise) -> Node | None:
    quotients = [(x, y.inputs[0]) for x, y in either_way(node, Fn.MUL) if fn_of(y) is Fn.RECIPROCAL]
    for weights, total in [(node.inputs[0], node.inputs[1])] if op.fn is Fn.DIV else quotients:
        if fn_of(weights) is Fn.EXP and is_reduce(total, Reduction.SUM) and total.inputs[0] is weights:
            assert isinstance(total.op, ops.Reduce)
            axes, (x,) = total.op.axes, weights.inputs
            if len(axes) > 1:
                return None
            # Softmax is the same whatever is taken off a whole row.
            if fn_of(x) is Fn.SUB and x.inputs[1].op == ops.Reduce(Reduction.MAX, axes):
                x = x.inputs[0] if x.inputs[1].inputs[0] is x.inputs[0] else x
            return b.softmax(x, axes[0])
    return None


RULES = (recognise_function, recognise_selected_function, recognise_softmax)


def _may_leave_a_domain(x: Node) -> bool:
    """Whether a step since the last layer with weights can make a NaN of ordinary numbers."""
    seen, waiting = {x}, [x]
    for node in waiting:
        by_constant = fn_of(node) in (Fn.DIV, Fn.REM) and is_plain(node.inputs[1])
        if fn_of(node) in _PARTIAL and not by_constant:
            return True
        if not isinstance(node.op, ops.MatMul | ops.Conv):
            waiting += [operand for operand in node.inputs if operand not in seen]
            seen.update(node.inputs)
    return False


def _agrees(found: Array, expected: Array, tolerance: float) -> bool:
    # Models add a tiny number to keep a function from its limit of 0 or 1, so the limits must be exact.
    at_limit = (np.abs(_PROBES) == _MAGNITUDES[-1]) & (np.abs(expected) <= 1)
    allowed = np.where(at_limit, np.finfo(np.float32).tiny, tolerance * np.maximum(np.abs(_PROBES), 1))
    return bool((np.abs(found - expected) <= allowed).all())


def _variables(node: Node, depth: int, known: dict[Node, list[Node]]) -> list[Node]:
    """The nodes that this one is a formula of, with numbers as its only other operands. Nearest first."""
    if node not in known:
        operands = (
            [x for x in node.inputs if not x.is_constant or x.rank] if depth and _is_formula(node) else []
        )
        first, *others = [_variables(x, depth - 1, known) for x in operands] or [[]]
        known[node] = [node, *(x for x in first if all(x in other for other in others))]
    return known[node]


def _is_formula(node: Node) -> bool:
    fn = fn_of(node)
    if fn in (Fn.ABS, Fn.MAX):
        # A corner is allowed at zero only, and so only on the variable itself.
        return fn is Fn.ABS or node.inputs[1].scalar == 0
    return (
        fn in _SMOOTH or is_self_comparison(node) or (fn is Fn.WHERE and is_self_comparison(node.inputs[0]))
    )


def _evaluate(node: Node, values: dict[Node, Array]) -> Array:
    if node not in values:
        fn, variable = fn_of(node), next(iter(values))
        if fn is None:
            values[node] = np.asarray(node.constant, np.float64)
        elif fn in (Fn.ABS, Fn.MAX) and node.inputs[0] is not variable:
            values[node] = np.full_like(_PROBES, np.nan)
        else:
            values[node] = apply_function(fn, *(_evaluate(x, values) for x in node.inputs))
    return values[node]
