"""The C++ that makes one matrix, a few blocks of 4 x 8 at a time. What only it reads stays in registers."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tilewright.counting import round_up
from tilewright.hardware.aie.devices import Device
from tilewright.ir import Array, DType, Rounding
from tilewright.ir.ops import integer
from tilewright.ir.parameter import values_of
from tilewright.targets.aie.families.common.epilogue import ROUNDING_MODES
from tilewright.targets.aie.families.common.formula import Table
from tilewright.targets.aie.families.network.matrices import (
    BLOCK_ROWS,
    PANEL,
    Linear,
    Map,
    Matrix,
    Pairs,
    Term,
    Unsuited,
    Window,
)
from tilewright.targets.aie.families.network.routine import ROWS, STEP, Nest, Pool
from tilewright.targets.aie.model.layer import C_TYPES

_LANES = BLOCK_ROWS * PANEL
_HELD_REGISTERS = 4
"""Of the 12 vector registers, how many may hold one operand of a product from pass to pass."""
_TABLE_SHARE = 3
"""One block of weights in so many. Biases and multipliers take the rest of that bank's time."""
_TOGETHER = 2
"""Blocks of rows that share each load of weights. Two keep the multiplier busy."""


@dataclass(frozen=True)
class Memory:
    """Where a routine finds things."""

    samples: int
    arrays: Mapping[Matrix, str]
    """The matrices that are stored."""
    weights: Pool
    table: Pool
    device: Device

    def rows(self, matrix: Matrix) -> int:
        """Those that are computed."""
        return round_up(self.samples * matrix.rows, BLOCK_ROWS)

    def stride(self, matrix: Matrix) -> int:
        return stride(matrix, self.samples)


def stride(matrix: Matrix, samples: int) -> int:
    """The elements of a panel."""
    return PANEL * round_up(samples * matrix.rows, PANEL if matrix.is_right_operand else BLOCK_ROWS)


class _Value(NamedTuple):
    names: list[str]
    """One for each block of a pass."""
    dtype: DType
    is_sum: bool = False
    """Whether it is still in the accumulators."""
    held_as: DType | None = None
    """The type of its lanes, where that may be wider than `dtype`."""


def nest_of(matrix: Matrix, memory: Memory) -> Nest:
    return _Writer(matrix, memory).nest


