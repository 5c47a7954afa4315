"""However a table is typed or saved, hits and field maps get its exact numbers, or an error that names the line."""

import gzip
import itertools
import subprocess
import sys
import tracemalloc
from contextlib import closing

import numpy as np
import pytest
import uproot
from hypothesis import given, settings, strategies as st
from numpy.testing import assert_equal

from tracker import TrackerError, load_config
from tracker.delimited import _text
from tracker.io.formats._csv import CsvFile

NOTES = ["ok", "", 'a 5" wafer', "a, b; c", "two\nlines", "ends with a line\n", "µ"]


def read(path, names):
    with closing(CsvFile(str(path))) as file:
        table = file.table("")
        table.prepare(names)
        return {name: table.read_all(name).values for name in names}


def refusal(function, *arguments):
    with pytest.raises(TrackerError) as caught:
        function(*arguments)
    return str(caught.value)


def quoted(cell):
    return '"' + cell.replace('"', '""') + '"'


@st.composite
def ways_to_save(draw):
    """Draws a function from lines to the bytes of a file."""
    end = draw(st.sampled_from(["\n", "\r\n", "\r"]))
    last = draw(st.sampled_from(["", "\n", "\n\n"]))
    encoding = draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
    pack = draw(st.sampled_from([bytes, gzip.compress]))
    return lambda lines: pack(("\n".join(lines) + last).replace("\n", end).encode(encoding))


ROWS = st.lists(st.tuples(st.integers(0, 2**64 - 1), st.floats(), st.floats(), st.sampled_from(NOTES)), max_size=12)


@settings(derandomize=True, max_examples=80, deadline=None)
@given(ROWS, ways_to_save(), st.sampled_from([",", ", ", ";", "\t", "|", " ", "   "]), st.booleans(), st.data())
def test_any_spelling_gives_the_numbers_or_the_line_of_the_fault(tmp_path_factory, rows, save, separator, quotes, data):
    rows, path = [(7, 0.5, -1e-300, "ok"), *rows], tmp_path_factory.getbasetemp() / "table.csv"
    spell, tail = quoted if quotes else str, data.draw(st.sampled_from(["", separator]))
    lines = data.draw(st.lists(st.sampled_from(["My hits", "# made by hand", ""]), max_size=2))
    lines.append(separator.join(map(spell, ["id", "x", "y", "note"])) + tail)
    for *numbers, note in rows:
        lines += data.draw(st.lists(st.sampled_from(["", "  ", '# 1,2,"3', 3 * separator]), max_size=1))
        lines.append(separator.join([*(spell(repr(number)) for number in numbers), quoted(note)]) + tail)
    line = "\n".join(lines).count("\n") + 2
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_text, "BLOCK_BYTES", data.draw(st.sampled_from([7, 301, _text.BLOCK_BYTES])))
        path.write_bytes(save(lines))
        got = read(path, ["id", "x", "y"])
        assert got["id"].tolist() == [row[0] for row in rows]
        assert_equal([got["x"], got["y"]], np.array([row[1:3] for row in rows]).T)

        path.write_bytes(save([*lines, separator.join(["1", "2", "three", "ok"]) + tail]))
        assert f"column 'y' has 'three' on line {line}," in refusal(read, path, ["id", "x", "y"])
        path.write_bytes(save([*lines, separator.join("12"), lines[-1]]))
        assert f"line {line} has 2 fields" in refusal(read, path, ["id"])


@pytest.mark.parametrize("block_bytes", [100, _text.BLOCK_BYTES])
@pytest.mark.parametrize("column", [0, 2, 4])
@pytest.mark.parametrize("strays", [(0,), (20,), (38,), (20, 21), (5, 30)])
def test_a_stray_quote_never_hides_rows(strays, column, block_bytes, tmp_path, monkeypatch):
    monkeypatch.setattr(_text, "BLOCK_BYTES", block_bytes)
    lines = [["x", "y", "z", "layer"], ["1.5", "2.5", "3.5", "0"], *([str(n), "2.5", "3.5", "0"] for n in range(40))]
    for number, cells in enumerate(lines):
        cells.insert(column, '"odd' if number - 2 in strays else "note")
    (tmp_path / "hits.csv").write_text("".join(",".join(cells) + "\n" for cells in lines))
    assert f"line {strays[0] + 3} opens a quote that is not closed" in refusal(read, tmp_path / "hits.csv", ["x"])


