"""Where a call's time goes, layer by layer."""

from collections import defaultdict
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tilewright.hardware.aie.timing.profile import AieProfile
    from tilewright.sim.nki import NeuronProfile

_LAYERS_SHOWN = 12


@dataclass(frozen=True)
class Part:
    layer: str
    start_us: float
    time_us: float
    detail: str


@dataclass(frozen=True)
class Breakdown:
    parts: list[Part]
    detail_title: str
    explanation: str


def along_the_critical_path(profile: "NeuronProfile") -> Breakdown:
    """Longest first. The parts add up to the latency."""
    layers: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for item in profile.critical_path:
        layers[item.layer or "between layers"][item.unit] += item.time_us
    times = sorted(((sum(units.values()), name) for name, units in layers.items()), reverse=True)
    rows = [
        (name, time, max(layers[name], key=layers[name].__getitem__)) for time, name in times[:_LAYERS_SHOWN]
    ]
    if rest := times[_LAYERS_SHOWN:]:
        rows.append((f"{len(rest):,} more", sum(time for time, _ in rest), ""))
    rows.append(
        ("starting and ending the execution", profile.latency_us - sum(time for time, _ in times), "")
    )
    return Breakdown(
        [Part(name, 0, time, unit) for name, time, unit in rows],
        "Mostly on",
        "Engines work at the same time, so each layer is charged for its part of the critical path: the "
        "chain of instructions that sets the latency. A name that ends in x30 stands for 30 repeats.",
    )


def through_the_pipeline(profile: "AieProfile") -> Breakdown:
    """In the order in which the layers start."""
    cycle_us = profile.latency_us / max(profile.latency_cycles, 1)
    parts = [
        Part(
            layer.name,
            layer.start_cycle * cycle_us,
            (layer.end_cycle - layer.start_cycle) * cycle_us,
            f"{layer.tiles}, busy {layer.busy_fraction:.0%}",
        )
        for layer in sorted(profile.layers, key=lambda layer: layer.start_cycle)
    ]
    return Breakdown(
        parts,
        "Tiles",
        "A bar runs from a layer's first work on one call to its last, on the array. Layers overlap, so the "
        "times do not add up. When calls follow one another, the busiest tiles set the rate.",
    )
