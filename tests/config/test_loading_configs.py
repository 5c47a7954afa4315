"""Configs load from presets and files, and what is wrong with one is said in the user's notation."""

import dataclasses
import json
import re
import tomllib
from pathlib import Path

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from tracker import Config, TrackerError, load_config
from tracker.config import CellularPass, FollowingPass, Pass, config_from_builtins
from tracker.config._load import PRESETS, preset_names
from tracker.physics import PION_MASS

ITS2 = load_config("its2")


def refusal(*arguments):
    with pytest.raises(TrackerError) as caught:
        load_config(*arguments)
    return str(caught.value)


@pytest.mark.parametrize("name", preset_names())
def test_presets_survive_the_trip_through_json(name):
    config = load_config(name, {"input.layer_labels": [[8, 2], [8, 4]], "input.layer": ["a", "b[0:4]"]})
    assert config_from_builtins(json.loads(json.dumps(msgspec.to_builtins(config)))) == config


def test_the_default_mass_of_a_pass_is_the_pions():
    assert Pass("any", 1.0, 4).mass == round(PION_MASS, 4)


def test_a_seed_chooses_the_algorithm_and_each_has_only_its_own_keys():
    table = {"name": "one", "pt_min": 0.2, "min_hits": 6, "min_score": 12, "shortfall": 2, "seed_score": -3}
    config = load_config("its2", {"passes": [table, table | {"name": "two", "seed": [0, 1, 2]}]})
    cellular, following = (settings.algorithm for settings in config.passes)
    assert (type(cellular), cellular.road_hits, cellular.road_score, cellular.shortfall) == (CellularPass, 6, 12, 2)
    assert (type(following), following.road_hits, following.road_score) == (FollowingPass, 3, -3)
    keys = set(Pass.__struct_fields__)
    assert keys - set(dataclasses.asdict(cellular)) == {"seed", "seed_hits", "seed_score"}
    assert keys - set(dataclasses.asdict(following)) == {"shortfall"}
    # A tracks file records each table as it was written.
    assert msgspec.to_builtins(config)["passes"][1]["shortfall"] == 2


def test_the_manual_has_every_key():
    docs = Path(__file__).parents[2] / "docs"
    for table, keys in msgspec.to_builtins(ITS2).items():
        text = (docs / ("input.md" if table == "input" else "configuration.md")).read_text()
        prefix = "" if table in ("input", "layers", "passes") else f"{table}."
        for key in keys[0] if isinstance(keys, tuple) else keys:
            assert f"`{prefix}{key}`" in text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_saved_on_windows_load(encoding, tmp_path):
    text = "# 20 µm\n" + (PRESETS / "its2.toml").read_text("utf-8")
    (tmp_path / "my.toml").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert load_config(tmp_path / "my.toml") == ITS2


def test_extends_merges_tables_replaces_arrays_and_is_relative_to_the_file(tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/base.toml").write_text('extends = "its2"\nbeam = {x = 0.1, sigma_z = 7}\nmaterial.tubes = []')
    (tmp_path / "site/run.toml").write_text('extends = "base.toml"\nbeam.x = 0.2')
    assert load_config(tmp_path / "site/run.toml") == load_config(
        "its2", {"beam.x": 0.2, "beam.sigma_z": 7, "material.tubes": []}
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('extends = "my.toml"', "leads back to it"),
        ('extends = "ist2"', "extends ist2: no such file or preset (did you mean its2?)"),
        ("extends = 3", "extends must be a preset's name or a path"),
        ('[field]\nextends = "its2"', "it belongs at the top"),
        ('extends = "its2"\n[feild]\nbz = 1', "unknown key feild.bz (did you mean field.bz?)"),
        ('extends = "its2"\nbz = 1', "unknown key bz (did you mean field.bz?)"),
        ('extends = "its2"\n[[passes]]\nname = "a"', "passes.0.pt_min is missing"),
        (
            "field.bz = 1",
            'layers is missing; to change only some settings of a preset, start the file with extends = "its2"',
        ),
        ("[field]\nbz = 0,5", "not valid TOML"),
        ("\n# 20 µm", "line 2 is not UTF-8"),
    ],
)
def test_a_bad_file_is_named_with_key_and_cause(text, cause, tmp_path):
    (tmp_path / "my.toml").write_text(text, "latin-1")
    message = refusal(tmp_path / "my.toml")
    assert message.startswith(str(tmp_path / "my.toml"))
    assert cause in message


