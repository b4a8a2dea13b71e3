"""With a real small model, downloaded once, and with tiny random ones."""

import json
import shutil
from contextlib import nullcontext
from functools import partial

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from transformers import AutoModel, AutoTokenizer

import efface
from efface.integrations.sentence_transformers import append_eraser
from efface.integrations.torch import erase_inside
from efface.workflows import encode
from tests.data import MODEL, ROOT, TEXTS, fast, two_classes
from tests.language_models import save_tiny, tiny, topics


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


def test_on_ray_the_encoder_stays_off_a_gpu_that_it_did_not_ask_for(run, here, monkeypatch):
    expected = tiny_encoder("m").encode(SHORT)
    (here / "in").mkdir()
    pd.DataFrame({"text": SHORT}).to_csv("in/t.csv")
    monkeypatch.setattr("efface.workflows.per_file.connected", lambda *_: nullcontext(map))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    run("encode in --text text --model m -o out --ray local")
    np.testing.assert_allclose(np.stack(pd.read_parquet("out").embedding), expected, atol=1e-5)


def test_finetuning_pulls_the_tasks_classes_apart(run):
    texts = ["a red apple", "a green apple", "a red car", "a green car"]
    pd.DataFrame({"text": texts, "colour": ["red", "green"] * 2}).to_csv("t.csv")
    run(f"finetune t.csv --text text --task colour --model {MODEL} --steps 16 --learning-rate 0.01 -o tuned")
    run("encode t.csv --text text --model tuned -o v.npy")
    for vectors, nearest_to_red_apple in (
        (SentenceTransformer(MODEL).encode(texts), 1),
        (np.load("v.npy"), 2),
    ):
        assert 1 + (vectors[1:] @ vectors[0]).argmax() == nearest_to_red_apple


def test_wrong_model_or_width_is_refused(refuses, here, table, erasers):
    (here / "nothing").mkdir()
    assert refuses("encode t.csv --text text --model nothing -o v.npy", "Cannot load")
    with pytest.raises(efface.InputError, match="384"):
        append_eraser(SentenceTransformer(MODEL), erasers["leace"])


SHORT = ["the cat sees the dog", "the nurse", "", "a dog helps"]


@pytest.fixture
def short_table(here):
    pd.DataFrame({"text": SHORT, "task": list("abab")}).to_csv("t.csv")


def tiny_encoder(folder, **options):
    """A sentence-transformers model: a tiny BERT, mean pooling and a dense layer."""
    save_tiny("bert", f"{folder}-bert")
    torch.manual_seed(0)
    parts = [modules.Transformer(f"{folder}-bert"), modules.Pooling(24, "mean"), modules.Dense(24, 24)]
    model = SentenceTransformer(modules=parts, **options)
    model.save(folder, create_model_card=False)
    return model


def eraser_of(dimension, method="leace"):
    X, z, _ = two_classes(300, dimension)
    return fast()[method].fit(X / 5, sensitive_features=z).eraser_


@pytest.mark.parametrize(("kind", "pooling"), [("gpt2", ""), ("gpt2", "--pooling last"), ("llama", "")])
@torch.no_grad()
def test_a_decoder_pools_what_has_seen_the_text(run, refuses, short_table, kind, pooling):
    model, tokenizer = tiny(kind)
    model.save_pretrained(kind)
    tokenizer.padding_side = "left"
    tokenizer.save_pretrained(kind)
    run(f"encode t.csv --text text --model {kind} {pooling} --batch-size 3 -o v.npy")
    states = [model.base_model(torch.tensor([tokenizer.encode(text or "[END]")]))[0][0] for text in SHORT]
    np.testing.assert_allclose(np.load("v.npy"), [s[-1] if pooling else s.mean(0) for s in states], atol=1e-4)
    assert refuses(f"encode t.csv --text text --model {kind} --pooling cls -o v.npy", "decoder")


