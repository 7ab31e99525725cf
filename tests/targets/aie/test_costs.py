"""The table of kernel costs follows the kernels and the timing model."""

import pytest

from benchmarks.kernel_costs import witnesses


def test_the_table_is_current():
    found, stored = witnesses.measured(), witnesses.stored()
    assert len(found) >= 10
    expected = {name: pytest.approx(cycles, rel=0.05) for name, cycles in stored.items()}
    assert found == expected, "run python -m benchmarks.kernel_costs"
