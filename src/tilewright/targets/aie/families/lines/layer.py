"""Which nodes the line-buffered layers claim. What they leave goes to the other families."""

from collections.abc import Iterable, Iterator, Sequence
from math import prod

from tilewright.hardware.aie.devices import Device
from tilewright.hardware.aie.mmul import Mmul
from tilewright.ir import DType, Graph, Node, ops
from tilewright.ir.ops import Reduction
from tilewright.ir.ops.integer import ZeroPointMatMul
from tilewright.targets.aie.families.common import formula
from tilewright.targets.aie.families.common.epilogue import Epilogue
from tilewright.targets.aie.families.common.formula import Formula
from tilewright.targets.aie.families.common.mmul import mmul_shapes
from tilewright.targets.aie.families.common.planes import Axis, Image
from tilewright.targets.aie.families.lines.attention import fused_attention
from tilewright.targets.aie.families.lines.conv import LineConvolution
from tilewright.targets.aie.families.lines.first import FirstConvolution, is_narrow
from tilewright.targets.aie.families.lines.formulas import keeps_order
from tilewright.targets.aie.families.lines.mean import LineMean
from tilewright.targets.aie.families.lines.pool import LinePooling
from tilewright.targets.aie.families.lines.pooled import PooledConvolution
from tilewright.targets.aie.families.lines.raster import Segment, Span, segment_of, segments_of
from tilewright.targets.aie.families.lines.sums import map_of
from tilewright.targets.aie.families.lines.tail import Tail
from tilewright.targets.aie.families.lines.upsample import upsampling
from tilewright.targets.aie.families.rewrites.reductions import adds_up_rows
from tilewright.targets.aie.families.rewrites.views import comes_from_host
from tilewright.targets.aie.model.layer import CHANNEL_GRAIN, Layer

OPS = (ops.Conv, ops.MatMul, ZeroPointMatMul, ops.Pool, ops.Reduce, *formula.OPS)

_MOST_COLUMN_TAPS = 11
_MOST_POOLED_TAPS = 49
"""Both are straight-line code."""
_POOLED_TYPES = (DType.I8, DType.U8, DType.I16, DType.U16, DType.BF16)
_USUAL_TILES = 48
"""The most for one layer, unless it is much of the network. Each further split costs the search time."""
_FEW_PRODUCTS = 128
"""For each result, as at the end of a ResNet's early bottlenecks. Residuals there jam the routes."""
_RESIDENT_BYTES, _WELL_USED = 96 << 10, 512
"""Weights that are this small, or that each meet so many pixels, need few more tiles if none is streamed."""


def claim(node: Node, graph: Graph, device: Device) -> Layer | None:
    """The first of the offers that fits a tile."""
    offers: Iterable[Layer | None]
    match node.op:
        case ops.Conv() as op:
            offers = _convolutions(node, op, graph, device)
        case ops.MatMul() if node.inputs[1].is_constant:
            offers = dense_offers(LineConvolution, node, graph, device)
        case ops.MatMul() | ZeroPointMatMul():
            offers = [fused_attention(node, graph, device)]
        case ops.Pool() as op:
            offers = [_pooling(node, op, device)]
        case ops.Reduce():
            offers = [LineMean(Epilogue.after(node, graph, "acc32"), device)] if adds_up_rows(node) else []
        case ops.Broadcast():
            offers = [upsampling(node, device)]
        case _:
            offers = [_elementwise(node, graph, device)]
    return first_fitting(offers, device)


def first_fitting(offers: Iterable[Layer | None], device: Device) -> Layer | None:
    for layer in filter(None, offers):
        if any(split.memory <= device.tile_bytes for split in layer.splits(device.tiles)):
            return layer
    return None


def is_upsampling(node: Node, graph: Graph, device: Device) -> bool:
    return isinstance(node.op, ops.Broadcast) and claim(node, graph, device) is not None


def _plane_mmul(node: Node, device: Device, factors: DType | None = None) -> Mmul | None:
    """The tallest shape that takes a plane of channels and gives one, if the weights are constants."""
    x, weights = node.inputs[:2]
    if not all(operand.is_constant for operand in node.inputs[1:]):
        return None
    shapes = mmul_shapes(device, factors or x.dtype, factors or weights.dtype, node.dtype)
    return next((each for each in shapes if each.k == each.n == CHANNEL_GRAIN), None)