def test_an_open_quote_is_refused_before_the_rest_of_a_large_file_is_held(tmp_path):
    text = 'x,y,z,note\n1,2,3,"odd\n' + f"4,5,6,{100 * 'n'}\n" * (_text.LONGEST_LINE // 50)
    # The end of the file is damaged, so reading that far would give another error.
    (tmp_path / "hits.csv.gz").write_bytes(gzip.compress(text.encode(), 1)[:-10])
    assert "line 2 opens a quote" in refusal(read, tmp_path / "hits.csv.gz", ["z"])


def test_an_open_quote_is_harmless_only_on_the_last_line(tmp_path):
    path, text = tmp_path / "hits.csv", 'x,y,z,a,b\n1,2,3,ok,ok\n4,5,6,"two\nlines","odd\n\n'
    path.write_text(text)
    assert read(path, ["z"])["z"].tolist() == [3, 6]
    path.write_text(text + '7,""\n')
    assert "line 3 opens a quote" in refusal(read, path, ["z"])


@pytest.mark.parametrize("separator", [",", ";", "\t", " "])
@pytest.mark.parametrize("first", ["name", "#"])
@pytest.mark.parametrize("labels", [("#a", "b", "#c"), ("a", "#N/A", "#7"), ("#1", "#2", "#3")])
def test_a_row_may_start_with_a_hash(labels, first, separator, tmp_path):
    rows = [separator.join([label, str(n), "2.5", "3.5", '"a, b; c"']) for n, label in enumerate(labels)]
    header = separator.join([first + "n" * (separator == " "), *"xyz", "note"])
    lines = ["# Taken in 2024, at 0.5 T", header, *rows[:2], "# Runs 1 2 3 4", "#", rows[2], "# 3 hits, 1 frame"]
    (tmp_path / "hits.csv").write_text("\n".join(lines))
    assert read(tmp_path / "hits.csv", ["x"])["x"].tolist() == [0, 1, 2]


@pytest.mark.parametrize("block_bytes", [7, _text.BLOCK_BYTES])
@pytest.mark.parametrize("mark", ["#", "# "])
@pytest.mark.parametrize("row", range(3))
def test_a_row_that_may_be_struck_out_is_refused(row, mark, block_bytes, tmp_path, monkeypatch):
    monkeypatch.setattr(_text, "BLOCK_BYTES", block_bytes)
    (tmp_path / "hits.csv").write_text("id,x,y,z\n" + "".join(f"{mark * (n == row)}{n},1,2,3\n" for n in range(3)))
    assert f"line {row + 2} starts with '{mark}{row}'" in refusal(read, tmp_path / "hits.csv", ["x"])


@pytest.mark.parametrize("title", ["Run 12, 2024, 0.5, 13.6", "12,2024,0.5,,", "My hits\n2024", "1 2 3\n,,,,\nOf May"])
def test_a_title_may_hold_numbers(title, tmp_path):
    (tmp_path / "hits.csv").write_text(f"{title}\nevent,x,y,z,layer\n0,1,2,3,0\n0,4,5,6,1\n")
    assert read(tmp_path / "hits.csv", ["x"])["x"].tolist() == [1, 4]


def test_a_minus_may_be_the_typographic_one(tmp_path):
    (tmp_path / "hits.csv").write_text("x,y,z\n-1.5,-2,-3e-2\n4,5,6\n".replace("-", "\N{MINUS SIGN}"), "utf-8")
    assert_equal(read(tmp_path / "hits.csv", "xyz"), {"x": [-1.5, 4], "y": [-2, 5], "z": [-0.03, 6]})


def test_a_row_of_totals_is_refused(tmp_path):
    (tmp_path / "hits.csv").write_text("id,x,y,z\n1,1,2,3\n2,4,5,6\nTotal,5,7,9\n")
    assert "line 4 sums up" in refusal(read, tmp_path / "hits.csv", ["x"])


def test_a_blank_in_a_name_stands_for_an_underscore(tmp_path):
    (tmp_path / "hits.csv").write_text("x,y,z,Layer Id\n1,2,3,4\n")
    with closing(CsvFile(str(tmp_path / "hits.csv"))) as file:
        assert file.table("").find("layer_id") == "Layer Id"


def test_a_row_above_the_header_is_not_taken_for_a_title(tmp_path):
    (tmp_path / "hits.csv").write_text("0,7,8,9,2\nevent,x,y,z,layer\n0,1,2,3,0\n")
    assert "line 1 holds numbers" in (message := refusal(read, tmp_path / "hits.csv", ["x"])) and "title" in message


def test_a_line_has_a_limit_and_a_fault_above_it_comes_first(tmp_path):
    path, long = tmp_path / "hits.csv", "x" * (_text.LONGEST_LINE - 6)
    path.write_text(f"x,y,z,note\n1,2,3,ok\n4,5,6,{long}\n7,8,9,ok\n")
    assert read(path, ["z"])["z"].tolist() == [3, 6, 9]
    path.write_text(f"x,y,z,note\n1,2,3,ok\n4,5,6,{long}x\n7,8,9,ok\n")
    assert "line 3 is longer than the limit" in refusal(read, path, ["z"])
    path.write_text(f"x,y,z,note\n1,2,3,ok\n1,2\n4,5,6,{long}x\n")
    assert "line 3 has 2 fields" in refusal(read, path, ["z"])


@pytest.mark.slow
def test_memory_does_not_grow_with_the_text(tmp_path, monkeypatch):
    monkeypatch.setattr(_text, "BLOCK_BYTES", 2**14)
    path, rows = tmp_path / "hits.csv", 100_000
    path.write_text("x,y,z,note\n" + rows * f"1.5,2.5,3.5,{100 * 'n'}\n")
    with closing(CsvFile(str(path))) as file:
        tracemalloc.start()
        assert file.table("").n_entries == rows
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < path.stat().st_size / 10


MAP_NAMES = ["r", "z", "Br", "Bz"]
MAP_ROWS = np.array([(r, z, r * z / 3e7, 0.5 - z * z / 7e7) for r in (0, 250, 500) for z in (-1000, 0, 1000)])


def map_hash(path):
    return load_config("its2", {"field.map": path}).field.map_hash


@pytest.fixture(scope="module")
def hash_from_root(tmp_path_factory):
    path = tmp_path_factory.mktemp("map") / "map.root"
    with uproot.recreate(path) as file:
        file.mktree("bField", dict.fromkeys(MAP_NAMES, "f8")).extend(dict(zip(MAP_NAMES, MAP_ROWS.T, strict=True)))
    return map_hash(path)


@settings(derandomize=True, max_examples=30, deadline=None)
@given(ways_to_save(), st.permutations(range(4)), st.permutations(MAP_ROWS.tolist()), st.data())
def test_any_spelling_of_a_map_gives_the_same_field(hash_from_root, tmp_path_factory, save, order, rows, data):
    separators, spell = st.sampled_from([" ", " \t ", ",", ", ", ";"]), data.draw(st.sampled_from([str, quoted]))
    lines = [data.draw(st.sampled_from(["", "# ", "% "])) + data.draw(separators).join(MAP_NAMES[n] for n in order)]
    lines += data.draw(st.lists(st.sampled_from(["Measured on 12 March 2024 at 2 T", "% 3 3 1", ""]), max_size=2))
    for row in rows:
        end = data.draw(st.sampled_from(["", " ", "\n", " # a remark", "% another"]))
        lines.append(data.draw(separators).join(spell(repr(row[n])) for n in order) + end)
    (path := tmp_path_factory.mktemp("map") / "map.txt").write_bytes(save(lines))
    assert map_hash(path) == hash_from_root


@pytest.mark.parametrize(
    ("head", "last", "cause"),
    [
        ("", "500 1000 0", "line 7 is '500 1000 0', which is not 4 numbers"),
        ("", "500 1000 - 0.5\n1 2", "line 7 is '500 1000 - 0.5', which is not 4 numbers"),
        ("", "500 1000 0 nan", "line 7: Bz is nan"),
        ("", "", "is no grid: it has no row for r = 50 cm, z = 100 cm"),
        ("0;0;0;0,5", "", "line 1 is '0;0;0;0,5', but a row is r z Br Bz"),
        ("r/ft z/ft Br/T Bz/T", "500 1000 0 0.5", "the unit of the length unclear; set field.map_length_unit"),
    ],
)
def test_a_bad_map_is_named_with_line_and_cause(head, last, cause, tmp_path):
    rows = [f"{r} {z} 0 0.5" for r, z in itertools.product((0, 500), (-1000, 0, 1000))]
    (path := tmp_path / "map.txt").write_text("\n".join([head, *rows[:-1], last]))
    message = refusal(map_hash, path)
    assert message.startswith(f"field.map: {path}: ")
    assert cause in message


def test_a_config_without_a_map_loads_no_reader():
    code = "import sys, tracker; tracker.load_config(); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "tracker.config" in modules
    assert not {"pyarrow", "uproot", "awkward"} & set(modules)
