import copy

import awkward as ak
import msgspec
import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from quality_files import SIGMA, made_up_result, take, write_trees

from tracker.cli import main
from tracker.quality._matching import pair_tracks
from tracker.quality.validation._validate import exact_differences


@pytest.fixture
def result():
    return made_up_result()


@pytest.fixture
def compare(tmp_path, capsys):
    def run(ours, *options, reference=None):
        paths = write_trees(tmp_path / "a.root", ours), write_trees(tmp_path / "b.root", reference or made_up_result())
        return main(["validate", *paths, *options]), capsys.readouterr().out

    return run


def test_equal_files_are_identical(result, compare):
    assert compare(result) == (0, "identical: 30 tracks, 3 vertices, 3 frames\n")


@pytest.mark.parametrize("options", [[], ["--tolerance"]])
def test_empty_results_compare(compare, options):
    empty = made_up_result(0)
    assert compare(empty, *options, reference=empty)[0] == 0
    assert compare(empty, *options)[0] == 1
    assert compare(made_up_result(), *options, reference=empty)[0] == 1


def test_last_bit_is_named_with_frame_track_field_and_values(result, compare):
    old = result["tracks"]["pt"][17]
    new = result["tracks"]["pt"][17] = np.nextafter(old, np.float32(9))
    code, text = compare(result)
    assert code == 1
    assert f"frame 1, track 17, pt: {new!s}, reference {old!s}" in text
    assert compare(result, "--tolerance")[0] == 0


def test_differences_in_lists_and_other_trees_are_named_in_row_order(result, compare):
    result["tracks"]["cov"][21, 4] = 1
    result["tracks"]["hit_index"][3].pop()
    result["vertices"]["z_error"][2] = 0.5
    result["frames"]["status"][0] = 2
    _, text = compare(result)
    expected = [
        "frame 0, track 3, hit_index: [21, 22, 23, 24, 25, 26], reference [21, 22, 23, 24, 25, 26, 27]",
        "frame 2, track 21, cov[4]: 1.0, reference 0.0",
        "frame 2, vertex 2, z_error: 0.5, reference 0.002",
        "frame 0, row 0, status: 2, reference 0",
    ]
    assert [line.strip() for line in text.splitlines() if line.startswith(" ")] == expected


def test_bits_decide_for_zeros_and_nan(result, compare):
    result["tracks"]["z0"][:2] = 0.0, np.nan
    reference = copy.deepcopy(result)
    assert compare(result, reference=reference)[0] == 0
    result["tracks"]["z0"][0] = -0.0
    assert "z0: -0.0, reference 0.0" in compare(result, reference=reference)[1]


def test_structure_is_compared(result, compare):
    result["tracks"] = take(result["tracks"], range(29))
    result["tracks"]["ndf"] = result["tracks"]["ndf"].astype(np.int64)
    result["tracks"]["extra"] = result["tracks"].pop("chi2")
    del result["frames"]
    code, text = compare(result)
    assert code == 1
    assert text.splitlines()[1:] == [
        "tracks: branch chi2 is missing",
        "tracks: branch extra is not in the reference",
        "tracks: 29 rows, reference 30",
        "tracks: branch ndf has type int64, reference int32",
        "  frame 2, track 29: the first that is missing",
        "frames: the tree is missing",
    ]


def test_config_is_only_a_hint(result, tmp_path, capsys):
    first = write_trees(tmp_path / "a.root", result, {"config": {"passes": [{"pt_min": 0.2}]}})
    second = write_trees(tmp_path / "b.root", result, {"config": {"passes": [{"pt_min": 0.3}]}})
    assert main(["validate", first, second]) == 0
    write_trees(tmp_path / "b.root", made_up_result(seed=1), {"config": {"passes": [{"pt_min": 0.3}]}})
    assert main(["validate", first, second]) == 1
    assert "passes.0.pt_min = 0.2, reference 0.3" in capsys.readouterr().out


