"""Whole models with default options, against the times that AWS publishes for its own compiler.

    python -m benchmarks.neuron_published [MODEL ...]

Our times are modelled, from the first DMA to the last. AWS's are medians from its page of Inf2 inference
results, measured on one core with the host included. It needs torch and transformers, and ten minutes.
"""

import statistics
import sys
import time
from typing import Any

import tilewright
from benchmarks.neuron_architectures import build
from tilewright import frontends
from tilewright.ir import Graph

AWS_INF2_MS = {
    "bert-base": 1.00,
    "bert-large": 2.69,
    "distilbert": 0.58,
    "bert-base-8x128": 5.97,
    "vit-base": 1.32,
    "resnet-50": 0.83,
    "resnet-152": 1.19,
    "vgg-16": 1.96,
}
ON_TRN2 = ("bert-base-8x384", "detr-800", "whisper-encoder", "unet-attention")
MOST_MEAN_RATIO = 0.85
LEAST_BERT_PEAK = 0.5
MOST_CPU_SECONDS = 20


def exported(name: str) -> Graph:
    module, inputs = build(name)
    return frontends.read_model(module, example_inputs=inputs)


def modelled(graph: Graph, **options: Any) -> tuple[Any, float]:
    """The profile, and the CPU seconds of the compilation."""
    start = time.process_time()
    artifact = tilewright.compile(graph, cache=False, **options)
    seconds = time.process_time() - start
    return tilewright.load(artifact).profile(), seconds


def main(names: list[str]) -> int:
    ratios, missed = [], []

    def row(name: str, profile: Any, seconds: float, other_ms: float, holds: bool) -> None:
        missed.append(not holds or seconds > MOST_CPU_SECONDS)
        ms = profile.latency_us / 1000
        print(
            f"{name:<18}{ms:8.2f}{other_ms:8.2f}{ms / other_ms:8.2f}{profile.peak_fraction:8.0%}"
            f"{seconds:8.1f}{'  MISSED' * missed[-1]}",
            flush=True,
        )

    print(f"{'inf2':<18}{'ms':>8}{'AWS':>8}{'ratio':>8}{'of peak':>8}{'CPU s':>8}")
    for name in (name for name in AWS_INF2_MS if name in names):
        profile, seconds = modelled(exported(name), target="inf2")
        ratios.append(profile.latency_us / 1000 / AWS_INF2_MS[name])
        row(name, profile, seconds, AWS_INF2_MS[name], ratios[-1] <= 1)
    if ratios:
        missed.append((mean := statistics.geometric_mean(ratios)) > MOST_MEAN_RATIO)
        print(f"{'geometric mean':<34}{mean:8.2f}{'  MISSED' * missed[-1]}")

    print(f"\n{'trn2':<18}{'ms':>8}{'FP8':>8}{'ratio':>8}{'of peak':>8}{'CPU s':>8}")
    for name in (name for name in ON_TRN2 if name in names):
        graph = exported(name)
        profile, seconds = modelled(graph, target="trn2")
        fp8_us = modelled(graph, target="trn2", auto_cast_type="fp8_e4m3")[0].latency_us
        is_dense = name != ON_TRN2[0] or profile.peak_fraction >= LEAST_BERT_PEAK
        row(name, profile, seconds, fp8_us / 1000, is_dense and fp8_us <= profile.latency_us)
    return int(any(missed))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or [*AWS_INF2_MS, *ON_TRN2]))
