"""The core ops whose entries give way to a user's without a reason.

Backends have had to lower these themselves, and their calls of `register` must keep working.
"""

from decomps.core import registry

_OPS = """
    abs alias amin argmax argmin as_strided avg_pool2d avg_pool2d_backward avg_pool3d bitwise_not
    bitwise_or.Tensor bitwise_xor.Tensor ceil clamp clamp.Tensor constant_pad_nd convolution
    convolution_backward copy diagonal elu empty.memory_format empty_strided flip floor full_like
    ge.Tensor gt.Tensor hardtanh index.Tensor index_put index_select isinf isnan le.Tensor
    leaky_relu log10 log2 logical_and logical_not logical_or logical_xor masked_scatter max.dim
    max_pool2d_with_indices max_pool2d_with_indices_backward max_pool3d_with_indices maximum min.dim
    minimum native_dropout ne.Tensor neg nonzero prod prod.dim_int randn randperm reciprocal relu
    repeat round rsqrt scalar_tensor scatter.value scatter_reduce.two select.int sigmoid sign
    slice_scatter sort split_with_sizes squeeze.dims sub.Tensor topk trunc unsqueeze
"""

registry.giving_way.update(f"aten.{name}{'.default' * ('.' not in name)}" for name in _OPS.split())
