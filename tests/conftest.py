import os
from pathlib import Path

import pytest

import tracker
from tracker.runtime._cpu import CpuDevice
from tracker.runtime._cuda import CudaDevice, NoGpuError

SAMPLE_DATA = Path(__file__).parents[1] / "sample_data"

if "address" in os.environ.get("TRACKER_SANITIZE", ""):
    CpuDevice.takes_one_block = False  # so that the sanitizer sees where each buffer ends


def pytest_collection_modifyitems(items):
    needing = [item for item in items if item.get_closest_marker("gpu")]
    if not needing:
        return
    try:
        CudaDevice().close()
    except NoGpuError as error:
        for item in needing:
            item.add_marker(pytest.mark.skip(reason=f"needs a GPU: {error}"))


@pytest.fixture(scope="session")
def its2():
    return tracker.load_config("its2")


@pytest.fixture(scope="session")
def sample_hits():
    """60 pp frames, then two Pb-Pb frames."""
    return tracker.read_hits(SAMPLE_DATA / "its2_sample.root", tracker.load_config("its2"))
