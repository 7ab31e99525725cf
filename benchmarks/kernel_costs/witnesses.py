"""One kernel of each family, whose traced cycles are stored with each fit. If they move, the fit is stale."""

import json
from collections.abc import Collection
from pathlib import Path

from benchmarks.kernel_costs import corpus
from benchmarks.kernel_costs.tracing import sampled, traced_cycles
from tilewright.hardware.aie.devices import VEK280
from tilewright.targets.aie.costs.kernels import firing_work

_FILE = Path(__file__).with_name("witnesses.json")

Witnesses = dict[str, tuple[int, int]]
"""By the family's header: the cycles of a firing on an ideal core, and as traced."""


def measured() -> Witnesses:
    layers = {layer.header: layer for layer in reversed(list(corpus.witnesses(VEK280)))}
    samples = list(sampled(layers.values()))
    return {
        sample.layer.header: (round(sum(firing_work(*sample).values())), round(cycles))
        for sample, cycles in zip(samples, traced_cycles(samples, VEK280), strict=True)
    }


def stored() -> Witnesses:
    return {name: (ideal, traced) for name, (ideal, traced) in json.loads(_FILE.read_text()).items()}


def store(headers: Collection[str]) -> None:
    """For the families that have been fitted again."""
    found = stored() | {name: cycles for name, cycles in measured().items() if name in headers}
    _FILE.write_text(json.dumps(found, sort_keys=True).replace("], ", "],\n ") + "\n")
