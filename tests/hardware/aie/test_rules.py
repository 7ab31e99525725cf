"""For each rule, a design that breaks it, and where it helps the nearest one that does not."""

from dataclasses import replace

import pytest

from support.aie import differences
from tilewright.hardware.aie.allocation import allocate
from tilewright.hardware.aie.devices import VEK280, VEK385
from tilewright.hardware.aie.mapping.routing import Stream, interface_switch, route
from tilewright.hardware.aie.names import named_as
from tilewright.hardware.aie.netlist import (
    DEFAULT_HEAP_BYTES,
    DEFAULT_STACK_BYTES,
    Access,
    Channel,
    Endpoint,
    Kernel,
    Link,
    Location,
    Merge,
    Netlist,
    Plio,
    Port,
    PortKind,
    SharedBuffer,
    Tile,
)
from tilewright.hardware.aie.proofs import prove
from tilewright.hardware.aie.rules import check
from tilewright.hardware.aie.tiling import Tiling, Traversal

HERE = Tile(10, 2)
WHOLE = (Access(),)
CASCADE, STREAM = Port(PortKind.CASCADE, "acc32"), Port(PortKind.STREAM, "int32")


def buffer(size=256, *locations, **others):
    return Port(PortKind.BUFFER, "int8", size, locations=locations, **others)


def parameter(size=64, *locations):
    return Port(PortKind.PARAMETER, "int8", size, buffers=1, asynchronous=True, locations=locations)


def kernel(name, inputs, outputs, tile=HERE, **others):
    return Kernel(name, "k.cpp", tuple(inputs), tuple(outputs), tile, **others)


def shared(name, size=256, inputs=WHOLE, outputs=WHOLE, **others):
    return SharedBuffer(name, "int8", (size,), tuple(inputs), tuple(outputs), **others)


def graph(*nodes, links=(), **plio):
    """Links read "a.0 b.1". Every port that they leave free gets a PLIO."""
    pairs = [[Endpoint(end[:-2], int(end[-1])) for end in link.split()] for link in links]
    joined = [Link(*pair) for pair in pairs]
    plios = [node for node in nodes if isinstance(node, Plio)]
    for node in (node for node in nodes if isinstance(node, Kernel | SharedBuffer)):
        for side, ports in enumerate((node.outputs, node.inputs)):
            for index, port in enumerate(ports):
                end = Endpoint(node.name, index)
                if getattr(port, "kind", None) is not PortKind.PARAMETER and all(
                    each[side] != end for each in pairs
                ):
                    plios.append(Plio(f"plio{len(plios)}", bool(side), **plio))
                    edge = Endpoint(plios[-1].name)
                    joined.append(Link(edge, end) if side else Link(end, edge))

    def only(kind):
        return tuple(node for node in nodes if isinstance(node, kind))

    return Netlist(only(Kernel), only(SharedBuffer), tuple(plios), only(Merge), tuple(joined))


def one_kernel(*inputs, **others):
    return graph(kernel("k", inputs, [buffer()], **others))


def cascade_to(column, row, port=CASCADE):
    second = kernel("b", [port], [buffer()], Tile(column, row))
    return graph(kernel("a", [buffer()], [CASCADE]), second, links=["a.0 b.0"])


def at(offset, tile=HERE):
    return Location(tile, offset=offset)


def pinned_reader(layers, channel):
    loops = (Traversal(0, 16, 2), Traversal(1, 4, 2), Traversal(2, 1, layers))
    read = Access((Tiling((32, 8, layers), (16, 4, 1), tile_traversal=loops),), Channel(Tile(9, 0), channel))
    return graph(shared("s", 256 * layers, [Access(channel=Channel(Tile(9, 0), 0))], [read]))


def fork(blocks, *, spare=1):
    """One branch passes a store that needs every block; the other waits behind `spare` blocks."""
    join = kernel("join", [buffer(), buffer()], [buffer()], repetitions=blocks)
    side = shared("side", buffers=spare, repetitions=blocks)
    links = ["x.0 whole.0", "x.0 side.0", "side.0 join.0", "whole.0 join.1"]
    return graph(Plio("x", True), shared("whole", 256 * blocks), side, join, links=links)


