"""Learning a list of revealing words, removing them, and keeping the list with the vectors and the model."""

import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tokenizers
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from sklearn.base import clone
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import efface
from efface._data.word_list import WordList
from efface.integrations.sentence_transformers import append_eraser
from efface.text.encoder import embed_texts
from tests.language_models import biographies, tiny_model

TEXTS, GENDER, JOB = biographies(600)


def listing(*words):
    redactor = efface.Redactor()
    redactor.words_ = list(words)
    return redactor


@pytest.mark.parametrize(("conditional", "more"), [(True, set()), (False, {"nurse", "surgeon"})])
def test_it_lists_the_revealing_words_and_no_others(conditional, more):
    redactor = efface.Redactor(conditional=conditional).fit(TEXTS, JOB, sensitive_features=GENDER)
    assert set(redactor.words_[:2]) == {"he", "she"} and set(redactor.words_[2:]) == more
    before, after = (sum(len(text.split()) for text in each) for each in (TEXTS, redactor.transform(TEXTS)))
    assert redactor.removed_share_ == pytest.approx(1 - after / before)
    assert redactor.correlations_[0] > 0.9 and abs(redactor.correlations_[1]) < 0.2


def test_any_number_of_classes_any_script_and_a_continuous_attribute():
    classes = np.arange(600) % 4
    markers = np.array(["она", "बेटी", "ihm", "أخت"])
    texts = [f"{marker.upper()}, {text}" for marker, text in zip(markers[classes], TEXTS, strict=True)]
    assert set(efface.Redactor().fit(texts, sensitive_features=classes).words_) == set(markers)
    assert set(efface.Redactor().fit(texts, sensitive_features=10.5 * classes).words_) == set(markers)


def test_shuffled_labels_give_an_empty_list():
    with pytest.warns(efface.EffaceWarning, match="empty"):
        redactor = efface.Redactor().fit(
            TEXTS, sensitive_features=np.random.default_rng(0).permutation(GENDER)
        )
    assert redactor.transform(TEXTS) == TEXTS


def test_a_word_from_fewer_than_ten_different_texts_is_never_listed():
    """However often those texts are repeated."""
    women = [text for text in TEXTS if text.startswith("She")]
    rare = [f"{name} {text}" for name, count in (("Nine", 9), ("Ten", 10)) for text in women[:count]] * 20
    redactor = efface.Redactor().fit(TEXTS + rare, sensitive_features=[*GENDER, *["F"] * len(rare)])
    assert "nine" not in redactor.words_ and "she" in redactor.words_


def test_a_models_vectors_extend_the_list_to_unseen_words(here):
    names = {"F": [f"ann{i}" for i in range(12)], "M": [f"bob{i}" for i in range(12)]}
    neutral = sorted(
        {word for text in TEXTS for word in text.split()[1:]} | {f"unseen{i}" for i in range(20)}
    )
    vocabulary = {word: i for i, word in enumerate(["[UNK]", *names["F"], *names["M"], *neutral])}
    rng = np.random.default_rng(0)
    vectors = rng.standard_normal((len(vocabulary), 200), np.float32)
    vectors[1:13, 0], vectors[13:25, 0] = 20, -20
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "[UNK]"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    SentenceTransformer(modules=[modules.StaticEmbedding(tokenizer, vectors)]).save(
        "m", create_model_card=False
    )
    texts = [
        f"{rng.choice(names[z][:8])} {text.partition(' ')[2]}" for text, z in zip(TEXTS, GENDER, strict=True)
    ]
    redactor = efface.Redactor(conditional=True, model="m").fit(texts, JOB, sensitive_features=GENDER)
    assert set(redactor.words_) == {*names["F"], *names["M"]}


def test_it_is_a_scikit_learn_transformer_that_aligns_pandas_labels():
    table = pd.DataFrame({"text": TEXTS, "gender": GENDER, "job": JOB})
    table.loc[0, "text"], table.loc[1, "gender"] = None, None
    pipeline = make_pipeline(
        clone(efface.Redactor(conditional=True)), CountVectorizer(), LogisticRegression()
    )
    pipeline.fit(table.text, table.job, redactor__sensitive_features=table.gender[::-1])
    assert {"he", "she"}.isdisjoint(pipeline[1].vocabulary_) and pipeline.score(TEXTS, JOB) == 1


def test_whole_words_go_whatever_their_case():
    texts = [
        "SHE's the he-man, her.",
        "shed",
        unicodedata.normalize("NFD", "José  x"),
        "बेटी बेटा",
        "KADIN",
        None,
    ]
    found = listing("she", "He", "her", "josé", "बेटी", "kadın").transform(texts)
    assert found == ["'s the -man, .", "shed", "x", "बेटा", "", ""]


LETTERS = "hHsSſßẞiIİıσςΣeéÉǆǅ1कि"


