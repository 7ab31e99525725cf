"""Which of the two mappings to search: layers that pass whole tensors or blocks, or line-buffered ones."""

from tilewright.ir import Graph, ops
from tilewright.options import Options

BLOCKS, LINES = False, True

_SMALL, _LARGE = 1 << 22, 1 << 28
"""In operations of convolutions. A small image has few rows to overlap. Large ones fit no memory tile."""
_MANY_PRODUCTS = 64
"""So many layers that each pass whole tensors through memory tiles would use up the streams."""


def mappings(graph: Graph, options: Options) -> list[list[bool]]:
    """Those of each resort. A later resort is for when the earlier give no design."""
    sliding = sum(node.op.operations(node) for node in graph.nodes if isinstance(node.op, ops.Conv))
    if sliding < _SMALL or options.directives.get("layers"):
        return [[BLOCKS], [LINES]]
    products = sum(isinstance(node.op, ops.Conv | ops.MatMul) for node in graph.nodes)
    return [[LINES], [BLOCKS]] if sliding > _LARGE or products > _MANY_PRODUCTS else [[BLOCKS, LINES]]
