import os
import zipfile

import pytest
from hatchling.builders.wheel import WheelBuilder

from tests.helpers import ROOT, run_python

pytestmark = pytest.mark.slow


def test_the_wheel_works_outside_the_checkout(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    assert wheel.endswith("py3-none-any.whl")
    site = tmp_path / "site"
    zipfile.ZipFile(wheel).extractall(site)
    assert {p.parent.name for p in site.glob("*/py.typed")} == {"decomps", "metas"}
    code = f"""
        import torch, decomps
        assert decomps.__file__.startswith({str(site)!r})
        decomps.testing.assert_matches_eager(torch.pdist, torch.randn(4, 3))
        decomps.testing.assert_matches_eager(torch.erfinv, torch.rand(3) / 2)
        from decomps.inductor import policy
        assert policy.rows()
    """
    run_python(code, cwd=tmp_path, env={**os.environ, "PYTHONPATH": str(site)})
