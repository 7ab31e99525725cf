"""Plays one graph iteration with byte counts in place of data.

Each node only ever waits for its own links, so whether the iteration ends does not depend on timing; and
one that ends leaves every buffer empty, as it began. The kernels of a cascade chain are taken to fire
together. Streams and asynchronous buffers, whose volumes only the code knows, are taken never to block.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from math import gcd

from tilewright.errors import Problem
from tilewright.hardware.aie.netlist import (
    Endpoint,
    Kernel,
    Link,
    Merge,
    Netlist,
    PortKind,
    SharedBuffer,
    Tile,
    TiledBuffer,
)

_UNLIMITED = 1 << 62
_MERGE_ROOM = 32


@dataclass(eq=False)
class _Channel:
    """An output with its readers. The stream has sent a byte once every reader has room for it."""

    title: str
    writer: "_Actor | None" = None
    block: int = 0
    room: int = 0
    written: int = _UNLIMITED
    readers: list["_Reader"] = field(default_factory=list)
    limit: int = _UNLIMITED

    def update_limit(self) -> bool:
        before, self.limit = (
            self.limit,
            min((each.released + each.room for each in self.readers), default=_UNLIMITED),
        )
        return self.limit != before

    def slowest(self) -> "_Reader":
        return min(self.readers, key=lambda reader: reader.released + reader.room)

    def wait_for_room(self) -> "_Wait":
        return f"{self.title} waits for room in {self.slowest().title}", self.slowest().actor


@dataclass(eq=False)
class _Reader:
    title: str
    actor: "_Actor"
    channel: _Channel
    block: int
    room: int
    released: int = 0

    @property
    def received(self) -> int:
        return min(self.channel.written, self.channel.limit)

    def wait_until(self, position: int) -> "_Wait":
        channel, waits = self.channel, f"{self.title} waits for {self.channel.title}"
        if channel.limit < position and channel.slowest() is not self:
            return (
                f"{waits}, whose multicast is held up by {channel.slowest().title}",
                channel.slowest().actor,
            )
        return waits, channel.writer


_Wait = tuple[str, "_Actor | None"]


@dataclass(eq=False)
class _Actor:
    """A cascade chain, a kernel alone, or an external buffer that is written and then read."""

    name: str
    due: int
    done: int = 0
    inputs: list[_Reader] = field(default_factory=list)
    outputs: list[_Channel] = field(default_factory=list)
    after: list["_Actor"] = field(default_factory=list)
    """The kernels that have their turn on the same tile just before."""
    before: list["_Actor"] = field(default_factory=list)

    def possible(self) -> int:
        if any(earlier.done < earlier.due for earlier in self.after):
            return self.done
        count = self.due
        for reader in self.inputs:
            count = min(count, reader.received // reader.block)
        for channel in self.outputs:
            count = min(count, (channel.limit + channel.room) // channel.block)
        return count

    def advance(self) -> bool:
        count = self.possible()
        if count == self.done:
            return False
        self.done = count
        for channel in self.outputs:
            channel.written = count * channel.block
        self.release(count)
        return True

    def release(self, count: int) -> None:
        for reader in self.inputs:
            reader.released = count * reader.block

    def waiting(self) -> _Wait:
        for earlier in self.after:
            if earlier.done < earlier.due:
                return f"{self.name} waits for its turn on the tile after {earlier.name}", earlier
        for reader in self.inputs:
            if reader.received < (self.done + 1) * reader.block:
                return reader.wait_until((self.done + 1) * reader.block)
        full = (each for each in self.outputs if each.limit + each.room < (self.done + 1) * each.block)
        return next((channel.wait_for_room() for channel in full), (f"{self.name} has finished", None))


@dataclass(eq=False)
class _Store(_Actor):
    """A shared buffer, which frees a half only when every output has sent it."""

    buffers: int = 1
    emptied: int = 0

    def release(self, count: int) -> None:
        pass

    def advance(self) -> bool:
        filled = super().advance()
        sent = min([self.done, *(channel.limit // channel.block for channel in self.outputs)])
        before, self.emptied = self.emptied, sent
        super().release(sent)
        return filled or sent != before

    def waiting(self) -> _Wait:
        if self.done - self.emptied < self.buffers:
            return super().waiting()
        return min(self.outputs, key=lambda channel: channel.limit // channel.block).wait_for_room()


@dataclass(eq=False)
class _Merger(_Actor):
    """Passes on one block from each input in turn; `done` counts the blocks."""

    def advance(self) -> bool:
        reader, channel = self.inputs[self.done % len(self.inputs)], self.outputs[0]
        left = reader.block - reader.released % reader.block
        moved = min(left, reader.received - reader.released, channel.limit + channel.room - channel.written)
        if self.done == self.due or not moved:
            return False
        reader.released += moved
        channel.written += moved
        self.done += moved == left
        return True

    def waiting(self) -> _Wait:
        reader = self.inputs[self.done % len(self.inputs)]
        starved = reader.received == reader.released
        return reader.wait_until(reader.released + 1) if starved else self.outputs[0].wait_for_room()


def find_deadlock(netlist: Netlist) -> list[Problem]:
    """The cycle of waits that stops an iteration, if one does. The links' volumes must be equal."""
    actors = _actors(netlist)
    pending, queued = deque(actors), set(actors)
    while pending:
        actor = pending.popleft()
        queued.remove(actor)
        if actor.advance():
            for other in _woken_by(actor):
                if other not in queued:
                    queued.add(other)
                    pending.append(other)

    stuck = next((actor for actor in actors if actor.done < actor.due), None)
    waits: dict[_Actor, str] = {}
    while stuck is not None and stuck not in waits:
        waits[stuck], stuck = stuck.waiting()
    cycle = list(waits)[list(waits).index(stuck) if stuck else 0 :]
    what = "deadlock: " + "; ".join(waits[actor] for actor in cycle)
    return [
        Problem(what, "Give the shorter branch more buffering.", netlist.label(actor.name))
        for actor in cycle[:1]
    ]


