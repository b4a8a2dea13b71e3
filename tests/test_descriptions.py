"""Labels from descriptions, the skew of a search, and the tutorials for images and speech."""

import json
import shlex

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.stats import hypergeom

import efface
from efface.cli import main
from efface.text.encoder import embed_texts
from tests.data import code_blocks, coin, linear_accuracy, noise
from tests.language_models import STEMS
from tests.media_models import chord, save_tiny_media, write_audio

AXES = np.eye(24)
DESCRIPTIONS = {"a": AXES[0] + 2 * AXES[9], "b": [AXES[1] + AXES[5], AXES[1] - AXES[5]]}


def described(rows=400, share=0.5):
    """Every row is nearer to the description of "a" than to that of "b"."""
    z = np.arange(rows) < share * rows
    return noise(rows, 24) + 5 * AXES[z.astype(int)] + 12 * AXES[9], np.where(z, "b", "a")


@pytest.mark.parametrize("share", [0.5, 0.08])
def test_labels_are_right_whatever_the_classes_sizes(share):
    X, z = described(1000, share)
    labels = efface.label(X, descriptions=DESCRIPTIONS)
    assert np.mean(labels == z) > 0.98
    surest = np.argsort(-labels.confidence)[:800]
    assert (labels[surest] == z[surest]).all()


@pytest.mark.parametrize(
    ("descriptions", "phrase"),
    [
        ({"a": AXES[2], "b": AXES[3]}, "do not divide"),
        ({"a": AXES[0], "b": 2 * AXES[0]}, "do not divide"),
        ({"a": AXES[0], "b": AXES[1], "c": AXES[1] + AXES[2] / 10}, "'b' and 'c' do not divide"),
        ({"a": AXES[0]}, "two classes"),
        ({"a": "a woman", "b": "a man"}, "embed_texts"),
        ({"a": AXES[0, :5], "b": AXES[1, :5]}, "dimension 5"),
        ({"a": AXES[0], "b": np.nan * AXES[1]}, "NaN"),
    ],
)
def test_bad_descriptions_are_refused(descriptions, phrase):
    with pytest.raises(efface.InputError, match=phrase):
        efface.label(described()[0], descriptions=descriptions)


def test_files_and_reports_say_that_labels_are_model_labelled():
    X, z = described()
    labels = efface.label(X, descriptions=DESCRIPTIONS)
    leace = efface.LEACE().fit(X[::2], sensitive_features=labels[::2])
    assert linear_accuracy(leace.transform(X[1::2]), z[1::2]) < 0.65
    saved = efface.Eraser.from_bytes(leace.eraser_.to_bytes())
    assert saved.then(saved).info["described"] == {"labels": "model-labelled"}
    for given, eraser, subject in [(z, saved, "the eraser's fit"), (labels, None, "audited labels")]:
        report = efface.audit(X[1::4], sensitive_features=given[1::4], eraser=eraser, quick=True)
        (message,) = (each.message for each in report.warnings if each.code == "model_labelled")
        assert subject in message and "about those labels" in message
    assert "described" not in leace.fit(X, sensitive_features=z).eraser_.info


def test_skew_follows_its_definition():
    X, z, queries = noise(500, 6), (coin(500, sides=4) > 0) * 1, noise(9, 6, seed=1)
    X[:, 0] += 3 * z
    eraser = efface.LEACE().fit(X, sensitive_features=z).eraser_

    def expected(documents, queries):
        first = np.argsort(-queries @ (documents / np.linalg.norm(documents, axis=1, keepdims=True)).T)[
            :, :100
        ]
        share = z[first].mean(1)
        return np.log(np.maximum(share / z.mean(), (1 - share) / (1 - z.mean()))).mean()

    options = {"eraser": eraser, "quick": True, "max_rows": 100}
    report = efface.audit(X, sensitive_features=z, queries=queries, **options)
    assert report.before.search.skew == pytest.approx(expected(X, queries))
    assert report.after.search.skew == pytest.approx(expected(eraser(X), queries))
    counts = np.arange(101)
    skews = np.log(np.maximum(counts / z.mean(), (100 - counts) / (1 - z.mean())) / 100)
    floor = hypergeom(500, z.sum(), 100).pmf(counts) @ skews
    assert report.after.search.skew_floor == pytest.approx(floor, abs=0.005)
    assert f"Random rankings give {floor:.2f}" in " ".join(str(report).split())

    # Among the rows, queries need no attribute, and are erased like the others.
    labels, is_query = [*z, *[None] * 9], np.arange(509) >= 500
    report = efface.audit(np.r_[X, queries], sensitive_features=labels, queries=is_query, **options)
    assert report.after.search.skew == pytest.approx(expected(eraser(X), eraser(queries)))
    assert report.attributes[0].unlabelled is None
    with pytest.raises(efface.InputError, match="dimension 5"):
        efface.audit(X, sensitive_features=z, queries=queries[:, :5])


def run_page(page, capsys, changes):
    """Each command's exit code and output. Audits are quick, and written as JSON."""
    script = "".join(code for language, code in code_blocks(f"docs/{page}") if language == "sh")
    for old, new in ({"\\\n": "", "-o audit.html": "--quick -o audit.json"} | changes).items():
        script = script.replace(old, new)
    outcomes = []
    for line in script.splitlines():
        with pytest.raises(SystemExit) as stop:
            main(shlex.split(line)[1:])
        outcomes.append((stop.value.code or 0, " ".join("".join(capsys.readouterr()).split())))
    return outcomes


