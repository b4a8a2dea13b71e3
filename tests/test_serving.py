import numpy as np
import onnxruntime
import pytest
import torch

import efface
from efface.integrations.torch import EraserModule, erase_inside
from tests.data import assert_agrees, fast, noise, two_classes
from tests.language_models import tiny

X = noise(500, seed=5)
NAMES = [*fast(), "deep", "entropy", "deep of three", "entropy of three"]


@pytest.mark.parametrize("name", NAMES)
def test_onnx_runtime_agrees_with_numpy(erasers, run, name):
    erasers[name].save("e")
    run("export e -o e.onnx")
    session = onnxruntime.InferenceSession("e.onnx")
    for rows in (X, X[:1]):
        assert_agrees(session.run(["erased"], {"vectors": rows})[0], erasers[name](rows))


@pytest.mark.parametrize("name", NAMES)
def test_torch_agrees_with_numpy_and_passes_gradients(erasers, name):
    rows = torch.tensor(X.reshape(5, 100, 12), requires_grad=True)
    erased = EraserModule(erasers[name])(rows)
    assert_agrees(erased.detach().numpy(), erasers[name](X).reshape(5, 100, 12))
    erased.square().sum().backward()
    assert rows.grad.isfinite().all() and rows.grad.any() == (name != "codebook")


def test_half_precision_keeps_its_type(erasers):
    rows = torch.tensor(X).bfloat16()
    erased = EraserModule(erasers["leace"]).bfloat16()(rows)
    torch.testing.assert_close(erased, torch.tensor(erasers["leace"](rows.float().numpy())).bfloat16())


@torch.no_grad()
def test_hook_erases_inside_a_model_until_removed(erasers):
    layer, rows = torch.nn.GRU(12, 12), torch.tensor(X[:50])
    plain, state = layer(rows)
    with erase_inside(layer, erasers["igbp"]):
        erased, same_state = layer(rows)
    assert_agrees(erased.numpy(), erasers["igbp"](plain.numpy()))
    assert torch.equal(same_state, state)
    assert torch.equal(layer(rows)[0], plain)
    assert not np.allclose(erased, plain)


def eraser_of(dimension, seed=0):
    X, z, _ = two_classes(200, dimension, seed)
    return efface.LEACE().fit(X + seed, sensitive_features=z).eraser_


@pytest.mark.parametrize("kind", ["gpt2", "bert", "llama"])
@torch.no_grad()
def test_hidden_states_are_erased_after_an_earlier_call_asked_for_them(kind):
    model, eraser, ids = tiny(kind)[0].base_model, eraser_of(24), torch.tensor([[7, 8, 9]])
    block = model.get_submodule({"gpt2": "h.0", "bert": "encoder.layer.0", "llama": "layers.0"}[kind])
    plain = model(ids, output_hidden_states=True).hidden_states
    for layer, index in ((block, 1), (model, -1)):
        with erase_inside(layer, eraser):
            erased = model(ids, output_hidden_states=True)
        assert_agrees(erased.hidden_states[index].numpy(), eraser(plain[index].numpy()))
        assert torch.equal(erased.last_hidden_state, erased.hidden_states[-1])


@torch.no_grad()
def test_nested_hooks_run_in_the_order_of_their_with_blocks():
    layer, first, second = torch.nn.Identity(), eraser_of(12, 1), eraser_of(12, 2)
    with erase_inside(layer, first), erase_inside(layer, second):
        assert_agrees(layer(torch.tensor(X)).numpy(), second(first(X)))
