"""A stand-in for AWS's Python runtime, which executes a stand-in NEFF on our simulator.

Pages: "nrtpy model API", "nrtpy tensor API", "nrtpy configuration" and "nrtpy troubleshooting". Ranks meet
through files, so that they may be threads or processes. One that executes alone runs into a time limit.
"""

import json
import os
import pickle
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from neuron_machine import ALIASED, FOLDER, RELEASE, NrtError, record, require_loadable

from tilewright.sim.nki import Simulator, load_sources

EXECUTION_TIMEOUT_SECONDS = 120
is_active = False


def configure(visible_cores=None):
    if is_active:
        raise RuntimeError("the runtime is already active")
    if visible_cores is not None:
        os.environ["NEURON_RT_VISIBLE_CORES"] = ",".join(map(str, visible_cores))


def physical(core_id):
    """Cores are counted among the visible ones."""
    global is_active
    is_active = True
    visible = os.environ.get("NEURON_RT_VISIBLE_CORES", "0,1,2,3").split(",")
    return int(visible[core_id])


class NrtpyTensor:
    def __init__(self, array, name, core):
        self._array, self._core = np.array(array, order="C"), core
        self.name, self.shape, self.dtype = name, array.shape, array.dtype
        record("allocate", name=name, core=core)

    @classmethod
    def from_numpy(cls, array, name=None, core_id=0):
        return cls(array, name, physical(core_id))

    def write_from_numpy(self, array):
        if array.nbytes != self._array.nbytes:
            raise ValueError("the sizes differ")
        record("write", name=self.name, core=self._core)
        self._take(array)

    def numpy(self):
        return self._array.copy()

    def _take(self, array):
        self._array = np.frombuffer(array.tobytes(), self.dtype).reshape(self.shape)


class NrtpyModel:
    @classmethod
    def load_from_neff(cls, neff_path, name=None, core_id=0, cc_enabled=False, rank_id=0, world_size=1):
        self = cls()
        self._neff = neff = json.loads(Path(neff_path).read_text())
        self._name, self._core, self._executions = Path(neff_path).name, physical(core_id), 0
        self._rank, self._world = (rank_id, world_size) if cc_enabled else (0, 1)
        require_loadable(neff, self._world)
        self.input_tensors_info, self.output_tensors_info = (
            {key: SimpleNamespace(shape=info["shape"], size=info["size"]) for key, info in neff[side].items()}
            for side in ("inputs", "outputs")
        )
        record("load", core=self._core, rank=self._rank, world=self._world)
        return self

    def __call__(self, inputs, outputs=None, save_trace=False, ntff_name=None):
        for tensors, infos in ((inputs, self.input_tensors_info), (outputs, self.output_tensors_info)):
            if tensors is not None and tensors.keys() != infos.keys():
                raise NrtError(f"the names {list(tensors)} are not {list(infos)}")
            for name, tensor in (tensors or {}).items():
                if (tensor._core, list(tensor.shape)) != (self._core, infos[name].shape):
                    raise NrtError(f"{name} is on another core or has another shape")
        for name, tensor in inputs.items():
            if name.endswith(ALIASED) and (outputs or {}).get(name.removesuffix(ALIASED)) is not tensor:
                raise NrtError(f"{name} and its output are different tensors")
        record("execute", core=self._core)
        module, function = self._neff["entry"]
        kernel = getattr(load_sources(self._neff["sources"], release=RELEASE).module(module), function)
        by_rank = self._meet([inputs[name]._array.copy() for name in self.input_tensors_info])
        simulator = Simulator(self._neff["target"], timing=False, release=RELEASE)
        results = simulator.call_ranks(kernel, by_rank, lnc=self._neff["lnc"])[self._rank]
        results = results if isinstance(results, tuple | list) else [results]
        named = dict(zip(self.output_tensors_info, results, strict=True))
        if outputs is None:
            return {key: NrtpyTensor(y.view(f"V{y.itemsize}"), key, self._core) for key, y in named.items()}
        for name, result in named.items():
            outputs[name]._take(result)
        return None

    def _meet(self, arguments):
        if self._world == 1:
            return [arguments]
        self._executions += 1
        stem = f"{os.environ['NEURON_RT_ROOT_COMM_ID']} {self._name} {self._executions}"
        files = [FOLDER / f"{stem} {rank}" for rank in range(self._world)]
        part = FOLDER / f"{stem} {self._rank} part"
        part.write_bytes(pickle.dumps(arguments))
        part.rename(files[self._rank])
        deadline = time.monotonic() + EXECUTION_TIMEOUT_SECONDS
        while not all(file.exists() for file in files):
            if time.monotonic() > deadline:
                raise NrtError("NRT Error NRT_TIMEOUT(5): another rank did not execute")
            time.sleep(0.01)
        return [pickle.loads(file.read_bytes()) for file in files]
