"""Gives a netlist that was recovered from C++ the names that the compiler planned it with."""

from dataclasses import replace
from typing import Any

from tilewright.hardware.aie.netlist import Endpoint, Link, Netlist


def named_as(recovered: Netlist, planned: Netlist) -> Netlist:
    """Nodes are matched by their order of creation, and take the layers of `planned` too."""
    names: dict[str, str] = {}
    groups: dict[str, Any] = {}
    for group in ("kernels", "shared_buffers", "external_buffers", "merges", "splits"):
        ours, theirs = getattr(recovered, group), getattr(planned, group)
        pairs = list(zip(ours, theirs, strict=False))
        names |= {node.name: model.name for node, model in pairs}
        renamed = [replace(node, name=model.name, layer=model.layer) for node, model in pairs]
        groups[group] = (*renamed, *ours[len(pairs) :])

    def moved(end: Endpoint) -> Endpoint:
        return Endpoint(names.get(end.node, end.node), end.port)

    links = tuple(Link(moved(link.source), moved(link.sink), link.fifo_depth) for link in recovered.links)
    return replace(recovered, links=links, **groups)
