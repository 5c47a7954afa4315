"""`tracker align` restores a displaced detector, and leaves a perfect one alone."""

import contextlib
import io
import re
from pathlib import Path
from types import SimpleNamespace

import awkward as ak
import numpy as np
import pytest
from alignment_support import curvature_errors, mille_records, reconstructed, saved, simulated, true_table, width
from matplotlib.quiver import Quiver

import tracker
from tracker.alignment._beam_frame import in_beam_frame
from tracker.alignment._bodies import Bodies
from tracker.alignment._fit import Fit, WeakMode
from tracker.alignment._modes import MODES, amplitudes
from tracker.alignment._plots import arrow_figure
from tracker.alignment._result import Alignment
from tracker.alignment_table import read_table
from tracker.cli import main
from tracker.config import plain

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"
STIFF = {"pt": (0.5, 20), "pdg": 211}
SPARSE_MODULE = 43


def with_table(source, table):
    return tracker.load_config(source, {"alignment.file": table})


@pytest.fixture(scope="module")
def aligned(its2, tmp_path_factory):
    """One run of the command, on files whose names a page must escape."""
    folder = tmp_path_factory.mktemp("aligned")
    on, off = folder / "on<b>.root", folder / "off.root"
    simulated(its2, 50, 1, **STIFF).write(on)
    simulated(tracker.load_config("its2", {"field.bz": 0}), 40, 2, **STIFF).write(off)
    files = {"table": folder / "a.csv", "report": folder / "a.html", "mille": folder / "a.bin"}
    options = ["-o", files["table"], "--report", files["report"], "--mille", files["mille"], "--threads", 1]
    with contextlib.redirect_stdout(out := io.StringIO()), contextlib.redirect_stderr(err := io.StringIO()):
        assert main(list(map(str, ["align", on, "--field-off", off, *options]))) == 0
    return SimpleNamespace(**files, on=on, off=off, out=out.getvalue(), err=err.getvalue())


def test_other_collisions_get_the_tracks_of_the_ideal_detector(aligned, its2):
    ideal, built = (simulated(its2, 30, 3, size) for size in (0, 0.02))
    wanted, found = reconstructed(ideal.hits, its2), reconstructed(built.hits, with_table("its2", aligned.table))
    assert len(found.tracks) > 0.995 * len(wanted.tracks)
    assert width(found.tracks.dca_xy) == pytest.approx(width(wanted.tracks.dca_xy), rel=0.03)
    before, after = curvature_errors(wanted, ideal), curvature_errors(found, built)
    assert width(after) == pytest.approx(width(before), rel=0.04)
    assert np.median(after) == pytest.approx(np.median(before), abs=0.004)


def test_it_shows_its_rounds_and_holds_no_curl(aligned):
    assert re.fullmatch(r"(round \d: .* widened .*\n)+(round \d: .* true errors.*\n)+", aligned.err)
    assert "56 modules, 336 constants" in aligned.out
    assert "curl" not in aligned.out


def test_the_report_has_its_pictures_and_keeps_names_as_text(aligned):
    page = aligned.report.read_text("utf-8")
    assert page.count("data:image/png;base64,") == 3
    assert "on&lt;b&gt;.root" in page
    assert "<b>" not in page


