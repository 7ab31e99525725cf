"""Tensor parallelism: the one graph that each of several ranks runs on its share of the weights.

A dense layer whose input every rank has is split by output channels, in whole heads. Its result stays split
through elementwise work, views, attention and the cache, until a layer consumes the split axis and the ranks
add up their partial sums. Anything else first gathers its operands.

For a long prompt, each rank adds up only its share of the tokens, and keeps those through the residual and
the norm. That moves the same bytes as an all-reduce, and divides the work in between.
"""

import math
from dataclasses import replace

import numpy as np

from tilewright.ir import Builder, DType, Graph, Node, Op, ops
from tilewright.ir.ops import Fn, Reduction
from tilewright.ir.ops.loops import Flow, Slot, back_edges, yielded
from tilewright.ir.ops.microscaling import MX_DEPTH
from tilewright.passes.rewrite import rebuild, with_operands
from tilewright.targets.neuron.geometry import PARTITIONS
from tilewright.targets.neuron.graph import shards
from tilewright.targets.neuron.graph.decoding import BlockedAttention, RoutedMatMul
from tilewright.targets.neuron.graph.kinds import is_weights
from tilewright.targets.neuron.graph.shards import (
    AllGather,
    AllReduce,
    ByChannels,
    Cut,
    ReduceScatter,
    Shard,
    Sharding,
    part_count,
    touching,
)

_LEAST_SPLIT_ELEMENTS = 1 << 10
_VOCABULARY_ELEMENTS = 1 << 22
"""A table or a matrix of this size is worth an exchange of its own, and padding if it does not divide."""
_LEAST_NARROWED_BYTES = 1 << 20
"""From here on an all-reduce's time goes with its size."""
_MOST_TURNED_BYTES = 8 << 20
"""A third of SBUF. A larger copy would go through HBM, which costs more than transposing again."""
_LEAST_TOKENS = 16
"""For a rank. With fewer, the second exchange costs more than dividing the norm saves."""


def rank_graph(graph: Graph, ranks: int) -> Graph:
    return _Sharder(_with_even_columns(graph, ranks), ranks).result


def _with_even_columns(graph: Graph, ranks: int) -> Graph:
    def translate(b: Builder, node: Node, operands: tuple[Node, ...]) -> Node:
        if isinstance(node.op, ops.MatMul) and (weights := operands[1]).is_constant:
            width = weights.shape[-1]
            if (
                weights.rank == 2
                and weights.type.size >= _VOCABULARY_ELEMENTS
                and math.gcd(width, ranks) == 1
            ):
                product = b.apply(node.op, operands[0], b.pad(weights, [(0, 0), (0, -width % ranks)]))
                return b.slice_axis(product, -1, 0, width).named(node.name)
        return with_operands(b, node, operands)

    return rebuild(graph, translate)


