"""Small inputs, and the bytes that an engine makes of them."""

from dataclasses import dataclass
from functools import cache, cached_property

import awkward as ak
import numpy as np
from stress import Stress, StressedEngine

import tracker
from tracker.data._results import concatenate
from tracker.io import frames_from_array
from tracker.pipeline import Engine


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


@cache
def case_named(name):
    return {
        "its2": lambda: simulated("its2", multiplicity=25, pileup=0.7, noise=3),
        "generic": lambda: simulated("generic", frames=3, multiplicity=60, noise=0.3),
        "sliced": lambda: simulated("its2", {"limits.unsliced_hits": 400}, frames=3, multiplicity=40, pileup=0.7),
        "steady": lambda: simulated("its2", frames=12, multiplicity=30),
        "degenerate": degenerate,
        "dense": lambda: simulated("its2", frames=2, multiplicity=1200, noise=30),
    }[name]()


def _scene(name, **settings):
    return lambda **more: case_named(name).check(**settings, **more)


SCENES_FOR_EVERY_KERNEL = [
    _scene("its2", stress=Stress(table_scale=0.01)),
    _scene("generic"),
    _scene("sliced"),
    _scene("degenerate", frames_per_batch=3, copy_rate=1e9),
    _scene("dense"),
]
