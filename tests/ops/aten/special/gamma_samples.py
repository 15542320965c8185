from tests.ops.aten.inputs import positive
from tests.sampling import call, opinfo, table_of

opinfo("lgamma", "aten.lgamma")
opinfo("digamma", "aten.digamma")


table_of({"lgamma digamma": lambda m: [*positive(m), call(m(m.a, low=-3.8, high=-3.2))]})
