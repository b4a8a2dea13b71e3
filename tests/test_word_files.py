import bz2
import gzip
import io
import lzma
import struct
import tarfile
import zipfile
from collections import Counter

import numpy as np
import pytest
import spacy
from hypothesis import given
from hypothesis import strategies as st

import efface
from efface.words import WordVectors, load
from efface.words.formats import binary, text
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


def tarred(content):
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode="w:gz") as archive:
        member = tarfile.TarInfo("v.txt")
        member.size = len(content)
        archive.addfile(member, io.BytesIO(content))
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
    "bzip2": bz2.compress(HEADER + GLOVE),
    "xz": lzma.compress(GLOVE),
}


@pytest.mark.parametrize("block", [7, 2**20])
@pytest.mark.parametrize("name", CLEAN)
def test_every_form_reads_the_same(loaded, name, block, monkeypatch):
    for module in (text, binary):
        monkeypatch.setattr(module, "BLOCK_BYTES", block)
    vectors = loaded(CLEAN[name])
    assert vectors.words == WORDS
    np.testing.assert_array_equal(vectors.vectors, MATRIX)


@pytest.mark.parametrize("content", [GLOVE, HEADER + GLOVE])
def test_bare_carriage_returns_end_lines(loaded, content):
    assert loaded(content.replace(b"\n", b"\r") + b"\n").words == WORDS


def test_odd_tokens_survive_byte_for_byte(loaded, here):
    content = b". . . 0.1 0.2\nroute 66 0.3 0.4\n\xff\xfe 0.5 0.6\nb 0.7 0.8\n"
    vectors = loaded(content)
    assert vectors.words[:2] == [". . .", "route 66"]
    vectors.save("out")
    assert (here / "out").read_bytes() == content


@pytest.mark.parametrize("header", [False, True])
@pytest.mark.parametrize(
    "tokens",
    [
        ["route 66", "b"],
        ["b", "route 66"],
        ["route 66", "apollo 11", "7 8 9", "b"],
        [*(f"apollo {number}" for number in range(60)), "b"],
        ["<html>", "BZh9", "PAR1", "web 2.0", "b"],
    ],
    ids=range(5),
)
def test_token_that_ends_in_a_number(loaded, tokens, header):
    lines = [f"{len(tokens)} 2\n"] * header + [f"{token} 0.5 -0.25\n" for token in tokens]
    vectors = loaded("".join(lines).encode())
    assert vectors.words == tokens
    assert vectors.vectors.tolist() == [[0.5, -0.25]] * len(tokens)


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_output_is_compressed_as_its_name_says(here, suffix, module):
    vectors = WordVectors(WORDS, MATRIX, "glove")
    vectors.save("v.bin")
    vectors.save(f"v.bin.{suffix}")
    assert module.decompress((here / f"v.bin.{suffix}").read_bytes()) == (here / "v.bin").read_bytes()


@pytest.mark.parametrize("name", ["v.txt.7z", "v.tar.gz"])
def test_output_is_never_named_as_an_archive_that_it_is_not(here, name):
    with pytest.raises(efface.InputError, match="cannot write"):
        WordVectors(WORDS, MATRIX).save(name)
    assert not list(here.iterdir())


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
        (b"9 2\n" + GLOVE, "dimension 2"),
        (b"1 99999999\na \0\0\0\0", "65,536"),
        (b"just some prose\n", "not word vectors"),
        (b"\x80\x04\x95", "pickle"),
        (CLEAN["bzip2"][:-30], "cannot be read"),
        (CLEAN["xz"][:40] + b"damage" + CLEAN["xz"][46:], "cannot be read"),
        (b"a 1 2 3\nb 4 5 6\nc 7 8\n", "line 3 is truncated"),
        (b"a 0.1 0.2 0.3\nb 0.4 0.5\n", "line 2 is truncated"),
        (
            struct.pack("<12id", 300, 5, 5, 5, 5, 1, 2, 2, 2_000_000, 3, 6, 100, 1e-4) + b"the\0",
            "fastText model",
        ),
        (struct.pack("<2i", 793712314, 12), "fastText model"),
        (b"\x93NUMPY\x01\x00", "NumPy array"),
        (b"<!DOCTYPE html>\n<title>Error 404\n", "web page"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0a\nsize 12\n", "Git LFS"),
        (b"%PDF-1.4\n1 0 obj\n", "PDF"),
        (tarred(GLOVE), "tar archive"),
        (b"cat,0.1,0.2\ndog,0.3,0.4\n", "not by commas"),
        (bytes(range(256)) * 4, "it is binary"),
        (GLOVE.decode().encode("utf-16"), "UTF-16"),
        (b"\n", "is empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_broken_files_say_where(loaded, content, message):
    with pytest.raises(efface.InputError, match=message):
        loaded(content)


@pytest.mark.parametrize("name", ["v.vec", "v.bin", "v.vec.gz", "v.vec.bz2", "glove"])
def test_gensim_reads_what_we_write(here, name):
    WordVectors(WORDS, MATRIX, "glove").save(name)
    models = pytest.importorskip("gensim.models")
    keyed = models.KeyedVectors.load_word2vec_format(name, binary=name == "v.bin", no_header=name == "glove")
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


def test_mangled_files_are_refused_or_read_with_the_undamaged_rows_intact(loaded):
    rng, outcomes = np.random.default_rng(0), Counter()
    for name in list(CLEAN) * 12:
        clean = CLEAN[name]
        place = rng.integers(len(clean))
        new = rng.choice([b"", b"7", b"x", b" ", b"\n", rng.bytes(3)])
        try:
            vectors = loaded(clean[:place] + bytes(new) + clean[place + rng.integers(4) :])
        except efface.InputError:
            outcomes["refused"] += 1
            continue
        outcomes["read"] += 1
        intact = [
            word in vectors and np.array_equal(vectors[word], row)
            for word, row in zip(WORDS, MATRIX, strict=True)
        ]
        assert np.isfinite(vectors.vectors).all()
        assert sum(intact) >= len(WORDS) - 2, (name, place, new)  # damage may span the end of a record
    assert min(outcomes["read"], outcomes["refused"]) > 30


TOKENS = st.lists(
    st.text(st.characters(exclude_categories=["Cs", "Cc"], exclude_characters=" \ufeff"), min_size=1),
    min_size=1,
    max_size=5,
    unique=True,
)


@given(TOKENS, st.sampled_from(["glove", "word2vec", "word2vec-binary"]), st.integers(2, 5))
def test_any_tokens_survive_a_round_trip(tmp_path_factory, tokens, format, dimension):
    path, matrix = tmp_path_factory.getbasetemp() / "round-trip", noise(len(tokens), dimension)
    WordVectors(tokens, matrix).save(path, format)
    again = load(path)
    assert (again.words, again.format) == (tokens, format)
    np.testing.assert_array_equal(again.vectors, matrix)
