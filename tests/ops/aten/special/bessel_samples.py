from tests.ops.aten.inputs import in_range, positive
from tests.sampling import opinfo, table_of

opinfo("i0", "aten.i0")


table_of(
    {
        "i0 special_i0e special_i1 special_i1e special_airy_ai": in_range,
        "special_modified_bessel_i0 special_modified_bessel_i1": in_range,
        "special_spherical_bessel_j0": in_range,
        "special_bessel_j0 special_bessel_j1": in_range,
        "special_modified_bessel_k0 special_modified_bessel_k1": positive,
        "special_bessel_y0 special_bessel_y1": positive,
        "special_scaled_modified_bessel_k0 special_scaled_modified_bessel_k1": positive,
    }
)
