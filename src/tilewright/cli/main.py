"""Parses the command line, runs a command, and turns whatever happens into an exit status."""

import argparse
import errno
import importlib
import logging
import os
import signal
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from types import FrameType

from tilewright.cli import arguments, terminal
from tilewright.cli.parser import Parser
from tilewright.errors import Problem, Refusal
from tilewright.version import VERSION

COMMANDS = (
    "demo", "compile", "explore", "run", "generate", "check", "profile", "inspect", "report", "export",
    "build", "verify", "sim", "bench", "list-operators", "doctor", "cache",
)  # fmt: skip

REFUSED, OUR_BUG, INTERRUPTED, PIPE_CLOSED = 2, 70, 130, 141

_FAULTS_OF_THE_MACHINE = (
    errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.EMFILE,
    errno.ENFILE, errno.EFBIG, errno.ENAMETOOLONG, errno.ELOOP, errno.EILSEQ, errno.ESTALE, errno.ENOMEM,
)  # fmt: skip


def main(argv: Sequence[str] | None = None) -> int:
    debug = False
    try:
        args = _parse(list(sys.argv[1:] if argv is None else argv))
        debug = args.verbose <= logging.DEBUG
        if argv is None:
            for number in (signal.SIGTERM, signal.SIGHUP):
                if signal.getsignal(number) is not signal.SIG_IGN:  # As nohup leaves it.
                    signal.signal(number, _interrupt)
        if logfile := getattr(args, "logfile", None):
            arguments.require_apart(Path(logfile), *vars(args).values())
        with terminal.reporting(args.verbose, logfile):
            status: int = args.command_module.run(args)
        sys.stdout.flush()
    except Refusal as refusal:
        terminal.complain(traceback.format_exc() if debug else str(refusal))
        return REFUSED
    except MemoryError:
        terminal.complain("this machine ran out of memory. Use a smaller batch or a smaller model.")
        return REFUSED
    except KeyboardInterrupt:
        terminal.complain("interrupted.")
        return INTERRUPTED
    except BrokenPipeError:
        # The reader has gone; Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return PIPE_CLOSED
    except Exception as error:
        if isinstance(error, OSError) and error.errno in _FAULTS_OF_THE_MACHINE:
            problem = Problem(os.strerror(error.errno), where=str(error.filename or ""))
            terminal.complain(traceback.format_exc() if debug else str(problem))
            return REFUSED
        advice = "This is a bug in Tilewright. Run again with `--verbose debug` and report what it prints."
        terminal.complain(traceback.format_exc() if debug else f"{type(error).__name__}: {error}\n{advice}")
        return OUR_BUG
    return status


def build_parser() -> Parser:
    parser = Parser(
        prog="tilewright",
        description="Compile a neural network for AMD AI Engines or AWS Neuron, then run and time it here.",
        epilog="Start with `tilewright demo`. Each command has its own --help.",
    )
    parser.add_argument("--version", action="version", version=f"tilewright {VERSION}")
    arguments.add_verbosity(parser, logging.WARNING)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", dest="command", required=True)
    for name in COMMANDS:
        module = importlib.import_module(f"tilewright.cli.{name.replace('-', '_')}")
        summary = (module.__doc__ or "").partition("\n")[0]
        command = commands.add_parser(name, help=summary, description=module.__doc__)
        module.add_arguments(command)
        arguments.add_verbosity(command)
        command.set_defaults(command_module=module)
    return parser


def _parse(argv: list[str]) -> argparse.Namespace:
    from tilewright.cli import neuronx_cc

    parser = build_parser()
    if not argv:
        parser.print_help()
        parser.exit()
    argv = neuronx_cc.command_first(argv, COMMANDS)
    if argv[0] == "compile":
        return neuronx_cc.parse_compile(parser, argv[1:])
    args: argparse.Namespace = parser.parse_args(argv)
    return args


def _interrupt(number: int, frame: FrameType | None) -> None:
    """Unwind as Ctrl-C does, so that scratch files are removed."""
    raise KeyboardInterrupt
