"""What `FlopCounterMode` counts for the jagged products: two FLOPs for each multiplication.

Only shapes are known, so values beyond a row's `max_L` count too. A wrapper reaches the counter
only in inference mode, and then in place of its leaf.
"""

import math
from collections.abc import Sequence
from typing import Any

from metas.registry import flops

Shape = Sequence[int]


@flops("fbgemm.jagged_dense_bmm", "fbgemm.jagged_dense_bmm_forward")
def dense_bmm(x_values: Shape, _offsets: Shape, y: Shape, *_: Any, **__: Any) -> int:
    return 2 * math.prod(x_values) * y[2]


@flops("fbgemm.jagged_jagged_bmm", "fbgemm.jagged_jagged_bmm_forward")
def jagged_bmm(x_values: Shape, y_values: Shape, *_: Any, **__: Any) -> int:
    return 2 * math.prod(x_values) * y_values[1]


@flops("fbgemm.batched_dense_vec_jagged_2d_mul", "fbgemm.batched_dense_vec_jagged_2d_mul_forward")
def vec_mul(_v: Shape, a_values: Shape, *_: Any, **__: Any) -> int:
    return 2 * math.prod(a_values)


@flops("fbgemm.batched_dense_vec_jagged_2d_mul_backward")
def vec_mul_backward(_grad: Shape, _v: Shape, a_values: Shape, *_: Any, **__: Any) -> int:
    return 4 * math.prod(a_values)
