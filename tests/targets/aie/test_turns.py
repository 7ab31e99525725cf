"""Models that do not fit at once, and so run as several designs in turn."""

import os
import subprocess

import numpy as np
import pytest

import tilewright
from benchmarks import mlps
from support.aie import dense, graph_of, lower
from tilewright.hardware.aie.timing.turns import LOAD_US
from tilewright.ir import Builder, DType
from tilewright.report.page import render
from tilewright.targets.aie.schedule import designs_of, turns_of

MLP = mlps.Mlp(4, [200, 232, 216])


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("turns") / "net.twx"
    tilewright.compile(mlps.build(MLP), target="vek280", max_tiles=1, optlevel=1).save(path)
    return tilewright.load(path)


def test_turns_give_the_models_results_and_pay_for_their_loads(model):
    x, turns = mlps.samples(MLP), len(designs_of(model.artifact.program))
    assert turns == 2 and not model.artifact.program.summary.host_ops
    np.testing.assert_array_equal(model(x), mlps.reference(mlps.build(MLP), x))
    assert tilewright.check(model, mlps.build(MLP), x).passed
    profile = model.profile()
    assert profile.tiles == 1 and profile.latency_us < 1000
    assert turns * LOAD_US < profile.system_latency_us < 1.1 * turns * LOAD_US
    page = render(model.artifact, profile, None)
    assert "Floor plan of turn 1" in page and "Floor plan of turn 2" in page


def test_new_weights_keep_the_turns(model):
    fresh, retrained, x = tilewright.load(model.artifact), mlps.build(MLP, seed=1), mlps.samples(MLP)
    fresh.load_weights(retrained)
    assert fresh.artifact.program.sources == model.artifact.program.sources
    np.testing.assert_array_equal(fresh(x), mlps.reference(retrained, x))


def test_the_boards_script_loads_each_turn_and_hands_its_results_on(model, tmp_path):
    model.export(folder := tmp_path / "a project")
    assert "xilinx_vek280" not in (folder / "turn1" / "board.mk").read_text()
    (card := tmp_path / "the card").mkdir()
    programs = {
        card / "run.sh": (folder / "run.sh").read_text(),
        card / "fpgautil": '[ "$1" = -R ] || basename "$(dirname "$2")"',
        **{card / f"turn{n}" / "host": f'(cat "$2"; echo {n}) > "$3"' for n in (1, 2)},
    }
    for path, line in programs.items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"#!/bin/sh\n{line}\n")
        path.chmod(0o755)
    (tmp_path / "x y").write_text("x\n")
    environment = os.environ | {"PATH": f"{card}:{os.environ['PATH']}"}
    command = ["sh", card / "run.sh", tmp_path / "x y", tmp_path / "y"]
    assert subprocess.check_output(command, env=environment, text=True).split() == ["turn1", "turn2"]
    assert (tmp_path / "y").read_text().split() == ["x", "1", "2"]


def test_a_value_waits_in_ddr_for_the_turn_that_needs_it():
    rng, b = np.random.default_rng(0), Builder("join")
    parts = [dense(rng, b.input("x", (8, 200), DType.I8), 208, "fc0")]
    for n in range(1, 4):
        parts.append(dense(rng, parts[-1], 208 + 8 * n, f"fc{n}"))
    turns = turns_of(lower(graph_of(b.concat(parts, 1)), max_tiles=1, optlevel=1))
    assert [len(turn.program.graph.inputs) for turn in turns] == [1, 1, 1, 3]
