"""Encodings, control characters, headers in words, and text that is no table."""

import numpy as np
import pytest
from customers import as_text, save

from metaseed.tables import read_table
from metaseed.tables.read import encoding as detection
from metaseed.tables.read.delimited import read_cells

pytestmark = pytest.mark.filterwarnings("ignore:.*which is a guess")
WORDS = [
    ("cp1252", "Février Août Décembre Athènes Genève"),
    ("cp1252", "Müller Schröder Weiß Jäger"),
    ("cp1252", "José María Peña Núñez"),
    ("cp1252", "Brasília Goiânia Maceió Ribeirão"),
    ("cp1252", "København Århus Næstved"),
    ("cp1252", "£5 £12 £7"),
    ("cp1250", "Łódź Kraków Gdańsk Częstochowa"),
    ("cp1251", "Москва Казань Пермь"),
    ("gb18030", "北京 上海 广州 深圳"),
    ("utf-8", "Café"),
]


@pytest.mark.parametrize("n_plain", [0, 3_000])
@pytest.mark.parametrize(("encoding", "words"), WORDS, ids=range(len(WORDS)))
def test_a_few_words_among_many_numbers_decide(tmp_path, monkeypatch, encoding, words, n_plain):
    monkeypatch.setattr(detection, "_CHUNK_BYTES", 4_096)
    towns = ["York"] * n_plain + words.split()
    numbers = np.random.default_rng(0).normal(10, 5, (len(towns), 4)).round(1).tolist()
    rows = [[town, *row] for town, row in zip(towns, numbers, strict=True)]
    path = save(tmp_path / "t.csv", [["town", "spend", "visits", "low", "high"], *rows], encoding)
    assert read_table(path).sample["town"].to_list() == towns


@pytest.mark.parametrize("end", ["", "\x1a", "\r\n\x1a"])
@pytest.mark.parametrize("n_rows", [3, 300])
def test_control_characters_do_not_make_a_file_binary(tmp_path, n_rows, end):
    rows = [["first\vsecond", "0.5"], *(["note", f"{i}.25"] for i in range(n_rows))]
    text = "\r\n".join(map(",".join, [["remark", "a"], *rows]))
    (tmp_path / "t.csv").write_bytes((text + end).encode())
    assert read_table(tmp_path / "t.csv").sample.rows() == list(map(tuple, rows))


@pytest.mark.parametrize("has_ids", [False, True])
def test_a_second_header_row_in_words_is_joined(tmp_path, has_ids):
    rng = np.random.default_rng(0)
    top = ["ID", "Region?", "Member?", "Agree?", "", "", "Buy where?", ""]
    second = ["", "Response", "Response", "Price first", "Sales", "Reviews", "Web", "App"]
    rows = [
        [
            114_506_000 + 7 * i,
            rng.choice(["East", "West"]),
            rng.choice(["Yes", "No"]),
            *rng.choice(["Agree", "Disagree"], 3),
            *(rng.choice([box, ""]) for box in ("Web", "App")),
        ]
        for i in range(40)
    ]
    read = read_table(
        save(tmp_path / "t.csv", [row[1 - has_ids :] for row in (top, second, *rows)])
    )
    assert read.n_rows == 40
    assert read.columns[has_ids:] == [
        *("Region? Response", "Member? Response"),
        *("Agree? Price first", "Agree? Sales", "Agree? Reviews"),
        *("Buy where? Web", "Buy where? App"),
    ]


def test_a_first_respondent_under_an_unnamed_column_is_no_header(tmp_path):
    answers = np.random.default_rng(0).choice(["Yes", "No"], (40, 3)).tolist()
    rows = [[f"Name {'x' * i}", *row] for i, row in enumerate(answers)]
    assert read_table(save(tmp_path / "t.csv", [["who", "a", "", ""], *rows])).n_rows == 40


def test_a_row_that_numbers_the_columns_is_above_the_table(tmp_path):
    values = np.random.default_rng(0).integers(1, 9, (30, 4)).tolist()
    rows = [["Column no.", 1, 2, 3, 4], ["name", *"abcd"], *(["x", *row] for row in values)]
    read = read_table(save(tmp_path / "t.csv", rows))
    assert (read.columns, read.n_rows) == (["name", *"abcd"], 30)


@pytest.mark.parametrize("first", [1, 3, 6])
def test_lists_of_unequal_length_are_refused_as_such(tmp_path, first):
    rng, items = np.random.default_rng(0), ["milk", "bread", "jam", "tea", "soup", "rice"]
    rows = [rng.permutation(items)[:size] for size in [first, *rng.integers(1, 7, 60)]]
    with pytest.raises(ValueError, match="lists of unequal length"):
        read_table(save(tmp_path / "t.csv", rows))


def test_rows_may_omit_their_last_empty_cells(tmp_path):
    rng = np.random.default_rng(0)
    rows = [rng.random(size).round(3) for size in rng.integers(2, 6, 60)]
    assert read_table(save(tmp_path / "t.csv", [list("abcde"), *rows])).n_rows == 60


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_cells_are_read_as_typed_with_their_lines(tmp_path, separator, encoding):
    rows = [
        ["column", "missing"],
        ["Total", "-1|99|NA"],
        [],
        ["Größe\nin cm", "007"],
        ["", "1|2|3"],
    ]
    (tmp_path / "t.csv").write_bytes(as_text(rows, delimiter=separator).encode(encoding))
    assert read_cells(tmp_path / "t.csv") == list(zip([1, 2, 3, 4, 6], rows, strict=True))
