"""The bound on every adversary, against distributions whose best adversary is known exactly."""

import math

import numpy as np
import pytest

from efface._data.dataset import read_rows
from efface._data.reader import array_reader, mapped_reader
from efface.auditing.certificate import certify, compute_bound
from efface.eraser.fitted_rows import Sketch
from efface.report.bound import bound_section, bound_sentence, rounded_up
from tests.data import coin, noise

CODEBOOK = noise(64, 4, seed=9)


def draw(rng, distributions, classes):
    """A code for each row, from its class's row of `distributions`."""
    return (rng.random((len(classes), 1)) > distributions.cumsum(1)[classes, :-1]).sum(1)


def certificate(codes, z, X=None, fitted=None, **labels):
    X = noise(len(codes), 4) if X is None else X
    erased = CODEBOOK[codes] if codes.ndim == 1 else codes
    return certify(read_rows(X, z, **labels), array_reader(X), array_reader(erased), fitted)


@pytest.mark.parametrize(
    ("priors", "n_codes", "rows_per_group", "n_conditions"),
    [
        ([0.5, 0.5], 2, 1, 1),
        ([0.95, 0.05], 4, 1, 1),
        ([0.6, 0.25, 0.1, 0.05], 8, 1, 1),
        ([0.7, 0.3], 2, 10, 1),
        ([0.8, 0.2], 3, 4, 2),
    ],
    ids=["balanced", "imbalanced", "four classes", "groups", "conditional with groups"],
)
def test_bound_covers_the_best_adversary(monkeypatch, priors, n_codes, rows_per_group, n_conditions):
    monkeypatch.setattr("efface.auditing.certificate.SHUFFLES", 1)  # the bound does not depend on them
    rng, n_classes, n_groups = np.random.default_rng(0), len(priors), 1200 // rows_per_group
    distributions = rng.dirichlet(np.full(n_codes, 2), (n_conditions, n_classes))
    best = distributions.max(1).sum(1) / n_classes  # the Bayes rule's balanced accuracy in each condition
    slack, slack_without_groups = [], []
    for _ in range(200):
        z, y = rng.choice(n_classes, n_groups, p=priors), rng.integers(n_conditions, size=n_groups)
        codes = draw(rng, distributions.reshape(-1, n_codes), y * n_classes + z)
        group = np.repeat(np.arange(n_groups), rows_per_group)  # a group's rows agree: the worst case
        labels = read_rows(np.ones((len(group), 1)), z[group], y[group], conditional=n_conditions > 1)
        truth = 100 * best[y].mean()
        slack.append(compute_bound(codes[group], labels, group).value - truth)
        if rows_per_group == 10:
            slack_without_groups.append(compute_bound(codes[group], labels, np.arange(1200)).value - truth)
    assert np.mean(np.array(slack) >= 0) >= 0.95
    assert np.mean(slack) < 16
    if slack_without_groups:
        assert np.mean(np.array(slack_without_groups) >= 0) < 0.9


def test_bound_is_the_formula():
    codes, z = np.repeat([0, 0, 1, 1], [60, 10, 20, 30]), np.repeat([0, 1, 0, 1], [60, 10, 20, 30])
    found = certificate(codes, z)
    squares = 80 * (1 / 160) ** 2 + 40 * (1 / 80) ** 2
    assert found.memorised == pytest.approx(100 * (60 / 80 + 30 / 40) / 2)
    assert found.bound == pytest.approx(75 + 100 * math.sqrt(math.log(20) * squares / 2))
    assert (found.rows, found.groups, found.outputs, found.chance) == (120, 120, 2, 50)
    assert found.passes(37) and not found.passes(36)


def test_conditional_bound_sees_a_code_that_tells_only_with_the_task():
    z, y = coin(4000), coin(4000, 1)
    assert certificate(z ^ y, z, y=y).bound < 55
    assert certificate(z ^ y, z, y=y, conditional=True).bound == 100


def test_one_exposed_class_of_many_shows_in_its_own_bound():
    z = coin(20_000, sides=20)
    found = certificate(np.where(z == 7, 0, 1 + coin(20_000, 1)), z)
    assert found.bound < 13
    assert found.by_class["7"] == 100 and found.by_class["3"] < 60


def test_a_difference_in_the_last_bit_counts():
    codes, z = coin(2000, 1, 4), coin(2000)
    erased = CODEBOOK[codes].astype(np.float64)
    erased[:, 0] = np.where(z, np.nextafter(erased[:, 0], 9), erased[:, 0])
    assert certificate(erased, z).bound == 100


