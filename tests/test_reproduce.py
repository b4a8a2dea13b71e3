"""The reproduction, on small files laid out as the papers' own data is."""

import itertools
import json
import zipfile

import numpy as np
import pandas as pd
import pytest

import efface
from benchmarks.reproduce import data, groups
from benchmarks.reproduce.__main__ import main
from efface.words import builtin
from tests.data import gendered_vocabulary, noise


@pytest.fixture
def dial(here):
    sides = {"pos": 3, "neg": -3}
    for seed, (split, sentiment, dialect) in enumerate(itertools.product(data.SPLITS, sides, sides)):
        (here / "dial" / split).mkdir(parents=True, exist_ok=True)
        rows = noise(20, 6, seed) + np.array([sides[sentiment], sides[dialect], 0, 0, 0, 0])
        np.save(here / "dial" / split / f"{sentiment}_{dialect}.npy", rows)
    return here / "dial"


def test_dial_takes_its_labels_from_the_file_names(dial):
    loaded = data.dialect(dial)
    assert (len(loaded.X), loaded.test.sum()) == (240, 80)
    assert np.mean((loaded.X[:, 0] > 0) == (loaded.task == "pos")) > 0.98
    assert np.mean((loaded.X[:, 1] > 0) == (loaded.attribute == "pos")) > 0.98


def test_bias_in_bios_folder(here):
    (here / "data").mkdir()
    for number, split in enumerate(data.SPLITS):
        with pytest.raises(efface.InputError, match="parquet"):
            data.biographies(here)
        table = pd.DataFrame(
            {"hard_text": [f"In {split}."], "profession": [20 + number], "gender": [number % 2]}
        )
        table.to_parquet(f"data/{split}-00000-of-00001-abc.parquet")
    assert data.biographies(here).to_numpy().tolist() == [
        ["In train.", 20, 0, "train"],
        ["In dev.", 21, 1, "dev"],
        ["In test.", 22, 0, "test"],
    ]


def test_glove_archive_is_cut_to_its_frequent_words(here, monkeypatch):
    monkeypatch.setattr(data, "VOCABULARY", 2)
    with zipfile.ZipFile("glove.42B.300d.zip", "w") as archive:
        archive.writestr("glove.42B.300d.txt", ", 0.1 0.2\nthe 0.3 0.4\n. 0.5 0.6\n")
    loaded = data.glove(here / "glove.42B.300d.zip")
    assert loaded.words == [",", "the"]
    np.testing.assert_allclose(loaded["the"], [0.3, 0.4])


def test_tables_stand_beside_the_papers_and_a_second_run_repeats_no_work(dial, here, monkeypatch, capsys):
    named = [
        word.lower() for sets in (builtin.NAMES, *builtin.WEAT_TARGETS.values()) for s in sets for word in s
    ]
    gendered_vocabulary(*named, "mood").save("glove.txt")
    (here / "professions.json").write_text(json.dumps([f"job{n}" for n in range(50)]))
    (here / "simlex999.txt").write_text("".join(f"job{n}\tjob{n + 1}\t{n}\n" for n in range(9)))
    monkeypatch.setenv("EFFACE_DATA", str(here))
    line = "--quick --glove glove.txt --dialect dial --methods rlace --parts glove tables"
    main(line.split())
    page = (here / "results/results.md").read_text()
    untouched, rlace = (
        next(row for row in page.splitlines() if mark in row).split(" | ") for mark in ("[75.67]", "[61.92]")
    )
    assert float(untouched[3].split()[0]) > 95 > 75 > float(rlace[3].split()[0])
    assert "[53.80]" in page and "| mood |" in page
    assert "rlace" in capsys.readouterr().out
    monkeypatch.setattr(efface.RLACE, "fit", None)
    main(line.split())
    assert (here / "results/results.md").read_text() == page


def test_word_parts_read_no_sentences_and_hold_stereotypes_out(here, monkeypatch):
    sets = [["judaism", "christianity", "islam"], ["jew", "christian", "muslim"]]
    content = {"definite_sets": sets, "analogy_templates": {"role": {"jew": ["job1"], "muslim": ["job2"]}}}
    for name in ("religion", "race"):
        (here / f"{name}_attributes_optm.json").write_text(json.dumps(content))
    (here / "religion_specific.json").write_text('["jew"]')
    (here / "professions.json").write_text(json.dumps([f"job{n}" for n in range(50)]))
    (here / "simlex999.txt").write_text("".join(f"job{n}\tjob{n + 1}\t{n}\n" for n in range(9)))
    others = [word for each in groups.OTHER_SETS.values() for words in each for word in words]
    gendered_vocabulary(*sets[0], *sets[1], *others).save("glove.txt")
    monkeypatch.setenv("EFFACE_DATA", str(here))
    monkeypatch.setattr(groups, "METHODS", ("untouched", "hard"))
    main(["--glove", "glove.txt", "--bios", "absent.csv", "--parts", "groups"])
    page = (here / "results/results.md").read_text()
    assert page.count("| hard | 0.000 |") == 2 and "| untouched | 0.000 |" not in page
