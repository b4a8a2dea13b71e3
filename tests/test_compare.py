import json

import numpy as np
import pytest

import efface
from efface.auditing.comparison import MethodSummary
from efface.workflows.compare import recommend
from tests.data import two_classes

pytestmark = pytest.mark.light_audit


def test_interrupted_comparison_resumes(run, here, monkeypatch):
    X, z, y = two_classes(240)
    np.savez("d.npz", X=X, z=z, y=y)
    fitted, fit = [], efface.INLP.fit

    def counted(self, *arguments, **options):
        fitted.append(self.random_state)
        if len(fitted) == 2:
            raise KeyboardInterrupt
        return fit(self, *arguments, **options)

    monkeypatch.setattr(efface.INLP, "fit", counted)
    line = "compare d.npz --attribute z --task y --method inlp --seeds 2 --quick -o r.json"
    run(line, expect=130)
    assert not (here / "r.json").exists()
    run(line)
    assert fitted == [0, 1, 1]
    assert {path.name for path in here.iterdir()} == {"d.npz", "r.json"}
    untouched, inlp = json.loads((here / "r.json").read_text())["methods"]
    leakages = [each["leakage"] for each in inlp["runs"]]
    assert inlp["mean"]["leakage"] == pytest.approx(np.mean(leakages))
    assert inlp["deviation"]["leakage"] == pytest.approx(np.std(leakages, ddof=1))
    assert inlp["mean"]["leakage"] < untouched["mean"]["leakage"] - 15


def test_method_that_cannot_run_is_named():
    X, z, _ = two_classes(120)
    result = efface.compare(
        X, sensitive_features=z, methods={"wide": efface.RLACE(rank=99)}, seeds=1, quick=True
    )
    assert "rank is 99" in result.skipped["wide"]
    assert result.recommended is None


def test_recommendation_weighs_what_was_kept_and_then_speed():
    table = {"untouched": (99, 90, 0), "ruinous": (50, 70, 9), "slow": (60, 89, 1), "fast": (60.5, 89, 5)}
    summaries = [
        MethodSummary(
            name, {"leakage": leakage, "excess": leakage - 50, "task": task, "rows_per_second": speed}, {}, []
        )
        for name, (leakage, task, speed) in table.items()
    ]
    assert recommend(summaries)[0] == "fast"
    assert recommend(summaries[:2])[0] is None


def test_fits_get_groups_and_matches_and_may_change_nothing():
    given = []

    class Idle(efface.LEACE):
        def fit(self, X, y=None, **labels):
            given.append(labels)
            self.eraser_ = efface.Eraser([], X.shape[1], {"stopped": "It did nothing."})
            return self

    X, z, _ = two_classes(160)
    pair = np.arange(160) // 2
    result = efface.compare(
        X, sensitive_features=z, groups=pair // 2, matches=pair, methods={"idle": Idle()}, seeds=1, quick=True
    )
    assert set(np.unique(given[0]["groups"].values, return_counts=True)[1]) == {4}
    assert given[0]["matches"].relevant_counts().all()
    untouched, idle = (each.mean for each in result.methods)
    assert (idle["leakage"], idle["search"]) == (untouched["leakage"], untouched["search"])
    assert result.recommended is None
    assert result.warnings == ["idle left the vectors unchanged in 1 of 1 runs."]
    assert "One seed" in str(result)


@pytest.mark.real_audit
@pytest.mark.parametrize(("labels", "verdict"), [("true", "passed"), ("shuffled", "inconclusive")])
def test_compare_and_audit_give_the_same_verdict(labels, verdict):
    X, z, _ = two_classes(1000, 4)
    z, is_test = np.roll(z, labels == "shuffled"), np.arange(1000) < 600
    options = {"max_leakage": 12, "quick": True}
    comparison = efface.compare(X, sensitive_features=z, methods=["leace"], seeds=1, test=is_test, **options)
    eraser = efface.LEACE().fit(X[600:], sensitive_features=z[600:])
    fitted = {"fit_X": X[600:], "fit_sensitive_features": z[600:]}
    report = efface.audit(X[:600], sensitive_features=z[:600], eraser=eraser, **fitted, **options)
    (run,) = comparison.methods[1].runs
    assert (run["verdict"], run["leakage"]) == (report.gate.verdict, report.after.leakage)
    assert [each["code"] for each in run["warnings"]] == [each.code for each in report.warnings]
    assert (report.gate.verdict, comparison.recommended) == (verdict, "leace" if labels == "true" else None)
