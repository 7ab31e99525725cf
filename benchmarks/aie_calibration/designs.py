"""Designs with published timings, rebuilt and traced. docs/aie-timing.md credits the figures."""

import csv
import json
import os
import re
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec

import tilewright.cache
import tilewright.sim.adf
from benchmarks.aie_calibration.row_kernels import row_project
from tilewright.hardware.aie.devices import VEK280, Device
from tilewright.hardware.aie.netlist import Netlist
from tilewright.hardware.aie.timing.trace import Traces, read_traces
from tilewright.sim.adf.profile import trace_project
from tilewright.sim.adf.project import Project

HERE = Path(__file__).parent
NETWORK_RELEASE = "0.1.4"
"""Its templates are those that the published networks were built from."""
KERNEL_RELEASE = "0.2.1"

with (HERE / "halves.csv").open() as _halves:
    _DESIGNS = {row["design"]: row for row in csv.DictReader(_halves)}


@dataclass(frozen=True)
class Figure:
    """One published timing."""

    design: str
    name: str
    metric: str
    """`first output`, `interval`, or `kernel`, which the name of its function may follow."""
    published_cycles: float
    recipe: dict[str, Any]
    build: Callable[[dict[str, Any], Path], Project]
    program_bytes: int = 0
    """Of its largest program, if that is published."""

    @property
    def is_fitted(self) -> bool:
        return _DESIGNS[self.design]["half"] == "fit"

    @property
    def is_network(self) -> bool:
        return _DESIGNS[self.design]["class"] == "dense network"

    def traced(self) -> tuple[Device, Netlist, Traces]:
        def trace_into(folder: Path) -> None:
            with TemporaryDirectory() as scratch:
                project = self.build(self.recipe, Path(scratch))
                design = msgspec.json.encode((project.device.pl_clock_mhz, project.netlist))
                (folder / "design.json").write_bytes(design)
                (folder / "trace").write_bytes(trace_project(project))

        key = tilewright.cache.content_key([json.dumps(self.recipe), _sources_key()])
        folder = tilewright.cache.fetch("calibration", key, trace_into)
        pl_clock, netlist = msgspec.json.decode(
            (folder / "design.json").read_bytes(), type=tuple[float, Netlist]
        )
        return replace(VEK280, pl_clock_mhz=pl_clock), netlist, read_traces((folder / "trace").read_bytes())


def networks() -> list[Figure]:
    with (HERE / "networks.csv").open() as table:
        return [
            Figure(
                row["model"],
                row["splits"],
                "first output",
                float(row["latency_ns"]) * VEK280.clock_mhz / 1000,
                {
                    "release": NETWORK_RELEASE,
                    "widths": [int(width) for width in row["widths"].split()],
                    "splits": [[int(count) for count in split.split("x")] for split in row["splits"].split()],
                    "rows": 8,
                    "block": [4, 8, 8],
                },
                _peer_project,
            )
            for row in csv.DictReader(table)
        ]


def kernels() -> list[Figure]:
    def peer(rows: int, inputs: int, outputs: int, block: list[int], cycles: int) -> Figure:
        recipe = {
            "release": KERNEL_RELEASE,
            "widths": [inputs, outputs],
            "splits": [[1, 1]],
            "rows": rows,
            "block": block,
        }
        name = f"{rows}x{inputs}x{outputs}, mmul {'x'.join(map(str, block))}"
        return Figure("aie4ml_dense", name, "kernel", cycles, recipe, _peer_project)

    def tutorial(down: int, result: str, cycles: int) -> Figure:
        recipe = _gemm((64, 64, 64), (4, 16, 8), "int8", result) | {
            "DOWN": down,
            "ACROSS": 1,
            "STEP_DIRECTIVE": "chess_flatten_loop",
        }
        name = f"64x64x64, {down} x mmul 4x16x8, {result} out"
        return Figure("tutorial_matmul", name, "kernel", cycles, recipe, partial(_own_project, "gemm"))

    return [
        peer(64, 64, 64, [4, 8, 8], 1122),
        peer(64, 64, 64, [8, 8, 8], 1050),
        peer(64, 64, 64, [8, 8, 4], 2234),
        peer(16, 16, 16, [8, 8, 8], 38),
        peer(16, 16, 16, [4, 8, 8], 53),
        tutorial(1, "int32", 2092),
        tutorial(1, "int16", 2089),
        tutorial(2, "int32", 1750),
        tutorial(2, "int16", 1121),
    ]


def row_kernels() -> list[Figure]:
    def design(kind: str, rows: int, width: int, cycles: int, **options: bool) -> Figure:
        recipe = {"rows": rows, "width": width, **options}
        family = "aie4ml_softmax" if options else "aie4ml_layer_norm"
        return Figure(family, f"{kind} {rows}x{width}", "kernel", cycles, recipe, row_project)

    return [
        design("LayerNorm", 4, 64, 468),
        design("LayerNorm", 16, 64, 1062),
        design("LayerNorm", 16, 128, 1285),
        design("softmax", 16, 64, 545, use_clb=True),
        design("softmax", 64, 128, 2929, use_clb=True),
        design("softmax with division", 16, 64, 4064, use_clb=False),
    ]


