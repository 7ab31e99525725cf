"""Elementwise layers: sums and products of codes, tables, float functions and conversions between them."""

from collections.abc import Sequence

from tilewright.counting import round_up
from tilewright.hardware.aie.devices import Device
from tilewright.ir import DType, Graph, Node, ops
from tilewright.ir.ops import Fn
from tilewright.passes.rewrite import Rewriter, rewrite, rule
from tilewright.targets.aie.families import formula
from tilewright.targets.aie.families.blocks import LANES, Block, BlockLayer, Needs, Tables
from tilewright.targets.aie.families.formula import Formula
from tilewright.targets.aie.family import Kernel, Layer, Parameter, Read
from tilewright.targets.aie.walk import Walk

OPS = formula.OPS


def prepare(graph: Graph, device: Device) -> Graph:
    return rewrite(graph, [_selection_in_halves]) if any(map(_reads_too_many, graph.nodes)) else graph


def _reads_too_many(node: Node) -> bool:
    variables = {x for x in node.inputs if x.constant is None}
    return node.op == ops.Elementwise(Fn.WHERE) and len(variables) > formula.MOST_READS


@rule(ops.Elementwise)
def _selection_in_halves(b: Rewriter, node: Node, op: ops.Elementwise) -> Node | None:
    """A kernel reads two tensors. Minus zero is the float that leaves any other as it is in a sum."""
    if not _reads_too_many(node):
        return None
    condition, first, second = node.inputs
    nothing = b.constant(-0.0, node.dtype)
    halves = b.map(Fn.WHERE, condition, first, nothing), b.map(Fn.WHERE, condition, nothing, second)
    return b.map(Fn.OR if node.dtype is DType.BOOL else Fn.ADD, *halves)


def claim(node: Node, graph: Graph, device: Device) -> Layer | None:
    found = Formula.starting_with(node, graph)
    return Elementwise(found, device) if found else None


class Elementwise(BlockLayer):
    header = "elementwise.h"

    def __init__(self, chain: Formula, device: Device) -> None:
        super().__init__(chain, chain.reads, device)
        self.kind = _kind(chain)

    def widths(self, width: int) -> Sequence[int]:
        """Whole tensors can go in rows of half a vector, two at a time, which is how most layers write."""
        whole = len(self.shape) == 2 and all(node.shape == self.output.shape for node in self.inputs)
        return [round_up(width, LANES // 2 if whole and self.shape[0] > 1 else LANES)]

    def needs(self, block: Block) -> Needs:
        return Needs(tuple(self.read_bytes(node, block) for node in self.inputs))

    def block_kernel(self, block: Block, walk: Walk, tables: Tables) -> Kernel:
        loops = zip(("kOuter", "kMiddle", "kRows", "kWidth"), self.loop_extents(block), strict=True)
        parameters: dict[str, Parameter] = {**dict(loops), "Formula": tables.formula}
        first, second, *_ = *(Read(node, self.read_walk(node, block, walk)) for node in self.inputs), None
        return Kernel("elementwise", parameters, (first, second, *tables.arguments, tables.write))


def _kind(chain: Formula) -> str:
    for node in chain.nodes:
        match node.op:
            case ops.Elementwise(fn):
                return fn.value
            case ops.integer.Lookup() | ops.integer.Interpolate():
                return "table"
            case ops.integer.Product():
                return "mul"
            case ops.integer.Requantize() if len(node.inputs) > 3:
                return "add"
    return "convert"
