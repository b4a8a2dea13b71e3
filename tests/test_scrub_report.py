"""The audit of a scrubber, the files that `efface scrub` reads, and the command."""

import itertools
import json
from dataclasses import astuple, replace

import numpy as np
import pandas as pd
import pytest
import torch

import efface
from efface.io.texts import TextColumns, read_texts
from efface.scrubbing import audit, cost
from efface.scrubbing.result import Cost
from tests.data import coin, noise
from tests.language_models import save_tiny, tagged, tiny, topics

WORDS, TAGS = tagged(200)
TEST_WORDS, TEST_TAGS = tagged(100, seed=1)


def pets(count, seed):
    """Texts with four labelled animals each. Each comes again with the other animals, so only they differ."""
    rng = np.random.default_rng(seed)
    verbs = rng.choice(["the", "a", "this", "each", "see", "like", "help"], (count // 2, 4))
    is_cat = rng.integers(2, size=verbs.shape)
    animals = np.where(np.r_[is_cat, 1 - is_cat], "cat", "dog")
    words = np.stack([np.r_[verbs, verbs], animals], axis=2).reshape(count, 8).tolist()
    return words, [[word if word in ("cat", "dog") else None for word in text] for text in words]


@pytest.fixture(scope="module")
def pet_model():
    """Without its first coordinate, a cat is a dog. A scrubber of the embeddings can thus be perfect."""
    model, tokenizer = tiny("gpt2", blocks=1)
    embeddings, (cat, dog) = (
        model.transformer.wte.weight.data,
        tokenizer.convert_tokens_to_ids(["Ġcat", "Ġdog"]),
    )
    # About zero, float32 would keep the eraser's rounding error, and an adversary would read that.
    embeddings[:, 0], embeddings[dog] = 1, embeddings[cat]
    embeddings[cat, 0], embeddings[dog, 0] = 2, 0
    return model, tokenizer


@pytest.fixture
def no_attack(monkeypatch):
    """For tests of all but leakage. The report then has no readings."""
    monkeypatch.setattr(audit, "attack_layers", lambda *arguments: [])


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
def test_report_has_the_librarys_loss(no_attack):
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
    with scrubber.control().apply(model):
        assert report.cost.loss["control"] == pytest.approx(loss(), abs=1e-4)
    assert len(set(report.cost.loss.values())) == 3 and report.cost.ranks == {"h.0": 2, "h.1": 2}


@torch.no_grad()
def test_labels_per_text_put_three_views_before_the_judge(monkeypatch):
    model, tokenizer = tiny("bert", blocks=1)
    texts, labels = topics(20)
    seen = {}

    def look(states, *arguments):
        seen.update({view: states.load("scrubbed", "the output", view).test for view in states.views})
        return []

    monkeypatch.setattr(audit, "attack_layers", look)
    scrubber = efface.scrub(model, tokenizer, texts, sensitive_features=labels)
    scrubber.audit(model, tokenizer, texts * 2, sensitive_features=labels * 2, batch_tokens=50)
    with scrubber.apply(model):
        states = [model.bert(**tokenizer(text, return_tensors="pt"))[0][0].numpy() for text in texts * 2]
    expected = {
        "tokens": np.concatenate(states),
        "mean": [each.mean(0) for each in states],
        "first token": [each[0] for each in states],
    }
    assert seen.keys() == expected.keys()
    for view, rows in seen.items():
        np.testing.assert_allclose(np.sort(rows.X, axis=0), np.sort(expected[view], axis=0), atol=1e-4)
        assert len(set(rows.group_ids)) == len(set(texts))


@pytest.mark.light_audit
@torch.no_grad()
def test_a_layer_gets_the_scores_of_an_audit_of_its_states(here):
    model, tokenizer = tiny("bert", blocks=2)
    words = list(itertools.product(["the", "a", "this", "each", "see", "like"], repeat=2))
    labels = np.array(["a", "b"])[coin(36)].repeat(2).reshape(36, 2)
    scrubber = efface.scrub(model, tokenizer, words[:20], sensitive_features=labels[:20], layers=[1])
    report = scrubber.audit(model.bert, tokenizer, words, sensitive_features=labels, max_leakage=100)

    states = model.bert(**tokenizer(list(map(" ".join, words)), return_tensors="pt"))[0][:, 1:3].numpy()
    rows = {"sensitive_features": labels.ravel(), "groups": np.repeat(np.arange(36), 2)}
    eraser = scrubber.erasers["encoder.layer.1"]
    expected = efface.audit(states.reshape(72, -1), eraser=eraser, quick=True, **rows).attributes[0].after
    tokens = report.readings[0].after
    for ours, theirs in ((tokens, expected), (tokens.pooled, expected.pooled)):
        scores = [{each.adversary: each.score for each in reading.scores} for reading in (ours, theirs)]
        assert scores[0] == pytest.approx(scores[1], abs=1.5)

    assert report.gate.verdict == "inconclusive" and report.cost.loss == {}
    leaky = replace(tokens.pooled.best, score=99, interval=(90, 100), significant=True)
    pooled = replace(report.readings[0], after=tokens + [leaky])  # noqa: RUF005
    assert "from all of a text's tokens" in replace(report, readings=[pooled]).verdict(30).reason
    replace(report, readings=[replace(each, name="<script>") for each in report.readings[:2]]).save("r.html")
    page = (here / "r.html").read_text()
    assert "loss was not measured" in page and "&lt;script&gt;" in page and "<script>" not in page


def test_a_pass_rests_on_every_adversary_and_on_the_output(pet_model):
    words, labels = pets(100, seed=0)

    def audited(layer, count):
        scrubber = efface.scrub(*pet_model, words, sensitive_features=labels, layers=[layer])
        test_words, test_labels = (both[:count] for both in pets(2 * count, seed=1))
        return scrubber.audit(*pet_model, test_words, sensitive_features=test_labels, max_leakage=8)

    report = audited("wte", 210)
    assert report.gate.passed and report.passes(8) and "lower bound" not in str(report)
    assert all(reading.complete and reading.before.leakage > 99 for reading in report.readings)
    inside, output = ({score.adversary for score in reading.after.scores} for reading in report.readings)
    assert "informed_mlp" in inside and {"linear", "mlp", "pairs_match"} <= output
    unfinished = replace(report, readings=[report.readings[0], replace(report.readings[1], complete=False)])
    assert unfinished.verdict(8).code == "lower_bound" and "lower bound" in str(unfinished)
    beside = audited("wpe", 15)  # which never holds an animal, while the output does
    assert beside.gate.verdict == "failed" and "of the output was read" in beside.gate.reason


def test_a_broken_experiment_does_not_pass(no_attack):
    model, tokenizer = tiny("gpt2", blocks=1)
    (texts, labels), (others, other_labels) = topics(400), topics(400, seed=1)
    scrubber = efface.scrub(model, tokenizer, texts, sensitive_features=["bird", "bird", *labels[2:]])

    def blocking(texts, labels):
        report = scrubber.audit(model, tokenizer, texts, sensitive_features=labels)
        return {warning.code for warning in report.warnings if warning.blocks}

    assert blocking(others, other_labels) == {"absent_classes", "nothing_readable"}
    assert "fitted_rows" in blocking(texts, labels)
    assert {"too_few_rows", "unlabelled_rows"} < blocking(others, other_labels[:100] + [None] * 300)
    with pytest.raises(efface.InputError, match="max_leakage"):
        scrubber.audit(model, tokenizer, others, sensitive_features=other_labels, max_leakage=-1)


@torch.no_grad()
def test_control_removes_a_subspace_of_the_same_rank_and_keeps_the_mean():
    model, tokenizer = tiny("gpt2", blocks=1)
    (control,) = (
        efface.scrub(model, tokenizer, WORDS, sensitive_features=TAGS, layers=["wte"])
        .control()
        .erasers.values()
    )
    np.testing.assert_allclose(np.linalg.eigvalsh(control(np.eye(24))), [0] * 2 + [1] * 22, atol=1e-12)
    ids = np.concatenate(tokenizer(list(map(" ".join, WORDS))).input_ids)
    mean = model.transformer.wte.weight[ids].numpy().mean(0, keepdims=True)
    np.testing.assert_allclose(control(mean), mean, atol=1e-6)


@pytest.mark.parametrize(("scrubbed", "control", "count"), [(5, 4.1, 0), (7, 4.1, 1), (12, 14, 2)])
def test_a_ruined_model_is_flagged_even_if_its_control_is_worse(scrubbed, control, count):
    measured = Cost("next token", {"original": 4, "scrubbed": scrubbed, "control": control}, {}, {}, True)
    assert len(list(audit._about_cost(measured))) == count


def test_masked_loss_is_the_librarys(monkeypatch, no_attack):
    monkeypatch.setattr(cost, "MASKED_SHARE", 1.0)
    model, tokenizer = tiny("bert", blocks=1)
    scrubber = efface.scrub(model, tokenizer, WORDS, sensitive_features=TAGS)
    report = scrubber.audit(model, tokenizer, TEST_WORDS, sensitive_features=TEST_TAGS)
    inputs = tokenizer(list(map(" ".join, TEST_WORDS)), padding=True, return_tensors="pt")
    words = inputs.input_ids > tokenizer.mask_token_id
    masked = inputs.input_ids.masked_fill(words, tokenizer.mask_token_id)
    expected = model(masked, inputs.attention_mask, labels=inputs.input_ids.masked_fill(~words, -100)).loss
    assert report.cost.loss["original"] == pytest.approx(expected.item(), abs=1e-4)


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


def test_command_equals_the_function(run, here):
    save_tiny("llama", "m")
    (here / "t.conllu").write_text(conllu(WORDS, TAGS))
    run("scrub t.conllu --model m --attribute upos --layers 0,-1 -o s")
    expected = efface.scrub(*tiny("llama"), WORDS, sensitive_features=TAGS, layers=[0, 2]).erasers
    for layer, eraser in efface.Scrubber.load("s").erasers.items():
        np.testing.assert_allclose(eraser(noise(5, 24)), expected[layer](noise(5, 24)), atol=1e-4)


@pytest.mark.light_audit
def test_command_writes_no_scrubber_that_fails_its_limit(run, here):
    save_tiny("llama", "m")
    (here / "t.conllu").write_text(conllu(WORDS, TAGS))
    line = "scrub t.conllu --model m --attribute upos --layers 0 -o s --report r.json --max-leakage 5"
    _, printed, said = astuple(run(line, expect=1))
    assert "held out" in said and "Failed --max-leakage 5" in said and not (here / "s").exists()
    report = json.loads((here / "r.json").read_text())
    assert (report["gate"]["verdict"], report["cost"]["objective"]) == ("failed", "next token")
    assert 35 < report["texts"] < 50
    worst, other = sorted(report["readings"], key=lambda each: -each["after"]["leakage"])
    assert worst["complete"] and not other["complete"]
    assert f"at {worst['after']['leakage']:.1f}%" in " ".join(printed.split())
    # Texts that begin alike have equal tokens, which must not make one group of them.
    assert worst["groups"] > report["texts"] - 3


def test_command_takes_a_split_and_keeps_the_fit_if_its_audit_is_refused(run, refuses, here):
    save_tiny("bert", "m")
    texts, labels = topics()
    pd.DataFrame({"text": texts, "pet": labels, "split": ["train"] * 56 + ["test"] * 4}).to_csv("t.csv")
    line = "scrub t.csv --model m --attribute pet --split-column split --layers 0 --method inlp -o s"
    assert refuses(f"{line} --max-leakage 5", "at least 12")
    info = efface.Scrubber.load("s").info
    assert (info["texts"], info["labels_per"], info["method"]) == (56, "text", "inlp")


@pytest.mark.light_audit
def test_command_writes_nothing_if_shield_misses_its_target(run, here):
    save_tiny("bert", "m")  # a decoder's texts that start alike share states, and could not be split
    (here / "t.conllu").write_text(conllu(WORDS, TAGS))
    line = "scrub t.conllu --model m --attribute upos --layers 1 --method shield --set stages=[] -o s"
    assert "Failed: In the layer encoder.layer.1" in run(line, expect=1).err and not (here / "s").exists()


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
