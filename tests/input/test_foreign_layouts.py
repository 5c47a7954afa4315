"""The files of ACTS, TrackML, O2 and EDM4hep are read, with their truth, without being named."""

import awkward as ak
import numpy as np
import pytest
from input_files import (
    GENERIC,
    ITS2,
    SAMPLE,
    as_records,
    expected,
    flat,
    generic,
    generic_hits,
    its2,
    one_row_per_hit,
    sample,
    streamed,
    write,
    write_csv,
)
from msgspec.structs import replace
from numpy.testing import assert_allclose, assert_equal
from whole_truth import read_truth

from tracker import TrackerError
from tracker.io.hits._hits import open_hits
from tracker.io.hits._survey import survey_hits
from tracker.physics._pdg import charge_of

HITS = generic_hits()
COUNT = len(HITS["x"])
OWNER = np.arange(COUNT) % 3
# Two particles come from the collision at z = 40 mm, one is made in the detector, and one is a photon.
PARTICLES = {
    "particle_type": [211, -211, 11, 22],
    **{"vx": [0.0, 0.0, 32.0, 0.0], "vy": [0.0] * 4, "vz": [40.0, 40.0, 50.0, 40.0]},
    **{"px": [1.0, 2.0, 3.0, 4.0], "py": [0.0] * 4, "pz": [0.0] * 4, "q": [1.0, -1.0, -1.0, 0.0]},
}
BARCODES = np.array([[3, 0, 1, 0, 0], [3, 0, 2, 0, 0], [3, 0, 2, 1, 1], [3, 0, 4, 0, 0]])
PACKED = (BARCODES << [52, 40, 24, 16, 0]).sum(axis=1)
PARTS = ("vertex_primary", "vertex_secondary", "particle", "generation", "sub_particle")
CSV_PARTS = [f"particle_id_{part}" for part in ("pv", "sv", "part", "gen", "subpart")]


def pick(*names, **renamed):
    return {name: HITS[name] for name in names} | {name: HITS[source] for name, source in renamed.items()}


def assert_generic_hits(path, frame, config=GENERIC):
    got = streamed(path, config)
    assert_equal([got["ids"], got["layer"]], [[frame], HITS["layer"]])
    assert_equal([got[axis] for axis in "xyz"], [(HITS[axis] / 10).astype(np.float32) for axis in "xyz"])


def assert_truth(path, frame, config=GENERIC, owner=OWNER):
    truth = read_truth(path, config)
    assert_equal(truth.owner, owner)
    names = ("frame", "px", "vz", "charge", "primary")
    assert [truth.particles[name].tolist() for name in names] == [
        [frame] * 3,
        [1, 2, 3],
        [4, 4, 5],
        [1, -1, -1],
        [1, 1, 0],
    ]
    assert [truth.collisions[name].tolist() for name in ("frame", "x", "z")] == [[frame], [0], [4]]


@pytest.mark.parametrize(
    "label",
    [
        {"particle_id": PACKED[OWNER].astype(np.uint64)},
        {"barcode": BARCODES[OWNER].tolist()},
        {f"barcode_{part}": values for part, values in zip(PARTS, BARCODES[OWNER].T, strict=True)},
    ],
    ids=["packed", "vector", "columns"],
)
def test_acts_simulated_hits_with_each_generation_of_truth(label, tmp_path):
    columns = pick("volume_id", "layer_id", tx="x", ty="y", tz="z") | {"event_id": np.full(COUNT, 5, np.uint32)}
    path = write(tmp_path / "hits.root", columns | label)
    assert_generic_hits(path, 5)
    alone = read_truth(path, GENERIC)
    assert alone.particles is None
    assert_equal([alone.owner, alone.layer], [OWNER, HITS["layer"]])
    particles = PARTICLES | dict(zip(PARTS, BARCODES.T.tolist(), strict=True))
    write(tmp_path / "particles.root", {"event_id": [5]} | {k: [v] for k, v in particles.items()}, "particles")
    assert_truth(path, 5)


