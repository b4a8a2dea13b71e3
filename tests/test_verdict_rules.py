"""The verdict's rules, on prepared scores. `test_verdict.py` shows that real rows give such scores."""

from dataclasses import replace

import pytest

from efface.auditing.certificate import Certificate
from efface.auditing.scores import AttributeAudit, Score, ScoreTable, Unlabelled
from efface.auditing.verdict import AuditWarning, decide


def score(value, reach=3.0, kind="all", **more):
    """Of two classes. As in an audit, it is significant if its interval leaves out chance."""
    entry = Score(
        kind, "linear", "fresh", value, (value - reach, value + reach), 50.0, 4000, attribute="gender"
    )
    return replace(
        entry, significant=abs(value - 50) > reach, suspected=kind == "all", resolution=reach, **more
    )


def gate(*scores, limit=5, certified=False, warnings=(), **more):
    before, after = ScoreTable((score(99),)), ScoreTable(scores)
    attribute = AttributeAudit("gender", ["f", "m"], "", 50.0, 4000, 4000, 9000, True, before, after, **more)
    return decide([attribute], warnings, limit, certified)


def bound(value):
    return Certificate(bound=value, chance=50.0)


@pytest.mark.parametrize(
    ("value", "verdict"),
    [(50, "passed"), (54.9, "passed"), (55.1, "inconclusive"), (57.9, "inconclusive"), (58.1, "failed")],
)
@pytest.mark.parametrize("side", [1, -1])
def test_only_a_leak_beyond_the_limit_by_more_than_noise_fails(value, verdict, side):
    assert gate(score(50), score(50 + side * (value - 50))).verdict == verdict


@pytest.mark.parametrize("kind", ["class", "classes", "task_label", "subgroup", "fitted"])
@pytest.mark.parametrize(("reach", "verdict"), [(10, "failed"), (17, "inconclusive"), (25, "passed")])
def test_a_part_of_the_rows_counts_as_far_as_it_is_not_noise(kind, reach, verdict):
    assert gate(score(51), score(70, reach, kind, share=5.0)).verdict == verdict


@pytest.mark.parametrize(("value", "verdict"), [(59, "passed"), (61, "inconclusive"), (64, "failed")])
def test_unmerged_rows_may_leak_twice_the_limit(value, verdict):
    assert gate(score(53), score(value, kind="unmerged")).verdict == verdict


def test_a_persons_rows_count_whatever_the_certificate():
    found = gate(score(51), score(70, people=True), certificate=bound(54))
    assert (found.verdict, "a person's rows" in found.reason) == ("failed", True)


@pytest.mark.parametrize(("rows", "share"), [(900, 5), (5000, 1)])
def test_a_pass_by_adversaries_says_how_large_a_subgroup_it_could_miss(rows, share):
    found = score(51, noise=3.2 * 50 / rows**0.5)
    assert f"subgroup of under about {share}%" in gate(found).reason
    assert "subgroup" not in gate(found, certificate=bound(54)).reason


def test_few_rows_pass_only_with_a_certificate():
    few = score(52, reach=14)
    without = gate(few, limit=30)
    assert (without.code, without.rows_needed, without.passing_limit) == ("too_few_rows", 7900, None)
    assert "adversaries learn little" in without.reason and "unnoticed" not in without.reason
    assert gate(few, limit=20, certificate=bound(67.2)).passed


@pytest.mark.parametrize("certified", [False, True])
def test_a_limit_out_of_reach_gives_the_bound_and_the_limit_that_would_pass(certified):
    found = gate(score(52, reach=14), certificate=bound(67.2), certified=certified)
    assert (found.verdict, found.passing_limit) == ("inconclusive", 18)
    assert "17.20 points" in found.reason and "A limit of 18 would pass" in found.reason


def test_certified_needs_a_bound():
    withheld = Certificate(withheld="outputs_differ", reason="The vectors hardly repeat.")
    assert gate(score(50), certificate=withheld).passed
    assert gate(score(50), certificate=withheld, certified=True).code == "no_bound"


def test_a_pass_says_what_it_rests_on():
    assert "had 9,000 labelled rows" in gate(score(51)).reason
    proved = gate(score(51), certificate=bound(54)).reason
    assert "bound on every adversary" in proved and "labelled rows" not in proved


def test_a_class_with_too_few_rows_is_named():
    found = gate(score(51), score(50, 30, "class", name="Hindi"))
    assert (found.code, "'Hindi'" in found.reason) == ("too_few_rows", True)


def test_an_attack_that_stopped_early_cannot_pass():
    assert gate(score(51), complete=False).code == "lower_bound"


@pytest.mark.parametrize(("share", "told_apart", "passes"), [(40, 52, True), (40, 80, False), (1, 99, False)])
def test_unlabelled_rows_count_by_what_they_could_hide(share, told_apart, passes):
    assert gate(score(51), unlabelled=Unlabelled(500, share, told_apart, told_apart - 4)).passed == passes


def test_a_broken_experiment_never_passes_and_does_not_excuse_a_leak():
    broken = [AuditWarning("fitted_rows", "These rows were fitted on.", blocks=True)]
    assert gate(score(50), certificate=bound(51), warnings=broken).code == "fitted_rows"
    assert gate(score(80), warnings=broken).verdict == "failed"
