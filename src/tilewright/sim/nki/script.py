"""Running someone's NKI program as `python` would, on the simulator."""

import importlib.util
import os
import runpy
import sys
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest import mock

from tilewright.errors import Refusal
from tilewright.hardware.neuron.timing.profile import NeuronProfile
from tilewright.sim.nki.errors import OUR_FOLDER, blame, located
from tilewright.sim.nki.simulator import Simulator


@dataclass(frozen=True)
class ScriptResult:
    exit_status: int
    profile: NeuronProfile | None


def run_script(
    target: str = "trn2",
    *,
    script: Path | None = None,
    module: str | None = None,
    argv: Sequence[str] = (),
    profile: bool = False,
    timing_only: bool = False,
    release: str | None = None,
) -> ScriptResult:
    """Run a script or module as `__main__`. A broken rule is a Refusal; its own exceptions give status 1."""
    if (script is None) == (module is None):
        raise Refusal("give either a script or a module to run")
    if script is not None and not script.is_file():
        raise Refusal("there is no such file", where=str(script))
    simulator = Simulator(target, timing=profile, arithmetic=not timing_only, release=release)
    saved_argv, saved_path = sys.argv, sys.path[:]
    sys.argv = [str(script or module), *argv]
    sys.path.insert(0, str(script.resolve().parent) if script else os.getcwd())
    try:
        # Hiding AWS's runtime keeps a script that could use it off the device.
        with simulator, _xla_on_the_cpu(), mock.patch.dict(os.environ), _in_modules({"nrtpy": None}):
            status = _run(script, module)
    finally:
        sys.argv, sys.path[:] = saved_argv, saved_path
    return ScriptResult(status, simulator.profile() if simulator.executions else None)


def _xla_on_the_cpu() -> AbstractContextManager[None]:
    """Scripts ask `torch_xla` for a Neuron device, and to flush it. Their tensors stay on the CPU instead."""
    xla, core, model = (ModuleType(f"torch_xla{part}") for part in ("", ".core", ".core.xla_model"))

    def device(*_: object, **__: object) -> object:
        return importlib.import_module("torch").device("cpu")

    def flush(*_: object, **__: object) -> None:
        pass

    vars(xla).update(core=core, device=device, sync=flush)
    vars(core).update(xla_model=model)
    vars(model).update(xla_device=device, mark_step=flush, wait_device_ops=flush)
    for module in (xla, core, model):
        module.__spec__ = ModuleSpec(module.__name__, None, is_package=True)
    return _in_modules({module.__name__: module for module in (xla, core, model)})


@contextmanager
def _in_modules(modules: Mapping[str, Any]) -> Iterator[None]:
    displaced = {name: sys.modules[name] for name in modules if name in sys.modules}
    sys.modules.update(modules)
    try:
        yield
    finally:
        for name in modules:
            sys.modules.pop(name, None)
        sys.modules.update(displaced)


def _run(script: Path | None, module: str | None) -> int:
    if module is not None and not _exists(module):
        raise Refusal(f"there is no module {module!r}", "Run from the folder that holds it, or install it.")
    try:
        if module is None:
            runpy.run_path(str(script), run_name="__main__")
        else:
            runpy.run_module(module, run_name="__main__", alter_sys=True)
    except SystemExit as stop:
        if stop.code is None or isinstance(stop.code, int):
            return stop.code or 0
        print(stop.code, file=sys.stderr)
        return 1
    except Refusal as refusal:
        raise located(refusal) from None
    except Exception as error:
        if blame(error)[1]:
            raise located(error) from None
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename.startswith((OUR_FOLDER, "<frozen")):
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        return 1
    return 0


def _exists(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except (ImportError, ValueError):
        return False