def test_acts_measurements_and_space_points(tmp_path):
    columns = pick("volume_id", "layer_id", rec_gx="x", rec_gy="y", rec_gz="z") | {"event_nr": np.full(COUNT, 2)}
    columns["particles"] = [[], *([packed, 1] for packed in PACKED[OWNER[1:]].tolist())]
    particles = PARTICLES | {"particle_id": PACKED, "event_id": [2] * 4}
    path = write(tmp_path / "measurements.root", columns, "measurements", others={"particles": particles})
    assert_generic_hits(path, 2)
    assert_truth(path, 2, owner=[-1, *OWNER[1:]])
    columns = pick("x", "y", "z", "geometry_id") | {"event_id": np.full(COUNT, 9)}
    path = write(tmp_path / "points.root", columns, "spacepoints")
    assert_generic_hits(path, 9)
    with pytest.raises(TrackerError, match="holds no truth"):
        read_truth(path, GENERIC)


def test_acts_measurements_without_global_positions_point_to_the_true_ones(tmp_path):
    columns = pick("volume_id", "layer_id", true_x="x", true_y="y", true_z="z") | {"event_nr": np.full(COUNT, 2)}
    path = write(
        tmp_path / "m.root", columns | {f"rec_g{axis}": np.full(COUNT, np.nan) for axis in "xyz"}, "measurements"
    )
    with pytest.raises(TrackerError, match=r"input\.x=true_x"):
        streamed(path, GENERIC)
    assert_generic_hits(path, 2, generic(x="true_x", y="true_y", z="true_z"))


@pytest.mark.parametrize("suffix", [".csv", ".csv.gz"])
def test_acts_csv(suffix, tmp_path):
    def table(kind, columns):
        return write_csv(tmp_path / f"event000000003-{kind}{suffix}", columns)

    crossings = dict(zip(CSV_PARTS, BARCODES[OWNER].T, strict=True)) | pick("geometry_id", tx="x", ty="y", tz="z")
    hits = table("hits", crossings)
    measured = {"measurement_id": range(COUNT), "local_key": ["\x06"] * COUNT}
    measurements = table("measurements", measured | pick("geometry_id", global_x="x", global_y="y", global_z="z"))
    table("particles_simulated", dict(zip(CSV_PARTS, BARCODES.T, strict=True)) | PARTICLES)
    assert_generic_hits(hits, 3)
    assert_generic_hits(measurements, 3)
    assert_truth(hits, 3)
    with pytest.raises(TrackerError, match=f"needs the file .*event000000003-measurement-simhit-map{suffix}"):
        read_truth(measurements, GENERIC)
    table("measurement-simhit-map", {"measurement_id": [*range(COUNT), 0], "hit_id": [*range(COUNT)[::-1], 1]})
    assert_truth(measurements, 3, owner=OWNER[::-1])


@pytest.fixture
def trackml(tmp_path):
    ids = np.arange(COUNT) * 3 + 6
    labels = np.where(np.arange(COUNT) == 4, 0, PACKED[OWNER])
    write_csv(tmp_path / "event000001000-truth.csv", {"hit_id": ids[::-1], "particle_id": labels[::-1]})
    write_csv(tmp_path / "event000001000-particles.csv", {"particle_id": PACKED} | PARTICLES)
    return write_csv(
        tmp_path / "event000001000-hits.csv", {"hit_id": ids} | pick("x", "y", "z", "volume_id", "layer_id")
    )


def test_trackml(trackml):
    assert_generic_hits(trackml, 1000)
    assert_truth(trackml, 1000, owner=np.where(np.arange(COUNT) == 4, -1, OWNER))
    with open_hits(trackml, GENERIC) as source:
        assert "TrackML" in source.notes[0]


def test_hits_on_discs_have_no_layer_in_a_barrel_config(trackml):
    barrel = replace(GENERIC, layers=GENERIC.layers[:10])
    assert_equal(streamed(trackml, barrel)["layer"], np.where(HITS["layer"] < 10, HITS["layer"], -1))
    pairs = [(8, 2), (8, 4), (8, 6), (8, 8)]
    assert_equal(
        streamed(trackml, generic(layer_labels=pairs))["layer"], np.where(HITS["layer"] < 4, HITS["layer"], -1)
    )
    with pytest.raises(TrackerError, match=r"another detector.*--config trackml"):
        streamed(trackml, ITS2)


