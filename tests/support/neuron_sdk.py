"""Stand-ins for the Neuron SDK, in `neuron_doubles/`. Each file there names the pages it was written from."""

import json
import os
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

DOUBLES = Path(__file__).with_name("neuron_doubles")
TOOLS = ("neuronx-cc", "neuron-explorer", "neuron-ls")
_SETTINGS = (
    "NEURON_LOGICAL_NC_CONFIG", "NEURON_PLATFORM_TARGET_OVERRIDE", "NEURON_RT_ROOT_COMM_ID",
    "NEURON_RT_VISIBLE_CORES", "NEURON_RT_NUM_CORES", "NKI_ARTIFACTS_DIR",
)  # fmt: skip


@dataclass
class Sdk:
    """`sys.executable` has nki. AWS ships nrtpy for another environment, which `runtime_python` has."""

    folder: Path

    @property
    def runtime_python(self):
        return self.folder / "python-with-nrtpy"

    @property
    def python_with_both(self):
        return self.folder / "python-with-both"

    def events(self, kind):
        """What the stand-ins were asked to do: compile, load, allocate, write, execute or capture."""
        lines = (self.folder / "events").read_text().splitlines()
        return [event for event in map(json.loads, lines) if event.pop("kind") == kind]

    @staticmethod
    def run(python, *words, cwd, status=0, **environment):
        command = [str(word) for word in (python, *words)]
        done = subprocess.run(command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done


def install(tmp_path, monkeypatch, *, device=True, release="0.8"):
    sdk = Sdk(tmp_path / "neuron-sdk")
    sdk.folder.mkdir()
    (sdk.folder / "events").touch()
    ours = [entry for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    compiler, runtime = str(DOUBLES / "compiler"), str(DOUBLES / "runtime")

    def search_path(*folders):
        return os.pathsep.join([*folders, str(DOUBLES), *ours])

    python = shlex.quote(sys.executable)
    scripts = {sdk.folder / tool: f"exec {python} -S -m neuron_tools {tool}" for tool in TOOLS}
    for script, folders in ((sdk.runtime_python, [runtime]), (sdk.python_with_both, [compiler, runtime])):
        scripts[script] = f"PYTHONPATH={shlex.quote(search_path(*folders))} exec {python}"
    for script, command in scripts.items():
        script.write_text(f'#!/bin/sh\n{command} "$@"\n')
        script.chmod(0o755)

    for name in _SETTINGS:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.syspath_prepend(compiler)
    monkeypatch.setenv("PYTHONPATH", search_path(compiler))
    monkeypatch.setenv("PATH", str(sdk.folder), prepend=os.pathsep)
    monkeypatch.setenv("STAND_IN_FOLDER", str(sdk.folder))
    monkeypatch.setenv("STAND_IN_RELEASE", release)
    monkeypatch.setenv("STAND_IN_DEVICE", "yes" if device else "")
    return sdk
