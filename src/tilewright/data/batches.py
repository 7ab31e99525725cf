"""Reads any iterable of batches, such as a PyTorch DataLoader, into temporary files."""

import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np

from tilewright import limits
from tilewright.data.arrays import Data, Spool, as_array, in_memory
from tilewright.data.named import Dataset
from tilewright.errors import Refusal
from tilewright.ir import Shape


def is_batches(data: Any, samples: Mapping[str, Shape]) -> bool:
    """Whether `data` yields batches, and is not an array, or lists that NumPy would stack into one."""
    if hasattr(data, "__array__") or isinstance(data, str | bytes | memoryview | Mapping):
        return False
    if not isinstance(data, Sequence):
        return isinstance(data, Iterable) or hasattr(data, "__getitem__")
    first = data[0] if len(data) else None
    if isinstance(first, tuple | list) and first:
        if len(samples) > 1 or isinstance(first[0], Mapping):
            return True
        return bool(_shape(first[0])) and (len(first), *_shape(first[0])) not in samples.values()
    return isinstance(first, Mapping) or (bool(_shape(first)) and _shape(first)[1:] in samples.values())


def _shape(item: object) -> Shape:
    return tuple(getattr(item, "shape", ()))


def read_batches(
    batches: Any, read: Callable[[object], Dataset], samples: Mapping[str, Shape], stack: ExitStack
) -> Dataset:
    """`read` finds the inputs in one batch. A tuple with one item more than those ends with the labels."""

    def spool(where: str) -> Spool:
        return Spool(stack.enter_context(tempfile.TemporaryFile()), where)

    inputs = {name: spool(f"input {name!r}") for name in samples}
    labels, size = _Labels(spool("the labels")), 0
    for batch in batches:
        found = _read_batch(batch, read, samples)
        arrays = {name: in_memory(values) for name, values in found.inputs.items()}
        is_one_sample = all(arrays[name].shape == sample for name, sample in samples.items())
        for name, values in arrays.items():
            inputs[name].append(values[None] if is_one_sample else np.atleast_1d(values))
            size += values.nbytes
        if size > limits.UNPACKED_BYTES:
            what = f"the batches hold more than {limits.UNPACKED_BYTES >> 30} GiB, and may never end"
            raise Refusal(what, "Give some of them, as with itertools.islice(batches, 100).")
        labels.add(found, is_one_sample)
    stored: dict[str, Data] = {name: inputs[name].array(sample) for name, sample in samples.items()}
    return Dataset(stored, labels.open if labels.exist else None)


def _read_batch(batch: object, read: Callable[[object], Dataset], samples: Mapping[str, Shape]) -> Dataset:
    if not isinstance(batch, tuple | list) or not batch:
        return read(batch)
    first = batch[0]
    if isinstance(first, Mapping) or (isinstance(first, tuple | list) and first and _shape(first[0])):
        given, rest = tuple(first) if isinstance(first, list) else first, batch[1:]
    elif _shape(first) or len(samples) > 1:
        given, rest = tuple(batch[: len(samples)]), batch[len(samples) :]
    else:
        return read(batch)
    if len(rest) > 1:
        what = f"a batch has {len(batch)} items, but the model takes {len(samples)}"
        raise Refusal(what, "Give the inputs in the model's order, and after them only the labels.")
    found = read(given)
    return replace(found, labels=lambda: as_array(rest[0], "the labels")) if rest else found


class _Labels:
    """Only task metrics need labels to be numbers, so any others are refused when they ask."""

    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._refusal: Refusal | None = None
        self.exist = False

    def add(self, batch: Dataset, is_one_sample: bool) -> None:
        self.exist |= batch.labels is not None
        if batch.labels and not self._refusal:
            try:
                values = in_memory(batch.labels())
                self._spool.append(values[None] if is_one_sample else np.atleast_1d(values))
            except Refusal as refusal:
                self._refusal = refusal

    def open(self) -> Data:
        if self._refusal:
            raise self._refusal
        return self._spool.array()
