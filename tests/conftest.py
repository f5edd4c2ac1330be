import itertools

import loky
import pytest
from hypothesis import settings

from vfl_crypto.paillier.keys import generate_key

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


def pytest_xdist_auto_num_workers():
    """One more than the cores, since the tests of frozen parties mostly wait."""
    return min(8, loky.cpu_count() + 1)


@pytest.fixture(scope="session")
def key():
    return generate_key(2048)


@pytest.fixture(scope="session")
def _few_keys(key):
    return itertools.cycle([key, *(generate_key(2048) for _ in range(3))])


@pytest.fixture(autouse=True)
def _reuse_keys(request, monkeypatch):
    """A key and its tables cost more than the rest of a small job."""
    if not request.node.get_closest_marker("fresh_keys"):
        keys = request.getfixturevalue("_few_keys")
        for module in ("bin_sums", "column_products", "padded_sums", "sums.schemes"):
            monkeypatch.setattr(f"vfl_crypto.{module}.generate_key", lambda bits: next(keys))


@pytest.fixture(autouse=True)
def _own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("VFL_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("no_grpc_proxy", "127.0.0.1")
