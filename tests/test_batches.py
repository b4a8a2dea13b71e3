"""The measures of mixing, an aligner's report, and its commands."""

import json
import re

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest

import efface
from benchmarks.batches import write
from efface._data.dataset import read_rows
from efface._data.reader import Split
from efface.auditing.utility import BATCH_UTILITIES, UTILITIES
from tests.batches import cells, one_mixture, scores  # noqa: F401
from tests.data import code_blocks, coin, noise

X, BATCH, TYPE = cells(rows=40, width=6)


def measured(X, aligned, batch, cell_type=None, utilities=BATCH_UTILITIES):
    before, after = (Split(read_rows(each, batch, cell_type)) for each in (X, aligned))
    return {each.name: each(before, 0).measure(after).score for each in utilities if each.applies(before)}


def test_measures_follow_their_definitions():
    blurred = X + 3 * noise(*X.shape)
    assert measured(X, blurred, BATCH, TYPE) == pytest.approx(scores(X, blurred, BATCH, TYPE), abs=0.05)
    untyped = scores(X, blurred, BATCH, 0 * TYPE)
    assert measured(X, blurred, BATCH) == pytest.approx({name: untyped[name] for name in ("mixing", "local")})
    both = measured(X, blurred, {"batch": BATCH, "coin": coin(len(X))}, TYPE)
    assert both["mixing"] == pytest.approx(scores(X, blurred, BATCH, TYPE)["mixing"], abs=0.05)
    assert measured(X, X, X[:, 0]) == {}


def test_measures_agree_with_lisi():
    """LISI is 1 for classes that lie apart. It is scaled here by its value for an even mix, as mixing is."""
    harmonypy = pytest.importorskip("harmonypy")
    side, ours, theirs = np.arange(1000) % 2, [], []
    for gap in (0, 1, 2, 3, 4, 8):
        rows = noise(1000, 4) + gap * side[:, None] / 2
        ours.append([measured(rows, rows, side)["mixing"], measured(rows, rows, coin(1000), side)["purity"]])
        theirs.append(harmonypy.compute_lisi(rows, pd.DataFrame({"side": side}), ["side"]).mean())
    mixing, purity = np.transpose(ours)
    np.testing.assert_allclose(mixing / 100, np.subtract(theirs, 1) / (theirs[0] - 1), atol=0.07)
    assert np.corrcoef(purity, theirs)[0, 1] < -0.99


def test_few_distinct_rows_are_scored_as_in_their_own_space():
    """Codes in 200 dimensions, of which only 12 are used, and the same codes in those 12."""
    rows, code = noise(600, 12), coin(600, sides=40)
    rows += 2 * noise(40, 12, seed=1)[code]
    narrow = noise(40, 12, seed=1)[code]
    wide = np.c_[narrow, np.zeros((600, 188), np.float32)]
    small, large = (measured(rows, each, coin(600, 2), utilities=UTILITIES) for each in (narrow, wide))
    assert large["retained"] == pytest.approx(small["retained"], abs=1e-3)
    assert large["neighbours"] == pytest.approx(small["neighbours"], abs=1.5)  # ties are arbitrary


def test_the_tutorial(run, here, monkeypatch):
    monkeypatch.setattr("efface.auditing.maps.BATCH_ROWS", 60)
    write(here / "synovium.h5ad", (X, BATCH, TYPE))
    write(here / "blood.h5ad", (X, np.char.add(np.resize(["ctrl", "stim"], len(X)), BATCH), TYPE))
    write(here / "new.h5ad", (X[:120] + 1, np.full(120, "late"), TYPE[:120]))
    blocks = code_blocks("docs/batches.md")
    for line in "".join(code for language, code in blocks if language == "sh").splitlines():
        run(line.removeprefix("efface "))
    exec(dict(blocks)["python"], names := {})
    assert "Mixing of batch went from" in (here / "fit.html").read_text()
    assert json.loads((here / "fit.json").read_text())["unmatched"] == []

    output = anndata.read_h5ad("aligned.h5ad")
    assert output.obs["batch"].tolist() == BATCH.tolist()
    np.testing.assert_allclose(output.obsm["X_pca_erased"], names["cells"].obsm["X_aligned"], atol=1e-4)
    assert efface.load("more.safetensors").batches == {"batch": ["b0", "b1", "b2", "late"]}

    page, found = (here / "audit.html").read_text(), scores(X, output.obsm["X_pca_erased"], BATCH, TYPE)
    assert (
        f"Mixing of batch went from {scores(X, X, BATCH, TYPE)['mixing']:.1f}% to {found['mixing']:.1f}%"
        in page
    )
    titles = re.findall("<h2>(.*?)</h2>", page)
    assert titles[0] == "Batches" and "Maps" in titles and not any("eakage" in each for each in titles)
    assert re.findall('alt="t-SNE map. (.*?)"', page) == ["By batch.", "By type."]


