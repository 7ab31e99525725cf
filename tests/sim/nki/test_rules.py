import numpy as np
import pytest

from support.nki_kernels import FIRST_LINE, refusal, run, simulated

X = np.ones((128, 64), np.float32)
SETUP = "a, b, p, h = load(x), tile(128, 64), psum(64, 64), load(x, bfloat16)\n"


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("nisa.memset(tile(129, 4), 0)", "129 partitions"),
        ("nisa.memset(tile(128, 60000), 0)", "240,000 bytes"),
        ("nisa.memset(psum(128, 8192), 0)", "PSUM has 16,384"),
        ("nl.ndarray((128,), float32)", "free axis"),
        ("nl.ndarray((128, 4), float32, 'sbuf')", "not a memory"),
        ("nl.ndarray((128, 4), float32, nl.psum, address=(0, 512))", "begin on a bank"),
        ("nl.ndarray((128, 4), float32, address=(0, 212980))", "does not fit SBUF"),
        ("nl.zeros((4, 4), float32, nl.shared_hbm)", "cannot be created filled"),
        ("nisa.tensor_copy(b[8:24], a[0:16])", "starts at partition 8"),
        ("nisa.tensor_copy(b[32:96], a[0:64])", "must start at 0 or 64"),
        ("nisa.tensor_copy(b[0:64], a[0:128:2])", "skips partitions"),
        ("nisa.tensor_copy(b, x)", "src is in HBM"),
        ("nisa.tensor_copy(b, a[:, :1])", "Nothing is broadcast"),
        ("nisa.tensor_copy(b, None)", "must be a tensor"),
        ("nisa.tensor_copy(b, a, engine=5)", "member of nisa.engine"),
        ("nisa.tensor_copy(b, a, mask=None)", "legacy"),
        ("nisa.tensor_copy(p, a[:64], nisa.engine.gpsimd)", "GpSimd engine reaches only SBUF"),
        ("nisa.tensor_tensor(b[:64], p, p, nl.add)", "both inputs are in PSUM"),
        ("nisa.tensor_tensor(b, a, a, nl.divide)", "no instruction can divide"),
        ("nisa.tensor_tensor(b, a, a, nl.bitwise_and)", "cannot take float32"),
        ("nisa.tensor_tensor(b, a, a, max)", "not an NKI operator"),
        ("nisa.tensor_scalar(b, a, nl.add, h[:, :1])", "must be float32"),
        ("nisa.tensor_scalar(b, a, nl.add, 1, op1=nl.left_shift, operand1=1)", "cannot mix"),
        ("nisa.tensor_scalar(b, a, nl.maximum, 0, engine=nisa.engine.scalar)", "can only multiply"),
        ("nisa.activation(b, nl.exp, a, scale=h[:, :1])", "must be float32"),
        ("nisa.activation(b, nl.cos, a)", "no function nl.cos"),
        ("nisa.tensor_reduce(b[:1], nl.add, a, 0)", "last free axes"),
        ("nisa.tensor_reduce(b[:, :8], nl.add, a.reshape((128, 8, 8)), 1)", "last free axes"),
        ("nisa.memset(tile(4, 4, int32), 2.5)", "cannot be filled"),
        ("nisa.bn_stats(b[:, :6], tile(128, 513))", "limit is 512"),
        ("nisa.max8(b[:, :8], a[:, :7])", "from 8 to 16,384"),
        ("nisa.range_select(b, a, nl.less, nl.less, a[:, :1], a[:, :1], on_false_value=0)", "fill can only"),
        ("nisa.iota(b, [[1, 32]])", "does not describe"),
        ("nisa.dma_copy(hbm(64, 64), p)", "DMA cannot reach"),
        ("nisa.dma_copy(b, x[:64])", "same number of elements"),
        ("nisa.dma_copy(h, x, dge_mode=nisa.dge_mode.hwdge)", "neither convert"),
        ("nisa.dma_transpose(tile(64, 128), x, dge_mode=nisa.dge_mode.hwdge)", "2-byte"),
        ("nisa.dma_transpose(tile(64, 128), x, axes=(0, 1))", "cannot transpose"),
        ("nisa.dma_compute(b, [a] * 17, nl.add)", "1 to 16"),
        ("nisa.dma_compute(b, [a, a], nl.multiply)", "Use one of: add"),
        ("nisa.nc_matmul(b[:64], a, a)", "writes only PSUM"),
        ("nisa.nc_matmul(p, a[:64], p)", "reads only SBUF"),
        ("nisa.nc_matmul(p, a, h)", "cannot be paired"),
        ("nisa.nc_matmul(p, a.view(int32), a.view(int32))", "cannot multiply int32"),
        ("nisa.nc_matmul(psum(64, 64, bfloat16), h, h)", "must be float32"),
        ("nisa.nc_matmul(psum(64, 513), a, tile(128, 513))", "limits 128 and 512"),
        ("nisa.nc_matmul(psum(64, 600)[:, 500:564], a, a)", "within one PSUM bank"),
        ("nisa.nc_matmul(p, a, a, accumulate=True)", "nothing has written"),
        ("nisa.memset(p, 1); nisa.nc_matmul(p, a, a)", "no matmul wrote"),
        ("nisa.memset(p, 1); nisa.nc_matmul(p, a, a, accumulate=True)", "no matmul wrote"),
        ("nisa.nc_matmul(p, h, h, perf_mode=nisa.matmul_perf_mode.double_row)", "float8_e4m3"),
        ("nisa.nc_matmul(p, a, a, tile_position=(0, 0), tile_size=(64, 128))", "exceeds the tile_size"),
        ("nisa.nc_matmul(p, nl.add(a, 1), a, is_stationary_onezero=True)", "marked onezero"),
        ("nisa.nc_stream_shuffle(b, a, None)", "not of the kind expected"),
        ("nisa.nc_matmul(a, a)", "destination"),
        ("nl.matmul(a, a)", "stationary has 64 partitions and moving 128"),
        ("nisa.nc_transpose(b[:64], a[:64])", "at most 32 x 32"),
        ("nisa.nc_transpose(p, h[:64])", "converts nothing"),
        ("nisa.core_barrier(x, (0, 1))", "second core"),
        ("nisa.exponential(b, a)", "nisa.exponential needs NeuronCore-v4"),
        ("nisa.dma_copy(b, x, priority=1)", "NeuronCore-v4"),
        ("nisa.nc_matmul(p, load(x, nl.float8_e4m3fn), h)", "Tensor engine needs NeuronCore-v4"),
        ("tile(4, 4, nl.float8_e8m0fnu)", "float8_e8m0fnu needs NeuronCore-v4"),
        ("nisa.nc_transpose(psum(64, 8, bfloat16)[:, 3:6], h[:3])", "2 bytes past a 4-byte boundary"),
        ("nisa.tensor_copy(psum(128, 65, bfloat16)[:, 1:], h)", "2 bytes past a 4-byte boundary"),
        ("nisa.tensor_tensor(b[:64], a[:64], a[64:], nl.add)", "start at partitions 0 and 64"),
        ("nisa.scalar_tensor_tensor(b[:32], a[32:64], nl.add, 1, nl.add, a[:32])", "partitions 32 and 0"),
        ("nisa.dma_copy(b, x.ap([[-64, 128], [1, 64]], 127 * 64))", "src steps backwards"),
        ("[nisa.memset(b, 0, name='fill') for _ in range(2)]", "'fill' is taken"),
        ("nl.abs_max(a, a)", "NeuronCore-v4"),
        ("nl.mgrid[0:4, 0:4]", "legacy"),
        ("nisa.tensor_cpy(b, a)", "Did you mean 'tensor_copy'"),
        ("nisa.register_alloc(1) * 2", "no arithmetic"),
        ("assert x.shape[0] == 3, 'three rows'", "assertion failed: three rows"),
    ],
)
def test_a_broken_rule_names_its_line(statement, message):
    text = refusal(f"{SETUP}{statement}\nreturn out(a)", X)
    assert message in text
    assert text.startswith((f"kernel.py:{FIRST_LINE + 1}: ", "helpers.py:3: "))


