"""`--model-type`: which structures to try, and the one that the timing model finds fastest."""

from collections.abc import Callable, Hashable, Sequence

from tilewright.errors import Refusal
from tilewright.ir import Graph, ops
from tilewright.options import Options
from tilewright.targets.neuron.graph.bands import Banded
from tilewright.targets.neuron.schedule.scheduler import schedule
from tilewright.targets.neuron.settings import Cut, Settings, Structure
from tilewright.targets.neuron.tuning.design import Design, design
from tilewright.targets.neuron.tuning.search import modelled_us

_BUDGET = 200_000
"""Simulated instructions, which take about ten CPU seconds. A count gives every machine the same result."""
_FOLDED_TURNS = 3


def structures(graph: Graph, options: Options) -> list[Structure]:
    """The likeliest to win comes first."""
    kind, kinds = options.model_type, {type(node.op) for node in graph.nodes}
    if kind == "generic" or (kind == "auto" and options.optlevel < 2):
        return [Structure(False, Cut.NOTHING)]
    if kind == "unet-inference":
        return [Structure(False, Cut.MAPS)]
    # One rank cannot be timed without the others, nor a decoder without the length of its cache.
    if options.tensor_parallel > 1 or graph.state:
        return [Structure(True, Cut.TOKENS)]
    cuts = [Cut.SAMPLES, Cut.NOTHING, Cut.TOKENS]
    if kind == "transformer":
        return [Structure(True, cut) for cut in cuts]
    cuts[2:2] = [Cut.MAPS] * (ops.Conv in kinds)
    plain = [Structure(False, Cut.NOTHING)] * (ops.Attention in kinds)
    return [*(Structure(True, cut) for cut in cuts), *plain]


def fastest(
    candidates: Sequence[Structure], structured: Callable[[Structure], Banded], settings: Settings
) -> tuple[Structure, Design]:
    designs: dict[Structure, Design] = {}
    seen: set[Hashable] = set()
    refusals = []
    for structure in candidates:
        banded = structured(structure)
        # A cut that finds nothing to cut changes nothing.
        key = structure.fused_attention, bool(banded.cores) and structure.cut
        if key not in seen:
            seen.add(key)
            try:
                designs[structure] = design(schedule(banded, settings.fuse), settings)
            except Refusal as refusal:
                refusals.append(refusal)
    if not designs:
        raise refusals[0]
    spent, timed = 0, list[Structure]()
    for structure, candidate in designs.items():
        if spent + (cost := _instructions(candidate)) <= _BUDGET or not timed:
            spent += cost
            timed.append(structure)
    best = min(timed, key=lambda s: modelled_us(designs[s], settings)) if timed[1:] else timed[0]
    return best, designs[best]


def _instructions(candidate: Design) -> int:
    """How many the simulator runs to time it."""
    return sum(
        call.instructions * len(call.cores) * (min(body.turns, _FOLDED_TURNS) if body else 1)
        for places, body in candidate.schedule.regions()
        for call in candidate.calls[places.start : places.stop]
    )