def test_the_mille_file_has_its_minimum_at_the_constants(aligned):
    """Each record is fitted as `pede` does it: for the constants of the table, and for none."""
    constants = read_table(aligned.table).constants
    chi2, ndf = np.zeros(2), 0
    for _, record in zip(range(150), mille_records(aligned.mille), strict=False):
        local = np.zeros((len(record), max(max(own, default=0) for _, own, _, _ in record)))
        residuals = np.zeros((len(record), 2))
        for row, (residual, own, sigma, labelled) in enumerate(record):
            local[row, np.array(list(own)) - 1] = np.array(list(own.values())) / sigma
            moved = sum(value * constants[label // 10 - 1, label % 10 - 1] for label, value in labelled.items())
            residuals[row] = residual / sigma, (residual - moved) / sigma
        chi2 += np.linalg.lstsq(local / np.linalg.norm(local, axis=0), residuals)[1]
        ndf += len(record) - local.shape[1]
    assert chi2[1] / ndf == pytest.approx(1, abs=0.15)
    assert chi2[0] / ndf > 20


def test_aligning_again_keeps_the_errors_and_says_what_it_keeps(aligned):
    first, again = read_table(aligned.table), tracker.align(aligned.on, with_table("its2", aligned.table), threads=1)
    assert np.quantile(again.constants.errors / first.errors, [0.1, 0.5, 0.9]) == pytest.approx(1, abs=0.3)
    assert re.search(r"Kept as in the earlier table.*\n(  .*\n)*  curl: ", str(again))
    assert "at zero" not in str(again)


@pytest.mark.parametrize(
    ("size", "cause"),
    [(0.018, r"the modules of layer [012] lie [12]\.\d widths"), (0, r"\d+% of the hits on tracks, against \d+%")],
)
def test_hits_from_two_states_of_the_detector_are_refused(size, cause, its2):
    on, off = simulated(its2, 12, 1), simulated(tracker.load_config("its2", {"field.bz": 0}), 12, 2, size)
    with pytest.raises(tracker.TrackerError, match=rf"input \d.* and .*input \d\) disagree: .*{cause}.* have moved"):
        tracker.align(on, its2, field_off=off, threads=1)


def test_a_curl_is_stated_as_the_bias_that_it_gives(aligned, its2):
    table, turn = read_table(aligned.table), 2e-5  # rad / cm
    simulation = simulated(its2, 4, 1, 0, **STIFF)
    hits = simulation.hits
    xy = (hits.x + 1j * hits.y) * np.exp(1j * turn * np.hypot(hits.x, hits.y))
    curled = ak.with_field(ak.with_field(hits, ak.real(xy), "x"), ak.imag(xy), "y")
    before, after = (np.median(curvature_errors(reconstructed(own, its2), simulation)) for own in (hits, curled))

    rows, curvatures = amplitudes(Bodies.of(table, np.empty((0, 3))), np.ones(len(table)))
    motions, r = np.zeros((len(table), 6)), np.hypot(*table.centre.T[:2])
    motions[:, 0], motions[:, 4] = turn * r**2, turn * r
    number = [mode.name for mode in MODES].index("curl")
    size = rows[number] @ motions.ravel()
    weak = WeakMode(MODES[number], size, False, size * curvatures[number])
    (line,) = Alignment(table, [weak], None, its2, [], []).mode_lines(are_held=False)
    assert float(re.search(r"q/pT by about (\S+) / GeV", line)[1]) == pytest.approx(abs(after - before), rel=0.15)


@pytest.mark.parametrize(("changes", "whose"), [({}, "of the preset"), ({"beam.x": 0}, "that the config states")])
def test_a_far_move_names_the_beam_that_it_meets(changes, whose, aligned):
    config, bodies = tracker.load_config("its2", changes), Bodies.of(read_table(aligned.table), np.zeros((1, 3)))
    fit = Fit(bodies, config.layers, has_straight_tracks=False)
    fit.own[: bodies.n_leaves, 0], fit.tracks[:] = 0.1, 100
    note = in_beam_frame(fit, [SimpleNamespace(config=config)], np.full((1, 6), 1e-4)).note
    assert f"to meet the beam {whose}." in note


def test_the_report_enlarges_the_inner_layers_and_has_an_arrow_for_each_ring(aligned):
    table = read_table(aligned.table)
    arrows = [own for axes in arrow_figure(table).axes for own in axes.collections if isinstance(own, Quiver)]
    assert [own.N for own in arrows] == [56, 7, 24, 3]
    assert pytest.approx(table.shift[:, 2].reshape(7, 8).mean(axis=1)) == arrows[1].U


def test_a_perfect_detector_stays_and_the_curl_is_named(its2):
    """The beam is not the preset's, the ids start again on each layer, and one module has hardly any hits."""
    elsewhere = tracker.load_config("its2", {"beam.x": 0.02})
    hits = simulated(elsewhere, 50, 1, 0).hits
    hits = hits[(hits.module != SPARSE_MODULE) | (ak.local_index(hits.x, axis=0) < 1)]
    found = tracker.align(ak.with_field(hits, hits.module % 8, "module"), its2, threads=1)
    assert len(found.table) == 56
    assert np.sqrt(np.mean(found.constants.constants[:, :3] ** 2)) < its2.layers[0].resolution[0]
    assert {"position", "curl", "twist"} <= set(found.held)
    assert re.search(r"Held at zero.*\n(  .*\n)*  curl: .*biases q/pT.*--field-off", str(found))
    assert found.few_tracks == [SPARSE_MODULE % 8]
    assert float(re.search(r"--set beam.x=(\S+)", str(found))[1]) == pytest.approx(0.02, abs=0.002)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("sample_data/its2_sample.root --config its2", "has no column `module`"),
        ("{off} --config its2", "records a field of 0 T, so give it after --field-off"),
        ("{off} --field-off {on}", "records a field of 0.5 T"),
        ("{on} {on}", "is given twice"),
        ("{on} --report {on} --overwrite", "this output is also an input"),
        ("{on} --mille {table}", "already exists"),
    ],
)
def test_bad_usage_is_refused_and_writes_nothing(words, cause, aligned, tmp_path, capsys):
    words = [
        word.format(**vars(aligned))
        for word in words.replace("sample_data", str(EXAMPLES.parents[1] / "sample_data")).split()
    ]
    assert main(["align", *words, "-o", str(tmp_path / "a.csv")]) == 2
    assert cause in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_hits_with_the_other_field_or_too_few_tracks_are_refused(its2):
    on, off = (simulated(tracker.load_config("its2", {"field.bz": bz}), 20, 1).hits for bz in (0.5, 0))
    with pytest.raises(tracker.TrackerError, match="its tracks bend"):
        tracker.align(on, its2, field_off=on, threads=1)
    with pytest.raises(tracker.TrackerError, match="after --field-off"):
        tracker.align(off, its2, threads=1)
    with pytest.raises(tracker.TrackerError, match=r"only \d+ usable tracks"):
        tracker.align(simulated(its2, 1, 1, multiplicity=10), threads=1)


