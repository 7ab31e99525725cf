"""How the time to compile for trn2 grows when a layer is repeated.

    python -m benchmarks.neuron_depth

Times are measured CPU seconds, the least of a few runs. The target is that 48 layers take at most twice the
time of 3, plus the time to copy their weights.
"""

import sys
import time
from collections.abc import Callable

import numpy as np

import tilewright
from benchmarks import neuron_networks as networks
from tilewright.ir import DType

SHALLOW, DEEP = 3, 48
TOKENS, WIDTHS = 128, (256, 768)
_RUNS = 2


def cpu_seconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(_RUNS):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def measure(width: int, depth: int) -> tuple[float, float]:
    """To compile, and to copy the weights."""
    graph = networks.encoder(TOKENS, width, width // 64, depth=depth)
    weights = [node.constant for node in graph.nodes if node.constant is not None]
    return (
        cpu_seconds(lambda: tilewright.compile(graph, target="trn2")),
        cpu_seconds(lambda: [np.array(data, DType.BF16.numpy) for data in weights]),
    )


def main() -> int:
    print(
        f"| Width | {SHALLOW} layers, s | {DEEP} layers, s | Copying their weights, s | Ratio without that |"
    )
    print("|---" * 5 + "|")
    ratios = []
    for width in WIDTHS:
        (shallow, _), (deep, copying) = measure(width, SHALLOW), measure(width, DEEP)
        ratios.append((deep - copying) / shallow)
        print(f"| {width} | {shallow:.2f} | {deep:.2f} | {copying:.2f} | {ratios[-1]:.1f} |", flush=True)
    return int(max(ratios) > 2)


if __name__ == "__main__":
    sys.exit(main())
