import contextlib
import gzip
import io
import zipfile

import numpy as np
import pytest
import spacy
from gensim.models import KeyedVectors
from hypothesis import given, settings
from hypothesis import strategies as st

import efface
from efface.words import WordVectors, load
from efface.words.formats import binary as word_binary
from efface.words.formats import text as word_text
from tests.data import noise

WORDS = ["2024", '"', "#", "nan", "null", "\xa0", "a\u2009b", "\x85", "é"]
MATRIX = noise(len(WORDS), 3)
LINES = [" ".join([word, *map(str, row)]).encode() for word, row in zip(WORDS, MATRIX, strict=True)]
GLOVE, HEADER = b"\n".join(LINES) + b"\n", b"9 3\n"
RECORDS = [word.encode() + b" " + row.tobytes() for word, row in zip(WORDS, MATRIX, strict=True)]


def zipped(content):
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        archive.writestr("README", "about")
        archive.writestr("v.txt", content)
    return stream.getvalue()


@pytest.fixture
def loaded(here):
    def loaded(content):
        (here / "v").write_bytes(content)
        return load("v")

    return loaded


CLEAN = {
    "glove": GLOVE,
    "header": HEADER + GLOVE,
    "no last newline": GLOVE[:-1],
    "trailing spaces": (HEADER + GLOVE).replace(b"\n", b" \n"),
    "windows": b"\xef\xbb\xbf" + (HEADER + GLOVE).replace(b"\n", b"\r\n") + b"\r\n\r\n",
    "tabs": GLOVE.replace(b" ", b"\t"),
    "double spaces": GLOVE.replace(b" ", b"  "),
    "binary": HEADER + b"".join(RECORDS),
    "binary with newlines": HEADER + b"\n".join(RECORDS) + b"\n",
    "gzip": gzip.compress(HEADER + b"".join(RECORDS), mtime=0),
    "zip": zipped(GLOVE),
}


@pytest.mark.parametrize("block", [7, 2**20])
@pytest.mark.parametrize("name", CLEAN)
def test_every_form_reads_the_same(loaded, name, block, monkeypatch):
    for module in (word_text, word_binary):
        monkeypatch.setattr(module, "BLOCK_BYTES", block)
    vectors = loaded(CLEAN[name])
    assert vectors.words == WORDS
    np.testing.assert_array_equal(vectors.vectors, MATRIX)


def test_odd_tokens_survive_byte_for_byte(loaded, here):
    content = b". . . 0.1 0.2\nroute 66 0.3 0.4\n\xff\xfe 0.5 0.6\nb 0.7 0.8\n"
    vectors = loaded(content)
    assert vectors.words[:2] == [". . .", "route 66"]
    vectors.save("out")
    assert (here / "out").read_bytes() == content


def test_header_is_told_from_a_row_by_the_next_line(loaded):
    assert loaded(b"7 3\n8 4\n").words == ["7", "8"]
    assert loaded(b"1 2\n8 4 5\n").words == ["8"]


def test_duplicates_and_wrong_counts_warn(loaded):
    with pytest.warns(efface.EffaceWarning, match="Duplicate"):
        assert loaded(b"a 1 1\nb 2 2\na 3 3\nc 4 4\n").vectors[:, 0].tolist() == [1, 2, 4]
    with pytest.warns(efface.EffaceWarning, match="promises 20 words, and there are 9"):
        loaded(b"20 3\n" + GLOVE)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (GLOVE + b"last 0.1 0.", "line 10 is truncated"),
        (HEADER + b"a 1 2\n", "line 2 is truncated"),
        (CLEAN["binary"][:-2], "record 9 is truncated"),
        (GLOVE + b"x 1 nan 2\n", "line 10 holds NaN"),
        (CLEAN["gzip"][:-30], "cannot be read"),
        (b"9 2\n" + GLOVE, "width 2"),
        (b"1 99999999\na \0\0\0\0", "65,536"),
        (b"just some prose\n", "not word vectors"),
        (b"\x80\x04\x95", "pickle"),
    ],
    ids=range(9),
)
def test_broken_files_say_where(loaded, content, message):
    with pytest.raises(efface.InputError, match=message):
        loaded(content)


@pytest.mark.parametrize("name", ["v.vec", "v.bin", "v.vec.gz", "glove"])
def test_gensim_reads_what_we_write(here, name):
    WordVectors(WORDS, MATRIX, "glove").save(name)
    keyed = KeyedVectors.load_word2vec_format(name, binary=name == "v.bin", no_header=name == "glove")
    for vectors in (WordVectors.from_gensim(keyed), WordVectors.from_gensim(load(name).to_gensim())):
        assert vectors.words == WORDS
        np.testing.assert_array_equal(vectors.vectors, MATRIX)


@pytest.mark.parametrize(("token", "name"), [("a b", "v.bin"), ("a\nb", "v.txt"), ("", "v.vec")])
def test_token_that_the_format_cannot_hold_is_refused_first(here, token, name):
    with pytest.raises(efface.InputError, match="cannot hold"):
        WordVectors([token], MATRIX[:1]).save(name)
    assert not list(here.iterdir())


def test_spacy_model_loses_no_word_and_is_written_back(here):
    nlp = spacy.blank("en")
    for word, row in zip(["number", "agent", "cat"], MATRIX, strict=False):  # the first two have fixed ids
        nlp.vocab.set_vector(word, row)
    nlp.vocab.vectors.add(nlp.vocab.strings.add("kitten"), row=nlp.vocab.vectors.find(key="cat"))
    nlp.to_disk("model")
    vectors = load("model")
    np.testing.assert_array_equal(vectors[["number", "agent", "cat", "kitten"]], MATRIX[[0, 1, 2, 2]])
    vectors.with_vectors(-vectors.vectors).save("out")
    again = spacy.load("out")
    assert (again.lang, again.vocab.vectors.shape) == ("en", (3, 3))
    np.testing.assert_array_equal([token.vector for token in again("number kitten")], -MATRIX[[0, 2]])


@settings(max_examples=200)
@given(st.sampled_from(list(CLEAN)), st.integers(0, 400), st.binary(max_size=4), st.integers(0, 300))
def test_mangled_files_are_read_or_refused(tmp_path_factory, name, place, new, length):
    (path := tmp_path_factory.getbasetemp() / "mangled").write_bytes(
        CLEAN[name][:place] + new + CLEAN[name][place + length :]
    )
    with contextlib.suppress(efface.InputError):
        vectors = load(path)
        assert np.isfinite(vectors.vectors).all() and len(vectors.words) == len(vectors.vectors)
