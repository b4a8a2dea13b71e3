"""Each experiment of both papers, on tiny files that are laid out as the real ones are."""

import functools
import hashlib
import http.server
import json
import re
import sys
import threading
import zipfile
from dataclasses import replace

import huggingface_hub
import numpy as np
import pandas as pd
import pytest
import spacy

import efface
from benchmarks.reproduce import __main__ as command
from benchmarks.reproduce import data, dialect, encoding, groups, sembias, sentences
from benchmarks.reproduce.store import Store
from efface.words import builtin, published
from tests.data import JOBS, gendered_vocabulary, two_classes
from tests.language_models import save_tiny, topics

pytestmark = pytest.mark.light_audit


def reproduce(line):
    command.main(line.split())


def tables(folder):
    """For each title, the table's rows: by their first cell, each column's first number or else its text."""
    found = {}
    for section in (folder / "results/results.md").read_text().split("\n## ")[1:]:
        title, *lines = section.splitlines()
        rows = [line.strip("| ").split(" | ") for line in lines if line.startswith("|")]
        found[title] = {
            row[0]: {
                column: float(cell.split()[0]) if re.match(r"-?[\d.]+( |$)", cell) else cell
                for column, cell in zip(rows[0], row, strict=True)
            }
            for row in rows[2:]
        }
    return found


def test_bias_in_bios_is_downloaded_at_a_pinned_revision(here, monkeypatch):
    (here / "data").mkdir()
    asked = {}
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda _, **pin: asked.update(pin) or str(here))
    for number, split in enumerate(data.SPLITS):
        with pytest.raises(efface.InputError, match="parquet"):
            data.biographies(here)
        table = pd.DataFrame({"hard_text": [split], "profession": [20 + number], "gender": [number % 2]})
        table.to_parquet(f"data/{split}-00000-of-00001-abc.parquet")
    expected = [["train", 0, 20, False], ["dev", 1, 21, False], ["test", 0, 22, True]]
    assert data.biographies(None).to_numpy().tolist() == expected
    assert re.fullmatch("[0-9a-f]{40}", asked["revision"])


def test_glove_is_downloaded_checked_and_cut_to_frequent_or_listed_words(here, monkeypatch):
    nlp = spacy.blank("xx")
    for number, word in enumerate([",", "The", "the", "of", "nurse"]):
        nlp.vocab.set_vector(word, np.array([number, 1], np.float32))
    nlp.to_disk("model")
    with zipfile.ZipFile("model.whl", "w") as wheel:
        for path in (here / "model").rglob("*"):
            wheel.write(path, f"en_core_web_lg/en_core_web_lg-3.8.0/{path.relative_to(here / 'model')}")
    (here / "professions.json").write_text('["nurse"]')
    monkeypatch.setattr(data, "VOCABULARY", 1)
    monkeypatch.setattr(published, "FILES", {"professions.json": ("", "")})
    for name, value in {"EFFACE_DATA": here, "EFFACE_CACHE": "cache", "no_proxy": "127.0.0.1"}.items():
        monkeypatch.setenv(name, str(value))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=here)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(data, "SPACY_MODEL", f"http://127.0.0.1:{server.server_port}/model.whl")
        with pytest.raises(efface.InputError, match="does not match the known hash"):
            data.glove(None)
        monkeypatch.setattr(
            data, "SPACY_SHA256", hashlib.sha256((here / "model.whl").read_bytes()).hexdigest()
        )
        loaded = data.glove(None)
        server.shutdown()
    assert (loaded.words, loaded.vectors[:, 0].tolist()) == (["the", "nurse"], [2, 4])


def test_a_tweet_has_the_dialect_of_most_of_its_words(here, monkeypatch):
    (here / "model_vocab.txt").write_text("9\tfinna\n9\thola\n9\tni\n9\tawesome\n")
    np.savetxt("model_count_table.txt", 100 * np.eye(4))
    texts = [
        "RT @awesome: Finna &amp; finna, awesome",
        "awesome",
        "awesome http://t.co/finna",
        "hola",
        "unknown",
    ]
    pd.DataFrame({"tweet": texts, "class": [1, 2, 2, 0, 0]}).to_csv("labeled_data.csv")
    monkeypatch.setenv("EFFACE_DATA", str(here))
    assert sorted(dialect.tweets()[["text", "attribute", "task"]].to_numpy().tolist()) == [
        ["Finna & finna, awesome", "aa", "offensive"],
        ["awesome", "white", "neither"],
    ]


