"""What the stand-ins share: the test's settings, a record of events, and the runtime's rules for a NEFF.

A stand-in NEFF is JSON that holds the kernel's source. Pages: "NeuronX Runtime Developer's Guide",
"NeuronX Runtime Configuration" and "Logical NeuronCore configuration".
"""

import json
import os
from pathlib import Path

FOLDER = Path(os.environ["STAND_IN_FOLDER"])
RELEASE = os.environ["STAND_IN_RELEASE"]
ALIASED = ".must_alias_input"
HAS_DEVICE = bool(os.environ["STAND_IN_DEVICE"])


class NrtError(RuntimeError):
    pass


def record(kind, **facts):
    with (FOLDER / "events").open("a") as events:
        events.write(json.dumps({"kind": kind, **facts}) + "\n")


def require_loadable(neff, world_size):
    if not HAS_DEVICE:
        raise NrtError("NRT Error NRT_FAILURE(1): no Neuron device")
    default = 2 if neff["target"] == "trn2" else 1
    if int(os.environ.get("NEURON_LOGICAL_NC_CONFIG", default)) != neff["lnc"]:
        raise NrtError("NRT Error NRT_INVALID(2): the NEFF was compiled for another LNC")
    if world_size > 1 and not os.environ.get("NEURON_RT_ROOT_COMM_ID"):
        raise NrtError("NEURON_RT_ROOT_COMM_ID is not set")
