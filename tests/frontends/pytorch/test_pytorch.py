import json
import sys
import zipfile
from collections import namedtuple

import numpy as np
import pytest

from support.fuzz import count_refusals, damaged_json
from support.readers import assert_computes, normal, problems_of
from tilewright.errors import Refusal
from tilewright.frontends import read_model
from tilewright.frontends.request import Request
from tilewright.ir import ops
from tilewright.passes import canonicalize

pytestmark = pytest.mark.frameworks
Pair = namedtuple("Pair", ["best", "place"])


@pytest.fixture(scope="module")
def torch():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    return torch


def module_of(torch, function, **layers):
    module = type("Net", (torch.nn.Module,), {"forward": function})()
    for name, layer in layers.items():
        setattr(module, name, layer)
    return module


def results(torch, model, *args, **kwargs):
    with torch.no_grad():
        return [
            x.numpy() for x in torch.utils._pytree.tree_leaves(model(*args, **kwargs)) if torch.is_tensor(x)
        ]


def test_a_network_in_training_mode_is_read_for_inference_and_left_as_it_was(torch):
    nn = torch.nn

    def forward(self, image):
        tokens = self.stem(image).flatten(2).transpose(1, 2)
        first, second = self.memory(self.encoder(tokens))[0].chunk(2, -1)
        return sum((first * second.sigmoid()).unbind(1))

    stem = nn.Sequential(
        nn.Conv2d(3, 8, 3, padding=1, padding_mode="reflect"), nn.BatchNorm2d(8), nn.ReLU(inplace=True),
        nn.MaxPool2d(2), nn.ConvTranspose2d(8, 8, 2, 2), nn.GroupNorm(2, 8), nn.SiLU(), nn.Dropout(),
        nn.Upsample(scale_factor=2, mode="bilinear"), nn.AdaptiveAvgPool2d(2),
    )  # fmt: skip
    encoder = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True)
    model = module_of(torch, forward, stem=stem, encoder=encoder, memory=nn.LSTM(8, 6, batch_first=True))
    stem[1].running_mean.normal_()
    graph = read_model(model, example_inputs=normal(1, 3, 8, 8), batch=2)
    assert all(module.training for module in model.modules())
    assert (graph.name, list(graph.inputs), list(graph.outputs)) == ("Net", ["image"], ["output"])
    layers = {
        node.layer for node in canonicalize(graph).nodes if isinstance(node.op, ops.Conv | ops.Attention)
    }
    assert layers == {"stem.0", "stem.4", "encoder.self_attn"}
    x = normal(2, 3, 8, 8)
    assert_computes(graph, [x], results(torch, model.eval(), torch.tensor(x)))


def test_ports_are_named_after_arguments_and_results(torch):
    def forward(self, add, pair, *, scale=1.0, unused=None):
        y = add + pair[0] * scale - pair[1]
        return {"add": y, "again": y, "top": Pair(*y.max(1)), "none": None, "same": add}

    x = torch.tensor(normal(2, 3))
    model, given = module_of(torch, forward), {"add": x, "pair": (x, x), "scale": 3.0, "unused": x}
    graph = read_model(model, example_inputs=given)
    assert list(graph.inputs) == ["add", "pair_0", "pair_1", "unused"]
    assert list(graph.outputs) == ["add", "again", "top_best", "top_place", "same"]
    a, b, c = (torch.tensor(normal(2, 3, seed=seed)) for seed in range(3))
    assert_computes(graph, [a, b, c, a], results(torch, model, a, (b, c), scale=3.0))


def test_every_unknown_operator_is_listed_with_its_layer(torch):
    first, second = (module_of(torch, lambda self, x, f=f: f(x)) for f in (torch.lgamma, torch.digamma))
    with pytest.raises(Refusal) as refusal:
        read_model(torch.nn.Sequential(first, torch.nn.ReLU(), second), example_inputs=torch.ones(2))
    assert "lgamma" in problems_of(refusal)["0"] and "digamma" in problems_of(refusal)["2"]