@pytest.mark.parametrize(
    "statement",
    [
        "nisa.tensor_copy(b, a, nisa.engine.scalar)",
        "nisa.activation(b, nl.exp, a, bias=1.0)",
        "nisa.dma_copy(b, x, dge_mode=nisa.dge_mode.hwdge)",
        "nisa.range_select(b, a, nl.less, nl.less, a[:, :1], a[:, :1])",
    ],
)
def test_what_v3_added_is_refused_on_v2(statement):
    body = f"{SETUP}{statement}\nreturn out(a)"
    assert run(body, X).shape == X.shape
    assert "needs NeuronCore-v3" in refusal(body, X, target="trn1")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("load(x)", "returns no tensor"),
        ("return load(x)", "returns a tensor in sbuf"),
        ("return nl.ndarray((4, 4), float32, nl.hbm)", "private_hbm"),
        (
            "kept = []\ndef body(i):\n    kept.append(load(x))\nnl.fori_loop(0, 2, body)\nreturn "
            "out(kept[0])",
            "has ended",
        ),
        (
            "def body(i):\n    nisa.register_move(i, 0)\nnl.fori_loop(0, nisa.register_alloc(2), body)",
            "cannot be written",
        ),
        ("nl.dynamic_range(2)", "works only with the old front end"),
        ("while nisa.register_alloc(0):\n    pass", "works only with the old front end"),
        ("nl.profiler_region_open('a')\nreturn x", "never closed"),
        ("nl.profiler_region_close()", "no region is open"),
        ("nl.log1p(load(x))", "nl.log1p needs NeuronCore-v4"),
        ("def body(i):\n    return 1\nnl.fori_loop(0, 2, body)", "returns a value"),
        ("def body(i):\n    pass\nwith nl.no_reorder():\n    nl.fori_loop(0, 2, body)", "inside no_reorder"),
    ],
)
def test_rules_of_outputs_and_loops(body, message):
    assert message in refusal(body, X)


