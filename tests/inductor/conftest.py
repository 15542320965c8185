import pytest

from decomps.inductor import local_policy, policy


@pytest.fixture
def policy_file(monkeypatch, tmp_path):
    """Where the backend looks for local rows. Nothing is there yet."""
    file = tmp_path / "policy.json"
    monkeypatch.setenv(local_policy.VARIABLE, str(file))
    policy.rows.cache_clear()
    yield file
    policy.rows.cache_clear()
