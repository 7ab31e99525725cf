"""The best splits under a limit on the interval, by dynamic programming over the graph.

Each layer is tied to the last of the layers that feed it, which makes a forest. Any other operand passes
through a memory tile whatever the splits are, and so costs the same for every choice of its maker.

Routing every pair of splits would take too long. So a link counts at the router's forecast until a choice
includes it. Then the router makes it, and if its answer is worse, the choice is made again.
"""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from tilewright.hardware.aie.devices import Device
from tilewright.targets.aie.costs.pipeline import HOP_CYCLES, STREAM_CYCLES
from tilewright.targets.aie.model.access import Unreachable
from tilewright.targets.aie.model.views import beneath
from tilewright.targets.aie.partition.layers import Partition
from tilewright.targets.aie.routing.fusion import MOST_STEPS, SAVED_CYCLES
from tilewright.targets.aie.routing.links import (
    UNREACHABLE,
    LinkCost,
    Numbers,
    Signature,
    forecast,
    link_cost,
    signature,
    unwalkable,
)
from tilewright.targets.aie.routing.wiring import Wiring
from tilewright.targets.aie.search.candidates import Candidates, stream_load

Indices = NDArray[np.intp]
_AVOID = 1e7
"""In tiles: more than any design that works costs."""
_TIE_BREAK = 1e-3
"""In tiles: of two splits that cost the same, the faster wins."""
_LEAST_SHARE = 1 / MOST_STEPS
"""Of a tile, for a layer that shares one."""
_UNSHARED_TILE = 0.5
"""A link through a memory tile ends a run of layers on one tile, which on average leaves half unused."""
_RELAY_TILES = 2.0
"""A relay takes the channels and the descriptors of about two memory tiles, which are scarcer than cores."""
_SHOWN_IN_A_LOOP = 0.5
"""No limit on the interval holds a loop's layers back. So this share of a layer's later firings counts as
latency, even where the next layer can start before they end."""


@dataclass(frozen=True, order=True)
class Prices:
    """What the search trades, in tiles."""

    cycle: float
    """Of latency."""
    stream: float
    """Between the cores and the memory tiles or the programmable logic."""
    sharing: bool = False
    """Whether light layers will share a tile, and so cost a part of one."""
    frugal_layers: int = 0
    """So many layers, from the first on, give no tile for a shorter latency."""


@dataclass(frozen=True)
class Choice:
    picks: tuple[int, ...]
    """For each layer, an index into its candidates."""
    limit: float
    sharing: bool
    tiles: float
    latency: float
    streams_up: int
    streams_down: int
    links: Mapping[int, LinkCost[float]] = field(compare=False)
    """What each layer's link to its tie was taken to cost."""


@dataclass(frozen=True)
class _Edge:
    """By the producer's candidate and the consumer's."""

    delay: Numbers
    link: LinkCost[Numbers]
    cost: Numbers