def test_o2_hits_lie_halfway_through_the_sensor_on_the_layer_of_their_chip(tmp_path):
    hits = sample()
    first_chips, last_chips = np.array(
        [[0, 108, 252, 432, 3120, 6480, 14712], [107, 251, 431, 3119, 6479, 14711, 24119]]
    )
    layer = flat(hits["layer"])
    chips = np.where(np.arange(len(layer)) % 2, first_chips[layer], last_chips[layer]).astype(np.int16)
    owner, counts = np.arange(len(layer)) % 2 * 2, ak.num(hits["x"])
    columns = {"ITSHit.mDetectorID": ak.unflatten(chips, counts), "ITSHit.mTrackID": ak.unflatten(owner, counts)}
    for axis in "xyz":
        for point, step in (("mPos", 0.002), ("mPosStart", -0.002)):
            columns[f"ITSHit.{point}.fCoordinates.f{axis.upper()}"] = hits[axis] + step
    path = write(tmp_path / "o2sim_HitsITS.root", columns, "o2sim")
    got = streamed(path)
    assert_equal(got["layer"], layer)
    assert_allclose(got["z"], flat(hits["z"]), atol=1e-5)
    kine = {"mPdgCode": [-321, 111, 11], "mMotherTrackId": [-1, -1, 1]}
    kine |= {f"mStartVertex{kind}{axis}": [0.5, 0.5, 9.0] for kind in ("Momentum", "Coordinates") for axis in "XYZ"}
    write(tmp_path / "o2sim_Kine.root", {f"MCTrack.{name}": [values] * 12 for name, values in kine.items()}, "o2sim")
    truth = read_truth(path, ITS2)
    assert_equal(truth.particles["pdg"][truth.owner], np.where(owner, 11, -321))
    assert_equal(truth.particles["frame"][truth.owner], np.repeat(np.arange(12), counts))
    assert truth.particles["primary"].tolist() == [True, False] * 12


def edm4hep_events(simulated):
    """Returns the sample as an inner and an outer collection, and its hits in that order."""
    hits = ak.zip(sample())
    parts = {"Inner": hits[hits.layer < 3], "Outer": hits[hits.layer >= 3]}
    columns = {"EventHeader.eventNumber": [[100 + n] for n in range(12)]}
    for system, (name, part) in enumerate(parts.items(), 31):
        layer = ak.values_astype(part.layer, np.uint64) % 3 + ak.values_astype(part.layer == 6, np.uint64) * 3
        for collection in (f"{name}Sim", *([] if simulated else [name])):
            columns |= {
                f"{collection}.position.{axis}": ak.values_astype(part[axis], np.float64) * 10 for axis in "xyz"
            }
            columns[f"{collection}.cellID"] = layer << np.uint64(8) | np.uint64(2**63 + system)
        columns |= {f"{name}Sim.pathLength": part.x, f"_{name}Sim_particle.index": part.layer % 2}
    columns |= {
        f"Calo.{field}": [[1.0]] * 12 for field in ("cellID", "energy", "position.x", "position.y", "position.z")
    }
    particles = {"PDG": [13, -13], "generatorStatus": [1, 0], "charge": [-1.0, 1.0]}
    particles |= {f"{kind}.{axis}": [1.0, 2.0] for kind in ("momentum", "vertex") for axis in "xyz"}
    columns |= {f"MCParticles.{name}": [values] * 12 for name, values in particles.items()}
    ordered = ak.concatenate(list(parts.values()), axis=1)
    return columns, expected({name: ordered[name] for name in ("x", "y", "z", "layer")}) | {"ids": np.arange(100, 112)}


@pytest.mark.parametrize("rntuple", [False, True])
def test_edm4hep_merges_collections_and_maps_their_truth(rntuple, tmp_path):
    columns, want = edm4hep_events(simulated=True)
    path = write(tmp_path / "sim.root", as_records(columns) if rntuple else columns, "events", rntuple=rntuple, step=5)
    assert_equal(streamed(path, chunk_hits=2000), want)
    assert_equal(streamed(path, start=7)["index"], want["index"][want["counts"][:7].sum() :])
    labels = [(31, 0), (31, 1), (31, 2), (32, 0), (32, 1), (32, 2), (32, 3)]
    assert_equal(streamed(path, its2(layer=["cellID[0:8]", "cellID[8:12]"], layer_labels=labels)), want)
    assert set(streamed(path, its2(collections="InnerSim", layer="cellID[8:12]"))["layer"]) == {0, 1, 2}
    truth = read_truth(path, ITS2)
    assert_equal(truth.particles["pdg"][truth.owner], np.where(want["layer"] % 2, -13, 13))
    assert truth.particles["primary"].tolist() == [True, False] * 12


