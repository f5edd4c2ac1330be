import pytest

from tests.cluster.clusters import Cluster


@pytest.fixture(scope="session")
def _shared_cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture
def cluster(_shared_cluster):
    """With two workers, whatever an earlier test killed."""
    while len(_shared_cluster.pids) < 2:
        _shared_cluster.add_worker()
    return _shared_cluster
