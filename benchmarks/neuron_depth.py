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
TOKENS, WIDTH = 128, 256
_RUNS = 3


def cpu_seconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(_RUNS):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def measure(depth: int) -> tuple[float, float]:
    """To compile, and to copy the weights."""
    graph = networks.encoder(TOKENS, WIDTH, depth=depth)
    weights = [node.constant for node in graph.nodes if node.constant is not None]
    return (
        cpu_seconds(lambda: tilewright.compile(graph, target="trn2")),
        cpu_seconds(lambda: [np.array(data, DType.BF16.numpy) for data in weights]),
    )


def main() -> int:
    (shallow, _), (deep, copying) = measure(SHALLOW), measure(DEEP)
    print(f"{SHALLOW} layers compile in {shallow:.3f} s, and {DEEP} in {deep:.3f} s.")
    ratio = (deep - copying) / shallow
    print(f"Copying the weights of {DEEP} takes {copying:.3f} s. Without that, it is {ratio:.2f} x.")
    return int(deep > 2 * shallow + copying)


if __name__ == "__main__":
    sys.exit(main())
