"""Elementwise arithmetic and copies."""

import math

from tilewright.targets.neuron.geometry import MOST_FREE_AXES
from tilewright.targets.neuron.schedule.steps import Step
from tilewright.targets.neuron.schedule.terms import Apply
from tilewright.targets.neuron.writer.frames import coalesce, longest, spread, sweep
from tilewright.targets.neuron.writer.kernel import TILE_ELEMENTS, KernelBuilder


def kind(step: Step) -> str:
    return "elementwise" if any(isinstance(term, Apply) for term, _ in step.results) else "copy"


def pointwise(k: KernelBuilder) -> str:
    step = k.step
    rows, columns = (
        coalesce(axes, step.shape, step.epilogue) for axes in (step.layout.rows, step.layout.columns)
    )
    partition = longest(rows)
    partition, others = spread(partition, [dim for dim in rows if dim is not partition] + columns)
    with k.code.scope():
        k.finish(
            sweep(k.code, partition, others, TILE_ELEMENTS, MOST_FREE_AXES, k.splits(math.prod(step.shape)))
        )
    return f"{list(step.shape)}, with {partition.size} across the partitions"
