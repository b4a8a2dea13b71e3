"""Align keeps the contract of every estimator, but for what applies only to hiding an attribute."""

import inspect

import pytest
from sklearn.utils.estimator_checks import check_estimator

import efface
from tests import test_contract as contract
from tests.batches import one_mixture  # noqa: F401

# A batch is a class, one batch is enough, a batch of one row is left alone, and the task is always kept.
NOT_FOR_BATCHES = {
    "test_many_classes_and_a_quantity",
    "test_separate_attributes_of_mixed_types_and_with_gaps",
    "test_conditional_keeps_a_task_that_is_tied_to_the_attribute",
    "test_bad_labels_say_why",
    "test_scikit_learn_checks",
}
globals().update(
    (name, test)
    for name, test in inspect.getmembers(contract, inspect.isfunction)
    if name.startswith("test_") and name not in NOT_FOR_BATCHES
)


@pytest.fixture
def method(monkeypatch):
    monkeypatch.setattr(contract, "fast", lambda: {"align": efface.Align(random_state=0)})
    return "align"


@pytest.fixture(scope="module")
def erasers():
    aligner = efface.Align(random_state=0).fit(contract.X, contract.Y, sensitive_features=contract.Z)
    return {"align": aligner.eraser_}


class CheckedAlign(contract.SuppliesAttribute, efface.Align):
    pass


@pytest.mark.filterwarnings("ignore")
def test_scikit_learn_checks():
    results = check_estimator(CheckedAlign(random_state=0), on_fail=None)
    assert len(results) > 40
    assert {each["check_name"]: each["exception"] for each in results if each["status"] == "failed"} == {}
