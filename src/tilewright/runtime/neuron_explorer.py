"""Profiles a NEFF on a device with neuron-explorer."""

import io
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from tilewright.artifact.neff import read_neff
from tilewright.errors import Refusal
from tilewright.files import fill_folder
from tilewright.ir import Array
from tilewright.runtime.neuron_sdk import call

TOOL = "neuron-explorer"

_SHOWN_CHARACTERS = 800


@dataclass(frozen=True)
class Capture:
    summary: dict[str, Any]
    trace: bytes

    @property
    def time_us(self) -> float:
        return float(self.summary["total_time"]) * 1e6

    @property
    def throttling(self) -> dict[str, float]:
        found = {key: value for key, value in self.summary.items() if "throttl" in key}
        return {key: float(value) for key, value in found.items() if isinstance(value, int | float)}


def input_files(arguments: Mapping[str, Array]) -> dict[str, bytes]:
    """A file for each of a kernel's arguments, named after it.

    The tool's manual shows .npy files. For types that NumPy lacks, AWS's kernel library passes raw bytes.
    """
    files = {}
    for name, array in arguments.items():
        if array.dtype.isbuiltin == 1:
            np.save(stream := io.BytesIO(), np.ascontiguousarray(array))
            files[f"{name}.npy"] = stream.getvalue()
        else:
            files[f"{name}.bin"] = array.tobytes()
    return files


def capture(neff: bytes, inputs: Mapping[str, bytes], core: int | None, lnc: int) -> Capture:
    """Profile the second execution, since the first also pays for warming up.

    `inputs` is what `input_files` gives; the tool would otherwise use zeros. With no `core`, it takes the
    first that is visible.
    """
    environment = {"NEURON_LOGICAL_NC_CONFIG": str(lnc)}
    if core is not None:
        environment["NEURON_RT_VISIBLE_CORES"] = str(core)
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        fill_folder(folder, {"file.neff": neff, **inputs})
        command = [TOOL, "capture", "-n", "file.neff", "-s", "profile.ntff"]
        command += ["--num-exec=2", "--profile-nth-exec=2", *_input_pairs(folder / "file.neff", inputs)]
        call(command, folder, environment)
        # The tool adds the execution's number to the name.
        trace = next(folder.glob("profile*.ntff"), None)
        if trace is None:
            raise Refusal(f"{TOOL} left no trace", "Check that a device is free.")
        command = [TOOL, "view", "-n", "file.neff", "-s", trace.name, "--output-format", "summary-json"]
        return Capture(_summary(call(command, folder, {}).stdout), trace.read_bytes())


def _input_pairs(neff: Path, inputs: Mapping[str, bytes]) -> list[str]:
    """Each input's name in the NEFF, then its file."""
    files = {Path(file).stem: file for file in inputs}
    try:
        # An argument that nothing reads may be gone, and one that is written has a suffix after a dot.
        names = [port.name for port in read_neff(neff).inputs]
    except Refusal:
        # The format is not public, and a change in it should not stop a measurement.
        names = list(files)
    return [word for name in names if (file := files.get(name.partition(".")[0])) for word in (name, file)]


def _summary(text: str) -> dict[str, Any]:
    """The figures are one object under a single key, perhaps among lines of log."""
    try:
        (summary,) = json.JSONDecoder().raw_decode(text, text.index("{"))[0].values()
        if float(summary["total_time"]) > 0:
            return dict(summary)
    except (ValueError, KeyError, TypeError):
        pass
    raise Refusal(f"{TOOL} gave no total_time: {text[-_SHOWN_CHARACTERS:]!r}", "Check the tool's version.")
