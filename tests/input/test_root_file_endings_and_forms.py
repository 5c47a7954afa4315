"""A ROOT file is refused if its writer did not finish, and is never called corrupt if it did."""

import shutil

import pytest
import uproot
from input_files import FIXTURES, SAMPLE, streamed

from tracker import TrackerError
from tracker.cli import main
from tracker.io.formats._root import RootFile

ENDINGS = FIXTURES / "endings"
TRACKS = SAMPLE.with_name("its2_sample_reference.root")


@pytest.mark.parametrize("when", ["before_autosave", "at_autosave", "after_autosave", "after_write", "in_update"])
def test_the_file_of_a_killed_writer_is_refused(when):
    with pytest.raises(TrackerError, match=rf"killed_{when}\.root: the file was not closed.*hadd"):
        streamed(ENDINGS / f"killed_{when}.root")


@pytest.mark.parametrize("padding", [b"", bytes(5), bytes(4096)])
def test_bytes_past_the_end_of_a_closed_file_do_no_harm(padding, tmp_path):
    data = (ENDINGS / "closed_with_leftovers.root").read_bytes()
    end = uproot.ReadOnlyFile(ENDINGS / "closed_with_leftovers.root").fEND
    assert end < len(data)
    (tmp_path / "hits.root").write_bytes(data[:end] + padding if padding else data)
    assert streamed(tmp_path / "hits.root")["counts"].tolist() == [7] * 30


def test_truth_and_tracks_files_must_be_closed_too(tmp_path, capsys):
    killed = ENDINGS / "killed_after_write.root"
    later_baskets = killed.read_bytes()[uproot.ReadOnlyFile(killed).fEND :]
    with open(tracks := shutil.copy(TRACKS, tmp_path), "ab") as file:  # noqa: PTH123
        file.write(later_baskets)
    truth = ["--truth", SAMPLE, "--config", "its2", "--set", f"input.particles={killed}"]
    for words in (["validate", tracks, TRACKS], ["evaluate", tracks], ["evaluate", TRACKS, *truth]):
        assert main(list(map(str, words))) == 2
        assert "was not closed" in capsys.readouterr().err


@pytest.mark.parametrize(
    "name",
    [
        *(f"root_forms.root:{tree}" for tree in ("unsplit_object", "unsplit_vector", "list_per_layer")),
        *("root_forms.root:double32", "root_forms.root:leaflist_of_arrays"),
        *("offset_map.root:counted_arrays", "offset_map.root:vectors"),
    ],
)
def test_rarer_forms_give_the_hits_of_their_macro(name):
    got, counts = streamed(f"{FIXTURES}/{name}"), [7, 21, 14, 28]
    assert (got["ids"].tolist(), got["counts"].tolist()) == ([100, 101, 102, 103], counts)
    assert got["z"].tolist() == [hit / 4 - 3 for count in counts for hit in range(count)]
    assert got["layer"].tolist() == [7 * hit // count for count in counts for hit in range(count)]


def test_a_form_that_cannot_be_read_is_named_with_its_remedy():
    file = RootFile(str(FIXTURES / "offset_map.root"))
    with pytest.raises(TrackerError, match=r"'hits' is stored in a way .* leaf list n/I:x\[n\]/F\. Write each leaf"):
        file.table("varying_leaflist").reader("hits")
    file.close()