def _convolutions(node: Node, op: ops.Conv, graph: Graph, device: Device) -> Iterator[Layer]:
    x, image = node.inputs[0], Image.of(node, op.window)
    if image.across.taps > _MOST_COLUMN_TAPS or not _has_plain_groups(node, op):
        return
    if op.groups == 1 and is_narrow(x, image) and comes_from_host(x):
        in_parts = x.dtype is node.inputs[1].dtype is DType.F32 and not op.fill
        if mmul := _plane_mmul(node, device, DType.BF16 if in_parts else None):
            whole = [Segment(x, Span(0, 1))]
            yield from _with_tails(FirstConvolution, node, whole, image, mmul, graph, device)
    if mmul := _plane_mmul(node, device):
        segments = segments_of(x) if op.groups == 1 else [segment_of(x)]
        yield from _with_tails(LineConvolution, node, segments, image, mmul, graph, device)


def _has_plain_groups(node: Node, op: ops.Conv) -> bool:
    """Whether each group is whole planes, or lies within one."""
    depth, width = node.inputs[0].shape[-1] // op.groups, node.shape[-1] // op.groups
    is_inside = depth == width and CHANNEL_GRAIN % depth == 0
    return op.groups == 1 or is_inside or depth % CHANNEL_GRAIN == width % CHANNEL_GRAIN == 0


def dense_offers(kind: type[LineConvolution], node: Node, graph: Graph, device: Device) -> Iterator[Layer]:
    x, weights = node.inputs[:2]
    if weights.rank == 2 and (mmul := _plane_mmul(node, device)):
        tokens = kind.dense_raster(x.shape)
        image = Image(1, Axis(tokens.rows, tokens.rows), Axis(tokens.width, tokens.width))
        yield from _with_tails(kind, node, segments_of(x), image, mmul, graph, device)


def _with_tails(
    kind: type[LineConvolution],
    node: Node,
    segments: Sequence[Segment],
    image: Image,
    mmul: Mmul,
    graph: Graph,
    device: Device,
) -> Iterator[Layer]:
    """With as much as can join the layer, and then with less."""
    epilogue, tiles = Epilogue.after(node, graph, mmul.tag), _most_tiles(node, graph, device)
    may_add = _stays_in_tiles(node) and not _is_mostly_streams(node)
    tails = [Tail.after(epilogue.nodes[-1], graph, device, may_read=x) for x in (may_add, False)]
    may_pool = isinstance(node.op, ops.Conv) and _stays_in_tiles(node)
    if pool := _pooling_after(epilogue.nodes[-1], graph, device) if may_pool else None:
        yield PooledConvolution(kind(segments, image, mmul, epilogue, None, device, tiles), pool)
    for tail in (*filter(None, tails), None):
        # One tensor cannot reach a layer at two paces.
        if not (tail and tail.residual and any(x.value is tail.residual.value for x in segments)):
            yield kind(segments, image, mmul, epilogue, tail, device, tiles)


def _pooling_after(results: Node, graph: Graph, device: Device) -> LinePooling | None:
    user = graph.sole_user(results)
    if user is None or not isinstance(user.op, ops.Pool):
        return None
    pool = _pooling(user, user.op, device)
    return pool if pool and pool.tiles_the_image else None


def _stays_in_tiles(node: Node) -> bool:
    """Whether the layer can give a residual the input that its weights might stream through."""
    return node.inputs[1].type.nbytes <= _RESIDENT_BYTES or prod(node.shape[:-1]) >= _WELL_USED


def _is_mostly_streams(node: Node) -> bool:
    """Whether it widens a tensor with few products, and so takes many chains, each with a stream."""
    *window, width = node.inputs[1].shape
    return prod(window) <= _FEW_PRODUCTS and width > max(prod(window), _FEW_PRODUCTS)


def _most_tiles(node: Node, graph: Graph, device: Device) -> int:
    """Twice the layer's share of the array. Floats take four times as long as codes, or longer."""

    def effort(each: Node) -> int:
        return each.op.operations(each) * each.inputs[0].dtype.itemsize ** 2

    products = (each for each in graph.nodes if isinstance(each.op, ops.Conv | ops.MatMul))
    return max(_USUAL_TILES, min(device.tiles, 2 * device.tiles * effort(node) // sum(map(effort, products))))


def _elementwise(node: Node, graph: Graph, device: Device) -> Layer | None:
    found = Formula.starting_with(node, graph)
    return map_of(found, device) if found and keeps_order(found) else None


def _pooling(node: Node, op: ops.Pool, device: Device) -> LinePooling | None:
    image = Image.of(node, op.window)
    if op.kind not in (Reduction.MAX, Reduction.MIN) or node.dtype not in _POOLED_TYPES:
        return None
    return (
        LinePooling(node, image, op.kind is Reduction.MAX, device)
        if image.taps <= _MOST_POOLED_TAPS
        else None
    )