def test_an_endless_device_loop_is_stopped(monkeypatch):
    monkeypatch.setattr("tilewright.sim.nki.core._MAX_TURNS", 50)
    assert "after 50 turns" in refusal("nl.while_loop(1, lambda left: left)")
    assert "after 50 turns" in refusal("while nisa.register_alloc(1):\n    pass", release="0.6")


def test_the_old_front_end_has_dynamic_range():
    body = (
        "t = load(x)\nfor _ in nl.dynamic_range(3):\n    nisa.tensor_scalar(t, t, nl.add, 1)\nreturn out(t)"
    )
    assert (run(body, X, release="0.6") == 4).all()


@pytest.mark.parametrize("loop", ["for _ in nl.dynamic_range(0):", "while nisa.register_alloc(0):"])
def test_with_no_release_named_the_old_front_ends_loops_run_with_a_warning(loop):
    warnings = simulated(f"{loop}\n    pass\nreturn x", X).warnings
    assert any("NKI 0.7 and later refuse this kernel" in warning for warning in warnings)


def test_fresh_memory_is_poisoned_and_reported_in_outputs():
    body = "t = tile(2, 2)\nnisa.memset(t[:, :1], 1)\nreturn out(t), out(tile(1, 1, int32))"
    floats, integers = run(body)
    np.testing.assert_array_equal(floats, [[1, np.nan]] * 2)
    assert integers.item() == -1
    assert "never written" in simulated(body).warnings[0]


