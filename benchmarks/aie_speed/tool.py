"""The speed of the tools on this machine, measured."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization

import tilewright
from benchmarks.aie_speed.device import Row
from benchmarks.aie_speed.peer import peer_project
from benchmarks.mlps import MLPS, Mlp, build, reference, samples

_MEASURE = """
import json, resource, runpy, sys
sys.argv = ["tilewright", *sys.argv[1:]]
try:
    runpy.run_module("tilewright", run_name="__main__")
except SystemExit as stop:
    assert not stop.code
usage = [resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1]
print(json.dumps([sum(each.ru_utime + each.ru_stime for each in usage), int(peak) / 1024]))
"""
_CNN = Path(__file__).resolve().parents[3] / "shared/exported/cnn_default.onnx"


def command(*arguments: object, cache: Path | None = None) -> tuple[float, float]:
    """The CPU seconds of a command with its children, and its own peak megabytes. It needs Linux."""
    environment = os.environ | ({"TILEWRIGHT_CACHE": str(cache)} if cache else {})
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.
    line = [sys.executable, "-c", _MEASURE, *map(str, arguments)]
    done = subprocess.run(line, env=environment, capture_output=True, text=True, check=True)
    seconds, megabytes = json.loads(done.stdout.splitlines()[-1])
    return seconds, megabytes


def commands() -> Iterator[Row]:
    mlp, model = MLPS["mlp7"], build(MLPS["mlp7"])
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        onnx.save(model, folder / "m.onnx")
        np.save(folder / "x.npy", samples(mlp))
        seconds, megabytes = command(
            "compile", folder / "m.onnx", "--target", "vek280", "-o", folder / "m.twx", cache=folder
        )
        found = f"{seconds:.1f} s, {megabytes:.0f} MB"
        yield Row("compile the 7-layer MLP", found, "", "10 s, 300 MB", seconds <= 10 and megabytes <= 300)
        tilewright.compile(build(mlp, unsigned=True), target="vek280").save(folder / "other.twx")
        runs = (
            ("first run, with the C++ build", "m.twx", 6),
            ("a later load and run", "m.twx", 1),
            ("first run of another model", "other.twx", 6),
        )
        for name, artifact, limit in runs:
            seconds, _ = command(
                "run", folder / artifact, folder / "x.npy", "-o", folder / f"{name}.npz", cache=folder
            )
            yield Row(name, f"{seconds:.2f} s", "", f"{limit} s", seconds <= limit)
    seconds, _ = command("--help")
    yield Row("--help", f"{seconds:.2f} s", "", "0.2 s", seconds <= 0.2)

    chains = [build(Mlp(8, [64] * (layers + 1))) for layers in (20, 200)]
    few, many = (
        _seconds(partial(tilewright.compile, each, target="vek280"), time.process_time, 2) for each in chains
    )
    yield Row(
        "compile 20 and 200 layers",
        f"{few:.2f} and {many:.1f} s; {many / few:.1f} x",
        "",
        "15 x",
        many <= 15 * few,
    )


def peer_compile() -> Iterator[Row]:
    """The peer's default mode takes about three CPU minutes."""
    model = build(MLPS["mlp7"])
    peer = peer_project(model, "resource").cpu_seconds
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        onnx.save(model, folder / "m.onnx")
        seconds, _ = command(
            "compile", folder / "m.onnx", "--target", "vek280", "-o", folder / "m.twx", cache=folder
        )
    beside = f"{peer:.0f} s; {peer / seconds:.0f} x"
    yield Row("compile the 7-layer MLP", f"{seconds:.1f} s", beside, "50 x", peer / seconds >= 50)


def exactness() -> Iterator[Row]:
    for name, mlp in MLPS.items():
        model, x = build(mlp), samples(mlp)
        same = np.array_equal(
            tilewright.load(tilewright.compile(model, target="vek280"))(x), reference(model, x)
        )
        yield Row(f"{name} against ONNX Runtime", "identical" if same else "differs", "", "bit for bit", same)


def host() -> Iterator[Row]:
    mlp = MLPS["mlp7"]
    # ONNX Runtime's fast kernels on x86 take unsigned activations.
    yield from _throughput("7-layer MLP", build(mlp, unsigned=True), samples(mlp, 16), 0.5)
    if _CNN.exists():
        x = np.random.default_rng(0).standard_normal((256, 3, 32, 32), np.float32)
        yield from _throughput("exported CNN", onnx.load(_CNN), x, 0.2)


