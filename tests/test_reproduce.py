"""The reproduction, on small files laid out as the papers' own data is."""

import json
import zipfile

import numpy as np
import pandas as pd
import pytest

import efface
from benchmarks.reproduce import data, groups
from benchmarks.reproduce.__main__ import main
from efface.words import builtin, published
from tests.data import gendered_vocabulary, two_classes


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


def test_glove_archive_is_cut_to_its_frequent_words_and_those_that_a_list_names(here, monkeypatch):
    monkeypatch.setattr(data, "VOCABULARY", 1)
    monkeypatch.setattr(published, "FILES", {"professions.json": ("", "")})
    monkeypatch.setenv("EFFACE_DATA", str(here))
    (here / "professions.json").write_text('["nurse"]')
    with zipfile.ZipFile("glove.42B.300d.zip", "w") as archive:
        archive.writestr("glove.42B.300d.txt", ", 0.1 0.2\nThe 1 2\nthe 0.3 0.4\nof 0.5 0.6\nnurse 7 8\n")
    loaded = data.glove(here / "glove.42B.300d.zip")
    assert loaded.words == ["the", "nurse"]
    np.testing.assert_allclose(loaded.vectors, [[0.3, 0.4], [7, 8]])


@pytest.fixture
def any_words(monkeypatch):
    """The test vocabularies' words have digits."""
    monkeypatch.setattr(data, "glove", efface.words.load)


def test_tables_stand_beside_the_papers_and_a_second_run_repeats_no_work(
    any_words, here, monkeypatch, capsys
):
    X, z, y = two_classes(240, 6)
    np.save("bios.npy", X)
    splits = np.repeat(data.SPLITS, 80)
    pd.DataFrame({"text": "", "gender": z, "profession": y, "split": splits}).to_csv("bios.csv")
    named = [
        word.lower() for sets in (builtin.NAMES, *builtin.WEAT_TARGETS.values()) for s in sets for word in s
    ]
    gendered_vocabulary(*named).save("glove.txt")
    (here / "simlex999.txt").write_text("".join(f"job{n}\tjob{n + 1}\t{n}\n" for n in range(9)))
    monkeypatch.setenv("EFFACE_DATA", str(here))
    line = "--glove glove.txt --bios bios.npy --methods rlace --parts glove --seeds 1"
    main(line.split())
    page = (here / "results/results.md").read_text()
    untouched, rlace = (
        next(row for row in page.splitlines() if mark in row).split(" | ") for mark in ("[99.32]", "[98.55]")
    )
    assert float(untouched[3].split()[0]) > 90 > 75 > float(rlace[3].split()[0])
    assert "[53.80]" in page
    assert "rlace" in capsys.readouterr().out
    monkeypatch.setattr(efface.RLACE, "fit", None)
    main(line.split())
    assert (here / "results/results.md").read_text() == page


def test_groups_are_scored_on_their_own_sets_and_on_others(any_words, here, monkeypatch):
    sets = [["judaism", "christianity", "islam"], ["jew", "christian", "muslim"]]
    content = {"definite_sets": sets, "analogy_templates": {"role": {"jew": ["job1"], "muslim": ["job2"]}}}
    for name in ("religion", "race"):
        (here / f"{name}_attributes_optm.json").write_text(json.dumps(content))
    (here / "religion_specific.json").write_text('["jew"]')
    others = [word for each in groups.OTHER_SETS.values() for words in each for word in words]
    gendered_vocabulary(*sets[0], *sets[1], *others).save("glove.txt")
    monkeypatch.setenv("EFFACE_DATA", str(here))
    monkeypatch.setattr(groups, "METHODS", ("untouched", "hard"))
    main(["--glove", "glove.txt", "--parts", "groups"])
    page = (here / "results/results.md").read_text()
    assert page.count("| hard | 0.000 |") == 2 and "| untouched | 0.000 |" not in page
    assert "| 0.000 | 0.000 |" not in page
