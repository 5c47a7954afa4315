"""Layers of two planes, several steps in one sensor, inclined modules, and the sign of a strip's angle."""

import awkward as ak
import numpy as np
import pytest
import uproot
from hit_tools import assert_sound, changed, flat, framed, from_rows, helix_hits, hit_lists

import tracker
from tracker import stages
from tracker.cli import main

SIGMA = 1e-3
# Six layers get cellular passes, and ten get following ones.
PLACES = {
    "6 barrels": (3, 6, 12, 24, 40, 60),
    "10 barrels": (3, 6, 10, 15, 21, 28, 36, 45, 55, 66),
    "6 discs": (-30, -45, -60, -80, -100, -125),
    "10 discs": (30, 40, 50, 62, 75, 90, 105, 120, 140, 160),
}
VACUUM = {"layers.*.material": 0.0, "material.tubes": [], "material.energy_loss": 0.0, "material.gas_length": 1e30}


def detector(folder, name, gaps=(0,), depth=0.0, resolution=(SIGMA, SIGMA)):
    """A config as a user writes it, with a layer at each of these distances behind each place."""
    lines = ["field.bz = 2.0", "beam.sigma_z = 3.0"]
    for place in (place + np.sign(place) * gap for place in PLACES[name] for gap in gaps):
        across = [float(place - depth), float(place + depth)]
        shape = (
            f'"disc"\nr = [2, 90]\nz = {across}' if "discs" in name else f'"cylinder"\nz = [-220, 220]\nr = {across}'
        )
        lines.append(f"[[layers]]\nshape = {shape}\nresolution = {list(resolution)}\nmaterial = 0.005")
    (folder / "detector.toml").write_text("\n".join(lines))
    return tracker.load_config(folder / "detector.toml")


def pions(config, name, eta=(-0.9, 0.9), pt=(0.5, 4.0)):
    """The columns of the hits of some 150 pions, with `frame`."""
    if "discs" in name:
        eta = sorted(np.sign(PLACES[name][0]) * np.array([1.6, 2.4]))
    gun = {"multiplicity": 40, "pdg": [211], "spectrum": "log", "pt": pt, "eta": tuple(eta), "noise": 0}
    hits = tracker.simulate(config, 4, 1, inefficiency=[0.0], **gun).hits
    columns = flat(hits[["x", "y", "z", "layer", "particle_id"]])
    return columns | {"frame": np.repeat(np.arange(len(hits)), ak.num(hits.x))}


def as_hits(columns):
    order = np.argsort(columns["frame"], kind="stable")
    return framed({name: own[order] for name, own in columns.items() if name != "frame"}, np.bincount(columns["frame"]))


def joined(*tables):
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}


def position(columns):
    return np.array([columns[axis] for axis in "xyz"], float)


def moved(columns, shift):
    return columns | dict(zip("xyz", (position(columns) + shift).astype(np.float32), strict=True))


def layer_axes(columns, on_disc):
    """The unit vectors around, along and through a layer, as the manual defines them."""
    phi = np.arctan2(columns["y"], columns["x"], dtype=float)
    radial, axial = np.array([np.cos(phi), np.sin(phi), 0 * phi]), np.array([0 * phi, 0 * phi, 0 * phi + 1])
    around = np.array([-np.sin(phi), np.cos(phi), 0 * phi])
    return (around, radial, axial) if on_disc else (around, axial, radial)


def smeared(columns, u, v, rng):
    return moved(columns, u * rng.normal(size=u.shape[1]) + v * rng.normal(size=u.shape[1]))


def assert_one_track_each(tracks, hits, on_tracks=0.0):
    particle = flat(hits)["particle_id"]
    owners = [np.bincount(particle[list(own)]).argmax() for own in hit_lists(tracks)]
    assert len(set(owners)) == len(owners)
    assert len(owners) >= 0.98 * len(set(particle))
    assert ak.count(tracks.hit_index) > on_tracks * len(particle)
    assert 0.8 < ak.sum(tracks.chi2) / ak.sum(tracks.ndf) < 1.15


