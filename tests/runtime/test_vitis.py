"""The vendor's tools are driven through the exported Makefile. Stand-in executables take their place."""

import shutil

import numpy as np
import pytest

import tilewright
from support import vitis_stand_in
from support.peer import PowerOfTwo
from tilewright.runtime.vitis_simulators import VitisExecutor

pytestmark = pytest.mark.skipif(not shutil.which("make"), reason="needs make")


def small(target):
    m = PowerOfTwo()
    output = m.dense(m.quantized(m.input("x", [1, 16]), 4), "fc", (16, 5), 4, 3)
    return tilewright.compile(m.build(y=output), target=target, optimize="tiles")


@pytest.fixture(scope="module")
def artifact():
    return small("vek280")


@pytest.fixture
def vitis(tmp_path, monkeypatch):
    return vitis_stand_in.install(tmp_path, monkeypatch)


def on(simulator, artifact):
    return VitisExecutor(artifact.program, artifact.options, simulator)


def test_without_vitis_nothing_is_written(artifact, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(tilewright.Refusal, match="Vitis was not found"):
        tilewright.load(artifact).build(tmp_path / "out")
    with pytest.raises(tilewright.Refusal, match="Vitis was not found"):
        on("x86simulator", artifact)
    assert not (tmp_path / "out").exists()


def test_the_build_goes_as_far_as_what_is_installed_allows(artifact, vitis, tmp_path, monkeypatch, caplog):
    def built(name):
        return {path.name: path.read_text() for path in tilewright.load(artifact).build(tmp_path / name)}

    assert "--part=xcve2802" in built("graph")["libadf.a"]
    assert "set PLATFORM" in caplog.text

    platform = vitis / "base_platforms" / "xilinx_vek280_base_202610_1" / "xilinx_vek280_base_202610_1.xpfm"
    platform.parent.mkdir(parents=True)
    platform.touch()
    linked = built("linked")
    assert list(linked) == ["libadf.a", "model.xsa"]
    assert f"--platform={platform}" in linked["libadf.a"]
    assert "--config system.cfg pl/feed1.xo pl/drain1.xo libadf.a" in linked["model.xsa"]

    for name in ("IMAGE", "ROOTFS", "SDKTARGETSYSROOT"):
        monkeypatch.setenv(name, name.lower())
    # The SDK's script sets CXX to its cross-compiler, which cannot build for this machine.
    monkeypatch.setenv("CXX", "cross-g++")
    card = built("card")
    assert "-lxrt_coreutil" in card["host"]
    assert "--package.sd_file=data/weights.bin" in card["sd_card.img"]


@pytest.mark.parametrize("target", ["vek280", "vek385"])
def test_an_edf_platform_gets_files_to_load_and_no_boot_image(target, vitis, tmp_path, monkeypatch):
    for name in (f"{target}_base", f"{target}_base_reva"):
        (vitis / "base_platforms" / name).mkdir(parents=True)
        (vitis / "base_platforms" / name / f"{name}.xpfm").touch()
    monkeypatch.setenv("SDKTARGETSYSROOT", "sysroot")
    monkeypatch.setenv("CXX", "cross-g++")
    made = tilewright.load(small(target)).build(tmp_path / "out")
    assert f"/{target}_base.xpfm" in made[1].read_text()
    assert sorted(path.name for path in made[-1].parent.iterdir()) == [
        "constants.bin", "host", "model.dtbo", "model.pdi", "model.xclbin", "weights.bin",
    ]  # fmt: skip


def test_a_failure_shows_the_tools_errors(artifact, vitis, tmp_path, monkeypatch):
    monkeypatch.setenv("STAND_IN_FAILS", "1")
    with pytest.raises(tilewright.Refusal, match=r"vitis.log: .*\nERROR: \[aiecompiler 77-1\] no licence\.$"):
        tilewright.load(artifact).build(tmp_path / "out")


@pytest.mark.slow
def test_x86simulator_runs_any_number_of_calls(artifact, vitis):
    x = 3 * np.random.default_rng(0).standard_normal((6, 1, 16), np.float32)
    executor = on("x86simulator", artifact)
    np.testing.assert_array_equal(executor.run({"x": x}, None)["y"][:, 0], tilewright.load(artifact)(x[:, 0]))
    with pytest.raises(tilewright.Refusal, match="has no timing"):
        executor.profile(160)


def test_aiesimulators_time_stamps_become_a_profile(artifact, vitis):
    executor = on("aiesimulator", artifact)
    profile = executor.profile(160)
    words = executor.netlist.kernels[-1].outputs[0].volume_bytes // 16
    assert profile.source == "vendor-simulator"
    assert profile.interval_us == pytest.approx(vitis_stand_in.CALL_NS / 1000)
    assert profile.latency_cycles == vitis_stand_in.DELAY_CYCLES + 4 * (words - 1)
