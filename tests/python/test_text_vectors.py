"""Text vectors as GloVe, word2vec, spreadsheets, pandas and NumPy write them."""

import csv
import gzip
import io

import numpy as np
import pytest
import sidewarp
from hypothesis import given, settings
from hypothesis import strategies as st
from sidewarp import TextFormat, word_keys
from sidewarp._embedding import keys as key_rules
from support.calls import assert_same_bits, fails_with
from support.table_files import read_table

ROWS = [[0.5, -1.0], [2.25, 3e-3]]
COUNTED = "id," + ",".join(map(str, range(8)))


@pytest.fixture
def read(tmp_path):
    def read_text(content, **form):
        path = tmp_path / "vectors.txt"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, TextFormat(**form))

    return read_text


def listed(keys):
    if keys and isinstance(keys[0], str):
        return word_keys(keys).tolist()
    return keys


GOOD = {
    "glove": ("a 0.5 -1\nb 2.25 3e-3\n", ["a", "b"]),
    "word2vec": ("2 2\na 0.5 -1 \nb 2.25 3e-3 \n", ["a", "b"]),
    "node2vec": ("2 2\n7 0.5 -1\n-3 2.25 3e-3", [7, -3]),
    "punctuation": (', 0.5 -1\n" 2.25 3e-3\n', [",", '"']),
    "other whitespace": ("\x85 0.5 -1\n\xa0\u2028 2.25 3e-3\n", ["\x85", "\xa0\u2028"]),
    "spaces in a word": ("2 2\na 0.5 -1\n. . . 2.25 3e-3\n", ["a", ". . ."]),
    "a number among words": ("nan 0.5 -1\nb 2.25 3e-3\n", ["nan", "b"]),
    "windows": ("\ufeffid,x,y\r\n\r\n7,0.5,-1\r\n,,\r\n8,2.25,3e-3\r\n\r\n", [7, 8]),
    "a title": ("sep=,\nMy vectors,,\nword,x,y\na,0.5,-1\nb,2.25,3e-3\n", ["a", "b"]),
    "old mac": ("a,0.5,-1\rb,2.25,3e-3\r", ["a", "b"]),
    "quoted": ('"a, ""b""","0.5","-1"\nc, 2.25, 3e-3,\n', ['a, "b"', "c"]),
    "tsv": ('new york\t0.5\t-1\n"\t2.25\t3e-3\n', ["new york", '"']),
    "semicolons": ("a;0.5;-1\nb;2.25;3e-3\n", ["a", "b"]),
    "pandas": (",0,1\na,0.5,-1\nb,2.25,3e-3\n", ["a", "b"]),
    "a list in a cell": ('id,vector\n7,"[0.5, -1]"\n8,"[ 2.25  3e-3]"\n', [7, 8]),
    "a tab, then commas": ("7\t0.5,-1.0\n8\t2.25,0.003\n", [7, 8]),
    "a tab, then spaces": ("a\t0.5 -1\nb\t2.25 3e-3\n", ["a", "b"]),
    "no keys": ("# x y\n5.0e-01 -1.0e+00\n2.25 3e-3\n", None),
    "64 bits": (f"{2**64 - 1},0.5,-1\n{2**53 + 1},2.25,3e-3\n", [-1, 2**53 + 1]),
    "gzip": (gzip.compress(b"a 0.5 -1\nb 2.25 3e-3\n"), ["a", "b"]),
}


@pytest.mark.parametrize("name", GOOD)
def test_known_form(read, name):
    content, keys = GOOD[name]
    rows, found = read(content)
    assert_same_bits(rows, np.array(ROWS, np.float32))
    assert (found if found is None else found.tolist()) == listed(keys)


def test_columns_that_pandas_has_numbered_are_a_header(read):
    rows, keys = read(COUNTED + "\n5" + ",0.5" * 8)
    assert (rows.tolist(), keys.tolist()) == ([[0.5] * 8], [5])


AMBIGUOUS = {
    "keys": ("1,2,3\n4,6,5\n", "header=", {"header": 0, "keys": "none"}, [4, 6, 5]),
    "whole numbers": ("7,2,3\n4,6,5\n", "keys=", {"keys": "numbers"}, [6, 5]),
    "keys as floats": ("7.0 0.5\n4.0 1.5\n", "keys=", {"keys": "numbers"}, [1.5]),
    "a word among numbers": ("1 0.5\n2 0.5\nx 1.5\n", "line 3", {"keys": "words"}, [1.5]),
    "a counting line": ("id,0,1\nb,0.5,1.5\n", "header=", {"header": 1}, [0.5, 1.5]),
    "ids last": ("0.5,7\n0.5,8\n1.5,9\n", "key_column=", {"key_column": 1}, [1.5]),
    "whole numbers, ids last": ("2,3,7\n6,5,4\n", "keys=", {"key_column": 2}, [6, 5]),
    "an index and ids": (
        ",id,x\n0,7,0.5\n1,8,0.5\n2,9,1.5\n",
        "'7', '8', '9'",
        {"key_column": 1, "skip_columns": [0]},
        [1.5],
    ),
    "titles": ("7,Up,0.5\n8,It,0.5\n9,Us,1.5\n", "skip_columns=", {"skip_columns": [1]}, [1.5]),
    "decimal commas": ("a;0,5;1\nb;2,5;-1,5\n", "decimal=','", {"decimal": ","}, [2.5, -1.5]),
    "utf-16": ("a\t0.5\n".encode("utf-16"), "encoding=", {"encoding": "utf-16"}, [0.5]),
    "cp1252": ("é 0.5\n".encode("cp1252"), "encoding=", {"encoding": "cp1252"}, [0.5]),
}


