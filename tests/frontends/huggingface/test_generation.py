"""Text generation, from a model of the transformers library to tokens from the emitted kernels."""

import json
from pathlib import Path

import numpy as np
import pytest

import tilewright
from support.language_models import DECODERS, SETTINGS, VOCABULARY, greedy, logits_of, prompt, tiny
from support.neuron_sdk import install
from tilewright.cli.main import main
from tilewright.passes import loops
from tilewright.runtime.text import TextGenerator
from tilewright.targets.neuron import capacity
from tilewright.targets.neuron.graph import parallel

pytestmark = pytest.mark.frameworks
torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")


@pytest.fixture(autouse=True)
def three_layers_are_a_loop(monkeypatch):
    monkeypatch.setattr(loops, "_LEAST_NODES_SAVED", 1)


def compiled(model, **options):
    usual = {
        "target": "trn2",
        "task": "text-generation",
        "max_length": 32,
        "buckets": (8,),
        "auto_cast": "none",
    }
    return tilewright.compile(model, **usual | options)


@pytest.fixture(scope="module")
def llama():
    model = tiny("llama")
    return model, tilewright.load(compiled(model, buckets=(4, 8)))


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("kind", SETTINGS)
def test_each_architecture_gives_pytorchs_tokens(kind, ranks):
    model, rows = tiny(kind), [prompt(7), prompt(2)]
    if kind == "whisper":
        rows = [np.random.default_rng(n).standard_normal((8, 20), np.float32) for n in range(2)]
    artifact = compiled(model, tensor_parallel=ranks, batch=2, buckets=() if kind == "whisper" else (8,))
    found = tilewright.load(artifact).generate(rows, 4)
    start = model.config.decoder_start_token_id if kind not in DECODERS else None
    wanted = [greedy(model, row, 4) if kind in DECODERS else greedy(model, [start], 4, row) for row in rows]
    assert [row.tolist() for row in found] == wanted
    if ranks > 1 and kind in DECODERS:
        kinds = [layer.kind for layer in artifact.program.summary.layers if " x3" in layer.name]
        assert [kind for kind in kinds if kind.startswith("all_")] == ["all_reduce"] * 2


@pytest.mark.parametrize("changes", [{"relative": "olmo2"}, {"hidden_size": 32}])
def test_ranks_divide_the_cache_though_the_new_keys_are_whole(changes):
    """OLMo 2 normalizes its keys over all heads, and a small matrix is not worth dividing."""
    model, tokens = tiny("llama", **changes), prompt(5)
    artifact = compiled(model, tensor_parallel=2)
    assert {port["shape"][1] for port in artifact.program.plan["state"]} == {1}
    assert tilewright.load(artifact).generate(tokens, 3).tolist() == greedy(model, tokens, 3)


@pytest.mark.parametrize(
    ("kind", "options"), [("qwen2", {"tensor_parallel": 4}), ("mixtral", {"target": "inf2"})]
)
def test_logits_in_bf16(kind, options):
    model, tokens = tiny(kind), prompt(7)
    call = TextGenerator(compiled(model, auto_cast=None, max_length=1024, **options)).session()
    ids = np.pad(tokens[:5], (0, 3))[None]
    found = [call("prefill_8", {"input_ids": ids, "last": np.array([4])})["logits"][0]]
    found += [
        call("decode", {"input_ids": tokens[None, [n]], "positions": np.array([n])})["logits"][0]
        for n in (5, 6)
    ]
    for ours, theirs in zip(found, logits_of(model, tokens)[4:], strict=True):
        assert ours @ theirs / np.linalg.norm(ours) / np.linalg.norm(theirs) > 0.999


