"""The audit of a scrubber, the files that `efface scrub` reads, and the command."""

import json
import re

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import RidgeClassifier
from sklearn.preprocessing import StandardScaler

import efface
from efface._data.labels import Labels
from efface.io.texts import TextColumns, read_texts
from efface.text.scrubbing import audit, cost, probes
from efface.text.scrubbing.corpus import read_corpus
from efface.text.scrubbing.result import Cost
from tests.data import ROOT, coin, noise, xor
from tests.language_models import save_tiny, tagged, tiny, topics

WORDS, TAGS = tagged(200)
TEST_WORDS, TEST_TAGS = tagged(100, seed=1)


@pytest.fixture(autouse=True)
def narrow_probe(monkeypatch):
    monkeypatch.setattr(probes, "MLP_HIDDEN", (32,))


def conllu(words, tags):
    sentences = [
        "".join(
            f"{i}\t{word}\t_\t{tag}\t_\t_\t0\t_\t_\t_\n"
            for i, (word, tag) in enumerate(zip(*pair, strict=True), 1)
        )
        for pair in zip(words, tags, strict=True)
    ]
    return "".join(f"# a comment\n{sentence}\n" for sentence in sentences)


@torch.no_grad()
def test_report_has_the_librarys_loss_and_shows_what_an_mlp_still_reads(here):
    model, tokenizer = tiny("gpt2", blocks=2)
    scrubber = efface.scrub(model, tokenizer, WORDS, sensitive_features=TAGS)
    report = scrubber.audit(model, tokenizer, TEST_WORDS, sensitive_features=TEST_TAGS)
    texts = [tokenizer(" ".join(words), return_tensors="pt").input_ids for words in TEST_WORDS]

    def loss():
        return np.average(
            [model(ids, labels=ids).loss for ids in texts], weights=[t.shape[1] - 1 for t in texts]
        )

    assert report.cost.loss["original"] == pytest.approx(loss(), abs=1e-4)
    with scrubber.apply(model):
        assert report.cost.loss["scrubbed"] == pytest.approx(loss(), abs=1e-4)
        with pytest.raises(efface.InputError, match="already applied"):
            scrubber.audit(model, tokenizer, TEST_WORDS, sensitive_features=TEST_TAGS)
    assert len(set(report.cost.loss.values())) == 3 and report.cost.ranks == {"h.0": 2, "h.1": 2}
    for reading in report.readings:
        assert reading.after.linear.value < reading.chance + 12 < reading.before.linear.value
    strongest = max(reading.after.nonlinear.value for reading in report.readings)
    assert strongest > 45 and f"strongest probe scored {strongest:.1f}%" in str(report)
    assert not any("fitted on" in warning for warning in report.warnings)
    with pytest.warns(efface.EffaceWarning, match="fitted on about 100%"):
        scrubber.audit(model, tokenizer, WORDS, sensitive_features=TAGS, max_texts=40)


def test_control_removes_a_subspace_of_the_given_rank_about_the_mean():
    mean = noise(1)[0].astype(float)
    control = cost.random_projection(mean, 3, np.random.default_rng(0))
    linear_part = control(np.eye(12) + mean) - mean
    np.testing.assert_allclose(np.linalg.eigvalsh(linear_part), [0] * 3 + [1] * 9, atol=1e-12)


@pytest.mark.parametrize(("scrubbed", "control", "count"), [(5, 4.1, 0), (7, 4.1, 1), (12, 14, 2)])
def test_a_ruined_model_is_flagged_even_if_its_control_is_worse(scrubbed, control, count):
    measured = Cost("next token", {"original": 4, "scrubbed": scrubbed, "control": control}, {}, {}, True)
    assert len(audit._cost_warnings(measured, read_corpus(WORDS, TAGS, None))) == count


def test_masked_loss_is_the_librarys(monkeypatch):
    monkeypatch.setattr(cost, "MASKED_SHARE", 1.0)
    model, tokenizer = tiny("bert", blocks=1)
    scrubber = efface.scrub(model, tokenizer, WORDS, sensitive_features=TAGS)
    report = scrubber.audit(model, tokenizer, TEST_WORDS, sensitive_features=TEST_TAGS)
    inputs = tokenizer(list(map(" ".join, TEST_WORDS)), padding=True, return_tensors="pt")
    words = inputs.input_ids > tokenizer.mask_token_id
    masked = inputs.input_ids.masked_fill(words, tokenizer.mask_token_id)
    expected = model(masked, inputs.attention_mask, labels=inputs.input_ids.masked_fill(~words, -100)).loss
    assert report.cost.loss["original"] == pytest.approx(expected.item(), abs=1e-4)


