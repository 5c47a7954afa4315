"""The collections and links of podio files, and the errors of hits as ACTS and EDM4hep store them."""

import awkward as ak
import numpy as np
import pytest
from input_files import as_records, flat, generic, its2, sample, write, write_csv

from tracker import TrackerError, load_config, read_hits
from tracker.cli import main
from tracker.io import open_input
from tracker.io.hits._source import source_of
from tracker.io.truth._hit_labels import LabelReader

HITS = sample(["x", "y", "z", "particle_id"])
PLACE = ak.local_index(HITS["x"])
PHI = np.arctan2(HITS["y"], HITS["x"])
IDS = {"Sim": 11, "Raw": 12, "Rec": 13, "Links": 14, "Other": 15}


def same(value):
    return PLACE * 0 + value


def collection(name, **members):
    position = {f"position.{axis}": HITS[axis] * 10.0 for axis in "xyz"}
    return {f"{name}.{member}": own for member, own in (position | {"cellID": PLACE} | members).items()}


def relation(name, target, index):
    return {f"_{name}.index": index, f"_{name}.collectionID": same(IDS[target])}


def podio(path, columns, types=None):
    metadata = {"m_names": [list(IDS)], "m_collectionIDs": [list(IDS.values())]}
    if types:
        metadata["events___CollectionTypeInfo.collectionID"] = [[IDS[name] for name in types]]
        metadata["events___CollectionTypeInfo.dataType"] = [list(types.values())]
    return write(path, as_records(columns), "events", rntuple=True, others={"podio_metadata": as_records(metadata)})


@pytest.mark.parametrize("ends", [("rawHit", "simHit"), ("from", "to")])
def test_truth_is_reached_through_raw_hits(tmp_path, ends):
    backwards = PLACE[:, ::-1]
    columns = collection("Sim", pathLength=same(1.0)) | relation("Sim_particle", "Other", HITS["particle_id"])
    columns |= collection("Rec") | relation("Rec_rawHit", "Raw", backwards)
    columns |= relation(f"Links_{ends[0]}", "Raw", PLACE) | relation(f"Links_{ends[1]}", "Sim", backwards)
    with open_input(podio(tmp_path / "a.root", columns), its2().input) as opened:
        source = source_of(*opened)
        assert np.array_equal(LabelReader(source).labels(source.table).keys["id"], flat(HITS["particle_id"]))


@pytest.mark.parametrize(
    ("other", "members", "types"),
    [
        ("Other", {}, {"Rec": "edm4eic::TrackerHitCollection", "Other": "edm4eic::PMTHitCollection"}),
        ("Other", {"npe": same(1.0)}, None),
        ("Other", {"energy": same(1.0)}, None),
        ("DRICHHits", {}, None),
    ],
)
def test_only_tracker_hits_are_read(tmp_path, other, members, types):
    path = podio(tmp_path / "a.root", collection("Rec") | collection(other, **members), types)
    assert ak.num(read_hits(path, its2()).x).tolist() == ak.num(PLACE).tolist()


def test_a_subset_collection_is_named_with_its_owner(tmp_path):
    subset = {"All_objIdx.index": PLACE, "All_objIdx.collectionID": same(IDS["Rec"])}
    with pytest.raises(TrackerError, match=r"All is a subset collection.*\(Rec\)"):
        read_hits(podio(tmp_path / "a.root", collection("Rec") | subset), its2(collections="All"))


def test_each_collection_has_its_errors_in_its_own_way(tmp_path):
    """Every form gives errors of 10 um by 1 mm, and the first two also turn the strips by 0.1 rad."""
    angle = 0.1
    u = [-np.sin(PHI) * np.cos(angle), np.cos(PHI) * np.cos(angle), same(np.sin(angle))]
    v = [np.sin(PHI) * np.sin(angle), -np.cos(PHI) * np.sin(angle), same(np.cos(angle))]
    lower = [1e-4 * u[i] * u[j] + v[i] * v[j] for i in range(3) for j in range(i + 1)]
    matrix = ak.to_regular(ak.concatenate([own[..., None] for own in lower], axis=2), 2)
    plane = {"du": same(0.01), "dv": same(1.0), "u.a": np.arccos(u[2]), "u.b": PHI + np.pi / 2, "v.a": same(angle)}
    columns = collection("A", **plane) | collection("B", **{"covMatrix.values": matrix})
    columns |= collection("C", **{"positionError.xx": same(1e-4), "positionError.yy": same(1.0)}) | collection("D")
    hits = read_hits(podio(tmp_path / "a.root", columns), its2())
    for name, values in [("sigma_u", [1e-3] * 3), ("sigma_v", [0.1] * 3), ("strip_angle", [angle, angle, 0])]:
        np.testing.assert_allclose(hits[name][0], np.repeat([*values, 0], len(PLACE[0])), rtol=1e-3)


def test_acts_variances_become_errors_unless_they_are_switched_off(tmp_path):
    place = {"x": [32.0, 100.0], "y": [0.0, 0.0], "z": [5.0, 600.0]}
    measurements = {f"global_{axis}": own for axis, own in place.items()} | {"geometry_id": [1, 2]}
    path = write_csv(tmp_path / "m.csv", measurements | {"var_local0": [1e-4, 4e-4], "var_local1": [0.01, 0.0]})
    hits = read_hits(path, generic())
    np.testing.assert_allclose([hits.sigma_u[0], hits.sigma_v[0]], [[1e-3, 2e-3], [0.01, 0]], rtol=1e-6)
    assert "sigma_u" not in read_hits(path, generic(sigma_u="")).fields

    points = place | {"geometry_id_1": [1, 2], "var_r": [1.0, 0.04], "var_z": [0.01, 1.0]}
    hits = read_hits(write_csv(tmp_path / "s.csv", points), generic())
    np.testing.assert_allclose(hits.sigma_v[0], np.hypot(0.1, [0.01, 0.02]), rtol=1e-6)


@pytest.mark.parametrize("program", ["ACTS", "EDM4hep"])
def test_a_file_with_errors_can_be_inspected_and_surveyed_without_a_config(tmp_path, capsys, program):
    if program == "ACTS":
        columns = {f"global_{axis}": flat(HITS[axis]) * 10 for axis in "xyz"} | {
            "event_id": flat(same(ak.local_index(PLACE, 0)))
        }
        variance = np.full(len(columns["global_x"]), 25e-6)
        path = write_csv(
            tmp_path / "m.csv",
            columns | {"geometry_id": variance.astype(int), "var_local0": variance, "var_local1": variance},
        )
    else:
        errors = {"positionError.xx": same(25e-6), "positionError.yy": same(25e-6)}
        path = podio(tmp_path / "a.root", collection("Rec", **errors))
    by_position = ["--set", "input.layer_by_position=true"]
    assert main(["inspect", str(path), *by_position]) == 0
    assert f"{len(flat(PLACE)):,}" in capsys.readouterr().out
    assert main(["init", str(path), "-o", str(tmp_path / "own.toml"), "--set", "field.bz=0.5", *by_position]) == 0
    config = load_config(tmp_path / "own.toml")
    assert len(config.layers) == 7
    np.testing.assert_allclose(flat(read_hits(path, config).sigma_u), 5e-4, rtol=1e-5)
