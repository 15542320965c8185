import pytest
import torch

from decomps.inductor import policy
from decomps.inductor.policy import local as local_policy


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
    """LoopNest for one thread are compiled differently, and cannot race."""
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def _fresh_dynamo():
    """Tests compile the same functions under different policies, which Dynamo has no guard for."""
    torch._dynamo.reset()
