"""Graphs to embed: their adapters run on the doubles of HLS, around the simulated graph."""

import ctypes
import json
import re
from itertools import chain

import numpy as np
import pytest

import tilewright
from tests.support.aie import graph_of
from tests.support.board import DOUBLES, as_dataflow
from tilewright.hardware.aie import rules
from tilewright.hardware.aie.devices import VEK280
from tilewright.ir import Builder, DType
from tilewright.ir.ops import Fn, Reduction
from tilewright.runtime.aie import AieExecutor
from tilewright.sim.adf.simulator import Simulator
from tilewright.sim.adf.toolchain import find_compiler
from tilewright.targets.aie.plan import parameter_key

DATA = np.random.default_rng(0).standard_normal((48, 5, 3)).astype(np.float32)
BATCH = 4

_BENCH = """
extern "C" void run_{name}(char** data, int* sizes) {{
    hls::stream<ap_uint<{bits}>> samples;
    hls::stream<tw::Beat> lanes[{count}];
    const auto fill = [&](auto& port, int n) {{
        typename decltype(port.items)::value_type word;
        for (int at = 0; at < sizes[n]; at += sizeof word) {{
            std::memcpy(word.bytes, data[n] + at, sizeof word);
            port.items.push_back(word);
        }}
        port.is_port = port.is_ready = true;
    }};
    const auto drain = [&](auto& port, int n) {{
        for (auto& word : port.items) {{
            std::memcpy(data[n] + sizes[n], word.bytes, sizeof word);
            sizes[n] += sizeof word;
        }}
    }};
    fill(samples, 0);
    for (int n = 0; n < {count}; ++n) fill(lanes[n], n + 1);
    {name}(samples, {lanes});
    drain(samples, 0);
    for (int n = 0; n < {count}; ++n) drain(lanes[n], n + 1);
}}
"""


def masked_set(seed):
    rng, b = np.random.default_rng(seed), Builder("set")
    x = b.input("x", (1, 5, 3))
    mask = b.cast(b.map(Fn.LESS, 0, b.slice_axis(x, 2, 0, 1)), DType.F32)
    h = b.mul(b.relu(b.matmul(x, b.constant(rng.standard_normal((3, 12)), x.dtype))), mask)
    pooled = b.reduce(Reduction.SUM, h, [1], keep=False)
    return graph_of(b.matmul(pooled, b.constant(rng.standard_normal((12, 3)), x.dtype)))


