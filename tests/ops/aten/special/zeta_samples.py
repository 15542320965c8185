from tests.sampling import call, opinfo, table_of

opinfo("special.zeta", "aten.special_zeta.default")
opinfo("polygamma.polygamma_n_0", "aten.polygamma")


table_of(
    {
        "polygamma": lambda m: [call(n, m(m.a, m.b, low=0.5, high=4)) for n in (2, 1, 0, 3)],
        "special_zeta.default": lambda m: [call(m(m.a, m.b, low=1.2, high=5), m(m.b, low=0.5))],
        "special_zeta.self_scalar": lambda m: [call(s, m(m.a, low=0.5)) for s in (2.5, 3)],
        "special_zeta.other_scalar": lambda m: [call(m(m.a, low=1.2, high=5), q) for q in (2.5, 3)],
    }
)