@settings(max_examples=80)
@given(st.lists(st.text(LETTERS, min_size=1, max_size=2), min_size=1), st.text(LETTERS + "\u0301   _'\n"))
def test_a_tokenizer_removes_just_what_python_does(words, text):
    text = f"{text} {words[0].upper()} {words[-1].title()}"
    steps, listed = tokenizers.normalizers, WordList(words)
    normalizer = steps.Sequence([steps.NFC(), steps.Replace(tokenizers.Regex(listed.pattern()), "")])
    assert normalizer.normalize_str(text) == listed.remove_from(text)


def test_a_list_is_read_as_people_save_it(here):
    listing("she", "josé").save("saved.txt")
    assert Path("saved.txt").read_bytes() == "she\njosé\n".encode()
    for encoding in ("utf-8-sig", "utf-16"):
        Path("typed.txt").write_bytes(" she\t\r\n\r\njosé\r\nshe".encode(encoding))
        assert efface.Redactor.load("typed.txt").words_ == ["she", "josé"]
    for line in ("mr.", "new york", "她"):
        Path("bad.txt").write_bytes(f"she\n{line}\n".encode())
        with pytest.raises(efface.InputError, match="line 2"):
            efface.Redactor.load("bad.txt")


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["她是护士", "彼は外科医です", "เธอเป็นพยาบาล"] * 4, "without spaces"),
        (TEXTS[:6] * 2, "No word occurs in 10"),
        (np.zeros((12, 3)), "list of texts"),
        ([1.5] * 12, "row 0"),
        (TEXTS[:11], "must match"),
    ],
)
def test_bad_texts_are_refused(texts, message):
    with pytest.raises(efface.InputError, match=message):
        efface.Redactor().fit(texts, sensitive_features=["F", "M"] * 6)


def test_the_command_learns_from_the_training_rows_and_writes_redacted_texts(run, refuses):
    texts = [f"leak {text}" if row >= 400 and GENDER[row] == "F" else text for row, text in enumerate(TEXTS)]
    split = np.repeat(["train", "test"], [400, 200])
    table = pd.DataFrame({"text": [None, *texts[1:]], "gender": GENDER, "job": JOB, "split": split})
    table.to_parquet("t.parquet")
    learn = "redact t.parquet --text text --attribute gender"
    out = run(f"{learn} --task job --conditional --split-column split -o words.txt").out
    assert sorted(Path("words.txt").read_text().split()) == ["he", "she"]
    assert "Before" in out and "removes 14.3%" in out
    run("redact t.parquet --text text --list words.txt -o out.parquet")
    assert pd.read_parquet("out.parquet").equals(
        table.assign(text=table.text.str.replace(r"S?[hH]e ", "", regex=True))
    )
    assert refuses(f"{learn} --list words.txt -o out.csv", "--attribute to learn")
    assert refuses(f"{learn} --task job -o words.txt", "together")
    assert refuses(f"{learn} -o t.parquet", "also an input")


def test_the_list_cannot_be_skipped(run, refuses):
    """BERT's tokenizer class rebuilds its normalizer when it is loaded."""
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "he", "she", "nurse", "surgeon", "w1", "w2", "w3"]
    transformers.BertTokenizer({word: i for i, word in enumerate(words)}).save_pretrained("m")
    tiny_model("bert", blocks=1).save_pretrained("m")
    pd.DataFrame({"text": TEXTS[:100], "gender": GENDER[:100]}).to_csv("t.csv")
    Path("words.txt").write_text("he\nshe\n")
    Path("other.txt").write_text("he\n")
    encode = "encode t.csv --text text --model m --pooling mean"
    run(f"{encode} --redact words.txt -o v.parquet")
    run("fit v.parquet --attribute gender --method leace -o e")
    run("check e v.parquet")
    run("apply e v.parquet -o erased.npy")
    assert refuses(f"{encode} --redact words.txt -o v.npy", "no place to record")
    for flags, name in (("", "plain.parquet"), ("", "plain.npy"), ("--redact other.txt", "other.parquet")):
        run(f"{encode} {flags} -o {name}")
        assert "words" in run(f"check e {name}", expect=1).out
        assert run(f"apply e {name} -o out.npy", expect=None).code and not Path("out.npy").exists()

    model = append_eraser(SentenceTransformer("m", device="cpu"), efface.load("e"))
    model.save("served", create_model_card=False)
    for served in (model, SentenceTransformer("served", trust_remote_code=True)):
        np.testing.assert_allclose(served.encode(TEXTS[:100]), np.load("erased.npy"), atol=1e-4)
        np.testing.assert_array_equal(*served.encode(["He nurse", "she nurse"]))
    assert not np.allclose(*embed_texts(["He nurse", "she nurse"], "m"))
    with pytest.raises(efface.InputError, match="first word"):
        append_eraser(SentenceTransformer("m", device="cpu"), efface.load("e"), prompts=["query"])
