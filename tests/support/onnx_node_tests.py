"""Runs the ONNX project's own node tests through the front end, the passes and the interpreter."""

import warnings
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import numpy_helper

from tilewright import frontends, passes
from tilewright.errors import Refusal
from tilewright.ir import interpreter


@dataclass(frozen=True)
class Outcome:
    case: str
    operators: tuple
    verdict: str
    """passed, refused or wrong."""
    detail: str = ""


def listed_cases():
    """The cases that use only operators which `list-operators` names."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from onnx.backend.test.case.node import collect_testcases

        cases = collect_testcases()
    listed = set(frontends.operators()["ONNX"])
    return [case for case in cases if all(node.op_type in listed for node in case.model.graph.node)]


def run_case(case):
    """The cases feed even shapes and axes as inputs, so inputs become constants until it is accepted."""
    operators = tuple(node.op_type for node in case.model.graph.node)
    inputs, expected = ([_array(value) for value in values] for values in case.data_sets[0])
    if case.name.startswith("test_dft_inverse"):
        expected = [_exact_inverse_dft(inputs[0])]
    reasons = []
    for fed in sorted({len(inputs), min(len(inputs), 1), 0}, reverse=True):
        try:
            graph = passes.canonicalize(frontends.read_model(_with_constants(case.model, inputs, fed)))
            results = interpreter.run(graph, dict(zip(graph.inputs, inputs, strict=False)))
        except Refusal as refusal:
            reasons.append(str(refusal))
            continue
        for found, wanted in zip(results.values(), expected, strict=True):
            if difference := _difference(found, wanted, case.rtol, case.atol):
                return Outcome(case.name, operators, "wrong", difference)
        return Outcome(case.name, operators, "passed")
    return Outcome(case.name, operators, "refused", reasons[0])


def _exact_inverse_dft(x):
    """Where the result is 0, these cases expect the noise of a float32 FFT, which is twice the tolerance."""
    result = np.fft.ifft(x.astype(np.float64) @ [1, 1j], axis=1)
    return np.stack([result.real, result.imag], -1).astype(x.dtype)


def _array(value):
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic | float | int) else value


def _with_constants(model, inputs, fed):
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    for place, (port, value) in enumerate(zip(copy.graph.input, inputs, strict=True)):
        if place >= fed and isinstance(value, np.ndarray):
            copy.graph.initializer.append(numpy_helper.from_array(value, port.name))
    return copy


def _difference(found, wanted, rtol, atol):
    # Four- and two-bit codes come back in bytes.
    same_type = found.dtype == wanted.dtype or wanted.dtype.name.endswith(("int4", "int2"))
    if found.shape != wanted.shape or not same_type:
        return f"{found.dtype}{found.shape} instead of {wanted.dtype}{wanted.shape}"
    # ONNX's own runner allows bfloat16 two units in the last place.
    rtol = max(rtol, 2**-6) if wanted.dtype.name == "bfloat16" else rtol
    found, wanted = found.astype(np.float64), wanted.astype(np.float64)
    close = np.isclose(found, wanted, rtol, atol, equal_nan=True)
    return "" if close.all() else f"{found[~close][:4]} instead of {wanted[~close][:4]}"