def _woken_by(actor: _Actor) -> Iterator[_Actor]:
    yield actor
    if actor.done == actor.due:
        yield from actor.before
    for channel in actor.outputs:
        yield from (reader.actor for reader in channel.readers)
    for channel in (reader.channel for reader in actor.inputs):
        if channel.update_limit():
            yield from (reader.actor for reader in channel.readers)
            if channel.writer:
                yield channel.writer


def _actors(netlist: Netlist) -> list[_Actor]:
    actor_of = _kernel_actors(netlist)
    for buffer in netlist.shared_buffers:
        actor_of[buffer.name] = _Store(buffer.name, buffer.repetitions, buffers=buffer.buffers)
    actor_of |= {spill.name: _Actor(spill.name, 1) for spill in netlist.spills}
    actors = list(dict.fromkeys(actor_of.values()))
    if not netlist.merges and not any(actor.after for actor in actors):
        # The graph is back where it began after this share of an iteration.
        period = gcd(*(actor.due for actor in actors))
        for actor in actors:
            actor.due //= period
    for merge in (each for each in netlist.merges if each.ordered):
        ends = [Endpoint(merge.name, way) for way in range(merge.ways)]
        feeders = [netlist.sources[end] for end in ends]
        if all(each.node in actor_of and _block_and_room(netlist, each, is_input=False) for each in feeders):
            actor_of[merge.name] = _Merger(merge.name, sum(actor_of[each.node].due for each in feeders))
            actors.append(actor_of[merge.name])

    channels = {source: _channel(netlist, source, actor_of) for source in netlist.sinks}
    for link in sorted(netlist.links, key=lambda link: link.sink.port):
        _add_reader(netlist, link, channels[link.source], actor_of)
    for channel in channels.values():
        channel.update_limit()
    return actors


def _kernel_actors(netlist: Netlist) -> dict[str, _Actor]:
    actor_of: dict[str, _Actor] = {}
    last_on: dict[Tile, _Actor] = {}
    for kernel in netlist.firing_order:
        cascades = [index for index, port in enumerate(kernel.inputs) if port.kind is PortKind.CASCADE]
        actor = actor_of.get(netlist.sources[Endpoint(kernel.name, cascades[0])].node) if cascades else None
        if actor is None or actor.due != kernel.repetitions:
            actor = _Actor(kernel.name, kernel.repetitions)
        actor_of[kernel.name] = actor
        if kernel.tile:
            if earlier := last_on.get(kernel.tile):
                actor.after.append(earlier)
                earlier.before.append(actor)
            last_on[kernel.tile] = actor
    return actor_of


def _block_and_room(netlist: Netlist, end: Endpoint, *, is_input: bool) -> tuple[int, int] | None:
    node = netlist.nodes[end.node]
    if isinstance(node, TiledBuffer):
        block = node.volume_bytes((node.inputs if is_input else node.outputs)[end.port])
        return block, block * (node.buffers if isinstance(node, SharedBuffer) else 1)
    if (
        isinstance(node, Kernel)
        and (port := (node.inputs if is_input else node.outputs)[end.port]).is_counted
    ):
        return port.volume_bytes, port.volume_bytes * port.buffers
    return None


def _channel(netlist: Netlist, source: Endpoint, actor_of: dict[str, _Actor]) -> _Channel:
    title, writer = f"{source.node}.out[{source.port}]", actor_of.get(source.node)
    sizes = (
        (1, _MERGE_ROOM) if isinstance(writer, _Merger) else _block_and_room(netlist, source, is_input=False)
    )
    if writer is None or sizes is None:
        return _Channel(title)
    writer.outputs.append(_Channel(title, writer, *sizes, written=0))
    return writer.outputs[-1]


def _add_reader(netlist: Netlist, link: Link, channel: _Channel, actor_of: dict[str, _Actor]) -> None:
    actor = actor_of.get(link.sink.node)
    is_merge = isinstance(netlist.nodes[link.sink.node], Merge)
    sizes = (channel.block, _MERGE_ROOM) if is_merge else _block_and_room(netlist, link.sink, is_input=True)
    if actor is None or sizes is None:
        return
    block, room = sizes[0], sizes[1] + 4 * link.fifo_depth
    if channel.writer and netlist.shares_memory(link):
        room, channel.room = min(sizes[1], channel.room), 0
    actor.inputs.append(_Reader(f"{link.sink.node}.in[{link.sink.port}]", actor, channel, block, room))
    channel.readers.append(actor.inputs[-1])
