"""Word lists as users save them, and the download of published ones."""

import functools
import hashlib
import http.server
import json
import threading
import warnings

import pytest

import efface
from efface import words
from efface.words import published
from tests.data import noise

PAIRS = [("jung", "alt"), ("jünger", "älter"), ("Kind", "Greis")]
SETS = [("jew", "christian", "muslim"), ("torah", "bible", "quran"), ("rabbi", "priest", "imam")]


def lines(rows, separator):
    return "".join(separator.join(row) + "\n" for row in rows)


def with_column(rows, *cells):
    return [(*row, cell) for row, cell in zip(rows, cells, strict=True)]


def forms(rows):
    header = [f"word{number}" for number in range(1, len(rows[0]) + 1)]
    return {
        "plain.txt": lines(rows, " ").replace("\n", "\n\n", 1).encode(),
        "excel.csv": lines([header, *rows], "; ").replace("\n", "\r\n").encode("utf-8-sig"),
        "reversed.csv": lines([row[::-1] for row in (header, *rows)], ",").encode(),
        "unicode.tsv": lines(rows, "\t").encode("utf-16"),
        "list.json": json.dumps(rows).encode(),
        "title.txt": f"My own list of the words\n{lines(rows, ' ')}".encode(),
        "short-title.txt": f"Word list\n\n{lines(rows, ' ')}".encode(),
        "title.csv": f"My list,,\n,,\n{lines([header, *rows], ',')}".encode(),
        "comments.txt": ("# mine\n" + lines(with_column(rows, "# a, b", "", ""), " ")).encode(),
        "named-remarks.csv": lines([(*header, "Notes"), *with_column(rows, "x", "y", "z")], ",").encode(),
        "named-groups.csv": lines([(*rows[0], "Notes"), *with_column(rows, "x", "y", "z")], ",").encode(),
        "remarks.csv": lines(with_column(rows, "the main one", "", "check this"), ",").encode(),
        "one-remark.csv": lines(rows, ",").replace("\n", ",checked\n", 1).encode(),
        "numbers.csv": lines(with_column(rows, "1", "0.5", "2"), ",").encode(),
    }


@pytest.mark.parametrize("rows", [PAIRS, SETS], ids=["pairs", "sets"])
@pytest.mark.parametrize("name", forms(PAIRS))
def test_every_form_reads_the_same(here, name, rows):
    (here / name).write_bytes(forms(rows)[name])
    assert words.read_pairs(name) == rows


@pytest.mark.parametrize(
    ("name", "note"),
    [
        ("title.txt", "taken for a title"),
        ("remarks.csv", "taken for remarks"),
        ("named-groups.csv", "taken for a header"),
    ],
)
def test_nothing_is_dropped_in_silence(here, name, note):
    (here / name).write_bytes(forms(PAIRS)[name])
    with pytest.warns(efface.EffaceWarning, match=note):
        words.read_pairs(name)


def test_a_third_column_of_words_is_a_group_and_must_be_complete(here):
    (here / "sets.csv").write_text(lines(SETS, ","))
    with pytest.warns(efface.EffaceWarning, match="3 groups"):
        words.read_pairs("sets.csv")
    (here / "sets.csv").write_text(lines([*SETS, ("synagogue", "", "mosque")], ","))
    with pytest.raises(efface.InputError, match="entry 4 must be a set of 3"):
        words.read_pairs("sets.csv")


@pytest.mark.parametrize(
    "content",
    [
        "Mary\nnurse\npilot\n",
        "Mary nurse\npilot\n",
        "Mary, nurse, pilot",
        "word,remarks\nMary,a name\nnurse,\npilot,\n",
    ],
)
def test_single_words(here, content):
    (here / "keep.csv").write_text(content)
    with warnings.catch_warnings(action="error"):
        assert words.read_words("keep.csv") == ["Mary", "nurse", "pilot"]


def test_lists_in_another_encoding(run, refuses, here):
    words.WordVectors([*sum(PAIRS, ()), "Bäcker", "Koch"], noise(8, 6)).save("v.txt")
    (here / "pairs.csv").write_bytes(lines(PAIRS, ";").encode("cp1252"))
    (here / "jobs.txt").write_bytes("Bäcker\n".encode("cp1252"))
    debias = "words debias v.txt --method hard --pairs pairs.csv --keep jobs.txt -o out.txt"
    assert refuses(debias, "line 2", "--encoding")
    assert "lacks" not in run(f"{debias} --encoding cp1252").err
    assert (words.load("out.txt")["Bäcker"] == words.load("v.txt")["Bäcker"]).all()
    run("words audit v.txt --pairs pairs.csv --stereotypes jobs.txt --encoding cp1252 -o r.json")
    distances = json.loads((here / "r.json").read_text())["after"]["group_distances"]
    assert (distances["coverage"]["used"], distances["stereotype_coverage"]["used"]) == (3, 1)


def test_accents_match_however_they_are_encoded():
    vectors = words.WordVectors(["fianc\xe9", "cafe\u0301"], [[1.0, 0.0], [0.0, 1.0]])
    assert vectors.cover([["fiance\u0301", "Caf\xe9"]])[0].tolist() == [[0, 1]]


@pytest.fixture
def mirror(here, monkeypatch):
    (here / "served/lists").mkdir(parents=True)
    for name in ("good.txt", "forged.txt"):
        (here / "served/lists" / name).write_text("a\nb\n")
    digests = {"good.txt": hashlib.sha256(b"a\nb\n").hexdigest(), "forged.txt": "0" * 64}
    monkeypatch.setattr(published, "FILES", {name: ("lists", digest) for name, digest in digests.items()})
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=here / "served")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        for name, value in {"MIRROR": address, "OFFLINE": "0", "CACHE": "cache"}.items():
            monkeypatch.setenv(f"EFFACE_{name}", value)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield address
        server.shutdown()


def test_download_checksum_cache_and_own_folder(mirror, monkeypatch):
    assert words.read_words("good") == ["a", "b"]
    with pytest.raises(efface.InputError, match="does not match the known hash"):
        words.read_words("forged")
    monkeypatch.setenv("EFFACE_OFFLINE", "1")
    assert words.read_words("good") == ["a", "b"]
    monkeypatch.setenv("EFFACE_DATA", "served/lists")
    assert words.read_words("forged") == ["a", "b"]


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("MIRROR", "served", "no connection to served.* EFFACE_MIRROR"),
        ("MIRROR", "{mirror}/elsewhere", "404 .*/elsewhere.* EFFACE_MIRROR"),
        ("CACHE", "served/lists/good.txt", "Not a directory.* EFFACE_CACHE"),
    ],
)
def test_a_wrong_variable_is_named(mirror, monkeypatch, variable, value, message):
    monkeypatch.setenv(f"EFFACE_{variable}", value.format(mirror=mirror))
    with pytest.raises(efface.InputError, match=message):
        words.read_words("good")
