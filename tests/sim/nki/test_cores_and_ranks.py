import contextlib
import threading

import numpy as np
import pytest

from support.nki_kernels import kernel, refusal, run
from tilewright.errors import Refusal
from tilewright.sim.nki import KernelError, Simulator

X = np.arange(8, dtype=np.float32).reshape(2, 4)

CROSSING = """
    me, scratch, result = nl.program_id(0), hbm(2, 4), hbm(2, 4)
    nl.store(scratch[me], nl.add(load(x[me : me + 1]), 100))
    if y:
        nisa.core_barrier(scratch, (0, 1))
    nl.store(result[me], load(scratch[1 - me : 2 - me]))
    return result
"""


def test_cores_see_each_other_s_results_only_across_a_barrier():
    np.testing.assert_array_equal(run(CROSSING, X, True, lnc=2), X[::-1] + 100)
    assert "with no barrier in between" in refusal(CROSSING, X, False, lnc=2)


def test_sendrecv_swaps_tiles():
    body = """
        me, result, got = nl.program_id(0), hbm(2, 4), tile(1, 4)
        nisa.sendrecv(load(x[me : me + 1]), got, 1 - me, 1 - me, 0)
        nl.store(result[me], got)
        return result
    """
    np.testing.assert_array_equal(run(body, X, lnc=2), X[::-1])


def test_an_unsplit_update_in_place_happens_once():
    x = X.copy()
    run("for _ in range(3):\n    nl.store(x, nl.add(load(x), 1))\nreturn x", x, lnc=2)
    np.testing.assert_array_equal(x, X + 3)


@pytest.mark.parametrize("core", [0, 1])
def test_a_deadlock_or_a_failure_on_one_core_ends_both(core):
    threads = set(threading.enumerate())
    lonely = "if nl.program_id(0) == y:\n    nisa.core_barrier(x, (0, 1))\nreturn x"
    assert "deadlock" in refusal(lonely, X, core, lnc=2)
    failing = "assert nl.program_id(0) != y, 'this one'\nnisa.core_barrier(x, (0, 1))\nreturn x"
    assert "this one" in refusal(failing, X, core, lnc=2)
    for thread in set(threading.enumerate()) - threads:
        thread.join(5)
        assert not thread.is_alive()


def test_the_grid_comes_from_brackets_then_the_call_then_the_environment(monkeypatch):
    grid = kernel("return x, nl.num_programs(), nl.program_ndim()")
    assert Simulator().call(grid, X)[1:] == (1, 0)
    assert Simulator().call(grid[1], X, lnc=2)[1] == 1
    monkeypatch.setenv("NEURON_LOGICAL_NC_CONFIG", "2")
    assert Simulator().call(grid, X)[1:] == (2, 1)
    assert Simulator("trn1").call(grid, X)[1] == 1
    with pytest.raises(Refusal, match="cannot run at LNC 2"):
        Simulator("trn1").call(grid[2], X)


PARTS = np.random.default_rng(0).standard_normal((4, 8, 3), np.float32)
EVERYONE = "ncc.ReplicaGroup([[0, 1, 2, 3]])"


