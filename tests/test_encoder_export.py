"""The graph of an encoder and its eraser gives what `encode` and `apply` give, in other people's runtimes."""

import json
import runpy
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from transformers import AutoConfig, AutoTokenizer

import efface
from efface.text import export
from tests.data import ROOT, fast
from tests.language_models import tiny, topics

TEXTS, PETS = topics(200)
TEXTS[0] = " ".join(TEXTS[:10])  # it is cut at the limit


def served_by_fastembed(folder, texts, monkeypatch):
    Path("texts.txt").write_text("\n".join(texts), encoding="utf-8")
    monkeypatch.setattr(sys, "argv", ["", folder, "texts.txt", "served.npy"])
    monkeypatch.setattr("fastembed.text.custom_text_embedding.CustomTextEmbedding.SUPPORTED_MODELS", [])
    runpy.run_path(str(ROOT / "examples/serve_fastembed.py"))
    return np.load("served.npy")


@pytest.fixture
def fitted(run):
    """A model with every kind of module, and its vectors under settings that are not its defaults."""
    for part in tiny("bert", blocks=1):
        part.save_pretrained("bert")
    torch.manual_seed(0)
    parts = [modules.Transformer("bert"), modules.Pooling(24), modules.Dense(24, 16), modules.Normalize()]
    SentenceTransformer(modules=parts, truncate_dim=12).save("m", create_model_card=False)
    pd.DataFrame({"text": TEXTS, "pet": PETS}).to_csv("t.csv")
    Path("words.txt").write_text("nurse\nthe\n")
    run("encode t.csv --text text --model m --prompt each: --max-length 20 --redact words.txt -o v.parquet")
    run("fit v.parquet --attribute pet --method leace -o leace")
    return efface.load("leace")


def test_fastembed_serves_what_encode_and_apply_give(run, here, fitted, monkeypatch):
    X = np.stack(pd.read_parquet("v.parquet").embedding)
    for name in ("igbp", "codebook"):
        eraser = fast()[name].fit(X, sensitive_features=PETS).eraser_
        eraser.with_info(encoder=fitted.info["encoder"]).save(name)
    programs, exported = {}, export._exported

    def export_once(*arguments):  # tracing the encoder is most of the time
        return programs.get("m") or programs.setdefault("m", exported(*arguments))

    monkeypatch.setattr(export, "_exported", export_once)
    for name in ("leace", "igbp", "codebook"):
        monkeypatch.setattr(export, "MAX_BYTES", 0 if name == "igbp" else 10**9)
        run(f"export {name} --model m -o {name}-model")
        run(f"apply {name} v.parquet -o erased.npy")
        expected, served = np.load("erased.npy"), served_by_fastembed(f"{name}-model", TEXTS, monkeypatch)
        assert (
            np.quantile(np.abs(served - expected).max(1), 0.98) < 1e-4 and len(np.unique(served, axis=0)) > 1
        )
        assert (here / f"{name}-model/model.onnx_data").exists() == (name == "igbp")
    assert not list(here.glob("*-model/**/*.safetensors"))  # a server could fall back on unerased weights

    # Other servers tokenize with transformers, and pool the tokens themselves.
    tokens = AutoTokenizer.from_pretrained("codebook-model")(
        TEXTS, padding=True, truncation=True, return_tensors="np"
    )
    (states,) = onnxruntime.InferenceSession("codebook-model/model.onnx").run(
        ["last_hidden_state"], dict(tokens)
    )
    np.testing.assert_array_equal(states, np.broadcast_to(served[:, None], (200, 20, 12)))

    redacted = AutoTokenizer.from_pretrained("codebook-model")(
        ["THE Nurse sees", "sees", "nurses sees"]
    ).input_ids
    assert redacted[0] == redacted[1] != redacted[2]

    fitted.with_info(encoder=None).save("unrecorded")
    monkeypatch.setattr("tokenizers.normalizers.Prepend", lambda prompt: None)
    assert run("export unrecorded --model m --prompt each -o lost", expect=2).refused("other vectors than")
    assert not list(here.glob("*lost*"))


def test_an_export_that_would_serve_other_vectors_is_refused(refuses, here, fitted):
    (here / "m").rename("renamed")
    assert refuses("export leace --model renamed -o out", "model 'm', not 'renamed'")
    (here / "renamed").rename("m")
    assert refuses("export leace --model m --prompt a -o out", "prompt 'each:', not 'a'")
    assert refuses("export leace --model m --pooling cls -o out", "pooling 'mean', not 'cls'")
    assert refuses("export leace --model m -o m", "already exists")
    assert refuses("export leace --prompt a -o e.onnx", "--model")
    assert not (here / "out").exists()


@pytest.mark.parametrize("model_type", ["bert", "distilbert", "t5", "gpt2", "bloom", "xlnet"])
def test_the_configuration_has_what_text_embeddings_inference_requires(tmp_path, model_type):
    """Its parser also refuses a field that stands beside its alias."""
    model = mock.MagicMock(max_seq_length=128)
    config = model[0].auto_model.config = AutoConfig.for_model(model_type)
    export._write_settings(model, tmp_path)
    written = json.loads((tmp_path / "config.json").read_text())
    for name, alias in (("hidden_size", "n_embd"), ("num_hidden_layers", "n_layer")):
        assert [written[key] for key in (name, alias) if key in written] == [getattr(config, name)]
    assert {"max_position_embeddings", "max_trained_positions"} & set(written) and written["architectures"]
    assert AutoConfig.from_pretrained(tmp_path).hidden_size == config.hidden_size
