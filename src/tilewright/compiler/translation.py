"""From a canonical graph to an artifact: precision, then the back end."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from tilewright import precision
from tilewright.artifact.bundle import Artifact, SourceFacts
from tilewright.artifact.fingerprint import fingerprint
from tilewright.artifact.program import Program
from tilewright.compiler.source import Source, read_source
from tilewright.data.ranges import value_ranges
from tilewright.files import StrPath, write_file
from tilewright.ir import Graph, loops, to_text
from tilewright.options import Options
from tilewright.progress import step
from tilewright.targets import backend

REFERENCE_BYTES = 16 << 20
"""An artifact keeps a copy of a source model with up to this many bytes of weights."""
PROBE_OPERATIONS = 2e10
"""About a second of float64 arithmetic on one core."""
STAGES = ("1-imported", "2-canonical", "3-precision", "4-planned")


def build(source: Source, options: Options, dump_to: StrPath | None = None) -> Artifact:
    if not options.has_budget:
        return translate(source, options, backend(options).lower, dump_to)
    from tilewright.targets.aie.budget.selection import within_budget

    artifact = within_budget(with_precision(source, options).graph, options, partial(rebuilt, source))
    if dump_to is not None:
        rebuilt(source, artifact.options, dump_to)
    return artifact


def rebuilt(source: Source, options: Options, dump_to: StrPath | None = None) -> Artifact:
    """The design that the options name, at their batch. The model and its data are not read again."""
    if source.rows_per_call and options.batch not in (None, source.rows_per_call):
        calls = source.calibration
        samples = calls and {port: np.concatenate([call[port] for call in calls]) for port in calls[0]}
        already_applied = replace(options, input_shape={}, outputs=(), fix_input={})
        source = replace(read_source(source.imported, already_applied, None, samples), notes=source.notes)
    return translate(source, options, backend(options).lower, dump_to)


def with_precision(source: Source, options: Options) -> precision.Assignment:
    with step("Choosing the precision"):
        capabilities = backend(options).capabilities(options)
        return precision.assign(source.canonical, options, capabilities, source.calibration)


def translate(
    source: Source,
    options: Options,
    lower: Callable[[Graph, Options], Program],
    dump_to: StrPath | None = None,
) -> Artifact:
    imported, simplified, cast, planned = STAGES
    dump(dump_to, {imported: source.imported, simplified: source.canonical})
    assigned = with_precision(source, options)
    dump(dump_to, {cast: assigned.graph})
    with step(f"Planning for {options.target}"):
        program = lower(assigned.graph, options)
    dump(dump_to, {planned: program.graph})

    notes = (*source.notes, *assigned.notes, *program.summary.notes)
    ranges = value_ranges(source.calibration or ())
    canonical = source.canonical
    source_bytes = sum(
        node.type.nbytes * canonical.runs(node) for node in canonical.nodes if node.is_constant
    )
    reference = (
        loops.unrolled(canonical) if source_bytes <= REFERENCE_BYTES and not options.no_weights else None
    )
    facts = SourceFacts(
        operations=source.imported.operations,
        rows_per_call=source.rows_per_call,
        input_ranges=ranges,
        losses=assigned.losses,
        fingerprint=fingerprint(canonical, ranges) if not reference and _can_probe(source) else {},
        has_loops=bool(canonical.bodies),
    )
    proofs = (*assigned.proofs, *program.summary.proofs)
    program = replace(program, summary=replace(program.summary, notes=notes, proofs=proofs))
    return Artifact(options, facts, program, reference)


def dump(folder: StrPath | None, graphs: Mapping[str, Graph]) -> None:
    for name, graph in graphs.items():
        if folder is not None:
            write_file(Path(folder, f"{name}.ir"), to_text(graph) + "\n")


def _can_probe(source: Source) -> bool:
    """Calibration has run the model many times, so once more costs little."""
    is_small = source.imported.operations <= PROBE_OPERATIONS and not source.has_parameters
    return (is_small and not source.imported.state) or bool(source.calibration)