@pytest.mark.parametrize(("kind", "is_loop"), [("llama", True), ("gpt2", False), ("mixtral", True)])
def test_ranks_divide_the_tokens_of_a_long_prompt(kind, is_loop, monkeypatch):
    monkeypatch.setattr(parallel, "_LEAST_NARROWED_BYTES", 1)
    monkeypatch.setattr(loops, "_LEAST_NODES_SAVED", 1 if is_loop else 1000)
    model, rows = tiny(kind), [prompt(30), prompt(9)]
    artifact = compiled(model, tensor_parallel=2, batch=2, max_length=40, buckets=(32,))
    assert "ncc.reduce_scatter" in artifact.entries["prefill_32"].sources["kernels.py"]
    assert [x.tolist() for x in tilewright.load(artifact).generate(rows, 2)] == [
        greedy(model, x, 2) for x in rows
    ]


@pytest.mark.parametrize("optlevel", [1, 2])
def test_gathered_tokens_are_transposed_once(optlevel, monkeypatch):
    monkeypatch.setattr(parallel, "_LEAST_NARROWED_BYTES", 1)
    model, rows = tiny("llama", hidden_size=256, num_hidden_layers=2), [prompt(150), prompt(9)]
    artifact = compiled(model, tensor_parallel=2, batch=2, max_length=170, buckets=(160,), optlevel=optlevel)
    assert "transposed once" in artifact.entries["prefill_160"].sources["kernels.py"]
    found = tilewright.load(artifact).generate(rows, 1)
    assert [x.tolist() for x in found] == [greedy(model, x, 1) for x in rows]


def test_any_prompt_that_fits_the_cache(llama):
    model, net = llama
    for length in (1, 4, 11):
        assert net.generate(prompt(length), 2).tolist() == greedy(model, prompt(length), 2)
    both = np.stack([prompt(3), prompt(3, seed=1)])
    assert net.generate(torch.tensor(both), 1).tolist() == [greedy(model, row, 1) for row in both]
    assert net.generate(prompt(3), 0).tolist() == prompt(3).tolist()


def test_sampling_follows_its_seed(llama):
    model, net = llama
    heard = []
    first = net.generate(prompt(3), 4, temperature=2, seed=1, on_token=lambda _, token: heard.append(token))
    assert (
        first.tolist() == net.generate(prompt(3), 4, temperature=2, seed=1).tolist() == [*prompt(3), *heard]
    )
    assert first.tolist() != net.generate(prompt(3), 4, temperature=2, seed=2).tolist()
    assert net.generate(prompt(3), 2, top_k=1, seed=5).tolist() == greedy(model, prompt(3), 2)


def test_a_row_ends_at_its_stop_token():
    model, rows = tiny("gpt2"), np.stack([prompt(4), prompt(4, seed=3)])
    model.generation_config.eos_token_id = greedy(model, rows[0], 1)[-1]
    wanted = model.generate(torch.tensor(rows), max_new_tokens=3, do_sample=False).tolist()
    assert wanted[0][-2:] == [0, 0]
    assert tilewright.load(compiled(model, batch=2)).generate(rows, 3).tolist() == wanted


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"inputs": prompt(40)}, "do not fit the cache of 32.*Shorten the prompt"),
        ({"inputs": prompt(30), "max_new_tokens": 3}, "Ask for at most 2"),
        ({"inputs": [VOCABULARY]}, "outside the vocabulary"),
        ({"inputs": []}, "not an array of token ids"),
        ({"inputs": [0.5]}, "not a row of token ids"),
        ({"inputs": "text"}, "has no tokenizer"),
        ({"inputs": [1], "top_p": 0}, "top_p cannot be 0"),
        ({"inputs": [1], "decoder_input_ids": [1]}, "has no encoder"),
    ],
)
def test_bad_requests(llama, arguments, message):
    with pytest.raises(tilewright.Refusal, match=message):
        llama[1].generate(**arguments)


def test_the_callers_model_is_left_alone():
    model = tiny("mixtral").train()
    before = model.config.to_dict(), model.config._attn_implementation, logits_of(model, prompt(4))
    compiled(model)
    assert model.training
    np.testing.assert_equal(
        (model.config.to_dict(), model.config._attn_implementation, logits_of(model, prompt(4))), before
    )


