"""Stands in for v++, a cross-compiler and the vendor's simulators. The first argument is the tool's name."""

import os
import re
import shlex
import sys
from pathlib import Path

FIRST_WORD_NS, CALL_NS, WORD_NS, DELAY_CYCLES = 5000, 400, 3.2, 250


def install(tmp_path, monkeypatch):
    """Puts the stand-ins on the path, and gives their folder."""
    home = tmp_path / "vitis"
    home.mkdir()
    for tool in ("v++", "cross-g++", "x86simulator", "aiesimulator"):
        command = shlex.join([sys.executable, "-P", __file__, tool])
        (home / tool).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (home / tool).chmod(0o755)
    monkeypatch.setenv("PATH", f"{home}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("XILINX_VITIS", str(home))
    for name in ("PLATFORM", "IMAGE", "ROOTFS", "SDKTARGETSYSROOT", "MAKEFLAGS"):
        monkeypatch.delenv(name, raising=False)
    return home


def build(arguments):
    """Checks that the files that it is given exist, and makes the one that is asked for."""
    if arguments == ["--version"]:
        print("\n****** v++ v2026.1 (64-bit)")
        return
    if os.environ.get("STAND_IN_FAILS"):
        sys.exit("INFO: starting\nERROR: [aiecompiler 77-1] no licence\nINFO: stopping")
    line = " ".join(arguments)
    made = re.findall(r"(?:-o |output-archive=)(\S+)", line)
    for name in re.findall(r"(?<![^ =])[^ =]+\.(?:cpp|cfg|xo|xsa|xpfm|bin|a)\b", line):
        assert name in made or Path(name).exists(), name
    if "--mode hls" in line:
        configuration = Path(arguments[arguments.index("--config") + 1])
        made = [configuration.with_name(re.search(r"output.file=(.*)", configuration.read_text())[1])]
    if "-p" in arguments:
        made += packaged(line, Path(made[0]).stem)
    for name in made:
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(line)


def packaged(line, stem):
    """As UG1701 and AMD's Radio-ML tutorial describe the two kinds of platform."""
    folder, platform = re.search(r"out_dir=(\S+)", line)[1], re.search(r"-f (\S+)", line)[1]
    linked = Path(platform).read_text() if platform.endswith(".xsa") else platform
    if "xilinx_" in linked:
        assert "kernel_image" in line and "rootfs" in line
        return [f"{folder}/sd_card.img"]
    if "kernel_image" in line:
        sys.exit("ERROR: an EDF platform boots a prebuilt image")
    return [f"{folder}/{stem}.pdi", f"{folder}/{stem}.dtbo"]


def simulate(tool):
    """Runs the project on our simulator, and writes the outputs in the vendor's format."""
    from tilewright.sim.adf.project import Project, write_outputs

    for path in write_outputs(Project(".", checked=False).run(), Path(f"{tool}_output")):
        words = path.read_text().splitlines()
        if os.environ.get("STAND_IN_ERRS"):
            words[0] = " ".join(["99", *words[0].split()[1:]])
            path.write_text("\n".join(words))
        per_call = len(words) // 4
        if tool == "aiesimulator":
            lines = []
            for index, word in enumerate(words):
                call, place = divmod(index, per_call)
                lines += [f"T {round(1000 * (FIRST_WORD_NS + call * CALL_NS + place * WORD_NS))} ps"]
                lines += ["TLAST"] * (place == per_call - 1) + [word]
            path.write_text("\n".join(lines))
    print(f"first output after {DELAY_CYCLES} cycles")


if __name__ == "__main__":
    simulate(sys.argv[1]) if sys.argv[1].endswith("simulator") else build(sys.argv[2:])
