"""Pads data to the smallest bucket that fits it, and cuts the results back."""

import math
from collections.abc import Mapping
from dataclasses import replace

from tilewright.artifact.buckets import entry_name, resized
from tilewright.artifact.bundle import Artifact
from tilewright.data.arrays import Data, LazyArray, flat_rows, in_memory
from tilewright.errors import Refusal
from tilewright.ir import Array, Shape


def alone(artifact: Artifact, bucket: int) -> Artifact:
    """One bucket as an artifact of its own. Only the largest has a record of the source model."""
    options = replace(artifact.options, buckets=(bucket,))
    if (program := artifact.entries.get(entry_name(bucket))) is None:
        return replace(artifact, options=options, entries={})
    facts = replace(artifact.source, operations=program.graph.operations, fingerprint={})
    return Artifact(options, facts, program)


class Padding:
    """Of some data for an artifact. With no buckets, it changes nothing."""

    def __init__(self, artifact: Artifact, data: Mapping[str, Data], bucket: int | None = None) -> None:
        facts, buckets = artifact.source.buckets, artifact.options.buckets
        self._inputs, self._outputs = (facts.inputs, facts.outputs) if facts else ({}, {})
        self.data, self.length, self.bucket = data, 0, 0
        if not facts:
            return
        self.length = length = self._length()
        self.bucket = bucket or min((size for size in buckets if size >= length), default=max(buckets))
        if length > self.bucket:
            what = f"the data has a length of {length:,}, and the largest bucket takes {self.bucket:,}"
            raise Refusal(what, "Shorten it, or compile with larger --buckets.")
        if length < self.bucket and not facts.may_pad:
            what = f"padding the length from {length:,} to {self.bucket:,} would change the model's results"
            raise Refusal(what, f"Add {length} to --buckets, or give the model a mask that is 0 for padding.")
        self.data = {name: self._padded(values, self._inputs[name]) for name, values in data.items()}

    def cut(self, name: str, values: Array) -> Array:
        return resized(values, self._outputs.get(name, ()), self.length) if values.size else values

    def cut_shape(self, name: str, shape: Shape) -> Shape:
        return _with_length(shape, self._outputs.get(name, ()), self.length)

    def _length(self) -> int:
        shapes = {name: values.shape for name, values in self.data.items()}
        lengths = {
            shapes[name][axis] if -axis <= len(shapes[name]) else 0
            for name, axes in self._inputs.items()
            for axis in axes
        }
        if len(lengths) > 1 or 0 in lengths:
            shown = ", ".join(f"{name!r} is {list(shape)}" for name, shape in shapes.items())
            raise Refusal(f"the inputs do not have one length: {shown}", "Give each the same, from 1 up.")
        return lengths.pop()

    def _padded(self, values: Data, axes: tuple[int, ...]) -> Data:
        if -len(values.shape) in axes or not math.prod(values.shape):
            return resized(in_memory(values), axes, self.bucket)

        def fetch(start: int, stop: int) -> Array:
            return resized(flat_rows(values, start, stop).reshape(-1, *values.shape[1:]), axes, self.bucket)

        return LazyArray(_with_length(values.shape, axes, self.bucket), values.dtype, fetch)


def _with_length(shape: Shape, axes: tuple[int, ...], length: int) -> Shape:
    return tuple(length if axis in axes else size for axis, size in enumerate(shape, -len(shape)))
