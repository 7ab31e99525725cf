"""Which nodes the line-buffered layers claim. What they leave goes to the other families."""

from tilewright.hardware.aie.devices import Device
from tilewright.hardware.aie.mmul import Mmul
from tilewright.ir import DType, Graph, Node, ops
from tilewright.ir.ops import Reduction
from tilewright.targets.aie.families.common import formula
from tilewright.targets.aie.families.common.epilogue import Epilogue
from tilewright.targets.aie.families.common.formula import Formula
from tilewright.targets.aie.families.common.mmul import mmul_shapes
from tilewright.targets.aie.families.common.planes import Axis, Image
from tilewright.targets.aie.families.lines.conv import LineConvolution
from tilewright.targets.aie.families.lines.formulas import LineMap, keeps_order
from tilewright.targets.aie.families.lines.pool import LinePooling
from tilewright.targets.aie.families.lines.raster import Raster, segment_of, segments_of
from tilewright.targets.aie.families.lines.sums import LineSum, is_sum_of_codes
from tilewright.targets.aie.families.lines.upsample import upsampling
from tilewright.targets.aie.model.layer import CHANNEL_GRAIN, Layer

OPS = (ops.Conv, ops.MatMul, ops.Pool, *formula.OPS)

_MOST_COLUMN_TAPS = 11
_MOST_POOLED_TAPS = 49
"""Both are straight-line code."""
_POOLED_TYPES = (DType.I8, DType.U8, DType.I16, DType.U16, DType.BF16)


def claim(node: Node, graph: Graph, device: Device) -> Layer | None:
    layer: Layer | None
    match node.op:
        case ops.Conv() as op:
            layer = _convolution(node, op, graph, device)
        case ops.MatMul():
            layer = _dense(node, graph, device)
        case ops.Pool() as op:
            layer = _pooling(node, op, device)
        case ops.Broadcast():
            layer = upsampling(node, graph, device)
        case _:
            layer = _elementwise(node, graph, device)
    fits = layer and any(split.memory <= device.tile_bytes for split in layer.splits(device.tiles))
    return layer if fits else None


def is_upsampling(node: Node, graph: Graph, device: Device) -> bool:
    return isinstance(node.op, ops.Broadcast) and claim(node, graph, device) is not None


def _mmul(node: Node, device: Device) -> Mmul | None:
    """The tallest shape that takes a plane of channels and gives one, if the weights are constants."""
    x, weights = node.inputs[:2]
    if not all(operand.is_constant for operand in node.inputs[1:]):
        return None
    shapes = mmul_shapes(device, x.dtype, weights.dtype, node.dtype)
    return next((each for each in shapes if each.k == each.n == CHANNEL_GRAIN), None)


def _convolution(node: Node, op: ops.Conv, graph: Graph, device: Device) -> Layer | None:
    x, image = node.inputs[0], Image.of(node, op.window)
    is_depthwise = x.shape[-1] == node.shape[-1] and CHANNEL_GRAIN % (x.shape[-1] // op.groups) == 0
    if not (mmul := _mmul(node, device)) or image.across.taps > _MOST_COLUMN_TAPS:
        return None
    if op.groups > 1 and not is_depthwise:
        return None
    segments = segments_of(x) if op.groups == 1 else [segment_of(x)]
    epilogue = Epilogue.after(node, graph, mmul.tag)
    return LineConvolution(segments, image, mmul, epilogue, device, fill=op.fill, groups=op.groups)


def _dense(node: Node, graph: Graph, device: Device) -> Layer | None:
    x, weights = node.inputs[:2]
    if weights.rank != 2 or not (mmul := _mmul(node, device)):
        return None
    tokens = Raster.of_tokens(x.shape)
    image = Image(1, Axis(tokens.rows, tokens.rows), Axis(tokens.width, tokens.width))
    return LineConvolution(segments_of(x), image, mmul, Epilogue.after(node, graph, mmul.tag), device)


def _elementwise(node: Node, graph: Graph, device: Device) -> Layer | None:
    if (found := Formula.starting_with(node, graph)) is None or not keeps_order(found):
        return None
    return (LineSum if is_sum_of_codes(found) else LineMap)(found, device)


def _pooling(node: Node, op: ops.Pool, device: Device) -> Layer | None:
    image = Image.of(node, op.window)
    if op.kind not in (Reduction.MAX, Reduction.MIN) or node.dtype not in _POOLED_TYPES:
        return None
    return (
        LinePooling(node, image, op.kind is Reduction.MAX, device)
        if image.taps <= _MOST_POOLED_TAPS
        else None
    )
