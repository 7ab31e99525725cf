"""What the data movers do for each PLIO."""

from collections.abc import Mapping

from tilewright.hardware.aie.netlist import Endpoint, Netlist
from tilewright.targets.aie.model.replay import Replay


def lane_bytes(netlist: Netlist, replays: Mapping[str, Replay]) -> dict[str, int]:
    """For each PLIO, the bytes of one call in the host's memory."""
    sizes = {}
    for plio in netlist.plios:
        end = Endpoint(plio.name)
        carried = (
            netlist.bytes_taken(netlist.sinks[end][0])
            if plio.is_input
            else netlist.bytes_sent(netlist.sources[end])
        )
        sizes[plio.name] = (carried or 0) // (replays[plio.name].times if plio.name in replays else 1)
    return sizes