def test_a_model_with_no_head_reports_its_summaries_and_no_loss(here):
    model, tokenizer = tiny("bert", blocks=1)
    (texts, labels), (test_texts, test_labels) = topics(), topics(seed=1)
    scrubber = efface.scrub(model, tokenizer, texts, sensitive_features=labels)
    test_labels[0] = "<script>"
    test_labels[2] = "<script>"
    test_texts[2] = test_texts[0]
    report = scrubber.audit(model.bert, tokenizer, test_texts, sensitive_features=test_labels)
    assert [reading.view for reading in report.readings] == ["tokens", "mean", "first token"]
    assert report.cost.loss == {} and report.cost.change["scrubbed"] > 0
    report.save("r.html")
    page = (here / "r.html").read_text()
    assert "loss was not measured" in page and "&lt;script&gt;" in page and "<script>" not in page


def test_probes_tell_linear_from_nonlinear_and_agree_with_scikit_learn():
    X, z = xor(900)
    task = probes.ProbeTask(Labels(z, ("a", "b")), np.arange(900), seed=0)
    found = task.probe(X)
    assert found.linear.value < 70 < 95 < found.nonlinear.value
    X[:, 5] = 1e-6 * (X[:, 5] + z)
    scaled = StandardScaler().fit(X[task.train_rows]).transform(X)
    ridge = RidgeClassifier(alpha=0.06).fit(scaled[task.train_rows], z[task.train_rows])
    assert task.probe(X).ridge_accuracy == pytest.approx(
        100 * ridge.score(scaled[task.test_rows], z[task.test_rows])
    )


def test_probes_cannot_win_by_remembering_a_text_or_by_the_majority():
    texts = np.repeat(np.arange(600), 3)
    z = (coin(600, sides=5) == 0).astype(int)[texts]
    found = probes.ProbeTask(Labels(z, ("a", "b")), texts, seed=0).probe(noise(600, 40)[texts])
    assert found.nonlinear.interval[0] < 50 < found.nonlinear.interval[1] and found.linear.value < 60


def test_probes_of_a_continuous_attribute_report_the_variance_explained():
    X = noise(3000, 6)
    z = 50 + X[:, 0].astype(float) + X[:, 1] * X[:, 2]  # a line explains half
    found = probes.ProbeTask(Labels(z), np.arange(3000), seed=0).probe(X)
    assert found.linear.interval[0] < 50 < found.linear.interval[1] < found.nonlinear.value


def test_every_layout_of_labels_per_word_reads_alike(here):
    words = [["It", "'s", ",", "null", "007"], ["[", '"', "]"], ["é", "#"]]
    tags = [["PRON", "AUX", ",", None, "NUM"], ["PUNCT"] * 3, ["X", None]]
    filled = [[tag or "_" for tag in each] for each in tags]
    (here / "t.conllu").write_text(conllu(words, filled), "utf-8-sig", newline="\r\n")
    table = pd.DataFrame({"text": list(map(" ".join, words)), "tokens": words, "upos": tags})
    table.to_parquet("lists.parquet")
    table.to_json("lists.jsonl", orient="records", lines=True)
    table.to_csv("lists.csv")
    pd.read_parquet("lists.parquet").to_csv("arrays.csv", sep=";")
    table.drop(columns="tokens").assign(upos=list(map(" ".join, filled))).to_csv("spaces.csv")
    rows = table.drop(columns="text").explode(["tokens", "upos"]).rename_axis("sentence_id")
    rows.to_csv("rows.csv")
    for name in (
        "t.conllu",
        "lists.parquet",
        "lists.jsonl",
        "lists.csv",
        "arrays.csv",
        "spaces.csv",
        "rows.csv",
    ):
        found = read_texts(name, TextColumns("upos", sentence="sentence_id" if name == "rows.csv" else None))
        assert (found.texts, found.labels) == (words, tags), name