@pytest.fixture
def folder(tmp_path):
    import tokenizers

    tiny("mixtral").to(torch.bfloat16).save_pretrained(tmp_path / "model", max_shard_size="200KB")
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"w{n}": n for n in range(VOCABULARY)}, "w0"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(tmp_path / "model")
    return tmp_path / "model"


def test_from_a_folder_to_the_terminal(folder, tmp_path, capsys):
    out, flags = (
        str(tmp_path / "out.twx"),
        ["--task", "text-generation", "--max-length", "32", "--auto-cast", "none"],
    )
    assert main(["compile", str(folder), "--target", "trn2", "-o", out, "--buckets", "4,8", *flags]) == 0
    stored = sum(path.stat().st_size for path in folder.glob("*.safetensors"))
    weights = tilewright.load(out).profile().hbm_bytes
    assert 2 * stored < weights < 2.5 * stored
    capsys.readouterr()
    assert main(["generate", out, "--prompt", "w5 w9", "--max-new-tokens", "3"]) == 0
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    assert capsys.readouterr().out == " ".join(f"w{n}" for n in greedy(model, [5, 9], 3)) + "\n"
    assert main(["profile", out, "--json"]) == 0
    profile = json.loads(capsys.readouterr().out)
    assert profile["roofline_us"] < profile["token_us"]
    assert list(profile["prefill_us"]) == ["4", "8"]


def test_sized_without_weights_and_filled_later(folder, tmp_path):
    (tmp_path / "bare").mkdir()
    (tmp_path / "bare/config.json").write_bytes((folder / "config.json").read_bytes())
    compiled(tmp_path / "bare", no_weights=True, tensor_parallel=2).save(tmp_path / "bare.twx")
    net, full = tilewright.load(tmp_path / "bare.twx"), tilewright.load(compiled(folder, tensor_parallel=2))
    assert net.profile().token_us == full.profile().token_us
    with pytest.raises(tilewright.Refusal, match="absent"):
        net.generate(prompt(3), 1)
    net.load_weights(folder)
    assert net.generate("w3 w4", 2) == full.generate("w3 w4", 2)
    with pytest.raises(tilewright.Refusal, match="has no tokens"):
        net.generate("")


def test_a_model_that_is_too_large_is_told_how_many_ranks_it_needs():
    config = transformers.LlamaConfig(
        hidden_size=8192, intermediate_size=28672, num_attention_heads=64, num_hidden_layers=20
    )
    with torch.device("meta"):
        model = transformers.LlamaForCausalLM(config)
    with pytest.raises(tilewright.Refusal, match="meta device"):
        compiled(model)
    options = {"no_weights": True, "target": "inf2", "auto_cast": None}
    with pytest.raises(tilewright.Refusal, match="fits is --tensor-parallel 4"):
        compiled(model, **options)
    artifact = compiled(model, tensor_parallel=4, **options)
    assert 1.0e10 < capacity.hbm_bytes([artifact.program, *artifact.entries.values()]) < 1.05e10


def edit_config(folder, **changes):
    (folder / "config.json").write_text(
        json.dumps(json.loads((folder / "config.json").read_text()) | changes)
    )


