import numpy as np
import pytest

from support.nki_kernels import refusal, run

X = np.arange(300 * 20, dtype=np.float32).reshape(300, 20)
GRID = "g = nl.tiles(x, tile_shape=(128, 8))\n"


@pytest.mark.parametrize(
    ("view", "shape", "elements", "remainder", "representable"),
    [
        ("g", (3, 3), (300, 20), True, False),
        ("g[-1, -1]", (), (44, 4), True, True),
        ("g[:2]", (2, 3), (256, 20), True, True),
        ("g[1][0:1]", (1,), (128, 8), False, True),
        ("g[..., 0]", (3,), (300, 8), True, False),
        ("g[0, ::2]", (2,), (128, 12), True, False),
        ("nl.blocks(g, block_shape=(2, 2))", (2, 2), (300, 20), True, False),
        ("nl.tiles(nl.blocks(g, block_shape=(2, 2))[0, 1])", (2, 1), (256, 4), True, True),
        ("nl.tiles(g[0, :2], tile_shape=(64, 16))", (2, 1), (128, 16), False, True),
        ("nl.tiles(x.reshape((3, 100, 20)), tile_shape=(50, 20))[1]", (2, 1), (100, 20), False, True),
        ("nl.tiles(load(x[:128]), tile_shape=(64, 20))", (2, 1), (128, 20), False, False),
    ],
)
def test_what_a_selection_covers(view, shape, elements, remainder, representable):
    body = f"{GRID}v = {view}\nreturn x, v.shape, v.element_shape, v.is_remainder, v.is_data_representable"
    assert run(body, X)[1:] == (shape, elements, remainder, representable)


@pytest.mark.parametrize(
    ("view", "expected"),
    [
        ("g[2, 2]", X[256:, 16:]),
        ("nl.tiles(x, tile_shape=(128, 4))[1, ::2]", X[128:256].reshape(128, 5, 4)[:, ::2]),
        ("g[:2, 1]", X[:256, 8:16].reshape(2, 128, 8).swapaxes(0, 1)),
        ("g[:2][nisa.scalar_load(y), 1]", X[128:256, 8:16]),
        ("nl.tiles(load(x[:128]), tile_shape=(64, 8))[1, 1]", X[64:128, 8:16]),
    ],
)
def test_the_data_of_a_selection(view, expected):
    np.testing.assert_array_equal(run(f"{GRID}return out({view}.data)", X, np.int32([[1]])), expected)


@pytest.mark.parametrize(
    "on_chip",
    [
        "nl.empty_like(source, buffer=nl.sbuf)",
        "nl.alloc_blocks((128, 8), (2, 2), source.element_shape, nl.sbuf, x.dtype)",
        "nl.blocks(nl.ndarray(source.element_shape, x.dtype), tile_shape=(128, 8), block_shape=(2, 2))",
    ],
)
def test_one_dma_puts_each_tile_of_a_block_in_its_place(on_chip):
    body = f"""
        result = hbm(*x.shape)
        sources, targets = (nl.blocks(t, tile_shape=(128, 8), block_shape=(2, 2)) for t in (x, result))
        for place in [(i, j) for i in range(2) for j in range(2)]:
            source = sources[place]
            block = {on_chip}
            nisa.dma_copy(block.data, source.data)
            here, there = nl.tiles(block), nl.tiles(targets[place])
            for i in range(here.shape[0]):
                for j in range(here.shape[1]):
                    nisa.dma_copy(there[i, j].data, nl.multiply(here[i, j].data, 2.0))
        return result
    """
    np.testing.assert_array_equal(run(body, X), 2 * X)


def test_a_stream_takes_its_slots_in_turn_and_clamps_the_last():
    body = """
        rows = nl.tiles(x, tile_shape=(128, 20))[:, 0]
        result = hbm(20, 300)
        slots = nl.alloc_stream_buffers(rows, buffer=nl.sbuf, dim=0, transpose_axes=(1, 0), address=(0, 64))
        for k in range(3):
            nisa.dma_transpose(slots[k].data, rows[k].data)
            nisa.dma_copy(nl.tiles(result, tile_shape=(20, 128))[0, k].data, slots[k].data)
        return result, [slots[k].data.storage.address for k in range(3)]
    """
    result, addresses = run(body, X)
    np.testing.assert_array_equal(result, X.T)
    assert addresses == [64, 576, 64]


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("g.data", "no one access pattern"),
        ("g[3]", "selects nothing"),
        ("g[0, 0, 0]", "too many"),
        ("g[nisa.scalar_load(y)]", "unequal tiles"),
        ("nl.tiles(x, tile_shape=(128,))", "2 or more positive integers"),
        ("nl.blocks(g, block_shape=(1, 1, 1))", "2 positive integers"),
        ("nl.tiles(g[::2], tile_shape=(64, 8))", "lie apart"),
        ("nl.empty_like(x, buffer=nl.sbuf, transpose_axes=(0, 1))", "cannot transpose"),
        ("nl.alloc_stream_buffers(g, buffer=nl.sbuf, dim=0)[3]", "not a step"),
        ("nisa.dma_copy(tile(128, 8), g[0, 0])", "Pass its `.data`"),
    ],
)
def test_what_a_grid_cannot_do(statement, message):
    assert message in refusal(GRID + statement, X, np.int32([[1]]))
