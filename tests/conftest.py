import pytest
from hypothesis import settings

from vfl_crypto.paillier.keys import generate_key

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def key():
    return generate_key(2048)


@pytest.fixture(autouse=True)
def _own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("VFL_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("no_grpc_proxy", "127.0.0.1")
