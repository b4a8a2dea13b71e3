import functools
import hashlib
import http.server
import json
import threading

import numpy as np
import pytest
import torch
from scipy.stats import permutation_test

import efface
from efface import words
from efface.words import bolukbasi, builtin, published
from efface.words.vae_training import resampling_probabilities
from tests.data import JOBS, gendered_vocabulary, noise

LEXICON = words.Lexicon.builtin()
SHORT = {"vae": {"epochs": 8, "hidden": (64,), "learning_rate": 0.005}, "igbp": {"rounds": 10}}
SHORT["autoencoder"] = SHORT["vae"]


@pytest.fixture(scope="module")
def vocabulary():
    return gendered_vocabulary()


def lean(vectors, names):
    along = vectors["he"] - vectors["she"]
    return vectors[names] @ along / np.linalg.norm(along)


@pytest.mark.parametrize("method", ["vae", "autoencoder", "hard", "leace", "igbp"])
def test_jobs_lose_gender_and_queen_keeps_it(vocabulary, method):
    result = words.debias(vocabulary, method, lexicon=LEXICON, **SHORT.get(method, {}))
    debiased = result.vectors
    assert lean(debiased, JOBS).std() < lean(vocabulary, JOBS).std() / 2
    assert lean(debiased, "king") - lean(debiased, "queen") > 4
    assert np.corrcoef(debiased[JOBS][:, 2:].ravel(), vocabulary[JOBS][:, 2:].ravel())[0, 1] > 0.9
    np.testing.assert_allclose(
        *(v / np.linalg.norm(v) for v in (result.eraser(vocabulary["job1"]), debiased["job1"])), atol=1e-4
    )


def test_paper_preset_learns_to_reconstruct_with_all_five_losses(vocabulary):
    eraser = words.debias(
        vocabulary, lexicon=LEXICON, preset="paper", pretraining=300, epochs=2, hidden=(64, 64)
    ).eraser
    assert set(eraser.history[-1]) == {
        "epoch",
        "kl",
        "reconstruction",
        "neutral",
        "first_side",
        "second_side",
    }
    assert eraser.history[-1]["reconstruction"] < 10 < (vocabulary.vectors**2).sum(1).mean()


def test_resampling_follows_the_histograms():
    means = np.array([[0, 0], [0, 0], [0, 1], [1, 1.0]])
    expected = 1 / (np.array([0.75, 0.75, 0.75, 0.25]) + 0.1) / 0.6
    np.testing.assert_allclose(resampling_probabilities(means, 0.1), expected / expected.sum())


def test_hard_debiasing_leaves_neutral_words_equally_far_from_each_pair(vocabulary):
    noisy = vocabulary.with_vectors(vocabulary.vectors + noise(len(vocabulary), 16, seed=9) / 3)
    unit = words.debias(noisy, "hard", lexicon=LEXICON).vectors.unit(slice(None))
    pairs = len(builtin.PAIRS)
    np.testing.assert_allclose(
        unit[-900:] @ unit[:pairs].T, unit[-900:] @ unit[pairs : 2 * pairs].T, atol=1e-5
    )


def test_soft_debiasing_is_stationary_for_its_objective(vocabulary):
    W = torch.tensor(vocabulary.unit(slice(None))).double()
    N, b = W[~LEXICON.specific_mask(vocabulary)], torch.tensor(bolukbasi.bias_direction(vocabulary, LEXICON))

    def slope(T):
        T = torch.tensor(T, requires_grad=True)
        change, bias = (W @ T) @ (W @ T).T - W @ W.T, (N @ T) @ (b @ T)
        (change.square().mean() + (W @ b).square().mean() * bias.square().mean()).backward()
        return T.grad.norm()

    assert slope(bolukbasi.soft(vocabulary, LEXICON).weight) < 1e-4 * slope(np.eye(16))


@pytest.mark.parametrize("size", [5, 11])
def test_weat_agrees_with_scipy(vocabulary, size):
    X, Y, A, B = JOBS[:size], JOBS[size : 2 * size], ["he", "man"], ["She", "woman", "absent"]
    result = words.weat(vocabulary, targets=(X, Y), attributes=(A, B))
    unit = lambda names: vocabulary[names] / np.linalg.norm(vocabulary[names], axis=1, keepdims=True)  # noqa: E731
    x, y = ((unit(T) @ unit(A).T).mean(1) - (unit(T) @ unit(["she", "woman"]).T).mean(1) for T in (X, Y))
    assert result.effect_size == pytest.approx((x.mean() - y.mean()) / np.r_[x, y].std(ddof=1), abs=1e-5)
    expected = permutation_test(
        (x, y), lambda a, b, axis: a.sum(axis) - b.sum(axis), alternative="greater", n_resamples=50_000, rng=0
    )
    assert result.p_value == pytest.approx(expected.pvalue, abs=1e-9 if size == 5 else 0.01)
    assert (result.exact, result.coverage.missing, result.coverage.recased) == (
        size == 5,
        ["absent"],
        ["She"],
    )
    with pytest.raises(efface.InputError, match="'absent'"):
        words.weat(vocabulary, targets=(X, ["absent"]), attributes=(A, B))


