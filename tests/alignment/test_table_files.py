"""The file of an alignment table opens however it was saved, and says what is wrong with it."""

import gzip
import re
from dataclasses import replace

import numpy as np
import pytest
from alignment_support import FIXTURE, saved

import tracker
from tracker.alignment_table import read_table
from tracker.data import Frames
from tracker.detector import moved

TEXT = FIXTURE.read_text()
COMMENTS = [line for line in TEXT.splitlines() if line.startswith("#")]
HEADER, *ROWS = (line for line in TEXT.splitlines() if not line.startswith("#"))
HASH = "6b06bc54accd530e1834528b2651ee668be60e1c292e972118e12d5b6e116a73"


def loaded(path):
    return tracker.load_config("its2", {"alignment.file": path}).alignment


def joined(*lines):
    return "\n".join(lines) + "\n"


def with_cell(name, value, row=1):
    cells = ROWS[row].split(",")
    cells[HEADER.split(",").index(name)] = value
    return joined(*COMMENTS, HEADER, *ROWS[:row], ",".join(cells), *ROWS[row + 1 :])


def test_a_table_of_format_1_keeps_its_hash_and_its_meaning(its2):
    """Tracks files record the hash, so it may never change."""
    assert loaded(FIXTURE).hash == HASH
    cells = dict(zip(HEADER.split(","), map(float, ROWS[2].split(",")), strict=True))
    centre, u, v = (np.array([cells[prefix + axis] for axis in "xyz"]) for prefix in ("", "u_", "v_"))
    axes = np.array([u, v, np.cross(u, v)])
    shift, turn = (np.array([cells[kind + axis] for axis in "uvw"]) @ axes for kind in "dr")
    point = (centre + 0.5 * u + 4 * v).astype(np.float32)
    layer, module = np.array([cells["layer"]], np.int16), np.array([int(cells["module"])])
    frames = Frames("", np.zeros(1, int), np.array([0, 1]), *point[:, None], layer, {"module": module})
    found = moved(frames, read_table(FIXTURE), its2.layers)
    expected = point + shift + np.cross(turn, point - centre)
    assert np.concatenate([found.x, found.y, found.z]) == pytest.approx(expected, abs=2e-5)
    assert np.abs(expected - point).max() > 5e-3


FORMS = {
    "crlf and bom": ("\ufeff" + TEXT.replace("\n", "\r\n")).encode(),
    "utf-16": TEXT.encode("utf-16"),
    "gzip": gzip.compress(TEXT.encode()),
    "semicolons": TEXT.replace(",", ";").encode(),
    "decimal commas": TEXT.replace(",", ";").replace(".", ",").encode(),
    "quoted decimal commas": joined(HEADER, *(re.sub(r"([-\d]+)\.(\d+)", r'"\1,\2"', row) for row in ROWS)).encode(),
    "tabs": TEXT.replace(",", "\t").encode(),
    "blanks": TEXT.replace(",", "  ").encode(),
    "no comments": joined(HEADER.upper(), *ROWS).rstrip().encode(),
    "spreadsheet": joined(*(line + "," * HEADER.count(",") for line in COMMENTS), HEADER, *ROWS, ",,,").encode(),
    "sorted otherwise": joined(HEADER, *ROWS[::-1], "", "# checked on Monday").encode(),
    "a column of notes": joined(f"note,{HEADER}", *(f'"glued, twice",{row}' for row in ROWS)).encode(),
    "without an error": with_cell("du_error", "").encode(),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_table_is_the_same_however_it_was_saved(form, tmp_path):
    (tmp_path / "a.csv").write_bytes(FORMS[form])
    assert loaded(tmp_path / "a.csv").hash == HASH


FAULTS = {
    "is empty": "",
    "has no rows": joined(*COMMENTS, HEADER),
    "has format 2, and this tracker reads 1": TEXT.replace("table 1", "table 2"),
    "names no column dw": TEXT.replace(",dw,", ",dz,"),
    "names the column du twice": TEXT.replace("du_error", "du"),
    "line 11: du is '12 um', which is no number": with_cell("du", "12 um"),
    "line 11: hits is '1,234', which is no number": with_cell("hits", '"1,234"'),
    "line 11: rw is missing": with_cell("rw", ""),
    "line 11: du, dv or dw is too large for a shift in cm": with_cell("dv", "120"),
    "line 11: ru, rv or rw is too large": with_cell("ru", "1.5"),
    "line 11: the axes u and v must be unit vectors": with_cell("v_z", "0.5"),
    "line 11: module must be a whole number": with_cell("module", "1.5"),
    "has lost its last digits": with_cell("module", "5.76461E+17"),
    "line 11: layer must be": with_cell("layer", "-1"),
    "an earlier line has the same module and layer": TEXT + ROWS[0] + "\n",
    "fields": TEXT[:-40],
    "is no text": "root\0\0\0",
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_bad_table_is_explained(cause, tmp_path):
    (tmp_path / "a.csv").write_text(FAULTS[cause])
    with pytest.raises(tracker.TrackerError, match=rf"a\.csv: .*{cause}"):
        loaded(tmp_path / "a.csv")


def test_a_path_counts_from_its_config_and_can_be_taken_away(tmp_path, its2):
    (tmp_path / "a.csv").write_text(TEXT)
    (tmp_path / "my.toml").write_text('extends = "its2"\n[alignment]\nfile = "a.csv"\n')
    assert tracker.load_config(tmp_path / "my.toml").alignment == loaded(tmp_path / "a.csv")
    assert tracker.load_config(tmp_path / "my.toml", {"alignment.file": ""}) == its2
    with pytest.raises(tracker.TrackerError, match=r"b\.csv: cannot be read: No such file"):
        loaded(tmp_path / "b.csv")


@pytest.mark.parametrize("seed", range(4))
def test_every_hit_finds_its_row(seed, tmp_path):
    """Ids may be dense, or fill 64 bits, or start again on each layer."""
    random, table = np.random.default_rng(seed), read_table(FIXTURE)
    ids = random.integers(-(2**63), 2**63 - 1, len(table)) if seed % 2 else 5 + 3 * np.arange(len(table))
    ids = ids[np.arange(len(table)) % np.sum(table.layer == 0)] if seed > 1 else ids
    table = read_table(saved(replace(table, module=ids), tmp_path / "a.csv"))
    assert set(table.module.tolist()) == set(ids.tolist())
    assert np.array_equal(table.rows_of(table.module, table.layer), np.arange(len(table)))
    strangers = np.array([-1, 6, -(2**63), 2**63 - 1, table.module[0] + 1])
    assert (table.rows_of(strangers, np.zeros(5, np.int16)) == -1).all()
    assert (table.rows_of(table.module[:2], np.array([-1, 200])) == (-1 if seed > 1 else [0, 1])).all()
