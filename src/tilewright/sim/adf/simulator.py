"""Builds a graph as a shared library and runs it in this process, on data and weights given at run time."""

import ctypes
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tilewright.errors import Refusal
from tilewright.files import StrPath
from tilewright.hardware.aie.devices import Device
from tilewright.hardware.aie.names import named_as
from tilewright.hardware.aie.netlist import Endpoint, Netlist, Node
from tilewright.sim.adf.build import Settings, host_cores
from tilewright.sim.adf.faults import read_description, read_fault
from tilewright.sim.adf.instrument import VendorOptions, given_fold_limit
from tilewright.sim.adf.library import build_library
from tilewright.sim.adf.own_tiles import located_netlist
from tilewright.sim.adf.toolchain import Compiler, find_compiler

HostArgument = NDArray[Any] | Sequence[NDArray[Any]] | int


class _Slot(ctypes.Structure):
    _fields_ = (
        ("role", ctypes.c_int32),
        ("index", ctypes.c_int32),
        ("port", ctypes.c_int32),
        ("data", ctypes.c_void_p),
        ("bytes", ctypes.c_uint64),
    )


class Simulator:
    """One instance of the C++ class `graph`, whose kernels keep their state from run to run.

    `units` are the files to compile, with the graph's header last. `exports` names
    the functions that `host` may call. `planned` lends its names and layers to the netlist and to faults.
    """

    def __init__(
        self,
        files: Mapping[str, bytes | str],
        *,
        graph: str,
        units: Sequence[str],
        device: Device,
        checked: bool = False,
        threads: int | None = None,
        exports: Sequence[str] = (),
        planned: Netlist | None = None,
        sanitize: bool | None = None,
        portable: bool = False,
    ) -> None:
        sanitize = _sanitizers_loaded() if sanitize is None else sanitize
        if sanitize and not _sanitizers_loaded():
            raise Refusal("sanitized firmware needs a process started with sanitizer_environment()")
        vendor = VendorOptions(fold_limit=given_fold_limit(str(files.get("aie.cfg", ""))))
        settings = Settings(find_compiler(), device, checked, sanitize, portable, vendor)
        self._library = _load(build_library(files, graph, units, exports, settings))
        self._checked = checked
        self._threads = threads or host_cores()
        self._lock = threading.Lock()
        addresses = (ctypes.c_void_p * (len(exports) + 1)).in_dll(self._library, "twsim_exports")
        self._exports = dict(zip(exports, addresses, strict=False))

        self._session = ctypes.c_void_p()
        if report := self._library.twsim_open(ctypes.byref(self._session)):
            raise read_fault(report)
        self._close = weakref.finalize(self, self._library.twsim_close, self._session)
        self._close.atexit = False  # Another thread may still be running it.
        found = located_netlist(read_description(self._library.twsim_describe(self._session)), device)
        self.netlist = named_as(found, planned) if planned else found
        roles: tuple[Sequence[Node], ...] = (
            self.netlist.kernels,
            self.netlist.shared_buffers,
            self.netlist.plios,
            self.netlist.merges,
            self.netlist.gmios,
            self.netlist.external_buffers,
            self.netlist.splits,
        )
        self._numbers = {
            node.name: (role, index) for role, nodes in enumerate(roles) for index, node in enumerate(nodes)
        }
        self._inputs = [node.name for node in self.netlist.inputs]
        self._outputs = [node.name for node in self.netlist.outputs]
        for name in self._numbers:
            self._call(self._library.twsim_rename, name, np.frombuffer(name.encode(), np.uint8))

    def update(self, parameter: Endpoint | str, values: NDArray[Any]) -> None:
        """Write a run-time parameter or, by its name, a read-only shared buffer."""
        self._call(self._library.twsim_update, parameter, np.ascontiguousarray(values))

    def run(
        self,
        iterations: int,
        inputs: Mapping[str, NDArray[Any]],
        *,
        threads: int | None = None,
        record: Iterable[Endpoint | str] = (),
        trace: StrPath | None = None,
    ) -> dict[Any, NDArray[np.uint8]]:
        """The bytes of each of `netlist.outputs`, by name, from exactly those that its `inputs` must give.

        An external buffer's bytes are its contents, one for each iteration; an input may instead have one
        for all. One that the graph both writes and reads is read once the iteration's writes have ended.
        `record` adds all that the named buffers and kernel outputs held, one use after another;
        a kernel's name gives its object's bytes after each firing.
        `trace` stores the kernels' operations for the timing model, starting from fresh kernels.
        """
        if trace is not None and not self._checked:
            raise ValueError("only checked mode keeps a trace")
        streams = [np.ascontiguousarray(inputs[name]) for name in self._inputs]
        wanted = list(dict.fromkeys([*self._outputs, *record]))
        slots = (_Slot * (len(streams) + len(wanted)))(
            *map(self._slot, self._inputs, streams), *map(self._slot, wanted)
        )
        with self._lock:
            self._require_open()
            report = self._library.twsim_run(
                self._session,
                ctypes.c_uint64(iterations),
                threads or self._threads,
                slots,
                len(streams),
                len(slots),
                None if trace is None else os.fsencode(trace),
            )
            results = {} if report else dict(zip(wanted, map(_copied, slots[len(streams) :]), strict=True))
            self._library.twsim_forget(self._session)
        if report:
            raise read_fault(report, self.netlist)
        return results

    def host(self, name: str) -> Callable[..., None]:
        """An exported function. It gets arrays as pointers, lists of them as `void**`, ints as int64_t."""
        address = self._exports[name]

        def call(*arguments: HostArgument) -> None:
            converted = [_host_argument(argument) for argument in arguments]
            types = [
                ctypes.c_int64 if isinstance(each, ctypes.c_int64) else ctypes.c_void_p for each in converted
            ]
            ctypes.CFUNCTYPE(None, *types)(address)(*converted)

        return call

    def close(self) -> None:
        with self._lock:
            self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _require_open(self) -> None:
        if not self._close.alive:
            raise Refusal("the model has been closed", "Load it again.")

    def _slot(self, target: Endpoint | str, data: NDArray[Any] | None = None) -> _Slot:
        name, port = (target, -1) if isinstance(target, str) else (target.node, target.port)
        content = () if data is None else (data.ctypes.data, data.nbytes)
        return _Slot(*self._numbers[name], port, *content)

    def _call(self, function: Any, target: Endpoint | str, data: NDArray[Any]) -> None:
        with self._lock:
            self._require_open()
            report = function(self._session, ctypes.byref(self._slot(target, data)))
        if report:
            raise read_fault(report, self.netlist)


