"""A kernel that is bound to another step's buffers must be the one that would have been written for it."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

import tilewright
from benchmarks import neuron_networks as networks
from support.neuron import graph_for, normal
from support.random_graphs import SCHEMES, random_case
from tilewright.ir import DType, Graph, ops
from tilewright.ir.ops import Fn
from tilewright.options import Options
from tilewright.targets import neuron
from tilewright.targets.neuron.allocation import reuse
from tilewright.targets.neuron.allocation.signature import signature
from tilewright.targets.neuron.graph import bands
from tilewright.targets.neuron.tuning import search

SETUPS = (
    {"target": "trn2"},
    {"target": "trn1", "optlevel": 1},
    {"target": "trn2", "optlevel": 3, "model_type": "transformer"},
    {"target": "inf2", "model_type": "unet-inference"},
    {"target": "trn2", "tensor_parallel": 2},
)


@pytest.fixture(autouse=True)
def no_search(monkeypatch):
    monkeypatch.setattr(search, "_BUDGET", 0)


def lowered(graph, options):
    """All that is stored of the program, and how many kernels were written for it."""
    with mock.patch.object(reuse, "write_call", wraps=reuse.write_call) as writer:
        program = neuron.lower(graph, Options(**options))
    weights = [(name, w.dtype, w.shape, w.tobytes()) for name, w in program.weights.items()]
    return (program.sources, weights, program.plan, program.summary), writer.call_count


def kernels_saved(graph, options):
    """Asserts that reuse changes nothing."""
    found, written = lowered(graph, options)
    with mock.patch.object(reuse, "signature", lambda step: replace(signature(step), key=object())):
        wanted, every = lowered(graph, options)
    assert found == wanted
    return every - written


def with_twin(graph):
    """The graph beside a copy of it with other ports, and with the values of each constant moved along."""
    twins = {}
    for node in graph.nodes:
        op = node.op
        if isinstance(op, ops.Input):
            op = replace(op, port=f"twin_{op.port}")
        elif node.constant is not None:
            op = replace(op, data=np.roll(node.constant, 1))
        twins[node] = replace(
            node, op=op, inputs=tuple(map(twins.get, node.inputs)), layer=f"twin {node.layer}"
        )
    inputs, outputs = (
        {**ports, **{f"twin_{name}": twins[node] for name, node in ports.items()}}
        for ports in (graph.inputs, graph.outputs)
    )
    return Graph(graph.name, inputs, outputs)


def test_depth_adds_no_writing():
    shallow, deep = (lowered(networks.encoder(32, depth=depth), SETUPS[0])[1] for depth in (3, 6))
    assert shallow == deep


@pytest.mark.parametrize("options", SETUPS)
def test_encoder(options):
    assert kernels_saved(networks.encoder(128, depth=3), options) > 0


def test_bands_of_a_unet(monkeypatch):
    monkeypatch.setattr(bands, "_LEAST_MAP_BYTES", 1)
    monkeypatch.setattr(bands, "_BAND_BYTES", 8192)
    assert kernels_saved(with_twin(networks.unet(32, (8, 16), groups=2)), SETUPS[3]) > 0


def test_mamba():
    assert kernels_saved(with_twin(networks.mamba(16, 16, 4)), SETUPS[0]) > 0


@pytest.mark.parametrize("seed", range(36))
def test_random_graphs(seed):
    case, options = random_case(seed, SCHEMES[seed % 3], layers=3), SETUPS[seed % len(SETUPS)]
    prepared = tilewright.compile(case.graph, **options).program.graph
    assert kernels_saved(with_twin(prepared), options) > 0


def constant(b, seed):
    return b.constant(normal(8, seed=seed), DType.F32)


def numbers(b, x, y):
    return b.mul(x, 2.0), b.mul(y, 3.0)


def signed_zeros(b, x, y):
    return tuple(b.map(Fn.MAX, v, b.constant(zero, DType.F32)) for v, zero in ((x, 0.0), (y, -0.0)))


def attributes(b, x, y):
    return b.normalize(x, [-1], 1e-5), b.normalize(y, [-1], 1e-3)


def shared_constants(b, x, y):
    one, two, three = (constant(b, seed) for seed in range(3))
    return b.add(b.mul(x, one), one), b.add(b.mul(y, two), three)


def shared_buffers(b, x, y):
    return b.sub(x, y), b.sub(y, x), b.mul(x, y), b.mul(x, x)


def indices_out_of_range(b, x, y):
    places = np.arange(32).reshape(4, 8) % 8
    return tuple(
        b.apply(ops.GatherElements(1), v, b.constant(places + more, DType.I32))
        for v, more in ((x, 0), (y, 1))
    )


@pytest.mark.parametrize(
    "build", [numbers, signed_zeros, attributes, shared_constants, shared_buffers, indices_out_of_range]
)
def test_steps_that_nearly_repeat(build):
    graph, _ = graph_for(build, normal(4, 8), normal(4, 8))
    assert kernels_saved(with_twin(graph), SETUPS[0]) > 0
