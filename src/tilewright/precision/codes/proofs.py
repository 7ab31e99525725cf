"""The record of how many bits each integer accumulator can need, as sentences for `inspect`."""

from dataclasses import dataclass, field

from tilewright.errors import listed
from tilewright.ir import DType, Graph, Node
from tilewright.precision.affine import Term

NAMED_LAYERS = 6


@dataclass
class Headroom:
    bits: dict[Node, int] = field(default_factory=dict)
    """Sign included, for the worst input that the codes' range allows."""

    def record(self, total: Term) -> None:
        peak = max(-int(total.low.min()) - 1, int(total.high.max()), 0)
        self.bits[total.integers] = peak.bit_length() + 1

    def sentences(self, graph: Graph) -> tuple[str, ...]:
        live = [node for node in self.bits if node in graph.index]
        found = []
        for dtype in (DType.I32, DType.I64):
            if nodes := [node for node in live if node.dtype is dtype]:
                fullest, width = max(nodes, key=self.bits.__getitem__), 8 * dtype.itemsize
                which = (
                    listed((node.layer for node in nodes), NAMED_LAYERS)
                    if width == 64
                    else f"{len(nodes)} in all"
                )
                found.append(
                    f"No {width}-bit accumulator ({which}) can wrap, whatever the input: "
                    f"the fullest, in {fullest.layer}, needs {self.bits[fullest]} bits."
                )
        return tuple(found)
