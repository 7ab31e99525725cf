"""The best splits under a limit on the interval, by dynamic programming over the graph.

Each layer is tied to the last of the layers that feed it, which makes a forest. Any other operand passes
through a memory tile whatever the splits are, and so costs the same for every choice of its maker.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tilewright.hardware.aie.devices import Device
from tilewright.targets.aie.costs.pipeline import HOP_CYCLES, STREAM_CYCLES
from tilewright.targets.aie.model.access import Unreachable
from tilewright.targets.aie.model.views import beneath
from tilewright.targets.aie.partition.layers import Partition
from tilewright.targets.aie.routing.fusion import SAVED_CYCLES
from tilewright.targets.aie.search.candidates import Candidates, Numbers, Signature, signature

Indices = NDArray[np.intp]
_AVOID = 1e7
_NO_SIGNATURE = Signature(-1, 0, 0, 1, 1, 1, 1)


@dataclass(frozen=True, order=True)
class Prices:
    """What the search trades, in tiles."""

    cycle: float
    """Of latency."""
    stream: float
    """Between the cores and the memory tiles or the programmable logic."""
    sharing: bool = False
    """Whether light layers will share a tile, and so cost a part of one."""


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


@dataclass(frozen=True)
class _Edge:
    """By the producer's candidate and the consumer's."""

    delay: Numbers
    direct: NDArray[np.bool_]
    cost: Numbers


class Chooser:
    def __init__(
        self, parts: Partition, candidates: Sequence[Candidates], device: Device, breadth: int
    ) -> None:
        self.parts, self.candidates, self.device = parts, candidates, device
        self._breadth = breadth
        self._banned: dict[tuple[int, int], set[tuple[int, int]]] = {}
        self._signatures: dict[tuple[object, int, int], Signature] = {}
        self._results = set(parts.results)
        self._ties = [self._tie(layer) for layer in range(len(parts.layers))]

    def ban(self, layer: int, picks: Sequence[int]) -> None:
        """Rule out this layer's split, for as long as the layer that it is tied to keeps its own."""
        producer = (self._ties[layer] or (layer, 0))[0]
        self._banned.setdefault((producer, layer), set()).add((picks[producer], picks[layer]))

    def least_tiles(self, limit: float, sharing: bool) -> float:
        least = {
            each: self._tiles(each, limit, sharing, each.tiles)[each.interval <= limit].min(initial=np.inf)
            for each in set(self.candidates)
        }
        return float(sum(least[each] for each in self.candidates))

    def choose(self, limit: float, prices: Prices) -> Choice:
        count = len(self.candidates)
        lists = {each: self._shortlist(each, limit, prices) for each in set(self.candidates)}
        short = [lists[each] for each in self.candidates]
        own = [self._own_cost(layer, short[layer], limit, prices) for layer in range(count)]
        edges: dict[int, tuple[_Edge, Numbers]] = {}
        known: dict[Hashable, _Edge] = {}
        for layer in reversed(range(count)):
            if tie := self._ties[layer]:
                producer, operand = tie
                source = self.parts.sources[layer][operand]
                plain = not (source.views or source.parts or self.parts.is_join(layer))
                key = (self.candidates[producer], self.candidates[layer]) if plain else layer
                if key not in known:
                    known[key] = self._edge(producer, short[producer], layer, operand, short[layer], prices)
                total = known[key].cost + own[layer]
                for theirs, ours in self._banned.get((producer, layer), ()):
                    total = total + _AVOID * ((short[producer] == theirs)[:, None] & (short[layer] == ours))
                own[producer] = own[producer] + total.min(axis=1)
                edges[layer] = known[key], total

        places: list[int] = []
        finish: list[float] = []
        tiles = slowest = 0.0
        up = down = 0
        for layer, each in enumerate(self.candidates):
            tie = self._ties[layer]
            place = int((edges[layer][1][places[tie[0]]] if tie else own[layer]).argmin())
            pick = int(short[layer][place])
            probe = each.probe(pick)
            up += sum(read.streams for read in probe.reads)
            start = 0.0
            if tie:
                edge = edges[layer][0]
                start = finish[tie[0]] + edge.delay[places[tie[0]], place]
                if edge.direct[places[tie[0]], place]:
                    up -= probe.reads[tie[1]].streams
                else:
                    down += self.candidates[tie[0]].probe(int(short[tie[0]][places[tie[0]]])).writes.streams
            down += probe.writes.streams * (self.parts.layers[layer].output in self._results)
            places.append(place)
            finish.append(start + each.fill[pick] + self._edge_cycles(layer, np.array([pick]))[0])
            tiles += self._tiles(each, limit, prices.sharing, each.tiles)[pick]
            slowest = max(slowest, each.interval[pick] - each.period[pick])
        picks = tuple(int(short[layer][place]) for layer, place in enumerate(places))
        return Choice(picks, limit, prices.sharing, tiles, max(finish) + slowest, up, down)

    def _tie(self, layer: int) -> tuple[int, int] | None:
        """The last producer, and the operand that it makes."""
        made = [
            (self.parts.maker[node], operand)
            for operand, source in enumerate(self.parts.sources[layer])
            for node in source.producers()
        ]
        return max(made, default=None)

    def _tiles(self, each: Candidates, limit: float, sharing: bool, whole: Numbers) -> Numbers:
        if not sharing:
            return whole
        part = np.clip(np.maximum(each.share, each.interval / limit), 0.08, 1)
        return np.where(each.one_tile, part * each.tiles, whole)

    def _shortlist(self, each: Candidates, limit: float, prices: Prices) -> Indices:
        """The cheapest, also of each way to cut the rows, since neighbours do best if they agree."""
        allowed = np.flatnonzero(each.interval <= limit)
        cost = self._tiles(each, limit, prices.sharing, each.area) + prices.cycle * (
            each.fill + each.transfer
        )
        cost = cost + prices.stream * each.streams + 1e-3 * each.interval / each.interval.max()
        ranked = allowed[np.argsort(cost[allowed], kind="stable")]
        kinds: dict[tuple[int, int], int] = {}
        for index in ranked[: 20 * self._breadth].tolist():
            kinds.setdefault((each.splits[index].copies, each.splits[index].firings), index)
        varied = list(kinds.values())[: self._breadth // 2]
        return np.array(list(dict.fromkeys([*ranked[: self._breadth].tolist(), *varied])), np.intp)

    def _own_cost(self, layer: int, short: Indices, limit: float, prices: Prices) -> Numbers:
        each, device = self.candidates[layer], self.device
        cost = self._tiles(each, limit, prices.sharing, each.area)[short]
        cost = cost + 1e-3 * each.interval[short] / each.interval.max()
        cost = cost + prices.cycle * (each.fill[short] + self._edge_cycles(layer, short))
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
            cost = cost + 1.5 * prices.stream * streams + _AVOID * (streams > device.max_output_plios())
        for _, pick in self._banned.get((layer, layer), ()):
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
            pattern, streams = probe.writes if operand < 0 else probe.reads[operand]
            try:
                self._signatures[key] = signature(beneath(pattern, views), streams)
            except Unreachable:
                self._signatures[key] = _NO_SIGNATURE._replace(elements=pattern.volume, streams=streams)
        return self._signatures[key]

    def _edge(
        self, producer: int, theirs: Indices, layer: int, operand: int, ours: Indices, prices: Prices
    ) -> _Edge:
        """What `routing` will make of each pair of splits, judged from their first streams."""
        source, device = self.parts.sources[layer][operand], self.device
        maker, taker = self.candidates[producer], self.candidates[layer]
        w = Signature(*np.array([self._signature(producer, -1, n) for n in theirs.tolist()]).T[:, :, None])
        r = Signature(*np.array([self._signature(layer, operand, n) for n in ours.tolist()]).T[:, None, :])
        written, read = maker.firings[theirs, None].astype(int), taker.firings[None, ours].astype(int)
        whole = self.parts.is_join(layer) or bool(source.parts)
        direct = (w.order == r.order) & (written == read) & (w.streams == r.streams)
        direct = direct & ((written == 1) | (not whole)) & (not source.parts)
        streaming = (w.span == r.span) & (w.span > 0) & (not whole)
        chunks = np.where(streaming, np.gcd(np.gcd(written, read), np.gcd(w.trips, r.trips)), 1)

        itemsize = source.value.dtype.itemsize
        per_element = itemsize / device.stream_bytes
        out, into = w.elements / written * per_element, r.elements / read * per_element
        waiting = (written / chunks - 1) * maker.period[theirs, None]
        neighbours = maker.one_row[theirs, None] & taker.one_row[None, ours]
        delay = np.where(
            direct, np.where(neighbours, 0, out + STREAM_CYCLES), waiting + out + into + HOP_CYCLES
        )
        delay = delay - SAVED_CYCLES * (direct & maker.one_tile[theirs, None] & taker.one_tile[None, ours])
        needed = np.ceil(r.rows / w.rows) * np.ceil(r.width / w.width)
        held = np.maximum(r.rows * r.width, needed * w.rows * w.width) / chunks * itemsize
        awkward = (
            (needed > device.memory_dma.channels) | (2 * held > device.memory_tile_bytes) | (r.order < 0)
        )
        awkward = awkward & ~direct
        delay = delay + awkward * (HOP_CYCLES + source.value.type.size * per_element)
        penalty = awkward * (2 + 0.2 * (maker.tiles[theirs, None] + taker.tiles[None, ours]))
        streams = (1.5 * w.streams + r.streams) * np.where(direct, 0.15, 1)
        cost = prices.cycle * delay + prices.stream * streams + penalty + 0.5 * prices.sharing * ~direct
        return _Edge(delay, direct, cost)