def test_what_is_no_config_at_all(tmp_path):
    assert "did you mean generic?" in refusal("Generik")
    assert "cannot be read" in refusal(tmp_path)
    assert "not from dict" in refusal({})


def test_overrides_pick_by_number_name_or_star_and_take_numpy_values():
    last = ITS2.passes[-1].name
    overrides = {"field.bz": np.float32(-0.25), "passes.0.min_hits": np.int64(6), f"passes.{last}.pt_min": 1}
    overrides |= {
        "layers.*.alignment": 0.002,
        "layers[1].resolution": np.array([0.1, 0.2]),
        "layers.1.resolution.0": 0.3,
    }
    config = load_config("its2", overrides)
    assert (config.field.bz, config.passes[0].min_hits, config.passes[-1].pt_min) == (-0.25, 6, 1.0)
    assert {layer.alignment for layer in config.layers} == {0.002}
    assert [layer.resolution for layer in config.layers[:2]] == [ITS2.layers[0].resolution, (0.3, 0.2)]
    assert load_config("its2") == ITS2


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("field.Bz", 1, "unknown key field.Bz (did you mean field.bz?)"),
        ("passes.0.ptmin", 1, "(did you mean passes.0.pt_min?)"),
        ("passes.compete.pt_min", 1, "passes has no 'compete' (did you mean complete?)"),
        ("layers.7.alignment", 0, "layers has no '7'; use 0 to 6, * for all"),
        ("field.bz.x", 1, "field.bz is a single value"),
        ("field.bz", "strong", "field.bz is 'strong', but must be a number"),
        ("field.bz", True, "field.bz is true, but must be a number"),
        ("field.bz", float("nan"), "field.bz is nan, but must be a finite number"),
        ("layers.2.r", [1, float("inf")], "layers.2.r.1 is inf"),
        ("field.bz", 1e-4, "bz must be 0, which finds straight tracks, or at least 0.001 T"),
        ("layers.3.material", -1, "layers.3.material is -1, but must be a number >= 0"),
        ("layers.0.shape", "disk", "(did you mean disc?), but must be one of cylinder, disc"),
        ("input.unit", "inch", "must be one of cm, m, mm, um"),
        ("input.layer", "cellID[12:8]", "must be a range within [0:64]"),
        ("input", {"first_layer": 1, "layer_by_position": True}, "keep one"),
    ],
)
def test_a_bad_override_is_explained(key, value, cause):
    assert cause in refusal("its2", {key: value})


def _keys(node, path=()):
    for step, item in node.items() if isinstance(node, dict) else enumerate(node if isinstance(node, tuple) else ()):
        yield ".".join(map(str, (*path, step)))
        yield from _keys(item, (*path, step))


KEYS = st.sampled_from(list(_keys(msgspec.to_builtins(ITS2))))
SCALARS = st.none() | st.booleans() | st.integers() | st.integers(0, 8) | st.floats() | st.text(max_size=4) | st.dates()
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner), max_leaves=4
)
OVERRIDES = st.dictionaries(
    KEYS | KEYS.map(lambda key: re.sub(r"\d+", "*", key)) | st.text(max_size=8), VALUES, max_size=3
)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(OVERRIDES)
def test_any_override_gives_a_config_or_a_tracker_error(overrides):
    try:
        config = load_config("its2", overrides)
    except TrackerError as error:
        assert "`$" not in str(error)
    else:
        assert isinstance(config, Config)
        assert config_from_builtins(msgspec.to_builtins(config)) == config


@pytest.mark.parametrize("name", ["its2", "generic"])
def test_a_config_of_the_first_release_opens_whole(name):
    path = Path(__file__).parents[1] / "fixtures" / "release_0_1_0" / f"{name}.toml"

    def assert_holds(loaded, stored):
        if isinstance(stored, dict):
            for key, value in stored.items():
                assert_holds(getattr(loaded, key), value)
        elif isinstance(stored, list):
            for pair in zip(loaded, stored, strict=True):
                assert_holds(*pair)
        else:
            assert loaded == stored

    assert_holds(load_config(path), tomllib.loads(path.read_text()))