def test_copies_and_unlabelled_rows_are_no_evidence():
    codes, z, X = coin(500, 1, 4), coin(500), noise(500, 4)
    once, copies = certificate(codes, z, X), np.tile(np.arange(500), 6)
    assert certificate(codes[copies], z[copies], X[copies]).bound == pytest.approx(once.bound)
    padded = certificate(np.r_[codes, codes], [*z, *[None] * 500], np.r_[X, X + 1])
    assert padded.bound == pytest.approx(once.bound)


def test_inputs_with_few_values_are_not_taken_for_copies():
    values, z = coin(4000, 1, 16), coin(4000)
    assert certificate(values // 4, z, CODEBOOK[values]).groups == 4000


@pytest.mark.parametrize("jitter", [0, 1e-4])
def test_fitted_rows_and_their_near_copies_are_allowed_for_or_withhold_the_bound(jitter):
    codes, z, X = coin(4000, 1, 4), coin(4000), noise(4000, 16)
    fitted = X + jitter * noise(4000, 16, seed=1)
    clean = certificate(codes, z, X, Sketch.of(X + 1).blurred())
    assert clean.fitted_checked and not certificate(codes, z, X).fitted_checked
    readers = read_rows(X, z), array_reader(X), array_reader(CODEBOOK[codes])
    assert certify(*readers, fitted_X=fitted[:80]).bound == pytest.approx(clean.bound + 2, abs=0.05)
    for found in (
        certificate(codes, z, X, Sketch.of(fitted[:1500]).blurred()),
        certify(*readers, fitted_X=fitted),
    ):
        assert (found.bound, found.withheld, found.passes(100)) == (None, "fitted_rows", False)


@pytest.mark.parametrize(
    ("dimension", "records", "jitter"), [(16, 100, 1e-4), (16, 60, 0.1), (3, 60, 1e-3), (8, 12, 1e-2)]
)
def test_bound_covers_the_truth_with_near_copies(monkeypatch, dimension, records, jitter):
    monkeypatch.setattr("efface.auditing.certificate.SHUFFLES", 1)
    z, under = np.arange(records) % 2, 0
    for seed in range(50):
        X = noise(records, dimension, seed)
        X[:, 1] += 0.2019 * (2 * z - 1)  # its sign gives the class 58% of the time
        X = X.repeat(600 // records, 0) + jitter * noise(600, dimension, seed + 100)
        under += certificate((X[:, 1] > 0) * 1, z.repeat(600 // records), X).bound < 58
    assert under <= 2


def test_other_reasons_to_withhold():
    X, z = noise(3000, 4), coin(3000)
    assert certificate(X, z).withheld == "outputs_differ"
    assert certificate(z, X[:, 0]).withheld == "continuous"

    def by_place_in_batch(batch):
        return CODEBOOK[np.arange(len(batch)) % 5]

    read = array_reader(X)
    assert certify(read_rows(X, z), read, mapped_reader(read, by_place_in_batch)).withheld == "not_a_function"
    found = certificate(coin(3000, 1), z)
    assert found.checked_against([found.bound]) == found
    assert found.checked_against([40, found.bound + 0.1]).withheld == "contradicted"


def test_counting_stops_early_when_outputs_do_not_repeat():
    X, batches = noise(100_000, 2), []
    counting = mapped_reader(array_reader(X), lambda batch: batches.append(len(batch)) or batch)
    assert certify(read_rows(X, coin(len(X))), array_reader(X), counting).withheld == "outputs_differ"
    assert sum(batches) < 20_000


def test_forecast_is_near_what_more_rows_give():
    rng = np.random.default_rng(0)
    distributions, z = rng.dirichlet(np.full(32, 30), 2), coin(64_000)
    codes = draw(rng, distributions, z)
    forecast = certificate(codes[:4000], z[:4000]).forecasts[1]
    assert forecast.rows == 64_000
    assert forecast.bound == pytest.approx(certificate(codes, z).bound, abs=1.5)


def test_report_never_rounds_the_bound_down():
    assert [rounded_up(value) for value in (55.0, 55.01, 55.09, 100.0)] == ["55.0", "55.1", "55.1", "100.0"]
    found = certificate(coin(900, 1), coin(900))
    assert rounded_up(found.bound) in bound_sentence(found)
    assert "could not be checked" in str(bound_section(found, 50.0, False).grids[-1].rows)
    none = certificate(noise(900, 4), coin(900))
    assert bound_sentence(none) is None and "hardly repeat" in bound_sentence(none, asked=True)
