import json
import re
import shlex
from pathlib import Path

import numpy as np
import onnx
import pytest

from support.onnx_models import Model, run_onnxruntime
from support.small_models import ROWS, two_layers
from tilewright import compiler
from tilewright.cli.compile import _stem


@pytest.mark.parametrize("target", ["vek280", "trn2"])
def test_the_way_from_a_model_to_a_project(cli, target):
    assert "tilewright run net.twx" in cli(f"compile net.onnx --target {target} --batch 8").out
    cli("run net.twx rows.npy -o result.npz --threads 2")
    np.testing.assert_array_equal(np.load("result.npz")["y"], run_onnxruntime(two_layers(), {"x": ROWS})["y"])

    assert "keeps the numerical contract" in cli("check net.twx net.onnx rows.npy").out
    onnx.save(two_layers(seed=1), "other.onnx")
    assert json.loads(cli("check net.twx other.onnx --json", status=1).out)["passed"] is False

    assert "modelled" in cli("profile net.twx").out
    profile = json.loads(cli("profile net.twx --json --trace trace.json").out)
    assert (profile["source"], profile["host_ops"]) == ("model", [])
    assert profile["tops"] == pytest.approx(2 * 8 * (24 * 40 + 40 * 10) / profile["interval_us"] / 1e6)
    assert 0 < profile["peak_fraction"] < 1
    assert profile["latency_us"] > 0
    assert json.loads(Path("trace.json").read_text())["traceEvents"]

    assert "hidden" in cli("inspect net.twx").out
    assert json.loads(cli("inspect net.twx --json").out)["inputs"] == [
        {"name": "x", "dtype": "float32", "shape": [8, 24]}
    ]
    cli("export net.twx project")
    assert "is not empty" in cli("export net.twx project", status=2).err
    cli("build net.twx", status=2)
    assert not Path("net-build").exists()


def test_the_demo_loses_no_more_than_a_point(cli):
    in_float, in_int8 = map(float, re.findall(r"(?:model|here) +([\d.]+)%", cli("demo --keep demo").out))
    assert in_float > 95
    assert in_int8 >= in_float - 1
    assert Path("demo/digits.twx").is_file()


def test_inspect_describes_a_model_and_what_cannot_run(cli):
    found = json.loads(cli("inspect net.onnx --target vek280 --json").out)
    assert (found["operators"]["matmul"], found["problems"]) == (2, [])
    assert "8-bit activations, per tensor, power-of-two scales" in found["quantization"]
    m = Model()
    square = np.eye(4, dtype=np.float32)
    ranked = m.Cast(m.ArgMax(m.MatMul(m.input("x", [4, 4]), square), axis=1, name="choose"), to=1)
    onnx.save(m.build(y=m.MatMul(ranked, square[:1])), "choosy.onnx")
    assert re.search(r"Cannot run on vek280\n.*choose", cli("inspect choosy.onnx --target vek280").out)


def test_operators_are_listed_one_to_a_line(cli):
    assert "Gemm" in cli("list-operators").out.splitlines()
    assert "Dot" in cli("list-operators --framework XLA").out.splitlines()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("compil net.onnx", "Did you mean 'compile'"),
        ("compile net.onnx --targt vek280", "Did you mean '--target'"),
        ("compile net.onnx --target vek28", "Did you mean 'vek280'"),
        ("compile net.onnx --target VEK280", "Did you mean 'vek280'"),
        ("compile net.onnx -target vek280", "-target: no such option. Did you mean '--target'"),
        ("help", "doctor, cache."),
        ("demo --keep .", "Name a new or empty folder.\n"),
        ("compile net.onnx --target trn2 --logfile net.onnx", "is also an input"),
        pytest.param(f"inspect {'a' * 300}", "File name too long", id="a long name"),
        ("bench compare --name x --plot x.doc", "--plot"),
        ("bench compare --name x --threshold nan", "--threshold"),
        ("compile net.onnx", "--target: is required"),
        ("compile net.onx --target vek280", "Did you mean 'net.onnx'"),
        ("compile rows.npy --target vek280", "rows.npy"),
        ("compile net.onnx --target vek280 --batch 0", "--batch: cannot be 0"),
        ("compile net.onnx --target vek280 --input-shape x=1,a", "NAME=1,3,32,32"),
        ("compile net.onnx --target trn2 --max-tiles 4", "only to AI Engine targets"),
        ("compile net.onnx --target vek280 --directives rows.npy", "not valid TOML"),
        ("compile net.onnx --target vek280 -o net.onnx", "is also an input"),
        ("compile net.onnx --target trn2 --output file.neff", "only AWS's compiler"),
        ("run net.onnx rows.npy -o out.npz", "not a Tilewright artifact"),
        ("run net.onnx rows.npy --ouptut out.npz", "Did you mean '--output'"),
    ],
)
def test_a_refusal_says_what_to_change_and_touches_nothing(cli, line, message):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    outcome = cli(line, status=2)
    assert message in outcome.err
    assert "Traceback" not in outcome.err
    assert not outcome.out
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_flags_may_stand_between_arguments(cli):
    Path("echo.py").write_text("import sys; print(sys.argv[1:])")
    assert cli("sim echo.py --target trn2 -- -a b").out == "['-a', 'b']\n"
    cli("compile net.onnx --target trn2")
    assert json.loads(cli("check net.twx net.onnx --json rows.npy").out)["samples"] == len(ROWS)
    assert "holds no" in cli("bench validate --verbose info", status=2).err


