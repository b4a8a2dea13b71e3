import functools
import json
import re
import shlex
import sys

import numpy as np
import pytest
import torch
from scipy.stats import permutation_test

import efface
from efface import words
from efface.words import bolukbasi, builtin
from efface.words.vae_training import resampling_probabilities
from tests.data import JOBS, ROOT, gendered_vocabulary, noise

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


def test_hard_debiasing_equalises_every_case():
    names = ["she", "he", "queen", "king", "Queen", "King", "QUEEN", "KING", "nurse"]
    lexicon = words.Lexicon([("she", "he"), ("Queen", "King")])
    debiased = words.debias(words.WordVectors(names, noise(9, 12)), "hard", lexicon=lexicon).vectors
    cosines = debiased.unit(slice(8)) @ debiased.unit(8)
    np.testing.assert_allclose(cosines[::2], cosines[1::2], atol=1e-6)


@pytest.mark.parametrize("components", [1, 3])
def test_soft_debiasing_is_stationary_for_its_objective(vocabulary, components):
    noisy = vocabulary.with_vectors(vocabulary.vectors + noise(len(vocabulary), 16, seed=9) / 3)
    W = torch.tensor(noisy.unit(slice(None))).double()
    N, B = W[~LEXICON.specific_mask(noisy)], torch.tensor(bolukbasi.bias_subspace(noisy, LEXICON, components))

    def gradient_norm(T):
        T = torch.tensor(T, requires_grad=True)
        change, bias = (W @ T) @ (W @ T).T - W @ W.T, (N @ T) @ (T.T @ B)
        (change.square().mean() + (W @ B).square().mean() * bias.square().sum(1).mean()).backward()
        return T.grad.norm()

    solution = bolukbasi.soft(noisy, LEXICON, components=components).weight
    assert gradient_norm(solution) < 1e-4 * gradient_norm(np.eye(16))


def test_an_estimator_without_a_seed_takes_that_of_debias(vocabulary):
    def debiased(estimator, seed):
        return words.debias(
            vocabulary, estimator, lexicon=LEXICON, rounds=2, random_state=seed
        ).vectors.vectors

    unseeded = efface.IGBP()
    first = debiased(unseeded, 0)
    np.testing.assert_array_equal(debiased(unseeded, 0), first)
    np.testing.assert_array_equal(debiased(efface.IGBP(random_state=0), 1), first)
    assert not np.allclose(debiased(unseeded, 1), first)
    assert unseeded.random_state is None


def test_shield_leaves_words_distinct_unless_a_target_is_asked_for(vocabulary):
    result = words.debias(vocabulary, "shield", lexicon=LEXICON, stages=[])
    assert len(np.unique(result.vectors[JOBS], axis=0)) == len(JOBS) and "target" not in result.eraser.info


def test_codes_must_be_asked_for_and_a_missed_target_writes_nothing(vocabulary, run, refuses, here):
    matrix = vocabulary.vectors.copy()
    matrix[-900:, 2] = 2 * matrix[-900:, 0]
    vocabulary.with_vectors(matrix).save("v.txt", "glove")
    line = "words debias v.txt --builtin -o out.txt --method"
    assert refuses(f"{line} codebook", "n_codes")
    assert "Failed" in run(f"{line} shield --set max_leakage=5 --set stages=[]", expect=1).err
    assert not (here / "out.txt").exists()
    assert "to only 4 vectors" in run(f"{line} codebook --set n_codes=4").err


def test_both_ends_are_labelled_when_the_whole_vocabulary_lies_to_one_side(vocabulary):
    shifted = vocabulary.with_vectors(vocabulary.vectors + 20 * np.eye(16)[0])
    rows, labels = words.label_ends(shifted, ("she", "he"))
    order = np.argsort(shifted.unit(slice(None))[:, 0], kind="stable")
    count = len(shifted) // 5
    assert rows.tolist() == [*order[:count], *order[-count:]]
    assert labels.tolist() == ["she"] * count + ["he"] * count


def test_kaneko_is_one_tanh_layer_whose_neutral_loss_is_minimised(vocabulary):
    small = vocabulary.with_vectors(vocabulary.vectors / 8)  # within the range of the decoder's tanh
    short = {"pretraining_epochs": 40, "pretraining_rate": 0.02, "classifier_epochs": 1, "epochs": 3}
    spreads = []
    for weight in (0.0, 1.0):
        result = words.debias(small, "kaneko", lexicon=LEXICON, neutral_weight=weight, **short)
        spreads.append((result.vectors[JOBS] @ (result.vectors["he"] - result.vectors["she"])).std())
    matrix, bias, *_ = result.eraser.steps[0].layers
    np.testing.assert_allclose(result.vectors.vectors, np.tanh(small.vectors @ matrix + bias), atol=1e-5)
    assert spreads[1] < spreads[0] / 2