def test_prompts_are_used_and_survive_pooling(run, short_table):
    model = tiny_encoder("prompted", prompts={"query": "each "}, default_prompt_name="query")
    pooled = SentenceTransformer(modules=list(model)[:2])
    for flags, expected in {
        "": model.encode([f"each {text}" for text in SHORT], prompt=""),
        "--prompt=": model.encode(SHORT, prompt=""),
        "--prompt=[MASK]": model.encode([f"[MASK]{text}" for text in SHORT], prompt=""),
        "--pooling mean": pooled.encode([f"each {text}" for text in SHORT]),
    }.items():
        assert (
            "expects a prompt" not in run(f"encode t.csv --text text --model prompted {flags} -o v.npy").err
        )
        np.testing.assert_allclose(np.load("v.npy"), expected, atol=1e-5)


def test_a_prompt_that_the_model_expects_is_missed_aloud(run, short_table):
    tiny_encoder("named", prompts={"query": "each "})
    shutil.copytree("named-bert", "e5-tiny")
    assert "'each '" in run("encode t.csv --text text --model named -o v.npy").err
    assert "'query: '" in run("encode t.csv --text text --model e5-tiny -o v.npy").err


def test_finetuning_trains_with_the_prompt_and_saves_it(run, short_table):
    tiny_encoder("m", prompts={"query": "each "}, default_prompt_name="query", truncate_dim=8)
    pd.DataFrame({"text": [f"each {text}" for text in SHORT], "task": list("abab")}).to_csv("typed.csv")
    line = "finetune {} --text text --task task --model m --steps 3 --learning-rate 0.1"
    run(line.format("t.csv") + " -o by-default")
    run(line.format("typed.csv") + " --prompt= -o by-hand")
    tuned = SentenceTransformer("by-default").encode(SHORT)
    np.testing.assert_allclose(tuned, SentenceTransformer("by-hand").encode(SHORT, prompt="each "), atol=1e-5)
    assert not np.allclose(tuned, SentenceTransformer("m").encode(SHORT), atol=1e-3)


