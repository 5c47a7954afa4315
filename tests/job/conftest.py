import pytest
from job_support import sample_hits, write_hits


@pytest.fixture
def hits(tmp_path):
    """Twelve pp frames."""
    return write_hits(tmp_path / "in" / "hits.root", sample_hits())


@pytest.fixture
def out(tmp_path):
    """An empty directory."""
    (tmp_path / "out").mkdir()
    return tmp_path / "out"