@pytest.mark.parametrize("lnc", [1, 2])
@pytest.mark.parametrize(
    ("rows", "call", "expected"),
    [
        (8, f"all_reduce([x], [r], {EVERYONE}, nl.add)", [PARTS.sum(0)] * 4),
        (
            8,
            "all_reduce([x], [r], ncc.ReplicaGroup([[0, 1], [2, 3]]), nl.maximum)",
            PARTS.reshape(2, 2, 8, 3).max(1).repeat(2, 0),
        ),
        (32, f"all_gather([x], [r], {EVERYONE}, 0)", [PARTS.reshape(32, 3)] * 4),
        (2, f"reduce_scatter([x], [r], {EVERYONE}, 0, nl.add)", PARTS.sum(0).reshape(4, 2, 3)),
        (
            8,
            f"all_to_all([x], [r], {EVERYONE}, 0)",
            PARTS.reshape(4, 4, 2, 3).swapaxes(0, 1).reshape(4, 8, 3),
        ),
        (8, "collective_permute([x], [r], [(0, 3), (3, 0), (1, 2), (2, 1)])", PARTS[::-1]),
        (8, f"collective_permute_implicit([[x]], [[r]], {EVERYONE})", np.roll(PARTS, 1, 0)),
        (
            8,
            f"collective_permute_implicit_reduce([[x]], [[x]], [[r]], {EVERYONE}, nl.add)",
            np.roll(2 * PARTS, 1, 0),
        ),
    ],
)
def test_collectives(rows, call, expected, lnc):
    simulator = Simulator()
    body = f"x, r = private(x), nl.ndarray((ROWS, 3), float32, nl.hbm)\nncc.{call}\nreturn out(r)"
    results = simulator.call_ranks(kernel(body, f"ROWS = {rows}\n"), [(p,) for p in PARTS], lnc=lnc)
    np.testing.assert_allclose(results, expected, rtol=1e-6)
    profile = simulator.profile()
    assert profile.cores == 4 * lnc and profile.cc_op_time > 0


def test_a_collective_waits_for_the_slowest_rank():
    body = """
        t, r = load(x), hbm(8, 3)
        for _ in range(y):
            nisa.tensor_copy(t, t)
        ncc.all_reduce([private(t)], [r], ncc.ReplicaGroup([[0, 1]]), nl.add)
        return r
    """
    simulator = Simulator()
    simulator.call_ranks(kernel(body), [(PARTS[0], 0), (PARTS[1], 100)])
    spans = simulator.profile().timeline.spans
    last_copy = max(span.end_us for span in spans if span.name == "tensor_copy")
    assert [span.start_us > last_copy for span in spans if span.name == "all_reduce"] == [True, True]


def test_ranks_know_their_number_and_must_agree():
    pick = kernel("return out(x.select(0, ncc.rank_id()))")
    np.testing.assert_array_equal(Simulator().call_ranks(pick, [(X,), (X,)]), X)
    reduce = kernel(
        "x = private(x)\nncc.all_reduce([x], [x], ncc.ReplicaGroup([[0, 1]]), nl.add)\nreturn out(x)"
    )
    with pytest.raises(KernelError, match="disagree"):
        Simulator().call_ranks(reduce, [(X,), (X[:1],)])
    with pytest.raises(KernelError, match="not among the 1 running"):
        Simulator().call(reduce, X)


def on_ranks(body, arguments, lnc=1, release="0.8"):
    return Simulator(release=release).call_ranks(kernel(body, release=release or "0.8"), arguments, lnc=lnc)


@pytest.mark.parametrize(
    ("src", "dst", "returned", "lnc", "release", "message"),
    [
        ("x", "private(x)", "out(d)", 2, "0.6", "cannot read an input"),
        ("private(x)", "x", "out(d)", 2, "0.8", "cannot write an input"),
        ("out(x)", "out(x)", "s", 2, "0.8", "cannot read an output"),
        ("private(x)", "out(x)", "d", 1, "0.7", "cannot write an output"),
        ("private(x)", "out(x)", "d", 1, "0.8", None),
        ("out(x)", "private(x)", "out(d)", 1, "0.7", "a source cannot be in shared HBM"),
        ("private(x)", "out(x)", "out(d)", 1, "0.8", "only with NKI_LNC1_SHARED_HBM=1"),
        ("out(x)", "out(x)", "out(d)", 1, "0.6", None),
        ("out(x)", "out(x)", "out(d)", 1, None, None),
        ("out(x)", "out(x)", "out(d)", 2, "0.8", None),
    ],
)
def test_where_a_collective_s_tensors_may_lie(src, dst, returned, lnc, release, message):
    body = f"s, d = {src}, {dst}\nncc.all_reduce([s], [d], {EVERYONE}, nl.add)\nreturn {returned}"
    with pytest.raises(KernelError, match=message) if message else contextlib.nullcontext():
        np.testing.assert_allclose(on_ranks(body, PARTS[:, None], lnc, release)[1], PARTS.sum(0), rtol=1e-6)


