"""Products in MXFP8 and MXFP4. The weights are packed beforehand, and a block of rows when it is loaded."""

from dataclasses import replace

from tilewright.counting import ceil_div
from tilewright.ir import DType, Op, ops
from tilewright.ir.ops.microscaling import MX_DEPTH, PACK, SCALE_ROWS, SCALE_SLOTS, MxScales, MxWords
from tilewright.targets.neuron.geometry import BANK, PARTITIONS
from tilewright.targets.neuron.schedule.terms import Term
from tilewright.targets.neuron.writer.arithmetic import Pending
from tilewright.targets.neuron.writer.code import Iteration
from tilewright.targets.neuron.writer.frames import AxisRange, Dim, Frame, axis_dim, even_step
from tilewright.targets.neuron.writer.integers import Int
from tilewright.targets.neuron.writer.kernel import KernelBuilder
from tilewright.targets.neuron.writer.tiles import Cut, Tile

_PACKED_TYPES = {8: "nl.float8_e4m3fn_x4", 4: "nl.float4_e2m1fn_x4"}
_BYTES_A_PIECE = {"rows": 26, "columns": 9}
"""In each partition, for one row or column of a block, with the second copy that the next turn fills."""
_BLOCK_SHARE = 0.35
"""Of SBUF, for each operand."""
_LEAST_SPLIT_ROWS = 512
"""With fewer, the cores divide the weights, which would take longer to load twice than to multiply."""


def multiply(
    k: KernelBuilder, x: Term, contracted: Dim, rows: Dim, fixed: tuple[AxisRange, ...], splits: bool
) -> None:
    code, op, columns = k.code, k.step.node.op, axis_dim(k.step.shape, -1)
    assert isinstance(op, ops.MxMatMul)
    pieces = ceil_div(contracted.size, MX_DEPTH)
    room = int(k.settings.device.sbuf_bytes_per_partition * _BLOCK_SHARE) // pieces
    by_rows = splits and (rows.size >= _LEAST_SPLIT_ROWS or columns.size <= PARTITIONS)
    by_columns = splits and not by_rows
    tall = even_step(rows.size, min(BANK, room // _BYTES_A_PIECE["rows"]), halves=by_rows)
    most = max(min(BANK, room // _BYTES_A_PIECE["columns"]) // PARTITIONS, 1)
    wide = PARTITIONS * even_step(ceil_div(columns.size, PARTITIONS), most, halves=by_columns)

    m = code.loop("m", rows.size, tall, split=by_rows)
    panel = k.panel(x, Frame(contracted.over(), (rows.over(m),), fixed), DType.BF16)
    words, scales = _quantized(k, panel, contracted.size, m.size)
    n = code.loop("n", columns.size, wide, split=by_columns)
    weights, weight_scales = (_block(k, part(op.weight_bits), n) for part in (MxWords, MxScales))
    tile = code.loop("p", n, PARTITIONS)
    cut = Cut(tile.index * PARTITIONS, tile.size)
    total = code.tile("total", DType.F32, tile.size, [m.size], psum=True)
    for slot in range(min(pieces, SCALE_SLOTS)):
        with code.scope():
            turn, start = code.loop("k", ceil_div(pieces - slot, SCALE_SLOTS)).index, slot * SCALE_ROWS
            piece = turn * SCALE_SLOTS + slot
            own = replace(weight_scales.part(turn, cut, partitions=PARTITIONS - start), first_partition=start)
            code.op(
                "nc_matmul_mx",
                dst=total,
                stationary=_packed(weights.part(piece, cut), op.weight_bits),
                moving=_packed(words.part(piece), 8),
                stationary_scale=own,
                moving_scale=scales.part(piece),
            )
    k.finish(Frame(columns.over(tile), (rows.over(m),), fixed), Pending(total))


def _block(k: KernelBuilder, packing: Op, columns: Iteration) -> Tile:
    literal = k.constants.derived(packing, k.step.node.inputs[1])
    down, across = (axis_dim(literal.view.shape, axis) for axis in (0, 1))
    return k.panel(literal, Frame(down.over(), (across.over(columns),)), literal.dtype)


def _quantized(k: KernelBuilder, panel: Tile, depth: int, rows: Int) -> tuple[Tile, Tile]:
    """The words and scales of a panel. Zeros fill its last piece."""
    code, sizes = k.code, [ceil_div(depth, MX_DEPTH), rows]
    words, scales = (
        code.tile("words", DType.U32, PARTITIONS, sizes),
        code.tile("scales", DType.U8, PARTITIONS, sizes),
    )

    def quantize(piece: Int, size: int) -> None:
        quads = code.tile("quads", DType.BF16, PARTITIONS, [rows, PACK])
        whole, rest = divmod(size, PARTITIONS)
        if size < MX_DEPTH:
            code.op("memset", dst=quads, value=0.0, engine="nisa.engine.gpsimd")
        if whole:
            source = panel.part(Cut(piece * PACK, whole)).permuted(1, 0)
            code.op("tensor_copy", dst=quads.part(None, Cut(0, whole)), src=source)
        if rest:
            source = panel.part(piece * PACK + whole, partitions=rest)
            code.op("tensor_copy", dst=quads.part(None, whole, partitions=rest), src=source)
        code.op("quantize_mx", dst=_packed(words.part(piece), 8), src=quads, dst_scale=scales.part(piece))

    full, left = divmod(depth, MX_DEPTH)
    if full:
        with code.scope():
            quantize(code.loop("q", full).index, MX_DEPTH)
    if left:
        quantize(full, left)
    return words, scales


def _packed(words: Tile, bits: int) -> str:
    return f"{words}.view({_PACKED_TYPES[bits]})"
