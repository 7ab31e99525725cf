"""Several graphs can share an array only if nothing in them has the same name."""

from dataclasses import replace

from tilewright.hardware.aie.netlist import Endpoint
from tilewright.targets.aie.allocation.design import Design


def named(design: Design, prefix: str) -> Design:
    """The graph's class, its kernels' classes and files, and its PLIOs."""
    netlist = design.netlist
    types = {name: replace(kind, stem=f"{prefix}_{kind.stem}") for name, kind in design.types.items()}
    names = {plio.name: f"{prefix}_{plio.name}" for plio in netlist.plios}

    def end(old: Endpoint) -> Endpoint:
        return replace(old, node=names.get(old.node, old.node))

    netlist = replace(
        netlist,
        kernels=tuple(
            replace(kernel, source=types[kernel.name].source, function=types[kernel.name].class_name)
            for kernel in netlist.kernels
        ),
        plios=tuple(replace(x, name=names[x.name], file=f"data/{names[x.name]}.txt") for x in netlist.plios),
        links=tuple(replace(link, source=end(link.source), sink=end(link.sink)) for link in netlist.links),
    )
    return replace(design, netlist=netlist, types=types, graph_class=f"{prefix}_graph")
