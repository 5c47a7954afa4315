"""Records the preset `its2` in the sample, in place of the config that it has. Its trees are not touched."""

from pathlib import Path

import uproot

import tracker
from tracker.io.hits._recorded import RECORD, record_config

SAMPLE = Path(__file__).parents[1] / "sample_data" / "its2_sample.root"

if __name__ == "__main__":
    with uproot.open(SAMPLE) as file:
        frames = file["hits"].num_entries
    with uproot.update(SAMPLE) as file:
        del file[RECORD]
    record_config(SAMPLE, tracker.load_config("its2"), frames)
