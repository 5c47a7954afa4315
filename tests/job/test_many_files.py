import json
import shutil
from pathlib import Path

import pytest
import uproot
from job_support import SAMPLE, names, rows, run, sample_hits, with_nan, write_field_map, write_hits

import tracker
from tracker.cli import main
from tracker.io import read_provenance

RELEASE = Path(__file__).parents[1] / "fixtures" / "release_0_1_0"


@pytest.fixture
def data(tmp_path):
    for i, name in enumerate("abc"):
        write_hits(tmp_path / "data" / f"{name}.root", sample_hits(3 * i, 3 * i + 3))
    return tmp_path / "data"


def run_all(data, out, *options):
    report = out.parent / "summary.json"
    code = run(data / "*.root", "-o", f"{out}/", "--summary", report, *options)
    outputs = json.loads(report.read_text())["outputs"]
    assert code == (2 if any(output["status"] == "failed" for output in outputs) else 0)
    return outputs


def statuses(outputs):
    return " ".join(output["status"] for output in outputs)


def test_each_input_gets_the_output_that_it_would_get_alone(data, tmp_path):
    outputs = run_all(data, tmp_path / "new")
    assert names(tmp_path / "new") == ["a.root", "b.root", "c.root"]
    assert run(data / "c.root", "-o", tmp_path / "alone.root") == 0
    assert rows(tmp_path / "new" / "c.root") == rows(tmp_path / "alone.root")
    assert outputs[2]["tracks"] == len(rows(tmp_path / "alone.root")["tracks"]["pt"])


def test_a_second_run_makes_only_what_is_missing(data, out):
    first = run_all(data, out)
    kept = (out / "a.root").read_bytes()
    (out / "b.root").unlink()
    second = run_all(data, out, "--threads", "1")
    assert statuses(second) == "up_to_date done up_to_date"
    assert [output["tracks"] for output in second] == [output["tracks"] for output in first]
    assert (out / "a.root").read_bytes() == kept


def test_an_output_resumes_under_its_own_version_alone(tmp_path, out, monkeypatch):
    shutil.copy(RELEASE / "tracks.root", out / "a.0-3.root")
    (data := tmp_path / "data").mkdir()
    shutil.copy(SAMPLE, data / "a.root")
    words = ["--config", RELEASE / "its2.toml", "--frames", ":3"]
    assert "comes from tracker 0.1.0;" in run_all(data, out, *words)[0]["error"]
    assert statuses(run_all(data, out, *words, "--overwrite")) == "done"

    # Keys that came after an output was made must count as having had their defaults.
    stored = read_provenance(out / "a.0-3.root")
    del stored["config"]["score"]
    monkeypatch.setattr("tracker.job._assignments.read_provenance", lambda _: stored)
    assert statuses(run_all(data, out, *words)) == "up_to_date"
    assert "differs in score" in run_all(data, out, *words, "--set", "score.edge=0.5")[0]["error"]
    monkeypatch.setattr(tracker, "__version__", f"{stored['program_version']}.post1")
    assert f"comes from tracker {stored['program_version']};" in run_all(data, out, *words)[0]["error"]


@pytest.mark.filterwarnings("default")
def test_a_field_map_counts_by_its_values_and_its_tracks_outlive_it(data, out, tmp_path):
    first, moved = write_field_map(tmp_path / "first.txt"), tmp_path / "moved.txt"
    assert statuses(run_all(data, out, "--set", f"field.map={first}")) == "done done done"
    first.rename(moved)
    assert main(["validate", str(out / "a.root"), str(out / "a.root")]) == main(["evaluate", str(out / "a.root")]) == 0
    assert statuses(run_all(data, out, "--set", f"field.map={moved}")) == "up_to_date up_to_date up_to_date"
    write_field_map(moved, bz=0.51)
    assert "the map has changed" in run_all(data, out, "--set", f"field.map={moved}")[0]["error"]
    assert "differs in field" in run_all(data, out)[0]["error"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("input", "input has changed"),
        ("config", "differs in beam"),
        ("version", "comes from tracker"),
        ("cut", "truncated"),
    ],
)
def test_a_stale_output_is_neither_skipped_nor_replaced_unasked(data, out, monkeypatch, change, cause):
    run_all(data, out)
    options = ["--set", "beam.x=0.001"] if change == "config" else []
    if change == "input":
        write_hits(data / "a.root", sample_hits(0, 2))
    elif change == "version":
        monkeypatch.setattr(tracker, "__version__", "99")
    elif change == "cut":
        (out / "a.root").write_bytes((out / "a.root").read_bytes()[:-10])
    before = (out / "a.root").read_bytes()
    assert cause in run_all(data, out, *options)[0]["error"]
    assert (out / "a.root").read_bytes() == before
    others = "done done" if change in ("config", "version") else "up_to_date up_to_date"
    assert statuses(run_all(data, out, *options, "--overwrite")) == f"done {others}"


def test_the_output_of_one_tree_is_not_up_to_date_for_another(tmp_path, out, capsys):
    with uproot.recreate(two := tmp_path / "two.root") as file:
        file["a"], file["b"] = sample_hits(0, 2), sample_hits(2, 5)
    assert run(f"{two}:a", "-o", out) == run(f"{two}:a", "-o", out) == 0
    assert run(f"{two}:b", "-o", out) == 2
    assert "two.root:a, which names another tree" in capsys.readouterr().err
    assert run(f"{two}:b", "-o", out, "--overwrite") == 0
    assert rows(out / "two.root")["frames"]["frame"] == [0, 1, 2]


def test_frame_ranges_share_a_directory(data, out):
    for frames in ("0:2", "2:"):
        assert run(data / "a.root", "-o", out, "--frames", frames) == 0
    assert names(out) == ["a.0-2.root", "a.2-end.root"]


def test_bad_files_do_not_stop_the_others(data, out, capsys):
    (data / "a.root").write_text("not ROOT")
    write_hits(data / "b.root", with_nan(sample_hits(), frame=5))
    assert statuses(run_all(data, out)) == "failed failed done"
    assert names(out) == ["c.root"]
    failed = [line.split()[1] for line in capsys.readouterr().out.splitlines() if line.startswith("failed")]
    assert failed == [str(data / "a.root"), str(data / "b.root")]
    assert run(data / "c.root", "-o", out / "alone.root") == 0
    assert rows(out / "c.root") == rows(out / "alone.root")


def test_an_output_with_skipped_frames_is_complete_only_when_skipping(data, out):
    write_hits(data / "b.root", with_nan(sample_hits(), frame=5))
    run_all(data, out, "--on-bad-frame", "skip")
    again = run_all(data, out, "--on-bad-frame", "skip")[1]
    assert (again["status"], again["skipped_frames"]) == ("up_to_date", 1)
    assert statuses(run_all(data, out)) == "up_to_date failed up_to_date"


def test_inputs_of_one_name_are_refused_before_any_work(data, out, capsys):
    twin = write_hits(data.parent / "more" / "c.root", sample_hits())
    assert run(data / "*.root", twin, "-o", out) == 2
    message = capsys.readouterr().err
    assert str(twin) in message
    assert str(data / "c.root") in message
    assert names(out) == []
