"""Which of the two mappings to search: layers that pass whole tensors or blocks, or line-buffered ones."""

from tilewright.ir import Graph, ops
from tilewright.options import Options

BLOCKS, LINES = False, True

_LARGE_PRODUCTS = 1 << 28
"""With more operations in its convolutions, a model's images seldom fit the memory tiles whole."""


def mappings(graph: Graph, options: Options) -> list[list[bool]]:
    """Those of each resort. A later resort is for when the earlier give no design."""
    windows = [node for node in graph.nodes if isinstance(node.op, ops.Conv) and node.rank == 4]
    if not windows or options.directives.get("layers"):
        return [[BLOCKS], [LINES]]
    if sum(node.op.operations(node) for node in windows) > _LARGE_PRODUCTS:
        return [[LINES], [BLOCKS]]
    return [[BLOCKS], [LINES]]
