"""Small hit files in each layout, made from the sample."""

import csv
import gzip
from functools import cache
from pathlib import Path

import awkward as ak
import numpy as np
import pyarrow as pa
import uproot
from pyarrow import parquet

from tracker import load_config
from tracker.io.hits._hits import open_hits

SAMPLE = Path(__file__).parents[2] / "sample_data" / "its2_sample.root"
FIXTURES = Path(__file__).parents[1] / "fixtures"
ITS2 = load_config("its2")
GENERIC = load_config("generic")
COLUMNS = ("x", "y", "z", "layer", "sensor_phi")


def its2(**settings):
    return load_config("its2", {f"input.{key}": value for key, value in settings.items()})


def generic(**settings):
    return load_config("generic", {f"input.{key}": value for key, value in settings.items()})


@cache
def _sample():
    with uproot.open(SAMPLE) as file:
        return ak.to_packed(file["hits"].arrays([*COLUMNS, "particle_id"], entry_stop=12))


def sample(names=COLUMNS):
    """Returns the first twelve frames of the sample, as jagged columns."""
    return {name: _sample()[name] for name in names}


def flat(array):
    return ak.to_numpy(ak.flatten(array, axis=None))


def one_row_per_hit(columns, frame="frame"):
    ids = np.repeat(np.arange(len(columns["x"])), ak.num(columns["x"]))
    return {frame: ids} | {name: flat(column) for name, column in columns.items()}


def with_value(column, frame, hit, value):
    values = flat(column).astype(np.float64 if isinstance(value, float) else np.int64)
    values[ak.sum(ak.num(column)[:frame]) + hit] = value
    return ak.unflatten(values, ak.num(column))


def add_tree(file, name, columns, rntuple=False, step=None):
    """`step` entries go into each basket or cluster."""
    columns = {key: ak.Array(value) for key, value in columns.items()}
    count = len(next(iter(columns.values())))
    if rntuple:
        tree = file.mkrntuple(name, ak.zip(columns, depth_limit=1).layout.form)
    else:
        tree = file.mktree(name, {key: value.type.content for key, value in columns.items()})
    for start in range(0, count, step or max(count, 1)):
        tree.extend({key: ak.to_packed(value[start : start + (step or count)]) for key, value in columns.items()})


def write(path, columns, tree="hits", *, rntuple=False, step=None, others=None, **options):
    with uproot.recreate(path, **options) as file:
        add_tree(file, tree, columns, rntuple, step)
        for name, table in (others or {}).items():
            add_tree(file, name, table, rntuple)
    return str(path)


def write_csv(path, columns):
    with (gzip.open if str(path).endswith(".gz") else open)(path, "wt", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow(columns)
        writer.writerows(zip(*(np.asarray(column).tolist() for column in columns.values()), strict=True))
    return str(path)


def write_parquet(path, columns):
    """Writes plain Arrow types, as programs other than Awkward do."""
    arrays = {name: own.tolist() if isinstance(own, ak.Array) else own for name, own in columns.items()}
    parquet.write_table(pa.table(arrays), path)
    return str(path)


def streamed(path, config=ITS2, **options):
    """Returns all that the reconstruction gets from a file, joined over the chunks."""
    with open_hits(path, config) as source:
        return joined(list(source.frames(**options)))


def joined(runs):
    def join(values):
        return np.concatenate([np.empty(0, np.int8), *values])

    names = [name for name in COLUMNS if all(name in run.columns for run in runs)]
    return {name: join(run.columns[name] for run in runs) for name in names} | {
        "ids": join(run.ids for run in runs),
        "counts": join(np.diff(run.offsets) for run in runs),
        "index": join(
            run.first_hit + np.arange(len(run.x)) if run.hit_index is None else run.hit_index for run in runs
        ),
        "faults": {int(run.ids[number]): cause for run in runs for number, cause in run.faults.items()},
    }


def expected(columns=None):
    columns = columns or sample()
    counts = ak.to_numpy(ak.num(columns["x"]))
    values = {name: flat(column) for name, column in columns.items()}
    return values | {"ids": np.arange(len(counts)), "counts": counts, "index": np.arange(counts.sum()), "faults": {}}


def generic_hits(per_layer=5):
    """Returns points in mm on each layer of the generic detector, with the volume and layer that ACTS gives it."""
    groups = [(8, 4), (13, 4), (17, 2), (7, 7), (9, 7), (12, 6), (14, 6), (16, 6), (18, 6)]
    labels = np.array([(volume, 2 * step + 2) for volume, count in groups for step in range(count)])
    random = np.random.default_rng(1)
    layer = random.permutation(np.repeat(np.arange(len(labels)), per_layer))
    r, z = (random.uniform(*np.array([getattr(GENERIC.layers[n], axis) for n in layer]).T) * 10 for axis in "rz")
    phi = random.uniform(-np.pi, np.pi, len(layer))
    volume_id, layer_id = labels[layer].T.astype(np.uint64)
    geometry_id = volume_id << np.uint64(56) | layer_id << np.uint64(36) | np.uint64(113 << 8 | 1)
    position = {"x": r * np.cos(phi), "y": r * np.sin(phi), "z": z}
    return position | {"layer": layer, "volume_id": volume_id, "layer_id": layer_id, "geometry_id": geometry_id}


def as_records(columns):
    """Turns dotted names into the nested records of an RNTuple."""
    groups = {}
    for name, values in columns.items():
        head, _, rest = name.partition(".")
        groups.setdefault(head, {})[rest] = values
    return {
        head: fields[""] if "" in fields else ak.zip(as_records(fields), depth_limit=2)
        for head, fields in groups.items()
    }
