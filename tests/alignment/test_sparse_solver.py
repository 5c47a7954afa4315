"""The sparse solver gives what the dense one gives, and the equations do not grow with the tracks."""

from contextlib import closing

import numpy as np
import pytest
from alignment_support import simulated, true_table

from tracker.alignment import _solver
from tracker.alignment._bodies import Bodies
from tracker.alignment._equations import NormalEquations
from tracker.alignment._finding import widened
from tracker.alignment._fit import Fit
from tracker.alignment._tracks import blocks_of
from tracker.detector import magnetic_field
from tracker.io import SpillFile, frames_from_array
from tracker.pipeline import track_finder


@pytest.fixture(scope="module")
def problem(its2):
    """Two sectors of the outermost layer are switched off."""
    simulation, config = simulated(its2, 40, 1, 0.002, modules=(20, 1), pt=(1, 20)), widened(its2, 0.001)
    frames, table = frames_from_array(simulation.hits, its2), true_table(simulation)
    frames = frames.only(~np.isin(frames.optional["module"], [125, 133]))
    frames, bodies = frames.with_columns({}, hit_index=None), Bodies.of(table, np.zeros((1, 3)))
    output = track_finder(1)(config, frames)
    blocks = list(
        blocks_of(output, frames, frames.optional["module"], len(table), bodies, config, magnetic_field(its2))
    )
    with closing(SpillFile("test")) as file:

        def equations(times=1):
            own = NormalEquations(bodies.n_leaves, file)
            for _ in range(times):
                own.add(blocks, output.entries["vertices"], its2.beam.sigma_xy, is_near=False)
            return own

        yield bodies, equations


def test_conjugate_gradients_give_the_constants_and_errors_of_the_dense_matrix(problem, its2, monkeypatch):
    bodies, equations = problem
    results = []
    monkeypatch.setattr(Fit, "_measure_sizes", lambda *_: None)
    for fit in (Fit(bodies, its2.layers, has_straight_tracks=False) for _ in range(2)):
        fit.sizes[bodies.layer >= 0] /= 20
        fit.step(equations())
        results.append((fit.finish()[bodies.modules], fit.motions[bodies.modules], fit.weak))
        monkeypatch.setattr(_solver, "_ALL_DENSE", 0)
        monkeypatch.setattr(_solver, "_DENSE", 22)
    (errors, dense, weak), (rough, sparse, rough_weak) = results
    assert [own.error for own in rough_weak] == pytest.approx([own.error for own in weak], rel=0.05)
    assert [own.is_held for own in rough_weak] == [own.is_held for own in weak]
    assert np.std(dense / errors) > 1.5
    assert 0 < np.std((sparse - dense) / errors) < 0.2
    assert np.quantile(rough / errors, [0.05, 0.5, 0.95]) == pytest.approx(1, abs=0.25)


def test_a_module_without_tracks_moves_with_its_group(problem, its2):
    bodies, equations = problem
    fit = Fit(bodies, its2.layers, has_straight_tracks=False)
    fit.step(equations())
    group = bodies.parent[[125]]
    whole = (bodies.to_total @ fit.own.ravel()).reshape(-1, 6)
    assert np.abs(whole[group]).max() > 1e-4
    assert fit.motions[125] == pytest.approx(bodies.carried(np.array([125]), group)[0] @ whole[group[0]], abs=1e-6)


def test_no_track_sees_a_shift_of_the_whole_detector_with_its_beam(problem):
    bodies, equations = problem
    own, leaves = equations(), np.arange(bodies.n_leaves)
    motions = bodies.carried(leaves, np.full_like(leaves, bodies.n_modules))[..., [0, 1, 2, 5]].reshape(-1, 4)
    inner = motions * np.repeat(bodies.layer[leaves] == 0, 6)[:, None]
    whole, part = ((steps * own.times(steps)).sum(axis=0) for steps in (motions, inner))
    assert np.abs(whole / part).max() < 1e-5


def test_more_tracks_take_no_more_room(problem):
    _, equations = problem
    once, often = equations(), equations(3)
    assert often.half.data.nbytes == once.half.data.nbytes
    assert often.gradient == pytest.approx(3 * once.gradient)
