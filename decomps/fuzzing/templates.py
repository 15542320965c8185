"""The statements that random programs are made of, in families.

In a template, `x` is the latest value and `y` any earlier one. Each of these is drawn anew:

    {number}   a Python number, often at the edge of an optimiser's rule
    {small}    1, 2 or 3
    {flag}     True or False
    {dtype}    a dtype, and {float} a floating one
    {dim}      a dimension of x. {d} is the same one throughout a template, and {n} is its size
    {weight:4,last}   a new weight. `last` and `channels` are sizes of x
    {index:3}         a new input of that shape with positions along {d}; without a shape, that of x

A draw that eager refuses is made again.
"""

_FAMILIES = {
    "arithmetic": """
        x + {number} | x - {number} | {number} - x | x * {number} | x / {number} | {number} / x
        x + y | x - y | x * y | x / y | x * x | -x | x.abs() | x.square() | x.reciprocal()
        torch.add(x, y, alpha={number}) | torch.addcmul(x, y, y, value={number})
        x * {weight:last} | x + {weight:last} | x - {weight:} | x / {weight:1} | x.lerp(y, {number})
    """,
    "division": """
        x // {number} | x % {number} | x // y | x % y | torch.fmod(x, {number}) | torch.fmod(x, y)
        torch.div(x, {number}, rounding_mode="trunc") | torch.div(x, y, rounding_mode="trunc")
        x // {small} // {number} | x ** {small} | x ** {number} | {number} ** x | x ** y
    """,
    "rounding": """
        x.floor() | x.ceil() | x.round() | x.trunc() | x.frac() | x.sign() | x.nan_to_num()
    """,
    "functions": """
        x.exp() | x.expm1() | x.exp2() | x.log() | x.log1p() | x.log2() | x.log10() | x.sqrt()
        x.rsqrt() | x.sin() | x.cos() | x.tan() | x.atan() | x.asin() | x.acos() | x.sinh()
        x.cosh() | x.tanh() | x.asinh() | x.atanh() | x.erf() | x.erfc() | x.atan2(y) | x.hypot(y)
        x.logaddexp(y) | x.xlogy(y) | x.sigmoid().log() | x.abs().rsqrt() | x.abs().log()
    """,
    "activations": """
        x.relu() | x.sigmoid() | F.gelu(x) | F.gelu(x, approximate="tanh") | F.silu(x) | F.mish(x)
        F.elu(x) | F.selu(x) | F.softplus(x) | F.logsigmoid(x) | F.hardswish(x) | F.hardsigmoid(x)
        F.leaky_relu(x, {number}) | F.prelu(x, {weight:1}) | F.softsign(x) | F.glu(x, {dim})
        x * x.sigmoid() | x * (x * 1.702).sigmoid() | x * 0.5 * (1 + (x / 1.4142).erf())
    """,
    "limits": """
        x.clamp(min={number}) | x.clamp(max={number}) | x.clamp({number}, {number}) | x.relu()
        F.relu6(x) | F.hardtanh(x) | x.clamp(max=y) | x.clamp(y, {weight:last})
        x.maximum(y) | x.minimum(y) | x.fmax(y) | x.maximum({weight:}) | x.minimum({weight:})
        x.maximum({weight:1,1,1,1}) | x.minimum({weight:1,1}) | x.minimum({weight:last})
        x.clamp(max={number}).relu() | x.maximum({weight:1,1,1,1}).minimum({weight:})
        F.hardtanh(x + y).relu() | F.relu6((x * y).relu()) | F.hardtanh(F.relu6(x - y))
    """,
    "logic": """
        x > {number} | x <= {number} | x == {number} | x != x | x >= y | x < y | x == y | x != y
        ~x | x & y | x.bitwise_or(y) | x ^ y | x << {small} | x >> {small} | x.logical_not()
        x.logical_or(y) | x.isnan() | x.isinf() | x.isfinite() | torch.where(y > 0, x, y)
        torch.where(~(x > {number}), x, y) | torch.where(x < y, {number}, x)
        x.masked_fill(y > {number}, {number}) | x.masked_fill(y <= 0, -math.inf)
    """,
    "casts": """
        x.to({dtype}) | x.to({float}) | x.float() | x.to(y.dtype) | x.to({dtype}).to(x.dtype)
    """,
    "sums": """
        x.sum({dim}, {flag}) | x.sum() | x.mean({dim}, {flag}) | x.mean() | x.mean((-2, -1), {flag})
        x.nansum({dim}) | x.prod({dim}) | x.var({dim}) | x.std({dim}, correction=0) | x.var()
        x.norm(dim={dim}) | x.norm(1, {dim}) | x.logsumexp({dim}) | x.cumsum({dim})
        x.cumprod({dim}) | x.logcumsumexp({dim}) | x.count_nonzero({dim}) | x.diff(dim={dim})
    """,
    "extremes": """
        x.amax({dim}, {flag}) | x.amin({dim}) | x.max() | x.min() | x.max({dim}, {flag}).values
        x.min({dim}).indices | x.argmax({dim}) | x.argmin() | x.any({dim}) | x.all()
        (x > {number}).any()
    """,
    "orders": """
        x.sort({dim}, {flag}).values | x.argsort(dim={dim}, descending={flag}, stable=True)
        x.topk({small}, {dim}, {flag}).values | x.median({dim}).values | x.cummax({dim}).values
        x.cummin({dim}).indices | x.kthvalue({small}, {dim}).values
    """,
    "norms": """
        x.softmax({dim}) | x.softmax(-1) | x.log_softmax({dim}) | F.normalize(x, dim={dim})
        F.layer_norm(x, x.shape[-1:]) | F.rms_norm(x, x.shape[-1:], {weight:last})
        F.layer_norm(x + y, x.shape[-1:], {weight:last}, {weight:last}) | F.instance_norm(x)
        F.group_norm(x, {small}, {weight:channels}, {weight:channels})
        F.batch_norm(x, None, None, training=True)
        F.batch_norm(x, {weight:channels}, {weight:channels}.exp(), {weight:channels})
        x / (x.square().mean({dim}, True) + 1e-6).sqrt() * {weight:last}
        (x - x.mean({d}, True)) / ((x - x.mean({d}, True)).pow(2).mean({d}, True) + 1e-5).sqrt()
    """,
    "products": """
        x @ {weight:last,4} | x @ {weight:last} | x @ y.mT | x.mT @ y | x @ y | x @ x.mT * {number}
        F.linear(x, {weight:3,last}) | F.linear(x, {weight:last,last}, {weight:last})
        x @ {weight:last,4} + {weight:4} | x / {number} @ {weight:last,2}
        x.movedim({d}, -1) @ {weight:n} | {weight:n} @ x.movedim({d}, -2)
        torch.addmm(y, x, {weight:last,last}, beta={number}, alpha={number})
        F.scaled_dot_product_attention(x, y, y, is_causal={flag})
        F.scaled_dot_product_attention(x, x, x, x @ x.mT > {number})
    """,
    "convolutions": """
        F.conv1d(x, {weight:3,channels,2}, {weight:3}, {small}, {small} - 1)
        F.conv2d(x, {weight:4,channels,3,3}, {weight:4}, {small}, {small})
        F.conv2d(x, {weight:channels,channels,1,1})
        F.conv2d(x, {weight:2,channels,2,1}, dilation=2)
        F.conv2d(x, {weight:channels,1,3,3}, padding=1, groups=x.shape[1])
        F.conv2d(x, {weight:channels,1,1,2}, {weight:channels}, groups=x.shape[1])
        F.conv2d(F.pad(x, (1, 0, {small}, 1), value={number}), {weight:4,channels,2,2})
        F.conv2d(x, {weight:4,channels,1,1}).softmax({dim})
        F.conv_transpose1d(x, {weight:channels,2,3}, stride={small})
        F.conv_transpose2d(x, {weight:channels,3,2,2}, {weight:3}, {small})
    """,
    "windows": """
        F.max_pool1d(x, 2, {small}) | F.max_pool2d(x, 2, ceil_mode={flag})
        F.max_pool2d(x, 3, {small}, 1) | F.max_pool2d(x, 2, 1, return_indices=True)[1]
        F.max_pool2d(F.pad(x, (1, 1, 1, 1)), 2) | F.avg_pool2d(F.pad(x, (1, 1, 0, 1)), 2)
        F.avg_pool1d(x, 2, {small}) | F.avg_pool2d(x, 3, {small}, 1, {flag}, {flag})
        F.adaptive_avg_pool2d(x, {small}) | F.adaptive_max_pool2d(x, {small})
        F.interpolate(x, scale_factor=2) | F.interpolate(x, (3, 5)) | x.unfold({dim}, 2, {small})
        F.interpolate(x, scale_factor=1.5, mode="bilinear", align_corners={flag})
        F.interpolate(x, (7, 2), mode="bilinear") | F.interpolate(x, 5, mode="linear")
    """,
    "shapes": """
        x.transpose({dim}, {dim}) | x.movedim({dim}, {dim}) | x.flatten() | x.flatten({dim})
        x.unflatten({dim}, (-1, 2)) | x.reshape(-1, x.shape[{dim}]) | x.unsqueeze({dim})
        x.squeeze({dim}) | x.expand(2, *x.shape) | x.flip({dim}) | x.roll({small}, {dim})
        x.repeat_interleave({small}, {dim}) | x.tile(({small},)) | x.tril({small} - 2) | x.triu()
        x.diagonal(0, {dim}, {dim}) | x.clone() | x.contiguous(memory_format=torch.channels_last)
    """,
    "slices": """
        x[1:] | x[..., :-1] | x[:, ::2] | x[..., 1::3] | x.select({dim}, {small} - 2)
        x.narrow({dim}, {small} - 1, {small}) | x.split({small}, {dim})[-1] | x.unbind({dim})[0]
        torch.cat([x, y], {dim}) | torch.cat([y, x, x], {dim}) | torch.stack([x, y], {dim})
        torch.cat([x[..., x.shape[-1] // 2 :], x[..., : x.shape[-1] // 2]], -1)
        F.pad(x, ({small}, 0), value={number}) | F.pad(x, ({small} - 2, 1, 1, 0))
        F.pad(x, (1, {small}), "reflect") | F.pad(x, (1, 0, 2, 1), "replicate")
        x.slice_scatter(y[..., -1:], -1, 0, 1) | x.select_scatter(y[0], 0, -1)
    """,
    "indexing": """
        x.gather({d}, {index}) | x.index_select({d}, {index:3}) | x.movedim({d}, 0)[{index:2,2}]
        x.movedim({d}, -1)[..., {index:3} - 1] | x[..., [0, -1, 0]] | x.take({index:4})
        x.scatter({d}, {index}, {number}) | x.scatter_add({d}, {index}, y)
        x.scatter_reduce({d}, {index}, y, "amax", include_self={flag})
        x.scatter_reduce({d}, {index}, y, "amin") | x.scatter_reduce({d}, {index}, y, "mean")
        x.index_add({d}, {index:n}, y) | x.index_add({d}, torch.arange({n}), y)
        x.index_fill({d}, {index:2}, {number}) | x.index_copy({d}, torch.arange({n}).flip(0), y)
        x.index_put((torch.arange(x.shape[0]),), y, {flag}) | x.gather({d}, y.argmax({d}, True))
        F.embedding({index:2,3}, x.movedim({d}, 0)) | F.embedding(x.long() % 4, {weight:4,3})
        F.cross_entropy(x.movedim({d}, 0)[None].flatten(2).mT[0][:1], {index:1})
    """,
    "sizes": """
        x * -(-{n} // {small}) | x + -{n} % 3 | x - {n} % -4 | x * ((3 - {n}) // 2) | x / {n}
        x * {n} ** -0.5 | x + {n} // -2 | x * math.ceil({n} / 3) | x + math.floor(-{n} / 2)
        x * torch.sym_max({n} - 4, 1) | x + abs(4 - {n}) | x + {n} ** 2 | x * ({n} / 4)
        x.movedim({d}, 0)[-{n} // 2 :] | x.movedim({d}, 0)[: {n} // 2 + 1]
        F.pad(x.movedim({d}, -1), (0, -{n} % 4)) | x.movedim({d}, -1) + torch.arange({n})
    """,
    "branches": """
        torch.cond(y.flatten()[0] > 0, lambda t: t * 2, lambda t: t - 1, (x,))
        torch.cond(x.sum() > 0, lambda t: t.abs().sum(0), lambda t: t.amax(0), (x,))
    """,
}

FAMILIES = {
    name: [each for line in text.strip().splitlines() for each in line.strip().split(" | ")]
    for name, text in _FAMILIES.items()
}
ON_LONG_ROWS = ("arithmetic", "functions", "casts", "sums", "extremes", "norms")
"""The families whose graphs stay small on a row of thousands of elements."""
