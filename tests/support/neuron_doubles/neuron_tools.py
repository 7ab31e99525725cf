"""Stand-ins for neuronx-cc, neuron-ls and neuron-explorer. The times are made up.

Pages: "Neuron LS User Guide", "Capture Profiles in Neuron Explorer" and "Profile a NKI Kernel".
"""

import argparse
import json
import os
import sys
from pathlib import Path

from neuron_machine import FOLDER, HAS_DEVICE, record, require_loadable


def compiler(words):
    assert words == ["--version"]
    print(os.environ.get("STAND_IN_COMPILER", "NeuronX Compiler version 0.0\n\nmore"), file=sys.stderr)


def lister(words):
    assert words in (["-j"], ["--json-output"])
    if not HAS_DEVICE:
        sys.exit("no device")
    print(json.dumps([{"neuron_device": 0, "nc_count": 4}]))


def explorer(words):
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--version", action="version", version="neuron-explorer 0.0")
    commands = parser.add_subparsers(required=True)
    capturing, viewing = commands.add_parser("capture"), commands.add_parser("view")
    for command, action in ((capturing, capture), (viewing, view)):
        command.add_argument("-n", "--neff", type=Path, default="file.neff")
        command.add_argument("-s", "--session-file", type=Path, default="profile.ntff")
        command.set_defaults(action=action)
    capturing.add_argument("--num-exec", type=int, default=1)
    capturing.add_argument("--profile-nth-exec", type=int, default=1)
    capturing.add_argument("inputs", nargs="*")
    viewing.add_argument("--output-format", choices=["summary-json"], required=True)
    args = parser.parse_args(words)
    args.action(args)


def capture(args):
    """Core 0 is slower than the others, and each capture a little slower than the one before."""
    neff, core = json.loads(args.neff.read_text()), os.environ.get("NEURON_RT_VISIBLE_CORES", "0")
    require_loadable(neff, 1)
    zeros = set(neff["inputs"])
    for name, file in zip(args.inputs[::2], args.inputs[1::2], strict=True):
        raw = Path(file).read_bytes()
        if file.endswith(".npy"):
            raw = raw[10 + int.from_bytes(raw[8:10], "little") :]
        assert len(raw) == neff["inputs"][name]["size"]
        zeros -= {name} if any(raw) else set()
    step = neff["constants"].get("STEP", 100)
    record("capture", step=step, core=core, zeros=sorted(zeros))
    drift = (FOLDER / "events").read_text().count('"capture"') / 1000
    for number in range(args.profile_nth_exec, args.num_exec + 1, args.profile_nth_exec):
        trace = args.session_file.with_stem(f"{args.session_file.stem}_exec_{number}")
        trace.write_text(str((1600 / step + drift) * (1.3 if core == "0" else 1)))


def view(args):
    summary = {"total_time": float(args.session_file.read_text()) / 1e6, "throttle_active_time_ns": 5}
    print("a line of log", json.dumps({"model": summary}))


{"neuronx-cc": compiler, "neuron-ls": lister, "neuron-explorer": explorer}[sys.argv[1]](sys.argv[2:])
