"""Runs and times firmware on x86simulator or aiesimulator, in place of our own simulator."""

import re
import shutil
import threading
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from tilewright.artifact.program import Program
from tilewright.counting import ceil_div
from tilewright.errors import Refusal, suggest
from tilewright.files import fill_folder, writing
from tilewright.hardware.aie.devices import DEVICES
from tilewright.hardware.aie.netlist import Plio
from tilewright.hardware.aie.timing.profile import AieProfile
from tilewright.ir import Array
from tilewright.options import Options
from tilewright.runtime import vitis
from tilewright.runtime.aie import AieExecutor
from tilewright.sim.adf import plio_files
from tilewright.targets.aie.board.lanes import lane_bytes
from tilewright.targets.aie.plan import TEST_CALLS

_MAKE_TARGETS = {"x86simulator": "x86sim", "aiesimulator": "aiesim"}
_FIRST_OUTPUT = re.compile(r"^first output after (\d+) cycles", re.MULTILINE)


class VitisExecutor(AieExecutor):
    """The exported program runs TEST_CALLS calls each time that the simulator is started."""

    def __init__(self, program: Program, options: Options, simulator: str) -> None:
        if simulator not in _MAKE_TARGETS:
            raise Refusal(f"cannot be {simulator!r}", suggest(simulator, _MAKE_TARGETS), "--simulator")
        if options.target not in DEVICES:
            raise Refusal(f"{simulator} runs AI Engine firmware, and this artifact is for {options.target}")
        vitis.require_tools(simulator)
        super().__init__(program, options)
        self._tool = simulator
        self._one_at_a_time = threading.Lock()

    def run(self, inputs: Mapping[str, Array], threads: int | None) -> dict[str, Array]:
        host, calls = self.simulator(checked=False), len(next(iter(inputs.values())))
        rounds = ceil_div(calls, TEST_CALLS)
        sent = {
            name: np.pad(stream, (0, len(stream) // calls * (rounds * TEST_CALLS - calls))).reshape(
                rounds, -1
            )
            for name, stream in self._pack(host, inputs).items()
        }
        received: dict[str, list[Array]] = {plio.name: [] for plio in self.netlist.output_plios}
        with self._one_at_a_time:
            for turn in range(rounds):
                self._simulate({name: stream[turn] for name, stream in sent.items()})
                for plio in self.netlist.output_plios:
                    received[plio.name].append(self._output(plio))
        return self._unpack(host, inputs, {name: np.concatenate(parts) for name, parts in received.items()})

    def profile(self, operations: int) -> AieProfile:
        if self._tool != "aiesimulator":
            raise Refusal(f"{self._tool} has no timing", "Use aiesimulator.", "--simulator")
        with self._one_at_a_time:
            delay = _FIRST_OUTPUT.search(self._simulate({}))
            stamps = [self._stamps(plio) for plio in self.netlist.output_plios]
        if delay is None:
            raise Refusal("aiesimulator did not print the cycles to the first output")
        device = self._device
        ends = np.max([times[:, -1] for times in stamps], axis=0)
        interval, latency = ends[-1] - ends[-2], int(delay[1]) / device.clock_mhz + ends[0] - stamps[0][0, 0]
        if interval <= 0:
            raise Refusal("aiesimulator's time stamps do not advance from call to call")
        tops = float(operations / interval / 1e6)
        modelled = super().profile(operations)
        return AieProfile(
            source="vendor-simulator",
            target=device.name,
            latency_us=float(latency),
            interval_us=float(interval),
            latency_cycles=round(latency * device.clock_mhz),
            interval_cycles=round(interval * device.clock_mhz),
            first_output_cycles=int(delay[1]),
            layers=(),
            tiles=self.netlist.tiles_used,
            tops=tops,
            peak_fraction=modelled.peak_fraction * modelled.interval_us / float(interval),
            span="at the array's edge",
            system_latency_us=float(latency),
            samples_per_second=1e6 / float(interval),
            roofline_us=modelled.roofline_us,
            bottleneck="not given by aiesimulator",
            model_error=f"our model gives {modelled.latency_us:.3f} us and {modelled.interval_us:.3f} us",
        )

    @cached_property
    def _workspace(self) -> TemporaryDirectory[str]:
        workspace = TemporaryDirectory(prefix="tilewright-")
        with writing(workspace.name):
            fill_folder(Path(workspace.name), self.export())
        return workspace

    @property
    def _results(self) -> Path:
        return Path(self._workspace.name, f"{self._tool}_output")

    def _simulate(self, streams: Mapping[str, Array]) -> str:
        """What the simulator printed. A PLIO that is given no data keeps what it had."""
        folder = Path(self._workspace.name)
        files = {
            plio.file: plio_files.render(
                streams[plio.name].view(plio_files.number_type(self.netlist, plio)), plio.bits
            )
            for plio in self.netlist.input_plios
            if plio.name in streams
        }
        with writing(folder):
            fill_folder(folder, files)
        shutil.rmtree(self._results, ignore_errors=True)
        return vitis.make(folder, _MAKE_TARGETS[self._tool])

    def _text(self, plio: Plio) -> str:
        try:
            return (self._results / plio.file).read_text(errors="replace")
        except OSError as error:
            raise Refusal(f"{self._tool} did not write {plio.file}") from error

    def _output(self, plio: Plio) -> Array:
        values = plio_files.parse(self._text(plio), plio_files.number_type(self.netlist, plio), plio.file)
        expected = TEST_CALLS * lane_bytes(self.netlist, {})[plio.name]
        if values.nbytes != expected:
            raise Refusal(f"{self._tool} wrote {values.nbytes} bytes to {plio.file}, and not {expected}")
        return values.view(np.uint8)

    def _stamps(self, plio: Plio) -> Array:
        """When each word left, in microseconds, with a row per call."""
        words = self._output(plio).nbytes * 8 // plio.bits
        times = plio_files.time_stamps_us(self._text(plio))
        if len(times) != words:
            raise Refusal(f"{plio.file} has {len(times)} time stamps for {words} words")
        return np.array(times).reshape(TEST_CALLS, -1)
