"""The mends of format 1's kernels. test_stored.py holds the mended kernels to the outputs of the old."""

import json
import re
import zipfile
from pathlib import Path

from tilewright.artifact.format1_neuron import mended

STORED = Path(__file__).with_name("stored")


def stored(design):
    with zipfile.ZipFile(STORED / f"format1-{design}.twx") as archive:
        sources = {name: archive.read(f"sources/{name}").decode() for name in ("model.py", "kernels.py")}
        return sources, json.loads(archive.read("plan.json"))


def test_only_the_collectives_of_one_core_get_private_buffers():
    model = mended(*stored("collectives-inf2"))[0]["model.py"]
    operands = {name for pair in re.findall(r"kernels\.all_\w+\((\w+), (\w+)\)", model) for name in pair}
    assert operands and set(re.findall(r'private_hbm, name="(\w+)"', model)) == operands
    assert "private_hbm" not in mended(*stored("collectives-trn2"))[0]["model.py"]


def test_barriers_come_from_either_module_and_layers_keep_their_lines():
    sources, plan = mended(*stored("collectives-trn2"))
    assert "nisa.core_barrier" not in sources["model.py"] and "from nki.lnc import" in sources["model.py"]
    lines = sources["model.py"].splitlines()
    assert all(lines[number - 1].startswith("    # Layer") for number, _ in plan["layers"])


def test_packed_transposes_are_padded_to_words():
    sources, plan = stored("attention-trn2")
    tail = "dtype=nl.bfloat16, buffer=nl.psum)"
    sources["kernels.py"] += f"    flipped = nl.ndarray((8, 1), {tail}\n"
    kernels = mended(sources, plan)[0]["kernels.py"]
    assert f"((128, 2, (i_size2 + 1) // 2 * 2), {tail}[:, :, 0:i_size2]" in kernels
    assert kernels.endswith(f"((8, 2), {tail}[:, 0:1]\n")


def test_sound_kernels_are_left_alone():
    sources, plan = stored("floats-trn1")
    assert mended(sources, plan) == (sources, plan)