def sanitizer_environment(compiler: Compiler | None = None) -> dict[str, str]:
    """For a child process in which every Simulator builds under AddressSanitizer and UBSan. It needs g++."""
    compiler = compiler or find_compiler()
    names = ("libasan.so", "libstdc++.so")
    libraries = [compiler.run([f"-print-file-name={name}"]).decode().strip() for name in names]
    if compiler.is_clang or not all(map(os.path.isabs, libraries)):
        raise Refusal("running under the sanitizers needs g++ with libasan", "Install it, and set CXX to it.")
    return os.environ | {"LD_PRELOAD": " ".join(libraries), "ASAN_OPTIONS": "detect_leaks=0"}


def _sanitizers_loaded() -> bool:
    return hasattr(ctypes.CDLL(None), "__asan_init")


def _load(path: Path) -> ctypes.CDLL:
    try:
        library = ctypes.CDLL(str(path))
    except OSError as error:
        raise Refusal(
            f"the built firmware cannot be loaded: {error}",
            "If that folder does not allow programs, set TILEWRIGHT_CACHE to one that does.",
        ) from error
    for name in ("open", "describe", "rename", "update", "run"):
        getattr(library, f"twsim_{name}").restype = ctypes.c_char_p
    return library


def _copied(slot: _Slot) -> NDArray[np.uint8]:
    result = np.empty(slot.bytes, np.uint8)
    if slot.bytes:
        ctypes.memmove(result.ctypes.data, slot.data, slot.bytes)
    return result


def _host_argument(argument: HostArgument) -> Any:
    if isinstance(argument, int | np.integer):
        return ctypes.c_int64(int(argument))
    if not isinstance(argument, np.ndarray):
        return (ctypes.c_void_p * len(argument))(*map(_host_argument, argument))
    if not argument.flags.c_contiguous:
        raise ValueError("host code takes contiguous arrays")
    return argument.ctypes.data
