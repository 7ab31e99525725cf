"""The timing model's constants, in cycles of the array's clock. docs/aie-timing.md gives their sources."""

from dataclasses import dataclass

from tilewright.hardware.aie.timing.trace import Arithmetic


@dataclass(frozen=True)
class Constants:
    """The overheads. `python -m benchmarks.aie_calibration` fits some, and measures the model's error."""

    call: float = 22
    """Entering and leaving a kernel's function from the tile's main loop."""
    lock: float = 7
    """A core acquires a lock that is free."""
    loop_start: float = 1
    """Setting up the hardware's loop counter, each time that a loop runs."""
    unrolled: float = 128
    """The most instructions that a loop has in all its passes, if the compiler unrolls it unasked."""
    move_copies: float = 0.7
    """The register copies that the compiler adds, on average, for each shuffle or vector operation."""
    shift_copies: float = 0.2
    """The same for each shift of a sliding product, whose result dies at once."""
    padding_copies: float = 1.5
    """The same for each factor of floats, whose register needs a half of zeros."""
    wide_multiply: float = 130
    """The library's routine for multiplying 64-bit integers."""
    division: float = 60
    """Its routine for an integer division."""
    float_operation: float = 70
    """Its routine for adding or multiplying two scalar floats."""
    float_compare: float = 7
    """Comparing two, which needs only integer operations."""
    transfer: float = 7
    """A stream's delay apart from its switches: the DMA acquires a lock as a core does."""

    def routine(self, kind: Arithmetic) -> float:
        match kind:
            case Arithmetic.WIDE_MULTIPLY:
                return self.wide_multiply
            case Arithmetic.DIVIDE:
                return self.division
            case Arithmetic.FLOAT_COMPARE:
                return self.float_compare
            case Arithmetic.FLOAT_CONVERT:
                return self.float_operation / 2
            case Arithmetic.FLOAT_DIVIDE:
                return self.float_operation + self.division
            case Arithmetic.FLOAT_FUNCTION:
                return 10 * self.float_operation
        return self.float_operation


CALIBRATED = Constants()

LOCK_RELEASE = 1
DESCRIPTOR_GAP = 4
"""A DMA channel pauses between two buffers."""
SWITCH_HOP = 4
CASCADE_HOP = 2
BRANCH = 6
"""A jump and its five delay slots."""
PIPELINE_DEPTH = 24
"""About a load, a multiply, an SRS, a move and a store, end to end."""
FOLD_LIMIT = 64
"""The vendor's compiler does not pipeline a loop whose pass takes longer by itself (UG1079)."""
CORE_STREAM_FIFO_BYTES = 64
DMA_ACCESS_BYTES = 16
"""A tile's DMA takes a bank for one cycle to move this much."""

NOC_PORT_GB_PER_S = 14.0
"""One master port of the network on chip, in each direction (PG313)."""
DDR_EFFICIENCY = 0.6
"""Of a controller's peak: AMD's NoC tuning tutorial gets 53 to 65 % from linear streams, untuned."""
DDR_LATENCY_PL_CYCLES = 64
"""From a mover's request to its data or its answer: what HLS assumes (UG1399). No measurement is public."""
