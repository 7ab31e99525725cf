"""What the model gives for each published figure, and the fit of its constants."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median

import numpy as np
from numpy.typing import NDArray

from benchmarks.aie_calibration.designs import Figure
from tilewright.hardware.aie.devices import Device
from tilewright.hardware.aie.netlist import Endpoint, Netlist
from tilewright.hardware.aie.timing.constants import Constants
from tilewright.hardware.aie.timing.profile import ITERATIONS
from tilewright.hardware.aie.timing.run import Run, simulate
from tilewright.hardware.aie.timing.trace import Traces


@dataclass(frozen=True)
class Row:
    figure: Figure
    device: Device
    netlist: Netlist
    traces: Traces

    def run(self, constants: Constants) -> Run:
        return simulate(self.netlist, self.device, self.traces, ITERATIONS, constants)

    def error(self, run: Run) -> float:
        """Above zero where the model is slower than the published figure."""
        return self._cycles(run) / self.figure.published_cycles - 1

    def _cycles(self, run: Run) -> float:
        if self.figure.metric == "interval":
            return run.interval
        if self.figure.metric == "first output":
            return run.activity.arrivals[Endpoint(self.netlist.output_plios[0].name)][0].start
        function = self.figure.metric.removeprefix("kernel").strip()
        kernel = next(each for each in self.netlist.kernels if each.function.startswith(function))
        return median(each.cycles for each in run.work.schedules[kernel.name])


def errors(rows: Sequence[Row], constants: Constants) -> NDArray[np.float64]:
    return np.array([row.error(row.run(constants)) for row in rows])


def misfit(rows: Sequence[Row], constants: Constants) -> float:
    """The mean distance of the logarithms, with each design counting alike however many figures it has."""
    figures = Counter(row.figure.design for row in rows)
    weights = [1 / figures[row.figure.design] for row in rows]
    return float(np.average(np.abs(np.log1p(errors(rows, constants))), weights=weights))


def fit(rows: Sequence[Row], constants: Constants, steps: dict[str, float]) -> Constants:
    """Moves one constant at a time by its step, for as long as that helps."""
    best, has_moved = misfit(rows, constants), True
    while has_moved:
        has_moved = False
        for name, step in steps.items():
            for change in (step, -step):
                while (value := getattr(constants, name) + change) >= 0:
                    moved = replace(constants, **{name: value})
                    if (found := misfit(rows, moved)) >= best:
                        break
                    constants, best, has_moved = moved, found, True
    return constants
