"""The timing model's constants, in cycles of the array's clock. docs/aie-timing.md gives their sources."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Constants:
    """The overheads. `python -m benchmarks.aie_calibration` fits `call` and measures the model's error."""

    call: float = 22
    """Entering and leaving a kernel's function from the tile's main loop."""
    lock: float = 7
    """A core acquires a lock that is free."""
    loop: float = 12
    """Filling and draining a loop that is too long to unroll, each time that it runs."""
    transfer: float = 7
    """A stream's delay apart from its switches: the DMA acquires a lock as a core does."""


CALIBRATED = Constants()

LOCK_RELEASE = 1
DESCRIPTOR_GAP = 4
"""A DMA channel pauses between two buffers."""
SWITCH_HOP = 4
CASCADE_HOP = 2
UNROLLED_TRIPS = 8
"""The vendor's compiler overlaps a loop of at most this many passes with the code around it."""
CORE_STREAM_FIFO_BYTES = 64
DMA_ACCESS_BYTES = 16
"""A tile's DMA takes a bank for one cycle to move this much."""

NOC_PORT_GB_PER_S = 14.0
"""One master port of the network on chip, in each direction (PG313)."""
DDR_EFFICIENCY = 0.6
"""Of a controller's peak: AMD's NoC tuning tutorial gets 53 to 65 % from linear streams, untuned."""
DDR_LATENCY_PL_CYCLES = 64
"""From a mover's request to its data or its answer: what HLS assumes (UG1399). No measurement is public."""

MODEL_ERROR = {
    "vek280": "median 6 % on published timings of dense int8 networks, and about 20 % for other kernels, "
    "mostly too fast; the movers and DDR are uncalibrated",
}
UNCALIBRATED = "uncalibrated: no usable timings are published for this device, so it has AIE-ML's latencies"