def resnets() -> Iterator[Row]:
    """It needs PyTorch."""
    from benchmarks.aie_networks.models import write

    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        source, artifact, data = folder / "m.onnx", folder / "m.twx", folder / "x.npy"
        np.save(data, write("resnet50", source))
        tilewright.compile(source, target="vek280", calibrate=data, min_sqnr=-100).save(artifact)
        seconds, _ = command("run", artifact, data, "-o", folder / "y.npz", cache=folder / "cache")
        yield Row("first run of ResNet-50", f"{seconds:.0f} s", "", "60 s", seconds <= 60)

        x = write("resnet18", source)
        reader = SimpleNamespace(get_next=partial(next, iter([{"x": x}]), None))
        quantization.quantize_static(
            source, folder / "q.onnx", reader, activation_type=quantization.QuantType.QUInt8
        )
        x = np.repeat(x, 8, axis=0)
        peer = _onnx_runtime(onnx.load(folder / "q.onnx"), x, 1, False)
        ours = tilewright.compile(source, target="vek280", calibrate=x[:1], min_sqnr=-100)
        yield _one_thread("run ResNet-18", partial(tilewright.load(ours, threads=1), x), peer, len(x), 0.25)


def _with_free_batch(model: onnx.ModelProto) -> bytes:
    """So that ONNX Runtime can take any number of rows in one call."""
    freed = onnx.ModelProto.FromString(model.SerializeToString())
    graph = freed.graph
    del graph.value_info[:]
    for port in (*graph.input, *graph.output):
        port.type.tensor_type.shape.dim[0].dim_param = "rows"
    shapes = {node.input[1] for node in graph.node if node.op_type == "Reshape"}
    for constant in graph.initializer:
        if constant.name in shapes:
            shape = np.array([-1, *onnx.numpy_helper.to_array(constant)[1:]])
            constant.CopyFrom(onnx.numpy_helper.from_array(shape, constant.name))
    return freed.SerializeToString()


def _onnx_runtime(model: onnx.ModelProto, x: np.ndarray, rows: int, keep_signed: bool) -> Callable[[], None]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.qdqisint8allowed", str(int(keep_signed)))
    options.log_severity_level = 3
    with TemporaryDirectory() as scratch:
        options.optimized_model_filepath = f"{scratch}/optimized.onnx"
        session = onnxruntime.InferenceSession(_with_free_batch(model), options)
        used = {node.op_type for node in onnx.load(options.optimized_model_filepath).graph.node}
    assert not used & {"Gemm", "FusedGemm", "MatMul", "Conv", "FusedConv"}, f"not all in int8: {used}"
    name = session.get_inputs()[0].name

    def run() -> None:
        for start in range(0, len(x), rows):
            session.run(None, {name: x[start : start + rows]})

    return run


def _one_thread(
    name: str, ours: Callable[[], object], peer: Callable[[], object], rows: int, target: float
) -> Row:
    # A shared machine's speed drifts, so the two take turns.
    turns = [[_seconds(each, time.process_time, 2) for each in (peer, ours)] for _ in range(20)]
    theirs, mine = np.median(turns, axis=0)
    return Row(
        f"{name}, one thread",
        f"{rows / mine:,.0f} rows/s",
        f"ONNX Runtime {rows / theirs:,.0f} rows/s; {theirs / mine:.2f} x",
        f"{target} x",
        theirs / mine >= target,
    )


def _throughput(name: str, model: onnx.ModelProto, x: np.ndarray, target: float) -> Iterator[Row]:
    peers = [_onnx_runtime(model, x, rows, signed) for rows in (128, len(x)) for signed in (False, True)]
    peer = min(peers, key=partial(_seconds, clock=time.process_time))
    artifact = tilewright.compile(model, target="vek280")
    one, two = (partial(tilewright.load(artifact, threads=threads), x) for threads in (1, 2))
    yield _one_thread(f"run the {name}", one, peer, len(x), target)
    gains, busy = [], []
    for _ in range(60):
        alone, before = _seconds(one, time.perf_counter, 1), time.process_time()
        together = _seconds(two, time.perf_counter, 1)
        gains.append(alone / together)
        busy.append((time.process_time() - before) / together)
    gain, beside = float(np.median(gains)), f"{np.median(busy):.2f} cores busy"
    yield Row(f"run the {name}, two threads", f"{gain:.2f} x one thread", beside, "1.6 x", gain >= 1.6)


def _seconds(work: Callable[[], object], clock: Callable[[], float], tries: int = 6) -> float:
    """The best of several tries."""
    times = []
    for _ in range(tries):
        start = clock()
        work()
        times.append(clock() - start)
    return min(times)
