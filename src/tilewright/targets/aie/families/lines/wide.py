"""Dense layers whose row is a whole sequence, for when each weight should pass only once in a call.

Copies then take a strip of the tokens each, and share the streams of the weights.
"""

from tilewright.hardware.aie.devices import Device
from tilewright.ir import Graph, Node, ops
from tilewright.targets.aie.families.lines.conv import LineConvolution
from tilewright.targets.aie.families.lines.layer import dense_offers, first_fitting
from tilewright.targets.aie.families.lines.raster import Raster
from tilewright.targets.aie.model.layer import Layer

OPS = (ops.MatMul,)


class WideDense(LineConvolution):
    dense_raster = staticmethod(Raster.of_images)


def claim(node: Node, graph: Graph, device: Device) -> Layer | None:
    return first_fitting(dense_offers(WideDense, node, graph, device), device)
