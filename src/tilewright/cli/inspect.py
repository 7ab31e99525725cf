"""Describe a model, an artifact or a NEFF. Nothing in the file is executed."""

import argparse
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from tilewright.cli import arguments, port_flags
from tilewright.cli.output import print_json, print_table, print_text
from tilewright.options import TARGETS, Options

if TYPE_CHECKING:
    from tilewright.ir import TensorType


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", type=Path, help="a model, a .twx artifact or a NEFF")
    parser.add_argument("--target", choices=TARGETS, help="for a model: say which layers cannot run there")
    arguments.add_shapes(parser)
    port_flags.add_arguments(parser)
    arguments.add_json(parser)


def run(args: argparse.Namespace) -> int:
    from tilewright.artifact.archive import is_artifact
    from tilewright.artifact.neff import is_neff

    if is_artifact(args.file):
        _inspect_artifact(args)
    elif args.file.is_file() and is_neff(args.file):
        _inspect_neff(args)
    else:
        _inspect_model(args)
    return 0


def _inspect_artifact(args: argparse.Namespace) -> None:
    import msgspec

    from tilewright.artifact.archive import read_artifact
    from tilewright.cli.describe import overview

    artifact = read_artifact(args.file)
    summary = artifact.program.summary
    if args.json:
        head = {"kind": "artifact", "name": artifact.name, "target": artifact.target}
        ports = {"inputs": _ports(artifact.inputs), "outputs": _ports(artifact.outputs)}
        rest: dict[str, object] = {"options": artifact.options, "sources": list(artifact.program.sources)}
        rest["entries"] = {name: entry.summary for name, entry in artifact.entries.items()}
        rest["generation"] = artifact.generation and replace(artifact.generation, tokenizer=None)
        print_json(head | ports | msgspec.to_builtins(artifact.source) | msgspec.to_builtins(summary) | rest)
        return
    print_text(f"{artifact.name}, compiled for {artifact.target} at -O{artifact.options.optlevel}")
    print_table((), overview(artifact))
    for name, program in {"": artifact.program, **artifact.entries}.items():
        rows = [(layer.name, layer.kind, layer.precision, layer.mapping) for layer in program.summary.layers]
        print_table(("name", "kind", "precision", "mapping"), rows, f"Layers of {name}" if name else "Layers")
    print_table((), [[line] for line in summary.diagram.splitlines()], "Placement")
    print_table((), [[proof] for proof in summary.proofs], "Proved")
    print_table((), [[note] for note in summary.notes], "Notes")


def _inspect_neff(args: argparse.Namespace) -> None:
    import msgspec

    from tilewright.artifact.neff import read_neff

    neff = read_neff(args.file)
    if args.json:
        print_json({"kind": "neff"} | msgspec.to_builtins(neff))
        return
    print_text(f"{args.file.name}: a NEFF")
    facts = {key: value for key, value in msgspec.to_builtins(neff).items() if isinstance(value, str | int)}
    sides = (("input", neff.inputs), ("output", neff.outputs))
    ports = [
        (side, f"{port.name}: {port.dtype}{list(port.shape)}") for side, found in sides for port in found
    ]
    print_table((), [(key.replace("_", " "), value) for key, value in facts.items()] + ports)
    rows = [
        (core.name, engine.name, _count(engine.instruction_bytes), _count(engine.dma_descriptors))
        for core in neff.cores
        for engine in core.engines
    ]
    print_table(("core", "engine", "instruction bytes", "DMA descriptors"), rows, "Engines")


def _inspect_model(args: argparse.Namespace) -> None:
    from tilewright import compiler
    from tilewright.cli.describe import port_rows
    from tilewright.ir import op_name

    # Reading does not depend on the target, so any will do when none is asked about.
    options = Options(
        target=args.target or next(iter(TARGETS)),
        batch=args.batch,
        input_shape=dict(args.input_shape),
        **port_flags.options_in(args),
    )
    source = compiler.read_source(args.file, options, may_loop=False)
    graph = source.canonical
    inputs, outputs = (
        {name: node.type for name, node in side.items()} for side in (graph.inputs, graph.outputs)
    )
    operators = dict(Counter(op_name(node.op) for node in graph.nodes if node.inputs).most_common())
    quantization = dict(Counter(_scheme(node.type, node.is_constant) for node in graph.nodes if node.quant))
    parameters = sum(node.type.size for node in graph.nodes if node.is_constant)
    obstacles = compiler.obstacles(source, options) if args.target else None
    if args.json:
        print_json(
            {"kind": "model", "name": graph.name, "inputs": _ports(inputs), "outputs": _ports(outputs)}
            | {"parameters": parameters, "operations": source.imported.operations, "operators": operators}
            | {"quantization": quantization, "target": args.target, "problems": obstacles}
        )
        return
    print_text(f"{graph.name}: a {'quantized' if quantization else 'float'} model")
    sizes = [("parameters", f"{parameters:,}"), ("operations", f"{source.imported.operations:,} per call")]
    print_table((), port_rows(inputs, outputs) + sizes)
    print_table((), operators.items(), "Operators, once simplified")
    print_table((), quantization.items(), "Quantized tensors")
    if obstacles:
        print_table((), [[problem] for problem in obstacles], f"Cannot run on {args.target}")
    elif args.target:
        print_text(f"\n{args.target} has every layer's operator. `compile` finds out whether the whole fits.")


def _count(number: int | None) -> str:
    return "unknown" if number is None else f"{number:,}"


def _scheme(tensor: "TensorType", is_constant: bool) -> str:
    quant = tensor.quant
    assert quant is not None
    traits = [
        f"{(quant.high - quant.low).bit_length()}-bit {'constants' if is_constant else 'activations'}",
        "per tensor" if quant.axis is None else "per channel",
        "power-of-two scales" if quant.is_power_of_two else "free scales",
    ]
    return ", ".join(traits + ["zero points"] * any(quant.zero_points))


def _ports(ports: Mapping[str, "TensorType"]) -> list[dict[str, object]]:
    return [{"name": name, "dtype": port.dtype.value, "shape": port.shape} for name, port in ports.items()]
