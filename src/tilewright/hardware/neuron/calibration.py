"""The fitted constants of the timing model, and its errors. `benchmarks.nki_calibration` writes both."""

import json
from dataclasses import dataclass, field
from enum import StrEnum
from importlib import resources
from typing import Any

FILE = resources.files(__package__) / "calibration.json"


@dataclass(frozen=True)
class Overheads:
    """Timing constants that AWS's documentation gives loosely or not at all.

    The defaults are the figures of AWS's guides, or estimates, from which the fit starts.
    docs/nki-timing.md says which are fitted to hardware timings, and how.
    """

    execution_ns: float = 13_000.0
    """Starting and finishing one execution, whatever the kernel does."""
    dma_issue_ns: float = 600.0
    """Generating the descriptors of one DMA instruction, in hardware or as the compiler chooses."""
    software_issue_ns: float = 1000.0
    """The same on GpSimd."""
    dma_latency_ns: float = 1300.0
    """From the end of a transfer until an instruction that waits for it can start."""
    dma_run_bytes: float = 64.0
    """A descriptor takes a DMA engine as long as this many more bytes."""
    dma_least_bytes: float = 256.0
    """And no less time than this many bytes."""
    hbm_run_bytes: float = 256.0
    """Starting a contiguous run takes HBM as long as this many more bytes."""
    hbm_efficiency: float = 0.92
    """The share of an HBM stack's nominal bandwidth that streaming reaches."""
    vector_start_cycles: float = 80.0
    """Starting the tensor accesses of an instruction."""
    scalar_start_cycles: float = 200.0
    chain_ns: float = 100.0
    """From the end of an instruction until one on the same engine that waits for it can start."""
    dependency_ns: float = 200.0
    """The same when another engine waits."""
    burst_gap_ns: float = 300.0
    """A pause of the Tensor engine longer than this ends a burst."""
    loop_turn_ns: float = 1000.0
    """Bringing the engines together at each turn of a loop that runs on the device."""
    table_load_ns: float = 1300.0
    """Loading another set of activation tables into the Scalar engine."""


class Kind(StrEnum):
    """Kinds of kernel, on which the model errs by different amounts."""

    SMALL_TILES = "kernels on small tiles"
    MATMUL = "matmul kernels"
    ROWS = "kernels that reduce rows"
    STREAMING = "streaming kernels"
    ANY = "kernels of other kinds"


@dataclass(frozen=True)
class Error:
    """The size of the relative error, over timings that were not fitted."""

    timings: int
    median: float
    worst: float


@dataclass(frozen=True)
class Accuracy:
    target: str
    """The device on which the timings were taken."""
    errors: dict[str, Error] = field(hash=False)
    """By the name of the kind."""

    def describe(self, target: str, kind: Kind) -> str:
        """What a profile of this kind of kernel on `target` says of its error."""
        kind = kind if kind.name in self.errors else Kind.ANY
        error = self.errors[kind.name]
        found = (
            f"median {error.median:.0%}, worst {error.worst:.0%}, on {error.timings} published {self.target} "
            f"timings of {kind} that the model was not fitted to"
        )
        return found if target == self.target else f"uncalibrated for {target}; {found}"


def fitted_overheads(target: str) -> Overheads:
    return Overheads(**_stored(target)["overheads"])


def accuracy(target: str) -> Accuracy:
    return Accuracy(target, {kind: Error(**error) for kind, error in _stored(target)["errors"].items()})


def _stored(target: str) -> Any:
    return json.loads(FILE.read_text(encoding="utf-8"))[target]
