"""Cuts data of any length into whole calls of a compiled model, and joins the results again."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from tilewright.data.arrays import Data
from tilewright.errors import Problems, Refusal
from tilewright.ir import Array, DType, Shape, TensorType

_log = logging.getLogger(__name__)

_BLOCK_BYTES = 8 << 20


@dataclass(frozen=True)
class Block:
    """Some consecutive calls. Each array has a leading axis that counts them."""

    inputs: dict[str, Array]
    samples: int
    """How many of its samples are the user's; the rest repeat earlier ones to fill the last call."""


class Calls:
    """A sample is a row of the batch if the model's rows are independent, and otherwise a whole call."""

    def __init__(
        self,
        data: Mapping[str, Data],
        ports: Mapping[str, TensorType],
        rows_per_call: int | None,
        warn: Callable[[str], None] = _log.warning,
    ) -> None:
        self._data = data
        self._ports = ports
        self._batched = rows_per_call is not None
        self.samples_per_call = rows_per_call or 1
        problems = Problems()
        leading = {}
        for name, port in ports.items():
            with problems.collect(f"input {name!r}"):
                leading[name] = self._leading_axes(data[name].shape, port)
        problems.refuse_if_any()
        if len(set(leading.values())) > 1:
            shapes = ", ".join(f"{name!r} is {list(values.shape)}" for name, values in data.items())
            raise Refusal(f"the inputs differ in length: {shapes}", "Give each the same number of rows.")
        self._leading = next(iter(leading.values()), ())
        self.samples = math.prod(self._leading)
        for name, port in ports.items():
            if data[name].dtype == np.uint8 and port.dtype.is_float:
                warn(
                    f"input {name!r} takes floats, and its uint8 data goes in unscaled, as 0 to 255. "
                    "Scale it as in training, or convert it to float32 if the model takes raw values."
                )

    def result_shape(self, output: TensorType) -> Shape:
        return self._leading + self.sample_shape(output)

    def blocks(self, bytes_per_call: int = 0, most_calls: int | None = None) -> Iterator[Block]:
        """`bytes_per_call` is the room that the caller needs beside the inputs."""
        room = bytes_per_call + sum(port.nbytes for port in self._ports.values())
        fitting = max(1, _BLOCK_BYTES // max(room, 1))
        step = min(fitting, most_calls or fitting) * self.samples_per_call
        for start in range(0, self.samples, step):
            count = min(step, self.samples - start)
            yield Block({name: self._read(name, start, count) for name in self._ports}, count)

    def each(self) -> Iterator[dict[str, Array]]:
        """The inputs of one call after another."""
        for block in self.blocks():
            for call in range(math.ceil(block.samples / self.samples_per_call)):
                yield {name: values[call, ...] for name, values in block.inputs.items()}

    def trim(self, values: Array, block: Block) -> Array:
        """A block's output without its padding, with one leading axis that counts samples."""
        if self._batched:
            values = values.reshape(len(values) * self.samples_per_call, *values.shape[2:])
        return values[: block.samples]

    def sample_shape(self, port: TensorType) -> Shape:
        return port.shape[1:] if self._batched else port.shape

    def _leading_axes(self, shape: Shape, port: TensorType) -> Shape:
        sample = self.sample_shape(port)
        if shape[1:] == sample and shape:
            return shape[:1]
        if shape == sample:
            return (1,) if self._batched else ()
        if shape[1:] == port.shape and shape:
            return shape[:2]
        if sample == (1,) and len(shape) == 1:
            return shape
        wanted = ", ".join(["N", *map(str, sample)])
        if axes := _transposition(shape, sample):
            what = f"has shape {list(shape)}, but the model takes [{wanted}], with its axes in another order"
            raise Refusal(what, f"Use data.transpose{axes}. Reshaping would scramble the values.")
        if self._batched:
            raise Refusal(f"has shape {list(shape)}, but the model takes [{wanted}]", _advice(shape, sample))
        raise Refusal(
            f"has shape {list(shape)}, but the model takes {list(sample)}, and its first axis is not a batch",
            f"Give that shape, or [{wanted}] for N separate calls, or compile again with --input-shape.",
        )

    def _read(self, name: str, start: int, count: int) -> Array:
        source, port = self._data[name], self._ports[name]
        width = math.prod(self.sample_shape(port))
        if not isinstance(source, np.ndarray):
            values = source.read(start * width, count * width).reshape(count, width)
        elif len(self._leading) == 1 and source.shape[:1] == self._leading:
            values = source[start : start + count].reshape(count, width)
        else:
            values = source.reshape(self.samples, width)[start : start + count]
        values = _converted(values, port.dtype, name, start)
        calls = math.ceil(count / self.samples_per_call)
        if count % self.samples_per_call:
            # Real rows are always valid input, which zeros need not be.
            values = np.resize(values, (calls * self.samples_per_call, width))
        return np.ascontiguousarray(values).reshape(calls, *port.shape)


def _transposition(shape: Shape, sample: Shape) -> tuple[int, ...] | None:
    """The order of axes that moves one of them, as channels move between NHWC and NCHW, to fit `sample`."""
    first = len(shape) - len(sample)
    if not 0 <= first <= 2:
        return None
    last = len(shape) - 1
    places = range(first, last)
    for source, goal in [*((last, place) for place in places), *((place, last) for place in places)]:
        axes = [axis for axis in range(len(shape)) if axis != source]
        axes.insert(goal, source)
        if tuple(shape[axis] for axis in axes[first:]) == sample:
            return tuple(axes)
    return None


def _advice(shape: Shape, sample: Shape) -> str:
    if shape[::-1][1:] == sample:
        return "Transpose the data, so that each row is a sample."
    if math.prod(shape[1:]) != math.prod(sample):
        return "Give samples of that shape, or compile again with --input-shape."
    return "Reshape the data, if its values are already in that order."


def _converted(values: Array, dtype: DType, name: str, first_row: int) -> Array:
    stored = dtype.store(values)
    if not dtype.is_float:
        wrong = stored != values
    elif np.isfinite(stored).all():
        return stored
    else:
        wrong = np.isnan(stored) | (np.isinf(stored) & np.isfinite(values))
    if wrong.any():
        row, column = np.argwhere(wrong)[0]
        what = f"sample {first_row + row} holds {values[row, column]}, which is not a {dtype.value} number"
        raise Refusal(what, "Correct or remove that sample.", f"input {name!r}")
    return stored
