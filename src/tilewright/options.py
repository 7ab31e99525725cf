"""What a user can ask of the compiler. Each field is named as its command-line flag."""

import csv
import io
import math
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any, Literal, TypeAlias, get_args

from tilewright.errors import Problems, Refusal, suggest

Family: TypeAlias = Literal["aie", "neuron"]
Quantize: TypeAlias = Literal["int8", "int16x8", "int16"]
AutoCast: TypeAlias = Literal["none", "matmult", "all"]
AutoCastType: TypeAlias = Literal["bf16", "fp16", "tf32", "fp8_e4m3", "mxfp8", "mxfp4"]
Goal: TypeAlias = Literal["throughput", "latency", "tiles"]
Io: TypeAlias = Literal["ddr", "stream"]
ModelType: TypeAlias = Literal["auto", "generic", "transformer", "unet-inference"]
Task: TypeAlias = Literal["text-generation"]
WeightType: TypeAlias = Literal["int8", "fp8", "int4", "mxfp8", "mxfp4"]

TARGETS: Mapping[str, Family] = {
    "vek280": "aie",
    "vek385": "aie",
    "trn2": "neuron",
    "trn3": "neuron",
    "trn1": "neuron",
    "trn1n": "neuron",
    "inf2": "neuron",
}
CHOICES: Mapping[str, tuple[object, ...]] = {
    "target": tuple(TARGETS),
    "optlevel": (1, 2, 3),
    "quantize": get_args(Quantize),
    "auto_cast": get_args(AutoCast),
    "auto_cast_type": get_args(AutoCastType),
    "optimize": get_args(Goal),
    "io": get_args(Io),
    "model_type": get_args(ModelType),
    "task": get_args(Task),
    "quantize_weights": get_args(WeightType),
    "no_weights": (True, False),
    "logical_nc_config": (1, 2),
    "enable_mixed_precision_accumulation": (True, False),
    "enable_saturate_infinity": (True, False),
}
_COUNTS = ("batch", "max_tiles", "max_streams", "copies", "tensor_parallel", "max_length")
_AMOUNTS = {"max_latency": "microseconds, such as 2", "min_rate": "samples a second, such as 40e6"}
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9]*(_[A-Za-z0-9]+)*")
_FAMILY_OF_OPTION: Mapping[str, Family] = {
    "optimize": "aie",
    "max_tiles": "aie",
    "directives": "aie",
    "max_latency": "aie",
    "min_rate": "aie",
    "max_streams": "aie",
    "copies": "aie",
    "io": "aie",
    "region": "aie",
    "name": "aie",
    "model_type": "neuron",
    "logical_nc_config": "neuron",
    "tensor_parallel": "neuron",
    "task": "neuron",
    "max_length": "neuron",
    "buckets": "neuron",
    "quantize_weights": "neuron",
    "no_weights": "neuron",
}
_NOT_FOR_GENERATION = ("input_shape", "outputs", "fix_input", "quantize", "min_sqnr")
_FAMILY_NAMES: Mapping[Family, str] = {"aie": "AI Engine", "neuron": "Neuron"}


