import functools

from tests.ops.aten.inputs import in_range
from tests.sampling import opinfo, table_of

opinfo("erfc", "aten.erfc")
opinfo("erfinv", "aten.erfinv")


table_of(
    {
        "erfc special_erfcx special_log_ndtr": functools.partial(in_range, low=-2.0, high=2.0),
        "erfinv": functools.partial(in_range, low=-0.9, high=0.9),
        "special_ndtri": functools.partial(in_range, low=0.05, high=0.95),
    }
)
