"""`alignment.file` moves the hits wherever they are used."""

import pickle
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import awkward as ak
import numpy as np
import pytest
from alignment_support import GRID, reconstructed, saved, simulated, true_table, width

import tracker
from tracker import analysis, stages
from tracker.cli import main
from tracker.detector import moved
from tracker.io import frames_from_array, read_provenance
from tracker.refit import sensors_of


@pytest.fixture(scope="module")
def built(its2, tmp_path_factory):
    """A detector that is a millimetre out of place, and the table that undoes that."""
    folder, simulation = tmp_path_factory.mktemp("built"), simulated(its2, 12, 1, 0.1)
    simulation.write(folder / "hits.root")
    table = true_table(simulation)
    config = tracker.load_config("its2", {"alignment.file": saved(table, folder / "true.csv")})
    result = reconstructed(simulation.hits, config)
    return SimpleNamespace(simulation=simulation, file=folder / "hits.root", table=table, config=config, result=result)


def run(built, table, output, *options):
    words = ["run", built.file, "--config", "its2", "--set", f"alignment.file={table}", "-o", output, *options]
    return main([*map(str, words), "--backend", "cpu", "--threads", "1"])


def test_the_true_constants_give_the_tracks_of_the_ideal_detector(built, its2):
    ideal = reconstructed(simulated(its2, 12, 1, 0).hits, its2)
    assert len(built.result.tracks) > 0.99 * len(ideal.tracks)
    assert np.median(built.result.tracks.chi2) == pytest.approx(np.median(ideal.tracks.chi2), rel=0.05)
    assert tracker.evaluate(built.result, built.simulation)["findable_efficiency"] > 0.97


def test_the_stages_and_another_process_get_the_same_tracks(built):
    fitted = stages.fit(built.simulation.hits, pickle.loads(pickle.dumps(built.config)), backend="cpu", threads=1)
    assert ak.array_equal(fitted.tracks, built.result.tracks)


def test_a_file_knows_its_table_by_the_hash_and_can_do_without_it(built, tmp_path, capsys):
    table, output = saved(built.table, tmp_path / "a.csv"), tmp_path / "out" / "hits.root"
    assert run(built, table, f"{output.parent}/", "--frames-per-batch", "5") == 0
    assert ak.array_equal(analysis.read_result(output).tracks.pt, built.result.tracks.pt)
    assert read_provenance(output)["config"]["alignment"] == {"file": str(table), "hash": built.config.alignment.hash}
    assert run(built, table, table, "--overwrite") == 2
    assert ak.all(ak.any(analysis.layers_hit(output), axis=1))

    written = output.stat().st_mtime_ns
    assert run(built, table.rename(tmp_path / "moved.csv"), f"{output.parent}/") == 0
    assert output.stat().st_mtime_ns == written
    assert tracker.evaluate(output, built.file)["findable_efficiency"] > 0.97
    with pytest.raises(tracker.TrackerError, match=r"a\.csv: cannot be read.*residuals need the alignment"):
        analysis.residuals(output)

    capsys.readouterr()
    saved(replace(built.table, constants=built.table.constants * 1.01), table)
    assert run(built, table, f"{output.parent}/") == 2
    assert "comes from another alignment, or its table has changed" in capsys.readouterr().err


def test_hits_that_were_reordered_are_still_told(built):
    hits = built.simulation.hits
    assert ak.all(ak.any(analysis.layers_hit(built.result, hits[[f for f in hits.fields if f != "module"]]), axis=1))
    with pytest.raises(tracker.TrackerError, match="not the hits that were reconstructed"):
        analysis.layers_hit(built.result, hits[ak.argsort(hits.z)])


OTHER_TABLES = {
    "has no row for 100% of the hits": lambda table: replace(table, module=table.module + 1000),
    "has no row for .. ?% of the hits, such as": lambda table: table.take(np.arange(0, len(table), 2)),
    "do not lie on the module that has their id": lambda table: replace(table, module=table.module ^ 2).sorted(),
}


@pytest.mark.parametrize("cause", OTHER_TABLES)
def test_a_table_for_other_modules_is_refused(cause, built, tmp_path, capsys):
    table = saved(OTHER_TABLES[cause](built.table), tmp_path / "a.csv")
    config = tracker.load_config("its2", {"alignment.file": table})
    for function in (tracker.reconstruct, stages.fit):
        with pytest.raises(tracker.TrackerError, match=f"is for other modules .*{cause}"):
            function(built.simulation.hits, config, backend="cpu", threads=1)
    assert run(built, table, tmp_path / "out.root") == 2
    assert "is for other modules" in capsys.readouterr().err
    assert not (tmp_path / "out.root").exists()


def test_a_module_without_a_row_stays_and_is_named(built, tmp_path, its2):
    table, hits = built.table.take(np.delete(np.arange(len(built.table)), 30)), built.simulation.hits
    with pytest.warns(UserWarning, match="has no row for module 30,"):
        reconstructed(hits[:2], tracker.load_config("its2", {"alignment.file": saved(table, tmp_path / "a.csv")}))
    frames = frames_from_array(hits, its2)
    assert np.array_equal(moved(frames, table, its2.layers).z == frames.z, frames.optional["module"] == 30)


def test_hits_without_modules_are_refused(built, sample_hits):
    with pytest.raises(tracker.TrackerError, match="has no column `module`"):
        reconstructed(sample_hits[:2], built.config)


def test_simulate_builds_the_detector_of_a_table(built):
    again = tracker.simulate(built.config, 12, 1, modules=GRID)
    assert width(ak.flatten(again.hits.x - built.simulation.hits.x)) < 1e-5
    with pytest.raises(tracker.TrackerError, match="other modules than the simulated ones"):
        tracker.simulate(built.config, 1)


def test_strips_turn_with_their_modules():
    config = tracker.load_config(Path(__file__).parents[2] / "docs" / "examples" / "strips.toml")
    simulation = simulated(config, 2, 1)
    table, frames = true_table(simulation), frames_from_array(simulation.hits, config)
    before, after = (sensors_of(own.columns, config.layers) for own in (frames, moved(frames, table, config.layers)))
    is_strip = np.array([bool(layer.strips) for layer in config.layers])[frames.layer]
    is_known = is_strip & (frames.optional["module"] >= 0) & ~(before.is_disc & (frames.optional["strip_angle"] == 0))
    expected = np.vecdot(np.cross(table.turn[frames.optional["module"]], before.axes[:, 1]), before.axes[:, 0])[
        is_known
    ]
    assert expected.std() > 1e-3
    assert np.vecdot(after.axes[:, 1], before.axes[:, 0])[is_known] == pytest.approx(expected, abs=2e-5)
