"""Two performance models to beat. They read counts of work from a Neuron profile, never a time."""

from collections.abc import Sequence

import numpy as np

from tilewright.bench.analysis.evaluate import Example
from tilewright.bench.dataset.families import Version
from tilewright.hardware.neuron import device
from tilewright.ir import Array
from tilewright.options import TARGETS

_COUNTS = (
    "hardware_flops", "hbm_read_bytes", "hbm_write_bytes", "sbuf_read_bytes", "sbuf_write_bytes",
    "psum_read_bytes", "dma_transfer_count", "cc_op_count",
    *(f"{engine}_engine_instruction_count" for engine in ("tensor", "vector", "scalar", "gpsimd")),
)  # fmt: skip
_STEPS = 3000


def roofline(version: Version, shape: str) -> float | None:
    """The fixed cost of an execution, plus the longer of the Tensor engine's and the DMA's time at peak."""
    counts = _counts_per_core(version, shape)
    if counts is None:
        return None
    chip = device(version.family.target)
    flops, read, written = counts[:3]
    busiest_ns = max(flops / (chip.peak_tflops * 1e3), (read + written) / chip.dma_bytes_per_ns)
    return float(chip.overheads.execution_ns + busiest_ns) / 1e3


class LinearCost:
    """A fixed cost plus a price for each count. The prices are non-negative and minimise relative error."""

    def __init__(self) -> None:
        self._prices: Array | None = None

    def fit(self, examples: Sequence[Example]) -> None:
        known = ((_counts_per_core(version, shape), time) for version, shape, time in examples)
        rows = np.array([np.append(counts, 1) / time for counts, time in known if counts is not None])
        if not len(rows):
            return
        # Multiplicative updates solve least squares and keep every price non-negative.
        gram, wanted = rows.T @ rows, rows.sum(axis=0)
        prices = np.divide(1, wanted, out=np.zeros_like(wanted), where=wanted > 0)
        for _ in range(_STEPS):
            prices *= wanted / np.maximum(gram @ prices, np.finfo(float).tiny)
        self._prices = prices

    def __call__(self, version: Version, shape: str) -> float | None:
        counts = _counts_per_core(version, shape)
        return None if counts is None or self._prices is None else float(np.append(counts, 1) @ self._prices)


learned = LinearCost()


def _counts_per_core(version: Version, shape: str) -> Array | None:
    profile = version.profile(shape) or version.profile(shape, "hardware")
    if profile is None or TARGETS[version.family.target] != "neuron":
        return None
    cores = version.manifest["launch_grid"] * version.family.spec.get("ranks", 1)
    return np.array([(profile.get(name) or 0) / cores for name in _COUNTS])