def test_a_key_that_the_older_file_lacks_is_no_hint(result, its2, tmp_path, capsys):
    new = msgspec.to_builtins(msgspec.structs.replace(its2, score=type(its2.score)()))
    old = {table: keys for table, keys in new.items() if table != "score"}
    first = write_trees(tmp_path / "a.root", result, {"config": new})
    second = write_trees(tmp_path / "b.root", made_up_result(seed=1), {"config": old})
    assert main(["validate", first, second]) == 1
    assert "hint:" not in capsys.readouterr().out


def test_unreadable_files_exit_with_2(result, tmp_path, capsys):
    good = write_trees(tmp_path / "good.root", result)
    assert main(["validate", good, str(tmp_path / "absent.root")]) == 2
    del result["tracks"]["hit_index"]
    assert main(["validate", write_trees(tmp_path / "bare.root", result), good, "--tolerance"]) == 2
    odd = made_up_result()
    odd["vertices"]["z"] = [[1], [], [2]]
    assert main(["validate", write_trees(tmp_path / "odd.root", odd), good, "--tolerance"]) == 2
    errors = capsys.readouterr().err
    assert "odd.root: branch z of tree vertices must hold one number in each row" in errors
    assert "absent.root" in errors
    assert "bare.root: tree tracks has no branch hit_index" in errors


def test_tolerance_ignores_the_order_of_tracks_and_vertices(result, compare):
    result["tracks"] = take(result["tracks"], np.random.default_rng(0).permutation(30))
    result["vertices"] = take(result["vertices"], [2, 1, 0])
    result["tracks"]["vertex"] = 2 - result["tracks"]["vertex"]
    assert compare(result)[0] == 1
    assert compare(result, "--tolerance")[0] == 0


def test_tolerance_counts_lost_gained_and_moved(result, compare):
    tracks = result["tracks"]
    tracks["hit_index"][4] = [900, 901, 902, 903]
    tracks["hit_index"][5][-1] = 904
    tracks["z0"][6] += 0.5 * SIGMA[1]
    tracks["vertex"][7] = -1
    result["tracks"] = take(tracks, range(29))
    result["vertices"]["x"][1] += 0.001
    code, text = compare(result, "--tolerance")
    assert code == 1
    assert "tracks: 25 unchanged, 2 lost, 1 gained, 3 moved (hit_index 1, z0 1, vertex 1)" in text
    assert "vertices: 2 unchanged, 0 lost, 0 gained, 1 moved (x 1)" in text
    assert "2 moved (hit_index 1, vertex 1)" in compare(result, "--tolerance", "0.6")[1]


def test_tolerance_knows_that_phi_wraps(result, compare):
    reference = copy.deepcopy(result)
    result["tracks"]["phi"][0], reference["tracks"]["phi"][0] = np.pi, -np.pi
    assert compare(result, "--tolerance", reference=reference)[0] == 0


hit_lists = st.lists(st.lists(st.integers(0, 7), min_size=1, max_size=5, unique=True), min_size=1, max_size=8)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(hit_lists, hit_lists)
def test_pairing_is_greedy_by_overlap(ours, reference):
    overlaps = [
        (-len(set(a) & set(b)) / max(len(a), len(b)), i, j) for i, a in enumerate(ours) for j, b in enumerate(reference)
    ]
    expected = {}
    for overlap, i, j in sorted(overlaps):
        if overlap < -0.5 and i not in expected and j not in expected.values():
            expected[i] = j
    pairs, _ = pair_tracks(ak.Array({"hit_index": ours}), ak.Array({"hit_index": reference}))
    assert dict(zip(pairs.ours.tolist(), pairs.reference.tolist(), strict=True)) == expected


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.tuples(*[st.lists(st.integers(0, 1), max_size=2)] * 2), min_size=1, max_size=8))
def test_every_unequal_list_is_found(rows):
    ours, reference = (ak.values_astype(ak.Array({"hit_index": [[5], *side]}), int) for side in zip(*rows, strict=True))
    named = [line.split(",")[0] for line in exact_differences("tracks", ours, reference, 99) if line.startswith(" ")]
    assert named == [f"  track {row + 1}" for row, (a, b) in enumerate(rows) if a != b]
