"""Perfect tracks are judged perfect in every form of truth, and truth that cannot be used is refused."""

from functools import cache
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
from foreign_truth import (
    ITS2,
    PARTS,
    acts_measurements,
    acts_particles,
    mc_particles,
    members,
    perfect_tracks,
    places,
    plain_truth,
    podio_hits,
    shared_truth,
    simulated,
    taken,
    write_csv,
    write_podio,
    write_root,
)
from hypothesis import given, settings, strategies as st

import tracker
from tracker import TrackerError
from tracker.io.formats._podio import _murmur3
from tracker.quality._matching import match_tracks

KEYS = ("tracks", "fake", "impure", "duplicate", "layer_completeness", "findable_particles", "findable_perfect")
WITH_PARTICLES = ("generated_particles", "charge_opposite", "pt_resolution", "pt_bias", "vertex_efficiency")
IDS = {"MCParticles": 1, "Sim": 2, "Raw": 3, "Rec": 4, "Other": 5, "OtherSim": 6}


@cache
def expected(frames):
    return tracker.evaluate(perfect_tracks(frames), simulated(frames))


def judged(path, frames=2, **options):
    return tracker.evaluate(perfect_tracks(frames), path, ITS2, **options)


def assert_perfect(path, frames=2):
    figures, right = judged(path, frames), expected(frames)
    assert (right["impure"], right["findable_perfect"]) == (0, 1)
    assert {key: figures[key] for key in KEYS + WITH_PARTICLES} == {key: right[key] for key in KEYS + WITH_PARTICLES}
    assert not figures.notes


@pytest.fixture
def frame_by_frame(monkeypatch):
    monkeypatch.setattr("tracker.quality._windows.WINDOW_HITS", 1)


@pytest.mark.parametrize("form", ["packed", "lists", "columns"])
def test_shared_clusters_in_each_form_of_acts_barcode(tmp_path, frame_by_frame, form):
    truth = shared_truth()
    parts = dict(zip(PARTS, truth.barcodes().T, strict=True))
    labels = {
        "packed": {"particles": truth.by_hit(truth.packed())},
        "lists": {"particles": truth.by_hit(ak.from_regular(truth.barcodes()))},
        "columns": {f"particles_{part}": truth.by_hit(values) for part, values in parts.items()},
    }[form]
    trees = {"measurements": acts_measurements(truth) | labels, "particles": acts_particles(truth) | parts}
    assert_perfect(write_root(tmp_path / "a.root", **trees))


def test_a_vector_of_barcodes_as_root_writes_it(frame_by_frame):
    tracks = {name: [1.0, 1.0] for name in ("pt", "eta", "phi", "charge", "dca_xy", "z0")}
    result = perfect_tracks()
    result.tracks = ak.Array(tracks | {"frame": [0, 1], "hit_index": [list(range(6)), list(range(7, 14))]})
    result.frames = result.vertices = None
    path = Path(__file__).parents[1] / "fixtures" / "acts_barcodes.root"
    matches = tracker.evaluate(result, path, ITS2, matches=True).matches
    assert matches.tracks.purity.tolist() == pytest.approx([1, 6 / 7])
    assert matches.particles.layers.tolist() == [6, 2, 6, 2]


def acts_csv(folder, truth, ids, listed=slice(None)):
    """The simulated hits and the rows of the map each come in an order of their own."""
    rng = np.random.default_rng(1)
    crossings, links = rng.permutation(len(truth.hit)), rng.permutation(len(truth.hit))
    write_csv(folder / "event0-hits.csv", {"particle_id": ids[truth.particle[crossings]]})
    rows = {"measurement_id": truth.hit[crossings][links], "hit_id": links}
    write_csv(folder / "event0-measurement-simhit-map.csv", rows)
    if listed is not None:
        write_csv(folder / "event0-particles.csv", taken(acts_particles(truth) | {"particle_id": ids}, listed))
    measurements = acts_measurements(truth, "global_") | {"measurement_id": np.arange(len(truth.hits["x"]))}
    return write_csv(folder / "event0-measurements.csv", measurements)