@dataclass(frozen=True, kw_only=True)
class Options:
    """Valid once constructed. None means that the user did not say, and the stage concerned chooses."""

    target: str
    optlevel: int = 2
    batch: int | None = None
    input_shape: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    outputs: Sequence[str] = ()
    """The outputs to keep. With none named, all are kept."""
    fix_input: Mapping[str, Any] = field(default_factory=dict)
    """The inputs that become constants, each stored as a number or as nested lists of numbers."""

    quantize: Quantize | None = None
    auto_cast: AutoCast | None = None
    auto_cast_type: AutoCastType | None = None
    min_sqnr: float | None = None
    enable_mixed_precision_accumulation: bool = True
    enable_saturate_infinity: bool = False

    optimize: Goal = "throughput"
    max_tiles: int | None = None
    directives: Mapping[str, Any] = field(default_factory=dict)
    """The parsed TOML file, which the back end validates."""
    max_latency: float | None = None
    """In microseconds, held against the profile's `system_latency_us`."""
    min_rate: float | None = None
    """In samples a second. With `io="stream"`, samples are taken to arrive at this rate."""
    max_streams: int | None = None
    copies: int | None = None
    """Of the whole network, which take a call's samples in turn. None spreads each layer over tiles."""
    io: Io = "ddr"
    region: Sequence[int] = ()
    """The column and the row of its south-west tile, its width and its height."""
    name: str | None = None

    model_type: ModelType = "auto"
    logical_nc_config: int | None = None
    tensor_parallel: int = 1

    task: Task | None = None
    max_length: int | None = None
    buckets: Sequence[int] = ()
    quantize_weights: WeightType | None = None
    no_weights: bool = False

    def __post_init__(self) -> None:
        problems = Problems()
        object.__setattr__(self, "buckets", _plain_sizes(self.buckets))
        object.__setattr__(self, "region", _plain_region(self.region))
        for item in fields(self):
            value = getattr(self, item.name)
            if item.name in ("outputs", "fix_input"):
                with problems.collect(flag(item.name)):
                    plain = _plain_names(value) if item.name == "outputs" else _plain_arrays(value)
                    object.__setattr__(self, item.name, plain)
                continue
            if value is item.default or (isinstance(value, Mapping) and not value):
                continue
            if item.name in CHOICES and value not in CHOICES[item.name]:
                choices = map(str, CHOICES[item.name])
                problems.add(f"cannot be {value!r}", suggest(str(value), choices), flag(item.name))
            elif item.name in _COUNTS and not _is_count(value):
                problems.add(f"cannot be {value!r}", "Give a whole number from 1 up.", flag(item.name))
            elif item.name in _AMOUNTS and not _is_amount(value):
                problems.add(f"cannot be {value!r}", f"Give {_AMOUNTS[item.name]}.", flag(item.name))
            elif item.name == "name" and not (isinstance(value, str) and _NAME.fullmatch(value)):
                problems.add(f"cannot be {value!r}", "Give a C++ identifier, such as jet_tagger.", "--name")
            # The default was once "generic", which callers for any target may still spell out.
            elif value not in (item.default, "generic") and (family := self._other_family(item.name)):
                what = f"applies only to {_FAMILY_NAMES[family]} targets"
                problems.add(what, f"Leave it out for {self.target}.", flag(item.name))
        if not isinstance(self.input_shape, Mapping):
            problems.add(
                f"cannot be {self.input_shape!r}", "Give a shape for each input name.", "--input-shape"
            )
            problems.refuse_if_any()
        for name, shape in self.input_shape.items():
            if not (isinstance(shape, Sequence) and all(map(_is_count, shape))):
                problems.add(f"{name!r} cannot have shape {shape}", "Sizes start at 1.", "--input-shape")
        if self.max_length and not self.task and not self._other_family("task"):
            problems.add("applies only to text generation", "Add --task text-generation.", "--max-length")
        for name in _NOT_FOR_GENERATION if self.task else ():
            if getattr(self, name):
                problems.add("does not apply to text generation", "Leave it out.", flag(name))
        if self.buckets and min(self.buckets) < 2 and not self.task:
            problems.add(f"cannot be {list(self.buckets)}", "Give lengths from 2 up.", "--buckets")
        sqnr = self.min_sqnr
        if sqnr is not None and not (isinstance(sqnr, Real) and math.isfinite(sqnr)):
            problems.add(f"cannot be {sqnr!r}", "Give a number of decibels, such as 30.", "--min-sqnr")
        problems.refuse_if_any()
        self._store_plain_values()

    def _store_plain_values(self) -> None:
        """Callers pass NumPy scalars, lists, and 1 for True, which would not survive being stored."""
        plain: dict[str, object] = {
            "input_shape": {name: tuple(map(int, shape)) for name, shape in self.input_shape.items()},
        }
        for name in ("min_sqnr", *_AMOUNTS):
            plain[name] = None if (given := getattr(self, name)) is None else float(given)
        for name in (*CHOICES, *_COUNTS):
            if (given := getattr(self, name)) is not None:
                plain[name] = CHOICES[name][CHOICES[name].index(given)] if name in CHOICES else int(given)
        for name, value in plain.items():
            object.__setattr__(self, name, value)

    @property
    def family(self) -> Family:
        return TARGETS[self.target]

    @property
    def has_budget(self) -> bool:
        """Whether the design is searched for across batches. A limit on tiles alone keeps the batch."""
        return bool(self.max_latency or self.min_rate or self.max_streams)

    def _other_family(self, option: str) -> Family | None:
        family = _FAMILY_OF_OPTION.get(option)
        return family if self.target in CHOICES["target"] and family != self.family else None


def flag(option: str) -> str:
    return "--" + option.replace("_", "-")


def flag_with(option: str, value: str) -> str:
    """A flag to paste into a shell, whatever the names in its value hold."""
    separator = "=" if value.startswith("-") else " "
    return f"{flag(option)}{separator}{shlex.quote(value)}"


def split_list(text: str) -> list[str]:
    """The items of a flag's list. As on a line of CSV, a name with a comma can be quoted."""
    return [name.strip() for row in csv.reader(text.splitlines(), skipinitialspace=True) for name in row]


def join_list(items: Iterable[object]) -> str:
    """The inverse of `split_list`."""
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(items)
    return line.getvalue()


def _plain_names(given: object) -> tuple[str, ...]:
    if given is None:
        return ()
    names = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    if not all(isinstance(name, str) and name for name in names):
        raise Refusal(f"cannot be {given!r}", "Give the names of the outputs to keep.")
    return tuple(dict.fromkeys(map(str, names)))


def _plain_sizes(given: object) -> tuple[int, ...]:
    sizes: list[Any] = [] if given is None else list(given) if isinstance(given, Iterable) else [given]
    if not all(map(_is_count, sizes)):
        raise Refusal(f"cannot be {given!r}", "Give lengths from 1 up, such as 128,512.", "--buckets")
    return tuple(sorted(set(map(int, sizes))))


def _plain_region(given: object) -> tuple[int, ...]:
    numbers: list[Any] = [] if given is None else list(given) if isinstance(given, Iterable) else [given]
    is_whole = all(isinstance(number, Integral) and int(number) >= 0 for number in numbers)
    if numbers and not (is_whole and len(numbers) == 4 and all(numbers[2:])):
        raise Refusal(f"cannot be {given!r}", "Give COLUMN,ROW,WIDTH,HEIGHT, such as 5,0,4,2.", "--region")
    return tuple(map(int, numbers))


def _plain_arrays(given: object) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        raise Refusal(f"cannot be {given!r}", "Give a value for each input name.")
    return {str(name): _plain_array(name, value) for name, value in given.items()}


def _plain_array(name: str, value: Any) -> Any:
    import numpy as np

    refusal = Refusal(f"the value for {name!r} is not a number or an array of numbers", "Give one of those.")
    try:
        array = np.asarray(value.tolist() if hasattr(value, "tolist") else value)
    except ValueError as error:
        raise refusal from error
    if array.dtype.kind not in "biuf" or np.isnan(array).any():
        raise refusal
    return array.tolist()


def _is_amount(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and 0 < float(value) < math.inf


def _is_count(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= 1
