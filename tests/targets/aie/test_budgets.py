"""Budgets, held against the profile."""

import json
import re

import numpy as np
import pytest

import tilewright
from benchmarks import mlps
from tests.support.aie import graph_of
from tilewright.compiler import read_source
from tilewright.compiler.translation import with_precision
from tilewright.hardware.aie.devices import VEK280
from tilewright.ir import Builder
from tilewright.ir.ops import Reduction
from tilewright.options import Options
from tilewright.targets.aie.search.explore import find_design

DATA = np.random.default_rng(0).standard_normal((64, 4, 8)).astype(np.float32)


def tagger(pooling=Reduction.SUM, axis=1):
    rng, b = np.random.default_rng(1), Builder("tagger")
    x = b.input("x", (1, 4, 8))
    h = b.relu(b.matmul(x, b.constant(rng.standard_normal((8, 16)), x.dtype)))
    pooled = b.reduce(pooling, h, [axis], keep=False)
    return graph_of(b.matmul(pooled, b.constant(rng.standard_normal((pooled.shape[-1], 3)), x.dtype)))


def compiled(model, **options):
    return tilewright.compile(model, target="vek280", calibrate=DATA, **options)


@pytest.mark.parametrize(("pooling", "axis", "io"), [(Reduction.SUM, 1, "stream"), (Reduction.MAX, 2, "ddr")])
def test_the_batch_is_searched_and_the_profile_keeps_the_budget(pooling, axis, io):
    """A maximum over the features keeps the network from living whole on a tile."""
    source = tagger(pooling, axis)
    model = tilewright.load(compiled(source, io=io, max_latency=2, min_rate=15e6, max_streams=8))
    profile = model.profile()
    assert profile.system_latency_us <= 2
    assert profile.samples_per_second >= 15e6
    assert model.artifact.inputs["x"].shape[0] == model.artifact.options.batch > 1
    assert bool(model.artifact.options.copies) == (pooling is Reduction.SUM)
    assert tilewright.check(model, source, DATA).passed


def test_tiles_that_the_rate_leaves_over_shorten_the_latency():
    model = mlps.build(mlps.Mlp(128, [512] * 4))
    graph = with_precision(read_source(model, Options(target="vek280")), Options(target="vek280")).graph

    def estimate(**options):
        return find_design(graph, Options(target="vek280", max_tiles=128, **options), VEK280).estimate

    fastest, quickest = estimate(), estimate(optimize="latency")
    interval = 1.06 * fastest.interval
    paced = estimate(optimize="latency", min_rate=128e6 * VEK280.clock_mhz / interval)
    assert paced.interval <= interval < quickest.interval
    assert quickest.latency <= paced.latency < 0.9 * fastest.latency


def test_a_refusal_gives_flags_that_work():
    budget = {"io": "stream", "max_latency": 0.05, "optlevel": 1}
    with pytest.raises(tilewright.Refusal, match="nearest design has") as caught:
        compiled(tagger(), **budget)
    (problem,) = caught.value.problems
    flags = re.findall(r"--(\S+) (\S+)", problem.fix.rstrip("."))
    eased = {name.replace("-", "_"): x if x.isalpha() else json.loads(x) for name, x in flags}
    latency = tilewright.load(compiled(tagger(), **budget | eased)).profile().system_latency_us
    assert 0.98 * eased["max_latency"] < latency <= eased["max_latency"]


@pytest.mark.parametrize(
    "bad",
    [{"max_latency": 0}, {"min_rate": float("nan")}, {"name": "a;b"}, {"region": (1, 2, 3)}, {"io": "pcie"}],
)
def test_bad_budgets_are_refused(bad):
    with pytest.raises(tilewright.Refusal, match="--" + next(iter(bad)).replace("_", "-")):
        Options(target="vek280", **bad)