class _Writer:
    def __init__(self, result: Matrix, memory: Memory) -> None:
        self._memory, self._result = memory, result
        rows = memory.rows(result)
        together = _TOGETHER if rows % (_TOGETHER * BLOCK_ROWS) == 0 else 1
        self.nest = nest = Nest(result.panels, rows, together * BLOCK_ROWS)
        self._rows = nest.row_names
        self._roundings = set(self._modes(result))
        if len(self._roundings) == 1:
            nest.do(f"aie::set_rounding({ROUNDING_MODES[next(iter(self._roundings))].text});", STEP)
        size = result.dtype.itemsize
        for row, name in zip(self._rows, self._as(self._made(result), result.dtype), strict=True):
            nest.do(f"aie::store_v({self._at(result, 'panel', row)}, {name});", ROWS, data=size)

    def _modes(self, matrix: Matrix) -> list[Rounding]:
        inner = [x for x in matrix.operands if x not in self._memory.arrays]
        own = [matrix.node.op] if isinstance(matrix.source, Map) else []
        found = [op.quant.rounding for op in own if isinstance(op, integer.Requantize)]
        return found + [mode for x in inner for mode in self._modes(x)]

    def _at(self, matrix: Matrix, panel: str, row: str) -> str:
        return f"{self._memory.arrays[matrix]} + {panel} * {self._memory.stride(matrix)} + {row} * {PANEL}"

    def _load(self, matrix: Matrix, panel: str, row: str, lanes: int = _LANES, level: int = STEP) -> str:
        text = f"aie::load_v<{lanes}>({self._at(matrix, panel, row)})"
        return self.nest.let("x", text, level, data=lanes * matrix.dtype.itemsize / _LANES)

    def _each(self, stem: str, form: str, *operands: Sequence[str], **work: float) -> list[str]:
        return [
            self.nest.let(stem, form.format(*names), STEP, **work) for names in zip(*operands, strict=True)
        ]

    def _as(self, value: _Value, dtype: DType) -> list[str]:
        kind = C_TYPES[dtype]
        if value.is_sum:
            work = {"move": 2} if dtype.itemsize == 4 else {"store": dtype.itemsize}
            return self._each("v", f"{{}}.to_vector<{kind}>()", value.names, **work)
        if (value.held_as or value.dtype) is dtype:
            return value.names
        return self._each("v", f"tw::lanes::as<{kind}>({{}})", value.names, move=1)

    def _factor(self, value: _Value) -> list[str]:
        """In a type that the multiplier takes into 64 bits."""
        return self._as(value, DType.I16 if value.dtype.itemsize == 1 else value.dtype)

    def _constant(self, values: Array, dtype: DType) -> list[str]:
        kind, table = C_TYPES[dtype], self._memory.table
        if values.size == 1:
            return [self.nest.let("c", f"tw::net::all<{kind}>({table.word(values.item())})")] * len(
                self._rows
            )
        by_row, by_panel = (size > 1 for size in values.shape)
        grid = np.tile(values, (self._memory.samples if by_row else BLOCK_ROWS, 1 if by_panel else PANEL))
        blocks = _in_blocks(grid, BLOCK_ROWS).swapaxes(0, 1)
        start, size = table.add(blocks.astype(dtype.numpy)), _LANES * dtype.itemsize // 4
        start += f" + panel * {blocks.shape[1] * size}" * by_panel
        places = [f"{start} + {row} * {size // BLOCK_ROWS}" if by_row else start for row in self._rows]
        return self._each("c", f"tw::net::constant<{kind}, {_LANES}>({{}})", places, table=dtype.itemsize)

    def _read(self, window: Window | Array) -> _Value:
        if not isinstance(window, Window):
            dtype = DType.I16 if np.abs(window.astype(np.int64)).max() < 1 << 15 else DType.I32
            return _Value(self._constant(window, dtype), dtype)
        matrix = window.matrix
        if matrix not in self._memory.arrays:
            return self._made(matrix)
        panel = f"(panel + {window.first_panel})" if window.first_panel else "panel"
        return _Value([self._load(matrix, panel, row) for row in self._rows], matrix.dtype)

    def _made(self, matrix: Matrix) -> _Value:
        source, op = matrix.source, matrix.node.op
        if isinstance(source, Linear):
            return _Value(self._linear(source), matrix.dtype, is_sum=True)
        if isinstance(source, Pairs):
            return _Value(self._pairs(source), matrix.dtype, is_sum=True)
        assert isinstance(source, Map)
        if isinstance(op, integer.Requantize):
            return self._requantize(op, op.is_shift(matrix.node), source.operands)
        values = list(map(self._read, source.operands))
        if isinstance(op, integer.Product):
            return _Value(self._product(values, op.zero_points), DType.I32, is_sum=True)
        entries = values_of(matrix.node.inputs[1])
        words = Table(entries.astype(np.int16) if entries.itemsize == 1 else entries).words(
            self._memory.device
        )
        tables = f"{self._memory.table.add(words)}, {self._memory.weights.add(words)}"
        form = f"tw::net::look_up<{C_TYPES[matrix.dtype]}>({{}}, {tables})"
        codes = self._as(values[0], matrix.node.inputs[0].dtype)
        return _Value(self._each("v", form, codes, table=8, weights=8, move=8), matrix.dtype)

    def _step(self, kind: str, sums: list[str] | None, a: list[str], b: list[str], cycles: int) -> list[str]:
        if sums is None:
            return self._each("s", f"{kind}::mul({{}}, {{}})", a, b, multiply=cycles)
        return self._each("s", f"{kind}::mac({{}}, {{}}, {{}})", sums, a, b, multiply=cycles)

    def _linear(self, source: Linear) -> list[str]:
        first = source.terms[0]
        types = first.matrix.dtype, DType.of(first.weights.dtype)
        kind = f"tw::net::Sums<{', '.join(C_TYPES[x] for x in types[:: -1 if source.mixes_rows else 1])}>"
        sums = None
        if source.bias is not None:
            sums = self._each("s", f"{kind}::from({{}})", self._constant(source.bias, DType.I32))
        for term in source.terms:
            for a, b in self._from_left(term) if source.mixes_rows else self._from_right(term):
                sums = self._step(kind, sums, a, b, types[0].itemsize * types[1].itemsize)
        assert sums
        return sums

    def _from_right(self, term: Term) -> Iterator[tuple[list[str], list[str]]]:
        firsts, blocks = _band(term.weights, term.used, PANEL)
        depth, size, memory = blocks.shape[1], blocks[0, 0].nbytes, self._memory
        first, kind = self.nest.entry(firsts, "panel"), C_TYPES[DType.of(blocks.dtype)]
        held_bytes = depth * len(self._rows) * _LANES * term.matrix.dtype.itemsize
        data_level, weight_level = (_level_for(count) for count in (held_bytes, depth * size))
        # Weights that meet one block of rows are bound by their bank, so the table's bank takes a share.
        moved = depth // _TABLE_SHARE * (self.nest.rows == BLOCK_ROWS)
        places: dict[int, tuple[Pool, str]] = {}
        for pool, steps in (
            (memory.table, range(0, moved * _TABLE_SHARE, _TABLE_SHARE)),
            (memory.weights, range(depth)),
        ):
            own = [k for k in steps if k not in places]
            start, pitch = pool.add(blocks[:, own]), size // pool.dtype.itemsize
            places |= {
                k: (pool, f"{start} + panel * {len(own) * pitch} + {n * pitch}") for n, k in enumerate(own)
            }
        for k, (pool, place) in sorted(places.items()):
            data = [self._load(term.matrix, _plus(first, k), x, level=data_level) for x in self._rows]
            text, loads = f"tw::net::constant<{kind}, 64>({place})", {pool.name: size / _LANES}
            yield data, [self.nest.let("w", text, weight_level, **loads)] * len(self._rows)

    def _from_left(self, term: Term) -> Iterator[tuple[list[str], list[str]]]:
        each_sample = np.eye(self._memory.samples, dtype=np.bool_)
        weights = np.kron(each_sample, term.weights)
        firsts, blocks = _band(weights, np.kron(each_sample, term.used), BLOCK_ROWS)
        start, depth, size = (
            self._memory.weights.add(blocks.swapaxes(2, 3)),
            blocks.shape[1],
            blocks[0, 0].nbytes,
        )
        kind, level = C_TYPES[DType.of(blocks.dtype)], _level_for(depth * 64 * term.matrix.dtype.itemsize)
        # Where a row is spread over all the others, every block is the same, and is made once.
        rows = (
            ["0"] * len(self._rows) if len(set(firsts)) == 1 and (blocks == blocks[0]).all() else self._rows
        )
        tops = [
            str(firsts[int(row) // BLOCK_ROWS]) if row.isdigit() else self.nest.entry(firsts, f"{row} / 4")
            for row in rows
        ]

        for k in range(depth):
            form = (
                f"tw::net::constant<{kind}, 32>({start} + {{}} * {depth * size // BLOCK_ROWS} + {k * size})"
            )
            yield (
                [self.nest.let("w", form.format(x), level, weights=size / _LANES) for x in rows],
                [self._load(term.matrix, "panel", f"{_plus(x, k)} * 8", 64, level) for x in tops],
            )

    def _pairs(self, source: Pairs) -> list[str]:
        left, right, nest = source.left, source.right, self.nest
        kind, sums = f"tw::net::Sums<{C_TYPES[left.dtype]}, {C_TYPES[right.dtype]}>", None
        ours, theirs = nest.entry(source.left_panels, "panel"), nest.entry(source.right_panels, "panel")
        tops = [
            f"{row} / {left.rows} * {right.rows}" if self._memory.samples > 1 else "0" for row in self._rows
        ]
        down = nest.entry(source.right_rows, "panel") if source.right_rows else ""
        level = _level_for(source.depth * 64)
        for k in range(source.depth):
            if down:
                b = [self._load(right, _plus(theirs, k), f"({top} + {down})", 64, level) for top in tops]
                b = self._each("t", "aie::transpose({}, 8, 8)", b, move=1)
            else:
                b = [self._load(right, theirs, _plus(top, k * PANEL), 64, level) for top in tops]
            sums = self._step(kind, sums, [self._load(left, _plus(ours, k), x) for x in self._rows], b, 1)
        assert sums
        return sums

    def _product(self, values: Sequence[_Value], zero_points: Sequence[int]) -> list[str]:
        factors = []
        for value, zero_point in zip(values, zero_points, strict=True):
            dtype = DType.I16 if value.dtype.itemsize == 1 else DType.I32 if zero_point else value.dtype
            names = self._as(value, dtype)
            if zero_point:
                zeros = self._constant(np.array([[zero_point]]), dtype)
                names = self._each("v", "aie::sub({}, {})", names, zeros, move=1)
            factors.append(names)
        if all(value.dtype.itemsize == 1 for value in values):
            return self._each("s", "aie::mul<acc32>({}, {})", *factors, multiply=1)
        return self._each("s", "aie::mul<acc64>({}, {})", *factors, multiply=2)

    def _requantize(
        self, op: integer.Requantize, is_shift: bool, operands: Sequence[Window | Array]
    ) -> _Value:
        offset, *terms = operands
        assert not isinstance(offset, Window)
        values = list(map(self._read, terms[::2]))
        work = op.dtype if not op.zero_point else DType.I16 if op.dtype.itemsize == 1 else DType.I32
        if op.zero_point and op.dtype.itemsize > 2:
            raise Unsuited(f"{self._result.node.layer} gives 32-bit codes with a zero point")
        # A 32-bit accumulator cannot be shifted on its way to 32-bit lanes.
        if is_shift and values[0].is_sum and (work.itemsize < 4 or values[0].dtype is DType.I64):
            return self._confined(op, values[0].names, work, cost=work.itemsize)
        multipliers = list(map(self._read, terms[1::2]))
        reach = float(np.abs(offset.astype(np.float64)).max()) * 2**op.offset_shift
        reach += sum(_largest(x.dtype) * _largest(m.dtype) for x, m in zip(values, multipliers, strict=True))
        is_narrow = reach < 2**31 and work.itemsize < 4
        tag, sums = "acc32" if is_narrow else "acc64", None
        if offset.any():
            shift = f", {self._scalar(op.offset_shift)}" if not is_narrow else ""
            starts = self._constant(offset.astype(np.int64) << op.offset_shift * is_narrow, DType.I32)
            sums = self._each("s", f"aie::accum<{tag}, 32>({{}}{shift})", starts, move=2)
        # Terms that are the same for every row come first, so that their sum leaves the inner loop.
        pairs = sorted(zip(values, multipliers, strict=True), key=lambda x: self.nest.level_of(x[0].names[0]))
        for value, multiplier in pairs:
            factors = self._narrowed(value, op) if value.dtype is DType.I64 else self._factor(value)
            halves = [1 + (x.dtype.itemsize > 2) for x in (value, multiplier)]
            cost = {"multiply": (2 - is_narrow) * halves[0] * halves[1], "move": 6 * (sum(halves) - 2)}
            form = f"aie::mul<{tag}>({{}}, {{}})" if sums is None else "tw::lanes::mac({}, {}, {})"
            sums = self._each("s", form, *filter(None, [sums]), factors, multiplier.names, **cost)
        assert sums
        return self._confined(op, sums, work, cost=work.itemsize if is_narrow else 2)

    def _scalar(self, value: int) -> str:
        return self.nest.let("shift", self._memory.table.word(value))

    def _narrowed(self, value: _Value, op: integer.Requantize) -> list[str]:
        """The multiplier takes 32 bits. Wider sums round to odd, so that the final rounding is exact."""
        mode = ROUNDING_MODES[op.quant.rounding].text
        form = f"tw::net::rounded_to_odd<{mode}>({{}}, {self._scalar(op.pre_shift)})"
        return self._each("v", form, value.names, store=8, move=4)

    def _confined(self, op: integer.Requantize, sums: list[str], work: DType, cost: int) -> _Value:
        form = f"{{}}.to_vector<{C_TYPES[work]}>({self._scalar(op.shift)})"
        if len(self._roundings) > 1:
            form = f"(aie::set_rounding({ROUNDING_MODES[op.quant.rounding].text}), {form})"
        names = self._each("v", form, sums, store=cost)
        (least, greatest), zero = work.bounds, op.zero_point
        for function, value, is_needed in (
            ("max", op.low - zero, op.low - zero > least),
            ("min", op.high - zero, op.high - zero < greatest),
            ("add", zero, zero != 0),
        ):
            if is_needed:
                bounds = self._constant(np.array([[value]]), work)
                names = self._each("v", f"aie::{function}({{}}, {{}})", names, bounds, move=1)
        return _Value(names, op.dtype, held_as=work)


def _largest(dtype: DType) -> int:
    return max(map(abs, dtype.bounds))


def _plus(text: str, number: int) -> str:
    return str(int(text) + number) if text.isdigit() else f"({text} + {number})" if number else text


def _level_for(held_bytes: int) -> int:
    """An operand leaves the inner loop only if the registers can hold it."""
    return STEP if held_bytes <= _HELD_REGISTERS * 64 else ROWS


def _in_blocks(values: Array, rows: int, columns: int = PANEL) -> Array:
    """As [blocks down, blocks across, rows, columns], padded with zeros."""
    padded = np.pad(values, [(0, -len(values) % rows), (0, -values.shape[1] % columns)])
    return padded.reshape(len(padded) // rows, rows, -1, columns).swapaxes(1, 2)


def _band(weights: Array, used: Array, width: int) -> tuple[list[int], Array]:
    """For each `width` results: the first block of operands that they need, and as many as any need."""
    blocks, needed = _in_blocks(weights, PANEL, width), _in_blocks(used, PANEL, width).max((2, 3))
    firsts, ends = needed.argmax(0), len(needed) - needed[::-1].argmax(0)
    depth = int(np.where(needed.any(0), ends - firsts, 1).max())
    starts = np.minimum(firsts, len(needed) - depth).tolist()
    return starts, np.stack([blocks[first : first + depth, n] for n, first in enumerate(starts)])
