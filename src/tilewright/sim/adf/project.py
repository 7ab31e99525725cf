"""Runs anyone's ADF project unchanged, in a child process."""

import os
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.cache import content_key
from tilewright.errors import Problems, Refusal
from tilewright.files import StrPath, write_folder
from tilewright.hardware.aie.devices import Device
from tilewright.hardware.aie.netlist import Endpoint, Merge, Netlist, Plio, Split
from tilewright.progress import step
from tilewright.sim.adf import plio_files
from tilewright.sim.adf.build import Settings
from tilewright.sim.adf.faults import SimulationFault
from tilewright.sim.adf.folder import ProjectFolder
from tilewright.sim.adf.own_tiles import located_netlist
from tilewright.sim.adf.program import build_program
from tilewright.sim.adf.toolchain import find_compiler

_OURS = ".written-by-tilewright"
"""Lists the checksum and the name of each output, since the vendor's simulator writes to the same folder."""


@dataclass(frozen=True)
class ProjectRun:
    netlist: Netlist
    device: Device
    outputs: Mapping[str, NDArray[Any]]
    """The values of each output PLIO, by its name."""
    stdout: str
    exit_status: int
    packet_ends: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """Of each output PLIO: how many of its values have gone by at each TLAST."""
    fault: SimulationFault | None = None
    """What ended a `partial` run early."""


