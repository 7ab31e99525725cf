"""A roofline on logarithmic axes: what the device allows at each intensity, and what is reached."""

from dataclasses import dataclass

from tilewright.hardware.profile import Profile
from tilewright.report.axis import Axis
from tilewright.report.traffic import Traffic

WIDTH, HEIGHT = 420, 200
Point = tuple[float, float]


@dataclass(frozen=True)
class Roofline:
    width: float
    height: float
    roof: tuple[Point, Point, Point]
    design: Point
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    intensity: float
    tops: float
    peak_tops: float


def roofline_of(profile: Profile, traffic: Traffic) -> Roofline | None:
    """None for a model that does no multiplication."""
    if not (profile.peak_fraction and traffic.bytes_per_call):
        return None
    operations = profile.tops * profile.interval_us * 1e6
    peak, slope = profile.tops / profile.peak_fraction, traffic.peak_gb_per_s / 1e3
    intensity, ridge = operations / traffic.bytes_per_call, peak / slope
    tops = operations / traffic.call_us / 1e6
    across = Axis(min(intensity, ridge) / 10, max(intensity, ridge) * 3, 0, WIDTH)
    up = Axis(min(tops / 2, slope * across.low), max(tops, peak) * 1.5, HEIGHT, 0)

    def point(x: float, y: float) -> Point:
        return across.place(x), up.place(y)

    roof = point(across.low, slope * across.low), point(ridge, peak), point(across.high, peak)
    design = point(intensity, tops)
    return Roofline(WIDTH, HEIGHT, roof, design, across.ticks(), up.ticks(), intensity, tops, peak)
