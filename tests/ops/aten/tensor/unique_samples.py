from tests.ops.aten.inputs import ties
from tests.sampling import call, declines, opinfo, table_of

opinfo("unique", "aten.unique_dim", "aten._unique2")
opinfo("unique_consecutive", "aten.unique_consecutive")


def uniques(m, *first):
    return [call(ties(m, m.d + 1, 2, 1), *first, flag, flag) for flag in (True, False)]


table_of(
    {
        "_unique": lambda m: [call(ties(m, m.a, m.b), True, flag) for flag in (True, False)],
        "_unique2": lambda m: [*uniques(m, True), call(m(m.d), True, False, True)],
        "unique_dim": lambda m: [*uniques(m, 0, True), call(ties(m, 2, 9), -1, True, True, True)],
        "unique_dim_consecutive": lambda m: uniques(m, 0),
        "unique_consecutive": lambda m: [*uniques(m), call(ties(m, 2, 9), True, True, -1)],
    }
)


declines(
    "an empty tensor", "aten.unique_consecutive", "aten.unique_dim", "aten.unique_dim_consecutive"
)
