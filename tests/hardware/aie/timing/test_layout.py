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