def test_labels_of_two_words_stay_labels_of_texts(here):
    pd.DataFrame(
        {"text": ["a cat", "a dog", "the big dog"], "place": ["New York", "new york", "Paris"]}
    ).to_csv("t.csv")
    assert read_texts("t.csv", TextColumns("place")).labels == ["New York", "New York", "Paris"]


def test_conllu_features_and_multiword_tokens(here):
    lines = [
        "1-2 She's _ _ _ _ _ _ _ _",
        "1 She she PRON _ Case=Nom|Gender=Fem 0 root _ _",
        "2 's be AUX _ _ 1 cop _ _",
        "2.1 gone go VERB _ _ _ _ _ _",
    ]
    (here / "t.conllu").write_text("\n".join(lines).replace(" ", "\t"))
    found = read_texts("t.conllu", TextColumns("Gender"))
    assert (found.texts, found.labels) == ([["She", "'s"]], [["Fem", None]])


def test_command_equals_the_function_and_holds_out_texts_for_its_report(run, here):
    save_tiny("llama", "m")
    (here / "t.conllu").write_text(conllu(WORDS, TAGS))
    run("scrub t.conllu --model m --attribute upos --layers 0,-1 -o s")
    expected = efface.scrub(*tiny("llama"), WORDS, sensitive_features=TAGS, layers=[0, 2]).erasers
    for layer, eraser in efface.Scrubber.load("s").erasers.items():
        np.testing.assert_allclose(eraser(noise(5, 24)), expected[layer](noise(5, 24)), atol=1e-4)
    assert "held out" in run("scrub t.conllu --model m --attribute upos --layers 0 -o s --report r.json").err
    report = json.loads((here / "r.json").read_text())
    assert report["texts"] + efface.Scrubber.load("s").info["texts"] == len(WORDS)
    assert report["cost"]["objective"] == "next token" and not any(
        "fitted on" in w for w in report["warnings"]
    )


def test_command_takes_a_table_with_a_split(run, here):
    save_tiny("bert", "m")
    texts, labels = topics()
    pd.DataFrame({"text": texts, "pet": labels, "split": ["train"] * 20 + ["test"] * 40}).to_csv("t.csv")
    line = "scrub t.csv --model m --attribute pet --split-column split --layers 0 --method inlp -o s --report r.json"
    assert "20 texts with a label per text" in run(line).out
    report = json.loads((here / "r.json").read_text())
    assert (report["texts"], report["method"], report["cost"]["objective"]) == (40, "inlp", "masked token")


def test_command_refuses_bad_files_before_it_loads_a_model(refuses, here):
    (here / "m").mkdir()
    (here / "t.conllu").write_text(conllu(WORDS[:2], TAGS[:2]))
    (here / "cut.conllu").write_text(conllu(WORDS[:2], TAGS[:2])[:-8])
    pd.DataFrame({"words": [["a", "b"]], "tags": [["x"]], "body": ["a b"]}).to_parquet("t.parquet")
    assert refuses("scrub t.conllu --model m --attribute pos -o s", "upos")
    assert refuses("scrub cut.conllu --model m --attribute upos -o s", "line", "10 fields")
    assert refuses("scrub t.parquet --model m --attribute tags -o s", "row 0", "2 words but 1 labels")
    assert refuses("scrub t.conllu --model m --attribute upos -o t.conllu", "also an input")
    assert refuses("scrub t.conllu --model m --attribute upos -o s --report r.pdf", ".html")
    assert refuses("scrub t.conllu --model m --attribute upos -o s", "Cannot load")


@pytest.mark.slow
def test_the_tutorial_runs(here, monkeypatch):
    monkeypatch.setattr(probes, "TRAINING_STEPS", 20)
    code = re.search(r"```python\n(.*?)```", (ROOT / "docs/scrub.md").read_text(), re.DOTALL)[1]
    (words, tags), (test_words, test_tags) = tagged(12), tagged(9, seed=1)
    names = {"sentences": words, "tags": tags, "test_sentences": test_words, "test_tags": test_tags}
    exec(code, names)
    report = names["report"]
    assert len(report.readings) == 6 and report.cost.loss["scrubbed"] != report.cost.loss["original"]
    assert "distilgpt2" in (here / "scrub.html").read_text()
