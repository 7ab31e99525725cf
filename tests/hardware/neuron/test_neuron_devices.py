import pytest

from tilewright.errors import Refusal
from tilewright.hardware.neuron import costs, device


def test_targets_go_by_aws_s_names():
    assert device("trn1n") is device("gen2") is device("trn1")
    assert (round(device("inf2").peak_tflops), round(device("gen3").peak_tflops)) == (92, 79)
    assert device("gen4") is device("trn3")
    with pytest.raises(Refusal, match="not a Neuron target"):
        device("trn9")
    with pytest.raises(Refusal, match="Did you mean 'trn2'"):
        device("trn22")


def test_costs_agree_with_single_published_measurements():
    trn2 = device("trn2")
    assert costs.matmul_ns(trn2, 128, 512, "bfloat16") == pytest.approx(217, rel=0.03)
    assert costs.transfer_ns(trn2, costs.dma_load(32768, 4, 8192)) == pytest.approx(1416, rel=0.05)
    assert 128 * 4096 / costs.dma_ns(trn2, 128, 4096) == pytest.approx(354, rel=0.05)
