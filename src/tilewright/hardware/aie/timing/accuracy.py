"""The error for each kind of kernel, as `python -m benchmarks.aie_calibration --write` measured it."""

from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path

import msgspec

from tilewright.hardware.aie.devices import VEK280, Device
from tilewright.hardware.aie.timing.trace import Feature, Trace

ERRORS_FILE = Path(__file__).with_name("errors.json")


class Kind(StrEnum):
    DENSE = "dense layers"
    CONVOLUTION = "convolutions"
    FLOAT32 = "kernels with 32-bit floats"
    OTHER = "kernels without matrix products"


class Error(msgspec.Struct, frozen=True):
    """Over published timings that the model was not fitted to. Below zero, the model is too fast."""

    figures: int
    median_size: float
    median: float
    worst: float


def kind_of(firings: Iterable[Trace]) -> Kind:
    features = macs = 0
    for trace in firings:
        features, macs = features | trace.features, macs + trace.macs
    if features & Feature.FLOAT32:
        return Kind.FLOAT32
    if not macs:
        return Kind.OTHER
    return Kind.CONVOLUTION if features & Feature.WINDOWS else Kind.DENSE


def describe_error(device: Device, kind: Kind) -> str:
    if device.arch != VEK280.arch:
        return "uncalibrated: no usable timings are published for this device, so it has AIE-ML's latencies"
    error = msgspec.json.decode(ERRORS_FILE.read_bytes(), type=dict[Kind, Error]).get(kind)
    if error is None:
        return f"not measured for {kind}"
    return (
        f"median {error.median_size:.0%} and at worst {error.worst:+.0%} on {error.figures} published "
        f"timings of {kind} that the model was not fitted to; the movers and DDR are uncalibrated"
    )