@pytest.mark.parametrize("first", [None, 0, 2**16], ids=["barcodes", "from 0", "beyond 16 bits"])
def test_shared_clusters_in_acts_csv_whatever_the_ids(tmp_path, first):
    truth = shared_truth(1)
    ids = truth.packed() if first is None else first + np.arange(len(truth.packed()))
    assert_perfect(acts_csv(tmp_path, truth, ids), 1)


def test_without_a_table_zero_is_a_particle_among_plain_numbers_and_noise_among_barcodes(tmp_path):
    truth = plain_truth(1)
    ids = np.arange(len(truth.packed()))
    assert judged(acts_csv(tmp_path, truth, ids, None), 1)["fake"] == 0
    figures = judged(acts_csv(tmp_path, truth, np.where(ids, truth.packed(), 0), None), 1)
    assert round(figures["fake"] * figures["tracks"]) == 1


def test_the_tracks_of_particles_that_acts_does_not_list_are_not_fake(tmp_path):
    truth = plain_truth(1)
    figures = judged(acts_csv(tmp_path, truth, truth.packed(), slice(3, None)), 1, matches=True)
    assert (figures["fake"], figures["impure"], figures["findable_efficiency"]) == (0, 0, 1)
    assert figures.matches.tracks.kind.tolist()[:4] == ["unlisted"] * 3 + ["matched"]
    assert "Their 3 tracks are not fake" in figures.notes[0]


def test_the_files_of_another_simulation_are_refused(tmp_path):
    truth = plain_truth(1)
    path, particles = acts_csv(tmp_path, truth, truth.packed()), tmp_path / "event0-particles.csv"
    write_csv(particles, acts_particles(truth) | {"particle_id": truth.packed() + 1})
    with pytest.raises(TrackerError, match="lists none of them"):
        judged(path, 1)
    write_csv(particles, acts_particles(truth) | {"particle_id": np.roll(truth.packed(), 1)})
    with pytest.raises(TrackerError, match="fly away from their own tracks"):
        judged(path, 1)
    write_csv(tmp_path / "event0-hits.csv", {"particle_id": truth.packed()})
    with pytest.raises(TrackerError, match=r"simhit-map.csv: names the hit \d+, but .* has \d+ hits"):
        judged(path, 1)


def test_truth_that_matches_no_track_is_never_passed_in_silence(tmp_path):
    hits = plain_truth().hits
    with pytest.raises(TrackerError, match="calls every hit noise"):
        judged(write_root(tmp_path / "a.root", hits=hits | {"particle_id": np.full(len(hits["x"]), -1)}))
    figures = judged(write_root(tmp_path / "b.root", hits=hits | {"particle_id": np.arange(len(hits["x"]))}))
    assert "Warning: 100% of the tracks match no particle" in figures.notes[-1]


def podio_events(form, ids=IDS):
    truth = shared_truth()
    frame, particle = truth.hits["frame"][truth.hit], places(truth.particles["frame"])[truth.particle]
    hit, sim = places(truth.hits["frame"])[truth.hit], places(frame)

    def relation(name, target, index, frame=frame):
        # Podio gives a relation that is not set a negative index, and a collection that means nothing.
        return members(name, frame, index=index, collectionID=np.where(index < 0, 0, ids[target]))

    events = mc_particles("MCParticles", truth.particles) | podio_hits("Rec", truth.hits)
    events |= podio_hits("Sim", taken(truth.hits, truth.hit), pathLength=1.0)
    events |= relation("Sim#0" if "numbered" in form else "_Sim_particle", "MCParticles", particle)
    if form.endswith("many"):
        clusters, counts = truth.hits["frame"], np.bincount(truth.hit, minlength=len(truth.hits["x"]))
        begin = np.cumsum(counts) - counts - np.searchsorted(frame, clusters)
        raw, many = ("Links#1", "Links#0") if "numbered" in form else ("_Links_rawHit", "_Links_simHits")
        events |= members("Links", clusters, weight=1.0, simHits_begin=begin, simHits_end=begin + counts)
        events |= relation("_Rec_rawHit", "Raw", places(clusters), clusters)
        return events | relation(raw, "Raw", places(clusters), clusters) | relation(many, "Sim", sim)
    near, far = {"reversed": ("_Links_to", "_Links_from"), "numbered": ("Links#0", "Links#1")}.get(
        form, ("_Links_rec", "_Links_sim")
    )
    # The second step of a particle in a cluster adds nothing, so its link may be unset.
    first = np.isin(np.arange(len(hit)), np.unique(np.c_[truth.hit, truth.particle], axis=0, return_index=True)[1])
    target, index = ("MCParticles", particle) if form == "direct" else ("Sim", sim)
    events |= members("Links", frame, weight=1 / (1 + sim % 5))
    return events | relation(near, "Rec", hit) | relation(far, target, np.where(first, index, -2))


