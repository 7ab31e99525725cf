"""The measure of what an output loses."""

import numpy as np
import pytest

from support.graphs import graph_of
from tilewright.ir import Builder, DType
from tilewright.precision.accuracy.loss import LossTally

b = Builder("layer")


def loss_of(build, found, expected):
    tally = LossTally(graph_of(build, (8, 4)))
    for pair in zip(found, expected, strict=True):
        tally.add(*({"y": values} for values in pair))
    return tally.losses()["y"]


@pytest.mark.parametrize("offset", [0, 1e6, [1e3, -1e5, 0, 40]])
def test_an_offset_hides_nothing(offset):
    rng = np.random.default_rng(0)
    expected = rng.normal(size=(50, 8, 4)) + offset
    loss = loss_of(b.relu, expected + rng.normal(0, 0.1, expected.shape), expected)
    assert (loss.samples, loss.agreement) == (400, None)
    assert loss.sqnr_db == pytest.approx(20, abs=0.5)


@pytest.mark.parametrize("dtype", [DType.I64, DType.F32])
def test_classes_are_judged_by_agreement(dtype):
    expected = np.arange(16).reshape(2, 8, 1) % 4
    found = np.where(expected == 3, 2, expected)
    assert str(loss_of(lambda x: b.cast(b.top_k(x, 1), dtype), found, expected)) == "75.0% agreement"


def test_only_new_nans_count():
    expected = np.random.default_rng(0).normal(size=(1, 8, 4))
    expected[0, 0, :3] = np.nan, -np.inf, -np.inf
    found = expected.copy()
    assert str(loss_of(b.relu, found, expected)) == "no error"
    found[0, 0, 2:] = np.nan, np.inf
    assert loss_of(b.relu, found, expected).non_finite == 2
