"""Artifacts with several entry points: those that generate text, and encoders in buckets."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from tilewright.artifact.buckets import buckets_of, entry_name
from tilewright.artifact.bundle import Artifact, SourceFacts
from tilewright.artifact.program import Program
from tilewright.compiler.source import read_source
from tilewright.compiler.translation import STAGES, dump, translate, with_precision
from tilewright.extras import import_extra
from tilewright.files import StrPath
from tilewright.generation import DECODE
from tilewright.ir import DType, Graph, loops
from tilewright.ir.parameter import share_sources
from tilewright.options import Options
from tilewright.passes.products import split_products
from tilewright.progress import step


def for_generation(
    model: object,
    options: Options,
    lower: Callable[[Mapping[str, Graph], Options], Mapping[str, Program]],
    dump_to: StrPath | None = None,
) -> Artifact:
    import_extra("transformers", extra="transformers", purpose="Text generation")
    from tilewright.frontends.huggingface import generation

    with step("Tracing the model"):
        text = generation.read(model, options, _cache_type(options))
    sources = {
        name: read_source(split_products(x), replace(options, batch=None)) for name, x in text.graphs.items()
    }
    assigned = {name: with_precision(source, options) for name, source in sources.items()}
    with step(f"Planning for {options.target}"):
        entries = dict(lower({name: item.graph for name, item in assigned.items()}, options))
    for name, source in sources.items():
        stages = (source.imported, source.canonical, assigned[name].graph, entries[name].graph)
        dump(dump_to and Path(dump_to, name), dict(zip(STAGES, stages, strict=True)))
    notes = dict.fromkeys((*assigned[DECODE].notes, *_notes_of(entries)))
    main = entries.pop(DECODE)
    main = replace(main, summary=replace(main.summary, notes=tuple(notes)))
    facts = SourceFacts(operations=sources[DECODE].imported.operations, rows_per_call=None)
    return Artifact(options, facts, main, None, entries, text.generation)


def _notes_of(entries: Mapping[str, Program]) -> list[str]:
    """A note that does not hold for every entry point names its own."""
    return [
        note if all(note in other.summary.notes for other in entries.values()) else f"{name}: {note}"
        for name, program in entries.items()
        for note in program.summary.notes
    ]


def in_buckets(
    model: object,
    options: Options,
    example_inputs: object,
    lower: Callable[[Mapping[str, Graph], Options], Mapping[str, Program]],
    dump_to: StrPath | None = None,
) -> Artifact:
    """The largest bucket is the main program. Padding is tried on a length that no bucket has."""
    shorter = options.buckets[0] // 2 + 1 if options.buckets[0] > 2 else max(options.buckets) + 1
    sources = {
        length: read_source(model, replace(options, buckets=(length,)), example_inputs)
        for length in (*options.buckets, shorter)
    }
    share_sources(source.imported for source in sources.values())
    with step("Trying whether padding is harmless"):
        graphs = {length: loops.unrolled(source.canonical) for length, source in sources.items()}
        facts = buckets_of(graphs, not options.no_weights)
    main = entry_name(options.buckets[-1])
    assigned = {entry_name(n): with_precision(sources[n], options).graph for n in options.buckets[:-1]}
    entries: dict[str, Program] = {}

    def lower_all(graph: Graph, _: Options) -> Program:
        entries.update(lower({**assigned, main: graph}, options))
        return entries.pop(main)

    note = "Padding would change this model's results, so a call must have exactly a bucket's length."
    largest = replace(
        sources[options.buckets[-1]], notes=() if facts.may_pad or options.no_weights else (note,)
    )
    artifact = translate(largest, options, lower_all, dump_to)
    return replace(artifact, source=replace(artifact.source, buckets=facts), entries=entries)


def _cache_type(options: Options) -> DType:
    """That in which attention multiplies."""
    if options.auto_cast == "none" or options.auto_cast_type == "tf32":
        return DType.F32
    return DType.F16 if options.auto_cast_type == "fp16" else DType.BF16
