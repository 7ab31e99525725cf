"""The cycles of one firing: a family counts its work, and a table says what each kind of work costs.

`python -m benchmarks.kernel_costs` fits the table to the timing model's schedules of traced kernels.
"""

import json
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from importlib.resources import files

from tilewright.hardware.aie.timing.constants import CALIBRATED, DMA_ACCESS_BYTES, LOCK_RELEASE
from tilewright.targets.aie.model.layer import Layer, Split, Work

TABLE_FILE = "kernel_costs.json"
_PARAMETERS = 2
"""The arrays in which a kernel's constants usually travel. Each has a lock, as a buffer has."""


def firing_work(layer: Layer, split: Split) -> Work:
    locks = len(split.reads) + len(split.writes) + _PARAMETERS * bool(split.resident)
    return layer.work(split) | {
        "call": CALIBRATED.call + locks * (CALIBRATED.lock + LOCK_RELEASE),
        "bank conflicts with DMAs": sum((*split.reads, *split.writes))
        / DMA_ACCESS_BYTES
        / layer.device.banks,
    }


def with_cycles(layer: Layer, split: Split) -> Split:
    return replace(split, cycles=priced(firing_work(layer, split), _tables()[layer.device.generation]))


def priced(work: Work, table: Mapping[str, float]) -> int:
    """Work that the fit has not met counts as on an ideal core."""
    return round(sum(count * table.get(name, 1.0) for name, count in work.items()))


@cache
def _tables() -> Mapping[str, Mapping[str, float]]:
    """For each generation, the cycles that one ideal cycle of each kind of work takes."""
    return dict(json.loads((files(__package__) / TABLE_FILE).read_text("utf-8")))
