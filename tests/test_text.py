"""With a real small model, downloaded once."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from sentence_transformers import SentenceTransformer
from transformers import AutoModel, AutoTokenizer

import efface
from efface.integrations.sentence_transformers import append_eraser
from efface.workflows import encode
from tests.data import MODEL, TEXTS, fast, two_classes


@pytest.fixture
def table(here):
    pd.DataFrame({"id": list("abcd"), "text": TEXTS}).to_csv("t.csv", index=False)


@pytest.mark.parametrize("pooling", ["", "--pooling mean"])
@torch.no_grad()
def test_plain_model_pools_as_transformers_does(run, table, pooling):
    tokenizer, model = AutoTokenizer.from_pretrained(MODEL), AutoModel.from_pretrained(MODEL)
    tokenizer.save_pretrained("plain")
    model.save_pretrained("plain")
    assert "1 rows" in run(f"encode t.csv --text text --model plain {pooling} -o v.parquet").err
    tokens = [model(**tokenizer(text, return_tensors="pt")).last_hidden_state[0] for text in TEXTS]
    out = pd.read_parquet("v.parquet")
    np.testing.assert_allclose(
        np.stack(out.embedding), [t.mean(0) if pooling else t[0] for t in tokens], atol=1e-4
    )
    assert out.id.tolist() == list("abcd")


def test_interrupted_encoding_resumes(run, here, table, monkeypatch):
    seen, real = [], encode.encode

    def interrupted(texts, spec):
        seen.append(texts)
        if len(seen) == 2:
            raise KeyboardInterrupt
        return real(texts, spec)

    monkeypatch.setattr(encode, "CHUNK_ROWS", 2)
    monkeypatch.setattr(encode, "encode", interrupted)
    run(f"encode t.csv --text text --model {MODEL} -o v.npy", expect=130)
    assert not (here / "v.npy").exists()
    run(f"encode t.csv --text text --model {MODEL} -o v.npy")
    assert seen == [TEXTS[:2], TEXTS[2:], TEXTS[2:]]
    np.testing.assert_allclose(np.load("v.npy"), SentenceTransformer(MODEL).encode(TEXTS), atol=1e-5)


def test_finetuning_pulls_the_tasks_classes_apart(run):
    texts = ["a red apple", "a green apple", "a red car", "a green car"]
    pd.DataFrame({"text": texts, "colour": ["red", "green"] * 2}).to_csv("t.csv")
    run(f"finetune t.csv --text text --task colour --model {MODEL} --steps 40 --learning-rate 0.005 -o tuned")
    run("encode t.csv --text text --model tuned -o v.npy")
    for vectors, nearest_to_red_apple in (
        (SentenceTransformer(MODEL).encode(texts), 1),
        (np.load("v.npy"), 2),
    ):
        assert 1 + (vectors[1:] @ vectors[0]).argmax() == nearest_to_red_apple


@pytest.mark.parametrize(("method", "linear"), [("leace", True), ("igbp", False)])
def test_appended_eraser_saves_and_reloads(here, method, linear):
    X, z, _ = two_classes(500, 384)
    eraser = fast()[method].fit(X / 20 + 0.01, sensitive_features=z).eraser_
    model = SentenceTransformer(MODEL)
    expected = eraser(model.encode(TEXTS))
    append_eraser(model, eraser).save("saved", create_model_card=False)
    assert ("efface" in json.loads((here / "saved/modules.json").read_text())[-1]["type"]) != linear
    np.testing.assert_allclose(
        SentenceTransformer("saved", trust_remote_code=not linear).encode(TEXTS), expected, atol=1e-4
    )


def test_wrong_model_or_width_is_refused(refuses, here, table, erasers):
    (here / "nothing").mkdir()
    assert refuses("encode t.csv --text text --model nothing -o v.npy", "Cannot load")
    with pytest.raises(efface.InputError, match="384"):
        append_eraser(SentenceTransformer(MODEL), erasers["leace"])
