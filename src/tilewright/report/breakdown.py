"""Where a call's time goes, layer by layer."""

from collections import defaultdict
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tilewright.hardware.aie.timing.profile import AieProfile, LayerUse
    from tilewright.sim.nki import NeuronProfile

_LAYERS_SHOWN = 12


@dataclass(frozen=True)
class Part:
    """A stretch of the latency. A call's parts add up to all of it."""

    layer: str
    time_us: float
    start_us: float = 0
    unit: str = ""
    """On Neuron, the engine that takes most of it."""
    use: "LayerUse | None" = None
    """On AI Engines, how the layer uses its tiles."""


def along_the_critical_path(profile: "NeuronProfile") -> list[Part]:
    """Longest first."""
    layers: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for item in profile.critical_path:
        layers[item.layer or "between layers"][item.unit] += item.time_us
    parts = [
        Part(name, sum(units.values()), unit=max(units, key=units.__getitem__))
        for name, units in layers.items()
    ]
    parts.sort(key=lambda part: -part.time_us)
    fixed = Part("starting and ending the execution", profile.latency_us - sum(x.time_us for x in parts))
    if len(rest := parts[_LAYERS_SHOWN:]) > 1:
        parts[_LAYERS_SHOWN:] = [Part(f"{len(rest):,} more", sum(part.time_us for part in rest))]
    return [*parts, fixed]


def through_the_pipeline(profile: "AieProfile") -> list[Part]:
    """In the order in which the layers finish. Their starts say little, as a kernel may start by waiting."""
    cycle_us = profile.latency_us / max(profile.latency_cycles, 1)
    parts, reached = [], 0.0
    for layer in sorted(profile.layers, key=lambda layer: layer.end_cycle):
        end = min(layer.end_cycle * cycle_us, profile.latency_us)
        parts.append(Part(layer.name, end - reached, reached, use=layer))
        reached = end
    return [*parts, Part("sending the last results", profile.latency_us - reached, reached)]