def test_the_prompt_goes_from_encode_to_the_eraser_and_numbers_stay_numbers(run, here):
    tiny_encoder("m")
    texts, labels = topics(200)
    table = pd.DataFrame({"text": texts, "pet": labels, "age": range(200), "weight": 0.5, "zip": "007"})
    table.to_csv("t.csv", index=False)
    run("encode t.csv --text text --model m --prompt=each -o prompted.parquet")
    run("encode t.csv --text text --model m -o plain.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet("plain.parquet").drop(columns="embedding"), table)
    run("fit prompted.parquet --attribute pet --method leace -o e")
    assert efface.load("e").info["encoder"] == {
        "model": "m",
        "pooling": "mean",
        "prompt": "each",
        "max_length": 32,
    }
    assert "prompt '', not 'each'" in " ".join(run("check e plain.parquet", expect=1).out.split())


def reloaded(model, folder="saved"):
    model.save(folder, create_model_card=False)
    return SentenceTransformer(folder, trust_remote_code=True)


@pytest.mark.parametrize("method", ["leace", "codebook"])
def test_a_saved_model_is_erased_or_cannot_be_loaded(here, method):
    model, eraser = tiny_encoder("m"), eraser_of(24, method)
    expected = eraser(model.encode(SHORT))
    append_eraser(model, eraser)
    for folder in ("saved", "saved again"):
        model = reloaded(model, folder)
        np.testing.assert_allclose(model.encode(SHORT), expected, atol=1e-5)
        # Servers look for the encoder's configuration, tokenizer and weights at the top of the folder.
        files = {path.name for path in (here / folder).iterdir() if path.is_file()}
        assert files == {"config_sentence_transformers.json", "modules.json"}
        with pytest.raises((OSError, ValueError)):
            AutoModel.from_pretrained(folder)
    with pytest.raises(efface.InputError, match="no token_embeddings"):
        model.encode(SHORT, output_value="token_embeddings")
    before = (here / "m/config_sentence_transformers.json").read_text()
    with pytest.raises(efface.InputError, match="new folder"):
        model.save_pretrained("m")
    assert (here / "m/config_sentence_transformers.json").read_text() == before


@pytest.mark.parametrize("prompt", ["each ", ""])
def test_every_way_to_encode_uses_the_erasers_prompt(here, prompt):
    model = tiny_encoder("m", prompts={"query": "a ", "topic": "this "}, default_prompt_name="topic")
    eraser = eraser_of(24).with_info(encoder={"prompt": prompt})
    expected = eraser(model.encode(SHORT, prompt=prompt))
    with pytest.warns(efface.EffaceWarning, match="now the model's default, query"):
        append_eraser(model, eraser)
    for each in (model, reloaded(model)):
        for way in (
            each.encode,
            each.encode_query,
            each.encode_document,
            partial(each.encode, prompt_name="topic"),
        ):
            np.testing.assert_allclose(way(SHORT), expected, atol=1e-5)


def test_prompts_that_the_eraser_does_not_record_must_be_stated(here):
    model, eraser = tiny_encoder("m", prompts={"query": "a ", "document": "this "}), eraser_of(24)
    queries, documents = eraser(model.encode_query(SHORT)), eraser(model.encode_document(SHORT))
    with pytest.raises(efface.InputError, match="prompts="):
        append_eraser(model, eraser)
    append_eraser(model, eraser, prompts=["this ", "a "])
    for way, expected in {
        model.encode_query: queries,
        model.encode_document: documents,
        model.encode: documents,
    }.items():
        np.testing.assert_allclose(way(SHORT), expected, atol=1e-5)


def test_every_route_is_encoded_and_erased_or_the_model_is_refused(run, refuses, here):
    texts, labels = topics(100)
    pd.DataFrame({"text": texts}).to_csv("t.csv")
    torch.manual_seed(0)
    routes = [[modules.StaticEmbedding(tiny("bert")[1], embedding_dim=8)] for _ in range(2)]
    model = SentenceTransformer(modules=[modules.Router.for_query_document(*routes)])
    model.save("routed", create_model_card=False)
    assert "--route" in run("encode t.csv --text text --model routed -o documents.npy").err
    run("encode t.csv --text text --model routed --route query -o queries.npy")
    assert refuses("encode t.csv --text text --model routed --route title -o v.npy", "query, document")
    rows = np.r_[np.load("queries.npy"), np.load("documents.npy")]
    classes = [route + label for route in "qd" for label in labels]
    eraser = efface.LEACE().fit(rows, sensitive_features=classes).eraser_
    for stated in ([], ["document"]):
        with pytest.raises(efface.InputError, match="'query'"):
            append_eraser(model, eraser, routes=stated)
    model = reloaded(append_eraser(model, eraser, routes=["query", "document"]))
    for vectors in (model.encode_query(texts), model.encode_document(texts)):
        np.testing.assert_allclose(vectors[::2].mean(0), vectors[1::2].mean(0), atol=1e-5)


@pytest.mark.parametrize(
    ("name", "flags", "phrase"), [("m-bert", "", "'cls', not 'mean'"), ("m", "--pooling mean", "Dense")]
)
def test_a_model_that_pools_otherwise_than_encode_did_is_refused(run, name, flags, phrase):
    tiny_encoder("m")
    pd.DataFrame(dict(zip(["text", "pet"], topics(), strict=True))).to_csv("t.csv")
    run(f"encode t.csv --text text --model {name} {flags} -o v.parquet")
    run("fit v.parquet --attribute pet --method leace -o e")
    with pytest.raises(efface.InputError, match=phrase):
        append_eraser(SentenceTransformer(name), efface.load("e"))


def test_a_model_that_normalises_otherwise_than_the_fit_is_refused(here):
    model, (texts, labels) = tiny_encoder("m"), topics()
    normalising = SentenceTransformer(modules=[*model, modules.Normalize()])
    for fitted_on, other in ((model, normalising), (normalising, model)):
        eraser = efface.LEACE().fit(fitted_on.encode(texts), sensitive_features=labels).eraser_
        with pytest.raises(efface.InputError, match="normalise"):
            append_eraser(other, eraser)


def test_a_static_model_is_saved_where_model2vec_does_not_look(here):
    model = SentenceTransformer(modules=[modules.StaticEmbedding(tiny("bert")[1], embedding_dim=8)])
    expected = eraser_of(8)(model.encode(SHORT))
    model = reloaded(append_eraser(model, eraser_of(8)))
    np.testing.assert_allclose(model.encode_query(SHORT), expected, atol=1e-5)
    assert not [*here.glob("saved/*.safetensors"), *here.glob("saved/0_*/*.safetensors")]


def test_a_truncated_model_takes_an_eraser(here):
    model, eraser = tiny_encoder("m", truncate_dim=8), eraser_of(8, "igbp")
    expected = eraser(model.encode(SHORT))
    with erase_inside(model, eraser):
        np.testing.assert_allclose(model.encode(SHORT), expected, atol=1e-5)
    np.testing.assert_allclose(reloaded(append_eraser(model, eraser)).encode(SHORT), expected, atol=1e-5)


def test_sentence_transformers_modules_can_be_hooked(here):
    model, eraser = SentenceTransformer(modules=list(tiny_encoder("m"))[:2]), eraser_of(24)
    expected = eraser(model.encode(SHORT))  # an affine map commutes with the mean
    for layer in (*model, model, model[0].auto_model, torch.compile(model)):
        with erase_inside(layer, eraser):
            np.testing.assert_allclose(model.encode(SHORT), expected, atol=1e-5)


@pytest.mark.parametrize("name", ["pickled", "someone/pickled"])
def test_pickled_weights_are_never_opened(refuses, short_table, here, monkeypatch, name):
    """A name is found in the hub's cache, with no network."""
    folder = here / ("cache/models--someone--pickled/snapshots/" + "0" * 40 if "/" in name else name)
    tiny_encoder("m")
    shutil.copytree("m", folder)
    (here / "cache/models--someone--pickled/refs").mkdir(parents=True)
    (here / "cache/models--someone--pickled/refs/main").write_text("0" * 40)
    weights = folder / "2_Dense/model.safetensors"
    torch.save(safetensors.torch.load_file(weights), weights.with_name("pytorch_model.bin"))
    weights.unlink()
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(here / "cache"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr(torch, "load", opened := lambda *args, **kwargs: pytest.fail("a pickle was opened"))
    assert refuses(f"encode t.csv --text text --model {name} -o v.npy", "pickled weights")
    assert torch.load is opened


def test_a_model_saved_by_the_first_release_still_loads(here):
    """That release wrote this entry in modules.json, and a file of format 1 in the module's folder."""
    save_tiny("bert", "bert")
    model = SentenceTransformer(
        modules=[modules.Transformer("bert"), modules.Pooling(24), modules.Dense(24, 4)]
    )
    model.save("old", create_model_card=False)
    entry = {
        "idx": 3,
        "name": "3",
        "path": "3_Erase",
        "type": "efface.integrations.sentence_transformers.Erase",
    }
    listing = here / "old/modules.json"
    listing.write_text(json.dumps([*json.loads(listing.read_text()), entry]))
    (here / "old/3_Erase").mkdir()
    saved = shutil.copy(ROOT / "tests/saved/format-1.safetensors", "old/3_Erase/eraser.safetensors")
    found = reloaded(SentenceTransformer("old", trust_remote_code=True)).encode(SHORT)
    assert not (here / "saved/config.json").exists()
    np.testing.assert_allclose(found, efface.load(saved)(model.encode(SHORT)), atol=1e-4)