def merged(*extra_links):
    writers = [kernel(name, [buffer()], [buffer()], Tile(10, row)) for row, name in enumerate("ab")]
    others = [Plio("copy", False)] * len(extra_links)
    links = ["a.0 m.0", "b.0 m.1", "m.0 c.0", *extra_links]
    return graph(*writers, Merge("m", 2), kernel("c", [buffer(512)], [buffer()]), *others, links=links)


def taking_turns(repetitions):
    first = kernel("a", [buffer()], [buffer()], ratio=0.5, repetitions=repetitions)
    return graph(first, replace(first, name="b"), links=["a.0 b.0"])


def stacks(*places):
    return graph(*(kernel(f"k{n}", [], [], ratio=0.3, stack=place) for n, place in enumerate(places)))


OWN = Location(HERE)
DEEP = Tiling((8, 8, 9), (4, 4, 1), tile_traversal=(Traversal(1, 4, 2), Traversal(2, 1, 9)))

LEGAL = {
    "two bytes in shared memory": graph(
        kernel("a", [buffer()], [buffer(2)]),
        kernel("b", [buffer(2)], [buffer()], Tile(10, 3)),
        links=["a.0 b.0"],
    ),
    "one kernel": one_kernel(buffer()),
    "a full bank": one_kernel(parameter(16384, Location(HERE, bank=2))),
    "memory to the west": one_kernel(buffer(256, Location(Tile(9, 2)))),
    "a third input in a neighbour": one_kernel(buffer(), buffer(), buffer()),
    "no locations": graph(
        *(kernel(name, [buffer(32768), buffer(32768)], [buffer(32768)], None) for name in "abc"),
        links=["a.0 b.0", "b.0 c.0"],
    ),
    "a cascade east": cascade_to(11, 2),
    "a cascade south": cascade_to(10, 1),
    "24 descriptors in a pool": pinned_reader(12, 1),
    "eight readers": graph(shared("s", outputs=[Access()] * 8)),
    "a buffer over two memory tiles": graph(
        shared("s", 600_000, *[[Access((Tiling.linear(400),))]] * 2, locations=(at(0, Tile(3, 0)),))
    ),
    "a buffered fork": fork(6, spare=4),
    "a merge": merged(),
    "buffers that run on from their banks": one_kernel(
        buffer(22528, Location(HERE, bank=0), Location(HERE, bank=1))
    ),
    "a padded row longer than any wrap": graph(
        shared("s", 4096, outputs=(Access((Tiling((4096,), (4128,), (-16,)),)),))
    ),
    "two kernels on a tile": taking_turns(2),
    "a stack in a tile, a bank and at an address": stacks(OWN, Location(HERE, bank=1), at(16384)),
}

