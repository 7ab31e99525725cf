"""Compile a model into a .twx artifact."""

import argparse
from dataclasses import fields
from pathlib import Path
from typing import Any

from tilewright.cli import arguments, neuronx_cc, port_flags
from tilewright.cli.output import command_line, print_table, print_text
from tilewright.cli.parser import Parser
from tilewright.errors import Refusal, suggest
from tilewright.files import file_to_write
from tilewright.options import CHOICES, TARGETS, Options, flag


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", metavar="MODEL", type=Path, help="a model file or folder, in any known format"
    )
    parser.add_argument("--target", choices=TARGETS, help="the device (required)")
    parser.add_argument(
        "-o", "--output", type=file_to_write, metavar="OUT.twx", help="default: the model's name, here"
    )
    arguments.add_shapes(parser)
    port_flags.add_arguments(parser)
    parser.add_argument("--dump-ir", type=Path, metavar="DIR", help="write the IR after each stage")
    parser.add_argument("--no-cache", "--no_cache", action="store_true", help="compile even if done before")
    _add_tuning(parser)
    _add_generation(parser.add_argument_group("language models", "On Neuron. MODEL may also be hf:ORG/NAME."))
    arguments.add_layout(parser, "the data of --calibrate")
    neuronx_cc.add_flags(parser)


def options_in(flags: list[str]) -> dict[str, Any]:
    """The keywords of `tilewright.compile` for flags that tune a compilation and name no file."""
    parser = Parser(prog="tilewright compile")
    _add_tuning(parser)
    options = {name: value for name, value in vars(parser.parse_args(flags)).items() if value is not None}
    if files := [flag(name) for name, value in options.items() if isinstance(value, Path)]:
        raise Refusal("names a file, so it cannot apply to every entry", "Leave it out.", files[0])
    return options


def _add_tuning(parser: argparse.ArgumentParser) -> None:
    about = "1: least compile time; 2: the default; 3: search with the timing model"
    parser.add_argument("-O", "--optlevel", type=int, choices=CHOICES["optlevel"], help=about)
    add_precision(parser.add_argument_group("precision", "A quantized model keeps its quantization."))
    _add_aie(parser.add_argument_group("AI Engine"))
    _add_neuron(parser.add_argument_group("Neuron"))


def add_precision(group: argparse._ArgumentGroup) -> None:
    group.add_argument("--calibrate", type=Path, metavar="DATA", help="typical inputs; alone, it means int8")
    group.add_argument("--quantize", choices=CHOICES["quantize"], help="integer widths; needs --calibrate")
    group.add_argument("--auto-cast", choices=CHOICES["auto_cast"], help="what to cast (default: matmult)")
    group.add_argument("--auto-cast-type", choices=CHOICES["auto_cast_type"], help="default: bf16")
    about = "keep the fewest layers wide that reach this accuracy; needs --calibrate"
    group.add_argument("--min-sqnr", type=float, metavar="DB", help=about)
    accumulation = "enable_mixed_precision_accumulation"
    for word, value, about in (
        ("enable", True, "softmax and normalizations work in FP32 (the default)"),
        ("disable", False, "they work in the narrow type"),
    ):
        switch = f"--{word}-mixed-precision-accumulation"
        group.add_argument(switch, dest=accumulation, action="store_const", const=value, help=about)
    about = "turn infinities into the largest finite value"
    group.add_argument("--enable-saturate-infinity", action="store_const", const=True, help=about)


def _add_aie(group: argparse._ArgumentGroup) -> None:
    group.add_argument("--optimize", choices=CHOICES["optimize"], help="default: throughput")
    add_budgets(group)
    about = "copies of the whole network, which take the samples of a batch in turn"
    group.add_argument("--copies", type=int, metavar="N", help=about)
    group.add_argument("--directives", type=Path, metavar="FILE.toml", help="pin layers' splits or places")