def test_an_audit_scores_given_and_predicted_batches_by_type():
    aligner = efface.Align(random_state=0).fit(X, sensitive_features=BATCH).eraser_
    report = efface.audit(X, sensitive_features=BATCH, y=TYPE, eraser=aligner, quick=True).alignment
    for version, rows in {"after": aligner(X, sensitive_features=BATCH), "predicted": aligner(X)}.items():
        assert report.scores[version] == pytest.approx(scores(X, rows, BATCH, TYPE), abs=0.1)
        own = TYPE == 1
        alone = scores(X[own], rows[own], BATCH[own], TYPE[own])
        assert report.by_type[version]["mixing"]["1"] == pytest.approx(alone["mixing"], abs=0.1)
    assert report.scores["predicted"]["local"] < report.scores["after"]["local"] - 5


def test_another_tools_output_gets_the_same_report_and_adversaries_when_asked(run, here):
    write(here / "cells.h5ad", (X, BATCH, TYPE))
    clean = cells(shift=0, rows=40, width=6)[0]
    with h5py.File("cells.h5ad", "a") as stored:
        anndata.io.write_elem(stored["obsm"], "X_other", clean)
    line = "audit cells.h5ad --vectors X_pca --erased-vectors X_other --attribute batch --task type --quick"
    plain, asked = run(line).out, run(f"{line} --no-batches").out
    assert (
        f"to {scores(X, clean, BATCH, TYPE)['mixing']:.1f}%" in plain.splitlines()[0] and "By type" in plain
    )
    assert "Adversary" in asked and "Adversary" not in plain


def test_apply_takes_batches_from_a_table_a_folder_or_labels(run, refuses, here):
    table = pd.DataFrame({"v": list(X), "site": BATCH, "id": np.arange(len(X))})
    table.to_parquet("d.parquet")
    run("fit d.parquet --attribute site --method align -o e")
    expected = efface.load("e")(X, sensitive_features=BATCH)

    (here / "parts").mkdir()
    table[:100].to_parquet("parts/0.parquet")
    table[100:].to_parquet("parts/1.parquet")
    table.drop(columns="site").to_parquet("bare.parquet")
    table.drop(columns="v")[::-1].to_csv("labels.csv", index=False)
    for data, output in [
        ("d.parquet", "a.parquet"),
        ("parts", "b"),
        ("bare.parquet --labels labels.csv --id-column id", "c.parquet"),
    ]:
        run(f"apply e {data} -o {output}")
        np.testing.assert_allclose(np.stack(pd.read_parquet(output).v), expected, atol=1e-5)
    assert "is predicted" in run("apply e d.parquet --attribute none -o guessed.parquet").err
    guessed = pd.read_parquet("guessed.parquet")
    np.testing.assert_allclose(np.stack(guessed.v), efface.load("e")(X), atol=1e-5)
    assert guessed.site.equals(table.site) and pd.read_parquet("b").site.equals(table.site)

    table.assign(site=[*BATCH[1:], "new"]).to_parquet("other.parquet")
    refuses("apply e other.parquet --attribute site -o out.parquet", "'new'", "--reference")
    refuses("audit other.parquet --attribute site --eraser e", "'new'", "--reference")
    refuses("fit d.parquet --attribute site --method leace --reference e -o x", "reference")
    refuses("fit d.parquet --attribute site --task id --conditional --method align -o x", "conditional")
    assert not (here / "out.parquet").exists()
    run("export e --with-batches -o e.onnx")


def test_fits_that_merge_types_or_cannot_merge_batches_exit_1(run):
    rows, batch, _ = cells([(0, 1), (0,), (1,)], rows=150)
    np.savez("all.npz", X=rows, batch=batch)
    np.savez("pure.npz", X=rows[300:], batch=batch[300:])
    assert "--method align" in run("fit all.npz --attribute batch --method leace -o e", expect=1).err
    assert "'b1'; 'b2'" in run("fit pure.npz --attribute batch --method align -o e", expect=1).err
    run("fit all.npz --attribute batch --method align -o e")


def test_an_audit_warns_of_merged_types(here):
    rows, batch, _ = cells([(0,), (0,)], shift=1, width=16)
    aligner = efface.Align(random_state=0).fit(rows, sensitive_features=batch)
    report = efface.audit(rows, sensitive_features=batch, y=batch, eraser=aligner, quick=True)
    assert "kinds_merged" in [each.code for each in report.warnings]
    assert str(report).startswith("Alignment merged rows of different types")
    assert report.after.mixing is None


def test_compare_includes_align_and_gives_it_the_batches():
    rows, batch, cell_type = cells([(0, 1), (0,), (1,)], rows=60, width=6)
    result = efface.compare(
        rows, sensitive_features=batch, y=cell_type, methods=["leace", "align"], seeds=1, quick=True
    )
    _, leace, align = (each.mean for each in result.methods)
    assert align["mixing"] > 90 and align["transfer"] > 99 > 80 > leace["transfer"]
    assert "Batch mixing" in str(result) and "merges types" in result.warnings[0]
    assert "align" in efface.compare.__kwdefaults__["methods"]


def test_help_lists_every_flag_once_and_the_main_ones_first(run):
    text = run("fit --help").out
    flags = re.findall(r"^  (?:-o, )?(--[\w-]+)", text, re.MULTILINE)
    assert flags[:3] == ["--output", "--attribute", "--task"] and len(set(flags)) == len(flags) > 30
    assert text.index("--method") < text.index("Reading files:") < text.index("--encoding")