def test_fine_tuning_sees_no_test_label_and_mixed_precision_changes_little(here):
    save_tiny("bert", "bert")
    texts, labels = topics(30)
    table, store = pd.DataFrame({"text": texts, "task": labels, "test": np.arange(30) >= 20}), Store(here)
    frozen, tuned = encoding.Encoder("bert"), encoding.Encoder("bert", epochs=1)
    before, after = (encoding.encoded(table, encoder, store) for encoder in (frozen, tuned))
    assert before.shape == (30, 24) and not np.allclose(before, after, atol=1e-3)
    table.loc[table["test"], "task"] = "unseen"
    np.testing.assert_array_equal(encoding.encoded(table, tuned, store), after)
    mixed = encoding.encoded(table, replace(frozen, bfloat16=True), store)
    assert 0 < np.linalg.norm(mixed - before) < 0.05 * np.linalg.norm(before)


def test_sentence_tables_and_figures_and_a_second_run_repeats_no_work(here, monkeypatch):
    X, z, y = two_classes(200, 4)
    splits = np.repeat(["train", "dev", "test", "test"], 50)
    pd.DataFrame({"text": "", "gender": z, "profession": y, "split": splits}).to_csv("bios.csv")
    monkeypatch.setattr(encoding, "_encode", lambda table, encoder: X)
    monkeypatch.setattr(dialect, "tweets", lambda: data.biographies(here / "bios.csv"))
    monkeypatch.setitem(command.ESTIMATORS, "igbp", efface.IGBP(rounds=3, hidden=(8,), learning_rate=0.05))
    monkeypatch.setattr(sentences, "CURVE_ROUNDS", (0, 1, 2))
    line = "--bios bios.csv --seeds 1 --methods igbp --parts methods probes rounds maps --sets bert --probe-rounds 1"
    reproduce(line)
    page = (here / "results/results.md").read_text()
    methods, probes, *_ = tables(here).values()
    untouched, erased = methods["untouched"], methods["igbp"]
    assert min(untouched["Leakage"], untouched["Strongest adversary"], erased["Accuracy"]) > 85
    assert erased["Leakage"] < 75 and erased["Compression"] < 1.2 < untouched["Compression"]
    assert "[99.32]" in page and "[69.72]" in page and "100 training and 100 test rows" in page
    assert list(probes) == list(sentences.PROBES) and probes["linear"]["Accuracy"] > 85
    pictures = re.findall(r"\]\((\w+\.png)\)", page)
    assert len(pictures) == 2 and all((here / "results" / name).stat().st_size for name in pictures)

    with monkeypatch.context() as patch:
        patch.setattr(efface.IGBP, "fit", None)
        patch.setattr(efface, "audit", None)
        reproduce(line)
    assert (here / "results/results.md").read_text() == page
    reproduce("--sets dialect --parts methods --methods leace --seeds 1 --audited-seeds 0")
    (title, methods), *_ = tables(here).items()
    assert title.startswith("IGBP table 6") and methods["leace"]["Strongest adversary"] == "–"


