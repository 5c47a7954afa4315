"""Making, changing and checking arrays of hits and tracks."""

import awkward as ak
import numpy as np

BEND = 0.00299792458  # 1/cm, for 1 GeV in 1 T


def flat(hits):
    return {name: ak.to_numpy(ak.flatten(hits[name])).copy() for name in hits.fields}


def framed(columns, counts=None):
    """Without `counts`, one frame."""
    counts = [len(columns["x"])] if counts is None else counts
    return ak.Array({name: ak.unflatten(np.asarray(column), counts) for name, column in columns.items()})


def changed(hits, **columns):
    return framed(flat(hits) | columns, ak.num(hits.x))


def kept(hits, mask):
    frame = np.repeat(np.arange(len(hits)), ak.num(hits.x))
    return framed(
        {name: column[mask] for name, column in flat(hits).items()}, np.bincount(frame[mask], None, len(hits))
    )


def hit_lists(tracks):
    return [tuple(hits) for hits in tracks.hit_index.tolist()]


def helix_hits(config, pt, eta, phi, charge, dca_xy=0.0, z0=0.0):
    """Exact crossings of a helix that meets no material, inside out, as rows of (x, y, z, layer)."""
    k, t = -charge * BEND * config.field.bz / pt, np.sinh(eta)
    crossings = []
    for number, layer in enumerate(config.layers):
        if layer.is_disc:
            path = (layer.position - z0) / t
        else:
            half_sine = abs(k) / 2 * np.sqrt((layer.position**2 - dca_xy**2) / (1 + k * dca_xy))
            path = 2 * np.arcsin(half_sine) / abs(k) if half_sine < 0.9 else -1
        point = np.exp(1j * phi) * (1j * dca_xy + (np.exp(1j * k * path) - 1) / (1j * k))
        z = z0 + t * path
        if 0 < path * abs(k) < 2 and layer.span[0] < (abs(point) if layer.is_disc else z) < layer.span[1]:
            crossings.append((path, point.real, point.imag, z, number))
    return np.array(sorted(crossings)).reshape(-1, 5)[:, 1:]


def from_rows(frames):
    """Hits from a table of (x, y, z, layer) for each frame."""
    x, y, z, layer = np.concatenate([np.empty((0, 4)), *frames]).T
    columns = {"x": x.astype("f"), "y": y.astype("f"), "z": z.astype("f"), "layer": layer.astype(int)}
    return framed(columns, np.array([len(rows) for rows in frames], int))


def assert_sound(result, hits, config):
    """What must hold of any output, whatever the hits."""
    tracks, columns = result.tracks, flat(hits)
    for table in (tracks, result.vertices):
        for name in table.fields:
            values = ak.to_numpy(ak.flatten(table[name], axis=None))
            assert np.isfinite(values).all(), name
            assert not np.signbit(values[values == 0]).any(), f"{name} holds -0"
    index, counts = ak.to_numpy(ak.flatten(tracks.hit_index)), ak.to_numpy(ak.num(tracks.hit_index))
    assert len(np.unique(index)) == len(index), "a hit is in two tracks"
    frame_of = np.repeat(np.arange(len(hits)), ak.num(hits.x))
    assert np.array_equal(frame_of[index], np.repeat(ak.to_numpy(tracks.frame), counts))
    assert ak.all(tracks.pt > 0) and ak.all(tracks.chi2 >= 0) and ak.all(abs(tracks.charge) == 1)
    assert ak.all(tracks.ndf == 2 * counts - 5)
    assert ak.all(tracks.cov[:, [0, 2, 5, 9, 14]] >= 0)
    attached = tracks[tracks.vertex >= 0]
    assert ak.all(result.vertices.frame[attached.vertex] == attached.frame)
    assert result.frames.n_tracks.tolist() == np.bincount(ak.to_numpy(tracks.frame), None, len(hits)).tolist()

    # Inside out means rising r on a cylinder, and between layers too; two hits on one disc go by z.
    x, y, z, layer = (columns[name][index] for name in ("x", "y", "z", "layer"))
    r = np.hypot(x - config.beam.x, y - config.beam.y)
    on_one_disc = (np.diff(layer) == 0) & np.array([config.layers[n].is_disc for n in layer[1:]], bool)
    step = np.where(on_one_disc, np.diff(np.abs(z)), np.diff(r))
    is_within_track = np.diff(np.repeat(np.arange(len(counts)), counts)) == 0
    assert (step[is_within_track] > -1e-5).all(), "hit_index is not inside out"
