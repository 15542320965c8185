import torch

from tests.sampling import call, samples

KEYS, WIDTHS = [["a", "b"], ["c", "d"]], [[2, 3], [4, 1]]
# The second leaves a key out, and has one thrice.
GROUPINGS = [[["d", "a"], ["b", "c"]], [["c", "a"], ["b", "a"], ["a"]]]


def pooled(m):
    return [m(m.b, sum(widths)) for widths in WIDTHS]


@samples("fbgemm.regroup_keyed_tensor")
def regroupings(m):
    for groups in GROUPINGS:
        yield call(pooled(m), KEYS, WIDTHS, groups)


@samples("fbgemm.kt_regroup_arguments")
def plans(m):
    for groups in GROUPINGS:
        yield call(m(m.b, 5), KEYS, WIDTHS, groups)


@samples("fbgemm.permute_multi_embedding", "fbgemm.permute_multi_embedding_function")
def planned_regroupings(m):
    for groups in GROUPINGS:
        tensors = pooled(m)
        yield call(
            tensors, *torch.ops.fbgemm.kt_regroup_arguments(tensors[0], KEYS, WIDTHS, groups)
        )


@samples("fbgemm.permute_multi_embedding_function")
def reversed_regroupings(m):
    for (_, permutes, in_shapes, out_shapes, widths), _ in planned_regroupings(m):
        grads = [m(m.b, width) for width in widths]
        yield call(grads, permutes, out_shapes, in_shapes, in_shapes.tolist(), True)
