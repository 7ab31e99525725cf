"""Operators that PyTorch's exporter refuses or changes. Export is slow, so each model holds many."""

import pytest

from support.compiled import assert_compiles
from support.readers import assert_computes, normal
from tilewright.frontends import read_model

pytestmark = pytest.mark.frameworks


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


def traced(torch, function, *inputs):
    """The graph, its inputs and PyTorch's results."""
    model = type("Net", (torch.nn.Module,), {"forward": lambda self, *xs: function(*xs)})()
    expected = [y.numpy() for y in model(*map(torch.from_numpy, inputs))]
    return read_model(model, example_inputs=inputs), inputs, expected


def test_attention_of_any_rank(torch):
    attend = torch.nn.functional.scaled_dot_product_attention

    def function(x, mask):
        return [
            attend(x[0, 0, 0], x[0, 0, 1], x[0, 1, 0], is_causal=True),
            attend(x[0, 0], x[0, 1], x[1, 0], mask, scale=0.3),
            attend(x[0, 0], x[0, 1, :2], x[1, 0, :2], enable_gqa=True),
            attend(x, x[:1], x[:1], mask > -1),
        ]

    assert_compiles(*traced(torch, function, normal(2, 2, 4, 5, 8), normal(4, 5, 5)))


def test_nearest_interpolation_picks_the_same_pixels(torch):
    resize = torch.nn.functional.interpolate

    def function(x):
        return [
            resize(x, **size, mode=mode)
            for mode in ("nearest", "nearest-exact")
            for size in [{"size": (7, 23)}, *({"scale_factor": s} for s in (0.7, 0.8, 1.01, 1.1, 2.02))]
        ]

    assert_computes(*traced(torch, function, normal(1, 2, 10, 30)), tolerance=0)


def test_smooth_interpolation(torch):
    resize = torch.nn.functional.interpolate

    def function(x):
        return [
            resize(x, scale_factor=0.7, mode="bilinear"),
            resize(x, (13, 9), mode="bicubic", align_corners=True),
            resize(x, (4, 5), mode="bilinear", antialias=True),
            resize(x, scale_factor=0.45, mode="bicubic", antialias=True),
            resize(x[0], scale_factor=1.3, mode="linear"),
            resize(x[None], (3, 4, 5), mode="trilinear"),
        ]

    assert_compiles(*traced(torch, function, normal(1, 2, 10, 12)))


def test_scatters_and_small_arguments(torch):
    def function(x, edges):
        old, places = x[:4] * 2, edges[:, None].expand(-1, 3)
        return [
            old.index_add(0, edges, x),
            old.index_reduce(0, edges, x, "amax"),
            old.scatter_reduce(0, places, x, "mean"),
            old.scatter_reduce(0, places, x, "mean", include_self=False),
            old.scatter_reduce(0, places, x, "amin", include_self=False),
            torch.expm1(x * 1e-6),
            torch.log1p(x * 1e-6),
        ]

    assert_compiles(*traced(torch, function, normal(6, 3), torch.tensor([3, 0, 3, 3, 1, 0]).numpy()))


def test_a_spectrogram(torch):
    window = torch.hann_window(12)

    def function(x):
        spectrum = torch.stft(x, 16, 4, 12, window, return_complex=True)
        return [spectrum.abs(), torch.view_as_real(torch.fft.rfft(x))]

    assert_compiles(*traced(torch, function, normal(2, 40)))
