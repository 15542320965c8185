"""FBGEMM's jagged, sparse and table-batched ops."""
