"""The config of a hits file, for where the user has named none."""

import os
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from tracker.config import Config, Input, conditions_set_by, load_config, preset_names
from tracker.errors import TrackerError
from tracker.io.formats._paths import PathName
from tracker.io.hits._hits import open_hits
from tracker.io.hits._plausibility import CHECKED_HITS, CheckedHits, PresetFit, best_preset
from tracker.io.hits._recorded import recorded_config
from tracker.io.hits._source import open_input
from tracker.io.hits._survey import labelled_source

_DEFAULT_PRESET = "its2"


def config_for(path: PathName, overrides: Mapping[str, Any] | None = None) -> Config:
    """Return the config that a hits file records, as those of `simulate` do, with `overrides` applied.

    A file that records none gets the preset `its2` if the overrides state the field, and is refused otherwise.

    >>> config = tracker.config_for("hits.root")
    >>> tracker.reconstruct(tracker.read_hits("hits.root", config), config)
    """
    if (recorded := recorded_config(path, overrides)) is not None:
        return recorded
    config = load_config(_DEFAULT_PRESET, overrides)
    if "field.bz" in conditions_set_by(overrides or {}):
        return config
    if preset := preset_for(path, config.input):
        advice = (
            f"The hits fit the preset {preset.name}: add {preset.options} if the field is its {preset.bz:+g} T "
            "along z, and also --set field.bz=TESLA or --set field.map=FILE if it is not"
        )
    else:
        advice = (
            "The hits fit no preset: write a config with `tracker init HITS -o my.toml --set field.bz=TESLA`, "
            "and add --config my.toml"
        )
    raise unknown_field(path, advice)


def unknown_field(path: PathName, advice: str) -> TrackerError:
    return TrackerError(
        f"{os.fspath(path)}: does not record its magnetic field, and the field cannot be measured from hits. {advice}"
    )


def preset_for(path: PathName, settings: Input) -> PresetFit | None:
    """Return the preset that fits the first hits of a file best, to advise a user. The file is read once."""
    with open_input(path, settings) as opened:
        source = labelled_source(*opened)
        mapping = source.mapping
        checked = CheckedHits.of(source.first_rows(CHECKED_HITS), mapping.unit, mapping.layers)
    return best_preset(checked, mapping.layout.name)


def fitting_preset(path: PathName, settings: Input | None = None) -> tuple[str, Config]:
    """The first on whose layers the hits lie. `settings` take the place of its `[input]` table."""
    failures = []
    for name in sorted(preset_names(), key=lambda name: name != _DEFAULT_PRESET):
        config = load_config(name)
        config = replace(config, input=settings or config.input)
        try:
            with open_hits(path, config):
                return name, config
        except TrackerError as error:
            failures.append(str(error))
    advice = "" if len(set(failures)) == 1 else ". The tracks record no config and no preset fits, so pass --config"
    raise TrackerError(failures[0] + advice)
