import awkward as ak
import numpy as np
import pytest
from hit_tools import assert_sound, flat, framed, from_rows, helix_hits, hit_lists, kept
from hypothesis import Phase, given, settings, strategies as st

import tracker
from tracker import stages
from tracker.data._results import Status

# Without the check for a wrong unit or numbering, which garbage would trip.
CONFIGS = {name: tracker.load_config(name, {"input.check": False}) for name in ("its2", "generic")}

# Many hits on one ray make roads in all combinations; this gives up on them sooner.
LIMITED = {name: tracker.load_config(name, {"input.check": False, "limits.candidates": 200_000}) for name in CONFIGS}


@pytest.fixture(params=CONFIGS)
def config(request):
    return CONFIGS[request.param]


def run(hits, config, **options):
    result = tracker.reconstruct(hits, config, **options)
    assert_sound(result, hits, config)
    return result


def collision(config, frames=1):
    return tracker.simulate(config, frames, 8, multiplicity=40).hits[["x", "y", "z", "layer"]]


def with_extra(hits, rows):
    """One frame, with more hits after its own."""
    return from_rows([np.concatenate([np.stack(list(flat(hits).values()), axis=1), rows])])


def on_layer(config, number, phi, z):
    r = config.layers[number].position
    return np.stack(np.broadcast_arrays(r * np.cos(phi), r * np.sin(phi), z, number), axis=-1).reshape(-1, 4)


@pytest.mark.parametrize("frames", [0, 1, 3000])
def test_no_frames_and_empty_frames(config, frames):
    hits = from_rows([np.empty((0, 4))] * frames)
    for result in (run(hits, config), stages.fit(hits, config)):
        assert (len(result.tracks), len(result.vertices)) == (0, 0)
        assert result.frames.frame.tolist() == list(range(frames))
    assert len(stages.index(hits, config)) == 0


def test_empty_frames_do_not_disturb_their_neighbours(config):
    hits = collision(config, 2)
    counts = ak.num(hits.x).tolist()
    spaced, plain = run(framed(flat(hits), [0, counts[0], 0, 0, counts[1], 0]), config), run(hits, config)
    assert len(plain.tracks) > 20
    assert ak.array_equal(ak.without_field(spaced.tracks, "frame"), ak.without_field(plain.tracks, "frame"))
    assert set(spaced.tracks.frame.tolist()) == {1, 4}


def test_a_single_hit_or_a_single_layer_makes_no_track(config):
    lone = [on_layer(config, number, phi, 0.5) for number in range(7) for phi in (1.0, np.arange(50.0))]
    result = run(from_rows(lone), config)
    assert len(result.tracks) == 0 and not ak.any(result.frames.n_off_layer)


@pytest.mark.parametrize("layers", [[0, 1, 2], [3, 4, 5, 6], [0, 2, 4, 6], [0, 6]])
def test_several_empty_layers(config, layers):
    hits = collision(config, 3)
    assert not ak.any(run(kept(hits, ~np.isin(flat(hits)["layer"], layers)), config).frames.status)


