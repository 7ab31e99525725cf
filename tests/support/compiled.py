"""Takes a model that a front end reads on to the targets."""

import tilewright
from support.canonical import assert_close, random_inputs
from support.onnx_models import run_onnxruntime
from support.readers import assert_computes
from tilewright import compiler
from tilewright.frontends import read_model
from tilewright.options import Options


def assert_compiles(graph, inputs, expected, *, run_on=("trn2",), tolerance=1e-4):
    """The interpreter and the emitted code give `expected`, and vek280 has a kernel for every layer.

    Building firmware takes seconds, so it is run only where `run_on` asks for it.
    """
    assert_computes(graph, inputs, expected, tolerance=tolerance)
    options = Options(target="vek280")
    assert compiler.obstacles(compiler.read_source(graph, options), options) == []
    for target in run_on:
        artifact = tilewright.compile(graph, target=target, auto_cast="none", cache=False)
        found = tilewright.load(artifact).run(dict(zip(graph.inputs, inputs, strict=True)))
        assert_close(found, dict(zip(graph.outputs, expected, strict=True)), tolerance)


def compiles_as_onnxruntime(model, inputs=None, **options):
    """`inputs` replace the random values of some ports."""
    graph = read_model(model)
    inputs = random_inputs(graph) | (inputs or {})
    expected = list(run_onnxruntime(model, inputs).values())
    assert_compiles(graph, list(inputs.values()), expected, **options)
