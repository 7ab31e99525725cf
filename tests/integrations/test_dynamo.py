import pytest

import tilewright

pytestmark = pytest.mark.frameworks


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    torch.compiler.reset()
    return torch


@pytest.fixture
def compiled(monkeypatch):
    """The artifacts that the back end makes."""
    from tilewright.integrations import dynamo

    artifacts = []
    monkeypatch.setattr(
        dynamo, "load", lambda artifact: artifacts.append(artifact) or tilewright.load(artifact)
    )
    return artifacts


def on_trn2(torch, model):
    return torch.compile(model, backend="tilewright", options={"target": "trn2", "auto_cast": "none"})


def test_a_model_compiles_for_each_shape_and_follows_its_weights(torch, compiled):
    model = torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.BatchNorm1d(3), torch.nn.Tanh()).eval()
    fast = on_trn2(torch, model)
    with torch.inference_mode():
        for rows, count in [(2, 1), (2, 1), (5, 2)]:
            x = torch.randn(rows, 4)
            torch.testing.assert_close(fast(x), model(x))
            assert len(compiled) == count
        model[1].running_mean.data += 1
        torch.testing.assert_close(fast(x), model(x))
    assert [len(artifact.inputs) for artifact in compiled] == [1, 1, 1]


def test_changes_in_place_reach_the_caller_and_gradients_are_refused(torch, compiled):
    gain = torch.nn.Parameter(torch.tensor([2.0, 3.0]))
    x = torch.tensor([-1.0, 4.0])
    y = on_trn2(torch, lambda x: x.relu_() * gain)(x)
    assert (x.tolist(), y.tolist(), len(compiled)) == ([0, 4], [0, 12], 1)
    with pytest.raises(tilewright.Refusal, match="no gradients"):
        y.sum().backward()


def test_the_target_must_be_given(torch):
    with pytest.raises(Exception, match="needs a known target"):
        torch.compile(lambda x: x + 1, backend="tilewright")(torch.ones(2))


def test_a_missing_operator_runs_in_pytorch_between_compiled_parts(torch):
    layer = torch.nn.Linear(8, 8)

    def model(x):
        y = layer(x)
        corner = y[:, :2]
        z = torch.special.bessel_j0(y)
        corner.mul_(2)
        return y + z

    parts, x = [], torch.randn(3, 8)
    options = {"target": "trn2", "auto_cast": "none", "on_compile": parts.append}
    fast = torch.compile(model, backend="tilewright", options=options)
    with torch.no_grad(), pytest.warns(UserWarning, match="cannot compile special_bessel_j0 for") as warned:
        torch.testing.assert_close(fast(x), model(x))
        torch.testing.assert_close(fast(-x), model(-x))
    assert sum("Tilewright" in str(warning.message) for warning in warned) == 1
    assert len(parts) == 2 and all(part.profile().latency_us > 0 for part in parts)


def test_a_wrong_option_does_not_leave_the_model_to_pytorch(torch):
    options = {"target": "trn2", "auto_cast_type": "mxfp4"}
    with pytest.raises(tilewright.Refusal, match="cannot multiply mxfp4"):
        torch.compile(lambda x: x + 1, backend="tilewright", options=options)(torch.ones(2))