@pytest.fixture
def word_files(here, monkeypatch):
    """A vocabulary, and small lists under the published names."""
    names = [
        word.lower() for sets in (builtin.NAMES, *builtin.WEAT_TARGETS.values()) for s in sets for word in s
    ]
    sets = [["judaism", "christianity", "islam"], ["jew", "christian", "muslim"]]
    others = [word for each in (sets, *groups.OTHER_SETS.values()) for words in each for word in words]
    vectors = gendered_vocabulary(*names, *others, "mood")
    vectors.save("glove.txt")
    leans = vectors[JOBS[:60]][:, 0]
    female, male = np.array(JOBS)[np.argsort(leans)[[0, -1]]]
    manzini = {"definite_sets": sets, "analogy_templates": {"role": {"jew": ["job1"], "muslim": ["job2"]}}}
    files = {
        "SemBias": "".join(f"king:{b}\tjob1:job1\tjob2:job2\t{male}:{female}\n" for b in ("queen", "man")),
        "simlex999.txt": "".join(f"job{n}\tjob{n + 1}\t{n}\n" for n in range(9)),
        "female_word_file.txt": "\n".join(pair[0] for pair in builtin.PAIRS),
        "male_word_file.txt": "\n".join(pair[1] for pair in builtin.PAIRS),
        "stereotype_list.tsv": "\n".join(builtin.STEREOTYPES),
        "no_gender_list.tsv": "\n".join(JOBS[-50:]),
        "professions.json": json.dumps(
            [[job, 0, float(lean)] for job, lean in zip(JOBS, leans, strict=False)]
        ),
        **dict.fromkeys(("definitional_pairs.json", "equalize_pairs.json"), json.dumps(builtin.CORE_PAIRS)),
        **dict.fromkeys(("gender_specific_full.json", "religion_specific.json"), '["jew"]'),
        **dict.fromkeys(("religion_attributes_optm.json", "race_attributes_optm.json"), json.dumps(manzini)),
    }
    for name, content in files.items():
        (here / name).write_text(content)
    monkeypatch.setenv("EFFACE_DATA", str(here))
    monkeypatch.setattr(data, "glove", efface.words.load)  # these words have digits
    return vectors


def test_glove_tables(word_files, here, monkeypatch):
    monkeypatch.setitem(command.ESTIMATORS, "igbp", efface.IGBP(rounds=3, hidden=(8,), learning_rate=0.05))
    reproduce("--glove glove.txt --parts glove --methods igbp --seeds 1")
    leakage, weat, nearest = tables(here).values()
    for column, high, low in (("Linear SVM (%)", 95, 70), ("Bias by neighbours", 0.7, 0.5)):
        assert leakage["untouched"][column] > high and leakage["igbp"][column] < low
    career = efface.words.weat(
        word_files, targets=builtin.WEAT_TARGETS["career, family"], attributes=builtin.NAMES
    )
    assert weat["untouched"]["career, family: p"] == round(career.p_value, 3)
    assert nearest["mood"]["Before"] == f"{', '.join(word_files.nearest('mood', 3))} [moods, feeling, feel]"


def test_vae_tables(word_files, here, monkeypatch):
    debias = efface.words.debias

    def briefly(vectors, method="vae", **settings):
        short = {"hard": {}, "kaneko": {"classifier_epochs": 1, "epochs": 1}}
        vae = {"epochs": 1, "pretraining": 1, "hidden": (4,)}
        rounds = {"then__rounds": 1} if "then" in settings else {}
        return debias(vectors, method, **settings | short.get(method, vae) | rounds)

    monkeypatch.setattr(sys.modules["efface.words"], "debias", briefly)
    monkeypatch.setattr(sembias, "N_OTHER_QUESTIONS", 20)
    reproduce("--glove glove.txt --parts sembias kaneko readings neighbours --seeds 1 --kaneko-epochs 1")
    table_1, kaneko, readings, neighbours = tables(here).values()
    untouched = table_1["untouched"]
    assert (untouched["Definition ↑"], untouched["Stereotype ↓"], untouched["Subset: none ↓"]) == (50, 50, 0)
    for scores in (*table_1.values(), *kaneko.values()):
        assert (
            sum(scores[f"Subset: {answer}"] for answer in ("definition ↑", "stereotype ↓", "none ↓")) == 100
        )
    assert readings["untouched"]["Other words: definition ↑"] == 100
    assert len(neighbours) == 3 and neighbours["untouched"]["Bias by neighbours ↓"] > 0.7
    asked = {word for row in sembias.other_questions(word_files) for pair in row for word in pair.split(":")}
    assert asked.isdisjoint(re.findall(r"\w+", (here / "SemBias").read_text()))


def test_groups_are_scored_on_their_own_sets_and_on_others(word_files, here, monkeypatch):
    monkeypatch.setattr(groups, "METHODS", ("untouched", "hard"))
    reproduce("--glove glove.txt --parts groups")
    religion, race = tables(here).values()
    for scores in (religion, race):
        assert (
            scores["hard"]["Range ↓"]
            == 0
            < min(scores["untouched"]["Range ↓"], scores["hard"]["Range, other sets ↓"])
        )
