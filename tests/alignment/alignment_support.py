"""Small tables and simulations for the tests of the alignment."""

import struct
from pathlib import Path

import awkward as ak
import numpy as np

import tracker
from tracker.alignment_table import AlignmentTable, table_text

FIXTURE = Path(__file__).parents[1] / "fixtures" / "alignment_table_1" / "alignment.csv"
GRID = (8, 1)


def simulated(config, frames, seed, size=0.02, **options):
    return tracker.simulate(config, frames, seed, misalignment=size, **{"modules": GRID} | options)


def true_table(simulation):
    """Return the table that undoes a simulation's displacements, in the right-handed frames that a table has."""
    modules, config = simulation.modules, simulation.config
    centre = np.stack([np.asarray(modules[name], float) for name in "xyz"], axis=1)
    layer, z = np.asarray(modules.layer, np.int64), np.array([0, 0, 1.0])
    radial = centre * [1, 1, 0] / np.hypot(*centre.T[:2])[:, None]
    is_disc = np.array([own.is_disc for own in config.layers])[layer, None]
    axes = np.stack([np.cross(z, radial), np.where(is_disc, radial, z), np.where(is_disc, -z, radial)], axis=1)
    constants = np.stack([np.asarray(modules[name], float) for name in ("du", "dv", "dw", "ru", "rv", "rw")], axis=1)
    constants[:, 2::3] *= np.where(is_disc, -1, 1)
    radius, length = np.hypot(*centre.T[:2]), np.array([own.length for own in config.layers])[layer]
    half_size = np.stack([0.4 * radius, length / 2, 0.1 * radius], axis=1)
    counts = np.full(len(layer), 100.0)
    ids = np.asarray(modules.module, np.int64)
    return AlignmentTable(ids, layer, centre, axes, half_size, constants, 0 * constants, counts, counts)


def saved(table, path):
    path.write_text(table_text(table, []))
    return path


def reconstructed(hits, config):
    return tracker.reconstruct(hits, config, backend="cpu", threads=1)


def width(values):
    return np.ptp(np.quantile(np.asarray(values), [0.1587, 0.8413])) / 2


def curvature_errors(result, simulation):
    """Return fitted - true q/pT of the tracks above 0.5 GeV."""
    owner = np.asarray(ak.flatten(simulation.hits.particle_id))[np.asarray(result.tracks.hit_index[:, 1])]
    true = simulation.particles[owner[owner >= 0]]
    true_q_over_pt = np.asarray(true.charge / np.hypot(true.px, true.py))
    errors = np.asarray(result.tracks.charge / result.tracks.pt)[owner >= 0] - true_q_over_pt
    return errors[np.abs(true_q_over_pt) < 2]


def mille_records(path):
    """Yield each record as a list of (residual, {index: derivative}, sigma, {label: derivative})."""
    data, place = Path(path).read_bytes(), 0
    while place < len(data):
        count = struct.unpack_from("i", data, place)[0] // 2
        values = np.frombuffer(data, np.float32, count, place + 4).tolist()
        numbers = np.frombuffer(data, np.int32, count, place + 4 + 4 * count).tolist()
        place += 4 + 8 * count
        assert (values[0], numbers[0]) == (0, 0)
        zeros = [at for at in range(1, count) if not numbers[at]] + [count]

        def pairs(start, stop, numbers=numbers, values=values):
            return dict(zip(numbers[start + 1 : stop], values[start + 1 : stop], strict=True))

        yield [
            (values[first], pairs(first, second), values[second], pairs(second, end))
            for first, second, end in zip(zeros[:-1:2], zeros[1::2], zeros[2::2], strict=True)
        ]
    assert place == len(data)
