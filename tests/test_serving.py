import numpy as np
import onnxruntime
import pytest
import torch

from efface.integrations.torch import EraserModule, erase_inside
from tests.data import assert_agrees, fast, noise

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
    assert rows.grad.isfinite().all() and rows.grad.any()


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