class Project:
    """A project, built. `includes` and `defines` are what its Makefile would give the vendor's compiler."""

    def __init__(
        self,
        folder: StrPath,
        *,
        device: Device | None = None,
        main: StrPath | None = None,
        includes: Sequence[StrPath] = (),
        defines: Sequence[str] = (),
        checked: bool = True,
        sanitize: bool = False,
    ) -> None:
        self._folder = ProjectFolder(Path(folder).resolve(), [Path(each).resolve() for each in includes])
        self._main = self._folder.main_source() if main is None else _given_main(self._folder, Path(main))
        device = device or self._folder.device()
        self.device = replace(device, pl_clock_mhz=self._folder.setting("pl-freq", 0) or device.pl_clock_mhz)
        settings = Settings(
            find_compiler(), self.device, checked, sanitize, vendor=self._folder.vendor_options()
        )
        self._checked = checked
        with step("Building the project for the simulator"):
            self._program = build_program(self._folder, self._main, defines, settings)
        self.netlist = located_netlist(self._program.describe(), self.device)

    def run(
        self,
        *,
        inputs: Mapping[str, NDArray[Any]] | None = None,
        iterations: int | None = None,
        zero_fill: bool = False,
        trace: StrPath | None = None,
        capture: bool = True,
        partial: bool = False,
    ) -> ProjectRun:
        """Run its main(). `inputs` stand in for PLIO files, by PLIO name; `iterations` overrides `run(n)`.

        With `zero_fill`, an input that is missing or runs out gives zeros, and every run-time parameter
        keeps its last value. With `partial`, a graph that stalls after some output gives that output and
        the fault, instead of raising it. Nothing is written to the folder.
        """
        if trace is not None and not self._checked:
            raise ValueError("only checked mode keeps a trace")
        options = {"ZERO_FILL": "1"} if zero_fill else {}
        options |= {} if iterations is None else {"ITERATIONS": str(iterations)}
        options |= {} if trace is None else {"TRACE": os.path.abspath(trace)}
        with TemporaryDirectory() as scratch:
            files = {plio: Path(scratch, f"{index}.bin") for index, plio in enumerate(self.netlist.plios)}
            problems = Problems()
            for plio in self.netlist.input_plios:
                with problems.collect():
                    if inputs and plio.name in inputs:
                        files[plio].write_bytes(np.ascontiguousarray(inputs[plio.name]).tobytes())
                    else:
                        self._convert_input(plio, files[plio], optional=zero_fill)
            problems.refuse_if_any()
            try:
                # A progress line would run into what the program prints.
                with step("Running the project") if capture else nullcontext():
                    done = self._program.execute(Path(scratch), options, self.netlist, capture=capture)
            except SimulationFault as fault:
                run = self._result(files, "", 0)
                if partial and any(values.size for values in run.outputs.values()):
                    return replace(run, fault=fault)
                raise
            return self._result(files, (done.stdout or b"").decode(errors="replace"), done.returncode)

    def _result(self, files: Mapping[Plio, Path], stdout: str, exit_status: int) -> ProjectRun:
        plios = self.netlist.output_plios
        outputs = {plio.name: self._received(plio, files[plio]) for plio in plios}
        ends = {plio.name: _packet_ends(files[plio], outputs[plio.name]) for plio in plios}
        return ProjectRun(self.netlist, self.device, outputs, stdout, exit_status, ends)

    def _convert_input(self, plio: Plio, target: Path, *, optional: bool) -> None:
        path = self._folder.locate(plio.file, self._main.parent, "input file") if plio.file else None
        if path is None:
            if optional:
                return
            if not plio.file:
                advice = "If it names one only for simulation, under a macro, define that with -D."
                raise Refusal("the graph gives it no input file", advice, plio.name)
            raise Refusal(
                f"its input file {plio.file!r} was not found", "Name its folder with -I.", plio.name
            )
        dtype = plio_files.number_type(self.netlist, plio)
        text = path.read_text(errors="replace")
        target.write_bytes(plio_files.parse(text, dtype, str(path)).tobytes())
        first = self.netlist.sinks[Endpoint(plio.name)][0]
        port = self.netlist.input_port(first)
        if isinstance(self.netlist.nodes[first.node], Merge | Split) or (port and port.packets):
            ends = np.array(plio_files.packet_ends(text, str(path)), np.uint64) * dtype.itemsize
            ends.tofile(target.with_suffix(".ends"))

    def _received(self, plio: Plio, path: Path) -> NDArray[Any]:
        dtype = plio_files.number_type(self.netlist, plio)
        data = path.read_bytes() if path.exists() else b""
        return np.frombuffer(data, dtype, len(data) // dtype.itemsize)


def _packet_ends(data: Path, values: NDArray[Any]) -> list[int]:
    path = data.with_suffix(".ends")
    return [int(end) // values.itemsize for end in np.fromfile(path, np.uint64)] if path.exists() else []


def require_output_folder(folder: Path, *, overwrite: bool) -> None:
    """Refuse a folder that holds files other than an earlier run's."""
    if overwrite or not folder.is_dir():
        return
    ours = _checksums(folder)
    for file in folder.rglob("[!.]*"):
        name = file.relative_to(folder).as_posix()
        if file.is_file() and (name not in ours or ours[name] != content_key([file.read_bytes()])):
            raise Refusal(
                f"holds {name!r}, which is not an earlier run's output",
                "Name another folder with -o, or pass --force to overwrite.",
                str(folder),
            )


def write_outputs(run: ProjectRun, folder: Path) -> list[Path]:
    """A text file for each output PLIO, under the name that the graph gives it."""
    files: dict[str, str] = {}
    for plio in run.netlist.output_plios:
        # The graph's path may be absolute or lead upwards; the file stays in our folder all the same.
        name = (
            "/".join(part for part in Path(plio.file).parts if part not in ("/", "..")) or f"{plio.name}.txt"
        )
        if name in files:
            raise Refusal(f"two output PLIOs write the file {name!r}", where=plio.name)
        files[name] = plio_files.render(run.outputs[plio.name], plio.bits, run.packet_ends.get(plio.name, ()))
    ours = _checksums(folder) | {name: content_key([text]) for name, text in files.items()}
    listing = "".join(f"{checksum} {name}\n" for name, checksum in ours.items())
    write_folder(folder, {**files, _OURS: listing}, overwrite=True)
    return [folder / name for name in files]


def _checksums(folder: Path) -> dict[str, str]:
    listing = folder / _OURS
    lines = listing.read_text("utf-8", "replace").splitlines() if listing.is_file() else []
    return {name: checksum for checksum, _, name in (line.partition(" ") for line in lines)}


def _given_main(folder: ProjectFolder, main: Path) -> Path:
    for candidate in (folder.path / main, main):
        if candidate.is_file():
            return candidate.resolve()
    raise Refusal("is not a file", "Name the C++ file that holds the graph and main().", str(main))
