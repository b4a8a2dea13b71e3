"""What a fit and an audit tell their user."""

import json
import shlex

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import efface
from efface.io.locks import locked
from tests.data import coin, fast, noise, two_classes

pytestmark = pytest.mark.light_audit


def tied(rows):
    """The task label agrees with the attribute in four rows of five."""
    X, z = noise(rows, 4), coin(rows)
    y = z ^ (coin(rows, 5, sides=5) == 0)
    X[:, :2] += np.c_[3 * z, 8 * y]
    return X, z, y


def test_a_tied_task_is_named_first_and_the_suggested_command_passes(run, here):
    X, z, y = tied(2400)
    np.savez("d.npz", X=X, z=z, y=y)
    outcome = run("fit d.npz --attribute z --task y --max-leakage 15 --set rounds=2 -o e", expect=1)
    points = round(100 * np.mean(z == y) - 50)
    assert outcome.err.startswith(f"Note: The task label alone gives z away by {points} points")
    assert "The erasers that were tried" in outcome.out
    (command,) = (line for line in outcome.out.splitlines() if "efface fit" in line)
    passed = run(" ".join(shlex.split(command.partition("efface ")[2]))).out
    assert passed.splitlines()[0] == (
        "Gate passed. The limit for leakage is 15 points from chance, conditional on the task."
    )
    plain = next(line for line in passed.splitlines() if line.startswith("Unconditional"))
    assert float(plain.split()[-1].rstrip("%")) == pytest.approx(80, abs=6)
    assert "among 2,400 rows" in passed and "conditional on the task" in efface.load("e").info["stopped"]


def test_a_rare_cell_is_named_before_the_fit():
    X, job = noise(600, 4), np.repeat(["nurse", "surgeon"], 300)
    gender = np.r_[["f", "m"] * 150, ["f"] * 17, ["m"] * 283]
    with pytest.warns(efface.EffaceWarning) as caught:
        efface.Shield(conditional=True, random_state=0).fit(X, job, sensitive_features={"gender": gender})
    assert str(caught[0].message).startswith("Only 17 rows have gender 'f' and the task label 'surgeon'.")


def test_neighbours_are_sought_among_the_fitted_rows_too():
    X, z, _ = two_classes(1300)
    erased = X + 0.5 * noise(1300, seed=1)
    fitted = {"fit_X": X[100:], "fit_sensitive_features": z[100:], "fit_erased": erased[100:]}
    kept = efface.audit(X[:100], sensitive_features=z[:100], erased=erased[:100], quick=True, **fitted).kept
    unit = [rows / np.linalg.norm(rows, axis=1, keepdims=True) for rows in (X, erased)]
    before, after = (np.argsort(-rows[:100] @ rows.T)[:, 1:11] for rows in unit)
    shared = [len(set(first) & set(second)) for first, second in zip(before, after, strict=True)]
    assert (kept.neighbours, kept.neighbours_among) == (pytest.approx(10 * np.mean(shared), abs=0.2), 1300)


def test_a_second_fit_to_the_same_file_is_refused(refuses):
    X, z, _ = two_classes(100)
    np.savez("d.npz", X=X, z=z)
    with locked("e"):
        assert refuses("fit d.npz --attribute z --method leace -o e", "Another efface job is writing")


def test_the_eraser_does_not_depend_on_the_number_of_threads():
    X, z, _ = two_classes(600, 384)
    files = set()
    for count in (1, 2):
        with threadpool_limits(count):
            files.add(fast()["igbp"].set_params(rounds=2).fit(X, sensitive_features=z).eraser_.to_bytes())
    assert len(files) == 1


def test_fitted_rows_come_with_their_task_and_groups():
    """Adversaries recognise people, so only those who are not audited may be trained on."""
    person = np.arange(600) % 100
    X, z, y = noise(100, 8)[person] + 0.25 * noise(600, 8, seed=1), coin(100)[person], coin(600, 2)
    X = np.c_[X, 4 * y + noise(600, 1, seed=2)[:, 0]]
    own = {"sensitive_features": z[:200], "y": y[:200], "groups": person[:200], "quick": True}
    fitted = {"fit_X": X[200:], "fit_sensitive_features": z[200:]}
    unnamed = efface.audit(X[:200], **own, **fitted, fit_y=1 - y[200:])
    named = efface.audit(X[:200], **own, **fitted, fit_y=y[200:], fit_groups=person[200:])
    assert (unnamed.after.protocol != "fresh", unnamed.after.leakage > 85) == (True, True)
    assert named.after.leakage < 70
    assert unnamed.after.task.accuracy < 10 < 90 < named.after.task.accuracy


def test_certified_flag_applies_the_limit_to_the_bound(run, here):
    X, z, _ = two_classes(700, 3)
    np.savez("d.npz", X=X, z=z)
    np.save("codes.npy", np.sign(X * [0, 1, 1]))
    np.save("smooth.npy", X[:, 1:])
    line = "audit d.npz --attribute z --quick --max-leakage 12 --certified -o r.json --erased"
    assert "bound on every adversary" in run(f"{line} codes.npy").out
    assert 50 + 122 / 700**0.5 < json.loads((here / "r.json").read_text())["after"]["bound"] < 62
    assert "There is no bound" in run(f"{line} smooth.npy", expect=1).err


def test_qrels_give_the_same_search_as_a_match_column(run, here):
    pair, is_query = np.arange(120) // 2, np.arange(120) % 2 == 0
    ids, roles = np.char.add("r", np.arange(120).astype(str)), np.where(is_query, "query", "document")
    np.savez("d.npz", X=noise(60)[pair] + noise(120, seed=1), z=coin(120), id=ids, pair=pair, role=roles)
    (here / "qrels.txt").write_text("".join(f"r{row} 0 r{row + 1} 1\n" for row in range(0, 120, 2)))
    found = []
    for flags in ("--match-column pair", "--qrels qrels.txt --id-column id"):
        run(f"audit d.npz --attribute z --query-column role --quick -o r.json {flags}")
        found.append(json.loads((here / "r.json").read_text())["after"]["search"]["map"])
    assert 30 < found[0] == found[1] < 95
