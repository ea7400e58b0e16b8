import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from task_explore.errors import DataError
from task_explore.logs.csv_files import csv_table
from task_explore.logs.numbers import Numbers
from task_explore.logs.table import find
from task_explore.logs.tally import Tally

PLAIN = "t,speed,push\n0.0,1.5,-2\n0.1,1234.5,0.25\n0.2,-0.125,3\n"
VALUES = [[0.0, 0.1, 0.2], [1.5, 1234.5, -0.125], [-2, 0.25, 3]]
GERMAN = PLAIN.replace(",", ";").replace(".", ",")


def read(tmp_path, content, names=("t", "speed", "push"), decimal=None):
    path = tmp_path / "log.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    table, tally = csv_table(path, names, decimal), Tally()
    places = [find([table], name, "mend it")[0][1] for name in names]
    columns = table.read(places, tally, ())
    return [columns[place].values.tolist() for place in places], tally.found


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        GERMAN,
        GERMAN.replace("1234,5", "1.234,5"),
        GERMAN.replace("1234,5", "1\u00a0234,5"),
        "sep=;\n" + GERMAN,
        "\ufeff" + PLAIN,
        PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        PLAIN.replace(",", "\t"),
        PLAIN.replace(",", "   "),
        PLAIN.replace(",", " , "),
        PLAIN.replace("\n", ",\n"),
        PLAIN.replace("\n", "\n\n,,\n"),
        PLAIN.replace("-", "\u2212"),
        PLAIN.replace("1234.5", '"1,234.5"'),
        PLAIN.upper(),
        PLAIN.rstrip(),
        "# " + PLAIN + "# the end\n",
        "Test drive, floor A, by night\nRate,10\n\n" + PLAIN,
        "Drive;;\n;;\n" + GERMAN,
        PLAIN.replace("push\n", "push\ns,m/s,N\n"),
        PLAIN.replace("t,speed", "t [s],Speed (m/s)"),
        "\n".join(",".join(f'"{c}"' for c in row.split(";")) for row in GERMAN.splitlines()),
    ],
)
def test_the_same_numbers_however_they_are_saved(tmp_path, content):
    assert read(tmp_path, content) == (VALUES, [])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        (PLAIN.encode("utf-16"), "not UTF-8"),
        ("1,2,3\n4,5,6\n", "no header"),
        (PLAIN.replace("push", "pull"), "'push' is not one of t, speed, pull"),
        ("t,speed,push,Push,push\n1,2,3,4,5\n", "columns 3 and 5"),
        ("t;speed;push\n1;1,234;2\n", "line 2: '1,234' under 'speed' could have thousands"),
        (PLAIN + "0.3,fast,1\n" * 5, "line 5: 'fast' under 'speed' is not a number"),
        (PLAIN + "0,3,1,5,2,5\n" * 5, "line 5: 6 cells stand under 3 headings"),
        ("x" * 2_000_000, "a line of over"),
    ],
    ids=range(9),
)
def test_a_refusal_names_the_cause(tmp_path, content, cause):
    with pytest.raises(DataError, match=cause):
        read(tmp_path, content)


def test_a_stated_decimal_mark_settles_an_ambiguous_number(tmp_path):
    content = "t;speed;push\n1;1,234;2\n"
    assert read(tmp_path, content, decimal=",")[0][1] == [1.234]
    assert read(tmp_path, content, decimal=".")[0][1] == [1234]


def test_a_garbled_cell_and_a_cut_row_are_counted(tmp_path):
    values, found = read(tmp_path, PLAIN + "0.3,1#~,4\n0.4,1")
    assert values[1:] == [VALUES[1], [*VALUES[2], 4]]
    assert {(each.kind, each.amount) for each in found} == {("unreadable", 1), ("truncated", 1)}


@pytest.mark.parametrize(
    "text", ["2024-09-16T10:01:02.5Z", "16.09.2024 10:01:02,5", "10:01:02.500"]
)
def test_a_time_of_day_is_in_seconds(text):
    assert Numbers(None).cell(text) == 36062.5


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.floats(allow_nan=False, allow_infinity=False)), st.sampled_from(".,"))
def test_numbers_survive_either_decimal_mark(values, mark):
    cells = [repr(value).replace(".", mark) for value in (0.5, *values)]
    numbers = Numbers(None)
    numbers.learn(cells)
    assert numbers.column(cells)[0].tolist() == [0.5, *values]


def test_a_long_file_is_the_same_across_its_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr("task_explore.logs.csv_files._BLOCK", 64)
    rows = [f'{k},{k / 4},-{k},"a note"' for k in range(200)]
    rows[50] = '50,12.5,-50,"two,\nlines"'
    rows[120:120] = ["# a comment", "120,x,0,"]
    values, found = read(tmp_path, "\n".join(["t,speed,push,note", *rows]))
    assert values[1] == [k / 4 for k in range(200)]
    assert [each.kind for each in found] == ["unreadable"]