class Embedded:
    """Uses only what `export` wrote, as the author of the surrounding logic would."""

    def __init__(self, folder, seed, **options):
        artifact = tilewright.compile(
            masked_set(seed), target="vek280", calibrate=DATA, io="stream", batch=BATCH, **options
        )
        self.model, self.folder = tilewright.load(artifact), folder
        self.model.export(folder)
        self.facts = json.loads((folder / "streams.json").read_text())
        self.netlist = AieExecutor(artifact.program, artifact.options).netlist
        links = re.findall(r"^sc=(.*):(.*)$", (folder / "system.cfg").read_text(), re.MULTILINE)
        pairs = [sorted(link, key=lambda end: end.startswith("ai_engine_0.")) for link in links]
        self.plios, text = {}, ""
        for stream in self.facts["streams"]:
            name = stream["connect_to"].removesuffix("_0.samples")
            own = self.plios[name] = [plio.split(".")[1] for lane, plio in pairs if lane.startswith(name)]
            lanes = ", ".join(f"lanes[{n}]" for n in range(len(own)))
            text += as_dataflow(folder / f"pl/{name}.cpp")
            text += _BENCH.format(name=name, bits=stream["word_bits"], count=len(own), lanes=lanes)
        (folder / "bench.cpp").write_text(text)
        flags = ["-std=c++17", "-w", "-shared", "-fPIC", f"-I{DOUBLES}", "-Ipl"]
        find_compiler().run([*flags, "bench.cpp", "-o", "bench.so"], folder)
        self._library = ctypes.CDLL(str(folder / "bench.so"))

    def _adapt(self, name, given):
        buffers = [np.pad(np.frombuffer(data, np.uint8), (0, 4096)) for data in given]
        sizes = np.array(list(map(len, given)), np.int32)
        pointers = (ctypes.c_void_p * len(given))(*(each.ctypes.data for each in buffers))
        getattr(self._library, f"run_{name}")(pointers, ctypes.c_void_p(sizes.ctypes.data))
        return [each[len(data) : size] for each, data, size in zip(buffers, given, sizes, strict=True)]

    def dealt(self, samples):
        form, (name, plios) = self.facts["streams"][0], next(iter(self.plios.items()))
        codes = np.clip(np.rint(samples / form["scales"]) + form["zero_points"], *form["code_range"])
        words = np.zeros((BATCH, form["word_bits"] // 8), form["dtype"])
        words[:, : codes[0].size] = codes.reshape(BATCH, -1)
        return dict(zip(plios, self._adapt(name, [words.tobytes(), *[b""] * len(plios)])[1:], strict=True))

    def collected(self, streams):
        form, (name, plios) = self.facts["streams"][1], list(self.plios.items())[1]
        words = self._adapt(name, [b"", *(streams[plio].tobytes() for plio in plios)])[0]
        codes = words.view(form["dtype"]).reshape(BATCH, -1)[:, : form["shape"][0]]
        return (codes.astype(np.int64) - form["zero_points"]) * form["scales"]


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    return {
        "jets": Embedded(tmp_path_factory.mktemp("jets"), 1, name="jets", region=(5, 0, 2, 1), copies=2),
        "taus": Embedded(tmp_path_factory.mktemp("taus"), 2, name="taus", region=(7, 1, 3, 3), optlevel=1),
    }


@pytest.mark.slow
def test_two_models_share_an_array_and_take_plain_words(pair):
    files = {"both.h": "".join(f'#include "{name}/src/graph.h"\n' for name in pair)}
    files["both.h"] += "struct Both : adf::graph { jets_graph jets; taus_graph taus; };\n"
    for name, each in pair.items():
        sources = each.model.artifact.program.sources
        files |= {f"{name}/{path}": text for path, text in sources.items() if path.startswith("src/")}
    # One translation unit stands for the tools' several, so the headers that both have are read once.
    for path in [path for path in files if path.startswith("taus/src/kernels/") and path.endswith(".h")]:
        if files.get(path.replace("taus", "jets", 1)) == files[path]:
            files[path] = f'#include "../../../{path.replace("taus", "jets", 1)}"\n'
    units = [*(path for path in files if path.endswith(".cpp")), "both.h"]
    with Simulator(files, graph="Both", units=units, device=VEK280) as both:
        assert rules.check(both.netlist, VEK280) == []
        weights = chain.from_iterable(
            (each.model.artifact.program.weights[parameter_key(end)] for end, _ in each.netlist.parameters())
            for each in pair.values()
        )
        for (end, _), values in zip(both.netlist.parameters(), weights, strict=True):
            both.update(end, values)
        results = both.run(1, pair["jets"].dealt(DATA[:BATCH]) | pair["taus"].dealt(DATA[:BATCH]))
    for each in pair.values():
        np.testing.assert_allclose(each.collected(results), each.model(DATA[:BATCH]), rtol=1e-6)
        column, row, width, height = each.model.artifact.options.region
        tiles = [kernel.tile for kernel in each.netlist.kernels]
        assert all(0 <= x.column - column < width and 0 <= x.row - row < height for x in tiles)


def test_the_latency_counts_the_wait_for_the_samples_that_share_a_copy(pair):
    jets = pair["jets"]
    profile = jets.model.profile()
    assert (profile.span, profile.host_ops) == ("from sample to result", ())
    assert jets.facts["samples_per_second"] == profile.samples_per_second
    slow = tilewright.compile(
        masked_set(1), target="vek280", calibrate=DATA, io="stream", batch=BATCH, copies=2, max_tiles=2,
        name="jets", region=(5, 0, 2, 1), min_rate=1e6,
    )  # fmt: skip
    extra = tilewright.load(slow).profile().system_latency_us - profile.system_latency_us
    assert extra == pytest.approx(1 - 1e6 / profile.samples_per_second)


def test_what_needs_a_host_is_refused():
    b = Builder("pick")
    best = b.top_k(b.matmul(b.input("x", (1, 8)), b.constant(np.eye(8), DType.F32)), 3)
    with pytest.raises(tilewright.Refusal, match="--io stream has none"):
        tilewright.compile(graph_of(best), target="vek280", io="stream")