@pytest.mark.parametrize("name", AMBIGUOUS)
def test_what_is_ambiguous_is_refused_until_it_is_said(read, name):
    content, advice, form, last_row = AMBIGUOUS[name]
    with fails_with("INVALID_ARGUMENT", advice):
        read(content)
    assert read(content, **form)[0][-1].tolist() == last_row


BAD = {
    "blank": ("\n \n", ["no vectors"]),
    "words alone": ("a\nb\nc\n", ["no vectors"]),
    "cut in a line": ("a 0.5 1\nb 0.5 1\nc 0.5", ["truncated", "line 3 has 1 values", "have 2"]),
    "cut at a line": ("3 2\na 0.5 1\nb 0.5 1\n", ["truncated", "2 vectors", "says 3"]),
    "cut gzip": (gzip.compress(b"a 0.5 1\n" * 9)[:-12], ["truncated"]),
    "too many lines": ("1 2\na 0.5 1\nb 0.5 1\n", ["2 vectors", "says 1"]),
    "short": ("a 0.5 1\n\nb 0.5\nc 0.5 1\n", ["uneven", "line 3"]),
    "long": ("a 0.5 1\nb 0.5 1 2\nc 0.5 1\n", ["line 2 has 3 values"]),
    "value": ("a,0.5,1\nb,N/A,1\n", ["'N/A'", "line 2"]),
    "first value": ("a,x,1\nb,0.5,1\n", ["'x'", "line 1"]),
    "first values": ("a,NA,NA\nb,0.5,1\n", ["'NA'", "line 1"]),
    "empty cell": ("a,0.5,1\nb,,1\n", ["''", "line 2"]),
    "nan": ("a 0.5 nan\n", ["'nan'", "finite"]),
    "overflow": ("a 0.5 1e39\n", ["'1e39'", "float32"]),
    "repeat": ("a 0.5\nb 0.5\n\na 1.5\n", ["lines 1 and 4", "'a'"]),
    "one number twice": ("7 0.5\n007 1.5\n", ["lines 1 and 2", "'007'"]),
    "past 64 bits": (f"{2**64},0.5\n", [2**64, "line 1"]),
    "mixed": ("a: 0.5, 1.5, 2.5\nb: 0.5, 1.5, 2.5\n", ["delimiters"]),
    "binary word2vec": (b"1 2\na " + np.float32([0.5, 1]).tobytes(), ["binary word2vec"]),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_file_is_explained(read, name):
    content, words = BAD[name]
    with fails_with("INVALID_ARGUMENT", "vectors.txt", *words):
        read(content)


def test_a_word_has_the_key_that_is_documented():
    # printf the | b2sum --length 64
    digest = bytes.fromhex("5edaab6c90973a2e")
    assert word_keys(["the"]).tolist() == [int.from_bytes(digest, "little", signed=True)]


def test_words_with_one_hash_are_both_named(read, monkeypatch):
    monkeypatch.setattr(key_rules, "word_key", len)
    with fails_with("INVALID_ARGUMENT", "lines 1 and 3", "'ab' and 'cd'", "same 64-bit key"):
        read("ab 0.5\nc 0.5\ncd 0.5\n")
    with fails_with("INVALID_ARGUMENT", "positions 0 and 2", "'ab' and 'cd'"):
        key_rules.of_table("keys", np.array(["ab", "c", "cd"]))


@settings(max_examples=150)
@given(data=st.data())
def test_what_is_written_is_read(read, data):
    draw = data.draw
    delimiter = draw(st.sampled_from(" ,\t;"))
    letters = 'xyé語,;"#' + (" " if delimiter != " " else "")
    words = st.text(letters, max_size=4).map(lambda middle: f"w{middle}z")
    keys = draw(
        st.sampled_from([words, st.integers(-(2**63), 2**63 - 1)]).flatmap(
            lambda kind: st.lists(kind, min_size=1, max_size=70, unique=True)
        )
    )
    dim = draw(st.integers(1, 5))
    rows = np.random.default_rng(draw(st.integers(0, 99))).standard_normal((len(keys), dim), "f4")
    spell = draw(st.sampled_from([str, "{:.9e}".format, "{:+.9g}".format]))
    lines = [[key, *map(spell, row)] for key, row in zip(keys, rows, strict=True)]
    if draw(st.booleans()):
        lines.insert(0, [len(keys), dim] if delimiter == " " else ["key"] + ["v"] * dim)
    for _ in range(draw(st.integers(0, 2))):
        lines.insert(draw(st.integers(0, len(lines))), [])
    end = draw(st.sampled_from(["\n", "\r\n"]))
    text = io.StringIO(newline="")
    if delimiter == " ":
        text.writelines(" ".join(map(str, line)) + end for line in lines)
    else:
        csv.writer(text, delimiter=delimiter, lineterminator=end).writerows(lines)

    found_rows, found_keys = read(draw(st.sampled_from(["", "\ufeff"])) + text.getvalue())
    assert_same_bits(found_rows, rows)
    assert found_keys.tolist() == listed(keys)


PIECES = [
    *'\n\r\t ,;"[]-.e',
    "\n",
    "0",
    "1",
    "2",
    "0.5",
    "1e999",
    "nan",
    "a",
    "٣",
    "²",
    "\0",
    "9" * 30,
]


@settings(max_examples=400)
@given(content=st.lists(st.sampled_from(PIECES), max_size=25).map("".join) | st.binary(max_size=20))
def test_any_content_gives_a_table_or_an_error_that_names_the_file(read, content):
    try:
        rows, keys = read(content)
    except sidewarp.Error as error:
        assert "vectors.txt" in error.message
    else:
        assert rows.size and np.isfinite(rows).all()
        assert keys is None or len(set(keys)) == len(rows)
