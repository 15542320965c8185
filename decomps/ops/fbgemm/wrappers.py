"""FBGEMM's wrappers. Export keeps them whole, so they need entries as well as composites."""

from typing import Any

from decomps.blocks.delegating import call_composite
from decomps.core.registry import decomposition


@decomposition("fbgemm.batched_dense_vec_jagged_2d_mul", "fbgemm.dense_to_jagged", use_meta=False)
@decomposition("fbgemm.kt_regroup_arguments", use_meta=False)
@decomposition("fbgemm.jagged_1d_to_dense", "fbgemm.jagged_2d_to_dense", use_meta=False)
@decomposition("fbgemm.jagged_dense_bmm", use_meta=False)
@decomposition("fbgemm.jagged_dense_dense_elementwise_add_jagged_output", use_meta=False)
@decomposition("fbgemm.jagged_dense_elementwise_mul", "fbgemm.jagged_index_select", use_meta=False)
@decomposition("fbgemm.jagged_jagged_bmm", "fbgemm.jagged_softmax", use_meta=False)
@decomposition("fbgemm.jagged_to_padded_dense", use_meta=False)
@decomposition("fbgemm.permute_2D_sparse_data_input1D", use_meta=False)
@decomposition("fbgemm.permute_multi_embedding", "fbgemm.regroup_keyed_tensor", use_meta=False)
@decomposition("fbgemm.permute_multi_embedding_function", use_meta=False)
@decomposition("fbgemm.permute_pooled_embs_auto_grad", use_meta=False)
@decomposition("fbgemm.stacked_jagged_1d_to_dense", use_meta=False)
@decomposition("fbgemm.stacked_jagged_2d_to_dense", use_meta=False)
def wrapper(*args: Any, **kwargs: Any) -> Any:
    """The ops that do the work; see composites.py and regrouping.py in metas/ops/fbgemm."""
    return call_composite(*args, **kwargs)
