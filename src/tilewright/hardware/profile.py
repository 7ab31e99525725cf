"""The figures that every profile has, whatever the device."""

from dataclasses import dataclass, field, fields
from typing import Any, Literal

from tilewright.hardware.timeline import Timeline

Source = Literal["model", "vendor-simulator", "hardware"]
Span = Literal["from DDR to DDR", "from sample to result", "at the array's edge", "for one execution"]


@dataclass(frozen=True)
class Table:
    """Part of a profile for people to read. Cells are formatted text."""

    title: str
    columns: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]


@dataclass(frozen=True, kw_only=True)
class Profile:
    """Timing of one call of the compiled batch. Each device family adds its own fields in a subclass."""

    source: Source
    """Where the figures come from: `model`, `vendor-simulator` or `hardware`."""
    target: str
    latency_us: float
    """From a call's first input to its last result. On AI Engines, at the array's edge."""
    interval_us: float
    """Between the results of calls that follow one another."""
    tops: float
    """Trillions of operations a second, at that interval."""
    peak_fraction: float
    """Of the device's peak rate of multiplying."""
    span: Span
    """Where `system_latency_us` and `samples_per_second` start and stop."""
    system_latency_us: float
    """The latency over the whole `span`."""
    samples_per_second: float
    """A call is one sample, unless it is of a model whose rows are."""
    roofline_us: float
    """The larger of the multiply time at peak and the time to move the bytes that must cross DDR or HBM."""
    bottleneck: str
    """What limits the speed, in words."""
    model_error: str
    """How far the timing model is from published timings, or that it is uncalibrated for this device."""
    host_ops: tuple[str, ...] = ()
    """The operations that run on the host, and are not timed."""
    warnings: tuple[str, ...] = ()
    timeline: Timeline = field(default=Timeline(()), repr=False)

    def headline(self) -> list[tuple[str, str]]:
        """The main figures for people to read, each with its label."""
        rate = f"{1e6 / self.interval_us:,.0f} calls a second" if self.interval_us else "no work"
        system = f"{self.system_latency_us:,.3f} us, and {self.samples_per_second:,.0f} samples a second"
        where = " at the array's edge" if self.span.startswith("from") else ""
        rows = [
            (self.span, system),
            ("latency", f"{self.latency_us:,.3f} us{where}"),
            ("interval", f"{self.interval_us:,.3f} us ({rate}){where}"),
            ("throughput", f"{self.tops:.4g} TOPS ({self.peak_fraction:.1%} of peak){where}"),
            ("roofline", f"{self.roofline_us:,.3f} us a call"),
            ("bottleneck", self.bottleneck),
            ("on the host", ", ".join(self.host_ops)),
            ("model error", self.model_error),
        ]
        return [(label, text) for label, text in rows if text]

    def tables(self) -> tuple[Table, ...]:
        """Detail to show below the headline figures."""
        return ()

    def to_dict(self) -> dict[str, Any]:
        """Every figure as plain JSON data. The timeline is left out: it has its own format."""
        import msgspec

        figures = {item.name: getattr(self, item.name) for item in fields(self) if item.name != "timeline"}
        return msgspec.json.decode(msgspec.json.encode(figures), type=dict[str, Any])
