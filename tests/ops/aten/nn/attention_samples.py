import math

from tests.sampling import call, opinfo, refused, samples

FORWARD = "aten._scaled_dot_product_flash_attention_for_cpu"

opinfo("nn.functional.scaled_dot_product_attention", FORWARD, f"{FORWARD}_backward")


@samples(FORWARD, reaches=f"{FORWARD}_backward")
def heads(m):
    # The kernel crashes on an empty sequence, and is erratic on non-finite scores.
    queries, keys, width = m.b + 1, m.d + 1, m.c + 1

    def inputs(query_heads=2, key_heads=2):
        shapes = [(query_heads, queries), (key_heads, keys), (key_heads, keys)]
        return [m(m.a, *shape, width, finite=True) for shape in shapes]

    blind = m(queries, keys, finite=True)
    if blind.is_floating_point():
        blind[0], blind[:, 1:2] = -math.inf, -math.inf
    yield call(*inputs(), 0.0, True)
    yield call(*inputs(), scale=0.3)
    yield call(*inputs(), attn_mask=blind)
    yield call(*inputs(6, 2), attn_mask=m(m.a, 1, 1, keys, finite=True))
    yield call(*inputs(4, 1), 0.0, True, attn_mask=m(1, 4, queries, keys, finite=True))


@refused(FORWARD)
def bad_heads(m):
    q = m(2, 2, 3, 4)
    yield "dropout_p", call(q, q, q, 0.5)
    yield "value", call(q, q, m(2, 2, 3, 5))
    yield "attn_mask", call(q, q, q, attn_mask=m(3, 3) > 0)
    yield "attn_mask", call(q, q, q, attn_mask=m(2, 3, 3))
