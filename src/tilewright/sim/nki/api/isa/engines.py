"""Choosing an engine, and what the instructions of one engine share."""

from typing import Any

import numpy as np

from tilewright.hardware.neuron.timing.trace import Region, Unit, register_region
from tilewright.sim.nki import operands
from tilewright.sim.nki.api.isa.constants import engine, nc_version, reduce_cmd
from tilewright.sim.nki.core import Core, current
from tilewright.sim.nki.dtypes import Array
from tilewright.sim.nki.errors import KernelError
from tilewright.sim.nki.operators import Operator
from tilewright.sim.nki.tensor import NkiTensor

GPSIMD_GROUP = 16
"""Partitions that one GpSimd processor serves."""


def get_nc_version() -> nc_version:
    return nc_version(current().device.generation)


def get_nc_sub_version() -> int:
    return 0


def group_lists(rows: Array) -> Array:
    """For each GpSimd processor, the list that lies down the columns of its partitions."""
    groups = rows.reshape(-1, GPSIMD_GROUP, rows.shape[1])
    return groups.transpose(0, 2, 1).reshape(len(groups), -1)


def unit_for(asked: object, default: Unit, *others: Unit) -> Unit:
    if asked is engine.unknown:
        return default
    name = operands.member(asked, engine, "engine").name
    for unit in (default, *others):
        if unit.name.lower() == name:
            return unit
    able = " or ".join(f"engine.{unit.name.lower()}" for unit in (default, *others))
    raise KernelError(f"the {name} engine cannot run this", f"Use {able}, or leave `engine` out.")


class Reduction:
    """What one instruction does with its engine's accumulator, and the tile that it reads it out to."""

    def __init__(
        self, core: Core, unit: Unit, partitions: int, command: object, op: Operator, result: NkiTensor | None
    ) -> None:
        self._command = operands.member(command, reduce_cmd, "reduce_cmd")
        self._accumulator = accumulator = core.accumulators[unit]
        self._op = op
        self._partitions = partitions
        self.result = None if result is None else operands.sized(result, "reduce_res", partitions, 1)
        if self._command not in (reduce_cmd.idle, reduce_cmd.reduce):
            # Sums that start afresh do not depend on each other, and the compiler may reorder them.
            accumulator.region = register_region()
        self.writes: list[NkiTensor | Region | None] = [self.result]
        if self._command is not reduce_cmd.idle or result is not None:
            self.writes.append(accumulator.region)

    def start(self, initial: Any = None) -> Array:
        """The accumulator's lanes, after any reset or load."""
        lanes = self._accumulator.values[: self._partitions]
        if self._command is reduce_cmd.load_reduce:
            if initial is None:
                raise KernelError(
                    "load_reduce has no value to load", "Give the initial value, or use reset_reduce."
                )
            lanes[...] = operands.scalar_values(initial)
        elif self._command in (reduce_cmd.reset, reduce_cmd.reset_reduce):
            lanes[...] = self._op.identity
        return lanes

    def add(self, values: Array, initial: Any = None, negate: bool = False) -> None:
        lanes = self.start(initial)
        if self._command not in (reduce_cmd.idle, reduce_cmd.reset):
            lanes[...] = self._op.apply(lanes, self._op.reduce(values))
        if self.result is not None:
            self.result.put_floats(np.negative(lanes) if negate else lanes)
