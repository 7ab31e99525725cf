"""`python -m benchmarks.mutations` runs the same on every target, in every precision."""

import pytest

from support.mutations import PRECISIONS, survivors


@pytest.mark.parametrize(
    ("target", "precision"), [*(("trn2", name) for name in PRECISIONS), ("vek280", "int8")]
)
def test_every_mutation_is_caught(target, precision):
    assert survivors(target, precision) == []


@pytest.mark.parametrize(("precision", "head"), [("int8", "classes"), ("int8", "offset"), ("bf16", "offset")])
def test_neither_an_arg_max_nor_an_offset_hides_a_mutation(precision, head):
    assert survivors("trn2", precision, head) == []


def test_mutations_are_caught_without_data():
    assert survivors("trn2", "int8", "classes", data=None) == []