def test_replica_groups_from_a_partition():
    body = "return x, [ncc.ReplicaGroup.from_partition_op(4, op, 2).value for op in ncc.rg_partition_op]"
    assert run(body, X)[1] == [((0, 1), (2, 3)), ((0, 2), (1, 3)), ((0, 1), (2, 3))]


VARIABLE = """
    src, dst, table = private(x), private(nl.zeros((1, 6), float32)), private(y)
    arguments = [src], [dst], ncc.ReplicaGroup([[0, 1]]), table
    {}
    return out(dst), out(table)
"""
SENT = np.float32([[[1, 2, 3, 4]], [[5, 6, 7, 8]]])
TABLES = np.uint32([[[1, 3], [0, 1], [9, 9], [5, 0]], [[2, 0], [2, 0], [9, 9], [1, 0]]])


@pytest.mark.parametrize(
    ("call", "received", "counts"),
    [
        ("ncc.all_to_all_v(*arguments)", [[1, 0, 0, 7, 8, 0], [2, 3, 4, 0, 0, 0]], [[1, 2], [3, 0]]),
        (
            "ncc.all_to_all_v_trigger(ncc.all_to_all_v_prepare(*arguments, True, has_rdispls=True))",
            [[7, 8, 0, 0, 0, 1], [0, 2, 3, 4, 0, 0]],
            [[9, 9], [9, 9]],
        ),
        ("ncc.all_gather_v(*arguments)", [[1, 0, 0, 7, 8, 0]] * 2, [[1, 2]] * 2),
    ],
)
def test_collectives_of_variable_length(call, received, counts):
    results = on_ranks(VARIABLE.format(call), list(zip(SENT, TABLES, strict=True)))
    assert [dst[0].tolist() for dst, _ in results] == received
    assert [table[2].tolist() for _, table in results] == counts


@pytest.mark.parametrize(
    ("call", "scale", "message"),
    [
        ("ncc.all_gather_v_prepare(*arguments)", 1, "never triggered"),
        ("[ncc.all_gather_v_prepare(*arguments) for _ in range(2)]", 1, "not yet triggered"),
        ("ncc.all_to_all_v_trigger(ncc.all_gather_v_prepare(*arguments))", 1, "not the collective"),
        ("ncc.all_to_all_v(*arguments)", 2, "Correct the metadata"),
    ],
)
def test_a_variable_collective_is_checked(call, scale, message):
    with pytest.raises(KernelError, match=message):
        on_ranks(VARIABLE.format(call), list(zip(SENT, scale * TABLES, strict=True)))


def test_nki_lnc_replaces_the_deprecated_instructions():
    body = """
        me, got, result = nl.program_id(0), tile(1, x.shape[1]), hbm(*x.shape)
        module = nisa if y else nki.lnc
        module.sendrecv_compute(load(x[me : me + 1]), got, 1 - me, 1 - me, nl.add)
        nl.store(result[me : me + 1], got)
        module.core_barrier(result, (0, 1))
        return result
    """
    for old, release, warnings in ((False, "0.8", 0), (True, "0.7", 0), (True, "0.8", 2)):
        simulator = Simulator(release=release)
        result = simulator.call(kernel(body, release=release), X, old, lnc=2)
        np.testing.assert_array_equal(result, [X.sum(0)] * 2)
        assert len(simulator.warnings) == warnings


@pytest.mark.parametrize(("sharing", "src"), [("0", "out(x)"), ("1", "private(x)")])
def test_the_environment_can_allow_shared_hbm_at_lnc_1(sharing, src, monkeypatch):
    monkeypatch.setenv("NKI_LNC1_SHARED_HBM", sharing)
    body = f"d = out(x)\nncc.all_reduce([{src}], [d], {EVERYONE}, nl.add)\nreturn out(d)"
    np.testing.assert_allclose(on_ranks(body, PARTS[:, None])[1], PARTS.sum(0), rtol=1e-6)
