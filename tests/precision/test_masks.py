"""Masks of any huge constant, however they are written, in a calibrated model."""

import numpy as np
import pytest

from support.precision import AIE, NEURON, assign, dense, results
from tilewright.ir import Builder, Graph
from tilewright.ir.ops import Fn
from tilewright.passes import canonicalize
from tilewright.passes.rewrite import name_every_node

b = Builder("masking")
FORMS = {
    "added": lambda x, keep, huge: b.add(x, b.mul(b.sub(1, keep), -huge)),
    "shifted": lambda x, keep, huge: b.add(x, b.mul(b.sub(keep, 1), huge)),
    "subtracted": lambda x, keep, huge: b.sub(x, b.mul(b.sub(1, keep), huge)),
    "blended": lambda x, keep, huge: b.add(b.mul(x, keep), b.mul(b.sub(1, keep), -huge)),
    "chosen": lambda x, keep, huge: b.map(Fn.WHERE, b.map(Fn.LESS, keep, 0.5), -huge, x),
    "given": lambda x, keep, huge: b.add(x, keep),
}


def calls(form, huge, masked_share, seed):
    rng = np.random.default_rng(seed)
    keep = (rng.uniform(size=(16, 8)) >= masked_share) | (np.arange(8) == 0)
    given = np.where(keep, 0, -huge) if form == "given" else keep
    return [{"x": rng.normal(size=(16, 8)).astype(np.float32), "keep": given.astype(np.float32)}]


@pytest.mark.parametrize("capabilities", [AIE, NEURON], ids=["aie", "neuron"])
@pytest.mark.parametrize("scores", [lambda x: x, lambda x: dense("fc", x, 8)], ids=["port", "layer"])
@pytest.mark.parametrize("form", FORMS)
def test_a_mask_of_any_size_works(form, scores, capabilities):
    x, keep = b.input("x", (16, 8)), b.input("keep", (16, 8))
    for huge, masked_share in ((1e3, 0.3), (1e4, 0), (1e9, 0.3), (3.4028234e38, 0.3), (3.4028234e38, 0)):
        graph = Graph("test", {"x": x, "keep": keep}, {"y": b.softmax(FORMS[form](scores(x), keep, huge))})
        graph = name_every_node(canonicalize(graph))
        (calibration,) = calls(form, huge, masked_share, 0)
        machine = assign(graph, capabilities, [calibration], quantize="int8").graph
        fresh = [{**calibration, "keep": calls(form, huge, 0.3, 1)[0]["keep"]}]
        error = np.abs(results(machine, fresh) - results(graph, fresh)).max()
        assert error < 0.03, (huge, masked_share)