def whole_array() -> list[Figure]:
    def gama(
        size: tuple[int, int, int], block: tuple[int, int, int], operand: str, result: str, tops: int
    ) -> Figure:
        recipe = _gemm(size, block, operand, result) | {"ROWS": 8, "STAGES": 4, "PACKS": 9, "PL_MHZ": 300}
        cycles = 2 * 288 * size[0] * size[1] * size[2] * VEK280.clock_mhz / (tops * 1e6)
        return Figure(
            "gama",
            f"{operand} to {result}, {tops} TOPS",
            "interval",
            cycles,
            recipe,
            partial(_own_project, "gemm"),
        )

    return [
        gama((48, 240, 48), (4, 8, 8), "int8", "int32", 133),
        gama((64, 184, 64), (4, 8, 8), "int8", "int16", 159),
        gama((64, 224, 64), (4, 8, 8), "int8", "int8", 165),
        gama((64, 96, 64), (8, 8, 4), "bfloat16", "bfloat16", 83),
    ]


def loop_directives() -> list[Figure]:
    def figure(name: str, lanes: int, directives: str, cycles: int) -> Figure:
        recipe = {"LANES": lanes, "DIRECTIVES": directives}
        return Figure("vector_scalar_mul", name, "kernel", cycles, recipe, partial(_own_project, "scale"))

    return [
        figure("scalar", 1, "", 10250),
        figure("vectors", 32, "", 495),
        figure("vectors with directives", 32, "chess_prepare_for_pipelining chess_loop_range(16, )", 72),
    ]


def projects_in(folder: Path) -> list[Figure]:
    """The figures of kernels.csv for which `folder` has a project, as DESIGN/NAME."""
    with (HERE / "kernels.csv").open() as table:
        return [
            Figure(
                row["design"],
                row["name"],
                row["metric"],
                float(row["cycles"]),
                {"folder": str(project.resolve())},
                _given_project,
                int(row["program_bytes"] or 0),
            )
            for row in csv.DictReader(table)
            if (project := folder / row["design"] / row["name"]).is_dir()
        ]


def _given_project(recipe: dict[str, Any], _: Path) -> Project:
    """Its aie.cfg may name folders to `include`, and another folder that holds the `project`."""
    folder = Path(recipe["folder"])
    settings = re.findall(r"^(include|project)=(.*)$", (folder / "aie.cfg").read_text(), re.MULTILINE)
    includes = [folder / path for name, path in settings if name == "include"]
    return Project(folder / dict(settings).get("project", ""), device=VEK280, includes=includes)


def _gemm(
    size: tuple[int, int, int], block: tuple[int, int, int], operand: str, result: str
) -> dict[str, Any]:
    return {
        **dict(
            zip(("SIZE_M", "SIZE_K", "SIZE_N", "BLOCK_M", "BLOCK_K", "BLOCK_N"), size + block, strict=True)
        ),
        "OPERAND": operand,
        "RESULT": result,
        "SUM": "accfloat" if operand == "bfloat16" else "acc32",
        "DOWN": 2,
        "ACROSS": 2,
        "STEP_DIRECTIVE": "chess_prepare_for_pipelining",
        "ROWS": 1,
        "STAGES": 1,
        "PACKS": 1,
        "PL_MHZ": VEK280.pl_clock_mhz,
    }


def _own_project(name: str, recipe: dict[str, Any], _: Path) -> Project:
    return Project(HERE / name, device=VEK280, defines=[f"{name}={value}" for name, value in recipe.items()])


def _peer_project(recipe: dict[str, Any], _: Path) -> Project:
    """The folder is kept, since aie4ml can take a minute to place a network."""
    writer = HERE / "write_networks.py"

    def write(folder: Path) -> None:
        arguments = {name: value for name, value in recipe.items() if name != "release"}
        done = subprocess.run(
            [sys.executable, writer],
            input=json.dumps([arguments | {"folder": str(folder)}]),
            env=os.environ | _peer_path(recipe["release"]),
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise RuntimeError(f"aie4ml {recipe['release']} could not write {recipe}:\n{done.stderr}")

    key = tilewright.cache.content_key([json.dumps(recipe), writer.read_bytes()])
    return Project(tilewright.cache.fetch("aie4ml-project", key, write), device=VEK280)


def _peer_path(release: str) -> dict[str, str]:
    """Another release than the installed one goes into a folder of its own."""

    def install(folder: Path) -> None:
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", str(folder)]
        subprocess.run([*pip, f"aie4ml=={release}"], check=True)

    if metadata.version("aie4ml") == release:
        return {}
    return {"PYTHONPATH": str(tilewright.cache.fetch("aie4ml", release, install))}


@cache
def _sources_key() -> str:
    adf = Path(tilewright.sim.adf.__file__).parent
    folders = (adf / "include/aie_api", adf / "tracer", adf / "instrument", HERE / "gemm", HERE / "scale")
    files = [
        HERE / "write_networks.py",
        HERE / "row_kernels.py",
        *(path for folder in folders for path in folder.rglob("*.*[!c]")),
    ]
    return tilewright.cache.content_key(path.read_bytes() for path in sorted(files))
