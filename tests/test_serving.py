from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest
import torch
import transformers

import efface
from efface.integrations.onnx import to_onnx
from efface.integrations.torch import EraserModule, erase_inside
from tests.data import ROOT, assert_agrees, coin, fast, noise, two_classes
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


def whitened_accuracy(rows, z):
    """Least squares in float64 reads a direction however small its variance is."""
    design, half = np.c_[rows.astype(float), np.ones(len(rows))], len(rows) // 2
    weights = np.linalg.lstsq(design[:half], 2 * z[:half] - 1, rcond=1e-13)[0]
    return np.mean((design[half:] @ weights > 0) == z[half:])


@pytest.mark.parametrize("back_end", ["onnx", "torch"])
def test_a_linear_eraser_leaves_no_trace_of_its_score(back_end):
    z = coin(4000)
    rows = (noise(4000, 4) + np.outer(2 * z - 1, [9, -5, 7, 3])).astype(np.float32)
    eraser = efface.LEACE().fit(rows, sensitive_features=z).eraser_
    in_float32 = eraser.steps[0].converted(lambda array: array.astype(np.float32))
    assert whitened_accuracy(in_float32(rows), z) > 0.6
    if back_end == "onnx":
        session = onnxruntime.InferenceSession(to_onnx(eraser).SerializeToString())
        served = session.run(None, {"vectors": rows})[0]
    else:
        served = EraserModule(eraser)(torch.tensor(rows)).numpy()
    assert served.dtype == np.float32 and whitened_accuracy(served, z) < 0.53


class Tf32(torch.overrides.TorchFunctionMode):
    """As on a GPU, the factors of a float32 product keep 10 bits of their mantissa."""

    def __torch_function__(self, function, types, arguments=(), options=None):
        if "matmul" in function.__name__ and arguments[0].dtype == torch.float32:
            arguments = [(each.view(torch.int32) & -(2**13)).view(torch.float32) for each in arguments]
        return function(*arguments, **options or {})


@pytest.mark.parametrize("name", ["leace", "igbp", "codebook"])
def test_reduced_precision_does_not_change_the_result(erasers, name):
    module, rows = EraserModule(erasers[name]), torch.tensor(X)
    expected = module(rows)
    with Tf32():
        assert not torch.equal(rows @ torch.eye(12), rows)
        assert torch.equal(module(rows), expected)
    with torch.autocast("cpu"):
        assert torch.equal(module(rows), expected)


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


def compile_whole(model):
    return torch.compile(model, backend="eager", fullgraph=True)


def compile_forward(model):
    model.forward = torch.compile(model.forward, backend="eager")
    return model


def compile_each_block(model):
    """The blocks then share their compiled code, though only one of them is hooked."""
    for block in model:
        block.compile(backend="eager")
    return model


@pytest.mark.parametrize("compiled", [compile_whole, compile_forward, compile_each_block])
@torch.no_grad()
def test_a_compiled_model_is_erased_in_any_thread_until_the_hook_is_removed(erasers, compiled, monkeypatch):
    class Block(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = torch.nn.Tanh()

        def forward(self, rows):
            return self.inner(rows)

    # As in a process that has not yet hooked anything.
    monkeypatch.setattr(torch._dynamo.config._config["skip_nnmodule_hook_guards"], "default", True)
    model, rows = torch.nn.Sequential(Block(), Block()), torch.tensor(X)
    call = compiled(model)
    with ThreadPoolExecutor(1) as server:
        plain = server.submit(call, rows).result()
        for name in ("leace", "codebook"):
            with erase_inside(model[1].inner, erasers[name]):
                assert_agrees(server.submit(call, rows).result().numpy(), erasers[name](plain.numpy()))
            assert torch.equal(server.submit(call, rows).result(), plain)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_a_layer_that_would_never_run_its_hook_is_refused(erasers):
    model, rows = torch.nn.Sequential(torch.nn.Linear(12, 12)), (torch.tensor(X),)
    for layer in (
        torch.nn.ModuleList(model),
        torch.jit.trace(model, rows).get_submodule("0"),
        torch.export.export(model, rows).module().get_submodule("0"),
    ):
        with pytest.raises(efface.InputError, match="never called"):
            erase_inside(layer, erasers["leace"])


def test_no_square_weight_is_transposed_in_the_graph():
    """OpenVINO confuses a square weight with its transpose, if both are made from one constant."""
    rows, z, _ = two_classes()
    estimator = fast()["igbp"].set_params(hidden=("input",))
    for eraser in (
        estimator.fit(rows, sensitive_features=z).eraser_,
        efface.load(ROOT / "tests/saved/format-4.safetensors"),
    ):
        graph = to_onnx(eraser).graph
        square = {
            weight.name
            for weight in graph.initializer
            if len(weight.dims) == 2 and len(set(weight.dims)) == 1
        }
        widened = {node.output[0] for node in graph.node if square & set(node.input)}
        assert widened and not any(
            widened & set(node.input) for node in graph.node if node.op_type == "Transpose"
        )


SMALL_MODEL = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
TOKENS = torch.tensor([[1, 2, 3], [4, 5, 6]])


@pytest.fixture(scope="module")
def eraser_of_eight():
    X = np.random.default_rng(0).normal(size=(200, 8))
    return efface.LEACE().fit(X, sensitive_features=X[:, 0] > 0).eraser_


@pytest.mark.parametrize("return_dict", [True, False])
@torch.no_grad()
def test_a_classifier_reads_the_erased_states_of_its_encoder(eraser_of_eight, return_dict):
    config = transformers.BertConfig(vocab_size=10, initializer_range=0.5, **SMALL_MODEL)
    model = transformers.BertForSequenceClassification(config).eval()
    pooled = model.bert.pooler(EraserModule(eraser_of_eight)(model.bert(TOKENS).last_hidden_state))
    assert not torch.allclose(model(TOKENS).logits, model.classifier(pooled), atol=1e-3)
    with erase_inside(model.bert, eraser_of_eight):
        torch.testing.assert_close(model.bert(TOKENS, return_dict=return_dict)[1], pooled)
        torch.testing.assert_close(model(TOKENS).logits, model.classifier(pooled))


@torch.no_grad()
def test_a_pooled_output_that_cannot_be_computed_again_is_withheld(eraser_of_eight):
    model = transformers.CLIPTextModel(transformers.CLIPTextConfig(**SMALL_MODEL)).eval()
    assert model(TOKENS).pooler_output is not None
    with erase_inside(model, eraser_of_eight):
        assert model(TOKENS).pooler_output is None
