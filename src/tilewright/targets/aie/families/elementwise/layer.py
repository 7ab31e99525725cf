"""Elementwise layers: sums and products of codes, tables, float functions and conversions between them."""

from collections.abc import Sequence

from tilewright.counting import round_up
from tilewright.hardware.aie.devices import Device
from tilewright.ir import Graph, Node
from tilewright.targets.aie.families.common import formula
from tilewright.targets.aie.families.common.blocks import LANES, Block, BlockLayer, Needs, Tables
from tilewright.targets.aie.families.common.formula import Formula
from tilewright.targets.aie.model.access import AccessPattern
from tilewright.targets.aie.model.layer import Kernel, Layer, Read, TemplateArgument

OPS = formula.OPS


def claim(node: Node, graph: Graph, device: Device) -> Layer | None:
    found = Formula.starting_with(node, graph)
    return Elementwise(found, device) if found else None


class Elementwise(BlockLayer):
    header = "elementwise.h"

    def __init__(self, chain: Formula, device: Device) -> None:
        super().__init__(chain, chain.reads, device)
        self.kind = chain.kind

    def widths(self, width: int) -> Sequence[int]:
        """Whole tensors can go in rows of half a vector, two at a time, which is how most layers write."""
        whole = len(self.shape) == 2 and all(node.shape == self.output.shape for node in self.inputs)
        return [round_up(width, LANES // 2 if whole and self.shape[0] > 1 else LANES)]

    def needs(self, block: Block) -> Needs:
        return Needs(tuple(self.read_bytes(node, block) for node in self.inputs))

    def block_kernel(self, block: Block, pattern: AccessPattern, tables: Tables) -> Kernel:
        loops = zip(("kOuter", "kMiddle", "kRows", "kWidth"), self.loop_extents(block), strict=True)
        parameters: dict[str, TemplateArgument] = {**dict(loops), "Formula": tables.formula}
        first, second, *_ = (
            *(Read(node, self.read_pattern(node, block, pattern)) for node in self.inputs),
            None,
        )
        return Kernel("elementwise", parameters, (first, second, *tables.arguments, tables.write))
