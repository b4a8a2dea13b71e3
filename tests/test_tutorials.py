"""The manual's code, run as it is written. Batches, images, speech, scrubbing and words have their own files."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tokenizers
from PIL import Image
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import StaticEmbedding
from sklearn.preprocessing import normalize

import efface
from benchmarks.reproduce.__main__ import parse
from efface.integrations.sentence_transformers import append_eraser
from tests.data import MODEL, ROOT, TEXTS, assert_agrees, code_blocks, noise, two_classes
from tests.language_models import biographies, save_tiny
from tests.media_models import chord, save_tiny_media, write_audio
from tests.test_search import two_sources


def blocks(page):
    return dict(code_blocks(f"docs/{page}"))


def commands(page):
    scripts = [code.replace("\\\n", "") for language, code in code_blocks(f"docs/{page}") if language == "sh"]
    return [line.removeprefix("efface ") for line in "".join(scripts).splitlines()]


def write_people(n_fitted, n_test):
    X, gender, job = two_classes(n_fitted + n_test, 6)
    split = np.repeat(["train", "test"], [n_fitted, n_test])
    table = pd.DataFrame({"embedding": list(X), "gender": gender, "job": job, "split": split})
    table.to_parquet("people.parquet")
    return table


def test_hide_tutorial_with_commands(run):
    table = write_people(4500, 1800)
    _, audit, _, _ = map(run, commands("hide.md"))
    assert "Passed" in audit.err and "Gate passed" in Path("fit.html").read_text()
    erased = pd.read_parquet("erased.parquet")
    assert list(erased.columns) == ["embedding"]
    assert_agrees(np.stack(erased.embedding), efface.load("gender.safetensors")(np.stack(table.embedding)))


def test_hide_tutorial_in_python(here):
    X, gender, job = two_classes(6300, 6)
    names = {"X": X[:4500], "gender": gender[:4500], "job": job[:4500]}
    names |= {"X_test": X[4500:], "gender_test": gender[4500:]}
    exec(blocks("hide.md")["python"], names)
    assert names["report"].before.leakage > 90 and names["report"].after.leakage <= 55


@pytest.mark.light_audit
def test_search_tutorial(run):
    code, data = blocks("search.md"), two_sources(200, 12)
    source, story = data.attribute.values, np.arange(400) // 2
    names = {"X": data.X[:280], "source": source[:280], "story": story[:280]}
    names |= {"X_new": data.X[280:], "source_new": source[280:], "story_new": story[280:]}
    exec(code["python"], names)
    report = names["report"]
    assert report.after.search.map > report.search_control.map + 20

    split = np.where(story < 140, "train", "test")
    table = pd.DataFrame({"embedding": list(data.X), "source": source, "story": story, "split": split})
    table.to_parquet("corpus.parquet")
    fit, audit = commands("search.md")
    run(fit)
    run(audit.replace(".html", ".json"))
    found = json.loads(Path("audit.json").read_text())
    assert found["before"]["search"]["map"] == pytest.approx(report.before.search.map)
    assert found["after"]["search"]["map"] == pytest.approx(report.after.search.map, abs=3)


def test_certificate_tutorial():
    X, gender, job = two_classes(5600, 6)
    names = {"X": X[:4000], "gender": gender[:4000], "job": job[:4000]}
    names |= {"X_new": X[4000:], "gender_new": gender[4000:]}
    exec(blocks("audit.md")["python"], names)
    after = names["report"].after
    assert max(score.interval[0] for score in after.scores) <= after.bound <= 57


@pytest.mark.light_audit
def test_comparing_methods(run):
    write_people(300, 0)
    (compare,) = commands("methods.md")
    run(f"{compare} --seeds 1", expect=None)
    assert all(name in Path("compare.html").read_text() for name in ("shield", "igbp", "leace"))


def test_serving_page(run):
    vectors = normalize(noise(100, 384))
    eraser = efface.LEACE().fit(vectors, sensitive_features=vectors[:, 0] > 0).eraser_
    eraser.save("gender.safetensors")
    model = SentenceTransformer(MODEL, device="cpu")
    expected = eraser(model.encode(TEXTS))
    names = {"efface": efface, "model": model, "SentenceTransformer": SentenceTransformer}
    exec(blocks("serving.md")["python"], names)
    assert_agrees(names["model"].encode(TEXTS), expected)
    run(*commands("serving.md"))
    assert any(Path("served").rglob("*.onnx"))


def test_encoding_page(run, here):
    """With tiny models in place of the published ones."""
    save_tiny("bert", "bert")
    save_tiny_media("siglip", "siglip")
    save_tiny_media("whisper", "whisper")
    pd.DataFrame({"text": TEXTS, "query": TEXTS, "profession": [0, 1, 0, 1]}).to_csv("bios.csv")
    Path("queries.csv").symlink_to("bios.csv")
    Path("photos").mkdir()
    Image.new("RGB", (2, 2)).save("photos/a.png")
    write_audio("a.wav", chord(200, 0.2))
    pd.DataFrame({"file": ["a.wav"]}).to_csv("calls.csv")
    for line in commands("text.md"):
        model = re.search(r"siglip|whisper|$", line)[0] or "bert"
        run(re.sub(r"--model \S+", f"--model {model}", line))
    outputs = [pd.read_parquet(f"{name}.parquet") for name in ("bios", "photos", "queries", "calls")]
    assert [len(each.embedding) for each in outputs] == [4, 1, 4, 1]
    run("encode bios.csv --text text --model tuned -o tuned.parquet")


@pytest.mark.light_audit
def test_redaction_tutorial(run):
    """With a static model in place of the published one. test_encoder_export.py runs the slow export."""
    texts, gender, job = biographies(300)
    words = {word: number for number, word in enumerate(sorted({"[UNK]", *" ".join(texts).split()}))}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "[UNK]"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    static = StaticEmbedding(tokenizer, noise(len(words), 12))
    SentenceTransformer(modules=[static]).save("m", create_model_card=False)
    split = np.repeat(["train", "test"], [200, 100])
    pd.DataFrame({"text": texts, "gender": gender, "profession": job, "split": split}).to_csv(
        "bios.csv", index=False
    )
    for line in commands("redact.md"):
        if not line.startswith("export"):
            line = line.replace(MODEL, "m").replace(" --max-length 80", "")
            run(line.replace(".html", ".json --quick"))
    cost = json.loads(Path("cost.json").read_text())
    assert cost["before"]["leakage"] > 80 and cost["kept"]["neighbours"] < 95
    assert not pd.read_csv("redacted.csv").text.str.contains("He|She").any()
    names = {"texts": texts, "gender": gender, "job": job}
    exec(blocks("redact.md")["python"].replace(MODEL, "m"), names)
    served = append_eraser(SentenceTransformer("m"), names["eraser"])
    assert_agrees(served.encode(texts), names["eraser"](names["X"]))


def test_the_papers_commands_are_understood():
    """They take hours on the real data. test_reproduce.py runs them on small files."""
    for line in commands("papers.md"):
        options = parse(shlex.split(line)[2].removeprefix("ARGS=").split())
        assert options.glove or options.bios


def test_faiss_example():
    done = subprocess.run(
        [sys.executable, ROOT / "examples/search_with_faiss.py"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    before, after = map(int, re.findall(r"erasure, (\d+)%", done.stdout))
    assert after > before + 30
