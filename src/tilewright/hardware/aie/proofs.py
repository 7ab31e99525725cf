"""What can be shown of a netlist for every input, without running it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from tilewright.hardware.aie.deadlock import find_deadlock
from tilewright.hardware.aie.netlist import Netlist, PortKind, TiledBuffer
from tilewright.hardware.aie.tiling import PADDING, Tiling, element_order

_Walks = tuple[tuple[Tiling, ...], ...]


@dataclass(frozen=True)
class Proof:
    claim: str
    holds: bool
    detail: str
    """What was examined, or why the claim is not shown."""


def prove(netlist: Netlist) -> tuple[Proof, ...]:
    """For a netlist that breaks none of the rules."""
    return _written_once(netlist), _free_of_deadlock(netlist)


def _written_once(netlist: Netlist) -> Proof:
    claim = "every buffer element is written once before it is read"
    count = 0
    for name, title, elements, writes, reads in _filled_by_dma(netlist):
        if fault := _coverage_fault(elements, writes, reads):
            return Proof(claim, False, f"{netlist.label(name)}{title}: {fault}")
        count += 1
    detail = (
        f"{count} buffers that a DMA fills, element by element; checked mode watches the kernels' own stores"
    )
    return Proof(claim, True, detail)


def _filled_by_dma(netlist: Netlist) -> Iterator[tuple[str, str, int, _Walks, _Walks]]:
    buffers: tuple[TiledBuffer, ...] = (*netlist.shared_buffers, *netlist.spills)
    for buffer in (each for each in buffers if each.inputs):
        writes, reads = (tuple(each.tilings for each in side) for side in (buffer.inputs, buffer.outputs))
        yield buffer.name, "", buffer.elements, writes, reads
    for kernel in netlist.kernels:
        for index, port in enumerate(kernel.inputs):
            if port.kind is PortKind.BUFFER:
                yield kernel.name, f" in[{index}]", port.elements, (port.tilings,), ((),)


@lru_cache(maxsize=1024)
def _coverage_fault(elements: int, writes: _Walks, reads: _Walks) -> str | None:
    if writes == ((),):
        return None
    written = np.concatenate([element_order(tilings, elements) for tilings in writes])
    counts = np.bincount(written[written != PADDING], minlength=elements)
    if counts.max() > 1:
        return f"element {counts.argmax()} is written {counts.max()} times"
    for tilings in reads if counts.min() == 0 else ():
        read = element_order(tilings, elements)
        unwritten = read[(read != PADDING) & (counts[read] == 0)]
        if len(unwritten):
            return f"element {unwritten[0]} is read but never written"
    return None


def _free_of_deadlock(netlist: Netlist) -> Proof:
    claim = "the graph cannot deadlock"
    if found := find_deadlock(netlist):
        return Proof(claim, False, str(found[0]))
    if netlist.splits or not all(merge.ordered for merge in netlist.merges):
        return Proof(claim, False, "not shown: the order of packets depends on the data and on timing")
    for kernel in netlist.kernels:
        for port in (*kernel.inputs, *kernel.outputs):
            if port.kind in (PortKind.STREAM, PortKind.BUFFER) and not port.is_counted:
                reason = (
                    "has a stream or an asynchronous buffer, whose use only a run in checked mode can tell"
                )
                return Proof(claim, False, f"not shown: {netlist.label(kernel.name)} {reason}")
    detail = (
        "one iteration ends with every buffer empty, at the buffers' true depths, "
        "given that each firing reads as much of a cascade as its neighbour's writes"
    )
    return Proof(claim, True, detail)
