"""Finds the repeated blocks of an exported model, and makes each run of them a loop.

Exporters write the blocks one after another, so a period in the order of the nodes suggests a body. It is
then matched against each earlier block, operand by operand, and only what matches is rolled up.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from tilewright.ir import Builder, Graph, Loop, Node, in_order, ops
from tilewright.ir.coded import codes_of
from tilewright.ir.loops import LoopBuilder
from tilewright.passes.loops import is_worth_a_loop

_MOST_ALIKE = 16
"""How many layers of one shape a block may hold and still be found."""
_MOST_ATTEMPTS = 6
_LARGEST_WEIGHT = 1e4
"""A larger number may be a mask, or overflow a narrow float, and then its value shapes the code."""

Match = dict[Node, Node]
"""For each node of the last block and each of their operands, what stands in its place in another block."""


@dataclass(frozen=True)
class _Block:
    body: tuple[Node, ...]
    carried: Mapping[Node, Node]
    """Each value that the block takes from the one before, and the one that it hands on in its place."""


def find_repeats(graph: Graph) -> Graph:
    for block in islice(_candidates(graph), _MOST_ATTEMPTS):
        matches = _matches(graph, block)
        # The first block may also make something that all the others use.
        for kept in (matches, matches[1:]):
            if is_worth_a_loop(len(kept), block.body) and _is_closed(block, kept):
                return find_repeats(_rolled(graph, _with_updates(graph, block, kept), kept))
    return graph


def _candidates(graph: Graph) -> Iterator[_Block]:
    """The last block of each periodic stretch of nodes, the longest stretch first."""
    order = [node for node in graph.nodes if node.inputs]
    numbers: dict[Hashable, int] = {}
    kinds = np.array(
        [numbers.setdefault(x if x in graph.bodies else (x.op, x.type), len(numbers)) for x in order]
    )
    stretches = []
    for period in _periods(order, kinds.tolist()):
        breaks = np.flatnonzero(np.concatenate([[True], kinds[period:] != kinds[:-period], [True]]))
        for start, stop in zip(breaks[:-1].tolist(), breaks[1:].tolist(), strict=True):
            if (length := stop - start - 1) >= period:
                stretches.append((-length, period, start, stop - 1 + period))
    for _, period, start, end in sorted(stretches):
        if block := _last_block(graph, order[max(start, end - 3 * period) : end], period):
            yield block


def _periods(order: Sequence[Node], kinds: Sequence[int]) -> list[int]:
    """The most common distances between layers of one shape."""
    places: dict[int, list[int]] = defaultdict(list)
    for place, node in enumerate(order):
        if isinstance(node.op, ops.MatMul | ops.Conv):
            places[kinds[place]].append(place)
    distances = Counter(
        later - place
        for alike in places.values()
        for n, place in enumerate(alike)
        for later in alike[n + 1 : n + 1 + _MOST_ALIKE]
    )
    return [distance for distance, _ in distances.most_common(2 * _MOST_ALIKE)]


def _last_block(graph: Graph, order: Sequence[Node], period: int) -> _Block | None:
    """It is cut where the fewest bytes cross, and if it can be, not between nodes that would fuse."""
    places = {node: place for place, node in enumerate(order)}
    reach = [
        max((at for user in graph.users[node] if (at := places.get(user, 0)) <= place + period), default=0)
        for place, node in enumerate(order)
    ]
    crossing = np.zeros((len(order) + 1, 2))
    for place, node in enumerate(order):
        user = graph.sole_user(node)
        fuses = user is not None and isinstance(user.op, ops.Elementwise | ops.Cast | ops.View)
        crossing[place + 1 : reach[place] + 1] += fuses, node.type.nbytes
    cuts = range(len(order) - period, max(len(order) - 2 * period, period - 1), -1)
    cut = min(cuts, key=lambda place: tuple(crossing[place]))
    before = set(graph.nodes).difference(order[cut : cut + period])
    carried = {
        order[place]: order[place + period] for place in range(cut - period, cut) if reach[place] >= cut
    }
    while True:
        needed = in_order(carried.values(), stop=before)
        if carried.keys() <= set(needed):
            break
        carried = {taken: carried[taken] for taken in needed if taken in carried}
    # The layout of a feature map is chosen across layers, which a loop's edge would prevent.
    if not carried or any(x.rank > 3 for x in carried) or not all(x.type.size for x in needed):
        return None
    return _Block(tuple(node for node in needed if node not in before), carried)


def _matches(graph: Graph, block: _Block) -> list[Match]:
    """One for each block of the run, from the first."""
    found: list[Match] = []
    handed_on = list(block.carried.values())
    taken = set(graph.bodies)
    while match := _match(block, handed_on, taken):
        found.append(match)
        taken.update(match[node] for node in block.body)
        handed_on = [match[node] for node in block.carried]
    return found[::-1]


def _match(block: _Block, handed_on: Sequence[Node], taken: set[Node]) -> Match | None:
    match = dict(zip(block.carried.values(), handed_on, strict=True))
    for node in reversed(block.body):
        other = match[node]
        if other.op != node.op or len(other.inputs) != len(node.inputs) or other in taken:
            return None
        if isinstance(node.op, ops.LoopOp):
            return None
        for ours, theirs in zip(node.inputs, other.inputs, strict=True):
            if ours.type != theirs.type or not _is_same(match.setdefault(ours, theirs), theirs):
                return None
            is_weight = (ours.is_constant or theirs.is_constant) and ours not in block.carried
            if is_weight and not _is_same(ours, theirs) and not _may_differ_by_iteration(ours, theirs):
                return None
    return match


def _is_same(first: Node, second: Node) -> bool:
    if first is second or (first.is_constant and first.op is second.op):
        return True
    one, two = first.literal, second.literal
    if one is None or two is None:
        return False
    return bool(one.flat[-1] == two.flat[-1]) and one.tobytes() == two.tobytes()


def _may_differ_by_iteration(first: Node, second: Node) -> bool:
    one, two = codes_of(first), codes_of(second)
    return _may_vary(first) and _may_vary(second) and (one and one.form) == (two and two.form)


def _may_vary(node: Node) -> bool:
    """Weights may differ between blocks. Single numbers, indices and masks shape the code."""
    if not node.is_constant or node.type.size == 1 or node.quant:
        return False
    if node.dtype.is_float:
        return all(abs(value) < _LARGEST_WEIGHT for value in node.extremes)
    return node.dtype.is_integer and node.dtype.itemsize == 1


def _operands(block: _Block) -> list[Node]:
    inside = {*block.body, *block.carried}
    return list(dict.fromkeys(x for node in block.body for x in node.inputs if x not in inside))


def _is_closed(block: _Block, matches: Sequence[Match]) -> bool:
    """Whether all that the run needs can be computed before it."""
    operands = _operands(block)
    needed = [*(matches[0][x] for x in block.carried), *(match[x] for match in matches for x in operands)]
    return {match[node] for match in matches for node in block.body}.isdisjoint(in_order(needed))


def _with_updates(graph: Graph, block: _Block, matches: Sequence[Match]) -> _Block:
    """With what it does only for the sake of a state, where all blocks do alike. Extends `matches`."""
    if not graph.state:
        return block
    shown = set(in_order(node for name, node in graph.outputs.items() if name not in graph.state))
    body = list(block.body)
    known = {*body, *block.carried}
    for node in graph.nodes:
        source = next((x for x in node.inputs if x in known and x not in block.carried), None)
        if node in shown or source is None or node in known:
            continue
        twins = [_twin(graph, node, source, match) for match in matches]
        if all(twins) and _is_closed(
            replace(block, body=(*body, node)), [m | t for m, t in zip(matches, twins, strict=True)]
        ):
            for match, twin in zip(matches, twins, strict=True):
                match |= twin
            body.append(node)
            known.add(node)
    return replace(block, body=tuple(body))


def _twin(graph: Graph, node: Node, source: Node, match: Match) -> Match:
    """What stands for the node and its operands in another block. Empty if nothing does."""
    for other in graph.users[match[source]]:
        if other.op == node.op and [x.type for x in other.inputs] == [x.type for x in node.inputs]:
            pairs = dict(zip(node.inputs, other.inputs, strict=True))
            may_differ = {x for x in pairs if x not in match and not x.is_constant}
            if all(
                ours in may_differ or _is_same(match.get(ours, ours), theirs)
                for ours, theirs in pairs.items()
            ):
                return pairs | {node: other}
    return {}


def _rolled(graph: Graph, block: _Block, matches: Sequence[Match]) -> Graph:
    first, operands = matches[0], _operands(block)
    layers: dict[str, tuple[str, ...]] = {}
    for node in (*block.body, *filter(_may_vary, operands)):
        if len(set(names := tuple(match[node].layer for match in matches))) > 1:
            layers.setdefault(names[0], names)
    loop = LoopBuilder(Builder(first[block.body[-1]].layer), Loop(len(matches), layers=layers))

    new = {node: loop.carried(first[node]) for node in block.carried}
    for node in operands:
        values = [match[node] for match in matches]
        new[node] = values[0] if all(_is_same(values[0], x) for x in values) else loop.listed(values)
    for node in block.body:
        new[node] = first[node].renamed(first[node].name, tuple(new[x] for x in node.inputs))
        if all(x.is_constant for x in new[node].inputs):
            new[node] = Builder(first[node].layer).apply(node.op, *new[node].inputs)

    members, outputs = {match[node] for match in matches for node in block.body}, set(graph.outputs.values())
    last = [matches[-1][node] for node in block.carried.values()]
    escaping = {x for x in members if x in outputs or not members.issuperset(graph.users[x])}.difference(last)
    listed = [node for node in block.body if any(match[node] in escaping for match in matches)]
    finals, _, lists = loop.close([new[x] for x in block.carried.values()], (), [new[x] for x in listed])
    results = {
        match[node]: result
        for node, each in zip(listed, lists, strict=True)
        for match, result in zip(matches, each, strict=True)
    }
    results |= dict(zip(last, finals, strict=True))
    for node in in_order(graph.outputs.values(), stop=results):
        if node not in results:
            given = tuple(results[x] for x in node.inputs)
            results[node] = node if given == node.inputs else node.renamed(node.name, given)
    return Graph(graph.name, graph.inputs, {name: results[x] for name, x in graph.outputs.items()})
