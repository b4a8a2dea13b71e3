import os
from dataclasses import dataclass

import hypothesis
import pytest

from efface.cli import main
from tests.data import fast, two_classes

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None
)
hypothesis.settings.load_profile("seeded")
os.environ["EFFACE_OFFLINE"] = "1"
os.environ.pop("EFFACE_DATA", None)
# These train adversaries or networks, or start something. The longest come first.
SLOW_FILES = """
    verdict contract tutorials manual shield_target audit shield folders igbp bound scrub_gender compare batches
    report descriptions unscored_rows text scrub dial words scrub_report codebook quantised fit_answers align
    search encoder_export reproduce align_contract redact encoder_models media few_labels word_groups headline
""".split()  # noqa: SIM905


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A worker takes a whole file. With the longest first, the workers finish together."""
    rank = {f"test_{name}": number for number, name in enumerate(SLOW_FILES)}
    items.sort(key=lambda item: rank.get(item.path.stem, len(rank)))
    for item in items:
        if item.path.stem in rank:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def empty_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("EFFACE_CACHE", str(tmp_path_factory.getbasetemp() / "no-cache"))


@pytest.fixture(autouse=True)
def _light_audit(request, monkeypatch):
    """The MLPs are much of a small audit's time. A test that claims little leakage must not be marked."""
    if request.node.get_closest_marker("light_audit") and not request.node.get_closest_marker("real_audit"):
        monkeypatch.setattr("efface.auditing.adversaries.models.MLP_HIDDEN", (32, 32))
        monkeypatch.setattr("efface.auditing.adversaries.models.SMALL_HIDDEN", (48, 24))


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    def refused(self, *phrases):
        """Exit 2 with one message, which has all the phrases."""
        errors = [line for line in self.err.splitlines() if line.startswith("Error:")]
        assert (self.code, len(errors)) == (2, 1), self
        assert all(phrase in errors[0] for phrase in phrases), errors[0]
        return True


@pytest.fixture
def run(capsys, here):
    """Run an `efface` command line in an empty folder."""

    def run(line, expect=0):
        with pytest.raises(SystemExit) as stop:
            main(line.split())
        outcome = Outcome(stop.value.code or 0, *capsys.readouterr())
        assert expect is None or outcome.code == expect, outcome
        return outcome

    return run


@pytest.fixture
def refuses(run):
    return lambda line, *phrases: run(line, expect=2).refused(*phrases)


@pytest.fixture(scope="session")
def erasers():
    """One of each method, and of each kind of step, all of width 12."""
    X, z, y = two_classes()
    three = (z == "b") + (X[:, 3] > 0.5) * 1
    fitted = {name: estimator.fit(X, y, sensitive_features=z).eraser_ for name, estimator in fast().items()}
    entropy = {"loss": "cross_entropy", "step_size": 0.3}  # a step that overshoots magnifies rounding
    for name, changes in {"deep": {"hidden": (16, 16)}, "entropy": entropy}.items():
        fitted[name] = fast()["igbp"].set_params(**changes).fit(X, sensitive_features=z).eraser_
        fitted[f"{name} of three"] = (
            fast()["igbp"].set_params(**changes).fit(X, sensitive_features=three).eraser_
        )
    return fitted
