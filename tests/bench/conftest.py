import sys
from pathlib import Path

import pytest
from native_builds import compiler_command

import tracker
from tracker.io import frames_from_array

sys.path.append(str(Path(__file__).parents[2] / "benchmarks"))


@pytest.fixture(scope="session")
def few_frames(its2):
    return frames_from_array(tracker.simulate(its2, frames=6, seed=3, multiplicity=25, pileup=1, noise=3).hits, its2)


@pytest.fixture(scope="session")
def cxx():
    return compiler_command()
