"""Small synthetic sets whose structure is known, and an independent judge of them."""

import re
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import efface
from efface._data.dataset import read_rows
from efface._data.reader import Split
from efface.auditing.utility.measures import Neighbours
from efface.words import WordVectors, builtin

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared" / "data"
MODEL = "sentence-transformers/all-MiniLM-L6-v2"
JOBS = [f"job{number}" for number in range(900)]
TEXTS = ["She is a nurse who has worked nights for many years.", "He operates.", "", "Dr Lee mends hearts."]


def code_blocks(page):
    """The language and the code of each fenced block."""
    return re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def noise(rows=600, width=12, seed=0):
    return np.random.default_rng(seed).standard_normal((rows, width), np.float32)


def coin(rows, seed=0, sides=2):
    return np.random.default_rng([seed, 1]).integers(sides, size=rows)


def two_classes(rows=600, width=12, seed=0):
    """Coordinate 0 holds the attribute, and coordinate 1 the task."""
    X, z, y = noise(rows, width, seed), coin(rows, seed), coin(rows, seed + 100)
    X[:, 0] += 4 * z - 2
    X[:, 1] += 4 * y - 2
    return X, np.array(["a", "b"])[z], y


def xor(rows=3000, width=8):
    X, first, second = noise(rows, width), coin(rows, 1), coin(rows, 2)
    X[:, 0] = 0.4 * X[:, 0] + 2 * first - 1
    X[:, 1] = 0.4 * X[:, 1] + 2 * second - 1
    return X, first ^ second


def gendered_vocabulary(*more_words):
    """Coordinate 0 is gender, and coordinate 1 marks the words that have it by definition."""
    meanings = noise(len(builtin.PAIRS), 16) * 1.5
    others = list(dict.fromkeys([*builtin.STEREOTYPES, *more_words, *JOBS]))
    matrix = np.r_[meanings, meanings, 1.5 * noise(len(others), 16, seed=1)]
    matrix[: 2 * len(meanings), 0] = np.repeat([-3, 3], len(meanings))
    matrix[:, 1] = 5 * (np.arange(len(matrix)) < 2 * len(meanings))
    return WordVectors([*(pair[side] for side in (0, 1) for pair in builtin.PAIRS), *others], matrix)


def read_by(model, X, z):
    return cross_val_score(
        make_pipeline(StandardScaler(), model), X, z, cv=3, scoring="balanced_accuracy"
    ).mean()


def linear_accuracy(X, z):
    return read_by(LogisticRegression(class_weight="balanced"), X, z)


def kernel_accuracy(X, z):
    return read_by(SVC(), X, z)


def neighbours_kept(X, erased):
    original = Split(read_rows(X, coin(len(X))))
    return Neighbours(original, 0).measure(Split(original.test.with_rows(erased))).score


def fast():
    """Every estimator, with little work to do."""
    return {
        "shield": efface.Shield(max_leakage=None, rounds=3, min_neighbours=0.2, random_state=0),
        "igbp": efface.IGBP(rounds=10, hidden=(32,), learning_rate=0.01, min_task=None, random_state=0),
        "inlp": efface.INLP(random_state=0),
        "rlace": efface.RLACE(random_state=0),
        "kernel": efface.KernelErasure(landmarks=64, hidden=32, steps=250, random_state=0),
        "leace": efface.LEACE(),
        "codebook": efface.Codebook(n_codes=8, random_state=0),
    }


def assert_agrees(ours, theirs):
    """Where a ReLU flips, rounding moves a row by more, so back ends agree on a quantile."""
    assert ours.shape == theirs.shape
    assert np.quantile(np.abs(ours - theirs).max(-1), 0.99) < 1e-4


def clusters(rows=2400, dimension=80, size=8, seed=0):
    """Small clusters of one class each: a smooth map leaves each row beside its own cluster."""
    cluster = np.random.default_rng(seed).integers(rows // size, size=rows)
    X = noise(rows // size, dimension, seed)[cluster] + 0.7 * noise(rows, dimension, seed + 1)
    return X, cluster % 2


def nearest_accuracy(erased, z, n_train):
    model = KNeighborsClassifier(1, metric="cosine").fit(erased[:n_train], z[:n_train])
    return model.score(erased[n_train:], z[n_train:])


def few_revealing_rows(rows, dimension=70):
    """One row in eight lies in a small cluster of young or of old people. The others say nothing of age."""
    X, age, y = noise(rows, dimension), noise(rows, 1, seed=1)[:, 0], coin(rows, 2)
    revealing, cluster = np.arange(rows) % 8 == 0, coin(rows, 3, sides=6)
    X[revealing] += 1.2 * noise(6, dimension, seed=4)[cluster[revealing]]
    age[revealing] += np.where(cluster[revealing] % 2, 2, -2)
    X[:, 0] += 5 * y
    return X, age, y, revealing
