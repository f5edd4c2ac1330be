import pytest

from tests.network.sites import Site


@pytest.fixture
def bank(tmp_path):
    return Site(tmp_path / "bank", "bank")


@pytest.fixture
def bureau(tmp_path, bank):
    site = Site(tmp_path / "bureau", "bureau")
    site.trust(bank)
    return site


@pytest.fixture
def started():
    """Takes a process, and ends it after the test."""
    processes = []
    yield lambda process: processes.append(process) or process
    for process in processes:
        process.kill()
        with process:
            pass
