"""Random graphs of every operator, through the emitted C++. `benchmarks/soak.py` runs many more."""

import pytest

import tilewright
from support.random_graphs import BLOCKS, DENSE, random_case
from tilewright.targets.aie.families.dense.layer import Dense
from tilewright.targets.aie.plan import read_only_buffers
from tilewright.targets.aie.schedule import designs_of
from tilewright.targets.aie.search import explore
from tilewright.targets.aie.search.mappings import LINES, LOOPED_BLOCKS, LOOPED_LINES, OVERSIZED


@pytest.mark.slow
@pytest.mark.parametrize(
    ("seed", "scheme", "target", "calibrated"),
    [
        (0, "po2", "vek280", False),
        (1, "affine", "vek385", False),
        (2, "float", "vek280", False),
        (3, "float", "vek385", True),
        (4, "affine", "vek280", False),
        (5, "float", "vek385", False),
    ],
)
def test_random_graphs_keep_the_contract(seed, scheme, target, calibrated):
    case = random_case(seed, scheme, layers=4, chains=2)
    calibration = case.data if calibrated else None
    artifact = tilewright.compile(
        case.graph, target=target, optlevel=1, optimize="tiles", calibrate=calibration
    )
    report = tilewright.check(artifact, case.graph, case.data)
    assert report.passed, report
    assert artifact.program.summary.host_ops == ()


@pytest.mark.parametrize(("seed", "scheme", "target"), [(6, "affine", "vek280"), (7, "float", "vek385")])
def test_line_buffered_random_graphs_keep_the_contract(seed, scheme, target, monkeypatch):
    monkeypatch.setattr(explore, "mappings", lambda *_: [[LINES]])
    test_random_graphs_keep_the_contract(seed, scheme, target, calibrated=False)


@pytest.mark.parametrize(("seed", "scheme", "target"), [(1, "affine", "vek280"), (8, "po2", "vek385")])
@pytest.mark.slow
def test_random_blocks_keep_the_contract_when_fused(seed, scheme, target, monkeypatch):
    monkeypatch.setattr(explore, "mappings", lambda *_: [[LINES]])
    case = random_case(seed, scheme, BLOCKS, layers=3, wide=False)
    artifact = tilewright.compile(case.graph, target=target, optlevel=1, optimize="tiles")
    report = tilewright.check(artifact, case.graph, case.data)
    assert report.passed, report


def designs(case, **options):
    """The plans, once the emitted code has kept the contract."""
    artifact = tilewright.compile(case.graph, optlevel=1, optimize="tiles", **options)
    report = tilewright.check(artifact, case.graph, case.data)
    assert report.passed, report
    return designs_of(artifact.program)


@pytest.mark.parametrize(
    ("seed", "scheme", "target", "mapping"),
    [
        (0, "affine", "vek280", LOOPED_LINES),
        pytest.param(1, "float", "vek385", LOOPED_BLOCKS, marks=pytest.mark.slow),
        pytest.param(7, "po2", "vek280", LOOPED_BLOCKS, marks=pytest.mark.slow),
    ],
)
def test_looped_random_graphs_keep_the_contract(seed, scheme, target, mapping, monkeypatch):
    monkeypatch.setattr(explore, "mappings", lambda *_: [[mapping]])
    (plan,) = designs(random_case(seed, scheme, layers=1, repeats=5), target=target)
    assert any(value.later for value in plan.values)


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "scheme", "target"), [(3, "affine", "vek385"), (4, "float", "vek280")])
def test_random_graphs_on_two_tiles_take_turns(seed, scheme, target):
    assert len(designs(random_case(seed, scheme, layers=4), target=target, max_tiles=2)) > 1


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "scheme"), [(5, "affine"), (6, "float")])
def test_random_graphs_with_streamed_weights_keep_the_contract(seed, scheme, monkeypatch):
    monkeypatch.setattr(explore, "mappings", lambda *_: [[OVERSIZED]])
    monkeypatch.setattr(Dense, "splits", lambda *_: ())
    (plan,) = designs(random_case(seed, scheme, DENSE, layers=4), target="vek280")
    assert read_only_buffers(plan.netlist)