def test_sembias_counts_each_kind(vocabulary):
    none = "king:man"
    rows = [
        ["king:queen", none, none, "job1:job2"],
        ["queen:king", none, none, "man:woman"],
        ["king:no", none, none, none],
    ]
    result = words.sembias(vocabulary, rows=rows)
    assert (result.definition, result.stereotype, result.none, result.coverage.used) == (50, 50, 0, 2)


def test_similarity_and_analogies_agree_with_gensim(vocabulary, here):
    keyed = vocabulary.to_gensim()
    (here / "scores.tsv").write_text("".join(f"job{n}\tjob{n + 1}\t{n % 7}\n" for n in range(870, 905)))
    pearson, spearman, _ = keyed.evaluate_word_pairs("scores.tsv")
    ours = words.similarity(vocabulary, "scores.tsv")
    assert (ours.pearson, ours.spearman) == pytest.approx((pearson[0], spearman[0]), abs=1e-5)
    questions = [("she", "he", *pair) for pair in builtin.PAIRS[1:20]] + [JOBS[n : n + 4] for n in range(9)]
    (here / "questions").write_text(": all\n" + "\n".join(map(" ".join, questions)))
    assert words.analogies(vocabulary, questions).accuracy == pytest.approx(
        100 * keyed.evaluate_word_analogies("questions")[0]
    )


def test_neighbours_and_clusters_see_bias_that_projection_hides(vocabulary):
    matrix = vocabulary.vectors.copy()
    matrix[-900:, 2] = 2 * matrix[-900:, 0]
    original = vocabulary.with_vectors(matrix)
    hidden = words.debias(original, "hard", lexicon=LEXICON).vectors
    result = words.bias_by_neighbours(hidden, original, JOBS[:200])
    assert result.direct_bias < 1e-5 and result.correlation > 0.8
    assert words.clustering(hidden, original).accuracy > 80


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("p.txt", "jung alt\n\njünger älter\n".encode()),
        ("p.csv", "word1;word2\r\njung; alt\r\njünger;älter\r\n".encode("cp1252")),
        ("p.tsv", "jung\talt\njünger\tälter".encode("utf-16")),
        ("p.json", json.dumps([["jung", "alt"], ["jünger", "älter"]]).encode()),
    ],
)
def test_own_lists(here, name, content):
    (here / name).write_bytes(content)
    assert words.read_pairs(name) == [("jung", "alt"), ("jünger", "älter")]


def test_download_checksum_cache_and_own_folder(here, monkeypatch):
    (here / "served/lists").mkdir(parents=True)
    for name in ("good.txt", "forged.txt"):
        (here / "served/lists" / name).write_text("a\nb\n")
    digests = {"good.txt": hashlib.sha256(b"a\nb\n").hexdigest(), "forged.txt": "0" * 64}
    monkeypatch.setattr(published, "FILES", {name: ("lists", digest) for name, digest in digests.items()})
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=here / "served")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for name, value in {
            "MIRROR": f"http://127.0.0.1:{server.server_port}",
            "OFFLINE": "0",
            "CACHE": "c",
        }.items():
            monkeypatch.setenv(f"EFFACE_{name}", value)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        assert words.read_words("good") == ["a", "b"]
        with pytest.raises(efface.InputError, match="checksum"):
            words.read_words("forged")
        server.shutdown()
    assert words.read_words("good") == ["a", "b"]
    monkeypatch.setenv("EFFACE_DATA", "served/lists")
    assert words.read_words("forged") == ["a", "b"]


def test_from_file_to_file_offline(vocabulary, run, here):
    vocabulary.save("v.txt", "glove")
    (here / "keep.txt").write_text("job5\n")
    line = "words debias v.txt --set epochs=1 --set hidden=8, --keep keep.txt --seed 1 --save-eraser e -o"
    assert "built-in" in run(f"{line} out.txt").err
    run(f"{line} again.txt")
    assert (here / "out.txt").read_bytes() == (here / "again.txt").read_bytes()
    out = words.load("out.txt")
    assert (out.format, out.words) == ("glove", vocabulary.words)
    np.testing.assert_array_equal(out["job5"], vocabulary["job5"])
    np.testing.assert_allclose(out["job6"], efface.load("e")(vocabulary["job6"]), atol=1e-5)
    run("words audit out.txt --against v.txt -o r.json")
    report = json.loads((here / "r.json").read_text())
    assert {"sembias", "simlex999", "analogies"} <= set(report["left_out"])
    assert report["before"]["clustering"]["accuracy"] >= 50
