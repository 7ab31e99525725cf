"""What a profile adds to the simulators' timing from its knowledge of the model."""

import numpy as np
import pytest

import tilewright
from support.small_models import two_layers
from tilewright.ir import Builder, DType, Graph


def test_an_ai_engine_profile_runs_from_ddr_to_ddr_and_counts_no_padding():
    profile = tilewright.load(tilewright.compile(two_layers(), target="vek280", batch=8)).profile()
    assert profile.span == "from DDR to DDR"
    assert profile.roofline_us < profile.interval_us < profile.latency_us < profile.system_latency_us
    assert profile.samples_per_second == pytest.approx(8e6 / profile.interval_us)
    assert profile.roofline_us == pytest.approx(8 * (24 + 10) / (0.6 * 88.8e3))
    macs = sum(256 * layer.peak_fraction * layer.tiles * profile.interval_cycles for layer in profile.layers)
    assert macs == pytest.approx(8 * (24 * 40 + 40 * 10), rel=0.01)


def test_a_neuron_roofline_reads_the_weights_once_and_only_the_rows_of_a_table_that_are_taken():
    b = Builder("layer")
    ids = b.input("ids", [4], DType.I32)
    table, weights = (b.constant(np.random.default_rng(0).normal(size=(n, 64)), DType.F32) for n in (999, 64))
    graph = Graph("net", {"ids": ids}, {"y": b.matmul(b.gather(table, ids), weights)})
    profile = tilewright.load(tilewright.compile(graph, target="inf2", auto_cast="none")).profile()
    assert profile.roofline_us == pytest.approx(4 * (4 + 4 * 64 + 64 * 64 + 4 * 64) / 410e3)
    assert profile.system_latency_us == profile.latency_us
    assert profile.samples_per_second == pytest.approx(4e6 / profile.latency_us)