def test_images_tutorial(here, capsys, refuses):
    """The model is random, so the images are red or blue, and its words for those have to be found."""
    model, processor = save_tiny_media("siglip", "model")
    colours = processor(
        images=[Image.new("RGB", (2, 2), each) for each in ("#be3c3c", "#3c3cbe")], return_tensors="pt"
    )
    red, blue = model.vision_model(**colours).pooler_output.detach().numpy()
    texts = [f"{first} {second}" for first in STEMS for second in STEMS]
    vectors = embed_texts(texts, "model")
    gaps = vectors[:, None] - vectors
    cosines = gaps @ (red - blue) / (np.linalg.norm(gaps, axis=2) + 1e-3)
    reddest, bluest = (texts[index] for index in divmod(cosines.argmax(), len(texts)))
    (here / "photos").mkdir()
    is_red, rng = np.arange(160) % 2, np.random.default_rng(0)
    for number, lean in enumerate(is_red):
        pixels = rng.integers(30, 90, size=(2, 2, 3), dtype=np.uint8) + np.uint8(
            [130 * lean, 0, 130 * (1 - lean)]
        )
        Image.fromarray(pixels).save(f"photos/{number:03}.png")
    pd.DataFrame({"query": ["the nurse", "a dog sees", "each cat helps a dog"]}).to_csv(
        "queries.csv", index=False
    )
    changes = {
        "google/siglip-base-patch16-224": "model",
        "a photo of a woman": reddest,
        "a photo of a man": bluest,
    }
    changes["--max-leakage none"] = "--max-leakage none --set rounds=1 --report fit.json"

    outcomes = run_page("images.md", capsys, changes)
    assert [code for code, _ in outcomes] == [0] * 5, outcomes
    assert all(word in outcomes[2][1] for word in ("female (80 rows)", "least", ".png", "model-labelled"))
    record = efface.load("gender.safetensors").info["described"]
    assert (record["descriptions"], record["model"]) == ({"female": [reddest], "male": [bluest]}, "model")
    own, later = (json.loads((here / name).read_text()) for name in ("fit.json", "audit.json"))
    assert all("model_labelled" in [each["code"] for each in report["warnings"]] for report in (own, later))
    assert later["after"]["search"]["skew"] < later["before"]["search"]["skew"] - 0.25

    X, queries, erased = (
        np.stack(pd.read_parquet(f"{n}.parquet").embedding) for n in ("photos", "queries", "erased")
    )
    assert linear_accuracy(X, is_red) > 0.95 > 0.7 > linear_accuracy(erased, is_red)
    code = dict(code_blocks("docs/images.md"))["python"]
    for old, new in (
        changes | {"=None)": "=None, rounds=1)", "query_vectors)": "query_vectors, quick=True)"}
    ).items():
        code = code.replace(old, new)
    exec(code, names := {"X": X, "query_vectors": queries})
    assert names["report"].before.search.skew == pytest.approx(later["before"]["search"]["skew"])
    np.testing.assert_allclose(names["woman"], embed_texts([reddest], "model")[0], atol=1e-5)

    described = ["--describe", f"female={reddest}", "--describe", f"male={bluest}", "--model", "model"]
    for command, more in {
        "fit photos.parquet --method align -o a": described,
        "apply a photos.parquet -o aligned.parquet": [],
        "audit photos.parquet --erased aligned.parquet --queries queries.parquet --quick -o a.json": described,
    }.items():
        with pytest.raises(SystemExit) as stop:
            main([*command.split(), *more])
        assert (stop.value.code or 0) == ("align " in command)  # red and blue images share no kind
    assert json.loads((here / "a.json").read_text())["after"]["search"]["skew"] is not None

    fit = "fit photos.parquet -o e --describe a=cat"
    refuses(f"{fit} --describe b=cat --model model", "do not divide")
    refuses(f"{fit} --describe b=dog --model other", "encoded with 'model'")
    refuses(f"{fit} --describe dog --model model", "CLASS=TEXT")
    refuses(f"{fit} --describe b=dog", "--model")
    refuses("fit photos.parquet -o e", "--attribute", "--describe")


def test_speech_tutorial(here, capsys):
    """A speaker is a pitch, and a word is a length. So few recordings cannot give a verdict."""
    save_tiny_media("whisper", "model")
    rng = np.random.default_rng(0)
    speaker, word = np.divmod(rng.permutation(120) % 4, 2)
    for number in range(120):
        pitch, seconds = (200 + 300 * speaker[number]) * rng.uniform(0.9, 1.1), 0.2 + 0.6 * word[number]
        write_audio(f"{number}.wav", chord(pitch, seconds))
    table = {"file": [f"{number}.wav" for number in range(120)], "speaker": speaker, "word": word}
    pd.DataFrame(table | {"split": ["train"] * 80 + ["test"] * 40}).to_csv("clips.csv", index=False)

    outcomes = run_page("speech.md", capsys, {"openai/whisper-tiny": "model"})
    assert [code for code, _ in outcomes] == [0, 1, 0, 0], outcomes
    assert "Not confirmed" in outcomes[1][1]
    report, output = json.loads((here / "audit.json").read_text()), pd.read_parquet("erased.parquet")
    assert report["before"]["leakage"] > 90 and report["after"]["task"]["accuracy"] > 90
    assert "speaker" not in output and linear_accuracy(np.stack(output.embedding), speaker) < 0.7
