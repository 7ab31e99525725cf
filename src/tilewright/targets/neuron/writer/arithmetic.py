"""Arithmetic on the tiles of one frame.

An operation is held back until its result is needed, so that several can share one instruction: two with
scalars, a scalar and a tile, or a scale and a bias before a function.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

from tilewright.hardware.neuron import Capability, Device
from tilewright.ir import DType
from tilewright.targets.neuron.writer.code import Code
from tilewright.targets.neuron.writer.frames import Frame
from tilewright.targets.neuron.writer.tiles import Tile, type_text

_COMMUTATIVE = frozenset(("add", "multiply", "maximum", "minimum", "equal", "not_equal"))


class Stage(NamedTuple):
    op: str
    operand: float | Tile
    reverse: bool = False


@dataclass(frozen=True)
class Pending:
    """One instruction that has not been written yet."""

    data: Tile
    stages: tuple[Stage, ...] = ()
    """Operations with a number or a column."""
    closing: Stage | str | None = None
    """An operation with a whole tile, or a function of the Scalar engine."""
    dtype: DType = DType.F32

    @property
    def is_open(self) -> bool:
        return self.closing is None and self.dtype is DType.F32

    @property
    def is_bare_product(self) -> bool:
        multiplies = isinstance(self.closing, Stage) and self.closing.op == "multiply"
        return multiplies and not self.stages and self.dtype is DType.F32


Value: TypeAlias = float | Tile | Pending


class Arithmetic:
    def __init__(self, code: Code, device: Device, frame: Frame) -> None:
        self.code = code
        self.frame = frame
        self._device = device

    def new(self, dtype: DType = DType.F32, stem: str = "t", column: bool = False) -> Tile:
        return self.code.tile(stem, dtype, self.frame.partitions, () if column else self.frame.sizes)

    def binary(self, op: str, a: Value, b: Value) -> Value:
        reverse = _breadth(a) < _breadth(b) or (_breadth(a) == _breadth(b) and _is_open(b) > _is_open(a))
        if reverse:
            a, b = b, a
        reverse = reverse and op not in _COMMUTATIVE
        if _breadth(b) == 2:
            return replace(self._open(a, 1), closing=Stage(op, self.tile(b), reverse))
        # A product with a tile can take one more factor in the same instruction.
        scaled = op == "multiply" and isinstance(a, Pending) and a.is_bare_product
        base = a if scaled and isinstance(a, Pending) else self._open(a, 1)
        operand = float(b) if isinstance(b, int | float) else self.tile(b, DType.F32)
        return replace(base, stages=(*base.stages, Stage(op, operand, reverse)))

    def add(self, a: Value, b: Value) -> Value:
        return a if b == 0 else self.binary("add", a, b)

    def subtract(self, a: Value, b: Value) -> Value:
        return self.add(a, -b) if isinstance(b, int | float) else self.binary("subtract", a, b)

    def multiply(self, a: Value, b: Value) -> Value:
        return a if b == 1 else self.binary("multiply", a, b)

    def clip(self, x: Value, low: float, high: float) -> Value:
        return self.binary("minimum", self.binary("maximum", x, low), high)

    def function(self, name: str, x: Value) -> Value:
        if isinstance(x, Pending) and x.is_open and self._scale_and_bias(x) is not None:
            return replace(x, closing=name)
        return Pending(self.tile(x), closing=name)

    def reciprocal(self, x: Value) -> Tile:
        """On the Vector engine, which is exact over the whole range."""
        source = self.tile(x)
        result = self.new(column=source.is_column)
        self.code.op("reciprocal", dst=result, data=source)
        return result

    def inverse_root(self, x: Value) -> Tile:
        """On GpSimd, which takes four times as long as the Scalar engine but has no limit to its range."""
        source = self.hold(x)
        result = self.new(column=source.is_column)
        self.code.op("tensor_scalar", dst=result, data=source, op0="nl.rsqrt", operand0=0.0)
        return result

    def pairwise(self, op: str, a: Value, b: Value, dtype: DType) -> Tile:
        """Both operands as tiles of `dtype`. With 32-bit integers this is exact, and it alone has `power`."""
        column = max(_breadth(a), _breadth(b)) < 2
        first, second = (self.hold(x, dtype) if column else self.full(self.hold(x, dtype)) for x in (a, b))
        result = self.new(dtype, column=column)
        self.code.op("tensor_tensor", dst=result, data1=first, data2=second, op=f"nl.{op}")
        return result

    def select(self, condition: Value, chosen: Value, otherwise: Value, dtype: DType = DType.F32) -> Tile:
        predicate = self.full(self.hold(condition, DType.U8))
        source = self.full(self.hold(chosen, dtype))
        result = self.write(otherwise, self.new(dtype))
        self.code.op("tensor_copy_predicated", dst=result, src=source, predicate=predicate)
        return result

    def rounded(self, x: Value, dtype: DType) -> Value:
        """The value as `dtype` holds it. Floats become integers by rounding to even, and saturate."""
        if isinstance(x, int | float):
            return x
        if dtype is DType.F32:
            return self.tile(x) if isinstance(x, Pending) and x.dtype is not DType.F32 else x
        if x.dtype is dtype:
            return x
        if isinstance(x, Pending) and x.dtype is DType.F32:
            return replace(x, dtype=dtype)
        return Pending(self.tile(x), dtype=dtype)

    def reinterpreted(self, x: Tile, dtype: DType) -> Tile:
        """The same bits as another type of that size. A converting copy would go through FP32."""
        result = self.new(dtype, column=x.is_column)
        self.code.op("tensor_copy", dst=result, src=f"{x}.view({type_text(dtype)})")
        return result

    def masked(self, x: Tile, mask: int, dtype: DType) -> Tile:
        """Some of the bits of a 32-bit value, as any type of that size."""
        result = self.new(dtype, column=x.is_column)
        dst, data = (t if t.dtype is DType.I32 else f"{t}.view(nl.int32)" for t in (result, x))
        self.code.op("tensor_scalar", dst=dst, data=data, op0="nl.bitwise_and", operand0=mask)
        return result

    def tile(self, x: Value, dtype: DType | None = None) -> Tile:
        """The value in a tile, which may be a column and may lie in PSUM."""
        if isinstance(x, Tile) and dtype in (None, x.dtype):
            return x
        own = DType.F32 if isinstance(x, int | float) else x.dtype
        return self.write(x, self.new(dtype or own, column=_breadth(x) < 2))

    def hold(self, x: Value, dtype: DType | None = None) -> Tile:
        """The value in SBUF, where any instruction can use it any number of times."""
        held = self.tile(x, dtype)
        return self.write(held, self.new(held.dtype, column=held.is_column)) if held.in_psum else held

    def full(self, x: Value, dtype: DType | None = None) -> Tile:
        """The value with an element for each of the frame's."""
        tile = self.tile(x, dtype)
        return tile.repeated(self.frame.sizes) if tile.is_column else tile

    def dense(self, x: Value, dtype: DType | None = None) -> Tile:
        """The value in SBUF, in the order of the frame, as DMA and the Tensor engine need it."""
        ready = isinstance(x, Tile) and len(x.runs) == len(self.frame.free) and x.is_in_order
        if isinstance(x, Tile) and ready and dtype in (None, x.dtype) and not x.in_psum:
            return x
        return self.write(x, self.new(dtype or (DType.F32 if isinstance(x, int | float) else x.dtype)))

    def write(self, x: Value, dst: Tile) -> Tile:
        if isinstance(x, int | float):
            self.code.op("memset", dst=dst, value=float(x) if dst.dtype.is_float else int(x))
            return dst
        if isinstance(x, Pending):
            rounds_twice = x.dtype not in (DType.F32, dst.dtype)
            if not rounds_twice and x.data.is_column == dst.is_column:
                self._instruction(x, dst)
                return dst
            x = self.tile(x)
        self._instruction(Pending(x if dst.is_column else self.full(x)), dst)
        return dst

    def reduce(self, op: str, x: Value, axes: int = 1, negate: bool = False) -> Tile:
        """Along the last free axes."""
        sums_rows = op == "add" and not negate and axes == len(self.frame.free)
        if sums_rows and isinstance(x, Pending) and (total := self._summed_on_the_way(x)):
            return total
        data = self.full(x)
        rank = len(data.runs)
        result = self.code.tile(
            {"add": "total", "multiply": "product"}.get(op, op),
            DType.F32,
            data.partitions,
            data.sizes[: rank - axes],
        )
        along = tuple(range(rank - axes + 1, rank + 1))
        listed = along[0] if axes == 1 else along
        self.code.op(
            "tensor_reduce", dst=result, op=f"nl.{op}", data=data, axis=listed, negate=negate or None
        )
        return result

    def summed(
        self,
        name: str,
        x: Tile,
        bias: float | Tile | None,
        dst: Tile,
        scale: float | Tile = 1.0,
        total: Tile | None = None,
    ) -> Tile:
        """Write a function of `scale * x + bias` to `dst`, and give the sums of its rows."""
        total = total or self.new(stem="total", column=True)
        self.code.op(
            "activation", dst=dst, op=f"nl.{name}", data=x, bias=bias, scale=None if scale == 1 else scale,
            reduce_op="nl.add", reduce_res=total, reduce_cmd="nisa.reduce_cmd.reset_reduce",
        )  # fmt: skip
        return total

    def _summed_on_the_way(self, x: Pending) -> Tile | None:
        """The Scalar engine sums the values of a function, or squares, at no further cost."""
        if x.dtype is not DType.F32 or x.data.is_column or x.data.sizes != tuple(self.frame.sizes):
            return None
        if isinstance(x.closing, str):
            scale, bias = self._scale_and_bias(x) or (None, None)
            return self.summed(x.closing, x.data, bias, self.new(), 1.0 if scale is None else scale)
        if x.is_bare_product and isinstance(x.closing, Stage) and x.closing.operand == x.data:
            return self.summed("square", x.data, None, self.new())
        return None

    def _open(self, x: Value, most_stages: int) -> Pending:
        if isinstance(x, Pending) and x.is_open and len(x.stages) <= most_stages:
            return x
        return Pending(self.tile(x))

    def _scale_and_bias(self, x: Pending) -> tuple[float | Tile | None, float | Tile | None] | None:
        """The stages as the Scalar engine's `data * scale + bias`, if they have that form."""
        if [stage.op for stage in x.stages] not in ([], ["multiply"], ["add"], ["multiply", "add"]):
            return None
        operands = {stage.op: stage.operand for stage in x.stages}
        if isinstance(operands.get("add"), float) and not self._device.has(Capability.IMMEDIATE_BIAS):
            return None
        return operands.get("multiply"), operands.get("add")

    def _relieves_vector(self, x: Pending, dst: Tile) -> bool:
        """A lone sum or product of FP32 tiles is rounded alike on both engines, and is as fast on either."""
        is_lone = x.closing is None and len(x.stages) == 1 and not dst.is_column
        return is_lone and x.data.dtype is DType.F32 and dst.dtype.is_float and self.code.vector_is_busier

    def _instruction(self, x: Pending, dst: Tile) -> None:
        op, closing = self.code.op, x.closing
        affine = self._scale_and_bias(x)
        # The Scalar engine empties PSUM where it can, as the Vector engine has all the other work.
        drains = x.data.in_psum and closing is None and dst.dtype.is_float
        if affine is not None and (isinstance(closing, str) or drains or self._relieves_vector(x, dst)):
            op(
                "activation",
                dst=dst,
                op=f"nl.{closing or 'copy'}",
                data=x.data,
                scale=affine[0],
                bias=affine[1],
            )
        elif isinstance(closing, Stage) and not x.stages:
            a, b = (closing.operand, x.data) if closing.reverse else (x.data, closing.operand)
            op("tensor_tensor", dst=dst, data1=a, data2=b, op=f"nl.{closing.op}")
        elif x.stages:
            arguments: dict[str, object] = {}
            for place, stage in enumerate((*x.stages, closing) if isinstance(closing, Stage) else x.stages):
                arguments[f"op{place}"] = f"nl.{stage.op}"
                arguments[f"operand{place}"] = stage.operand
                arguments[f"reverse{place}"] = stage.reverse or None
            op("scalar_tensor_tensor" if closing else "tensor_scalar", dst=dst, data=x.data, **arguments)
        else:
            op("tensor_copy", dst=dst, src=x.data)


def _breadth(x: Value) -> int:
    """0 for a number, 1 for a column and 2 for a whole tile."""
    if isinstance(x, int | float):
        return 0
    return 1 if (x.data if isinstance(x, Pending) else x).is_column else 2


def _is_open(x: Value) -> bool:
    return isinstance(x, Pending) and x.is_open and len(x.stages) == 1
