import contextlib
import itertools

import pytest


@pytest.fixture(scope="session")
def _few_keys(key):
    """No test here has two key holders, and each further key needs its own tables."""
    return itertools.repeat(key)


@pytest.fixture(autouse=True)
def _leave_blas_alone(monkeypatch):
    """Finding the BLAS libraries costs more than a small sum, and these roles use none."""
    monkeypatch.setattr(
        "vfl._session.session.threadpool_limits", lambda *_, **__: contextlib.nullcontext()
    )
