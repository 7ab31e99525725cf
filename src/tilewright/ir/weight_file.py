"""Reads parameters from a file that is too large to hold in memory."""

import os
from pathlib import Path

import numpy as np

from tilewright.errors import Refusal
from tilewright.ir.types import Array, Shape

MOST_BYTES_HELD = 512 << 20
"""A model with fewer weights is read at once, so that its files may then change. BERT-base is within it."""
LEAST_PARAMETER_BYTES = 64 << 10
"""Smaller constants, such as biases, stay in memory: 70 billion parameters have a few MB of them."""


class WeightFile:
    def __init__(self, path: Path) -> None:
        self._path, self._stamp = path.resolve(), _stamp(path.stat())

    def read(self, offset: int, dtype: np.dtype[np.generic], shape: Shape) -> Array:
        fix = "A large model's weights are read when needed, so keep the file until then, or load it again."
        try:
            with self._path.open("rb") as stream:
                content = np.fromfile(stream, np.uint8, int(np.prod(shape)) * dtype.itemsize, offset=offset)
                is_same = _stamp(os.fstat(stream.fileno())) == self._stamp
        except OSError as error:
            raise Refusal(f"cannot be read: {error.strerror}", fix, str(self._path)) from error
        if not is_same:
            raise Refusal("has changed since it was opened", fix, str(self._path))
        return content.view(dtype).reshape(shape)


def _stamp(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_mtime_ns