BROKEN = {
    "is not connected": replace(one_kernel(buffer()), links=()),
    "has 2 sources": graph(
        Plio("x", True), Plio("w", True), kernel("k", [buffer()], []), links=["x.0 k.0", "w.0 k.0"]
    ),
    "which does not exist": graph(Plio("x", True), kernel("k", [], []), links=["x.0 k.3"]),
    "cannot take the stream": one_kernel(CASCADE),
    "needs dimensions()": one_kernel(buffer(0)),
    "packets have 32 IDs": graph(Merge("m", 33)),
    "packet headers": merged("a.0 copy.0"),
    "takes 512 bytes per iteration, but s.out[0] sends 256": graph(
        shared("s"), kernel("k", [buffer()], [], repetitions=2), links=["s.0 k.0"]
    ),
    "readers take different volumes": graph(
        Plio("x", True), kernel("k", [buffer(), buffer(512)], []), links=["x.0 k.0", "x.0 k.1"]
    ),
    "runtime<ratio>": one_kernel(buffer(), ratio=0),
    "add up to 2": graph(kernel("a", [buffer()], []), kernel("b", [buffer()], [])),
    "outside the 38 x 8 array": one_kernel(buffer(), tile=Tile(38, 0)),
    "no free tile": graph(*(kernel(f"k{n}", [], [], None) for n in range(305))),
    "2 input streams": one_kernel(STREAM, STREAM),
    "not from (10, 2) to (9, 2)": cascade_to(9, 2),
    "not from (10, 2) to (10, 3)": cascade_to(10, 3),
    "not from (10, 2) to (12, 2)": cascade_to(12, 2),
    "reads acc64": cascade_to(11, 2, replace(CASCADE, dtype="acc64")),
    "cannot reach": one_kernel(buffer(256, Location(Tile(11, 2)))),
    "two halves in different tiles": one_kernel(buffer(256, OWN, Location(Tile(9, 2)))),
    "bank 2 of tile (10, 2) has no room": one_kernel(
        parameter(16384, Location(HERE, bank=2)), stack=Location(HERE, bank=2)
    ),
    "overlaps its stack and heap": one_kernel(buffer(256, at(2048), at(8192)), stack=at(0)),
    "give it different locations": stacks(Location(HERE, bank=1), at(0)),
    "past the end of tile": one_kernel(buffer(256, at(0), at(65536 - 128))),
    "not a multiple of 32 bytes": one_kernel(buffer(256, at(16), at(8192))),
    "no neighbour can take it": one_kernel(buffer(33000)),
    "its stack and heap needs 71056 bytes": one_kernel(buffer(), object_bytes=70000),
    "3 DMA input channels": one_kernel(*[buffer(256, OWN)] * 3),
    "3 DMA output channels": graph(kernel("k", [], [buffer(256, OWN)] * 3)),
    "18 buffer descriptors": one_kernel(buffer(576, OWN, tilings=(DEEP,))),
    "18 locks": graph(kernel("k", [parameter(64, OWN)] * 9, [])),
    "not whole 32-bit words": one_kernel(buffer(6)),
    "only a read can pad": graph(shared("s", inputs=[Access((Tiling((256,), (260,)),))])),
    "needs 32 buffer descriptors": pinned_reader(16, 1),
    "finds no channel": pinned_reader(12, 0),
    "9 ports in one direction": graph(shared("s", outputs=[Access()] * 9)),
    "needs 600000 bytes, and a memory tile has 524288": graph(shared("s", 300_000, buffers=2)),
    "no memory tile can take it": graph(*(shared(f"s{n}", 300_000) for n in range(77))),
    "overlaps s in memory tile": graph(*(shared(name, locations=(at(0, Tile(3, 0)),)) for name in "st")),
    "there is no memory tile (3, 2)": graph(shared("s", locations=(Location(Tile(3, 2)),))),
    "need 226 64-bit streams": graph(
        *(kernel(f"k{n}", [buffer()], [], Tile(n // 8, n % 8)) for n in range(113))
    ),
    "column 0 has no free input stream": graph(kernel("k", [buffer()], []), column=0),
    "whose multicast is held up by side.in[0]": fork(6, spare=3),
    "waits for its turn on the tile": taking_turns(3),
    "deadlock: a.in[0] waits for b.out[0]; b.in[0] waits for a.out[0]": graph(
        kernel("b", [buffer()], [buffer()]),
        kernel("a", [buffer()], [buffer()], Tile(20, 0)),
        links=["a.0 b.0", "b.0 a.0"],
    ),
}


@pytest.mark.parametrize("name", LEGAL)
def test_a_legal_design_passes(name):
    assert check(LEGAL[name], VEK280) == []


@pytest.mark.parametrize("message", BROKEN)
def test_a_broken_rule_is_reported(message):
    assert message in "\n".join(problem.what for problem in check(BROKEN[message], VEK280))


def test_a_problem_names_the_users_layer():
    (problem,) = check(one_kernel(buffer(33000), layer="encoder/fc1"), VEK280)
    assert problem.where == "encoder/fc1 (k)"


def test_a_parameter_needs_room_for_its_selector_word():
    alone = replace(VEK280, columns=1, rows=1)
    room = alone.tile_bytes - DEFAULT_STACK_BYTES - DEFAULT_HEAP_BYTES - alone.sync_bytes
    roomy, full = (graph(kernel("k", [parameter(size)], [], Tile(0, 0))) for size in (room - 32, room))
    assert check(roomy, alone) == []
    assert "selector word of in[0]" in check(full, alone)[0].what


def test_the_limits_are_the_devices():
    design = one_kernel(buffer(), tile=Tile(3, 5))
    assert check(design, VEK280) == []
    assert "outside the 36 x 4 array" in check(design, VEK385)[0].what


@pytest.mark.parametrize(("way", "limit"), [("north", 6), ("south", 4)])
def test_a_column_carries_only_so_many_streams(way, limit):
    column = replace(VEK280, columns=1)
    ends = [(interface_switch(0, column), Tile(0, row)) for row in range(8)]
    streams = [Stream("s", *[(end,) for end in (pair if way == "north" else pair[::-1])]) for pair in ends]
    assert route(streams[:limit], column) == []
    assert f"{limit + 1} streams must go {way}" in route(streams[: limit + 1], column)[0].what
    assert route(streams, VEK280) == []


def test_the_rows_together_carry_only_so_many_streams_across():
    streams = [Stream("s", (Tile(n // 8, n % 8),), (Tile(20 + n // 8, n % 8),)) for n in range(37)]
    assert route(streams[:36], VEK280) == []
    assert "must go east" in route(streams, VEK280)[0].what


def test_a_multicast_takes_one_stream():
    column = replace(VEK280, columns=1)
    to_all = Stream("s", (interface_switch(0, column),), tuple(Tile(0, row) for row in range(8)))
    assert route([to_all] * 6, column) == []


def test_neighbours_share_one_buffer_in_the_memory_that_both_reach():
    pair = graph(kernel("a", [], [buffer()]), kernel("b", [buffer()], [], Tile(11, 2)), links=["a.0 b.0"])
    allocation = allocate(pair, VEK280)
    assert allocation.memory["a"] == allocation.memory["b"]
    ping, pong = allocation.memory["a"][0]
    assert (ping.tile, pong.tile) == (HERE, HERE)
    assert ping.bank != pong.bank
    assert list(allocation.streams(pair)) == []


def test_two_unplaced_inputs_of_a_firing_get_different_banks():
    netlist = graph(kernel("k", [buffer(4096), buffer(2048)], [buffer(8192)]))
    first, second, _ = allocate(netlist, VEK280).memory["k"]
    assert all(ours.bank != theirs.bank for ours, theirs in zip(first, second, strict=True))


def test_a_buffer_that_moves_to_a_neighbour_does_not_count_against_a_bank():
    def bank_of_output(*inputs):
        design = one_kernel(parameter(14304, Location(HERE, bank=0)), *inputs, stack=Location(HERE, bank=0))
        return [half.bank for half in allocate(design, VEK280).memory["k"][-1]]

    assert bank_of_output(buffer(30000)) == bank_of_output() == [1, 2]


def part(start, size):
    return Access((Tiling((256,), (size,), (start,)),))


@pytest.mark.parametrize(
    ("writes", "read", "detail"),
    [
        ([part(0, 128), part(128, 128)], Access(), None),
        ([part(0, 128)], part(-16, 144), None),
        ([part(0, 132), part(128, 128)], Access(), "element 128 is written 2 times"),
        ([part(0, 128), part(132, 124)], Access(), "element 128 is read but never written"),
    ],
)
def test_every_element_is_written_once_before_it_is_read(writes, read, detail):
    proof, _ = prove(graph(shared("s", 256, writes, [read])))
    assert proof.holds == (detail is None)
    assert (detail or "") in proof.detail


def test_freedom_from_deadlock_is_claimed_only_where_it_is_shown():
    designs = (fork(6, spare=4), fork(6, spare=3), one_kernel(STREAM))
    assert [prove(design)[1].holds for design in designs] == [True, False, False]


def test_netlists_are_compared_by_order_of_creation():
    planned = cascade_to(11, 2)
    names = replace(planned, kernels=tuple(replace(k, name=k.name * 2) for k in planned.kernels), links=())
    recovered = named_as(planned, names)
    assert recovered != planned
    assert named_as(recovered, planned) == planned
    assert differences(planned, cascade_to(12, 2)) == ["b.tile: (11, 2) against (12, 2)"]
