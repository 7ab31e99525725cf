"""What an output lost to narrow arithmetic. `compile` measures it, and `check` holds the artifact to it."""

import math
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Loss:
    samples: int
    noise: float
    """The mean squared error of an element."""
    spread: float
    """The mean squared distance of the source's elements from their means over the samples."""
    agreement: float | None = None
    """For classes, indices and truth values, the fraction that equal the source's. Only that judges them."""
    non_finite: int = 0
    """NaNs and infinities where the source has numbers. They are left out of the noise."""

    @property
    def sqnr_db(self) -> float:
        """The spread over the noise, so that an offset which all samples share hides nothing."""
        if self.non_finite or (self.noise and not self.spread):
            return -math.inf
        return 10 * math.log10(self.spread / self.noise) if self.noise else math.inf

    def __str__(self) -> str:
        if self.non_finite:
            return "NaN or infinity"
        if self.agreement is not None:
            return f"{self.agreement:.1%} agreement"
        return f"{self.sqnr_db:.1f} dB" if self.noise else "no error"
