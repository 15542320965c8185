import pytest

from decomps.verify import cuda


@pytest.fixture(autouse=True)
def _stand_ins():
    cuda.install()