class Chooser:
    def __init__(
        self, parts: Partition, candidates: Sequence[Candidates], device: Device, breadth: int
    ) -> None:
        self.parts, self.candidates, self.device = parts, candidates, device
        self._breadth, self._shown = breadth, _SHOWN_IN_A_LOOP * parts.is_looped
        self._answers: dict[Hashable, dict[tuple[int, int], LinkCost[float]]] = {}
        self._unfed: dict[int, set[int]] = {}
        self._signatures: dict[tuple[object, int, int], Signature] = {}
        self._most_passes = max(layer.passes for layer in parts.layers)
        self._results = set(parts.results)
        self._ties = [self._tie(layer) for layer in range(len(parts.layers))]
        self._untied_readers = Counter(
            maker
            for layer, tie in enumerate(self._ties)
            for maker in parts.producers(layer)
            if parts.is_line_buffered and tie and maker != tie[0]
        )
        """Each takes the layer's streams down to memory tiles once more."""

    def learn(self, choice: Choice, wiring: Wiring) -> bool:
        """Takes the router's answers for a choice's links. Whether one is worse than the choice assumed."""
        surprised = bool(wiring.unreachable)
        blocked = {layer for layer, _ in wiring.unreachable}
        for layer, tie in enumerate(self._ties):
            pick = choice.picks[layer]
            if tie:
                answer = link_cost(None if layer in blocked else wiring.routes[layer, tie[1]])
                self._answers.setdefault(self._link_key(layer), {})[choice.picks[tie[0]], pick] = answer
                surprised |= answer.hops > choice.links[layer].hops
            elif layer in blocked:
                self._unfed.setdefault(layer, set()).add(pick)
        return surprised

    def least_tiles(self, limit: float, sharing: bool) -> float:
        least = {
            each: self._tiles(each, limit, sharing, each.tiles)[each.interval <= limit].min(initial=np.inf)
            for each in set(self.candidates)
        }
        return float(sum(least[each] for each in self.candidates))

    def choose(self, limit: float, prices: Prices) -> Choice:
        count = len(self.candidates)
        frugal = replace(prices, cycle=min(prices.cycle, 1 / limit))
        priced = [frugal if layer < prices.frugal_layers else prices for layer in range(count)]
        kinds = list(zip(self.candidates, priced, strict=True))
        lists = {kind: self._shortlist(kind[0], limit, kind[1]) for kind in set(kinds)}
        short = [lists[kind] for kind in kinds]
        own = [self._own_cost(layer, short[layer], limit, priced[layer]) for layer in range(count)]
        edges: dict[int, tuple[_Edge, Numbers]] = {}
        known: dict[Hashable, _Edge] = {}
        for layer in reversed(range(count)):
            if tie := self._ties[layer]:
                producer, operand = tie
                if (key := (self._link_key(layer), priced[producer], priced[layer])) not in known:
                    ends = producer, short[producer], layer, operand, short[layer]
                    known[key] = self._edge(*ends, priced[producer])
                total = known[key].cost + own[layer]
                own[producer] = own[producer] + total.min(axis=1)
                edges[layer] = known[key], total

        places: list[int] = []
        finish: list[float] = []
        tiles = slowest = 0.0
        up = down = 0
        links: dict[int, LinkCost[float]] = {}
        for layer, each in enumerate(self.candidates):
            tie = self._ties[layer]
            place = int((edges[layer][1][places[tie[0]]] if tie else own[layer]).argmin())
            pick = int(short[layer][place])
            probe = each.probe(pick)
            up += sum(read.streams for read in probe.reads) + int(each.weight_streams[pick])
            start = 0.0
            if tie:
                edge = edges[layer][0]
                start = finish[tie[0]] + edge.delay[places[tie[0]], place]
                links[layer] = LinkCost(*(float(each[places[tie[0]], place]) for each in edge.link))
                if not links[layer].hops:
                    up -= probe.reads[tie[1]].streams
                else:
                    down += self.candidates[tie[0]].probe(int(short[tie[0]][places[tie[0]]])).writes.streams
            down += probe.writes.streams * (self.parts.layers[layer].output in self._results)
            down += probe.writes.streams * self._untied_readers[layer]
            places.append(place)
            finish.append(
                start + self._delay(each, limit)[pick] + self._edge_cycles(layer, np.array([pick]))[0]
            )
            tiles += self._tiles(each, limit, prices.sharing, each.tiles)[pick]
            slowest = max(slowest, each.interval[pick] - each.period[pick])
        picks = tuple(int(short[layer][place]) for layer, place in enumerate(places))
        return Choice(picks, limit, prices.sharing, tiles, max(finish) + slowest, up, down, links)

    def crowding(self, choice: Choice) -> float:
        """The share that it takes of the streams below the cores, in the fuller direction."""
        switch = self.device.switch
        return max(choice.streams_up / switch.north, choice.streams_down / switch.south) / self.device.columns

    def _tie(self, layer: int) -> tuple[int, int] | None:
        """The last producer, and the operand that it makes."""
        made = [
            (self.parts.maker[node], operand)
            for operand, source in enumerate(self.parts.sources[layer])
            for node in source.producers()
        ]
        return max(made, default=None)

    def _link_key(self, layer: int) -> Hashable:
        """Equal for links that cost the same, whatever splits their layers have."""
        producer, operand = self._ties[layer] or (layer, 0)
        source = self.parts.sources[layer][operand]
        plain = not (source.views or source.parts or self.parts.is_join(layer))
        return (self.candidates[producer], self.candidates[layer]) if plain else layer

    def _weight(self, each: Candidates) -> float:
        """A cycle counts once for each pass, and those of the longest loop count as one."""
        return each.passes / self._most_passes

    def _delay(self, each: Candidates, limit: float) -> Numbers:
        cycles = each.lag(limit) + self._shown * (each.interval - each.burst * each.period)
        return np.asarray(self._weight(each) * cycles)

    def _tiles(self, each: Candidates, limit: float, sharing: bool, whole: Numbers) -> Numbers:
        if not sharing:
            return whole
        part = np.clip(np.maximum(each.share, each.interval / limit), _LEAST_SHARE, 1)
        return np.where(each.one_tile, part * each.tiles, whole)

    def _shortlist(self, each: Candidates, limit: float, prices: Prices) -> Indices:
        """The cheapest, also of each way to cut the rows, since neighbours do best if they agree."""
        allowed = np.flatnonzero(each.interval <= limit)
        cost = self._tiles(each, limit, prices.sharing, each.area) + prices.cycle * (
            self._delay(each, limit) + each.transfer
        )
        cost = cost + prices.stream * each.streams + _TIE_BREAK * each.interval / each.interval.max()
        ranked = allowed[np.argsort(cost[allowed], kind="stable")]
        kinds: dict[tuple[int, int], int] = {}
        for index in ranked[: 20 * self._breadth].tolist():
            kinds.setdefault((each.splits[index].copies, each.splits[index].firings), index)
        varied = list(kinds.values())[: self._breadth // 2]
        return np.array(list(dict.fromkeys([*ranked[: self._breadth].tolist(), *varied])), np.intp)

    def _own_cost(self, layer: int, short: Indices, limit: float, prices: Prices) -> Numbers:
        each, device = self.candidates[layer], self.device
        cost = self._tiles(each, limit, prices.sharing, each.area)[short]
        cost = cost + _TIE_BREAK * each.interval[short] / each.interval.max()
        cost = cost + prices.cycle * (self._delay(each, limit)[short] + self._edge_cycles(layer, short))
        cost = cost + prices.stream * each.weight_streams[short]
        if untied := self._untied_readers[layer]:
            streams = self._streams(layer, -1, short)
            cost = cost + untied * prices.stream * stream_load(0 * streams, streams, device)
            cost = cost + untied * _RELAY_TILES * (streams > device.memory_dma.channels)
        tie = self._ties[layer]
        for operand, source in enumerate(self.parts.sources[layer]):
            if not tie or operand != tie[1]:
                streams = self._streams(layer, operand, short)
                cost = (
                    cost
                    + prices.stream * streams
                    + _AVOID * source.on_host * (streams > device.max_input_plios())
                )
        if self.parts.layers[layer].output in self._results:
            streams = self._streams(layer, -1, short)
            cost = cost + prices.stream * stream_load(0 * streams, streams, device)
            cost = cost + _AVOID * (streams > device.max_output_plios())
        for pick in self._unfed.get(layer, ()):
            cost = cost + _AVOID * (short == pick)
        return np.asarray(cost)

    def _edge_cycles(self, layer: int, short: Indices) -> Numbers:
        """To bring one firing's buffers from the host, and to take them to it."""
        splits = [self.candidates[layer].splits[index] for index in short]
        inward, outward = self._ties[layer] is None, self.parts.layers[layer].output in self._results
        sizes = np.array([inward * max(split.reads) + outward * max(split.writes) for split in splits])
        return np.asarray(sizes / self.device.stream_bytes)

    def _streams(self, layer: int, operand: int, short: Indices) -> Numbers:
        probes = map(self.candidates[layer].probe, short.tolist())
        return np.array(
            [(probe.writes if operand < 0 else probe.reads[operand]).streams for probe in probes], float
        )

    def _signature(self, layer: int, operand: int, index: int) -> Signature:
        views = self.parts.sources[layer][operand].views if operand >= 0 else ()
        key = (views or None, self.candidates[layer]), operand, index
        if key not in self._signatures:
            probe = self.candidates[layer].probe(index)
            pattern, streams, transfers, is_elastic = probe.writes if operand < 0 else probe.reads[operand]
            try:
                found = signature(beneath(pattern, views), streams, transfers)
            except Unreachable:
                found = unwalkable(pattern, streams, transfers)
            self._signatures[key] = found._replace(is_elastic=is_elastic)
        return self._signatures[key]

    def _edge(
        self, producer: int, theirs: Indices, layer: int, operand: int, ours: Indices, prices: Prices
    ) -> _Edge:
        source, device = self.parts.sources[layer][operand], self.device
        maker, taker = self.candidates[producer], self.candidates[layer]
        w = Signature(*np.array([self._signature(producer, -1, n) for n in theirs.tolist()]).T[:, :, None])
        r = Signature(*np.array([self._signature(layer, operand, n) for n in ours.tolist()]).T[:, None, :])
        itemsize, is_joined = source.value.dtype.itemsize, bool(source.parts)
        whole = self.parts.holds_calls(layer) or is_joined
        hops, chunks = link = forecast(
            w, r, itemsize, device, whole=whole, is_joined=is_joined, retiles=self.parts.is_line_buffered
        )
        for (written, read), answer in self._answers.get(self._link_key(layer), {}).items():
            asked = (theirs == written)[:, None] & (ours == read)
            hops[asked], chunks[asked] = answer

        direct, relays = hops == 0, np.maximum(hops - 1, 0)
        per_element = itemsize / device.stream_bytes
        out, into = w.elements / w.transfers * per_element, r.elements / r.transfers * per_element
        waiting = (1 - self._shown) * np.maximum(w.transfers / chunks - 1, 0) * maker.period[theirs, None]
        neighbours = maker.one_row[theirs, None] & taker.one_row[None, ours]
        delay = np.where(
            direct, np.where(neighbours, 0, out + STREAM_CYCLES), waiting + out + into + HOP_CYCLES
        )
        delay = delay - SAVED_CYCLES * (direct & maker.one_tile[theirs, None] & taker.one_tile[None, ours])
        delay = delay + relays * (HOP_CYCLES + source.value.type.size * per_element)
        streams = hops * stream_load(np.asarray(r.streams, float), np.asarray(w.streams, float), device)
        delay = delay * self._weight(maker)
        cost = prices.cycle * delay + prices.stream * streams + _RELAY_TILES * relays
        cost = cost + _UNSHARED_TILE * prices.sharing * ~direct + _AVOID * (hops == UNREACHABLE)
        return _Edge(delay, link, cost)
