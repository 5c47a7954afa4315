import pytest
from native_builds import compiler_command


@pytest.fixture(scope="session")
def compiler():
    return compiler_command()
