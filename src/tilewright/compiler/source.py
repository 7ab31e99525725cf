"""Reads the user's model into canonical form, with its calibration data."""

import math
import os
from dataclasses import dataclass, replace
from itertools import islice

from tilewright import frontends, passes
from tilewright.artifact.archive import is_artifact
from tilewright.data.calls import Calls
from tilewright.data.sources import open_data
from tilewright.errors import Refusal
from tilewright.ir import Array, Graph, Parameter, loops, ops
from tilewright.ir.ops.recurrent import Recurrent
from tilewright.options import Options
from tilewright.passes.batching import rows_per_call
from tilewright.passes.cells import with_whole_cells
from tilewright.passes.loops import without_idle_slots, without_short_loops
from tilewright.passes.repeats import find_repeats
from tilewright.passes.rewrite import name_every_node
from tilewright.progress import step

CALIBRATION_SAMPLES = 4096
_MOST_UNROLLED_STEPS = 24
"""At about 11 tiles a step, more would not fit the array."""
_MOST_CELL_BYTES = 36 << 10
"""Of a looped cell's weights and one sample's input. Tables, padding and stack fill the rest of a tile."""


@dataclass(frozen=True)
class Source:
    """The user's model."""

    imported: Graph
    canonical: Graph
    """Every node has a name, which later stages hand on to whatever stands for it. It may have loops."""
    rows_per_call: int | None
    calibration: list[dict[str, Array]] | None
    notes: tuple[str, ...] = ()

    @property
    def has_parameters(self) -> bool:
        return any(isinstance(node.op, Parameter) for node in self.imported.nodes)


def read_source(
    model: object,
    options: Options,
    example_inputs: object = None,
    calibrate: object = None,
    *,
    may_loop: bool = True,
) -> Source:
    if isinstance(model, str | os.PathLike) and is_artifact(model):
        raise Refusal("is a compiled artifact", "Give the model that it was compiled from.", os.fspath(model))
    imported = frontends.read_model(
        model,
        batch=options.batch,
        input_shape=options.input_shape,
        example_inputs=example_inputs,
        outputs=options.outputs,
        fix_input=options.fix_input,
        length=max(options.buckets, default=None),
        no_weights=options.no_weights and not options.task,
    )
    with step("Simplifying the graph"):
        if may_loop and _keeps_loops(imported, options, calibrate is not None):
            graph = find_repeats(without_short_loops(imported))
        else:
            graph = loops.unrolled(_with_looped_cells(imported, options, calibrate is not None))
        canonical = name_every_node(without_idle_slots(passes.canonicalize(graph)))
    source = Source(imported, canonical, rows_per_call(imported), None)
    return source if calibrate is None else _with_calibration(source, calibrate)


def _keeps_loops(graph: Graph, options: Options, is_calibrated: bool) -> bool:
    """Each block of a quantized model has scales of its own, and on the AI Engines, tiles of its own."""
    is_quantized = any(isinstance(node.op, ops.Quantize | ops.Dequantize) for node in graph.nodes)
    return options.family == "neuron" and not is_calibrated and not is_quantized


def _with_looped_cells(graph: Graph, options: Options, is_calibrated: bool) -> Graph:
    """One kernel for an LSTM or a GRU in int8, unless its steps may have tiles and scales of their own."""
    steps = max((loop.count for loop in graph.bodies.values()), default=0)
    is_wanted = options.io == "stream" or options.copies or options.has_budget or steps > _MOST_UNROLLED_STEPS
    is_chosen = options.auto_cast or options.auto_cast_type or options.min_sqnr or options.directives
    is_int8 = is_calibrated and options.quantize in (None, "int8") and not is_chosen
    if not (steps and is_wanted and is_int8 and options.family == "aie"):
        return graph
    fused = with_whole_cells(without_idle_slots(passes.canonicalize(graph)))
    cells = [node for node in fused.nodes if isinstance(node.op, Recurrent)]
    sizes = [
        sum(x.type.size for x in node.inputs[1:])
        + (node.inputs[0].type.size + node.type.size) // node.shape[0]
        for node in cells
    ]
    return fused if cells and max(sizes) <= _MOST_CELL_BYTES else graph


def _with_calibration(source: Source, data: object) -> Source:
    ports = {name: node.type for name, node in source.imported.inputs.items()}
    with (
        step("Reading the calibration data"),
        open_data(data, ports, source.rows_per_call is not None) as found,
    ):
        calls = Calls(found, ports, source.rows_per_call)
        if not calls.samples:
            raise Refusal("has no samples", "Give a few hundred typical inputs.", "--calibrate")
        stride = math.ceil(calls.samples / CALIBRATION_SAMPLES)
        chosen = [
            {name: x.copy() for name, x in call.items()} for call in islice(calls.each(), 0, None, stride)
        ]
    note = f"Calibrated on about one in {stride} of the {calls.samples:,} samples, evenly spread."
    return replace(source, calibration=chosen, notes=(note,) if stride > 1 else ())
