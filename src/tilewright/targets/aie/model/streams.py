"""What a graph to embed takes from the user's logic, and gives to it."""

from dataclasses import dataclass

from tilewright.hardware.aie.timing.samples import SamplePort


@dataclass(frozen=True)
class StreamFormat:
    """One port of the model. A sample is its elements in row-major order, from a word's low bits up."""

    port: str
    adapter: str
    shape: tuple[int, ...]
    dtype: str
    word_bytes: int
    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    """One of each, or one for each element. Floats and plain integers have none."""
    code_range: tuple[int, ...]
    rounding: str
    timing: SamplePort


@dataclass(frozen=True)
class Streams:
    samples: int
    """In a call."""
    formats: tuple[StreamFormat, ...]
    arrival_rate: float | None