def test_edm4hep_measured_hits_reach_their_truth_through_links(tmp_path):
    columns, want = edm4hep_events(simulated=False)
    for number, name in enumerate(("Inner", "Outer")):
        index = ak.local_index(columns[f"{name}.cellID"])[:, ::-1]
        for end, collection in (("from", number), ("to", number + 10)):
            columns |= {f"_{name}Links_{end}.index": index, f"_{name}Links_{end}.collectionID": index * 0 + collection}
    info = {"name": [["Inner", "Outer", "InnerSim", "OuterSim"]], "collectionID": [[0, 1, 10, 11]]}
    metadata = {"podio_metadata": {"events___CollectionTypeInfo": ak.zip(info, depth_limit=2)}}
    path = write(tmp_path / "rec.root", as_records(columns), "events", rntuple=True, others=metadata)
    assert_equal(streamed(path), want)
    truth = read_truth(path, ITS2)
    assert_equal(truth.particles["pdg"][truth.owner], np.where(want["layer"] % 2, -13, 13))


def test_native_truth_keeps_its_rows():
    truth = read_truth(SAMPLE, ITS2)
    labels = flat(sample(["particle_id"])["particle_id"])
    assert_equal(truth.owner[: len(labels)], labels)
    assert_equal(truth.particles["frame"], truth.collisions["frame"][truth.particles["collision"]])


def test_a_truth_column_of_any_name_is_kept_in_file_order(tmp_path):
    rows = one_row_per_hit(sample()) | {"track": np.arange(len(expected()["x"])) % 3}
    rows["frame"] = 11 - rows["frame"]
    path = write(tmp_path / "hits.root", rows)
    with pytest.raises(TrackerError, match=r"input\.particle_id=NAME"):
        read_truth(path, ITS2)
    truth = read_truth(path, its2(particle_id="track", noise_id=0))
    assert_equal(truth.layer, rows["layer"])
    assert_equal(truth.owner, np.where(rows["track"], rows["frame"] * 2 + rows["track"] - 1, -1))


def test_charges_follow_from_particle_numbers():
    known = {11: -1, -13: 1, 12: 0, 22: 0, 211: 1, -321: -1, 130: 0, 310: 0, 411: 1, 521: 1, 511: 0, 2212: 1, 2112: 0}
    known |= {3112: -1, -3334: 1, 2224: 2, 1000020040: 2, -1000010020: -1, 2101: 0, 1: 0}
    assert charge_of(np.array(list(known), np.int32)).tolist() == list(known.values())


@pytest.mark.parametrize("labels", [lambda n: n, lambda n: n + 1, lambda n: n * 10])
def test_a_survey_numbers_the_labels_as_later_reads_do(labels, tmp_path):
    path = write(tmp_path / "hits.root", sample() | {"layer": labels(sample()["layer"])})
    survey = survey_hits(path, ITS2.input, 3000)
    assert 1000 < len(survey.frames.x) <= 3000
    assert_equal(survey.frames.layer, expected()["layer"][: len(survey.frames.x)])
    assert_equal(streamed(path, replace(ITS2, input=survey.input)), expected())


def test_a_survey_of_pairs_and_of_no_labels(trackml, tmp_path):
    survey = survey_hits(trackml, ITS2.input, 1000)
    assert np.array(survey.labels)[survey.frames.layer].tolist() == np.c_[HITS["volume_id"], HITS["layer_id"]].tolist()
    assert survey.input.layer_labels == survey.labels
    path = write(tmp_path / "bare.root", sample("xyz"))
    survey = survey_hits(path, ITS2.input, 1000)
    assert set(survey.frames.layer) == {-1}
    assert_equal(streamed(path, replace(ITS2, input=survey.input))["layer"], expected()["layer"])
