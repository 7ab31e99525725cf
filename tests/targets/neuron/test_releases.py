"""What we emit runs, with no warning, under the names and rules of each release of NKI."""

from pathlib import Path

import numpy as np
import pytest

import tilewright
from benchmarks import neuron_networks as networks
from support.neuron import graph_for, normal
from tilewright.ir import DType
from tilewright.ir.ops import Fn, Reduction
from tilewright.sim.nki import Simulator, load_sources
from tilewright.sim.nki.releases import RELEASES
from tilewright.targets import neuron


def attention(queries, keys):
    def build(b, *inputs):
        return b.attention(*(b.cast(x, DType.BF16) for x in inputs), scale=0.25)

    return graph_for(build, normal(1, queries, 16), normal(1, keys, 16), normal(1, keys, 16))[0]


def mixture():
    def build(b, x, row, table):
        product = b.matmul(b.cast(row, DType.BF16), b.constant(normal(64, 8), DType.BF16))
        roots = b.map(Fn.LOG, b.map(Fn.SQRT, b.map(Fn.ABS, x)))
        return b.reduce(Reduction.SUM, roots, (0, 1)), product, b.gather(table, b.constant([2, 0]), 0)

    return graph_for(build, normal(96, 200), normal(1, 64), normal(3, 8))[0]


CASES = {
    "two cores": (lambda: networks.encoder(256, 256, depth=1), {"model_type": "generic"}),
    "two ranks": (lambda: networks.encoder(16, 128, depth=1), {"target": "inf2", "tensor_parallel": 2}),
    "odd tokens": (lambda: attention(197, 197), {"model_type": "transformer"}),
    "decoding": (lambda: attention(1, 256), {"model_type": "transformer"}),
    "a loop": (lambda: networks.encoder(16, 32, depth=8), {"model_type": "transformer"}),
    "mixture": (mixture, {}),
}


@pytest.mark.parametrize("case", CASES)
def test_emitted_code_suits_every_release(case):
    make, options = CASES[case]
    options = {"target": "trn2", **options}
    program = tilewright.compile(make(), **options).program
    assert ("core_barrier(" in program.sources["model.py"]) or case != "two cores"
    inputs = {name: normal(*node.shape) for name, node in program.graph.inputs.items()}
    results = []
    for release in RELEASES:
        # Release 0.6 also holds the code to the subset of Python that its parser takes.
        sources = load_sources(program.sources, release=release)
        simulator = Simulator(options["target"], timing=False, release=release)
        packed = sources.module("host").pack(program.plan, inputs)
        by_rank = [[*packed, *(program.weights[key] for key in keys)] for keys in program.plan["weights"]]
        outputs = simulator.call_ranks(sources.module("model").forward, by_rank, lnc=program.plan["cores"])
        results.append(sources.module("host").unpack(program.plan, outputs[0]))
        assert simulator.warnings == []
    np.testing.assert_equal(results[1:], results[:-1])


def test_an_artifact_of_an_earlier_release_takes_new_weights():
    artifact = tilewright.load(Path(__file__).parents[2] / "artifact/stored/format1-ranks-inf2.twx").artifact
    changed = neuron.rebind(artifact.program, artifact.program.graph, artifact.options)
    assert changed.summary.layers