@pytest.mark.parametrize("preset", CONFIGS)
def test_every_hit_stored_twice_clones_no_track(preset, sample_hits):
    config = CONFIGS[preset]
    hits = sample_hits[:20] if preset == "its2" else collision(config, 10)
    doubled = framed({name: np.repeat(column, 2) for name, column in flat(hits).items()}, 2 * ak.num(hits.x))
    once, twice = run(hits, config).tracks, run(doubled, config).tracks
    assert ak.all(twice.hit_index % 2 == 0)
    # Bins and occupancy follow the number of hits, so a doubtful track may go the other way.
    same = set(hit_lists(once)) & {tuple(hit // 2 for hit in own) for own in hit_lists(twice)}
    assert len(same) > 0.97 * max(len(once), len(twice)) > 100


@pytest.mark.parametrize("zero", [0.0, -0.0, 1e-38, -1e-38, -1e-45])
def test_hits_exactly_on_the_seam_of_phi(config, zero):
    """Each frame has a track that is turned until one of its hits lies there; the last is straight along it."""
    frames = []
    for charge in (1, -1):
        rows = helix_hits(config, 1.5, 0.3, 0.0, charge)
        for number in range(len(rows)):
            point = rows[:, 0] + 1j * rows[:, 1]
            point *= -np.conj(point[number]) / abs(point[number])
            frames.append(np.column_stack([point.real, point.imag, rows[:, 2:]]))
            frames[-1][number, 1] = zero
    frames.append(np.column_stack([-abs(point), np.full(len(rows), zero), 0.3 * abs(point), rows[:, 3]]))
    tracks = run(from_rows(frames), config).tracks
    assert ak.num(tracks.hit_index).tolist() == [len(rows)] * len(frames)
    assert abs(tracks.phi[-1]) == pytest.approx(np.pi, abs=1e-5) and tracks.pt[-1] > 1000


def test_100_000_copies_of_one_hit(its2):
    hits = collision(its2)
    rows = np.stack(list(flat(hits).values()), axis=1)
    crowded = np.concatenate([rows, np.repeat(on_layer(its2, 3, 1.0, 2.0), 100_000, axis=0)])
    result, plain = run(from_rows([crowded, rows]), its2), run(hits, its2)
    assert result.frames.status.tolist() == [0, 0]
    assert result.tracks.pt[result.tracks.frame == 1].tolist() == plain.tracks.pt.tolist()
    stiff = set(hit_lists(plain.tracks[plain.tracks.pt > 0.3]))
    assert len(stiff & set(hit_lists(result.tracks))) >= 0.9 * len(stiff) > 10


@pytest.mark.parametrize("layer", [0, 1, 3, 6])
def test_a_noisy_chip_with_10_000_hits_in_a_square_centimetre(its2, layer):
    hits, rng = collision(its2), np.random.default_rng(layer)
    phi = 1 + rng.random(10_000) / its2.layers[layer].position
    result = run(with_extra(hits, on_layer(its2, layer, phi, rng.random(10_000))), its2)
    plain = run(hits, its2).tracks
    stiff = set(hit_lists(plain[plain.pt > 0.3]))
    assert len(stiff & set(hit_lists(result.tracks))) >= 0.8 * len(stiff) > 10
    assert len(result.tracks) <= len(plain) + 3


@pytest.mark.parametrize("size", [0.0, 1e-30, 1e6, 1e19, 3e38])
def test_hits_on_the_beam_axis_or_hugely_far_are_off_their_layer(config, size):
    hits = collision(config)
    points = [(size, 0, 0), (size, -size, size), (0, 0, size), (0, 0, -size), (0, 0, 60)]
    points += [(config.layers[0].position, 0, size)] * (size > 1)
    extra = [(*point, layer) for point in points for layer in range(len(config.layers))]
    result = run(with_extra(hits, extra), config)
    assert result.frames.n_off_layer.tolist() == [len(extra)]
    assert ak.array_equal(result.tracks, run(hits, config).tracks)


@st.composite
def garbage(draw):
    """Hits on their layers, from a few rays and a coarse grid, so that many are collinear, level or nearly equal."""
    preset = draw(st.sampled_from(sorted(CONFIGS)))
    config = CONFIGS[preset]
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    count, rays = draw(st.sampled_from([10, 60, 200])), draw(st.integers(1, 12))
    blur = draw(st.sampled_from([0.0, 1e-7, 1e-4, 1e-2, 1.0]))
    layer, ray = rng.integers(len(config.layers), size=count), rng.integers(rays, size=count)
    phi = (rng.integers(-4, 5, rays) * np.pi / 4)[ray] + blur * rng.normal(size=count)
    slope = rng.choice([0, 0, 1e-20, 0.5, -1, 3, -6], rays)[ray] + blur * rng.normal(size=count)
    low, high = np.array([own.depth for own in config.layers])[layer].T
    depth = low + (high - low) * rng.integers(3, size=count) / 2
    on_disc = np.array([own.is_disc for own in config.layers])[layer]
    r = np.where(on_disc, depth / np.where(slope == 0, 1, slope), depth)
    columns = {"x": r * np.cos(phi), "y": r * np.sin(phi), "z": np.where(on_disc, depth, r * slope)}
    if draw(st.booleans()):
        columns["sensor_phi"] = phi + rng.choice([0, np.pi / 2, np.pi, 1.0], count)
    return preset, framed({name: column.astype("f") for name, column in columns.items()} | {"layer": layer})


@settings(max_examples=60, deadline=None, derandomize=True, phases=[Phase.generate])
@given(garbage())
def test_garbage_gives_sound_output(case):
    preset, hits = case
    result = run(hits, LIMITED[preset], on_bad_frame="skip")
    assert result.frames.status[0] in (Status.OK, Status.PAST_LIMIT)
