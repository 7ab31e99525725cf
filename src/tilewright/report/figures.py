"""Times and rates as the page writes them."""

import math
from dataclasses import dataclass

from tilewright.hardware.profile import Source

_MODELLED_DIGITS = 2
"""The timing models err by 5 % and more, so a third digit would mean nothing."""
_MEASURED_DIGITS = 4
_TIME_UNITS = (("s", 1e6), ("ms", 1e3), ("µs", 1.0), ("ns", 1e-3))


@dataclass(frozen=True)
class Figures:
    source: Source

    def number(self, value: float) -> str:
        digits = _MODELLED_DIGITS if self.source == "model" else _MEASURED_DIGITS
        if not (rounded := float(f"{value:.{digits}g}")):
            return "0"
        return f"{rounded:,.{max(digits - 1 - math.floor(math.log10(abs(rounded))), 0)}f}"

    def time(self, microseconds: float) -> str:
        rounded = float(self.number(microseconds).replace(",", ""))
        unit, size = next((pair for pair in _TIME_UNITS if rounded >= pair[1]), _TIME_UNITS[-1])
        return f"{self.number(microseconds / size)} {unit}"
