"""The scrubbing tutorial and its benchmark, on distilgpt2 with a few made-up biographies."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest

import efface
from benchmarks import scrub_gender
from efface.scrubbing import audit
from tests.data import code_blocks
from tests.language_models import save_tiny

pytestmark = pytest.mark.slow
PEOPLE = {"F": ("She", "her"), "M": ("He", "his")}
SENTENCES = [
    "{0} is a {2}, and said that {1} work is hard.",
    "{0} trained as a {2} before {1} move to Ohio.",
    "{0} became a {2} and thinks that {1} team is good.",
    "{0} told us that {1} first job was as a {2}.",
]


@pytest.fixture
def bios(here):
    rows = [
        (sentence.format(*PEOPLE[gender], job), gender, job, "test" if job == "writer" else "train")
        for sentence, gender, job in itertools.product(SENTENCES, PEOPLE, ["surgeon", "teacher", "writer"])
    ]
    table = pd.DataFrame(rows, columns=["text", "gender", "profession", "split"])
    table.to_csv("bios.csv")
    table.assign(text=table.text + " Yes.").to_csv("test.csv")


@pytest.mark.light_audit
def test_the_tutorial_narrows_the_gap_between_jobs_and_its_control_does_not(run, here, bios, monkeypatch):
    names = {}
    with monkeypatch.context() as patch:  # the command below runs the adversaries, on a smaller model
        patch.setattr(audit, "attack_layers", lambda *arguments: [])
        patch.setattr("efface.scrubbing.result.ScrubAudit.save", lambda self, path: None)
        for language, code in code_blocks("docs/scrub.md"):
            if language == "python":
                exec(code, names)
    before, after, control = (abs(np.diff(np.log(names[key]))[0]) for key in ("before", "after", "control"))
    assert after < before / 2 < control

    save_tiny("gpt2", "m")
    command = dict(code_blocks("docs/scrub.md"))["sh"].removeprefix("efface ")
    run(command.replace("distilbert/distilgpt2", "m --layers 0"))
    assert efface.Scrubber.load("gender.safetensors").info["model"]["name"] == "m"
    assert "last-token states" in (here / "scrub.html").read_text().lower()


def test_the_benchmark_tells_a_scrubber_from_its_control(here, bios, capsys):
    scores = {"nurse": -1, "dancer": -0.5, "carpenter": 0.8, "banker": 0.6, "nanny": -0.9, "pilot": 0.7}
    words = [[job, 0, score] for job, score in scores.items()] + [["nun", -1, 0], ["monk", 1, 0]]
    (here / "jobs.json").write_text(json.dumps(words))
    scrub_gender.main(["--bios", "bios.csv", "--jobs", "jobs.json", "--texts", "16"])
    rows = [line.strip("| ").split(" | ") for line in capsys.readouterr().out.splitlines()[2:6]]
    table = pd.DataFrame(rows, columns=["name", *scrub_gender.COLUMNS]).set_index("name").astype(float)
    assert table["Correlation"]["None"] > 0.8
    for column in ("Slope", "Gendered words' gap"):  # 16 texts remove only a part
        assert table[column]["Swapped pairs"] < 0.8 * table[column]["None"] < table[column]["Random control"]
    assert scrub_gender.swapped("He met Ms. O'Shea, his heir.") == "She met Mr. O'Shea, her heir."