@pytest.mark.slow
def test_an_earlier_table_keeps_what_the_new_data_cannot_determine(its2, tmp_path):
    """Collisions alone cannot find a curl, and a module that is switched off keeps its row."""
    simulation = simulated(its2, 40, 1)
    true, hits = true_table(simulation), simulation.hits
    config = with_table("its2", saved(true, tmp_path / "true.csv"))
    found = tracker.align(hits[hits.module != SPARSE_MODULE], config, threads=1)
    assert "curl" in found.held
    assert found.few_tracks == [SPARSE_MODULE]
    assert np.std(found.constants.constants[:, :3] - true.constants[:, :3]) < 0.05 * np.std(true.constants[:, :3])


@pytest.mark.slow
def test_discs_and_stereo_faces_with_ids_of_their_own(tmp_path):
    source = EXAMPLES / "strips.toml"
    layers = plain(tracker.load_config(source).layers)
    for layer in layers[3:5]:
        layer |= {"z": [-36, 36], "resolution": [0.002, 6.93], "strips": layer["strips"] | {"length": 24}}
    disc = {"shape": "disc", "r": [4, 22], "z": [44.9, 45.1], "resolution": [0.001, 0.002], "material": 0.01}
    changes = {"layers": [*layers[:5], disc], "passes": []}
    config = tracker.load_config(source, changes)

    def hits(frames, seed, size=0.02):
        own = simulated(config, frames, seed, size, **STIFF).hits
        return ak.with_field(own, 2 * own.module + (own.strip_angle != 0), "module")

    tracker.align(hits(100, 1), config, threads=1).save(tmp_path / "a.csv")
    wanted = reconstructed(hits(20, 3, 0), config).tracks
    found = reconstructed(hits(20, 3), tracker.load_config(source, changes | {"alignment.file": tmp_path / "a.csv"}))
    assert ak.count(found.tracks.hit_index) > 0.97 * ak.count(wanted.hit_index)
    assert np.median(found.tracks.chi2) < 1.3 * np.median(wanted.chi2)