class _Sharder:
    def __init__(self, graph: Graph, ranks: int) -> None:
        self._graph, self._ranks = graph, ranks
        self._whole: dict[Node, Node] = {}
        self._split: dict[Node, tuple[Node, Sharding]] = {}
        self._partial: dict[Node, Node] = {}
        """A rank's term of a sum that is yet to be taken."""
        self._open: set[Node] = set()
        """States and views of them, which are divided as their first user asks."""
        self._slots: dict[tuple[Node, Slot], Sharding] = {}
        for node in graph.nodes:
            if isinstance(node.op, ops.State) or self._hands_state_on(node):
                self._open.add(node)
            elif not (node.inputs and self._shard(Builder(node.layer), node)):
                self._whole[node] = replace(node, inputs=tuple(map(self._gathered, node.inputs)))
        outputs = {name: self._output(name, node) for name, node in graph.outputs.items()}
        inputs = {name: self._as_it_lies(node)[0] for name, node in graph.inputs.items()}
        self.result = Graph(graph.name, inputs, outputs)

    def _hands_state_on(self, node: Node) -> bool:
        is_listed = isinstance(node.op, ops.Argument) and node.op.slot.flow is Flow.LISTED
        return (is_listed or isinstance(node.op, ops.Cast | ops.Transpose)) and self._open.issuperset(
            node.inputs
        )

    def _output(self, name: str, node: Node) -> Node:
        if (state := self._graph.state.get(name)) is None:
            return self._gathered(node)
        if state in self._open:
            self._part(state, self._as_it_lies(node)[1])
        cuts = self._as_it_lies(state)[1]
        return self._in_parts(node, cuts)

    def _as_it_lies(self, node: Node) -> tuple[Node, Sharding]:
        return self._split.get(node) or (self._gathered(node), ())

    def _gathered(self, node: Node) -> Node:
        if node in self._open:
            self._settle(node, ())
        if node not in self._whole:
            b, (part, cuts) = Builder(node.layer), self._split[node]
            whole = self._all_gather(b, part, cuts)
            is_turned = cuts[0].axis == -2 and self._feeds_several_products(node)
            self._whole[node] = (b.apply(ByChannels(), whole) if is_turned else whole).named(node.name)
        return self._whole[node]

    def _feeds_several_products(self, node: Node) -> bool:
        """Each would transpose the gathered tokens again."""
        users = self._graph.users[node]
        are_products = all(isinstance(x.op, ops.MatMul) and is_weights(x.inputs[1]) for x in users)
        fits = node.shape[-1] % PARTITIONS == 0 and node.type.nbytes <= _MOST_TURNED_BYTES
        return len(users) > 1 and are_products and fits

    def _all_gather(self, b: Builder, part: Node, cuts: Sharding) -> Node:
        if cuts[0].parts == self._ranks:
            return b.apply(AllGather(self._ranks, part.rank + cuts[0].axis), part)
        each = b.apply(AllGather(self._ranks, 0), b.reshape(part, (1, -1)))
        each = b.slice_axis(each, 0, 0, None, self._ranks // part_count(cuts))
        each, order, shape = b.reshape(each, (*(cut.parts for cut in cuts), *part.shape)), [], []
        for axis, size in enumerate(part.shape):
            digits = [place for place, cut in enumerate(cuts) if part.rank + cut.axis == axis]
            order += [*digits, len(cuts) + axis]
            shape.append(size * math.prod(cuts[place].parts for place in digits))
        return b.reshape(b.transpose(each, order), shape)

    def _settle(self, node: Node, cuts: Sharding) -> None:
        """Divides a state, or a view of one, in this way if nothing has decided otherwise."""
        self._open.remove(node)
        b, op = Builder(node.layer), node.op
        if isinstance(op, ops.State):
            # Here a name is a node's index in the whole graph, and not its port.
            own = b.state(op.port, shards.part_shape(node.shape, cuts), node.dtype).renamed("", ())
        else:
            order = op.order if isinstance(op, ops.Transpose) else range(node.rank)
            before = tuple(Cut(order[axis] - node.rank, parts) for axis, parts in cuts)
            own = b.apply(op, *(self._in_parts(x, before) for x in node.inputs))
        if cuts:
            self._split[node] = own, cuts
        else:
            self._whole[node] = own.named(node.name)

    def _part(self, node: Node, cuts: Sharding) -> Node | None:
        """An operand as a split op needs it, if that takes no exchange."""
        own = touching(cuts, node.shape)
        if any(node.shape[axis] % parts for axis, parts in own):
            return None
        if node in self._open and own == cuts[: len(own)]:
            self._settle(node, own)
        if not own:
            return self._gathered(node)
        if node in self._split:
            return self._split[node][0] if self._split[node][1] == own == cuts[: len(own)] else None
        b = Builder(node.layer)
        if isinstance(node.op, ops.Widen | ops.Unpack):
            parts = [self._part(x, cuts) for x in node.inputs]
            return None if None in parts else b.apply(node.op, *filter(None, parts))
        if node.scalar is not None:
            return b.slice(node, [slice(size) for size in shards.part_shape(node.shape, own)])
        return b.apply(Shard(node, cuts, self._ranks)) if node.is_constant else None

    def _in_parts(self, node: Node, cuts: Sharding) -> Node:
        return self._part(node, cuts) or self._own_slice(node, cuts)

    def _by_tokens(self, node: Node) -> Sharding:
        """For the activations of a long prompt; otherwise no cut."""
        is_large = node.rank > 1 and node.dtype is DType.F32 and node.type.nbytes >= _LEAST_NARROWED_BYTES
        divides = (
            is_large and node.shape[-2] % self._ranks == 0 and node.shape[-2] >= _LEAST_TOKENS * self._ranks
        )
        return (Cut(-2, self._ranks),) if divides and self._graph.state else ()

    def _own_slice(self, node: Node, cuts: Sharding) -> Node:
        """Of a value that every rank has whole. The indices are a weight, as all ranks share the code."""
        b, x = Builder(node.layer), self._gathered(node)
        for axis, _ in touching(cuts, node.shape):
            every = b.constant(np.arange(node.shape[axis]).reshape(-1, *[1] * (-axis - 1)), DType.I32)
            x = b.gather(x, b.reshape(b.apply(Shard(every, cuts, self._ranks)), [-1]), axis)
        return x

    def _shard(self, b: Builder, node: Node) -> bool:
        op = node.op
        if isinstance(op, ops.Argument) and op.slot.flow is Flow.CARRIED and (cuts := self._by_tokens(node)):
            self._split[node] = b.apply(op, self._in_parts(node.inputs[0], cuts)), cuts
            return True
        if isinstance(op, ops.Repeat | ops.Result):
            return self._shard_edge(b, node)
        if not self._partial.keys().isdisjoint(node.inputs):
            self._sum(b, node, b.apply(op, *(self._partial.get(x) or self._gathered(x) for x in node.inputs)))
            return True
        if isinstance(op, ops.MatMul | ops.Conv | RoutedMatMul) and is_weights(node.inputs[1]):
            return self._shard_weights(b, node)
        if isinstance(op, ops.Gather):
            return self._shard_table(b, node)
        given = [self._split[x][1] for x in node.inputs if x in self._split] or self._by_heads(node)
        if not given or (node.quant and node.quant.axis is not None):
            return False
        cuts = max(given, key=len)
        if isinstance(op, BlockedAttention | ops.UpdateSlice):
            return self._shard_cache(b, node, cuts)
        if (moved := _follow(node, cuts)) is None:
            return False
        parts = [self._part(operand, cuts) for operand in node.inputs]
        if isinstance(op, ops.Elementwise) and cuts == self._by_tokens(node):
            parts = [self._in_parts(operand, cuts) for operand in node.inputs]
        if isinstance(op, ops.Attention) and parts[3:] == [None]:
            parts[3] = self._own_slice(node.inputs[3], cuts)
        if None in parts:
            return False
        if isinstance(op, ops.Concat):
            # A constant's shard has lost its grid, and the parts of a Concat must agree.
            parts = [b.cast(part, node.dtype, node.quant) for part in filter(None, parts)]
        self._split[node] = b.apply(moved[0], *filter(None, parts)), moved[1]
        return True

    def _by_heads(self, node: Node) -> list[Sharding]:
        """Every entry point must divide a cache alike, even one whose new keys and values are whole."""
        if not isinstance(node.op, BlockedAttention | ops.UpdateSlice):
            return []
        cache = node.inputs[3 if isinstance(node.op, BlockedAttention) else 0]
        parts = math.gcd(self._ranks, cache.shape[1]) if cache in self._open and cache.rank == 4 else 1
        return [(Cut(-3, parts),)] if parts > 1 else []

    def _shard_edge(self, b: Builder, node: Node) -> bool:
        """What each iteration leaves behind stays as it lies."""
        op = node.op
        if isinstance(op, ops.Result):
            if cuts := self._slots.get((node.inputs[0], op.slot)):
                self._split[node] = b.apply(op, self._whole[node.inputs[0]]), cuts
            return bool(cuts)
        arguments = [self._as_it_lies(x) for x in back_edges(node)]
        values = []
        for place, (slot, x) in enumerate(yielded(node).items()):
            cuts = arguments[place][1] if slot.flow is Flow.CARRIED else ()
            own = self._as_it_lies(x) if slot.flow is Flow.LISTED else (self._in_parts(x, cuts), cuts)
            values.append(own[0])
            self._slots[node, slot] = own[1]
        self._whole[node] = b.apply(op, *(argument for argument, _ in arguments), *values)
        return True

    def _shard_cache(self, b: Builder, node: Node, cuts: Sharding) -> bool:
        op, inputs = node.op, node.inputs
        if isinstance(op, ops.UpdateSlice):
            if op.axis == 1 or any(node.rank + cut.axis != 1 for cut in cuts):
                return False
            parts = [self._part(inputs[0], cuts), self._in_parts(inputs[1], cuts), self._gathered(inputs[2])]
        else:
            if [cut.axis for cut in cuts] not in ([-3], [-3, -2], [-2]):
                return False
            by_heads = tuple(cut for cut in cuts if cut.axis == -3)
            of_mask = tuple(Cut(axis - 2, count) for axis, count in cuts)
            parts = [self._in_parts(inputs[0], cuts), *(self._in_parts(x, by_heads) for x in inputs[1:3])]
            parts += [self._part(x, by_heads) for x in inputs[3:5]]
            parts += [self._in_parts(inputs[5], of_mask), self._gathered(inputs[6])]
        if None not in parts:
            self._split[node] = b.apply(op, *filter(None, parts)), cuts
        return None not in parts

    def _shard_table(self, b: Builder, node: Node) -> bool:
        table, indices = node.inputs
        cuts = (Cut(-1, self._ranks),)
        if (
            table.is_constant
            and table.type.size >= _VOCABULARY_ELEMENTS
            and (columns := self._part(table, cuts))
        ):
            self._split[node] = b.apply(node.op, columns, self._gathered(indices)), cuts
        return node in self._split

    def _shard_weights(self, b: Builder, node: Node) -> bool:
        x, weights, *experts = node.inputs
        if weights.type.size < _LEAST_SPLIT_ELEMENTS or getattr(node.op, "groups", 1) > 1:
            return False
        experts = list(map(self._gathered, experts))
        part, cuts = self._split.get(x, (x, ()))
        if isinstance(node.op, ops.MxMatMul) and part.shape[-1] % MX_DEPTH:
            # Parts of the rows would form other groups, and so round otherwise.
            cuts = ()
        if [cut.axis for cut in cuts] == [-1] and (rows := self._part(weights, (Cut(-2, cuts[0].parts),))):
            term = b.apply(node.op, part, rows, *experts)
            # Ranks that hold the same part would count it several times.
            self._sum(
                b, node, term if cuts[0].parts == self._ranks else b.mul(term, cuts[0].parts / self._ranks)
            )
            return True
        # A router's few scores are needed whole at once.
        if weights.type.size < _VOCABULARY_ELEMENTS and any(
            isinstance(x.op, ops.Softmax | ops.TopK) for x in self._graph.users[node]
        ):
            return False
        cuts = (Cut(-1, self._column_parts(node)),)
        if cuts[0].parts == 1 or (columns := self._part(weights, cuts)) is None:
            return False
        self._split[node] = b.apply(node.op, self._gathered(x), columns, *experts), cuts
        return True

    def _column_parts(self, node: Node) -> int:
        """As many as leave each head whole. With fewer heads than ranks, several ranks hold the same."""
        width = node.shape[-1]
        head = self._head_size(node, width)
        parts = math.gcd(self._ranks, width // head) if head else 1
        # Heads that do not divide are gathered after the product, unless there is only one.
        return parts if parts > 1 or head == width else math.gcd(self._ranks, width)

    def _head_size(self, node: Node, width: int) -> int | None:
        for user in self._graph.users[node]:
            if isinstance(user.op, ops.Reshape) and user.shape[-1] < width and width % user.shape[-1] == 0:
                return user.shape[-1] if user.shape[-1] > 1 else None
            if isinstance(user.op, BlockedAttention | ops.UpdateSlice | ops.Slice) and self._graph.state:
                return width
            passes = isinstance(user.op, ops.Elementwise | ops.Cast | ops.Reshape | ops.Transpose)
            if passes and user.type.size == node.type.size and (head := self._head_size(user, width)):
                return head
        return None

    def _sum(self, b: Builder, node: Node, term: Node) -> None:
        if self._is_summed_later(node):
            self._partial[node] = term
            return
        is_narrow = (
            all(x.dtype is DType.BF16 for x in node.inputs[:2]) and term.type.nbytes >= _LEAST_NARROWED_BYTES
        )
        term = b.cast(term, DType.BF16) if is_narrow else term
        if cuts := self._by_tokens(node):
            self._split[node] = (
                b.cast(b.apply(ReduceScatter(self._ranks, node.rank - 2), term), node.dtype),
                cuts,
            )
        else:
            total = b.apply(AllReduce(self._ranks, node.rank - 1), term)
            self._whole[node] = b.cast(total, node.dtype).named(node.name)

    def _is_summed_later(self, node: Node) -> bool:
        """As the results of experts are, after which there is less to exchange."""
        while user := self._graph.sole_user(node):
            if isinstance(user.op, ops.Reduce):
                return user.op.kind is Reduction.SUM and user.dtype is DType.F32
            others = [x for x in user.inputs if x is not node]
            scales = (
                user.op == ops.Elementwise(Fn.MUL) and len(others) == 1 and others[0] not in self._partial
            )
            if not (scales or isinstance(user.op, ops.Reshape | ops.Transpose)):
                break
            node = user
        return False


def _follow(node: Node, cuts: Sharding) -> tuple[Op, Sharding] | None:
    """The op for the parts of its operands, and how its result is divided."""
    op, source = node.op, node.inputs[0]
    axes = {node.rank + cut.axis for cut in cuts}
    match op:
        case ops.Elementwise() | ops.Cast():
            return op, cuts
        case ops.MatMul() | ops.Attention() if max(axes) < node.rank - 2:
            return op, cuts
        case ops.Pool() if axes == {node.rank - 1}:
            return op, cuts
        case ops.Softmax(along) | ops.Scan(along) | ops.Concat(along) if along not in axes:
            return op, cuts
        case ops.Reduce(_, along) | ops.Normalize(along) if axes.isdisjoint(along):
            return op, cuts
        case ops.Transpose(order):
            return op, tuple(Cut(order.index(node.rank + axis) - node.rank, parts) for axis, parts in cuts)
        case ops.Slice() | ops.Broadcast() if all(op.shape[axis] == source.shape[axis] for axis, _ in cuts):
            return replace(op, shape=shards.part_shape(op.shape, cuts)), cuts
        case ops.Reshape(shape) if after := shards.reshaped(cuts, source.shape, shape):
            return ops.Reshape(shards.part_shape(shape, after)), after
    return None