def test_then_lowers_bias_by_neighbours_and_queen_keeps_her_gender(vocabulary):
    matrix = vocabulary.vectors.copy()
    matrix[-900:, 2] = 2 * matrix[-900:, 0] + matrix[-900:, 2] / 3
    original = vocabulary.with_vectors(matrix)
    alone = words.debias(original, "hard", lexicon=LEXICON).vectors
    result = words.debias(original, "hard", lexicon=LEXICON, then="igbp", then__rounds=10, keep=["job0"])
    both = result.vectors
    before, after = (words.bias_by_neighbours(v, original, JOBS[:200]).correlation for v in (alone, both))
    assert before > 0.8 and after < before / 2
    assert lean(both, "king") - lean(both, "queen") > 4
    assert (result.eraser.method, result.eraser.rounds) == ("hard+igbp", 10)
    assert result.eraser.check(original.vectors).ok and not result.eraser.check(original.unit(slice(None))).ok
    np.testing.assert_array_equal(both["job0"], original["job0"])
    with pytest.raises(efface.InputError, match="word-aware"):
        words.debias(original, "leace", lexicon=LEXICON, then="igbp")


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
    pytest.importorskip("gensim.models")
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


def test_tutorial(run, here, monkeypatch):
    """As written, but for a shorter training."""
    short = functools.partial(words.VAESettings, epochs=4, hidden=(32,), learning_rate=0.005)
    monkeypatch.setattr(sys.modules["efface.words.debias"], "VAESettings", short)
    names = [word for sets in (builtin.NAMES, *builtin.WEAT_TARGETS.values()) for s in sets for word in s]
    gendered_vocabulary(*names).save("glove.txt", "glove")
    tutorial = (ROOT / "docs/words.md").read_text().partition("\n## ")[0]
    commands, program = re.findall(r"^```\w+\n(.*?)^```", tutorial, re.DOTALL | re.MULTILINE)
    for line in commands.splitlines():
        run(" ".join(shlex.split(line, comments=True)[1:]))
    assert "WEAT" in (here / "words.html").read_text()
    variables = {}
    exec(program, variables)
    before, after = variables["before"], variables["after"]
    assert after.cosine_range < before.cosine_range / 2 and after.within_set < 0.9
    np.testing.assert_array_equal(words.load("debiased.bin")["midwife"], variables["vectors"]["midwife"])


def test_own_weats_replace_the_built_in_ones(vocabulary, run, refuses, here):
    by_lean = [JOBS[row] for row in np.argsort(lean(vocabulary, JOBS))]
    male, female, attributes = by_lean[-5:], by_lean[:5], [["he", "man"], ["she", "woman"]]
    tests = {
        "<b>jobs": {"targets": [male, female], "attributes": attributes},
        "reversed": {"targets": [female, male], "attributes": attributes},
        "unknown": {"targets": [male, ["absent"]], "attributes": attributes},
    }
    (here / "weat.json").write_text(json.dumps(tests))
    vocabulary.save("v.txt")
    assert "1 of 2 WEAT tests found" in run("words audit v.txt --weat weat.json -o r.json").out
    report = json.loads((here / "r.json").read_text())
    weats = {name: scores for name, scores in report["after"].items() if name.startswith("weat")}
    assert list(weats) == ["weat: <b>jobs", "weat: reversed"] and "weat: unknown" in report["left_out"]
    assert weats["weat: <b>jobs"]["p_value"] == pytest.approx(1 / 252)  # the most extreme of all partitions
    assert weats["weat: <b>jobs"]["effect_size"] == pytest.approx(-weats["weat: reversed"]["effect_size"])
    for malformed in ([male, female], {"jobs": {"targets": [male, female]}}):
        (here / "weat.json").write_text(json.dumps(malformed))
        assert refuses("words audit v.txt --weat weat.json", "weat.json must look like")


@pytest.mark.parametrize("target", [5, np.float64(5)])
def test_a_target_that_equals_the_default_is_kept(vocabulary, target, monkeypatch):
    monkeypatch.setattr(efface.Shield, "fit", lambda self, *_, **__: sys.exit(f"target {self.max_leakage}"))
    with pytest.raises(SystemExit, match="target 5"):
        words.debias(vocabulary, efface.Shield(max_leakage=target), lexicon=LEXICON)
