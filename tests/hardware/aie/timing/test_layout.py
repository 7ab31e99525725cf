from tilewright.hardware.aie.devices import VEK280
from tilewright.hardware.aie.netlist import (
    Endpoint,
    Kernel,
    Link,
    Location,
    Netlist,
    Plio,
    Port,
    PortKind,
    Tile,
)
from tilewright.hardware.aie.timing.layout import Layout


def test_a_buffers_traffic_is_divided_by_its_bytes_in_each_bank():
    tile, bank = Tile(8, 0), VEK280.bank_bytes

    def buffer(*offsets):
        return Port(
            PortKind.BUFFER, "int8", 1024, locations=tuple(Location(tile, offset=at) for at in offsets)
        )

    # The input's second half reaches 64 bytes into the bank of its first.
    kernel = Kernel("a", "k.cpp", (buffer(bank + 2048, bank - 960),), (buffer(2 * bank, 3 * bank),), tile,
                    stack=Location(tile, offset=2 * bank + 4096))  # fmt: skip
    netlist = Netlist(
        kernels=(kernel,),
        plios=(Plio("x", True, column=8), Plio("y", False, column=8)),
        links=(Link(Endpoint("x"), Endpoint("a")), Link(Endpoint("a"), Endpoint("y"))),
    )
    banks, traffic = Layout(netlist, VEK280).banks(kernel, 0)
    assert traffic == ((banks.at(0, 0), 64),)


def test_each_half_of_an_unplaced_buffer_gets_a_bank_of_its_own():
    """As in AMD's tutorial on matrix products, whose results fill two of their tile's four banks."""
    operand, result = Port(PortKind.BUFFER, "int8", 4096), Port(PortKind.BUFFER, "int32", 4096)
    kernel = Kernel("a", "k.cpp", (operand, operand), (result,))
    links = [Link(Endpoint(name), Endpoint("a", port)) for port, name in enumerate("xw")]
    netlist = Netlist(
        kernels=(kernel,),
        plios=(Plio("x", True), Plio("w", True), Plio("y", False)),
        links=(*links, Link(Endpoint("a"), Endpoint("y"))),
    )
    for firing in (0, 1):
        banks, traffic = Layout(netlist, VEK280).banks(kernel, firing)
        used = {banks.at(port, 0) for port in range(3)}
        assert len(used) == 3
        assert used.isdisjoint(bank for bank, _ in traffic)
