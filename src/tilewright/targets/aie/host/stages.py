"""C++ for each op that the host can run. A stage reads the arrays `x0`, `x1`, ... and fills `y`."""

import math
from collections.abc import Sequence

from tilewright.ir import DType, Node, Overflow, Rounding, Shape, ops
from tilewright.ir.ops import Fn, Reduction
from tilewright.targets.aie.model.text import indented

HOST_TYPES = {
    DType.BOOL: "uint8_t",
    DType.BF16: "Bfloat16",
    DType.F16: "Float16",
    DType.F8E4M3FN: "Float8E4M3",
    DType.F8E5M2: "Float8E5M2",
    DType.F32: "float",
    DType.F64: "double",
    **{dtype: f"{dtype.value}_t" for dtype in DType if dtype.is_integer},
}
_CONVERSIONS = (ops.Cast, ops.Quantize, ops.Dequantize, ops.View)
_STAGES = (ops.Elementwise, ops.Softmax, ops.Reduce, ops.Gather, ops.GatherElements, ops.TopK)

_FLOAT_ONLY = {Fn.DIV: "a / b", Fn.REM: "std::fmod(a, b)", Fn.POW: "std::pow(a, b)"}
_FUNCTIONS = {
    Fn.NEG: "-a",
    Fn.ABS: "std::abs(a)",
    Fn.SIGN: "a == a ? (a > 0) - (a < 0) : a",
    Fn.FLOOR: "std::floor(a)",
    Fn.CEIL: "std::ceil(a)",
    Fn.ROUND: "std::nearbyint(a)",
    Fn.RECIPROCAL: "1 / a",
    Fn.SQRT: "std::sqrt(a)",
    Fn.RSQRT: "1 / std::sqrt(a)",
    Fn.EXP: "std::exp(a)",
    Fn.LOG: "std::log(a)",
    Fn.SIN: "std::sin(a)",
    Fn.COS: "std::cos(a)",
    Fn.TANH: "std::tanh(a)",
    Fn.ERF: "std::erf(a)",
    Fn.SIGMOID: "sigmoid(a)",
    Fn.SOFTPLUS: "larger<decltype(+a)>(a, 0) + std::log1p(std::exp(-std::abs(a)))",
    Fn.SILU: "a * sigmoid(a)",
    Fn.GELU: "a / 2 * (1 + std::erf(a / std::sqrt(2.0)))",
    Fn.GELU_TANH: f"a / 2 * (1 + std::tanh({math.sqrt(2 / math.pi)} * (a + 0.044715 * a * a * a)))",
    Fn.NOT: "!a",
    Fn.ADD: "a + b",
    Fn.SUB: "a - b",
    Fn.MUL: "a * b",
    Fn.MAX: "larger(a, b)",
    Fn.MIN: "smaller(a, b)",
    Fn.PRELU: "a > 0 ? a : a * b",
    Fn.AND: "a && b",
    Fn.OR: "a || b",
    Fn.EQUAL: "a == b",
    Fn.LESS: "a < b",
    Fn.LESS_EQUAL: "a <= b",
    Fn.WHERE: "a ? b : c",
}
_FOLDS = {
    Reduction.MAX: "total = larger(total, a)",
    Reduction.MIN: "total = smaller(total, a)",
    Reduction.PROD: "total *= a",
}


def is_port_conversion(node: Node) -> bool:
    """Whether the node only converts or rearranges, as the host does for any port."""
    return isinstance(node.op, _CONVERSIONS)


def runs_on_host(node: Node) -> bool:
    if isinstance(node.op, ops.Elementwise) and node.op.fn in _FLOAT_ONLY and not node.dtype.is_float:
        return False
    known = all(value.dtype in HOST_TYPES for value in (node, *node.inputs))
    return known and isinstance(node.op, _CONVERSIONS + _STAGES)


