"""Finding shared HBM that one core writes and the other reads with no barrier in between."""

import weakref
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from tilewright.hardware.neuron.timing.trace import Site
from tilewright.sim.nki.dtypes import Array
from tilewright.sim.nki.errors import KernelError
from tilewright.sim.nki.layout import Shape
from tilewright.sim.nki.memory import Bytes
from tilewright.sim.nki.view import View

if TYPE_CHECKING:
    from tilewright.sim.nki.core import Core

_Access = tuple[int, Shape, Shape, int]
"""Offset, shape, strides and element size."""


@dataclass
class _Log:
    size: int
    owner: "weakref.ref[Bytes]"
    reads: tuple[dict[_Access, Site], ...] = field(default_factory=lambda: ({}, {}))
    writes: tuple[dict[_Access, Site], ...] = field(default_factory=lambda: ({}, {}))


class Races:
    def __init__(self) -> None:
        # Logs outlive their tensors, and must not keep the data alive.
        self._logs: list[_Log] = []
        self._by_id: dict[int, _Log] = {}

    def note(self, core: "Core", view: View, writing: bool) -> None:
        if view.indirection is not None:
            return
        held = view.storage.bytes
        log = self._by_id.get(id(held))
        if log is None or log.owner() is not held:
            log = self._by_id[id(held)] = _Log(held.size, weakref.ref(held))
            self._logs.append(log)
        if writing and log.reads[core.index]:
            # Cores that both update a tensor in place run abreast on the chip: each reads before either
            # writes.
            core.launch.rank.turns.pause()
        accesses = (log.writes if writing else log.reads)[core.index]
        accesses[view.offset, view.shape, view.strides, view.kind.size] = core.site()

    def check(self) -> None:
        """Both cores have come to the same point: judge all that they did since the last one."""
        logs, self._logs, self._by_id = self._logs, [], {}
        for log in logs:
            for reader, writer in ((0, 1), (1, 0)):
                if log.reads[reader] and log.writes[writer]:
                    _check(log, reader, writer)


def _check(log: _Log, reader: int, writer: int) -> None:
    unit = min(access[3] for accesses in (*log.reads, *log.writes) for access in accesses)
    foreign = np.zeros(log.size // unit, np.bool_)
    for access in log.writes[writer]:
        _part(foreign, access, unit)[...] = True
    # Cores that do not split the work write the same values, and each reads its own.
    for access in log.writes[reader]:
        _part(foreign, access, unit)[...] = False
    for access, site in log.reads[reader].items():
        if _part(foreign, access, unit).any():
            raise KernelError(
                f"core {reader} reads shared HBM that core {writer} writes, with no barrier in between",
                "Call nki.lnc.core_barrier(tensor, (0, 1)) on both cores between the write and the read.",
                str(site),
            )


def _part(marks: Array, access: _Access, unit: int) -> Array:
    offset, shape, strides, size = access
    width = size // unit
    return np.ndarray((*shape, width), np.bool_, marks, offset * width, (*(s * width for s in strides), 1))