def test_an_artifact_in_place_of_a_model_or_a_script_is_named_as_one(cli):
    cli("compile net.onnx --target trn2")
    assert "is a compiled artifact" in cli("check net.twx net.twx", status=2).err
    assert "tilewright run" in cli("sim net.twx", status=2).err


def test_the_log_file_says_why_a_compilation_failed(cli):
    cli("compile net.onnx --target trn2 --quantize int8 --logfile log.txt", status=2)
    assert "ERROR --quantize: the model is quantized already" in Path("log.txt").read_text()


def test_our_own_bug_has_its_own_status_and_a_traceback_only_on_request(cli, monkeypatch):
    monkeypatch.setattr(compiler, "read_source", lambda *_: 1 / 0)
    assert "Traceback" not in cli("compile net.onnx --target vek280", status=70).err
    assert "Traceback" in cli("--verbose debug compile net.onnx --target vek280", status=70).err


def test_an_interrupt_leaves_no_file(cli, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("zipfile.ZipFile.writestr", interrupt)
    cli("compile net.onnx --target vek280 --no-cache", status=130)
    assert sorted(path.name for path in Path().iterdir()) == ["net.onnx", "rows.npy"]


def test_the_ir_can_be_dumped_after_each_stage(cli):
    cli("compile net.onnx --target vek280 --dump-ir ir")
    dumps = [path.read_text() for path in sorted(Path("ir").iterdir())]
    assert ["requantize" in text for text in dumps] == [False, False, True, True]


def test_a_second_compile_comes_from_the_cache_until_something_changes(cli, monkeypatch, tmp_path):
    monkeypatch.setenv("TILEWRIGHT_CACHE", str(tmp_path / "cache"))
    cli("compile net.onnx --target trn2 -o first.twx")
    with monkeypatch.context() as patched:
        patched.setattr(compiler.translation, "translate", None)
        cli("compile net.onnx --target trn2 -o second.twx")
    assert Path("first.twx").read_bytes() == Path("second.twx").read_bytes()
    cli("compile net.onnx --target trn2 -O1")
    onnx.save(two_layers(seed=1), "net.onnx")
    cli("compile net.onnx --target trn2")
    assert re.search(r"compile +3 ", cli("cache").out)
    cli("cache clear")
    assert "holds 0 bytes" in cli("cache").out


def test_names_cannot_steer_the_terminal_or_the_suggested_commands(cli):
    onnx.save(two_layers(ports=("\x1b[2J[bold]x", "y")), "a b;c.onnx")
    out = cli(["compile", "a b;c.onnx", "--target", "trn2"]).out
    assert "\x1b" not in out
    assert r"\x1b[2J[bold]x" in out
    suggested = next(line for line in out.splitlines() if "tilewright check" in line)
    assert shlex.split(suggested, comments=True) == ["tilewright", "check", "a b;c.twx", "a b;c.onnx"]


def test_help_imports_nothing_heavy(tilewright_process):
    done = tilewright_process("--help", PYTHONPROFILEIMPORTTIME="1")
    assert "list-operators" in done.stdout
    assert not re.search(r"\| +(numpy|onnx|rich|jinja2)$", done.stderr, re.MULTILINE)


def test_without_a_compiler_run_is_refused_and_the_doctor_says_why(cli, monkeypatch):
    assert json.loads(cli("doctor --json").out)["compilers"][0]["found"]
    monkeypatch.setenv("CXX", "no-such-compiler")
    cli("compile net.onnx --target vek280")
    assert "not a working C++20 compiler" in cli("run net.twx rows.npy -o out.npz", status=2).err
    assert not Path("out.npz").exists()
    assert re.search(r"C\+\+20 +not found +CXX is", cli("doctor").out)


@pytest.mark.parametrize("model", ["Llama-3.2-1B", "hf:meta-llama/Llama-3.2-1B", "Llama-3.2-1B.onnx"])
def test_the_default_output_keeps_the_dots_in_a_models_name(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("Llama-3.2-1B").mkdir()
    Path("Llama-3.2-1B/config.json").touch()
    assert _stem(Path(model)) == "Llama-3.2-1B"
