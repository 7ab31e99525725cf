"""Linear recurrences: any Scan, and Mamba's selective scan whole.

Channels do not depend on each other, so chains take a range of them each, and copies a part of the batch.
"""

import math
from abc import abstractmethod
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from tilewright.counting import divisors, round_up
from tilewright.hardware.aie.devices import Device
from tilewright.ir import Array, DType, Graph, Node, ops
from tilewright.ir.ops.state_space import SelectiveScan
from tilewright.targets.aie.families.common.blocks import LANES
from tilewright.targets.aie.families.common.rows import FLOATS
from tilewright.targets.aie.families.rewrites.scans import is_one_row, stacked_pairs
from tilewright.targets.aie.model.access import AccessPattern, Loop
from tilewright.targets.aie.model.layer import (
    LOOP_CYCLES,
    START_CYCLES,
    Constant,
    Firing,
    Kernel,
    Layer,
    Read,
    Scratch,
    Split,
    TemplateArgument,
    Work,
    Write,
    shares,
)

OPS = (ops.Scan, SelectiveScan)

_LEAST_FIRING = 80
"""A firing of fewer instructions would spend more time on its call and its locks."""


def claim(node: Node, graph: Graph, device: Device) -> Layer | None:
    if node.dtype not in FLOATS:
        return None
    if isinstance(node.op, ops.Scan):
        return Scan(node, node.op.axis, device)
    return Selective(node, device)


@dataclass(frozen=True, kw_only=True)
class ScanSplit(Split):
    sequences: int
    """A tile's part of the axes before time."""
    steps: int
    width: int


class _Recurrence(Layer):
    """The result is seen as [sequences, time, groups, channels]."""

    kind = "scan"
    header = "scan.h"

    def __init__(self, node: Node, axis: int, inputs: Iterable[Node], device: Device) -> None:
        super().__init__([node], inputs, device)
        shape = node.shape
        self.shape = math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 : -1]), shape[-1]

    @abstractmethod
    def needs(self, width: int) -> tuple[tuple[int, ...], int, int]:
        """One step's elements of each input and its instructions, and the bytes that stay in the tile."""

    @property
    def geometry(self) -> Hashable:
        return type(self), self.shape, tuple((node.shape, node.dtype) for node in self.inputs)

    def splits(self, tiles: int) -> Iterator[Split]:
        sequences, time, groups, channels = self.shape
        size = self.output.dtype.itemsize
        for chains, width in shares(channels, LANES, tiles):
            reads, size_of_step, resident = self.needs(width)
            for copies in (count for count in divisors(sequences) if count * chains <= tiles):
                for steps in (
                    count for count in divisors(time) if count * size_of_step > _LEAST_FIRING or count == time
                ):
                    yield ScanSplit(
                        copies=copies,
                        chains=chains,
                        firings=sequences // copies * groups * time // steps,
                        reads=tuple(steps * elements * size for elements in reads),
                        writes=(steps * width * size,),
                        resident=resident,
                        sequences=sequences // copies,
                        steps=steps,
                        width=width,
                    )

    def work(self, split: Split) -> Work:
        assert isinstance(split, ScanSplit)
        name = f"{type(self).__name__.lower()} of {self.output.dtype.value}"
        return {
            "scan: start": START_CYCLES,
            f"{name}: steps": split.steps * self.needs(split.width)[1],
            f"{name}: vectors": split.steps * split.width / LANES * LOOP_CYCLES,
        }

    def pattern(self, split: ScanSplit, copy: int, chain: int) -> AccessPattern:
        _, time, groups, _ = self.shape
        loops = Loop(0, 1, split.sequences), Loop(2, 1, groups), Loop(1, 1, time), Loop(3, 1, split.width)
        return AccessPattern(self.shape, (copy * split.sequences, 0, 0, chain * split.width), loops)

    def parameters(self, split: ScanSplit) -> dict[str, TemplateArgument]:
        return {"kTurns": self.shape[1] // split.steps, "kSteps": split.steps, "kWidth": split.width}

    def by_channel(self, name: str, rows: Array, first: int, width: int) -> Constant:
        """A tile's columns of a constant that has one for each channel."""
        dtype = self.output.dtype

        def pack() -> Array:
            mine = rows[:, first : first + width]
            return dtype.store(np.pad(mine, [(0, 0), (0, width - mine.shape[1])]))

        return Constant(name, dtype, len(rows) * width, pack)


class Scan(_Recurrence):
    def __init__(self, node: Node, axis: int, device: Device) -> None:
        self._decay, self._drive, _ = node.inputs
        self._fixed = is_one_row(self._decay)
        super().__init__(node, axis, [self._drive, *[self._decay] * (not self._fixed)], device)

    def needs(self, width: int) -> tuple[tuple[int, ...], int, int]:
        return (width,) * (2 - self._fixed), 28 * width // LANES, 8 * width

    def kernel(self, split: Split, copy: int, chain: int, position: int) -> Kernel:
        assert isinstance(split, ScanSplit)
        pattern = self.pattern(split, copy, chain)
        decay: Read | Constant = Read(self._decay, pattern)
        if self._fixed:
            row = np.broadcast_to(np.asarray(self._decay.constant).ravel(), (1, self.shape[3]))
            decay = self.by_channel("decay", row, chain * split.width, split.width)
        state = Scratch("state", DType.F32, split.width)
        parameters = {**self.parameters(split), "kFixedDecay": self._fixed}
        return Kernel(
            "scan", parameters, (Read(self._drive, pattern), decay, Firing(), state, Write(pattern))
        )


class Selective(_Recurrence):
    def __init__(self, node: Node, device: Device) -> None:
        self._stacks = stacked_pairs(node)
        super().__init__(node, 1, self._stacks, device)
        self._rates = np.asarray(node.inputs[4].constant).astype(np.float32).T / math.log(2)
        self._pitch = round_up(len(self._rates), 4)

    def needs(self, width: int) -> tuple[tuple[int, ...], int, int]:
        states, dtype = len(self._rates), self.output.dtype
        cycles = width // LANES * (20 + states * (85 if dtype is DType.F32 else 36))
        return (2 * width, 2 * self._pitch), cycles, states * width * (4 + dtype.itemsize)

    def kernel(self, split: Split, copy: int, chain: int, position: int) -> Kernel:
        assert isinstance(split, ScanSplit)
        sequences, time, _, _ = self.shape
        states, first = len(self._rates), chain * split.width

        def read(stack: Node, left: int, width: int) -> Read:
            loops = Loop(0, 1, split.sequences), Loop(1, 1, time), Loop(0, sequences, 2), Loop(2, 1, width)
            return Read(stack, AccessPattern(stack.shape, (copy * split.sequences, 0, left), loops))

        arguments = (
            read(self._stacks[0], first, split.width),
            read(self._stacks[1], 0, self._pitch),
            self.by_channel("rates", self._rates, first, split.width),
            Firing(),
            Scratch("state", DType.F32, states * split.width),
            Write(self.pattern(split, copy, chain)),
        )
        parameters = {**self.parameters(split), "kStates": states, "kStatePitch": self._pitch}
        return Kernel("selective_scan", parameters, arguments)
