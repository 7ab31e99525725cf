"""Takes apart a product whose columns a model uses in slices, as for fused queries, keys and values."""

from tilewright.ir import Builder, Graph, Node, ops
from tilewright.passes.rewrite import rebuild, with_operands


def split_products(graph: Graph) -> Graph:
    new: dict[Node, Node] = {}

    def translate(b: Builder, node: Node, operands: tuple[Node, ...]) -> Node:
        new[node] = with_operands(b, node, operands)
        if isinstance(node.op, ops.Slice) and (product := _sliced_product(graph, node.inputs[0])):
            b, start = Builder(product.layer), node.op.starts[-1]
            x, *rest = (new[operand] for operand in product.inputs)
            count = 1 if isinstance(product.op, ops.ExpertMatMul) else len(rest)
            columns = [b.slice_axis(item, -1, start, start + node.shape[-1]) for item in rest[:count]]
            part = b.apply(product.op, x, *columns, *rest[count:])
            new[node] = b.reshape(part, node.shape).named(node.name)
        return new[node]

    return rebuild(graph, translate)


def _sliced_product(graph: Graph, whole: Node) -> Node | None:
    """The product that this is, if it is only ever cut into columns that do not overlap."""
    product, users = whole, graph.users[whole]
    while isinstance(product.op, ops.Reshape) and graph.sole_user(product.inputs[0]):
        product = product.inputs[0]
    if not isinstance(product.op, ops.MatMul | ops.ExpertMatMul) or product.shape[-1] != whole.shape[-1]:
        return None
    weights = product.inputs[1 : 2 if isinstance(product.op, ops.ExpertMatMul) else 3]
    if not all(x.is_constant and not x.quant and x.shape[-1:] == whole.shape[-1:] for x in weights):
        return None
    are_columns = all(
        isinstance(x.op, ops.Slice) and x.shape[:-1] == whole.shape[:-1] and set(x.op.steps) == {1}
        for x in users
    )
    fits = are_columns and sum(x.shape[-1] for x in users) <= whole.shape[-1]
    return product if fits and whole not in graph.outputs.values() else None
