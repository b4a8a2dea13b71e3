"""What redaction hides and costs, and its speed: python -m benchmarks.redact {speed,parenthood,BIOS.csv}

BIOS.csv has the columns text, gender, profession and split. The other two fetch HappyDB.
"""

import sys
import warnings

import numpy as np
import pandas as pd

import efface
from benchmarks.sets import ENGLISH_MODEL, HAPPY_DB, HAPPY_DB_MOMENTS, TEST_SHARE, _encoded, _pinned
from benchmarks.tools import markdown, seconds
from efface._data.word_list import words_of
from efface.auditing.result import Audit

MAX_TOKENS, LISTED_WORDS = 80, 5_000


def moments() -> pd.DataFrame:
    """Happy moments, and whether the writer is a parent. The task is whether a moment involves other people."""
    table = pd.read_csv(_pinned("labeled_17k.csv", HAPPY_DB, HAPPY_DB_MOMENTS), encoding="cp1252", dtype=str)
    table = table.rename(columns={"moment": "text", "parenthood": "attribute", "social": "task"})
    table = table.dropna(subset="attribute").drop_duplicates("text").head(8_000)
    return table.assign(is_test=np.random.default_rng(0).random(len(table)) < TEST_SHARE)


def speed() -> None:
    texts = moments()["text"].tolist() * 10
    redactor = efface.Redactor()
    redactor.words_ = sorted({word for text in texts for word in words_of(text.lower())})[:LISTED_WORDS]
    splitting = seconds(lambda: [text.split() for text in texts], repeats=3)
    redacting = seconds(lambda: redactor.transform(texts), repeats=3)
    length = np.mean([len(text.split()) for text in texts])
    print(f"A list of {len(redactor.words_):,} words, and texts of {length:.0f} words on average:")
    print(
        f"{len(texts) / redacting:,.0f} texts a second, in {redacting / splitting:.1f} times as long as str.split"
    )


def quality(table: pd.DataFrame) -> None:
    """Leakage is audited with the eraser in hand. The cost is against the vectors of the whole texts."""
    test = table["is_test"].to_numpy()
    z, y, texts = table["attribute"].to_numpy(str), table["task"].to_numpy(str), table["text"]
    labels = {"y": y[~test], "sensitive_features": z[~test]}
    redactor = efface.Redactor(conditional=True, model=ENGLISH_MODEL).fit(texts[~test], **labels)
    print(
        f"{len(redactor.words_):,} words, {redactor.removed_share_:.1%} of the text:", *redactor.words_[:12]
    )
    plain = _encoded(texts.tolist(), ENGLISH_MODEL, MAX_TOKENS)
    redacted = _encoded(redactor.transform(texts), ENGLISH_MODEL, MAX_TOKENS)

    def audit(X: np.ndarray, **erasure: object) -> Audit:
        known = {"fit_X": X[~test], "fit_sensitive_features": z[~test], "fit_y": y[~test]}
        return efface.audit(
            X[test], y=y[test], sensitive_features=z[test], conditional=True, quick=True, **known, **erasure
        )

    def line(name: str, report: Audit, cost: Audit) -> tuple[object, ...]:
        assert cost.kept is not None and cost.after.task is not None
        figures = cost.kept.retained, cost.kept.neighbours, cost.after.task.accuracy, cost.after.task.gap
        leakage = f"{report.after.leakage:.1f} ({report.after.adversary})"
        return name, f"{report.before.leakage:.1f}", leakage, *(f"{figure:.1f}" for figure in figures)

    leace = efface.LEACE(conditional=True)
    shield = efface.Shield(max_leakage=None, conditional=True, random_state=0)
    alone = audit(plain, eraser=leace.fit(plain[~test], **labels).eraser_)
    lines = [line("LEACE alone", alone, alone)]
    for name, estimator in (("Redaction and LEACE", leace), ("Redaction and Shield", shield)):
        eraser = estimator.fit(redacted[~test], **labels).eraser_
        cost = audit(plain, erased=eraser(redacted[test]), fit_erased=eraser(redacted[~test]))
        lines.append(line(name, audit(redacted, eraser=eraser), cost))
    print(markdown(("", "Before the eraser", "After", "Retained", "Neighbours", "Task", "TPR gap"), lines))
    print(f"Untouched, the task is {alone.before.task.accuracy:.1f} and the gap {alone.before.task.gap:.1f}.")


def main(name: str) -> None:
    warnings.simplefilter("ignore", efface.EffaceWarning)
    if name == "speed":
        speed()
    elif name == "parenthood":
        quality(moments())
    else:
        table = pd.read_csv(name).rename(columns={"gender": "attribute", "profession": "task"})
        quality(table.assign(is_test=table["split"] == "test"))


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) == 2 else sys.exit(__doc__))
