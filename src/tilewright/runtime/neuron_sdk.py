"""Hands a Neuron program to AWS's SDK: the exported package, and the NEFF that only that SDK can make."""

import ast
import hashlib
import importlib.metadata
import importlib.util
import json
import math
import os
import shutil
import subprocess
import sys
from collections.abc import Hashable, Mapping, Sequence
from importlib import resources
from pathlib import Path

import msgspec
import numpy as np

from tilewright import records
from tilewright.artifact.buckets import Buckets
from tilewright.artifact.program import Program
from tilewright.errors import Refusal
from tilewright.files import Content
from tilewright.generation import Generation
from tilewright.hardware.neuron import device
from tilewright.ir import Array, Weights
from tilewright.ir.parameter import recipe_key
from tilewright.options import Options
from tilewright.progress import step
from tilewright.targets.neuron.emit.program import packaged
from tilewright.targets.neuron.interface import Plan

PACKAGE = "neuron_model"
COMPILER = "neuronx-cc"

_LAUNCHERS = (
    "__init__.py", "__main__.py", "build.py", "device.py", "environment.py", "pytorch.py", "standalone.py",
)  # fmt: skip
"""Written at export and never stored, so that an old artifact is launched as today's SDK requires."""
_SHOWN_LINES = 16


def package(
    program: Program,
    options: Options,
    entries: Mapping[str, Program] | None = None,
    generation: Generation | None = None,
    buckets: Buckets | None = None,
) -> dict[str, Content]:
    """Each further entry point is a folder. Without its weights, a model has no weights.bin."""
    store, entries = _WeightStore(), entries or {}
    facts = msgspec.to_builtins(generation) or {}
    tokenizer = facts.pop("tokenizer", None)
    interface = {
        "platform": device(options.target).name,
        **_interface(program, store, ""),
        "entries": {name: _interface(entry, store, f"{name}/") for name, entry in entries.items()},
        "generation": facts or None,
        "buckets": buckets and {"lengths": options.buckets, **msgspec.to_builtins(buckets)},
    }
    members: dict[str, Content] = {
        **program.sources,
        **{name: packaged(name) for name in _LAUNCHERS},
        "interface.json": json.dumps(interface, indent=1) + "\n",
    }
    for name, entry in entries.items():
        members |= {f"{name}/{path}": text for path, text in {**entry.sources, "__init__.py": ""}.items()}
    if not options.no_weights:
        members["weights.bin"] = (weights[key].tobytes() for weights, key in store.distinct)
    if buckets:
        members["buckets.py"] = packaged("buckets.py")
    if generation:
        members["decoding.py"] = (resources.files(__package__) / "decoding.py").read_text(encoding="utf-8")
    if tokenizer:
        members |= {"tokenizer.json": tokenizer, "complete.py": packaged("complete.py")}
    return {"README.md": packaged("README.md")} | {
        f"{PACKAGE}/{name}": data for name, data in members.items()
    }


class _WeightStore:
    """Lays out weights.bin, with each weight once however many ranks and entry points take it."""

    def __init__(self) -> None:
        self.distinct: list[tuple[Mapping[str, Array], str]] = []
        self._offsets: dict[Hashable, int] = {}
        self._size = 0

    def place(self, weights: Mapping[str, Array], key: str) -> dict[str, object]:
        identity: Hashable
        if isinstance(weights, Weights):
            node = weights.nodes[key]
            identity, shape, dtype = recipe_key(node), node.shape, np.dtype(node.dtype.numpy)
        else:
            array = weights[key]
            identity, shape, dtype = hashlib.sha256(array.tobytes()).digest(), array.shape, array.dtype
        if identity not in self._offsets:
            self._offsets[identity] = self._size
            self._size += math.prod(shape) * dtype.itemsize
            self.distinct.append((weights, key))
        return {"matrix": shape, "dtype": dtype.name, "offset": self._offsets[identity]}


