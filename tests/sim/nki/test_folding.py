import numpy as np
import pytest

from support.nki_kernels import kernel
from tilewright.errors import Refusal
from tilewright.sim.nki import Simulator, folding

BLOCK = """
    def block(state, weight, scale):
        for start in range(0, 2048, 512):
            p = psum(128, 512)
            nisa.nc_matmul(p, state[:, :128], load(weight[:, start : start + 512]))
            state = tile(128, 512)
            nisa.activation(state, nl.exp, p)
        {}
        return state
"""
LOOP = """
    state = load(x)
    for turn in range(24):
        state = block(state, y[turn], {})
    return out(state)
"""
ALL_REDUCE = """total = nl.ndarray(state.shape, float32, nl.private_hbm)
        ncc.all_reduce([private(state)], [total], ncc.ReplicaGroup([[0, 1, 2, 3]]), nl.add)
        state = load(total)"""
ARGUMENTS = [np.broadcast_to(np.float32(0), shape) for shape in ((128, 512), (24, 128, 2048))]


@pytest.fixture(autouse=True)
def _short_turns_fold(monkeypatch):
    monkeypatch.setattr(folding, "_LEAST_INSTRUCTIONS", 0)


def timed(fold, ending="", scale="1.0", ranks=1, lnc=1):
    simulator = Simulator(arithmetic=False, fold=fold)
    results = simulator.call_ranks(
        kernel(LOOP.format(scale), BLOCK.format(ending)), [ARGUMENTS] * ranks, lnc=lnc
    )
    assert len(results) == ranks
    return simulator.profile(), sum(len(trace.instructions) for trace in simulator.executions[0])


@pytest.mark.parametrize(
    "case",
    [{}, {"ending": "nki.lnc.core_barrier(weight, (0, 1))", "lnc": 2}, {"ending": ALL_REDUCE, "ranks": 4}],
)
def test_a_folded_loop_has_the_time_and_the_totals_of_the_whole(case):
    (whole, all_run), (folded, run) = timed(False, **case), timed(True, **case)
    assert run < all_run / 4 / case.get("ranks", 1)
    assert folded.latency_us == pytest.approx(whole.latency_us, rel=0.03)
    for name in (
        "cores",
        "hbm_read_bytes",
        "sbuf_read_bytes",
        "hardware_flops",
        "dma_transfer_count",
        "cc_op_count",
    ):
        assert getattr(folded, name) == getattr(whole, name), name
    assert folded.scalar_engine_active_time == pytest.approx(whole.scalar_engine_active_time)
    assert folded.timeline.end_us == pytest.approx(whole.timeline.end_us, rel=0.03)
    on_path = [sum(item.time_us for item in own.critical_path) - own.latency_us for own in (folded, whole)]
    assert on_path[0] == pytest.approx(on_path[1])


def test_turns_that_are_told_their_number_all_run():
    assert timed(True, scale="turn") == timed(False, scale="turn")


def test_what_follows_a_loop_waits_for_the_tensor_of_its_last_turn():
    before = "def step(src, dst):\n    nl.store(dst, nl.reciprocal(load(src)))\n"
    body = """
        each = [x, *(hbm(128, 512) for _ in range(9))]
        for turn in range(9):
            step(each[turn], each[turn + 1])
        return out(nl.reciprocal(load(each[9])))
    """
    simulators = [Simulator(arithmetic=False, fold=fold) for fold in (False, True)]
    for simulator in simulators:
        simulator.call(kernel(body, before), ARGUMENTS[0])
    assert simulators[1].executions[0][0].repeats
    assert simulators[1].profile().latency_us == pytest.approx(simulators[0].profile().latency_us)


def test_folding_cannot_compute():
    with pytest.raises(Refusal, match="arithmetic=False"):
        Simulator(fold=True)


def test_an_output_that_is_only_timed_takes_no_memory():
    body = "return nl.ndarray((1024, 1024), float32, nl.shared_hbm)"
    assert Simulator(arithmetic=False, fold=True).call(kernel(body)).strides == (0, 0)
