import json
import re
import shlex
import shutil
import subprocess

import numpy as np
import onnx
import pytest

import tilewright
from tilewright.cli.main import main

MODEL = """<ir_version: 8, opset_import: ["" : 17]>
tagger (float[N, 2] x) => (float[N, 2] y) <float[2, 2] w = {1, -2, 3, 0.5}> { y = MatMul(x, w) }"""


@pytest.mark.slow
def test_each_design_keeps_the_budget_and_its_command_builds_it(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    onnx.save(onnx.parser.parse_model(MODEL), name := "a <b> 'c'.onnx")
    np.save("x.npy", np.random.default_rng(0).standard_normal((64, 2), np.float32))
    budget = ["--io", "stream", "--max-tiles", "2", "--batch", "8", "-O1", "--calibrate", "x.npy"]
    assert main(["explore", name, "--target", "vek280", *budget, "--json", "-o", "page.html"]) == 0
    designs = json.loads(capsys.readouterr().out)
    assert {design["tiles"] for design in designs} == {1, 2}

    last = designs[-1]
    assert main([*shlex.split(last["command"])[1:], "-o", "built.twx"]) == 0
    for built in ("built.twx", tilewright.compile(name, **last["options"])):
        profile = tilewright.load(built).profile()
        assert all(
            getattr(profile, key) == last[key] for key in ("tiles", "system_latency_us", "samples_per_second")
        )

    if not (browser := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("no browser is installed")
    flags = ["--headless", "--no-sandbox", f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom"]
    page = subprocess.run(
        [browser, *flags, (tmp_path / "page.html").as_uri()], capture_output=True, text=True, check=True
    ).stdout
    assert re.findall(r'<a href="#(\w+)" class', page) == re.findall(r'class="choice" id="(\w+)"', page)
    assert page.count("<circle") == page.count("<code>tilewright compile 'a &lt;b&gt;") == len(designs)
