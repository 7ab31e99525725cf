"""The rounding of weights, in which later ones take up the errors of earlier ones."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from support.graphs import graph_of
from support.precision import AIE, assign, dense, results, spread_sqnr
from tilewright.ir import Builder, DType
from tilewright.precision.analysis import weights
from tilewright.precision.calibration import rounding
from tilewright.precision.calibration.ranges import observe

b = Builder("layer")


def related(rows, channels, seed=0):
    """Channels that mostly follow four causes."""
    mixing, rng = np.random.default_rng(9).normal(size=(4, channels)), np.random.default_rng(seed)
    return (rng.normal(size=(rows, 4)) @ mixing + rng.normal(0, 0.1, (rows, channels))).astype(np.float32)


def gain_in_decibels(seen, fresh):
    steps = np.random.default_rng(1).uniform(-127, 127, (seen.shape[1], 16))
    covariance = rounding.Covariance(*seen.shape[::-1])
    covariance.add(seen)
    whole = rounding.across_channels(steps, 8, covariance.feedback())
    assert (whole == weights.rounded(whole, 8)).all()
    plain, found = ((fresh @ (x - steps)).var(0).mean() for x in (weights.rounded(steps, 8), whole))
    return 10 * np.log10(plain / found)


@pytest.mark.parametrize(("channels", "offset"), [(48, 0), (48, 1e4), (600, 0)])
def test_related_channels_take_up_each_others_errors(channels, offset):
    assert gain_in_decibels(related(2400, channels) + offset, related(500, channels, seed=1)) > 6


def test_unrelated_channels_lose_next_to_nothing_by_it():
    seen, fresh = np.random.default_rng(0).normal(size=(2, 128, 64)).astype(np.float32)
    assert gain_in_decibels(seen, fresh) > -0.7


@pytest.mark.parametrize("value", [0, 1e30])
def test_still_or_huge_inputs_leave_the_nearest_codes(value):
    assert gain_in_decibels(value * related(64, 8), related(64, 8)) == 0


def test_calibration_rounds_weights_so(monkeypatch):
    source = graph_of(lambda x: dense("fc", x, 16), (256, 48))
    calls, fresh = ([{"x": related(256, 48, seed)}] for seed in (0, 1))

    def accuracy():
        return spread_sqnr(assign(source, AIE, calls, quantize="int16x8").graph, source, fresh)

    found = accuracy()
    monkeypatch.setattr(rounding.Covariance, "can_be_told", lambda *_: False)
    assert found > accuracy() + 5


def test_a_window_of_weights_is_rounded_to_suit_smooth_images():
    rng = np.random.default_rng(0)
    x = gaussian_filter(rng.normal(size=(4, 12, 12, 16)), (0, 1.5, 1.5, 0)).astype(np.float32)
    steps = rng.uniform(-100, 100, (3, 3, 16, 8))
    source = graph_of(lambda x: b.conv(x, b.constant(steps, DType.F32)), x.shape)
    correlation = observe(source, [{"x": x}])[source.inputs["x"]].channels.correlation

    def noise(whole):
        error = graph_of(lambda x: b.conv(x, b.constant(whole - steps, DType.F32)), x.shape)
        return np.square(results(error, [{"x": x}])).mean()

    assert (
        noise(rounding.across_taps(steps, 8, [], correlation, (1, 1))) < noise(weights.rounded(steps, 8)) / 3
    )
