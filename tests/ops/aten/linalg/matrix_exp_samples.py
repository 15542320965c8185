from tests.ops.aten.inputs import regular, squares
from tests.sampling import call, opinfo, table_of

opinfo("matrix_exp", "aten.linalg_matrix_exp")


table_of({"linalg_matrix_exp": lambda m: [call(regular(m, *shape)) for shape in squares(m)]})
