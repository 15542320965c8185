import pytest
import torch

from decomps.inductor import local_policy, policy


@pytest.fixture
def policy_file(monkeypatch, tmp_path):
    """Where the backend looks for local rows. Nothing is there yet."""
    file = tmp_path / "policy.json"
    monkeypatch.setenv(local_policy.VARIABLE, str(file))
    policy.rows.cache_clear()
    yield file
    policy.rows.cache_clear()


@pytest.fixture
def two_threads():
    """Loops for one thread are compiled differently, and cannot race."""
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(1)
