"""Models of the transformers library that are compiled for one call, with no task."""

import numpy as np
import pytest

import tilewright
from support.language_models import prompt, tiny
from support.readers import assert_computes, normal
from tilewright.frontends import pytorch, read_model

pytestmark = pytest.mark.frameworks
torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")

SIZES = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2}


def made(kind, head, **settings):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, initializer_range=0.2, **settings)
    return getattr(transformers, f"AutoModel{head}").from_config(config).eval()


def tokens(length, *names):
    mask = np.arange(length) < np.array([[length], [length - 2]])
    given = {"input_ids": np.stack([prompt(length), prompt(length, 1)]), "attention_mask": mask.astype(int)}
    return given | dict.fromkeys(names, given["input_ids"] % 2)


def results(model, given):
    with torch.no_grad():
        found = model(**{name: torch.tensor(x) for name, x in given.items()})
    return {name: y.numpy() for name, y in found.items() if torch.is_tensor(y)}


def test_an_encoder_is_sized_without_weights_and_then_runs_in_buckets(tmp_path):
    model = made("bert", "ForTokenClassification", vocab_size=97, **SIZES)
    model.save_pretrained(tmp_path)
    options = {"target": "trn2", "auto_cast": "none", "buckets": (8, 16), "batch": 2}
    net = tilewright.load(tilewright.compile(tmp_path / "config.json", no_weights=True, **options))
    assert net.profile().latency_us > 0
    with pytest.raises(tilewright.Refusal, match="has no weights"):
        tilewright.check(net, tmp_path)
    net.load_weights(tmp_path)
    for given in (tokens(length, "token_type_ids") for length in (5, 11)):
        np.testing.assert_allclose(net.run(given)["logits"], results(model, given)["logits"], atol=1e-4)
    assert tilewright.check(net, tmp_path, given).passed


@pytest.mark.parametrize("kind", ["mistral", "gpt2"])
def test_a_causal_model_is_traced_with_its_mask(kind, monkeypatch):
    monkeypatch.setattr(pytorch, "FORMAT", None)
    model, given = tiny(kind), tokens(9)
    graph = read_model(model, input_shape={"input_ids": (2, 9)})
    assert_computes(graph, given.values(), results(model, given).values(), tolerance=1e-4)


def test_what_the_tracer_lacks_goes_through_the_exporter(tmp_path):
    model = made("resnet", "ForImageClassification", depths=[1], hidden_sizes=[8], embedding_size=4)
    model.save_pretrained(tmp_path)
    with pytest.raises(tilewright.Refusal, match="--input-shape pixel_values=1,3,SIZE,SIZE"):
        read_model(tmp_path)
    x = normal(1, 3, 16, 16)
    graph = read_model(tmp_path, input_shape={"pixel_values": x.shape})
    assert_computes(graph, [x], results(model, {"pixel_values": x}).values(), tolerance=1e-4)
    with pytest.raises(tilewright.Refusal, match="Leave out --no-weights"):
        read_model(tmp_path, input_shape={"pixel_values": x.shape}, no_weights=True)


def test_a_cache_among_the_examples_is_refused_and_other_objects_are_left_alone():
    given = {"input_ids": torch.tensor(prompt(3))[None], "past_key_values": transformers.DynamicCache()}
    with pytest.raises(tilewright.Refusal, match="'past_key_values': is a DynamicCache"):
        read_model(tiny("llama"), example_inputs=given)
    assert given["past_key_values"].get_seq_length() == 0

    class Notes:
        last = None

    def forward(self, x, notes):
        notes.last = x * 2
        return notes.last

    notes, x = Notes(), normal(2, 3)
    graph = read_model(type("Net", (torch.nn.Module,), {"forward": forward})(), example_inputs=(x, notes))
    assert_computes(graph, [x], [x * 2])
    assert notes.last is None
