import os
import sys

import numpy as np
import pytest

from support.nki_kernels import kernel, refusal, run
from tilewright.errors import Refusal
from tilewright.sim.nki import KernelError, Simulator, run_script

X = np.arange(4, dtype=np.float32).reshape(2, 2)
TOTAL = """
mine, total = (nl.ndarray((2, 2), float32, nl.private_hbm) for _ in range(2))
nisa.dma_copy(mine, x)
ncc.all_reduce([mine], [total], ncc.ReplicaGroup([[0, 1]]), nl.add)
return out(nl.multiply(load(total), y))
"""


def test_execute_takes_a_kernel_or_a_plain_function():
    double = kernel("return out(nl.multiply(load(x), y))")
    with Simulator() as simulator:
        import nki

        assert (nki.execute(double, X, y=2.0) == 2 * X).all()
        assert (nki.execute(double.func, X, 3.0) == 3 * X).all()
    assert len(simulator.executions) == 2


def test_ranks_are_launched_from_pairs_or_from_lists():
    total = kernel(TOTAL)
    pairs = [((X, 2.0), {}), ((10 * X,), {"y": 2.0})]
    with Simulator() as simulator:
        import nki

        runs = [
            nki.multi_rank_execute(total, world_size=2, per_rank_inputs=pairs),
            nki.multi_rank_simulate(total, world_size=2, per_rank_inputs={1: pairs[1], 0: pairs[0]}),
            total([X, 10 * X], y=2.0),
        ]
    np.testing.assert_array_equal(runs, np.broadcast_to(22 * X, (3, 2, 2, 2)))
    assert [len(traces) for traces in simulator.executions] == [2, 2, 2]


@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        ([((X, 1.0), {})], "one entry for each rank from 0 to 1"),
        ([(X, 1.0), (X, 1.0)], "not a pair of a tuple and a dictionary"),
        ([((X, 1.0), {}), ((X, 2.0), {})], "y differs between rank 0 and rank 1"),
        ([((X, 1.0), {}), ((X[:1], 1.0), {})], "x differs"),
        ([((X, 1.0), {}), ((X, 1.0, 0), {})], "z differs"),
    ],
)
def test_all_ranks_run_the_same_compiled_kernel(pairs, message):
    with Simulator(), pytest.raises(KernelError, match=message):
        import nki

        nki.multi_rank_execute(kernel(TOTAL), world_size=2, per_rank_inputs=pairs)


def test_a_failure_names_its_rank():
    gather = kernel("return out(load(x.vector_select(0, load(y))))")
    with Simulator():
        import nki

        with pytest.raises(nki.MultiRankExecutionError, match=r"on rank 1, .*index 7") as caught:
            gather([X, X], [np.int32([[1]]), np.int32([[7]])])
    assert list(caught.value.rank_failures) == [1]
    assert "not all lists" in refusal("return x", [X, X], X)


NESTED = """
from nki.compiler import Allocation, CompileConfig, SpecializationConfig
LINEAR = CompileConfig(allocation=Allocation.LINEAR, scheduling=True)
@nki.jit(compile_config=LINEAR)
def inner(x):
    return out(x)
"""


def test_a_nested_kernel_must_agree_with_the_outer_config_unless_that_overrides():
    assert "compile_config of its own" in refusal("return inner(x)", X, before=NESTED)
    same = kernel("return inner(x)", NESTED + "@nki.jit(compile_config=LINEAR)\n")
    assert (same[2](X) == X).all()
    override = "@nki.jit(specialization_config=SpecializationConfig(allow_nested_config_override=True))\n"
    simulator = Simulator()
    simulator.call(kernel("return inner(x)", NESTED + override), X)
    assert "The outer kernel's holds" in simulator.warnings[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [("scheduling=True", "allocation=Allocation.LINEAR"), ("opt_level='O2'", "nki.compiler.OptLevel")],
)
def test_a_config_is_checked(options, message):
    assert message in refusal("return x", X, before=f"nki.compiler.CompileConfig({options})\n")


def test_an_older_release_lacks_the_newer_names():
    body = "return x, nki.__version__, hasattr(nki, 'compiler'), hasattr(nki, 'execute')"
    found = [run(body, X, release=release)[1:] for release in ("0.6", "0.7", "0.8")]
    assert found == [("0.6.0", False, False), ("0.7.0", True, False), ("0.8.0", True, True)]
    assert "It needs NKI 0.8" in refusal("nki.execute", release="0.7")
    with Simulator():
        with Simulator(release="0.6"), pytest.raises(ImportError):
            import nki.compiler
        import nki.compiler

        assert nki.__version__ == "0.8.0"


def test_an_unknown_release_is_refused():
    with pytest.raises(Refusal, match="no NKI release"):
        Simulator(release="0.5")


def test_a_script_sees_no_runtime_and_leaves_the_environment_alone(tmp_path):
    script = tmp_path / "script.py"
    script.write_text("import os, sys\nos.environ['LEFT_BEHIND'] = '1'\nassert sys.modules['nrtpy'] is None")
    assert run_script(script=script).exit_status == 0
    assert "LEFT_BEHIND" not in os.environ and "nrtpy" not in sys.modules
