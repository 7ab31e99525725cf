import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.nki_kernels import refusal, run
from tilewright.hardware.neuron.timing.overlaps import overlapping
from tilewright.hardware.neuron.timing.trace import Buffer, boxes_overlap
from tilewright.sim.nki import layout

X = np.arange(8 * 6 * 4, dtype=np.float32).reshape(8, 6, 4)


@pytest.mark.parametrize(
    ("view", "expected"),
    [
        ("t[0, 0, 3]", X[0:1, 0, 3:4]),
        ("t[:, 0]", X[:, 0]),
        ("t[:, 0, 3]", X[:, 0, 3:4]),
        ("t[2]", X[2:3]),
        ("t[..., -1]", X[..., -1]),
        ("t[1:7:2, 1:6:2, -3:]", X[1:7:2, 1:6:2, -3:]),
        ("t[:, nl.ds(2, 3)]", X[:, 2:5]),
        ("t.slice(1, 1, 5, 2).select(2, 1)", X[:, 1:5:2, 1]),
        ("t.permute((0, 2, 1))", X.transpose(0, 2, 1)),
        ("t[:, 1:2].broadcast(1, 3)", X[:, [1, 1, 1]]),
        ("t.expand_dim(1).squeeze_dim(1)", X),
        ("t.reshape_dim(1, (2, -1))", X.reshape(8, 2, 3, 4)),
        ("t.flatten_dims(1, 2)", X.reshape(8, 24)),
        ("t[:, 2:4].reshape((8, 4, 2))", X[:, 2:4].reshape(8, 4, 2)),
        (
            "t.rearrange(('p', ('a', 'b'), 'c'), ('p', 'c', 'b', 'a'), {'a': 2})",
            X.reshape(8, 2, 3, 4).transpose(0, 3, 2, 1),
        ),
        ("t.view(uint8)", X.view(np.uint8)),
        ("t.ap([[24, 4], [-1, 4]], offset=27)", X[1:5, 0, ::-1]),
        ("t[:, 1].ap([[24, 8], [4, 2]], offset=1)", X[:, 1:3, 1]),
        ("t.ap([[48, 8], [2, 3]], offset=1, dtype=uint16)", X.view(np.uint16)[:, 0, 1:7:2]),
    ],
)
@pytest.mark.parametrize("address", [None, (32, 100)])
def test_a_view_of_a_tile_selects_what_numpy_would(view, expected, address):
    body = f"t = nl.ndarray(x.shape, x.dtype, address=y)\nnisa.dma_copy(t, x)\nreturn out({view})"
    np.testing.assert_array_equal(run(body, X, address), expected, strict=True)


def test_hbm_drops_axes_and_repeats_rows():
    assert run("return out(x[1, 2]), out(x[1, 2, 3])", X)[0].shape == (4,)
    np.testing.assert_array_equal(run("return out(load(x.ap([[0, 5], [1, 4]], 4)))", X), X[[0] * 5, 1])


@pytest.mark.parametrize(
    ("view", "message"),
    [
        ("t[:, 4:8]", "outside axis 1"),
        ("nl.store(x[3:3], t[3:3])", "empty"),
        ("t[8]", "outside axis 0"),
        ("t[0, 0, 0, 0]", "too many"),
        ("t[:, 0:2.0]", "must be an integer"),
        ("t[:, ::-1]", "step"),
        ("t.reshape((4, 48))", "partition axis"),
        ("t.permute((1, 0, 2))", "partition axis"),
        ("t[:, :, :2].reshape((8, 12))", "without a copy"),
        ("t.permute((0, 2, 1)).view(uint8)", "contiguous"),
        ("t.ap([[4, 8], [1, 4]])", "first step"),
        ("t.ap([[24, 8], [1, 4]], offset=22)", "outside"),
        ("x.ap([[24, 9], [1, 4]])", "outside"),
        ("t.indirect(t)", "NeuronCore-v4"),
        ("t + t", "operators"),
    ],
)
def test_impossible_views_are_refused(view, message):
    assert message in refusal(f"t = load(x)\nreturn out({view})", X)


def test_an_empty_or_out_of_bounds_view_does_no_harm_until_it_is_used():
    assert run("load(x).ap([[24, 8], [1, 4]], offset=22)\nx[nl.ds(0, 0)]\nreturn x", X).shape == X.shape


def test_assigning_to_a_slice_fills_copies_or_moves():
    body = """
        t = tile(8, 8)
        t[...] = 7.0
        t[:, :4] = x[:, 0]
        t[:, 4:6] = t[:, :2]
        result = hbm(8, 8)
        result[...] = t
        return result
    """
    np.testing.assert_array_equal(run(body, X), np.hstack([X[:, 0], X[:, 0, :2], np.full((8, 2), 7)]))


patterns = st.lists(st.tuples(st.integers(1, 4), st.integers(-12, 12)), min_size=1, max_size=3)


def offsets(axes, start=0):
    found = np.array([start])
    for size, stride in axes:
        found = (found[:, None] + np.arange(size) * stride).reshape(-1)
    return found


@settings(max_examples=150, deadline=None)
@given(patterns, st.data())
def test_reshape_keeps_the_order_of_elements_or_declines(axes, data):
    shape, strides = zip(*axes, strict=True)
    total = int(np.prod(shape))
    first = data.draw(st.sampled_from([n for n in range(1, total + 1) if total % n == 0]))
    new_shape = (first, total // first)
    new_strides = layout.reshaped(shape, strides, new_shape)
    if new_strides is not None:
        assert offsets(zip(new_shape, new_strides, strict=True)).tolist() == offsets(axes).tolist()


@settings(max_examples=60, deadline=None)
@given(st.lists(st.tuples(patterns, st.integers(120, 160)), min_size=14, max_size=16))
def test_views_that_share_an_element_are_found_to_overlap(views):
    buffer, touched = Buffer("hbm"), {}
    for axes, start in views:
        low, high, pitch, width = layout.runs(*zip(*axes, strict=True))
        region = buffer.region((0, 1, start + low, start + high, pitch, width))
        touched.setdefault(region, set()).update(offsets(axes, start).tolist())
    regions = list(touched)
    for one, near in zip(regions, overlapping(regions), strict=True):
        others = [(j, other) for j, other in enumerate(regions) if other is not one]
        assert sorted(near) == [j for j, other in others if boxes_overlap(one.box, other.box)]
        assert {j for j, other in others if touched[one] & touched[other]} <= set(near)
