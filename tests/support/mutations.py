"""Wrong versions of a small model, and of its emitted weights, for `check` to catch."""

from dataclasses import replace

import numpy as np

import tilewright
from support.onnx_models import Model

WIDTH = 16
DATA = np.random.default_rng(1).normal(size=(32, WIDTH)).astype(np.float32)

PRECISIONS = {
    "fp32": {"auto_cast": "none"},
    "bf16": {},
    "fp16": {"auto_cast_type": "fp16"},
    "tf32": {"auto_cast_type": "tf32"},
    "fp8": {"auto_cast": "all", "auto_cast_type": "fp8_e4m3"},
    "int8": {"calibrate": DATA},
    "int16x8": {"calibrate": DATA, "quantize": "int16x8"},
    "int16": {"calibrate": DATA, "quantize": "int16"},
    "its own int8": {},
}


def _scaled(layers):
    return [layers[0], layers[1] * 1.3, layers[2]]


def _dead(layers):
    return [layers[0], layers[1], layers[2] * (np.arange(WIDTH) != 5)]


def _swapped(layers):
    return [layers[1], layers[0], layers[2]]


def _other(layers):
    return list(np.random.default_rng(2).permuted(layers, axis=1))


MUTATIONS = {
    "scaled weights": _scaled,
    "a dead channel": _dead,
    "a swapped layer": _swapped,
    "other weights": _other,
}


def network(precision, mutation=list, head="scores"):
    """Three dense layers of one size. The head is `scores`, `classes`, or scores that share an `offset`."""
    m, quantized = Model(), precision == "its own int8"
    layers = mutation(np.random.default_rng(0).uniform(-0.6, 0.6, (3, WIDTH, WIDTH)))
    x = m.input("x", [len(DATA), WIDTH])
    for number, weights in enumerate(layers):
        if quantized:
            x, weights = m.qdq(x, 2**-4), m.dq(np.rint(weights * 128).astype(np.int8), 2**-7)
        x = m.MatMul(x, weights if quantized else weights.astype(np.float32), name=f"fc{number}")
        x = m.Relu(x) if number < 2 else x
    x = m.qdq(x, 2**-4) if quantized else x
    if head == "offset":
        x = m.Add(x, np.float32(100))
    return m.build(y=m.ArgMax(x, axis=1) if head == "classes" else x)


def compiled(target, precision, head="scores"):
    return tilewright.compile(network(precision, head=head), target=target, **PRECISIONS[precision])


def with_emitted(artifact, mutation):
    """The artifact with its emitted weights mutated, and its IR as it was.

    Each layer's matrix starts a buffer, of which several tiles may hold a copy. It is packed in some order,
    so a column of it here may be parts of several channels.
    """
    weights, size = dict(artifact.program.weights), WIDTH**2
    keys = [key for key, packed in weights.items() if packed.size >= size]
    assert keys and len(keys) % 3 == 0, keys
    for copy in np.reshape(keys, (3, -1)).T:
        matrices = [weights[key].ravel()[:size].reshape(WIDTH, WIDTH).astype(float) for key in copy]
        limit = np.abs(matrices).max()
        for key, matrix in zip(copy, mutation(matrices), strict=True):
            weights[key] = weights[key].copy()
            weights[key].flat[:size] = np.clip(matrix, -limit, limit).ravel()
    return replace(artifact, program=replace(artifact.program, weights=weights))


def survivors(target, precision, head="scores", data=DATA):
    """The mutations that `check` lets pass, once it has passed the right model."""
    artifact, model = compiled(target, precision, head), network(precision, head=head)
    report = tilewright.check(artifact, model, data)
    assert report.passed and report.same_model, report
    found = []
    for name, mutation in MUTATIONS.items():
        report = tilewright.check(artifact, network(precision, mutation, head), data)
        if report.passed or report.same_model:
            found.append(f"{name} in the source")
        report = tilewright.check(with_emitted(artifact, mutation), model, data)
        if report.passed or not report.same_model:
            found.append(f"{name} in the emitted code")
    return found
