from types import SimpleNamespace

import numpy as np
import pytest
from onnx import TensorProto

from support.onnx_models import Model
from tilewright.artifact.bundle import SourceFacts
from tilewright.compiler import read_source
from tilewright.ir import interpreter
from tilewright.options import Options
from tilewright.runtime.check.samples import random_data

TABLE = np.random.default_rng(0).normal(size=(9, 8)).astype(np.float32)


def drawn(compute, dtype=np.int32):
    """The rows that a check without data would give this model, which must run on them."""
    m, options = Model(), Options(target="trn2")
    source = read_source(m.build(y=compute(m, m.input("x", [4, 8], dtype))), options).imported
    artifact = SimpleNamespace(options=options, source=SourceFacts(operations=0, rows_per_call=4))
    calls = random_data(artifact, source)["x"]
    assert all(np.isfinite(interpreter.run(source, {"x": call})["y"]).all() for call in calls)
    return calls.reshape(-1, 8)


def as_float(m, x):
    return m.Cast(x, to=TensorProto.FLOAT)


def test_values_that_are_only_ranked_are_small_and_large():
    rows = drawn(lambda m, x: m.ArgMax(x, axis=1))
    assert len(set(rows.argmax(1))) > 4
    assert rows.min() < 16 and 2**30 < rows.max() < 2**31


def test_counts_vary_and_can_divide():
    assert len(np.unique(drawn(lambda m, x: m.Reciprocal(as_float(m, x))))) > 10


def test_values_fall_on_both_sides_of_what_they_are_compared_with():
    rows = drawn(lambda m, x: m.Less(x, np.int32(500)))
    assert 0.1 < (rows < 500).mean() < 0.9


def test_indices_cover_their_table():
    assert set(drawn(lambda m, x: m.Gather(TABLE, x)).ravel()) == set(range(9))


@pytest.mark.parametrize(
    ("compute", "dtype"),
    [
        (lambda m, x: m.Softmax(m.Where(x, TABLE[:4], np.float32(-np.inf))), bool),
        (lambda m, x: m.Softmax(m.Where(m.Equal(x, np.int32(0)), np.float32(-np.inf), TABLE[:4])), np.int32),
        (lambda m, x: m.Softmax(m.Mul(m.Sub(np.float32(1), as_float(m, x)), np.float32(-1e9))), np.int32),
        (lambda m, x: m.Gather(TABLE, m.CumSum(x, np.int64(1))), np.int32),
    ],
)
def test_a_mask_has_rows_of_many_lengths_and_none_empty(compute, dtype):
    rows = drawn(compute, dtype)
    assert set(rows.ravel()) == {0, 1}
    assert rows[:, 0].all() and len(set(rows.sum(1))) > 4
