"""Streams that the programmable logic repeats."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Replay:
    """A mover sends each group of so many bytes this many times, so that the host packs it only once."""

    group_bytes: int
    times: int

    def stream(self, packed: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """What the mover makes of the host's bytes."""
        return np.repeat(packed.reshape(-1, self.group_bytes), self.times, axis=0).ravel()
