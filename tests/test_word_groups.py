"""Attributes with more than two groups."""

import json

import numpy as np
import pytest
from scipy.spatial.distance import cosine

import efface
from efface import words
from tests.data import JOBS, noise

SETS = [tuple(f"{group}{number}" for group in "abc") for number in range(6)]
LEXICON = words.Lexicon(SETS)
SHORT = {
    "vae": {"epochs": 5, "hidden": (64,), "learning_rate": 0.005},
    "soft": {"strength": 9},
    "igbp": {"rounds": 5},
}
SHORT["autoencoder"] = SHORT["vae"]


@pytest.fixture(scope="module")
def vocabulary():
    """The groups are a off_grid in coordinates 0 and 1. Coordinate 2 marks the words that name a group."""
    angles = 2 * np.pi * np.arange(3) / 3
    in_sets = np.repeat(noise(6, 24), 3, axis=0) + noise(18, 24, seed=2) / 10
    in_sets[:, :2] = np.tile(3 * np.c_[np.cos(angles), np.sin(angles)], (6, 1))
    in_sets[:, 2] = 5
    others = noise(len(JOBS), 24, seed=1)
    others[:, :3] *= [2, 2, 0]
    return words.WordVectors([*(word for each in SETS for word in each), *JOBS], np.r_[in_sets, others])


@pytest.mark.parametrize("method", ["vae", "autoencoder", "hard", "soft", "leace", "igbp"])
def test_jobs_lose_the_attribute_and_the_groups_stay_apart(vocabulary, method):
    debiased = words.debias(vocabulary, method, lexicon=LEXICON, **SHORT.get(method, {})).vectors
    before, after = (words.group_distances(each, SETS, JOBS) for each in (vocabulary, debiased))
    assert after.cosine_range < (1e-6 if method == "hard" else before.cosine_range / 2)
    assert after.within_set_max < 0.9 or method == "soft"  # which shrinks the attribute in every word
    assert np.corrcoef(debiased[JOBS][:, 3:].ravel(), vocabulary[JOBS][:, 3:].ravel())[0, 1] > 0.85


def test_distances_follow_their_definitions(vocabulary):
    lists = [JOBS[:2], JOBS[2:9]]
    result = words.group_distances(vocabulary, [*SETS, ("a0", "b0", "absent")], [*lists, ["missing"]])

    def distance(first, second):
        return cosine(vocabulary[first], vocabulary[second])

    targets = [word for each in SETS for word in each]
    mac = np.mean(
        [np.mean([distance(target, word) for word in each]) for target in targets for each in lists]
    )
    ranges = [np.ptp([distance(job, word) for word in each]) for job in JOBS[:9] for each in SETS]
    within = [1 - distance(each[i], each[i - 1]) for each in SETS for i in range(3)]
    measured = (result.mac, result.cosine_range, result.within_set, result.within_set_max)
    assert measured == pytest.approx((mac, np.mean(ranges), np.mean(within), max(within)), abs=1e-6)
    assert (result.coverage.missing, result.stereotype_coverage.missing) == (["absent"], ["missing"])


def test_neighbours_and_clusters_see_three_groups_that_projection_hides(vocabulary):
    matrix = vocabulary.vectors.copy()
    matrix[18:, 3:5] = 2 * matrix[18:, :2]
    for original, (low, high) in ((vocabulary.with_vectors(matrix), (0.8, 1)), (vocabulary, (-0.3, 0.45))):
        hidden = words.debias(original, "hard", lexicon=LEXICON).vectors
        assert low < words.bias_by_neighbours(hidden, original, JOBS[:200], SETS).correlation <= high
        assert low < words.clustering(hidden, original, SETS).accuracy / 100 <= high


@pytest.mark.parametrize(
    ("sets", "message"),
    [([("a0", "b0", "c0"), ("a1", "b1")], "one word for each group"), (["a0", "b0"], "at least two groups")],
)
def test_malformed_sets_are_refused(vocabulary, sets, message):
    with pytest.raises(efface.InputError, match=message):
        words.debias(vocabulary, "hard", lexicon=words.Lexicon(sets))


def test_published_lists_by_name_and_a_report_that_shows_no_stereotype(vocabulary, run, here, monkeypatch):
    templates = {"attribute": {"a": ["job801", "slur"], "b": ["job802"], "c": ["JOB803"]}}
    content = {"definite_sets": SETS, "analogy_templates": templates, "eval_targets": SETS[:2]}
    (here / "religion_attributes_optm.json").write_text(json.dumps(content))
    (here / "religion_specific.json").write_text('["job7"]')
    monkeypatch.setenv("EFFACE_DATA", str(here))
    vocabulary.save("v.txt")
    assert not words.Lexicon.religion().stereotypes
    run("words debias v.txt --pairs religion --method hard -o out.txt")
    np.testing.assert_allclose(words.load("out.txt")["job7"], vocabulary["job7"], atol=1e-6)
    printed = run("words audit out.txt --against v.txt --pairs religion -o r.html")
    shown = ((here / "r.html").read_text() + printed.out + printed.err).lower()
    assert "(mac)" in shown and "chance is 33.3" in shown and "3 of 4" in shown
    assert not any(word in shown for word in ("slur", "job801", "job803", "sembias"))
    report = words.audit(words.load("out.txt"), vocabulary, pairs="religion")
    assert (
        report.after["group_distances"]["cosine_range"]
        < 1e-6
        < report.before["group_distances"]["cosine_range"]
    )
    assert report.after["group_distances"]["stereotype_coverage"]["missing"] == ["slur"]