def stage(node: Node, number: int) -> list[str]:
    """The statements that compute a node. `number` names it if an index is out of range."""
    result, first = HOST_TYPES[node.dtype], node.inputs[0]
    here = _axes(node.rank)
    store = f"y[{_flat(node.shape, here)}] ="
    match node.op:
        case ops.Cast():
            return _each(node.type.size, f"y[i] = {result}({_cast(node, node.op)});")
        case ops.Quantize():
            return _with_scales(node, node, _quantize(node, node.op))
        case ops.Dequantize():
            return _with_scales(node, first, f"{result}((double(x0[i]) - zero) * scale)")
        case ops.Transpose(order):
            below = [here[order.index(axis)] for axis in range(node.rank)]
            return _nest(node.shape, [f"{store} x0[{_flat(first.shape, below)}];"])
        case ops.Slice(starts, steps):
            below = [f"({start} + {step} * {i})" for start, step, i in zip(starts, steps, here, strict=True)]
            return _nest(node.shape, [f"{store} x0[{_flat(first.shape, below)}];"])
        case ops.Broadcast():
            return _nest(node.shape, [f"{store} x0[{_flat(first.shape, here)}];"])
        case ops.Pad(pads, fill):
            filled = _each(node.type.size, f"y[i] = {result}({_number(fill)});")
            return filled + _placed(node, 0, [before for before, _ in pads])
        case ops.Concat(axis):
            lines, offsets = [], [0] * node.rank
            for position, part in enumerate(node.inputs):
                lines += _placed(node, position, offsets)
                offsets[axis] += part.shape[axis]
            return lines
        case ops.Elementwise(fn):
            loads = [
                f"const {_work(x.dtype)} {'abc'[n]} = x{n}[{_flat(x.shape, here)}];"
                for n, x in enumerate(node.inputs)
            ]
            return _nest(node.shape, [*loads, f"{store} {result}({(_FUNCTIONS | _FLOAT_ONLY)[fn]});"])
        case ops.Softmax(axis):
            rows, step = _rows(node.shape, axis), math.prod(node.shape[axis + 1 :])
            at = _flat(node.shape, _zero_at(here, axis))
            return _nest(
                rows, [f"softmax<{_work(node.dtype)}>(x0 + {at}, y + {at}, {node.shape[axis]}, {step});"]
            )
        case ops.TopK(axis, count, largest):
            source, target = (_flat(shape, _zero_at(here, axis)) for shape in (first.shape, node.shape))
            sizes = (
                f"{first.shape[axis]}, {count}, {math.prod(node.shape[axis + 1 :])}, {str(largest).lower()}"
            )
            call = f"top_k<{_work(first.dtype)}>(x0 + {source}, y + {target}, {sizes});"
            return _nest(_rows(node.shape, axis), [call])
        case ops.Reduce(kind, axes):
            return _nest(node.shape, _reduce(node, kind, axes, store))
        case ops.Gather(axis) | ops.GatherElements(axis):
            indices = node.inputs[1]
            taken = indices.rank if isinstance(node.op, ops.Gather) else 1
            at = _flat(indices.shape, here[axis : axis + taken] if isinstance(node.op, ops.Gather) else here)
            index = f"checked(x1[{at}], {first.shape[axis]}, {number}, fault)"
            below = [*here[:axis], index, *here[axis + taken :]]
            return _nest(node.shape, [f"{store} x0[{_flat(first.shape, below, keep=axis)}];"])
    raise AssertionError(f"the host cannot run {node}")


def _cast(node: Node, op: ops.Cast) -> str:
    source = node.inputs[0].dtype
    work = _work(source)
    value = f"{work}(x0[i])"
    if node.dtype is DType.BOOL:
        return f"{value} != 0"
    if source.is_float and node.dtype.is_integer:
        if op.saturate or node.dtype.itemsize == 8:
            return f"saturated<{HOST_TYPES[node.dtype]}>({value})"
        return f"truncated({value})"
    if op.saturate and source is not DType.BOOL:
        limits = DType.F32 if work == "float" else DType.F64 if work == "double" else source
        low, high = max(node.dtype.bounds[0], limits.bounds[0]), min(node.dtype.bounds[1], limits.bounds[1])
        bounds = [_number(float(n)) if source.is_float else _integer(n) for n in (low, high)]
        value = f"clipped<{work}>({value}, {', '.join(bounds)})"
    return value


def _quantize(node: Node, op: ops.Quantize) -> str:
    work, quant, result = _work(node.inputs[0].dtype), op.quant, HOST_TYPES[node.dtype]
    scaled = f"{work}(x0[i]) / {work}(scale)"
    if node.dtype.is_float:
        return f"{result}(clipped<{work}>({scaled}, {quant.low}, {quant.high}))"
    usual = (quant.rounding, quant.overflow, work) == (Rounding.HALF_EVEN, Overflow.SATURATE, "float")
    if usual and node.dtype.itemsize <= 2 and all(quant.low <= n <= quant.high for n in quant.zero_points):
        return f"{result}(nearest_within({scaled}, {quant.low} - zero, {quant.high} - zero) + zero)"
    confine = "wrapped" if quant.overflow is Overflow.WRAP else "clipped<int64_t>"
    code = f"truncated(rounded<Rounding::{quant.rounding.value}>({scaled})) + zero"
    return f"{result}({confine}({code}, {quant.low}, {quant.high}))"