def test_what_cannot_be_exported_is_refused(torch):
    layer = torch.nn.Linear(4, 2)
    with pytest.raises(Refusal, match="example_inputs"):
        read_model(layer)
    with pytest.raises(Refusal, match="PyTorch cannot trace"):
        read_model(layer, example_inputs=torch.ones(1, 5))
    counter = module_of(torch, lambda self, x: x + self.calls.add_(1), calls=torch.nn.Buffer(torch.zeros(1)))
    with pytest.raises(Refusal, match=r"changes 'calls'"):
        read_model(counter, example_inputs=torch.ones(1))


@pytest.fixture(scope="module")
def saved(torch, tmp_path_factory):
    def forward(self, x, *, shift):
        with torch.no_grad():
            table = self.table * 2
        y = self.body(x).reshape(x.shape[0] * 3).clamp(min=float("-inf"))
        return {"y": y, "rest": (x.max(1)[1], x[:, [0, 2]], shift.split(1)[1] + table[0])}

    body = torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.ReLU(inplace=True))
    model = module_of(torch, forward, body=body, table=torch.randn(3, 2).t())
    dynamic = {"x": {0: torch.export.Dim("n", max=8)}, "shift": None}
    program = torch.export.export(
        model, (torch.ones(2, 4),), {"shift": torch.ones(2, 3)}, dynamic_shapes=dynamic
    )
    path = tmp_path_factory.mktemp("torch") / "net.pt2"
    torch.export.save(program, path)
    return model, program, path


@pytest.mark.parametrize("form", [1, 2], ids=["program", "file"])
def test_exported_programs(torch, saved, form, monkeypatch):
    monkeypatch.setattr(torch, "load", None)
    graph = read_model(saved[form], batch=5)
    assert (list(graph.inputs), list(graph.outputs)) == (["x", "shift"], ["y", "rest_0", "rest_1", "rest_2"])
    assert [node.layer for node in graph.nodes if isinstance(node.op, ops.MatMul)] == ["body.0"]
    x, shift = torch.tensor(normal(5, 4)), torch.tensor(normal(2, 3))
    assert_computes(graph, [x, shift], results(torch, saved[0], x, shift=shift))
    with pytest.raises(Refusal, match="exported for sizes from 0 to 8"):
        read_model(saved[form], batch=9)


def rewritten(path, ending, change):
    """A copy of the archive with one JSON member changed."""
    copy = path.with_name("changed.pt2")
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(copy, "w") as new:
        for name in old.namelist():
            content = old.read(name)
            new.writestr(name, json.dumps(change(json.loads(content))) if name.endswith(ending) else content)
    return copy


def test_a_file_is_only_data(saved):
    def retarget(document):
        document["graph_module"]["graph"]["nodes"][-1]["target"] = "builtins.print"
        return document

    def pickled(document):
        document["config"]["body.0.weight"]["use_pickle"] = True
        return document

    with pytest.raises(Refusal, match=r"'builtins\.print' is not supported"):
        read_model(rewritten(saved[2], "model.json", retarget))
    with pytest.raises(Refusal, match="in a pickle"):
        read_model(rewritten(saved[2], "weights_config.json", pickled))


def test_damaged_files_are_read_or_refused(saved):
    from tilewright.frontends.pytorch.archive import SavedProgram

    def damaged(seed):
        ending = "model.json" if seed % 4 else "config.json"
        return rewritten(saved[2], ending, lambda document: damaged_json(document, seed))

    assert count_refusals(lambda seed: SavedProgram(damaged(seed), Request()), range(200)) > 20
    assert count_refusals(lambda seed: read_model(damaged(seed)), range(6))
    short = saved[2].with_name("short.pt2")
    short.write_bytes(saved[2].read_bytes()[:-100])
    with pytest.raises(Refusal, match="truncated"):
        read_model(short)


@pytest.mark.parametrize("zipped", [True, False])
def test_a_pickled_checkpoint_is_refused_with_the_way_to_export_it(torch, tmp_path, zipped):
    torch.save({"w": np.ones(3)}, tmp_path / "net.pt", _use_new_zipfile_serialization=zipped)
    with pytest.raises(Refusal, match=r"(?s)pickled checkpoint.*torch\.export\.save"):
        read_model(tmp_path / "net.pt")


def test_a_missing_exporter_gives_its_install_command(torch, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(Refusal, match=r"'onnxscript' is needed.*pip install"):
        read_model(torch.nn.ReLU(), example_inputs=torch.ones(2))