def _interface(program: Program, store: _WeightStore, folder: str) -> dict[str, object]:
    plan = records.convert(program.plan, Plan)
    ports = {side: msgspec.to_builtins(getattr(plan, side)) for side in ("inputs", "outputs", "state")}
    return {
        "cores": plan.cores,
        **ports,
        "updated": plan.updated,
        "weights": [[store.place(program.weights, key) for key in keys] for keys in plan.weights],
        "parameters": parameters(program),
        "results": [f"output_{n}" for n in range(sum(bool(port.matrix) for port in plan.outputs))],
        "sources": [folder + name for name in sorted(program.sources)],
    }


def parameters(program: Program) -> list[str]:
    """The kernel's tensor parameters, after which the SDK names a NEFF's inputs. The others have defaults."""
    (signature,) = (
        node.args
        for node in ast.parse(program.sources["model.py"]).body
        if isinstance(node, ast.FunctionDef) and node.name == "forward"
    )
    return [item.arg for item in signature.args[: len(signature.args) - len(signature.defaults)]]


def require_sdk() -> None:
    found = {"the nki package": importlib.util.find_spec("nki"), COMPILER: shutil.which(COMPILER)}
    if missing := [name for name, place in found.items() if not place]:
        raise Refusal(
            f"only AWS's Neuron SDK can make a NEFF, and this Python lacks {' and '.join(missing)}",
            "Use the SDK's environment; compiling needs no device. `run` and `export` work anywhere.",
        )


def sdk_environment(target: str, cores: int) -> dict[str, str]:
    return {"NEURON_PLATFORM_TARGET_OVERRIDE": device(target).name, "NEURON_LOGICAL_NC_CONFIG": str(cores)}


def build(folder: Path) -> list[Path]:
    """The exported package builds itself, so that it does so in the same way without Tilewright."""
    require_sdk()
    with step("Compiling with the Neuron SDK"):
        done = _run([sys.executable, "-m", f"{PACKAGE}.build"], folder, importing_from(folder))
    if done.returncode:
        raise Refusal(_last_lines(done.stdout + done.stderr), where=str(folder))
    entries = json.loads((folder / PACKAGE / "interface.json").read_bytes())["entries"]
    return [folder / f"{name}.neff" for name in ("model", *entries)]


def importing_from(folder: Path) -> dict[str, str]:
    """The variables with which Python finds the package in `folder`, and leaves no bytecode there."""
    path = os.pathsep.join(filter(None, [str(folder.resolve()), os.environ.get("PYTHONPATH")]))
    return {"PYTHONPATH": path, "PYTHONDONTWRITEBYTECODE": "1"}


def versions(*tools: str) -> dict[str, str]:
    """Of nki, of the compiler and of these tools."""
    found = {}
    if wheel := next(iter(importlib.metadata.distributions(name="nki")), None):
        found["nki"] = wheel.version
    for tool in (COMPILER, *tools):
        # The compiler, a Python program, prints its version on standard error.
        done = call([tool, "--version"], Path.cwd(), {"PYTHONWARNINGS": "ignore"})
        found[tool] = (done.stdout + done.stderr).strip().partition("\n")[0]
        if not found[tool]:
            raise Refusal(f"`{tool} --version` printed nothing", "Install the tool again.")
    return found


def call(
    command: Sequence[str], folder: Path, environment: Mapping[str, str]
) -> subprocess.CompletedProcess[str]:
    """Run one of the SDK's programs, and refuse with its last words if it fails."""
    done = _run(command, folder, environment)
    if done.returncode:
        last_words = _last_lines(done.stderr or done.stdout)
        raise Refusal(f"{Path(command[0]).name} failed with status {done.returncode}:\n{last_words}")
    return done


def _run(
    command: Sequence[str], folder: Path, environment: Mapping[str, str]
) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command, cwd=folder, env={**os.environ, **environment}, stdin=subprocess.DEVNULL,
        capture_output=True, text=True, errors="replace", check=False,
    )  # fmt: skip


def _last_lines(text: str) -> str:
    return "\n".join(text.strip().splitlines()[-_SHOWN_LINES:])
