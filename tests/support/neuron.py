"""Lowers a graph with no pass before the back end, and compares the kernels with the interpreter."""

from unittest import mock

import numpy as np

from tilewright.ir import Builder, DType, Graph, interpreter
from tilewright.options import Options
from tilewright.passes.rewrite import name_every_node
from tilewright.runtime.neuron import NeuronExecutor
from tilewright.targets import neuron
from tilewright.targets.neuron.tuning import search

SETUPS = (
    {"target": "trn2"},
    {"target": "trn1", "optlevel": 1},
    {"target": "trn2", "optlevel": 3, "model_type": "transformer"},
)


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def graph_for(build, *arrays):
    """`build(b, *inputs)` gives the output or a tuple of them."""
    b = Builder("layer")
    inputs = {f"x{n}": b.input(f"x{n}", x.shape, DType.of(x.dtype)) for n, x in enumerate(arrays)}
    made = build(b, *inputs.values())
    outputs = {f"y{n}": node for n, node in enumerate(made if isinstance(made, tuple) else [made])}
    return name_every_node(Graph("test", inputs, outputs)), dict(zip(inputs, arrays, strict=True))


def executor(graph, **options):
    chosen = Options(**options)
    return NeuronExecutor(neuron.lower(graph, chosen), chosen)


def run(graph, data, **options):
    """The search of -O3 is left out, as it only picks among tilings that all must be right."""
    with mock.patch.object(search, "_BUDGET", 0):
        ready = executor(graph, **options)
    outputs = ready.run({name: x[None] for name, x in data.items()}, None)
    return {name: y[0] for name, y in outputs.items()}


def assert_matches(build, *arrays, setups=SETUPS, tolerance=2e-5):
    """Floats within `tolerance` of the largest output, infinities and NaNs alike; all else exactly."""
    graph, data = graph_for(build, *arrays)
    expected = interpreter.run(graph, data)
    for setup in setups:
        for name, found in run(graph, data, **setup).items():
            wanted = expected[name]
            assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
            if graph.outputs[name].dtype.is_float:
                wanted = wanted.astype(np.float64)
                peak = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
                np.testing.assert_allclose(
                    found.astype(np.float64), wanted, 0, tolerance * peak, err_msg=f"{name}, {setup}"
                )
            else:
                np.testing.assert_array_equal(found, wanted, err_msg=f"{name}, {setup}")