def _with_scales(node: Node, codes: Node, value: str) -> list[str]:
    """Scales come as the arrays `scales` and `zeros`, so that new weights need no new code."""
    assert codes.quant
    if (axis := codes.quant.axis) is None:
        scalars = ["const double scale = scales[0];", "const int32_t zero = zeros[0];"]
        return [*scalars, *_each(node.type.size, f"y[i] = {value};")]
    channel = f"i / {math.prod(node.shape[axis + 1 :])} % {node.shape[axis]}"
    scalars = [f"const double scale = scales[{channel}];", f"const int32_t zero = zeros[{channel}];"]
    return _block(f"for (int64_t i = 0; i < {node.type.size}; ++i)", [*scalars, f"y[i] = {value};"])


def _reduce(node: Node, kind: Reduction, axes: Shape, store: str) -> list[str]:
    source = node.inputs[0]
    work = _work(source.dtype)
    identity = kind.identity(node.dtype)
    inner = [source.shape[axis] if axis in axes else 1 for axis in range(node.rank)]
    below = [f"j{axis}" if axis in axes else f"i{axis}" for axis in range(node.rank)]
    body = [f"const {work} a = x0[{_flat(source.shape, below)}];", f"{_FOLDS.get(kind, 'total += a')};"]
    start = _number(identity) if node.dtype.is_float else _integer(int(identity))
    mean = f" / {math.prod(inner)}" if kind is Reduction.MEAN else ""
    return [
        f"{work} total = {start};",
        *_nest(tuple(inner), body, "j"),
        f"{store} {HOST_TYPES[node.dtype]}(total{mean});",
    ]


def _placed(node: Node, operand: int, offsets: Sequence[int]) -> list[str]:
    shape = node.inputs[operand].shape
    target = [f"({offset} + i{axis})" if size > 1 else str(offset) for axis, (offset, size) in
              enumerate(zip(offsets, shape, strict=True))]  # fmt: skip
    copy = f"y[{_flat(node.shape, target)}] = x{operand}[{_flat(shape, _axes(len(shape)))}];"
    return _nest(shape, [copy]) if all(shape) else []


def _work(dtype: DType) -> str:
    return "double" if dtype is DType.F64 else "float" if dtype.is_float else "int64_t"


def _number(value: float) -> str:
    if math.isfinite(value):
        return repr(float(value))
    return "NAN" if math.isnan(value) else "INFINITY" if value > 0 else "-INFINITY"


def _integer(value: int) -> str:
    """C++ has no literal for the least int64."""
    return "INT64_MIN" if value == -(2**63) else f"INT64_C({value})"


def _axes(rank: int) -> list[str]:
    return [f"i{axis}" for axis in range(rank)]


def _zero_at(indices: list[str], axis: int) -> list[str]:
    return [*indices[:axis], "0", *indices[axis + 1 :]]


def _rows(shape: Shape, axis: int) -> Shape:
    return (*shape[:axis], 1, *shape[axis + 1 :])


def _flat(shape: Shape, indices: Sequence[str], keep: int | None = None) -> str:
    """The row-major position in `shape`, which broadcasts against the last of `indices`."""
    terms = []
    for axis, index in enumerate(indices[len(indices) - len(shape) :]):
        pitch = math.prod(shape[axis + 1 :])
        if (shape[axis] > 1 or axis == keep) and index != "0":
            terms.append(index if pitch == 1 else f"{index} * {pitch}")
    return " + ".join(terms) or "0"


def _each(count: int, statement: str) -> list[str]:
    return [f"for (int64_t i = 0; i < {count}; ++i) {statement}"]


def _nest(shape: Shape, body: list[str], stem: str = "i") -> list[str]:
    for axis, size in reversed(list(enumerate(shape))):
        name = f"{stem}{axis}"
        body = _block(f"for (int64_t {name} = 0; {name} < {size}; ++{name})", body)
    return body


def _block(head: str, body: list[str]) -> list[str]:
    return [f"{head} {{", *indented(body), "}"]