def add_budgets(group: argparse._ArgumentGroup) -> None:
    """The limits on an AI Engine design, and how it meets the rest of the chip."""
    about = "a budget in microseconds; without --batch, the batch is searched"
    group.add_argument("--max-latency", type=float, metavar="US", help=about)
    group.add_argument("--min-rate", type=float, metavar="SAMPLES_PER_S", help="a budget, such as 40e6")
    group.add_argument("--max-tiles", type=int, metavar="N", help="use no more cores than this")
    group.add_argument("--max-streams", type=int, metavar="N", help="a budget of PLIOs, in and out together")
    about = "ddr (the default), or stream: a graph to embed, which your logic feeds sample by sample"
    group.add_argument("--io", choices=CHOICES["io"], help=about)
    about = "keep to these tiles"
    group.add_argument(
        "--region", type=arguments.whole_numbers, metavar="COLUMN,ROW,WIDTH,HEIGHT", help=about
    )
    group.add_argument("--name", metavar="PREFIX", help="of the graph, its kernels and its streams")


def _add_neuron(group: argparse._ArgumentGroup) -> None:
    group.add_argument("--model-type", choices=CHOICES["model_type"], help="default: auto")
    about = "physical cores in a logical one (default: 2 on trn2 and trn3)"
    flags = ("--logical-nc-config", "--lnc", "-lnc")
    group.add_argument(*flags, type=int, choices=CHOICES["logical_nc_config"], help=about)
    group.add_argument("--tensor-parallel", type=int, metavar="N", help="split weights over N logical cores")


def _add_generation(group: argparse._ArgumentGroup) -> None:
    group.add_argument("--task", choices=CHOICES["task"], help="compile a prefill and a decode step")
    group.add_argument(
        "--max-length", type=int, metavar="N", help="of a prompt and its continuation together"
    )
    about = "the lengths to which an input is padded"
    group.add_argument("--buckets", type=arguments.whole_numbers, metavar="N,...", help=about)
    group.add_argument(
        "--quantize-weights", choices=CHOICES["quantize_weights"], help="keep them narrow in HBM"
    )
    about = "size the model from its config.json alone"
    group.add_argument("--no-weights", action="store_const", const=True, help=about)


def run(args: argparse.Namespace) -> int:
    if args.target is None:
        raise Refusal("is required", suggest("", TARGETS), "--target")
    neuronx_cc.warn_of_flags_without_effect(args)
    output = _output_path(args)
    from tilewright.compiler import compile

    given: dict[str, Any] = {item.name: getattr(args, item.name) for item in fields(Options)} | {
        "input_shape": dict(args.input_shape)
    }
    options = {name: value for name, value in given.items() if value is not None}
    options |= port_flags.options_in(args)
    options |= arguments.layout(args)
    artifact = compile(
        args.model, calibrate=args.calibrate, cache=not args.no_cache, dump_ir=args.dump_ir, **options
    )
    artifact.save(output)

    from tilewright.cli.describe import overview

    print_text(f"Compiled {artifact.name} for {artifact.target}: {output}")
    print_table((), overview(artifact))
    for note in artifact.program.summary.notes:
        print_text(f"  {note}")
    steps = [
        (command_line("run", output, "DATA", "-o", "result.npz"), "run the emitted code"),
        (command_line("check", output, args.model), "compare it with the model"),
        (command_line("profile", output), "modelled latency and throughput"),
    ]
    if text := artifact.generation:
        prompt = ("--prompt", "TEXT") if text.tokenizer else ("--prompt-ids", "IDS")
        source = prompt if text.buckets else ("--features", "FILE.npy")
        steps[0] = (command_line("generate", output, *source), "run the emitted code")
    steps = steps[2:] if artifact.options.no_weights else steps
    print_table((), [(command, f"# {purpose}") for command, purpose in steps], "Next")
    return 0


def _output_path(args: argparse.Namespace) -> Path:
    output: Path = args.output or Path(f"{_stem(args.model)}.twx")
    if output.suffix == ".neff":
        fix = f"Write {output.with_suffix('.twx')}, then `tilewright build` it where the SDK is."
        raise Refusal("only AWS's compiler can make a NEFF", fix, str(output))
    arguments.require_apart(output, args.model, args.calibrate, args.directives)
    if args.output is None and output.exists():
        from tilewright.artifact.archive import FORMAT

        with output.open("rb") as stream:
            if FORMAT.encode() not in stream.read(256):
                raise Refusal("exists and is not an artifact", "Name the file to write with -o.", str(output))
    return output


def _stem(model: Path) -> str:
    """The name of a Hugging Face model, on the hub or as a folder, may hold a dot, as Llama-3.2-1B does."""
    from tilewright.frontends import huggingface

    is_named_whole = huggingface.FORMAT.matches_file(model, b"")
    return huggingface.name_of(model) if is_named_whole else model.absolute().stem
