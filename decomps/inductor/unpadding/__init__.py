"""Computing only those rows of a padded tensor that `dense_to_jagged` will keep.

A (batch, ..., length, ...) tensor becomes one of (values, ..., 1, ...). It keeps its rank, so most
calls keep their arguments. This happens before differentiation, and so serves the backward too.
"""
