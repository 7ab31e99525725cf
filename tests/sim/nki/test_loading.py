import sys
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support.nki_kernels import kernel, refusal, run, simulated
from tilewright.errors import Refusal
from tilewright.sim.nki import KernelError, Simulator, load_sources, run_script

X = np.ones((2, 2), np.float32)
ADD = """
import nki
import nki.language as nl
from deps.numbers import STEP
from . import other

@nki.jit
def add(x):
    result = nl.ndarray(x.shape, x.dtype, nl.shared_hbm)
    nl.store(result, nl.add(nl.load(x), STEP * other.SCALE))
    return result
"""


def test_programs_with_the_same_file_names_stay_apart_on_any_thread():
    before = set(sys.modules)

    def work(step):
        files = {"model.py": ADD, "deps/numbers.py": f"STEP = {step}", "other.py": "SCALE = 10"}
        return Simulator().call(load_sources(files).module("model").add, X, lnc=2)[0, 0]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(8))) == [1 + 10 * step for step in range(8)]
    assert not [
        name for name in set(sys.modules) - before if name.startswith(("nki", "deps", "model", "_tile"))
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x = (", "m.py:1: syntax error"),
        ("\nimport not_a_real_module", "m.py:2: the module 'not_a_real_module' is not installed"),
        ("import nki.langauge", "Did you mean 'nki.language'"),
        (
            "import neuronxcc.nki as nki\n@nki.jit\ndef f(): pass",
            "m.py:2: neuronxcc.nki.jit belongs to the legacy",
        ),
        ("import nki\nnki.baremetal", "legacy API"),
        ("import nki\nnki.jit(lnc=2)", r"kernel\[2\]"),
        ("import nki.language as nl\nnl.ndarray((1, 1), nl.float32)", "only inside a kernel"),
    ],
)
def test_sources_that_cannot_load_say_where(text, message):
    with pytest.raises(KernelError, match=message):
        load_sources({"m.py": text}).module("m")


def test_a_real_sdk_is_displaced_only_inside_the_block(monkeypatch):
    real = types.ModuleType("nki")
    monkeypatch.setitem(sys.modules, "nki", real)
    with Simulator("trn1") as outer, Simulator() as inner:
        import nki.language as nl

        assert nl.tile_size.pmax == 128
        kernel("return x")(X)
    assert sys.modules["nki"] is real and "nki.language" not in sys.modules
    assert (len(outer.executions), len(inner.executions)) == (0, 1)


def test_arguments_take_the_device_s_types_and_are_left_alone_unless_written():
    wide, truths, strided = np.array([[1, 2]]), np.array([[True]]), np.arange(6.0).reshape(2, 3).T
    results = run("return x, out(y[0]), out(y[1])", wide, (truths, strided))
    assert [result.dtype for result in results] == [np.int32, np.uint8, np.float32]
    np.testing.assert_array_equal(results[2], strided)
    assert "values that int32" in refusal("return x", np.array([[2**40]]), release="0.6")
    assert run("return out(x)", np.array([[2**40]])).tolist() == [[2**40]]
    x = X.copy()
    assert not np.shares_memory(run("return x", x), x)
    refusal("nl.store(x, nl.zeros((2, 2), float32))\nassert False", x)
    assert x.all()


def test_named_tensors_can_be_kept():
    body = "h = nl.ndarray((2, 2), float32, nl.hbm, name='middle')\nnl.store(h, nl.add(load(x), 1))\nreturn x"
    assert simulated(body, X, keep=["middle"]).tensors["middle"].tolist() == [[2, 2], [2, 2]]
    assert not simulated(body, X).tensors


def test_the_trace_holds_no_tensor_data():
    seen = []

    class Watcher:
        def __call__(self, tile):
            seen.append(weakref.ref(tile.storage.bytes))

    simulator = simulated("for _ in range(3):\n    y(load(x))\nreturn x", X, Watcher())
    assert len(simulator.executions[0][0].instructions) == 3
    assert [data() for data in seen] == [None] * 3


SCRIPT = """
import sys
import numpy as np
import nki
import nki.isa as nisa
import nki.language as nl

@nki.jit
def copy(x):
    result = nl.ndarray(x.shape, x.dtype, nl.shared_hbm)
    nl.store(result, nl.load(x))
    print(nisa.get_nc_version().name)
    return result

if __name__ == "__main__":
    rows = int(sys.argv[1])
    assert nki.simulate(copy)(np.ones((rows, 4), np.float32)).sum() == 8, "not two rows"
"""


def test_a_script_or_a_module_runs_as_main(tmp_path, monkeypatch, capsys):
    path = tmp_path / "copy_rows.py"
    path.write_text(SCRIPT)
    result = run_script("inf2", script=path, argv=["2"], profile=True)
    assert (result.exit_status, result.profile.target, capsys.readouterr().out) == (0, "inf2", "gen2\n")
    assert "uncalibrated" in result.profile.model_error
    monkeypatch.chdir(tmp_path)
    assert run_script(module="copy_rows", argv=["3"]).exit_status == 1
    error = capsys.readouterr().err
    assert "not two rows" in error and "tilewright" not in error.replace(str(tmp_path), "")
    with pytest.raises(KernelError, match=r"copy_rows\.py:11: load: .* 200 partitions"):
        run_script(script=path, argv=["200"])
    with pytest.raises(Refusal, match="no module 'absent'"):
        run_script(module="absent")
    assert "nki" not in sys.modules and "torch_xla" not in sys.modules


@pytest.mark.frameworks
def test_torch_tensors_go_in_and_out_and_xla_scripts_run(tmp_path):
    torch = pytest.importorskip("torch")
    x = torch.randn(4, 8).to(torch.bfloat16)
    before = x.clone()
    result = run("t = load(x)\nnl.store(x, nl.add(t, t))\nreturn out(t)", x)
    assert torch.equal(result, before) and torch.equal(x, 2 * before)
    assert run("return out(load(x))", x.to(torch.float8_e4m3fn)).dtype is torch.float8_e4m3fn
    script = tmp_path / "xla.py"
    script.write_text(
        "import torch\nimport torch_xla.core.xla_model as xm\ntorch.ones(1).to(xm.xla_device())"
    )
    assert run_script(script=script).exit_status == 0
