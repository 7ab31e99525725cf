"""A whole recurrent layer on one tile, in copies that share the batch."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import prod

import numpy as np

from tilewright.counting import divisors, round_up
from tilewright.hardware.aie.devices import Device
from tilewright.ir import Array, DType, Graph, Node
from tilewright.ir.ops.recurrent import Cell, IntegerRecurrent
from tilewright.ir.parameter import values_of
from tilewright.targets.aie.families.common.formula import Table
from tilewright.targets.aie.model.access import AccessPattern, Box
from tilewright.targets.aie.model.layer import (
    BUFFER_GRAIN,
    CHANNEL_GRAIN,
    Constant,
    Kernel,
    Layer,
    Read,
    Scratch,
    Split,
    Work,
    Write,
    scaled,
)

OPS = (IntegerRecurrent,)

_LANES = 32
_SCALAR_WORDS = 16
_CELL_CYCLES = 110
"""From a group's sums to its new state: look-ups and products that wait for each other."""
_CODE_BYTES = 3500


def claim(node: Node, graph: Graph, device: Device) -> Layer:
    return Recurrence(node, device)


@dataclass(frozen=True, kw_only=True)
class SampleSplit(Split):
    samples: int
    """Of one firing."""


class Recurrence(Layer):
    kind = "recurrent"
    header = "recurrent.h"

    def __init__(self, node: Node, device: Device) -> None:
        super().__init__([node], node.inputs[:1], device)
        assert isinstance(node.op, IntegerRecurrent)
        self._op, self._units = node.op, node.shape[-1]
        self._batch, self._steps, self._features = node.inputs[0].shape
        self._parts = 4 if node.op.cell is Cell.LSTM else 3
        self.width = round_up(self._units, _LANES)
        self._pitch = round_up(self._features, CHANNEL_GRAIN)
        while self._steps * self._pitch % BUFFER_GRAIN:
            self._pitch += CHANNEL_GRAIN

    def splits(self, tiles: int) -> Iterable[Split]:
        for copies in (n for n in divisors(self._batch) if n <= tiles):
            yield from (self.split(copies, 1, self._batch // copies, buffers) for buffers in (2, 1))

    def split(self, copies: int, samples: int, firings: int = 1, buffers: int = 2) -> SampleSplit:
        return SampleSplit(
            copies=copies,
            samples=samples,
            firings=firings,
            buffers=buffers,
            reads=(samples * self._steps * self._pitch,),
            writes=(samples * prod(self.output.shape[1:-1]) * self.width,),
            resident=sum(x.elements * x.dtype.itemsize for x in self._resident()),
            code=_CODE_BYTES,
        )

    def work(self, split: Split) -> Work:
        assert isinstance(split, SampleSplit)
        step: Work = {
            "recurrent: products": self._parts * (self._features + self._units),
            "recurrent: operands": self._features + self._units,
            f"recurrent: {self._op.cell.value} cells": _CELL_CYCLES,
        }
        return scaled(step, split.samples * self._steps * self.width // _LANES)

    def kernel(self, split: Split, copy: int, chain: int, position: int) -> Kernel:
        assert isinstance(split, SampleSplit)
        parameters = {
            "kLstm": self._op.cell is Cell.LSTM,
            "kSamples": split.samples,
            "kSteps": self._steps,
            "kInputs": self._features,
            "kUnits": self._units,
            "kWidth": self.width,
            "kReverse": self._op.sweep.reverse,
            "kKeepsSteps": self._op.sweep.keeps_steps,
            "kPitch": self._pitch,
            "kPanelStride": CHANNEL_GRAIN,
        }
        share = split.firings * split.samples

        def pattern(node: Node, width: int) -> AccessPattern:
            box = Box((copy * share, *[0] * (node.rank - 1)), ((copy + 1) * share, *node.shape[1:-1], width))
            return AccessPattern.over(node.shape, box)

        read, write = pattern(self.inputs[0], self._pitch), pattern(self.output, self.width)
        return Kernel("recurrent", parameters, (Read(self.inputs[0], read), *self._resident(), Write(write)))

    def _resident(self) -> list[Constant | Scratch]:
        inputs, states, bias, tables = map(values_of, self.output.inputs[1:])
        if self._op.cell is Cell.GRU:
            inputs, states = inputs[:, :3], states[:, [0, 1, 3]]
        weights, table = self._by_group(np.concatenate([inputs, states])), Table(tables).words(self.device)
        scalars = np.resize(np.array([self._op.input_shift, self._op.sum_bits], np.int32), _SCALAR_WORDS)
        words = np.concatenate([scalars, table, self._by_group(bias)])
        return [
            Constant("weights", DType.I8, weights.size, lambda: weights),
            Constant("words", DType.I32, words.size, lambda: words, duty=0.2),
            Constant("copies", DType.I32, table.size, lambda: table),
            Scratch("state", DType.I16, 3 * self.width),
        ]

    def _by_group(self, values: Array) -> Array:
        padded = np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, self.width - self._units)])
        return np.moveaxis(padded.reshape(*values.shape[:-1], -1, _LANES), -2, 0).ravel()
