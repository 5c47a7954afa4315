"""Reading holds little, decompresses once, counts past 2^31, and smears the same in any chunks."""

import subprocess
import sys
import tracemalloc
from collections import Counter
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
import uproot
from input_files import (
    GENERIC,
    ITS2,
    SAMPLE,
    expected,
    generic,
    generic_hits,
    its2,
    one_row_per_hit,
    sample,
    streamed,
    write,
)
from numpy.testing import assert_allclose, assert_equal

from tracker.detector._smearing import normal_deviates
from tracker.io.formats import _bytes
from tracker.io.formats._blocks import ColumnReader
from tracker.io.formats._column import Column
from tracker.io.formats._table import Table
from tracker.io.hits._framing import FramePerEntry
from tracker.io.hits._hits import open_hits


@pytest.mark.parametrize(("step", "ahead"), [(None, range(0)), (3, range(0)), (3, range(2**30))])
def test_each_basket_is_decompressed_once(step, ahead, tmp_path, monkeypatch):
    monkeypatch.setattr("tracker.io.formats._blocks._WORTH_A_THREAD", ahead)
    path, reads, basket = write(tmp_path / "hits.root", sample(), step=step), Counter(), _bytes._read
    monkeypatch.setattr(
        _bytes, "_read", lambda file, places, sizes: reads.update(places) or basket(file, places, sizes)
    )
    assert_equal(streamed(path, chunk_hits=1, threads=2), expected())
    del reads[0]  # The header is read for our checks, and again by uproot.
    assert set(reads.values()) == {1}


@pytest.mark.parametrize("chunk_hits", [1, 300, 10**6])
@pytest.mark.parametrize("threads", [1, 3])
def test_baskets_of_vectors_that_root_wrote_are_read_as_uproot_reads_them(chunk_hits, threads, monkeypatch):
    monkeypatch.setattr("tracker.io.formats._blocks._WORTH_A_THREAD", range(2**30))
    path = Path(__file__).parents[1] / "fixtures" / "vectors.root"
    read = streamed(path, chunk_hits=chunk_hits, threads=threads)
    with uproot.open(path) as file:
        assert file["hits/x"].num_baskets > 2
        for name, column in file["hits"].arrays(how=dict).items():
            assert_equal(read[name], ak.flatten(column).to_numpy().astype(read[name].dtype))
            assert_equal(read["counts"], ak.num(column).to_numpy())


@pytest.mark.parametrize("form", ["tree", "rntuple", "flat"])
@pytest.mark.slow
def test_memory_does_not_grow_with_the_file(form, tmp_path):
    def peak(copies):
        columns = {name: ak.concatenate([column] * copies) for name, column in sample().items()}
        columns, step = (one_row_per_hit(columns), 20_000) if form == "flat" else (columns, 48)
        path = write(tmp_path / f"{copies}.root", columns, rntuple=form == "rntuple", step=step, compression=None)
        tracemalloc.start()
        with open_hits(path, ITS2) as source:
            assert sum(len(run.x) for run in source.frames(chunk_hits=50_000)) == copies * len(expected()["x"])
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    assert peak(160) < 1.3 * peak(40)


class HugeTable(Table):
    """It has four frames of 2^30 hits, which take no memory, and then a frame of three hits."""

    def _open(self, column):
        def load(entry, _end):
            count = 2**30 if entry < 4 else 3
            return Column(np.broadcast_to(np.float32(2.3), count), np.array([0, count]))

        return ColumnReader(range(6), load, is_jagged=True)


def test_hit_indices_pass_2_to_the_32():
    framing = FramePerEntry(HugeTable("huge.root", "hits", ["x"], 5), [{"x": "x"}], None)
    assert [rows.first_hit for rows in framing.rows(0, 5, 1000)] == [n * 2**30 for n in range(5)]
    assert next(framing.rows(4, 5, 1000)).index().tolist() == [2**32, 2**32 + 1, 2**32 + 2]


def test_counts_and_identity(tmp_path):
    with open_hits(write(tmp_path / "hits.root", sample()), ITS2) as first:
        assert (first.n_frames, first.n_hits, first.notes) == (12, len(expected()["x"]), [])
    with open_hits(tmp_path / "hits.root", ITS2) as same:
        assert same.identity == first.identity
    with open_hits(write(tmp_path / "hits.root", sample() | {"z": -sample()["z"]}), ITS2) as changed:
        assert changed.identity != first.identity


def test_the_native_layout_loads_no_reader_of_csv_or_truth():
    code = "import sys, tracker; tracker.read_hits(sys.argv[1], tracker.load_config()); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code, SAMPLE], text=True).split()
    assert "tracker.io.formats._root" in modules
    assert not {"tracker.io.formats._csv", "tracker.io.truth._truth", "tracker.io.truth._podio_links"} & set(modules)


def test_smearing_depends_on_seed_and_hit_index_alone(tmp_path):
    path = write(tmp_path / "hits.root", sample())
    whole = streamed(path, its2(smear=True, seed=1))
    assert_equal(streamed(path, its2(smear=True, seed=1), chunk_hits=1), whole)
    assert_equal(streamed(path, its2(smear=True, seed=1), start=5)["x"], whole["x"][whole["counts"][:5].sum() :])
    assert np.mean(streamed(path, its2(smear=True, seed=2))["z"] != whole["z"]) > 0.95


def test_deviates_are_those_of_splitmix64_in_plain_integers():
    def mix(state):
        state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        state = (state ^ state >> 27) * 0x94D049BB133111EB % 2**64
        return state ^ state >> 31

    seed, counter = 2**63 - 1, 2**40 + 7
    words = [mix((mix(seed) + (6 * counter + n) * 0x9E3779B97F4A7C15) % 2**64) for n in range(1, 7)]
    total = sum(word >> shift & 0xFFFF for word in words for shift in (0, 16, 32, 48))
    assert normal_deviates(seed, np.array([counter]))[0] == (total - 12 * 65535) / np.sqrt(2 * (2**32 - 1))


def test_smearing_has_each_layers_resolution_within_its_surface(tmp_path):
    hits = generic_hits(per_layer=400)
    path = write(tmp_path / "hits.root", {name: [hits[name]] for name in ("x", "y", "z", "layer")})
    true, smeared = streamed(path, generic(unit="mm")), streamed(path, generic(unit="mm", smear=True))
    dx, dy, dz = (smeared[axis].astype(float) - true[axis] for axis in "xyz")
    phi = np.arctan2(hits["y"], hits["x"])
    du, dr = dy * np.cos(phi) - dx * np.sin(phi), dx * np.cos(phi) + dy * np.sin(phi)
    is_disc = hits["layer"] >= 10
    pulls = (
        np.c_[du, np.where(is_disc, dr, dz)] / np.array([layer.resolution for layer in GENERIC.layers])[hits["layer"]]
    )
    for chosen in (is_disc, ~is_disc):
        assert_allclose(np.cov(pulls[chosen].T), np.eye(2), atol=0.08)
    assert np.abs(np.where(is_disc, dz, dr)).max() < 2e-5
