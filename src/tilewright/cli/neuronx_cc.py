"""The habits of neuronx-cc's users: its flags, its order of arguments and its environment variable."""

import argparse
import logging
import os
import re
import shlex
from collections.abc import Sequence

from tilewright.cli.parser import Parser
from tilewright.errors import Refusal
from tilewright.options import TARGETS

_log = logging.getLogger(__name__)

_INTERNAL = "it steers the inside of AWS's compiler"
_NO_NEFF = "it concerns how a NEFF is loaded, and a .twx holds kernel source"
_NO_INT64 = "64-bit integers are always narrowed to 32 bits on the device"
_WRAPPER_CACHE = "set TILEWRIGHT_CACHE to move the cache"

_VALUED_WITHOUT_EFFECT = {
    "--native-int64": _NO_INT64,
    "--implicit-integer-downcast": _NO_INT64,
    "--distribution-strategy": "Tilewright compiles for inference; see --tensor-parallel",
    "--num-parallel-jobs": "compilation uses one core",
    "--pipeline": _INTERNAL,
    "--tensorizer-options": _INTERNAL,
    "--internal-tensorizer-opt-level": _INTERNAL,
    "--layer-unroll-factor": _INTERNAL,
    "--hbm-scratchpad-page-size": _NO_NEFF,
    "--cache_dir": _WRAPPER_CACHE,
    "--log_level": "use --verbose",
}
_SWITCHES_WITHOUT_EFFECT = {
    "--enable-fast-context-switch": _NO_NEFF,
    "--enable-fast-loading-neuron-binaries": _NO_NEFF,
    "--enable-internal-neff-wrapper": _INTERNAL,
    "--disable-dge": _INTERNAL,
    "--experimental-unsafe-fp8e4m3fn-as-fp8e4m3": "FP8 operands are always scaled into range",
    "--retry_failed_compilation": "failures are never cached",
}
_REASONS = _VALUED_WITHOUT_EFFECT | _SWITCHES_WITHOUT_EFFECT
_INTERNAL_FLAG = re.compile(r"--(?P<switch>enable-|disable-)?internal-[\w-]+")


class _Remember(argparse.Action):
    def __call__(
        self,
        parser: argparse.ArgumentParser,
        args: argparse.Namespace,
        values: object,
        flag: str | None = None,
    ) -> None:
        args.without_effect = (*args.without_effect, flag)


def add_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "as in neuronx-cc", "Its other documented flags, and --internal-*, are accepted, with a warning."
    )
    group.add_argument(
        "--framework", type=str.upper, choices=["XLA"], help="optional: the content tells the format"
    )
    group.add_argument("--logfile", metavar="FILE", help="also append the log to this file")
    parser.set_defaults(without_effect=())
    for flag in _REASONS:
        count = 0 if flag in _SWITCHES_WITHOUT_EFFECT else "+" if flag == "--pipeline" else 1
        group.add_argument(flag, action=_Remember, nargs=count, help=argparse.SUPPRESS)


def warn_of_flags_without_effect(args: argparse.Namespace) -> None:
    for flag in dict.fromkeys(args.without_effect):
        _log.warning("%s has no effect here: %s.", flag, _REASONS.get(flag, _INTERNAL))


def command_first(argv: list[str], commands: Sequence[str]) -> list[str]:
    """neuronx-cc takes options ahead of its subcommand too."""
    if argv[0].startswith("-") and argv[0] not in ("-h", "--help", "--version"):
        for place, word in enumerate(argv):
            if word in commands:
                return [word, *argv[:place], *argv[place + 1 :]]
    return argv


def parse_compile(parser: Parser, words: list[str]) -> argparse.Namespace:
    """The words after `compile`. NEURON_CC_FLAGS goes before them, so that the command line wins."""
    words = [*_environment_flags(_device_flags(words)[0].target), *words]
    words, internal = _without_internal_flags(words)
    args: argparse.Namespace = parser.parse_args(["compile", *words])
    args.without_effect = (*args.without_effect, *internal)
    return args


def _device_flags(words: list[str]) -> tuple[argparse.Namespace, list[str]]:
    """The target and the LNC that these words ask for, and the other words."""
    parser = Parser(prog="tilewright compile", add_help=False)
    parser.add_argument("--target")
    parser.add_argument("--logical-nc-config", "--lnc", "-lnc")
    found: tuple[argparse.Namespace, list[str]] = parser.parse_known_args(words)
    return found


def _environment_flags(target: str | None) -> list[str]:
    if TARGETS.get(target or "") == "aie":
        return []
    try:
        words = shlex.split(os.environ.get("NEURON_CC_FLAGS", ""))
    except ValueError as error:
        raise Refusal(
            f"cannot be split into flags ({error})", "Check its quotes.", "NEURON_CC_FLAGS"
        ) from error
    device, others = _device_flags(words)
    # The environment's LNC was chosen for the environment's target.
    return others if target and device.target not in (None, target) else words


def _without_internal_flags(words: list[str]) -> tuple[list[str], list[str]]:
    """The other words, and the flags. AWS does not list these, so their values are told by their looks."""
    kept: list[str] = []
    flags: list[str] = []
    takes_values = False
    for place, word in enumerate(words):
        flag, equals, _ = word.partition("=")
        if word == "--":
            return kept + words[place:], flags
        if internal := None if flag in _REASONS else _INTERNAL_FLAG.fullmatch(flag):
            flags.append(flag)
        elif takes_values and _is_value(word):
            continue
        else:
            kept.append(word)
        takes_values = internal is not None and not (equals or internal["switch"])
    return kept, flags


def _is_value(word: str) -> bool:
    """Neither the model nor another flag. A value may hold several flags for a part of AWS's compiler."""
    flag = word.partition("=")[0]
    return not os.path.exists(word) and (not word.startswith("-") or (" -" in word and flag not in _REASONS))