def with_own_code(folder):
    (folder / "own.py").write_text("raise SystemExit('the code of the folder ran')")
    edit_config(folder, model_type="own", auto_map={"AutoConfig": "own.Config"})


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda folder: min(folder.glob("*.safetensors")).unlink(), "is listed in .* but is missing"),
        (
            lambda folder: (x := min(folder.glob("*.safetensors"))).write_bytes(x.read_bytes()[:-9]),
            "truncated",
        ),
        (lambda folder: (folder / "tokenizer.json").write_text("{"), "tokenizer cannot be read"),
        (lambda folder: (folder / "config.json").unlink(), "not a folder with a config.json"),
        (lambda folder: edit_config(folder, num_hidden_layers=4), "lacks the weights"),
        (lambda folder: edit_config(folder, num_hidden_layers=20_000), "the limit is 2,000"),
        (lambda folder: edit_config(folder, model_type="vit"), "does not generate text"),
        (with_own_code, "names the architecture 'own'"),
    ],
)
def test_bad_folders(folder, spoil, message):
    spoil(folder)
    with pytest.raises(tilewright.Refusal, match=message):
        compiled(folder)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [("bloom", {"n_layer": 1}), ("gemma2", {"num_hidden_layers": 1}), ("mamba", {"num_hidden_layers": 1})],
)
def test_other_kinds_of_attention_are_refused(kind, settings):
    config = transformers.AutoConfig.for_model(kind, vocab_size=32, hidden_size=32, **settings)
    with pytest.raises(tilewright.Refusal):
        compiled(transformers.AutoModelForCausalLM.from_config(config))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tensor_parallel": 4, "target": "trn1"}, "cannot connect 4 ranks.*1, 2, 8, 32"),
        ({"max_length": 65}, "only 64 positions"),
        ({"buckets": (33,)}, "lengths from 2 to"),
        ({"target": "vek280"}, "only to Neuron"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(tilewright.Refusal, match=message):
        compiled(tiny("gpt2"), **options)


def test_a_bucket_whose_mask_is_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr("tilewright.limits.TENSOR_ELEMENTS", 100_000)
    with pytest.raises(tilewright.Refusal, match="a bucket of 400 needs a mask"):
        compiled(tiny("llama"), max_length=512, buckets=(400,))


def test_a_cache_beyond_the_limit_is_refused_before_tracing():
    with pytest.raises(tilewright.Refusal, match="the limit is 2,097,152"):
        compiled(tiny("llama", max_position_embeddings=10**8), max_length=10**7)


def test_the_exported_package_generates_from_one_copy_of_the_weights(folder, tmp_path, monkeypatch):
    net, out = tilewright.load(compiled(folder, tensor_parallel=2)), tmp_path / "out"
    wanted, sdk = net.generate("w5 w9", 3), install(tmp_path, monkeypatch)
    assert net.build(out) == [out / "model.neff", out / "prefill_8.neff"]
    done = sdk.run(sdk.runtime_python, "-m", "neuron_model.complete", "w5 w9", "--max-new-tokens", 3, cwd=out)
    assert done.stdout.strip() == wanted
    assert {event["name"] for event in sdk.events("write")} == {"input_ids", "positions"}
    held = 2 * sum(path.stat().st_size for path in folder.glob("*.safetensors"))
    assert (out / "neuron_model/weights.bin").stat().st_size < 1.3 * held

    tilewright.load(compiled(folder, no_weights=True)).export(tmp_path / "bare")
    assert not (tmp_path / "bare/neuron_model/weights.bin").exists()


@pytest.mark.parametrize("kind", ["qwen2", "t5", "whisper"])
def test_check_holds_the_logits_to_pytorchs(kind):
    model = tiny(kind)
    artifact = compiled(model, batch=2, buckets=() if kind == "whisper" else (8,))
    report = tilewright.check(artifact, model)
    assert report.passed and "logits of decode" in [finding.layer for finding in report.findings]
    if kind == "qwen2":
        model.model.layers[1].self_attn.v_proj.weight.data *= 1.05
        assert len(tilewright.check(artifact, model, prompt(10)).failures) == 2


def test_layers_with_position_biases_of_their_own_do_not_share_them():
    model = tiny("t5", relative="umt5", num_layers=8)
    assert tilewright.check(compiled(model, optlevel=1), model).passed


def test_the_other_commands_take_an_artifact_that_generates(folder, cli):
    compiled(folder, auto_cast=None).save("net.twx")
    assert "Layers of prefill_8" in cli("inspect net.twx").out
    assert json.loads(cli("inspect net.twx --json").out)["generation"]["max_length"] == 32
    cli(["report", "net.twx", "--model", str(folder), "-o", "page.html"])
    assert "Contract kept" in Path("page.html").read_text()
