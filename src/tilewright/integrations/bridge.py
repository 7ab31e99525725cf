"""Carries arrays between a framework and NumPy, and keeps a compiled model for each kind of call."""

import hashlib
import importlib
import inspect
import threading
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, Generic, TypeVar

import ml_dtypes
import numpy as np

from tilewright.compiler import compile
from tilewright.errors import Problems, suggest
from tilewright.ir import Array
from tilewright.options import TARGETS

T = TypeVar("T")

OPTIONS = [name for name in inspect.signature(compile).parameters if name not in ("model", "example_inputs")]

_CHANGE_THE_PORTS = ("outputs", "fix_input", "task")
_MOST_KEPT = 64


def require_call_options(options: Mapping[str, Any]) -> None:
    """Options for a model that is compiled later, at the shapes of its calls."""
    problems = Problems()
    if options.get("target") not in TARGETS:
        problems.add("needs a known target", suggest(str(options.get("target")), TARGETS), "target")
    for name in options:
        if name in ("batch", "input_shape"):
            problems.add("follows from each call", "Leave it out.", name)
        elif name in _CHANGE_THE_PORTS and options[name]:
            problems.add("would change what the call takes or gives", "Use tilewright.compile.", name)
        elif name not in OPTIONS:
            problems.add("is not an option", suggest(name, OPTIONS), name)
    problems.refuse_if_any()


class Compilations(Generic[T]):
    """What was compiled for each kind of call. Weights are compiled in, so new ones compile it again."""

    def __init__(self) -> None:
        self._kept: dict[Hashable, tuple[bytes, T]] = {}
        self._lock = threading.Lock()

    def get(self, kind: Hashable, weights: Iterable[Any], make: Callable[[], T]) -> T:
        digest = hashlib.sha256()
        for tensor in weights:
            digest.update(to_numpy(tensor).tobytes())
        with self._lock:
            entry = self._kept.pop(kind, None)
            self._kept[kind] = entry = (
                entry if entry and entry[0] == digest.digest() else (digest.digest(), make())
            )
            if len(self._kept) > _MOST_KEPT:
                del self._kept[next(iter(self._kept))]
            return entry[1]

    def values(self) -> list[T]:
        with self._lock:
            return [compiled for _, compiled in self._kept.values()]


def to_numpy(tensor: Any) -> Array:
    if _framework(tensor) != "torch":
        return np.asarray(tensor.numpy() if hasattr(tensor, "numpy") else tensor)
    tensor = tensor.detach().cpu()
    narrow = str(tensor.dtype) == "torch.bfloat16"
    return np.asarray(tensor.float().numpy().astype(ml_dtypes.bfloat16) if narrow else tensor.numpy())


def converter_like(example: Any) -> Callable[[Array], Any]:
    """From NumPy to the framework and the device of `example`."""
    match _framework(example):
        case "torch":
            torch, dtype, device = importlib.import_module("torch"), example.dtype, example.device
            return lambda x: torch.tensor(x if x.dtype.isbuiltin == 1 else x.astype(np.float32)).to(
                device, dtype
            )
        case "jax" | "jaxlib":
            return lambda x: importlib.import_module("jax.numpy").asarray(x)
        case "tensorflow":
            return lambda x: importlib.import_module("tensorflow").constant(x)
    return np.asarray


def _framework(tensor: Any) -> str:
    packages = (base.__module__.partition(".")[0] for base in type(tensor).__mro__)
    return next((name for name in packages if name in ("torch", "jax", "jaxlib", "tensorflow", "keras")), "")
