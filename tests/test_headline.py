"""The command that prints the README's table, on small files laid out as the published ones are."""

import hashlib

import numpy as np
import pytest

from benchmarks import headline, sets
from tests.data import noise, two_classes


@pytest.fixture
def tweets(here, monkeypatch):
    """Two languages with 21 lines each, of which the last repeats the first."""
    labels = "\n".join(str(n % 20 % 3) for n in range(21)).encode()
    digests = {}
    for name in ("french", "hindi"):
        texts = "\n".join(f"{name} {n % 20}" for n in range(21)).encode()
        (here / name).mkdir()
        (here / name / "train_text.txt").write_bytes(texts)
        (here / name / "train_labels.txt").write_bytes(labels)
        digests[name] = hashlib.sha256(texts).hexdigest()
    monkeypatch.setattr(sets, "UMSAB_TEXTS", digests)
    monkeypatch.setattr(sets, "UMSAB_LABELS", hashlib.sha256(labels).hexdigest())
    monkeypatch.setenv("EFFACE_DATA", str(here))


def test_labels_stay_with_their_texts_and_no_text_repeats(tweets, monkeypatch):
    def encoded(texts, model):
        return np.array([[text.startswith("hindi"), int(text.split()[1])] for text in texts])

    monkeypatch.setattr(sets, "_encoded", encoded)
    data = sets.language()
    assert (len(np.unique(data.X, axis=0)), len(data.X), data.is_test.sum()) == (40, 40, 12)
    assert data.attribute.tolist() == [("french", "hindi")[side] for side in data.X[:, 0]]
    assert data.task.tolist() == [sets.SENTIMENTS[number % 3] for number in data.X[:, 1]]


def test_changed_file_is_refused(tweets, here, capsys):
    (here / "hindi/train_text.txt").write_text("edited")
    with pytest.raises(SystemExit) as stop:
        headline.main(["--sets", "language"])
    assert stop.value.code == 2 and "differs from" in capsys.readouterr().err


def test_table_shows_leakage_that_the_eraser_left(monkeypatch, capsys):
    X, z, y = two_classes(900)
    X[:, 2:6] = noise(900, 4, seed=1) * np.where(z == "a", 0.2, 3)[:, None]  # no linear eraser removes this
    data = sets.BenchmarkSet("Toy", X, z, y, np.arange(900) >= 400)
    monkeypatch.setitem(sets.SETS, "toy", lambda: data)
    headline.main(["--sets", "toy", "--erasers", "inlp"])
    header, _, row = (line.strip("| ").split(" | ") for line in capsys.readouterr().out.splitlines())
    cells = dict(zip(header, row, strict=True))
    assert (cells["Chance"], cells["Audit"]) == ("50", "failed")
    assert float(cells["Leakage"].split()[2]) > 90
    task_before, task_after = map(float, cells["Task"].split(" → "))
    assert task_before > 95 and 50 < task_after < task_before