def on_two_planes(folder, name, gap):
    columns = pions(detector(folder, name, (0, gap)), name)
    return columns | {"layer": columns["layer"] // 2}


@pytest.mark.parametrize("name", PLACES)
def test_two_planes_under_one_label_give_one_track(tmp_path, name):
    config = detector(tmp_path, name, depth=0.6)
    assert bool(config.passes[0].seed) == name.startswith("10")
    for gap in (0.02, 0.5):
        hits = as_hits(on_two_planes(tmp_path, name, gap))
        result = tracker.reconstruct(hits, config)
        assert_sound(result, hits, config)
        assert_one_track_each(result.tracks, hits, on_tracks=0.95)


def test_close_planes_are_followed_on_layers_that_are_deep(tmp_path):
    """Every other particle meets a detector that is 5 mm larger, as on staggered staves."""
    name = "10 barrels"
    inner, outer = (pions(detector(tmp_path, name, (start, start + 0.03)), name) for start in (0, 0.5))
    columns = joined(
        *({key: own[key][own["particle_id"] % 2 == odd] for key in own} for odd, own in enumerate([inner, outer]))
    )
    hits = as_hits(columns | {"layer": columns["layer"] // 2})
    assert_one_track_each(tracker.reconstruct(hits, detector(tmp_path, name, depth=0.6)).tracks, hits, on_tracks=0.85)


def test_init_measures_each_of_two_planes(tmp_path):
    hits = as_hits(on_two_planes(tmp_path, "6 barrels", 0.2))
    with uproot.recreate(tmp_path / "hits.root") as file:
        file["hits"] = {name: hits[name] for name in ("x", "y", "z", "layer")}
    assert main(["init", str(tmp_path / "hits.root"), "-o", str(tmp_path / "own.toml"), "--set", "field.bz=2"]) == 0
    config = tracker.load_config(tmp_path / "own.toml")
    assert config.overlaps.crossings == pytest.approx(2, abs=0.05)
    assert np.median([layer.material for layer in config.layers]) == pytest.approx(0.005, rel=0.25)
    assert_one_track_each(tracker.reconstruct(hits, config).tracks, hits, on_tracks=0.98)


def test_the_stage_select_names_the_better_of_two_twins(tmp_path):
    hits, config = as_hits(on_two_planes(tmp_path, "6 barrels", 0.2))[:1], detector(tmp_path, "6 barrels", depth=0.6)
    roads = stages.roads(hits, config)
    chosen, particle = stages.select(hits, config, roads=roads), flat(hits)["particle_id"]
    of_road, of_track = (particle[own.hit_index[:, 0].to_numpy()] for own in (roads, chosen))
    assert len(set(of_track)) == len(chosen) > 20
    assert chosen.score.tolist() == [roads.score.to_numpy()[of_road == own].max() for own in of_track]


def with_steps(columns, steps, rng):
    """Adds hits so far behind 60 % of the true crossings. Over a step, a line from the origin is as good as any."""
    direction = position(columns) / np.linalg.norm(position(columns), axis=0)
    chosen = [(moved(columns, step * direction), rng.random(direction.shape[1]) < 0.6) for step in steps]
    return joined(columns, *({name: own[mask] for name, own in later.items()} for later, mask in chosen))


def measured(columns, name, rng):
    around, along, _ = layer_axes(columns, "discs" in name)
    return smeared(columns, SIGMA * around, SIGMA * along, rng)


@pytest.mark.parametrize("name", ["6 barrels", "10 discs"])
def test_several_steps_in_a_sensor_give_one_track(tmp_path, name):
    rng, true = np.random.default_rng(1), pions(detector(tmp_path, name, resolution=(1e-5, 1e-5)), name)
    config = detector(tmp_path, name, depth=0.6)
    for steps in [(0.003,), (0.004, 0.008, 0.015)]:
        hits = as_hits(measured(with_steps(true, steps, rng), name, rng))
        assert_one_track_each(tracker.reconstruct(hits, config).tracks, hits)


def test_the_fit_takes_any_step_that_it_is_given(tmp_path):
    config = detector(tmp_path, "6 barrels", depth=0.6)
    rows = helix_hits(config, 2.0, 0.3, 1.0, 1)
    hits = from_rows([np.concatenate([rows, rows * [1.0002, 1.0002, 1.0002, 1]])])
    assert len(stages.index(hits, config)) == len(rows)
    assert stages.fit(hits, config, [list(range(6, 12))]).tracks.pt[0] == pytest.approx(2.0, rel=0.01)


@pytest.mark.parametrize("has_sensor_phi", [False, True])
def test_hits_side_by_side_on_a_flat_stave_are_no_steps(tmp_path, has_sensor_phi):
    """Each frame has two hits that lie 20 um apart in a plane which is turned by up to 35 degrees."""
    rng = np.random.default_rng(2)
    phi, turn = rng.uniform(-3, 3, 200), rng.uniform(-0.6, 0.6, 200)
    points = 3 * np.exp(1j * phi[:, None]) + [0, 2e-3j] * np.exp(1j * (phi + turn))[:, None]
    hits = from_rows([[(own.real, own.imag, 1.0, 0) for own in pair] for pair in points])
    hits = changed(hits, sensor_phi=np.repeat(phi + turn, 2)) if has_sensor_phi else hits
    assert len(stages.index(hits, detector(tmp_path, "6 barrels", depth=0.6))) == points.size


@pytest.mark.parametrize("name", ["6 barrels", "10 discs"])
@pytest.mark.parametrize("gaps", [(0,), (0, 0.2)], ids=["one plane", "two planes"])
def test_the_two_tracks_of_a_conversion_stay_two(tmp_path, name, gaps):
    """They start in one direction, and are so stiff that they share their first clusters' places within the errors."""
    rng, planes, rows = np.random.default_rng(3), detector(tmp_path, name, gaps), []
    for phi in np.linspace(-3, 3, 20):
        eta, pt = rng.uniform(1.6, 2.4) if "discs" in name else rng.uniform(-1, 1), rng.uniform(20, 60)
        rows += [helix_hits(planes, pt, eta, phi, charge) for charge in (1, -1)]
    columns = flat(from_rows([np.concatenate(rows)]))
    hits = framed(measured(columns | {"layer": columns["layer"] // len(gaps)}, name, rng))
    tracks = tracker.reconstruct(hits, detector(tmp_path, name, depth=0.6)).tracks
    assert sorted(tracks.charge.tolist()) == [-1] * 20 + [1] * 20


def write_foreign(path, columns, way, u, v):
    """Stores hits whose errors are the vectors u and v, in mm."""
    place, u, v = 10 * position(columns), 10 * u, 10 * v
    matrix = u * u[:, None] + v * v[:, None]
    if way == "space points":
        radial = layer_axes(columns, on_disc=False)[2]
        table = dict(zip("xyz", place, strict=True)) | {"event_id": columns["frame"], "geometry_id": columns["layer"]}
        table |= {"var_r": np.einsum("in,ijn,jn->n", radial, matrix, radial), "var_z": matrix[2, 2]}
        np.savetxt(
            path := path.with_suffix(".csv"),
            np.transpose(list(table.values())),
            "%.9g",
            ",",
            comments="",
            header=",".join(table),
        )
        return path

    def lists(values):
        return ak.unflatten(np.asarray(values, np.float32), np.bincount(columns["frame"]))

    def record(**members):
        return ak.zip(members, depth_limit=2)

    members = {"cellID": ak.values_astype(lists(columns["layer"]), np.uint64)}
    members["position"] = record(x=lists(place[0]), y=lists(place[1]), z=lists(place[2]))
    if way == "directions":
        for name, own in (("u", u), ("v", v)):
            size = np.linalg.norm(own, axis=0)
            members[f"d{name}"] = lists(size)
            members[name] = record(a=lists(np.arccos(own[2] / size)), b=lists(np.arctan2(own[1], own[0])))
    else:
        if way == "full matrix":
            normal = np.cross(u, v, axis=0) / np.linalg.norm(v, axis=0)
            matrix = matrix + normal * normal[:, None]
        members["covMatrix"] = record(values=lists(matrix[np.tril_indices(3)].T))
    with uproot.recreate(path) as file:
        file.mkrntuple("events", {"Hits": record(**members)})
    return path


@pytest.mark.parametrize("name", ["10 barrels", "6 discs"])
def test_inclined_modules_keep_all_of_their_errors(tmp_path, name):
    """The outer layers' strips lean towards the origin by 35 degrees. Soft tracks see their radial error in r-phi."""
    rng, on_disc = np.random.default_rng(4), "discs" in name
    true = pions(detector(tmp_path, name, resolution=(1e-5, 1e-5)), name, eta=(0.9, 1.5))
    around, along, through = layer_axes(true, on_disc)
    lean = np.where(true["layer"] >= 3, -0.6 * np.sign(true["z"]), 0)
    u, v = SIGMA * around, np.where(lean, 0.04, SIGMA) * (np.cos(lean) * along + np.sin(lean) * through)
    columns, config = smeared(true, u, v, rng), detector(tmp_path, name, depth=0.6, resolution=(SIGMA, 0.04))
    for way in ("directions", "matrix", "space points"):
        hits = tracker.read_hits(write_foreign(tmp_path / "hits.root", columns, way, u, v), config)
        np.testing.assert_allclose(flat(hits[["tilt_v"]])["tilt_v"], lean, atol=3e-3, err_msg=way)
        assert_one_track_each(tracker.reconstruct(hits, config).tracks, as_hits(columns), on_tracks=0.98)


def sensor_axes(axes, strip_angle, tilt_u, tilt_v):
    """The directions u and v, by the manual's formulas."""
    around, along, through = axes
    u = np.cos(strip_angle) * around + np.sin(strip_angle) * along
    v = np.cos(strip_angle) * along - np.sin(strip_angle) * around
    u, normal = np.cos(tilt_u) * u + np.sin(tilt_u) * through, np.cos(tilt_u) * through - np.sin(tilt_u) * u
    return u, np.cos(tilt_v) * v + np.sin(tilt_v) * normal


@pytest.mark.parametrize("name", ["6 barrels", "6 discs"])
@pytest.mark.parametrize("way", ["directions", "matrix", "full matrix"])
def test_any_orientation_is_read_as_the_errors_that_a_track_sees(tmp_path, name, way):
    rng, config = np.random.default_rng(5), detector(tmp_path, name, depth=0.6)
    columns = pions(config, name)
    axes = layer_axes(columns, "discs" in name)
    u, v = sensor_axes(axes, *rng.uniform(-1.5, 1.5, (3, len(columns["x"]))))
    hits = tracker.read_hits(write_foreign(tmp_path / "hits.root", columns, way, 2e-3 * u, 1e-2 * v), config)
    read = flat(hits[["sigma_u", "sigma_v", "strip_angle", "tilt_u", "tilt_v"]])
    read_u, read_v = sensor_axes(axes, read["strip_angle"], read["tilt_u"], read["tilt_v"])
    direction = position(columns) / np.linalg.norm(position(columns), axis=0)

    def across_track(*errors):
        seen = [own - direction * (own * direction).sum(0) for own in errors]
        return sum(own * own[:, None] for own in seen)

    given = across_track(2e-3 * u, 1e-2 * v, 2e-3 * np.cross(u, v, axis=0) * (way == "full matrix"))
    np.testing.assert_allclose(across_track(read["sigma_u"] * read_u, read["sigma_v"] * read_v), given, atol=5e-7)


@pytest.mark.parametrize("eta", [0.4, 2.3, -2.3], ids=["barrels", "discs at +z", "discs at -z"])
@pytest.mark.parametrize("angles", [(0.3, 0, 0), (-0.3, 0, 0), (0.3, 0.2, -0.4)])
def test_the_angles_have_the_signs_that_the_manual_gives(eta, angles):
    """The other hits fix the helix, so one that is moved by a u + b v has chi2 (a / sigma_u)^2 + (b / sigma_v)^2."""
    config = tracker.load_config("generic", VACUUM)
    columns = flat(from_rows([helix_hits(config, 5.0, eta, 0.7, 1)]))
    is_moved = np.arange(len(columns["x"])) == len(columns["x"]) // 2 + 1
    on_disc = config.layers[columns["layer"][is_moved][0]].is_disc
    assert on_disc == (abs(eta) > 2)
    true = columns
    for _ in range(2):  # The axes are those at the moved hit.
        u, v = sensor_axes(layer_axes(columns, on_disc), *angles)
        columns = moved(true, (0.02 * u + 0.15 * v) * is_moved)
    columns |= {"sigma_u": np.where(is_moved, 0.01, 1e-3), "sigma_v": np.where(is_moved, 0.05, 1e-3)}
    columns |= {name: own * is_moved for name, own in zip(["strip_angle", "tilt_u", "tilt_v"], angles, strict=True)}
    (chi2,) = stages.fit(framed(columns), config, [list(range(len(is_moved)))]).tracks.chi2
    assert chi2 == pytest.approx(2**2 + 3**2, rel=0.03)


def test_two_particles_in_a_crowded_frame_are_never_taken_for_steps(its2):
    hits = tracker.simulate(its2, 1, multiplicity=3000).hits
    assert len(tracker.stages.index(hits, its2, backend="cpu")) == len(hits.x[0])
