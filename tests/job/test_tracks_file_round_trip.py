import json

import awkward as ak
import numpy as np
import pytest
import uproot
from hypothesis import given, settings, strategies as st
from job_support import SAMPLE, TREES, read_whole

from tracker import TrackerError
from tracker.data._results import RESULT_TABLES, Output
from tracker.io import TracksWriter

TRACK_TYPES, VERTEX_TYPES, FRAME_TYPES = (
    {column.name: column.dtype for column in RESULT_TABLES[tree].columns if not column.is_list} for tree in TREES
)


def random_output(seed, n_tracks, n_vertices):
    rng = np.random.default_rng(seed)

    def table(types, n):
        return {name: rng.uniform(0, 1e6, (n, *dtype.shape)).astype(dtype.base) for name, dtype in types.items()}

    counts = rng.integers(3, 12, n_tracks).astype(np.int32)
    tracks = table(TRACK_TYPES, n_tracks) | {"vertex": rng.integers(-1, n_vertices, n_tracks)}
    hit_index = rng.integers(0, 2**40, counts.sum())
    tables = (
        tracks | {"nhit_index": counts, "hit_index": hit_index},
        table(VERTEX_TYPES, n_vertices),
        table(FRAME_TYPES, 2),
    )
    return Output(dict(zip(TREES, tables, strict=True)))


def write(path, outputs, cluster_bytes=1, provenance=None):
    with TracksWriter(path, cluster_bytes, threads=3) as writer:
        for output in outputs:
            writer.append(output)
        writer.finish(provenance or {})
    return path


@settings(derandomize=True, max_examples=20, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 3)), max_size=14), st.sampled_from([1, 9000, 10**6]))
def test_rows_read_back_however_they_fall_into_baskets(tmp_path_factory, sizes, cluster_bytes):
    outputs = [random_output(seed, *size) for seed, size in enumerate(sizes)]
    file = read_whole(write(tmp_path_factory.mktemp("rows") / "tracks.root", outputs, cluster_bytes))

    for tree, types in zip(TREES, (TRACK_TYPES, VERTEX_TYPES, FRAME_TYPES), strict=True):
        for name, dtype in types.items():
            column = ak.to_numpy(getattr(file, tree)[name])
            assert (column.dtype, column.shape[1:]) == (dtype.base, dtype.shape)
            if name != "vertex":
                assert column.tolist() == [row for output in outputs for row in getattr(output, tree)[name].tolist()]
    assert ak.num(file.tracks.hit_index).tolist() == [n for output in outputs for n in output.hit_counts]
    assert ak.flatten(file.tracks.hit_index).tolist() == [hit for output in outputs for hit in output.hit_index]
    own_vertex = [None if v < 0 else o.vertices["z"][v] for o in outputs for v in o.tracks["vertex"]]
    assert [None if v < 0 else file.vertices.z[v] for v in file.tracks.vertex.tolist()] == own_vertex


def test_a_basket_may_need_several_compressed_blocks(tmp_path):
    output = random_output(0, 320_000, 1)
    output.hit_index[:] = 7
    with uproot.open(write(tmp_path / "tracks.root", [output], 10**8)) as file:
        hits = file["tracks/hit_index"]
        assert hits.compressed_bytes < 2**24 < hits.basket_uncompressed_bytes(0)
        assert np.array_equal(ak.flatten(hits.array()), output.hit_index)
        assert np.array_equal(file["tracks/cov"].array(library="np"), output.tracks["cov"])
        assert file["tracks/nhit_index"].member("fLeaves")[0].member("fMaximum") == output.hit_counts.max()


def test_trees_are_ttrees_of_plain_leaves(tmp_path):
    with uproot.open(write(tmp_path / "tracks.root", [random_output(0, 5, 1)])) as file:
        assert file.classnames(cycle=False) == dict.fromkeys(TREES, "TTree") | {"provenance": "TObjString"}
        assert {branch.classname for tree in TREES for branch in file[tree].branches} == {"TBranch"}
        assert file["tracks"]["cov"].typename == "float[15]"


def test_a_newer_format_is_refused(tmp_path):
    path = write(tmp_path / "tracks.root", [], provenance={"format_version": 2, "program_version": "9.0"})
    with pytest.raises(TrackerError, match=r"tracks.root: has format version 2, from tracker 9.0.*upgrade"):
        read_whole(path)


def test_another_programs_file_may_lack_trees(tmp_path):
    with uproot.recreate(tmp_path / "peer.root") as file:
        file["tracks"] = {"pt": np.ones(3)}
        file["provenance"] = json.dumps(["not", "ours"])
    file = read_whole(tmp_path / "peer.root")
    assert (file.tracks.pt.tolist(), file.vertices, file.frames, file.provenance) == ([1, 1, 1], None, None, None)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: b"", "is empty"),
        (lambda data: b"x,y\n1,2\n", "is not a ROOT file"),
        (lambda data: data[:50], "truncated"),
        (lambda data: data[:-1], "truncated"),
        (lambda data: SAMPLE.read_bytes(), "no tree 'tracks'"),
    ],
)
def test_a_damaged_file_is_named_with_the_cause(tmp_path, damage, cause):
    path = write(tmp_path / "tracks.root", [random_output(0, 500, 1)])
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(TrackerError, match=f"tracks.root: .*{cause}"):
        read_whole(path)
