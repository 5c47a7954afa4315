"""A layout that gives no passes."""

import msgspec
import numpy as np
import pytest
from detector_layouts import cylinder, disc, efficiency_and_fakes, flat, layout
from hypothesis import given, settings, strategies as st

import tracker
from tracker.cli import main
from tracker.config import config_from_builtins

REAL = {"resolution": [0.001, 0.001], "material": 0.005, "inefficiency": 0.02}
TOML = "field.bz = 2\nlayers = [{}]".format(
    ", ".join(
        f'{{shape = "cylinder", r = [{r}, {r}], z = [-40, 40], resolution = [0.001, 0.001], material = 0.005}}'
        for r in (3, 6, 12, 20, 30)
    )
)


def test_long_tracks_come_whole_and_once():
    barrel = [cylinder(r, 62.0, **REAL) for r in (1.2, 2.5, 3.75, 7.0, 12.0, 20.0, 30.0, 45.0, 60.0)]
    discs = [disc(side * z, (5.0, 70.0), **REAL) for side in (-1, 1) for z in (77, 100, 122, 150, 180, 220, 260, 300)]
    config = layout(barrel + discs, 2.0, passes=[], beam={}, material={})
    simulation = tracker.simulate(config, 6, multiplicity=150)
    efficiency, fakes = efficiency_and_fakes(simulation, config)
    assert efficiency > 0.98
    assert fakes < 0.005
    owner = flat(simulation.hits)["particle_id"]
    tracks = tracker.reconstruct(simulation.hits, config, backend="cpu", threads=1).tracks
    makers = [np.median(owner[rows]) for rows in tracks.hit_index.to_list()]
    assert len(set(makers)) > 0.997 * len(makers)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    st.lists(st.floats(0.5, 300), max_size=12),
    st.lists(st.floats(-400, 400), min_size=4, max_size=12),
    st.floats(0.001, 100),
)
def test_any_layout_gets_passes_that_can_be_stored(radii, heights, bz):
    config = layout([*map(cylinder, radii), *map(disc, heights)], bz, passes=[])
    assert config.passes
    assert config_from_builtins(msgspec.to_builtins(config)) == config


def test_a_stronger_field_raises_the_least_pt():
    weak, strong = (layout([cylinder(r) for r in (5, 20, 50, 100)], bz, passes=[]) for bz in (0.5, -4.0))
    assert strong.passes[0].pt_min == pytest.approx(1.5 * 0.003 * 4 * 100 / 2, rel=0.01)
    assert weak.passes[0].pt_min == 0.2


def test_inspect_shows_the_passes_and_where_they_come_from(tmp_path, capsys):
    (tmp_path / "few.toml").write_text(TOML)
    assert main(["inspect", "--config", str(tmp_path / "few.toml")]) == 0
    text = capsys.readouterr().out
    assert "derived" in text
    assert all(one.name in text for one in tracker.load_config(tmp_path / "few.toml").passes)
    assert main(["inspect", "--config", "its2"]) == 0
    assert "as the config gives them" in capsys.readouterr().out
    assert main(["inspect"]) == 2
