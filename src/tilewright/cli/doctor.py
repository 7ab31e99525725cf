"""List the compilers, extras and vendor tools that this machine has, and what each is for."""

import argparse
import platform
import shutil
from dataclasses import dataclass

from tilewright.cli import arguments
from tilewright.cli.output import print_json, print_table, print_text
from tilewright.errors import Refusal
from tilewright.version import VERSION

_EXTRAS = {
    "torch": (("torch",), "PyTorch models and torch.compile"),
    "transformers": (("transformers",), "Hugging Face models and text generation"),
    "jax": (("jax",), "JAX functions, StableHLO and HLO"),
    "tensorflow": (("tensorflow", "tensorflow-cpu"), "SavedModel and tf.function"),
    "hls4ml": (("hls4ml",), "the hls4ml back end"),
    "dask": (("distributed",), "bench run --scheduler"),
    "plot": (("matplotlib",), "plots from bench compare"),
    "zig": (("ziglang",), "a C++ compiler, where the system has none"),
}
_VENDOR_TOOLS = {
    "v++": "build, for AI Engines",
    "x86simulator": "AMD's functional simulator",
    "aiesimulator": "AMD's cycle simulator",
    "neuronx-cc": "build, for Neuron",
    "neuron-explorer": "bench run --hw, and device times in verify",
    "neuron-ls": "verify, for Neuron",
}


@dataclass(frozen=True)
class Item:
    name: str
    found: str | None
    """A version or a path."""
    needed_for: str


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_json(parser)


def run(args: argparse.Namespace) -> int:
    groups = {
        "compilers": [_compiler()],
        "extras": [Item(name, _version(packages), use) for name, (packages, use) in _EXTRAS.items()],
        "vendor_tools": [Item(name, shutil.which(name), use) for name, use in _VENDOR_TOOLS.items()],
    }
    if args.json:
        print_json({"version": VERSION, "python": platform.python_version(), **groups})
        return 0
    print_text(
        f"Tilewright {VERSION}, Python {platform.python_version()}, {platform.system()} {platform.machine()}"
    )
    for title, items in groups.items():
        rows = [(item.name, item.found or "not found", item.needed_for) for item in items]
        print_table((), rows, title.replace("_", " ").capitalize())
    print_text('\nTo add an extra, run `pip install ".[NAME]"` in the folder of Tilewright\'s source.')
    print_text("Compiling, running and profiling need no vendor tool.")
    return 0


def _compiler() -> Item:
    from tilewright.sim.adf.toolchain import find_compiler

    try:
        compiler = find_compiler()
    except Refusal as refusal:
        return Item("C++20", None, str(refusal))
    return Item("C++20", f"{' '.join(compiler.command)} {compiler.version}", "running AI Engine firmware")


def _version(packages: tuple[str, ...]) -> str | None:
    from importlib.metadata import distributions

    return next((found.version for name in packages for found in distributions(name=name)), None)
