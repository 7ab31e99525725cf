from pathlib import Path

import tilewright


def options(path="net.twx"):
    return tilewright.load(path).artifact.options


def test_a_neuronx_cc_command_line_works_and_the_right_most_flag_wins(cli):
    cli(
        "--verbose=35 --framework XLA compile net.onnx --target=trn1n --optlevel 3 -O1 "
        "--model-type=transformer --disable-mixed-precision-accumulation "
        "--enable-mixed-precision-accumulation -lnc 1 --enable-saturate-infinity "
        "--output file.twx --logfile log.txt"
    )
    found = options("file.twx")
    assert (found.target, found.optlevel, found.model_type, found.logical_nc_config) == (
        "trn1n",
        1,
        "transformer",
        1,
    )
    assert found.enable_mixed_precision_accumulation
    assert found.enable_saturate_infinity
    assert "Reading the model" in Path("log.txt").read_text()


def test_a_flag_without_effect_says_so(cli):
    err = cli("compile net.onnx --target trn2 --enable-fast-context-switch --native-int64=enabled").err
    assert "--enable-fast-context-switch has no effect here" in err
    assert "--native-int64 has no effect here" in err


def test_the_internal_flags_that_aws_libraries_pass_are_ignored(cli, monkeypatch):
    monkeypatch.setenv(
        "NEURON_CC_FLAGS",
        "--internal-hlo2tensorizer-options='--verify-hlo=true' --hbm-scratchpad-page-size=2048 "
        "--internal-backend-options '--policy=3 --verify' --enable-internal-neff-wrapper "
        "--internal-enable-dge-levels scalar_dynamic_offset io -O1",
    )
    err = cli("compile --internal-max-instruction-limit 15000000 net.onnx --target trn2").err
    assert err.count("has no effect here") == 6
    assert options().optlevel == 1


def test_another_target_on_the_command_line_drops_the_environments_device(cli, monkeypatch):
    monkeypatch.setenv("NEURON_CC_FLAGS", "--target trn3 --lnc 2 -O1")
    cli("compile net.onnx")
    assert (options().target, options().logical_nc_config) == ("trn3", 2)
    cli("compile net.onnx --target trn1")
    assert (options().target, options().optlevel) == ("trn1", 1)
    monkeypatch.setenv("NEURON_CC_FLAGS", "--target trn2 --lnc 1")
    cli("compile net.onnx --target trn2")
    assert options().logical_nc_config == 1


def test_the_environment_gives_defaults_for_neuron_only(cli, monkeypatch):
    monkeypatch.setenv("NEURON_CC_FLAGS", "--target=trn2 -O1 --model-type transformer")
    cli("compile net.onnx -O2")
    assert (options().target, options().optlevel, options().model_type) == ("trn2", 2, "transformer")
    cli("compile net.onnx --target vek280")
    assert options().model_type == "auto"
