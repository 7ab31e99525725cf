"""A logarithmic axis of a plot."""

import math
from dataclasses import dataclass

_MOST_TICKS = 9
_TICKS_A_DECADE = ((1, 1.5, 2, 3, 4, 5, 6, 8), (1, 2, 5), (1,))


@dataclass(frozen=True)
class Axis:
    """Lays the values from `low` to `high` between the positions `start` and `end`."""

    low: float
    high: float
    start: float
    end: float

    def place(self, value: float) -> float:
        share = math.log(value / self.low) / math.log(self.high / self.low)
        return round(self.start + share * (self.end - self.start), 1)

    def ticks(self) -> list[tuple[float, str]]:
        decades = range(math.floor(math.log10(self.low)), math.ceil(math.log10(self.high)))
        for steps in _TICKS_A_DECADE:
            values = [x for n in decades for step in steps if self.low <= (x := step * 10.0**n) <= self.high]
            if len(values) <= _MOST_TICKS:
                break
        return [(self.place(value), f"{value:,g}") for value in values]