@pytest.mark.parametrize("form", ["reversed", "numbered", "direct", "many", "numbered many"])
def test_shared_clusters_in_each_form_of_podio_link(tmp_path, frame_by_frame, form):
    assert_perfect(write_podio(tmp_path / "a.root", podio_events(form), IDS))


def test_without_metadata_podio_ids_are_the_hashes_of_names(tmp_path):
    assert [_murmur3(name) for name in (b"", b"test", b"MCParticles")] == [0, 0xBA6BD213, 2714477136]
    hashes = {name: _murmur3(name.encode()) for name in IDS}
    assert_perfect(write_podio(tmp_path / "a.root", podio_events("named", hashes), None))
    with pytest.raises(TrackerError, match=r"'podio_metadata'.* is missing"):
        judged(write_podio(tmp_path / "b.root", podio_events("named"), None))


def test_links_into_a_dropped_collection_are_refused(tmp_path):
    events = {name: column for name, column in podio_events("named").items() if "Sim" not in name}
    with pytest.raises(TrackerError, match="the truth of Rec lies in Sim, but the file lacks it"):
        judged(write_podio(tmp_path / "a.root", events, IDS))


def test_hits_lead_into_the_collections_of_particles_that_they_name(tmp_path, frame_by_frame):
    truth, ids = plain_truth(), IDS | {"Background": 7}
    particles, owner = truth.particles, truth.hits["particle_id"]
    # The first frame has no background, and no hit names the collection MCParticles.
    is_late = (np.arange(len(particles["frame"])) % 2 == 0) & (particles["frame"] > 0)
    place, events = np.empty(len(is_late), np.int64), podio_hits("Sim", truth.hits, pathLength=1.0)
    for name, rows in (("Other", ~is_late), ("Background", is_late)):
        place[rows] = places(particles["frame"][rows])
        events |= mc_particles(name, taken(particles, rows))
    index, collection = np.where(owner < 0, -2, place[owner]), np.where(is_late[owner], 7, 5)
    events |= members("_Sim_particle", truth.hits["frame"], index=index, collectionID=collection)
    events |= mc_particles("MCParticles", taken(particles, slice(1, None)))
    assert_perfect(write_podio(tmp_path / "a.root", events, ids))
    with pytest.raises(TrackerError, match=r"cannot tell which hits belong to .*podio_metadata"):
        judged(write_podio(tmp_path / "b.root", events, None))
    dropped = {name: column for name, column in events.items() if not name.startswith(("Other", "Background"))}
    figures = judged(write_podio(tmp_path / "c.root", dropped, ids))
    assert (figures["impure"], figures["duplicate"], figures.get("charge_opposite")) == (0, 0, None)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.lists(st.integers(0, 2), unique=True), min_size=4, max_size=8))
def test_a_shared_cluster_counts_for_each_of_its_particles_in_any_order(hits):
    votes = np.array([sum(particle in hit for hit in hits) for particle in range(3)])
    crossed = np.add(votes, [2, 0, 1])
    owner = np.array([hit[0] if hit else -1 for hit in hits])
    others = np.array([(use, p) for use, hit in enumerate(hits) for p in hit[1:]], np.int64).reshape(-1, 2).T
    matches = match_tracks(np.zeros(len(hits), np.int64), owner, np.arange(len(hits)), 1, crossed, tuple(others))
    best = min(range(3), key=lambda particle: (-votes[particle], crossed[particle]))
    assert matches.particle[0] == (best if 4 * votes[best] >= 3 * len(hits) else -1)
    assert matches.purity[0] == votes[best] / len(hits)