PLACED = """
    first = nl.ndarray((128, 8), float32, address=(0, 0))
    second = nl.ndarray((32, 8), bfloat16, address=(32, y))
    nisa.memset(first, 0)
    nisa.memset(second, 1)
    return out(first)
"""


def test_placed_tiles_share_bytes_and_a_clobber_is_reported():
    result = run(PLACED, None, 16).view(np.uint16)
    assert (result[32:64, 8:] == 0x3F80).all() and result.astype(bool).sum() == 32 * 8
    assert "overlaps it" in simulated(PLACED, None, 16).warnings[0]
    assert not simulated(PLACED, None, 32).warnings


def test_an_integer_dge_mode_runs_with_a_warning():
    body = "t = tile(128, 64)\nnisa.dma_copy(t, x, dge_mode=3)\nreturn out(t)"
    assert "nisa.dge_mode.none" in simulated(body, X).warnings[0]


LIVE = """
    tiles = []
    for i in range(x):
        tiles.append(nl.full((128, 12500), i, float32))
    result = hbm(128, x)
    for i in range(x):
        nl.store(result[:, i], tiles[i][:, 0])
    return result
"""


def test_only_tiles_that_are_live_together_count_and_the_excess_is_spilled():
    one_by_one = simulated("for i in range(9):\n    r = out(nl.zeros((128, 12500), float32)[:, 0])\nreturn r")
    assert not one_by_one.warnings and one_by_one.profile().sbuf_peak_bytes == 50_000
    fits, spills = (simulated(LIVE, count, arithmetic=False) for count in (4, 5))
    assert not fits.warnings and "250,000 bytes" in spills.warnings[0]
    profile = spills.profile()
    assert profile.spill_save_bytes == profile.spill_reload_bytes == 128 * 50_000
    assert profile.latency_us > fits.profile().latency_us * 5 / 4
    assert run(LIVE, 5)[0].tolist() == [0, 1, 2, 3, 4]


def test_no_spill_saves_operands_that_exceed_sbuf_or_a_ninth_sum():
    assert "this instruction's tiles" in refusal("nl.copy(nl.zeros((128, 30000), float32))\nreturn x", X)
    body = """
        a, sums = load(x), []
        for i in range(y):
            sums.append(nl.matmul(a, a, True))
        for total in sums:
            nisa.nc_matmul(total, a, a)
        return out(sums[0])
    """
    assert run(body, X, 8).max() == 256
    assert "unfinished matmul sums" in refusal(body, X, 9)


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("nisa.memset(p, 0); nisa.nc_matmul(p, a, a, accumulate=True)", "AWS calls it undefined"),
        ("nisa.nc_transpose(psum(64, 1, bfloat16), h[:1])", "under 4 bytes"),
        ("i = load(x, int32); nisa.tensor_tensor(i, i, i, nl.bitwise_or, nisa.engine.gpsimd)", "bitwise"),
        ("nisa.local_gather(tile(128, 16), a, nl.zeros((128, 1), uint16))", "num_valid_indices"),
        ("nisa.register_alloc(1)", "nisa.register_alloc is deprecated since NKI 0.8"),
    ],
)
def test_what_is_doubtful_runs_with_a_warning(statement, message):
    (warning,) = simulated(f"{SETUP}{statement}\nreturn x", X).warnings
    assert message in warning


def test_a_sum_onto_cleared_psum_is_the_product():
    body = "p = nl.zeros((64, 64), float32, nl.psum)\nnisa.nc_matmul(p, *[load(x)] * 2, accumulate=True)"
    assert (run(f"{body}\nreturn out(p)", X) == 128).all()


def test_the_body_of_a_device_loop_may_name_an_instruction():
    body = "t = load(x)\nnl.fori_loop(0, 3, lambda _: nisa.tensor_scalar(t, t, nl.add, 1, name='a') and None)"
    assert (run(f"{body}\nreturn out(t)", X) == 4).all()
