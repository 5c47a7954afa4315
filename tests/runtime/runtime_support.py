"""Small inputs, and the bytes that an engine makes of them."""

from dataclasses import dataclass
from functools import cache, cached_property, partial
from pathlib import Path

import awkward as ak
import numpy as np
from stress import StressedEngine

import tracker
from tracker import stages
from tracker.data._results import concatenate
from tracker.io import frames_from_array
from tracker.pipeline import Engine
from tracker.pipeline._filters import FILTERED_TABLES


@dataclass(frozen=True)
class Case:
    config: object
    hits: object

    @cached_property
    def frames(self):
        return frames_from_array(self.hits, self.config)

    @cached_property
    def serial(self):
        """The reference: one stream, one thread."""
        output = self.run(schedule="serial", threads=1, graph=False, on_bad_frame="skip")
        return as_bytes(output)

    def engine(self, **settings):
        engine = StressedEngine if "stress" in settings else Engine
        return engine(self.config, **{"backend": "cpu", "threads": 2} | settings)

    def run(self, **settings):
        with self.engine(**settings) as engine:
            return self.through(engine)

    def through(self, engine):
        return concatenate(list(engine.process([self.frames])))

    def check(self, **settings):
        """Assert that these settings give the serial bytes. Returns the engine, which is closed."""
        with self.engine(**settings) as engine:
            assert self.differences(self.through(engine)) == [], settings
        return engine

    def differences(self, output):
        return [name for name, value in as_bytes(output).items() if value != self.serial[name]]


def as_bytes(output):
    columns = {f"{tree}.{name}": column for tree, table in output.tables.items() for name, column in table.items()}
    return {name: column.tobytes() for name, column in columns.items()} | {"skipped": output.skipped}


def simulated(preset, overrides=None, frames=4, **settings):
    config = tracker.load_config(preset, overrides)
    case = Case(config, tracker.simulate(config, frames, seed=7, **settings).hits)
    assert case.serial["tracks.hit_index"], "a case without tracks shows nothing"
    return case


def degenerate():
    """What simulation never makes: exact ties, straight tracks, copies, zeros of either sign, and empty layers."""
    config = tracker.load_config("its2")
    places = [
        (layer.position * cosine, layer.position * sine, layer.position * slope, number)
        for number, layer in enumerate(config.layers)
        for cosine, sine in [(1.0, 0.0), (-1.0, 0.0), (-1.0, -0.0), (-0.0, 1.0), (0.6, -0.8), (1.0, 1e-42)]
        for slope in [0.0, -0.0, 0.5, -0.5]
    ]
    frames = [places, [], places[:1], places[::2] * 3, [place for place in places if place[3] != 1], []]
    columns = dict(zip(["x", "y", "z", "layer"], np.array([row for rows in frames for row in rows]).T, strict=True))
    columns["layer"] = columns["layer"].astype(int)
    case = Case(config, ak.unflatten(ak.zip(columns), [len(rows) for rows in frames]))
    assert case.serial["tracks.hit_index"]
    return case


def with_errors_of_hits():
    """On barrels and discs. Some hits have none, and take their layer's."""
    case = simulated("generic", frames=1, multiplicity=40, error_spread=2)
    hits = ak.with_field(case.hits, case.hits.sigma_u * (case.hits.layer % 3 > 0), "sigma_u")
    hits = ak.with_field(hits, 0.1 * np.sin(hits.y) * (hits.layer % 2), "tilt_v")
    return Case(case.config, ak.with_field(hits, 0.02 * np.sin(hits.x), "strip_angle"))


def uneven():
    """Small frames, among which lie a larger one, a sliced one, an empty one and one past the limit of hits."""
    config = tracker.load_config("its2", {"limits.unsliced_hits": 1500, "limits.hits": 3000})
    small, *others = (
        tracker.simulate(config, frames, seed=7, multiplicity=tracks, pileup=0).hits
        for frames, tracks in [(12, 20), (1, 120), (1, 300), (1, 700)]
    )
    parts = [small[:3], others[0], small[3:6], others[1], small[:1, :0], small[6:9], others[2], small[9:]]
    case = Case(config, ak.concatenate([part[["x", "y", "z", "layer", "sensor_phi"]] for part in parts]))
    assert len(case.serial["skipped"]) == 1
    return case


_BENT = {
    "field.solenoid": {"radius": 60.0, "length": 120.0},
    "beam.x": 0.03,
    "beam.dx_dz": 2e-3,
    "beam.dy_dz": -1e-3,
    "fit.mass": 0.493677,
}

# Together these must reach every kernel, and should reach every branch. Each runs on the emulated GPU, in the PTX
# interpreter, on every CPU build, and under the checks of declarations and races. So a new feature adds a line here.
_STRIPS = Path(__file__).parents[2] / "docs/examples/strips.toml"

SMALL_CASES = {
    "its2": lambda: simulated("its2", multiplicity=25, pileup=0.7, noise=3),
    "generic": lambda: simulated("generic", frames=3, multiplicity=60, noise=0.3),
    "sliced": lambda: simulated("its2", {"limits.unsliced_hits": 400}, frames=3, multiplicity=40, pileup=0.7),
    "degenerate": degenerate,
    "solenoid and tilted beam": lambda: simulated("its2", _BENT, frames=2, multiplicity=40),
    "errors of hits": with_errors_of_hits,
    "stereo strips and derived passes": lambda: simulated(str(_STRIPS), frames=1, multiplicity=8),
    "field off": lambda: simulated("its2", {"field.bz": 0}, frames=1, multiplicity=15),
    "no preliminary vertices": lambda: simulated("its2", {"vertexing.layers": []}, frames=2, multiplicity=15),
}
_OTHER_CASES = {
    "steady": lambda: simulated("its2", frames=12, multiplicity=30),
    "uneven": uneven,
    "dense": lambda: simulated("its2", frames=2, multiplicity=1200, noise=30),
}


@cache
def case_named(name):
    return (SMALL_CASES | _OTHER_CASES)[name]()


def stiff(rows):
    return abs(rows["curvature"]) < 0.004


def filtered_result(case, backend):
    """With a filter that drops some rows on each table that takes one."""
    result = tracker.reconstruct(case.hits, case.config, backend, filters=dict.fromkeys(FILTERED_TABLES, stiff))
    return [result.tracks.to_list(), result.vertices.to_list()]


def results_of_stages(case, backend):
    """Of every function of `tracker.stages`: given the table before it, and given plain hit indices."""
    hits, config = case.hits, case.config
    call = partial(_stage, hits=hits, config=config, backend=backend)
    tables = {"index": call("index"), "vertices": call("vertices")}
    given = tables["vertices"]
    for name in _CHAIN:
        if name in stages.__all__:
            given = tables[name] = call(name, given)
    assert tables.keys() == set(stages.__all__) - {"fit"}, "_CHAIN must have every stage"
    assert len(given), "a case without tracks shows nothing"
    tables["unused"] = call("index", used=given)
    tables["cells of pairs"] = call("cells", tables["tracklets"].hit_index.tolist())
    for name, tracks in [("fit", given), ("fit of lists", given.hit_index.tolist())]:
        tables[name] = call("fit", tracks).tracks
    return {name: table.to_list() for name, table in tables.items()}


_CHAIN = ("tracklets", "cells", "roads", "follow", "select")


def _stage(name, *given, hits, config, **options):
    return getattr(stages, name)(hits, config, *given, **options)
