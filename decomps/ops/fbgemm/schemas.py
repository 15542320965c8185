"""The signatures of the FBGEMM ops that have entries, as release 1.8 has them."""

_TEXT = """
asynchronous_complete_cumsum(Tensor t_in) -> Tensor
asynchronous_exclusive_cumsum(Tensor t_in) -> Tensor
asynchronous_inclusive_cumsum(Tensor t_in) -> Tensor
batched_dense_vec_jagged_2d_mul(Tensor v, Tensor a_values, Tensor a_offsets) -> Tensor
batched_dense_vec_jagged_2d_mul_backward(Tensor grad_output, Tensor v, Tensor a_values, Tensor
    a_offsets) -> (Tensor, Tensor)
batched_dense_vec_jagged_2d_mul_forward(Tensor v, Tensor a_values, Tensor a_offsets) -> Tensor
dense_embedding_codegen_lookup_function(Tensor dev_weights, Tensor weights_offsets, Tensor
    D_offsets, SymInt total_D, SymInt max_D, Tensor hash_size_cumsum, int total_hash_size_bits,
    Tensor indices, Tensor offsets, int pooling_mode, Tensor? indice_weights, Tensor?
    feature_requires_grad, int output_dtype=0, Tensor? B_offsets=None, Tensor?
    vbe_output_offsets_feature_rank=None, Tensor? vbe_B_offsets_rank_per_feature=None, SymInt
    max_B=-1, SymInt max_B_feature_rank=-1, SymInt vbe_output_size=-1, bool mixed_D=True) ->
    Tensor
dense_to_jagged(Tensor dense, Tensor[] x_offsets, SymInt? total_L=None) -> (Tensor, Tensor[])
dense_to_jagged_forward(Tensor dense, Tensor[] x_offsets, SymInt? total_L=None) -> Tensor
expand_into_jagged_permute(Tensor permute, Tensor input_offset, Tensor output_offset, SymInt
    output_size) -> Tensor
int_nbit_split_embedding_codegen_lookup_function(Tensor dev_weights, Tensor uvm_weights, Tensor
    weights_placements, Tensor weights_offsets, Tensor weights_tys, Tensor D_offsets, SymInt
    total_D, int max_int2_D, int max_int4_D, int max_int8_D, int max_float16_D, int max_float32_D,
    Tensor indices, Tensor offsets, int pooling_mode, Tensor? indice_weights, int output_dtype=1,
    Tensor? lxu_cache_weights=None, Tensor? lxu_cache_locations=None, int? row_alignment=None,
    int? max_float8_D=0, int? fp8_exponent_bits=-1, int? fp8_exponent_bias=-1) -> Tensor
invert_permute(Tensor permute) -> Tensor
jagged_1d_to_dense(Tensor values, Tensor offsets, SymInt max_sequence_length, int padding_value)
    -> Tensor
jagged_1d_to_truncated_values(Tensor values, Tensor lengths, int max_truncated_length) -> Tensor
jagged_2d_to_dense(Tensor values, Tensor offsets, SymInt max_sequence_length) -> Tensor
jagged_dense_bmm(Tensor x_values, Tensor x_offsets, Tensor y, int max_L) -> (Tensor, Tensor)
jagged_dense_bmm_forward(Tensor x_values, Tensor x_offsets, Tensor y, int max_L) -> Tensor
jagged_dense_dense_elementwise_add_jagged_output(Tensor x_values, Tensor[] x_offsets, Tensor y_0,
    Tensor y_1) -> (Tensor, Tensor[])
jagged_dense_dense_elementwise_add_jagged_output_forward(Tensor x_values, Tensor[] x_offsets,
    Tensor y_0, Tensor y_1) -> Tensor
jagged_dense_elementwise_add(Tensor x_values, Tensor[] x_offsets, Tensor y) -> Tensor
jagged_dense_elementwise_add_jagged_output(Tensor x_values, Tensor[] x_offsets, Tensor y) ->
    (Tensor, Tensor[])
jagged_dense_elementwise_mul(Tensor x_values, Tensor[] x_offsets, Tensor y) -> (Tensor, Tensor[])
jagged_dense_elementwise_mul_backward(Tensor grad_output, Tensor[] x_offsets, Tensor y, Tensor
    x_values) -> (Tensor, Tensor)
jagged_dense_elementwise_mul_forward(Tensor x_values, Tensor[] x_offsets, Tensor y) -> Tensor
jagged_index_add_2d_forward(Tensor values, Tensor indices, Tensor input_offsets, Tensor
    output_offsets, int num_dense_input_rows, int num_output_rows) -> Tensor
jagged_index_add_2d_forward_v2(Tensor values, Tensor indices, Tensor input_offsets, Tensor
    output_offsets, SymInt num_output_rows, SymInt num_dense_input_rows) -> Tensor
jagged_index_select(Tensor values, Tensor lengths, Tensor indices, int?
    num_dense_output_rows=None) -> Tensor[]
jagged_index_select_2d_forward(Tensor values, Tensor indices, Tensor input_offsets, Tensor
    output_offsets, int num_dense_output_rows) -> Tensor
jagged_index_select_2d_forward_v2(Tensor values, Tensor indices, Tensor input_offsets, Tensor
    output_offsets, int? num_dense_output_rows=None) -> Tensor
jagged_jagged_bmm(Tensor x_values, Tensor y_values, Tensor x_offsets, int max_L) -> Tensor
jagged_jagged_bmm_forward(Tensor x_values, Tensor y_values, Tensor x_offsets, int max_L) -> Tensor
jagged_slice(Tensor x_values, Tensor x_lengths, Tensor start, int slice_length) -> (Tensor,
    Tensor)
jagged_slice_forward(Tensor x_values, Tensor x_lengths, Tensor src_start, Tensor output_lengths,
    Tensor tgt_start, int num_output_rows, int slice_length, bool fill_zeros) -> Tensor
jagged_softmax(Tensor values, Tensor x_offsets, int max_L) -> (Tensor, Tensor)
jagged_softmax_backward(Tensor grad_output, Tensor output, Tensor x_offsets, int max_L) -> Tensor
jagged_softmax_forward(Tensor values, Tensor x_offsets, int max_L) -> Tensor
jagged_to_padded_dense(Tensor values, Tensor[] offsets, SymInt[] max_lengths, float
    padding_value=0.) -> Tensor
jagged_to_padded_dense_backward(Tensor grad_output, Tensor[] offsets, SymInt total_L) -> Tensor
jagged_to_padded_dense_forward(Tensor values, Tensor[] offsets, SymInt[] max_lengths, float
    padding_value=0.) -> Tensor
keyed_jagged_index_select_dim1(Tensor values, Tensor lengths, Tensor offsets, Tensor indices,
    SymInt batch_size, Tensor? weights=None, SymInt? selected_lengths_sum=None) -> Tensor[]
kt_regroup_arguments(Tensor embs, str[][] keys, int[][] lengths, str[][] groups) -> (Tensor,
    Tensor, Tensor, int[])
lengths_range(Tensor t_in, SymInt[]? shape=None) -> Tensor
masked_select_jagged_1d(Tensor values, Tensor lengths, Tensor mask, bool? check_length=False) ->
    (Tensor, Tensor)
offsets_range(Tensor offsets, SymInt range_size) -> Tensor
pack_segments(Tensor t_in, Tensor lengths, SymInt max_length) -> Tensor
pack_segments_backward(Tensor data, Tensor lengths, SymInt total_length, SymInt max_length) ->
    Tensor
pack_segments_v2(Tensor t_in, Tensor lengths, SymInt max_length, bool pad_minf=False, bool
    return_presence_mask=False) -> (Tensor packed_segments, Tensor? presence_mask)
permute_1D_sparse_data(Tensor permute, Tensor lengths, Tensor values, Tensor? weights=None,
    SymInt? permuted_lengths_sum=None) -> (Tensor, Tensor, Tensor?)
permute_2D_sparse_data(Tensor permute, Tensor lengths, Tensor values, Tensor? weights=None,
    SymInt? permuted_lengths_sum=None) -> (Tensor, Tensor, Tensor?)
permute_2D_sparse_data_input1D(Tensor permute, Tensor lengths, Tensor values, SymInt stride,
    Tensor? weights=None, SymInt? permuted_lengths_sum=None) -> (Tensor, Tensor, Tensor?)
permute_multi_embedding(Tensor[] pooled_embs, Tensor permutes, Tensor in_shapes, Tensor
    out_shapes, SymInt[] out_lengths) -> Tensor[]
permute_multi_embedding_function(Tensor[] pooled_embs, Tensor permutes, Tensor in_shapes, Tensor
    out_shapes, SymInt[] out_lengths, bool reverse=False) -> Tensor[]
permute_pooled_embs(Tensor pooled_embs, Tensor offset_dim_list, Tensor permute_list, Tensor
    inv_offset_dim_list, Tensor inv_permute_list) -> Tensor
permute_pooled_embs_auto_grad(Tensor pooled_embs, Tensor offset_dim_list, Tensor permute_list,
    Tensor inv_offset_dim_list, Tensor inv_permute_list) -> Tensor
regroup_keyed_tensor(Tensor[] pooled_embs, str[][] keys, int[][] lengths, str[][] groups) ->
    Tensor[]
segment_sum_csr(SymInt batch_size, Tensor csr_seg, Tensor values) -> Tensor
stacked_jagged_1d_to_dense(Tensor values, Tensor lengths, int[] offset_per_key, int[]
    max_lengths_per_key, int padding_value) -> Tensor[]
stacked_jagged_2d_to_dense(Tensor values, Tensor lengths, int[] offset_per_key, int[]
    max_lengths_per_key, int padding_value=0) -> Tensor[]
"""

SCHEMAS = _TEXT.replace("\n    ", " ").strip().splitlines()
NAMES = [schema.partition("(")[0] for schema in SCHEMAS]
