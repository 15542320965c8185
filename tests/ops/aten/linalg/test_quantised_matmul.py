import os

import pytest
import torch

from tests.exactness import assert_identical_when_lowered
from tests.helpers import run_python


def test_integer_sums_beyond_float32_are_exact():
    a, b = (torch.randint(100, 128, shape, dtype=torch.int8) for shape in [(3, 4001), (4001, 5)])
    assert assert_identical_when_lowered(torch._int_mm, a, b).min() > 2**24


@pytest.mark.slow
@pytest.mark.parametrize("capability", ["default", "avx2"])
def test_int4_weights_follow_the_vector_width(capability):
    if capability == "avx2" and not torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        pytest.skip("this CPU has no AVX2")
    code = """
        import torch
        from decomps.testing import Harness

        weight = torch.randint(16, (112, 64), dtype=torch.int32)
        packed = torch._convert_weight_to_int4pack_for_cpu(weight, 1)
        check, rest = Harness(trace=False).check, (packed, 32, torch.rand(2, 112, 2))
        assert check("_convert_weight_to_int4pack_for_cpu", weight, 1) == "matched"
        assert check("_weight_int4pack_mm_for_cpu", torch.randn(3, 64), *rest) == "matched"
    """
    run_python(code, env=os.environ | {"ATEN_CPU_CAPABILITY": capability})
